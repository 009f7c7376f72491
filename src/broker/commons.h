/* The consumer tree that clusters share, and their use under it. It rides on `peer.summary`:
 *
 *     {tree_from, tree}  ->  {use, tree}
 *
 * The caller names the cluster whose tree it is under, which may be itself, and gives a digest of
 * the tree that it has. A cluster under the same one answers with its use, and if it is that one,
 * with its tree where the digest differs. The caller applies that as a revision of its own, so the
 * tree reaches its gateways and outlasts restarts. */
#pragma once

#include "broker/proposal.h"

/* broker->commons lasts for a term, through changes of the policy. The first is due after each. */
void commons_begin(struct broker *broker);
void commons_end(struct broker *broker);

void commons_ask(const struct broker *broker, struct msgpack_open params);
void commons_answer(const struct broker *broker, struct slice params, struct msgpack_open answer);
void commons_hear(struct broker *broker, const char *peer, struct slice answer);

/* Due each second. */
void commons_tick(struct broker *broker);

/* Why the shared tree is not in force here; or NULL. */
const char *commons_problem(const struct broker *broker);

/* Gives an admin's proposal the tree in force, if that is still to come from the same peer. */
bool commons_keep_tree(const struct broker *broker, struct proposal *proposal, struct error *error);

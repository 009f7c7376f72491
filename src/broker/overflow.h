/* The broker's dealings with its peer clusters. It calls each over a crossing, and they call it:
 *
 *     peer.summary                                   -> {name, summary}; see broker/commons.h too
 *     peer.reconcile {keys}                          stops the caller's jobs that are not listed
 *     peer.consider {user, request}                  -> {verdict, why, mark}
 *     peer.tend {key, mark, seen, stop, mode, job}   -> the job, once it differs from `seen`;
 *                                                       or {declined: why}, or {unknown: true}
 *     peer.output {key, attempt, rank, offset, follow}
 *
 * `peer.tend` states all that the origin wants of one job, so it is safe to repeat. Until the
 * origin has heard of the job, it carries `job`: {user, request, env, id, array, index}.
 *
 * Without an `overflow` section or a job abroad, broker->overflow is NULL. */
#pragma once

#include "broker/state.h"
#include "config/config.h"
#include "net/rpc.h"

/* Those in force. */
const struct overflow_settings *overflow_settings(const struct broker *broker);

/* With each term, and around each change of the policy. A term ends with the broker unavailable. */
void overflow_begin(struct broker *broker);
void overflow_end(struct broker *broker);

/* A change of the job is on disk. */
void overflow_note_job(struct broker *broker, const struct job *job);

/* Adds this cluster and its peers to a clone of the ontology. */
void overflow_describe(const struct broker *broker, struct ontology *ontology);

/* The connection to a peer, or NULL while it is out of reach. */
struct rpc *overflow_rpc(const struct broker *broker, const char *peer);

/* Puts what a job abroad is known by there. */
void overflow_put_key(const struct job *job, struct buffer *out);

/* The decisions of one service's dispatcher: which instance runs which task, what a failure leads
 * to, and how many instances there should be.
 *
 * The caller brings messages, news from the broker and the time. After each turn of its loop it
 * calls service_settle(), and then sends what has been written to ports. */
#pragma once

#include "base/list.h"
#include "dispatch/terms.h"
#include "govern/boundary.h"
#include "wire/msgpack.h"

/* The end of a connection, embedded in whatever carries it. Zero it, and set `out`. */
struct port {
    struct buffer *out; /* what has yet to be sent */
    bool is_closed;     /* nothing more is wanted from it; hang up once `out` has gone */
    /* The rest is private. */
    struct list link;
    char *user; /* a client's */
    struct session *session;
    struct instance *instance;
    struct branch *branch;
};

struct service_limits {
    int64_t memory_bytes;
    int64_t journal_bytes; /* of that, for recoverable sessions */
    struct boundaries boundaries;
};

struct service *service_create(const char *name, const struct service_limits *limits,
                               int64_t now_us);

/* Precondition: every port has been lost or closed. */
void service_destroy(struct service *service);

/* On a steady clock. What follows happens at this time. */
void service_advance(struct service *service, int64_t now_us);

/* Takes over the terms of a revision, whose users include its own. `resources` are the site's own,
 * as ontology/listing.h has them. */
void service_revise(struct service *service, int64_t revision, struct service_terms *terms,
                    struct slice resources);

/* The jobs of its instances, and more:
 *
 *     {jobs: [{job, attempt, revision, host, state, reason, is_drained}], blocked: [HOST],
 * is_removed}
 *
 * A state is "waiting", "running" or "stopping"; or "ended", once, if the job ended by itself. */
void service_take_roster(struct service *service, struct slice roster);

/* An array of hosts, as ontology/listing.h has them. */
void service_take_hosts(struct service *service, struct slice hosts);

/* {backlog, after_ms, patience_ms, terms, policy, guests: ["ORIGIN:USER" or "ORIGIN:*"]}
 *
 * When tasks go to a twin, and whose are taken; see dispatch/spill.c. `terms` is a digest of what
 * makes another service its twin, and `policy` of the settings for peers. */
void service_take_overflow(struct service *service, struct slice terms);

/* Whoever admits a port has greeted it, and calls service_lose() unless it has been closed. */
void service_admit_client(struct service *service, struct port *port, const char *user);
void service_admit_instance(struct service *service, struct port *port, int64_t job,
                            int64_t attempt);
void service_hear(struct service *service, struct port *port, struct slice method,
                  struct slice params);

/* `why` is NULL if the peer has simply gone, and is else a fault of its own that it is told. */
void service_lose(struct service *service, struct port *port, const struct error *why);

/* Children for another service go by a branch, on which this dispatcher is that one's client. Gives
 * one that needs a connection, or 0. The name, which is empty for its twin at a peer, lasts until
 * the next event. */
int64_t service_take_branch(struct service *service, const char **other);

/* With a port that has been greeted, or with NULL and the cause. */
void service_admit_branch(struct service *service, int64_t id, struct port *port,
                          const struct error *error);

void service_settle(struct service *service);

/* One that has been written to or closed, until there is none. */
struct port *service_take_port(struct service *service);

/* Timeouts, scaling and the memory boundaries. Returns how many milliseconds until it is next due;
 * it is due at once whenever service_is_stirred(). */
int64_t service_tick(struct service *service);
bool service_is_stirred(const struct service *service);

/* Whether tasks wait, and it has no instance at all. */
bool service_is_starved(const struct service *service);

/* What the broker should do, as of the last tick. It is safe to repeat. Returns the map:
 *
 *     {revision, count, kill: [JOB], block: [HOST], wants_values, is_expired, is_empty} */
struct msgpack_open service_put_wish(const struct service *service, struct buffer *out);

/* {sessions, ready, pending, running, memory, boundary, error} */
void service_put_status(const struct service *service, struct buffer *out);
enum boundary service_boundary(const struct service *service);

/* Each appends a map for each, one after another. */
void service_list_sessions(const struct service *service, struct buffer *out);
bool service_list_instances(struct service *service, struct slice resreq, struct buffer *out,
                            struct error *error);

/* {session, action, user}: "suspend", "resume" or "cancel", for its own user or with none for an
 * admin. "ORIGIN:" stands for all who are from that peer. Appends the session. The change is on
 * disk after the next checkpoint that begins. */
bool service_control(struct service *service, struct slice params, struct buffer *out,
                     struct error *error);

/* Takes a record in a store, or with no data deletes one. */
typedef void service_write_fn(void *context, const char *key, struct slice value);

/* Writes what has changed in recoverable sessions, in such an order that any prefix makes sense.
 * False if there is nothing. Otherwise call service_note_saved() before the next. */
bool service_checkpoint(struct service *service, service_write_fn *write, void *context);
void service_note_saved(struct service *service);

/* Records come in key order, after the first revision and before anything else. */
bool service_restore(struct service *service, struct slice key, struct slice value,
                     struct error *error);
void service_end_restoring(struct service *service);

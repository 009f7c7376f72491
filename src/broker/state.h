/* What the broker's files share. All of it belongs to the broker's loop.
 *
 * Memory runs ahead of the disk. What keeps that honest is one rule: nothing leaves the broker,
 * neither a reply nor an order to an agent, until all that was written before it is on disk. If a
 * commit fails, those that were waiting get the error, and the state is read from the store anew.
 */
#pragma once

#include "auth/authority.h"
#include "broker/batches.h"
#include "broker/broker.h"
#include "ledger/ledger.h"
#include "schedule/scheduler.h"
#include "store/journal.h"

struct broker {
    struct broker_options options;
    uv_loop_t *loop;
    const struct config *first_config;
    char *account; /* that it runs as */
    bool is_privileged;
    struct secret token; /* its owner's */
    struct secret cluster_key;
    struct secret environment_key;
    struct secret cluster_id;
    struct authority *authority;
    struct store *store; /* the journal's */
    struct journal *journal;
    /* The last that changed the policy, or NULL while the first's holds. See broker_policy():
     * the ontology keeps the first's schema, whose resources have the same ids. */
    struct config *applied;
    struct config_digests digests; /* of the configuration in force */
    bool is_applying;
    struct ontology *ontology;
    struct scheduler scheduler;
    struct batches batches;
    struct ledger *ledger;
    struct keyring *keyring;
    struct enrolments *enrolments;
    struct audit *audit;
    struct bundles *bundles;
    struct services *services;
    struct clusters *clusters;
    struct cloud *cloud;
    struct overflow *overflow;
    struct commons *commons;
    bool is_leader;
    char *leader;          /* its address, or NULL */
    struct buffer brokers; /* the addresses of those that share the store, with commas between */
    bool available;        /* it leads, and has read the state since its last failed commit */
    struct error fault;    /* why not */

    struct ticker *tick;
    struct ticker *next_turn; /* with the next three, see broker/step.c */
    bool has_cycled;
    bool owes_cycle;
    int64_t cycles_paid_until_us;
    int64_t next_tick_ms;
    int64_t history_saved_at_ms;
    int64_t wall_ahead_ms; /* of the steady clock; see term_read_clock() */
    struct listener *local;
    struct http_server *http;
    struct list peers;
    struct list answers; /* see broker/http.c */
    struct list errands; /* see broker/kubernetes.c */
    struct ticker *patrol;
    struct map agents;    /* the registered peers, by host name */
    struct map job_waits; /* see broker/jobs.c */
    struct sharing *sharing;
    uint64_t call_count;
};

/* The one that has the sections that reach the scheduler, as they are in force. */
static inline const struct config *broker_policy(const struct broker *broker)
{
    return broker->applied ? broker->applied : broker->options.config;
}

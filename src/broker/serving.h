/* Looks after the services that are model servers. Each is reviewed every second, and soon after
 * any news: route/scaler.h says how many instances it wants, and route/rollout.h which.
 *
 *     waiting -> starting -> ready -> leaving -> drained -> its job is cancelled, or swapped out
 *
 * All of this is worked out again after a restart, from the jobs and from what the gateways report
 * (broker/casting.h). Until they have, nothing is judged and nothing is stopped. */
#pragma once

#include "broker/services.h"
#include "route/rollout.h"

/* An instance. Times here are on the steady clock. */
struct server {
    int64_t job;
    int64_t attempt;
    int64_t ordered_at_ms;
    struct rollout_server standing;
    bool has_been_ready; /* in this attempt */
    bool was_stopped;    /* by us */
    int64_t left_at_ms;  /* when it was last told to take no more; 0 while it takes requests */
    int64_t left_in;     /* the first version of the cast that says so */
    int64_t kill_at_ms;  /* for one that is being evicted: the end of its grace; else 0 */
    bool is_owed_signal;
    int64_t swap_at_ms; /* likewise, for one whose order to swap out is held back */

    /* By the gateways. */
    bool is_healthy;
    bool is_drained;
};

struct serving {
    ARRAY(struct server) servers;
    struct ticker *ticker;
    bool is_hurried;
    struct scaler *scaler;
    struct scaler_sample sample; /* whose counts gather until it is taken */
    struct scaler_decision decision;
    int64_t decided_at_ms;
    int64_t waiting; /* requests in the gateways */
    struct rollout_backoff backoff, fallback_backoff;
    int64_t calm_since_ms;
    bool has_made_way;
    char *failure;      /* the last, as a phrase that follows "it"; or NULL */
    int64_t failed_job; /* or 0 */
    bool is_refusing;   /* requests, rather than have them wait for an instance */
};

void serving_watch(struct deployment *deployment);

/* Its instances run on. Safe to repeat. */
void serving_let_go(struct deployment *deployment);

/* It is reviewed soon. */
void serving_inform(struct deployment *deployment);

/* Due just before its current edition becomes that one, or NULL for a new one. That then gets an
 * instance, whether or not any request has come. */
void serving_turn_to(struct deployment *deployment, const struct edition *next);

/* The last that was current and worked; or NULL. */
static inline struct edition *serving_fallback(const struct deployment *deployment)
{
    return services_edition(deployment, deployment->previous);
}

/* The current one; but while that awaits its model, the one before stands in. */
static inline struct edition *serving_acting(const struct deployment *deployment)
{
    struct edition *fallback = serving_fallback(deployment);
    return edition_lacks_model(deployment->edition) && fallback ? fallback : deployment->edition;
}

bool serving_runs(const struct deployment *deployment, const struct edition *edition);

/* True for an order to stop or swap out an instance that is to finish its requests first. It is
 * given later. */
bool serving_holds_back(struct broker *broker, const struct effect *effect);

/* NULL if it has been forgotten. */
static inline struct job *serving_job(const struct deployment *deployment,
                                      const struct server *server)
{
    return scheduler_find(&deployment->broker->scheduler, server->job);
}

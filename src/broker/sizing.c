#include "broker/sizing.h"

#include "broker/servers.h"
#include "dispatch/targets.h"
#include "schedule/swap.h"

enum {
    CONTESTED_IDLE_MS = 1000
};

static bool takes_requests(const struct server *server)
{
    return server->standing.phase == ROLLOUT_READY && !server->left_at_ms;
}

/* Whether that instance of another service waits for room that this one's could give up. */
static bool is_rival(const struct job *other, const struct job *ours)
{
    if (!other || !other->allocation.may_swap || other->allocation.swap.is_parked ||
        other->allocation.holds.count)
        return false;
    return job_is_swapped(other) ? swap_contends(other, ours)
                                 : other->state == JOB_WAITING &&
                                       other->allocation.consumer == ours->allocation.consumer;
}

/* Models that share a GPU by swapping make way for each other as soon as they are idle. */
static bool is_contested(const struct deployment *deployment)
{
    ARRAY_EACH (server, &deployment->serving->servers) {
        const struct job *ours = serving_job(deployment, server);
        if (!ours || !ours->allocation.may_swap || !takes_requests(server))
            continue;
        ARRAY_EACH (each, &deployment->broker->services->all) {
            const struct serving *theirs = *each == deployment ? NULL : (*each)->serving;
            for (size_t i = 0; theirs && i < theirs->servers.count; i++) {
                if (is_rival(serving_job(*each, &theirs->servers.items[i]), ours))
                    return true;
            }
        }
    }
    return false;
}

static bool is_due(const struct deployment *deployment, int64_t now_ms)
{
    const struct serving *serving = deployment->serving;
    const struct service_terms *terms = &deployment->edition->terms;
    int64_t wanted = serving->decision.wanted;
    bool is_wanted = serving->sample.is_called_for || serving->sample.arrivals || serving->waiting;
    return now_ms - serving->decided_at_ms >= SCALER_PERIOD_MS || wanted < terms->least_replicas ||
           wanted > terms->most_replicas || (!wanted && is_wanted && terms->most_replicas);
}

void sizing_decide(struct deployment *deployment, int64_t now_ms)
{
    if (!is_due(deployment, now_ms))
        return;
    struct serving *serving = deployment->serving;
    const struct service_terms *stated = &deployment->edition->terms;
    ARRAY(struct entity) instances = {0};
    struct scaler_terms terms = {stated->least_replicas, stated->most_replicas, stated->idle_ms,
                                 edition_objective_ms(deployment->edition)};
    if (terms.idle_ms > CONTESTED_IDLE_MS && is_contested(deployment))
        terms.idle_ms = CONTESTED_IDLE_MS;
    struct scaler_sample sample = serving->sample;
    sample.now_ms = now_ms;
    sample.waiting = (double)serving->waiting;
    ARRAY_EACH (server, &serving->servers) {
        struct entity instance;
        if (takes_requests(server) && servers_find_entity(deployment, server, &instance))
            ARRAY_PUSH(&instances, instance);
        sample.ready += takes_requests(server);
        sample.open += takes_requests(server) ? (double)server->standing.open : 0;
        /* Its idle time begins only once it could have had a request. */
        sample.is_called_for |=
            server->standing.phase < ROLLOUT_READY && !server->has_been_ready &&
            !server->left_at_ms && !serving->backoff.failures &&
            (server->standing.phase == ROLLOUT_STARTING || !deployment->edition->has_served);
    }
    targets_measure(&stated->http, deployment->broker->ontology, instances.items, instances.count,
                    &terms, &sample);
    ARRAY_FREE(&instances);
    serving->decision = scaler_decide(serving->scaler, &terms, &sample);
    serving->decided_at_ms = now_ms;
    serving->sample = (struct scaler_sample){.start_ms = sample.start_ms};
}

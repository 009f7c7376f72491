#include "broker/twins.h"

#include <xxhash.h>

#include "base/text.h"
#include "broker/border.h"
#include "broker/dispatchers.h"
#include "broker/overflow_parts.h"
#include "broker/tour.h"
#include "config/change.h"
#include "os/clock.h"
#include "os/log.h"

struct twin_search {
    struct tour *tour;
    twins_found_fn *found;
    void *context;
    char *service;
    struct overflow *overflow; /* which outlasts every answer that is not an error of the link */
    struct buffer answer;
};

const struct service_overflow *twins_policy(const struct deployment *deployment)
{
    const struct broker *broker = deployment->broker;
    ARRAY_EACH (policy, &overflow_settings(broker)->services) {
        if (strcmp(policy->name, deployment->name) == 0 && !services_is_http(deployment) &&
            governance_overflows(broker->scheduler.governance,
                                 edition_consumer(deployment->edition)))
            return policy;
    }
    return NULL;
}

static void put_terms(const struct deployment *deployment, struct buffer *out)
{
    const struct request *request = &deployment->edition->request;
    msgpack_put_array(out, 4);
    msgpack_put_text(out, deployment->user);
    msgpack_put_text(out, edition_consumer(deployment->edition));
    msgpack_put_text(out, request->resreq);
    spec_encode(request_spec(request), out);
}

static void put_guests(const struct deployment *deployment, struct buffer *out)
{
    struct msgpack_open guests = msgpack_begin_array(out);
    ARRAY_EACH (peer, &overflow_settings(deployment->broker)->peers) {
        if (!border_takes_consumer(peer, edition_consumer(deployment->edition)))
            continue;
        ARRAY_EACH (user, &peer->users) {
            char *guest = text_format("%s%c%s", peer->name, TERMS_ORIGIN_MARK, *user);
            msgpack_put_text(msgpack_item(guests), guest);
            free(guest);
        }
    }
}

void twins_brief(const struct deployment *deployment, struct buffer *out)
{
    const struct service_overflow *policy = twins_policy(deployment);
    const struct overflow_settings *settings = overflow_settings(deployment->broker);
    struct buffer terms = {0};
    put_terms(deployment, &terms);
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "backlog"),
                    policy && policy->sends_tasks ? policy->backlog : 0);
    msgpack_put_int(msgpack_field(map, "after_ms"), settings->after_ms);
    msgpack_put_int(msgpack_field(map, "patience_ms"), settings->patience_ms);
    msgpack_put_int(msgpack_field(map, "terms"), (int64_t)(XXH64(terms.data, terms.size, 0) >> 1));
    msgpack_put_int(msgpack_field(map, "policy"),
                    (int64_t)(config_digest_of(&deployment->broker->digests, "overflow") >> 1));
    put_guests(deployment, msgpack_field(map, "guests"));
    buffer_free(&terms);
}

static void destroy(struct twin_search *search)
{
    buffer_free(&search->answer);
    free(search->service);
    free(search);
}

/* A refusal that will not pass by itself is logged, once. */
static bool on_heard(void *context, const char *peer, struct slice result,
                     const struct error *error)
{
    struct twin_search *search = context;
    if (!error) {
        buffer_append_slice(&search->answer, result);
        return true;
    }
    if (error->code == ERROR_UNAVAILABLE || search->overflow->is_ending)
        return false;
    struct way *way = overflow_way(search->overflow, peer);
    struct buffer refusal = {0};
    buffer_printf(&refusal, "%s cannot overflow to %s: ", search->service, peer);
    text_append_printable(&refusal, slice_of(error->message));
    if (!slice_is(slice_of(way->refusal), buffer_text(&refusal)))
        log_warning("%s", buffer_text(&refusal));
    free(way->refusal);
    way->refusal = buffer_take(&refusal);
    return false;
}

static void on_over(void *context)
{
    struct twin_search *search = context;
    search->found(search->context, buffer_slice(&search->answer));
    destroy(search);
}

struct twin_search *twins_seek(const struct deployment *deployment, const char *user,
                               twins_found_fn *found, void *context)
{
    static const struct tour_handlers handlers = {on_heard, on_over};
    struct overflow *overflow = deployment->broker->overflow;
    struct buffer peers = {0}, params = {0};
    uint64_t passed = 0;
    for (int peer; overflow && (peer = atlas_choose(overflow->atlas, &deployment->edition->request,
                                                    passed, false)) != ATLAS_NONE;) {
        buffer_printf(&peers, "%s,", overflow->settings->peers.items[peer].name);
        passed |= UINT64_C(1) << peer;
    }
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_text(msgpack_field(map, "service"), deployment->name);
    msgpack_put_text(msgpack_field(map, "user"), user);
    put_terms(deployment, msgpack_field(map, "terms"));
    struct twin_search *search = MEMORY_NEW(struct twin_search);
    *search = (struct twin_search){NULL, found, context, text_copy(deployment->name), overflow};
    search->tour = tour_start(deployment->broker, buffer_slice(&peers), "peer.connect",
                              buffer_slice(&params), &handlers, search);
    buffer_free(&peers);
    buffer_free(&params);
    if (search->tour)
        return search;
    destroy(search);
    return NULL;
}

void twins_cancel(struct twin_search *search)
{
    tour_cancel(search->tour);
    destroy(search);
}

static bool check_terms(const struct deployment *twin, struct slice terms, struct error *error)
{
    struct buffer own = {0};
    put_terms(twin, &own);
    bool are_same = slice_equal(terms, buffer_slice(&own));
    buffer_free(&own);
    return are_same || error_invalid(error, "its service of that name has another user, consumer, "
                                            "resreq or spec; deploy the same request at both");
}

/* No task waits, and an instance is free or could start. */
static bool check_room(const struct deployment *twin, struct error *error)
{
    struct slice status = buffer_slice(&twin->status);
    bool has = msgpack_get_int(status, "ready", 0) > msgpack_get_int(status, "running", 0);
    if (!has && (int64_t)twin->jobs.count < twin->edition->terms.most_replicas) {
        struct job *job = job_create();
        request_copy_terms(&job->request, &twin->edition->request);
        job->user = text_copy(twin->user);
        has = offer_judge(&twin->broker->scheduler, job, clock_wall_ms(), error) == OFFER_NOW;
        job_destroy(job);
    }
    return (has && !msgpack_get_int(status, "pending", 0)) ||
           error_set(error, ERROR_UNAVAILABLE, "it has no room now");
}

enum call_outcome twins_admit(struct call *call, struct slice params, struct error *error)
{
    const struct deployment *twin =
        services_find(call->broker, msgpack_get_bytes(params, "service"), error);
    char *user = slice_copy(msgpack_get_bytes(params, "user"));
    bool ok = twin && border_check_consumer(call, edition_consumer(twin->edition), error) &&
              border_check_user(call, twin->user, error) && border_check_user(call, user, error) &&
              check_terms(twin, msgpack_get(params, "terms"), error) &&
              services_admits(twin, user, error) && dispatchers_rpc(twin, error) &&
              check_room(twin, error);
    if (ok) {
        char *visitor = text_format("%s%c%s", call->principal.name, TERMS_ORIGIN_MARK, user);
        char *locator = dispatchers_locate(twin, "client", visitor);
        msgpack_put_text(msgpack_field(msgpack_begin_map(&call->result), "locator"), locator);
        free(locator);
        free(visitor);
    }
    free(user);
    return ok;
}

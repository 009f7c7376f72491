#include "broker/kubernetes.h"

#include "base/text.h"
#include "broker/casting.h"
#include "broker/routes.h"
#include "broker/step.h"
#include "os/clock.h"

enum {
    SITE_NAME_BYTES = 8,
    LOG_CREDIT_BYTES = 1 << 20,
};

struct site_call {
    struct call *call;
    struct list link;        /* among the broker's `errands` */
    struct site_call **slot; /* NULL if nobody waits for it */
    struct site_errand errand;
    struct token token;
    struct buffer items;
};

static void step(void *broker)
{
    step_run(broker, clock_wall_ms());
}

static void recast(void *broker)
{
    casting_refresh(broker);
}

static void relaunch(void *broker, const struct job *job)
{
    for (size_t rank = 1; job->state == JOB_RUNNING && rank < job->allocation.members.count; rank++)
        step_give_order(broker,
                        &(struct effect){EFFECT_LAUNCH,
                                         {job->id, job->attempt, (int64_t)rank},
                                         job->allocation.members.items[rank]->grant.machine});
}

static int64_t count_waiting(void *broker, const char *service)
{
    return casting_count_waiting(broker, service);
}

static struct slice configuration(void *context, const char **path)
{
    const struct revision *newest = revisions_newest(((struct broker *)context)->options.revisions);
    *path = newest ? newest->path : NULL;
    return newest ? buffer_slice(&newest->text) : (struct slice){0};
}

static bool has_room(const struct call *call)
{
    (void)call;
    return true;
}

static void take_item(struct call *call, struct slice item)
{
    buffer_append_slice(&((struct site_call *)call->transport_state)->items, item);
}

static void destroy_errand(struct site_call *own)
{
    list_remove(&own->link);
    buffer_free(&own->items);
    free(own->token.consumers);
    free(own);
}

static void take_end(struct call *call, struct slice result, const struct error *error)
{
    struct site_call *own = call->transport_state;
    if (own->slot) {
        *own->slot = NULL;
        own->errand.done(own->errand.context, own->items.size ? buffer_slice(&own->items) : result,
                         error);
    }
    destroy_errand(own);
}

/* It goes on unheard, since applying a configuration may itself restart the cluster that asked. */
static void abandon(struct site_call **slot)
{
    if (*slot)
        (*slot)->slot = NULL;
    *slot = NULL;
}

static void run_errand(void *broker, const struct site_errand *errand, struct site_call **slot)
{
    static const struct call_transport transport = {has_room, take_item, take_end};
    const struct route *route = route_next(NULL);
    while (strcmp(route->method, errand->method) != 0)
        route = route_next(route);
    struct site_call *own = *slot = MEMORY_NEW(struct site_call);
    *own = (struct site_call){call_create(broker, NULL, &transport, own),
                              .slot = slot,
                              *errand,
                              {.role = TOKEN_USER, .consumers = text_copy(errand->consumer)}};
    list_append(&((struct broker *)broker)->errands, &own->link);
    struct principal principal = principal_create(
        errand->account,
        errand->consumer ? principal_permissions_of(TOKEN_USER)
                         : principal_permissions_of(TOKEN_ADMIN) | PERMISSION_APPLY,
        "kubernetes");
    principal.token = errand->consumer ? &own->token : NULL;
    route_serve(route, own->call, &principal, errand->params);
}

static struct secret admission_key(const struct broker *broker)
{
    return secret_derive(&broker->cluster_key, SLICE("admission webhook"));
}

static const cluster_settings_array *settings_of(const struct broker *broker)
{
    return &broker_policy(broker)->clusters;
}

void kubernetes_begin(struct broker *broker)
{
    struct clusters_site site = {broker->loop,
                                 &broker->scheduler,
                                 broker->journal,
                                 .authority_pem = authority_pem(broker->authority),
                                 .volume = broker->options.config->volume.path,
                                 step,
                                 recast,
                                 relaunch,
                                 count_waiting,
                                 configuration,
                                 run_errand,
                                 abandon,
                                 broker};
    memcpy(site.name, secret_derive(&broker->cluster_key, SLICE("pods")).text, SITE_NAME_BYTES);
    site.admission_key = admission_key(broker);
    clusters_begin(broker->clusters, &site, settings_of(broker));
    if (broker->scheduler.effects.count || broker->scheduler.unsaved_hosts.count)
        step_run(broker, clock_wall_ms());
}

void kubernetes_end(struct broker *broker)
{
    clusters_end(broker->clusters);
    for (struct list *link; (link = list_pop(&broker->errands));) {
        struct site_call *own = CONTAINER_OF(link, struct site_call, link);
        call_abandon(own->call);
        destroy_errand(own);
    }
}

const struct cluster_settings *kubernetes_admitter(const struct broker *broker,
                                                   const struct http_head *head)
{
    if (!slice_is(head->method, "POST") || !slice_starts_with(head->path, CLUSTERS_ADMISSION_PATH))
        return NULL;
    struct slice key = slice_skip(head->path, strlen(CLUSTERS_ADMISSION_PATH));
    struct slice name = slice_cut(&key, '/');
    struct secret own = admission_key(broker);
    ARRAY_EACH (settings, settings_of(broker)) {
        if (settings->webhook && slice_is(name, settings->name) && secret_matches(&own, key))
            return settings;
    }
    return NULL;
}

struct log_relay {
    struct call *call;
    struct pod_log *log;
    size_t unacknowledged;
};

static void on_records(void *context, struct slice records)
{
    struct log_relay *relay = context;
    struct buffer item = {0};
    msgpack_put_binary(&item, records);
    relay->unacknowledged += item.size;
    if (relay->unacknowledged > LOG_CREDIT_BYTES)
        pod_log_pause(relay->log, true);
    relay->call->transport->send_item(relay->call, buffer_slice(&item));
    buffer_free(&item);
}

static void on_log_ended(void *context, const struct error *error)
{
    struct call *call = ((struct log_relay *)context)->call;
    free(context);
    if (error)
        call_fail(call, error);
    else
        call_finish(call);
}

static void on_acknowledged(struct call *call, size_t bytes)
{
    struct log_relay *relay = call->deferral_state;
    bool was_paused = relay->unacknowledged > LOG_CREDIT_BYTES;
    relay->unacknowledged -= bytes < relay->unacknowledged ? bytes : relay->unacknowledged;
    if (was_paused && relay->unacknowledged <= LOG_CREDIT_BYTES)
        pod_log_pause(relay->log, false);
}

static void on_abandoned(struct call *call)
{
    pod_log_close(((struct log_relay *)call->deferral_state)->log);
    free(call->deferral_state);
}

enum call_outcome kubernetes_relay_log(struct call *call, struct log_reader reader,
                                       struct error *error)
{
    static const struct call_deferral deferral = {on_acknowledged, on_abandoned};
    struct log_relay *relay = MEMORY_NEW(struct log_relay);
    reader.received = on_records;
    reader.ended = on_log_ended;
    reader.context = relay;
    *relay = (struct log_relay){call, clusters_open_log(call->broker->clusters, &reader, error)};
    if (!relay->log) {
        free(relay);
        return CALL_FAILED;
    }
    call_defer(call, &deferral, relay);
    return CALL_DEFERRED;
}

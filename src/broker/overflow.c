#include "base/text.h"
#include "broker/commons.h"
#include "broker/overflow_parts.h"
#include "federate/synopsis.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"

enum {
    TICK_MS = 1000
};

const struct overflow_settings *overflow_settings(const struct broker *broker)
{
    return &broker_policy(broker)->overflow;
}

struct way *overflow_way(const struct overflow *overflow, const char *peer)
{
    const struct peer_settings *settings = overflow_find_peer(overflow->settings, slice_of(peer));
    return settings ? &overflow->ways[settings - overflow->settings->peers.items] : NULL;
}

struct rpc *overflow_rpc(const struct broker *broker, const char *peer)
{
    const struct way *way = broker->overflow ? overflow_way(broker->overflow, peer) : NULL;
    return way && way->phase == WAY_OPEN ? crossing_rpc(way->crossing) : NULL;
}

static void on_failed(void *context, const struct error *why)
{
    struct way *way = context;
    bool was_open = way->phase == WAY_OPEN;
    if (way->phase == WAY_RECONCILING)
        journal_forget(&way->waiter);
    way->phase = WAY_CLOSED;
    way->busy_with = 0;
    struct buffer problem = {0};
    text_append_printable(&problem, slice_of(why->message));
    atlas_lose(way->overflow->atlas, way->index, buffer_text(&problem));
    if (!slice_is(slice_of(way->complaint), buffer_text(&problem)))
        log_warning("the peer %s is out of reach: %s", way->settings->name, buffer_text(&problem));
    free(way->complaint);
    way->complaint = buffer_take(&problem);
    if (was_open)
        escorts_review(way->overflow);
}

/* Whatever was given up while the peer was away is on disk by now. */
static void on_durable(struct journal_waiter *waiter, const struct error *error)
{
    struct way *way = CONTAINER_OF(waiter, struct way, waiter);
    way->phase = error ? WAY_CLOSED : WAY_OPEN;
    if (error)
        return;
    struct buffer params = {0};
    escorts_put_keys(way, msgpack_field(msgpack_begin_map(&params), "keys"));
    rpc_call(crossing_rpc(way->crossing), "peer.reconcile", buffer_slice(&params), NULL, NULL);
    buffer_free(&params);
    log_info("the peer %s is up", way->settings->name);
    free(way->complaint);
    way->complaint = NULL;
    escorts_review(way->overflow);
}

static void on_summary(void *context, struct slice result, const struct error *error)
{
    struct way *way = context;
    int64_t round_trip_us = clock_steady_us() - way->asked_at_us;
    way->asked_at_us = 0;
    struct slice name = msgpack_get_bytes(result, "name");
    struct slice summary = msgpack_get(result, "summary");
    struct error fault;
    if (!error && (!slice_is(name, way->settings->name) || !msgpack_is(summary, MSGPACK_MAP))) {
        error_fill(&fault, ERROR_FAILED, "the cluster at that address is named %s",
                   TEXT_SHOWN(name));
        error = &fault;
    }
    if (way->overflow->is_ending)
        return;
    if (error) {
        on_failed(way, error);
        return;
    }
    way->heard_at_ms = clock_steady_ms();
    atlas_hear(way->overflow->atlas, way->index, summary, (double)round_trip_us / 1000);
    commons_hear(way->overflow->broker, way->settings->name, result);
    if (way->phase != WAY_CLOSED)
        return;
    way->phase = WAY_RECONCILING;
    journal_await(way->overflow->broker->journal, &way->waiter);
}

static void ask_for_summary(void *context)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_summary};
    struct way *way = context;
    struct rpc *rpc = crossing_rpc(way->crossing);
    if (!rpc || way->asked_at_us)
        return;
    way->asked_at_us = clock_steady_us();
    struct buffer params = {0};
    commons_ask(way->overflow->broker, msgpack_begin_map(&params));
    rpc_call(rpc, "peer.summary", buffer_slice(&params), &handlers, way);
    buffer_free(&params);
}

static void on_tick(void *context)
{
    struct overflow *overflow = context;
    for (size_t i = 0; i < overflow->settings->peers.count; i++) {
        crossing_tick(overflow->ways[i].crossing);
        ask_for_summary(&overflow->ways[i]);
    }
    commons_tick(overflow->broker);
    escorts_review(overflow);
    offers_renew(overflow);
}

static bool is_abroad(const struct job *job)
{
    return trip_peer(job) && !job_has_ended(job);
}

static void open_way(struct overflow *overflow, size_t index)
{
    struct way *way = &overflow->ways[index];
    *way = (struct way){overflow, (int)index, &overflow->settings->peers.items[index],
                        .waiter.done = on_durable, .heard_at_ms = clock_steady_ms()};
    way->crossing =
        crossing_create(overflow->broker->loop,
                        &(struct crossing_options){overflow->settings->name, overflow->passport,
                                                   way->settings, ask_for_summary, on_failed, way});
}

void overflow_begin(struct broker *broker)
{
    const struct overflow_settings *settings = overflow_settings(broker);
    bool is_needed = settings->name;
    ARRAY_EACH (job, &broker->scheduler.jobs) {
        is_needed |= is_abroad(*job);
        if ((*job)->trip) /* the peers may have other places now */
            trip_forget_offers((*job)->trip);
    }
    struct error error;
    struct passport *passport =
        settings->name ? passport_create(&broker->cluster_key, &error) : NULL;
    if (settings->name && !passport)
        log_error("no work can overflow: %s", error.message);
    if (!is_needed || (settings->name && !passport))
        return;
    struct overflow *overflow = broker->overflow = MEMORY_NEW(struct overflow);
    *overflow = (struct overflow){broker,
                                  settings,
                                  passport,
                                  atlas_create(settings, ontology_schema(broker->ontology)),
                                  memory_zeroed(settings->peers.count + 1, sizeof(struct way)),
                                  ticker_create(broker->loop, on_tick, overflow)};
    if (passport)
        commons_begin(broker);
    ticker_every(overflow->tick, TICK_MS);
    for (size_t i = 0; i < settings->peers.count; i++)
        open_way(overflow, i);
    ARRAY_EACH (job, &broker->scheduler.jobs)
        overflow_note_job(broker, *job);
}

void overflow_end(struct broker *broker)
{
    struct overflow *overflow = broker->overflow;
    if (!broker->available)
        commons_end(broker);
    if (!overflow)
        return;
    broker->overflow = NULL;
    overflow->is_ending = true;
    for (size_t i = 0; i < overflow->settings->peers.count; i++) {
        struct way *way = &overflow->ways[i];
        if (way->phase == WAY_RECONCILING)
            journal_forget(&way->waiter);
        crossing_destroy(way->crossing);
        free(way->complaint);
        free(way->refusal);
    }
    escorts_free(overflow);
    ticker_destroy(overflow->tick);
    atlas_destroy(overflow->atlas);
    passport_destroy(overflow->passport);
    ARRAY_FREE(&overflow->agenda);
    free(overflow->ways);
    free(overflow);
}

void overflow_note_job(struct broker *broker, const struct job *job)
{
    if (broker->overflow && is_abroad(job))
        escorts_note(broker->overflow, job);
}

void overflow_describe(const struct broker *broker, struct ontology *ontology)
{
    const struct overflow *overflow = broker->overflow;
    if (!overflow || !overflow->passport)
        return;
    const char *name = overflow->settings->name;
    struct entity self = ontology_add(ontology, ENTITY_CLUSTER, slice_of(name));
    struct buffer summary = {0};
    synopsis_encode(&broker->scheduler, &summary);
    synopsis_describe(buffer_slice(&summary), ontology, self);
    buffer_free(&summary);
    char *identity = text_format("%s-%s", authority_pin(broker->authority)->text,
                                 passport_pin(overflow->passport)->text);
    const char *const values[][2] = {{"cluster", name},
                                     {"cluster_state", "self"},
                                     {"cluster_identity", identity},
                                     {"cluster_problem", commons_problem(broker)}};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        ontology_describe(ontology, self, schema_builtin(ontology_schema(ontology), values[i][0]),
                          value_string(values[i][1]));
    free(identity);
    atlas_describe(overflow->atlas, ontology);
}

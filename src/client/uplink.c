#include "client/uplink.h"

#include "client/tether.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "wire/msgpack.h"

enum {
    BEAT_MS = 1000,
    MOST_SILENT_BEATS = 15, /* a broker's loop may be held up for some seconds by a large change */
    RENEWAL_RETRY_MS = 60000,
};

struct uplink {
    struct uplink_options options;
    uv_loop_t *loop;
    ARRAY(struct tether *) tethers; /* in the order of the badge's brokers */
    struct tether *leader;
    int64_t epoch;
    struct ticker *beat;
    unsigned silent_beats;
    int64_t renew_after_ms;
};

static void on_renewed(void *context, struct slice result, const struct error *error)
{
    struct uplink *uplink = context;
    struct error cause;
    if (!error && badge_store_certificate(uplink->options.origin.badge,
                                          msgpack_get_bytes(result, "certificate"), &cause))
        uplink->renew_after_ms = 0;
    else
        log_warning("cannot renew the certificate: %s", error ? error->message : cause.message);
}

static void renew(struct uplink *uplink)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_renewed};
    struct error error;
    char *key = badge_public_key(uplink->options.origin.badge, BADGE_KEY_OWN, &error);
    uplink->renew_after_ms = clock_steady_ms() + RENEWAL_RETRY_MS;
    if (!key) {
        on_renewed(uplink, (struct slice){0}, &error);
        return;
    }
    struct buffer params = {0};
    msgpack_put_text(msgpack_field(msgpack_begin_map(&params), "public_key"), key);
    rpc_call(uplink->leader->rpc, "fleet.renew", buffer_slice(&params), &handlers, uplink);
    buffer_free(&params);
    free(key);
}

/* The feed calls each second, so a leader that lives has always just answered. */
static void on_beat(void *context)
{
    struct uplink *uplink = context;
    struct badge *badge = uplink->options.origin.badge;
    struct rpc *rpc = uplink_rpc(uplink);
    if (!rpc)
        return;
    uplink->silent_beats = rpc_take_sign_of_life(rpc) ? 0 : uplink->silent_beats + 1;
    if (badge && uplink->silent_beats >= MOST_SILENT_BEATS) {
        rpc_close(rpc, "the broker has fallen silent");
        return;
    }
    if (badge && badge_is_due(badge) && clock_steady_ms() >= uplink->renew_after_ms)
        renew(uplink);
}

static void add_tethers(struct uplink *uplink);

/* One that has gone is not forgotten, since it may be the only one to come back. */
static void learn_brokers(struct uplink *uplink, struct slice list)
{
    struct badge *badge = uplink->options.origin.badge;
    size_t known = badge->brokers.all.count;
    struct error error;
    if (list.size && (!addresses_add(&badge->brokers, list, &error) ||
                      (badge->brokers.all.count > known && !badge_save(badge, &error))))
        log_warning("cannot keep the brokers' addresses: %s", error.message);
    add_tethers(uplink);
}

static void follow(struct uplink *uplink, struct tether *tether, struct slice lead)
{
    const struct uplink_options *options = &uplink->options;
    int64_t epoch = msgpack_get_int(lead, "epoch", 0);
    if (epoch < uplink->epoch) {
        rpc_close(tether->rpc, "a later broker has taken over");
        return;
    }
    uplink->epoch = epoch;
    if (uplink->leader && uplink->leader != tether)
        rpc_close(uplink->leader->rpc, "a later broker has taken over");
    tether_note_success(tether);
    if (options->origin.badge) {
        int64_t digest = msgpack_get_int(lead, "config", 0);
        learn_brokers(uplink, msgpack_get_bytes(lead, "brokers"));
        if (options->told_digest) {
            options->told_digest(options->context, digest);
        } else if (digest != options->origin.config_digest) {
            options->origin.restart(options->origin.context);
            return;
        }
    }
    if (uplink->leader)
        return;
    if (options->origin.badge)
        log_info("the %s of %s follows the broker at %s", options->role, options->name,
                 tether->address.authority);
    uplink->leader = tether;
    uplink->renew_after_ms = 0;
    feed_attach(options->feed, tether->rpc);
    options->connected(options->context, tether->rpc);
    on_beat(uplink);
}

static void on_called(void *context, struct tether *tether, struct rpc_stream *stream,
                      struct slice method, struct slice params)
{
    struct uplink *uplink = context;
    if (slice_is(method, UPLINK_LEAD_METHOD)) {
        rpc_reply(stream, (struct slice){0});
        if (msgpack_get(params, "epoch").size)
            follow(uplink, tether, params);
        else if (uplink->options.origin.badge)
            learn_brokers(uplink, msgpack_get_bytes(params, "brokers"));
    } else if (tether == uplink->leader) {
        uplink->options.called(uplink->options.context, stream, method, params);
    } else {
        rpc_fail(stream, &(struct error){ERROR_DENIED, "only the leader may give orders"});
    }
}

static void on_closed(void *context, struct tether *tether)
{
    struct uplink *uplink = context;
    if (tether == uplink->leader) {
        uplink->leader = NULL;
        feed_attach(uplink->options.feed, NULL);
    }
}

static bool is_held(void *context, const struct tether *asker, const char *broker)
{
    const struct uplink *uplink = context;
    ARRAY_EACH (tether, &uplink->tethers) {
        if (*tether != asker && (*tether)->is_greeted &&
            slice_is(slice_of((*tether)->broker), broker))
            return true;
    }
    return false;
}

static void add_tethers(struct uplink *uplink)
{
    const struct uplink_options *own = &uplink->options;
    struct badge *badge = own->origin.badge;
    struct tether_options options = {
        own->origin.state_dir, badge, own->role, own->name, is_held, on_called, on_closed, uplink};
    for (size_t i = uplink->tethers.count; i < (badge ? badge->brokers.all.count : 1); i++) {
        struct tether *tether =
            tether_create(uplink->loop, badge ? &badge->brokers.all.items[i] : NULL, &options);
        ARRAY_PUSH(&uplink->tethers, tether);
    }
}

struct uplink *uplink_start(uv_loop_t *loop, const struct uplink_options *options)
{
    struct uplink *uplink = MEMORY_NEW(struct uplink);
    *uplink = (struct uplink){*options, loop, .beat = ticker_create(loop, on_beat, uplink)};
    ticker_every(uplink->beat, BEAT_MS);
    feed_pace(options->feed, &(struct feed_pacing){loop, options->answered, options->context});
    add_tethers(uplink);
    return uplink;
}

void uplink_stop(struct uplink *uplink)
{
    if (!uplink)
        return;
    ticker_destroy(uplink->beat);
    while (uplink->tethers.count)
        tether_destroy(uplink->tethers.items[--uplink->tethers.count]);
    ARRAY_FREE(&uplink->tethers);
    free(uplink);
}

struct rpc *uplink_rpc(const struct uplink *uplink)
{
    return uplink && uplink->leader ? uplink->leader->rpc : NULL;
}

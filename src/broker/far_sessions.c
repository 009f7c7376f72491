#include "broker/far_sessions.h"

#include "base/text.h"
#include "broker/dispatchers.h"
#include "broker/overflow.h"
#include "broker/tour.h"

struct inquiry {
    struct call *call;
    struct tour *tour;
    struct error error; /* of a change, until some peer has made it; else zero */
};

/* As it is seen at its origin. */
static void put_row(struct slice row, const char *peer, struct buffer *out)
{
    struct slice user = msgpack_get_bytes(row, "user");
    slice_cut(&user, TERMS_ORIGIN_MARK);
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_copy_fields(map, row, "user");
    msgpack_put_string(msgpack_field(map, "user"), user);
    msgpack_put_text(msgpack_field(map, "peer"), peer);
}

static bool on_heard(void *context, const char *peer, struct slice result,
                     const struct error *error)
{
    struct inquiry *inquiry = context;
    struct call *call = inquiry->call;
    bool is_change = inquiry->error.code;
    if (error && is_change && error->code != ERROR_NOT_FOUND) {
        inquiry->error = *error;
        error_fill_prefix(&inquiry->error, "at %s", peer);
    }
    for (struct slice rest = msgpack_bytes(result), row; !error && msgpack_take(&rest, &row);) {
        put_row(row, peer, is_change ? &call->result : &call->items);
        if (!is_change)
            continue;
        inquiry->error.code = 0;
        call_describe(call, "session %s of service %s, at %s",
                      TEXT_SHOWN(msgpack_get_bytes(row, "name")),
                      TEXT_SHOWN(msgpack_get_bytes(row, "service")), peer);
        journal_seal(call->broker->journal);
        return true;
    }
    return false;
}

static void on_over(void *context)
{
    struct inquiry *inquiry = context;
    if (inquiry->error.code)
        call_fail(inquiry->call, &inquiry->error);
    else
        call_finish(inquiry->call);
    free(inquiry);
}

static void on_abandoned(struct call *call)
{
    struct inquiry *inquiry = call->deferral_state;
    tour_cancel(inquiry->tour);
    free(inquiry);
}

void far_sessions_go_on(struct call *call, const char *service, struct slice params,
                        const struct error *missing)
{
    static const struct tour_handlers handlers = {on_heard, on_over};
    static const struct call_deferral deferral = {.abandoned = on_abandoned};
    struct inquiry *inquiry = MEMORY_NEW(struct inquiry);
    *inquiry = (struct inquiry){call, .error = missing ? *missing : (struct error){0}};
    struct buffer peers = {0}, own = {0};
    ARRAY_EACH (peer, &overflow_settings(call->broker)->peers) {
        if (!peer->is_sent_work)
            continue;
        buffer_printf(&peers, "%s,", peer->name);
        if (missing && !overflow_rpc(call->broker, peer->name))
            error_append(&inquiry->error, "; it may be at %s, which is out of reach", peer->name);
    }
    struct msgpack_open map = msgpack_begin_map(&own);
    msgpack_copy_fields(map, params, NULL);
    msgpack_put_text(msgpack_field(map, "service"), service);
    call_defer(call, &deferral, inquiry);
    inquiry->tour = tour_start(call->broker, buffer_slice(&peers), "peer.sessions",
                               buffer_slice(&own), &handlers, inquiry);
    if (!inquiry->tour)
        on_over(inquiry);
    buffer_free(&peers);
    buffer_free(&own);
}

static void on_answered(void *context, struct slice result, const struct error *error)
{
    struct call *call = context;
    if (error) {
        call_fail(call, error);
        return;
    }
    bool is_listing = msgpack_is(result, MSGPACK_BINARY);
    struct buffer rows = {0};
    for (struct slice rest = is_listing ? msgpack_bytes(result) : result, row;
         msgpack_take(&rest, &row);) {
        struct slice user = msgpack_get_bytes(row, "user");
        if (slice_is(slice_cut(&user, TERMS_ORIGIN_MARK), call->principal.name) && user.size)
            buffer_append_slice(&rows, row);
    }
    if (!is_listing) {
        call_describe(call, "session %s of service %s",
                      TEXT_SHOWN(msgpack_get_bytes(result, "name")),
                      TEXT_SHOWN(msgpack_get_bytes(result, "service")));
        journal_seal(call->broker->journal);
    }
    msgpack_put_binary(&call->result, buffer_slice(&rows));
    buffer_free(&rows);
    call_finish(call);
}

static void on_left(struct call *call)
{
    rpc_cancel(call->deferral_state);
}

/* With no user, the caller stands for all of its own. */
enum call_outcome far_sessions_serve(struct call *call, struct slice params, struct error *error)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_answered};
    static const struct call_deferral deferral = {.abandoned = on_left};
    const struct deployment *twin =
        services_find(call->broker, msgpack_get_bytes(params, "service"), error);
    struct rpc *rpc = twin ? dispatchers_rpc(twin, error) : NULL;
    struct slice action = msgpack_get_bytes(params, "action");
    struct slice session = msgpack_get_bytes(params, "session");
    struct slice own = msgpack_get_bytes(params, "user");
    if (!rpc)
        return CALL_FAILED;
    if (action.size + session.size + own.size > (size_t)2 * RESREQ_MAX_BYTES)
        return error_invalid(error, "the session's name is too long");
    char *user = text_format("%s%c%.*s", call->principal.name, TERMS_ORIGIN_MARK, SLICE_ARGS(own));
    struct buffer order = {0};
    struct msgpack_open map = msgpack_begin_map(&order);
    msgpack_put_string(msgpack_field(map, "action"), action);
    msgpack_put_string(msgpack_field(map, "session"), session);
    msgpack_put_text(msgpack_field(map, "user"), user);
    call_defer(call, &deferral,
               rpc_call(rpc, slice_is(action, "list") ? "sessions" : "control",
                        buffer_slice(&order), &handlers, call));
    buffer_free(&order);
    free(user);
    return CALL_DEFERRED;
}

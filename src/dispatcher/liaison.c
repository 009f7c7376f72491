/* The leading broker's connection; client/order.h lists its calls. A later one replaces it. */
#include <unistd.h>

#include "config/service_section.h"
#include "dispatcher/state.h"
#include "os/clock.h"
#include "os/log.h"
#include "store/open.h"

enum {
    STATUS_PERIOD_MS = 250,
    MAX_LISTING_BYTES = FRAME_MAX_PAYLOAD_BYTES - 1024,
};

struct search {
    struct list link;
    struct dispatcher *dispatcher;
    int64_t branch;
    char *other;
    int64_t retry_at_ms; /* 0 while it is under way */
    struct locator locator;
    struct approach *approach;
};

static bool revise(struct dispatcher *dispatcher, struct slice params, struct buffer *result,
                   struct error *error)
{
    struct service_terms terms;
    bool ok = service_section_decode(msgpack_get(params, "service"), NULL, &terms, error);
    ARRAY_PUSH(&terms.users, slice_copy(msgpack_get_bytes(params, "user")));
    if (ok)
        service_revise(dispatcher->service, msgpack_get_int(params, "revision", 0), &terms,
                       msgpack_get(params, "resources"));
    terms_free(&terms);
    if (ok && !dispatcher->journal && !dispatcher->is_erased && !keeper_open(dispatcher, error)) {
        dispatcher_stop(dispatcher, error);
        return false;
    }
    msgpack_put_int(msgpack_field(msgpack_begin_map(result), "pid"), getpid());
    return ok;
}

static bool list(struct dispatcher *dispatcher, bool are_sessions, struct slice params,
                 struct buffer *result, struct error *error)
{
    struct buffer rows = {0};
    if (are_sessions)
        service_list_sessions(dispatcher->service, &rows);
    bool ok = (are_sessions ||
               service_list_instances(dispatcher->service, msgpack_get_bytes(params, "resreq"),
                                      &rows, error)) &&
              (rows.size <= MAX_LISTING_BYTES ||
               error_set(error, ERROR_FAILED, "the listing passes the limit of 8 MiB"));
    if (ok)
        msgpack_put_binary(result, buffer_slice(&rows));
    buffer_free(&rows);
    return ok;
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct dispatcher *dispatcher = context;
    struct buffer result = {0};
    struct error error;
    bool ok = true;
    service_advance(dispatcher->service, clock_steady_us());
    if (slice_is(method, "revise")) {
        ok = revise(dispatcher, params, &result, &error);
    } else if (slice_is(method, "roster")) {
        service_take_roster(dispatcher->service, params);
        dispatcher->wish.size = 0; /* the broker acts only on a wish */
    } else if (slice_is(method, "hosts")) {
        service_take_hosts(dispatcher->service, params);
    } else if (slice_is(method, "overflow")) {
        service_take_overflow(dispatcher->service, params);
    } else if (slice_is(method, "control")) {
        ok = service_control(dispatcher->service, params, &result, &error);
    } else if (slice_is(method, "sessions") || slice_is(method, "instances")) {
        ok = list(dispatcher, slice_is(method, "sessions"), params, &result, &error);
    } else {
        ok = error_set(&error, ERROR_NOT_FOUND, "this dispatcher is of an earlier release");
    }
    if (!ok)
        rpc_fail(stream, &error);
    else if (slice_is(method, "control"))
        keeper_reply(dispatcher, stream, buffer_slice(&result));
    else
        rpc_reply(stream, buffer_slice(&result));
    buffer_free(&result);
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    (void)context, (void)hello, (void)error; /* its door has checked it */
    return true;
}

static void on_closed(void *context, const struct error *why)
{
    struct dispatcher *dispatcher = context;
    dispatcher->broker = NULL;
    buffer_free(&dispatcher->wish);
    if (dispatcher->is_erased)
        dispatcher_stop(dispatcher, NULL);
    else
        log_info("going on without a broker: %s", why->message);
}

void liaison_accept(struct dispatcher *dispatcher, struct connection connection)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    if (dispatcher->broker)
        rpc_close(dispatcher->broker, "another has connected");
    dispatcher->broker =
        rpc_open(&dispatcher->loop, connection, RPC_ACCEPTED, &handlers, dispatcher);
    rpc_greet(dispatcher->broker, &(struct frame_hello){"dispatcher"});
    rpc_resume(dispatcher->broker);
}

static void on_wished(void *context, struct slice result, const struct error *error)
{
    (void)result, (void)error;
    struct dispatcher *dispatcher = context;
    dispatcher->is_wishing = false;
    dispatcher->is_due = true;
}

/* The broker forgets the service once it hears that it is empty, so its records go first. */
static void erase(struct dispatcher *dispatcher)
{
    struct error error;
    keeper_close(dispatcher);
    dispatcher->is_erased = true;
    if (!store_erase_annex(&dispatcher->store, dispatcher->state_dir, dispatcher->id, &error))
        log_error("cannot erase the service's records: %s", error.message);
}

void liaison_wish(struct dispatcher *dispatcher)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_wished};
    if (!dispatcher->broker || dispatcher->is_wishing ||
        !(dispatcher->journal || dispatcher->is_erased))
        return;
    struct buffer params = {0};
    int64_t now_ms = clock_steady_ms();
    struct msgpack_open map = service_put_wish(dispatcher->service, &params);
    if (slice_equal(buffer_slice(&params), buffer_slice(&dispatcher->wish)) &&
        now_ms - dispatcher->wished_at_ms < STATUS_PERIOD_MS) {
        buffer_free(&params);
        return;
    }
    if (msgpack_get_flag(buffer_slice(&params), "is_empty") && !dispatcher->is_erased)
        erase(dispatcher);
    dispatcher->wish.size = 0;
    buffer_append_slice(&dispatcher->wish, buffer_slice(&params));
    service_put_status(dispatcher->service, msgpack_field(map, "status"));
    dispatcher->wished_at_ms = now_ms;
    dispatcher->is_wishing = true;
    rpc_call(dispatcher->broker, "wish", buffer_slice(&params), &handlers, dispatcher);
    buffer_free(&params);
}

static void end_search(struct search *search)
{
    approach_cancel(search->approach);
    list_remove(&search->link);
    free(search->other);
    free(search);
}

/* It waits out a broker, or a dispatcher, that is away, but not a twin. */
static void fail_search(struct search *search, const struct error *error)
{
    if (error->code == ERROR_UNAVAILABLE && search->other[0]) {
        search->retry_at_ms = clock_steady_ms() + STATUS_PERIOD_MS;
        return;
    }
    service_admit_branch(search->dispatcher->service, search->branch, NULL, error);
    end_search(search);
}

static void on_reached(void *context, struct connection connection, const struct error *error)
{
    struct search *search = context;
    search->approach = NULL;
    if (error) {
        fail_search(search, error);
        return;
    }
    doors_open_branch(search->dispatcher, search->branch, connection, search->locator.ticket);
    end_search(search);
}

static void on_located(void *context, struct slice result, const struct error *error)
{
    struct search *search = context;
    struct error cause;
    if (error || !locator_parse(msgpack_get_bytes(result, "locator"), &search->locator, &cause))
        fail_search(search, error ? error : &cause);
    else
        search->approach =
            approach_start(&search->dispatcher->loop, &search->locator, on_reached, search);
}

void liaison_seek_branches(struct dispatcher *dispatcher)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_located};
    const char *other;
    for (int64_t branch; (branch = service_take_branch(dispatcher->service, &other));) {
        struct search *search = MEMORY_NEW(struct search);
        *search = (struct search){{0}, dispatcher, branch, slice_copy(slice_of(other)), 1};
        list_append(&dispatcher->searches, &search->link);
    }
    LIST_EACH (struct search, search, &dispatcher->searches, link) {
        if (!dispatcher->broker || !search->retry_at_ms || search->retry_at_ms > clock_steady_ms())
            continue;
        struct buffer params = {0};
        msgpack_put_text(msgpack_field(msgpack_begin_map(&params), "service"), search->other);
        search->retry_at_ms = 0;
        rpc_call(dispatcher->broker, "locate", buffer_slice(&params), &handlers, search);
        buffer_free(&params);
    }
}

void liaison_close(struct dispatcher *dispatcher)
{
    dispatcher->is_erased = false; /* the loop has been stopped once already */
    if (dispatcher->broker)
        rpc_close(dispatcher->broker, "the dispatcher is stopping");
    LIST_EACH (struct search, search, &dispatcher->searches, link)
        end_search(search);
}

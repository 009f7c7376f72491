#include "dispatcher/dispatcher.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/order.h"
#include "dispatcher/state.h"
#include "exec/process.h"
#include "net/listener.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/log.h"

enum {
    MAX_ORDER_BYTES = 1 << 20,
    /* With no broker, and nothing that it can do without one. It may have been replaced unawares,
     * and its clients must then move. A broker that returns starts another. */
    LONELY_MS = 30000,
    /* etcd holds 2 GiB by default, for the whole cluster. */
    ETCD_JOURNAL_BYTES = 128 << 20,
};

void dispatcher_stop(struct dispatcher *dispatcher, const struct error *error)
{
    if (error) {
        log_error("stopping: %s", error->message);
        dispatcher->status = EXIT_FAILURE;
    }
    uv_prepare_stop(&dispatcher->before_sleep);
    uv_stop(&dispatcher->loop);
}

static void note_boundary(struct dispatcher *dispatcher)
{
    enum boundary boundary = service_boundary(dispatcher->service);
    if (boundary != dispatcher->boundary)
        log_info("the memory boundary is now %s", boundary_name(boundary));
    if (boundary != dispatcher->boundary && boundary >= BOUNDARY_SEVERE)
        malloc_trim(0);
    dispatcher->boundary = boundary;
}

static void on_tick(void *context)
{
    struct dispatcher *dispatcher = context;
    int64_t now_ms = clock_steady_ms();
    dispatcher->is_due = true;
    if (!dispatcher->broker && access(dispatcher->state_dir, F_OK) != 0 && errno == ENOENT)
        dispatcher_stop(dispatcher, &(struct error){ERROR_FAILED, "the state folder is gone"});
    else if (dispatcher->broker ||
             (!list_is_empty(&dispatcher->doors) && !service_is_starved(dispatcher->service)))
        dispatcher->needed_at_ms = now_ms;
    else if (now_ms - dispatcher->needed_at_ms > LONELY_MS)
        dispatcher_stop(dispatcher, NULL);
    note_boundary(dispatcher);
}

/* All that has arrived in a turn of the loop is decided on, saved and answered together. */
static void before_sleep(uv_prepare_t *handle)
{
    struct dispatcher *dispatcher = handle->data;
    struct service *service = dispatcher->service;
    service_advance(service, clock_steady_us());
    do {
        bool is_due = dispatcher->is_due || service_is_stirred(service);
        if (is_due)
            ticker_once(dispatcher->tick, service_tick(service));
        dispatcher->is_due = false;
        liaison_seek_branches(dispatcher);
        service_settle(service);
        keeper_run(dispatcher);
        if (is_due)
            liaison_wish(dispatcher);
    } while (doors_flush(dispatcher) || service_is_stirred(service));
}

static bool take_order(struct dispatcher *dispatcher, struct slice order, struct error *error)
{
    dispatcher->name = arena_copy(&dispatcher->arena, msgpack_get_bytes(order, "name"));
    dispatcher->state_dir = arena_copy(&dispatcher->arena, msgpack_get_bytes(order, "state_dir"));
    dispatcher->id = msgpack_get_int(order, "id", 0);
    snprintf(dispatcher->key.text, sizeof(dispatcher->key.text), "%.*s",
             SLICE_ARGS(msgpack_get_bytes(order, "key")));
    store_settings_decode(&dispatcher->store, msgpack_get(order, "store"), &dispatcher->arena);
    if (!dispatcher->id)
        return error_invalid(error, "`tutti " DISPATCHER_COMMAND "` is for a broker to run");
    int64_t memory_bytes = msgpack_get_int(order, "memory_bytes", 0);
    struct service_limits limits = {memory_bytes,
                                    dispatcher->store.is_etcd ? ETCD_JOURNAL_BYTES : memory_bytes};
    struct slice shares = msgpack_items(msgpack_get(order, "boundaries")), share;
    for (size_t i = 0; i < BOUNDARY_COUNT && msgpack_take(&shares, &share); i++)
        limits.boundaries.free_pct[i] = msgpack_number(share, 0);
    dispatcher->service = service_create(dispatcher->name, &limits, clock_steady_us());
    dispatcher->tls_settings = broker_settings_default();
    return (dispatcher->authority = authority_create(&dispatcher->key, &dispatcher->tls_settings,
                                                     (const char *[]){NULL}, error)) != NULL;
}

static void run(struct dispatcher *dispatcher)
{
    uv_loop_t *loop = &dispatcher->loop;
    uv_loop_init(loop);
    list_init(&dispatcher->doors);
    list_init(&dispatcher->searches);
    dispatcher->needed_at_ms = clock_steady_ms();
    dispatcher->is_due = true;
    dispatcher->tick = ticker_create(loop, on_tick, dispatcher);
    dispatcher->listeners[0] = listener_start(loop, ORDER_TCP_FD, doors_accept_tcp, dispatcher);
    dispatcher->listeners[1] = listener_start(loop, ORDER_LOCAL_FD, doors_accept_local, dispatcher);
    uv_prepare_init(loop, &dispatcher->before_sleep);
    dispatcher->before_sleep.data = dispatcher;
    uv_prepare_start(&dispatcher->before_sleep, before_sleep);
    log_info("the dispatcher of %s has started, as process %d", dispatcher->name, getpid());
    uv_run(loop, UV_RUN_DEFAULT);

    listener_stop(dispatcher->listeners[0]);
    listener_stop(dispatcher->listeners[1]);
    liaison_close(dispatcher);
    doors_close_all(dispatcher);
    keeper_close(dispatcher);
    ticker_destroy(dispatcher->tick);
    uv_close((uv_handle_t *)&dispatcher->before_sleep, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
}

/* The broker waits for the first process only, so it has none to reap later. */
int dispatcher_main(void)
{
    pid_t child = fork();
    if (child)
        _exit(child < 0);
    prctl(PR_SET_NAME, "tutti-dispatch");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    process_raise_file_limit();
    struct dispatcher dispatcher = {0};
    struct buffer order = {0};
    struct error error;
    if (file_read_all(STDIN_FILENO, "the order", MAX_ORDER_BYTES, &order, &error) &&
        take_order(&dispatcher, buffer_slice(&order), &error)) {
        run(&dispatcher);
    } else {
        log_error("%s", error.message);
        dispatcher.status = EXIT_FAILURE;
    }
    if (dispatcher.service)
        service_destroy(dispatcher.service);
    authority_destroy(dispatcher.authority);
    store_settings_free(&dispatcher.store);
    arena_free(&dispatcher.arena);
    buffer_free(&order);
    return dispatcher.status;
}

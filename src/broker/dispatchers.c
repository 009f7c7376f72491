#include "broker/dispatchers.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "auth/ticket.h"
#include "broker/dispatcher_launch.h"
#include "broker/overflow.h"
#include "broker/replicas.h"
#include "broker/twins.h"
#include "client/approach.h"
#include "exec/process.h"
#include "net/ticker.h"
#include "ontology/listing.h"
#include "os/clock.h"
#include "os/log.h"
#include "store/open.h"

enum {
    BEAT_MS = 1000,
    GATHERING_MS = 2, /* of changes to jobs, for one roster */
    MOST_SILENT_BEATS = 10,
    MOST_LOADING_BEATS = 120,
    LONGEST_PAUSE_BEATS = 30, /* between starts that fail */
    TICKET_MS = 60000,
    HOSTS_BYTES = 1 << 20, /* in one call */
};

struct watcher {
    struct deployment *deployment;
    struct ticker *beat;
    struct ticker *news;
    struct approach *approach;
    struct rpc *rpc;
    struct journal_waiter waiter;
    struct buffer briefing; /* methods and their parameters in turn, until that waiter is called */
    bool has_news;
    bool is_greeted;
    bool is_ready;
    bool is_ours; /* this process started it */
    bool is_local;
    bool is_lost;
    int failed_starts;
    int pidfd;
    unsigned silent_beats;
    int64_t started_at_ms;
    int64_t told_revision;
    struct map told_hosts;
    bool wants_values;
};

char *dispatchers_locate(const struct deployment *deployment, const char *role, const char *user)
{
    struct locator locator = deployment->locator;
    struct secret key = dispatcher_launch_key(deployment);
    char *ticket = ticket_write(&key, role, user,
                                strcmp(role, "client") == 0 ? clock_wall_ms() + TICKET_MS : 0);
    snprintf(locator.ticket, sizeof(locator.ticket), "%s", ticket);
    free(ticket);
    return locator_spell(&locator);
}

bool dispatchers_is_ready(const struct deployment *deployment)
{
    return deployment->watcher && deployment->watcher->is_ready;
}

struct rpc *dispatchers_rpc(const struct deployment *deployment, struct error *error)
{
    if (dispatchers_is_ready(deployment))
        return deployment->watcher->rpc;
    if (services_is_http(deployment))
        error_invalid(error,
                      "%s is a model server, and has no sessions; call it through the gateway",
                      deployment->name);
    else
        error_fill(error, ERROR_UNAVAILABLE,
                   "the dispatcher of %s is starting; if that lasts, `tutti service` says why",
                   deployment->name);
    return NULL;
}

/* In place of its status, until it reports one. */
static void note_fault(struct deployment *deployment, const struct error *error)
{
    log_error("the dispatcher of %s cannot start: %s", deployment->name, error->message);
    deployment->status.size = 0;
    msgpack_put_text(msgpack_field(msgpack_begin_map(&deployment->status), "error"),
                     error->message);
}

static void on_revised(void *context, struct slice result, const struct error *error)
{
    struct watcher *watcher = context;
    if (error) {
        if (error->code != ERROR_UNAVAILABLE)
            note_fault(watcher->deployment, error);
        return;
    }
    watcher->is_ready = true;
    watcher->failed_starts = 0;
    if (watcher->is_local && watcher->pidfd < 0)
        watcher->pidfd =
            dispatcher_launch_adopt(watcher->deployment, (pid_t)msgpack_get_int(result, "pid", -1));
}

static struct buffer *brief(struct watcher *watcher, const char *method)
{
    msgpack_put_text(&watcher->briefing, method);
    return &watcher->briefing;
}

static void brief_revision(struct watcher *watcher)
{
    const struct deployment *deployment = watcher->deployment;
    struct msgpack_open map = msgpack_begin_map(brief(watcher, "revise"));
    msgpack_put_int(msgpack_field(map, "revision"), deployment->edition->revision);
    msgpack_put_text(msgpack_field(map, "user"), deployment->user);
    if (deployment->edition->section.size)
        buffer_append_slice(msgpack_field(map, "service"),
                            buffer_slice(&deployment->edition->section));
    listing_put_declared(msgpack_field(map, "resources"),
                         ontology_schema(deployment->broker->ontology));
    watcher->told_revision = deployment->edition->revision;
    map_free(&watcher->told_hosts);
}

static void brief_hosts(struct watcher *watcher, const machine_array *hosts)
{
    struct msgpack_open list = {0};
    ARRAY_EACH (host, hosts) {
        if (map_put(&watcher->told_hosts, slice_of((*host)->name), watcher))
            continue;
        if (!list.out || list.out->size - list.start >= HOSTS_BYTES)
            list = msgpack_begin_array(brief(watcher, "hosts"));
        listing_put_entity(msgpack_item(list), watcher->deployment->broker->ontology,
                           (*host)->entity, clock_steady_ms());
    }
}

static void on_durable(struct journal_waiter *waiter, const struct error *error)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_revised};
    struct watcher *watcher = CONTAINER_OF(waiter, struct watcher, waiter);
    struct slice rest = buffer_slice(&watcher->briefing);
    for (struct slice name, params;
         !error && msgpack_take(&rest, &name) && msgpack_take(&rest, &params);) {
        char *method = msgpack_copy_text(name);
        rpc_call(watcher->rpc, method, params, strcmp(method, "revise") == 0 ? &handlers : NULL,
                 watcher);
        free(method);
    }
    buffer_free(&watcher->briefing);
    if (watcher->has_news)
        ticker_once(watcher->news, GATHERING_MS);
}

/* The dispatcher acts on what it is told, so that goes only once it is on disk. */
static void on_news(void *context)
{
    struct watcher *watcher = context;
    struct deployment *deployment = watcher->deployment;
    if (!watcher->rpc || watcher->briefing.size)
        return;
    watcher->has_news = false;
    if (watcher->told_revision != deployment->edition->revision)
        brief_revision(watcher);
    twins_brief(deployment, brief(watcher, "overflow"));
    struct buffer roster = {0};
    machine_array hosts = {0};
    replicas_put_roster(deployment, &roster, &hosts);
    brief_hosts(watcher, &hosts);
    buffer_append_slice(brief(watcher, "roster"), buffer_slice(&roster));
    buffer_free(&roster);
    ARRAY_FREE(&hosts);
    journal_await(deployment->broker->journal, &watcher->waiter);
}

void dispatchers_inform(struct deployment *deployment)
{
    struct watcher *watcher = deployment->watcher;
    if (!watcher || watcher->has_news)
        return;
    watcher->has_news = true;
    ticker_once(watcher->news, GATHERING_MS);
}

/* It may free the watcher. */
static void take_wish(struct watcher *watcher, struct slice wish)
{
    struct deployment *deployment = watcher->deployment;
    struct journal *journal = deployment->broker->journal;
    deployment->status.size = 0;
    buffer_append_slice(&deployment->status, msgpack_get(wish, "status"));
    if (!watcher->wants_values && msgpack_get_flag(wish, "wants_values")) {
        map_free(&watcher->told_hosts);
        dispatchers_inform(deployment);
    }
    watcher->wants_values = msgpack_get_flag(wish, "wants_values");
    replicas_grant(deployment, wish);
    if (deployment->is_removed && msgpack_get_flag(wish, "is_empty")) {
        services_forget(deployment);
    } else if (!deployment->is_removed && msgpack_get_flag(wish, "is_expired") &&
               msgpack_get_int(wish, "revision", 0) == deployment->edition->revision) {
        log_info("removing the service %s, which has expired", deployment->name);
        services_remove(deployment);
    }
    journal_seal(journal);
}

/* Its code is what spawns, so it is its user who must be admitted. */
static void locate_other(const struct deployment *own, struct rpc_stream *stream, struct slice name)
{
    struct error error;
    const struct deployment *other = services_find(own->broker, name, &error);
    if (!other || !services_admits(other, own->user, &error) || !dispatchers_rpc(other, &error)) {
        rpc_fail(stream, &error);
        return;
    }
    struct buffer result = {0};
    char *locator = dispatchers_locate(other, "client", own->user);
    msgpack_put_text(msgpack_field(msgpack_begin_map(&result), "locator"), locator);
    rpc_reply(stream, buffer_slice(&result));
    buffer_free(&result);
    free(locator);
}

static void on_twin_found(void *stream, struct slice answer)
{
    if (answer.size)
        rpc_reply(stream, answer);
    else
        rpc_fail(stream, &(struct error){ERROR_FAILED, "no peer has room"});
}

static void on_twin_unwanted(void *search, struct slice result, const struct error *error)
{
    (void)result, (void)error;
    twins_cancel(search);
}

static void locate_twin(const struct deployment *own, struct rpc_stream *stream)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_twin_unwanted};
    const struct service_overflow *policy = twins_policy(own);
    struct twin_search *search =
        policy && policy->sends_tasks ? twins_seek(own, own->user, on_twin_found, stream) : NULL;
    if (search)
        rpc_listen(stream, &handlers, search);
    else
        on_twin_found(stream, (struct slice){0});
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct watcher *watcher = context;
    if (slice_is(method, "locate") && !msgpack_get_bytes(params, "service").size) {
        locate_twin(watcher->deployment, stream);
    } else if (slice_is(method, "locate")) {
        locate_other(watcher->deployment, stream, msgpack_get_bytes(params, "service"));
    } else if (slice_is(method, "wish")) {
        rpc_reply(stream, (struct slice){0});
        take_wish(watcher, params);
    } else {
        rpc_fail_unknown(stream, method);
    }
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    (void)hello, (void)error;
    return ((struct watcher *)context)->is_greeted = true;
}

static void give_up(struct watcher *watcher, const char *why)
{
    log_warning("the dispatcher of %s is lost: %s", watcher->deployment->name, why);
    watcher->is_lost = true;
}

/* One that had been working may only have dropped this connection, so it is tried once more. */
static void on_closed(void *context, const struct error *why)
{
    struct watcher *watcher = context;
    if (watcher->briefing.size)
        journal_forget(&watcher->waiter);
    buffer_free(&watcher->briefing);
    if (watcher->is_ready)
        buffer_free(&watcher->deployment->status);
    if (watcher->beat && !watcher->is_ready && !watcher->is_lost)
        give_up(watcher, why->message);
    watcher->rpc = NULL;
    watcher->is_ready = watcher->is_greeted = false;
    if (watcher->beat)
        ticker_once(watcher->beat, 0);
}

static void on_reached(void *context, struct connection connection, const struct error *error)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    struct watcher *watcher = context;
    struct deployment *deployment = watcher->deployment;
    watcher->approach = NULL;
    if (error) {
        give_up(watcher, error->message);
        ticker_once(watcher->beat, 0);
        return;
    }
    struct secret key = dispatcher_launch_key(deployment);
    char *ticket = ticket_write(&key, "broker", "", 0);
    watcher->rpc =
        rpc_open(deployment->broker->loop, connection, RPC_CONNECTED, &handlers, watcher);
    rpc_greet(watcher->rpc, &(struct frame_hello){"broker", NULL, ticket});
    free(ticket);
    watcher->is_local = !connection.tls;
    watcher->silent_beats = 0;
    watcher->told_revision = 0;
    on_news(watcher);
}

static void forget_process(struct watcher *watcher)
{
    if (watcher->pidfd >= 0)
        close(watcher->pidfd);
    watcher->pidfd = -1;
}

static void kill_process(struct watcher *watcher)
{
    if (watcher->pidfd >= 0)
        process_signal(watcher->pidfd, SIGKILL);
    forget_process(watcher);
}

/* A service that is being removed needs no dispatcher, and may be unable to have one. */
static void bury(struct deployment *deployment)
{
    struct broker *broker = deployment->broker;
    struct error error;
    kill_process(deployment->watcher);
    if (!store_erase_annex(broker->options.store, broker->options.state_dir, deployment->id,
                           &error))
        log_error("cannot erase the sessions of %s: %s", deployment->name, error.message);
    replicas_stop_all(deployment);
    services_forget(deployment);
    journal_seal(broker->journal);
}

static bool replace(struct watcher *watcher)
{
    struct deployment *deployment = watcher->deployment;
    struct error error;
    int64_t beats = watcher->failed_starts ? watcher->failed_starts : 1;
    if (watcher->is_ours && clock_steady_ms() - watcher->started_at_ms < beats * BEAT_MS)
        return false;
    kill_process(watcher);
    watcher->is_ours = true;
    watcher->started_at_ms = clock_steady_ms();
    watcher->failed_starts += watcher->failed_starts < LONGEST_PAUSE_BEATS;
    if (!dispatcher_launch(deployment, &error)) {
        note_fault(deployment, &error);
        return false;
    }
    services_save(deployment);
    replicas_stop_all(deployment);
    deployment->jobs.count = 0;
    watcher->is_lost = false;
    return true;
}

static void check_pulse(struct watcher *watcher)
{
    bool is_loading = !watcher->is_ready && (watcher->is_ours || watcher->is_greeted);
    watcher->silent_beats = rpc_take_sign_of_life(watcher->rpc) ? 0 : watcher->silent_beats + 1;
    if (watcher->silent_beats >= (is_loading ? MOST_LOADING_BEATS : MOST_SILENT_BEATS)) {
        give_up(watcher, "it has fallen silent");
        rpc_close(watcher->rpc, "the dispatcher has fallen silent");
    } else if (watcher->wants_values) {
        map_free(&watcher->told_hosts);
        dispatchers_inform(watcher->deployment);
    } else if (replicas_has_drained(watcher->deployment)) {
        dispatchers_inform(watcher->deployment);
    }
}

static void on_beat(void *context)
{
    struct watcher *watcher = context;
    struct deployment *deployment = watcher->deployment;
    ticker_once(watcher->beat, BEAT_MS);
    if (watcher->rpc)
        check_pulse(watcher);
    else if (watcher->is_lost && deployment->is_removed)
        bury(deployment);
    else if (!watcher->approach && (!watcher->is_lost || replace(watcher)))
        watcher->approach =
            approach_start(deployment->broker->loop, &deployment->locator, on_reached, watcher);
}

void dispatchers_watch(struct deployment *deployment)
{
    struct watcher *watcher = deployment->watcher = MEMORY_NEW(struct watcher);
    uv_loop_t *loop = deployment->broker->loop;
    *watcher = (struct watcher){deployment,
                                ticker_create(loop, on_beat, watcher),
                                ticker_create(loop, on_news, watcher),
                                .waiter = {on_durable},
                                .is_lost = !deployment->generation,
                                .pidfd = -1};
    ticker_once(watcher->beat, 0);
}

void dispatchers_let_go(struct deployment *deployment)
{
    struct watcher *watcher = deployment->watcher;
    if (!watcher)
        return;
    ticker_destroy(watcher->beat);
    watcher->beat = NULL;
    if (watcher->rpc)
        rpc_close(watcher->rpc, "the broker has let go of the dispatcher");
    approach_cancel(watcher->approach);
    ticker_destroy(watcher->news);
    forget_process(watcher);
    map_free(&watcher->told_hosts);
    free(watcher);
    deployment->watcher = NULL;
}

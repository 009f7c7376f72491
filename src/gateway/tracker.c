/* The control thread starts the tracker's thread and rings its bell. That thread alone touches the
 * feeds and changes the rows. Workers read a row under its lock, which is never held for more than
 * one event. A row, once made, lasts as long as the tracker. */
#include "gateway/tracker.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gateway/hub.h"
#include "os/clock.h"
#include "os/log.h"
#include "route/exact.h"
#include "sense/kv_feed.h"

enum {
    MAX_BLOCKS = 1 << 20, /* of one instance */
    TICK_MS = 100,
    REST_MS = 2, /* a wait costs as much as there are feeds, so let events gather */
};

struct row {
    atomic_bool is_tracking;
    pthread_rwlock_t lock;
    struct exact *exact;
    struct kv_feed *feed; /* NULL unless it is subscribed */
    uint32_t generation;
    const char *doubt; /* as last logged */
};

struct tracker {
    struct hub *hub;
    struct row *_Atomic *rows;
    atomic_bool is_stopping;
    int bell;
    pthread_t thread;
    bool was_needed;
    bool has_thread;
};

static void apply(void *context, const struct kv_event *event)
{
    struct row *row = context;
    pthread_rwlock_wrlock(&row->lock);
    exact_apply(row->exact, event);
    pthread_rwlock_unlock(&row->lock);
}

static void forget(void *context)
{
    struct row *row = context;
    row->is_tracking = false;
    pthread_rwlock_wrlock(&row->lock);
    exact_reset(row->exact);
    pthread_rwlock_unlock(&row->lock);
}

static struct row *create_row(void)
{
    struct row *row = MEMORY_NEW(struct row);
    pthread_rwlock_init(&row->lock, NULL);
    row->exact = exact_create(MAX_BLOCKS);
    return row;
}

static void unsubscribe(struct row *row)
{
    if (!row || !row->feed)
        return;
    kv_feed_destroy(row->feed);
    row->feed = NULL;
    row->doubt = NULL;
    forget(row);
}

/* Returns the instance's row if it is subscribed. */
static struct row *subscribe(struct row *_Atomic *place, const struct hub_instance *instance,
                             struct zeromq *zeromq)
{
    const struct config_instance *config = instance->config;
    struct row *row = *place;
    if (row && row->feed && config && row->generation == instance->generation &&
        kv_feed_has_addresses(row->feed, config->kv_events_address, config->kv_replay_address))
        return row;
    unsubscribe(row);
    if (!config || !config->kv_events_address)
        return NULL;
    if (!row)
        *place = row = create_row();
    row->generation = instance->generation;
    row->feed = kv_feed_create(
        zeromq, &(struct kv_feed_options){config->name, config->kv_events_address,
                                          config->kv_replay_address, apply, forget, row});
    return row;
}

static void step(struct row *row, const char *name)
{
    kv_feed_step(row->feed, clock_steady_ms());
    const char *doubt = exact_doubt(row->exact);
    bool is_tracking = kv_feed_is_current(row->feed) && !doubt;
    if (is_tracking != row->is_tracking) {
        row->is_tracking = is_tracking;
        log_info("KV events of %s: %s its cache", name, is_tracking ? "tracking" : "estimating");
    }
    if (doubt && doubt != row->doubt)
        log_warning("KV events of %s: not in use, since %s", name, doubt);
    row->doubt = doubt;
}

static void track(struct tracker *tracker, struct zeromq *zeromq)
{
    struct hub_snapshot *snapshot = NULL;
    while (!tracker->is_stopping) {
        hub_refresh(tracker->hub, &snapshot);
        for (uint32_t i = 0; i < snapshot->instance_count; i++) {
            struct row *row = subscribe(&tracker->rows[i], &snapshot->instances[i], zeromq);
            if (row) {
                step(row, snapshot->instances[i].config->name);
                kv_feed_await(row->feed);
            }
        }
        poll(NULL, 0, REST_MS);
        zeromq_wait(zeromq, tracker->bell, TICK_MS);
        eventfd_read(tracker->bell, &(eventfd_t){0});
    }
    hub_snapshot_drop(snapshot);
    for (uint32_t i = 0; i < ROUTER_MAX_ROWS; i++)
        unsubscribe(tracker->rows[i]);
}

static void report_failure(const struct error *error)
{
    log_error("KV events are not in use, and caches are estimated: %s", error->message);
}

static void *run(void *context)
{
    struct error error;
    struct zeromq *zeromq = zeromq_create(&error);
    if (zeromq)
        track(context, zeromq);
    else
        report_failure(&error);
    zeromq_destroy(zeromq);
    return NULL;
}

/* Signals are for the control thread. */
static bool start_thread(struct tracker *tracker, struct error *error)
{
    tracker->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (tracker->bell < 0)
        return error_system(error, "cannot make an eventfd");
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&tracker->thread, NULL, run, tracker);
    tracker->has_thread = errno == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return tracker->has_thread || error_system(error, "cannot start a thread");
}

struct tracker *tracker_create(struct hub *hub)
{
    struct tracker *tracker = MEMORY_NEW(struct tracker);
    tracker->hub = hub;
    tracker->rows = memory_zeroed(ROUTER_MAX_ROWS, sizeof(*tracker->rows));
    tracker->bell = -1;
    return tracker;
}

void tracker_destroy(struct tracker *tracker)
{
    if (!tracker)
        return;
    if (tracker->has_thread) {
        tracker->is_stopping = true;
        eventfd_write(tracker->bell, 1);
        pthread_join(tracker->thread, NULL);
    }
    if (tracker->bell >= 0)
        close(tracker->bell);
    for (uint32_t i = 0; i < ROUTER_MAX_ROWS; i++) {
        struct row *row = tracker->rows[i];
        if (row) {
            exact_destroy(row->exact);
            pthread_rwlock_destroy(&row->lock);
            free(row);
        }
    }
    free((void *)tracker->rows);
    free(tracker);
}

void tracker_follow(struct tracker *tracker)
{
    if (tracker->has_thread)
        eventfd_write(tracker->bell, 1);
    if (tracker->was_needed)
        return;
    const struct hub_snapshot *latest = tracker->hub->latest;
    ARRAY_EACH (instance, &latest->setup->config->instances)
        tracker->was_needed |= instance->kv_events_address != NULL;
    struct error error;
    if (tracker->was_needed && !start_thread(tracker, &error))
        report_failure(&error);
}

bool tracker_is_tracking(struct tracker *tracker, uint32_t row)
{
    const struct row *found = tracker->rows[row];
    return found && found->is_tracking;
}

size_t tracker_held_tokens(struct tracker *tracker, uint32_t row, const struct exact_prompt *prompt,
                           struct slice adapter)
{
    if (!tracker_is_tracking(tracker, row))
        return 0;
    struct row *found = tracker->rows[row];
    pthread_rwlock_rdlock(&found->lock);
    size_t held = exact_held_tokens(found->exact, prompt, adapter);
    pthread_rwlock_unlock(&found->lock);
    return held;
}

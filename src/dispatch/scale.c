/* How many instances there should be, and which should retire.
 *
 * A backlog that lasts adds as many as would clear it in half a second. One that has been idle for
 * long enough goes. A new revision replaces a quarter at a time, and the next go only when those
 * are ready, so one that cannot start leaves the rest serving. */
#include "dispatch/model.h"

enum {
    PATIENCE_US = 50000,
    CLEARING_NS = 500000000,
    FIRST_DELAY_US = 100000,
    LONGEST_DELAY_US = 30000000,
    HOPELESS_STARTS = 4,
};

struct census {
    int64_t busy; /* and so unable to take a new task */
    int64_t kept; /* those too, and any that have not been idle for long */
    int64_t ready;
    int64_t current; /* of this revision, in any state */
    int64_t current_kept;
    int64_t current_ready;
    int64_t outdated;
};

static bool is_serving(const struct instance *instance)
{
    return instance->host && instance->state != INSTANCE_GONE && !instance->is_retiring;
}

static bool is_spare(const struct service *service, const struct instance *instance)
{
    return instance_is_idle(instance) && !instance->parked.count &&
           service->now_us - instance->active_us >= 1000 * service->terms.idle_ms;
}

static struct census take_census(const struct service *service)
{
    struct census census = {0};
    LIST_EACH (struct instance, instance, &service->instances, link) {
        bool is_current = instance->revision == service->revision;
        if (!is_serving(instance))
            continue;
        census.busy += instance->queued || instance->subject || instance->parked.count >= HIGH_PILE;
        census.kept += !is_spare(service, instance);
        census.ready += instance_is_ready(instance);
        census.current += is_current;
        census.current_kept += is_current && !is_spare(service, instance);
        census.current_ready += is_current && instance_is_ready(instance);
        census.outdated += !is_current;
    }
    return census;
}

static int64_t count_for_backlog(struct service *service, const struct census *census)
{
    int64_t count = 0;
    LIST_EACH (struct session, session, &service->sessions, link) {
        int64_t waiting = session->pending - session->entering;
        double worth = ceil((double)waiting * (double)session->task_ns / CLEARING_NS);
        if (waiting > 0 && !session_is_held(service, session))
            count += session->task_ns && worth < (double)waiting ? (int64_t)worth : waiting;
    }
    if (!count || !service->backlog_since_us)
        service->backlog_since_us = count ? service->now_us : 0;
    return !census->ready || service->now_us - service->backlog_since_us >= PATIENCE_US ? count : 0;
}

static int64_t lesser(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t greater(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* The newest go first, and of them the spare ones, unless any will do. */
static int64_t retire(struct service *service, bool are_current, bool only_spare, int64_t count)
{
    for (struct list *node = service->instances.previous; count > 0 && node != &service->instances;
         node = node->previous) {
        struct instance *instance = CONTAINER_OF(node, struct instance, link);
        if (is_serving(instance) && (instance->revision == service->revision) == are_current &&
            (!only_spare || is_spare(service, instance))) {
            instance->is_retiring = true;
            if (!are_current && !only_spare) {
                service->vacated++;
                service->vacated_us = service->now_us;
            }
            count--;
        }
    }
    return count;
}

/* Every instance has been replaced, or those that are left are no longer in use. */
static bool is_roll_over(const struct service *service, const struct census *census)
{
    if (!census->outdated &&
        (census->current >= service->vacated || service->failed_starts >= HOPELESS_STARTS))
        return true;
    return census->kept == census->current_kept &&
           service->now_us - service->vacated_us >= 1000 * service->terms.idle_ms;
}

void scale_review(struct service *service)
{
    const struct service_terms *terms = &service->terms;
    struct census census = take_census(service);
    if (is_roll_over(service, &census))
        service->vacated = 0;
    int64_t kept = census.kept + greater(service->vacated - census.current_kept, 0);
    int64_t wanted = greater(census.busy + count_for_backlog(service, &census), kept);
    wanted = lesser(greater(wanted, terms->least_replicas), terms->most_replicas);
    wanted = service->is_removed ? 0 : wanted;
    service->vacated = lesser(service->vacated, wanted);
    int64_t count =
        census.outdated ? lesser(wanted, census.current_ready + greater(1, wanted / 4)) : wanted;
    retire(service, false, false, retire(service, false, true, census.outdated - (wanted - count)));
    retire(service, true, false, retire(service, true, true, census.current - wanted));
    if (service->failed_starts)
        count = lesser(count, census.current_ready + (service->now_us >= service->next_start_us));
    service->count = count;
}

/* A client should not wait for ever on a service that cannot start, unless it has asked to. */
void scale_note_failed_start(struct service *service)
{
    service->next_start_us =
        service->now_us +
        lesser((int64_t)FIRST_DELAY_US << lesser(service->failed_starts++, 16), LONGEST_DELAY_US);
    if (service->failed_starts < HOPELESS_STARTS || take_census(service).ready)
        return;
    struct error why;
    error_fill(&why, ERROR_FAILED, "no instance of %s can start: %s", service->name,
               service->last_error);
    LIST_EACH (struct session, session, &service->sessions, link) {
        if (session->pending && !session->is_recoverable)
            sessions_end(service, session, &why);
    }
}

static bool is_expired(const struct service *service)
{
    return service->terms.expires_ms && !service->sessions_by_name.count &&
           service->now_us - service->unused_since_us >= 1000 * service->terms.expires_ms;
}

/* One that was retired before it had connected has nothing to finish. */
static bool must_be_killed(const struct service *service, const struct instance *instance)
{
    return !instance->is_blameless &&
           (instance->state == INSTANCE_GONE
                ? instance->deadline_us <= service->now_us
                : instance->state == INSTANCE_STARTED && instance->is_retiring);
}

struct msgpack_open service_put_wish(const struct service *service, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "revision"), service->revision);
    msgpack_put_int(msgpack_field(map, "count"), service->count);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "kill"));
    bool is_empty = service->is_removed && list_is_empty(&service->sessions);
    LIST_EACH (struct instance, instance, &service->instances, link) {
        if (must_be_killed(service, instance))
            msgpack_put_int(msgpack_item(list), instance->key[0]);
        is_empty &= instance->state != INSTANCE_CONNECTED;
    }
    list = msgpack_begin_array(msgpack_field(map, "block"));
    ARRAY_EACH (host, &service->to_block)
        msgpack_put_text(msgpack_item(list), *host);
    msgpack_put_bool(msgpack_field(map, "wants_values"), service->selections > 0);
    msgpack_put_bool(msgpack_field(map, "is_expired"), is_expired(service));
    msgpack_put_bool(msgpack_field(map, "is_empty"), is_empty);
    return map;
}

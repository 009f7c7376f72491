/* What each instance does next.
 *
 * Short tasks are sent ahead, a few milliseconds' worth at a time, so that an instance never waits
 * for a round trip. Long ones go one at a time, so that none waits behind another.
 *
 * An instance whose task has joined its children runs others meanwhile, on top of it. A task can
 * wait only for tasks that began after it, so those waits make no cycle. A high pile takes only
 * children: those that are deeper than its top, or have come since that began. So the children of
 * the latest task to wait, in any service, can go on any pile, and that makes no deadlock either.
 */
#include "dispatch/model.h"

enum {
    PREFETCH_NS = 4000000,
    UNKNOWN_COST_NS = PREFETCH_NS,
    /* From here, a pile takes the second kind of children only once it has stood still. That time
     * doubles with each further storey, so an instance's stack stays small. */
    TOWERING_PILE = 128,
    STOREY = 32,
    STANDSTILL_US = 10000,
    CREDIT_NS = 100000000, /* that a session may build up while it cannot run, and a few tasks */
    SENDING_PARTS = 8, /* of the memory, one may hold copies of data on their way to instances */
    MESSAGE_BYTES = 256 << 10,
};

struct choice {
    struct session *session;
    struct lane *lane;
    bool has_deferred; /* to an instance that a lane's order prefers */
};

static const struct parent *top_of(const struct instance *instance)
{
    return instance->parked.count ? &instance->parked.items[instance->parked.count - 1] : NULL;
}

static bool can_resume(const struct instance *instance)
{
    const struct parent *top = top_of(instance);
    return top && (!top->family || top->family->finished == top->family->spawned);
}

static void resume(struct service *service, struct instance *instance)
{
    struct parent parent = instance->parked.items[--instance->parked.count];
    if (parent.family)
        families_send(service, instance->port, parent.family);
    families_orphan(service, parent.family);
    ports_say(service, instance->port, "resume");
    span_session(parent.span)->running--;
    queue_push(instance, parent.span);
    lifecycle_restart_clock(service, instance);
    instance->is_held = true;
    instance->declined = 0; /* more may suit a lower pile */
}

static bool is_parked_in(const struct instance *instance, const struct session *session)
{
    ARRAY_EACH (parent, &instance->parked) {
        if (span_session(parent->span) == session)
            return true;
    }
    return false;
}

static struct session *find_one_to_leave(const struct instance *instance)
{
    ARRAY_EACH (entry, &instance->entries) {
        if ((entry->session->now.has_ended || (instance->is_retiring && !instance->parked.count)) &&
            !is_parked_in(instance, entry->session))
            return entry->session;
    }
    return NULL;
}

/* Whether it has something to do before it takes more tasks, which it begins if it is idle. One
 * that has been told to stop cannot wait for children, so their parents begin again elsewhere. */
static bool do_chores(struct service *service, struct instance *instance)
{
    struct session *left = find_one_to_leave(instance);
    bool is_going = instance->is_retiring && (!instance->parked.count || instance->is_told_to_stop);
    if (!can_resume(instance) && !left && !is_going)
        return false;
    if (instance->queued)
        return true;
    if (can_resume(instance))
        resume(service, instance);
    else if (left)
        lifecycle_begin(service, instance, PHASE_SESSION_LEAVE, left);
    else if (instance->parked.count)
        lifecycle_dismiss(service, instance);
    else
        lifecycle_begin(service, instance, PHASE_DESTROY_SERVICE, NULL);
    return true;
}

static bool fits_pile(const struct service *service, const struct instance *instance,
                      const struct lane *lane)
{
    const struct parent *top = top_of(instance);
    if (!top || (instance->parked.count < HIGH_PILE && !instance->is_retiring) ||
        lane->depth > block_depth(top->span->block))
        return true;
    if (!lane->depth || lane->offer <= top->span->offer)
        return false;
    if (instance->parked.count < TOWERING_PILE && !instance->is_retiring)
        return true;
    double storeys = ((double)instance->parked.count - TOWERING_PILE) / STOREY;
    return (double)(service->now_us - instance->active_us) >=
           STANDSTILL_US * exp2(fmax(storeys, 0));
}

static bool suits(const struct service *service, const struct instance *instance,
                  const struct session *session, const struct lane *lane)
{
    return fits_pile(service, instance, lane) &&
           selection_takes(service, &session->selection, instance) &&
           selection_takes(service, &lane->selection, instance);
}

/* Whether enough instances that the lane's order prefers are free to take all that it has. */
static bool is_outranked(const struct service *service, const struct instance *instance,
                         const struct session *session, const struct lane *lane)
{
    const struct resreq *order = lane->selection.resreq;
    order = order && resreq_has_order(order) ? order : session->selection.resreq;
    if (!order || !resreq_has_order(order))
        return false;
    struct resreq_subject own = selection_subject(service, instance);
    int64_t better = 0;
    LIST_EACH (struct instance, other, &service->instances, link) {
        if (!instance_is_ready(other) || other->queued ||
            (other->is_busy && other->subject != session) || !suits(service, other, session, lane))
            continue;
        struct resreq_subject theirs = selection_subject(service, other);
        if ((better += resreq_compare(order, &theirs, &own) < 0) >= lane->count)
            return true;
    }
    return false;
}

static bool comes_before(const struct service *service, const struct session *a,
                         const struct session *b)
{
    return service->terms.sharing == SHARING_STRICT ? a->priority > b->priority
                                                    : a->served_ns < b->served_ns;
}

/* Children go on in a session that is suspended or held back, since their parents are running. */
static struct choice choose(const struct service *service, const struct instance *instance)
{
    struct choice best = {0};
    LIST_EACH (struct session, session, &service->sessions, link) {
        if (!session->pending ||
            (session->offer <= instance->declined &&
             service->general_offer <= instance->declined) ||
            (best.session && !comes_before(service, session, best.session)) ||
            (session->entering >= session->pending && !lifecycle_entry(instance, session)))
            continue;
        bool is_held = session_is_held(service, session);
        ARRAY_EACH (lane, &session->lanes) {
            if ((is_held && !(*lane)->depth) || !suits(service, instance, session, *lane))
                continue;
            if (!is_outranked(service, instance, session, *lane)) {
                best = (struct choice){session, *lane, best.has_deferred};
                break;
            }
            best.has_deferred = true;
        }
    }
    return best;
}

/* How many of the span's tasks it should be given now. The first of a session go in small numbers,
 * until there are enough to go by. */
static uint32_t portion(const struct instance *instance, const struct span *span, int64_t cost_ns)
{
    const struct session *session = span_session(span);
    int64_t count = span->is_suspect ? 0 : (PREFETCH_NS - instance->queued_ns) / 2 / cost_ns;
    count = count < session->timed ? count : session->timed;
    count = count < span->count ? count : span->count;
    const uint32_t *offsets = span->block->offsets + span->first;
    while (count > 1 && offsets[count] - offsets[0] > MESSAGE_BYTES)
        count /= 2;
    return count > 0 ? (uint32_t)count : !instance->queued;
}

static void send_tasks(struct service *service, struct instance *instance, struct span *span)
{
    const struct block *block = span->block;
    const uint32_t *offsets = block->offsets + span->first;
    struct frame_message message = ports_begin(service, instance->port, "tasks");
    msgpack_put_int(msgpack_field(message.map, "session"), block->session->id);
    msgpack_put_int(msgpack_field(message.map, "first"), block->first + block->shift + span->first);
    msgpack_put_int(msgpack_field(message.map, "attempt"), span->failures + 1);
    msgpack_put_binary(
        msgpack_field(message.map, "tasks"),
        (struct slice){block->tasks + offsets[0], offsets[span->count] - offsets[0]});
    frame_end_message(message);
    bool was_idle = !instance->queued;
    queue_push(instance, span);
    if (was_idle)
        lifecycle_restart_clock(service, instance);
    instance->is_held = span->is_suspect;
}

/* Each instance is sent a copy of its own, so large data goes to only so many at once. */
static bool can_send(const struct service *service, const struct buffer *data)
{
    if (data->size < TASKS_BATCH_BYTES)
        return true;
    size_t unsent = 0;
    LIST_EACH (struct instance, instance, &service->instances, link)
        unsent += instance->subject ? instance->port->out->size : 0;
    return unsent < (size_t)service->limits.memory_bytes / SENDING_PARTS;
}

/* The clock is the instance's own, since sessions that choose different instances do not compete.
 */
static void charge(struct service *service, struct instance *instance, struct session *session,
                   const struct span *span)
{
    double credit_ns = (double)(CREDIT_NS + 4 * span->cost_ns) / (double)session->priority;
    session->served_ns = fmax(session->served_ns, instance->served_ns - credit_ns);
    instance->served_ns = fmax(instance->served_ns, session->served_ns);
    service->served_ns = instance->served_ns;
    session->served_ns += (double)(span->count * span->cost_ns) / (double)session->priority;
}

/* False if it must first finish what it has. */
static bool give(struct service *service, struct instance *instance, struct choice choice)
{
    struct session *session = choice.session;
    const struct span *next = CONTAINER_OF(choice.lane->spans.next, struct span, link);
    const struct entry *entry = lifecycle_entry(instance, session);
    if (!entry || entry->updates < next->block->updates) {
        if (!instance->queued &&
            can_send(service, &session->data.items[entry ? entry->updates + 1 : 0]))
            lifecycle_begin(service, instance, entry ? PHASE_SESSION_UPDATE : PHASE_SESSION_ENTER,
                            session);
        return false;
    }
    int64_t cost_ns = session->task_ns ? session->task_ns : UNKNOWN_COST_NS;
    uint32_t count = portion(instance, next, cost_ns);
    if (!count)
        return false;
    struct span *span = lanes_take(service, choice.lane, count);
    span->cost_ns = cost_ns;
    span->spent_ns = 0;
    span->offer = service->offer;
    charge(service, instance, session, span);
    send_tasks(service, instance, span);
    return true;
}

static bool has_room(const struct instance *instance)
{
    return !instance->is_busy && !instance->is_held && instance->queued_ns <= PREFETCH_NS / 2 &&
           instance->queued < INT64_C(4) * TASKS_BATCH_COUNT &&
           (!instance->queued || instance->port->out->size < PORT_BACKLOG_BYTES);
}

/* Returns whether it was idle and no longer is. */
static bool serve(struct service *service, struct instance *instance, bool *has_deferred)
{
    if (instance->state != INSTANCE_CONNECTED || !instance->is_created || instance->is_busy)
        return false;
    bool was_idle = !instance->queued;
    while (!do_chores(service, instance) && has_room(instance) &&
           instance->declined != service->offer) {
        struct choice choice = choose(service, instance);
        *has_deferred |= choice.has_deferred;
        if (!choice.session && !choice.has_deferred)
            instance->declined = service->offer;
        if (!choice.session || !give(service, instance, choice))
            break;
    }
    return was_idle && (instance->state == INSTANCE_GONE || !instance_is_idle(instance));
}

/* An instance that was deferred to may have chosen other work, and one that is dismissed leaves
 * some.
 */
void assign_all(struct service *service)
{
    for (bool again = true; again;) {
        uint64_t offer = service->offer;
        bool has_deferred = false, has_moved = false;
        LIST_EACH (struct instance, instance, &service->instances, link)
            has_moved |= serve(service, instance, &has_deferred);
        again = has_moved && (has_deferred || service->offer != offer);
    }
}

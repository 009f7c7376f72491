/* The tasks that an instance has been given. It runs them in order, so a result needs no number. */
#include "dispatch/model.h"

static void count(struct instance *instance, const struct span *span, int64_t tasks)
{
    instance->queued += tasks;
    instance->queued_ns += tasks * span->cost_ns;
    span_session(span)->running += tasks;
}

void queue_push(struct instance *instance, struct span *span)
{
    list_append(&instance->queue, &span->link);
    count(instance, span, span->count);
}

struct span *queue_head(const struct instance *instance)
{
    return instance->queued ? CONTAINER_OF(instance->queue.next, struct span, link) : NULL;
}

struct span *queue_pop(struct instance *instance)
{
    count(instance, queue_head(instance), -1);
    return lanes_split(CONTAINER_OF(instance->queue.next, struct span, link), 1);
}

/* They go back in front, as they were, and their session is not charged for them. */
void queue_return(struct service *service, struct instance *instance, bool are_suspects)
{
    while (!list_is_empty(&instance->queue)) {
        struct span *span = CONTAINER_OF(instance->queue.previous, struct span, link);
        struct session *session = span_session(span);
        list_remove(&span->link);
        span->is_suspect |= are_suspects;
        session->served_ns -= (double)(span->count * span->cost_ns) / (double)session->priority;
        count(instance, span, -(int64_t)span->count);
        lanes_add(service, span, true);
    }
}

static int64_t charge(struct span *span, struct slice params, int64_t expected_ns)
{
    struct session *session = span_session(span);
    int64_t busy_ns = msgpack_get_int(params, "busy_ns", 0);
    busy_ns = busy_ns > 0 && busy_ns < INT64_MAX / 8 - span->spent_ns ? busy_ns : 0;
    session->served_ns += (double)(busy_ns - expected_ns) / (double)session->priority;
    return span->spent_ns + busy_ns;
}

/* The mean follows a rise at once, since prefetched tasks wait behind a slow one. */
static void note_time(struct span *span, struct slice params, int64_t tasks)
{
    struct session *session = span_session(span);
    int64_t each_ns = charge(span, params, tasks * span->cost_ns) / tasks + 1;
    session->task_ns = each_ns > session->task_ns ? each_ns : (3 * session->task_ns + each_ns) / 4;
    session->timed += tasks;
}

void queue_charge(struct instance *instance, struct slice params, bool joins)
{
    struct span *span = queue_head(instance);
    if (joins)
        span->spent_ns = charge(span, params, 0);
    else
        note_time(span, params, 1);
}

/* A message has results of one span only. */
bool queue_take_results(struct service *service, struct instance *instance, struct slice params)
{
    struct span *span = queue_head(instance);
    struct slice rest = msgpack_get_bytes(params, "results");
    int64_t tasks = 0;
    struct task_result result = {0};
    while (tasks_take(&rest, &result.bytes))
        tasks++;
    if (!span || rest.size || !tasks || tasks > span->count)
        return false;
    note_time(span, params, tasks);
    count(instance, span, -tasks);
    families_orphan(service, instance->family);
    instance->family = NULL;
    for (rest = msgpack_get_bytes(params, "results"); tasks_take(&rest, &result.bytes);)
        lanes_finish(service, span, result);
    return true;
}

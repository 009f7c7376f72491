#include "schedule/after.h"

#include <inttypes.h>

#include "base/text.h"
#include "schedule/transition.h"
#include "schedule/trip.h"

enum {
    MOST_TARGETS_TOLD = 4
};

static struct slice key_of(const int64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

void after_put_target(struct buffer *out, struct after_target target)
{
    char *name = text_format("%s%" PRId64, target.is_array ? "a" : "", target.id);
    msgpack_put_text(out, name);
    free(name);
}

struct job_array *after_find_array(const struct scheduler *scheduler, int64_t id)
{
    return map_get(&scheduler->after.arrays, key_of(&id));
}

static bool is_spoilt(const struct job *job)
{
    return job_has_ended(job) && job->state != JOB_DONE;
}

struct progress {
    struct after_followers *followers; /* NULL once the target is done */
    const struct job *spoiler;
};

static struct progress progress_of(const struct scheduler *scheduler, struct after_target target)
{
    if (target.is_array) {
        struct job_array *array = after_find_array(scheduler, target.id);
        return array && (array->live || array->spoilt)
                   ? (struct progress){&array->followers, array->spoilt}
                   : (struct progress){0};
    }
    struct job *job = scheduler_find(scheduler, target.id);
    return job && job->state != JOB_DONE
               ? (struct progress){&job->after.followers, is_spoilt(job) ? job : NULL}
               : (struct progress){0};
}

static void doom(struct scheduler *scheduler, struct job *job, const struct job *spoiler)
{
    if (!job->after.spoiler) {
        job->after.spoiler = spoiler;
        ARRAY_PUSH(&scheduler->after.due, job);
    }
}

static void join_array(struct scheduler *scheduler, struct job *job)
{
    struct after *after = &job->after;
    struct job_array *array = after_find_array(scheduler, after->array_id);
    if (!array) {
        array = MEMORY_NEW(struct job_array);
        array->id = array->next = after->array_id;
        map_put(&scheduler->after.arrays, key_of(&array->id), array);
    }
    after->array = array;
    array->size = job->id - array->id + 1;
    if (!array->spoilt && is_spoilt(job))
        array->spoilt = job;
    if (job_has_ended(job))
        return;
    array->live++;
    after->is_over_limit = after->array_limit && array->admitted >= after->array_limit &&
                           !job->attempt && !job->allocation.holds.count;
    array->admitted += !after->is_over_limit;
}

void after_enter(struct scheduler *scheduler, struct job *job)
{
    if (job->after.array_id)
        join_array(scheduler, job);
    if (job->state != JOB_WAITING)
        return;
    ARRAY_EACH (target, &job->after.targets) {
        struct progress progress = progress_of(scheduler, *target);
        job->after.unmet += progress.followers != NULL;
        if (progress.spoiler)
            doom(scheduler, job, progress.spoiler);
        else if (progress.followers)
            ARRAY_PUSH(&progress.followers->ids, job->id);
    }
}

/* `last` is the job whose end has decided the target's fate. */
static void tell(struct scheduler *scheduler, struct after_followers *followers,
                 const struct job *last)
{
    ARRAY_EACH (id, &followers->ids) {
        struct job *job = scheduler_find(scheduler, *id);
        if (job && is_spoilt(last))
            doom(scheduler, job, last);
        else if (job && --job->after.unmet == 0)
            ARRAY_PUSH(&scheduler->after.due, job);
    }
    ARRAY_FREE(&followers->ids);
}

static void admit_next(struct scheduler *scheduler, struct job_array *array)
{
    while (array->next < array->id + array->size) {
        struct job *job = scheduler_find(scheduler, array->next++);
        if (job && job->after.is_over_limit && !job_has_ended(job)) {
            job->after.is_over_limit = false;
            array->admitted++;
            ARRAY_PUSH(&scheduler->after.due, job);
            return;
        }
    }
}

void after_note_end(struct scheduler *scheduler, struct job *job)
{
    struct job_array *array = job->after.array;
    tell(scheduler, &job->after.followers, job);
    if (!array)
        return;
    array->live--;
    if (!job->after.is_over_limit && --array->admitted < job->after.array_limit)
        admit_next(scheduler, array);
    if (!array->spoilt && is_spoilt(job))
        array->spoilt = job;
    if (array->spoilt || !array->live)
        tell(scheduler, &array->followers, job);
}

static char *describe_spoiling(const struct job *spoiler)
{
    return text_format("it comes after job %" PRId64 " (%s), which %s%s", spoiler->id,
                       spoiler->request.name, spoiler->state == JOB_FAILED ? "" : "was ",
                       job_state_name(spoiler->state));
}

bool after_settle(struct scheduler *scheduler)
{
    struct after_book *book = &scheduler->after;
    bool any_joined = false;
    for (size_t i = 0; i < book->due.count; i++) { /* it grows as jobs are cancelled */
        struct job *job = book->due.items[i];
        if (job->state != JOB_WAITING)
            continue;
        if (job->after.spoiler) {
            transition_end(scheduler, job, JOB_CANCELLED, describe_spoiling(job->after.spoiler),
                           scheduler->now_ms);
        } else if (!after_holds_back(&job->after)) {
            job->allocation.ticket.since_ms = scheduler->now_ms;
            transition_file(scheduler, job);
            transition_emit(scheduler, EFFECT_CHANGED, job);
            any_joined = true;
        }
    }
    book->due.count = 0;
    return any_joined;
}

void after_cancel_if_any_refused(struct scheduler *scheduler, int64_t first)
{
    int64_t last = scheduler_last_id(scheduler);
    int64_t refused = first;
    while (refused <= last && scheduler_find(scheduler, refused)->state != JOB_REFUSED)
        refused++;
    for (int64_t id = first; refused <= last && id <= last; id++) {
        struct job *job = scheduler_find(scheduler, id);
        if (job->state == JOB_WAITING)
            transition_end(scheduler, job, JOB_CANCELLED,
                           text_format("it came with job %" PRId64 ", which was refused", refused),
                           scheduler->now_ms);
    }
}

static void explain_target(const struct scheduler *scheduler, struct after_target target,
                           struct buffer *out)
{
    if (target.is_array) {
        const struct job_array *array = after_find_array(scheduler, target.id);
        buffer_printf(out, "array a%" PRId64 " (%" PRId64 " of %" PRId64 " jobs to go)", array->id,
                      array->live, array->size);
    } else {
        const struct job *job = scheduler_find(scheduler, target.id);
        buffer_printf(out, "job %" PRId64 " (%s, %s)", job->id, job->request.name,
                      job_state_name(trip_shown_state(job)));
    }
}

bool after_explain(const struct scheduler *scheduler, const struct job *job, struct buffer *out)
{
    const struct after *after = &job->after;
    int64_t told = 0;
    for (size_t i = 0; i < after->targets.count && told < after->unmet && told < MOST_TARGETS_TOLD;
         i++) {
        if (!progress_of(scheduler, after->targets.items[i]).followers)
            continue;
        buffer_append_text(out, told++ ? ", " : "comes after ");
        explain_target(scheduler, after->targets.items[i], out);
    }
    if (told < after->unmet)
        buffer_printf(out, " and %" PRId64 " more", after->unmet - told);
    if (!after->unmet && after->is_over_limit)
        buffer_printf(out, "is in array a%" PRId64 ", which runs at most %" PRId64 " at once",
                      after->array_id, after->array_limit);
    return after_holds_back(after);
}

/* In the store, an array is its id negated. */
void after_encode(const struct after *after, struct msgpack_open map)
{
    if (after->targets.count) {
        struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "after"));
        ARRAY_EACH (target, &after->targets)
            msgpack_put_int(msgpack_item(list), target->is_array ? -target->id : target->id);
    }
    if (after->batch_id)
        msgpack_put_int(msgpack_field(map, "batch"), after->batch_id);
    if (after->array_id) {
        msgpack_put_int(msgpack_field(map, "array"), after->array_id);
        msgpack_put_int(msgpack_field(map, "array_index"), after->array_index);
        msgpack_put_int(msgpack_field(map, "array_limit"), after->array_limit);
    }
}

void after_decode(struct after *after, struct slice map)
{
    struct slice rest = msgpack_items(msgpack_get(map, "after"));
    for (struct slice item; msgpack_take(&rest, &item);) {
        int64_t id = msgpack_int(item, 0);
        ARRAY_PUSH(&after->targets, (struct after_target){llabs(id), id < 0});
    }
    after->batch_id = msgpack_get_int(map, "batch", 0);
    after->array_id = msgpack_get_int(map, "array", 0);
    after->array_index = msgpack_get_int(map, "array_index", 0);
    after->array_limit = msgpack_get_int(map, "array_limit", 0);
}

void after_copy(struct after *copy, const struct after *original)
{
    ARRAY_EACH (target, &original->targets)
        ARRAY_PUSH(&copy->targets, *target);
    copy->batch_id = original->batch_id;
    copy->array_id = original->array_id;
    copy->array_index = original->array_index;
    copy->array_limit = original->array_limit;
}

void after_describe(const struct after *after, struct msgpack_open map)
{
    if (after->targets.count) {
        struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "after"));
        ARRAY_EACH (target, &after->targets)
            after_put_target(msgpack_item(list), *target);
    }
    if (after->array_id) {
        after_put_target(msgpack_field(map, "array"), (struct after_target){after->array_id, true});
        msgpack_put_int(msgpack_field(map, "array_index"), after->array_index);
    }
}

static void destroy_array(struct job_array *array)
{
    ARRAY_FREE(&array->followers.ids);
    free(array);
}

void after_forget(struct scheduler *scheduler, const struct job *job)
{
    if (job->after.array_id == job->id)
        destroy_array(map_remove(&scheduler->after.arrays, key_of(&job->id)));
}

void after_free(struct after *after)
{
    ARRAY_FREE(&after->targets);
    ARRAY_FREE(&after->followers.ids);
}

void after_book_free(struct after_book *book)
{
    MAP_EACH (entry, &book->arrays)
        destroy_array(entry->value);
    map_free(&book->arrays);
    ARRAY_FREE(&book->due);
}

/* What is forgotten is near the front of the table, so the gaps are closed towards the back:
 *
 *     before    | 1 | 2 | 3 | 4 | 5 | 6 | ...        1, 3 and 4 are to go; 2 still runs
 *     after     |   skipped | 2 | 5 | 6 | ...        5 and all after it have not moved */
#include <assert.h>

#include "base/text.h"
#include "schedule/scheduler.h"

enum {
    LEAST_KEPT_MS = 60000,
    /* Sweeps are many and small, so that their deletions hold up no other write for long. */
    SWEEP_PERIOD_MS = 50,
    SWEEP_JOBS = 1000,
};

/* The place of the first job whose id is not below that. Recent ids are rarely missing. */
static size_t place_of(const struct job_table *jobs, int64_t id)
{
    size_t low = 0, high = jobs->count;
    uint64_t behind = high ? (uint64_t)jobs->items[high - 1]->id - (uint64_t)id : 0;
    if (behind < high && jobs->items[high - 1 - behind]->id == id)
        return high - 1 - behind;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (jobs->items[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct job *scheduler_find(const struct scheduler *scheduler, int64_t id)
{
    const struct job_table *jobs = &scheduler->jobs;
    size_t place = id > 0 ? place_of(jobs, id) : jobs->count;
    return place < jobs->count && jobs->items[place]->id == id ? jobs->items[place] : NULL;
}

int64_t scheduler_last_id(const struct scheduler *scheduler)
{
    return scheduler->last_id;
}

void scheduler_restore_last_id(struct scheduler *scheduler, int64_t id)
{
    scheduler->last_id = id > scheduler->last_id ? id : scheduler->last_id;
}

static void free_items(struct job_table *jobs)
{
    if (jobs->items)
        free((void *)(jobs->items - jobs->skipped));
}

static void append(struct job_table *jobs, struct job *job)
{
    if (jobs->count == jobs->capacity) {
        struct job_table larger = {.count = jobs->count, .capacity = 2 * jobs->count + 16};
        larger.items = memory_resize(NULL, larger.capacity, sizeof(*larger.items));
        if (jobs->count)
            memcpy((void *)larger.items, (void *)jobs->items, jobs->count * sizeof(*jobs->items));
        free_items(jobs);
        *jobs = larger;
    }
    jobs->items[jobs->count++] = job;
}

static void enqueue(struct retention *retention, struct job *first)
{
    if (!first->folder.is_queued)
        heap_push(
            &retention->queue,
            (struct heap_item){{(double)first->folder.ended_at_ms, (double)first->id}, first});
    first->folder.is_queued = true;
}

/* NULL only in a copy of the scheduler, which lacks the jobs that have ended. */
static struct job *first_of(const struct scheduler *scheduler, const struct job *job)
{
    return scheduler_find(scheduler, after_first_id(&job->after, job->id));
}

void retention_note_end(struct scheduler *scheduler, const struct job *job)
{
    struct job *first = first_of(scheduler, job);
    if (!first)
        return;
    struct folder *folder = &first->folder;
    scheduler->retention.ended_count++;
    folder->noted_at_ms = scheduler->now_ms;
    if (job->ended_at_ms > folder->ended_at_ms)
        folder->ended_at_ms = job->ended_at_ms;
    if (--folder->live == 0)
        enqueue(&scheduler->retention, first);
}

void retention_add(struct scheduler *scheduler, struct job *job)
{
    assert(job->id > scheduler->last_id);
    scheduler->last_id = job->id;
    append(&scheduler->jobs, job);
    if (job->submission_key)
        map_put(&scheduler->jobs_by_key, slice_of(job->submission_key), job);
    struct job *first = first_of(scheduler, job);
    if (first) {
        first->folder.size++;
        first->folder.live++;
    }
    if (job_has_ended(job))
        retention_note_end(scheduler, job);
}

static bool is_due(const struct scheduler *scheduler, const struct folder *folder, int64_t now_ms)
{
    const struct governance *governance = scheduler->governance;
    int64_t least_ms =
        governance->keep_for_ms < LEAST_KEPT_MS ? governance->keep_for_ms : LEAST_KEPT_MS;
    return folder->noted_at_ms < scheduler->retention.told_until_ms &&
           now_ms - folder->noted_at_ms >= least_ms &&
           (now_ms - folder->ended_at_ms >= governance->keep_for_ms ||
            scheduler->retention.ended_count > governance->keep_jobs);
}

/* A folder is queued when all its jobs so far have ended, and more may have joined it since. */
static struct job *take_due(struct scheduler *scheduler, int64_t now_ms)
{
    struct retention *retention = &scheduler->retention;
    for (const struct heap_item *top; (top = heap_top(&retention->queue));) {
        struct job *first = top->value;
        bool is_current = !first->folder.live && top->keys[0] == (double)first->folder.ended_at_ms;
        if (is_current && !is_due(scheduler, &first->folder, now_ms))
            break;
        heap_pop(&retention->queue);
        first->folder.is_queued = false;
        if (is_current)
            return first;
        if (!first->folder.live)
            enqueue(retention, first);
    }
    return NULL;
}

static void keep_setbacks(struct retention *retention, const struct job *job)
{
    struct setbacks *setbacks = map_get(&retention->setbacks, slice_of(job_consumer(job)));
    if (!setbacks) {
        setbacks = MEMORY_NEW(struct setbacks);
        setbacks->consumer = text_copy(job_consumer(job));
        map_put(&retention->setbacks, slice_of(setbacks->consumer), setbacks);
    }
    setbacks->evictions += job->evictions;
    setbacks->shrinks += job->shrinks;
}

static void destroy(struct scheduler *scheduler, struct job *job)
{
    struct slice key = slice_of(job->submission_key);
    if (job->submission_key && map_get(&scheduler->jobs_by_key, key) == job)
        map_remove(&scheduler->jobs_by_key, key);
    if (job->evictions || job->shrinks)
        keep_setbacks(&scheduler->retention, job);
    after_forget(scheduler, job);
    job_destroy(job);
}

/* Of the places before `end`, those that are NULL. */
static void close_gaps(struct job_table *jobs, size_t end)
{
    size_t gaps = end;
    for (size_t place = end; place-- > 0;) {
        if (jobs->items[place])
            jobs->items[--gaps] = jobs->items[place];
    }
    jobs->items += gaps;
    jobs->skipped += gaps;
    jobs->count -= gaps;
    jobs->capacity -= gaps;
}

void retention_sweep(struct scheduler *scheduler, int64_t now_ms, retention_forget_fn *forget,
                     void *context)
{
    struct retention *retention = &scheduler->retention;
    struct job_table *jobs = &scheduler->jobs;
    if (llabs(now_ms - retention->swept_at_ms) < SWEEP_PERIOD_MS)
        return;
    retention->swept_at_ms = now_ms;
    ARRAY(size_t) places = {0};
    for (struct job *first; places.count < SWEEP_JOBS && (first = take_due(scheduler, now_ms));) {
        size_t place = place_of(jobs, first->id);
        forget(context, scheduler, first->id, first->folder.size);
        retention->ended_count -= first->folder.size;
        for (size_t i = 0; i < (size_t)first->folder.size; i++)
            ARRAY_PUSH(&places, place + i);
    }
    size_t end = 0;
    ARRAY_EACH (place, &places) {
        destroy(scheduler, jobs->items[*place]);
        jobs->items[*place] = NULL;
        end = *place < end ? end : *place + 1;
    }
    if (end)
        close_gaps(jobs, end);
    ARRAY_FREE(&places);
}

void retention_free(struct scheduler *scheduler)
{
    ARRAY_EACH (job, &scheduler->jobs)
        job_destroy(*job);
    free_items(&scheduler->jobs);
    scheduler->jobs = (struct job_table){0};
    map_free(&scheduler->jobs_by_key);
    MAP_EACH (entry, &scheduler->retention.setbacks) {
        free(((struct setbacks *)entry->value)->consumer);
        free(entry->value);
    }
    map_free(&scheduler->retention.setbacks);
    heap_free(&scheduler->retention.queue);
}

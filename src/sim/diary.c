#include "sim/diary.h"

#include "base/text.h"

#define HOUR_MS 3600000.0

void diary_init(struct diary *diary, size_t group_count, bool keeps_changes)
{
    *diary = (struct diary){.keeps_changes = keeps_changes};
    while (diary->groups.count < group_count)
        ARRAY_PUSH(&diary->groups, (struct diary_group){0});
}

void diary_free(struct diary *diary)
{
    ARRAY_EACH (consumer, &diary->consumers) {
        free((*consumer)->path);
        free(*consumer);
    }
    ARRAY_FREE(&diary->consumers);
    map_free(&diary->consumers_by_path);
    ARRAY_FREE(&diary->jobs);
    ARRAY_FREE(&diary->groups);
    ARRAY_FREE(&diary->changes);
}

static struct hours hours_of(const struct assets *amount, int64_t ms)
{
    struct hours hours;
    ASSET_EACH (asset)
        hours.of[asset] =
            (double)amount->of[asset] / (asset == ASSET_MEM ? 1 : 1000) * (double)ms / HOUR_MS;
    return hours;
}

static void note(struct diary *diary, struct diary_change change, const struct assets *amount,
                 int sign)
{
    change.milli[ASSET_GPU] = sign * amount->of[ASSET_GPU];
    change.milli[ASSET_CPU] = sign * amount->of[ASSET_CPU];
    if (diary->keeps_changes && assets_present(amount))
        ARRAY_PUSH(&diary->changes, change);
}

static void note_job(struct diary *diary, const struct diary_job *job, enum diary_kind kind,
                     int sign)
{
    note(diary,
         (struct diary_change){job->since_ms, {0}, job->consumer, (uint16_t)job->group, kind},
         &job->amount, sign);
}

/* By path, since a change of policy makes the consumers anew. */
static uint32_t consumer_of(struct diary *diary, const struct job *job)
{
    struct slice path = slice_of(job_consumer(job));
    path.size -= slice_ends_with(path, "/");
    struct diary_consumer *consumer = map_get(&diary->consumers_by_path, path);
    if (!consumer) {
        consumer = MEMORY_NEW(struct diary_consumer);
        *consumer = (struct diary_consumer){slice_copy(path), (uint32_t)diary->consumers.count};
        ARRAY_PUSH(&diary->consumers, consumer);
        map_put(&diary->consumers_by_path, slice_of(consumer->path), consumer);
    }
    return consumer->index;
}

static void count_time(struct diary *diary, struct diary_job *entry, int64_t now_ms)
{
    if (entry->state == JOB_WAITING) {
        entry->waited_ms += now_ms - entry->since_ms;
    } else {
        struct hours hours = hours_of(&entry->amount, now_ms - entry->since_ms);
        hours_add(&entry->used, &hours);
        hours_add(&entry->attempt, &hours);
        hours_add(&diary->groups.items[entry->group].used, &hours);
    }
    entry->since_ms = now_ms;
}

static void read_amount(struct diary_job *entry, const struct job *job)
{
    const struct allocation *allocation = &job->allocation;
    const struct line *line = allocation->ticket.line;
    bool is_waiting = job->state == JOB_WAITING;
    entry->amount = (struct assets){0};
    if (allocation->board && (!is_waiting || allocation->holds.count)) {
        entry->group = allocation->board->accounts.group;
        ARRAY_EACH (member, is_waiting ? &allocation->holds : &allocation->members)
            assets_add(&entry->amount, &(*member)->grant.amount,
                       is_waiting || (*member)->grant.is_in[TENSE_PRESENT]);
    } else if (is_waiting && line && line->key.shape->prospects.count) {
        const struct prospect *prospect = line->key.shape->prospects.items;
        entry->group = prospect->group;
        assets_add(&entry->amount, &prospect->each, allocation->most);
    }
}

static void close_attempt(struct diary_job *entry, bool is_lost)
{
    if (is_lost)
        hours_add(&entry->lost, &entry->attempt);
    entry->attempt = (struct hours){0};
    entry->is_doomed = false;
}

static void look_at(struct diary *diary, struct diary_job *entry, const struct job *job,
                    int64_t now_ms)
{
    count_time(diary, entry, now_ms);
    note_job(diary, entry, entry->state == JOB_WAITING ? DIARY_WAITING : DIARY_HELD, -1);
    if (job->evictions > entry->evictions || job->shrinks > entry->shrinks)
        note_job(diary, entry, DIARY_EVICTION, 1);
    entry->is_doomed |= job->evictions > entry->evictions;
    if (!job_is_active(job))
        close_attempt(entry, entry->is_doomed || job->state == JOB_WAITING || job->was_lost);
    diary->ended_count += job_has_ended(job) && entry->state < JOB_DONE;
    entry->state = job->state;
    entry->evictions = job->evictions;
    entry->shrinks = job->shrinks;
    read_amount(entry, job);
    note_job(diary, entry, entry->state == JOB_WAITING ? DIARY_WAITING : DIARY_HELD, 1);
}

void diary_effects(struct diary *diary, const struct scheduler *scheduler, int64_t now_ms)
{
    diary->batch++;
    ARRAY_EACH (effect, &scheduler->effects) {
        const struct job *job = scheduler_find(scheduler, effect->member.job);
        if (!job)
            continue;
        if (effect->type == EFFECT_SUBMITTED)
            ARRAY_PUSH(&diary->jobs,
                       (struct diary_job){consumer_of(diary, job), .since_ms = now_ms});
        struct diary_job *entry = &diary->jobs.items[job->id - 1];
        if (effect->type == EFFECT_CHANGED && entry->seen_in != diary->batch) {
            entry->seen_in = diary->batch;
            look_at(diary, entry, job, now_ms);
        }
    }
}

static void count_offer(struct diary_group *group, int64_t now_ms)
{
    struct hours hours = hours_of(&group->capacity, now_ms - group->since_ms);
    hours_add(&group->offered, &hours);
    group->since_ms = now_ms;
}

void diary_capacity(struct diary *diary, const struct scheduler *scheduler, int64_t now_ms)
{
    for (size_t index = 0; index < diary->groups.count; index++) {
        struct diary_group *group = &diary->groups.items[index];
        const struct assets *capacity = &scheduler->fleet.pools[index].capacity;
        if (memcmp(capacity, &group->capacity, sizeof(*capacity)) == 0)
            continue;
        struct diary_change change = {now_ms, .group = (uint16_t)index, .kind = DIARY_CAPACITY};
        count_offer(group, now_ms);
        note(diary, change, &group->capacity, -1);
        group->capacity = *capacity;
        note(diary, change, &group->capacity, 1);
    }
}

void diary_finish(struct diary *diary, int64_t end_ms)
{
    ARRAY_EACH (entry, &diary->jobs) {
        count_time(diary, entry, end_ms);
        close_attempt(entry, entry->is_doomed);
    }
    ARRAY_EACH (group, &diary->groups)
        count_offer(group, end_ms);
}

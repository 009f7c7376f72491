#include "schedule/preview.h"

#include "schedule/swap.h"
#include <inttypes.h>
#include <stdio.h>

#include "schedule/standing.h"

enum {
    /* With steady demand, evictions stop long before this. It is here so that a fault in the rules
     * could not hang the broker. */
    MOST_BUSY_CYCLES = 256,
    /* In a large cluster it takes many cycles for every line to have had its search for victims.
     * Those that are within their entitlements have theirs first. */
    MOST_UNFINISHED_CYCLES = 32,
};

enum action {
    ACTION_EVICT,
    ACTION_SHRINK,
    ACTION_START,
    ACTION_GROW,
    ACTION_MOVE, /* to another group, on the hosts that it has */
    ACTION_COUNT,
};

struct play {
    struct ontology *ontology;
    struct scheduler scheduler;
};

struct preview {
    const struct scheduler *live;
    struct play before;
    struct play after;
};

/* Ends the members that have been told to stop, but not those on hosts that cannot hear. */
static bool end_leavers(struct scheduler *scheduler, int64_t now_ms)
{
    ARRAY(struct member_id) ids = {0};
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        LIST_EACH (struct member, member, &scheduler->boards[group].leaving, link) {
            const struct job *job = job_of(member->allocation);
            if (!member->ended && member->grant.machine->up)
                ARRAY_PUSH(&ids, (struct member_id){job->id, job->attempt, member->rank});
        }
    }
    ARRAY_EACH (id, &ids) {
        const struct member *member = scheduler_live_member(scheduler, *id);
        struct member_report report = member_report_end(*id, MEMBER_EXITED, 0, "was stopped");
        struct job *job = scheduler_find(scheduler, id->job);
        if (id->rank == MEMBER_NO_RANK)
            swap_note_report(scheduler, job, job->allocation.swap.turn);
        else if (member)
            scheduler_report(scheduler, member->grant.machine, &report, now_ms);
    }
    bool any = ids.count;
    ARRAY_FREE(&ids);
    return any;
}

static void play_out(struct scheduler *scheduler, int64_t now_ms)
{
    for (int busy_cycles = 0, unfinished = 0;
         busy_cycles < MOST_BUSY_CYCLES && unfinished < MOST_UNFINISHED_CYCLES;
         unfinished += scheduler->is_unfinished) {
        scheduler->effects.count = 0;
        scheduler_cycle(scheduler, now_ms);
        if (end_leavers(scheduler, now_ms) || scheduler->effects.count)
            busy_cycles++;
        else if (!scheduler->is_unfinished)
            return;
    }
}

static void play_open(struct play *play, const struct scheduler *live)
{
    play->ontology = ontology_clone(live->fleet.ontology);
    scheduler_copy(&play->scheduler, live, play->ontology);
}

static void play_close(struct play *play)
{
    scheduler_free(&play->scheduler);
    ontology_destroy(play->ontology);
}

struct preview *preview_create(const struct scheduler *live, const struct governance *governance,
                               const struct ontology *stated, int64_t now_ms)
{
    struct preview *preview = MEMORY_NEW(struct preview);
    preview->live = live;
    play_open(&preview->before, live);
    play_out(&preview->before.scheduler, now_ms);
    play_open(&preview->after, live);
    ontology_restate(preview->after.ontology, stated);
    scheduler_govern(&preview->after.scheduler, governance, now_ms);
    play_out(&preview->after.scheduler, now_ms);
    return preview;
}

void preview_destroy(struct preview *preview)
{
    if (!preview)
        return;
    play_close(&preview->before);
    play_close(&preview->after);
    free(preview);
}

/* How many of a live job's members that would happen to in a play. */
static int64_t extent_of(const struct play *play, const struct job *job, enum action action)
{
    const struct job *then = scheduler_find(&play->scheduler, job->id);
    int64_t has = job->allocation.running_count, gets = then->allocation.running_count;
    bool runs = job->state == JOB_RUNNING;
    bool runs_on = runs && then->state == JOB_RUNNING && then->attempt == job->attempt;
    switch (action) {
    case ACTION_EVICT:
        return runs && (then->evictions > job->evictions ||
                        job_is_swapped(then) > job_is_swapped(job))
                   ? has
                   : 0;
    case ACTION_SHRINK:
        return runs_on ? then->shrinks - job->shrinks : 0;
    case ACTION_START:
        return then->state == JOB_RUNNING && !runs_on ? gets : 0;
    case ACTION_GROW:
        return runs_on && gets > has ? gets - has : 0;
    default:
        return runs_on && strcmp(then->group, job->group) != 0 ? gets : 0;
    }
}

static bool is_caused(const struct preview *preview, const struct job *job, enum action action)
{
    bool is_lost_anyway = action == ACTION_SHRINK && extent_of(&preview->before, job, ACTION_EVICT);
    return !is_lost_anyway &&
           extent_of(&preview->after, job, action) > extent_of(&preview->before, job, action);
}

size_t preview_victim_count(const struct preview *preview)
{
    size_t count = 0;
    ARRAY_EACH (job, &preview->live->jobs) {
        count += (*job)->state == JOB_RUNNING && (is_caused(preview, *job, ACTION_EVICT) ||
                                                  is_caused(preview, *job, ACTION_SHRINK));
    }
    return count;
}

static void put_action(const struct preview *preview, const struct job *job, enum action action,
                       struct msgpack_open list)
{
    static const char *const names[] = {"evict", "shrink", "start", "grow", "move"};
    int64_t members = extent_of(&preview->after, job, action);
    if (!members)
        return;
    const struct job *then = scheduler_find(&preview->after.scheduler, job->id);
    bool is_loss = action == ACTION_EVICT || action == ACTION_SHRINK;
    char id[24];
    snprintf(id, sizeof(id), "%" PRId64, job->id);
    struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
    msgpack_put_text(msgpack_field(map, "id"), id);
    msgpack_put_text(msgpack_field(map, "name"), job->request.name);
    msgpack_put_text(msgpack_field(map, "consumer"), job_consumer(job));
    msgpack_put_text(msgpack_field(map, "group"), (is_loss ? job : then)->group);
    msgpack_put_text(msgpack_field(map, "action"), names[action]);
    msgpack_put_int(msgpack_field(map, "members"), members);
    msgpack_put_text(msgpack_field(map, "reason"), is_loss ? then->setback : NULL);
    msgpack_put_bool(msgpack_field(map, "anyway"), !is_caused(preview, job, action));
}

/* One group in the two plays. Either side is NULL if it has no such group. */
struct group_pair {
    const char *name;
    const struct accounts *before;
    const struct accounts *after;
};

static const struct accounts *find_group(const struct play *play, const char *name)
{
    const struct governance *governance = play->scheduler.governance;
    for (size_t group = 0; group < governance->groups.count; group++) {
        if (strcmp(governance->groups.items[group].name, name) == 0)
            return &play->scheduler.boards[group].accounts;
    }
    return NULL;
}

/* A consumer that does not exist, or is in a group with no capacity, is like one with no policy. */
static const struct account *find_account(const struct accounts *accounts, const char *path)
{
    static const struct account blank = {
        .terms = {.cap = {{ASSETS_MOST, ASSETS_MOST, ASSETS_MOST}}, .share_milli = 1000}};
    const struct consumer *consumer =
        accounts && assets_present(&accounts->nominal)
            ? consumer_tree_find(accounts->governance->consumers, slice_of(path))
            : NULL;
    return consumer ? accounts_of(accounts, consumer) : &blank;
}

static bool same_assets(const struct assets *a, const struct assets *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static void put_consumer(const struct group_pair *group, const char *path, struct msgpack_open list)
{
    const struct account *before = find_account(group->before, path);
    const struct account *after = find_account(group->after, path);
    const struct terms *old = &before->terms, *new = &after->terms;
    if (same_assets(&before->entitled, &after->entitled) && same_assets(&old->own, &new->own) &&
        same_assets(&old->kept, &new->kept) && same_assets(&old->cap, &new->cap) &&
        old->share_milli == new->share_milli && old->priority == new->priority)
        return;
    struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
    msgpack_put_text(msgpack_field(map, "consumer"), path);
    msgpack_put_text(msgpack_field(map, "group"), group->name);
    standing_put_terms(msgpack_begin_map(msgpack_field(map, "before")), before);
    standing_put_terms(msgpack_begin_map(msgpack_field(map, "after")), after);
}

static void put_consumers(const struct preview *preview, const struct group_pair *group,
                          struct msgpack_open list)
{
    const struct consumer_tree *old = preview->before.scheduler.governance->consumers;
    const struct consumer_tree *new = preview->after.scheduler.governance->consumers;
    for (size_t i = 1; i < consumer_tree_count(new); i++)
        put_consumer(group, consumer_tree_at(new, i)->path, list);
    for (size_t i = 1; i < consumer_tree_count(old); i++) {
        const char *path = consumer_tree_at(old, i)->path;
        if (!consumer_tree_find(new, slice_of(path)))
            put_consumer(group, path, list);
    }
}

static void put_capacity(const struct preview *preview, const struct group_pair *group,
                         struct msgpack_open list)
{
    (void)preview;
    struct assets before = group->before ? group->before->nominal : (struct assets){0};
    struct assets after = group->after ? group->after->nominal : (struct assets){0};
    if (group->before && group->after && same_assets(&before, &after))
        return;
    struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
    msgpack_put_text(msgpack_field(map, "group"), group->name);
    standing_put_assets(msgpack_field(map, "before"), &before);
    standing_put_assets(msgpack_field(map, "after"), &after);
}

/* The groups that there would be, and then those that would go. */
static void put_by_group(const struct preview *preview, struct msgpack_open list,
                         void (*put)(const struct preview *, const struct group_pair *,
                                     struct msgpack_open))
{
    const struct play *const plays[] = {&preview->after, &preview->before};
    for (size_t i = 0; i < COUNT_OF(plays); i++) {
        ARRAY_EACH (group, &plays[i]->scheduler.governance->groups) {
            struct group_pair pair = {group->name, find_group(&preview->before, group->name),
                                      find_group(&preview->after, group->name)};
            if (plays[i] == &preview->after || !pair.after)
                put(preview, &pair, list);
        }
    }
}

void preview_describe(const struct preview *preview, struct msgpack_open map)
{
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "groups"));
    if (preview)
        put_by_group(preview, list, put_capacity);
    list = msgpack_begin_array(msgpack_field(map, "consumers"));
    if (preview)
        put_by_group(preview, list, put_consumers);
    list = msgpack_begin_array(msgpack_field(map, "jobs"));
    for (enum action action = 0; preview && action < ACTION_COUNT; action++) {
        ARRAY_EACH (job, &preview->live->jobs) {
            if (!job_has_ended(*job))
                put_action(preview, *job, action, list);
        }
    }
}

#include "disk.h"

#include "base/text.h"
#include "election.h"
#include "mishaps.h"
#include "promises.h"
#include "store/open.h"

struct record {
    char *key;
    struct buffer value; /* in a commit, with no data, a delete */
};

typedef ARRAY(struct record) record_array;

struct handle {
    struct store store;
    struct process *process;
    struct candidate candidate;
    int64_t fence; /* the lease under which it last loaded */
    bool is_committing;
    bool must_load;
};

struct commit {
    struct handle *handle;
    int64_t number, epoch, fence;
    record_array records;
    store_done_fn *done;
    void *context;
    bool has_landed;
    bool is_doubtful; /* it is said to have failed, whatever becomes of it */
};

static struct {
    record_array records; /* in key order */
    int64_t epoch;
    int64_t loaded_at_us;
    int64_t latency_us;
    int doubt_percent;
} disk;

__typeof__(store_open) __wrap_store_open;

static void free_records(record_array *records)
{
    ARRAY_EACH (record, records) {
        free(record->key);
        buffer_free(&record->value);
    }
    ARRAY_FREE(records);
}

void disk_begin(void)
{
    disk.epoch = 0;
    disk.latency_us = pick_span(MS, 200 * MS);
    disk.doubt_percent = chance(60) ? 0 : (int)pick_span(1, 12);
    election_begin();
}

void disk_end(void)
{
    free_records(&disk.records);
}

const char *disk_find_key(const char *part)
{
    ARRAY_EACH (record, &disk.records) {
        if (strstr(record->key, part))
            return record->key;
    }
    return NULL;
}

struct process *disk_writer(void)
{
    struct process *process = world.broker_count > 1 ? election_leader() : world.brokers->process;
    return process && !process->is_dead ? process : NULL;
}

static struct handle *handle_of(const struct store *store)
{
    return CONTAINER_OF(store, struct handle, store);
}

bool disk_is_level_with(const struct store *store)
{
    const struct handle *handle = handle_of(store);
    return handle->process->epoch == disk.epoch && !handle->is_committing && !handle->must_load;
}

/* Takes over the change's key and value. */
static void apply(struct record *change)
{
    record_array *all = &disk.records;
    size_t low = 0;
    for (size_t high = all->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(all->items[middle].key, change->key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == all->count || strcmp(all->items[low].key, change->key) != 0) {
        ARRAY_PUSH(all, (struct record){0});
        memmove(all->items + low + 1, all->items + low, (all->count - 1 - low) * sizeof(*change));
        all->items[low] = (struct record){0};
    }
    struct record old = all->items[low];
    if (change->value.data) {
        all->items[low] = *change;
        *change = old;
        return;
    }
    free(old.key);
    buffer_free(&old.value);
    memmove(all->items + low, all->items + low + 1, (--all->count - low) * sizeof(*change));
}

static bool is_writer(const struct handle *handle, int64_t fence)
{
    return !handle->store.campaign || election_is_led_by(fence);
}

static void crash_if_due(struct process *process, int64_t point)
{
    if (point == world.crash_point && !process->is_dead)
        mishaps_crash(process);
}

static void land(void *context)
{
    struct commit *commit = context;
    struct process *process = commit->handle->process;
    bool is_fenced = commit->epoch != disk.epoch || !is_writer(commit->handle, commit->fence);
    commit->has_landed = !is_fenced && commit->records.count;
    world.tallies[TALLY_FENCED_COMMITS] += is_fenced;
    SAY(world.store, "commit %" PRId64 " %s", commit->number,
        commit->has_landed ? "lands"
        : is_fenced        ? "is fenced off"
                           : "IS LOST");
    for (size_t i = 0; commit->has_landed && i < commit->records.count; i++)
        apply(&commit->records.items[i]);
    free_records(&commit->records);
    crash_if_due(process, 2 * commit->number);
}

static void answer(void *context)
{
    static const struct error failure = {ERROR_UNAVAILABLE, "the commit failed"};
    const struct commit *commit = context;
    bool ok = commit->has_landed && !commit->is_doubtful;
    if (!ok)
        SAY(commit->handle->process->node, "hears that commit %" PRId64 " FAILED", commit->number);
    commit->handle->is_committing = false;
    commit->handle->must_load = !ok;
    commit->done(commit->context, ok ? NULL : &failure);
}

static void take_operations(struct commit *commit, const struct store_operation *operations,
                            size_t count)
{
    size_t bytes = 0;
    struct buffer keys = {0};
    for (const struct store_operation *each = operations; each < operations + count; each++) {
        ARRAY_EACH (other, &commit->records)
            REQUIRE(strcmp(other->key, each->key) != 0, "%s is twice in one commit", each->key);
        struct record record = {text_copy(each->key)};
        buffer_append_slice(&record.value, each->value);
        ARRAY_PUSH(&commit->records, record);
        bytes += strlen(each->key) + each->value.size;
        world.tallies[TALLY_CHUNKS] += each->key[0] == '#' && each->value.data;
        world_mix(each->value);
        promises_see_record(each->key, each->value, commit->epoch == disk.epoch);
        if (world.is_shown)
            buffer_printf(&keys, " %s%s", each->value.data ? "" : "-", each->key);
    }
    SAY(world.current->node, "commit %" PRId64 ":%s", commit->number, buffer_text(&keys));
    buffer_free(&keys);
    REQUIRE(count && count <= STORE_MAX_OPERATIONS && bytes <= STORE_MAX_COMMIT_BYTES,
            "a commit has %zu operations and %zu bytes", count, bytes);
}

/* One that is in doubt is lost, or has landed, or lands long after it is said to have failed. */
static void begin_commit(struct store *store, int64_t epoch,
                         const struct store_operation *operations, size_t count,
                         store_done_fn *done, void *context)
{
    struct handle *handle = handle_of(store);
    struct process *process = handle->process;
    if (process->is_dead)
        return;
    REQUIRE(!handle->is_committing, "two commits are in flight");
    REQUIRE(!handle->must_load, "a commit follows one that failed, with no load between");
    handle->is_committing = true;
    struct commit *commit = ARENA_NEW(&world.arena, struct commit);
    *commit = (struct commit){handle,       ++world.tallies[TALLY_COMMITS],
                              epoch,        handle->fence,
                              .done = done, .context = context};
    take_operations(commit, operations, count);
    if (epoch == disk.epoch)
        promises_note_silences(disk.loaded_at_us);
    crash_if_due(process, 2 * commit->number - 1);
    commit->is_doubtful =
        !store_is_within_reach(process) || (is_stormy() && chance(disk.doubt_percent));
    world.tallies[TALLY_DOUBTFUL_COMMITS] += commit->is_doubtful;
    if (process->is_dead || (commit->is_doubtful && chance(40)))
        free_records(&commit->records);
    int64_t there_us = pick_span(100, disk.latency_us);
    int64_t late_us = commit->is_doubtful && chance(50) ? pick_span(10 * MS, 5 * SECOND) : 0;
    world_after(there_us + late_us, NULL, land, commit);
    world_after(there_us + pick_span(100, commit->is_doubtful ? 3 * SECOND : disk.latency_us),
                process, answer, commit);
    mishaps_during_commit(process, there_us,
                          count == STORE_MAX_OPERATIONS || operations[count - 1].key[0] == '#');
}

static bool scan(struct store *store, const atomic_bool *stop, int64_t *epoch,
                 store_visit_fn *visit, void *context, struct error *error)
{
    (void)store, (void)stop;
    *epoch = disk.epoch;
    ARRAY_EACH (record, &disk.records) {
        if (!visit(context, slice_of(record->key), buffer_slice(&record->value), error))
            world_fail("the store cannot be read: %s", error->message);
    }
    return true;
}

static bool load(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                 struct error *error)
{
    struct handle *handle = handle_of(store);
    struct process *process = handle->process;
    REQUIRE(!handle->is_committing, "a load begins with a commit in flight");
    handle->fence = handle->candidate.term;
    handle->must_load = true;
    /* A broker that is alone would not start without its store, which is no news. */
    bool may_fail = store->campaign || process->epoch;
    if (process->is_dead || !is_writer(handle, handle->fence) ||
        (may_fail && !store_is_within_reach(process)))
        return error_set(error, ERROR_UNAVAILABLE, "the store does not answer");
    disk.epoch = (disk.epoch > *epoch ? disk.epoch : *epoch) + 1;
    if (may_fail && is_stormy() && chance(disk.doubt_percent))
        return error_set(error, ERROR_UNAVAILABLE, "the store stopped answering");
    SAY(process->node, "loads %zu records, and begins epoch %" PRId64, disk.records.count,
        disk.epoch);
    world.tallies[TALLY_TERMS]++;
    disk.loaded_at_us = world.now_us;
    process->epoch = disk.epoch;
    handle->must_load = false;
    return scan(store, NULL, epoch, visit, context, error);
}

static void campaign(struct store *store, const struct store_candidate *terms)
{
    struct handle *handle = handle_of(store);
    handle->candidate = (struct candidate){handle->process, *terms, &handle->is_committing};
    election_stand(&handle->candidate);
}

static bool leads(struct store *store)
{
    const struct candidate *candidate = &handle_of(store)->candidate;
    return candidate->term && world.now_us < candidate->leads_until_us;
}

static void close_store(struct store *store)
{
    if (store->campaign)
        election_resign(&handle_of(store)->candidate);
}

static bool load_view(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                      struct error *error)
{
    return scan(store, NULL, epoch, visit, context, error);
}

static void commit_nothing(struct store *store, int64_t epoch,
                           const struct store_operation *operations, size_t count,
                           store_done_fn *done, void *context)
{
    (void)store, (void)epoch, (void)operations, (void)count, (void)done, (void)context;
}

struct store *disk_open_view(void)
{
    struct store *store = ARENA_NEW(&world.arena, struct store);
    *store = (struct store){load_view, commit_nothing, close_store};
    return store;
}

struct store *__wrap_store_open(uv_loop_t *loop, const struct store_settings *settings,
                                const char *state_dir, struct error *error)
{
    (void)settings, (void)state_dir, (void)error;
    struct handle *handle = ARENA_NEW(&world.arena, struct handle);
    handle->store = (struct store){load, begin_commit, close_store,
                                   world.broker_count > 1 ? campaign : NULL, scan};
    handle->store.leads = handle->store.campaign ? leads : NULL;
    handle->process = process_of(loop);
    return &handle->store;
}

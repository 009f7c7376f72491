#include "store/restore.h"

#include "base/array.h"
#include "os/clock.h"
#include "store/journal.h"

struct restore {
    uv_loop_t *loop;
    struct store *store;
    const char *cluster;
    int64_t epoch;
    ARRAY(char *) old_keys;
    bool is_unfinished; /* what is there was left by another restore */
    struct store_operation batch[STORE_MAX_OPERATIONS];
    size_t count;
    size_t bytes;
    bool is_waiting;
    bool ok;
    struct error *error;
};

static bool wait_for_answer(struct restore *self)
{
    for (self->is_waiting = true; self->is_waiting;)
        uv_run(self->loop, UV_RUN_ONCE);
    return self->ok;
}

/* Only the first news counts: a broker that comes later stands behind this restore. */
static void on_standing(void *context, const struct store_standing *standing)
{
    struct restore *self = context;
    if (!self->is_waiting || self->ok)
        return;
    self->is_waiting = false;
    if (standing->fault)
        *self->error = *standing->fault;
    else if (standing->broker_count)
        error_fill(self->error, ERROR_FAILED,
                   "a broker is using this store, at %s; stop every broker first (one that was "
                   "killed counts until its lease ends)",
                   standing->brokers[0]);
    else if (!standing->is_leader)
        error_fill(self->error, ERROR_FAILED,
                   "another restore is using this store (one that was killed counts until its "
                   "lease ends)");
    else
        self->ok = true;
}

static void on_committed(void *context, const struct error *error)
{
    struct restore *self = context;
    self->is_waiting = false;
    if (!(self->ok = !error))
        *self->error = *error;
}

static void drop_batch(struct restore *self)
{
    for (; self->count; self->count--)
        free((char *)self->batch[self->count - 1].key);
    self->bytes = 0;
}

static bool flush(struct restore *self)
{
    if (self->ok && self->count) {
        self->store->commit(self->store, self->epoch, self->batch, self->count, on_committed, self);
        wait_for_answer(self);
    }
    drop_batch(self);
    return self->ok;
}

static void add(struct restore *self, struct slice key, struct slice value)
{
    if (self->count == STORE_MAX_OPERATIONS ||
        self->bytes + key.size + value.size > STORE_MAX_COMMIT_BYTES)
        flush(self);
    self->batch[self->count++] = (struct store_operation){slice_copy(key), value};
    self->bytes += key.size + value.size;
}

static bool note_key(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)value, (void)error;
    struct restore *self = context;
    if (slice_is(key, JOURNAL_RESTORING_KEY))
        self->is_unfinished = true;
    else
        ARRAY_PUSH(&self->old_keys, slice_copy(key));
    return true;
}

static bool ignore(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)context, (void)key, (void)value, (void)error;
    return true;
}

/* The store's cluster changes with the load, so a refusal comes before that. Agents may have seen
 * any epoch that followed the backup's, but none is far beyond the time at which it began. */
static bool take_over(struct restore *self, const struct archive *archive, bool replaces)
{
    struct store *store = self->store;
    if (!store->scan(store, NULL, &(int64_t){0}, note_key, self, self->error))
        return false;
    if (self->old_keys.count && !self->is_unfinished && !replaces) {
        if (!store->check_cluster || store->check_cluster(store, self->cluster, self->error))
            error_fill(self->error, ERROR_FAILED, "the store is not empty");
        error_append(self->error, "; add --replace to erase its %zu records", self->old_keys.count);
        return false;
    }
    int64_t now_ms = clock_wall_ms();
    self->epoch = archive->epoch > now_ms ? archive->epoch : now_ms;
    return store->load(store, &self->epoch, ignore, NULL, self->error);
}

static bool rewrite(struct restore *self, const struct archive *archive)
{
    self->ok = true;
    add(self, SLICE(JOURNAL_RESTORING_KEY), SLICE("1"));
    for (size_t i = 0; self->ok && i < self->old_keys.count; i++)
        add(self, slice_of(self->old_keys.items[i]), (struct slice){0});
    flush(self);
    struct slice records = archive->records;
    for (struct slice key, value; self->ok && archive_next(&records, &key, &value);)
        add(self, key, value);
    add(self, SLICE(JOURNAL_RESTORING_KEY), (struct slice){0});
    if (!flush(self))
        error_append(self->error, "; the restore did not finish, so run it again");
    return self->ok;
}

bool restore_run(uv_loop_t *loop, struct store *store, const struct archive *archive, bool replaces,
                 struct error *error)
{
    char *cluster = slice_copy(archive->cluster);
    struct restore self = {loop, store, cluster, .error = error};
    if (store->campaign)
        store->campaign(store, &(struct store_candidate){NULL, cluster, on_standing, &self});
    bool ok = (!store->campaign || wait_for_answer(&self)) && take_over(&self, archive, replaces) &&
              rewrite(&self, archive);
    store->close(store);
    ARRAY_EACH (key, &self.old_keys)
        free(*key);
    ARRAY_FREE(&self.old_keys);
    free(cluster);
    return ok;
}

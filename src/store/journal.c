/* In the store, a value's first byte says what follows:
 *
 *     KEY                      'w' and the whole record
 *     KEY                      'm' and a manifest: {name, count}
 *     #KEY#EPOCH.NUMBER#INDEX  one chunk, where all before #INDEX is the manifest's name
 *     !format                  the format's version, in decimal
 *     !restoring               there from a restore's first commit until its last
 *
 * Chunks go under a name never used before, then the manifest, and then the old chunks are deleted.
 * So a crash leaves the old record or the new, and perhaps stray chunks, which the next load
 * sweeps. The keys sort so that a load sees the format first, and chunks before their manifests. */
#include "store/journal.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>

#include "base/map.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/msgpack.h"

#define FORMAT_KEY "!format"

enum {
    CHUNK_BYTES = 512 << 10,
};

struct write {
    struct list link;
    char *key;
    struct buffer value; /* with no data, a delete */
    bool ends_change;
};

/* A record that is stored as chunks. */
struct large {
    char *key;
    char *name;
    int64_t count;
};

struct journal {
    struct store *store;
    void (*failed)(void *context, const struct error *error);
    void *context;
    int64_t epoch;
    struct map large_by_key;
    struct list writes; /* not yet on disk, oldest first */
    struct list waiters;
    uint64_t written; /* counts of writes, ever */
    uint64_t durable;
    size_t in_flight; /* how many of the first writes the store is committing */
    uint64_t commit_count;
    struct store_operation batch[STORE_MAX_OPERATIONS];
};

static struct write *add_write(struct journal *journal, char *key)
{
    struct write *write = MEMORY_NEW(struct write);
    write->key = key;
    list_append(&journal->writes, &write->link);
    journal->written++;
    return write;
}

static void free_write(struct write *write)
{
    free(write->key);
    buffer_free(&write->value);
    free(write);
}

static void free_large(struct large *large)
{
    free(large->key);
    free(large->name);
    free(large);
}

static char *chunk_key(const struct large *large, int64_t index)
{
    return text_format("%s#%" PRId64, large->name, index);
}

static void delete_chunks(struct journal *journal, struct large *large)
{
    if (!large)
        return;
    for (int64_t i = 0; i < large->count; i++)
        add_write(journal, chunk_key(large, i));
    free_large(large);
}

static void put_large(struct journal *journal, const char *key, struct slice value)
{
    struct large *large = MEMORY_NEW(struct large);
    large->key = text_copy(key);
    large->name = text_format("#%s#%" PRId64 ".%" PRIu64, key, journal->epoch, journal->written);
    while (value.size) {
        size_t size = value.size < CHUNK_BYTES ? value.size : CHUNK_BYTES;
        buffer_append(&add_write(journal, chunk_key(large, large->count++))->value, value.data,
                      size);
        value = slice_skip(value, size);
    }
    struct buffer *out = &add_write(journal, text_copy(key))->value;
    buffer_append_text(out, "m");
    struct msgpack_open manifest = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(manifest, "name"), large->name);
    msgpack_put_int(msgpack_field(manifest, "count"), large->count);
    map_put(&journal->large_by_key, slice_of(large->key), large);
}

void journal_put(struct journal *journal, const char *key, struct slice value)
{
    assert(isalpha((unsigned char)key[0]));
    struct large *old = map_remove(&journal->large_by_key, slice_of(key));
    if (value.size > CHUNK_BYTES) {
        put_large(journal, key, value);
    } else {
        struct buffer *out = &add_write(journal, text_copy(key))->value;
        buffer_append_text(out, "w");
        buffer_append_slice(out, value);
    }
    delete_chunks(journal, old);
}

void journal_delete(struct journal *journal, const char *key)
{
    add_write(journal, text_copy(key));
    delete_chunks(journal, map_remove(&journal->large_by_key, slice_of(key)));
}

/* How many writes go in the next commit: whole changes, unless the first is too large alone. */
static size_t measure_batch(const struct journal *journal)
{
    size_t count = 0;
    size_t whole = 0;
    size_t bytes = 0;
    LIST_EACH (struct write, write, &journal->writes, link) {
        bytes += strlen(write->key) + write->value.size;
        if (count == STORE_MAX_OPERATIONS || bytes > STORE_MAX_COMMIT_BYTES)
            return whole ? whole : count;
        count++;
        whole = write->ends_change ? count : whole;
    }
    return whole;
}

static void on_committed(void *context, const struct error *error);

static void commit_next(struct journal *journal)
{
    if (journal->in_flight || !(journal->in_flight = measure_batch(journal)))
        return;
    size_t count = 0;
    struct list *node = journal->writes.next;
    for (size_t i = 0; i < journal->in_flight; i++, node = node->next) {
        struct write *write = CONTAINER_OF(node, struct write, link);
        size_t slot = 0; /* a later write to a key replaces an earlier one */
        while (slot < count && strcmp(journal->batch[slot].key, write->key) != 0)
            slot++;
        journal->batch[slot] = (struct store_operation){write->key, buffer_slice(&write->value)};
        count += slot == count;
    }
    journal->store->commit(journal->store, journal->epoch, journal->batch, count, on_committed,
                           journal);
}

void journal_seal(struct journal *journal)
{
    if (!list_is_empty(&journal->writes))
        CONTAINER_OF(journal->writes.previous, struct write, link)->ends_change = true;
    commit_next(journal);
}

static void wake_waiters(struct journal *journal, const struct error *error)
{
    while (!list_is_empty(&journal->waiters)) {
        struct journal_waiter *waiter =
            CONTAINER_OF(journal->waiters.next, struct journal_waiter, link);
        if (!error && waiter->position > journal->durable)
            return;
        list_remove(&waiter->link);
        waiter->done(waiter, error);
    }
}

static void discard(struct journal *journal)
{
    for (struct list *node; (node = list_pop(&journal->writes));)
        free_write(CONTAINER_OF(node, struct write, link));
    MAP_EACH (entry, &journal->large_by_key)
        free_large(entry->value);
    map_free(&journal->large_by_key);
    journal->in_flight = 0;
    journal->durable = journal->written;
}

static void on_committed(void *context, const struct error *error)
{
    struct journal *journal = context;
    if (error) {
        wake_waiters(journal, error);
        discard(journal);
        journal->failed(journal->context, error);
        return;
    }
    journal->commit_count++;
    for (; journal->in_flight; journal->in_flight--, journal->durable++)
        free_write(CONTAINER_OF(list_pop(&journal->writes), struct write, link));
    commit_next(journal);
    wake_waiters(journal, NULL);
}

void journal_await(struct journal *journal, struct journal_waiter *waiter)
{
    waiter->position = journal->written;
    list_init(&waiter->link);
    if (waiter->position == journal->durable && list_is_empty(&journal->waiters))
        waiter->done(waiter, NULL);
    else
        list_append(&journal->waiters, &waiter->link);
}

void journal_forget(struct journal_waiter *waiter)
{
    list_remove(&waiter->link);
}

struct loader {
    struct journal *journal;
    store_visit_fn *visit;
    void *context;
    struct map chunks; /* of struct write, until a manifest claims them */
    bool has_format;
};

static bool check_format(struct slice text, struct error *error)
{
    int64_t format;
    if (!units_parse_integer(text, 1, INT32_MAX, &format, error))
        return error_prefix(error, "the store is damaged: its format");
    if (format > JOURNAL_FORMAT)
        return error_set(error, ERROR_FAILED,
                         "the store has format %" PRId64 ", and this release reads up to %d; run "
                         "the newer release that wrote it",
                         format, JOURNAL_FORMAT);
    return true;
}

static bool load_large(struct loader *loader, struct slice key, struct slice manifest,
                       struct error *error)
{
    struct large *large = MEMORY_NEW(struct large);
    *large = (struct large){slice_copy(key), slice_copy(msgpack_get_bytes(manifest, "name")),
                            msgpack_get_int(manifest, "count", 1)};
    map_put(&loader->journal->large_by_key, slice_of(large->key), large);
    struct buffer whole = {0};
    bool ok = true;
    for (int64_t i = 0; ok && i < large->count; i++) {
        char *name = chunk_key(large, i);
        struct write *chunk = map_remove(&loader->chunks, slice_of(name));
        if (chunk) {
            buffer_append_slice(&whole, buffer_slice(&chunk->value));
            free_write(chunk);
        } else {
            ok = error_set(error, ERROR_FAILED, "the store is damaged: %s is missing", name);
        }
        free(name);
    }
    ok = ok && loader->visit(loader->context, key, buffer_slice(&whole), error);
    buffer_free(&whole);
    return ok;
}

static bool load_record(void *context, struct slice key, struct slice value, struct error *error)
{
    struct loader *loader = context;
    if (slice_is(key, FORMAT_KEY)) {
        loader->has_format = true;
        return check_format(value, error);
    }
    if (slice_is(key, JOURNAL_RESTORING_KEY))
        return error_set(
            error, ERROR_FAILED,
            "the store holds a restore that did not finish; run `tutti restore` again");
    if (slice_starts_with(key, "#")) {
        struct write *chunk = MEMORY_NEW(struct write);
        chunk->key = slice_copy(key);
        buffer_append_slice(&chunk->value, value);
        map_put(&loader->chunks, slice_of(chunk->key), chunk);
        return true;
    }
    if (slice_starts_with(value, "m"))
        return load_large(loader, key, slice_skip(value, 1), error);
    if (slice_starts_with(value, "w"))
        return loader->visit(loader->context, key, slice_skip(value, 1), error);
    return error_set(error, ERROR_FAILED, "the store is damaged at %.*s", SLICE_ARGS(key));
}

bool journal_load(struct journal *journal, store_visit_fn *visit, void *context,
                  struct error *error)
{
    assert(!journal->in_flight);
    discard(journal);
    struct loader loader = {journal, visit, context};
    bool ok = journal->store->load(journal->store, &journal->epoch, load_record, &loader, error);
    if (ok && !loader.has_format)
        buffer_printf(&add_write(journal, text_copy(FORMAT_KEY))->value, "%d", JOURNAL_FORMAT);
    MAP_EACH (entry, &loader.chunks) {
        if (ok)
            add_write(journal, slice_copy(entry->key));
        free_write(entry->value);
    }
    map_free(&loader.chunks);
    return ok;
}

bool journal_check_room(struct journal *journal, struct error *error)
{
    return !journal->store->check_room || journal->store->check_room(journal->store, error);
}

struct journal *journal_create(struct store *store,
                               void (*failed)(void *context, const struct error *error),
                               void *context)
{
    struct journal *journal = MEMORY_NEW(struct journal);
    *journal = (struct journal){.store = store, .failed = failed, .context = context};
    list_init(&journal->writes);
    list_init(&journal->waiters);
    return journal;
}

void journal_destroy(struct journal *journal)
{
    if (!journal)
        return;
    journal->store->close(journal->store);
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "the broker is stopping");
    wake_waiters(journal, &error);
    discard(journal);
    free(journal);
}

int64_t journal_epoch(const struct journal *journal)
{
    return journal->epoch;
}

uint64_t journal_commit_count(const struct journal *journal)
{
    return journal->commit_count;
}

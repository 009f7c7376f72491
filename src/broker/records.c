#include "broker/records.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/units.h"

#define BATCH_PREFIX "environment/"
#define HOST_PREFIX "host/"
#define LAST_JOB_KEY "last_job"

struct key {
    char text[64];
};

static struct key key_of(int64_t id, const char *part)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), "job/%016" PRId64 "/%s", id, part);
    return key;
}

static void put(struct journal *journal, const struct job *job, const char *part,
                void (*encode)(const struct job *, struct buffer *))
{
    struct buffer record = {0};
    encode(job, &record);
    struct key key = key_of(job->id, part);
    journal_put(journal, key.text, buffer_slice(&record));
    buffer_free(&record);
}

static void drop(struct journal *journal, int64_t id, const char *part)
{
    struct key key = key_of(id, part);
    journal_delete(journal, key.text);
}

static void copy_environment(const struct job *job, struct buffer *out)
{
    buffer_append_slice(out, buffer_slice(&job->environment));
}

void records_save_submission(struct journal *journal, const struct job *job)
{
    if (job->environment.size)
        put(journal, job, "environment", copy_environment);
    put(journal, job, "request", job_encode_submission);
}

void records_save_outcome(struct journal *journal, const struct job *job)
{
    put(journal, job, "state", job_encode_outcome);
    if (job_has_ended(job))
        drop(journal, job->id, "environment");
}

static struct key key_of_batch(int64_t id)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), BATCH_PREFIX "%016" PRId64, id);
    return key;
}

void records_save_batch(struct journal *journal, const struct batch *batch)
{
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "size"), batch->size);
    msgpack_put_binary(msgpack_field(map, "sealed"), buffer_slice(&batch->environment));
    struct key key = key_of_batch(batch->id);
    journal_put(journal, key.text, buffer_slice(&record));
    buffer_free(&record);
}

void records_drop_batch(struct journal *journal, struct batches *batches, struct batch *batch)
{
    struct key key = key_of_batch(batch->id);
    journal_delete(journal, key.text);
    batches_remove(batches, batch);
}

void records_save_hosts(struct journal *journal, struct scheduler *scheduler)
{
    for (const struct machine *machine; (machine = scheduler_take_unsaved_host(scheduler));) {
        struct buffer record = {0};
        char *key = text_format(HOST_PREFIX "%s", machine->name);
        if (scheduler_encode_host(machine, &record))
            journal_put(journal, key, buffer_slice(&record));
        else
            journal_delete(journal, key);
        free(key);
        buffer_free(&record);
    }
}

static void drop_job(struct journal *journal, int64_t id)
{
    drop(journal, id, "state");
    drop(journal, id, "request");
}

static void on_forgetting(void *context, const struct scheduler *scheduler, int64_t first,
                          int64_t count)
{
    struct journal *journal = context;
    if (first + count > scheduler_last_id(scheduler)) {
        struct buffer record = {0};
        msgpack_put_int(&record, scheduler_last_id(scheduler));
        journal_put(journal, LAST_JOB_KEY, buffer_slice(&record));
        buffer_free(&record);
    }
    for (int64_t id = first; id < first + count; id++)
        drop_job(journal, id);
}

void records_forget_old(struct journal *journal, struct scheduler *scheduler, int64_t now_ms)
{
    retention_sweep(scheduler, now_ms, on_forgetting, journal);
}

void records_save_history(struct journal *journal, const struct scheduler *scheduler)
{
    struct buffer record = {0};
    scheduler_encode_history(scheduler, &record);
    journal_put(journal, "history", buffer_slice(&record));
    buffer_free(&record);
}

struct records_loader {
    struct journal *journal;
    struct scheduler *scheduler;
    struct batches *batches;
    struct ledger *ledger;
    int64_t now_ms;
    struct job *job;          /* whose state has not been seen yet */
    ARRAY(struct job *) held; /* until the last of their batch has been seen */
};

/* A crash cut its submission short, so it was never acknowledged. */
static void drop_unfinished(struct records_loader *loader)
{
    if (loader->job) {
        drop(loader->journal, loader->job->id, "environment");
        drop(loader->journal, loader->job->id, "request");
    }
    job_destroy(loader->job);
    loader->job = NULL;
}

/* Likewise for a batch; and a crash may have come between its last job's end and its erasure. */
static void tidy_batches(struct records_loader *loader)
{
    ARRAY_EACH (job, &loader->held) {
        drop_job(loader->journal, (*job)->id);
        drop(loader->journal, (*job)->id, "environment");
    }
    ARRAY(struct batch *) over = {0};
    MAP_EACH (entry, &loader->batches->by_id) {
        if (batch_is_over(entry->value, loader->scheduler))
            ARRAY_PUSH(&over, entry->value);
    }
    ARRAY_EACH (batch, &over)
        records_drop_batch(loader->journal, loader->batches, *batch);
    ARRAY_FREE(&over);
}

/* A crash came while its batch was being forgotten. */
static bool is_left_over(const struct records_loader *loader, const struct job *job)
{
    int64_t first = after_first_id(&job->after, job->id);
    return job_has_ended(job) && first != job->id && !scheduler_find(loader->scheduler, first) &&
           !(loader->held.count && loader->held.items[0]->id == first);
}

static bool restore(struct records_loader *loader, struct job *job, struct error *error)
{
    if (is_left_over(loader, job)) {
        drop_job(loader->journal, job->id);
        job_destroy(job);
        return true;
    }
    const struct batch *batch = batches_find(loader->batches, job->after.batch_id);
    ARRAY_PUSH(&loader->held, job);
    if (batch && job->id < batch->id + batch->size - 1)
        return true;
    bool ok = true;
    ARRAY_EACH (each, &loader->held)
        ok &= scheduler_restore(loader->scheduler, *each, loader->now_ms);
    loader->held.count = 0;
    return ok || error_set(error, ERROR_FAILED, "its members overlap another job's");
}

static bool load_batch(struct records_loader *loader, struct slice key, struct slice value,
                       struct error *error)
{
    int64_t id;
    if (!units_parse_integer(slice_skip(key, strlen(BATCH_PREFIX)), 1, INT64_MAX, &id, error))
        return error_set(error, ERROR_FAILED, "the store is damaged at %s", TEXT_SHOWN(key));
    struct batch *batch = batches_add(loader->batches, id, msgpack_get_int(value, "size", 0));
    buffer_append_slice(&batch->environment, msgpack_get_bytes(value, "sealed"));
    return true;
}

static bool load_part(struct records_loader *loader, struct slice part, struct slice value,
                      struct error *error)
{
    struct job *job = loader->job;
    if (slice_is(part, "environment")) {
        buffer_append_slice(&job->environment, value);
        return true;
    }
    if (slice_is(part, "request"))
        return job_decode_submission(job, value, error);
    if (!slice_is(part, "state") || !job->request.command.count)
        return error_set(error, ERROR_FAILED, "it is not what should come next");
    if (!job_decode_outcome(job, value, &loader->scheduler->fleet, loader->now_ms, error))
        return false;
    if (job_has_ended(job) && job->environment.size) {
        buffer_free(&job->environment);
        drop(loader->journal, job->id, "environment");
    }
    loader->job = NULL;
    return restore(loader, job, error);
}

bool records_take(void *context, struct slice key, struct slice value, struct error *error)
{
    struct records_loader *loader = context;
    if (slice_is(key, "history")) {
        scheduler_restore_history(loader->scheduler, value);
        return true;
    }
    if (slice_is(key, LAST_JOB_KEY)) {
        scheduler_restore_last_id(loader->scheduler, msgpack_int(value, 0));
        return true;
    }
    if (slice_starts_with(key, HOST_PREFIX))
        return scheduler_restore_host(loader->scheduler, slice_skip(key, strlen(HOST_PREFIX)),
                                      value, loader->now_ms) ||
               error_set(error, ERROR_FAILED, "the store is damaged at %s", TEXT_SHOWN(key));
    if (slice_starts_with(key, BATCH_PREFIX))
        return load_batch(loader, key, value, error);
    if (slice_starts_with(key, LEDGER_PREFIX))
        return ledger_restore(loader->ledger, key, value, error) ||
               error_prefix(error, "the store is damaged at %s", TEXT_SHOWN(key));
    struct slice part = key;
    int64_t id;
    bool ok = (slice_is(slice_cut(&part, '/'), "job") ||
               error_set(error, ERROR_FAILED, "no such record is known")) &&
              units_parse_integer(slice_cut(&part, '/'), scheduler_last_id(loader->scheduler) + 1,
                                  INT64_MAX, &id, error);
    if (ok && (!loader->job || loader->job->id != id)) {
        drop_unfinished(loader);
        loader->job = job_create();
        loader->job->id = id;
    }
    if (ok && load_part(loader, part, value, error))
        return true;
    error->code = ERROR_FAILED;
    return error_prefix(error, "the store is damaged at %s", TEXT_SHOWN(key));
}

struct records_loader *records_begin(struct journal *journal, struct scheduler *scheduler,
                                     struct batches *batches, struct ledger *ledger, int64_t now_ms)
{
    struct records_loader *loader = MEMORY_NEW(struct records_loader);
    *loader = (struct records_loader){journal, scheduler, batches, ledger, now_ms};
    return loader;
}

void records_end(struct records_loader *loader, bool is_whole)
{
    if (is_whole) {
        drop_unfinished(loader);
        tidy_batches(loader);
        journal_seal(loader->journal);
    }
    job_destroy(loader->job);
    ARRAY_EACH (job, &loader->held)
        job_destroy(*job);
    ARRAY_FREE(&loader->held);
    free(loader);
}

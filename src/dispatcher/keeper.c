/* Keeps recoverable sessions in the service's annex of the store. One checkpoint is under way at a
 * time, and the next takes all that has happened meanwhile.
 *
 * Loading fences off every earlier dispatcher. One whose write fails cannot know what was kept, so
 * it stops, and its successor finds out. */
#include "dispatcher/state.h"
#include "os/clock.h"
#include "store/open.h"

enum {
    /* etcd keeps every version until it is compacted, five minutes later by default. */
    ETCD_BYTES_PER_MS = 2048,
    BURST_MS = 4000,
};

struct answer {
    struct rpc_stream *stream; /* NULL if its caller has gone */
    struct buffer result;
    bool is_in_checkpoint;
};

static void give_answers(struct dispatcher *dispatcher, bool gives_all)
{
    size_t kept = 0;
    ARRAY_EACH (each, &dispatcher->answers) {
        struct answer *answer = *each;
        if (!answer->is_in_checkpoint && !gives_all) {
            dispatcher->answers.items[kept++] = answer;
            continue;
        }
        if (answer->stream)
            rpc_reply(answer->stream, buffer_slice(&answer->result));
        buffer_free(&answer->result);
        free(answer);
    }
    dispatcher->answers.count = kept;
}

static void on_caller_gone(void *context, struct slice result, const struct error *error)
{
    (void)result, (void)error;
    ((struct answer *)context)->stream = NULL;
}

void keeper_reply(struct dispatcher *dispatcher, struct rpc_stream *stream, struct slice result)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_caller_gone};
    struct answer *answer = MEMORY_NEW(struct answer);
    answer->stream = stream;
    buffer_append_slice(&answer->result, result);
    rpc_listen(stream, &handlers, answer);
    ARRAY_PUSH(&dispatcher->answers, answer);
}

static void write_record(void *context, const char *key, struct slice value)
{
    struct dispatcher *dispatcher = context;
    dispatcher->written_bytes += (int64_t)(strlen(key) + value.size);
    if (value.data)
        journal_put(dispatcher->journal, key, value);
    else
        journal_delete(dispatcher->journal, key);
}

/* A failure leaves it saving, so nothing more is written. */
static void on_saved(struct journal_waiter *waiter, const struct error *error)
{
    struct dispatcher *dispatcher = CONTAINER_OF(waiter, struct dispatcher, checkpoint);
    if (error)
        return;
    dispatcher->is_saving = false;
    service_note_saved(dispatcher->service);
    give_answers(dispatcher, false);
}

void keeper_run(struct dispatcher *dispatcher)
{
    if (!dispatcher->journal || dispatcher->is_saving ||
        (dispatcher->rests_until_ms && dispatcher->rests_until_ms - BURST_MS > clock_steady_ms()))
        return;
    ARRAY_EACH (answer, &dispatcher->answers)
        (*answer)->is_in_checkpoint = true;
    dispatcher->written_bytes = 0;
    if (!service_checkpoint(dispatcher->service, write_record, dispatcher)) {
        give_answers(dispatcher, false);
        return;
    }
    if (dispatcher->store.is_etcd) {
        int64_t now_ms = clock_steady_ms();
        dispatcher->rests_until_ms =
            1 + dispatcher->written_bytes / ETCD_BYTES_PER_MS +
            (dispatcher->rests_until_ms > now_ms ? dispatcher->rests_until_ms : now_ms);
    }
    dispatcher->is_saving = true;
    dispatcher->checkpoint.done = on_saved;
    journal_seal(dispatcher->journal);
    journal_await(dispatcher->journal, &dispatcher->checkpoint);
}

static void on_failed(void *context, const struct error *error)
{
    dispatcher_stop(context, error);
}

static bool restore(void *service, struct slice key, struct slice value, struct error *error)
{
    return service_restore(service, key, value, error);
}

bool keeper_open(struct dispatcher *dispatcher, struct error *error)
{
    struct store *store = store_open_annex(&dispatcher->loop, &dispatcher->store,
                                           dispatcher->state_dir, dispatcher->id, error);
    if (!store)
        return false;
    dispatcher->journal = journal_create(store, on_failed, dispatcher);
    if (!journal_load(dispatcher->journal, restore, dispatcher->service, error)) {
        keeper_close(dispatcher);
        return error_prefix(error,
                            "cannot read the service's sessions (`tutti undeploy` discards them)");
    }
    journal_seal(dispatcher->journal);
    service_end_restoring(dispatcher->service);
    keeper_run(dispatcher);
    return true;
}

void keeper_close(struct dispatcher *dispatcher)
{
    journal_destroy(dispatcher->journal);
    dispatcher->journal = NULL;
    give_answers(dispatcher, true);
    ARRAY_FREE(&dispatcher->answers);
}

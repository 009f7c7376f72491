/* Streams a backup at its caller's pace. A thread reads the store, and hands the loop one part at a
 * time, so neither the loop nor the broker's writes ever wait for it. */
#include <pthread.h>

#include "broker/routes.h"
#include "store/archive.h"
#include "wire/msgpack.h"

enum {
    /* While the store is being read, SQLite cannot recycle its log. */
    PATIENCE_S = 60,
};

struct backup {
    struct call *call;
    struct store *store;
    struct secret cluster;
    uv_thread_t thread;
    uv_async_t wake;
    atomic_bool stop;
    uv_mutex_t mutex; /* for the next three */
    uv_cond_t taken;
    struct buffer item; /* empty once the loop has taken it */
    bool is_finished;
    bool ok; /* these are the thread's until then */
    struct error error;
};

static bool hand_over(void *context, struct slice bytes, struct error *error)
{
    struct backup *backup = context;
    uv_mutex_lock(&backup->mutex);
    msgpack_put_binary(&backup->item, bytes);
    uv_async_send(&backup->wake);
    while (backup->item.size && !backup->stop &&
           uv_cond_timedwait(&backup->taken, &backup->mutex, PATIENCE_S * UINT64_C(1000000000)) ==
               0)
        ;
    bool ok = backup->item.size == 0;
    uv_mutex_unlock(&backup->mutex);
    return ok || error_set(error, ERROR_FAILED, "the backup was not read for %d s", PATIENCE_S);
}

static void run(void *context)
{
    struct backup *backup = context;
    pthread_setname_np(pthread_self(), "backup");
    backup->ok = archive_write(backup->store, backup->cluster.text, &backup->stop,
                               &(struct archive_sink){hand_over, backup}, &backup->error);
    uv_mutex_lock(&backup->mutex);
    backup->is_finished = true;
    uv_mutex_unlock(&backup->mutex);
    uv_async_send(&backup->wake);
}

static void release(uv_handle_t *wake)
{
    struct backup *backup = wake->data;
    uv_cond_destroy(&backup->taken);
    uv_mutex_destroy(&backup->mutex);
    buffer_free(&backup->item);
    free(backup);
}

static void on_abandoned(struct call *call)
{
    struct backup *backup = call->deferral_state;
    uv_mutex_lock(&backup->mutex);
    backup->stop = true;
    uv_cond_signal(&backup->taken);
    uv_mutex_unlock(&backup->mutex);
    uv_thread_join(&backup->thread);
    uv_close((uv_handle_t *)&backup->wake, release);
}

static void on_wake(uv_async_t *wake)
{
    struct backup *backup = wake->data;
    struct call *call = backup->call;
    struct buffer item = {0};
    uv_mutex_lock(&backup->mutex);
    bool is_finished = backup->is_finished;
    if (!is_finished && call->transport->has_room(call)) {
        item = backup->item;
        backup->item = (struct buffer){0};
        uv_cond_signal(&backup->taken);
    }
    uv_mutex_unlock(&backup->mutex);
    if (item.size)
        call->transport->send_item(call, buffer_slice(&item));
    buffer_free(&item);
    if (!is_finished)
        return;
    uv_thread_join(&backup->thread);
    uv_close((uv_handle_t *)wake, release);
    if (backup->ok)
        call_finish(call);
    else
        call_fail(call, &backup->error);
}

static void on_acknowledged(struct call *call, size_t bytes)
{
    (void)bytes;
    uv_async_send(&((struct backup *)call->deferral_state)->wake);
}

/* The items are binaries, which together make the file. */
static enum call_outcome stream_backup(struct call *call, struct slice params, struct error *error)
{
    static const struct call_deferral deferral = {on_acknowledged, on_abandoned};
    (void)params;
    struct broker *broker = call->broker;
    struct backup *backup = MEMORY_NEW(struct backup);
    *backup = (struct backup){call, broker->store, broker->cluster_id, .wake.data = backup};
    if (uv_mutex_init(&backup->mutex) || uv_cond_init(&backup->taken))
        abort();
    uv_async_init(broker->loop, &backup->wake, on_wake);
    if (uv_thread_create(&backup->thread, run, backup)) {
        uv_close((uv_handle_t *)&backup->wake, release);
        return error_set(error, ERROR_FAILED, "cannot start a thread for the backup");
    }
    call_describe(call, "the whole store");
    call_defer(call, &deferral, backup);
    return CALL_DEFERRED;
}

const struct route backup_routes[] = {
    {"store.backup", PERMISSION_ADMINISTER, stream_backup, .flags = ROUTE_AUDITED},
    {0},
};

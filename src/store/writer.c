#include "store/writer.h"

#include <assert.h>
#include <pthread.h>

#include "base/memory.h"

/* The thread owns `commit`, `ok` and `error` from the posting of `work` until it sets `finished`.
 */
struct writer {
    writer_fn *write;
    void *context;
    uv_thread_t thread;
    uv_sem_t work;
    uv_async_t wake;
    atomic_bool finished;
    atomic_bool stopping;
    struct store_commit commit;
    bool ok;
    struct error error;
};

static void run(void *context)
{
    struct writer *writer = context;
    pthread_setname_np(pthread_self(), "store");
    for (uv_sem_wait(&writer->work); !writer->stopping; uv_sem_wait(&writer->work)) {
        writer->ok = writer->write(writer->context, &writer->commit, &writer->error);
        writer->finished = true;
        uv_async_send(&writer->wake);
    }
}

static void on_wake(uv_async_t *wake)
{
    struct writer *writer = wake->data;
    if (atomic_exchange(&writer->finished, false)) {
        struct error error = writer->error;
        writer->commit.done(writer->commit.context, writer->ok ? NULL : &error);
    }
}

struct writer *writer_start(uv_loop_t *loop, writer_fn *write, void *context, struct error *error)
{
    struct writer *writer = MEMORY_NEW(struct writer);
    *writer = (struct writer){write, context};
    if (uv_sem_init(&writer->work, 0) || uv_thread_create(&writer->thread, run, writer)) {
        error_fill(error, ERROR_FAILED, "cannot start the store's thread");
        free(writer);
        return NULL;
    }
    uv_async_init(loop, &writer->wake, on_wake);
    writer->wake.data = writer;
    return writer;
}

void writer_begin(struct writer *writer, const struct store_commit *commit)
{
    size_t bytes = 0;
    for (size_t i = 0; i < commit->count; i++)
        bytes += strlen(commit->operations[i].key) + commit->operations[i].value.size;
    assert(commit->count <= STORE_MAX_OPERATIONS && bytes <= STORE_MAX_COMMIT_BYTES);
    writer->commit = *commit;
    uv_sem_post(&writer->work);
}

static void release(uv_handle_t *wake)
{
    free(wake->data);
}

void writer_stop(struct writer *writer)
{
    if (!writer)
        return;
    writer->stopping = true;
    uv_sem_post(&writer->work);
    uv_thread_join(&writer->thread);
    uv_sem_destroy(&writer->work);
    uv_close((uv_handle_t *)&writer->wake, release);
}

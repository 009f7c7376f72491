#include "net/loop_thread.h"

#include <pthread.h>

#include "base/memory.h"

struct loop_thread {
    struct loop_role role;
    const void *options;
    struct error *error;
    void *running; /* what `start` returned */
    uv_loop_t loop;
    uv_async_t stop;
    uv_sem_t started;
    uv_thread_t id;
};

static void on_stop(uv_async_t *stop)
{
    struct loop_thread *thread = stop->data;
    if (thread->running)
        thread->role.stop(thread->running);
    uv_close((uv_handle_t *)stop, NULL);
}

static void run(void *context)
{
    struct loop_thread *thread = context;
    pthread_setname_np(pthread_self(), thread->role.name);
    thread->running = thread->role.start(&thread->loop, thread->options, thread->error);
    uv_sem_post(&thread->started);
    uv_run(&thread->loop, UV_RUN_DEFAULT);
}

struct loop_thread *loop_thread_start(const struct loop_role *role, const void *options,
                                      struct error *error)
{
    struct loop_thread *thread = MEMORY_NEW(struct loop_thread);
    *thread = (struct loop_thread){.role = *role, .options = options, .error = error};
    thread->stop.data = thread;
    int status;
    if ((status = uv_loop_init(&thread->loop)) ||
        (status = uv_async_init(&thread->loop, &thread->stop, on_stop)) ||
        (status = uv_sem_init(&thread->started, 0)) ||
        (status = uv_thread_create(&thread->id, run, thread))) {
        error_set(error, ERROR_FAILED, "cannot start the %s: %s", role->name, uv_strerror(status));
        free(thread);
        return NULL;
    }
    uv_sem_wait(&thread->started);
    if (thread->running)
        return thread;
    loop_thread_stop(thread);
    return NULL;
}

void loop_thread_stop(struct loop_thread *thread)
{
    if (!thread)
        return;
    uv_async_send(&thread->stop);
    uv_thread_join(&thread->id);
    uv_sem_destroy(&thread->started);
    uv_loop_close(&thread->loop);
    free(thread);
}

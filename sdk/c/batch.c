#include "batch.h"

#include "base/memory.h"
#include "base/text.h"
#include "wire/tasks.h"

static bool is_same(const char *a, const char *b)
{
    return a == b || (a && b && strcmp(a, b) == 0);
}

bool batch_takes(const struct batch *batch, size_t size, const char *service, const char *resreq)
{
    return !batch->count ||
           (batch->count < TASKS_BATCH_COUNT && batch->tasks.size + size <= TASKS_BATCH_BYTES &&
            is_same(service, batch->service) && is_same(resreq, batch->resreq));
}

static void replace(char **kept, const char *text)
{
    if (is_same(*kept, text))
        return;
    free(*kept);
    *kept = text_copy(text);
}

void batch_add(struct batch *batch, struct slice task, const char *service, const char *resreq)
{
    if (!batch->count++) {
        replace(&batch->service, service);
        replace(&batch->resreq, resreq);
    }
    tasks_put(&batch->tasks, task);
}

void batch_put(struct batch *batch, struct msgpack_open map)
{
    if (batch->service)
        msgpack_put_text(msgpack_field(map, "service"), batch->service);
    if (batch->resreq)
        msgpack_put_text(msgpack_field(map, "resreq"), batch->resreq);
    msgpack_put_binary(msgpack_field(map, "tasks"), buffer_slice(&batch->tasks));
    batch->tasks.size = 0;
    batch->count = 0;
}

void batch_free(struct batch *batch)
{
    buffer_free(&batch->tasks);
    free(batch->service);
    free(batch->resreq);
    *batch = (struct batch){0};
}

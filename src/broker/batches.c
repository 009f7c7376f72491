#include "broker/batches.h"

static struct slice key_of(const int64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

struct batch *batches_add(struct batches *batches, int64_t id, int64_t size)
{
    struct batch *batch = MEMORY_NEW(struct batch);
    *batch = (struct batch){id, size};
    map_put(&batches->by_id, key_of(&batch->id), batch);
    return batch;
}

struct batch *batches_find(const struct batches *batches, int64_t id)
{
    return map_get(&batches->by_id, key_of(&id));
}

static void destroy(struct batch *batch)
{
    buffer_free(&batch->environment);
    free(batch);
}

void batches_remove(struct batches *batches, struct batch *batch)
{
    map_remove(&batches->by_id, key_of(&batch->id));
    destroy(batch);
}

void batches_free(struct batches *batches)
{
    MAP_EACH (entry, &batches->by_id)
        destroy(entry->value);
    map_free(&batches->by_id);
    *batches = (struct batches){0};
}

bool batch_is_over(struct batch *batch, const struct scheduler *scheduler)
{
    for (; batch->ended < batch->size; batch->ended++) {
        const struct job *job = scheduler_find(scheduler, batch->id + batch->ended);
        if (job && !job_has_ended(job))
            return false;
    }
    return true;
}

static bool add_variables(struct msgpack_open map, const struct buffer *sealed,
                          const struct secret *key)
{
    struct buffer plain = {0};
    bool ok = secret_unseal(key, buffer_slice(sealed), &plain);
    struct slice rest = msgpack_items(buffer_slice(&plain));
    for (struct slice name, value; msgpack_take(&rest, &name) && msgpack_take(&rest, &value);) {
        buffer_append_slice(msgpack_item(map), name);
        buffer_append_slice(map.out, value);
    }
    buffer_free(&plain);
    return ok;
}

bool batches_unseal(const struct batches *batches, const struct job *job, const struct secret *key,
                    struct buffer *out)
{
    const struct batch *batch = batches_find(batches, job->after.batch_id);
    struct msgpack_open map = msgpack_begin_map(out);
    return ((batch && !job->environment.size) || add_variables(map, &job->environment, key)) &&
           (!batch || add_variables(map, &batch->environment, key));
}

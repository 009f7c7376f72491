/* Children. They belong to one run of their parent and are never saved: if that run is lost, the
 * next spawns them again. Their results wait here until the parent has joined and all have ended.
 */
#include "base/text.h"
#include "dispatch/model.h"

enum {
    MESSAGE_BYTES = 256 << 10,
};

static void free_if_over(struct service *service, struct family *family)
{
    if (!family->is_orphaned || family->finished < family->spawned)
        return;
    pressure_charge(service, family->session, -(int64_t)family->results.size);
    family->session->references--;
    buffer_free(&family->results);
    free(family);
}

bool families_spawn(struct service *service, struct instance *instance, struct slice params)
{
    const struct block *own = queue_head(instance)->block;
    struct session *session = own->session;
    struct slice other = msgpack_get_bytes(params, "service");
    struct buffer lineage = {0};
    uint64_t id = instance->family ? instance->family->id : ++service->last_family;
    buffer_append_slice(&lineage, own->lineage);
    buffer_append(&lineage, &id, sizeof(id));
    struct block *block =
        lanes_make_block(service, session, msgpack_get_bytes(params, "tasks"),
                         msgpack_get_bytes(params, "resreq"), buffer_slice(&lineage));
    buffer_free(&lineage);
    if (!block)
        return false;
    if (!instance->family) {
        instance->family = MEMORY_NEW(struct family);
        *instance->family = (struct family){id, .session = session};
        session->references++;
    }
    block->family = instance->family;
    block->first = instance->family->spawned;
    block->updates = own->updates;
    instance->family->spawned += block->count;
    struct span *span = lanes_make_span(block, 0, block->count);
    span->is_suspect = queue_head(instance)->is_suspect;
    if (block_depth(block) > TASKS_MAX_DEPTH)
        lanes_fail(service, span, "it passes the limit of 64 generations of children");
    else if (other.size && !slice_is(other, service->name) && !session->now.has_ended)
        branches_submit(service, other, span);
    else
        lanes_add(service, span, true);
    return true;
}

void families_take(struct service *service, struct family *family, const struct task_result *result)
{
    size_t before = family->results.size;
    if (!family->is_orphaned && !family->session->now.has_ended)
        tasks_put_result(&family->results, result);
    pressure_charge(service, family->session, (int64_t)(family->results.size - before));
    family->finished++;
    free_if_over(service, family);
}

void families_send(struct service *service, struct port *port, const struct family *family)
{
    struct task_result result;
    for (struct slice rest = buffer_slice(&family->results); rest.size;) {
        struct slice part = rest;
        while (part.size - rest.size < MESSAGE_BYTES && tasks_take_result(&rest, &result))
            continue;
        part.size -= rest.size;
        struct frame_message message = ports_begin(service, port, "children");
        msgpack_put_binary(msgpack_field(message.map, "results"), part);
        frame_end_message(message);
    }
}

void families_orphan(struct service *service, struct family *family)
{
    if (!family)
        return;
    if (family->finished < family->spawned)
        lanes_drop(service, family->session, family);
    family->is_orphaned = true;
    free_if_over(service, family);
}

static bool runs_descendant(const struct instance *instance, const struct family *family)
{
    LIST_EACH (struct span, span, &instance->queue, link) {
        const struct slice *lineage = &span->block->lineage;
        if (lineage->size && memmem(lineage->data, lineage->size, &family->id, sizeof(family->id)))
            return true;
    }
    return false;
}

/* Among several tasks the one at fault is not known, so the first time it only becomes a suspect.
 */
static bool has_no_retry_left(const struct service *service, const struct instance *instance,
                              struct span *parent)
{
    parent->failures += instance->queued == 1 || parent->is_suspect;
    parent->is_suspect = true;
    return parent->failures > service->terms.task_retries;
}

/* Their children are lost with them, and so is the count of those children's failures. */
void families_blame(struct service *service, struct instance *instance, const char *story)
{
    char *why = text_format("a child took it down: %s", story);
    size_t kept = 0;
    ARRAY_EACH (parent, &instance->parked) {
        if (!parent->family || !runs_descendant(instance, parent->family) ||
            !has_no_retry_left(service, instance, parent->span)) {
            instance->parked.items[kept++] = *parent;
            continue;
        }
        families_orphan(service, parent->family);
        span_session(parent->span)->running--;
        lanes_fail(service, parent->span, why);
    }
    instance->parked.count = kept;
    free(why);
}

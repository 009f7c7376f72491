/* Tasks as they wait and as they end. Those of a session that have the same resReq and depth share
 * a lane, so only each lane's first is ever looked at. */
#include "dispatch/model.h"

enum {
    MAX_LANES = 4096,
};

struct block *lanes_make_block(struct service *service, struct session *session, struct slice tasks,
                               struct slice resreq, struct slice lineage)
{
    size_t count = 0;
    struct slice rest = tasks, task;
    while (tasks_take(&rest, &task))
        count++;
    if (rest.size || !count || count > TASKS_BATCH_COUNT || resreq.size > RESREQ_MAX_BYTES)
        return NULL;
    size_t head_bytes = sizeof(struct block) + (count + 1) * sizeof(uint32_t);
    struct block *block = memory_alloc(head_bytes + tasks.size + lineage.size);
    *block = (struct block){
        .session = session,
        .resreq = resreq.size ? slice_copy(resreq) : NULL,
        .count = (uint32_t)count,
        .unfinished = (uint32_t)count,
        .bytes =
            (int64_t)(head_bytes + tasks.size + resreq.size + lineage.size + sizeof(struct span)),
        .offsets = (uint32_t *)(block + 1),
        .tasks = memcpy((char *)block + head_bytes, tasks.data, tasks.size),
    };
    if (lineage.size)
        block->lineage = (struct slice){
            memcpy(block->tasks + tasks.size, lineage.data, lineage.size), lineage.size};
    list_init(&block->link);
    rest = tasks;
    for (size_t i = 0; i <= count; i++, tasks_take(&rest, &task))
        block->offsets[i] = (uint32_t)(tasks.size - rest.size);
    session->references++;
    pressure_charge(service, session, block->bytes);
    return block;
}

void lanes_free_block(struct service *service, struct block *block)
{
    struct session *session = block->session;
    if (block->is_saved) {
        checkpoint_doom(service, session, "tasks", block->first);
        checkpoint_doom(service, session, "tends", block->first);
    }
    list_remove(&block->link);
    session->references--;
    pressure_charge(service, session, -block->bytes);
    free(block->ends);
    free(block->resreq);
    free(block);
}

struct span *lanes_make_span(struct block *block, uint32_t first, uint32_t count)
{
    struct span *span = MEMORY_NEW(struct span);
    *span = (struct span){.block = block, .first = first, .count = count};
    list_init(&span->link);
    return span;
}

struct span *lanes_split(struct span *span, uint32_t count)
{
    if (count >= span->count) {
        list_remove(&span->link);
        return span;
    }
    struct span *front = MEMORY_NEW(struct span);
    *front = *span;
    list_init(&front->link);
    front->count = count;
    span->first += count;
    span->count -= count;
    return front;
}

bool lanes_finish(struct service *service, struct span *span, struct task_result result)
{
    struct block *block = span->block;
    result.task = block->first + span->first;
    if (block->family)
        families_take(service, block->family, &result);
    else if (!block->session->now.has_ended)
        parcels_add(service, block->session, &result);
    if (block->ends) {
        block->ends[span->first / 8] |= (uint8_t)(1U << span->first % 8);
        if (list_is_empty(&block->link))
            list_append(&block->session->unsaved, &block->link);
    }
    block->unfinished--;
    span->first++;
    if (--span->count)
        return false;
    list_remove(&span->link);
    free(span);
    if (!block->unfinished)
        lanes_free_block(service, block);
    return true;
}

void lanes_fail(struct service *service, struct span *span, const char *why)
{
    struct task_result result = {.outcome = TASK_FAILED, .bytes = slice_of(why)};
    while (!lanes_finish(service, span, result))
        continue;
}

static struct lane *find_lane(struct service *service, const struct block *block,
                              struct error *error)
{
    struct session *session = block->session;
    size_t place = 0;
    for (; place < session->lanes.count && session->lanes.items[place]->depth >= block_depth(block);
         place++) {
        struct lane *lane = session->lanes.items[place];
        if (lane->depth == block_depth(block) &&
            slice_equal(slice_of(lane->selection.text), slice_of(block->resreq)))
            return lane;
    }
    struct lane *lane = MEMORY_NEW(struct lane);
    if (!selection_set(service, &lane->selection, slice_of(block->resreq), error) ||
        (block->resreq && session->lanes.count >= MAX_LANES &&
         !error_invalid(error, "the limit is %d different resReqs waiting in a session",
                        MAX_LANES))) {
        selection_free(service, &lane->selection);
        free(lane);
        return NULL;
    }
    lane->depth = block_depth(block);
    list_init(&lane->spans);
    ARRAY_PUSH(&session->lanes, lane);
    struct lane **at = session->lanes.items + place;
    memmove(at + 1, at, (session->lanes.count - 1 - place) * sizeof(struct lane *));
    return *at = lane;
}

void lanes_add(struct service *service, struct span *span, bool is_first)
{
    struct session *session = span_session(span);
    struct error error;
    const struct family *family = span->block->family;
    bool is_unwanted = session->now.has_ended || (family && family->is_orphaned);
    struct lane *lane = is_unwanted ? NULL : find_lane(service, span->block, &error);
    if (!lane) {
        lanes_fail(service, span, is_unwanted ? "" : error.message);
        return;
    }
    /* A session saves up nothing while it is idle. */
    if (!session->pending && !session->running && session->served_ns < service->served_ns)
        session->served_ns = service->served_ns;
    list_append(is_first ? lane->spans.next : &lane->spans, &span->link);
    lane->count += span->count;
    session->pending += span->count;
    offer_anew(service, session);
    lane->offer = service->offer;
}

/* It frees the lane if that leaves it empty. */
static struct span *withdraw(struct service *service, struct lane *lane, struct span *span)
{
    struct session *session = span_session(span);
    session->pending -= span->count;
    if ((lane->count -= span->count))
        return span;
    size_t kept = 0;
    ARRAY_EACH (each, &session->lanes) {
        if (*each != lane)
            session->lanes.items[kept++] = *each;
    }
    session->lanes.count = kept;
    selection_free(service, &lane->selection);
    free(lane);
    return span;
}

struct span *lanes_take(struct service *service, struct lane *lane, uint32_t count)
{
    return withdraw(service, lane,
                    lanes_split(CONTAINER_OF(lane->spans.next, struct span, link), count));
}

void lanes_drop(struct service *service, struct session *session, const struct family *family)
{
    for (size_t i = session->lanes.count; i-- > 0;) {
        struct lane *lane = session->lanes.items[i];
        struct list dropped;
        list_init(&dropped);
        if (family && !lane->depth)
            continue;
        LIST_EACH (struct span, span, &lane->spans, link) {
            if (!family || span->block->family == family)
                list_append(&dropped, &lanes_split(span, span->count)->link);
        }
        LIST_EACH (struct span, span, &dropped, link)
            lanes_fail(service, withdraw(service, lane, span), "");
    }
}

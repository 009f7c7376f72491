/* Recoverable sessions as records. For the session numbered ID, with numbers in 16 digits:
 *
 *     s/ID/a/0               {name, user, holder, priority, resreq, is_suspended, code, message,
 *                             submitted, updates, results, collected, failed}
 *     s/ID/data/N            {data}: the common data, and then each update
 *     s/ID/results/POSITION  a parcel, packed as in wire/tasks.h
 *     s/ID/tasks/FIRST       {updates, resreq, tasks}: a block
 *     s/ID/tends/FIRST       a bit for each of its tasks that has ended
 *
 * The first is the point of commitment: data, results and tasks count only as far as it says, and
 * none counts without it. So a checkpoint writes those, then it, then the bits, and deletes last. A
 * task has ended if its bit or its result is there, and a result is deleted only after its bit is
 * written. A block whose tasks all end between two checkpoints is never written at all. */
#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "dispatch/model.h"

struct writer {
    service_write_fn *write;
    void *context;
    struct buffer record;
};

static char *key_of(const struct session *session, const char *kind, int64_t number)
{
    return text_format("s/%016" PRId64 "/%s/%016" PRId64, session->id, kind, number);
}

void checkpoint_doom(struct service *service, const struct session *session, const char *kind,
                     int64_t number)
{
    ARRAY_PUSH(&service->doomed, key_of(session, kind, number));
}

static void put(struct writer *writer, const struct session *session, const char *kind,
                int64_t number, struct slice value)
{
    char *key = key_of(session, kind, number);
    writer->write(writer->context, key, value);
    writer->record.size = 0;
    free(key);
}

static void save_contents(struct writer *writer, struct session *session)
{
    for (; session->saved_data < session->data.count; session->saved_data++) {
        msgpack_put_binary(msgpack_field(msgpack_begin_map(&writer->record), "data"),
                           buffer_slice(&session->data.items[session->saved_data]));
        put(writer, session, "data", (int64_t)session->saved_data, buffer_slice(&writer->record));
    }
    for (struct list *node = session->parcels.previous; node != &session->parcels;
         node = node->previous) {
        struct parcel *parcel = CONTAINER_OF(node, struct parcel, link);
        if (parcel->is_sealed)
            break;
        parcel->is_sealed = true;
        put(writer, session, "results", parcel->position, buffer_slice(&parcel->results));
    }
    LIST_EACH (struct block, block, &session->unsaved, link) {
        if (block->is_saved)
            continue;
        block->is_saved = true;
        struct msgpack_open map = msgpack_begin_map(&writer->record);
        msgpack_put_int(msgpack_field(map, "updates"), block->updates);
        msgpack_put_text(msgpack_field(map, "resreq"), block->resreq);
        msgpack_put_binary(msgpack_field(map, "tasks"),
                           (struct slice){block->tasks, block->offsets[block->count]});
        put(writer, session, "tasks", block->first, buffer_slice(&writer->record));
    }
}

static void save_head(struct writer *writer, const struct session *session)
{
    struct msgpack_open map = msgpack_begin_map(&writer->record);
    msgpack_put_text(msgpack_field(map, "name"), session->name);
    msgpack_put_text(msgpack_field(map, "user"), session->user);
    msgpack_put_text(msgpack_field(map, "holder"), session->holder);
    msgpack_put_int(msgpack_field(map, "priority"), session->priority);
    msgpack_put_text(msgpack_field(map, "resreq"), session->selection.text);
    msgpack_put_bool(msgpack_field(map, "is_suspended"), session->is_suspended);
    msgpack_put_int(msgpack_field(map, "code"), session->verdict.code);
    msgpack_put_text(msgpack_field(map, "message"), session->verdict.message);
    msgpack_put_int(msgpack_field(map, "submitted"), session->now.submitted);
    msgpack_put_int(msgpack_field(map, "updates"), session->now.updates);
    msgpack_put_int(msgpack_field(map, "results"), session->now.results);
    msgpack_put_int(msgpack_field(map, "collected"), session->collected);
    msgpack_put_int(msgpack_field(map, "failed"), session->failed);
    put(writer, session, "a", 0, buffer_slice(&writer->record));
}

static void save(struct writer *writer, struct session *session)
{
    if (session->now.is_closed) {
        put(writer, session, "a", 0, (struct slice){0});
        return;
    }
    save_contents(writer, session);
    save_head(writer, session);
    for (struct list *node; (node = list_pop(&session->unsaved));) {
        const struct block *block = CONTAINER_OF(node, struct block, link);
        if (block->unfinished < block->count)
            put(writer, session, "tends", block->first,
                (struct slice){(const char *)block->ends, (block->count + 7) / 8});
    }
}

bool service_checkpoint(struct service *service, service_write_fn *write, void *context)
{
    struct writer writer = {write, context};
    bool has_any = service->doomed.count;
    LIST_EACH (struct session, session, &service->sessions, link) {
        if (session->is_recoverable && session->is_changed) {
            save(&writer, session);
            has_any = true;
        }
        session->is_changed = false;
        session->saving = session->now;
    }
    ARRAY_EACH (key, &service->doomed) {
        write(context, *key, (struct slice){0});
        free(*key);
    }
    service->doomed.count = 0;
    buffer_free(&writer.record);
    return has_any;
}

void service_note_saved(struct service *service)
{
    LIST_EACH (struct session, session, &service->sessions, link) {
        if (session->is_recoverable)
            session->saved = session->saving;
    }
}

static bool restore_head(struct service *service, int64_t id, struct slice record)
{
    struct session *session = sessions_add(service, id);
    session->is_recoverable = true;
    session->name = slice_copy(msgpack_get_bytes(record, "name"));
    session->user = slice_copy(msgpack_get_bytes(record, "user"));
    session->holder = slice_copy(msgpack_get_bytes(record, "holder"));
    session->priority = msgpack_get_int(record, "priority", 0);
    selection_set(service, &session->selection, msgpack_get_bytes(record, "resreq"),
                  &(struct error){0});
    session->is_suspended = msgpack_get_flag(record, "is_suspended");
    session->now = (struct progress){.submitted = msgpack_get_int(record, "submitted", 0),
                                     .updates = msgpack_get_int(record, "updates", 0),
                                     .results = msgpack_get_int(record, "results", 0),
                                     .has_ended = msgpack_get_int(record, "code", 0) != 0};
    if (session->now.has_ended)
        frame_read_fail(record, &session->verdict);
    session->saved = session->saving = session->now;
    session->collected = msgpack_get_int(record, "collected", 0);
    session->failed = msgpack_get_int(record, "failed", 0);
    map_put(&service->sessions_by_name, slice_of(session->name), session);
    return session->priority > 0;
}

static bool restore_parcel(struct service *service, struct session *session, int64_t position,
                           struct slice rest)
{
    struct parcel *parcel = parcels_begin(session, position);
    parcel->is_sealed = true;
    buffer_append_slice(&parcel->results, rest);
    session->result_bytes += (int64_t)rest.size;
    pressure_charge(service, session, (int64_t)rest.size);
    for (struct task_result result; tasks_take_result(&rest, &result);)
        parcel->count++;
    return !rest.size;
}

/* Until the end of restoring, all blocks are among the unsaved, in order. */
static bool restore_block(struct service *service, struct session *session, int64_t first,
                          struct slice record)
{
    struct block *block = lanes_make_block(service, session, msgpack_get_bytes(record, "tasks"),
                                           msgpack_get_bytes(record, "resreq"), (struct slice){0});
    if (!block)
        return false;
    block->first = first;
    block->updates = msgpack_get_int(record, "updates", 0);
    block->is_saved = true;
    block->ends = memory_zeroed((block->count + 7) / 8, 1);
    list_append(&session->unsaved, &block->link);
    return block->updates >= 0 && (size_t)block->updates < session->data.count;
}

static bool restore_ends(const struct session *session, int64_t first, struct slice bits)
{
    LIST_EACH (struct block, block, &session->unsaved, link) {
        if (block->first == first && bits.size == (block->count + 7) / 8) {
            memcpy(block->ends, bits.data, bits.size);
            return true;
        }
    }
    return false;
}

bool service_restore(struct service *service, struct slice key, struct slice value,
                     struct error *error)
{
    struct slice rest = key;
    int64_t id, number;
    bool ok = slice_is(slice_cut(&rest, '/'), "s") &&
              units_parse_integer(slice_cut(&rest, '/'), 1, INT64_MAX / 2, &id, error);
    struct slice kind = slice_cut(&rest, '/');
    ok = ok && units_parse_integer(rest, 0, INT64_MAX / 2, &number, error);
    if (!ok)
        return error_set(error, ERROR_FAILED, "the journal is damaged at %s", TEXT_SHOWN(key));
    struct session *session = CONTAINER_OF(service->sessions.previous, struct session, link);
    bool has_head = !list_is_empty(&service->sessions) && session->id == id;
    service->last_session = id;
    if (slice_is(kind, "a")) {
        ok = restore_head(service, id, value);
    } else if (has_head && slice_is(kind, "data") && number <= session->now.updates) {
        sessions_add_data(service, session, msgpack_get_bytes(value, "data"));
        ok = (size_t)number == session->saved_data++;
    } else if (has_head && slice_is(kind, "results") && number < session->now.results) {
        ok = restore_parcel(service, session, number, value);
    } else if (has_head && slice_is(kind, "tasks") && number < session->now.submitted) {
        ok = restore_block(service, session, number, value);
    } else if (!has_head || !slice_is(kind, "tends") || !restore_ends(session, number, value)) {
        ARRAY_PUSH(&service->doomed, slice_copy(key));
    }
    return ok || error_set(error, ERROR_FAILED, "the journal is damaged at %s", TEXT_SHOWN(key));
}

static int compare_to_block(const void *task, const void *item)
{
    const struct block *block = *(struct block *const *)item;
    int64_t number = *(const int64_t *)task;
    return number < block->first ? -1 : number >= block->first + block->count;
}

static void mark_results(const struct session *session, struct block **blocks, size_t count)
{
    LIST_EACH (struct parcel, parcel, &session->parcels, link) {
        struct task_result result;
        for (struct slice rest = buffer_slice(&parcel->results);
             count && tasks_take_result(&rest, &result);) {
            struct block **found =
                bsearch(&result.task, blocks, count, sizeof(struct block *), compare_to_block);
            int64_t index = found ? result.task - (*found)->first : 0;
            if (found)
                (*found)->ends[index / 8] |= (uint8_t)(1U << index % 8);
        }
    }
}

static bool has_ended(const struct block *block, uint32_t index)
{
    return block->ends[index / 8] >> index % 8 & 1;
}

static void queue_unfinished(struct service *service, struct block *block)
{
    ARRAY(struct span *) spans = {0};
    for (uint32_t i = 0; i < block->count; i++) {
        if (has_ended(block, i))
            block->unfinished--;
        else if (spans.count && !has_ended(block, i - 1))
            spans.items[spans.count - 1]->count++;
        else
            ARRAY_PUSH(&spans, lanes_make_span(block, i, 1));
    }
    if (!spans.count)
        lanes_free_block(service, block);
    ARRAY_EACH (span, &spans)
        lanes_add(service, *span, false);
    ARRAY_FREE(&spans);
}

/* The next checkpoint, which the caller takes before any client comes, writes every block's bits.
 */
void service_end_restoring(struct service *service)
{
    LIST_EACH (struct session, session, &service->sessions, link) {
        ARRAY(struct block *) blocks = {0};
        LIST_EACH (struct block, block, &session->unsaved, link)
            ARRAY_PUSH(&blocks, block);
        mark_results(session, blocks.items, blocks.count);
        ARRAY_EACH (block, &blocks)
            queue_unfinished(service, *block);
        ARRAY_FREE(&blocks);
        int64_t collected = session->collected;
        session->collected = 0;
        parcels_collect(service, session, collected);
        session->is_changed = true;
    }
}

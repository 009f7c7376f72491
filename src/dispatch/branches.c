/* Children in other services. For each of those that a session's tasks use, this dispatcher holds a
 * session there, with the same priority, common data and updates, which ends when the first does.
 */
#include <inttypes.h>

#include "base/text.h"
#include "dispatch/branch.h"

enum {
    MAX_BRANCHES = 64, /* of a session */
    MAX_NAME_BYTES = 255,
};

/* A child that has been sent. */
struct envoy {
    int64_t task; /* its number there */
    struct span *span;
};

static struct slice key_of(const int64_t *task)
{
    return (struct slice){(const char *)task, sizeof(*task)};
}

static void send_block(struct service *service, struct branch *branch, struct span *span)
{
    const struct block *block = span->block;
    struct frame_message message = ports_begin(service, branch->port, "submit");
    msgpack_put_int(msgpack_field(message.map, "first"), branch->submitted);
    msgpack_put_text(msgpack_field(message.map, "resreq"), block->resreq);
    msgpack_put_binary(msgpack_field(message.map, "lineage"), block->lineage);
    if (branch_is_to_twin(branch))
        msgpack_put_int(msgpack_field(message.map, "known_as"), block->first + span->first);
    const uint32_t *offsets = block->offsets + span->first;
    msgpack_put_binary(
        msgpack_field(message.map, "tasks"),
        (struct slice){block->tasks + offsets[0], offsets[span->count] - offsets[0]});
    branch->unaccepted_bytes += frame_end_message(message);
    for (uint32_t left = span->count; left; left--) {
        struct envoy *envoy = MEMORY_NEW(struct envoy);
        *envoy = (struct envoy){branch->submitted++, lanes_split(span, 1)};
        map_put(&branch->envoys, key_of(&envoy->task), envoy);
    }
}

/* A full window is waited out whole, which is simpler than following what has been accepted. */
void branches_send(struct service *service, struct branch *branch)
{
    while (branch->port && !branch->is_syncing && !list_is_empty(&branch->waiting)) {
        struct span *span = CONTAINER_OF(branch->waiting.next, struct span, link);
        if (branch->unaccepted_bytes >= TASKS_WINDOW_BYTES) {
            ports_say(service, branch->port, "sync");
            branch->is_syncing = true;
        } else if (branch->updates < span->block->updates) {
            struct frame_message message = ports_begin(service, branch->port, "update");
            msgpack_put_binary(msgpack_field(message.map, "data"),
                               buffer_slice(&branch->session->data.items[++branch->updates]));
            branch->unaccepted_bytes += frame_end_message(message);
        } else {
            send_block(service, branch, span);
        }
    }
}

struct branch *branches_find(const struct session *session, struct slice other)
{
    LIST_EACH (struct branch, branch, &session->branches, link) {
        if (slice_is(other, branch->other))
            return branch;
    }
    return NULL;
}

struct branch *branches_add(struct service *service, struct session *session, struct slice other)
{
    struct branch *branch = MEMORY_NEW(struct branch);
    *branch = (struct branch){
        .id = ++service->last_branch, .other = slice_copy(other), .session = session};
    list_init(&branch->waiting);
    list_append(&session->branches, &branch->link);
    list_append(&service->unlinked, &branch->unlinked);
    return branch;
}

void branches_submit(struct service *service, struct slice other, struct span *span)
{
    struct session *session = span_session(span);
    struct branch *found = branches_find(session, other);
    size_t count = 0;
    LIST_EACH (struct branch, branch, &session->branches, link)
        count += !branch_is_to_twin(branch);
    if (!found && (count == MAX_BRANCHES || other.size > MAX_NAME_BYTES)) {
        lanes_fail(service, span, "a session may reach 64 other services, by their names");
        return;
    }
    if (!found)
        found = branches_add(service, session, other);
    list_append(&found->waiting, &span->link);
    branches_send(service, found);
}

static void give_up(struct service *service, const struct branch *branch, struct span *span,
                    const char *why)
{
    if (branch_is_to_twin(branch))
        spill_take_back(service, span);
    else
        lanes_fail(service, span, why);
}

void branches_lose(struct service *service, struct branch *branch, const struct error *why)
{
    char *text = text_format("%s: %s", branch->other, why->message);
    if (branch->port)
        ports_close(service, branch->port, NULL);
    LIST_EACH (struct span, span, &branch->waiting, link)
        give_up(service, branch, span, text);
    MAP_EACH (entry, &branch->envoys) {
        give_up(service, branch, ((struct envoy *)entry->value)->span, text);
        free(entry->value);
    }
    map_free(&branch->envoys);
    list_remove(&branch->link);
    list_remove(&branch->unlinked);
    free(branch->other);
    free(branch);
    free(text);
}

void branches_close(struct service *service, struct session *session)
{
    LIST_EACH (struct branch, branch, &session->branches, link)
        branches_lose(service, branch, &session->verdict);
}

static bool take_results(struct service *service, struct branch *branch, struct slice rest)
{
    for (struct task_result result; tasks_take_result(&rest, &result);) {
        struct envoy *envoy = map_remove(&branch->envoys, key_of(&result.task));
        if (!envoy)
            return false;
        if (branch_is_to_twin(branch))
            spill_note_result(service, branch);
        lanes_finish(service, envoy->span, result);
        free(envoy);
    }
    spill_feed(service, branch);
    return !rest.size;
}

bool branches_hear(struct service *service, struct branch *branch, struct slice method,
                   struct slice params, struct error *error)
{
    if (slice_is(method, "results"))
        return take_results(service, branch, msgpack_get_bytes(params, "results")) ||
               error_set(error, ERROR_FAILED, "its dispatcher sent a malformed result");
    if (slice_is(method, "ended"))
        return frame_read_fail(params, error);
    if ((slice_is(method, "accepted") || slice_is(method, "opened")) &&
        msgpack_get_int(params, "submitted", 0) == branch->submitted &&
        msgpack_get_int(params, "updates", 0) == branch->updates) {
        branch->unaccepted_bytes = 0;
        branch->is_syncing = false;
        branches_send(service, branch);
    }
    if (slice_is(method, "opened") && branch_is_to_twin(branch)) {
        int64_t room = msgpack_get_int(params, "room", 0);
        if (room < 1 || room > TERMS_MAX_REPLICAS) /* an earlier release would renumber its tasks */
            return error_set(error, ERROR_FAILED, "the twin takes no tasks");
        branch->spill.room = room;
    }
    spill_feed(service, branch);
    return true;
}

int64_t service_take_branch(struct service *service, const char **other)
{
    struct list *node = list_pop(&service->unlinked);
    if (!node)
        return 0;
    const struct branch *branch = CONTAINER_OF(node, struct branch, unlinked);
    *other = branch->other;
    return branch->id;
}

static void open_there(struct service *service, struct branch *branch)
{
    const struct session *session = branch->session;
    char *name = text_format("%s-%" PRId64 "-%" PRIx64, service->name, branch->id,
                             (uint64_t)service->now_us);
    struct frame_message message = ports_begin(service, branch->port, "open");
    msgpack_put_text(msgpack_field(message.map, "name"), name);
    if (branch_is_to_twin(branch))
        msgpack_put_text(msgpack_field(message.map, "known_as"), session->name);
    msgpack_put_int(msgpack_field(message.map, "priority"), session->priority);
    msgpack_put_binary(msgpack_field(message.map, "common"), buffer_slice(session->data.items));
    frame_end_message(message);
    free(name);
}

void service_admit_branch(struct service *service, int64_t id, struct port *port,
                          const struct error *error)
{
    if (port)
        list_init(&port->link);
    LIST_EACH (struct session, session, &service->sessions, link) {
        LIST_EACH (struct branch, branch, &session->branches, link) {
            if (branch->id != id)
                continue;
            if (!port) {
                branches_lose(service, branch, error);
                return;
            }
            branch->port = port;
            port->branch = branch;
            open_there(service, branch);
            branches_send(service, branch);
            return;
        }
    }
    if (port)
        ports_close(service, port, NULL);
}

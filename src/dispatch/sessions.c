/* Sessions and their clients.
 *
 *     open <──> suspended
 *       └──────────┴──> ended ──> closed
 *
 * One that has ended runs nothing more, but its client can still collect the results that it has.
 * One that is closed is forgotten. A session that is not recoverable is closed when its client
 * goes. */
#include <inttypes.h>

#include "base/text.h"
#include "dispatch/model.h"
#include "request/request.h"

enum {
    MAX_SESSIONS = 4096,
    MAX_KEY_BYTES = 128,
    DATA_PARTS = 4, /* a session's data may take one of so many of the memory */
};

struct session *sessions_add(struct service *service, int64_t id)
{
    struct session *session = MEMORY_NEW(struct session);
    session->id = id;
    session->served_ns = service->served_ns;
    list_init(&session->unsaved);
    list_init(&session->parcels);
    list_init(&session->branches);
    list_append(&service->sessions, &session->link);
    service->last_session = id;
    return session;
}

void sessions_add_data(struct service *service, struct session *session, struct slice data)
{
    ARRAY_PUSH(&session->data, (struct buffer){0});
    buffer_append_slice(&session->data.items[session->data.count - 1], data);
    int64_t bytes = (int64_t)(sizeof(struct buffer) + data.size);
    session->data_bytes += bytes;
    pressure_charge(service, session, bytes);
}

static bool check_data(struct slice data, struct error *error)
{
    return data.size <= TASKS_MAX_BYTES ||
           error_invalid(error, "the data passes the limit of 7 MiB; send it as several updates");
}

static bool check_new(const struct service *service, struct slice params, struct error *error)
{
    int64_t priority = msgpack_get_int(params, "priority", 1);
    if (!request_check_label(msgpack_get_bytes(params, "name"), error))
        return error_prefix(error, "the session's name");
    if (priority < 1 || priority > TASKS_MAX_PRIORITY)
        return error_invalid(error, "priority: write a number from 1 to %d", TASKS_MAX_PRIORITY);
    if (service->is_removed)
        return error_set(error, ERROR_NOT_FOUND, "%s is being removed", service->name);
    if (service->sessions_by_name.count >= MAX_SESSIONS || service->boundary == BOUNDARY_HALT)
        return error_set(error, ERROR_FAILED,
                         "%s has no room for another session; see `tutti sessions %s`",
                         service->name, service->name);
    return check_data(msgpack_get_bytes(params, "common"), error);
}

static struct session *create(struct service *service, const struct port *port, struct slice params,
                              struct error *error)
{
    struct selection selection = {0};
    if (!check_new(service, params, error) ||
        !selection_set(service, &selection, msgpack_get_bytes(params, "resreq"), error)) {
        selection_free(service, &selection);
        return NULL;
    }
    struct session *session = sessions_add(service, service->last_session + 1);
    session->name = slice_copy(msgpack_get_bytes(params, "name"));
    session->user = text_copy(port->user);
    if (session_is_visitor(session) &&
        request_check_label(msgpack_get_bytes(params, "known_as"), error))
        session->known_as = slice_copy(msgpack_get_bytes(params, "known_as"));
    session->priority = msgpack_get_int(params, "priority", 1);
    session->selection = selection;
    session->is_recoverable = msgpack_get_flag(params, "is_recoverable");
    sessions_add_data(service, session, msgpack_get_bytes(params, "common"));
    map_put(&service->sessions_by_name, slice_of(session->name), session);
    service->next_start_us = 0; /* so that its client soon learns if none can start */
    return session;
}

/* A client that opens a new one again has not heard the answer. */
static bool check_takeover(const struct session *session, const struct port *port,
                           struct slice params, struct error *error)
{
    int64_t mode = msgpack_get_int(params, "mode", TASK_OPEN_NEW);
    int64_t position = msgpack_get_int(params, "position", session->collected);
    if (mode == TASK_OPEN_ATTACH && strcmp(port->user, session->user) != 0)
        return error_set(error, ERROR_DENIED, "that session belongs to %s", session->user);
    if (mode != TASK_OPEN_ATTACH && !slice_is(msgpack_get_bytes(params, "key"), session->holder))
        return mode == TASK_OPEN_NEW
                   ? error_invalid(error, "a session has that name; attach to it, or give another")
                   : error_set(error, ERROR_DENIED, "another client has attached to the session");
    if (!session->is_recoverable)
        return error_invalid(error, "that session is not recoverable, so it keeps its one client");
    return (position >= session->collected && position <= session->saved.results) ||
           error_invalid(error,
                         "the session can go on from %" PRId64 " to %" PRId64
                         " results received, and not from %" PRId64,
                         session->collected, session->saved.results, position);
}

static bool open_session(struct service *service, struct port *port, struct slice params,
                         struct error *error)
{
    struct slice name = msgpack_get_bytes(params, "name");
    struct slice key = msgpack_get_bytes(params, "key");
    struct session *session = map_get(&service->sessions_by_name, name);
    bool is_new = !session;
    if (key.size > MAX_KEY_BYTES)
        return error_invalid(error, "the session's key is too long");
    if (is_new && msgpack_get_int(params, "mode", TASK_OPEN_NEW) != TASK_OPEN_NEW)
        return error_set(error, ERROR_NOT_FOUND,
                         "%s has no session '%s'; `tutti sessions %s` lists them", service->name,
                         TEXT_SHOWN(name), service->name);
    if (is_new ? !(session = create(service, port, params, error))
               : !check_takeover(session, port, params, error))
        return false;
    if (session->port)
        ports_close(service, session->port,
                    &(struct error){ERROR_DENIED, "another client has attached to the session"});
    session->port = port;
    port->session = session;
    free(session->holder);
    session->holder = slice_copy(key);
    session->told = session->now;
    session->told.has_ended = false;
    session->told.results = is_new ? 0 : msgpack_get_int(params, "position", session->collected);
    session->now.openings++;
    session->is_changed = true;
    session->is_detaching = false;
    session->stalled_at = -1;
    return true;
}

static bool submit(struct service *service, struct session *session, struct slice params,
                   struct error *error)
{
    struct block *block =
        lanes_make_block(service, session, msgpack_get_bytes(params, "tasks"),
                         msgpack_get_bytes(params, "resreq"), msgpack_get_bytes(params, "lineage"));
    if (!block)
        return error_invalid(error, "a batch of tasks is malformed, or passes a limit");
    block->first = session->now.submitted;
    int64_t known_as = session->known_as ? msgpack_get_int(params, "known_as", -1) : -1;
    block->shift = known_as >= 0 && known_as < INT64_MAX / 2 ? known_as - block->first : 0;
    block->updates = session->now.updates;
    if (msgpack_get_int(params, "first", -1) != block->first ||
        block_depth(block) > TASKS_MAX_DEPTH) {
        lanes_free_block(service, block);
        return error_invalid(error, "a batch of tasks is out of order");
    }
    if (session->is_recoverable) {
        block->ends = memory_zeroed((block->count + 7) / 8, 1);
        list_append(&session->unsaved, &block->link);
    }
    session->now.submitted += block->count;
    service->is_stirred |= !session->pending && !service->count;
    lanes_add(service, lanes_make_span(block, 0, block->count), false);
    return true;
}

static bool take_input(struct service *service, struct session *session, bool is_update,
                       struct slice params, struct error *error)
{
    if (session->now.has_ended)
        return true;
    if (session->now.received_bytes - session->told.received_bytes > TASKS_WINDOW_BYTES)
        return error_invalid(error, "the client has sent more than it was allowed to");
    session->now.received_bytes += (int64_t)params.size;
    session->is_changed = true;
    if (!is_update)
        return submit(service, session, params, error);
    struct slice data = msgpack_get_bytes(params, "data");
    if (!check_data(data, error))
        return false;
    if (session->data_bytes + (int64_t)data.size > service->limits.memory_bytes / DATA_PARTS) {
        sessions_end(
            service, session,
            &(struct error){
                ERROR_FAILED,
                "the session's updates are all kept for instances to come, and have passed a "
                "quarter of its dispatcher's memory; open another with fresh common data"});
        return true;
    }
    sessions_add_data(service, session, data);
    session->now.updates++;
    return true;
}

bool sessions_hear(struct service *service, struct port *port, struct slice method,
                   struct slice params, struct error *error)
{
    struct session *session = port->session;
    if (!session && slice_is(method, "open"))
        return open_session(service, port, params, error);
    if (!session)
        return error_invalid(error, "a client must first open a session");
    if (slice_is(method, "submit") || slice_is(method, "update"))
        return take_input(service, session, slice_is(method, "update"), params, error);
    if (slice_is(method, "sync")) {
        session->is_awaited = true;
    } else if (slice_is(method, "close")) {
        sessions_close(service, session);
    } else if (slice_is(method, "detach")) { /* counted as an opening, to learn when it is saved */
        session->now.openings++;
        session->is_detaching = session->is_changed = true;
    } else if (slice_is(method, "ack")) {
        int64_t position = msgpack_get_int(params, "position", 0);
        if (position > session->told.results)
            return error_invalid(error, "the client acknowledges results that it was not sent");
        parcels_collect(service, session, position);
    } else {
        return error_invalid(error, "there is no message '%s'", TEXT_SHOWN(method));
    }
    return true;
}

void sessions_lose(struct service *service, struct session *session)
{
    session->port = NULL;
    if (!session->is_recoverable)
        sessions_close(service, session);
}

void sessions_end(struct service *service, struct session *session, const struct error *why)
{
    if (session->now.has_ended)
        return;
    session->verdict = *why;
    session->ended_us = service->now_us;
    session->now.has_ended = session->is_changed = service->is_stirred = true;
    lanes_drop(service, session, NULL);
    branches_close(service, session);
}

void sessions_close(struct service *service, struct session *session)
{
    if (session->now.is_closed)
        return;
    sessions_end(service, session, &(struct error){ERROR_FAILED, "the session was closed"});
    session->now.is_closed = session->is_changed = true;
    map_remove(&service->sessions_by_name, slice_of(session->name));
    parcels_collect(service, session, session->now.results);
    for (size_t i = 0; i < session->saved_data; i++)
        checkpoint_doom(service, session, "data", (int64_t)i);
    service->unused_since_us = service->now_us;
}

static void tell_input(struct service *service, struct session *session, const char *method)
{
    struct progress *told = &session->told;
    struct frame_message message = ports_begin(service, session->port, method);
    msgpack_put_int(msgpack_field(message.map, "submitted"), session->saved.submitted);
    msgpack_put_int(msgpack_field(message.map, "updates"), session->saved.updates);
    if (told->openings != session->saved.openings)
        msgpack_put_int(msgpack_field(message.map, "position"), told->results);
    if (session->known_as)
        msgpack_put_int(msgpack_field(message.map, "room"), service->terms.most_replicas);
    frame_end_message(message);
    told->openings = session->saved.openings;
    told->received_bytes = session->saved.received_bytes;
    session->is_awaited &= told->received_bytes != session->now.received_bytes;
}

static void tell_of_stall(struct service *service, struct session *session)
{
    bool is_stalled =
        session->is_recoverable && pressure_holds_back(service, session, session->result_bytes);
    int64_t position = is_stalled ? session->collected : -1;
    if (position == session->stalled_at)
        return;
    struct frame_message message = ports_begin(service, session->port, "stalled");
    msgpack_put_int(msgpack_field(message.map, "position"), session->stalled_at = position);
    frame_end_message(message);
}

static void see_off(struct service *service, struct session *session)
{
    ports_say(service, session->port, "closed");
    ports_close(service, session->port, NULL);
    sessions_lose(service, session);
}

/* Acceptance wakes the client, so it waits until there is much of it, or other news. */
static void tell_client(struct service *service, struct session *session)
{
    const struct progress *saved = &session->saved;
    struct progress *told = &session->told;
    if (saved->openings != session->now.openings)
        return;
    if (session->is_detaching) {
        see_off(service, session);
        return;
    }
    if (told->openings != saved->openings)
        tell_input(service, session, "opened");
    tell_of_stall(service, session);
    int64_t untold_bytes = saved->received_bytes - told->received_bytes;
    if (untold_bytes &&
        !pressure_holds_back(service, session, session->bytes - session->data_bytes) &&
        (session->is_awaited || untold_bytes >= TASKS_WINDOW_BYTES / 4))
        tell_input(service, session, "accepted");
    if (!session->now.is_closed)
        parcels_deliver(service, session);
    if (saved->has_ended && !told->has_ended &&
        (session->now.is_closed || told->results == saved->results)) {
        struct frame_message message = ports_begin(service, session->port, "ended");
        msgpack_put_int(msgpack_field(message.map, "code"), session->verdict.code);
        msgpack_put_text(msgpack_field(message.map, "message"), session->verdict.message);
        frame_end_message(message);
        told->has_ended = true;
    }
    if (saved->is_closed)
        see_off(service, session);
}

void sessions_settle(struct service *service, struct session *session)
{
    if (!session->is_recoverable)
        session->saved = session->now;
    if (session->port)
        tell_client(service, session);
    if (session->saved.is_closed && !session->references)
        sessions_free(service, session);
}

/* Precondition: it is closed, and nothing refers to it. */
void sessions_free(struct service *service, struct session *session)
{
    pressure_charge(service, session, -session->bytes);
    service->is_stirred |= service->is_removed;
    ARRAY_EACH (data, &session->data)
        buffer_free(data);
    ARRAY_FREE(&session->data);
    ARRAY_FREE(&session->lanes);
    selection_free(service, &session->selection);
    list_remove(&session->link);
    free(session->name);
    free(session->user);
    free(session->known_as);
    free(session->holder);
    free(session);
}

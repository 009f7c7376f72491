/* A session's messages, as wire/tasks.h has them. */
#include "session.h"

static bool is_talking(const struct tutti_session *session)
{
    return session->is_open && session->line.is_up;
}

bool talk_has_room(const struct tutti_session *session)
{
    return session->unaccepted.size <= TASKS_WINDOW_BYTES;
}

bool talk_is_full(const struct tutti_session *session)
{
    return session->inbox.size >= TALK_MOST_INBOX_BYTES ||
           (is_talking(session) && session->stalled_at >= session->acknowledged);
}

static void send_from(struct tutti_session *session, size_t start)
{
    if (!is_talking(session))
        return;
    buffer_append_slice(&session->line.client.output,
                        slice_skip(buffer_slice(&session->unaccepted), start));
    session->is_syncing = false;
    line_flush(&session->line);
}

bool talk_seal(struct tutti_session *session)
{
    if (!session->batch.count || !talk_has_room(session))
        return !session->batch.count;
    size_t start = session->unaccepted.size;
    struct frame_message message = frame_begin_message(&session->unaccepted, "submit");
    msgpack_put_int(msgpack_field(message.map, "first"), session->submitted - session->batch.count);
    batch_put(&session->batch, message.map);
    frame_end_message(message);
    send_from(session, start);
    return true;
}

void talk_update(struct tutti_session *session, struct slice data)
{
    size_t start = session->unaccepted.size;
    struct frame_message message = frame_begin_message(&session->unaccepted, "update");
    msgpack_put_int(msgpack_field(message.map, "first"), session->updates++);
    msgpack_put_binary(msgpack_field(message.map, "data"), data);
    frame_end_message(message);
    send_from(session, start);
}

void talk_sync(struct tutti_session *session)
{
    talk_seal(session);
    if (is_talking(session) && !session->is_syncing)
        line_say(&session->line, "sync");
    session->is_syncing = is_talking(session);
}

void talk_open(struct tutti_session *session)
{
    const struct tutti_options *options = &session->options;
    struct frame_message message = frame_begin_message(&session->line.client.output, "open");
    msgpack_put_text(msgpack_field(message.map, "name"), options->name);
    msgpack_put_text(msgpack_field(message.map, "key"), session->key.text);
    msgpack_put_int(msgpack_field(message.map, "mode"), session->mode);
    if (session->fetched >= 0)
        msgpack_put_int(msgpack_field(message.map, "position"), session->fetched);
    if (session->mode == TASK_OPEN_NEW) {
        msgpack_put_int(msgpack_field(message.map, "priority"),
                        options->priority ? options->priority : 1);
        msgpack_put_text(msgpack_field(message.map, "resreq"), options->resreq);
        msgpack_put_bool(msgpack_field(message.map, "is_recoverable"), options->is_recoverable);
        msgpack_put_binary(msgpack_field(message.map, "common"),
                           (struct slice){options->common.data, options->common.size});
    }
    frame_end_message(message);
    session->is_open = false;
}

void talk_speak(struct tutti_session *session)
{
    struct line *line = &session->line;
    bool is_sealed = talk_seal(session);
    if (!is_talking(session))
        return;
    if (session->options.is_recoverable && session->told < session->acknowledged) {
        struct frame_message message = frame_begin_message(&line->client.output, "ack");
        msgpack_put_int(msgpack_field(message.map, "position"), session->acknowledged);
        frame_end_message(message);
        session->told = session->acknowledged;
    }
    if (session->parting == PARTING_CLOSE || (session->parting == PARTING_DETACH && is_sealed)) {
        line_say(line, session->parting == PARTING_CLOSE ? "close" : "detach");
        session->is_open = false;
    }
}

static void take_acceptance(struct tutti_session *session, struct slice params)
{
    int64_t submitted = msgpack_get_int(params, "submitted", 0);
    int64_t updates = msgpack_get_int(params, "updates", 0);
    struct slice rest = buffer_slice(&session->unaccepted), next = rest, method, own;
    for (struct frame frame; frame_read(&next, FRAME_MAX_PAYLOAD_BYTES, &frame) == FRAME_COMPLETE;
         rest = next) {
        frame_read_call(frame.payload, &method, &own);
        if (msgpack_get_int(own, "first", 0) >= (slice_is(method, "update") ? updates : submitted))
            break;
    }
    buffer_consume(&session->unaccepted, session->unaccepted.size - rest.size);
    session->accepted = submitted + updates;
}

static void take_opening(struct tutti_session *session, struct slice params)
{
    if (session->mode == TASK_OPEN_ATTACH) {
        session->submitted = msgpack_get_int(params, "submitted", 0);
        session->updates = msgpack_get_int(params, "updates", 0);
        session->fetched = session->received = session->acknowledged =
            msgpack_get_int(params, "position", 0);
    }
    session->mode = TASK_OPEN_AGAIN;
    session->is_open = true;
    session->told = 0;
    session->stalled_at = -1;
    take_acceptance(session, params);
    send_from(session, 0);
}

/* They may begin with some that it has. */
static void take_results(struct tutti_session *session, struct slice params)
{
    struct slice rest = msgpack_get_bytes(params, "results");
    struct task_result result;
    int64_t position = msgpack_get_int(params, "position", 0);
    while (position < session->fetched && tasks_take_result(&rest, &result))
        position++;
    buffer_append_slice(&session->inbox, rest);
    while (tasks_take_result(&rest, &result))
        session->fetched++;
    if (rest.size || position > session->fetched)
        error_fill(&session->verdict, ERROR_FAILED, "the dispatcher sent malformed results");
}

static void hear(struct tutti_session *session, struct slice method, struct slice params)
{
    if (slice_is(method, "results"))
        take_results(session, params);
    else if (slice_is(method, "accepted"))
        take_acceptance(session, params);
    else if (slice_is(method, "opened"))
        take_opening(session, params);
    else if (slice_is(method, "stalled"))
        session->stalled_at = msgpack_get_int(params, "position", -1);
    else if (slice_is(method, "ended"))
        frame_read_fail(params, &session->verdict);
    else if (slice_is(method, "closed"))
        session->has_parted = true;
}

bool talk_wait(struct tutti_session *session, int64_t deadline_ms)
{
    struct line *line = &session->line;
    talk_speak(session);
    bool is_in_time = line_wait(line, deadline_ms);
    for (struct slice method, params; line_take(line, &method, &params);)
        hear(session, method, params);
    return is_in_time;
}

#include "net/rpc.h"

#include <assert.h>

#include "base/list.h"
#include "base/map.h"
#include "base/text.h"
#include "wire/msgpack.h"

enum {
    GREETING_TIMEOUT_MS = 10000,
    /* A broker that has just started may have thousands of handshakes to make first. If callers
     * gave up their places in its queue, it would spend its time on those that have gone. */
    ANSWER_TIMEOUT_MS = 120000,
    MAX_STREAMS = 1 << 17,
    /* Items are paced by credit, so only a peer that calls and never reads gets this far. */
    MAX_BACKLOG_BYTES = 256 << 20,
};

struct rpc {
    struct channel channel;
    const struct rpc_handlers *handlers;
    void *context;
    struct map streams_by_id;
    struct list streams;
    uint32_t next_id;
    bool greeted;
    bool has_sign_of_life;
    bool dispatching; /* output is flushed once, when the frames at hand are done */
};

struct rpc_stream {
    struct rpc *rpc;
    struct list link;
    uint32_t id;
    int64_t credit;
    const struct rpc_stream_handlers *handlers;
    void *context;
};

static const struct rpc_stream_handlers no_handlers;

static struct slice key_of(const uint32_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static bool is_ours(const struct rpc *rpc, uint32_t id)
{
    return id % 2 == rpc->next_id % 2;
}

static void flush(struct rpc *rpc)
{
    if (!rpc->dispatching)
        channel_flush(&rpc->channel);
}

static struct rpc_stream *add_stream(struct rpc *rpc, uint32_t id)
{
    struct rpc_stream *stream = MEMORY_NEW(struct rpc_stream);
    *stream = (struct rpc_stream){
        .rpc = rpc, .id = id, .credit = FRAME_WINDOW_BYTES, .handlers = &no_handlers};
    list_append(&rpc->streams, &stream->link);
    map_put(&rpc->streams_by_id, key_of(&stream->id), stream);
    return stream;
}

static void drop_stream(struct rpc_stream *stream)
{
    map_remove(&stream->rpc->streams_by_id, key_of(&stream->id));
    list_remove(&stream->link);
    free(stream);
}

static void end_stream(struct rpc_stream *stream, struct slice result, const struct error *error)
{
    struct rpc_stream ended = *stream;
    drop_stream(stream);
    if (ended.handlers->ended)
        ended.handlers->ended(ended.context, result, error);
}

static void close_with(struct rpc *rpc, const struct error *why)
{
    if (!channel_is_open(&rpc->channel))
        return;
    channel_flush(&rpc->channel);
    channel_close(&rpc->channel);
    for (struct list *node; (node = list_pop(&rpc->streams));)
        end_stream(CONTAINER_OF(node, struct rpc_stream, link), (struct slice){0}, why);
    rpc->handlers->closed(rpc->context, why);
}

void rpc_close(struct rpc *rpc, const char *why)
{
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "%s", why);
    close_with(rpc, &error);
}

void rpc_refuse(struct rpc *rpc, const struct error *why)
{
    frame_write_fail(&rpc->channel.output, 0, why);
    close_with(rpc, why);
}

bool rpc_take_sign_of_life(struct rpc *rpc)
{
    bool has_sign = rpc->has_sign_of_life;
    rpc->has_sign_of_life = false;
    return has_sign;
}

const struct tls *rpc_tls(const struct rpc *rpc)
{
    return rpc->channel.tls;
}

static void take_greeting(struct rpc *rpc, const struct frame *frame)
{
    struct error error;
    if (frame_check_hello(frame, &error) &&
        rpc->handlers->greeted(rpc->context, frame->payload, &error)) {
        rpc->greeted = true;
        channel_set_timeout(&rpc->channel, 0);
    } else {
        rpc_refuse(rpc, &error);
    }
}

static bool take_call(struct rpc *rpc, const struct frame *frame)
{
    struct slice method;
    struct slice params;
    if (is_ours(rpc, frame->stream) || rpc->streams_by_id.count >= MAX_STREAMS ||
        channel_backlog(&rpc->channel) > MAX_BACKLOG_BYTES ||
        !frame_read_call(frame->payload, &method, &params))
        return false;
    rpc->handlers->called(rpc->context, add_stream(rpc, frame->stream), method, params);
    return true;
}

static bool take_from_callee(struct rpc_stream *stream, const struct frame *frame)
{
    struct error error;
    if (frame->type == FRAME_ITEM && stream->credit > 0) {
        stream->credit -= (int64_t)frame->payload.size;
        if (stream->handlers->item)
            stream->handlers->item(stream->context, frame->payload);
    } else if (frame->type == FRAME_END) {
        end_stream(stream, frame->payload, NULL);
    } else if (frame->type == FRAME_FAIL) {
        frame_read_fail(frame->payload, &error);
        end_stream(stream, (struct slice){0}, &error);
    } else {
        return false;
    }
    return true;
}

static bool take_from_caller(struct rpc_stream *stream, const struct frame *frame)
{
    int64_t bytes = msgpack_int(frame->payload, 0);
    if (frame->type == FRAME_CREDIT && bytes > 0 && bytes <= FRAME_WINDOW_BYTES - stream->credit) {
        stream->credit += bytes;
        if (stream->handlers->granted)
            stream->handlers->granted(stream->context, (size_t)bytes);
    } else if (frame->type == FRAME_CANCEL) {
        struct error error;
        error_set(&error, ERROR_FAILED, "the call was cancelled");
        end_stream(stream, (struct slice){0}, &error);
    } else {
        return false;
    }
    return true;
}

/* False if the frame breaks the protocol. */
static bool take_frame(struct rpc *rpc, const struct frame *frame)
{
    if (!rpc->greeted) {
        take_greeting(rpc, frame);
        return true;
    }
    if (frame->stream == 0 && frame->type == FRAME_FAIL) {
        struct error why;
        frame_read_fail(frame->payload, &why);
        close_with(rpc, &why);
        return true;
    }
    struct rpc_stream *stream = map_get(&rpc->streams_by_id, key_of(&frame->stream));
    if (!stream) /* other frames crossed the stream's end on the way */
        return frame->type != FRAME_CALL || take_call(rpc, frame);
    return is_ours(rpc, stream->id) ? take_from_callee(stream, frame)
                                    : take_from_caller(stream, frame);
}

void rpc_resume(struct rpc *rpc)
{
    struct channel *channel = &rpc->channel;
    struct slice rest = buffer_slice(&channel->input);
    rpc->dispatching = rpc->has_sign_of_life = true;
    while (channel_is_open(channel)) {
        struct frame frame;
        size_t limit = rpc->greeted ? FRAME_MAX_PAYLOAD_BYTES : FRAME_MAX_HELLO_BYTES;
        enum frame_status status = frame_read(&rest, limit, &frame);
        if (status == FRAME_PARTIAL)
            break;
        if (status == FRAME_BAD || !take_frame(rpc, &frame))
            rpc_close(rpc, "the peer broke the RPC protocol");
    }
    rpc->dispatching = false;
    buffer_consume(&channel->input, channel->input.size - rest.size);
    flush(rpc);
}

static void on_received(struct channel *channel)
{
    rpc_resume(CONTAINER_OF(channel, struct rpc, channel));
}

static void on_broken(struct channel *channel)
{
    char why[300] = "the connection was lost";
    if (channel->tls && tls_fault(channel->tls) != TLS_FAULT_CONNECTION)
        tls_describe_fault(channel->tls, why, sizeof(why));
    rpc_close(CONTAINER_OF(channel, struct rpc, channel), why);
}

static void on_released(struct channel *channel)
{
    struct rpc *rpc = CONTAINER_OF(channel, struct rpc, channel);
    map_free(&rpc->streams_by_id);
    free(rpc);
}

struct rpc *rpc_open(uv_loop_t *loop, struct connection connection, enum rpc_side side,
                     const struct rpc_handlers *handlers, void *context)
{
    static const struct channel_handlers channel_handlers = {
        .received = on_received, .broken = on_broken, .released = on_released};
    struct rpc *rpc = MEMORY_NEW(struct rpc);
    *rpc = (struct rpc){.handlers = handlers, .context = context, .next_id = side};
    list_init(&rpc->streams);
    channel_open(&rpc->channel, loop, connection.fd, &channel_handlers);
    rpc->channel.tls = connection.tls;
    channel_set_timeout(&rpc->channel,
                        side == RPC_CONNECTED ? ANSWER_TIMEOUT_MS : GREETING_TIMEOUT_MS);
    buffer_append_slice(&rpc->channel.input, connection.preface);
    return rpc;
}

void rpc_greet(struct rpc *rpc, const struct frame_hello *hello)
{
    frame_write_hello(&rpc->channel.output, hello);
    flush(rpc);
}

struct rpc_stream *rpc_call(struct rpc *rpc, const char *method, struct slice params,
                            const struct rpc_stream_handlers *handlers, void *context)
{
    while (map_get(&rpc->streams_by_id, key_of(&rpc->next_id))) /* the numbers have wrapped */
        rpc->next_id += 2;
    struct rpc_stream *stream = add_stream(rpc, rpc->next_id);
    rpc->next_id += 2;
    rpc_listen(stream, handlers ? handlers : &no_handlers, context);
    frame_write_call(&rpc->channel.output, stream->id, method, params);
    flush(rpc);
    return stream;
}

void rpc_grant(struct rpc_stream *stream, size_t bytes)
{
    stream->credit += (int64_t)bytes;
    frame_write_credit(&stream->rpc->channel.output, stream->id, bytes);
    flush(stream->rpc);
}

static void finish(struct rpc_stream *stream)
{
    flush(stream->rpc);
    drop_stream(stream);
}

void rpc_cancel(struct rpc_stream *stream)
{
    frame_write(&stream->rpc->channel.output, FRAME_CANCEL, stream->id, (struct slice){0});
    finish(stream);
}

void rpc_listen(struct rpc_stream *stream, const struct rpc_stream_handlers *handlers,
                void *context)
{
    stream->handlers = handlers;
    stream->context = context;
}

bool rpc_has_credit(const struct rpc_stream *stream)
{
    return stream->credit > 0;
}

void rpc_send(struct rpc_stream *stream, struct slice item)
{
    assert(rpc_has_credit(stream) && item.size);
    stream->credit -= (int64_t)item.size;
    frame_write(&stream->rpc->channel.output, FRAME_ITEM, stream->id, item);
    flush(stream->rpc);
}

void rpc_reply(struct rpc_stream *stream, struct slice result)
{
    frame_write(&stream->rpc->channel.output, FRAME_END, stream->id, result);
    finish(stream);
}

void rpc_fail(struct rpc_stream *stream, const struct error *error)
{
    frame_write_fail(&stream->rpc->channel.output, stream->id, error);
    finish(stream);
}

void rpc_fail_unknown(struct rpc_stream *stream, struct slice method)
{
    struct error error;
    error_set(&error, ERROR_NOT_FOUND,
              "the other side has no method '%s'; it may be an older release", TEXT_SHOWN(method));
    rpc_fail(stream, &error);
}

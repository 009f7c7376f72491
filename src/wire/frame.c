#include "wire/frame.h"

#include <assert.h>
#include <inttypes.h>

#include "base/bytes.h"

enum frame_status frame_read(struct slice *input, size_t limit, struct frame *frame)
{
    if (input->size < FRAME_HEADER_BYTES)
        return FRAME_PARTIAL;
    size_t size = bytes_load(input->data, 4);
    uint64_t type = bytes_load(input->data + 4, 1);
    if (size > limit || type < FRAME_HELLO || type > FRAME_CANCEL)
        return FRAME_BAD;
    if (input->size - FRAME_HEADER_BYTES < size)
        return FRAME_PARTIAL;
    struct slice payload = {input->data + FRAME_HEADER_BYTES, size};
    if (!msgpack_take(&payload, &frame->payload) || payload.size)
        return FRAME_BAD;
    frame->type = (enum frame_type)type;
    frame->stream = (uint32_t)bytes_load(input->data + 5, 4);
    *input = slice_skip(*input, FRAME_HEADER_BYTES + size);
    return FRAME_COMPLETE;
}

static size_t begin(struct buffer *out, enum frame_type type, uint32_t stream)
{
    char *header = buffer_reserve(out, FRAME_HEADER_BYTES);
    bytes_store(header + 4, 1, type);
    bytes_store(header + 5, 4, stream);
    out->size += FRAME_HEADER_BYTES;
    return out->size;
}

static void finish(struct buffer *out, size_t start)
{
    assert(out->size - start <= FRAME_MAX_PAYLOAD_BYTES);
    bytes_store(out->data + start - FRAME_HEADER_BYTES, 4, out->size - start);
}

static void put_or_nil(struct buffer *out, struct slice value)
{
    if (value.size)
        buffer_append_slice(out, value);
    else
        msgpack_put_nil(out);
}

void frame_write(struct buffer *out, enum frame_type type, uint32_t stream, struct slice payload)
{
    size_t start = begin(out, type, stream);
    put_or_nil(out, payload);
    finish(out, start);
}

void frame_write_hello(struct buffer *out, const struct frame_hello *hello)
{
    size_t start = begin(out, FRAME_HELLO, 0);
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "version"), FRAME_VERSION);
    msgpack_put_text(msgpack_field(map, "release"), TUTTI_VERSION);
    msgpack_put_text(msgpack_field(map, "role"), hello->role);
    msgpack_put_text(msgpack_field(map, "name"), hello->name);
    msgpack_put_text(msgpack_field(map, "token"), hello->token);
    msgpack_put_text(msgpack_field(map, "leader"), hello->leader);
    finish(out, start);
}

void frame_write_call(struct buffer *out, uint32_t stream, const char *method, struct slice params)
{
    size_t start = begin(out, FRAME_CALL, stream);
    struct msgpack_open pair = msgpack_begin_array(out);
    msgpack_put_text(msgpack_item(pair), method);
    put_or_nil(msgpack_item(pair), params);
    finish(out, start);
}

struct frame_message frame_begin_message(struct buffer *out, const char *method)
{
    size_t start = begin(out, FRAME_CALL, 0);
    msgpack_put_array(out, 2);
    msgpack_put_text(out, method);
    return (struct frame_message){msgpack_begin_map(out), start};
}

size_t frame_end_message(struct frame_message message)
{
    finish(message.map.out, message.start);
    return message.map.out->size - message.map.start;
}

void frame_write_fail(struct buffer *out, uint32_t stream, const struct error *error)
{
    size_t start = begin(out, FRAME_FAIL, stream);
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "code"), error->code);
    msgpack_put_text(msgpack_field(map, "message"), error->message);
    finish(out, start);
}

void frame_write_credit(struct buffer *out, uint32_t stream, size_t bytes)
{
    size_t start = begin(out, FRAME_CREDIT, stream);
    msgpack_put_int(out, (int64_t)bytes);
    finish(out, start);
}

bool frame_read_call(struct slice payload, struct slice *method, struct slice *params)
{
    struct slice items = msgpack_items(payload);
    struct slice name;
    if (!msgpack_take(&items, &name) || !msgpack_take(&items, params))
        return false;
    *method = msgpack_bytes(name);
    return method->size > 0;
}

bool frame_read_fail(struct slice payload, struct error *error)
{
    int64_t code = msgpack_get_int(payload, "code", ERROR_FAILED);
    struct slice message = msgpack_get_bytes(payload, "message");
    bool known = code >= ERROR_FAILED && code <= ERROR_UNAVAILABLE;
    return error_set(error, known ? (enum error_code)code : ERROR_FAILED, "%.*s",
                     SLICE_ARGS(message));
}

bool frame_check_hello(const struct frame *frame, struct error *error)
{
    if (frame->type == FRAME_FAIL)
        return frame_read_fail(frame->payload, error);
    if (frame->type != FRAME_HELLO)
        return error_set(error, ERROR_FAILED, "the peer did not open with a greeting");
    int64_t version = msgpack_get_int(frame->payload, "version", 0);
    if (version < 1 || version < FRAME_VERSION - 1 || version > FRAME_VERSION + 1)
        return error_set(error, ERROR_FAILED,
                         "RPC versions %" PRId64
                         " and %d are too far apart; upgrade the older side one release at a time",
                         version, FRAME_VERSION);
    return true;
}

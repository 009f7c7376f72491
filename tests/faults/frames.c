#include "frames.h"

#include "wire/frame.h"
#include "wire/msgpack.h"
#include "wire/msgpack_json.h"

enum {
    MOST_SHOWN_BYTES = 300,
    REPEAT_STREAMS = 1 << 30, /* the caller has no stream so high, and so ignores the answer */
};

/* Not agent.register, which says how things stand and is sent once on a connection. */
static bool may_repeat(struct slice method)
{
    return slice_starts_with(method, "member.") || slice_is(method, "broker.lead") ||
           slice_is(method, "jobs.submit") || slice_is(method, "jobs.cancel");
}

/* Beats, values and empty answers would bury the rest. */
static void tell(const struct frame *frame, struct slice method, const struct node *from,
                 const struct node *to)
{
    if (slice_is(method, "ping") || slice_starts_with(method, "values.") ||
        frame->type == FRAME_CREDIT || msgpack_is(frame->payload, MSGPACK_NIL))
        return;
    struct buffer json = {0};
    msgpack_to_json(&json, frame->payload);
    SAY(from, "-> %s %.*s", to->name, MOST_SHOWN_BYTES, buffer_text(&json));
    buffer_free(&json);
}

void frames_pass(struct buffer *written, struct buffer *wire, const struct node *from,
                 const struct node *to, int repeat_percent)
{
    struct slice rest = buffer_slice(written);
    for (struct frame frame;
         frame_read(&rest, FRAME_MAX_PAYLOAD_BYTES, &frame) == FRAME_COMPLETE;) {
        struct slice method = {0}, params;
        if (frame.type == FRAME_CALL)
            frame_read_call(frame.payload, &method, &params);
        if (world.is_shown)
            tell(&frame, method, from, to);
        frame_write(wire, frame.type, frame.stream, frame.payload);
        if (may_repeat(method) && chance(repeat_percent)) {
            SAY(from, "-> %s THE SAME AGAIN", to->name);
            world.tallies[TALLY_REPEATS]++;
            frame_write(wire, frame.type, frame.stream + REPEAT_STREAMS, frame.payload);
        }
    }
    buffer_consume(written, written->size - rest.size);
}

/* MessagePack, frames, and two ends of a connection on one loop. */
#include "unit.h"

#include "base/memory.h"
#include "net/rpc.h"
#include "wire/msgpack.h"
#include "wire/msgpack_json.h"

UNIT_TEST(integers_survive_at_every_width)
{
    static const int64_t edges[] = {
        0, -32, -33, 127, 128, INT16_MIN, 32768, INT32_MIN, INT64_C(1) << 31, INT64_MIN, INT64_MAX};
    for (size_t i = 0; i < COUNT_OF(edges); i++) {
        struct buffer out = {0};
        msgpack_put_int(&out, edges[i]);
        assert_true(msgpack_int(buffer_slice(&out), 7) == edges[i]);
        assert_int_equal(msgpack_int((struct slice){out.data, out.size - 1}, 7), 7);
        buffer_free(&out);
    }
}

UNIT_TEST(json_crosses_the_bridge_and_back)
{
    const char *json = "{\"a\": [1, -2.5, true, null], \"b\": {\"é\": \"\\\"\\n\"}}";
    struct buffer packed = {0}, again = {0};
    struct error error;
    assert_true(msgpack_from_json(&packed, slice_of(json), &error));
    msgpack_to_json(&again, buffer_slice(&packed));
    assert_string_equal(buffer_text(&again), json);
    again.size = 0;
    msgpack_to_json(&again, SLICE("\xa2x\xff"));
    assert_string_equal(buffer_text(&again), "\"x\xEF\xBF\xBD\"");
    assert_false(msgpack_from_json(&packed, SLICE("{\"a\":1,\"a\":2}"), &error));
    buffer_free(&packed);
    buffer_free(&again);
}

UNIT_TEST(a_frame_is_judged_by_its_header_before_its_payload_comes)
{
    struct frame frame;
    struct slice huge = SLICE("\x00\x90\x00\x00\x02\x00\x00\x00\x01");
    struct slice lying = SLICE("\x00\x00\x00\x05\x02\x00\x00\x00\x01\xdd\xff\xff\xff\xff");
    struct slice cut = SLICE("\x00\x00\x00\x05\x02\x00\x00\x00\x01\xdd");
    assert_int_equal(frame_read(&huge, FRAME_MAX_PAYLOAD_BYTES, &frame), FRAME_BAD);
    assert_int_equal(frame_read(&lying, FRAME_MAX_PAYLOAD_BYTES, &frame), FRAME_BAD);
    assert_int_equal(frame_read(&cut, FRAME_MAX_PAYLOAD_BYTES, &frame), FRAME_PARTIAL);
}

UNIT_TEST(another_version_is_refused_by_name)
{
    struct error error;
    assert_false(
        frame_check_hello(&(struct frame){FRAME_HELLO, 0, SLICE("\x81\xa7version\x09")}, &error));
    assert_contains(error.message, "versions 9 and 1");
}

enum {
    ITEM_BYTES = 100000
};

struct pair {
    uv_loop_t loop;
    struct rpc *caller, *callee;
    struct rpc_stream *serving;
    size_t sent, received, replies;
    bool abandoned;
    struct error error;
};

static bool accept_greeting(void *context, struct slice hello, struct error *error)
{
    (void)context, (void)hello, (void)error;
    return true;
}

static void flood(void *context, size_t granted)
{
    (void)granted;
    static const char bytes[ITEM_BYTES];
    struct pair *pair = context;
    struct buffer item = {0};
    msgpack_put_binary(&item, (struct slice){bytes, sizeof(bytes)});
    for (; rpc_has_credit(pair->serving); pair->sent++)
        rpc_send(pair->serving, buffer_slice(&item));
    buffer_free(&item);
}

static void note_abandoned(void *context, struct slice result, const struct error *error)
{
    (void)result;
    ((struct pair *)context)->abandoned = error != NULL;
}

static void serve(void *context, struct rpc_stream *stream, struct slice method,
                  struct slice params)
{
    static const struct rpc_stream_handlers handlers = {.granted = flood, .ended = note_abandoned};
    struct pair *pair = context;
    if (slice_is(method, "flood")) {
        rpc_listen(pair->serving = stream, &handlers, pair);
        flood(pair, 0);
    } else {
        rpc_reply(stream, params);
    }
}

static void ignore_close(void *context, const struct error *why)
{
    (void)context, (void)why;
}

static void count_item(void *context, struct slice item)
{
    ((struct pair *)context)->received += item.size;
}

static void note_end(void *context, struct slice result, const struct error *error)
{
    struct pair *pair = context;
    if (error)
        pair->error = *error;
    else
        pair->replies += (size_t)msgpack_int(result, 0);
}

static const struct rpc_stream_handlers calling = {count_item, NULL, note_end};

static void settle(struct pair *pair)
{
    for (int turn = 0; turn < 2000; turn++)
        uv_run(&pair->loop, UV_RUN_NOWAIT);
}

static void connect_pair(struct pair *pair)
{
    static const struct rpc_handlers handlers = {accept_greeting, serve, ignore_close};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    uv_loop_init(&pair->loop);
    pair->caller =
        rpc_open(&pair->loop, (struct connection){ends[0]}, RPC_CONNECTED, &handlers, pair);
    pair->callee =
        rpc_open(&pair->loop, (struct connection){ends[1]}, RPC_ACCEPTED, &handlers, pair);
    rpc_greet(pair->caller, &(struct frame_hello){"client"});
    rpc_greet(pair->callee, &(struct frame_hello){"broker"});
}

/* The caller's end closes by itself when it sees the other go. */
static void hang_up(struct pair *pair)
{
    rpc_close(pair->callee, "done");
    uv_run(&pair->loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&pair->loop), 0);
}

UNIT_TEST(a_stream_without_credit_waits_and_holds_up_no_other)
{
    struct pair pair = {0};
    connect_pair(&pair);
    struct rpc_stream *stream = rpc_call(pair.caller, "flood", (struct slice){0}, &calling, &pair);
    settle(&pair);
    size_t window = FRAME_WINDOW_BYTES / ITEM_BYTES + 1;
    assert_int_equal(pair.sent, window);

    rpc_call(pair.caller, "echo", SLICE("\x05"), &calling, &pair);
    rpc_call(pair.callee, "echo", SLICE("\x02"), &calling, &pair);
    settle(&pair);
    assert_int_equal(pair.replies, 7);
    assert_int_equal(pair.sent, window);

    rpc_grant(stream, pair.received);
    settle(&pair);
    assert_int_equal(pair.sent, 2 * window);
    rpc_cancel(stream);
    settle(&pair);
    assert_true(pair.abandoned);
    hang_up(&pair);
}

UNIT_TEST(a_lost_connection_ends_its_streams_on_both_sides)
{
    struct pair pair = {0};
    connect_pair(&pair);
    rpc_call(pair.caller, "flood", (struct slice){0}, &calling, &pair);
    settle(&pair);
    hang_up(&pair);
    assert_true(pair.abandoned);
    assert_int_equal(pair.error.code, ERROR_UNAVAILABLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_survive_at_every_width),
        cmocka_unit_test(json_crosses_the_bridge_and_back),
        cmocka_unit_test(a_frame_is_judged_by_its_header_before_its_payload_comes),
        cmocka_unit_test(another_version_is_refused_by_name),
        cmocka_unit_test(a_stream_without_credit_waits_and_holds_up_no_other),
        cmocka_unit_test(a_lost_connection_ends_its_streams_on_both_sides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "unit.h"

#include <sys/socket.h>

#include "net/feed.h"
#include "os/clock.h"
#include "wire/msgpack.h"

/* The two ends have different schemas, in which the same names have different ids. */
struct line {
    uv_loop_t loop;
    struct rpc *sender, *receiver;
    struct schema *ours, *theirs;
    struct feed feed;
    struct feed_reader reader;
    struct buffer heard;
    size_t calls, last_bytes, resets, replays, readings;
    int64_t answered_at_ms;
};

static void take(void *context, const struct reading *readings, size_t count)
{
    struct line *line = context;
    line->readings += count;
    for (const struct reading *reading = readings; reading < readings + count; reading++) {
        struct value value = reading->value;
        buffer_printf(&line->heard,
                      "%s@%s=", schema_resource(line->theirs, reading->resource)->name,
                      reading->part ? reading->part : "");
        if (value.type == VALUE_NUMERIC)
            buffer_printf(&line->heard, "%.12g", value.number);
        else if (value.type == VALUE_BOOLEAN)
            buffer_append_text(&line->heard, value.boolean ? "true" : "false");
        else
            buffer_append_text(&line->heard, value.type ? value.string : "-");
        buffer_append_text(&line->heard, reading->stale_since_ms ? "(stale) " : " ");
    }
}

static void serve(void *context, struct rpc_stream *stream, struct slice method,
                  struct slice params)
{
    struct line *line = context;
    assert_true(slice_is(method, FEED_METHOD));
    line->calls++;
    line->last_bytes = params.size;
    line->resets += msgpack_get_flag(params, "reset");
    feed_reader_read(&line->reader, params, line->theirs, (struct reading_sink){take, line});
    rpc_reply(stream, (struct slice){0});
}

static bool accept_greeting(void *context, struct slice hello, struct error *error)
{
    (void)context, (void)hello, (void)error;
    return true;
}

static void on_closed(void *context, const struct error *why)
{
    (void)why;
    feed_attach(&((struct line *)context)->feed, NULL);
}

static void replay(void *context)
{
    ((struct line *)context)->replays++;
}

static void on_answered(void *context, int64_t sent_at_ms)
{
    ((struct line *)context)->answered_at_ms = sent_at_ms;
}

static struct schema *schema_with(const char *first, const char *second)
{
    struct schema *schema = schema_create();
    struct error error;
    assert_true(schema_declare(schema, &(struct resource){first, VALUE_NUMERIC}, &error));
    assert_true(schema_declare(schema, &(struct resource){second, VALUE_NUMERIC}, &error));
    return schema;
}

static int set_up(void **state)
{
    static const struct rpc_handlers handlers = {accept_greeting, serve, on_closed};
    struct line *line = *state = MEMORY_NEW(struct line);
    line->ours = schema_with("only_ours", "licences");
    line->theirs = schema_with("licences", "only_theirs");
    line->feed = (struct feed){line->ours, replay, line};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) | uv_loop_init(&line->loop), 0);
    line->sender =
        rpc_open(&line->loop, (struct connection){ends[0]}, RPC_CONNECTED, &handlers, line);
    line->receiver =
        rpc_open(&line->loop, (struct connection){ends[1]}, RPC_ACCEPTED, &handlers, line);
    rpc_greet(line->sender, &(struct frame_hello){"agent"});
    rpc_greet(line->receiver, &(struct frame_hello){"broker"});
    return 0;
}

static int tear_down(void **state)
{
    struct line *line = *state;
    rpc_close(line->receiver, "done");
    uv_run(&line->loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&line->loop), 0);
    feed_reader_free(&line->reader);
    schema_destroy(line->ours);
    schema_destroy(line->theirs);
    buffer_free(&line->heard);
    free(line);
    return 0;
}

static void assert_next_call(struct line *line, const char *expected)
{
    line->heard.size = 0;
    for (size_t before = line->calls; line->calls == before;)
        uv_run(&line->loop, UV_RUN_ONCE);
    assert_string_equal(buffer_text(&line->heard), expected);
}

static void attach_paced(struct line *line)
{
    feed_pace(&line->feed, &(struct feed_pacing){&line->loop, on_answered, line});
    feed_attach(&line->feed, line->sender);
    assert_next_call(line, "");
}

static void give(struct line *line, const char *part, const char *name, struct value value)
{
    feed_take(&line->feed, &(struct reading){part, schema_find(line->ours, slice_of(name)), value},
              1);
}

static void names_go_once_and_again_after_a_reset(void **state)
{
    struct line *line = *state;
    for (int connection = 0; connection < 2; connection++) {
        attach_paced(line);
        for (int round = 0; round < 2; round++) {
            struct reading readings[] = {
                {connection ? "npu1" : "npu0", schema_find(line->ours, SLICE("only_ours")),
                 value_number(1)},
                {"gpu0", schema_find(line->ours, SLICE("licences")), value_number(-2)},
                {"gpu0", schema_builtin(line->ours, "gpu_energy"), value_number(5e9 + 0.5)},
                {"gpu0", schema_builtin(line->ours, "gpu_healthy"), value_boolean(false), 1},
                {NULL, schema_builtin(line->ours, "status"), value_string("ok")},
                {NULL, schema_builtin(line->ours, "mem"), value_unknown()},
            };
            feed_take(&line->feed, readings, COUNT_OF(readings));
            assert_next_call(line, "licences@gpu0=-2 gpu_energy@gpu0=5000000000.5 "
                                   "gpu_healthy@gpu0=false(stale) status@=ok mem@=- ");
        }
        assert_in_range(line->last_bytes, 40, 60);
    }
}

static void routine_readings_wait_for_an_urgent_one_and_silence_is_filled(void **state)
{
    struct line *line = *state;
    attach_paced(line);
    give(line, NULL, "mem", value_number(1));
    give(line, NULL, "ut", value_number(0.5));
    give(line, NULL, "licences", value_number(3));
    assert_next_call(line, "mem@=1 ut@=0.5 licences@=3 ");
    give(line, NULL, "mem", value_number(2));
    assert_next_call(line, "mem@=2 ");
    int64_t before_ms = clock_steady_ms();
    assert_next_call(line, "");
    int64_t after_ms = clock_steady_ms();
    while (line->answered_at_ms <= before_ms)
        uv_run(&line->loop, UV_RUN_ONCE);
    assert_true(line->answered_at_ms <= after_ms);
}

static void parts_beyond_the_numbered_ones_are_spelt_out(void **state)
{
    struct line *line = *state;
    attach_paced(line);
    char part[16];
    for (int i = 0; i < 2 * (FEED_MAX_NAMES + 10); i++) {
        snprintf(part, sizeof(part), "npu%d", i % (FEED_MAX_NAMES + 10));
        give(line, part, "licences", value_number(i));
    }
    while (line->readings < 2 * (size_t)(FEED_MAX_NAMES + 10))
        uv_run(&line->loop, UV_RUN_ONCE);
    assert_contains(buffer_text(&line->heard), "npu4095=8201 licences@npu4096=8202 ");
    assert_int_equal(line->reader.parts.count, FEED_MAX_NAMES);
}

static void a_feed_that_falls_behind_drops_readings_and_starts_again(void **state)
{
    struct line *line = *state;
    feed_attach(&line->feed, line->sender);
    for (int i = 0; i < 100000; i++)
        give(line, NULL, "mem", value_number(1));
    while (line->resets < 2)
        uv_run(&line->loop, UV_RUN_ONCE);
    assert_in_range(line->calls, 2, 2000);
    assert_int_equal(line->replays, 2);
}

static void unfit_names_numbers_and_values_harm_no_others(void **state)
{
    static const char filler[FEED_MAX_NAME_BYTES + 1];
    struct line *line = *state;
    struct buffer params = {0};
    msgpack_put_array(msgpack_field(msgpack_begin_map(&params), "readings"), 24);
    msgpack_put_string(&params, (struct slice){filler, sizeof(filler)});
    buffer_append_slice(&params, SLICE("\xa6status\xa1x"
                                       "\x00\x00\xa1x"         /* that part again */
                                       "\x07\x00\xa1x"         /* one without a name */
                                       "\xc0\xff\xa1x"         /* resource -1 */
                                       "\xc0\x00\xa1\xff"      /* not UTF-8 */
                                       "\xc0\x00\x91\x91\x01"  /* not a value */
                                       "\xc0\x00\x92\xa1x\xff" /* not an age */
                                       "\xa3npu\x00\xa2ok"));
    feed_reader_read(&line->reader, buffer_slice(&params), line->theirs,
                     (struct reading_sink){take, line});
    assert_string_equal(buffer_text(&line->heard), "status@=- status@=- status@=- status@npu=ok ");
    buffer_free(&params);
}

#define LINE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LINE_TEST(names_go_once_and_again_after_a_reset),
        LINE_TEST(routine_readings_wait_for_an_urgent_one_and_silence_is_filled),
        LINE_TEST(parts_beyond_the_numbered_ones_are_spelt_out),
        LINE_TEST(a_feed_that_falls_behind_drops_readings_and_starts_again),
        LINE_TEST(unfit_names_numbers_and_values_harm_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

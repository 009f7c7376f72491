/* A growing file is polled, quickly after output and more slowly in silence. Unlike inotify this
 * has no per-user limit to run into, and a member's end, which decides a short job's latency, is
 * never polled for. */
#include "agent/tail.h"

#include <errno.h>

#include "exec/member_log.h"
#include "net/ticker.h"
#include "wire/output.h"

enum {
    QUICKEST_POLL_MS = 2,
    SLOWEST_POLL_MS = 64,
};

struct tail {
    struct tails *tails;
    struct list link;
    struct rpc_stream *stream;
    struct log_reader log;
    bool follow;
    struct ticker *poll;
    int64_t poll_ms;
};

static void destroy(struct tail *tail)
{
    log_reader_close(&tail->log);
    ticker_destroy(tail->poll);
    list_remove(&tail->link);
    free(tail);
}

/* Empties `records`. */
static void send_records(struct tail *tail, struct buffer *records)
{
    struct buffer item = {0};
    msgpack_put_binary(&item, buffer_slice(records));
    rpc_send(tail->stream, buffer_slice(&item));
    buffer_free(&item);
    records->size = 0;
    tail->poll_ms = QUICKEST_POLL_MS;
}

/* The log of a member that is known is missing only until its shim has made it. */
static void finish(struct tail *tail)
{
    if (!tail->log.is_open && !supervisor_knows(tail->tails->supervisor, tail->log.id)) {
        struct buffer gap = {0};
        output_append_gap(&gap, tail->log.offset,
                          SLICE("tutti: the member's host no longer has its output; "
                                "execution.logs says how long that is kept\n"));
        send_records(tail, &gap);
        buffer_free(&gap);
    }
    rpc_reply(tail->stream, (struct slice){0});
    destroy(tail);
}

static void pump(void *context)
{
    struct tail *tail = context;
    struct buffer records = {0};
    struct error error;
    bool ok = true;
    while (rpc_has_credit(tail->stream) &&
           (ok = log_reader_read(&tail->log, &records) || errno == ENOENT ||
                 error_system(&error, "cannot read the job's output")) &&
           records.size)
        send_records(tail, &records);
    buffer_free(&records);
    if (!ok) {
        rpc_fail(tail->stream, &error);
        destroy(tail);
    } else if (!rpc_has_credit(tail->stream)) {
        return; /* until more comes */
    } else if (tail->follow && supervisor_is_running(tail->tails->supervisor, tail->log.id)) {
        ticker_once(tail->poll, tail->poll_ms);
        tail->poll_ms *= tail->poll_ms < SLOWEST_POLL_MS ? 2 : 1;
    } else {
        finish(tail);
    }
}

static void on_granted(void *context, size_t bytes)
{
    (void)bytes;
    pump(context);
}

static void on_ended(void *context, struct slice result, const struct error *error)
{
    (void)result;
    (void)error;
    destroy(context);
}

void tails_init(struct tails *tails, uv_loop_t *loop, const char *state_dir,
                const struct supervisor *supervisor)
{
    *tails = (struct tails){loop, state_dir, supervisor};
    list_init(&tails->open);
}

void tails_open(struct tails *tails, struct rpc_stream *stream, struct slice params)
{
    static const struct rpc_stream_handlers handlers = {.granted = on_granted, .ended = on_ended};
    int64_t offset = msgpack_get_int(params, "offset", 0);
    struct tail *tail = MEMORY_NEW(struct tail);
    *tail = (struct tail){
        .tails = tails,
        .stream = stream,
        .log = {tails->state_dir, member_id_decode(params), offset > 0 ? offset : 0},
        .follow = msgpack_get_flag(params, "follow"),
        .poll = ticker_create(tails->loop, pump, tail),
        .poll_ms = QUICKEST_POLL_MS,
    };
    list_append(&tails->open, &tail->link);
    rpc_listen(stream, &handlers, tail);
    pump(tail);
}

void tails_wake(struct tails *tails, struct member_id id)
{
    LIST_EACH (struct tail, tail, &tails->open, link) {
        if (slice_equal(member_id_key(&tail->log.id), member_id_key(&id)))
            pump(tail);
    }
}

void tails_hurry(struct tails *tails, struct member_id id)
{
    LIST_EACH (struct tail, tail, &tails->open, link) {
        if (slice_equal(member_id_key(&tail->log.id), member_id_key(&id)))
            ticker_once(tail->poll, tail->poll_ms = QUICKEST_POLL_MS);
    }
}

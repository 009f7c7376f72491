/* A growing file is polled, quickly after output and more slowly in silence. Unlike inotify this
 * has no per-user limit to run into, and a member's end, which decides a short job's latency, is
 * never polled for. */
#include "agent/tail.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "exec/shim.h"
#include "net/ticker.h"
#include "wire/output.h"

enum {
    ITEM_BYTES = 4 * OUTPUT_MAX_RECORD_BYTES,
    QUICKEST_POLL_MS = 2,
    SLOWEST_POLL_MS = 64,
};

struct tail {
    struct tails *tails;
    struct list link;
    struct rpc_stream *stream;
    struct member_id id;
    bool follow;
    int fd; /* -1 until the shim has made the file */
    int64_t offset;
    struct ticker *poll;
    int64_t poll_ms;
};

static void destroy(struct tail *tail)
{
    if (tail->fd >= 0)
        close(tail->fd);
    ticker_destroy(tail->poll);
    list_remove(&tail->link);
    free(tail);
}

/* The size of the whole records that it read into `bytes`, or -1. */
static ssize_t read_records(struct tail *tail, char *bytes)
{
    if (tail->fd < 0) {
        char *path = shim_path(tail->tails->state_dir, tail->id, SHIM_LOG);
        tail->fd = open(path, O_RDONLY | O_CLOEXEC);
        free(path);
        if (tail->fd < 0)
            return errno == ENOENT ? 0 : -1;
    }
    ssize_t got = pread(tail->fd, bytes, ITEM_BYTES, tail->offset);
    struct slice rest = {bytes, got > 0 ? (size_t)got : 0};
    for (struct output_record record; output_read(&rest, &record);)
        ;
    return got - (ssize_t)rest.size;
}

static void pump(void *context)
{
    struct tail *tail = context;
    char bytes[ITEM_BYTES];
    ssize_t size = 1;
    while (rpc_has_credit(tail->stream) && (size = read_records(tail, bytes)) > 0) {
        struct buffer item = {0};
        msgpack_put_binary(&item, (struct slice){bytes, (size_t)size});
        rpc_send(tail->stream, buffer_slice(&item));
        buffer_free(&item);
        tail->offset += size;
        tail->poll_ms = QUICKEST_POLL_MS;
    }
    if (size > 0)
        return; /* until more credit comes */
    if (size < 0) {
        struct error error;
        error_system(&error, "cannot read the job's output");
        rpc_fail(tail->stream, &error);
        destroy(tail);
    } else if (tail->follow && supervisor_is_running(tail->tails->supervisor, tail->id)) {
        ticker_once(tail->poll, tail->poll_ms);
        tail->poll_ms *= tail->poll_ms < SLOWEST_POLL_MS ? 2 : 1;
    } else {
        rpc_reply(tail->stream, (struct slice){0});
        destroy(tail);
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
    struct tail *tail = MEMORY_NEW(struct tail);
    *tail = (struct tail){
        .tails = tails,
        .stream = stream,
        .id = member_id_decode(params),
        .follow = msgpack_get_flag(params, "follow"),
        .fd = -1,
        .offset = msgpack_get_int(params, "offset", 0),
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
        if (slice_equal(member_id_key(&tail->id), member_id_key(&id)))
            pump(tail);
    }
}

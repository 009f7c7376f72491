#include "agent/visits.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "exec/hatch.h"
#include "net/ticker.h"
#include "net/watch.h"
#include "wire/output.h"

enum {
    REDIAL_MS = 10, /* until the shim listens, which is after the prolog */
    MAX_ANSWER_BYTES = 4096,
};

struct visit {
    struct visits *visits;
    struct list link;
    struct rpc_stream *stream;
    struct member_id id;
    struct buffer request;
    struct ticker *redial;
    struct watch *hatch; /* NULL before it is reached, and after it has answered */
    struct buffer answer;
    bool is_exec;
    struct streams streams;
    struct watch *outputs[3]; /* by stream; they borrow the descriptors */
};

static void unwatch(struct visit *visit, int stream)
{
    if (visit->outputs[stream])
        watch_release(visit->outputs[stream]);
    visit->outputs[stream] = NULL;
}

static void destroy(struct visit *visit)
{
    unwatch(visit, STDOUT_FILENO);
    unwatch(visit, STDERR_FILENO);
    if (visit->is_exec)
        streams_close(&visit->streams);
    watch_destroy(visit->hatch);
    ticker_destroy(visit->redial);
    buffer_free(&visit->answer);
    buffer_free(&visit->request);
    list_remove(&visit->link);
    free(visit);
}

static void fail(struct visit *visit, const struct error *error)
{
    rpc_fail(visit->stream, error);
    destroy(visit);
}

static void fail_as_ended(struct visit *visit)
{
    struct error error;
    error_set(&error, ERROR_NOT_FOUND, "rank %" PRId64 " of job %" PRId64 " has ended",
              visit->id.rank, visit->id.job);
    fail(visit, &error);
}

/* False when there was nothing to send. */
static bool send_output(struct visit *visit, int stream)
{
    char record[OUTPUT_HEADER_BYTES + OUTPUT_MAX_RECORD_BYTES];
    ssize_t size = visit->outputs[stream] ? streams_read(&visit->streams, stream, record) : 0;
    if (size < 0)
        unwatch(visit, stream);
    if (size <= 0)
        return false;
    struct buffer item = {0};
    msgpack_put_binary(&item, (struct slice){record, OUTPUT_HEADER_BYTES + (size_t)size});
    rpc_send(visit->stream, buffer_slice(&item));
    buffer_free(&item);
    return true;
}

/* The answer waits for the output that came before it. */
static void pump(struct visit *visit)
{
    bool any = true;
    while (any && rpc_has_credit(visit->stream)) {
        any = send_output(visit, STDOUT_FILENO);
        any |= rpc_has_credit(visit->stream) && send_output(visit, STDERR_FILENO);
    }
    if (!any && visit->answer.size && !visit->hatch) {
        rpc_reply(visit->stream, buffer_slice(&visit->answer));
        destroy(visit);
        return;
    }
    for (int stream = 1; stream <= 2; stream++) {
        if (visit->outputs[stream])
            watch_set(visit->outputs[stream], any ? 0 : UV_READABLE);
    }
}

static void on_output(void *context, int events)
{
    (void)events;
    pump(context);
}

/* A shim writes its answer in one piece. */
static void on_answer(void *context, int events)
{
    (void)events;
    struct visit *visit = context;
    ssize_t got = read(watch_fd(visit->hatch), buffer_reserve(&visit->answer, MAX_ANSWER_BYTES),
                       MAX_ANSWER_BYTES);
    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0) {
        fail_as_ended(visit);
        return;
    }
    visit->answer.size = (size_t)got;
    watch_destroy(visit->hatch);
    visit->hatch = NULL;
    if (!visit->is_exec)
        tails_hurry(visit->visits->tails, visit->id); /* for the echo */
    pump(visit);
}

static void dial(void *context)
{
    struct visit *visit = context;
    const struct tails *tails = visit->visits->tails;
    if (!supervisor_is_running(tails->supervisor, visit->id)) {
        fail_as_ended(visit);
        return;
    }
    struct error error;
    int fd = hatch_call(tails->state_dir, visit->id, buffer_slice(&visit->request),
                        visit->is_exec ? visit->streams.theirs : NULL, &error);
    if (fd < 0 && error.code == ERROR_UNAVAILABLE) {
        supervisor_knock(tails->supervisor, visit->id);
        ticker_once(visit->redial, REDIAL_MS);
    } else if (fd < 0) {
        fail(visit, &error);
    } else {
        visit->hatch = watch_create(tails->loop, fd, on_answer, visit);
        watch_set(visit->hatch, UV_READABLE);
        if (visit->is_exec)
            streams_close_theirs(&visit->streams);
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

/* NULL if it has refused the call. */
static struct visit *begin(struct visits *visits, struct rpc_stream *stream, struct slice params)
{
    static const struct rpc_stream_handlers handlers = {.granted = on_granted, .ended = on_ended};
    size_t count = 0;
    struct member_id id = member_id_decode(params);
    LIST_EACH (struct visit, other, &visits->open, link)
        count += slice_equal(member_id_key(&other->id), member_id_key(&id));
    if (count > 2 * HATCH_MAX_VISITORS) {
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "the member has too many calls open; try again");
        rpc_fail(stream, &error);
        return NULL;
    }
    struct visit *visit = MEMORY_NEW(struct visit);
    *visit = (struct visit){visits, .stream = stream, .id = id,
                            .redial = ticker_create(visits->tails->loop, dial, visit)};
    buffer_append_slice(&visit->request, params);
    list_append(&visits->open, &visit->link);
    rpc_listen(stream, &handlers, visit);
    return visit;
}

void visits_init(struct visits *visits, struct tails *tails)
{
    visits->tails = tails;
    list_init(&visits->open);
}

void visits_exec(struct visits *visits, struct rpc_stream *stream, struct slice params)
{
    struct visit *visit = begin(visits, stream, params);
    if (!visit)
        return;
    visit->is_exec = true;
    if (!streams_open(&visit->streams, params)) {
        struct error error;
        error_system(&error, "cannot open a terminal or pipes on the member's host");
        fail(visit, &error);
        return;
    }
    for (int output = 1; output <= 2 && visit->streams.ours[output] >= 0; output++) {
        visit->outputs[output] =
            watch_create(visits->tails->loop, visit->streams.ours[output], on_output, visit);
        watch_set(visit->outputs[output], UV_READABLE);
    }
    dial(visit);
}

static void feed_exec(struct visits *visits, struct rpc_stream *stream, struct slice params)
{
    struct member_id id = member_id_decode(params);
    LIST_EACH (struct visit, visit, &visits->open, link) {
        if (!visit->is_exec || !slice_equal(member_id_key(&visit->id), member_id_key(&id)) ||
            !slice_equal(msgpack_get_bytes(buffer_slice(&visit->request), "exec_key"),
                         msgpack_get_bytes(params, "exec_key")))
            continue;
        struct buffer answer = {0};
        streams_feed(&visit->streams, params, &answer);
        rpc_reply(stream, buffer_slice(&answer));
        buffer_free(&answer);
        return;
    }
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "no such command is running");
    rpc_fail(stream, &error);
}

void visits_input(struct visits *visits, struct rpc_stream *stream, struct slice params)
{
    if (msgpack_get_bytes(params, "exec_key").size) {
        feed_exec(visits, stream, params);
        return;
    }
    struct visit *visit = begin(visits, stream, params);
    if (visit)
        dial(visit);
}

/* What passes between a dispatcher and its clients and instances.
 *
 * A connection opens with the greetings of wire/frame.h. Each frame after that is a message: a CALL
 * on stream 0, which has no answer. A FAIL on stream 0 says why the dispatcher hangs up.
 *
 *     client                                        dispatcher
 *     open {name, key, mode, priority, resreq,      opened {submitted, updates, position}
 *           is_recoverable, common, position}
 *     submit {first, resreq, lineage, tasks}        accepted {submitted, updates}
 *     update {data}                                 results {position, results}
 *     sync, ack {position}                          stalled {position}
 *     close, detach                                 ended {code, message}, closed
 *
 *     dispatcher                                    instance
 *     create {values, is_strict}, destroy           done {event, code, data, busy_ns}
 *     enter {session, name, data}                   results {busy_ns, results}
 *     update {session, data}, leave {session}       yield, quit, publish {name, value}
 *     tasks {session, first, attempt, tasks}        spawn {service, resreq, tasks}
 *     mark, children {results}, resume              join {busy_ns}
 *     forget {session}
 *
 * A session's tasks are numbered from 0, and so are the positions of its results, in the order in
 * which they end. A client sends no more while TASKS_WINDOW_BYTES are not yet accepted. `stalled`
 * says that nothing will move until results beyond that position are acknowledged; -1 takes it
 * back.
 *
 * A dispatcher that sends tasks to its twin at a peer adds `known_as` to `open` and `submit`: the
 * name and the first number that instances are to see. `opened` then has `room`, in instances.
 *
 * An instance answers in order. `results` is for tasks that have returned 0, unless it was told
 * to be strict, and `done` for any other end, and for every other phase. After a `yield`, a `join`
 * or a task's `done`, it skips the tasks that it has not begun, until a `mark` says that the
 * dispatcher has taken them back. `forget` undoes an `enter` that does not count.
 *
 * Tasks, and an instance's results, are packed as  | size: 4 | bytes |,  and other results as
 *
 *     | task: 8 | outcome: 1 | code: 4 | size: 4 | bytes | */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

enum {
    TASKS_MAX_BYTES = 7 << 20, /* of an input, an output, common data or an update */
    TASKS_WINDOW_BYTES = 1 << 20,
    /* A message takes no more tasks once it has either of these. */
    TASKS_BATCH_BYTES = 64 << 10,
    TASKS_BATCH_COUNT = 4096,
    TASKS_MAX_DEPTH = 64, /* of children below a client's task */
    TASKS_MAX_PRIORITY = 10000,
    TASKS_MAX_VALUE_BYTES = 4096,
    TASKS_HEADER_BYTES = 4,
    TASKS_RESULT_HEADER_BYTES = 17,
};

/* These three travel as numbers. */
enum task_event {
    TASK_RETURN,
    TASK_FAILURE,
    TASK_FATAL,
    TASK_EXIT, /* only the dispatcher sees these two */
    TASK_TIMEOUT,
    TASK_EVENT_COUNT,
};

enum task_outcome {
    TASK_SUCCEEDED,
    TASK_FAILED, /* its bytes say why */
};

enum task_opening {
    TASK_OPEN_NEW,
    TASK_OPEN_ATTACH, /* takes a recoverable session over */
    TASK_OPEN_AGAIN,  /* after a lost connection, unless another client has attached */
};

struct task_result {
    int64_t task;
    enum task_outcome outcome;
    int32_t code;
    struct slice bytes;
};

static inline void tasks_put(struct buffer *out, struct slice bytes)
{
    bytes_store(buffer_reserve(out, TASKS_HEADER_BYTES + bytes.size), 4, bytes.size);
    if (bytes.size)
        memcpy(out->data + out->size + TASKS_HEADER_BYTES, bytes.data, bytes.size);
    out->size += TASKS_HEADER_BYTES + bytes.size;
}

/* False at the end, and if what is left is not whole or is too large. */
static inline bool tasks_take(struct slice *rest, struct slice *bytes)
{
    if (rest->size < TASKS_HEADER_BYTES)
        return false;
    size_t size = bytes_load(rest->data, 4);
    if (size > rest->size - TASKS_HEADER_BYTES || size > TASKS_MAX_BYTES)
        return false;
    *bytes = (struct slice){rest->data + TASKS_HEADER_BYTES, size};
    *rest = slice_skip(*rest, TASKS_HEADER_BYTES + size);
    return true;
}

static inline void tasks_put_result(struct buffer *out, const struct task_result *result)
{
    char *header = buffer_reserve(out, TASKS_RESULT_HEADER_BYTES + result->bytes.size);
    bytes_store(header, 8, (uint64_t)result->task);
    bytes_store(header + 8, 1, result->outcome);
    bytes_store(header + 9, 4, (uint32_t)result->code);
    out->size += TASKS_RESULT_HEADER_BYTES - TASKS_HEADER_BYTES;
    tasks_put(out, result->bytes);
}

static inline bool tasks_take_result(struct slice *rest, struct task_result *result)
{
    if (rest->size < TASKS_RESULT_HEADER_BYTES)
        return false;
    struct slice after = slice_skip(*rest, TASKS_RESULT_HEADER_BYTES - TASKS_HEADER_BYTES);
    *result = (struct task_result){(int64_t)bytes_load(rest->data, 8),
                                   rest->data[8] ? TASK_FAILED : TASK_SUCCEEDED,
                                   (int32_t)bytes_load(rest->data + 9, 4)};
    if (!tasks_take(&after, &result->bytes))
        return false;
    *rest = after;
    return true;
}

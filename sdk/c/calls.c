/* What a handler may do. */
#include <math.h>

#include "base/text.h"
#include "instance.h"
#include "os/clock.h"

void tutti_reply(struct tutti_call *call, const void *data, size_t size)
{
    struct run *run = run_of(call);
    run->is_too_large |= size > TUTTI_MAX_BYTES - run->reply.size;
    if (!run->is_too_large)
        buffer_append(&run->reply, data, size);
}

/* The end of a traceback says most. */
int tutti_fail(struct tutti_call *call, int how, const char *format, ...)
{
    struct run *run = run_of(call);
    va_list arguments;
    va_start(arguments, format);
    run->reply.size = 0;
    run->is_too_large = false;
    buffer_vprintf(&run->reply, format, arguments);
    va_end(arguments);
    if (run->reply.size > TUTTI_MAX_BYTES)
        buffer_consume(&run->reply, run->reply.size - TUTTI_MAX_BYTES);
    return how;
}

static bool check_is_task(const struct run *run, struct tutti_error *error)
{
    const struct tutti_instance *instance = run->call.instance;
    if (!instance->line.is_up)
        return bounds_pass(error, &instance->line.loss);
    return instance->task == run ||
           bounds_fail(error, TUTTI_INVALID, "only the task that is running can spawn and join");
}

bool tutti_spawn(struct tutti_call *call, const void *data, size_t size, const char *service,
                 const char *resreq, struct tutti_error *error)
{
    struct run *run = run_of(call);
    struct line *line = &call->instance->line;
    pthread_mutex_lock(&line->lock);
    bool ok = check_is_task(run, error) && bounds_check(size, resreq, error) &&
              bounds_check_name(service, error);
    if (ok && !batch_takes(&run->children, size, service, resreq)) {
        phases_report(call->instance);
        line_drain(line, INSTANCE_BACKLOG_BYTES);
    }
    if (ok) {
        batch_add(&run->children, (struct slice){data, size}, service, resreq);
        run->spawned++;
        line_rouse(line);
    }
    pthread_mutex_unlock(&line->lock);
    return ok;
}

static bool await_children(struct tutti_instance *instance, struct run *run)
{
    phases_give_back(instance, true);
    instance->task = NULL;
    run->joined.size = 0;
    for (struct slice method, params; instance->line.is_up;) {
        if (!line_take(&instance->line, &method, &params)) {
            if (instance->line.is_up)
                line_wait(&instance->line, INT64_MAX);
        } else if (slice_is(method, "children")) {
            buffer_append_slice(&run->joined, msgpack_get_bytes(params, "results"));
        } else if (slice_is(method, "resume")) {
            break;
        } else {
            phases_hear(instance, method, params);
        }
    }
    instance->task = run;
    instance->busy_since_us = clock_steady_us();
    return instance->line.is_up;
}

/* The dispatcher keeps no results for a session that has ended. */
static void sort_children(struct run *run)
{
    static const char dropped[] = "its session has ended";
    run->results = memory_resize(run->results, run->spawned + 1, sizeof(*run->results));
    for (size_t i = 0; i < run->spawned; i++)
        run->results[i] =
            (struct tutti_result){(int64_t)i, true, 0, {dropped, sizeof(dropped) - 1}};
    struct task_result result;
    for (struct slice rest = buffer_slice(&run->joined); tasks_take_result(&rest, &result);) {
        if ((uint64_t)result.task < run->spawned)
            run->results[result.task] = bounds_result(&result);
    }
}

const struct tutti_result *tutti_join(struct tutti_call *call, size_t *count,
                                      struct tutti_error *error)
{
    struct run *run = run_of(call);
    struct line *line = &call->instance->line;
    pthread_mutex_lock(&line->lock);
    bool ok = check_is_task(run, error) && (!run->spawned || await_children(call->instance, run) ||
                                            bounds_pass(error, &line->loss));
    *count = ok ? run->spawned : 0;
    if (ok) {
        sort_children(run);
        run->spawned = 0;
    }
    pthread_mutex_unlock(&line->lock);
    return ok ? run->results : NULL;
}

static bool check_value(const struct tutti_instance *instance, const char *name, const char *type,
                        struct error *error)
{
    struct slice declared = msgpack_get_bytes(buffer_slice(&instance->declared), name);
    if (!declared.data)
        return error_invalid(error, "'%s' is not declared; add it to the request's service.values",
                             TEXT_SHOWN(slice_of(name)));
    return slice_is(declared, type) ||
           error_invalid(error, "'%s' is declared as %.*s, and this is %s", name,
                         SLICE_ARGS(declared), type);
}

/* Frees the value. */
static bool publish(struct tutti_instance *instance, const char *name, const char *type,
                    struct buffer *value, struct tutti_error *error)
{
    struct error cause;
    pthread_mutex_lock(&instance->line.lock);
    bool ok = check_value(instance, name, type, &cause) || bounds_pass(error, &cause);
    if (ok) {
        struct frame_message message =
            frame_begin_message(&instance->line.client.output, "publish");
        msgpack_put_text(msgpack_field(message.map, "name"), name);
        buffer_append_slice(msgpack_field(message.map, "value"), buffer_slice(value));
        frame_end_message(message);
        line_drain(&instance->line, INSTANCE_BACKLOG_BYTES);
    }
    pthread_mutex_unlock(&instance->line.lock);
    buffer_free(value);
    return ok;
}

bool tutti_publish_number(struct tutti_instance *instance, const char *name, double number,
                          struct tutti_error *error)
{
    struct buffer value = {0};
    if (!isfinite(number))
        return bounds_fail(error, TUTTI_INVALID, "a published number must be finite");
    msgpack_put_double(&value, number);
    return publish(instance, name, "numeric", &value, error);
}

bool tutti_publish_text(struct tutti_instance *instance, const char *name, const char *text,
                        struct tutti_error *error)
{
    struct buffer value = {0};
    if (slice_of(text).size > TASKS_MAX_VALUE_BYTES || !text_is_utf8(slice_of(text)))
        return bounds_fail(error, TUTTI_INVALID, "a published text must be UTF-8, within 4 KiB");
    msgpack_put_text(&value, text);
    return publish(instance, name, "string", &value, error);
}

bool tutti_publish_boolean(struct tutti_instance *instance, const char *name, bool boolean,
                           struct tutti_error *error)
{
    struct buffer value = {0};
    msgpack_put_bool(&value, boolean);
    return publish(instance, name, "boolean", &value, error);
}

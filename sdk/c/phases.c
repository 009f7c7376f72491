/* Runs a service's handlers as its dispatcher asks, and answers. */
#include <assert.h>

#include "base/text.h"
#include "instance.h"
#include "os/clock.h"

/* With the time that has been worked since the last such. */
static struct frame_message begin_timed(struct tutti_instance *instance, const char *method)
{
    int64_t now_us = clock_steady_us();
    struct frame_message message = frame_begin_message(&instance->line.client.output, method);
    msgpack_put_int(msgpack_field(message.map, "busy_ns"),
                    1000 * (now_us - instance->busy_since_us));
    instance->busy_since_us = now_us;
    return message;
}

static void send_results(struct tutti_instance *instance)
{
    if (!instance->results.size)
        return;
    struct frame_message message = begin_timed(instance, "results");
    msgpack_put_binary(msgpack_field(message.map, "results"), buffer_slice(&instance->results));
    frame_end_message(message);
    instance->results.size = 0;
}

void phases_report(struct tutti_instance *instance)
{
    send_results(instance);
    if (!instance->task || !instance->task->children.count)
        return;
    struct frame_message message = frame_begin_message(&instance->line.client.output, "spawn");
    batch_put(&instance->task->children, message.map);
    frame_end_message(message);
}

void phases_give_back(struct tutti_instance *instance, bool joins)
{
    phases_report(instance);
    if (joins)
        frame_end_message(begin_timed(instance, "join"));
    else
        line_say(&instance->line, "yield");
    instance->task->is_taken_back = true;
    instance->marks_due++;
}

static void send_end(struct tutti_instance *instance, const struct run *run, int code)
{
    send_results(instance);
    struct frame_message message = begin_timed(instance, "done");
    msgpack_put_int(msgpack_field(message.map, "event"), code >= 0             ? TASK_RETURN
                                                         : code == TUTTI_FATAL ? TASK_FATAL
                                                                               : TASK_FAILURE);
    msgpack_put_int(msgpack_field(message.map, "code"), code > 0 ? code : 0);
    msgpack_put_binary(msgpack_field(message.map, "data"), buffer_slice(&run->reply));
    frame_end_message(message);
}

static int handle(struct tutti_instance *instance, tutti_handler *handler, struct visit *visit,
                  struct run *run)
{
    struct tutti_call *call = &run->call;
    call->instance = instance;
    call->context = instance->service->context;
    if (visit) {
        call->session = visit->name;
        call->session_context = visit->context;
        call->common = bounds_bytes(buffer_slice(&visit->common));
    }
    void *before = call->session_context;
    run->reply.size = 0;
    run->is_too_large = false;
    pthread_mutex_unlock(&instance->line.lock);
    int code = handler ? handler(call) : 0;
    pthread_mutex_lock(&instance->line.lock);
    if (visit && call->session_context != before)
        visit->context = call->session_context;
    if (run->is_too_large)
        return tutti_fail(call, TUTTI_FATAL,
                          "its output passes the limit of 7 MiB; split it, or give a file's name");
    return code < 0 && !run->reply.size ? tutti_fail(call, code, "its handler gave no reason")
                                        : code;
}

static void free_run(struct run *run)
{
    buffer_free(&run->reply);
    batch_free(&run->children);
    buffer_free(&run->joined);
    free(run->results);
}

static int refuse(struct tutti_call *call)
{
    return tutti_fail(call, TUTTI_FATAL, "the service has no handler for %s",
                      run_of(call)->is_task ? "tasks" : "updates");
}

static struct visit **find_visit(const struct tutti_instance *instance, struct slice params)
{
    int64_t id = msgpack_get_int(params, "session", 0);
    ARRAY_EACH (visit, &instance->visits) {
        if ((*visit)->id == id)
            return visit;
    }
    return NULL;
}

static void run_tasks(struct tutti_instance *instance, struct visit *visit, struct slice params)
{
    tutti_handler *invoke = instance->service->invoke ? instance->service->invoke : refuse;
    struct run run = {.is_task = true, .began_us = clock_steady_us()};
    struct slice rest = msgpack_get_bytes(params, "tasks");
    int64_t task = msgpack_get_int(params, "first", 0);
    int attempt = (int)msgpack_get_int(params, "attempt", 1);
    instance->busy_since_us = run.began_us;
    line_rouse(&instance->line);
    for (struct slice input;
         !run.is_taken_back && instance->line.is_up && tasks_take(&rest, &input); task++) {
        run.call.input = bounds_bytes(input);
        run.call.task = task;
        run.call.attempt = attempt;
        run.children.count = 0;
        run.children.tasks.size = run.spawned = 0;
        instance->task = &run;
        int code = handle(instance, invoke, visit, &run);
        instance->task = NULL;
        if (code || instance->is_strict) {
            send_end(instance, &run, code);
            instance->marks_due++;
            break;
        }
        tasks_put(&instance->results, buffer_slice(&run.reply));
        if (instance->results.size >= TASKS_BATCH_BYTES) {
            send_results(instance);
            line_drain(&instance->line, INSTANCE_BACKLOG_BYTES);
        }
    }
    send_results(instance);
    free_run(&run);
}

static int run_phase(struct tutti_instance *instance, tutti_handler *handler, struct visit *visit,
                     struct slice input)
{
    struct run run = {.call.input = bounds_bytes(input)};
    int code = handle(instance, handler, visit, &run);
    send_end(instance, &run, code);
    free_run(&run);
    return code;
}

static void drop_visit(struct tutti_instance *instance, struct visit **visit)
{
    struct visit *gone = *visit;
    assert(gone);
    *visit = instance->visits.items[--instance->visits.count];
    free(gone->name);
    buffer_free(&gone->common);
    free(gone);
}

/* Whether it counts is for the dispatcher to say, so it is kept until a `forget`. */
static void enter(struct tutti_instance *instance, struct slice params)
{
    struct visit *visit = MEMORY_NEW(struct visit);
    visit->id = msgpack_get_int(params, "session", 0);
    visit->name = slice_copy(msgpack_get_bytes(params, "name"));
    buffer_append_slice(&visit->common, msgpack_get_bytes(params, "data"));
    ARRAY_PUSH(&instance->visits, visit);
    instance->is_created = true; /* whatever its handler said */
    run_phase(instance, instance->service->enter, visit, (struct slice){0});
}

static void leave(struct tutti_instance *instance, struct visit **visit)
{
    run_phase(instance, instance->service->leave, *visit, (struct slice){0});
    drop_visit(instance, visit);
}

static void forget(struct tutti_instance *instance, struct visit **visit)
{
    struct run run = {0};
    handle(instance, instance->service->forget, *visit, &run);
    free_run(&run);
    drop_visit(instance, visit);
}

static void create(struct tutti_instance *instance, struct slice params)
{
    instance->is_strict = msgpack_get_flag(params, "is_strict");
    buffer_append_slice(&instance->declared, msgpack_get(params, "values"));
    instance->is_created =
        run_phase(instance, instance->service->create, NULL, (struct slice){0}) >= 0;
}

static void destroy(struct tutti_instance *instance)
{
    run_phase(instance, instance->service->destroy, NULL, (struct slice){0});
    instance->is_destroyed = true;
}

/* The message is copied, since the next read would move it from under a handler. */
void phases_hear(struct tutti_instance *instance, struct slice method, struct slice params)
{
    const struct tutti_service *service = instance->service;
    struct buffer own = {0};
    buffer_append_slice(&own, params);
    params = buffer_slice(&own);
    struct visit **visit = find_visit(instance, params);
    if (slice_is(method, "tasks") && visit && !instance->marks_due)
        run_tasks(instance, *visit, params);
    else if (slice_is(method, "mark"))
        instance->marks_due--;
    else if (slice_is(method, "enter"))
        enter(instance, params);
    else if (slice_is(method, "update") && visit)
        run_phase(instance, service->update ? service->update : refuse, *visit,
                  msgpack_get_bytes(params, "data"));
    else if (slice_is(method, "leave") && visit)
        leave(instance, visit);
    else if (slice_is(method, "forget") && visit)
        forget(instance, visit);
    else if (slice_is(method, "create"))
        create(instance, params);
    else if (slice_is(method, "destroy"))
        destroy(instance);
    buffer_free(&own);
    line_drain(&instance->line, INSTANCE_BACKLOG_BYTES);
}

void phases_wind_up(struct tutti_instance *instance)
{
    while (instance->visits.count)
        leave(instance, instance->visits.items);
    if (instance->is_created && !instance->is_destroyed)
        destroy(instance);
}

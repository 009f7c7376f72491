/* An instance's phases, and what each event in them leads to.
 *
 *     register ─> create_service ─> ready ─> destroy_service
 *                                   │   ^
 *                                   v   │
 *                session_enter, session_update, invoke, session_leave
 *
 * It is in one phase at a time, and a phase other than invoke begins only when its queue is empty.
 * A ready instance may have entered any number of sessions. */
#include <inttypes.h>

#include "base/text.h"
#include "dispatch/model.h"

enum {
    /* An instance that exits sooner, without having worked, has failed to start. */
    PROBATION_US = 10000000,
    EXITING_US = 10000000,
    MAX_SHOWN_BYTES = 700, /* of a phase's own words, in a session's verdict */
};

struct event {
    enum task_event type;
    int32_t code;
    struct slice data; /* its output, or what went wrong */
};

void lifecycle_restart_clock(struct service *service, struct instance *instance)
{
    enum phase phase = instance->is_busy ? instance->phase : PHASE_INVOKE;
    int64_t timeout_ms = instance_is_idle(instance) ? 0 : service->terms.phases[phase].timeout_ms;
    instance->deadline_us = timeout_ms ? service->now_us + 1000 * timeout_ms : 0;
    if (phase != PHASE_SESSION_LEAVE)
        instance->active_us = service->now_us;
    instance->is_held &= instance->queued > 0;
}

struct entry *lifecycle_entry(const struct instance *instance, const struct session *session)
{
    ARRAY_EACH (entry, &instance->entries) {
        if (entry->session == session)
            return entry;
    }
    return NULL;
}

static void put_declarations(const struct service *service, struct msgpack_open params)
{
    struct reaction usual = terms_reaction(&service->terms, PHASE_INVOKE, TASK_RETURN, 0);
    msgpack_put_bool(msgpack_field(params, "is_strict"),
                     usual.instance != INSTANCE_KEEP || usual.work != WORK_SUCCEED);
    struct msgpack_open map = msgpack_begin_map(msgpack_field(params, "values"));
    ARRAY_EACH (value, &service->terms.values)
        msgpack_put_text(msgpack_field(map, value->name), value_type_name(value->type));
}

/* Precondition: it is idle. It is told of any phase but the first. */
void lifecycle_begin(struct service *service, struct instance *instance, enum phase phase,
                     struct session *session)
{
    static const char *const methods[PHASE_COUNT] = {NULL,    "create", "enter",  "update",
                                                     "tasks", "leave",  "destroy"};
    instance->is_busy = true;
    instance->phase = phase;
    instance->subject = session;
    lifecycle_restart_clock(service, instance);
    if (phase == PHASE_REGISTER)
        return;
    struct frame_message message = ports_begin(service, instance->port, methods[phase]);
    if (phase == PHASE_CREATE_SERVICE)
        put_declarations(service, message.map);
    if (session) {
        session->references++;
        msgpack_put_int(msgpack_field(message.map, "session"), session->id);
        msgpack_put_text(msgpack_field(message.map, "name"),
                         session->known_as ? session->known_as : session->name);
    }
    if (session && phase_has_work(phase)) {
        const struct entry *entry = lifecycle_entry(instance, session);
        session->entering++;
        msgpack_put_binary(msgpack_field(message.map, "data"),
                           buffer_slice(&session->data.items[entry ? entry->updates + 1 : 0]));
    }
    frame_end_message(message);
}

static void end_phase(struct service *service, struct instance *instance)
{
    if (instance->subject) {
        instance->subject->entering -= phase_has_work(instance->phase);
        instance->subject->references--;
        offer_anew(service, instance->subject);
    }
    instance->subject = NULL;
    instance->is_busy = false;
}

/* Whatever it has is run again elsewhere, with no penalty. */
void lifecycle_dismiss(struct service *service, struct instance *instance)
{
    if (instance->port)
        ports_close(service, instance->port, NULL);
    instance->port = NULL;
    end_phase(service, instance);
    families_orphan(service, instance->family);
    instance->family = NULL;
    queue_return(service, instance, false);
    ARRAY_EACH (parent, &instance->parked) {
        families_orphan(service, parent->family);
        span_session(parent->span)->running--;
        lanes_add(service, parent->span, true);
    }
    ARRAY_EACH (entry, &instance->entries)
        entry->session->references--;
    instance->parked.count = instance->entries.count = 0;
    instance->state = INSTANCE_GONE;
    instance->cutoff_us = 0;
    /* From here on, the deadline is that for its process to exit. */
    instance->deadline_us = service->now_us + EXITING_US;
    service->is_stirred = true;
}

/* The end of a traceback says most. */
static void describe(const struct instance *instance, enum phase phase, const struct event *event,
                     struct buffer *out)
{
    struct slice words = event->data;
    if (event->type == TASK_EXIT || event->type == TASK_TIMEOUT) {
        buffer_printf(out, "in %s, the instance %.*s", phase_name(phase), SLICE_ARGS(words));
        if (instance->host)
            buffer_printf(out, "; see `tutti logs %" PRId64 "`", instance->key[0]);
    } else if (event->type == TASK_RETURN) {
        buffer_printf(out, "%s returned %" PRId32, phase_name(phase), event->code);
    } else {
        buffer_printf(out, "%s failed: ", phase_name(phase));
        buffer_append_slice(out, slice_trim(words.size > MAX_SHOWN_BYTES
                                                ? slice_skip(words, words.size - MAX_SHOWN_BYTES)
                                                : words));
    }
}

static void settle_task(struct service *service, struct instance *instance, enum work_action action,
                        const struct event *event, const char *story)
{
    struct span *span = queue_pop(instance);
    bool has_own_words = event->type == TASK_FAILURE || event->type == TASK_FATAL;
    struct task_result result = {.code = event->code};
    families_orphan(service, instance->family);
    instance->family = NULL;
    queue_return(service, instance, false);
    span->failures += action == WORK_RETRY;
    span->is_suspect |= event->type >= TASK_EXIT;
    if (action == WORK_SUCCEED) {
        result.bytes = event->type == TASK_RETURN ? event->data : result.bytes;
    } else if (action == WORK_FAIL || span->failures > service->terms.task_retries) {
        result.outcome = TASK_FAILED;
        result.bytes = has_own_words ? event->data : slice_of(story);
    } else {
        lanes_add(service, span, true);
        return;
    }
    lanes_finish(service, span, result);
}

static void settle_session(struct service *service, struct instance *instance,
                           enum work_action action, const char *story)
{
    struct session *session = instance->subject;
    struct entry *entry = lifecycle_entry(instance, session);
    struct error why;
    if (action == WORK_SUCCEED && entry) {
        entry->updates++;
    } else if (action == WORK_SUCCEED) {
        ARRAY_PUSH(&instance->entries, (struct entry){session});
        session->references++;
    } else if (!entry && instance->port) {
        struct frame_message message = ports_begin(service, instance->port, "forget");
        msgpack_put_int(msgpack_field(message.map, "session"), session->id);
        frame_end_message(message);
    }
    if (action == WORK_SUCCEED && instance->phase == PHASE_SESSION_UPDATE)
        session->failures = 0;
    session->failures += action == WORK_RETRY;
    if (action == WORK_FAIL || session->failures > service->terms.session_retries) {
        error_fill(&why, ERROR_FAILED, "the session has failed: %s", story);
        sessions_end(service, session, &why);
    }
}

static void leave(struct instance *instance)
{
    struct entry *entry = lifecycle_entry(instance, instance->subject);
    entry->session->references--;
    *entry = instance->entries.items[--instance->entries.count];
}

static void react(struct service *service, struct instance *instance, const struct event *event)
{
    enum phase phase = instance->is_busy ? instance->phase : PHASE_INVOKE;
    struct reaction reaction = terms_reaction(&service->terms, phase, event->type, event->code);
    struct buffer story = {0};
    describe(instance, phase, event, &story);
    if (event->type >= TASK_EXIT && reaction.work != WORK_RETRY_WITHOUT_PENALTY)
        families_blame(service, instance, buffer_text(&story));
    /* Results may have died with it, so which of several tasks it was running is not known. */
    if (phase == PHASE_INVOKE && event->type >= TASK_EXIT && instance->queued > 1)
        queue_return(service, instance, true);
    else if (phase == PHASE_INVOKE)
        settle_task(service, instance, reaction.work, event, buffer_text(&story));
    else if (phase_has_work(phase))
        settle_session(service, instance, reaction.work, buffer_text(&story));
    else if (phase == PHASE_SESSION_LEAVE)
        leave(instance);
    if (event->type != TASK_RETURN || reaction.instance != INSTANCE_KEEP) {
        free(service->last_error);
        service->last_error = buffer_take(&story);
    }
    buffer_free(&story);
    end_phase(service, instance);
    lifecycle_restart_clock(service, instance);
    instance->is_created |= phase == PHASE_CREATE_SERVICE && reaction.instance == INSTANCE_KEEP;
    instance->is_retiring |= reaction.instance != INSTANCE_KEEP;
    service->is_stirred |= phase == PHASE_CREATE_SERVICE;
    if (reaction.instance == INSTANCE_BLOCK_HOST && instance->host)
        instances_block(service, instance->host);
    if (event->type >= TASK_EXIT || !instance->is_created || phase == PHASE_DESTROY_SERVICE)
        lifecycle_dismiss(service, instance);
    if (!instance->is_created)
        scale_note_failed_start(service);
}

void lifecycle_fail(struct service *service, struct instance *instance, enum task_event event,
                    const char *what)
{
    bool is_blameless = instance->is_blameless && event == TASK_EXIT;
    if (!is_blameless && !instance_is_idle(instance)) {
        react(service, instance, &(struct event){event, .data = slice_of(what)});
    } else {
        lifecycle_dismiss(service, instance);
        if (!is_blameless && !instance->has_worked &&
            service->now_us - instance->started_us < PROBATION_US) {
            free(service->last_error);
            service->last_error = text_format("the instance %s; see `tutti logs %" PRId64 "`", what,
                                              instance->key[0]);
            scale_note_failed_start(service);
        }
    }
    if (event == TASK_TIMEOUT)
        instance->deadline_us = service->now_us;
}

static void note_work(struct service *service, struct instance *instance)
{
    instance->has_worked = true;
    if (instance->revision == service->revision)
        service->failed_starts = 0;
    if (instance->queued)
        span_session(queue_head(instance))->failures = 0;
}

static bool take_end(struct service *service, struct instance *instance, struct slice params)
{
    int64_t type = msgpack_get_int(params, "event", -1);
    int64_t code = msgpack_get_int(params, "code", 0);
    struct slice data = msgpack_get_bytes(params, "data");
    if (instance_is_idle(instance) || instance->phase == PHASE_REGISTER || type < TASK_RETURN ||
        type > TASK_FATAL || code < 0 || code > INT32_MAX || data.size > TASKS_MAX_BYTES)
        return false;
    if (!instance->is_busy) {
        note_work(service, instance);
        queue_charge(instance, params, false);
        ports_say(service, instance->port, "mark");
    }
    react(service, instance, &(struct event){(enum task_event)type, (int32_t)code, data});
    return true;
}

/* It keeps the task that it runs, which may be to wait for its children. */
static void take_back(struct service *service, struct instance *instance, bool joins)
{
    struct span *own = queue_pop(instance);
    queue_return(service, instance, false);
    ports_say(service, instance->port, "mark");
    if (!joins) {
        queue_push(instance, own);
        instance->is_held = true;
        return;
    }
    span_session(own)->running++;
    ARRAY_PUSH(&instance->parked, (struct parent){own, instance->family});
    instance->family = NULL;
    instance->declined = 0;
    lifecycle_restart_clock(service, instance);
}

bool lifecycle_hear(struct service *service, struct instance *instance, struct slice method,
                    struct slice params)
{
    if (slice_is(method, "results")) {
        note_work(service, instance);
        bool ok = queue_take_results(service, instance, params);
        lifecycle_restart_clock(service, instance);
        return ok;
    }
    if (slice_is(method, "done"))
        return take_end(service, instance, params);
    if (slice_is(method, "publish"))
        return selection_publish(service, instance, params);
    if (slice_is(method, "quit"))
        return instance->is_retiring = instance->is_told_to_stop = service->is_stirred = true;
    if (!instance->queued)
        return false;
    if (slice_is(method, "spawn"))
        return families_spawn(service, instance, params);
    if (!slice_is(method, "yield") && !slice_is(method, "join"))
        return false;
    if (slice_is(method, "join"))
        queue_charge(instance, params, true);
    take_back(service, instance, slice_is(method, "join"));
    return true;
}

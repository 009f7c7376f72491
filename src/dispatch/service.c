#include <xxhash.h>

#include "base/text.h"
#include "base/units.h"
#include "dispatch/model.h"

enum {
    BUSY_TICK_MS = 20,
    IDLE_TICK_MS = 250,
    EXITING_US = 1000000, /* for one that has hung up, before its job is killed */
};

struct service *service_create(const char *name, const struct service_limits *limits,
                               int64_t now_us)
{
    struct service *service = MEMORY_NEW(struct service);
    *service = (struct service){text_copy(name),  *limits,    terms_default(),
                                .now_us = now_us, .offer = 1, .unused_since_us = now_us};
    service->last_family = XXH64(name, strlen(name), (uint64_t)now_us); /* unlike any other's */
    list_init(&service->ports);
    list_init(&service->sessions);
    list_init(&service->unlinked);
    list_init(&service->instances);
    selection_revise(service, (struct slice){0});
    return service;
}

void service_destroy(struct service *service)
{
    LIST_EACH (struct instance, instance, &service->instances, link)
        instances_free(service, instance);
    LIST_EACH (struct session, session, &service->sessions, link) {
        sessions_close(service, session);
        LIST_EACH (struct block, block, &session->unsaved, link) /* of a restore that failed */
            lanes_free_block(service, block);
        sessions_free(service, session);
    }
    ARRAY_EACH (key, &service->doomed)
        free(*key);
    ARRAY_EACH (host, &service->blocked)
        free(*host);
    ARRAY_EACH (host, &service->to_block)
        free(*host);
    ARRAY_FREE(&service->doomed);
    ARRAY_FREE(&service->blocked);
    ARRAY_FREE(&service->to_block);
    map_free(&service->sessions_by_name);
    map_free(&service->instances_by_key);
    ontology_destroy(service->hosts);
    schema_destroy(service->schema);
    terms_free(&service->terms);
    free(service->last_error);
    free(service->name);
    free(service);
}

void service_advance(struct service *service, int64_t now_us)
{
    service->now_us = now_us;
}

void service_revise(struct service *service, int64_t revision, struct service_terms *terms,
                    struct slice resources)
{
    LIST_EACH (struct session, session, &service->sessions, link) {
        const char *mark = strchr(session->user, TERMS_ORIGIN_MARK);
        const char *user = mark ? mark + 1 : session->user;
        if (terms_lists_user(&service->terms, user) && !terms_lists_user(terms, user)) {
            sessions_end(service, session,
                         &(struct error){ERROR_DENIED, "the service no longer admits this user"});
            sessions_close(service, session);
        }
    }
    terms_free(&service->terms);
    service->terms = *terms;
    *terms = (struct service_terms){0};
    if (revision != service->revision) {
        service->failed_starts = service->vacated = 0;
        service->unused_since_us = service->now_us;
        free(service->last_error);
        service->last_error = NULL;
    }
    service->revision = revision;
    service->is_stirred = true;
    selection_revise(service, resources);
}

void service_admit_client(struct service *service, struct port *port, const char *user)
{
    (void)service;
    list_init(&port->link);
    port->user = text_copy(user);
}

/* An error follows "the instance". */
static bool hear_instance(struct service *service, struct instance *instance, struct slice method,
                          struct slice params, struct error *error)
{
    const struct session *session = instance->queued ? span_session(queue_head(instance)) : NULL;
    if (session && slice_is(method, "spawn") && service->boundary == BOUNDARY_HALT &&
        pressure_holds_back(service, session, session->bytes - session->data_bytes))
        return error_set(
            error, ERROR_FAILED,
            "spawned more children than its dispatcher has memory for; join them sooner");
    return lifecycle_hear(service, instance, method, params) ||
           error_invalid(error, "sent a malformed or unasked '%s'", TEXT_SHOWN(method));
}

void service_hear(struct service *service, struct port *port, struct slice method,
                  struct slice params)
{
    struct error error;
    bool ok = port->is_closed ||
              (port->instance ? hear_instance(service, port->instance, method, params, &error)
               : port->branch ? branches_hear(service, port->branch, method, params, &error)
                              : sessions_hear(service, port, method, params, &error));
    if (!ok)
        service_lose(service, port, &error);
    pressure_review(service);
}

void service_lose(struct service *service, struct port *port, const struct error *why)
{
    struct port was = *port;
    if (port->is_closed)
        return;
    if (was.branch) {
        branches_lose(service, was.branch,
                      why ? why : &(struct error){ERROR_FAILED, "its dispatcher was lost"});
        return;
    }
    ports_close(service, port, why);
    if (was.session)
        sessions_lose(service, was.session);
    if (!was.instance)
        return;
    was.instance->port = NULL;
    lifecycle_fail(service, was.instance, TASK_EXIT, why ? why->message : "exited");
    was.instance->deadline_us = service->now_us + (why ? 0 : EXITING_US);
}

void service_settle(struct service *service)
{
    pressure_review(service);
    assign_all(service);
    LIST_EACH (struct session, session, &service->sessions, link)
        sessions_settle(service, session);
}

static void time_out(struct service *service, struct instance *instance)
{
    struct buffer what = {0};
    buffer_append_text(&what, "passed its timeout of ");
    units_format_duration(
        &what,
        service->terms.phases[instance->is_busy ? instance->phase : PHASE_INVOKE].timeout_ms);
    lifecycle_fail(service, instance, TASK_TIMEOUT, buffer_text(&what));
    buffer_free(&what);
}

/* A task of a session that has ended is given as long as leaving that session would be. */
static bool is_in_vain(const struct service *service, const struct instance *instance)
{
    int64_t patience_ms = service->terms.phases[PHASE_SESSION_LEAVE].timeout_ms;
    const struct session *session = instance->queued ? span_session(queue_head(instance)) : NULL;
    return session && session->now.has_ended && patience_ms &&
           service->now_us - session->ended_us >= 1000 * patience_ms;
}

static void watch(struct service *service, struct instance *instance)
{
    int64_t now_us = service->now_us;
    if (instance->state == INSTANCE_GONE)
        return;
    if (instance->parked.count >= (instance->is_retiring ? 1 : HIGH_PILE))
        instance->declined = 0; /* what fits its pile depends on the time too */
    if (instance->deadline_us && instance->deadline_us <= now_us) {
        time_out(service, instance);
    } else if ((instance->cutoff_us && instance->cutoff_us <= now_us) ||
               is_in_vain(service, instance)) {
        lifecycle_dismiss(service, instance);
        instance->deadline_us = now_us;
    } else if (instance->queued && instance->is_held) { /* so that scaling sees a slow task soon */
        struct session *session = span_session(queue_head(instance));
        int64_t taken_ns = 1000 * (now_us - instance->active_us);
        session->task_ns = taken_ns > session->task_ns ? taken_ns : session->task_ns;
    }
}

int64_t service_tick(struct service *service)
{
    bool is_busy = service->failed_starts;
    LIST_EACH (struct instance, instance, &service->instances, link) {
        watch(service, instance);
        is_busy |= instance->deadline_us || instance->cutoff_us;
    }
    scale_review(service);
    spill_review(service);
    service->is_stirred = false;
    return is_busy || service->sessions_by_name.count ? BUSY_TICK_MS : IDLE_TICK_MS;
}

bool service_is_stirred(const struct service *service)
{
    return service->is_stirred;
}

bool service_is_starved(const struct service *service)
{
    bool has_tasks = false;
    LIST_EACH (struct instance, instance, &service->instances, link) {
        if (instance->port)
            return false;
    }
    LIST_EACH (struct session, session, &service->sessions, link)
        has_tasks |= session->pending > 0;
    return has_tasks;
}

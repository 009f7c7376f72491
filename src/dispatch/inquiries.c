/* What users see of a service, and what they may do to its sessions from outside. */
#include "base/text.h"
#include "dispatch/model.h"
#include "ontology/listing.h"

static void put_session(const struct service *service, const struct session *session,
                        struct buffer *out)
{
    const char *state = session->now.is_closed   ? "closed"
                        : session->now.has_ended ? "failed"
                        : session->is_suspended  ? "suspended"
                                                 : "open";
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "service"), service->name);
    msgpack_put_text(msgpack_field(map, "name"), session->name);
    msgpack_put_text(msgpack_field(map, "user"), session->user);
    msgpack_put_text(msgpack_field(map, "state"), state);
    msgpack_put_int(msgpack_field(map, "priority"), session->priority);
    msgpack_put_bool(msgpack_field(map, "recoverable"), session->is_recoverable);
    msgpack_put_bool(msgpack_field(map, "attached"), session->port != NULL);
    msgpack_put_text(msgpack_field(map, "resreq"), session->selection.text);
    msgpack_put_int(msgpack_field(map, "submitted"), session->now.submitted);
    msgpack_put_int(msgpack_field(map, "pending"), session->pending);
    msgpack_put_int(msgpack_field(map, "running"), session->running);
    msgpack_put_int(msgpack_field(map, "done"), session->now.results - session->failed);
    msgpack_put_int(msgpack_field(map, "failed"), session->failed);
    msgpack_put_int(msgpack_field(map, "collected"), session->collected);
    msgpack_put_int(msgpack_field(map, "memory"), session->bytes);
    if (!session->overflowed)
        return;
    msgpack_put_int(msgpack_field(map, "overflowed"), session->overflowed);
    msgpack_put_int(msgpack_field(map, "recalled"), session->recalled);
}

void service_list_sessions(const struct service *service, struct buffer *out)
{
    LIST_EACH (struct session, session, &service->sessions, link) {
        if (!session->now.is_closed)
            put_session(service, session, out);
    }
}

bool service_control(struct service *service, struct slice params, struct buffer *out,
                     struct error *error)
{
    struct slice name = msgpack_get_bytes(params, "session");
    struct slice action = msgpack_get_bytes(params, "action");
    struct slice user = msgpack_get_bytes(params, "user");
    struct session *session = map_get(&service->sessions_by_name, name);
    if (!session)
        return error_set(error, ERROR_NOT_FOUND,
                         "%s has no session '%s'; `tutti sessions %s` lists them", service->name,
                         TEXT_SHOWN(name), service->name);
    bool is_origin = user.size && user.data[user.size - 1] == TERMS_ORIGIN_MARK &&
                     strncmp(session->user, user.data, user.size) == 0;
    if (user.data && !slice_is(user, session->user) && !is_origin)
        return error_set(error, ERROR_DENIED, "that session belongs to %s", session->user);
    if (slice_is(action, "cancel")) {
        sessions_end(service, session, &(struct error){ERROR_FAILED, "the session was cancelled"});
        sessions_close(service, session);
    } else {
        session->is_suspended = slice_is(action, "suspend");
        session->is_changed = service->is_stirred = true;
        offer_anew(service, session);
    }
    put_session(service, session, out);
    return true;
}

static const char *state_of(const struct instance *instance)
{
    if (instance->state == INSTANCE_WAITING)
        return "waiting";
    if (instance->state == INSTANCE_GONE || instance->is_retiring)
        return "stopping";
    if (!instance->is_created)
        return "starting";
    return instance_is_idle(instance) && !instance->parked.count ? "idle" : "busy";
}

static void put_instance(const struct service *service, const struct instance *instance,
                         struct buffer *out)
{
    char *job = text_format("%lld", (long long)instance->key[0]);
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "job"), job);
    msgpack_put_text(msgpack_field(map, "host"), instance->host);
    msgpack_put_int(msgpack_field(map, "revision"), instance->revision);
    msgpack_put_text(msgpack_field(map, "state"), state_of(instance));
    msgpack_put_text(msgpack_field(map, "phase"),
                     instance_is_idle(instance)
                         ? NULL
                         : phase_name(instance->is_busy ? instance->phase : PHASE_INVOKE));
    msgpack_put_int(msgpack_field(map, "tasks"),
                    instance->queued + (int64_t)instance->parked.count);
    struct msgpack_open values = msgpack_begin_map(msgpack_field(map, "values"));
    ARRAY_EACH (own, &instance->overrides)
        listing_put_value(
            msgpack_field(values, schema_resource(service->schema, own->resource)->name),
            own->value);
    free(job);
}

struct ranking {
    const struct service *service;
    const struct resreq *resreq; /* or NULL */
};

static int compare(const void *first, const void *second, void *context)
{
    const struct ranking *ranking = context;
    const struct instance *a = *(struct instance *const *)first;
    const struct instance *b = *(struct instance *const *)second;
    struct resreq_subject subjects[] = {selection_subject(ranking->service, a),
                                        selection_subject(ranking->service, b)};
    int order = ranking->resreq ? resreq_compare(ranking->resreq, &subjects[0], &subjects[1]) : 0;
    return order ? order : (a->key[0] > b->key[0]) - (a->key[0] < b->key[0]);
}

bool service_list_instances(struct service *service, struct slice resreq, struct buffer *out,
                            struct error *error)
{
    struct selection selection;
    ARRAY(struct instance *) found = {0};
    bool ok = selection_set(service, &selection, resreq, error);
    LIST_EACH (struct instance, instance, &service->instances, link) {
        if (ok && instance->listed && selection_takes(service, &selection, instance))
            ARRAY_PUSH(&found, instance);
    }
    if (found.count)
        qsort_r(found.items, found.count, sizeof(struct instance *), compare,
                &(struct ranking){service, selection.resreq});
    ARRAY_EACH (instance, &found)
        put_instance(service, *instance, out);
    ARRAY_FREE(&found);
    selection_free(service, &selection);
    return ok;
}

void service_put_status(const struct service *service, struct buffer *out)
{
    int64_t ready = 0, pending = 0, running = 0;
    LIST_EACH (struct instance, instance, &service->instances, link)
        ready += instance_is_ready(instance);
    LIST_EACH (struct session, session, &service->sessions, link) {
        pending += session->pending;
        running += session->running;
    }
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "sessions"), (int64_t)service->sessions_by_name.count);
    msgpack_put_int(msgpack_field(map, "ready"), ready);
    msgpack_put_int(msgpack_field(map, "pending"), pending);
    msgpack_put_int(msgpack_field(map, "running"), running);
    msgpack_put_int(msgpack_field(map, "memory"), service->bytes);
    msgpack_put_text(msgpack_field(map, "boundary"), boundary_name(service->boundary));
    msgpack_put_text(msgpack_field(map, "error"), service->last_error);
}

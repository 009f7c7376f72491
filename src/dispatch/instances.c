/* Instances as the broker lists their jobs. An instance may connect before it is listed, and its
 * connection may close before or after the broker knows why. */
#include "base/text.h"
#include "dispatch/model.h"

enum {
    /* For the last words of one whose job has ended. */
    PARTING_US = 1000000,
    LISTING_US = 10000000,
};

static struct slice key_of(const int64_t key[2])
{
    return (struct slice){(const char *)key, 2 * sizeof(key[0])};
}

/* It is added if it is new. */
struct instance *instances_find(struct service *service, int64_t job, int64_t attempt)
{
    struct instance *instance =
        map_get(&service->instances_by_key, key_of((int64_t[]){job, attempt}));
    if (instance)
        return instance;
    instance = MEMORY_NEW(struct instance);
    *instance = (struct instance){
        .key = {job, attempt}, .started_us = service->now_us, .served_ns = service->served_ns};
    list_init(&instance->queue);
    list_append(&service->instances, &instance->link);
    map_put(&service->instances_by_key, key_of(instance->key), instance);
    return instance;
}

void instances_free(struct service *service, struct instance *instance)
{
    if (instance->state != INSTANCE_GONE)
        lifecycle_dismiss(service, instance);
    map_remove(&service->instances_by_key, key_of(instance->key));
    list_remove(&instance->link);
    ARRAY_EACH (own, &instance->published) {
        free(own->name);
        buffer_free(&own->value);
    }
    ARRAY_FREE(&instance->published);
    ARRAY_FREE(&instance->overrides);
    ARRAY_FREE(&instance->parked);
    ARRAY_FREE(&instance->entries);
    free(instance->host);
    free(instance);
}

static bool is_among(char *const *hosts, size_t count, const char *host)
{
    for (size_t i = 0; host && i < count; i++) {
        if (strcmp(hosts[i], host) == 0)
            return true;
    }
    return false;
}

static void retire_if_blocked(const struct service *service, struct instance *instance)
{
    instance->is_retiring |=
        is_among(service->blocked.items, service->blocked.count, instance->host) ||
        is_among(service->to_block.items, service->to_block.count, instance->host);
}

void instances_block(struct service *service, const char *host)
{
    if (!is_among(service->to_block.items, service->to_block.count, host))
        ARRAY_PUSH(&service->to_block, text_copy(host));
    LIST_EACH (struct instance, instance, &service->instances, link)
        retire_if_blocked(service, instance);
    service->is_stirred = true;
}

static void take_blocked(struct service *service, struct slice hosts)
{
    ARRAY_EACH (host, &service->blocked)
        free(*host);
    service->blocked.count = 0;
    for (struct slice rest = msgpack_items(hosts), host; msgpack_take(&rest, &host);)
        ARRAY_PUSH(&service->blocked, slice_copy(msgpack_bytes(host)));
    for (size_t i = service->to_block.count; i-- > 0;) {
        char **host = &service->to_block.items[i];
        if (is_among(service->blocked.items, service->blocked.count, *host)) {
            free(*host);
            *host = service->to_block.items[--service->to_block.count];
        }
    }
}

/* It is created only once it is both connected and listed. */
static void advance(struct service *service, struct instance *instance)
{
    if (instance->state == INSTANCE_WAITING) {
        instance->state = INSTANCE_STARTED;
        instance->started_us = service->now_us;
        lifecycle_begin(service, instance, PHASE_REGISTER, NULL);
    }
    if (instance->state != INSTANCE_CONNECTED || !instance->host ||
        instance->phase != PHASE_REGISTER)
        return;
    if (instance->is_retiring)
        lifecycle_dismiss(service, instance);
    else
        lifecycle_begin(service, instance, PHASE_CREATE_SERVICE, NULL);
}

void service_admit_instance(struct service *service, struct port *port, int64_t job,
                            int64_t attempt)
{
    struct instance *instance = instances_find(service, job, attempt);
    list_init(&port->link);
    if (instance->state >= INSTANCE_CONNECTED) {
        ports_close(service, port,
                    &(struct error){ERROR_DENIED, "this job has registered an instance already"});
        return;
    }
    if (instance->state == INSTANCE_WAITING)
        instance->started_us = service->now_us;
    instance->state = INSTANCE_CONNECTED;
    instance->port = port;
    port->instance = instance;
    instance->is_busy = true;
    instance->deadline_us = 0;
    advance(service, instance);
}

static void take_job(struct service *service, struct slice row)
{
    struct slice state = msgpack_get_bytes(row, "state");
    struct instance *instance =
        instances_find(service, msgpack_get_int(row, "job", 0), msgpack_get_int(row, "attempt", 0));
    instance->revision = msgpack_get_int(row, "revision", 0);
    instance->listed = service->roster;
    if (slice_is(state, "waiting"))
        return;
    if (!instance->host)
        instance->host = msgpack_copy_text(msgpack_get(row, "host"));
    if (slice_is(state, "stopping"))
        instance->is_retiring = instance->is_told_to_stop = instance->is_blameless = true;
    instance->is_retiring |= msgpack_get_flag(row, "is_drained");
    retire_if_blocked(service, instance);
    advance(service, instance);
    if (!slice_is(state, "ended"))
        return;
    if (instance->state == INSTANCE_STARTED) {
        char *reason = slice_copy(msgpack_get_bytes(row, "reason"));
        lifecycle_fail(service, instance, TASK_EXIT, reason);
        free(reason);
    }
    if (instance->state == INSTANCE_CONNECTED)
        instance->cutoff_us = service->now_us + PARTING_US;
    else
        instances_free(service, instance);
}

void service_take_roster(struct service *service, struct slice roster)
{
    service->roster++;
    service->is_stirred = true;
    service->is_removed = msgpack_get_flag(roster, "is_removed");
    take_blocked(service, msgpack_get(roster, "blocked"));
    for (struct slice rest = msgpack_items(msgpack_get(roster, "jobs")), row;
         msgpack_take(&rest, &row);)
        take_job(service, row);
    LIST_EACH (struct instance, instance, &service->instances, link) {
        bool is_awaited = !instance->host && instance->state == INSTANCE_CONNECTED &&
                          service->now_us - instance->started_us < LISTING_US;
        if (instance->listed != service->roster && !is_awaited && !instance->cutoff_us)
            instances_free(service, instance);
    }
    LIST_EACH (struct session, session, &service->sessions, link) {
        if (service->is_removed) {
            sessions_end(service, session,
                         &(struct error){ERROR_NOT_FOUND, "the service was removed"});
            sessions_close(service, session);
        }
    }
}

#include "broker/services.h"

#include "base/suggest.h"
#include "base/text.h"
#include "broker/dispatchers.h"
#include "broker/replicas.h"
#include "config/service_section.h"
#include "os/clock.h"

struct deployment *services_draft(struct broker *broker)
{
    struct deployment *deployment = MEMORY_NEW(struct deployment);
    deployment->broker = broker;
    request_init(&deployment->request);
    return deployment;
}

void services_unblock(struct deployment *deployment)
{
    ARRAY_EACH (host, &deployment->blocked)
        free(*host);
    ARRAY_FREE(&deployment->blocked);
}

void services_discard(struct deployment *deployment)
{
    dispatchers_let_go(deployment);
    services_unblock(deployment);
    request_free(&deployment->request);
    terms_free(&deployment->terms);
    buffer_free(&deployment->environment);
    buffer_free(&deployment->section);
    buffer_free(&deployment->status);
    ARRAY_FREE(&deployment->jobs);
    free(deployment->name);
    free(deployment->user);
    free(deployment);
}

struct services *services_create(void)
{
    return MEMORY_NEW(struct services);
}

void services_destroy(struct services *services)
{
    ARRAY_EACH (deployment, &services->all)
        services_discard(*deployment);
    ARRAY_FREE(&services->all);
    free(services);
}

static int compare_names(const void *first, const void *second)
{
    return strcmp((*(struct deployment *const *)first)->name,
                  (*(struct deployment *const *)second)->name);
}

void services_add(struct services *services, struct deployment *deployment)
{
    ARRAY_PUSH(&services->all, deployment);
    qsort(services->all.items, services->all.count, sizeof(struct deployment *), compare_names);
}

struct deployment *services_find_any(const struct broker *broker, struct slice name)
{
    ARRAY_EACH (deployment, &broker->services->all) {
        if (slice_is(name, (*deployment)->name))
            return *deployment;
    }
    return NULL;
}

struct deployment *services_find(const struct broker *broker, struct slice name,
                                 struct error *error)
{
    struct deployment *found = services_find_any(broker, name);
    if (found && !found->is_removed)
        return found;
    struct suggestion suggestion = {name};
    ARRAY_EACH (deployment, &broker->services->all) {
        if (!(*deployment)->is_removed)
            suggest_offer(&suggestion, (*deployment)->name);
    }
    error_fill(error, ERROR_NOT_FOUND, "there is no service '%s'", TEXT_SHOWN(name));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; `tutti services` lists them");
    return NULL;
}

static struct deployment *find_owner(const struct broker *broker, const struct job *job)
{
    struct deployment *deployment =
        job->replica.service ? services_find_any(broker, slice_of(job->request.name)) : NULL;
    return deployment && deployment->id == job->replica.service &&
                   deployment->generation == job->replica.generation
               ? deployment
               : NULL;
}

void services_put_blocked(const struct deployment *deployment, struct buffer *out)
{
    msgpack_put_array(out, deployment->blocked.count);
    ARRAY_EACH (host, &deployment->blocked)
        msgpack_put_text(out, *host);
}

void services_save(const struct deployment *deployment)
{
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    char *locator = deployment->generation ? locator_spell(&deployment->locator) : NULL;
    msgpack_put_int(msgpack_field(map, "id"), deployment->id);
    msgpack_put_text(msgpack_field(map, "user"), deployment->user);
    msgpack_put_int(msgpack_field(map, "revision"), deployment->revision);
    msgpack_put_int(msgpack_field(map, "deployed_at_ms"), deployment->deployed_at_ms);
    request_encode(&deployment->request, msgpack_field(map, "request"));
    msgpack_put_binary(msgpack_field(map, "environment"), buffer_slice(&deployment->environment));
    msgpack_put_binary(msgpack_field(map, "service"), buffer_slice(&deployment->section));
    services_put_blocked(deployment, msgpack_field(map, "blocked"));
    msgpack_put_int(msgpack_field(map, "generation"), deployment->generation);
    msgpack_put_text(msgpack_field(map, "locator"), locator);
    msgpack_put_bool(msgpack_field(map, "is_removed"), deployment->is_removed);
    char *key = text_format(SERVICES_PREFIX "%s", deployment->name);
    journal_put(deployment->broker->journal, key, buffer_slice(&record));
    free(key);
    free(locator);
    buffer_free(&record);
}

bool services_restore(struct broker *broker, struct slice name, struct slice record)
{
    struct deployment *deployment = services_draft(broker);
    struct error error;
    deployment->id = msgpack_get_int(record, "id", 0);
    deployment->name = slice_copy(name);
    deployment->user = slice_copy(msgpack_get_bytes(record, "user"));
    deployment->revision = msgpack_get_int(record, "revision", 0);
    deployment->deployed_at_ms = msgpack_get_int(record, "deployed_at_ms", 0);
    buffer_append_slice(&deployment->environment, msgpack_get_bytes(record, "environment"));
    buffer_append_slice(&deployment->section, msgpack_get_bytes(record, "service"));
    for (struct slice rest = msgpack_items(msgpack_get(record, "blocked")), host;
         msgpack_take(&rest, &host);)
        ARRAY_PUSH(&deployment->blocked, slice_copy(msgpack_bytes(host)));
    deployment->generation = msgpack_get_int(record, "generation", 0);
    deployment->is_removed = msgpack_get_flag(record, "is_removed");
    services_add(broker->services, deployment);
    return request_restore(&deployment->request, msgpack_get(record, "request"), &error) &&
           service_section_decode(buffer_slice(&deployment->section), &deployment->terms, &error) &&
           (!deployment->generation ||
            locator_parse(msgpack_get_bytes(record, "locator"), &deployment->locator, &error));
}

/* A crash may have come between the end of a generation and that of its jobs. */
void services_begin(struct broker *broker)
{
    ARRAY_EACH (each, &broker->scheduler.jobs) {
        struct job *job = *each;
        struct deployment *deployment = job_has_ended(job) ? NULL : find_owner(broker, job);
        if (deployment)
            ARRAY_PUSH(&deployment->jobs, job->id);
        else if (job->replica.service)
            scheduler_cancel(&broker->scheduler, job, STOP_SIGNAL, clock_wall_ms());
    }
    ARRAY_EACH (deployment, &broker->services->all)
        dispatchers_watch(*deployment);
}

void services_end(struct broker *broker)
{
    ARRAY_EACH (deployment, &broker->services->all)
        dispatchers_let_go(*deployment);
}

void services_note_job(struct broker *broker, const struct job *job)
{
    struct deployment *deployment = find_owner(broker, job);
    if (deployment)
        dispatchers_inform(deployment);
}

bool services_admits(const struct deployment *deployment, const char *user, struct error *error)
{
    return strcmp(user, deployment->user) == 0 || terms_lists_user(&deployment->terms, user) ||
           error_set(error, ERROR_DENIED, "%s belongs to %s, who may add %s to its service.users",
                     deployment->name, deployment->user, user);
}

static bool is_leaf(const struct governance *governance, const char *path)
{
    const struct consumer *consumer = consumer_tree_find(governance->consumers, slice_of(path));
    return consumer && !consumer->children.count;
}

bool services_check_consumers(const struct broker *broker, const struct governance *next,
                              struct error *error)
{
    ARRAY_EACH (each, &broker->services->all) {
        const char *path = (*each)->request.consumer;
        if (path && !(*each)->is_removed && is_leaf(broker->scheduler.governance, path) &&
            !is_leaf(next, path))
            return error_invalid(error,
                                 "%s cannot be removed or given children while it has the service "
                                 "%s; undeploy that, or deploy it under another",
                                 path, (*each)->name);
    }
    return true;
}

void services_remove(struct deployment *deployment)
{
    deployment->is_removed = true;
    buffer_free(&deployment->environment);
    services_save(deployment);
    replicas_stop_all(deployment);
    dispatchers_inform(deployment);
}

void services_forget(struct deployment *deployment)
{
    struct services *services = deployment->broker->services;
    char *key = text_format(SERVICES_PREFIX "%s", deployment->name);
    journal_delete(deployment->broker->journal, key);
    free(key);
    size_t kept = 0;
    ARRAY_EACH (each, &services->all) {
        if (*each != deployment)
            services->all.items[kept++] = *each;
    }
    services->all.count = kept;
    services_discard(deployment);
}

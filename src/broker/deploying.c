/* The calls that deploy, list and remove services. */
#include <ctype.h>
#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "broker/dispatchers.h"
#include "broker/replicas.h"
#include "broker/routes.h"
#include "broker/submission.h"
#include "config/service_section.h"
#include "os/clock.h"
#include "schedule/plan.h"

enum {
    MAX_SERVICES = 512, /* each has a process on the broker's host */
    MAX_NAME_BYTES = 63,
};

/* A failure may quote a task or a traceback, so it is as private as a job's output. */
static void describe(const struct call *call, const struct deployment *deployment,
                     struct buffer *out)
{
    const struct request *request = &deployment->request;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "name"), deployment->name);
    msgpack_put_text(msgpack_field(map, "user"), deployment->user);
    msgpack_put_text(msgpack_field(map, "consumer"),
                     request->consumer ? request->consumer : CONSUMER_DEFAULT_PATH);
    msgpack_put_text(msgpack_field(map, "state"), deployment->is_removed             ? "removing"
                                                  : dispatchers_is_ready(deployment) ? "up"
                                                                                     : "starting");
    msgpack_put_int(msgpack_field(map, "revision"), deployment->revision);
    msgpack_put_time(msgpack_field(map, "deployed_at"), deployment->deployed_at_ms);
    msgpack_put_int(msgpack_field(map, "min"), deployment->terms.least_replicas);
    msgpack_put_int(msgpack_field(map, "max"), deployment->terms.most_replicas);
    services_put_blocked(deployment, msgpack_field(map, "blocked"));
    msgpack_put_text(msgpack_field(map, "dispatcher"),
                     deployment->generation ? deployment->locator.address.authority : NULL);
    msgpack_copy_fields(map, buffer_slice(&deployment->status),
                        principal_stands_for(&call->principal, deployment->user) ? NULL : "error");
}

static bool check_name(const char *name, struct error *error)
{
    bool ok = isalnum((unsigned char)name[0]) && strlen(name) <= MAX_NAME_BYTES;
    for (const char *at = name; *at; at++)
        ok &= isalnum((unsigned char)*at) || strchr("._-", *at);
    return ok || error_invalid(error,
                               "name: '%s' cannot name a service; use up to 63 letters, digits, "
                               "dots, dashes and underscores",
                               TEXT_SHOWN(slice_of(name)));
}

static bool check_request(const struct request *request, struct error *error)
{
    const char *misfit = request->members != 1 || request->min_members > 1 ? "members"
                         : request->array                                  ? "array"
                         : request->after                                  ? "after"
                         : request->wait_limit_ms != REQUEST_UNSET         ? "wait_limit"
                         : request->has_input                              ? "input"
                                                                           : NULL;
    return check_name(request->name, error) &&
           (request->stop_signal == SIGTERM ||
            error_invalid(error,
                          "signal: an instance finishes its task only at TERM; remove this")) &&
           (!misfit || error_invalid(error,
                                     "%s: each instance is one member that may start at any time; "
                                     "remove this, and give service.replicas",
                                     misfit));
}

static bool check_terms(const struct broker *broker, const struct service_terms *terms,
                        struct error *error)
{
    ARRAY_EACH (value, &terms->values) {
        if (schema_find(ontology_schema(broker->ontology), slice_of(value->name)) != RESOURCE_NONE)
            return error_invalid(error, "service: values: the site has '%s'; choose another name",
                                 value->name);
    }
    return terms->protocol == PROTOCOL_TASKS ||
           error_invalid(error, "service: this version deploys only those whose protocol is tasks");
}

/* What no host could ever run is refused now, rather than when a client waits for it. */
static bool check_can_run(struct broker *broker, struct job *model, struct error *error)
{
    struct buffer plan = {0};
    bool ok = plan_describe(&broker->scheduler, model, clock_wall_ms(), &plan, error);
    if (ok && slice_is(msgpack_get_bytes(buffer_slice(&plan), "outcome"), "refused"))
        ok = error_set(error, ERROR_UNPLACEABLE, "no instance could run: %.*s",
                       SLICE_ARGS(msgpack_get_bytes(buffer_slice(&plan), "reason")));
    buffer_free(&plan);
    return ok;
}

/* Fills in what a revision replaces. */
static bool read_revision(const struct call *call, struct slice params, struct deployment *next,
                          struct error *error)
{
    struct broker *broker = call->broker;
    struct slice environment = msgpack_get(params, "env");
    struct job *model = job_create();
    buffer_append_slice(&next->section, msgpack_get(params, "service"));
    bool ok = principal_may_run_as(&call->principal, call->principal.name, error) &&
              journal_check_room(broker->journal, error) &&
              request_restore(&model->request, msgpack_get(params, "request"), error) &&
              request_make_instance(&model->request, error) &&
              request_complete(&model->request, error) && check_request(&model->request, error) &&
              submission_attribute(broker, &call->principal, model, error) &&
              service_section_decode(buffer_slice(&next->section), &next->terms, error) &&
              check_terms(broker, &next->terms, error) &&
              submission_seal(broker, environment, &next->environment, error) &&
              check_can_run(broker, model, error);
    request_free(&next->request);
    next->request = model->request;
    request_init(&model->request);
    job_destroy(model);
    return ok;
}

static bool check_may_replace(const struct call *call, const struct deployment *old,
                              struct error *error)
{
    if (!old)
        return call->broker->services->all.count < MAX_SERVICES ||
               error_set(error, ERROR_FAILED, "the limit is %d services; remove one", MAX_SERVICES);
    if (old->is_removed)
        return error_set(error, ERROR_UNAVAILABLE, "%s is still being removed; try again soon",
                         old->name);
    return strcmp(old->user, call->principal.name) == 0 ||
           error_set(error, ERROR_DENIED, "name: %s has a service of that name; choose another",
                     old->user);
}

static void revise(struct deployment *deployment, struct deployment *next)
{
    struct deployment old = *deployment;
    deployment->request = next->request;
    deployment->environment = next->environment;
    deployment->section = next->section;
    deployment->terms = next->terms;
    next->request = old.request;
    next->environment = old.environment;
    next->section = old.section;
    next->terms = old.terms;
    services_discard(next);
    services_unblock(deployment);
}

/* NULL if it cannot be deployed. */
static struct deployment *draft(const struct call *call, struct slice params, struct error *error)
{
    struct deployment *next = services_draft(call->broker);
    if (read_revision(call, params, next, error) &&
        check_may_replace(call, services_find_any(call->broker, slice_of(next->request.name)),
                          error))
        return next;
    services_discard(next);
    return NULL;
}

static enum call_outcome check(struct call *call, struct slice params, struct error *error)
{
    struct deployment *next = draft(call, params, error);
    if (!next)
        return CALL_FAILED;
    services_discard(next);
    return CALL_ANSWERED;
}

/* {request, service, env}. Each call makes a revision, since the program may have changed. */
static enum call_outcome deploy(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct deployment *next = draft(call, params, error);
    if (!next)
        return CALL_FAILED;
    struct deployment *deployment = services_find_any(broker, slice_of(next->request.name));
    if (deployment) {
        revise(deployment, next);
    } else {
        deployment = next;
        deployment->name = text_copy(next->request.name);
        deployment->user = text_copy(call->principal.name);
        deployment->id = 1000 * clock_wall_ms() + (int64_t)(broker->call_count % 1000);
        services_add(broker->services, deployment);
        dispatchers_watch(deployment);
    }
    deployment->revision++;
    deployment->deployed_at_ms = clock_wall_ms();
    call_describe(call, "service %s, revision %" PRId64, deployment->name, deployment->revision);
    services_save(deployment);
    dispatchers_inform(deployment);
    describe(call, deployment, &call->result);
    return CALL_ANSWERED;
}

static enum call_outcome list(struct call *call, struct slice params, struct error *error)
{
    (void)params, (void)error;
    ARRAY_EACH (deployment, &call->broker->services->all)
        describe(call, *deployment, &call->items);
    return CALL_ANSWERED;
}

/* One that is being removed too. */
static struct deployment *find(const struct call *call, struct slice params, struct error *error)
{
    struct slice name = msgpack_get_bytes(params, "id");
    struct deployment *found = services_find_any(call->broker, name);
    return found ? found : services_find(call->broker, name, error);
}

static enum call_outcome get(struct call *call, struct slice params, struct error *error)
{
    const struct deployment *deployment = find(call, params, error);
    if (!deployment)
        return CALL_FAILED;
    describe(call, deployment, &call->result);
    return CALL_ANSWERED;
}

static struct deployment *find_own(struct call *call, struct slice params, struct error *error)
{
    struct deployment *found = find(call, params, error);
    if (found && !principal_stands_for(&call->principal, found->user)) {
        error_fill(error, ERROR_DENIED, "%s belongs to %s; only its user and admins may do this",
                   found->name, found->user);
        return NULL;
    }
    if (found)
        call_describe(call, "service %s, of %s", found->name, found->user);
    return found;
}

static enum call_outcome undeploy(struct call *call, struct slice params, struct error *error)
{
    struct deployment *deployment = find_own(call, params, error);
    if (!deployment)
        return CALL_FAILED;
    services_remove(deployment);
    describe(call, deployment, &call->result);
    return CALL_ANSWERED;
}

static enum call_outcome free_hosts(struct call *call, struct slice params, struct error *error)
{
    struct deployment *deployment = find_own(call, params, error);
    if (!deployment)
        return CALL_FAILED;
    services_unblock(deployment);
    services_save(deployment);
    replicas_stop_waiting(deployment);
    dispatchers_inform(deployment);
    describe(call, deployment, &call->result);
    return CALL_ANSWERED;
}

const struct route service_routes[] = {
    {"services.list", PERMISSION_READ, list, "GET", "services", ROUTE_LIST},
    {"services.deploy",
     PERMISSION_SUBMIT,
     deploy,
     "POST",
     "services",
     ROUTE_RESULT,
     {"request", "service", "env"},
     ROUTE_AUDITED},
    {"services.check", PERMISSION_SUBMIT, check},
    {"services.get", PERMISSION_READ, get, "GET", "services/{id}"},
    {"services.undeploy", PERMISSION_CANCEL, undeploy, "POST", "services/{id}/undeploy",
     .flags = ROUTE_AUDITED},
    {"services.unblock", PERMISSION_CANCEL, free_hosts, "POST", "services/{id}/unblock",
     .flags = ROUTE_AUDITED},
    {0},
};

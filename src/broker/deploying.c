/* The calls that deploy, list and remove services. */
#include <ctype.h>
#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "broker/casting.h"
#include "broker/dispatchers.h"
#include "broker/replicas.h"
#include "broker/routes.h"
#include "broker/serving.h"
#include "broker/serving_view.h"
#include "broker/submission.h"
#include "config/cast.h"
#include "config/service_section.h"
#include "os/clock.h"
#include "schedule/plan.h"
#include "substrate/model.h"

enum {
    MAX_SERVICES = 512, /* each has a process on the broker's host */
    MAX_NAME_BYTES = 63,
};

/* A failure may quote a task or a traceback, so it is as private as a job's output. */
static void describe(const struct call *call, const struct deployment *deployment,
                     struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "name"), deployment->name);
    msgpack_put_text(msgpack_field(map, "user"), deployment->user);
    msgpack_put_text(msgpack_field(map, "consumer"), edition_consumer(deployment->edition));
    msgpack_put_text(msgpack_field(map, "protocol"),
                     services_is_http(deployment) ? "http" : "tasks");
    msgpack_put_int(msgpack_field(map, "revision"), deployment->edition->revision);
    msgpack_put_time(msgpack_field(map, "deployed_at"), deployment->edition->deployed_at_ms);
    msgpack_put_int(msgpack_field(map, "min"), deployment->edition->terms.least_replicas);
    msgpack_put_int(msgpack_field(map, "max"), deployment->edition->terms.most_replicas);
    if (services_is_http(deployment)) {
        serving_describe(deployment, map);
        return;
    }
    msgpack_put_text(msgpack_field(map, "state"), deployment->is_removed             ? "removing"
                                                  : dispatchers_is_ready(deployment) ? "up"
                                                                                     : "starting");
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

static bool check_request(const struct edition *edition, struct error *error)
{
    const struct request *request = &edition->request;
    bool is_http = edition->terms.protocol == PROTOCOL_HTTP;
    const char *misfit = request->members != 1 && !is_http                    ? "members"
                         : request_least_members(request) != request->members ? "min_members"
                         : request->array                                     ? "array"
                         : request->after                                     ? "after"
                         : request->wait_limit_ms != REQUEST_UNSET            ? "wait_limit"
                         : request->has_input                                 ? "input"
                                                                              : NULL;
    if (!check_name(request->name, error))
        return false;
    if (!is_http && request->stop_signal != SIGTERM)
        return error_invalid(error,
                             "signal: an instance finishes its task only at TERM; remove this");
    if (!is_http && request_spec(request)->hardware.may_swap)
        return error_invalid(error, "accelerator.swap: an instance that is swapped out would hold "
                                    "up its tasks; remove this");
    if (is_http && request->time_limit_ms != REQUEST_UNSET)
        return error_invalid(error, "time: a limit would cut requests short; remove it, and give "
                                    "service.idle_for");
    return !misfit || error_invalid(error,
                                    "%s: each instance is one %s that may start at any time; "
                                    "remove this, and give service.replicas",
                                    misfit, is_http ? "whole gang" : "member");
}

static bool check_terms(const struct broker *broker, const struct service_terms *terms,
                        struct error *error)
{
    ARRAY_EACH (value, &terms->values) {
        if (schema_find(ontology_schema(broker->ontology), slice_of(value->name)) != RESOURCE_NONE)
            return error_invalid(error, "service: values: the site has '%s'; choose another name",
                                 value->name);
    }
    if (terms->http.follow && !model_check_name(terms->http.follow, error))
        return error_prefix(error, "service: follow");
    return !terms->http.follow || broker->options.config->volume.path ||
           error_invalid(error, "service: follow: the site has no volume to find models on; name "
                                "one as 'volume' in its configuration");
}

/* What no host could ever run is refused now, rather than when a client waits for it. */
static bool check_can_run(struct broker *broker, const struct edition *edition, const char *user,
                          int64_t least, struct error *error)
{
    struct buffer plan = {0};
    struct job *model = replicas_draft(&(struct deployment){.user = (char *)user}, edition);
    bool is_firm = least && edition->terms.protocol == PROTOCOL_HTTP;
    model->request.preemptible &= !is_firm;
    bool ok = plan_describe(&broker->scheduler, model, clock_wall_ms(), &plan, error);
    if (ok && slice_is(msgpack_get_bytes(buffer_slice(&plan), "outcome"), "refused"))
        ok = error_set(error, ERROR_UNPLACEABLE, "no instance could run%s: %.*s",
                       is_firm ? " as one of the minimum, which are not preemptible" : "",
                       SLICE_ARGS(msgpack_get_bytes(buffer_slice(&plan), "reason")));
    job_destroy(model);
    buffer_free(&plan);
    return ok;
}

static bool read_request(const struct call *call, struct slice map, struct request *request,
                         struct error *error)
{
    struct job *model = job_create();
    bool ok = request_restore(&model->request, map, error) &&
              request_make_instance(&model->request, error) &&
              request_complete(&model->request, error) &&
              submission_attribute(call->broker, &call->principal, model, error) &&
              scheduler_check(&call->broker->scheduler, model, clock_wall_ms(), error);
    *request = model->request;
    request_init(&model->request);
    job_destroy(model);
    return ok;
}

static bool check_may_replace(const struct call *call, const struct edition *next,
                              struct error *error)
{
    const struct deployment *old = services_find_any(call->broker, slice_of(next->request.name));
    if (!old)
        return call->broker->services->all.count < MAX_SERVICES ||
               error_set(error, ERROR_FAILED, "the limit is %d services; remove one", MAX_SERVICES);
    if (old->is_removed)
        return error_set(error, ERROR_UNAVAILABLE, "%s is still being removed; try again soon",
                         old->name);
    if (strcmp(old->user, call->principal.name) != 0)
        return error_set(error, ERROR_DENIED, "name: %s has a service of that name; choose another",
                         old->user);
    const struct service_terms *was = &old->edition->terms;
    return (was->protocol == next->terms.protocol && was->http.role == next->terms.http.role &&
            was->http.handshake == next->terms.http.handshake) ||
           error_invalid(error,
                         "service: %s has another protocol, role or handshake; undeploy it first, "
                         "or choose another name",
                         old->name);
}

/* Or one user could have another's requests. */
static bool check_model_is_free(const struct broker *broker, const struct edition *next,
                                const char *user, struct error *error)
{
    if (next->terms.protocol != PROTOCOL_HTTP)
        return true;
    ARRAY_EACH (each, &broker->services->all) {
        const struct deployment *other = *each;
        const struct http_terms *theirs = &other->edition->terms.http;
        if (!services_is_http(other) || strcmp(other->name, next->request.name) == 0)
            continue;
        if (strcmp(edition_model(other->edition), edition_model(next)) == 0 &&
            strcmp(other->user, user) != 0 && (other->edition->is_public || !next->is_public))
            return error_set(error, ERROR_DENIED,
                             "service: %s's service %s answers for the model '%s'; give another as "
                             "service.model",
                             other->user, other->name, edition_model(next));
        if (theirs->role && next->terms.http.role &&
            theirs->handshake != next->terms.http.handshake)
            return error_invalid(
                error, "service: handshake: %s has the other, and a gateway speaks only one",
                other->name);
    }
    return true;
}

/* NULL if it cannot be deployed. */
static struct edition *draft(const struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    const struct principal *caller = &call->principal;
    struct edition *next = edition_create();
    next->is_public = caller->permissions & PERMISSION_ADMINISTER;
    buffer_append_slice(&next->section, msgpack_get(params, "service"));
    if (principal_may_run_as(caller, caller->name, error) &&
        journal_check_room(broker->journal, error) &&
        read_request(call, msgpack_get(params, "request"), &next->request, error) &&
        service_section_decode(buffer_slice(&next->section), ontology_schema(broker->ontology),
                               &next->terms, error) &&
        check_request(next, error) && check_terms(broker, &next->terms, error) &&
        submission_seal(broker, msgpack_get(params, "env"), &next->environment, error) &&
        check_can_run(broker, next, caller->name, next->terms.least_replicas, error) &&
        check_may_replace(call, next, error) &&
        check_model_is_free(broker, next, caller->name, error))
        return next;
    edition_destroy(next);
    return NULL;
}

static enum call_outcome check(struct call *call, struct slice params, struct error *error)
{
    struct edition *next = draft(call, params, error);
    edition_destroy(next);
    return next ? CALL_ANSWERED : CALL_FAILED;
}

static enum call_outcome answer_change(struct call *call, struct deployment *deployment)
{
    services_save(deployment);
    services_inform(deployment);
    if (services_is_http(deployment)) {
        casting_follow_models(call->broker);
        casting_refresh_now(call->broker);
    }
    describe(call, deployment, &call->result);
    return CALL_ANSWERED;
}

/* {request, service, env}. Each call makes a revision, since the program may have changed. */
static enum call_outcome deploy(struct call *call, struct slice params, struct error *error)
{
    struct edition *next = draft(call, params, error);
    if (!next)
        return CALL_FAILED;
    struct deployment *deployment = services_find_any(call->broker, slice_of(next->request.name));
    if (deployment)
        services_revise(deployment, next);
    else
        deployment = services_add(call->broker, call->principal.name, next);
    call_describe(call, "service %s, revision %" PRId64, deployment->name, next->revision);
    return answer_change(call, deployment);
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
    replicas_stop_waiting(deployment);
    return answer_change(call, deployment);
}

/* Starting an instance runs a command as the service's user. */
static struct deployment *find_own_server(struct call *call, struct slice params,
                                          struct error *error)
{
    struct deployment *found = services_find(call->broker, msgpack_get_bytes(params, "id"), error)
                                   ? find_own(call, params, error)
                                   : NULL;
    if (!found || !principal_may_run_as(&call->principal, found->user, error))
        return NULL;
    if (!services_is_http(found))
        error_invalid(error, "%s is a service of tasks; change it with `tutti deploy`",
                      found->name);
    return services_is_http(found) ? found : NULL;
}

static bool read_number(struct slice params, const char *key, int64_t most, int64_t *number,
                        struct error *error)
{
    struct slice value = msgpack_get(params, key);
    *number = msgpack_int(value, -1);
    return msgpack_is(value, MSGPACK_NIL) || (*number >= 0 && *number <= most) ||
           error_invalid(error, "%s: write a whole number from 0 to %" PRId64, key, most);
}

/* {id, min, max} */
static enum call_outcome scale(struct call *call, struct slice params, struct error *error)
{
    struct deployment *deployment = find_own_server(call, params, error);
    int64_t least, most;
    if (!deployment || !read_number(params, "min", TERMS_MAX_REPLICAS, &least, error) ||
        !read_number(params, "max", TERMS_MAX_REPLICAS, &most, error))
        return CALL_FAILED;
    struct service_terms bounds = deployment->edition->terms;
    if (least < 0 && most < 0)
        return error_invalid(error, "give min, max or both");
    if (!terms_bound(&bounds, least, most, error) ||
        (least > 0 &&
         !check_can_run(call->broker, deployment->edition, deployment->user, least, error)))
        return CALL_FAILED;
    edition_rebound(deployment->edition, &bounds);
    return answer_change(call, deployment);
}

/* {id, revision} */
static enum call_outcome roll_back(struct call *call, struct slice params, struct error *error)
{
    struct deployment *deployment = find_own_server(call, params, error);
    int64_t revision;
    if (!deployment || !read_number(params, "revision", INT32_MAX, &revision, error))
        return CALL_FAILED;
    struct edition *edition =
        revision < 0 ? serving_fallback(deployment) : services_edition(deployment, revision);
    if (!edition)
        return error_set(
            error, ERROR_NOT_FOUND, "%s has no %s; `tutti service %s` lists them", deployment->name,
            revision < 0 ? "earlier revision that has served" : "such revision", deployment->name);
    if (!check_model_is_free(call->broker, edition, deployment->user, error) ||
        !check_can_run(call->broker, edition, deployment->user,
                       deployment->edition->terms.least_replicas, error))
        return CALL_FAILED;
    edition_rebound(edition, &deployment->edition->terms);
    serving_turn_to(deployment, edition);
    edition->is_proven = false;
    deployment->edition = edition;
    call_describe(call, "service %s, to revision %" PRId64, deployment->name, edition->revision);
    return answer_change(call, deployment);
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
    {"services.scale",
     PERMISSION_SUBMIT,
     scale,
     "POST",
     "services/{id}/scale",
     ROUTE_RESULT,
     {"min", "max"},
     ROUTE_AUDITED},
    {"services.rollback",
     PERMISSION_SUBMIT,
     roll_back,
     "POST",
     "services/{id}/rollback",
     ROUTE_RESULT,
     {"revision"},
     ROUTE_AUDITED},
    {CAST_REPORT_METHOD, PERMISSION_GATEWAY, casting_take_report},
    {0},
};

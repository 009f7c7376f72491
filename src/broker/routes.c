#include "broker/routes.h"

#include "broker/admission.h"
#include "broker/apply.h"
#include "broker/bundles.h"
#include "broker/entities.h"
#include "broker/executors.h"
#include "broker/inquiries.h"
#include "broker/jobs.h"
#include "broker/subject.h"
#include "broker/submission.h"
#include "broker/usage.h"
#include "net/feed.h"

static enum call_outcome ping(struct call *call, struct slice params, struct error *error)
{
    (void)call;
    (void)params;
    (void)error;
    return CALL_ANSWERED;
}

static const struct route general_routes[] = {
    {"ping", PERMISSION_READ | PERMISSION_SERVE, ping},
    {"hosts.list", PERMISSION_READ, entities_list, "GET", "hosts", ROUTE_LIST, {"resreq"}},
    {"devices.list", PERMISSION_READ, entities_list, "GET", "devices", ROUTE_LIST, {"resreq"}},
    {"instances.list", PERMISSION_READ, entities_list, "GET", "instances", ROUTE_LIST, {"resreq"}},
    {"clusters.list", PERMISSION_READ, entities_list, "GET", "clusters", ROUTE_LIST, {"resreq"}},
    {"pods.list", PERMISSION_READ, entities_list, "GET", "pods", ROUTE_LIST, {"resreq"}},
    {"quotas.list", PERMISSION_READ, entities_list, "GET", "quotas", ROUTE_LIST, {"resreq"}},
    {"autoscalers.list",
     PERMISSION_READ,
     entities_list,
     "GET",
     "autoscalers",
     ROUTE_LIST,
     {"resreq"}},
    {"schema.list", PERMISSION_READ, entities_list_schema, "GET", "schema", ROUTE_LIST},
    {"jobs.list", PERMISSION_READ, jobs_list, "GET", "jobs", ROUTE_LIST, {"id"}},
    {"jobs.submit",
     PERMISSION_SUBMIT,
     submission_take,
     "POST",
     "jobs",
     ROUTE_RESULT,
     {"request", "requests", "env", "key"},
     ROUTE_AUDITED},
    {"jobs.plan", PERMISSION_SUBMIT, inquiries_plan, "POST", "plan", ROUTE_RESULT, {"request"}},
    {"jobs.get", PERMISSION_READ, jobs_get, "GET", "jobs/{id}"},
    {"jobs.wait", PERMISSION_READ, jobs_wait, "GET", "jobs/{id}/wait"},
    {"jobs.cancel", PERMISSION_CANCEL, jobs_cancel, "POST", "jobs/{id}/cancel",
     .flags = ROUTE_OWNED | ROUTE_AUDITED},
    {"jobs.wake", PERMISSION_CANCEL, jobs_resume, "POST", "jobs/{id}/wake",
     .flags = ROUTE_OWNED | ROUTE_AUDITED},
    {"config.apply", PERMISSION_APPLY, apply_config},
    {"config.preview", PERMISSION_APPLY, apply_preview},
    {"config.fetch", PERMISSION_SERVE, bundles_fetch},
    {"revisions.list", PERMISSION_READ, inquiries_list_revisions, "GET", "revisions", ROUTE_LIST},
    {"revisions.get", PERMISSION_READ, inquiries_get_revision},
    {"consumers.list",
     PERMISSION_READ,
     inquiries_list_consumers,
     "GET",
     "consumers",
     ROUTE_LIST,
     {"consumer"}},
    {"usage.report",
     PERMISSION_READ,
     usage_report,
     "GET",
     "usage",
     ROUTE_LIST,
     {"by", "since", "until", "consumer"}},
    {"usage.attempts",
     PERMISSION_READ,
     usage_list_attempts,
     "GET",
     "usage/attempts",
     ROUTE_LIST,
     {"since", "until", "consumer", "after", "limit"}},
    {"usage.tokens", PERMISSION_GATEWAY, usage_count_tokens},
    {"agent.register", PERMISSION_HOST, executors_register_agent},
    {"gateway.register", PERMISSION_GATEWAY, executors_register_gateway},
    {"member.report", PERMISSION_HOST, executors_report},
    {FEED_METHOD, PERMISSION_SERVE, entities_report},
    {0},
};

const struct route *route_next(const struct route *route)
{
    static const struct route *const tables[] = {
        general_routes, fleet_routes,   token_routes,   audit_routes, relay_routes, drain_routes,
        backup_routes,  service_routes, session_routes, cloud_routes, border_routes};
    if (route && route[1].method)
        return route + 1;
    bool is_past = !route;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct route *row = tables[i]; row->method; row++) {
            if (is_past)
                return row;
            is_past = row == route;
        }
    }
    return NULL;
}

static bool check_owner(const struct route *route, const struct call *call, struct slice params,
                        struct error *error)
{
    struct subject subject;
    if (!subject_find(call->broker, msgpack_get_bytes(params, "id"), &subject, error))
        return false;
    const char *user = subject.job->user;
    if (!principal_stands_for(&call->principal, user))
        return error_set(error, ERROR_DENIED,
                         "that job belongs to %s; only its user and admins may do this", user);
    return route->permission != PERMISSION_SUBMIT ||
           principal_may_run_as(&call->principal, user, error);
}

static enum call_outcome serve(const struct route *route, struct call *call, struct slice params,
                               struct error *error)
{
    struct broker *broker = call->broker;
    if (!broker->available || !call->principal.permissions) { /* the second came to a standby */
        *error = broker->fault;
        return CALL_FAILED;
    }
    if (!admission_holds(&call->principal, error) ||
        !principal_check(&call->principal, route->permission, error))
        return CALL_FAILED;
    struct buffer named = {0};
    enum call_outcome outcome = CALL_FAILED;
    if ((!slice_starts_with(slice_of(route->method), "jobs.") ||
         subject_settle_last(broker, &call->principal, &params, &named, error)) &&
        (!(route->flags & ROUTE_OWNED) || check_owner(route, call, params, error)))
        outcome = route->handler(call, params, error);
    if (route->flags & ROUTE_AUDITED && broker->available)
        journal_seal(broker->journal);
    buffer_free(&named);
    return outcome;
}

void route_serve(const struct route *route, struct call *call, const struct principal *principal,
                 struct slice params)
{
    struct error error;
    call->principal = *principal;
    call->method = route->method;
    enum call_outcome outcome = serve(route, call, params, &error);
    if (outcome == CALL_ANSWERED)
        call_finish(call);
    else if (outcome == CALL_FAILED)
        call_fail(call, &error);
}

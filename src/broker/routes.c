#include "broker/routes.h"

#include "broker/apply.h"
#include "broker/entities.h"
#include "broker/executors.h"
#include "broker/inquiries.h"
#include "broker/jobs.h"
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
    {"ping", PERMISSION_READ, ping},
    {"hosts.list", PERMISSION_READ, entities_list_hosts, "GET", "hosts", ROUTE_LIST, {"resreq"}},
    {"devices.list",
     PERMISSION_READ,
     entities_list_devices,
     "GET",
     "devices",
     ROUTE_LIST,
     {"resreq"}},
    {"instances.list",
     PERMISSION_READ,
     entities_list_instances,
     "GET",
     "instances",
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
     {"request", "requests", "env", "key"}},
    {"jobs.plan", PERMISSION_SUBMIT, inquiries_plan, "POST", "plan", ROUTE_RESULT, {"request"}},
    {"jobs.get", PERMISSION_READ, jobs_get, "GET", "jobs/{id}"},
    {"jobs.wait", PERMISSION_READ, jobs_wait, "GET", "jobs/{id}/wait"},
    {"jobs.cancel", PERMISSION_CANCEL, jobs_cancel, "POST", "jobs/{id}/cancel"},
    {"config.apply", PERMISSION_APPLY, apply_config},
    {"config.preview", PERMISSION_APPLY, apply_preview},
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
    {"usage.tokens", PERMISSION_SERVE, usage_count_tokens},
    {"agent.register", PERMISSION_SERVE, executors_register_agent},
    {"gateway.register", PERMISSION_SERVE, executors_register_gateway},
    {"member.report", PERMISSION_SERVE, executors_report},
    {FEED_METHOD, PERMISSION_SERVE, entities_report},
    {0},
};

const struct route *route_next(const struct route *route)
{
    static const struct route *const tables[] = {general_routes, relay_routes, drain_routes,
                                                 backup_routes};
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

void route_serve(const struct route *route, struct call *call, struct principal principal,
                 struct slice params)
{
    struct error error;
    enum call_outcome outcome = CALL_FAILED;
    call->principal = principal;
    if (!call->broker->available)
        error = call->broker->fault;
    else if (principal_check(principal, route->permission, &error))
        outcome = route->handler(call, params, &error);
    if (outcome == CALL_ANSWERED)
        call_finish(call);
    else if (outcome == CALL_FAILED)
        call_fail(call, &error);
}

/* The calls that show the cloud, and settle its doubts. */
#include "base/text.h"
#include "base/units.h"
#include "broker/cloud.h"
#include "broker/routes.h"
#include "cloud/budget.h"
#include "cloud/errands.h"

static enum call_outcome list_machines(struct call *call, struct slice params, struct error *error)
{
    (void)params, (void)error;
    ARRAY_EACH (rental, &cloud_estate(call->broker)->rentals) {
        if ((*rental)->state != RENTAL_GONE)
            rental_describe(*rental, &call->items);
    }
    return CALL_ANSWERED;
}

static void put_amount(struct msgpack_open map, const char *key, double amount)
{
    if (isfinite(amount))
        msgpack_put_double(msgpack_field(map, key), amount);
    else
        msgpack_put_nil(msgpack_field(map, key));
}

static void describe_template(struct estate *estate, const struct cloud_provider *provider,
                              const struct cloud_template *template, struct buffer *out)
{
    const struct offer *offer = estate_offer(estate, provider->name, template->id);
    struct offer_size size = offer_size(offer, template);
    const char *problem = offer_problem(estate, provider->name, offer);
    problem = problem ? problem : estate_supplier(estate, provider->name)->problem;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "provider"), provider->name);
    msgpack_put_text(msgpack_field(map, "template"), template->id);
    put_amount(map, "cost_per_hour", template->price);
    put_amount(map, "cpus", size.cpus ? (double)size.cpus : NAN);
    put_amount(map, "mem_mib",
               size.mem_bytes ? floor((double)size.mem_bytes / (double)UNITS_MIB) : NAN);
    put_amount(map, "gpus", (double)size.gpus);
    put_amount(map, "available", offer->is_listed ? offer_left(estate, provider, template) : 0);
    msgpack_put_time(msgpack_field(map, "paused_until"),
                     offer->paused_until_ms > estate->now_ms ? offer->paused_until_ms : 0);
    msgpack_put_text(msgpack_field(map, "reason"),
                     problem || (size.cpus && size.mem_bytes)
                         ? problem
                         : "its size is unknown; state its cpus and mem");
}

static enum call_outcome list_templates(struct call *call, struct slice params, struct error *error)
{
    (void)params, (void)error;
    struct estate *estate = cloud_estate(call->broker);
    ARRAY_EACH (provider, &estate->settings->providers) {
        ARRAY_EACH (template, &provider->templates)
            describe_template(estate, provider, template, &call->items);
    }
    return CALL_ANSWERED;
}

static enum call_outcome list_budgets(struct call *call, struct slice params, struct error *error)
{
    (void)params, (void)error;
    struct estate *estate = cloud_estate(call->broker);
    ARRAY_EACH (budget, &estate->settings->budgets) {
        struct outlay outlay = budget_outlay(estate, budget->path);
        struct msgpack_open map = msgpack_begin_map(&call->items);
        msgpack_put_text(msgpack_field(map, "consumer"), budget->path);
        put_amount(map, "hosts", outlay.hosts);
        put_amount(map, "max_hosts", budget->most_hosts);
        put_amount(map, "per_hour", outlay.per_hour);
        put_amount(map, "max_per_hour", budget->most_per_hour);
        put_amount(map, "this_month", outlay.this_month);
        put_amount(map, "max_per_month", budget->most_per_month);
    }
    return CALL_ANSWERED;
}

/* {id}, with either a request_id or gone: true. */
static enum call_outcome settle(struct call *call, struct slice params, struct error *error)
{
    int64_t id;
    struct slice request = slice_trim(msgpack_get_bytes(params, "request_id"));
    if (!units_parse_integer(msgpack_get_bytes(params, "id"), 1, INT64_MAX, &id, error))
        return error_prefix(error, "id");
    if (!request.size != msgpack_get_flag(params, "gone") || !text_is_utf8(request) ||
        slice_holds(request, '\0'))
        return error_invalid(error, "give either the provider's id for the order, with "
                                    "--request-id, or --gone if nothing of it is running");
    char *request_id = request.size ? slice_copy(request) : NULL;
    bool ok = errands_settle(cloud_estate(call->broker), id, request_id, error);
    if (ok) {
        call_describe(call, "machine %lld: %s", (long long)id,
                      request_id ? TEXT_SHOWN(request) : "gone");
        cloud_step(call->broker);
    }
    free(request_id);
    return ok;
}

const struct route cloud_routes[] = {
    {"cloud.machines", PERMISSION_READ, list_machines, "GET", "cloud/machines", ROUTE_LIST},
    {"cloud.templates", PERMISSION_READ, list_templates, "GET", "cloud/templates", ROUTE_LIST},
    {"cloud.budgets", PERMISSION_READ, list_budgets, "GET", "cloud/budgets", ROUTE_LIST},
    {"cloud.settle",
     PERMISSION_ADMINISTER,
     settle,
     "POST",
     "cloud/machines/{id}/settle",
     ROUTE_RESULT,
     {"request_id", "gone"},
     ROUTE_AUDITED},
    {0},
};

/* cloud: the machines that are rented, what could be, and what that may cost. */
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"

static const struct {
    const char *name;
    const char *method;
    const char *columns;
    const char *if_none;
} lists[] = {
    {"machines", "cloud.machines",
     "ID=id,STATE=state,HOST=host,PROVIDER=provider,TEMPLATE=template,CONSUMER=consumer,$/"
     "HOUR=cost_per_hour,ORDERED=ordered_at,WHY=reason",
     "no machine is rented"},
    {"templates", "cloud.templates",
     "PROVIDER=provider,TEMPLATE=template,$/"
     "HOUR=cost_per_hour,CPUS=cpus,MEM_MIB=mem_mib,GPUS=gpus,AVAILABLE=available,PAUSED_UNTIL="
     "paused_until,WHY=reason",
     "the configuration has no cloud.providers"},
    {"budgets", "cloud.budgets",
     "CONSUMER=consumer,HOSTS=hosts,MAX=max_hosts,$/HOUR=per_hour,MAX=max_per_hour,$/"
     "MONTH=this_month,MAX=max_per_month",
     "the configuration has no cloud"},
};

static bool list(const struct invocation *invocation, size_t which, struct error *error)
{
    struct buffer rows = {0};
    bool ok =
        session_call_once(invocation, lists[which].method, (struct slice){0}, &rows, NULL, error);
    if (ok && invocation->json)
        print_json_list(buffer_slice(&rows));
    else if (ok && rows.size)
        print_rows(buffer_slice(&rows), lists[which].columns);
    else if (ok)
        print_notice("%s", lists[which].if_none);
    buffer_free(&rows);
    return ok;
}

static bool settle(const struct invocation *invocation, struct error *error)
{
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_text(msgpack_field(map, "id"), invocation->operands.items[1]);
    msgpack_put_text(msgpack_field(map, "request_id"), invocation_value(invocation, "request-id"));
    msgpack_put_bool(msgpack_field(map, "gone"), invocation_value(invocation, "gone") != NULL);
    bool ok =
        session_call_once(invocation, "cloud.settle", buffer_slice(&params), NULL, NULL, error);
    buffer_free(&params);
    return ok && list(invocation, 0, error);
}

static bool dispatch(const struct invocation *invocation, struct error *error)
{
    size_t count = invocation->operands.count;
    struct slice verb = slice_of(count ? invocation->operands.items[0] : "machines");
    if (slice_is(verb, "settle") && count == 2)
        return settle(invocation, error);
    if (invocation->own_values.count && !slice_is(verb, "settle"))
        return error_invalid(error, "--%s is only for `tutti cloud settle`",
                             invocation->own_values.items[0].name);
    for (size_t i = 0; count < 2 && i < COUNT_OF(lists); i++) {
        if (slice_is(verb, lists[i].name))
            return list(invocation, i, error);
    }
    return error_invalid(error,
                         "write `tutti cloud` with machines, templates, budgets, or settle ID");
}

static int command_cloud(struct invocation *invocation, struct error *error)
{
    return dispatch(invocation, error) ? EXIT_SUCCESS : COMMAND_FAILED;
}

static const struct own_flag cloud_flags[] = {
    {"request-id", "ID", "for settle: the provider's id for an order that is in doubt"},
    {"gone", NULL, "for settle: nothing of it is running, so forget it"},
    {NULL},
};

const struct command cloud_commands[] = {
    {"cloud", "[machines | templates | budgets | settle ID]",
     "Show the machines that are rented, and what they cost", "tutti cloud budgets", command_cloud,
     FLAGS_STATE | FLAGS_JSON, 0, 2, .own_flags = cloud_flags},
    {NULL},
};

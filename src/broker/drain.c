/* The calls that take hosts and GPUs out of use. Each has `names`: a host, a GPU or a range of
 * either, or a list of those. All are checked before any is changed, and the answer has an item for
 * each, as schedule/drains.h describes it. */
#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/routes.h"
#include "broker/step.h"
#include "config/host_range.h"
#include "os/clock.h"
#include "schedule/drains.h"

enum {
    MOST_TARGETS = 1000000,
    MOST_REASON_BYTES = 400,
};

#define LONGEST_DEADLINE_MS (365 * PLAN_DAY_MS)

struct target {
    struct entity host;
    int32_t gpu;
};

struct targets {
    struct broker *broker;
    struct error *error;
    ARRAY(struct target) all;
    struct buffer text; /* as they were named */
};

static bool refuse_host(const struct ontology *ontology, struct slice name, struct error *error)
{
    struct suggestion suggestion = {name};
    for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_HOST); row++)
        suggest_offer(&suggestion, ontology_name(ontology, (struct entity){ENTITY_HOST, row}));
    error_fill(error, ERROR_NOT_FOUND, "there is no host '%s'", TEXT_SHOWN(name));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; `tutti hosts` lists them");
    return false;
}

/* A host that has not been heard from may turn out to have any. */
static bool find_gpu(const struct machine *machine, struct slice part, int32_t *gpu)
{
    int64_t index;
    if (!slice_starts_with(part, "gpu") ||
        !units_parse_integer(slice_skip(part, 3), 0, FLEET_MAX_GPU_INDEX - 1, &index,
                             &(struct error){0}))
        return false;
    *gpu = (int32_t)index;
    return !machine || !machine->plan || drains_foremost(machine, *gpu) ||
           ((size_t)index < machine->gpus.count && machine->gpus.items[index].exists);
}

static bool take_name(void *context, struct slice name)
{
    struct targets *targets = context;
    const struct fleet *fleet = &targets->broker->scheduler.fleet;
    struct target target = {.gpu = DRAIN_WHOLE_HOST};
    struct slice part = name;
    struct slice host = slice_cut(&part, '/');
    if (!ontology_find(fleet->ontology, ENTITY_HOST, host, &target.host))
        return refuse_host(fleet->ontology, host, targets->error);
    if (host.size < name.size &&
        !find_gpu(fleet_machine(fleet, target.host.row), part, &target.gpu))
        return error_set(targets->error, ERROR_NOT_FOUND,
                         "there is no GPU '%s'; `tutti devices` lists them", TEXT_SHOWN(name));
    ARRAY_PUSH(&targets->all, target);
    return true;
}

static bool take_range(struct targets *targets, struct slice item)
{
    struct slice range = msgpack_bytes(item);
    uint64_t count;
    if (!range.size)
        return error_invalid(targets->error,
                             "names: write hosts or GPUs, as in gpu[01-04] or gpu01/gpu0");
    if (!host_range_count(range, &count, targets->error))
        return false;
    if (count > MOST_TARGETS - targets->all.count)
        return error_invalid(targets->error, "names: the limit is a million at once");
    buffer_printf(&targets->text, "%s%.*s", targets->text.size ? " " : "", SLICE_ARGS(range));
    return host_range_expand(range, take_name, targets);
}

static bool read_targets(struct targets *targets, struct slice params)
{
    struct slice names = msgpack_get(params, "names");
    if (!msgpack_is(names, MSGPACK_ARRAY) || !msgpack_count(names))
        return take_range(targets, names);
    bool ok = true;
    for (struct slice rest = msgpack_items(names), item; ok && msgpack_take(&rest, &item);)
        ok = take_range(targets, item);
    return ok;
}

static void targets_free(struct targets *targets)
{
    ARRAY_FREE(&targets->all);
    buffer_free(&targets->text);
}

static struct machine *machine_of(struct broker *broker, const struct target *target)
{
    return fleet_add(&broker->scheduler.fleet,
                     slice_of(ontology_name(broker->ontology, target->host)), clock_wall_ms());
}

/* Frees the targets. */
static enum call_outcome finish(struct call *call, struct targets *targets, bool ok)
{
    for (size_t i = 0; ok && i < targets->all.count; i++)
        drains_describe(machine_of(call->broker, &targets->all.items[i]), targets->all.items[i].gpu,
                        &call->items);
    targets_free(targets);
    return ok ? CALL_ANSWERED : CALL_FAILED;
}

static bool check_reason(struct slice reason, struct error *error)
{
    struct slice text = msgpack_bytes(reason);
    return msgpack_is(reason, MSGPACK_NIL) ||
           (text.size && text.size <= MOST_REASON_BYTES && text_is_utf8(text) &&
            !slice_holds(text, '\0')) ||
           error_invalid(error, "reason: write text of 1 to %d bytes", MOST_REASON_BYTES);
}

static bool read_deadline(struct slice deadline, int64_t now_ms, int64_t *at_ms,
                          struct error *error)
{
    int64_t ms;
    *at_ms = INT64_MAX;
    if (msgpack_is(deadline, MSGPACK_NIL))
        return true;
    if (!units_parse_duration(msgpack_bytes(deadline), &ms, error))
        return error_prefix(error, "deadline");
    if (ms > LONGEST_DEADLINE_MS)
        return error_invalid(error, "deadline: the longest is 365d; leave it out to have none");
    *at_ms = now_ms + ms;
    return true;
}

static enum call_outcome drain(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct targets targets = {broker, error};
    struct slice deadline = msgpack_get(params, "deadline");
    int64_t now_ms = clock_wall_ms(), deadline_ms;
    if (!check_reason(msgpack_get(params, "reason"), error) ||
        !read_deadline(deadline, now_ms, &deadline_ms, error) || !read_targets(&targets, params))
        return finish(call, &targets, false);
    char *reason = msgpack_copy_text(msgpack_get(params, "reason"));
    if (deadline_ms != INT64_MAX)
        buffer_printf(&targets.text, " within %.*s", SLICE_ARGS(msgpack_bytes(deadline)));
    call_describe(call, "%s%s%s", buffer_text(&targets.text), reason ? ": " : "",
                  reason ? reason : "");
    ARRAY_EACH (target, &targets.all)
        scheduler_drain(&broker->scheduler, machine_of(broker, target), target->gpu, reason,
                        deadline_ms, now_ms);
    free(reason);
    step_run_now(broker, now_ms);
    return finish(call, &targets, true);
}

static enum call_outcome undrain(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct targets targets = {broker, error};
    int64_t now_ms = clock_wall_ms();
    if (!read_targets(&targets, params))
        return finish(call, &targets, false);
    call_describe(call, "%s", buffer_text(&targets.text));
    ARRAY_EACH (target, &targets.all)
        scheduler_undrain(&broker->scheduler, machine_of(broker, target), target->gpu, now_ms);
    step_run_now(broker, now_ms);
    return finish(call, &targets, true);
}

static bool check_are_away(const struct targets *targets)
{
    ARRAY_EACH (target, &targets->all) {
        const struct machine *machine =
            fleet_machine(&targets->broker->scheduler.fleet, target->host.row);
        if (target->gpu != DRAIN_WHOLE_HOST)
            return error_invalid(
                targets->error,
                "this is for whole hosts; to stop the work on a GPU, drain it with a deadline");
        if (machine && machine->up)
            return error_invalid(targets->error,
                                 "%s is connected; drain it, or stop its agent first",
                                 machine->name);
    }
    return true;
}

static enum call_outcome part_with(struct call *call, struct slice params, struct error *error,
                                   void (*event)(struct scheduler *, struct machine *, int64_t))
{
    struct broker *broker = call->broker;
    struct targets targets = {broker, error};
    int64_t now_ms = clock_wall_ms();
    if (!read_targets(&targets, params) || !check_are_away(&targets))
        return finish(call, &targets, false);
    call_describe(call, "%s", buffer_text(&targets.text));
    ARRAY_EACH (target, &targets.all)
        event(&broker->scheduler, machine_of(broker, target), now_ms);
    step_run_now(broker, now_ms);
    return finish(call, &targets, true);
}

static enum call_outcome give_up(struct call *call, struct slice params, struct error *error)
{
    return part_with(call, params, error, scheduler_host_lost);
}

static enum call_outcome forget(struct call *call, struct slice params, struct error *error)
{
    return part_with(call, params, error, scheduler_host_forget);
}

/* Without names, it lists all that are drained. */
static enum call_outcome list(struct call *call, struct slice params, struct error *error)
{
    struct targets targets = {call->broker, error};
    if (msgpack_get(params, "names").size)
        return finish(call, &targets, read_targets(&targets, params));
    ARRAY_EACH (slot, &call->broker->scheduler.fleet.machines) {
        const struct machine *machine = *slot;
        for (size_t i = 0; machine && i < machine->drains.count; i++) {
            const struct drain *each = &machine->drains.items[i];
            if (drains_foremost(machine, each->gpu) == each)
                drains_describe(machine, each->gpu, &call->items);
        }
    }
    return CALL_ANSWERED;
}

const struct route drain_routes[] = {
    {"drains.list", PERMISSION_READ, list, "GET", "drains", ROUTE_LIST, {"names"}},
    {"hosts.drain",
     PERMISSION_ADMINISTER,
     drain,
     "POST",
     "hosts/drain",
     ROUTE_LIST,
     {"names", "reason", "deadline"},
     ROUTE_AUDITED},
    {"hosts.undrain",
     PERMISSION_ADMINISTER,
     undrain,
     "POST",
     "hosts/undrain",
     ROUTE_LIST,
     {"names"},
     ROUTE_AUDITED},
    {"hosts.give_up",
     PERMISSION_ADMINISTER,
     give_up,
     "POST",
     "hosts/give-up",
     ROUTE_LIST,
     {"names"},
     ROUTE_AUDITED},
    {"hosts.forget",
     PERMISSION_ADMINISTER,
     forget,
     "POST",
     "hosts/forget",
     ROUTE_LIST,
     {"names"},
     ROUTE_AUDITED},
    {0},
};

#include "agent/members.h"

#include "agent/gpu_guard.h"
#include "agent/memory_guard.h"
#include "agent/repartition.h"
#include "agent/visits.h"
#include "base/text.h"
#include "exec/member_log.h"
#include "net/ticker.h"
#include "os/log.h"

enum {
    SWEEP_PERIOD_MS = 60000,
    LEAST_SWEEP_PERIOD_MS = 100,
};

struct members {
    struct members_options options;
    struct execution execution;
    struct outfit outfit;
    struct supervisor *supervisor;
    struct tails tails;
    struct visits visits;
    struct memory_guard *memory_guard;
    enum boundary boundary;
    struct gpu_guard *gpu_guard;
    struct offload_slot repartitioning;
    struct ticker *sweep;
    struct offload_slot sweeping;
};

struct sweep {
    char *state_dir;
    int64_t keep_ms;
    int64_t total_bytes;
};

static void on_changed(void *context, const struct member_report *report)
{
    struct members *members = context;
    if (report->blames_host)
        log_warning("job %lld %s", (long long)report->id.job, report->detail);
    tails_wake(&members->tails, report->id);
    members->options.changed(members->options.sink.context, report);
}

static void tell_of(const struct members *members, const char *part, const char *name,
                    struct value value)
{
    const struct reading_sink *sink = &members->options.sink;
    resource_id resource = schema_builtin(members->options.config->schema, name);
    sink->take(sink->context, &(struct reading){part, resource, value}, 1);
}

static void tell(const struct members *members, const char *name, struct value value)
{
    tell_of(members, NULL, name, value);
}

static void on_gpu_boundary(void *context, const char *gpu, const char *boundary)
{
    tell_of(context, gpu, "gpu_mem_boundary", value_string(boundary));
}

static void on_boundary(void *context, enum boundary boundary)
{
    struct members *members = context;
    members->boundary = boundary;
    tell(members, "mem_boundary", value_string(boundary_name(boundary)));
}

static void sweep_logs(void *argument)
{
    struct sweep *sweep = argument;
    log_sweep(sweep->state_dir, sweep->keep_ms, sweep->total_bytes);
    free(sweep->state_dir);
    free(sweep);
}

static void on_sweep(void *context)
{
    struct members *members = context;
    const struct execution *execution = members->outfit.execution;
    if (members->sweeping.running)
        return;
    struct sweep *sweep = MEMORY_NEW(struct sweep);
    *sweep = (struct sweep){text_copy(members->options.state_dir), execution->keep_logs_ms,
                            execution->total_log_bytes};
    offload_start(&members->sweeping, sweep_logs, sweep);
}

static void start_sweeping(struct members *members, uv_loop_t *loop)
{
    int64_t period_ms = LEAST_SWEEP_PERIOD_MS + members->outfit.execution->keep_logs_ms / 4;
    members->sweeping.loop = loop;
    members->sweep = ticker_create(loop, on_sweep, members);
    ticker_every(members->sweep, period_ms < SWEEP_PERIOD_MS ? period_ms : SWEEP_PERIOD_MS);
}

static void log_shortcomings(const struct outfit *outfit)
{
    struct buffer missing = {0};
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        if (outfit->cgroups.faults[each])
            buffer_printf(&missing, "%s%s", missing.size ? ", " : "", cgroup_controller_name(each));
    }
    if (missing.size && outfit->execution->uses_cgroups)
        log_info("jobs get no cgroup for %s; `tutti doctor` says why", buffer_text(&missing));
    buffer_free(&missing);
    if (!outfit->container_program && outfit->container_fault.code == ERROR_INVALID)
        log_warning("%s", outfit->container_fault.message);
    if (!outfit->conda_program && outfit->conda_fault.code == ERROR_INVALID)
        log_warning("%s", outfit->conda_fault.message);
    if (!outfit->slices_folder && outfit->slices_fault.code == ERROR_INVALID)
        log_warning("jobs are not held to their slices of GPUs: %s", outfit->slices_fault.message);
}

struct members *members_start(uv_loop_t *loop, const struct members_options *options,
                              struct error *error)
{
    struct members *members = MEMORY_NEW(struct members);
    const struct execution *execution = &members->execution;
    members->options = *options;
    members->execution = options->config->execution;
    members->execution.uses_cgroups &= !options->only_observes;
    members->outfit = outfit_survey(execution, options->state_dir);
    log_shortcomings(&members->outfit);
    members->supervisor =
        supervisor_create(loop,
                          &(struct supervisor_options){options->state_dir, options->max_open_files,
                                                       &members->outfit, on_changed, members},
                          error);
    if (!members->supervisor) {
        members_stop(members);
        return NULL;
    }
    tails_init(&members->tails, loop, options->state_dir, members->supervisor);
    visits_init(&members->visits, &members->tails);
    start_sweeping(members, loop);
    members->memory_guard =
        memory_guard_start(loop, &execution->boundaries, members->supervisor, on_boundary, members);
    members->gpu_guard = gpu_guard_start(
        loop, &(struct gpu_guard_options){&execution->boundaries, members->supervisor,
                                          options->state_dir, on_gpu_boundary, members});
    members->repartitioning.loop = loop;
    return members;
}

void members_stop(struct members *members)
{
    if (!members)
        return;
    memory_guard_stop(members->memory_guard);
    gpu_guard_stop(members->gpu_guard);
    offload_abandon(&members->repartitioning);
    offload_abandon(&members->sweeping);
    ticker_destroy(members->sweep);
    supervisor_destroy(members->supervisor);
    outfit_free(&members->outfit);
    free(members);
}

/* False for a method that it does not know. */
static bool obey(struct members *members, struct slice method, struct slice params)
{
    struct supervisor *supervisor = members->supervisor;
    if (slice_is(method, "member.launch"))
        supervisor_launch(supervisor, params);
    else if (slice_is(method, "member.stop"))
        supervisor_stop(supervisor, member_id_decode(params), stop_mode_decode(params));
    else if (slice_is(method, "member.forget"))
        supervisor_forget(supervisor, member_id_decode(params));
    else if (slice_is(method, "member.swap"))
        supervisor_swap(supervisor, params);
    else if (slice_is(method, "gpu.repartition") && !members->options.only_observes)
        repartition_start(&members->repartitioning, supervisor, params);
    else
        return false;
    if (msgpack_count(msgpack_get(params, "gpus")) || slice_is(method, "member.swap"))
        gpu_guard_rouse(members->gpu_guard);
    return true;
}

void members_serve(struct members *members, struct rpc_stream *stream, struct slice method,
                   struct slice params)
{
    if (slice_is(method, "member.output"))
        tails_open(&members->tails, stream, params);
    else if (slice_is(method, "member.exec"))
        visits_exec(&members->visits, stream, params);
    else if (slice_is(method, "member.input"))
        visits_input(&members->visits, stream, params);
    else if (obey(members, method, params))
        rpc_reply(stream, (struct slice){0});
    else
        rpc_fail_unknown(stream, method);
}

void members_list(const struct members *members, struct buffer *out)
{
    supervisor_list(members->supervisor, out);
}

void members_replay(struct members *members)
{
    if (members->outfit.container_runtime)
        tell(members, "container_runtime", value_string(members->outfit.container_runtime));
    tell(members, "conda", value_boolean(members->outfit.conda_program));
    tell(members, "mem_boundary", value_string(boundary_name(members->boundary)));
    if (members->outfit.cuda != CUDA_DRIVER_ABSENT) {
        tell(members, "gpu_limits", value_boolean(members->outfit.slices_folder));
        tell(members, "gpu_swap", value_boolean(members->outfit.cuda == CUDA_DRIVER_WHOLE));
    }
    gpu_guard_replay(members->gpu_guard);
}

void members_note_contact(struct members *members, int64_t sent_at_ms)
{
    supervisor_note_contact(members->supervisor, sent_at_ms);
}

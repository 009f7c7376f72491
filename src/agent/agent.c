#include "agent/agent.h"

#include <unistd.h>

#include "agent/members.h"
#include "auth/principal.h"
#include "exec/process.h"
#include "os/boot.h"
#include "os/clock.h"
#include "sense/sensors.h"
#include "substrate/kv_keeper.h"

struct agent {
    struct agent_options options;
    uv_loop_t *loop;
    struct feed feed;
    struct sensors *sensors;
    struct members *members;
    struct kv_keeper *keeper;  /* NULL if there is no volume */
    struct uplink *uplink;     /* NULL until the host has been seen */
    int64_t registering_at_ms; /* when the last registration was sent */
    bool is_registered;
    ARRAY(struct member_report) failures; /* that wait for a look at the GPUs */
};

static void send_report(const struct agent *agent, const struct member_report *report)
{
    struct rpc *rpc = uplink_rpc(agent->uplink);
    if (!rpc)
        return; /* the next registration will say so */
    struct buffer params = {0};
    member_report_encode(report, &params);
    rpc_call(rpc, "member.report", buffer_slice(&params), NULL, NULL);
    buffer_free(&params);
}

static void on_gpus_checked(void *context)
{
    struct agent *agent = context;
    feed_flush(&agent->feed);
    ARRAY_EACH (report, &agent->failures)
        send_report(agent, report);
    ARRAY_FREE(&agent->failures);
}

/* A GPU's fault kills its process sooner than it is sensed, and the broker must hear of the cause
 * first, or it would blame the job. */
static void on_member_changed(void *context, const struct member_report *report)
{
    struct agent *agent = context;
    if (report->exit_code && agent->sensors && sensors_check_gpus(agent->sensors, on_gpus_checked))
        ARRAY_PUSH(&agent->failures, *report);
    else
        send_report(agent, report);
}

static void on_registered(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct agent *agent = context;
    agent->is_registered = !error;
    if (!error)
        members_note_contact(agent->members, agent->registering_at_ms);
}

static void on_connected(void *context, struct rpc *rpc)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_registered};
    struct agent *agent = context;
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    char *boot_id = boot_read_id();
    msgpack_put_text(msgpack_field(map, "boot_id"), boot_id);
    free(boot_id);
    msgpack_put_bool(msgpack_field(map, "only_observes"), agent->options.only_observes);
    char *sole_user = geteuid() ? principal_name_of_user(geteuid()) : NULL;
    msgpack_put_text(msgpack_field(map, "sole_user"), sole_user);
    free(sole_user);
    size_t count;
    const struct layout_cpu *cpus = sensors_cpus(agent->sensors, &count);
    layout_encode_cpus(map, cpus, count);
    members_list(agent->members, msgpack_field(map, "members"));
    agent->is_registered = false;
    agent->registering_at_ms = clock_steady_ms();
    rpc_call(rpc, "agent.register", buffer_slice(&params), &handlers, agent);
    buffer_free(&params);
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct agent *agent = context;
    if (agent->options.only_observes && slice_is(method, "member.launch"))
        rpc_fail(stream, &(struct error){ERROR_DENIED, "this agent only observes"});
    else
        members_serve(agent->members, stream, method, params);
}

/* Until it has the registration, the broker answers and yet counts the host as silent. */
static void on_answered(void *context, int64_t sent_at_ms)
{
    struct agent *agent = context;
    if (agent->is_registered)
        members_note_contact(agent->members, sent_at_ms);
}

static void replay(void *context)
{
    struct agent *agent = context;
    sensors_replay(agent->sensors);
    members_replay(agent->members);
}

static void on_readings(void *context, const struct reading *readings, size_t count)
{
    struct agent *agent = context;
    feed_take(&agent->feed, readings, count);
}

static void on_sensed(void *context)
{
    struct agent *agent = context;
    agent->uplink = uplink_start(
        agent->loop,
        &(struct uplink_options){agent->options.origin, "agent", agent->options.host_name,
                                 &agent->feed, on_connected, on_called, on_answered, agent});
}

static void stop(void *role)
{
    struct agent *agent = role;
    uplink_stop(agent->uplink); /* which ends the tails */
    if (agent->sensors)
        sensors_stop(agent->sensors);
    members_stop(agent->members);
    kv_keeper_stop(agent->keeper);
    ARRAY_FREE(&agent->failures);
    free(agent);
}

static void *start(uv_loop_t *loop, const void *role_options, struct error *error)
{
    const struct agent_options *options = role_options;
    struct agent *agent = MEMORY_NEW(struct agent);
    *agent = (struct agent){*options, loop, {options->config->schema, replay, agent}};
    agent->members = members_start(loop,
                                   &(struct members_options){options->config,
                                                             options->origin.state_dir,
                                                             options->max_open_files,
                                                             on_member_changed,
                                                             {on_readings, agent},
                                                             options->only_observes},
                                   error);
    const struct volume_settings *volume = &options->config->volume;
    bool keeps_caches = volume->path && !options->only_observes;
    if (agent->members && (!keeps_caches || (agent->keeper = kv_keeper_start(volume, error))))
        agent->sensors = sensors_start(loop, options->config,
                                       (struct reading_sink){on_readings, agent}, on_sensed, error);
    if (agent->sensors)
        return agent;
    stop(agent);
    return NULL;
}

const struct loop_role agent_role = {"agent", start, stop};

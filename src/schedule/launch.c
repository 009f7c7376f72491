#include "schedule/launch.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    /* Below the kernel's ephemeral ports, from where PyTorch starts. */
    FIRST_GANG_PORT = 29500,
    GANG_PORT_COUNT = 3000,
};

bool launch_check_environment(struct slice environment, struct error *error)
{
    if (environment.size > REQUEST_MAX_COMMAND_BYTES)
        return error_invalid(error, "env: it is larger than the limit of 2 MiB");
    if (!msgpack_is(environment, MSGPACK_MAP) && !msgpack_is(environment, MSGPACK_NIL))
        return error_invalid(error, "env: write an object, such as {\"LANG\": \"C\"}");
    struct slice rest = msgpack_items(environment);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        struct slice name = msgpack_bytes(key);
        if (name.size == 0 || slice_holds(name, '=') || slice_holds(name, '\0') ||
            !msgpack_is(value, MSGPACK_STRING) || slice_holds(msgpack_bytes(value), '\0'))
            return error_invalid(error,
                                 "env: '%s' must be a name without '=', and its value a string",
                                 TEXT_SHOWN(name));
    }
    return true;
}

static void put_number(struct msgpack_open variables, const char *name, int64_t number)
{
    char *text = text_format("%" PRId64, number);
    msgpack_put_text(msgpack_field(variables, name), text);
    free(text);
}

/* An elastic gang's members meet at a rendezvous, where they are numbered afresh at each change. */
static void put_elastic_variables(struct msgpack_open variables, const struct job *job,
                                  const char *master, int64_t port)
{
    char *sizes = text_format("%" PRId64 ":%" PRId64, job->allocation.least, job->allocation.most);
    char *endpoint = text_format("%s:%" PRId64, master, port);
    put_number(variables, "TUTTI_MIN_SIZE", job->allocation.least);
    msgpack_put_text(msgpack_field(variables, "PET_NNODES"), sizes);
    msgpack_put_text(msgpack_field(variables, "PET_RDZV_BACKEND"), "c10d");
    msgpack_put_text(msgpack_field(variables, "PET_RDZV_ENDPOINT"), endpoint);
    put_number(variables, "PET_RDZV_ID", job->id);
    free(endpoint);
    free(sizes);
}

static void put_gang_variables(struct msgpack_open variables, const struct job *job, int64_t rank)
{
    const struct allocation *allocation = &job->allocation;
    struct member *const *members = allocation->members.items;
    const struct machine *first = members[0]->grant.machine;
    bool is_elastic = allocation->least < allocation->most;
    /* A host's ranks are consecutive, if they were all placed at once. */
    bool one_host = !is_elastic && members[allocation->most - 1]->grant.machine == first;
    const char *master = one_host ? "127.0.0.1" : first->name;
    int64_t port = FIRST_GANG_PORT + job->id % GANG_PORT_COUNT;
    size_t gpus = members[rank]->grant.gpus.count;
    msgpack_put_text(msgpack_field(variables, "MASTER_ADDR"), master);
    put_number(variables, "MASTER_PORT", port);
    put_number(variables, "PET_NPROC_PER_NODE", gpus ? (int64_t)gpus : 1);
    if (is_elastic) {
        put_elastic_variables(variables, job, master, port);
        return;
    }
    put_number(variables, "RANK", rank);
    put_number(variables, "WORLD_SIZE", allocation->most);
    msgpack_put_text(msgpack_field(variables, "PET_MASTER_ADDR"), master);
    put_number(variables, "PET_MASTER_PORT", port);
    put_number(variables, "PET_NODE_RANK", rank);
    put_number(variables, "PET_NNODES", allocation->most);
}

static void put_variables(struct buffer *out, const struct job *job, int64_t rank)
{
    const struct grant *grant = &job->allocation.members.items[rank]->grant;
    struct msgpack_open variables = msgpack_begin_map(out);
    put_number(variables, "TUTTI_JOB", job->id);
    put_number(variables, "TUTTI_ATTEMPT", job->attempt);
    put_number(variables, "TUTTI_RANK", rank);
    put_number(variables, "TUTTI_SIZE", job->request.members);
    struct buffer devices = {0};
    ARRAY_EACH (gpu, &grant->gpus)
        buffer_printf(&devices, "%s%u", devices.size ? "," : "", gpu->index);
    msgpack_put_text(msgpack_field(variables, "CUDA_VISIBLE_DEVICES"), buffer_text(&devices));
    buffer_free(&devices);
    if (grant->gpus.count) /* so that CUDA numbers the devices as NVML does */
        msgpack_put_text(msgpack_field(variables, "CUDA_DEVICE_ORDER"), "PCI_BUS_ID");
    if (job->request.members > 1)
        put_gang_variables(variables, job, rank);
}

int64_t launch_time_limit_ms(const struct job *job, int64_t rank)
{
    if (job->request.time_limit_ms == REQUEST_UNSET)
        return REQUEST_UNSET;
    int64_t late_ms = job->allocation.members.items[rank]->started_at_ms - job->started_at_ms;
    int64_t left_ms = job->request.time_limit_ms - (late_ms > 0 ? late_ms : 0);
    return left_ms > 0 ? left_ms : 1;
}

void launch_encode(const struct job *job, int64_t rank, struct slice environment,
                   struct buffer *out)
{
    const struct request *request = &job->request;
    struct msgpack_open map =
        member_id_encode((struct member_id){job->id, job->attempt, rank}, out);
    msgpack_put_text(msgpack_field(map, "workdir"), request->workdir);
    msgpack_put_int(msgpack_field(map, "umask"), request->umask);
    msgpack_put_int(msgpack_field(map, "time_limit_ms"), launch_time_limit_ms(job, rank));
    msgpack_put_int(msgpack_field(map, "grace_ms"), job->allocation.grace_ms);
    msgpack_put_int(msgpack_field(map, "stop_signal"), request->stop_signal);
    struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
    ARRAY_EACH (cpu, &job->allocation.members.items[rank]->grant.cpus)
        msgpack_put_int(msgpack_item(cpus), cpu->index);
    struct msgpack_open command = msgpack_begin_array(msgpack_field(map, "command"));
    ARRAY_EACH (word, &request->command)
        msgpack_put_text(msgpack_item(command), *word);
    put_variables(msgpack_field(map, "variables"), job, rank);
    if (environment.size)
        buffer_append_slice(msgpack_field(map, "env"), environment);
}

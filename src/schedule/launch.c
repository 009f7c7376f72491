#include "schedule/launch.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    DEFAULT_GRACE_MS = 30000,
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

static void put_gang_variables(struct msgpack_open variables, const struct job *job, int64_t rank)
{
    const struct member *members = job->allocation.members.items;
    const struct machine *first = members[0].grant.machine;
    bool one_host = members[job->request.members - 1].grant.machine == first;
    const char *master = one_host ? "127.0.0.1" : first->name; /* a host's ranks are consecutive */
    int64_t port = FIRST_GANG_PORT + job->id % GANG_PORT_COUNT;
    size_t gpus = members[rank].grant.gpus.count;
    msgpack_put_text(msgpack_field(variables, "MASTER_ADDR"), master);
    put_number(variables, "MASTER_PORT", port);
    put_number(variables, "RANK", rank);
    put_number(variables, "WORLD_SIZE", job->request.members);
    msgpack_put_text(msgpack_field(variables, "PET_MASTER_ADDR"), master);
    put_number(variables, "PET_MASTER_PORT", port);
    put_number(variables, "PET_NODE_RANK", rank);
    put_number(variables, "PET_NNODES", job->request.members);
    put_number(variables, "PET_NPROC_PER_NODE", gpus ? (int64_t)gpus : 1);
}

static void put_variables(struct buffer *out, const struct job *job, int64_t rank)
{
    const struct grant *grant = &job->allocation.members.items[rank].grant;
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

void launch_encode(const struct job *job, int64_t rank, struct slice environment,
                   struct buffer *out)
{
    const struct request *request = &job->request;
    const struct consumer *consumer = job->ticket.consumer;
    struct msgpack_open map =
        member_id_encode((struct member_id){job->id, job->attempt, rank}, out);
    msgpack_put_text(msgpack_field(map, "workdir"), request->workdir);
    msgpack_put_int(msgpack_field(map, "umask"), request->umask);
    msgpack_put_int(msgpack_field(map, "time_limit_ms"), request->time_limit_ms);
    msgpack_put_int(msgpack_field(map, "grace_ms"),
                    consumer ? consumer->grace_ms : DEFAULT_GRACE_MS);
    msgpack_put_int(msgpack_field(map, "stop_signal"), request->stop_signal);
    struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
    ARRAY_EACH (cpu, &job->allocation.members.items[rank].grant.cpus)
        msgpack_put_int(msgpack_item(cpus), cpu->index);
    struct msgpack_open command = msgpack_begin_array(msgpack_field(map, "command"));
    ARRAY_EACH (word, &request->command)
        msgpack_put_text(msgpack_item(command), *word);
    put_variables(msgpack_field(map, "variables"), job, rank);
    if (environment.size)
        buffer_append_slice(msgpack_field(map, "env"), environment);
}

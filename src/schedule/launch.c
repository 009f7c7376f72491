#include "schedule/launch.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "place/mig.h"
#include "schedule/variables.h"

enum {
    /* Just below those of MASTER_PORT. */
    FIRST_PMI_PORT = 26000,
    PMI_PORT_COUNT = 3000,
    /* MPICH reads no more of a value. Without a mapping, its ranks compare their hosts' names. */
    MAX_MAPPING_BYTES = 600,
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

/* Numbers the hosts in the order of their first ranks. */
static int64_t number_of_host(struct map *numbers, int64_t *by_rank, const struct member *member)
{
    const int64_t *known = map_get(numbers, slice_of(member->grant.machine->name));
    if (known)
        return *known;
    by_rank[member->rank] = (int64_t)numbers->count;
    map_put(numbers, slice_of(member->grant.machine->name), &by_rank[member->rank]);
    return by_rank[member->rank];
}

/* PMI_process_mapping: blocks of (first host, hosts, ranks on each), which follow the ranks. */
static void put_mapping(struct msgpack_open pmi, const member_array *members)
{
    struct block {
        int64_t first, hosts, each;
    };
    ARRAY(struct block) blocks = {0};
    struct map numbers = {0};
    int64_t *by_rank = memory_zeroed(members->count, sizeof(*by_rank));
    for (size_t rank = 0, end = 0; rank < members->count; rank = end) {
        const struct member *member = members->items[rank];
        while (end < members->count && members->items[end]->grant.machine == member->grant.machine)
            end++;
        struct block run = {number_of_host(&numbers, by_rank, member), 1, (int64_t)(end - rank)};
        struct block *last = blocks.count ? &blocks.items[blocks.count - 1] : NULL;
        if (last && last->each == run.each && last->first + last->hosts == run.first)
            last->hosts++;
        else
            ARRAY_PUSH(&blocks, run);
    }
    struct buffer text = {0};
    buffer_append_text(&text, "(vector");
    ARRAY_EACH (block, &blocks)
        buffer_printf(&text, ",(%" PRId64 ",%" PRId64 ",%" PRId64 ")", block->first, block->hosts,
                      block->each);
    buffer_append_text(&text, ")");
    if (text.size <= MAX_MAPPING_BYTES)
        msgpack_put_text(msgpack_field(pmi, "mapping"), buffer_text(&text));
    buffer_free(&text);
    free(by_rank);
    map_free(&numbers);
    ARRAY_FREE(&blocks);
}

static void put_pmi(struct buffer *out, const struct job *job, int64_t rank, const char *secret)
{
    const member_array *members = &job->allocation.members;
    struct neighbours neighbours = variables_find_neighbours(job, rank);
    struct msgpack_open pmi = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(pmi, "size"), (int64_t)members->count);
    msgpack_put_text(msgpack_field(pmi, "secret"), secret);
    if (neighbours.ranks.count < members->count) {
        msgpack_put_text(msgpack_field(pmi, "host"), members->items[0]->grant.machine->name);
        msgpack_put_int(msgpack_field(pmi, "port"), FIRST_PMI_PORT + job->id % PMI_PORT_COUNT);
    }
    if (rank == 0)
        put_mapping(pmi, members);
    ARRAY_FREE(&neighbours.ranks);
}

/* Such a program is its own launcher, and Open MPI's crashes if it seems to be a rank. */
static bool is_mpirun(const char *program)
{
    const char *slash = strrchr(program, '/');
    struct slice name = slice_of(slash ? slash + 1 : program);
    name = slice_cut(&name, '.');
    return slice_is(name, "mpirun") || slice_is(name, "mpiexec") || slice_is(name, "orterun");
}

static bool offers_mpi(const struct job *job, struct slice environment)
{
    const struct allocation *allocation = &job->allocation;
    return allocation->most > 1 && allocation->least == allocation->most &&
           !is_mpirun(job->request.command.items[0]) &&
           !slice_is_any_case(msgpack_get_bytes(environment, "TUTTI_MPI"), "none");
}

int64_t launch_time_limit_ms(const struct job *job, int64_t rank)
{
    if (job->request.time_limit_ms == REQUEST_UNSET)
        return REQUEST_UNSET;
    int64_t late_ms = job->allocation.members.items[rank]->grant.started_at_ms - job->started_at_ms;
    int64_t left_ms = job->request.time_limit_ms - (late_ms > 0 ? late_ms : 0);
    return left_ms > 0 ? left_ms : 1;
}

static void put_range(struct msgpack_open map, const struct grant *grant)
{
    const struct floorplan *plan = grant->machine->plan;
    if (!grant->extras || !grant->extras->roams || !plan)
        return;
    struct msgpack_open range = msgpack_begin_array(msgpack_field(map, "roams"));
    ARRAY_EACH (node, &grant->extras->nodes) {
        for (const struct layout_cpu *cpu = plan->cpus; cpu < plan->cpus + plan->count; cpu++) {
            if (cpu->numa_node == node->number)
                msgpack_put_int(msgpack_item(range), cpu->index);
        }
    }
}

static void put_memory(struct msgpack_open map, const struct grant *grant)
{
    static const char *const policies[] = {[NUMA_STRICT_LOCAL] = "bind",
                                           [NUMA_PREFERRED] = "preferred",
                                           [NUMA_INTERLEAVE] = "interleave"};
    const struct extras *extras = grant->extras;
    if (!extras || !extras->numa_policy)
        return;
    msgpack_put_text(msgpack_field(map, "mem_policy"), policies[extras->numa_policy]);
    struct msgpack_open nodes = msgpack_begin_array(msgpack_field(map, "mem_nodes"));
    ARRAY_EACH (node, &extras->nodes)
        msgpack_put_int(msgpack_item(nodes), node->number);
}

static const char *text_of(const struct ontology *ontology, struct entity device, const char *name)
{
    struct value value =
        ontology_get(ontology, device, schema_builtin(ontology_schema(ontology), name));
    return value.type == VALUE_STRING ? value.string : NULL;
}

/* A fraction is of what the driver leaves, or two halves could not both be filled. */
static int64_t usable_bytes(const struct machine_gpu *gpu, const struct gpu_share *share,
                            const struct request *request, const struct ontology *ontology)
{
    if (!gpu->exists || share->instances || share->milli >= 1000 || request->gpu_mem_bytes > 0)
        return share->mem_bytes;
    struct value kept_mib = ontology_get(
        ontology, gpu->entity, schema_builtin(ontology_schema(ontology), "gpu_mem_reserved"));
    int64_t kept_bytes = kept_mib.type == VALUE_NUMERIC ? (int64_t)kept_mib.number * UNITS_MIB : 0;
    return share->mem_bytes - kept_bytes * share->milli / 1000;
}

static void put_gpu(struct msgpack_open map, const struct machine_gpu *gpu,
                    const struct gpu_share *share, const struct request *request,
                    const struct ontology *ontology)
{
    const struct spec_hardware *hardware = &request_spec(request)->hardware;
    msgpack_put_int(msgpack_field(map, "index"), share->index);
    msgpack_put_text(msgpack_field(map, "pci"),
                     gpu->exists ? text_of(ontology, gpu->entity, "gpu_pci_bus_id") : NULL);
    msgpack_put_text(msgpack_field(map, "uuid"),
                     gpu->exists ? text_of(ontology, gpu->entity, "gpu_uuid") : NULL);
    msgpack_put_int(msgpack_field(map, "mem_bytes"), usable_bytes(gpu, share, request, ontology));
    if (share->instances) /* if that has gone, the member sees no GPU */
        msgpack_put_text(
            msgpack_field(map, "mig"),
            mig_admits(gpu, share)
                ? text_of(ontology, gpu->mig->instances[mig_slot(share)].entity, "gpu_uuid")
                : "");
    else if (share->milli < 1000)
        msgpack_put_int(msgpack_field(map, "milli"), share->milli);
    if (hardware->gpu_burst_bytes)
        msgpack_put_int(msgpack_field(map, "burst_bytes"), hardware->gpu_burst_bytes);
}

static void put_gpus(struct msgpack_open map, const struct job *job, const struct grant *grant,
                     const struct ontology *ontology)
{
    if (!grant->machine->gpus.count)
        return;
    if (request_spec(&job->request)->hardware.may_swap)
        msgpack_put_bool(msgpack_field(map, "may_swap"), true);
    struct msgpack_open gpus = msgpack_begin_array(msgpack_field(map, "gpus"));
    ARRAY_EACH (share, &grant->gpus)
        put_gpu(msgpack_begin_map(msgpack_item(gpus)), machine_gpu(grant->machine, share->index),
                share, &job->request, ontology);
}

static void put_cpus(struct msgpack_open map, const struct grant *grant)
{
    struct msgpack_open cpus = msgpack_begin_array(msgpack_field(map, "cpus"));
    ARRAY_EACH (cpu, &grant->cpus)
        msgpack_put_int(msgpack_item(cpus), cpu->index);
}

static void put_confines(struct msgpack_open map, const struct job *job, const struct grant *grant)
{
    const struct request *request = &job->request;
    msgpack_put_text(msgpack_field(map, "user"), job->user);
    msgpack_put_int(msgpack_field(map, "cpu_milli"), grant->amount.of[ASSET_CPU]);
    msgpack_put_int(msgpack_field(map, "mem_bytes"), grant->amount.of[ASSET_MEM]);
    if (request->mem_bytes > 0)
        msgpack_put_int(msgpack_field(map, "mem_limit_bytes"), request->mem_bytes);
    if (request_spec(request)->security.noise_mitigation)
        msgpack_put_bool(msgpack_field(map, "is_guarded"), true);
    if (request->image)
        msgpack_put_text(msgpack_field(map, "image"), request->image);
    if (request->conda)
        msgpack_put_text(msgpack_field(map, "conda"), request->conda);
}

static void put_input(struct msgpack_open map, const struct request *request)
{
    struct msgpack_open input = msgpack_begin_map(msgpack_field(map, "input"));
    if (request->terminal_rows > 0) {
        msgpack_put_int(msgpack_field(input, "rows"), request->terminal_rows);
        msgpack_put_int(msgpack_field(input, "columns"),
                        request->terminal_columns > 0 ? request->terminal_columns : 0);
    }
}

static void put_server(struct buffer *out, const struct job *job, int64_t rank,
                       struct slice environment)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "port"), rank == 0 ? job->replica.port : 0);
    msgpack_put_string(msgpack_field(map, "model"), msgpack_get_bytes(environment, "TUTTI_MODEL"));
    msgpack_put_string(msgpack_field(map, "cache"), msgpack_get_bytes(environment, "TUTTI_KV_DIR"));
}

void launch_encode(const struct job *job, int64_t rank, const struct launch_context *context,
                   struct buffer *out)
{
    const struct request *request = &job->request;
    struct msgpack_open map =
        member_id_encode((struct member_id){job->id, job->attempt, rank}, out);
    const struct grant *grant = &job->allocation.members.items[rank]->grant;
    msgpack_put_text(msgpack_field(map, "name"), request->name);
    msgpack_put_text(msgpack_field(map, "consumer"), job_consumer(job));
    put_confines(map, job, grant);
    put_gpus(map, job, grant, context->ontology);
    if (!request->overlap)
        msgpack_put_int(msgpack_field(map, "lease_ms"), context->lost_after_ms);
    if (request->has_input && rank == 0)
        put_input(map, request);
    msgpack_put_text(msgpack_field(map, "workdir"), request->workdir);
    msgpack_put_int(msgpack_field(map, "umask"), request->umask);
    msgpack_put_int(msgpack_field(map, "time_limit_ms"), launch_time_limit_ms(job, rank));
    msgpack_put_int(msgpack_field(map, "grace_ms"), job->allocation.grace_ms);
    msgpack_put_int(msgpack_field(map, "stop_signal"), request->stop_signal);
    put_cpus(map, grant);
    put_range(map, grant);
    put_memory(map, grant);
    struct buffer inherited = {0}, variables = {0};
    variables_inherit(context->environment, &inherited);
    struct slice environment = buffer_slice(&inherited);
    struct msgpack_open own = variables_encode(job, rank, context, environment, &variables);
    if (context->volume)
        msgpack_put_text(msgpack_field(own, "TUTTI_VOLUME"), context->volume);
    struct msgpack_open command = msgpack_begin_array(msgpack_field(map, "command"));
    ARRAY_EACH (word, &request->command) {
        if (job->replica.port)
            variables_expand(*word, buffer_slice(&variables), environment, msgpack_item(command));
        else
            msgpack_put_text(msgpack_item(command), *word);
    }
    buffer_append_slice(msgpack_field(map, "variables"), buffer_slice(&variables));
    buffer_free(&variables);
    if (job->replica.port)
        put_server(msgpack_field(map, "server"), job, rank, environment);
    if (!context->has_pods && offers_mpi(job, environment))
        put_pmi(msgpack_field(map, "pmi"), job, rank, context->secret);
    buffer_append_slice(msgpack_field(map, "env"), environment);
    buffer_free(&inherited);
}

void launch_encode_turn(const struct job *job, struct buffer *out)
{
    const struct grant *grant = &job->allocation.members.items[0]->grant;
    struct msgpack_open map = member_id_encode((struct member_id){job->id, job->attempt, 0}, out);
    msgpack_put_int(msgpack_field(map, "turn"), job->allocation.swap.turn);
    msgpack_put_int(msgpack_field(map, "mem_bytes"), grant->amount.of[ASSET_MEM]);
    put_cpus(map, grant);
}

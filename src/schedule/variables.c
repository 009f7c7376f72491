#include "schedule/variables.h"

#include <inttypes.h>

#include "base/text.h"

/* To Level Zero an empty mask means every GPU, and a number that names none is skipped. */
#define NO_INTEL_GPU "9999"

enum {
    /* Below the kernel's ephemeral ports, from where PyTorch starts. */
    FIRST_GANG_PORT = 29500,
    GANG_PORT_COUNT = 3000,
    /* torchrun counts each loss of a member as a failure, and by default allows none. */
    ELASTIC_RESTARTS = 3,
};

enum maker {
    MADE_BY_OTHER, /* taken for NVIDIA */
    MADE_BY_AMD,
    MADE_BY_INTEL,
    MAKER_COUNT,
};

struct writer {
    struct msgpack_open map;
    const struct job *job;
    const struct member *member;
    const struct ontology *ontology;
    struct slice environment;
    const char *master; /* where rank 0 is reached */
    bool spans_hosts;   /* or may come to */
};

__attribute__((format(printf, 3, 4))) static void put(const struct writer *writer, const char *name,
                                                      const char *format, ...)
{
    struct buffer value = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&value, format, arguments);
    va_end(arguments);
    msgpack_put_text(msgpack_field(writer->map, name), buffer_text(&value));
    buffer_free(&value);
}

static void put_number(const struct writer *writer, const char *name, int64_t number)
{
    put(writer, name, "%" PRId64, number);
}

static bool is_unset(const struct writer *writer, const char *name)
{
    return !msgpack_get(writer->environment, name).size;
}

static void add_number(struct buffer *list, int64_t number)
{
    buffer_printf(list, "%s%" PRId64, list->size ? "," : "", number);
}

/* Frees the list. */
static void put_list(const struct writer *writer, const char *name, struct buffer *list)
{
    put(writer, name, "%s", buffer_text(list));
    buffer_free(list);
}

static int compare_numbers(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first;
    int64_t b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

/* Sorts them, and leaves out repeats. */
static void put_set(const struct writer *writer, const char *name, int64_t *numbers, size_t count)
{
    struct buffer list = {0};
    if (count)
        qsort(numbers, count, sizeof(*numbers), compare_numbers);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || numbers[i] != numbers[i - 1])
            add_number(&list, numbers[i]);
    }
    put_list(writer, name, &list);
}

static struct value value_of(const struct writer *writer, const struct machine_gpu *gpu,
                             const char *name)
{
    return gpu->exists ? ontology_get(writer->ontology, gpu->entity,
                                      schema_builtin(ontology_schema(writer->ontology), name))
                       : value_unknown();
}

static struct slice text_of(const struct writer *writer, const struct machine_gpu *gpu,
                            const char *name)
{
    struct value value = value_of(writer, gpu, name);
    return slice_of(value.type == VALUE_STRING ? value.string : NULL);
}

static enum maker maker_of(const struct writer *writer, const struct machine_gpu *gpu)
{
    struct slice vendor = text_of(writer, gpu, "gpu_vendor");
    return slice_is_any_case(vendor, "AMD")     ? MADE_BY_AMD
           : slice_is_any_case(vendor, "Intel") ? MADE_BY_INTEL
                                                : MADE_BY_OTHER;
}

static void put_processors(const struct writer *writer)
{
    const struct grant *grant = &writer->member->grant;
    ARRAY(int64_t) numbers = {0};
    ARRAY_EACH (cpu, &grant->cpus)
        ARRAY_PUSH(&numbers, cpu->index);
    put_set(writer, "TUTTI_CPUS", numbers.items, numbers.count);
    numbers.count = 0;
    ARRAY_EACH (cpu, &grant->cpus)
        ARRAY_PUSH(&numbers, cpu->numa_node);
    for (size_t i = 0; grant->extras && i < grant->extras->nodes.count; i++)
        ARRAY_PUSH(&numbers, grant->extras->nodes.items[i].number);
    ARRAY_EACH (gpu, &grant->gpus) {
        struct value node =
            value_of(writer, machine_gpu(grant->machine, gpu->index), "device_numa_node");
        if (node.type == VALUE_NUMERIC && node.number >= 0 && node.number <= FLEET_MAX_CPU_INDEX)
            ARRAY_PUSH(&numbers, (int64_t)node.number);
    }
    put_set(writer, "TUTTI_NUMA_NODES", numbers.items, numbers.count);
    ARRAY_FREE(&numbers);
}

/* Under these settings the mask counts whole cards, by address, before any integrated GPU. */
static void put_level_zero(const struct writer *writer, struct buffer *indexes)
{
    put(writer, "ZE_AFFINITY_MASK", "%s", indexes->size ? buffer_text(indexes) : NO_INTEL_GPU);
    put(writer, "ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
    put(writer, "ZE_ENABLE_PCI_ID_DEVICE_ORDER", "0");
}

/* HIP reads CUDA's variable too, but counts only among the devices that ROCr has left visible. The
 * host corrects AMD's and Intel's indexes to those of their runtimes, where it can. */
static void put_gpus(const struct writer *writer)
{
    const struct grant *grant = &writer->member->grant;
    struct buffer all = {0};
    struct buffer indexes[MAKER_COUNT] = {0};
    struct buffer positions = {0}; /* of AMD's */
    bool is_on_host[MAKER_COUNT] = {0};
    int64_t amd_count = 0;
    ARRAY_EACH (gpu, &grant->machine->gpus)
        is_on_host[maker_of(writer, gpu)] = true;
    ARRAY_EACH (gpu, &grant->gpus) {
        enum maker maker = maker_of(writer, machine_gpu(grant->machine, gpu->index));
        add_number(&all, gpu->index);
        add_number(&indexes[maker], gpu->index);
        if (maker == MADE_BY_AMD)
            add_number(&positions, amd_count++);
    }
    put_list(writer, "TUTTI_GPUS", &all);
    put(writer, "CUDA_VISIBLE_DEVICES", "%s",
        buffer_text(amd_count ? &positions : &indexes[MADE_BY_OTHER]));
    if (indexes[MADE_BY_OTHER].size) /* so that CUDA numbers the devices as NVML does */
        put(writer, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    if (is_on_host[MADE_BY_AMD]) {
        put(writer, "ROCR_VISIBLE_DEVICES", "%s", buffer_text(&indexes[MADE_BY_AMD]));
        put(writer, "HIP_VISIBLE_DEVICES", "%s", buffer_text(&positions));
    }
    if (is_on_host[MADE_BY_INTEL])
        put_level_zero(writer, &indexes[MADE_BY_INTEL]);
    buffer_free(&positions);
    for (size_t i = 0; i < MAKER_COUNT; i++)
        buffer_free(&indexes[i]);
}

/* "=" asks NCCL for exact names, so that mlx5_1 is not mlx5_10 too. */
static char *for_nccl(struct slice nics)
{
    return text_format("=%.*s", SLICE_ARGS(nics));
}

static char *for_ucx(struct slice nics)
{
    struct buffer ports = {0};
    while (nics.size) {
        struct slice nic = slice_cut(&nics, ',');
        buffer_printf(&ports, "%s%.*s:1", ports.size ? "," : "", SLICE_ARGS(nic));
    }
    return buffer_take(&ports);
}

static const struct {
    const char *name;
    char *(*format)(struct slice nics);
} nic_variables[] = {{"NCCL_IB_HCA", for_nccl}, {"UCX_NET_DEVICES", for_ucx}};

/* The libraries are held to these adapters only if that can cost nothing: the gang needs a network,
 * every GPU has one, and all are of the family whose devices have the one port. */
static void put_nics(const struct writer *writer)
{
    const struct grant *grant = &writer->member->grant;
    struct buffer nics = {0};
    struct map seen = {0};
    bool is_safe = writer->spans_hosts && grant->gpus.count;
    ARRAY_EACH (gpu, &grant->gpus) {
        struct slice rest = text_of(writer, machine_gpu(grant->machine, gpu->index), "gpu_nics");
        is_safe &= rest.size > 0;
        while (rest.size) {
            struct slice nic = slice_trim(slice_cut(&rest, ','));
            is_safe &= slice_starts_with(nic, "mlx5_");
            if (nic.size && !map_put(&seen, nic, &nics))
                buffer_printf(&nics, "%s%.*s", nics.size ? "," : "", SLICE_ARGS(nic));
        }
    }
    for (size_t i = 0; is_safe && i < COUNT_OF(nic_variables); i++) {
        char *value = nic_variables[i].format(buffer_slice(&nics));
        if (is_unset(writer, nic_variables[i].name))
            put(writer, nic_variables[i].name, "%s", value);
        free(value);
    }
    put_list(writer, "TUTTI_NICS", &nics);
    map_free(&seen);
}

/* An elastic gang's members meet at a rendezvous, where they are numbered afresh at each change.
 * Rank 0 must keep it, since any other may be shed. */
static void put_elastic(const struct writer *writer, const char *master, int64_t port)
{
    const struct job *job = writer->job;
    struct slice settings = msgpack_get_bytes(writer->environment, "PET_RDZV_CONF");
    put_number(writer, "TUTTI_MIN_SIZE", job->allocation.least);
    put(writer, "PET_NNODES", "%" PRId64 ":%" PRId64, job->allocation.least, job->allocation.most);
    put(writer, "PET_RDZV_BACKEND", "c10d");
    put(writer, "PET_RDZV_ENDPOINT", "%s:%" PRId64, master, port);
    put(writer, "PET_RDZV_CONF", "%.*s%sis_host=%d", SLICE_ARGS(settings), settings.size ? "," : "",
        writer->member->rank == 0);
    put_number(writer, "PET_RDZV_ID", job->id);
    if (is_unset(writer, "PET_MAX_RESTARTS"))
        put_number(writer, "PET_MAX_RESTARTS", ELASTIC_RESTARTS);
    /* Or else restarted workers find the addresses of the last ones, and hang. */
    if (is_unset(writer, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"))
        put_number(writer, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE", 1);
}

static void put_gang(const struct writer *writer, const struct neighbours *neighbours)
{
    const struct allocation *allocation = &writer->job->allocation;
    const char *master = writer->master;
    int64_t port = FIRST_GANG_PORT + writer->job->id % GANG_PORT_COUNT;
    size_t gpus = writer->member->grant.gpus.count;
    put(writer, "MASTER_ADDR", "%s", master);
    put_number(writer, "MASTER_PORT", port);
    put_number(writer, "PET_NPROC_PER_NODE", gpus ? (int64_t)gpus : 1);
    if (allocation->least < allocation->most) {
        put_elastic(writer, master, port);
        return;
    }
    put_number(writer, "RANK", writer->member->rank);
    put_number(writer, "WORLD_SIZE", allocation->most);
    put(writer, "PET_MASTER_ADDR", "%s", master);
    put_number(writer, "PET_MASTER_PORT", port);
    put_number(writer, "PET_NODE_RANK", writer->member->rank);
    put_number(writer, "PET_NNODES", allocation->most);
    put_set(writer, "TUTTI_LOCAL_RANKS", neighbours->ranks.items, neighbours->ranks.count);
    put_number(writer, "MPI_LOCALNRANKS", (int64_t)neighbours->ranks.count);
    put_number(writer, "MPI_LOCALRANKID", (int64_t)neighbours->position);
}

static void put_serving(const struct writer *writer, const char *address)
{
    put_number(writer, "TUTTI_SERVES", writer->member->rank == 0);
    /* SGLang's other ranks answer /health too, and on rank 0's host would take its port. */
    if (writer->member->rank != 0) {
        put_number(writer, "TUTTI_PORT", 0);
        put_number(writer, "LLAMA_ARG_PORT", 0);
    }
    if (is_unset(writer, "VLLM_NIXL_SIDE_CHANNEL_HOST") &&
        !is_unset(writer, "VLLM_NIXL_SIDE_CHANNEL_PORT"))
        put(writer, "VLLM_NIXL_SIDE_CHANNEL_HOST", "%s", address);
}

struct neighbours variables_find_neighbours(const struct job *job, int64_t rank)
{
    struct neighbours neighbours = {0};
    const struct machine *machine = job->allocation.members.items[rank]->grant.machine;
    if (machine->node) { /* a pod shares nothing with the others there */
        ARRAY_PUSH(&neighbours.ranks, rank);
        return neighbours;
    }
    ARRAY_EACH (lot, &machine->lots) {
        ARRAY_EACH (grant, &(*lot)->grants) {
            const struct member *other = member_of(*grant);
            if (other->allocation != &job->allocation || other->rank == MEMBER_NO_RANK)
                continue;
            ARRAY_PUSH(&neighbours.ranks, other->rank);
            neighbours.position += other->rank < rank;
        }
    }
    return neighbours;
}

struct msgpack_open variables_encode(const struct job *job, int64_t rank,
                                     const struct launch_context *context, struct slice environment,
                                     struct buffer *out)
{
    const struct allocation *allocation = &job->allocation;
    struct neighbours neighbours = {0};
    if (allocation->most > 1 && allocation->least == allocation->most)
        neighbours = variables_find_neighbours(job, rank);
    struct writer writer = {
        .map = msgpack_begin_map(out),
        .job = job,
        .member = allocation->members.items[rank],
        .ontology = context->ontology,
        .environment = environment,
        .spans_hosts = allocation->most > 1 && (int64_t)neighbours.ranks.count < allocation->most,
    };
    bool is_pod = writer.member->grant.machine->node;
    writer.master = context->master      ? context->master
                    : writer.spans_hosts ? allocation->members.items[0]->grant.machine->name
                                         : "127.0.0.1";
    put_number(&writer, "TUTTI_JOB", job->id);
    put_number(&writer, "TUTTI_ATTEMPT", job->attempt);
    put_number(&writer, "TUTTI_RANK", rank);
    put_number(&writer, "TUTTI_SIZE", allocation->most);
    if (job->after.array_id) {
        put(&writer, "TUTTI_ARRAY_JOB", "a%" PRId64, job->after.array_id);
        put_number(&writer, "TUTTI_ARRAY_INDEX", job->after.array_index);
    } else if (job->origin.array_id) {
        put(&writer, "TUTTI_ARRAY_JOB", "a%" PRId64, job->origin.array_id);
        put_number(&writer, "TUTTI_ARRAY_INDEX", job->origin.array_index);
    }
    if (!is_pod) {
        put_processors(&writer);
        put_gpus(&writer);
        put_nics(&writer);
    } else if (job->replica.port) {
        put(&writer, "TUTTI_HOST", "0.0.0.0");
        put(&writer, "LLAMA_ARG_HOST", "0.0.0.0");
    }
    if (allocation->most > 1)
        put_gang(&writer, &neighbours);
    if (job->replica.port)
        put_serving(&writer, is_pod ? context->own_address : writer.member->grant.machine->name);
    ARRAY_FREE(&neighbours.ranks);
    return writer.map;
}

void variables_expand(const char *word, struct slice variables, struct slice environment,
                      struct buffer *out)
{
    struct buffer text = {0};
    for (const char *start; (start = strstr(word, "$("));) {
        size_t size = strspn(start + 2, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
        char *name = slice_copy((struct slice){start + 2, size});
        struct slice value = msgpack_get(variables, name);
        if (!value.size && slice_starts_with(slice_of(name), "TUTTI_"))
            value = msgpack_get(environment, name);
        free(name);
        bool is_known = value.size && start[2 + size] == ')';
        buffer_append(&text, word, (size_t)(start - word));
        buffer_append_slice(&text, is_known ? msgpack_bytes(value) : SLICE("$("));
        word = start + 2 + (is_known ? size + 1 : 0);
    }
    buffer_append_text(&text, word);
    msgpack_put_string(out, buffer_slice(&text));
    buffer_free(&text);
}

static bool was_told(struct slice name, struct slice value, struct slice nics, bool was_in_gang)
{
    static const char *const of_any[] = {"TUTTI_ARRAY_", "ROCR_VISIBLE_DEVICES",
                                         "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "CUDA_MPS_"};
    static const char *const of_gang[] = {"TUTTI_MIN_SIZE",
                                          "TUTTI_LOCAL_RANKS",
                                          "PET_",
                                          "PMI_",
                                          "PMIX_SERVER_URI",
                                          "PMIX_NAMESPACE",
                                          "PMIX_RANK",
                                          "PMIX_VERSION",
                                          "PMIX_SECURITY_MODE",
                                          "PMIX_GDS_MODULE",
                                          "PMIX_MCA_ptl_base_handshake_wait_time",
                                          "OMPI_MCA_pmix_flux_priority",
                                          "MPIR_CVAR_PMI_VERSION",
                                          "MPI_LOCAL",
                                          "FLUX_JOB_ID",
                                          "FLUX_PMI_",
                                          "MASTER_ADDR",
                                          "MASTER_PORT",
                                          "WORLD_SIZE"};
    bool was = was_in_gang && slice_is(name, "RANK");
    for (size_t i = 0; i < COUNT_OF(of_any); i++)
        was |= slice_starts_with(name, of_any[i]);
    for (size_t i = 0; was_in_gang && i < COUNT_OF(of_gang); i++)
        was |= slice_starts_with(name, of_gang[i]);
    for (size_t i = 0; i < COUNT_OF(nic_variables); i++) {
        char *ours = slice_is(name, nic_variables[i].name) ? nic_variables[i].format(nics) : NULL;
        was |= ours && slice_is(value, ours);
        free(ours);
    }
    return was;
}

void variables_inherit(struct slice environment, struct buffer *out)
{
    struct slice size = msgpack_get_bytes(environment, "TUTTI_SIZE");
    struct slice nics = msgpack_get_bytes(environment, "TUTTI_NICS");
    struct msgpack_open map = msgpack_begin_map(out);
    struct slice rest = msgpack_items(environment);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        if (size.size &&
            was_told(msgpack_bytes(key), msgpack_bytes(value), nics, !slice_is(size, "1")))
            continue;
        buffer_append_slice(msgpack_item(map), key);
        buffer_append_slice(out, value);
    }
}

/* Gives random hosts their layout and values, and tells the scheduler of them. */
#include "world.h"

static const struct {
    const char *name;
    const char *words[MOST_HOSTS]; /* none for a boolean, whose first is true */
} facts[FACT_COUNT] = {
    [FACT_NAME] = {"hname"},
    [FACT_RACK] = {"rack", {"r1", "r2", "r3", "r4", "r5"}},
    [FACT_BLOCK] = {"block", {"b1", "b2", "b3", "b4", "b5"}},
    [FACT_ZONE] = {"zone", {"z1", "z2", "z3", "z4", "z5"}},
    [FACT_REGION] = {"region", {"eu-west", "us-east", "us-west", "af-south", "ap-east"}},
    [FACT_NVLINK_DOMAIN] = {"nvlink_domain", {"n1", "n2", "n3", "n4", "n5"}},
    [FACT_THREADS] = {"threads_per_core", {"1", "2"}},
    [FACT_ARCH] = {"arch", {"x86_64", "aarch64"}},
    [FACT_AVX512] = {"avx512"},
    [FACT_MEM_BANDWIDTH] = {"mem_bandwidth", {"400", "200"}},
    [FACT_L3_CACHE] = {"l3_cache", {"32", "16"}},
    [FACT_DISK_TYPE] = {"disk_type", {"local_nvme", "hdd"}},
    [FACT_DISK_IOPS] = {"disk_iops", {"500000", "100000"}},
    [FACT_DISK_THROUGHPUT] = {"disk_throughput", {"7000", "500"}},
    [FACT_NET_BANDWIDTH] = {"net_bandwidth", {"100", "25"}},
    [FACT_RDMA] = {"rdma"},
    [FACT_MITIGATIONS] = {"cpu_mitigations"},
    [FACT_JURISDICTION] = {"jurisdiction", {"EU", "US"}},
    [FACT_CLASSIFICATION] = {"data_classification", {"restricted", "internal"}},
    [FACT_TEE] = {"tee", {"tdx", "sev"}},
    [FACT_SECURE_BOOT] = {"secure_boot"},
    [FACT_TPM] = {"tpm"},
    [FACT_CONFIDENTIAL] = {"confidential_computing"},
    [FACT_HIPAA] = {"hipaa"},
    [FACT_ATTESTED] = {"attested"},
    [FACT_PRICE] = {"cost_per_hour", {"8", "32"}},
    [FACT_DATASETS] = {"datasets", {"c4", "imagenet"}},
    [FACT_INLET] = {"inlet_temperature", {"20", "35"}},
    [FACT_PRESSURE] = {"cpu_pressure", {"0", "40"}},
    [FACT_LICENCE] = {"licence", {"4", "2"}},
    [FACT_TOKEN] = {"token", {"3", "1"}},
    [FACT_DISK] = {"disk_capacity", {"4096", "2048"}},
};

static const struct {
    const char *vendor, *name;
    int watts;
} models[MODEL_COUNT] = {
    [MODEL_UNKNOWN] = {NULL, NULL, -1},
    [MODEL_A10] = {"NVIDIA", "A10", 150},
    [MODEL_A100] = {"NVIDIA", "A100-SXM4", 400},
    [MODEL_H100] = {"NVIDIA", "H100 HBM3", 700},
    [MODEL_MI300] = {"AMD", "Instinct MI300X", 750},
};

const char *fact_name(enum fact fact)
{
    return facts[fact].name;
}

double host_number(const struct host *host, enum fact fact)
{
    return host->facts[fact] ? strtod(facts[fact].words[host->facts[fact] - 1], NULL) : -1;
}

int host_watts(const struct host *host, int gpu)
{
    return models[host->models[gpu]].watts;
}

int host_links(const struct host *host, int a, int b)
{
    switch (host->wiring) {
    case WIRING_SWITCH:
        return 12;
    case WIRING_PAIRS:
        return (a ^ b) == 1 ? 4 : 0;
    case WIRING_CUBE:
        return (a ^ b) == 3 || (a ^ b) == 4 ? 2 : (a ^ b) < 4;
    case WIRING_FABRIC:
        return (a ^ b) == 1 ? 4 : (a ^ b) < 4;
    default:
        return 0;
    }
}

static void invent_layout(struct world *world, struct host *host)
{
    int *in = host->threads_in;
    in[UNIT_CORE] = host->facts[FACT_THREADS] = (uint8_t)ONE_OF(world, 1, 2, 2);
    in[UNIT_NODE] = host->cpus / (host->cpus < 8 ? ONE_OF(world, 1, 2) : ONE_OF(world, 1, 2, 2, 4));
    in[UNIT_L3] = in[UNIT_NODE] >> (in[UNIT_NODE] > in[UNIT_CORE] && chance(world, 60));
    in[UNIT_PACKAGE] = in[UNIT_NODE] << (in[UNIT_NODE] < host->cpus && chance(world, 40));
    host->wiring = chance(world, 20) ? WIRING_SWITCH : (enum wiring)pick(world, WIRING_COUNT);
    enum gpu_model model =
        ONE_OF(world, MODEL_A100, MODEL_A100, MODEL_H100, MODEL_A10, MODEL_MI300);
    bool is_mixed = chance(world, 20);
    for (int gpu = 0; gpu < host->gpus; gpu++)
        host->models[gpu] =
            is_mixed && chance(world, 40) ? (enum gpu_model)pick(world, MODEL_COUNT) : model;
}

/* A host that begins a new domain begins all the smaller ones too. */
static void invent_domains(struct world *world)
{
    uint8_t counts[FACT_COUNT] = {0};
    bool is_stated[FACT_COUNT], has_rack_caps = chance(world, 20), has_nvl = chance(world, 40);
    for (enum fact fact = FACT_RACK; fact <= FACT_REGION; fact++)
        is_stated[fact] = chance(world, fact == FACT_BLOCK ? 60 : 90);
    for (size_t i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        bool is_new = !i, is_stray = chance(world, 5);
        for (enum fact fact = FACT_REGION; fact >= FACT_RACK; fact--) {
            is_new |= chance(world, fact == FACT_RACK ? 30 : 12);
            counts[fact] += is_new;
            host->facts[fact] = is_stated[fact] && !is_stray ? counts[fact] : 0;
        }
        if (has_nvl && host->wiring == WIRING_SWITCH && host->gpus && !is_stray)
            host->facts[FACT_NVLINK_DOMAIN] = counts[FACT_BLOCK];
        if (has_rack_caps && host->facts[FACT_RACK] % 2)
            host->rack_power_cap_w = 2800 + 1000 * (int)(world->seed / 2 % 3);
        world->has_caps |= host->rack_power_cap_w || host->power_cap_w;
    }
}

void invent_layouts(struct world *world)
{
    bool has_caps = chance(world, 20);
    for (size_t i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        for (enum unit unit = 0; unit < UNIT_COUNT; unit++)
            host->threads_in[unit] = unit <= UNIT_CORE ? 1 : host->cpus;
        if (world->is_rich && i && host->cpus == host[-1].cpus && host->gpus == host[-1].gpus &&
            chance(world, 60))
            *host = host[-1];
        else if (world->is_rich)
            invent_layout(world, host);
        host->facts[FACT_NAME] = (uint8_t)(i + 1);
        for (enum fact fact = FACT_ARCH; world->is_rich && fact < FACT_COUNT; fact++)
            host->facts[fact] = (uint8_t)ONE_OF(world, 1, 1, 1, 1, 1, 2, 2, 0);
        host->power_cap_w = world->is_rich && has_caps ? ONE_OF(world, 0, 1400, 2400) : 0;
    }
    if (world->is_rich)
        invent_domains(world);
}

struct machine *site_machine(struct world *world, size_t host)
{
    return fleet_add(&world->scheduler.fleet, slice_of((char[]){'h', (char)('0' + host), 0}),
                     world->now_ms);
}

void site_set(struct world *world, size_t host, int gpu, const char *name, struct value value)
{
    struct machine *machine = site_machine(world, host);
    struct entity entity = machine->entity;
    if (gpu >= 0)
        entity = ontology_add_device(world->ontology, entity,
                                     slice_of((char[]){'g', 'p', 'u', (char)('0' + gpu), 0}));
    resource_id id = schema_find(ontology_schema(world->ontology), slice_of(name));
    if (!ontology_report(world->ontology, entity, id, value, 0))
        ontology_pin(world->ontology, entity, id, value);
    scheduler_host_changed(&world->scheduler, machine);
}

void site_tell_fact(struct world *world, size_t index, enum fact fact)
{
    const struct host *host = &world->hosts[index];
    const char *word = facts[fact].words[host->facts[fact] - 1];
    site_set(world, index, -1, facts[fact].name,
             !word            ? value_boolean(host->facts[fact] == 1)
             : word[0] <= '9' ? value_number(host_number(host, fact))
                              : value_string(word));
}

static void tell_gpu(struct world *world, size_t index, int gpu)
{
    const struct host *host = &world->hosts[index];
    struct buffer paths = {0};
    for (int other = 0; other < host->gpus; other++) {
        bool is_near = host_gpu_node(host, gpu) == host_gpu_node(host, other);
        int links = host_links(host, gpu, other);
        buffer_append_text(&paths, other ? " " : "");
        if (other == gpu || !links)
            buffer_append_text(&paths, other == gpu         ? "X"
                                       : !is_near           ? "SYS"
                                       : (gpu ^ other) == 1 ? "PIX"
                                                            : "NODE");
        else
            buffer_printf(&paths, "%s%d", host->wiring == WIRING_FABRIC ? "XGMI" : "NV", links);
    }
    if (host->wiring)
        site_set(world, index, gpu, "gpu_links", value_string(buffer_text(&paths)));
    site_set(world, index, gpu, "gpu_link_bandwidth", value_number(LINK_GB_PER_S));
    site_set(world, index, gpu, "device_numa_node", value_number(2 * host_gpu_node(host, gpu)));
    world_say(world, "  gpu%d: model %d, node %d, %s", gpu, host->models[gpu],
              host_gpu_node(host, gpu), host->wiring ? buffer_text(&paths) : "");
    buffer_free(&paths);
    if (!host->models[gpu])
        return;
    site_set(world, index, gpu, "gpu_vendor", value_string(models[host->models[gpu]].vendor));
    site_set(world, index, gpu, "gpu_model", value_string(models[host->models[gpu]].name));
    site_set(world, index, gpu, "gpu_power_limit", value_number(host_watts(host, gpu)));
}

static void say_layout(const struct world *world, size_t index)
{
    const struct host *host = &world->hosts[index];
    const int *in = host->threads_in;
    struct buffer text = {0};
    for (enum fact fact = FACT_RACK; world->is_verbose && fact < FACT_COUNT; fact++) {
        const char *word = host->facts[fact] ? facts[fact].words[host->facts[fact] - 1] : "?";
        buffer_printf(&text, " %s=%s", facts[fact].name,
                      word                     ? word
                      : host->facts[fact] == 1 ? "true"
                                               : "false");
    }
    world_say(world, "h%zu has threads by %d, %d, %d and %d; caps of %d and %d W;%s", index,
              in[UNIT_CORE], in[UNIT_L3], in[UNIT_NODE], in[UNIT_PACKAGE], host->power_cap_w,
              host->rack_power_cap_w, buffer_text(&text));
    buffer_free(&text);
}

void site_tell(struct world *world, size_t index)
{
    const struct host *host = &world->hosts[index];
    site_set(world, index, -1, "ncpus", value_number(host->cpus));
    site_set(world, index, -1, "maxmem", value_number((double)(host->mem_bytes >> 20)));
    for (int gpu = 0; gpu < host->gpus; gpu++)
        site_set(world, index, gpu, "gpu_mem_total",
                 value_number((double)(host->gpu_mem_bytes >> 20)));
    if (!world->is_rich)
        return;
    say_layout(world, index);
    for (int gpu = 0; gpu < host->gpus; gpu++)
        tell_gpu(world, index, gpu);
    for (enum fact fact = FACT_RACK; fact < FACT_COUNT; fact++) {
        if (host->facts[fact])
            site_tell_fact(world, index, fact);
    }
    if (host->power_cap_w)
        site_set(world, index, -1, "power_cap", value_number(host->power_cap_w));
    if (host->rack_power_cap_w)
        site_set(world, index, -1, "rack_power_cap", value_number(host->rack_power_cap_w));
}

void site_list_cpus(const struct host *host, struct layout_cpu *cpus)
{
    const int *in = host->threads_in;
    for (uint32_t index = 0; index < (uint32_t)host->cpus; index++) {
        int thread = host_thread(host, index);
        cpus[thread] = (struct layout_cpu){
            index, (uint32_t)(thread / in[UNIT_NODE] * 2), (uint32_t)(thread / in[UNIT_CORE]),
            (uint32_t)(thread / in[UNIT_L3]), (uint32_t)(thread / in[UNIT_PACKAGE])};
    }
}

#include "place/fit.h"

#include <assert.h>

#include "base/units.h"

/* A GPU as placement sees it. */
struct gpu {
    struct gpu_share used;
    int64_t mem_bytes; /* 0 if unknown */
    bool broken;
    bool foreign; /* runs a process though nothing of ours is on it */
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t bytes_of(const struct fleet *fleet, struct entity entity, resource_id mib)
{
    struct value value = ontology_get(fleet->ontology, entity, mib);
    bool sane = value.type == VALUE_NUMERIC && value.number > 0 && value.number < 0x1p32;
    return sane ? (int64_t)(value.number * (double)UNITS_MIB) : 0;
}

/* Finds the next GPU among the machine's devices, from *position on. */
static bool next_gpu(const struct fleet *fleet, const struct machine *machine,
                     enum fit_horizon horizon, size_t *position, struct gpu *gpu)
{
    const struct ontology *ontology = fleet->ontology;
    size_t count;
    const uint32_t *rows = ontology_devices_of(ontology, machine->entity, &count);
    while (*position < count) {
        struct entity device = {ENTITY_DEVICE, rows[(*position)++]};
        struct value type = ontology_get(ontology, device, fleet->ids.device_type);
        struct value index = ontology_get(ontology, device, fleet->ids.device_index);
        if (!ontology_is_present(ontology, device) || type.type != VALUE_STRING ||
            strcmp(type.string, "gpu") != 0 || index.type != VALUE_NUMERIC || index.number < 0 ||
            index.number >= FLEET_MAX_GPU_INDEX)
            continue;
        *gpu = (struct gpu){{(uint32_t)index.number},
                            bytes_of(fleet, device, fleet->ids.gpu_mem_total)};
        if (horizon == FIT_NOW) {
            struct value healthy = ontology_get(ontology, device, fleet->ids.gpu_healthy);
            struct value processes = ontology_get(ontology, device, fleet->ids.gpu_processes);
            gpu->used = machine_gpu_use(machine, gpu->used.index);
            gpu->broken = healthy.type == VALUE_BOOLEAN && !healthy.boolean;
            gpu->foreign = processes.type == VALUE_NUMERIC && processes.number > 0 &&
                           !gpu->used.milli && !gpu->used.mem_bytes;
        }
        return true;
    }
    return false;
}

/* What a member would take of this GPU. A slice fits by bytes, and is charged as its fraction of
 * the device, rounded down; a fraction likewise reserves its part of the memory. */
static struct gpu_share share_of(const struct gpu *gpu, const struct demand *demand)
{
    struct gpu_share share = {gpu->used.index, least(demand->gpu_milli, 1000),
                              demand->gpu_mem_bytes};
    if (share.milli)
        share.mem_bytes = gpu->mem_bytes * share.milli / 1000;
    else if (share.mem_bytes <= gpu->mem_bytes && gpu->mem_bytes)
        share.milli = share.mem_bytes * 1000 / gpu->mem_bytes;
    return share;
}

static int64_t shares_free(const struct gpu *gpu, const struct demand *demand)
{
    if (gpu->broken || gpu->foreign)
        return 0;
    struct gpu_share share = share_of(gpu, demand);
    int64_t count = share.milli ? (1000 - gpu->used.milli) / share.milli : INT32_MAX;
    if (share.mem_bytes)
        count = least(count, (gpu->mem_bytes - gpu->used.mem_bytes) / share.mem_bytes);
    return count > 0 ? count : 0;
}

static int64_t shares_needed(const struct demand *demand)
{
    if (demand->gpu_milli >= 1000)
        return demand->gpu_milli / 1000;
    return demand->gpu_milli > 0 || demand->gpu_mem_bytes > 0;
}

static int64_t cpu_milli_free(const struct machine *machine, enum fit_horizon horizon)
{
    int64_t left = 1000 * (int64_t)machine->cpus.count;
    left -= horizon == FIT_NOW ? machine->used.cpu_milli : 0;
    return left > 0 ? left : 0;
}

static int64_t mem_bytes_free(const struct fleet *fleet, const struct machine *machine,
                              enum fit_horizon horizon)
{
    int64_t left = bytes_of(fleet, machine->entity, fleet->ids.maxmem);
    left -= horizon == FIT_NOW ? machine->used.mem_bytes : 0;
    return left > 0 ? left : 0;
}

static void narrow(struct fit *fit, int64_t members, enum fit_cause cause)
{
    if (members < fit->members)
        *fit = (struct fit){members, cause};
}

struct fit fit_measure(const struct fleet *fleet, const struct machine *machine,
                       const struct demand *demand, enum fit_horizon horizon)
{
    if (horizon == FIT_NOW && !machine->up)
        return (struct fit){0, FIT_DOWN};
    struct resreq_subject host = {fleet->ontology, machine->entity};
    if (demand->resreq && !(horizon == FIT_NOW ? resreq_selects(demand->resreq, &host)
                                               : resreq_could_select(demand->resreq, &host)))
        return (struct fit){0, FIT_RESREQ};

    struct fit fit = {INT64_MAX};
    int64_t needed = shares_needed(demand);
    if (needed) {
        int64_t shares = 0;
        struct gpu gpu;
        for (size_t position = 0; next_gpu(fleet, machine, horizon, &position, &gpu);)
            shares += shares_free(&gpu, demand);
        narrow(&fit, shares / needed, FIT_GPUS);
    }
    if (demand->mem_bytes)
        narrow(&fit, mem_bytes_free(fleet, machine, horizon) / demand->mem_bytes, FIT_MEM);
    narrow(&fit, cpu_milli_free(machine, horizon) / demand->cpu_milli, FIT_CPUS);
    return fit;
}

struct grant fit_grant(const struct fleet *fleet, struct machine *machine,
                       const struct demand *demand)
{
    struct grant grant = {machine, demand->cpu_milli, demand->mem_bytes};
    /* Every bound CPU is charged, so a host with this much uncharged has this many unbound. */
    size_t cpus = demand->bind ? (size_t)(demand->cpu_milli / 1000) : 0;
    ARRAY_EACH (cpu, &machine->cpus) {
        if (grant.cpus.count < cpus && !machine_cpu_is_bound(machine, cpu->index))
            ARRAY_PUSH(&grant.cpus, *cpu);
    }
    size_t gpus = (size_t)shares_needed(demand);
    struct gpu gpu;
    for (size_t position = 0;
         grant.gpus.count < gpus && next_gpu(fleet, machine, FIT_NOW, &position, &gpu);) {
        if (shares_free(&gpu, demand))
            ARRAY_PUSH(&grant.gpus, share_of(&gpu, demand));
    }
    assert(grant.cpus.count == cpus && grant.gpus.count == gpus);
    return grant;
}

static void describe_gpus(const struct fleet *fleet, const struct machine *machine,
                          const struct demand *demand, enum fit_horizon horizon, struct buffer *out)
{
    size_t count = 0, with_room = 0, broken = 0, foreign = 0;
    int64_t largest = 0;
    struct gpu gpu;
    for (size_t position = 0; next_gpu(fleet, machine, horizon, &position, &gpu); count++) {
        with_room += shares_free(&gpu, demand) > 0;
        broken += gpu.broken;
        foreign += gpu.foreign;
        largest = gpu.mem_bytes > largest ? gpu.mem_bytes : largest;
    }
    if (horizon == FIT_NOW)
        buffer_printf(out, "has room on %zu of %zu gpus", with_room, count);
    else
        buffer_printf(out, "has %zu gpu%s", count, count == 1 ? "" : "s");
    if (horizon == FIT_EVER && demand->gpu_mem_bytes && largest) {
        buffer_append_text(out, " of at most ");
        units_format_size(out, largest);
    }
    if (broken)
        buffer_printf(out, ", %zu unhealthy", broken);
    if (foreign)
        buffer_printf(out, ", %zu in use outside tutti", foreign);
}

static void describe_values(const struct fleet *fleet, const struct machine *machine,
                            const struct resreq *resreq, struct buffer *out)
{
    size_t count;
    const resource_id *ids = resreq_resources(resreq, &count);
    buffer_append_text(out, count ? "has" : "does not match");
    for (size_t i = 0; i < count && i < 8; i++) {
        struct value value = ontology_get(fleet->ontology, machine->entity, ids[i]);
        buffer_printf(out, "%s %s ", i ? "," : "",
                      schema_resource(ontology_schema(fleet->ontology), ids[i])->name);
        if (value.type == VALUE_NUMERIC)
            buffer_printf(out, "= %.10g", value.number);
        else if (value.type == VALUE_STRING)
            buffer_printf(out, "= '%.100s'", value.string);
        else if (value.type == VALUE_BOOLEAN)
            buffer_append_text(out, value.boolean ? "= true" : "= false");
        else
            buffer_append_text(out, "unknown");
    }
}

static void describe_amount(void (*format)(struct buffer *, int64_t), int64_t left, int64_t all,
                            const char *noun, enum fit_horizon horizon, struct buffer *out)
{
    buffer_append_text(out, "has ");
    if (horizon == FIT_NOW) {
        format(out, left);
        buffer_append_text(out, " of ");
    }
    format(out, all);
    buffer_printf(out, " %s%s", noun, horizon == FIT_NOW ? " free" : "");
}

void fit_describe(const struct fleet *fleet, const struct machine *machine,
                  const struct demand *demand, enum fit_horizon horizon, struct buffer *out)
{
    switch (fit_measure(fleet, machine, demand, horizon).cause) {
    case FIT_RESREQ:
        describe_values(fleet, machine, demand->resreq, out);
        break;
    case FIT_GPUS:
        describe_gpus(fleet, machine, demand, horizon, out);
        break;
    case FIT_MEM:
        describe_amount(units_format_size, mem_bytes_free(fleet, machine, FIT_NOW),
                        mem_bytes_free(fleet, machine, FIT_EVER), "mem", horizon, out);
        break;
    case FIT_CPUS:
        describe_amount(units_format_milli, cpu_milli_free(machine, FIT_NOW),
                        cpu_milli_free(machine, FIT_EVER), "cpus", horizon, out);
        break;
    default:
        buffer_append_text(out, "is down");
    }
}

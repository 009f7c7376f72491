#include "place/fleet.h"

#include <assert.h>

void fleet_init(struct fleet *fleet, struct ontology *ontology)
{
    const struct schema *schema = ontology_schema(ontology);
    *fleet = (struct fleet){.ontology = ontology};
    fleet->ids.maxmem = schema_builtin(schema, "maxmem");
    fleet->ids.device_type = schema_builtin(schema, "device_type");
    fleet->ids.device_index = schema_builtin(schema, "device_index");
    fleet->ids.gpu_mem_total = schema_builtin(schema, "gpu_mem_total");
    fleet->ids.gpu_healthy = schema_builtin(schema, "gpu_healthy");
    fleet->ids.gpu_processes = schema_builtin(schema, "gpu_processes");
}

void fleet_free(struct fleet *fleet)
{
    ARRAY_EACH (slot, &fleet->machines) {
        struct machine *machine = *slot;
        if (!machine)
            continue;
        free(machine->name);
        free(machine->boot_id);
        ARRAY_FREE(&machine->cpus);
        ARRAY_FREE(&machine->used.cpus);
        ARRAY_FREE(&machine->used.gpus);
        free(machine);
    }
    ARRAY_FREE(&fleet->machines);
}

struct machine *fleet_add(struct fleet *fleet, struct slice name, int64_t now_ms)
{
    struct entity host = ontology_add_host(fleet->ontology, name);
    while (fleet->machines.count <= host.row)
        ARRAY_PUSH(&fleet->machines, NULL);
    struct machine **slot = &fleet->machines.items[host.row];
    if (!*slot) {
        *slot = MEMORY_NEW(struct machine);
        **slot =
            (struct machine){.entity = host, .name = slice_copy(name), .down_since_ms = now_ms};
    }
    return *slot;
}

struct machine *fleet_machine(const struct fleet *fleet, uint32_t row)
{
    return row < fleet->machines.count ? fleet->machines.items[row] : NULL;
}

bool machine_cpu_is_bound(const struct machine *machine, uint32_t index)
{
    return index < machine->used.cpus.count && machine->used.cpus.items[index];
}

struct gpu_share machine_gpu_use(const struct machine *machine, uint32_t index)
{
    return index < machine->used.gpus.count ? machine->used.gpus.items[index]
                                            : (struct gpu_share){index};
}

static void enter(const struct grant *grant, int sign)
{
    struct machine *machine = grant->machine;
    machine->used.cpu_milli += sign * grant->cpu_milli;
    machine->used.mem_bytes += sign * grant->mem_bytes;
    assert(machine->used.cpu_milli >= 0 && machine->used.mem_bytes >= 0);
    ARRAY_EACH (cpu, &grant->cpus) {
        while (machine->used.cpus.count <= cpu->index)
            ARRAY_PUSH(&machine->used.cpus, false);
        assert(machine->used.cpus.items[cpu->index] == (sign < 0));
        machine->used.cpus.items[cpu->index] = sign > 0;
    }
    ARRAY_EACH (gpu, &grant->gpus) {
        while (machine->used.gpus.count <= gpu->index)
            ARRAY_PUSH(&machine->used.gpus, (struct gpu_share){(uint32_t)machine->used.gpus.count});
        struct gpu_share *used = &machine->used.gpus.items[gpu->index];
        used->milli += sign * gpu->milli;
        used->mem_bytes += sign * gpu->mem_bytes;
        assert(used->milli >= 0 && used->milli <= 1000 && used->mem_bytes >= 0);
    }
}

void grant_charge(const struct grant *grant)
{
    enter(grant, 1);
}

void grant_release(const struct grant *grant)
{
    enter(grant, -1);
}

void grant_free(struct grant *grant)
{
    ARRAY_FREE(&grant->cpus);
    ARRAY_FREE(&grant->gpus);
}

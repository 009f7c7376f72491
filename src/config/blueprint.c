#include "config/blueprint.h"

void blueprint_destroy(struct blueprint *blueprint)
{
    ARRAY_EACH (gpu, &blueprint->gpus)
        ARRAY_FREE(gpu);
    ARRAY_FREE(&blueprint->host);
    ARRAY_FREE(&blueprint->gpus);
    ARRAY_FREE(&blueprint->cpus);
    ARRAY_FREE(&blueprint->nodes);
    free(blueprint);
}

static int compare_numbers(const void *first, const void *second)
{
    uint32_t a = *(const uint32_t *)first;
    uint32_t b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

bool blueprint_has_node(const struct blueprint *blueprint, uint32_t number)
{
    return blueprint->nodes.count &&
           bsearch(&number, blueprint->nodes.items, blueprint->nodes.count, sizeof(number),
                   compare_numbers);
}

void blueprint_add_node(struct blueprint *blueprint, uint32_t number)
{
    if (blueprint_has_node(blueprint, number))
        return;
    ARRAY_PUSH(&blueprint->nodes, number);
    uint32_t *place = &blueprint->nodes.items[blueprint->nodes.count - 1];
    for (; place > blueprint->nodes.items && place[-1] > number; place--)
        place[0] = place[-1];
    *place = number;
}

uint32_t blueprint_node_number(const struct blueprint *blueprint, uint32_t nth, uint32_t count)
{
    return blueprint && blueprint->nodes.count == count ? blueprint->nodes.items[nth] : nth;
}

static void split_evenly(const struct blueprint *blueprint, struct blueprint_counts counts,
                         layout_cpu_array *cpus)
{
    uint64_t cores = (counts.threads + counts.threads_per_core - 1) / counts.threads_per_core;
    for (uint32_t index = 0; index < counts.threads; index++) {
        uint32_t core = index / counts.threads_per_core;
        uint32_t nth = (uint32_t)((uint64_t)core * counts.numa_nodes / cores);
        uint32_t node = blueprint_node_number(blueprint, nth, counts.numa_nodes);
        ARRAY_PUSH(cpus, (struct layout_cpu){index, node, core, node, node});
    }
}

/* On x86, Linux numbers the first thread of every core before the second of any, so a node lists as
 * many equal ranges as a core has threads: 0-51,104-155. Elsewhere a core's threads are in a row.
 */
static bool is_in_ranges(const struct layout_cpu *threads, size_t count, size_t ranges)
{
    if (count % ranges)
        return false;
    for (size_t i = 1; i < count; i++) {
        if ((threads[i].index != threads[i - 1].index + 1) != (i % (count / ranges) == 0))
            return false;
    }
    return true;
}

static void group_into_cores(const struct layout_cpu *threads, size_t count, size_t per_core,
                             layout_cpu_array *cpus)
{
    bool in_ranges = is_in_ranges(threads, count, per_core);
    uint32_t first_core = cpus->count ? cpus->items[cpus->count - 1].core + 1 : 0;
    for (size_t i = 0; i < count; i++) {
        struct layout_cpu cpu =
            threads[in_ranges ? i % per_core * (count / per_core) + i / per_core : i];
        cpu.core = first_core + (uint32_t)(i / per_core);
        ARRAY_PUSH(cpus, cpu);
    }
}

void blueprint_list_cpus(const struct blueprint *blueprint, struct blueprint_counts counts,
                         layout_cpu_array *cpus)
{
    cpus->count = 0;
    if (!blueprint || blueprint->cpus.count != counts.threads ||
        blueprint->nodes.count != counts.numa_nodes) {
        split_evenly(blueprint, counts, cpus);
    } else if (blueprint->threads_per_core == counts.threads_per_core) {
        ARRAY_EACH (cpu, &blueprint->cpus)
            ARRAY_PUSH(cpus, *cpu);
    } else {
        const struct layout_cpu *all = blueprint->cpus.items;
        for (size_t start = 0, end = 0; start < counts.threads; start = end) {
            while (end < counts.threads && all[end].numa_node == all[start].numa_node)
                end++;
            group_into_cores(all + start, end - start, counts.threads_per_core, cpus);
        }
    }
}

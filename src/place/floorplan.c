#include "place/floorplan.h"

#include "base/memory.h"

static uint32_t id_at(const struct layout_cpu *cpu, enum level level)
{
    const uint32_t ids[] = {cpu->index, cpu->core, cpu->l3, cpu->numa_node, cpu->package};
    return ids[level];
}

static void number_units(struct floorplan *plan, enum level level)
{
    uint32_t *ids = memory_zeroed(plan->count, sizeof(*ids));
    uint32_t count = 0;
    plan->unit_of[level] = memory_zeroed(plan->count, sizeof(uint16_t));
    plan->size_of[level] = memory_zeroed(plan->count, sizeof(uint16_t));
    for (uint32_t place = 0; place < plan->count; place++) {
        uint32_t id = id_at(&plan->cpus[place], level);
        uint32_t unit = level == LEVEL_THREAD ? 0 : count;
        while (unit && ids[unit - 1] != id)
            unit--;
        if (!unit)
            ids[(unit = ++count) - 1] = id;
        plan->unit_of[level][place] = (uint16_t)(unit - 1);
        plan->size_of[level][unit - 1]++;
    }
    plan->unit_count[level] = count;
    if (level == LEVEL_NODE && count <= FLOORPLAN_MOST_NODES)
        memcpy(plan->node_numbers, ids, count * sizeof(*ids));
    free(ids);
}

static void add_detail(struct floorplan *plan)
{
    for (enum level level = 0; level < LEVEL_COUNT; level++)
        number_units(plan, level);
    for (uint32_t place = 0; place < plan->count; place++) {
        if (plan->cpus[place].index >= plan->place_count)
            plan->place_count = plan->cpus[place].index + 1;
    }
    plan->places = memory_zeroed(plan->place_count, sizeof(*plan->places));
    for (uint32_t place = 0; place < plan->count; place++)
        plan->places[plan->cpus[place].index] = (uint16_t)(place + 1);
    plan->is_detailed = plan->unit_count[LEVEL_NODE] <= FLOORPLAN_MOST_NODES;
}

const struct floorplan *floorplan_intern(struct map *known, const struct layout_cpu *cpus,
                                         size_t count)
{
    struct slice bytes = {(const char *)cpus, count * sizeof(*cpus)};
    struct floorplan *plan = map_get(known, bytes);
    if (plan)
        return plan;
    plan = MEMORY_NEW(struct floorplan);
    plan->cpus = memory_zeroed(count + 1, sizeof(*cpus));
    plan->count = (uint32_t)count;
    if (count)
        memcpy(plan->cpus, cpus, bytes.size);
    if (count && count <= FLOORPLAN_MOST_CPUS)
        add_detail(plan);
    map_put(known, (struct slice){(const char *)plan->cpus, bytes.size}, plan);
    return plan;
}

void floorplans_free(struct map *known)
{
    MAP_EACH (entry, known) {
        struct floorplan *plan = entry->value;
        for (enum level level = 0; level < LEVEL_COUNT; level++) {
            free(plan->unit_of[level]);
            free(plan->size_of[level]);
        }
        free(plan->places);
        free(plan->cpus);
        free(plan);
    }
    map_free(known);
}

int floorplan_node(const struct floorplan *plan, int64_t number)
{
    for (uint32_t node = 0; plan->is_detailed && node < plan->unit_count[LEVEL_NODE]; node++) {
        if (plan->node_numbers[node] == number)
            return (int)node;
    }
    return -1;
}

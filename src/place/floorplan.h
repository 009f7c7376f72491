/* A host's hardware threads, numbered for placement. Hosts that are alike share one. */
#pragma once

#include "base/map.h"
#include "ontology/layout.h"

enum {
    /* On a larger host CPUs are bound in their order, and no request can ask for more than that. */
    FLOORPLAN_MOST_CPUS = 4096,
    FLOORPLAN_MOST_NODES = 64,
};

/* The units that threads belong to. None need lie within the next. */
enum level {
    LEVEL_THREAD,
    LEVEL_CORE,
    LEVEL_L3,
    LEVEL_NODE,
    LEVEL_PACKAGE,
    LEVEL_COUNT,
};

/* A thread's place is its position in `cpus`. Units are numbered from 0 in order of appearance. */
struct floorplan {
    struct layout_cpu *cpus;
    uint32_t count;
    bool is_detailed; /* it is within the limits, and so has the rest */
    uint32_t unit_count[LEVEL_COUNT];
    uint16_t *unit_of[LEVEL_COUNT];              /* by place */
    uint16_t *size_of[LEVEL_COUNT];              /* threads, by unit */
    uint32_t node_numbers[FLOORPLAN_MOST_NODES]; /* the kernel's, by unit */
    uint16_t *places;                            /* by the kernel's index, plus one; 0 for none */
    uint32_t place_count;
};

/* Finds it among `known`, or adds it. Precondition: no index is repeated. */
const struct floorplan *floorplan_intern(struct map *known, const struct layout_cpu *cpus,
                                         size_t count);
void floorplans_free(struct map *known);

/* Both give -1 for one that the host does not have. */
static inline int floorplan_place(const struct floorplan *plan, uint32_t index)
{
    return index < plan->place_count ? plan->places[index] - 1 : -1;
}

int floorplan_node(const struct floorplan *plan, int64_t number);

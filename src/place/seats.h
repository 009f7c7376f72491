/* Chooses a member's threads on a host. They go beside its GPUs, where they rub least against other
 * work, and then in the node, cache and cores that they fill best. */
#pragma once

#include "place/company.h"

struct seats {
    const struct floorplan *plan;   /* detailed */
    const struct company_cpu *cpus; /* for their friction; or NULL */
    bool is_balanced;
    uint32_t gpus_by_node[FLOORPLAN_MOST_NODES];
    bool is_free[FLOORPLAN_MOST_CPUS]; /* by place; the caller sets it */
    uint32_t count;
    uint16_t chosen[FLOORPLAN_MOST_CPUS]; /* places, rising */
};

void seats_init(struct seats *seats, const struct floorplan *plan);

/* Leaves free only the threads of those units that are wholly so. */
void seats_keep_whole(struct seats *seats, enum level level);

/* Chooses at least so many free threads, as a seating asks. False if there are too few. */
bool seats_choose(struct seats *seats, int64_t threads, const struct seating *seating);

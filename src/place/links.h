/* The paths between a host's GPUs, and choosing GPUs by them. */
#pragma once

#include "place/search.h"

/* Reads the machine's `paths`, and each GPU's `island`, from its GPUs' values. */
void links_read(const struct fleet *fleet, struct machine *machine);

/* Some of a host's GPUs. */
struct gpu_set {
    size_t count;
    uint16_t indexes[FLEET_MAX_GPU_INDEX];
};

/* Whether the GPU, by itself, is in an interconnect of the kind and size that the demand asks. */
bool links_admit(const struct search *search, const struct machine *machine, uint32_t index);

/* Leaves the best `count` in the set, in their order. Those are the ones whose worst path is best,
 * then whose paths are best in sum, and then that leave the best paths to others; among equals, the
 * first. False if no such number are linked as the demand asks. */
bool links_choose(const struct search *search, const struct machine *machine, struct gpu_set *set,
                  size_t count);

/* The worst path between two of them; PATH_SELF for fewer than two. */
enum path_kind links_worst(const struct machine *machine, const struct gpu_set *set);

#include "place/links.h"

enum {
    /* Enough to try every choice among 16 GPUs. Among more, the best by then is taken. */
    MOST_STEPS = 70000,
    KIND_WEIGHT = 128,
    SLOWEST_NVLINK_GB_S = 20, /* one way, in the first version */
};

/* Where nothing is known, it goes by the NUMA nodes. */
static struct layout_path path_of(const struct machine *machine, uint32_t a, uint32_t b)
{
    uint32_t count = machine->path_count;
    if (a < count && b < count && machine->paths[a * count + b].kind)
        return machine->paths[a * count + b];
    int32_t node = machine->gpus.items[a].node;
    return (struct layout_path){node >= 0 && node == machine->gpus.items[b].node ? PATH_NODE
                                                                                 : PATH_SYS};
}

static bool is_fast(struct layout_path path)
{
    return path.kind == PATH_NVLINK || path.kind == PATH_XGMI;
}

static void read_row(struct machine *machine, uint32_t index, struct slice words)
{
    uint32_t count = (uint32_t)machine->gpus.count;
    if (!machine->paths)
        machine->paths = memory_zeroed((size_t)count * count, sizeof(*machine->paths));
    machine->path_count = count;
    for (uint32_t other = 0; other < count && (words = slice_trim(words)).size; other++)
        layout_parse_path(slice_cut(&words, ' '), &machine->paths[index * count + other]);
}

static void measure_islands(struct machine *machine)
{
    struct machine_gpu *gpus = machine->gpus.items;
    uint16_t found[FLEET_MAX_GPU_INDEX];
    for (uint32_t first = 0; first < machine->path_count; first++) {
        uint32_t count = 0;
        if (gpus[first].island || !gpus[first].exists)
            continue;
        gpus[found[count++] = (uint16_t)first].island = 1;
        for (uint32_t at = 0; at < count; at++) {
            for (uint32_t other = first; other < machine->path_count; other++) {
                if (!gpus[other].island && gpus[other].exists &&
                    is_fast(path_of(machine, found[at], other)))
                    gpus[found[count++] = (uint16_t)other].island = 1;
            }
        }
        for (uint32_t at = 0; at < count; at++) {
            gpus[found[at]].island = count;
            gpus[found[at]].island_first = first;
        }
    }
}

void links_read(const struct fleet *fleet, struct machine *machine)
{
    free(machine->paths);
    machine->paths = NULL;
    machine->path_count = 0;
    for (uint32_t index = 0; index < machine->gpus.count; index++) {
        struct machine_gpu *gpu = &machine->gpus.items[index];
        struct value row = gpu->exists
                               ? ontology_get(fleet->ontology, gpu->entity, fleet->ids.gpu_links)
                               : value_unknown();
        gpu->island = 0;
        if (row.type == VALUE_STRING)
            read_row(machine, index, slice_of(row.string));
    }
    measure_islands(machine);
}

static bool is_linked(const struct spec_hardware *asked, const struct machine *machine, uint32_t a,
                      uint32_t b)
{
    struct layout_path path = path_of(machine, a, b);
    bool is_of_type = asked->link_type == LINK_NVLINK            ? path.kind == PATH_NVLINK
                      : asked->link_type == LINK_INFINITY_FABRIC ? path.kind == PATH_XGMI
                      : asked->link_type == LINK_PCIE            ? path.kind >= PATH_NODE
                                                                 : is_fast(path);
    double each = machine->gpus.items[a].link_bandwidth;
    enum comparison comparison = asked->link_bandwidth.comparison;
    if (isnan(each) && path.kind == PATH_NVLINK &&
        (comparison == COMPARE_AT_LEAST || comparison == COMPARE_ABOVE))
        each = SLOWEST_NVLINK_GB_S;
    double bandwidth = path.links ? path.links * each : NAN;
    return is_of_type && bound_admits(asked->link_bandwidth, bandwidth);
}

/* It stops counting at `enough`. */
static int64_t gpus_in_domain(struct fleet *fleet, const struct machine *machine, int64_t enough)
{
    size_t count;
    struct machine *const *machines =
        domains_around(fleet_domains(fleet, fleet->ids.nvlink_domain), machine, &count);
    int64_t gpus = 0;
    for (size_t i = 0; i < count && gpus < enough; i++)
        gpus += machines[i]->capacity.of[ASSET_GPU] / 1000;
    return gpus;
}

bool links_admit(const struct search *search, const struct machine *machine, uint32_t index)
{
    const struct spec_hardware *asked = &search->demand->needs->spec->hardware;
    int64_t neighbours = 0;
    for (uint32_t other = 0; other < machine->gpus.count; other++)
        neighbours += other != index && machine->gpus.items[other].exists &&
                      is_linked(asked, machine, index, other);
    if (asked->link_type == LINK_PCIE)
        return neighbours + 1 >= asked->link_domain_gpus;
    return neighbours && (machine->gpus.items[index].island >= asked->link_domain_gpus ||
                          gpus_in_domain(search->fleet, machine, asked->link_domain_gpus) >=
                              asked->link_domain_gpus);
}

struct merit {
    int64_t worst, sum;
    int64_t
        degrees; /* the sum of their paths to all that were offered: the less, the less is lost */
};

struct walk {
    const struct machine *machine;
    const struct spec_hardware *asked; /* NULL if any paths will do */
    const struct gpu_set *offered;
    size_t wanted;
    int64_t degrees[FLEET_MAX_GPU_INDEX];
    struct gpu_set path, best;
    struct merit best_merit;
    int steps;
};

static int64_t quality_of(const struct machine *machine, uint32_t a, uint32_t b)
{
    struct layout_path path = path_of(machine, a, b);
    int links = path.links < KIND_WEIGHT / 2 ? path.links : KIND_WEIGHT / 2 - 1;
    return KIND_WEIGHT * path.kind + 2 * links +
           (machine->gpus.items[a].node == machine->gpus.items[b].node);
}

static bool is_better(struct merit a, struct merit b)
{
    return a.worst != b.worst ? a.worst > b.worst
           : a.sum != b.sum   ? a.sum > b.sum
                              : a.degrees < b.degrees;
}

/* Whether each can reach all the others by paths that will do, without leaving the set. */
static bool is_connected(const struct walk *walk)
{
    const struct gpu_set *set = &walk->path;
    bool is_found[FLEET_MAX_GPU_INDEX] = {true};
    uint16_t found[FLEET_MAX_GPU_INDEX] = {set->indexes[0]};
    size_t count = 1;
    for (size_t at = 0; at < count; at++) {
        for (size_t other = 0; other < set->count; other++) {
            if (!is_found[other] &&
                is_linked(walk->asked, walk->machine, found[at], set->indexes[other])) {
                is_found[other] = true;
                found[count++] = set->indexes[other];
            }
        }
    }
    return count == set->count;
}

/* False if adding that GPU cannot lead to a set that will do, or to a better one. */
static bool extend(const struct walk *walk, uint32_t index, struct merit *merit)
{
    bool needs_all = walk->asked && walk->asked->link_shape == LINKS_FULLY_CONNECTED;
    for (size_t i = 0; i < walk->path.count; i++) {
        int64_t quality = quality_of(walk->machine, walk->path.indexes[i], index);
        merit->worst = quality < merit->worst ? quality : merit->worst;
        merit->sum += quality;
        if (needs_all && !is_linked(walk->asked, walk->machine, walk->path.indexes[i], index))
            return false;
    }
    return !walk->best.count || merit->worst >= walk->best_merit.worst;
}

static void walk_from(struct walk *walk, size_t first, struct merit merit)
{
    struct gpu_set *path = &walk->path;
    if (path->count == walk->wanted) {
        if ((!walk->best.count || is_better(merit, walk->best_merit)) &&
            (!walk->asked || is_connected(walk))) {
            memcpy(walk->best.indexes, path->indexes, path->count * sizeof(*path->indexes));
            walk->best.count = path->count;
            walk->best_merit = merit;
        }
        return;
    }
    for (size_t at = first;
         at + walk->wanted <= walk->offered->count + path->count && walk->steps < MOST_STEPS;
         at++) {
        struct merit next = {merit.worst, merit.sum, merit.degrees + walk->degrees[at]};
        walk->steps += 1 + (int)path->count / 16;
        if (!extend(walk, walk->offered->indexes[at], &next))
            continue;
        path->indexes[path->count++] = walk->offered->indexes[at];
        walk_from(walk, at + 1, next);
        path->count--;
    }
}

/* Returns whether the paths differ at all. */
static bool sum_degrees(struct walk *walk)
{
    const struct gpu_set *set = walk->offered;
    int64_t first =
        set->count > 1 ? quality_of(walk->machine, set->indexes[0], set->indexes[1]) : 0;
    bool differ = false;
    memset(walk->degrees, 0, set->count * sizeof(*walk->degrees));
    for (size_t a = 0; a < set->count; a++) {
        for (size_t b = 0; b < a; b++) {
            int64_t quality = quality_of(walk->machine, set->indexes[a], set->indexes[b]);
            walk->degrees[a] += quality;
            walk->degrees[b] += quality;
            differ |= quality != first;
        }
    }
    return differ;
}

bool links_choose(const struct search *search, const struct machine *machine, struct gpu_set *set,
                  size_t count)
{
    const struct needs *needs = search->demand->needs;
    struct walk walk;
    walk.machine = machine;
    walk.asked = needs && needs->needs_links ? &needs->spec->hardware : NULL;
    walk.offered = set;
    walk.wanted = count;
    walk.path.count = walk.best.count = 0;
    walk.steps = 0;
    if (set->count < count || (set->count == count && !walk.asked))
        return set->count == count;
    if (!sum_degrees(&walk))
        set->count = count;
    walk_from(&walk, 0, (struct merit){INT64_MAX});
    if (!walk.best.count && walk.asked)
        return false;
    if (walk.best.count)
        memcpy(set->indexes, walk.best.indexes, count * sizeof(*set->indexes));
    set->count = count;
    return true;
}

enum path_kind links_worst(const struct machine *machine, const struct gpu_set *set)
{
    enum path_kind worst = PATH_SELF;
    for (size_t a = 0; a < set->count; a++) {
        for (size_t b = 0; b < a; b++) {
            enum path_kind kind = path_of(machine, set->indexes[a], set->indexes[b]).kind;
            worst = kind < worst ? kind : worst;
        }
    }
    return worst;
}

/* A member that is confined, as to NUMA nodes, is tried in each of a few sets of them: those that
 * grow from each unit by adding whichever helps most. The smallest set that will do is taken. */
#include "place/fit.h"

#include "place/grant.h"
#include "place/links.h"
#include "place/seats.h"

enum {
    MOST_STARTS = 64
};

struct attempt {
    const struct room *room;
    const struct search *search;
    const struct seating *seating; /* NULL unless it is exact */
    int64_t gpu_free_milli;
    const bool *units; /* at the confining level, those that it may use; or NULL */
    uint64_t nodes;    /* where its memory comes from */
    struct gpu_set gpus;
    struct seats seats;
    struct fitness fitness;
};

static bool is_busy(const struct room_gpu *gpu)
{
    return gpu->free.milli < 1000;
}

static double spare_watts(const struct room *room)
{
    double watts = room->company.search ? room->company.watts_left : INFINITY;
    for (size_t i = 0; watts < INFINITY && i < room->gpu_count; i++) {
        float limit = room->lot->machine->gpus.items[room->gpus[i].free.index].power_limit_w;
        watts -= is_busy(&room->gpus[i]) && limit > 0 ? limit : 0;
    }
    return watts;
}

/* Outside any NVLink domain, a gang that must be linked has one of its host's islands. */
static bool is_off_island(const struct attempt *attempt, const struct machine_gpu *gpu)
{
    const struct room *room = attempt->room;
    const struct machine *machine = room->lot->machine;
    struct fleet *fleet = attempt->search->fleet;
    int64_t missing = attempt->search->demand->needs->formation.island_milli;
    if (!missing || domains_of(fleet_domains(fleet, fleet->ids.nvlink_domain), machine))
        return false;
    if (room->company.islanders)
        return gpu->island_first != room->company.island_first;
    for (const struct room_gpu *other = room->gpus; other < room->gpus + room->gpu_count; other++) {
        const struct machine_gpu *device = &machine->gpus.items[other->free.index];
        missing -=
            device->island && device->island_first == gpu->island_first ? other->free.milli : 0;
    }
    return missing > 0;
}

/* Why it may not have a GPU that has room for it, or CAUSE_NONE. */
static enum cause bar_gpu(const struct attempt *attempt, const struct room_gpu *free, double watts)
{
    const struct demand *demand = attempt->search->demand;
    const struct machine *machine = attempt->room->lot->machine;
    const struct machine_gpu *gpu = &machine->gpus.items[free->free.index];
    /* One that is busy adds nothing, unless others have counted on its work stopping. */
    double more = (is_busy(free) ? 0 : (double)demand_gpus(demand)) * gpu->power_limit_w;
    if (watts < INFINITY && !(more <= watts))
        return CAUSE_POWER_CAP;
    if (demand->needs && demand->needs->needs_links &&
        (!links_admit(attempt->search, machine, free->free.index) || is_off_island(attempt, gpu)))
        return CAUSE_LINKS;
    if (attempt->units && attempt->seating->is_local &&
        (gpu->node < 0 || !attempt->units[gpu->node]))
        return CAUSE_NUMA;
    return CAUSE_NONE;
}

/* One that can be had at once; then the one that was asked for, or else the fullest. */
static bool is_better_share(const struct room_gpu *a, const struct room_gpu *b, int64_t asked)
{
    if (a->is_idle != b->is_idle)
        return a->is_idle;
    return b->free.milli != asked && (a->free.milli == asked || a->free.milli < b->free.milli);
}

static enum cause choose_gpus(struct attempt *attempt)
{
    const struct room *room = attempt->room;
    const struct demand *demand = attempt->search->demand;
    size_t wanted = (size_t)demand_gpus(demand);
    struct gpu_set *set = &attempt->gpus, idle;
    const struct room_gpu *share = NULL;
    enum cause cause = CAUSE_GPUS;
    double watts = spare_watts(room);
    set->count = idle.count = 0;
    for (const struct room_gpu *gpu = room->gpus; wanted && gpu < room->gpus + room->gpu_count;
         gpu++) {
        enum cause bar = room_gpu_shares(gpu, demand) ? bar_gpu(attempt, gpu, watts) : CAUSE_GPUS;
        cause = bar > cause ? bar : cause;
        if (bar)
            continue;
        set->indexes[set->count++] = (uint16_t)gpu->free.index;
        if (gpu->is_idle)
            idle.indexes[idle.count++] = (uint16_t)gpu->free.index;
        if (!share || is_better_share(gpu, share, attempt->gpu_free_milli))
            share = gpu;
    }
    if (set->count < wanted)
        return cause;
    if (share && demand->gpu_milli < 1000) {
        set->indexes[0] = (uint16_t)share->free.index;
        set->count = 1;
    } else if (idle.count < set->count &&
               links_choose(attempt->search, room->lot->machine, &idle, wanted)) {
        memcpy(set->indexes, idle.indexes, wanted * sizeof(*set->indexes));
        set->count = wanted;
    } else if (!links_choose(attempt->search, room->lot->machine, set, wanted)) {
        return CAUSE_LINKS;
    }
    return CAUSE_NONE;
}

static void offer_seats(struct seats *seats, const struct attempt *attempt)
{
    const struct company *company = &attempt->room->company;
    const struct floorplan *plan = company->machine->plan;
    const struct seating *seating = attempt->seating;
    seats_init(seats, plan);
    seats->cpus = company->cpus;
    for (uint32_t place = 0; place < plan->count; place++)
        seats->is_free[place] =
            !company->cpus[place].holders && !company->cpus[place].bars &&
            !company->node_bars[plan->unit_of[LEVEL_NODE][place]] &&
            (!attempt->units || attempt->units[plan->unit_of[seating->confined][place]]);
    if (seating->whole)
        seats_keep_whole(seats, seating->whole);
}

static enum cause lack_of_seats(const struct company *company)
{
    for (uint32_t place = 0; place < company->machine->plan->count; place++) {
        if (company->cpus[place].bars)
            return CAUSE_FRICTION;
    }
    return CAUSE_SEATS;
}

/* Memory that is interleaved over so many nodes takes further ones, though its CPUs need fewer. */
static void add_interleaved_nodes(struct attempt *attempt)
{
    const struct company *company = &attempt->room->company;
    for (uint32_t node = 0; node < company->machine->plan->unit_count[LEVEL_NODE] &&
                            __builtin_popcountll(attempt->nodes) < attempt->seating->most_units;
         node++)
        attempt->nodes |= (uint64_t)!company->node_bars[node] << node;
}

static enum cause choose_nodes(struct attempt *attempt)
{
    const struct company *company = &attempt->room->company;
    const struct seating *seating = attempt->seating;
    const struct floorplan *plan = company->machine->plan;
    int64_t bytes = 0;
    /* With `membind`, it was confined only for its devices' sake. */
    bool has_all_units =
        seating->is_local && !(seating->is_wish && seating->memory == NUMA_STRICT_LOCAL);
    attempt->nodes = 0;
    for (uint32_t i = 0; i < attempt->seats.count; i++)
        attempt->nodes |= UINT64_C(1) << plan->unit_of[LEVEL_NODE][attempt->seats.chosen[i]];
    for (uint32_t node = 0; node < plan->unit_count[LEVEL_NODE]; node++) {
        if (attempt->units ? has_all_units && attempt->units[node]
                           : seating->memory == NUMA_INTERLEAVE)
            attempt->nodes |= UINT64_C(1) << node;
        if (!(attempt->nodes >> node & 1))
            continue;
        if (company->node_bars[node])
            return CAUSE_FRICTION;
        bytes += company->node_mem_bytes[node] > 0 ? company->node_mem_bytes[node] : 0;
    }
    if (seating->memory == NUMA_INTERLEAVE)
        add_interleaved_nodes(attempt);
    return seating->memory == NUMA_STRICT_LOCAL && bytes < attempt->search->demand->mem_bytes
               ? CAUSE_NUMA
               : CAUSE_NONE;
}

static enum cause try_within(struct attempt *attempt, const bool *units)
{
    const struct machine *machine = attempt->room->lot->machine;
    struct seats *seats = &attempt->seats;
    attempt->units = units;
    enum cause cause = choose_gpus(attempt);
    if (cause)
        return cause;
    attempt->fitness = (struct fitness){PATH_SELF, 0, units};
    if (attempt->search->demand->needs)
        attempt->fitness.worst_path = links_worst(machine, &attempt->gpus);
    if (!attempt->seating)
        return CAUSE_NONE;
    offer_seats(seats, attempt);
    for (size_t i = 0; i < attempt->gpus.count; i++) {
        int32_t node = machine->gpus.items[attempt->gpus.indexes[i]].node;
        if (node >= 0)
            seats->gpus_by_node[node]++;
    }
    if (!seats_choose(seats, attempt->search->demand->cpu_milli / 1000, attempt->seating))
        return lack_of_seats(&attempt->room->company);
    if (1000 * (int64_t)seats->count > attempt->room->cpu_milli)
        return CAUSE_SEATS;
    for (uint32_t i = 0; i < seats->count; i++)
        attempt->fitness.friction += seats->cpus[seats->chosen[i]].friction / (double)seats->count;
    return choose_nodes(attempt);
}

/* What each confining unit could give, as parts of the member's need. */
struct supply {
    uint32_t count;
    bool is_needed[ASSET_COUNT];
    float of[FLOORPLAN_MOST_CPUS][ASSET_COUNT];
    /* By node, a bit for each island that its GPUs are in; none unless they must be of one. */
    uint64_t islands[64];
};

static void measure_supply(struct supply *supply, struct attempt *attempt)
{
    const struct room *room = attempt->room;
    const struct demand *demand = attempt->search->demand;
    const struct seating *seating = attempt->seating;
    const struct floorplan *plan = room->lot->machine->plan;
    supply->count = plan->unit_count[seating->confined];
    supply->is_needed[ASSET_CPU] = true;
    supply->is_needed[ASSET_GPU] = seating->is_local && demand_has_gpus(demand);
    supply->is_needed[ASSET_MEM] = seating->is_local && demand->mem_bytes;
    memset(supply->of, 0, supply->count * sizeof(*supply->of));
    attempt->units = NULL;
    offer_seats(&attempt->seats, attempt);
    for (uint32_t place = 0; place < plan->count; place++) {
        bool is_counted = seating->count && seating->counted;
        double need =
            is_counted ? (double)seating->count *
                             plan->size_of[seating->counted][plan->unit_of[seating->counted][place]]
                       : 0;
        supply->of[plan->unit_of[seating->confined][place]][ASSET_CPU] +=
            (float)(attempt->seats.is_free[place] / fmax(need, (double)demand->cpu_milli / 1000));
    }
    double watts = spare_watts(room);
    bool minds_islands =
        demand->needs->needs_links && demand->needs->spec->hardware.link_type != LINK_PCIE;
    memset(supply->islands, 0, sizeof(supply->islands));
    for (size_t i = 0; supply->is_needed[ASSET_GPU] && i < room->gpu_count; i++) {
        const struct machine_gpu *gpu = &room->lot->machine->gpus.items[room->gpus[i].free.index];
        if (gpu->node < 0 || !room_gpu_shares(&room->gpus[i], demand) ||
            bar_gpu(attempt, &room->gpus[i], watts))
            continue;
        supply->of[gpu->node][ASSET_GPU] += 1 / (float)demand_gpus(demand);
        supply->islands[gpu->node % 64] |= (uint64_t)minds_islands << gpu->island_first % 64;
    }
    for (uint32_t node = 0; supply->is_needed[ASSET_MEM] && node < supply->count; node++)
        supply->of[node][ASSET_MEM] =
            fmaxf(0, (float)room->company.node_mem_bytes[node] / (float)demand->mem_bytes);
}

/* Adds the unit that helps most. False if none is left that could be of any use. */
static bool grow(const struct attempt *attempt, const struct supply *supply, bool *units,
                 const float *sums, uint32_t *added)
{
    float best = 0;
    uint64_t islands = 0;
    for (uint32_t unit = 0; unit < supply->count; unit++)
        islands |= units[unit] ? supply->islands[unit % 64] : 0;
    for (uint32_t unit = 0; unit < supply->count; unit++) {
        bool is_apart = islands && !(islands & supply->islands[unit % 64]);
        float gain = 0;
        ASSET_EACH (asset) {
            if (asset != ASSET_GPU || !is_apart)
                gain += fminf(supply->of[unit][asset], fmaxf(1 - sums[asset], 1e-4F));
        }
        bool is_barred =
            attempt->seating->confined == LEVEL_NODE && attempt->room->company.node_bars[unit];
        if (!units[unit] && !is_barred && gain > best) {
            best = gain;
            *added = unit;
        }
    }
    return best > 0;
}

struct trial {
    uint32_t size; /* 0 if it has not fitted */
    double keys[3];
    bool units[FLOORPLAN_MOST_CPUS];
};

static void try_from(struct attempt *attempt, const struct supply *supply, uint32_t unit,
                     uint32_t most, struct trial *trial)
{
    float sums[ASSET_COUNT] = {0};
    memset(trial->units, 0, supply->count);
    for (trial->size = 1; trial->size <= most; trial->size++) {
        bool may_do = true;
        trial->units[unit] = true;
        ASSET_EACH (asset) {
            sums[asset] += supply->of[unit][asset];
            may_do &= !supply->is_needed[asset] || sums[asset] > 0.9999F;
        }
        if (may_do && !try_within(attempt, trial->units)) {
            double slack = supply->is_needed[ASSET_GPU] ? sums[ASSET_GPU] + 1e-6 * sums[ASSET_CPU]
                                                        : sums[ASSET_CPU];
            trial->keys[0] = attempt->fitness.friction;
            trial->keys[1] = -(double)attempt->fitness.worst_path;
            trial->keys[2] = attempt->seating->is_balanced ? -slack : slack;
            return;
        }
        if (!grow(attempt, supply, trial->units, sums, &unit))
            break;
    }
    trial->size = 0;
}

static bool is_better_trial(const struct trial *a, const struct trial *b)
{
    if (!a->size || !b->size || a->size != b->size)
        return a->size && (!b->size || a->size < b->size);
    size_t key = 0;
    while (key + 1 < COUNT_OF(a->keys) && a->keys[key] == b->keys[key])
        key++;
    return a->keys[key] < b->keys[key];
}

/* Finds the best set of at most so many units, if there is any. */
static void confine(struct attempt *attempt, int64_t most, struct trial *best)
{
    struct supply supply;
    struct trial trial;
    measure_supply(&supply, attempt);
    best->size = 0;
    most = most < supply.count ? most : supply.count;
    for (uint32_t unit = 0, starts = 0; unit < supply.count && starts < MOST_STARTS; unit++) {
        const float *gives = supply.of[unit];
        if (!(gives[ASSET_CPU] >= (most == 1 ? 0.9999F : 1e-9F)))
            continue;
        starts++;
        try_from(attempt, &supply, unit, best->size ? best->size : (uint32_t)most, &trial);
        if (is_better_trial(&trial, best))
            memcpy(best, &trial, offsetof(struct trial, units) + supply.count);
    }
}

static int64_t fewest_ever(const struct attempt *attempt)
{
    struct search ever = *attempt->search;
    struct room empty;
    struct attempt again = {&empty, &ever, attempt->seating};
    struct trial best;
    ever.horizon = HORIZON_EVER;
    room_if_empty(&empty, &ever, attempt->room->lot);
    confine(&again, INT64_MAX, &best);
    return best.size;
}

static enum cause choose(struct attempt *attempt, struct trial *best)
{
    const struct seating *seating = attempt->seating;
    if (seating && !attempt->room->lot->machine->plan->is_detailed)
        return CAUSE_SEATS;
    if (!seating || !seating->confined)
        return try_within(attempt, NULL);
    confine(attempt, seating->most_units ? seating->most_units : INT64_MAX, best);
    bool is_met = best->size &&
                  (seating->most_units || best->size == 1 || best->size <= fewest_ever(attempt));
    if (is_met || (seating->is_wish && best->size)) {
        enum cause cause = try_within(attempt, best->units);
        attempt->fitness.is_confined = is_met;
        return cause;
    }
    enum cause cause = try_within(attempt, NULL);
    return cause || seating->is_wish ? cause : CAUSE_NUMA;
}

/* Strict memory is spread over its nodes as their free memory is. */
static void grant_nodes(struct extras *extras, const struct attempt *attempt)
{
    const struct company *company = &attempt->room->company;
    const struct floorplan *plan = company->machine->plan;
    int64_t left =
        attempt->seating->memory == NUMA_STRICT_LOCAL ? attempt->search->demand->mem_bytes : 0;
    int64_t all = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t node = 0; node < plan->unit_count[LEVEL_NODE]; node++) {
            int64_t has = company->node_mem_bytes[node] > 0 ? company->node_mem_bytes[node] : 0;
            if (!(attempt->nodes >> node & 1))
                continue;
            int64_t bytes = pass && all ? (int64_t)((__int128)left * has / all) : 0;
            left -= bytes;
            all += pass ? -has : has;
            if (pass)
                ARRAY_PUSH(&extras->nodes, (struct node_share){plan->node_numbers[node], bytes});
        }
    }
}

static void grant_extras(struct grant *grant, const struct attempt *attempt)
{
    const struct needs *needs = attempt->search->demand->needs;
    const struct seating *seating = attempt->seating;
    if (!seating && !needs->reserves.count)
        return;
    const struct schema *schema = ontology_schema(attempt->search->fleet->ontology);
    struct extras *extras = grant->extras = MEMORY_NEW(struct extras);
    for (size_t i = 0; i < needs->reserves.count; i++) {
        const struct resreq_usage *usage = &needs->reserves.items[i];
        bool is_held = attempt->room->company.holders[i] ||
                       (usage->scope == RESREQ_PER_JOB && attempt->search->has_fellows);
        if (!usage_is_shared(usage) || !is_held)
            ARRAY_PUSH(&extras->reserves,
                       (struct reserve){usage->resource,
                                        schema_resource(schema, usage->resource)->name,
                                        usage->amount, usage->duration_ms, usage->decays});
    }
    if (!seating)
        return;
    grant->amount.of[ASSET_CPU] = 1000 * (int64_t)attempt->seats.count;
    for (uint32_t i = 0; i < attempt->seats.count; i++)
        ARRAY_PUSH(&grant->cpus, attempt->seats.plan->cpus[attempt->seats.chosen[i]]);
    extras->numa_policy = seating->memory;
    extras->roams = seating->roams;
    if (seating->memory || seating->roams)
        grant_nodes(extras, attempt);
}

struct fault fit_member(struct room *room, const struct search *search, int64_t gpu_free_milli,
                        struct grant *grant, struct fitness *fitness)
{
    const struct demand *demand = search->demand;
    struct attempt attempt;
    struct trial best;
    struct fault fault = room_fault(room, demand, 1);
    attempt.room = room;
    attempt.search = search;
    attempt.seating =
        demand->needs && demand->needs->seating.is_exact ? &demand->needs->seating : NULL;
    attempt.gpu_free_milli = gpu_free_milli;
    if (fault.cause || (fault.cause = choose(&attempt, &best)))
        return fault;
    *grant = (struct grant){
        .amount = {{[ASSET_CPU] = demand->cpu_milli, [ASSET_MEM] = demand->mem_bytes}},
        .machine = room->lot->machine,
        .traits = search_traits(search),
        .binds = demand->binds && !room->lot->machine->node,
        .is_clear = search->horizon == HORIZON_NOW,
    };
    ARRAY_RESERVE(&grant->gpus, attempt.gpus.count);
    for (size_t i = 0; i < attempt.gpus.count; i++) {
        const struct room_gpu *gpu = room->gpus;
        while (gpu->free.index != attempt.gpus.indexes[i])
            gpu++;
        struct gpu_share share = room_gpu_share(gpu, demand);
        grant->amount.of[ASSET_GPU] += share.milli;
        ARRAY_PUSH(&grant->gpus, share);
    }
    if (demand->needs)
        grant_extras(grant, &attempt);
    room_take(room, grant);
    *fitness = attempt.fitness;
    return fault;
}

/* Looks for room by trying every host, set of GPUs and set of nodes for one member after another.
 * What it finds has passed the same rules as a real start. */
#include "reading.h"

enum {
    MOST_TRIES = 4000
};

struct trial {
    struct scene scene;
    const struct query *query;
    const struct way *way;
    const lot_array *lots;
    enum stock stock;
    size_t first; /* of its own seats */
    int members;
    int narrower_than;
    bool is_greedy; /* it takes the first seat that a host has */
    int tries;
};

/* What a member could have of a host. */
struct spare {
    struct assets amount;
    uint64_t threads;
    unsigned gpus;
    int64_t node_bytes[MOST_NODES];
};

static bool seat_from(struct trial *trial, size_t from);

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* False if the seat may not be on its host at all. */
static bool survey(const struct scene *scene, const struct seat *seat, struct spare *spare)
{
    const struct host *host = seat->host;
    const struct lot *lot = seat->lot;
    struct assets on_host = lot->machine->capacity, in_lot = lot->capacity;
    struct gpu_share used[MOST_GPUS] = {0};
    *spare = (struct spare){.threads = UINT64_MAX >> (64 - host->cpus)};
    for (int node = 0; node < host_units(host, UNIT_NODE); node++)
        spare->node_bytes[node] = host->mem_bytes / host_units(host, UNIT_NODE);
    SEAT_EACH (other, scene) {
        if (rule_of_neighbours(seat, other))
            return false;
        if (other->host != host || other->is_ghost)
            continue;
        assets_add(&on_host, &other->amount, -1);
        assets_add(&in_lot, &other->amount, -(other->lot == lot));
        spare->threads &= ~other->threads & ~rule_barred_threads(seat, other);
        for (unsigned gpus = other->gpus; gpus; gpus &= gpus - 1) {
            used[__builtin_ctz(gpus)].milli += other->gpu_milli;
            used[__builtin_ctz(gpus)].mem_bytes += other->gpu_mem_bytes;
        }
        for (int node = 0; node < MOST_NODES && (scene->is_strict || other->is_memory_bound);
             node++)
            spare->node_bytes[node] -= other->node_bytes[node];
    }
    ASSET_EACH (asset)
        spare->amount.of[asset] = least(on_host.of[asset], in_lot.of[asset]);
    spare->amount.of[ASSET_GPU] = scene->is_ever ? INT64_MAX : in_lot.of[ASSET_GPU];
    for (uint32_t gpu = lot->first_gpu; gpu < lot->end_gpu; gpu++) {
        if ((scene->is_ever || !((host->broken | host->drained) & BIT(gpu))) &&
            used[gpu].milli + seat->gpu_milli <= 1000 &&
            used[gpu].mem_bytes + seat->gpu_mem_bytes <= host->gpu_mem_bytes)
            spare->gpus |= BIT(gpu);
    }
    return true;
}

static struct seat sketch(const struct trial *trial, const struct part *part, const struct lot *lot)
{
    const struct world *world = trial->scene.world;
    const struct wants *wants = wants_of(world, trial->query->job);
    struct seat seat = {trial->query->job, wants, lot, &world->hosts[lot->machine->name[1] - '0']};
    int64_t size = seat.host->gpu_mem_bytes;
    seat.gpu_milli =
        part->gpu_mem_bytes ? part->gpu_mem_bytes * 1000 / size : least(part->gpu_milli, 1000);
    seat.gpu_mem_bytes = part->gpu_mem_bytes ? part->gpu_mem_bytes : size * seat.gpu_milli / 1000;
    seat.amount = (struct assets){{
        [ASSET_GPU] = part->gpu_milli ? part->gpu_milli : seat.gpu_milli,
        [ASSET_CPU] = rule_may_bind(wants, part) ? INT64_C(1000) * rule_thread_count(&seat, part)
                      : part->cpu_milli          ? part->cpu_milli
                                                 : 1000,
        [ASSET_MEM] = part->mem_bytes,
    }};
    seat.is_memory_bound = wants->is_local || part->binds_memory;
    seat.roams = rule_roams(wants, part);
    seat.stocks = (part->reserves ? BIT(trial->stock) : 0) |
                  (wants->amounts[STOCK_DISK] ? BIT(STOCK_DISK) : 0);
    return seat;
}

/* Gives it the first threads and memory that those nodes have. */
static bool settle(struct seat *seat, const struct part *part, const struct spare *spare,
                   unsigned nodes)
{
    const struct host *host = seat->host;
    enum unit grain = rule_grain(seat->wants, part);
    uint64_t open = spare->threads & threads_of(host, nodes, UNIT_NODE);
    int missing = rule_may_bind(seat->wants, part) ? rule_thread_count(seat, part) : 0;
    seat->threads = 0;
    for (int unit = 0; missing > 0 && unit < host_units(host, grain); unit++) {
        uint64_t threads = threads_of(host, UINT64_C(1) << unit, grain);
        seat->threads |= threads & ~open ? 0 : threads;
        missing -= threads & ~open ? 0 : host->threads_in[grain];
    }
    int64_t bytes = seat->is_memory_bound ? part->mem_bytes : 0;
    seat->nodes = seat->is_memory_bound || seat->wants->is_interleaved
                      ? nodes
                      : (unsigned)units_of(host, seat->threads, UNIT_NODE);
    for (int node = 0; node < MOST_NODES; node++) {
        bool has_some = nodes & BIT(node) && spare->node_bytes[node] > 0;
        bytes -= seat->node_bytes[node] = has_some ? least(bytes, spare->node_bytes[node]) : 0;
    }
    return missing <= 0 && !bytes;
}

/* Its memory may lie beyond its threads' nodes. */
static bool is_barred(const struct scene *scene, const struct seat *seat)
{
    SEAT_EACH (other, scene) {
        if (other->host == seat->host && !other->is_ghost && rule_of_neighbours(other, seat))
            return true;
    }
    return false;
}

static bool keeps_form(const struct trial *trial, const struct seat *seats, int count)
{
    for (int i = 0; trial->query->unique && i + 1 < count; i++) {
        enum fact fact = (enum fact)__builtin_ctzll(trial->query->unique);
        int last = host_domain(seats[count - 1].host, fact);
        if (!last || !host_domain(seats[i].host, fact) || host_domain(seats[i].host, fact) == last)
            return false;
    }
    return (!trial->narrower_than || (int)seats_reach(seats, count) < trial->narrower_than) &&
           !rule_of_fellows(&trial->scene, seats, count);
}

/* Sets *is_seated if the seat itself is good, whatever becomes of the rest. */
static bool try_seat(struct trial *trial, const struct seat *seat, const struct part *part,
                     size_t slot, bool *is_seated)
{
    struct scene *scene = &trial->scene;
    scene->seats[scene->count++] = *seat;
    trial->tries++;
    bool is_good =
        !rule_of_sums(scene, &scene->seats[scene->count - 1]) && !rule_of_member(scene, seat, part);
    *is_seated |= is_good;
    if (is_good && seat_from(trial, slot))
        return true;
    scene->count--;
    return false;
}

static bool try_lot(struct trial *trial, const struct part *part, size_t slot)
{
    struct scene *scene = &trial->scene;
    const struct lot *lot = trial->lots->items[slot];
    struct seat seat = scene->seats[scene->count] = sketch(trial, part, lot);
    struct spare spare;
    if ((!scene->is_ever &&
         (!lot->machine->up || seat.host->is_drained || seat.host->has_strays)) ||
        rule_of_host(&seat, part) ||
        !keeps_form(trial, &scene->seats[trial->first], (int)(scene->count - trial->first) + 1) ||
        rule_of_partner(scene, &seat) || !survey(scene, &seat, &spare))
        return false;
    ASSET_EACH (asset) {
        if (seat.amount.of[asset] && seat.amount.of[asset] > spare.amount.of[asset])
            return false;
    }
    const struct wants *wants = seat.wants;
    int count = (int)((seat.amount.of[ASSET_GPU] + 999) / 1000);
    unsigned all = BIT(host_units(seat.host, UNIT_NODE)) - 1;
    bool minds_nodes = seat.is_memory_bound || part->most_within, is_seated = false;
    bool minds_gpus = wants->is_local || wants->is_linked || wants->refused_models ||
                      wants->most_watts || scene->world->has_caps;
    bool takes_first = trial->is_greedy || !(minds_gpus || minds_nodes);
    do {
        if (__builtin_popcount(seat.gpus) == count &&
            !(count && rule_of_gpus(scene, &seat, seat.gpus))) {
            for (unsigned nodes = minds_nodes ? 1 : all; nodes <= all; nodes++) {
                if (settle(&seat, part, &spare, nodes) && !is_barred(scene, &seat) &&
                    try_seat(trial, &seat, part, slot, &is_seated))
                    return true;
                if ((is_seated && takes_first) || trial->tries > MOST_TRIES)
                    return false;
            }
        }
        seat.gpus = (seat.gpus - spare.gpus) & spare.gpus;
    } while (seat.gpus && count);
    return false;
}

/* A job that grows must agree with the members that it has. */
static bool suits_kin(const struct trial *trial)
{
    struct seat gang[2 * MOST_MEMBERS];
    int count = 0;
    SEAT_EACH (seat, &trial->scene) {
        if (seat->job == trial->query->job && !seat->is_ghost && count < (int)COUNT_OF(gang))
            gang[count++] = *seat;
    }
    return trial->query->is_lenient || count <= trial->members ||
           !rule_of_fellows(&trial->scene, gang, count);
}

/* The members of a part are alike, so their hosts need only rise. */
static bool seat_from(struct trial *trial, size_t from)
{
    const struct scene *scene = &trial->scene;
    int rank = (int)(scene->count - trial->first);
    if (rank == trial->members)
        return !rule_of_gang(scene, trial->way, &scene->seats[trial->first], rank) &&
               suits_kin(trial);
    const struct part *part = way_part(trial->way, rank);
    from = rank && part == way_part(trial->way, rank - 1) ? from : 0;
    for (size_t slot = from; slot < trial->lots->count && trial->tries <= MOST_TRIES; slot++) {
        if (try_lot(trial, part, slot))
            return true;
    }
    return false;
}

/* The manual's "What the search may miss". */
static bool may_be_missed(const struct trial *trial)
{
    const struct scene *scene = &trial->scene;
    bool may = trial->way->part_count > 1 || !trial->is_greedy;
    const struct wants *wants = wants_of(scene->world, trial->query->job);
    may |= wants->is_balanced && (wants->budget > 0 || wants->unique);
    may |= wants->budget > 0 && trial->way->parts[0].block;
    bool has_victims = trial->query->view && trial->query->view->purge;
    for (const struct seat *seat = &scene->seats[trial->first]; seat < scene->seats + scene->count;
         seat++) {
        const struct host *host = seat->host;
        may |= seat->gpus && host->rack_power_cap_w && (trial->members > 1 || has_victims);
        /* The first nodes that will do need not be the best. */
        may |= seat->is_memory_bound && seat > &scene->seats[trial->first] &&
               seat[-1].host == host && __builtin_popcount(seat[-1].nodes) > 1;
        may |= rule_mixes_limits(host, seat->gpus);
    }
    return may;
}

static enum finding try_way(struct trial *trial, const struct wants *wants)
{
    enum finding best = FOUND_NONE;
    trial->members = trial->query->members ? trial->query->members
                     : wants->least        ? wants->least
                                           : way_members(trial->way);
    for (int pass = 0; pass < 4 && best != FOUND_ROOM; pass++) {
        trial->stock = pass % 2 ? STOCK_TOKEN : STOCK_LICENCE;
        trial->is_greedy = pass < 2;
        trial->scene.count = trial->first;
        trial->tries = 0;
        if ((pass % 2 && !wants->amounts[STOCK_TOKEN]) ||
            (pass >= 2 && (best || trial->members == 1)))
            continue;
        enum finding finding = seat_from(trial, 0) ? may_be_missed(trial) ? FOUND_HARD : FOUND_ROOM
                               : trial->tries > MOST_TRIES ? FOUND_UNSURE
                                                           : FOUND_NONE;
        best = finding > best ? finding : best;
    }
    return best;
}

/* One more than the smallest reach that could ever hold it. */
static int tightest(struct world *world, const struct query *query)
{
    int bound = 1;
    while (bound <= FACT_ANYWHERE &&
           search_room(world, (struct query){query->job, query->group, .narrower_than = bound}) ==
               FOUND_NONE)
        bound++;
    return bound;
}

enum finding search_room(struct world *world, struct query query)
{
    const struct wants *wants = wants_of(world, query.job);
    struct trial trial;
    scene_fill(&trial.scene, world, query.view);
    trial.scene.is_strict = !query.is_lenient;
    trial.query = &query;
    trial.lots = &world->scheduler.fleet.pools[query.group].lots;
    trial.first = trial.scene.count;
    trial.narrower_than = query.narrower_than;
    if (wants->is_tight && query.view && !query.narrower_than && !query.is_lenient)
        trial.narrower_than = tightest(world, &query);
    enum finding best = FOUND_NONE;
    for (int i = 0;
         i < (query.way_count ? query.way_count : wants->way_count) && best != FOUND_ROOM; i++) {
        trial.way = &wants->ways[i];
        if (query.view && !query.is_lenient &&
            world->now_ms - query.job->allocation.ticket.since_ms < trial.way->delay_ms)
            continue;
        enum finding finding = try_way(&trial, wants);
        best = finding > best ? finding : best;
    }
    world->totals->searches++;
    world->totals->unsure += best == FOUND_UNSURE;
    return best;
}

bool search_insists(struct world *world, struct query query, enum lapse lapse)
{
    enum finding finding = search_room(world, query);
    world->totals->lapses[lapse] += finding == FOUND_HARD;
    return finding == FOUND_ROOM;
}

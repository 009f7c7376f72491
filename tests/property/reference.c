/* Room and charges, counted afresh from the jobs each time. Of the scheduler it takes only how the
 * hosts are divided among the groups, and which members are planned and present. */
#include "reading.h"

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool is_taken_by(const struct purge *purge, const struct victim *victim,
                        const struct member *member)
{
    for (size_t i = 0; !victim->is_spared && i < victim->count; i++) {
        if (purge->members.items[victim->first + i] == member)
            return true;
    }
    return false;
}

bool reference_counts(const struct view *view, const struct member *member)
{
    const struct job *job = job_of(member->allocation);
    if (view->book == BOOK_PRESENT)
        return member->grant.is_in[TENSE_PRESENT];
    if ((view->book == BOOK_UNPREEMPTIBLE && job->request.preemptible) ||
        (view->is_gone[job->id] && !member->is_stuck))
        return false;
    if (member->grant.is_in[TENSE_PLANNED] || !view->purge)
        return member->grant.is_in[TENSE_PLANNED];
    if (view->restored)
        return is_taken_by(view->purge, view->restored, member);
    for (size_t i = view->restored_from; i < view->purge->victims.count; i++) {
        if (is_taken_by(view->purge, &view->purge->victims.items[i], member))
            return true;
    }
    return false;
}

const struct consumer *reference_consumer(const struct world *world, const struct job *job)
{
    const struct consumer *consumer =
        consumer_tree_find(world->scheduler.governance->consumers, slice_of(job_consumer(job)));
    return consumer && !consumer->children.count ? consumer : NULL;
}

bool reference_is_under(const struct consumer *consumer, const struct consumer *top)
{
    while (consumer && consumer != top)
        consumer = consumer->parent;
    return consumer || !top->parent;
}

static struct demand reference_demand(const struct job *job, int64_t members)
{
    const struct request *request = &job->request;
    return (struct demand){members, request->cpu_milli > 0 ? request->cpu_milli : 1000,
                           request->mem_bytes > 0 ? request->mem_bytes : 0,
                           request->gpu_milli > 0 ? request->gpu_milli : 0,
                           request->gpu_mem_bytes > 0 ? request->gpu_mem_bytes : 0};
}

int64_t reference_least(const struct world *world, const struct job *job)
{
    const struct wants *wants = wants_of(world, job);
    return wants->least ? wants->least : way_members(wants->ways);
}

bool reference_may_use(const struct world *world, const struct job *job, uint32_t group)
{
    const char *names = job->request.groups;
    return !names || strstr(names, world->scheduler.governance->groups.items[group].name);
}

struct use {
    struct assets on_host, in_lot;
    struct gpu_share gpus[MOST_GPUS];
};

static void add_use(struct use *use, const struct lot *lot, const struct view *view,
                    const member_array *members)
{
    ARRAY_EACH (member, members) {
        const struct grant *grant = &(*member)->grant;
        if (grant->machine != lot->machine || !reference_counts(view, *member))
            continue;
        assets_add(&use->on_host, &grant->amount, 1);
        assets_add(&use->in_lot, &grant->amount, grant->lot == lot);
        ARRAY_EACH (share, &grant->gpus) {
            use->gpus[share->index].milli += share->milli;
            use->gpus[share->index].mem_bytes += share->mem_bytes;
        }
    }
}

static int64_t shares_of(const struct demand *demand, const struct gpu_share *used, int64_t bytes)
{
    int64_t milli =
        demand->gpu_milli ? least(demand->gpu_milli, 1000) : demand->gpu_mem_bytes * 1000 / bytes;
    int64_t each = demand->gpu_milli ? bytes * milli / 1000 : demand->gpu_mem_bytes;
    int64_t count = least((1000 - used->milli) / milli, (bytes - used->mem_bytes) / each);
    return count > 0 ? count : 0;
}

int64_t reference_room_in(const struct world *world, const struct job *job, const struct lot *lot,
                          const struct view *view)
{
    const struct machine *machine = lot->machine;
    struct demand demand = reference_demand(job, 1);
    const struct host *host = &world->hosts[machine->name[1] - '0'];
    struct use use = {0};
    if (wants_of(world, job)->ways[0].parts[0].shunned & BIT(machine->name[1] - '0') ||
        (view && (!machine->up || host->is_drained || host->has_strays)))
        return 0;
    JOB_EACH (other, world) {
        if (view && other->allocation.board) {
            add_use(&use, lot, view, &other->allocation.members);
            add_use(&use, lot, view, &other->allocation.holds);
        }
    }
    struct assets left;
    ASSET_EACH (asset)
        left.of[asset] = least(lot->capacity.of[asset] - use.in_lot.of[asset],
                               machine->capacity.of[asset] - use.on_host.of[asset]);
    int64_t members = left.of[ASSET_CPU] / demand.cpu_milli;
    if (demand.mem_bytes)
        members = least(members, left.of[ASSET_MEM] / demand.mem_bytes);
    int64_t shares = 0;
    for (uint32_t gpu = lot->first_gpu; demand_has_gpus(&demand) && gpu < lot->end_gpu; gpu++) {
        if (!view || !(machine->gpus.items[gpu].is_broken || host->drained & BIT(gpu)))
            shares += shares_of(&demand, &use.gpus[gpu], machine->gpus.items[gpu].mem_bytes);
    }
    if (view && shares) {
        int64_t bytes = machine->gpus.items[0].mem_bytes;
        int64_t milli = demand.gpu_milli ? demand.gpu_milli : demand.gpu_mem_bytes * 1000 / bytes;
        members = least(members, (lot->capacity.of[ASSET_GPU] - use.in_lot.of[ASSET_GPU]) / milli);
    }
    if (demand_has_gpus(&demand))
        members =
            least(members, demand.gpu_milli > 1000 ? shares * 1000 / demand.gpu_milli : shares);
    return members > 0 ? members : 0;
}

int64_t reference_room(const struct world *world, const struct job *job, uint32_t group,
                       const struct view *view)
{
    int64_t members = 0;
    ARRAY_EACH (lot, &world->scheduler.fleet.pools[group].lots)
        members += reference_room_in(world, job, *lot, view);
    return members;
}

/* Otherwise the least charge is the scheduler's to estimate. */
static bool is_charged_as_named(const struct world *world, const struct job *job)
{
    const struct wants *wants = wants_of(world, job);
    const struct part *part = wants->ways[0].parts;
    return !wants_has_forms(wants) && !part->unit_count && !wants->whole &&
           !(world->is_rich && part->gpu_mem_bytes) &&
           !(part->cpu_milli % 1000 && rule_may_bind(wants, part));
}

struct assets reference_need(const struct world *world, const struct job *job, uint32_t group,
                             int64_t members)
{
    struct demand demand = reference_demand(job, members);
    const struct line *line = job->allocation.ticket.line;
    const struct prospect *prospect = line ? shape_prospect(line->key.shape, group) : NULL;
    if (prospect && !is_charged_as_named(world, job)) {
        struct assets need = {0};
        assets_add(&need, &prospect->each, members);
        return members == line->key.shape->demand.members ? prospect->need : need;
    }
    int64_t milli = demand.gpu_mem_bytes ? 1000 : demand.gpu_milli;
    ARRAY_EACH (lot, &world->scheduler.fleet.pools[group].lots) {
        if (demand.gpu_mem_bytes && reference_room_in(world, job, *lot, NULL))
            milli = least(milli,
                          demand.gpu_mem_bytes * 1000 / (*lot)->machine->gpus.items[0].mem_bytes);
    }
    return (struct assets){
        {members * milli, members * demand.cpu_milli, members * demand.mem_bytes}};
}

static void tally_members(struct assets *used, const struct view *view, const member_array *members)
{
    ARRAY_EACH (member, members) {
        if (reference_counts(view, *member))
            assets_add(used, &(*member)->grant.amount, 1);
    }
}

void reference_tally(const struct world *world, uint32_t group, const struct view *view,
                     const struct consumer *consumer, const struct assets *more,
                     struct tally *tally)
{
    const struct consumer_tree *tree = world->scheduler.governance->consumers;
    size_t removed = consumer_tree_count(tree);
    memset(tally, 0, sizeof(*tally));
    JOB_EACH (job, world) {
        if (job->allocation.board != &world->scheduler.boards[group])
            continue;
        const struct consumer *owner = job->allocation.consumer;
        struct assets *used = &tally->used[owner ? owner->index : removed];
        tally_members(used, view, &job->allocation.members);
        tally_members(used, view, &job->allocation.holds);
    }
    if (consumer)
        assets_add(&tally->used[consumer->index], more, 1);
    memcpy(tally->charged, tally->used, sizeof(tally->used));
    for (size_t i = removed + 1; i-- > 0;) {
        const struct figures *figures = &world->figures[group][i];
        const struct assets *floor =
            view->book == BOOK_UNPREEMPTIBLE ? &figures->own : &figures->kept;
        tally->load[i] = tally->charged[i];
        ASSET_EACH (asset) {
            if (tally->charged[i].of[asset] < floor->of[asset])
                tally->charged[i].of[asset] = floor->of[asset];
        }
        size_t parent = i == removed || !i ? 0 : consumer_tree_at(tree, i)->parent->index;
        assets_add(&tally->used[parent], &tally->used[i], i > 0);
        assets_add(&tally->charged[parent], &tally->charged[i], i > 0);
    }
}

static bool admits_in(const struct world *world, const struct consumer *consumer, uint32_t group,
                      const struct view *view, const struct assets *need)
{
    const struct pool *pool = &world->scheduler.fleet.pools[group];
    struct assets all = view->book == BOOK_UNPREEMPTIBLE ? pool->lasting : pool->capacity;
    struct assets receding = drains_receding(world, group, view);
    if (view->book == BOOK_PLANNED)
        assets_add(&all, &receding, -1);
    struct tally before, after;
    reference_tally(world, group, view, NULL, NULL, &before);
    reference_tally(world, group, view, consumer, need, &after);
    for (const struct consumer *at = consumer; at; at = at->parent) {
        const struct figures *figures = &world->figures[group][at->index];
        ASSET_EACH (asset) {
            int64_t bound = figures->cap.of[asset];
            if (!at->parent)
                bound = least(bound, all.of[asset]);
            int64_t charge = after.charged[at->index].of[asset];
            if (charge > bound && charge > before.charged[at->index].of[asset])
                return false;
            if (view->book == BOOK_UNPREEMPTIBLE && need->of[asset] &&
                after.used[at->index].of[asset] > figures->unpreemptible.of[asset])
                return false;
        }
    }
    return true;
}

static bool admits(const struct world *world, const struct job *job, uint32_t group,
                   const struct view *view, const struct assets *need)
{
    struct view unpreemptible = *view;
    unpreemptible.book = BOOK_UNPREEMPTIBLE;
    const struct consumer *consumer = reference_consumer(world, job);
    return admits_in(world, consumer, group, view, need) &&
           (job->request.preemptible || admits_in(world, consumer, group, &unpreemptible, need));
}

bool reference_admits(const struct world *world, const struct job *job, uint32_t group,
                      const struct view *view, int64_t members)
{
    struct assets need = reference_need(world, job, group, members);
    return admits(world, job, group, view, &need);
}

/* Whole cores, caches and slices cost more on some hosts, and one alternative more than another. */
static struct assets dearest_need(const struct world *world, const struct job *job, uint32_t group,
                                  int64_t members)
{
    const struct wants *wants = wants_of(world, job);
    struct assets most = reference_need(world, job, group, members);
    for (size_t i = 0; i < world->host_count * (size_t)wants->way_count; i++) {
        const struct way *way = &wants->ways[i / world->host_count];
        struct seat seat = {job, wants, .host = &world->hosts[i % world->host_count]};
        struct assets sum = {0};
        for (int rank = 0; rank < members; rank++) {
            const struct part *part = way_part(way, rank);
            sum.of[ASSET_CPU] +=
                rule_may_bind(wants, part) ? 1000 * rule_thread_count(&seat, part) : 0;
            sum.of[ASSET_GPU] += part->gpu_mem_bytes ? 1000 : part->gpu_milli;
            sum.of[ASSET_MEM] += part->mem_bytes;
        }
        ASSET_EACH (asset)
            most.of[asset] = sum.of[asset] > most.of[asset] ? sum.of[asset] : most.of[asset];
    }
    return most;
}

bool reference_fits(struct world *world, const struct job *job, uint32_t group,
                    const struct view *view, int64_t members, enum lapse lapse)
{
    if (!world->is_rich)
        return reference_room(world, job, group, view) >= members &&
               reference_admits(world, job, group, view, members);
    struct assets need = dearest_need(world, job, group, members);
    struct assets least_need = reference_need(world, job, group, members);
    if (view->has_ghosts && memcmp(&need, &least_need, sizeof(need)) != 0 &&
        !admits(world, job, group, &(struct view){view->book}, &need))
        return false; /* it evicts for its least size only */
    return admits(world, job, group, view, &need) &&
           search_insists(world, (struct query){job, group, view, (int)members}, lapse);
}

/* Each set of victims, against the manual's rules. */
#include "reading.h"

struct trial {
    struct world *world;
    const struct purge *purge;
    const struct job *job; /* the beneficiary */
    const struct consumer *consumer;
    uint32_t group;
    int64_t members;
    struct assets need;
    struct tally after; /* once it has started */
};

static const struct figures *figures_of(const struct trial *trial, size_t index)
{
    return &trial->world->figures[trial->group][index];
}

static size_t index_of(const struct trial *trial, const struct consumer *consumer)
{
    return consumer ? consumer->index
                    : consumer_tree_count(trial->world->scheduler.governance->consumers);
}

static const struct consumer *side_of(const struct consumer *consumer, const struct consumer *other)
{
    while (consumer && !reference_is_under(other, consumer->parent))
        consumer = consumer->parent;
    return consumer;
}

/* Whether some consumer from the requester's up to its side stays within its own. */
static bool owns(const struct trial *trial, const struct consumer *side, enum asset asset)
{
    for (const struct consumer *at = trial->consumer; at != side->parent; at = at->parent) {
        if (trial->after.load[at->index].of[asset] <= figures_of(trial, at->index)->own.of[asset])
            return true;
    }
    return false;
}

static bool stays_within(const struct trial *trial, const struct consumer *side, unsigned lacks)
{
    enum asset mainstay = assets_mainstay(&trial->need);
    ASSET_EACH (asset) {
        double allowed = figures_of(trial, side->index)->entitled[asset] +
                         trial->world->spare[trial->group][asset];
        bool matters =
            asset == mainstay || (lacks & ASSET_BIT(asset) && !owns(trial, side, mainstay));
        if (matters && (double)trial->after.load[side->index].of[asset] > allowed)
            return false;
    }
    return true;
}

/* The assets in which the victim's consumer, and each ancestor up to its side, is above a mark. */
static unsigned above(const struct trial *trial, const struct tally *before,
                      const struct consumer *consumer, const struct consumer *side, bool of_own)
{
    unsigned set = 7;
    for (const struct consumer *at = consumer;; at = at->parent) {
        size_t index = index_of(trial, at);
        const struct figures *figures = figures_of(trial, index);
        ASSET_EACH (asset) {
            if ((double)before->load[index].of[asset] <=
                (of_own ? (double)figures->own.of[asset] : figures->entitled[asset]))
                set &= ~ASSET_BIT(asset);
        }
        if (at == side)
            return set;
    }
}

static bool overtook(const struct trial *trial, const struct job *victim)
{
    return victim->id > trial->job->id &&
           wants_of(trial->world, victim)->is_interactive <=
               wants_of(trial->world, trial->job)->is_interactive &&
           (victim->state == JOB_WAITING ||
            victim->started_at_ms >= trial->job->allocation.ticket.since_ms);
}

static bool is_young(const struct trial *trial, const struct job *victim)
{
    return victim->state != JOB_WAITING &&
           trial->world->now_ms - victim->started_at_ms <
               victim->allocation.stake.account->terms.min_runtime_ms;
}

static bool spares_a_whole(const struct trial *trial, const struct tally *before, size_t side,
                           const struct victim *victim, unsigned assets)
{
    ASSET_EACH (asset) {
        double left = (double)(before->load[side].of[asset] - victim->freed.of[asset]);
        if (assets & ASSET_BIT(asset) &&
            (asset == ASSET_MEM || figures_of(trial, side)->entitled[asset] - left < 1000))
            return true;
    }
    return false;
}

static bool may_be_moved(const struct trial *trial, size_t number)
{
    const struct victim *victim = &trial->purge->victims.items[number];
    const struct job *job = job_of(victim->allocation);
    const struct wants *wants = wants_of(trial->world, job);
    const struct consumer *consumer = reference_consumer(trial->world, job);
    if (!job->request.requeue || wants->least || !(wants->checkpoints || wants->is_best_effort) ||
        !search_room(trial->world, (struct query){job, trial->group, &(struct view){BOOK_PRESENT},
                                                  .is_lenient = true}) ||
        !search_room(trial->world, (struct query){job, trial->group, &(struct view){BOOK_PLANNED},
                                                  .is_lenient = true}))
        return false;
    if (consumer == trial->consumer)
        return true;
    const struct consumer *side = side_of(consumer, trial->consumer);
    struct tally before;
    struct view view = {BOOK_PLANNED, .purge = trial->purge, .restored_from = number};
    reference_tally(trial->world, trial->group, &view, NULL, NULL, &before);
    return !is_young(trial, job) &&
           above(trial, &before, side, side, false) & ASSET_BIT(assets_mainstay(&victim->freed));
}

static bool is_lawful(const struct trial *trial, size_t number)
{
    const struct victim *victim = &trial->purge->victims.items[number];
    const struct job *job = job_of(victim->allocation);
    const struct consumer *consumer = reference_consumer(trial->world, job);
    if (!job->request.preemptible)
        return false;
    if (victim->verdict.ruling == RULING_MOVE)
        return may_be_moved(trial, number);
    if (consumer == trial->consumer)
        return job->request.priority < trial->job->request.priority ||
               (job->request.priority == trial->job->request.priority && overtook(trial, job));

    const struct consumer *ours = side_of(trial->consumer, consumer);
    const struct consumer *theirs = side_of(consumer, trial->consumer);
    struct tally before;
    struct view view = {BOOK_PLANNED, .purge = trial->purge, .restored_from = number};
    reference_tally(trial->world, trial->group, &view, NULL, NULL, &before);
    unsigned relieves = victim->lacks & assets_present(&victim->freed);
    unsigned over = above(trial, &before, consumer, theirs, false) & relieves;
    unsigned borrowed = above(trial, &before, consumer, theirs, true);
    bool has_gpus = victim->freed.of[ASSET_GPU];
    bool is_owner = owns(trial, ours, assets_mainstay(&trial->need));
    bool owns_lack = true;
    ASSET_EACH (asset)
        owns_lack &= !(victim->lacks & ASSET_BIT(asset)) || owns(trial, ours, asset);
    if (!stays_within(trial, ours, victim->lacks) ||
        (has_gpus && !(borrowed & ASSET_BIT(ASSET_GPU)) && !(relieves & ASSET_BIT(ASSET_GPU))))
        return false;
    const struct account *accounts = trial->world->scheduler.boards[trial->group].accounts.all;
    size_t side = index_of(trial, theirs);
    switch (victim->verdict.ruling) {
    case RULING_SHARE:
        return !is_young(trial, job) && spares_a_whole(trial, &before, side, victim, over);
    case RULING_PRIORITY:
        return over && accounts[ours->index].terms.priority > accounts[side].terms.priority;
    case RULING_OWN:
        return over && (is_owner || owns_lack);
    case RULING_COMPANION:
        return is_owner && (!has_gpus || borrowed & ASSET_BIT(ASSET_GPU));
    case RULING_IN_THE_WAY:
        return borrowed & relieves && (is_owner || owns_lack);
    case RULING_RESERVATION:
        return borrowed & relieves && overtook(trial, job) && !is_young(trial, job);
    default:
        return false;
    }
}

static bool fits(const struct trial *trial, const struct view *view)
{
    return reference_fits(trial->world, trial->job, trial->group, view, trial->members,
                          LAPSE_VICTIM);
}

/* Then a victim may be needed for room that a reservation leaves. */
static bool has_earmarks(const struct trial *trial)
{
    bool any = false;
    ARRAY_EACH (lot, &trial->world->scheduler.fleet.pools[trial->group].lots)
        any |= !list_is_empty(&(*lot)->earmarks);
    return any;
}

/* A lone victim must not have a twin that is of lower priority, or younger, and would have done. */
static void check_choice(const struct trial *trial, const struct victim *victim)
{
    const struct job *job = job_of(victim->allocation);
    JOB_EACH (twin, trial->world) {
        const struct allocation *other = &twin->allocation;
        if (twin->state != JOB_RUNNING || job->state != JOB_RUNNING || !twin->request.preemptible ||
            other->stake.account != victim->allocation->stake.account ||
            other->least < other->most || !wants_of(trial->world, twin)->is_plain ||
            !wants_of(trial->world, job)->is_plain ||
            memcmp(&other->stake.size, &victim->freed, sizeof(victim->freed)) != 0 ||
            victim->verdict.ruling > RULING_REQUEST_PRIORITY || is_young(trial, twin) ||
            trial->job->request.wait_limit_ms != REQUEST_UNSET)
            continue;
        bool is_cheaper = twin->request.priority != job->request.priority
                              ? twin->request.priority < job->request.priority
                              : twin->started_at_ms > job->started_at_ms;
        struct view view = {BOOK_PLANNED, victim, trial->purge};
        view.is_gone[twin->id] = true;
        EXPECT(trial->world,
               !is_cheaper ||
                   other->members.items[0]->grant.lot !=
                       victim->allocation->members.items[0]->grant.lot ||
                   !fits(trial, &view),
               "job %" PRId64 " is evicted, though job %" PRId64 " is cheaper", job->id, twin->id);
    }
}

static void check_victims(struct trial *trial)
{
    struct world *world = trial->world;
    const struct purge *purge = trial->purge;
    size_t count = 0;
    ARRAY_EACH (victim, &purge->victims)
        count += !victim->is_spared;
    ARRAY_EACH (victim, &purge->victims) {
        if (victim->is_spared)
            continue;
        int64_t id = job_of(victim->allocation)->id;
        EXPECT(world, is_lawful(trial, (size_t)(victim - purge->victims.items)),
               "job %" PRId64 " may not evict job %" PRId64 " (ruling %d)", trial->job->id, id,
               victim->verdict.ruling);
        bool is_subsumed = victim->only && !victim->allocation->planned_count;
        if (has_earmarks(trial) || is_subsumed || purge->victims.items[0].is_groundwork)
            continue;
        /* In another place the job might take the room that the others are to move to. */
        if (victim->verdict.ruling == RULING_MOVE && count > 1)
            continue;
        EXPECT(world, !fits(trial, &(struct view){BOOK_PLANNED, victim, purge}),
               "job %" PRId64 " is a needless victim of job %" PRId64, id, trial->job->id);
        if (count == 1 && !victim->only && trial->members == 1)
            check_choice(trial, victim);
    }
}

static void check_turn(struct world *world, const struct job *job)
{
    struct story *story = &world->stories[job->id];
    uint64_t changes = world->changes << 16; /* apart from the rest, which can fall */
    JOB_EACH (other, world) {
        changes += job_has_ended(other);
        ARRAY_EACH (member, &other->allocation.members)
            changes += (*member)->is_stuck && (*member)->grant.is_in[TENSE_PRESENT];
    }
    EXPECT(world,
           story->evicted_in != changes || job->allocation.planned_count > story->evicted_with,
           "job %" PRId64 " evicts twice between two outside changes", job->id);
    story->evicted_in = changes;
    story->evicted_with = job->allocation.planned_count;
}

/* Putting any victim back must leave some account further over its cap, or into what is kept. */
static void check_excess(struct world *world, const struct purge *purge,
                         const struct victim *victim)
{
    const struct job *job = job_of(victim->allocation);
    uint32_t group = victim->allocation->board->accounts.group;
    struct tally with, without;
    reference_tally(world, group, &(struct view){BOOK_PLANNED, victim, purge}, NULL, NULL, &with);
    reference_tally(world, group, &(struct view){BOOK_PLANNED}, NULL, NULL, &without);
    bool is_needed = victim->only && !victim->allocation->planned_count;
    for (size_t i = 0; i < victim->allocation->board->accounts.count; i++) {
        ASSET_EACH (asset) {
            int64_t charge = with.charged[i].of[asset];
            bool is_over = charge > world->figures[group][i].cap.of[asset] ||
                           (!i && charge > world->scheduler.fleet.pools[group].nominal.of[asset]);
            is_needed |= is_over && charge > without.charged[i].of[asset];
        }
    }
    EXPECT(world, is_needed && (job->request.preemptible || job->state == JOB_WAITING),
           "job %" PRId64 " is evicted, but is no excess", job->id);
}

void check_purge(void *context, const struct purge *purge, const struct allocation *beneficiary)
{
    struct world *world = context;
    ARRAY_EACH (victim, &purge->victims) {
        if (victim->is_spared)
            continue;
        const struct job *job = job_of(victim->allocation);
        bool has_started = purge->members.items[victim->first]->rank != MEMBER_NO_RANK;
        world_say(world, "  job %" PRId64 " takes %s of job %" PRId64 " by ruling %d, lacking %u",
                  beneficiary ? job_of(beneficiary)->id : 0, victim->only ? "a member" : "all",
                  job->id, victim->verdict.ruling, victim->lacks);
        world->stories[job->id].may_lose_hold = true;
        world->evictions += has_started;
        world->purged_in = world->totals->steps;
        world->totals->rulings[victim->verdict.ruling]++;
        *(victim->only ? &world->totals->shrinks : &world->totals->evictions) += has_started;
        if (!beneficiary)
            check_excess(world, purge, victim);
    }
    if (!beneficiary || !purge->victims.count)
        return;
    const struct job *job = job_of(beneficiary);
    struct trial trial = {world,
                          purge,
                          job,
                          reference_consumer(world, job),
                          purge->lots.items[0]->group,
                          beneficiary->planned_count ? 1 : reference_least(world, job)};
    struct view view = {BOOK_PLANNED};
    trial.need = reference_need(world, job, trial.group, trial.members);
    reference_tally(world, trial.group, &view, trial.consumer, &trial.need, &trial.after);
    struct query query = {job, trial.group, &view, (int)trial.members, .is_lenient = true};
    bool has_room = world->is_rich
                        ? search_room(world, query) != FOUND_NONE
                        : reference_room(world, job, trial.group, &view) >= trial.members;
    EXPECT(world, has_room && reference_admits(world, job, trial.group, &view, trial.members),
           "job %" PRId64 " evicts, but does not then fit", job->id);
    check_victims(&trial);
    if (!purge_evicts(purge))
        return;
    check_turn(world, job);
    world->stories[job->id].was_held |= job->state == JOB_WAITING; /* so it must not lose that */
}

/* What must hold after every cycle. */
#include "world.h"

#include "schedule/reservation.h"

static bool same(const struct assets *a, const struct assets *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

struct host_use {
    struct assets all;
    struct gpu_share gpus[MOST_GPUS];
    uint64_t bound_cpus;
};

static void count_member(struct world *world, const struct member *member, struct host_use *use)
{
    assets_add(&use->all, &member->grant.amount, 1);
    ARRAY_EACH (share, &member->grant.gpus) {
        use->gpus[share->index].milli += share->milli;
        use->gpus[share->index].mem_bytes += share->mem_bytes;
    }
    ARRAY_EACH (cpu, &member->grant.cpus) {
        EXPECT(world, !(use->bound_cpus >> cpu->index & 1), "cpu %u is bound twice", cpu->index);
        use->bound_cpus |= UINT64_C(1) << cpu->index;
    }
}

static void check_job(struct world *world, const struct job *job, struct host_use *uses)
{
    int64_t running = 0;
    ARRAY_EACH (each, &job->allocation.members) {
        const struct member *member = *each;
        bool is_present = job_is_active(job) && !(member->is_shed && member->ended);
        bool runs = job->state == JOB_RUNNING && !member->is_shed;
        EXPECT(world,
               member->grant.is_in[TENSE_PRESENT] == is_present &&
                   member->grant.is_in[TENSE_PLANNED] == (runs || (is_present && member->is_stuck)),
               "a member of job %" PRId64 " is in the wrong tenses", job->id);
        running += runs;
        if (is_present)
            count_member(world, member, &uses[member->grant.machine->name[1] - '0']);
    }
    EXPECT(world,
           job->state != JOB_RUNNING ||
               (running >= reference_least(world, job) &&
                running + (int64_t)job->allocation.holds.count <= job->request.members),
           "job %" PRId64 " runs with %" PRId64 " members", job->id, running);
    const struct list *next = job->allocation.link.next;
    if (job->state == JOB_RUNNING && next != &job->allocation.rung->allocations) {
        const struct job *older = job_of(CONTAINER_OF(next, struct allocation, link));
        EXPECT(world, older->state != JOB_RUNNING || older->started_at_ms <= job->started_at_ms,
               "job %" PRId64 " is lined up for eviction before a newer one", job->id);
    }
    struct story *story = &world->stories[job->id];
    bool is_waiting = job->state == JOB_WAITING;
    story->may_lose_hold |= wants_of(world, job)->needs_partner; /* which may have gone */
    EXPECT(world,
           !story->was_held || !is_waiting || job->allocation.holds.count || story->may_lose_hold,
           "job %" PRId64 " has lost the room that was held for it", job->id);
    story->was_held = is_waiting && job->allocation.holds.count;
    story->may_lose_hold &= story->was_held;
}

static void check_host(struct world *world, size_t index, const struct host_use *use)
{
    const struct host *host = &world->hosts[index];
    EXPECT(world,
           use->all.of[ASSET_CPU] <= 1000 * (int64_t)host->cpus &&
               use->all.of[ASSET_MEM] <= host->mem_bytes,
           "h%zu is overfull", index);
    for (int gpu = 0; gpu < MOST_GPUS; gpu++)
        EXPECT(world,
               use->gpus[gpu].milli <= (gpu < host->gpus ? 1000 : 0) &&
                   use->gpus[gpu].mem_bytes <= host->gpu_mem_bytes,
               "gpu%d of h%zu is overfull", gpu, index);
    const struct machine *machine = world->scheduler.fleet.machines.items[index];
    struct assets left = machine->capacity;
    ARRAY_EACH (lot, &machine->lots)
        assets_add(&left, &(*lot)->capacity, -1);
    ASSET_EACH (asset)
        EXPECT(world, left.of[asset] >= 0, "a part of h%zu counts twice", index);
    EXPECT(world, same(&machine->used[TENSE_PRESENT], &use->all), "h%zu's ledger is wrong", index);
}

static void check_books(struct world *world, uint32_t group)
{
    const struct accounts *accounts = &world->scheduler.boards[group].accounts;
    for (enum book book = 0; book < BOOK_COUNT; book++) {
        struct tally tally;
        reference_tally(world, group, &(struct view){book}, NULL, NULL, &tally);
        for (size_t i = 0; i < accounts->count; i++) {
            const struct account *account = &accounts->all[i];
            bool agrees = same(&tally.used[i], &account->used[book]);
            ASSET_EACH (asset)
                agrees &= tally.charged[i].of[asset] == account_charge(account, book, asset);
            EXPECT(world, agrees, "book %d of %s is wrong", book, account_path(account));
        }
    }
}

void check_ledgers(struct world *world)
{
    struct host_use uses[MOST_HOSTS] = {0};
    bool any_stuck = false;
    JOB_EACH (job, world) {
        ARRAY_EACH (member, &job->allocation.members)
            any_stuck |= (*member)->is_stuck && (*member)->grant.is_in[TENSE_PRESENT];
    }
    world->changes += any_stuck;
    /* Percentages fall as work goes that was more than its group now has. */
    bool has_resized = false;
    for (uint32_t group = 0; group <= world->group_count; group++) {
        const struct assets *nominal = &world->scheduler.fleet.pools[group].nominal;
        has_resized |= memcmp(nominal, &world->nominals[group], sizeof(*nominal)) != 0;
        world->nominals[group] = *nominal;
    }
    JOB_EACH (job, world) {
        world->stories[job->id].may_lose_hold |= any_stuck || has_resized;
        check_job(world, job, uses);
    }
    for (size_t host = 0; host < world->host_count; host++)
        check_host(world, host, &uses[host]);
    for (uint32_t group = 0; group <= world->group_count; group++)
        check_books(world, group);
}

/* A charge may be above its bound, after a change, but what has just started must not add to it. */
static void check_bounds(struct world *world, const struct member *member, enum book book)
{
    const struct job *job = job_of(member->allocation);
    const struct consumer *consumer = reference_consumer(world, job);
    uint32_t group = member->grant.lot->group;
    struct assets less = {0};
    struct tally with, without;
    assets_add(&less, &member->grant.amount, -1);
    reference_tally(world, group, &(struct view){book}, NULL, NULL, &with);
    reference_tally(world, group, &(struct view){book}, consumer, &less, &without);
    for (const struct consumer *at = consumer; at; at = at->parent) {
        const struct figures *figures = &world->figures[group][at->index];
        ASSET_EACH (asset) {
            int64_t charge = with.charged[at->index].of[asset];
            if (charge == without.charged[at->index].of[asset])
                continue;
            EXPECT(world, charge <= figures->cap.of[asset], "job %" PRId64 " passes the cap of %s",
                   job->id, at->path);
            EXPECT(world,
                   at->parent || charge <= world->scheduler.fleet.pools[group].nominal.of[asset],
                   "job %" PRId64 " takes %s that another %s", job->id, asset_name(asset),
                   book == BOOK_PRESENT ? "keeps" : "owns");
        }
    }
}

/* Work that will not be gone must not take what an earlier request of its consumer waits for, on
 * the only host that could run that. */
static void check_overtaking(struct world *world, const struct member *member)
{
    const struct job *job = job_of(member->allocation);
    const struct lot *lot = member->grant.lot;
    if (job->request.preemptible || job->request.time_limit_ms != REQUEST_UNSET ||
        world->stories[job->id].was_held || world->group_count || job->allocation.most > 1 ||
        world->has_caps || wants_of(world, job)->is_interactive)
        return;
    JOB_EACH (first, world) {
        if (first->id >= job->id || !wants_of(world, first)->is_plain ||
            !first->allocation.ticket.line || first->state != JOB_WAITING ||
            first->allocation.holds.count ||
            first->allocation.consumer != job->allocation.consumer || first->request.members > 1 ||
            first->request.priority < job->request.priority || first->request.gpu_mem_bytes > 0 ||
            !first->request.preemptible || wants_of(world, first)->after ||
            line_head(first->allocation.ticket.line) != &first->allocation ||
            reference_room(world, first, 0, NULL) != reference_room_in(world, first, lot, NULL))
            continue;
        struct assets need = reference_need(world, first, 0, 1);
        const struct figures *figures = &world->figures[0][job->allocation.consumer->index];
        bool is_in_scale = reference_room_in(world, first, lot, NULL) &&
                           lot->end_gpu * 1000 == lot->capacity.of[ASSET_GPU];
        bool shuts_out = false;
        ASSET_EACH (asset) {
            is_in_scale &= (double)need.of[asset] <= figures->entitled[asset];
            shuts_out |= need.of[asset] + member->grant.amount.of[asset] > lot->capacity.of[asset];
        }
        EXPECT(world, !is_in_scale || !shuts_out, "job %" PRId64 " starves job %" PRId64, job->id,
               first->id);
    }
}

void check_starts(struct world *world)
{
    ARRAY_EACH (effect, &world->scheduler.effects) {
        if (effect->type != EFFECT_LAUNCH)
            continue;
        const struct member *member = scheduler_live_member(&world->scheduler, effect->member);
        const struct job *job = job_of(member->allocation);
        const struct lot *lot = member->grant.lot;
        EXPECT(world, job->state == JOB_RUNNING && !member->is_shed,
               "job %" PRId64 " is started only to be stopped", job->id);
        EXPECT(world,
               lot->machine->up &&
                   (wants_has_forms(wants_of(world, job)) ||
                    reference_room_in(world, job, lot, NULL)) &&
                   (member->rank || reference_may_use(world, job, lot->group)),
               "job %" PRId64 " starts where it may not", job->id);
        EXPECT(world, drains_deadline_of(world, &member->grant) == DRAINS_NONE,
               "job %" PRId64 " starts on what is drained", job->id);
        ASSET_EACH (asset)
            EXPECT(world,
                   !member->grant.amount.of[asset] || asset == ASSET_GPU ||
                       lot->used[TENSE_PRESENT].of[asset] <= lot->capacity.of[asset],
                   "job %" PRId64 " overfills its group's part of a host", job->id);
        ARRAY_EACH (share, &member->grant.gpus)
            EXPECT(world,
                   share->index >= lot->first_gpu && share->index < lot->end_gpu &&
                       !lot->machine->gpus.items[share->index].is_broken,
                   "job %" PRId64 " has a GPU that is broken, or another group's", job->id);
        check_bounds(world, member, BOOK_PRESENT);
        if (!job->request.preemptible)
            check_bounds(world, member, BOOK_UNPREEMPTIBLE);
        check_overtaking(world, member);
    }
}

/* From the grants themselves, since what their record leaves out would be missing from both. */
static void summarise_grants(const member_array *members, struct buffer *out)
{
    ARRAY_EACH (member, members) {
        const struct grant *grant = &(*member)->grant;
        const struct extras *extras = grant->extras ? grant->extras : &(struct extras){0};
        const struct traits *traits = grant->traits;
        if (!grant->lot)
            continue;
        int64_t facts[] = {grant->started_at_ms, grant->binds && !grant->cpus.count,
                           extras->numa_policy,  extras->roams,
                           traits->owner,        traits->keeps_host,
                           traits->keeps_domain, traits->separates_tenants,
                           traits->slows_clock};
        buffer_append(out, facts, sizeof(facts));
        buffer_append(out, traits->sensitivity, sizeof(traits->sensitivity));
        ARRAY_EACH (node, &extras->nodes)
            buffer_printf(out, "%u %" PRId64, node->number, node->mem_bytes);
        ARRAY_EACH (reserve, &extras->reserves)
            buffer_printf(out, "%s %a %" PRId64 " %d", reserve->name, reserve->amount,
                          reserve->duration_ms, reserve->decays);
    }
}

/* Stuck members are found out again in time, so they are left out. */
static void summarise(const struct scheduler *scheduler, struct buffer *out)
{
    ARRAY_EACH (each, &scheduler->jobs) {
        const struct job *job = *each;
        const struct allocation *allocation = &job->allocation;
        job_encode_outcome(job, out);
        int64_t facts[] = {
            allocation->planned_count,
            allocation->board ? allocation->board->accounts.group : 9,
            job->is_finishing || job->state == JOB_RUNNING ? 0 : allocation->ticket.members,
        };
        buffer_append(out, facts, sizeof(facts));
        summarise_grants(&allocation->members, out);
        summarise_grants(&allocation->holds, out);
        buffer_append(out, &allocation->stake.size, sizeof(allocation->stake.size));
    }
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        buffer_printf(out, "%d", (int)scheduler->boards[group].movable_count);
        const struct accounts *accounts = &scheduler->boards[group].accounts;
        for (size_t i = 0; i < accounts->count; i++)
            buffer_append(out, &accounts->all[i].used[BOOK_PRESENT], sizeof(struct assets));
    }
}

void check_rebuild(struct world *world)
{
    struct scheduler rebuilt;
    struct buffer ours = {0}, theirs = {0};
    world_load(world, &rebuilt);
    /* A member's end is stored only with its attempt's; the agent repeats it. */
    JOB_EACH (job, world) {
        scheduler_find(&rebuilt, job->id)->is_finishing = job->is_finishing;
        scheduler_find(&rebuilt, job->id)->exit_code = job->exit_code;
    }
    summarise(&world->scheduler, &ours);
    summarise(&rebuilt, &theirs);
    EXPECT(world, slice_equal(buffer_slice(&ours), buffer_slice(&theirs)),
           "the live state differs from a rebuild from the store");
    scheduler_free(&rebuilt);
    buffer_free(&ours);
    buffer_free(&theirs);
}

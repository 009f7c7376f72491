/* Plays a scenario: some dozens of random events, and then a calm in which all must come to rest.
 */
#include "reading.h"

#include "schedule/launch.h"
#include "schedule/reservation.h"

enum {
    /* Each of these lets every request evict once more. */
    CALM_CHANGES = 200,
    MOST_CALM_STEPS = 4000,
    DRAINS_EVERY = 4, /* seeds */
};

#define MONDAY_MS (4 * PLAN_DAY_MS)

void world_say(const struct world *world, const char *format, ...)
{
    if (!world->is_verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%8.3f ", (double)(world->now_ms - MONDAY_MS) / 1000);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
}

static void describe(struct world *world)
{
    struct buffer text = {0};
    JOB_EACH (job, world) {
        if (job_has_ended(job))
            continue;
        buffer_printf(&text, "\n  job %" PRId64 " %s of %s in %s: ", job->id,
                      job_state_name(job->state), job_consumer(job), job->group ? job->group : "-");
        request_format_flags(&job->request, &text);
        for (size_t i = 0; job_is_active(job) && i < job->allocation.members.count; i++) {
            const struct member *member = job->allocation.members.items[i];
            buffer_printf(&text, " %s%s", member->is_shed ? "-" : "@", member->grant.machine->name);
            buffer_printf(&text, "/%" PRIx64 "/%x", seat_of(world, member).threads,
                          seat_of(world, member).gpus);
        }
        buffer_append_text(&text, " ");
        if (job->state == JOB_WAITING)
            scheduler_explain(&world->scheduler, job, &text);
    }
    for (size_t group = 0; group <= world->group_count; group++) {
        const struct accounts *accounts = &world->scheduler.boards[group].accounts;
        for (size_t i = 0; i < accounts->count; i++) {
            buffer_printf(&text, "\n  in group %zu %s uses ", group,
                          account_path(&accounts->all[i]));
            assets_format(&text, &accounts->all[i].used[BOOK_PLANNED], 7);
            buffer_append_text(&text, "; entitled ");
            assets_format(&text, &accounts->all[i].entitled, 7);
            buffer_append_text(&text, "; owns ");
            assets_format(&text, &accounts->all[i].terms.own, 7);
        }
    }
    world_say(world, "as things stand:%s", buffer_text(&text));
    buffer_free(&text);
}

void world_fail(struct world *world, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (world->is_verbose)
        describe(world);
    fflush(stdout);
    fprintf(stderr, "seed %" PRIu64 ": ", world->seed);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n");
    va_end(arguments);
    _Exit(1);
}

static void say_start(const struct world *world, const struct member *member)
{
    if (!world->is_verbose)
        return;
    struct seat seat = seat_of(world, member);
    world_say(world, "    rank %" PRId64 " starts on %s: threads %" PRIx64 ", gpus %x, nodes %x",
              member->rank, member->grant.machine->name, seat.threads, seat.gpus, seat.nodes);
}

static void carry_out(struct world *world, const struct effect *effect)
{
    struct job *job = scheduler_find(&world->scheduler, effect->member.job);
    struct story *story = &world->stories[job->id];
    int64_t rank = effect->member.rank;
    if (effect->type == EFFECT_SUBMITTED) {
        job_encode_submission(job, &story->submission);
    } else if (effect->type == EFFECT_CHANGED) {
        story->outcome.size = 0;
        job_encode_outcome(job, &story->outcome);
        world_say(world, "  job %" PRId64 " is %s%s %s", job->id, job_state_name(job->state),
                  job->allocation.holds.count ? ", with room held" : "",
                  job->reason ? job->reason : "");
    } else if (effect->type == EFFECT_LAUNCH) {
        EXPECT(world, rank < MOST_RANKS, "job %" PRId64 " shrinks and grows without end", job->id);
        if (story->attempt != job->attempt)
            memset(story->ends_at_ms, 0, sizeof(story->ends_at_ms));
        int64_t limit_ms = launch_time_limit_ms(job, rank);
        story->attempt = job->attempt;
        story->ends_at_ms[rank] = limit_ms == REQUEST_UNSET ? NEVER : world->now_ms + limit_ms;
        world->totals->starts++;
        say_start(world, job->allocation.members.items[rank]);
    } else if (effect->type == EFFECT_STOP && effect->member.attempt == story->attempt) {
        int64_t grace_ms = job->allocation.grace_ms;
        int64_t in_ms = story->stops_in_ms;
        in_ms = in_ms < grace_ms || in_ms > 100000 ? in_ms : grace_ms;
        if (story->ends_at_ms[rank] > world->now_ms + in_ms)
            story->ends_at_ms[rank] = world->now_ms + in_ms;
    }
}

static void take_effects(struct world *world)
{
    drains_store(world);
    ARRAY_EACH (effect, &world->scheduler.effects) {
        int64_t facts[] = {effect->type, effect->member.job, effect->member.rank,
                           effect->machine ? effect->machine->entity.row : 0};
        for (size_t i = 0; i < COUNT_OF(facts); i++)
            world->digest = (world->digest ^ (uint64_t)facts[i]) * 1099511628211U;
        carry_out(world, effect);
    }
    world->scheduler.effects.count = 0;
}

/* Follows every event, as in the broker. */
static void step(struct world *world)
{
    uint32_t plan = world->scheduler.boards[0].accounts.plan;
    take_effects(world);
    world->changes +=
        plan != governance_plan_at(world->scheduler.governance, world->now_ms, &(int64_t){0});
    world->had_reservations = false;
    ARRAY_EACH (line, &world->scheduler.lines.all)
        world->had_reservations |= (*line)->reservation != NULL;
    scheduler_cycle(&world->scheduler, world->now_ms);
    check_starts(world);
    check_placements(world);
    take_effects(world);
    check_ledgers(world);
    check_drains(world);
    if (chance(world, 10))
        check_rebuild(world);
    ARRAY_EACH (line, &world->scheduler.lines.all)
        world->totals->reservations += (*line)->reservation != NULL;
    world->totals->steps++;
}

/* Its holds may be given up, since what they counted on has changed. */
static void upset(struct world *world)
{
    world->changes++;
    for (size_t id = 0; id <= MOST_JOBS; id++)
        world->stories[id].may_lose_hold = true;
}

/* After a reboot it knows no members. Otherwise it has all that the scheduler thinks it has. */
static void register_host(struct world *world, size_t index, bool reboots)
{
    struct host *host = &world->hosts[index];
    struct machine *machine = site_machine(world, index);
    struct layout_cpu cpus[64];
    ARRAY(struct member_report) reports = {0}, strays = {0};
    site_list_cpus(host, cpus);
    JOB_EACH (job, world) {
        for (size_t i = 0; !reboots && job_is_active(job) && i < job->allocation.members.count;
             i++) {
            const struct member *member = job->allocation.members.items[i];
            struct member_report report = {{job->id, job->attempt, member->rank}};
            report.fate = world->stories[job->id].ends_at_ms[i] ? MEMBER_RUNNING : MEMBER_EXITED;
            if (member->grant.machine == machine)
                ARRAY_PUSH(&reports, report);
            if (member->grant.machine == machine && member->ended && report.fate == MEMBER_RUNNING)
                ARRAY_PUSH(&strays, (struct member_report){report.id, MEMBER_EXITED});
        }
    }
    host->is_up = true;
    host->boots += reboots;
    world_say(world, "%s %s: %d cpus, %d gpus, %d GiB", machine->name,
              reboots ? "boots" : "registers", host->cpus, host->gpus,
              (int)(host->mem_bytes / GIB));
    char boot_id[16];
    snprintf(boot_id, sizeof(boot_id), "%d", host->boots);
    scheduler_host_up(
        &world->scheduler, machine,
        &(struct registration){boot_id, cpus, (size_t)host->cpus, reports.items, reports.count},
        world->now_ms);
    ARRAY_FREE(&reports);
    world->changes++;
    host->has_strays = strays.count;
    step(world);
    ARRAY_EACH (end, &strays)
        scheduler_report(&world->scheduler, machine, end, world->now_ms);
    host->has_strays = false;
    if (strays.count) {
        upset(world);
        step(world);
    }
    ARRAY_FREE(&strays);
}

static void end_member(struct world *world, struct job *job, size_t rank, enum member_fate fate,
                       int status)
{
    const struct member *member = job->allocation.members.items[rank];
    struct member_report report = member_report_end(
        (struct member_id){job->id, job->attempt, (int64_t)rank}, fate, status, "exited");
    world_say(world, "job %" PRId64 " rank %zu exits", job->id, rank);
    bool was_evicted =
        member->is_shed || (job->state == JOB_STOPPING && job->verdict == JOB_WAITING);
    world->changes += !was_evicted;
    world->stories[job->id].ends_at_ms[rank] = 0;
    world->stories[job->id].may_lose_hold = true;
    scheduler_report(&world->scheduler, member->grant.machine, &report, world->now_ms);
    step(world);
}

static bool can_end(const struct job *job, size_t rank)
{
    const struct member *member = job->allocation.members.items[rank];
    return job_is_active(job) && !member->ended && member->grant.machine->up;
}

/* The member that is the first to end, if that is by the time given. */
static struct job *next_to_end(struct world *world, int64_t *by_ms, size_t *rank)
{
    struct job *first = NULL;
    JOB_EACH (job, world) {
        for (size_t i = 0; job_is_active(job) && i < job->allocation.members.count; i++) {
            int64_t at_ms = world->stories[job->id].ends_at_ms[i];
            if (can_end(job, i) && at_ms != NEVER && at_ms <= *by_ms - (first != NULL)) {
                *by_ms = at_ms;
                *rank = i;
                first = job;
            }
        }
    }
    return first;
}

static void tick(struct world *world)
{
    ARRAY_EACH (machine, &world->scheduler.fleet.machines) {
        if (!(*machine)->up && !(*machine)->is_lost)
            upset(world);
    }
    if (world->scheduler.next_review_ms <= world->now_ms) /* a drain's deadline */
        upset(world);
    scheduler_tick(&world->scheduler, world->now_ms);
    step(world);
}

/* Plays what is due up to that time, or with NEVER until nothing is. */
static void pass(struct world *world, int64_t until_ms)
{
    for (int steps = 0;; steps++) {
        EXPECT(world, steps < MOST_CALM_STEPS, "with steady demand, things do not come to rest");
        int64_t wakes_at_ms = world->scheduler.wakes_at_ms;
        int64_t at_ms = wakes_at_ms < until_ms ? wakes_at_ms : until_ms;
        size_t rank = 0;
        struct job *job = next_to_end(world, &at_ms, &rank);
        if (at_ms == NEVER)
            return;
        world->now_ms = at_ms > world->now_ms ? at_ms : world->now_ms;
        if (job)
            end_member(world, job, rank, MEMBER_TIMED_OUT, 143);
        else
            tick(world);
        if (!job && at_ms == until_ms)
            return;
    }
}

static void submit(struct world *world)
{
    struct buffer record = {0};
    struct wants wants;
    int64_t first = scheduler_last_id(&world->scheduler) + 1;
    struct job *job = invent_job(world, &wants);
    int64_t stops_in_ms = chance(world, 2) ? 200000 : chance(world, 50) ? 0 : pick(world, 40000);
    job_encode_submission(job, &record);
    job_destroy(job);
    for (int copies = chance(world, 30) ? 2 + pick(world, 7) : 1;
         copies-- && world->scheduler.jobs.count < MOST_JOBS;) {
        struct error error;
        job = job_create();
        if (!job_decode_submission(job, buffer_slice(&record), &error) ||
            !scheduler_submit(&world->scheduler, job, world->now_ms, &error)) {
            EXPECT(world, strstr(error.message, "consumer"), "%s", error.message);
            job_destroy(job); /* its consumer is not a leaf */
            break;
        }
        world->stories[job->id].stops_in_ms = stops_in_ms;
        world->stories[job->id].wants = wants;
        world->changes++;
        step(world);
        if (world->is_rich && job->id == first)
            check_prospects(world, job);
    }
    buffer_free(&record);
}

static void disturb_job(struct world *world)
{
    size_t count = world->scheduler.jobs.count;
    struct job *job = count ? world->scheduler.jobs.items[pick(world, (int)count)] : NULL;
    if (job && chance(world, 15)) {
        world_say(world, "cancel job %" PRId64, job->id);
        world->changes++;
        scheduler_cancel(&world->scheduler, job, STOP_SIGNAL, world->now_ms);
        step(world);
        return;
    }
    bool fails = chance(world, 10);
    for (size_t i = 0; job && job->state == JOB_RUNNING && i < job->allocation.members.count; i++) {
        if (can_end(job, i))
            end_member(world, job, i, MEMBER_EXITED, fails);
    }
}

static void disturb_host(struct world *world)
{
    size_t index = (size_t)pick(world, (int)world->host_count);
    struct host *host = &world->hosts[index];
    upset(world);
    if (!host->is_up || chance(world, 20)) {
        register_host(world, index, chance(world, 40));
        return;
    }
    if (world->is_rich && chance(world, 30)) {
        enum fact fact = ONE_OF(world, FACT_HIPAA, FACT_ATTESTED);
        host->facts[fact] = host->facts[fact] == 1 ? 2 : 1;
        world_say(world, "h%zu %s %s", index, host->facts[fact] == 1 ? "gains" : "loses",
                  fact_name(fact));
        site_tell_fact(world, index, fact);
        tick(world);
        return;
    }
    if (host->gpus && chance(world, 40)) {
        int gpu = pick(world, host->gpus);
        bool is_healthy = chance(world, 40);
        world_say(world, "gpu%d of h%zu is %s", gpu, index, is_healthy ? "healthy" : "broken");
        host->broken = is_healthy ? host->broken & ~BIT(gpu) : host->broken | BIT(gpu);
        host->ever_broken |= host->broken;
        site_set(world, index, gpu, "gpu_healthy", value_boolean(is_healthy));
        tick(world);
        return;
    }
    bool is_lost = chance(world, 50);
    host->is_up = false;
    world_say(world, "h%zu is %s", index, is_lost ? "lost" : "silent");
    (is_lost ? scheduler_host_lost
             : scheduler_host_down)(&world->scheduler, site_machine(world, index), world->now_ms);
    step(world);
}

static const struct governance *governance_of(const struct world *world)
{
    return &world->configs.items[world->configs.count - 1]->governance;
}

void world_load(struct world *world, struct scheduler *scheduler)
{
    scheduler_init(scheduler, world->ontology, governance_of(world));
    drains_load(world, scheduler);
    for (int64_t id = 1; id <= MOST_JOBS && world->stories[id].outcome.size; id++) {
        const struct story *story = &world->stories[id];
        struct error error;
        struct job *job = job_create();
        job->id = id;
        EXPECT(world,
               job_decode_submission(job, buffer_slice(&story->submission), &error) &&
                   job_decode_outcome(job, buffer_slice(&story->outcome), &scheduler->fleet,
                                      world->now_ms, &error) &&
                   scheduler_restore(scheduler, job, world->now_ms),
               "job %" PRId64 " cannot be restored", id);
    }
}

static void start_broker(struct world *world)
{
    world_load(world, &world->scheduler);
    scheduler_restore_history(&world->scheduler, buffer_slice(&world->history));
    world->scheduler.auditor = (struct auditor){check_entitlements, check_purge, world};
    for (size_t host = 0; host < world->host_count; host++)
        site_machine(world, host);
}

static void restart_broker(struct world *world)
{
    world_say(world, "the broker restarts");
    world->totals->restarts++;
    world->history.size = 0;
    scheduler_encode_history(&world->scheduler, &world->history);
    scheduler_free(&world->scheduler);
    start_broker(world);
    for (size_t host = 0; host < world->host_count; host++) {
        upset(world);
        if (world->hosts[host].is_up)
            register_host(world, host, false);
    }
}

static void play_event(struct world *world)
{
    if (world->seed % DRAINS_EVERY == 0 && chance(world, 15)) {
        upset(world);
        drains_disturb(world);
        step(world);
    }
    int kind = pick(world, 100);
    if (kind < 48) {
        submit(world);
    } else if (kind < 68) {
        disturb_job(world);
    } else if (kind < 89) {
        pass(world, world->now_ms + (chance(world, 5) ? 700000 : pick(world, 60000)));
    } else if (kind < 94) {
        disturb_host(world);
    } else if (kind < 98) {
        invent_config(world);
        upset(world);
        scheduler_govern(&world->scheduler, governance_of(world), world->now_ms);
        step(world);
    } else {
        restart_broker(world);
    }
}

/* Changes that alter nothing lift the bound of one eviction each. Evictions must stop all the same,
 * or else grow ever rarer. */
static void calm_down(struct world *world)
{
    for (size_t host = 0; host < world->host_count; host++) {
        upset(world);
        register_host(world, host, false);
    }
    int64_t began_ms = world->now_ms;
    for (int change = 0;; change++) {
        pass(world, NEVER);
        int64_t evictions = world->evictions;
        register_host(world, 0, false);
        pass(world, NEVER);
        if (world->evictions == evictions)
            break;
        if (world->now_ms - began_ms > PLAN_DAY_MS) {
            world->totals->circles++;
            return;
        }
        EXPECT(world, change < CALM_CHANGES, "the rules chase each other, and do not slow down");
    }
    check_rest(world);
    check_rebuild(world);
}

uint64_t world_play(uint64_t seed, bool is_verbose, struct totals *totals)
{
    struct world *world = MEMORY_NEW(struct world);
    world->seed = seed;
    world->random = seed * UINT64_C(0x9E3779B97F4A7C15);
    world->is_verbose = is_verbose;
    world->totals = totals;
    world->now_ms = MONDAY_MS;
    world->purged_in = -1;
    invent_site(world);
    world->ontology = ontology_clone(invent_config(world)->ontology);
    start_broker(world);
    for (size_t host = 0; host < world->host_count; host++) {
        site_tell(world, host);
        register_host(world, host, true);
    }
    for (int events = 8 + pick(world, 50); events > 0; events--)
        play_event(world);
    calm_down(world);

    uint64_t digest = world->digest;
    scheduler_free(&world->scheduler);
    ontology_destroy(world->ontology);
    ARRAY_EACH (config, &world->configs)
        config_destroy(*config);
    ARRAY_FREE(&world->configs);
    for (size_t id = 0; id <= MOST_JOBS; id++) {
        buffer_free(&world->stories[id].submission);
        buffer_free(&world->stories[id].outcome);
    }
    buffer_free(&world->history);
    for (size_t host = 0; host < MOST_HOSTS; host++)
        buffer_free(&world->host_records[host]);
    free(world);
    return digest;
}

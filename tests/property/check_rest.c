/* What must hold once all has come to rest: nothing waits that has a right to run. */
#include "world.h"

#include "schedule/reservation.h"
#include "schedule/turn.h"

static bool fits(struct world *world, const struct job *job, uint32_t group,
                 const struct view *view)
{
    return reference_fits(world, job, group, view, reference_least(world, job),
                          view->has_ghosts ? LAPSE_RIGHT : LAPSE_WAIT);
}

/* Whether another waiting request has a reservation that could stand in this one's way. It must be
 * one that could itself use the hosts, or waits under a cap. */
static bool may_be_bound(struct world *world, const struct job *job, uint32_t group)
{
    JOB_EACH (other, world) {
        const struct line *line = other->allocation.ticket.line;
        const struct reservation *reservation = line ? line->reservation : NULL;
        if (other == job || !reservation || line_head(line) != &other->allocation ||
            reservation->board->accounts.group != group ||
            !(reservation->is_public || other->allocation.consumer == job->allocation.consumer))
            continue;
        bool is_in_the_way = reservation->obstacle.kind;
        ARRAY_EACH (earmark, &reservation->earmarks) {
            EXPECT(world,
                   wants_has_forms(wants_of(world, other)) ||
                       reference_room_in(world, other, earmark->lot, NULL) >= earmark->members,
                   "job %" PRId64 " reserves what it could not use", other->id);
            is_in_the_way |= wants_has_forms(wants_of(world, job)) ||
                             reference_room_in(world, job, earmark->lot, NULL) > 0;
        }
        if (is_in_the_way)
            return true;
    }
    return false;
}

static bool owns_nothing_apart(const struct world *world, uint32_t group,
                               const struct consumer *consumer, const struct consumer *other)
{
    for (; consumer && !reference_is_under(other, consumer); consumer = consumer->parent) {
        if (assets_present(&world->figures[group][consumer->index].own))
            return false;
    }
    return true;
}

/* An owner waits only for work that it may not evict. */
static void check_guarantee(struct world *world, const struct job *job, uint32_t group)
{
    const struct consumer *consumer = job->allocation.consumer;
    struct assets need = reference_need(world, job, group, reference_least(world, job));
    enum asset asset = assets_mainstay(&need);
    struct view view = {BOOK_PLANNED, .has_ghosts = true};
    struct tally tally;
    JOB_EACH (other, world) {
        const struct consumer *theirs = other->allocation.consumer;
        view.is_gone[other->id] = other->request.preemptible && theirs != consumer &&
                                  other->allocation.board == &world->scheduler.boards[group] &&
                                  owns_nothing_apart(world, group, theirs, consumer);
    }
    reference_tally(world, group, &view, consumer, &need, &tally);
    /* Guarantees shrink in proportion if drains leave less than their sum. */
    int64_t owned = world->figures[group][0].own.of[asset];
    int64_t capacity = world->scheduler.fleet.pools[group].capacity.of[asset];
    double scale = capacity < owned ? (double)capacity / (double)owned : 1;
    for (const struct consumer *at = consumer; at->parent; at = at->parent) {
        if ((double)tally.load[at->index].of[asset] >
            scale * (double)world->figures[group][at->index].own.of[asset])
            return;
    }
    EXPECT(world, !fits(world, job, group, &view), "job %" PRId64 " misses its guarantee", job->id);
}

/* Nor does any request wait for its own consumer's lower work, or for smaller work that overtook
 * it, if it is no larger than the entitlement. */
static void check_own_work(struct world *world, const struct job *job, uint32_t group)
{
    struct assets need = reference_need(world, job, group, reference_least(world, job));
    const struct assets *whole = &world->scheduler.fleet.pools[group].nominal;
    const struct figures *figures = &world->figures[group][job->allocation.consumer->index];
    struct view view = {BOOK_PLANNED, .has_ghosts = true};
    bool is_in_scale = true;
    ASSET_EACH (asset)
        is_in_scale &= (double)need.of[asset] <= figures->entitled[asset];
    JOB_EACH (other, world) {
        bool overtook =
            other->request.priority == job->request.priority && other->id > job->id &&
            wants_of(world, other)->is_interactive <= wants_of(world, job)->is_interactive &&
            other->started_at_ms >= ticket_reserved_at_ms(&job->allocation.ticket) &&
            assets_dominant_share(&other->allocation.stake.size, whole) <
                assets_dominant_share(&need, whole);
        view.is_gone[other->id] =
            other->request.preemptible && other->allocation.consumer == job->allocation.consumer &&
            other->allocation.board == &world->scheduler.boards[group] &&
            (other->request.priority < job->request.priority || (overtook && is_in_scale));
    }
    EXPECT(world, !fits(world, job, group, &view),
           "job %" PRId64 " waits for work of its own consumer that it may evict", job->id);
}

/* Above a cap, all that is left is unpreemptible, or within what a consumer below owns. */
static void check_caps(struct world *world, const struct job *job)
{
    uint32_t group = job->allocation.board->accounts.group;
    struct tally tally;
    reference_tally(world, group, &(struct view){BOOK_PLANNED}, NULL, NULL, &tally);
    ASSET_EACH (asset) {
        for (const struct consumer *at = job->allocation.consumer;
             at && job->allocation.stake.size.of[asset]; at = at->parent) {
            const struct figures *figures = &world->figures[group][at->index];
            EXPECT(world, tally.used[at->index].of[asset] <= figures->cap.of[asset],
                   "job %" PRId64 " runs over the cap of %s", job->id, at->path);
            if (tally.used[at->index].of[asset] <= figures->own.of[asset])
                break;
        }
    }
}

static bool is_held_back(struct world *world, const struct job *job)
{
    int64_t after = wants_of(world, job)->after;
    const struct job *before = after ? scheduler_find(&world->scheduler, after) : NULL;
    EXPECT(world, !before || before->state == JOB_DONE || !job_has_ended(before),
           "job %" PRId64 " waits for a job that will never be done", job->id);
    return before && before->state != JOB_DONE;
}

void check_rest(struct world *world)
{
    JOB_EACH (job, world) {
        EXPECT(world, !job->allocation.holds.count && job->state != JOB_STOPPING,
               "job %" PRId64 " never settles", job->id);
        if (job->state == JOB_RUNNING && job->request.preemptible)
            check_caps(world, job);
        if (job->state != JOB_WAITING || !job->allocation.consumer || is_held_back(world, job) ||
            line_head(job->allocation.ticket.line) != &job->allocation)
            continue;
        if (world->is_rich)
            check_prospects(world, job);
        struct buffer reason = {0};
        scheduler_explain(&world->scheduler, job, &reason);
        bool is_slice = job->request.gpu_mem_bytes > 0; /* its charge depends on where it goes */
        EXPECT(world, is_slice || !strstr(buffer_text(&reason), "fits now"),
               "job %" PRId64 " is told that it fits", job->id);
        buffer_free(&reason);
        for (uint32_t group = 0; !is_slice && group <= world->group_count; group++) {
            if (!reference_may_use(world, job, group) || may_be_bound(world, job, group))
                continue;
            EXPECT(world, !fits(world, job, group, &(struct view){BOOK_PLANNED}),
                   "job %" PRId64 " waits beside idle capacity", job->id);
            check_guarantee(world, job, group);
            if (job->allocation.ticket.bounces < TURN_FREE_BOUNCES)
                check_own_work(world, job, group);
        }
    }
}

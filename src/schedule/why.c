/* Says why a job is as it is. It changes nothing but what it keeps for the next such question. */
#include <inttypes.h>

#include "base/units.h"
#include "place/explain.h"
#include "schedule/evict.h"
#include "schedule/quotas.h"
#include "schedule/reservation.h"
#include "schedule/trip.h"
#include "schedule/turn.h"

enum {
    MOST_GROUPS_TOLD = 3,
    MOST_JOBS_TOLD = 3,
    MOST_MEMBERS_SEEN = 500,
};

static void explain_hold(const struct allocation *allocation, struct buffer *out)
{
    int64_t told[MOST_JOBS_TOLD];
    size_t count = 0;
    buffer_printf(out, "has room held for it on %s, and starts once ",
                  allocation->holds.items[0]->grant.machine->name);
    LIST_EACH (struct member, member, &allocation->board->leaving, link) {
        const struct job *job = job_of(member->allocation);
        bool is_new = count < MOST_JOBS_TOLD && job->evicted_by == job_of(allocation)->id;
        for (size_t i = 0; i < count; i++)
            is_new &= told[i] != job->id;
        if (is_new) {
            buffer_printf(out, "%s%" PRId64, count ? ", " : "the work that it evicted (job ",
                          job->id);
            told[count++] = job->id;
        }
    }
    buffer_append_text(out, count ? ") has stopped" : "what is stopping there has gone");
}

static void explain_obstacle(const struct ask *ask, const struct obstacle *obstacle,
                             struct buffer *out)
{
    const struct account *account = obstacle->account;
    const struct assets *used = &account->used[obstacle->book];
    struct assets idle;
    ASSET_EACH (asset)
        idle.of[asset] = account_charge(account, obstacle->book, asset) - used->of[asset];
    if (obstacle->kind == OBSTACLE_CAPACITY) {
        bool is_kept = obstacle->book == BOOK_PLANNED;
        buffer_append_text(out, is_kept ? "consumers keep " : "consumers own ");
        assets_format(out, &idle, obstacle->assets);
        buffer_printf(out,
                      is_kept
                          ? " that is idle, and do not lend it to %s"
                          : " more, and work of %s that is not preemptible may use only its own "
                            "and what nobody owns",
                      account_path(ask->stake.account));
        return;
    }
    bool is_cap = obstacle->kind == OBSTACLE_CAP;
    buffer_printf(out, "%s is capped at ", account_path(account));
    struct assets cap = account_whole_cap(account);
    assets_format(out, is_cap ? &cap : &account->terms.unpreemptible, obstacle->assets);
    buffer_append_text(out, is_cap ? ", and uses " : " of work that is not preemptible, and has ");
    assets_format(out, used, obstacle->assets);
    if (is_cap && account->elsewhere &&
        assets_present(&account->elsewhere->withheld) & obstacle->assets) {
        buffer_append_text(out, " here and ");
        assets_format(out, &account->elsewhere->used, obstacle->assets);
        buffer_append_text(out, " at its peers");
    }
    if (!is_cap || !(assets_present(&idle) & obstacle->assets))
        return;
    buffer_append_text(out, obstacle->book == BOOK_PLANNED ? " and keeps "
                                                           : " unpreemptibly and guarantees ");
    assets_format(out, &idle, obstacle->assets);
    buffer_append_text(out, " more");
}

static void explain_reservation(const struct reservation *reservation, int64_t now_ms,
                                struct buffer *out)
{
    buffer_printf(out, "the room is reserved for job %" PRId64 " of %s", reservation->stake.arrival,
                  account_path(reservation->stake.account));
    if (reservation->starts_by_ms == INT64_MAX || reservation->starts_by_ms <= now_ms)
        return;
    buffer_append_text(out, ", so only work with a time limit within ");
    units_format_duration(out, (reservation->starts_by_ms - now_ms) / 1000 * 1000);
    buffer_append_text(out, " may use it");
}

static void count_rulings(const struct ask *ask, size_t counts[RULING_COUNT])
{
    struct claim claim = {&ask->board->accounts, ask->stake, ask->scheduler->now_ms};
    const lot_array *lots = &ask->board->pool->lots;
    struct search search = {ask->search.fleet, ask->search.demand, HORIZON_SOON,
                            .traits = ask->search.traits};
    if (search.demand->courses.count)
        search.demand = search.demand->courses.items->parts.items;
    claim_review(&claim);
    for (size_t i = 0, seen = 0; i < lots->count && seen < MOST_MEMBERS_SEEN; i++) {
        const struct lot *lot = lots->items[i];
        struct room room;
        if (!place_could_use(&search, lot))
            continue;
        room_for(&room, &search, lot);
        if (room_fault(&room, search.demand, 1).cause == CAUSE_PARTNER)
            continue;
        unsigned lacks = room_lacks(&room, search.demand, room_members(&room, search.demand) + 1);
        seen += lot->grants.count + 1;
        ARRAY_EACH (grant, &lot->grants) {
            const struct member *member = member_of(*grant);
            unsigned relieves = lacks & assets_present(&(*grant)->amount);
            if (!member->grant.is_in[TENSE_PLANNED] || member->is_stuck || !relieves)
                continue;
            struct victim victim = victim_for(member);
            counts[evict_judge(ask, &claim, &victim, lacks, relieves).ruling]++;
        }
    }
    claim_free(&claim);
}

static void explain_rulings(const struct ask *ask, struct buffer *out)
{
    static const char *const grounds[] = {
        [RULING_UNPREEMPTIBLE] = "not preemptible",
        [RULING_PEER] = "its own consumer's, and of no lower priority",
        [RULING_UNENTITLED] = "of branches that its own may take no more from",
        [RULING_ENTITLED] = "within their consumers' entitlements",
        [RULING_OWNER] = "within what their consumers own",
        [RULING_TOO_YOUNG] = "still within their min_runtime",
        [RULING_TOO_LARGE] = "too large to restart for the sake of shares",
        [RULING_TOO_SLOW] = "given a grace that is longer than its wait limit",
    };
    size_t counts[RULING_COUNT] = {0};
    const char *separator = "; what is in its way is ";
    count_rulings(ask, counts);
    for (enum ruling ruling = RULING_LAST_ALLOWED + 1; ruling < RULING_COUNT; ruling++) {
        if (counts[ruling]) {
            buffer_printf(out, "%s%s (%zu)", separator, grounds[ruling], counts[ruling]);
            separator = ", or ";
        }
    }
    size_t allowed = 0;
    for (enum ruling ruling = 0; ruling <= RULING_LAST_ALLOWED; ruling++)
        allowed += counts[ruling];
    if (pool_is_blind(ask->board->pool))
        buffer_append_text(out,
                           "; nothing is evicted while a cluster in its group does not answer");
    else if (ask->allocation->ticket.evicted_in == ask->scheduler->era)
        buffer_append_text(out, "; it has evicted once, and may not again until something changes");
    else if (!ask->scheduler->is_settling && !turn_may_evict(ask, counts[RULING_OWN]))
        buffer_append_text(out, "; it has lost what it evicted for too often, and must pause");
    else if (allowed && ask->line->failed_in && !ask->scheduler->is_settling)
        buffer_append_text(out, "; it may evict some, but has not found enough to fit");
}

static void explain_standing(const struct ask *ask, struct buffer *out)
{
    const struct account *leaf = ask->stake.account;
    unsigned over = rights_overshoot(leaf, &ask->stake.size);
    if (!rights_is_in_scale(leaf, &ask->stake.size)) {
        buffer_printf(out, "it is larger than the entitlement of %s, which is ",
                      account_path(leaf));
        assets_format(out, &leaf->entitled, over);
        buffer_append_text(out, ", so it waits for idle capacity");
    } else if (ask->tier == TIER_BEYOND) {
        buffer_printf(out, "%s is entitled to ", account_path(leaf));
        assets_format(out, &leaf->entitled, over);
        buffer_append_text(out, " and uses ");
        assets_format(out, &leaf->used[BOOK_PLANNED], over);
        struct assets left = leaf->entitled;
        assets_add(&left, &leaf->used[BOOK_PLANNED], -1);
        if (!(over & ~assets_present(&left)))
            buffer_append_text(out, ", which leaves too little");
    } else {
        buffer_printf(out, "it is within the %s of %s",
                      ask->tier == TIER_OWNED ? "guarantee" : "entitlement", account_path(leaf));
    }
    if (rights_has_footing(leaf, &ask->stake.size))
        explain_rulings(ask, out);
}

/* Whether there is idle room for it, but for reservations. */
static bool could_fit(struct ask *ask)
{
    struct search plain = ask->search;
    struct choice choice = {0};
    plain.narrow = NULL;
    bool could = ask_may_find(ask->scheduler, ask->line->key.shape, ask->prospect) &&
                 place_choose_in(&plain, ask->board->pool, &choice);
    choice_free(&choice);
    return could;
}

/* Leaves in ask->bound_by the reservation that keeps it from room, if any does. */
static bool has_room(struct ask *ask)
{
    struct choice choice = {0};
    bool has = could_fit(ask);
    if (has && reservation_admits(ask) && place_choose_in(&ask->search, ask->board->pool, &choice))
        ask->bound_by = NULL;
    choice_free(&choice);
    return has;
}

static bool explain_quota(struct ask *ask, struct buffer *out)
{
    struct choice choice = {0};
    bool is_over =
        !ask_has_quota(ask, out) || (ask->scheduler->governance->quotas.count &&
                                     place_choose_in(&ask->search, ask->board->pool, &choice) &&
                                     !quotas_admit(ask->board, ask->stake.account, &choice, out));
    choice_free(&choice);
    return is_over;
}

/* The room that it would take may cost more than the least that it could be charged. */
static struct obstacle find_obstacle(struct ask *ask)
{
    struct obstacle obstacle = ask_obstacle(ask, &ask->stake.size);
    struct choice choice = {0};
    if (!obstacle.kind && ask_may_find(ask->scheduler, ask->line->key.shape, ask->prospect) &&
        place_choose_in(&ask->search, ask->board->pool, &choice)) {
        struct assets charge = choice_charge(&choice);
        obstacle = ask_obstacle(ask, &charge);
    }
    choice_free(&choice);
    return obstacle;
}

static void explain_in_group(struct ask *ask, struct buffer *out)
{
    struct obstacle obstacle = find_obstacle(ask);
    if (explain_quota(ask, out))
        return;
    bool fits = has_room(ask);
    if (obstacle.kind &&
        (fits || obstacle.kind != OBSTACLE_CAPACITY || obstacle.book == BOOK_UNPREEMPTIBLE)) {
        explain_obstacle(ask, &obstacle, out);
        /* Others' work may be what leaves it nothing under that bound. */
        if (obstacle.book == BOOK_PLANNED && ask->tier != TIER_BEYOND) {
            buffer_append_text(out, "; ");
            explain_standing(ask, out);
        }
    } else if (ask->bound_by) {
        explain_reservation(ask->bound_by, ask->scheduler->now_ms, out);
    } else if (fits) {
        buffer_append_text(out, "it fits now, and starts within a second");
    } else {
        explain_standing(ask, out);
    }
}

/* One explanation serves all the lines of a shape, unless it matters whose they are. */
static void explain_hosts(struct scheduler *scheduler, struct line *line, struct buffer *out)
{
    struct shape *shape = line->key.shape;
    struct search search = {&scheduler->fleet, &shape->demand, HORIZON_NOW};
    bool fits = false, may_fit = false;
    ARRAY_EACH (prospect, &shape->prospects) {
        struct ask ask;
        ask_make(&ask, scheduler, line, prospect);
        may_fit = may_fit || ask_may_find(scheduler, shape, prospect);
        fits = fits || could_fit(&ask);
        search.widest = prospect->widest;
    }
    place_describe_need(&shape->demand, out);
    if (fits)
        return;
    if (may_fit || shape->explained_in != scheduler->round) {
        search.traits = may_fit ? &line_head(line)->traits : NULL;
        shape->explained_in = may_fit ? 0 : scheduler->round;
        shape->explanation.size = 0;
        place_explain(&search, shape->groups.items, shape->groups.count, &shape->explanation);
    }
    buffer_append_slice(out, buffer_slice(&shape->explanation));
}

static void explain_line(struct scheduler *scheduler, struct line *line, struct buffer *out)
{
    struct shape *shape = line->key.shape;
    explain_hosts(scheduler, line, out);
    for (size_t i = 0; i < shape->prospects.count && i < MOST_GROUPS_TOLD; i++) {
        struct ask ask;
        ask_make(&ask, scheduler, line, &shape->prospects.items[i]);
        buffer_append_text(out, "; ");
        if (scheduler->governance->groups.count > 1)
            buffer_printf(out, "in group %s, ",
                          scheduler->governance->groups.items[ask.prospect->group].name);
        explain_in_group(&ask, out);
    }
    if (scheduler->is_settling)
        buffer_append_text(out, "; nothing is evicted until the hosts have rejoined");
}

static void explain_wait(struct scheduler *scheduler, struct job *job, struct buffer *out)
{
    struct line *line = job->allocation.ticket.line;
    struct error error;
    if (after_explain(scheduler, job, out))
        return;
    if (job->allocation.holds.count) {
        explain_hold(&job->allocation, out);
        return;
    }
    if (job->guest.role == GUEST_WATCHED) {
        buffer_append_text(out, "waits for another scheduler, and counts as demand meanwhile");
        return;
    }
    if (!line) {
        consumer_tree_leaf(scheduler->governance->consumers, slice_of(job_consumer(job)), &error);
        buffer_printf(out, "is no longer valid: %s", error.message);
        return;
    }
    shape_review(&scheduler->lines, line->key.shape);
    if (line->key.shape->fault) {
        buffer_printf(out, "is no longer valid: %s", line->key.shape->fault);
        return;
    }
    if (line->explained_in != scheduler->round) {
        line->explained_in = scheduler->round;
        line->explanation.size = 0;
        explain_line(scheduler, line, &line->explanation);
    }
    buffer_append_slice(out, buffer_slice(&line->explanation));
    if (line_head(line) != &job->allocation)
        buffer_printf(out, "; job %" PRId64 " is like it, and is first",
                      job_of(line_head(line))->id);
}

static void explain_swap(struct scheduler *scheduler, struct job *job, struct buffer *out)
{
    const struct allocation *allocation = &job->allocation;
    bool is_going = allocation_is_going_out(allocation);
    buffer_append_text(out, is_going ? "being swapped out" : "swapped out");
    if (allocation->swap.is_parked && job->replica.port) {
        buffer_append_text(out, ", since it was idle; a request wakes it");
    } else if (allocation->swap.is_parked) {
        buffer_printf(out, ", since it was idle; `tutti wake %" PRId64 "` brings it back", job->id);
    } else if (!is_going) {
        buffer_printf(out, "; to come back to the same GPUs of %s, it ",
                      allocation->members.items[0]->grant.machine->name);
        explain_wait(scheduler, job, out);
    }
    if (!allocation->swap.is_parked && job->setback)
        buffer_printf(out, " (it %s)", job->setback);
}

void scheduler_explain(struct scheduler *scheduler, struct job *job, struct buffer *out)
{
    if (job->state == JOB_WAITING && trip_peer(job)) {
        trip_explain(job, out);
    } else if (job->state == JOB_WAITING) {
        explain_wait(scheduler, job, out);
        if (job->trip && job->trip->remark)
            buffer_printf(out, "; %s", job->trip->remark);
        else if (trip_is_allowed(scheduler->governance, job) && job->allocation.ticket.line)
            buffer_append_text(out, "; it may yet overflow to a peer");
        if (job->reason)
            buffer_printf(out, " (attempt %" PRId64 " %s)", job->attempt, job->reason);
    } else if (job_is_swapped(job)) {
        explain_swap(scheduler, job, out);
    } else if (job->reason || job->setback) {
        buffer_append_text(out, job->reason ? job->reason : job->setback);
    }
}

bool scheduler_is_borrowing(const struct scheduler *scheduler, const struct job *job)
{
    const struct allocation *allocation = &job->allocation;
    const struct line *line = allocation->ticket.line;
    const struct board *board = allocation->board;
    struct assets more = {0};
    if (!board && line && line->key.shape->prospects.count) {
        board = &scheduler->boards[line->key.shape->prospects.items[0].group];
        more = line->key.shape->prospects.items[0].need;
    }
    if (!board || !job->request.preemptible)
        return false;
    enum asset asset = request_has_gpus(&job->request) ? ASSET_GPU : ASSET_CPU;
    const struct account *account = accounts_of(&board->accounts, allocation->consumer);
    for (; account->parent; account = account->parent) {
        if (account_climb(account, &more).of[asset] <= account->terms.own.of[asset])
            return false;
    }
    return account->terms.own.of[asset] > 0;
}

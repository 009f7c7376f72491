/* Makes room where it cannot be done a member at a time: for a gang whose members constrain each
 * other, and by moving work that must itself find another place.
 *
 * Each lot is first asked for how many members it could be cleared. The gang is arranged by those
 * numbers, and only then are its lots really cleared. */
#include "schedule/hunt.h"

enum {
    /* In a large pool it looks for victims in so many lots, and four more for each member. Another
     * part has its turn next time. */
    LEAST_LOTS = 256,
    /* What a member costs for which anything is evicted, and for each rank of that. It outweighs
     * the steps of reach of any but the most talkative gang. */
    VICTIM_COST = 8,
    /* With no more victims than this, each is spared if the gang can be arranged around it. */
    FEW_VICTIMS = 16,
};

static void aim(struct hunt *hunt, const struct search *part)
{
    hunt->search = *part;
    hunt->search.sourcing = NULL;
    hunt->each = demand_charge(part->demand, hunt->ask->board->pool->largest_gpu_bytes);
}

static bool is_in_turn(const struct hunt *hunt, const struct lot *lot)
{
    const struct board *board = hunt->ask->board;
    size_t count = board->pool->lots.count;
    return (lot->slot + count - board->next_lot % count) % count <
           LEAST_LOTS + 4 * (size_t)hunt->ask->search.demand->members;
}

static void appraise(void *context, const struct search *part, struct candidate *candidate)
{
    struct hunt *hunt = context;
    struct lot *lot = candidate->lot;
    size_t first = hunt->purge.victims.count;
    int64_t cleared = 0;
    double cost = 0;
    hunt->work++;
    if (!is_in_turn(hunt, lot))
        return;
    aim(hunt, part);
    purge_count(&hunt->purge, lot);
    for (struct heap_item one;
         lot->count < part->demand->members && hunt_clear_lot(hunt, lot, &one);) {
        /* By rank, then by the work that is lost: from 0 to 1, and a half at a minute of all. */
        cost += VICTIM_COST * (1 + round(one.keys[0] / 0x1p32)) + one.keys[1] / (one.keys[1] + 6e4);
        cleared++;
    }
    if (cleared && candidate->count < part->demand->members)
        candidate->wish += cost / (double)lot->count;
    candidate->count = lot->count;
    purge_truncate(&hunt->purge, first);
}

/* Work from before the groups changed may fill a lot's count of GPUs from outside its range. A
 * search counts only what is planned of that, but room to move to must be idle now. */
static bool is_within_lots(const struct choice *drafted)
{
    for (size_t i = 0; i < drafted->count; i++) {
        const struct lot *lot = drafted->grants[i].lot;
        int64_t milli = lot->used[TENSE_PRESENT].of[ASSET_GPU];
        ARRAY_EACH (draft, &lot->drafts)
            milli += (*draft)->amount.of[ASSET_GPU];
        if (drafted->grants[i].gpus.count && milli > lot->capacity.of[ASSET_GPU])
            return false;
    }
    return true;
}

/* Whether each victim has idle room at the same time, outside those berths' lots. */
static bool can_all_move(struct hunt *hunt, const struct berth *berths, size_t count)
{
    struct scheduler *scheduler = hunt->ask->scheduler;
    struct board *board = hunt->ask->board;
    struct grant all = {.amount.of[ASSET_CPU] = ASSETS_MOST / 2, .traits = &(struct traits){0}};
    struct choice *homes = memory_zeroed(hunt->purge.victims.count + 1, sizeof(*homes));
    bool can = true;
    for (size_t i = 0; i < count; i++)
        ARRAY_PUSH(&berths[i].lot->drafts, &all);
    for (size_t i = 0; can && i < hunt->purge.victims.count; i++) {
        const struct victim *victim = &hunt->purge.victims.items[i];
        if (victim->is_spared)
            continue;
        struct shape *shape = scheduler_shape(scheduler, job_of(victim->allocation), false);
        const struct prospect *prospect = shape_prospect(shape, board->accounts.group);
        hunt->work += (int64_t)board->pool->open[0].count / 8 + 1;
        can = prospect &&
              place_choose_in(&(struct search){&scheduler->fleet, &shape->demand, HORIZON_NOW,
                                               .traits = &victim->allocation->traits,
                                               .widest = prospect->widest},
                              board->pool, &homes[i]);
        choice_draft(&homes[i]);
        can = can && is_within_lots(&homes[i]);
    }
    for (size_t i = hunt->purge.victims.count; i-- > 0;) {
        choice_withdraw(&homes[i]);
        choice_free(&homes[i]);
    }
    for (size_t i = 0; i < count; i++)
        berths[i].lot->drafts.count--;
    free(homes);
    return can;
}

static struct berth *secure(void *context, const struct search *part, struct berth *berths,
                            size_t count)
{
    struct hunt *hunt = context;
    size_t first = hunt->purge.victims.count;
    struct berth *dearest = NULL;
    int64_t had = 0;
    aim(hunt, part);
    for (struct berth *berth = berths; berth < berths + count; berth++) {
        struct lot *lot = berth->lot;
        purge_count(&hunt->purge, lot);
        if (lot->count < berth->members) {
            dearest = berth;
            had = lot->count;
        }
        while (lot->count < berth->members && hunt_clear_lot(hunt, lot, &(struct heap_item){0}))
            continue;
        if (lot->count >= berth->members)
            continue;
        berth->members = lot->count;
        purge_truncate(&hunt->purge, first);
        return berth;
    }
    if (!hunt->only_moves || !dearest || can_all_move(hunt, berths, count))
        return NULL;
    dearest->members = had;
    purge_truncate(&hunt->purge, first);
    return dearest;
}

bool hunt_rearrange(struct hunt *hunt)
{
    struct ask *ask = hunt->ask;
    struct search search = ask->search;
    search.sourcing = &(struct sourcing){appraise, secure, hunt};
    bool is_found = place_choose_in(&search, ask->board->pool, &hunt->choice);
    hunt->search = ask->search;
    if (search.demand->courses.count)
        hunt->purge.search = NULL; /* no one count stands for its parts */
    if (!is_found && ask->board->pool->lots.count > LEAST_LOTS)
        ask->board->next_lot = (ask->board->next_lot + LEAST_LOTS) % ask->board->pool->lots.count;
    return is_found;
}

/* A victim's other members leave room too, which the first choice did not count on. And that choice
 * may have evicted for a mere wish, as to be spread. */
bool hunt_choose_again(struct hunt *hunt)
{
    struct choice other = {0};
    if (hunt->purge.victims.count > FEW_VICTIMS)
        return false;
    /* A later alternative may have room in lots that the first never looked at. */
    const lot_array *lots =
        hunt->search.demand->courses.count > 1 ? &hunt->ask->board->pool->lots : &hunt->purge.lots;
    hunt->work += (int64_t)lots->count;
    const berth_array *berths = &other.arrangement.berths;
    bool is_found = place_choose(&hunt->search, lots, &other) && ask_affords(hunt->ask, &other) &&
                    (!hunt->only_moves || can_all_move(hunt, berths->items, berths->count));
    choice_free(is_found ? &hunt->choice : &other);
    if (is_found)
        hunt->choice = other;
    return is_found;
}

/* The counts are kept up as victims are put back, and mostly they tell enough. */
bool hunt_keeps_choice(struct hunt *hunt)
{
    const struct fleet *fleet = hunt->search.fleet;
    if (!hunt->purge.search || fleet->has_rack_caps || fleet->kept_domains.count)
        return place_refill(&hunt->search, &hunt->choice);
    ARRAY_EACH (berth, &hunt->choice.arrangement.berths) {
        if (berth->lot->count < berth->members)
            return false;
    }
    return true;
}

#include "schedule/allocation.h"

#include <assert.h>

#include "base/text.h"
#include "schedule/board.h"

void allocation_init(struct allocation *allocation)
{
    *allocation = (struct allocation){.ends_at_ms = INT64_MAX, .expected_at_ms = INT64_MAX};
    list_init(&allocation->link);
    list_init(&allocation->hold_link);
    list_init(&allocation->ticket.link);
}

static void member_destroy(struct member *member)
{
    assert(!member->grant.lot);
    grant_free(&member->grant);
    free(member->boot_id);
    free(member);
}

static void destroy_all(member_array *members)
{
    ARRAY_EACH (member, members)
        member_destroy(*member);
    ARRAY_FREE(members);
}

void allocation_clear(struct allocation *allocation)
{
    destroy_all(&allocation->members);
    destroy_all(&allocation->holds);
    destroy_all(&allocation->swap.husks);
    allocation->ended_count = 0;
}

/* Between surveys, so that a search sees that a victim on a drained host frees nothing. */
static void count_receding(const struct member *member, int sign)
{
    const struct machine *machine = member->grant.machine;
    if (!machine_has_closures(machine))
        return;
    struct assets part = grant_receding(&member->grant);
    assets_add(&member->allocation->board->accounts.receding, &part, sign);
}

void member_enter(struct member *member, enum tense tense, bool is_in)
{
    if (member->grant.is_in[tense] == is_in)
        return;
    int sign = is_in ? 1 : -1;
    const struct assets *amount = &member->grant.amount;
    struct stake *stake = &member->allocation->stake;
    count_receding(member, -1);
    grant_enter(&member->grant, tense, is_in);
    count_receding(member, 1);
    account_enter(stake->account, tense == TENSE_PRESENT ? BOOK_PRESENT : BOOK_PLANNED, amount,
                  sign);
    if (tense == TENSE_PRESENT && member->grant.gpus.count && member->grant.gpus.items->instances)
        fleet_stir(member->allocation->board->fleet, member->grant.machine); /* for mig_show() */
    if (tense == TENSE_PRESENT)
        return;
    if (!stake->is_preemptible)
        account_enter(stake->account, BOOK_UNPREEMPTIBLE, amount, sign);
    if (!member->is_stuck) {
        assets_add(&stake->size, amount, sign);
        member->allocation->planned_count += sign;
        member->allocation->running_count += member->rank == MEMBER_NO_RANK ? 0 : sign;
    }
}

void allocation_hold(struct allocation *allocation, struct grant grant)
{
    struct member *member = MEMORY_NEW(struct member);
    *member = (struct member){grant, allocation, .rank = MEMBER_NO_RANK};
    list_init(&member->link);
    member->grant.traits = &allocation->traits;
    grant_join(&member->grant, grant.lot, allocation->board->fleet);
    member_enter(member, TENSE_PLANNED, true);
    ARRAY_PUSH(&allocation->holds, member);
}

void allocation_unhold(struct member *hold)
{
    member_array *holds = &hold->allocation->holds;
    size_t at = holds->count - 1;
    while (holds->items[at] != hold)
        at--;
    memmove((void *)&holds->items[at], (void *)&holds->items[at + 1],
            (--holds->count - at) * sizeof(*holds->items));
    member_enter(hold, TENSE_PLANNED, false);
    pool_reopen(hold->allocation->board->pool, hold->grant.lot);
    grant_leave(&hold->grant);
    member_destroy(hold);
}

/* CPUs and memory have no names, so a later hold could take what was freed for an earlier one, and
 * leave that to wait for the later one's victims. */
static bool delays_another(const struct member *hold)
{
    const struct lot *lot = hold->grant.lot;
    uint64_t first = hold->allocation->held_as;
    struct assets excess = lot->used[TENSE_PRESENT];
    ARRAY_EACH (grant, &lot->grants) {
        const struct member *other = member_of(*grant);
        if (!other->grant.is_in[TENSE_PRESENT] &&
            other->allocation->held_as < hold->allocation->held_as) {
            assets_add(&excess, &(*grant)->amount, 1);
            first = other->allocation->held_as < first ? other->allocation->held_as : first;
        }
    }
    if (first == hold->allocation->held_as)
        return false;
    ARRAY_EACH (grant, &lot->grants) {
        const struct member *other = member_of(*grant);
        if (!other->grant.is_in[TENSE_PLANNED] && other->leaving_as < first)
            assets_add(&excess, &(*grant)->amount, -1);
    }
    assets_add(&excess, &hold->grant.amount, 1);
    assets_add(&excess, &lot->capacity, -1);
    return assets_present(&excess) & assets_present(&hold->grant.amount) & ~ASSET_BIT(ASSET_GPU);
}

/* What others own may have grown since it was held, and once it runs nobody can evict it. */
static bool may_start(const struct member *hold)
{
    const struct accounts *accounts = &hold->allocation->board->accounts;
    struct account *leaf = hold->allocation->stake.account;
    const struct assets *amount = &hold->grant.amount;
    bool may = grant_fits_present(&hold->grant, hold->allocation->board->fleet) &&
               (list_is_empty(&hold->allocation->board->leaving) || !delays_another(hold)) &&
               !accounts_admit(accounts, leaf, BOOK_PRESENT, amount).kind;
    if (!may || hold->allocation->stake.is_preemptible)
        return may;
    account_enter(leaf, BOOK_UNPREEMPTIBLE, amount, -1);
    may = !accounts_admit(accounts, leaf, BOOK_UNPREEMPTIBLE, amount).kind;
    account_enter(leaf, BOOK_UNPREEMPTIBLE, amount, 1);
    return may;
}

size_t allocation_start(struct allocation *allocation, size_t least, int64_t now_ms)
{
    size_t count = 0, kept = 0;
    ARRAY_EACH (hold, &allocation->holds) {
        member_enter(*hold, TENSE_PRESENT, may_start(*hold));
        count += (*hold)->grant.is_in[TENSE_PRESENT];
    }
    if (count >= least && allocation->stake.since_ms == INT64_MAX) {
        destroy_all(&allocation->members); /* those of an earlier attempt */
        allocation->ended_count = 0;
    }
    ARRAY_EACH (each, &allocation->holds) {
        struct member *member = *each;
        bool starts = member->grant.is_in[TENSE_PRESENT] && count >= least;
        member_enter(member, TENSE_PRESENT, false);
        if (!starts) {
            allocation->holds.items[kept++] = member;
            continue;
        }
        grant_bind(&member->grant);
        member_enter(member, TENSE_PRESENT, true);
        member->rank = (int64_t)allocation->members.count;
        allocation->running_count++;
        member->grant.started_at_ms = now_ms;
        member->boot_id = text_copy(member->grant.machine->boot_id);
        ARRAY_PUSH(&allocation->members, member);
    }
    allocation->holds.count = kept;
    if (!kept)
        ARRAY_FREE(&allocation->holds);
    return count >= least ? count : 0;
}

static void enter_both(struct member *member, bool is_in)
{
    member_enter(member, TENSE_PRESENT, is_in);
    member_enter(member, TENSE_PLANNED, is_in);
}

struct member *allocation_make_husk(struct allocation *allocation)
{
    struct member *member = allocation->members.items[0], *husk = MEMORY_NEW(struct member);
    struct grant *grant = &member->grant;
    *husk = (struct member){grant_copy(grant), allocation, .rank = MEMBER_NO_RANK};
    husk->grant.amount.of[ASSET_MEM] = 0;
    list_init(&husk->link);
    ARRAY_PUSH(&allocation->swap.husks, husk);
    enter_both(member, false);
    grant->amount =
        (struct assets){{[ASSET_MEM] = grant->amount.of[ASSET_MEM] + grant_gpu_bytes(grant)}};
    grant_free(grant);
    grant->binds = false;
    grant->is_dormant = true;
    enter_both(member, true);
    grant_join(&husk->grant, grant->lot, allocation->board->fleet);
    member_enter(husk, TENSE_PRESENT, true);
    return husk;
}

bool allocation_resume(struct allocation *allocation)
{
    struct member *member = allocation->members.items[0], *hold = allocation->holds.items[0];
    if (!may_start(hold))
        return false;
    struct grant *grant = &member->grant, room = grant_copy(&hold->grant);
    room.amount.of[ASSET_MEM] =
        grant->amount.of[ASSET_MEM] - grant_gpu_bytes(&allocation->swap.husks.items[0]->grant);
    room.started_at_ms = grant->started_at_ms;
    room.lot = grant->lot;
    room.slot = grant->slot;
    allocation_unhold(hold);
    destroy_all(&allocation->swap.husks);
    enter_both(member, false);
    grant_free(grant);
    *grant = room;
    grant_bind(grant);
    enter_both(member, true);
    pool_reopen(allocation->board->pool, grant->lot);
    return true;
}

void allocation_forget_swaps(struct allocation *allocation, int64_t now_ms)
{
    ARRAY_EACH (husk, &allocation->swap.husks)
        member_release(*husk, now_ms);
    destroy_all(&allocation->swap.husks);
    allocation->swap = (struct swap){0};
}

void member_release(struct member *member, int64_t now_ms)
{
    if (!member->grant.lot)
        return;
    member_enter(member, TENSE_PLANNED, false);
    member_enter(member, TENSE_PRESENT, false);
    grant_leave(&member->grant);
    list_remove(&member->link);
    member->grant.machine->left_at_ms = now_ms ? now_ms : member->grant.machine->left_at_ms;
    ARRAY_EACH (share, &member->grant.gpus) {
        struct machine_gpu *gpu = machine_gpu(member->grant.machine, share->index);
        gpu->left_at_ms = now_ms;
        if (now_ms && gpu->is_busy) /* whose its process is goes by our work */
            fleet_stir(member->allocation->board->fleet, member->grant.machine);
    }
}

#include "place/room.h"

#include <assert.h>

#include "place/filter.h"
#include "place/fit.h"
#include "place/grant.h"
#include "place/mig.h"
#include "place/tally.h"

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t in_use(int64_t present, int64_t planned, enum horizon horizon)
{
    if (horizon == HORIZON_EVER)
        return 0;
    return horizon == HORIZON_NOW && present > planned ? present : planned;
}

static int64_t left_of(const struct assets *capacity, const struct assets used[TENSE_COUNT],
                       enum asset asset, enum horizon horizon)
{
    return capacity->of[asset] -
           in_use(used[TENSE_PRESENT].of[asset], used[TENSE_PLANNED].of[asset], horizon);
}

/* The host may have less than the lot, if it has work from before the groups changed. */
static int64_t free_in(const struct lot *lot, enum asset asset, enum horizon horizon)
{
    return least(left_of(&lot->capacity, lot->used, asset, horizon),
                 left_of(&lot->machine->capacity, lot->machine->used, asset, horizon));
}

static void measure(struct room *room, const struct lot *lot, enum horizon horizon)
{
    room->lot = lot;
    room->company.search = NULL;
    room->gpu_milli = horizon == HORIZON_EVER
                          ? ASSETS_MOST
                          : left_of(&lot->capacity, lot->used, ASSET_GPU, HORIZON_SOON);
    room->cpu_milli = free_in(lot, ASSET_CPU, horizon);
    room->mem_bytes = free_in(lot, ASSET_MEM, horizon);
    const struct machine *machine = lot->machine;
    room->members = machine->node ? machine->node->most_members -
                                        in_use(machine->member_counts[TENSE_PRESENT],
                                               machine->member_counts[TENSE_PLANNED], horizon)
                                  : ASSETS_MOST;
    size_t count = 0;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
        const struct gpu_share *present = &gpu->used[TENSE_PRESENT];
        const struct gpu_share *planned = &gpu->used[TENSE_PLANNED];
        if (horizon == HORIZON_EVER ? !gpu->exists : !machine_gpu_is_usable(gpu))
            continue;
        room->gpus[count++] = (struct room_gpu){
            {index, 0, 1000 - in_use(present->milli, planned->milli, horizon),
             gpu->mem_bytes - in_use(present->mem_bytes, planned->mem_bytes, horizon)},
            gpu->mem_bytes,
            gpu->mig,
            horizon == HORIZON_EVER
                ? 0
                : planned->instances | (horizon == HORIZON_NOW ? present->instances : 0),
            present->milli <= planned->milli,
            horizon == HORIZON_EVER,
        };
    }
    room->gpu_count = count;
}

static void add(struct room *room, const struct grant *grant, int sign)
{
    room->members += sign;
    room->gpu_milli += sign * grant->amount.of[ASSET_GPU];
    room->cpu_milli += sign * grant->amount.of[ASSET_CPU];
    room->mem_bytes += sign * grant->amount.of[ASSET_MEM];
    ARRAY_EACH (share, &grant->gpus) {
        for (struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
            if (gpu->free.index == share->index) {
                gpu->taken -= (uint32_t)sign * share->instances;
                gpu->free.milli += sign * share->milli;
                gpu->free.mem_bytes += sign * share->mem_bytes;
            }
        }
    }
    if (room->company.search)
        company_enter(&room->company, grant, -sign);
}

void room_take(struct room *room, const struct grant *grant)
{
    add(room, grant, -1);
}

void room_give_back(struct room *room, const struct grant *grant)
{
    add(room, grant, 1);
}

void room_of(struct room *room, const struct lot *lot, enum horizon horizon)
{
    measure(room, lot, horizon);
    ARRAY_EACH (draft, &lot->drafts)
        room_take(room, *draft);
}

static void bar_gpus(struct room *room, const struct search *search)
{
    const struct needs *needs = search->demand->needs;
    const struct launching *launching = &search->demand->launching;
    for (size_t i = 0; launching->home && i < room->gpu_count; i++)
        room->gpus[i].is_barred = !launching_has_gpu(launching, room->gpus[i].free.index);
    for (size_t i = 0; needs && needs->filters_gpus && i < room->gpu_count; i++)
        room->gpus[i].is_barred =
            filter_gpu(search, &room->lot->machine->gpus.items[room->gpus[i].free.index]);
}

void room_for(struct room *room, const struct search *search, const struct lot *lot)
{
    room_of(room, lot, search->horizon);
    bar_gpus(room, search);
    company_of(&room->company, search, lot, true);
}

void room_if_empty(struct room *room, const struct search *search, const struct lot *lot)
{
    measure(room, lot, HORIZON_EVER);
    bar_gpus(room, search);
    company_of(&room->company, search, lot, false);
}

static int64_t count_instances(const struct room_gpu *gpu, const char *profile)
{
    if (!gpu->is_eventual)
        return __builtin_popcount(mig_find(gpu->mig, gpu->taken, profile));
    int64_t has = mig_count(gpu->mig, profile), could = mig_offers(gpu->mig, profile);
    return has > could ? has : could;
}

int64_t room_gpu_shares(const struct room_gpu *gpu, const struct demand *demand)
{
    if (gpu->is_barred || !gpu->mig != !demand->mig ||
        gpu->free.milli < least(demand->gpu_milli, 1000))
        return 0;
    if (demand->gpu_milli >= 1000)
        return 1;
    struct gpu_share share = demand_share(demand, gpu->size_bytes);
    int64_t count = share.milli ? gpu->free.milli / share.milli : 0;
    if (share.mem_bytes)
        count = least(count, gpu->free.mem_bytes / share.mem_bytes);
    if (gpu->mig)
        count = least(count, count_instances(gpu, demand->mig));
    return count > 0 ? count : 0;
}

struct gpu_share room_gpu_share(const struct room_gpu *gpu, const struct demand *demand)
{
    struct gpu_share share = demand_share(demand, gpu->size_bytes);
    uint32_t spare = gpu->mig && demand->mig ? mig_find(gpu->mig, gpu->taken, demand->mig) : 0;
    share.index = gpu->free.index;
    share.instances = spare & -spare;
    return share;
}

static int64_t members_by_gpus(const struct room *room, const struct demand *demand)
{
    int64_t shares = 0, largest_bytes = 0;
    for (const struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
        shares += room_gpu_shares(gpu, demand);
        largest_bytes = gpu->size_bytes > largest_bytes ? gpu->size_bytes : largest_bytes;
    }
    int64_t each = shares ? demand_charge(demand, largest_bytes).of[ASSET_GPU] : 0;
    return each && room->gpu_milli > 0 ? least(shares / demand_gpus(demand), room->gpu_milli / each)
                                       : 0;
}

static unsigned short_of(const struct room *room, const struct demand *demand, int64_t members)
{
    unsigned lacks = 0;
    if (demand_has_gpus(demand) && members_by_gpus(room, demand) < members)
        lacks |= ASSET_BIT(ASSET_GPU);
    if (room->cpu_milli < members * demand->cpu_milli || room->members < members)
        lacks |= ASSET_BIT(ASSET_CPU);
    if (demand->mem_bytes && room->mem_bytes < (__int128)members * demand->mem_bytes)
        lacks |= ASSET_BIT(ASSET_MEM);
    return lacks;
}

struct fault room_fault(const struct room *room, const struct demand *demand, int64_t members)
{
    struct fault fault = {0};
    if (room->company.search && company_allows(&room->company, &fault) >= members)
        fault = (struct fault){0};
    unsigned lacks = fault.cause == CAUSE_PARTNER ? 0 : short_of(room, demand, members);
    if (lacks && room->members < members)
        fault = (struct fault){CAUSE_NODE, BAR_PODS};
    else if (lacks)
        fault = (struct fault){lacks & ASSET_BIT(ASSET_GPU)   ? CAUSE_GPUS
                               : lacks & ASSET_BIT(ASSET_MEM) ? CAUSE_MEM
                                                              : CAUSE_CPUS};
    return fault;
}

static bool needs_fitting(const struct room *room, const struct demand *demand)
{
    const struct needs *needs = demand->needs;
    return room->company.watts_left < INFINITY ||
           (needs && (needs->seating.is_exact || needs->needs_links ||
                      needs->traits.sensitivity[STRAIN_DISK_IOPS] == DEGREE_CRITICAL));
}

static int64_t count_by_fitting(const struct room *room, int64_t most, struct fault *fault)
{
    struct room rest;
    memcpy(&rest, room, offsetof(struct room, gpus) + room->gpu_count * sizeof(*room->gpus));
    company_copy(&rest.company, &room->company);
    for (int64_t count = 0; count < most; count++) {
        struct grant grant;
        struct fault own = fit_member(&rest, room->company.search, 0, &grant, &(struct fitness){0});
        if (own.cause) {
            *fault = own;
            return count;
        }
        grant_free(&grant);
    }
    return most;
}

static int64_t recall_or_fit(const struct room *room, int64_t most, struct fault *fault)
{
    struct room_tally *tally = room_tally_for(room, most);
    if (!tally)
        return count_by_fitting(room, most, fault);
    if (tally->members < 0) {
        struct fault own = {0};
        int64_t members = count_by_fitting(room, most, &own);
        *tally = (struct room_tally){tally->print, members, own.cause, own.index};
    }
    if (tally->cause)
        *fault = (struct fault){tally->cause, tally->index};
    return tally->members;
}

int64_t room_members_up_to(const struct room *room, const struct demand *demand, int64_t most,
                           struct fault *fault)
{
    if (room->cpu_milli < demand->cpu_milli || (demand->mem_bytes && room->mem_bytes <= 0) ||
        room->members <= 0)
        return 0;
    int64_t members = least(room->members, room->cpu_milli / demand->cpu_milli);
    if (demand->mem_bytes)
        members = least(members, room->mem_bytes / demand->mem_bytes);
    if (demand_has_gpus(demand))
        members = least(members, members_by_gpus(room, demand));
    if (!members || !room->company.search)
        return members;
    members = least(members, company_allows(&room->company, &(struct fault){0}));
    return members && needs_fitting(room, demand) ? recall_or_fit(room, least(members, most), fault)
                                                  : members;
}

/* What is not an amount is had by moving work, all of which has CPUs. Work with GPUs is judged by
 * those. */
unsigned room_lacks(const struct room *room, const struct demand *demand, int64_t members)
{
    unsigned lacks = short_of(room, demand, members);
    if (!room->company.search)
        return lacks;
    struct fault fault = {0};
    if (company_allows(&room->company, &fault) >= members) {
        fault.cause = CAUSE_NONE;
        if (lacks)
            return lacks | (demand->needs && demand->needs->seating.is_exact) << ASSET_CPU;
        room_members_up_to(room, demand, members, &fault);
    }
    if (fault.cause == CAUSE_LINKS || fault.cause == CAUSE_POWER_CAP)
        return lacks | ASSET_BIT(ASSET_GPU);
    return lacks | (fault.cause ? ASSET_BIT(ASSET_CPU) | demand_has_gpus(demand) << ASSET_GPU : 0);
}

/* The fullest that has room, or else the one that is nearest to having it; NULL if all are full. */
static struct room_gpu *next_gpu(struct room *room, const struct demand *demand)
{
    struct room_gpu *best = NULL, *freest = NULL;
    for (struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
        if (!gpu->mig != !demand->mig ||
            (demand->launching.home && !launching_has_gpu(&demand->launching, gpu->free.index)))
            continue;
        if (room_gpu_shares(gpu, demand) &&
            (!best ||
             (gpu->is_idle != best->is_idle ? gpu->is_idle : gpu->free.milli < best->free.milli)))
            best = gpu;
        if (gpu->size_bytes >= demand->gpu_mem_bytes &&
            gpu->free.milli > (freest ? freest->free.milli : 0))
            freest = gpu;
    }
    return best ? best : freest;
}

void room_set_aside(struct room *room, const struct demand *demand, int64_t members)
{
    room->members -= members;
    room->cpu_milli -= members * demand->cpu_milli;
    room->mem_bytes -= members * demand->mem_bytes;
    struct room_gpu *gpu;
    for (int64_t left = members * demand_gpus(demand); left > 0 && (gpu = next_gpu(room, demand));
         left--) {
        struct gpu_share share = room_gpu_share(gpu, demand);
        gpu->taken += share.instances;
        gpu->free.milli -= share.milli;
        gpu->free.mem_bytes -= share.mem_bytes;
    }
}

void room_meet(struct room *room, const struct room *other)
{
    assert(room->gpu_count == other->gpu_count);
    room->members = least(room->members, other->members);
    room->cpu_milli = least(room->cpu_milli, other->cpu_milli);
    room->mem_bytes = least(room->mem_bytes, other->mem_bytes);
    for (size_t i = 0; i < room->gpu_count; i++) {
        struct gpu_share *free = &room->gpus[i].free;
        room->gpus[i].taken |= other->gpus[i].taken;
        free->milli = least(free->milli, other->gpus[i].free.milli);
        free->mem_bytes = least(free->mem_bytes, other->gpus[i].free.mem_bytes);
    }
}

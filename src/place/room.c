#include "place/room.h"

#include <assert.h>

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

void room_of(struct room *room, const struct lot *lot, enum horizon horizon)
{
    room->gpu_milli = horizon == HORIZON_EVER
                          ? ASSETS_MOST
                          : left_of(&lot->capacity, lot->used, ASSET_GPU, HORIZON_SOON);
    room->cpu_milli = free_in(lot, ASSET_CPU, horizon);
    room->mem_bytes = free_in(lot, ASSET_MEM, horizon);
    size_t count = 0;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
        const struct gpu_share *present = &gpu->used[TENSE_PRESENT];
        const struct gpu_share *planned = &gpu->used[TENSE_PLANNED];
        if (horizon == HORIZON_EVER ? !gpu->exists : !machine_gpu_is_usable(gpu))
            continue;
        room->gpus[count++] = (struct room_gpu){
            {index, 1000 - in_use(present->milli, planned->milli, horizon),
             gpu->mem_bytes - in_use(present->mem_bytes, planned->mem_bytes, horizon)},
            gpu->mem_bytes,
            present->milli <= planned->milli,
        };
    }
    room->gpu_count = count;
}

/* What a member would take of a GPU. A slice fits by bytes, and is charged as its fraction of the
 * device, rounded down but not to nothing; a fraction likewise reserves its part of the memory. */
static struct gpu_share share_of(const struct demand *demand, int64_t size_bytes)
{
    struct gpu_share share = {0, least(demand->gpu_milli, 1000), demand->gpu_mem_bytes};
    if (share.milli)
        share.mem_bytes = size_bytes * share.milli / 1000;
    else if (share.mem_bytes <= size_bytes && share.mem_bytes)
        share.milli = share.mem_bytes * 1000 / size_bytes;
    share.milli += share.mem_bytes && !share.milli;
    return share;
}

static int64_t shares_needed(const struct demand *demand)
{
    return demand->gpu_milli >= 1000 ? demand->gpu_milli / 1000 : demand_has_gpus(demand);
}

struct assets demand_charge(const struct demand *demand, int64_t gpu_size_bytes)
{
    return (struct assets){{
        [ASSET_GPU] = shares_needed(demand) * share_of(demand, gpu_size_bytes).milli,
        [ASSET_CPU] = demand->cpu_milli,
        [ASSET_MEM] = demand->mem_bytes,
    }};
}

static inline int64_t shares_free(const struct room_gpu *gpu, const struct demand *demand)
{
    if (demand->gpu_milli >= 1000)
        return gpu->free.milli == 1000;
    if (gpu->free.milli <= 0)
        return 0;
    struct gpu_share share = share_of(demand, gpu->size_bytes);
    int64_t count = gpu->free.milli / share.milli;
    if (share.mem_bytes)
        count = least(count, gpu->free.mem_bytes / share.mem_bytes);
    return count > 0 ? count : 0;
}

static int64_t shares_in(const struct room *room, const struct demand *demand)
{
    int64_t shares = 0, largest_bytes = 0;
    for (const struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
        shares += shares_free(gpu, demand);
        largest_bytes = gpu->size_bytes > largest_bytes ? gpu->size_bytes : largest_bytes;
    }
    return shares && room->gpu_milli > 0
               ? least(shares, room->gpu_milli / share_of(demand, largest_bytes).milli)
               : 0;
}

int64_t room_members(const struct room *room, const struct demand *demand)
{
    if (room->cpu_milli < demand->cpu_milli || (demand->mem_bytes && room->mem_bytes <= 0))
        return 0;
    int64_t members = room->cpu_milli / demand->cpu_milli;
    if (demand->mem_bytes)
        members = least(members, room->mem_bytes / demand->mem_bytes);
    if (demand_has_gpus(demand))
        members = least(members, shares_in(room, demand) / shares_needed(demand));
    return members;
}

unsigned room_lacks(const struct room *room, const struct demand *demand, int64_t members)
{
    unsigned lacks = 0;
    if (demand_has_gpus(demand) && shares_in(room, demand) < members * shares_needed(demand))
        lacks |= ASSET_BIT(ASSET_GPU);
    if (room->cpu_milli < members * demand->cpu_milli)
        lacks |= ASSET_BIT(ASSET_CPU);
    if (demand->mem_bytes && room->mem_bytes < (__int128)members * demand->mem_bytes)
        lacks |= ASSET_BIT(ASSET_MEM);
    return lacks;
}

void room_give_back(struct room *room, const struct grant *grant)
{
    room->gpu_milli += grant->amount.of[ASSET_GPU];
    room->cpu_milli += grant->amount.of[ASSET_CPU];
    room->mem_bytes += grant->amount.of[ASSET_MEM];
    ARRAY_EACH (share, &grant->gpus) {
        for (struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
            if (gpu->free.index == share->index) {
                gpu->free.milli += share->milli;
                gpu->free.mem_bytes += share->mem_bytes;
            }
        }
    }
}

/* One that can be had at once, and then the fullest, so that fractions leave whole GPUs. */
static bool is_better(const struct room_gpu *a, const struct room_gpu *b)
{
    return a->is_idle != b->is_idle ? a->is_idle : a->free.milli < b->free.milli;
}

/* The best that has room, or NULL. */
static struct room_gpu *best_gpu(struct room *room, const struct demand *demand)
{
    struct room_gpu *best = NULL;
    for (struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
        if (shares_free(gpu, demand) && (!best || is_better(gpu, best)))
            best = gpu;
    }
    return best;
}

static struct gpu_share take_share(struct room_gpu *gpu, const struct demand *demand)
{
    struct gpu_share share = share_of(demand, gpu->size_bytes);
    share.index = gpu->free.index;
    gpu->free.milli -= share.milli;
    gpu->free.mem_bytes -= share.mem_bytes;
    return share;
}

/* The one that is nearest to having room, or NULL if all are full. */
static struct room_gpu *freest_gpu(struct room *room, const struct demand *demand)
{
    struct room_gpu *best = NULL;
    for (struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
        if (gpu->size_bytes >= demand->gpu_mem_bytes &&
            gpu->free.milli > (best ? best->free.milli : 0))
            best = gpu;
    }
    return best;
}

void room_set_aside(struct room *room, const struct demand *demand, int64_t members)
{
    room->cpu_milli -= members * demand->cpu_milli;
    room->mem_bytes -= members * demand->mem_bytes;
    for (int64_t left = members * shares_needed(demand); left > 0; left--) {
        struct room_gpu *gpu = best_gpu(room, demand);
        if (!gpu && !(gpu = freest_gpu(room, demand)))
            return;
        take_share(gpu, demand);
    }
}

void room_meet(struct room *room, const struct room *other)
{
    assert(room->gpu_count == other->gpu_count);
    room->cpu_milli = least(room->cpu_milli, other->cpu_milli);
    room->mem_bytes = least(room->mem_bytes, other->mem_bytes);
    for (size_t i = 0; i < room->gpu_count; i++) {
        struct gpu_share *free = &room->gpus[i].free;
        free->milli = least(free->milli, other->gpus[i].free.milli);
        free->mem_bytes = least(free->mem_bytes, other->gpus[i].free.mem_bytes);
    }
}

static int compare_shares(const void *first, const void *second)
{
    return (int)((const struct gpu_share *)first)->index -
           (int)((const struct gpu_share *)second)->index;
}

struct grant room_grant(struct room *room, const struct lot *lot, const struct demand *demand)
{
    struct grant grant = {
        .amount = {{[ASSET_CPU] = demand->cpu_milli, [ASSET_MEM] = demand->mem_bytes}},
        .machine = lot->machine,
    };
    room->cpu_milli -= demand->cpu_milli;
    room->mem_bytes -= demand->mem_bytes;
    size_t count = (size_t)shares_needed(demand);
    ARRAY_RESERVE(&grant.gpus, count);
    while (grant.gpus.count < count) {
        struct room_gpu *gpu = best_gpu(room, demand);
        assert(gpu);
        struct gpu_share share = take_share(gpu, demand);
        grant.amount.of[ASSET_GPU] += share.milli;
        ARRAY_PUSH(&grant.gpus, share);
    }
    if (count > 1)
        qsort(grant.gpus.items, count, sizeof(*grant.gpus.items), compare_shares);
    return grant;
}

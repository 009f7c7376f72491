#include "place/tally.h"

#include <xxhash.h>

static uint64_t mix(uint64_t print, const void *data, size_t size)
{
    return XXH3_64bits_withSeed(data, size, print);
}

static uint64_t mix_gpus(uint64_t print, const struct room *room)
{
    const struct machine *machine = room->lot->machine;
    for (const struct room_gpu *gpu = room->gpus; gpu < room->gpus + room->gpu_count; gpu++) {
        const int64_t words[] = {gpu->free.index, gpu->free.milli, gpu->free.mem_bytes,
                                 gpu->size_bytes, gpu->is_idle,    gpu->is_barred};
        print = mix(print, words, sizeof(words));
    }
    ARRAY_EACH (gpu, &machine->gpus) {
        const float numbers[] = {gpu->exists, (float)gpu->node, gpu->link_bandwidth};
        print = mix(print, numbers, sizeof(numbers));
    }
    size_t paths = (size_t)machine->path_count * machine->path_count;
    return mix(print, machine->paths, paths * sizeof(*machine->paths));
}

static uint64_t mix_company(uint64_t print, const struct company *company)
{
    const struct floorplan *plan = company->machine->plan;
    const size_t first = offsetof(struct company, clashes);
    print =
        mix(print, (const char *)company + first, offsetof(struct company, node_mem_bytes) - first);
    if (!company->search->demand->needs->seating.is_exact || !plan->is_detailed)
        return print;
    size_t nodes = plan->unit_count[LEVEL_NODE];
    print = mix(print, company->node_mem_bytes, nodes * sizeof(*company->node_mem_bytes));
    print = mix(print, company->node_bars, nodes * sizeof(*company->node_bars));
    return mix(print, company->cpus, plan->count * sizeof(*company->cpus));
}

struct room_tally *room_tally_for(const struct room *room, int64_t most)
{
    const struct search *search = room->company.search;
    const struct lot *lot = room->lot;
    struct needs *needs = search->demand->needs;
    if (!needs || !lot->machine->plan || needs->spec->hardware.link_domain_gpus ||
        room->company.watts_left < INFINITY || room->gpu_count != lot->end_gpu - lot->first_gpu)
        return NULL;
    const int64_t words[] = {most,
                             search->horizon,
                             (int64_t)(intptr_t)lot->machine->plan,
                             lot->machine->capacity.of[ASSET_MEM],
                             room->gpu_milli,
                             room->cpu_milli,
                             room->mem_bytes};
    uint64_t print = mix(mix(0, words, sizeof(words)), &lot->capacity, sizeof(lot->capacity));
    print = mix_company(print, &room->company);
    if (demand_has_gpus(search->demand))
        print = mix_gpus(print, room);
    struct room_tally *tally = &needs->tallies[print % COUNT_OF(needs->tallies)];
    if (tally->print != print)
        *tally = (struct room_tally){print, -1};
    return tally;
}

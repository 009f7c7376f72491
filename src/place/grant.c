#include "place/grant.h"

#include <assert.h>

void grant_join(struct grant *grant, struct lot *lot)
{
    grant->lot = lot;
    grant->slot = lot->grants.count;
    ARRAY_PUSH(&lot->grants, grant);
}

void grant_leave(struct grant *grant)
{
    struct lot *lot = grant->lot;
    struct grant *last = lot->grants.items[--lot->grants.count];
    lot->grants.items[last->slot = grant->slot] = last;
    grant->lot = NULL;
}

void grant_enter(const struct grant *grant, enum tense tense, int sign)
{
    struct machine *machine = grant->machine;
    assets_add(&machine->used[tense], &grant->amount, sign);
    assets_add(&grant->lot->used[tense], &grant->amount, sign);
    ARRAY_EACH (share, &grant->gpus) {
        struct gpu_share *used = &machine_gpu(machine, share->index)->used[tense];
        used->milli += sign * share->milli;
        used->mem_bytes += sign * share->mem_bytes;
        assert(used->milli >= 0 && (tense == TENSE_PLANNED || used->milli <= 1000));
    }
    for (size_t i = 0; tense == TENSE_PRESENT && i < grant->cpus.count; i++) {
        uint32_t index = grant->cpus.items[i].index;
        while (machine->bound_cpus.count <= index)
            ARRAY_PUSH(&machine->bound_cpus, false);
        assert(machine->bound_cpus.items[index] == (sign < 0));
        machine->bound_cpus.items[index] = sign > 0;
    }
}

bool grant_collides(const struct grant *grant)
{
    ARRAY_EACH (cpu, &grant->cpus) {
        if (machine_cpu_is_bound(grant->machine, cpu->index))
            return true;
    }
    ARRAY_EACH (share, &grant->gpus) {
        if (machine_gpu(grant->machine, share->index)->used[TENSE_PRESENT].milli + share->milli >
            1000)
            return true;
    }
    return false;
}

/* Whether its lot and host have the CPUs and memory for what is entered, and so many more of it. */
static bool has_totals(const struct grant *grant, enum tense tense, int64_t more)
{
    const struct lot *lot = grant->lot;
    const struct machine *machine = grant->machine;
    for (enum asset asset = ASSET_CPU; asset < ASSET_COUNT; asset++) {
        int64_t amount = grant->amount.of[asset];
        if (amount &&
            (lot->used[tense].of[asset] + more * amount > lot->capacity.of[asset] ||
             machine->used[tense].of[asset] + more * amount > machine->capacity.of[asset]))
            return false;
    }
    return true;
}

bool grant_is_sound(const struct grant *grant)
{
    ARRAY_EACH (share, &grant->gpus) {
        const struct machine_gpu *gpu = machine_gpu(grant->machine, share->index);
        if (share->index < grant->lot->first_gpu || share->index >= grant->lot->end_gpu ||
            !machine_gpu_is_usable(gpu))
            return false;
    }
    return grant->machine->up && has_totals(grant, TENSE_PLANNED, 0);
}

bool grant_fits_present(const struct grant *grant)
{
    ARRAY_EACH (share, &grant->gpus) {
        const struct machine_gpu *gpu = machine_gpu(grant->machine, share->index);
        if (share->mem_bytes &&
            gpu->used[TENSE_PRESENT].mem_bytes + share->mem_bytes > gpu->mem_bytes)
            return false;
    }
    return has_totals(grant, TENSE_PRESENT, 1) && !grant_collides(grant);
}

/* Every bound CPU is charged, so a host with this much uncharged has this many unbound. */
void grant_bind(struct grant *grant)
{
    size_t count = (size_t)(grant->amount.of[ASSET_CPU] / 1000);
    const struct machine *machine = grant->machine;
    ARRAY_RESERVE(&grant->cpus, count);
    for (size_t i = 0; grant->cpus.count < count; i++) {
        assert(i < machine->cpus.count);
        if (!machine_cpu_is_bound(machine, machine->cpus.items[i].index))
            ARRAY_PUSH(&grant->cpus, machine->cpus.items[i]);
    }
}

void grant_free(struct grant *grant)
{
    ARRAY_FREE(&grant->cpus);
    ARRAY_FREE(&grant->gpus);
}

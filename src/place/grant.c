#include "place/grant.h"

#include <assert.h>

#include "place/demand.h"
#include "place/mig.h"
#include "place/seats.h"

enum {
    /* Those who wait for a reserve that decays look again so often in its life. */
    DECAY_STEPS = 64
};

static void count_marks(const struct grant *grant, int sign)
{
    grant->machine->marked += grant->extras || traits_restrict(grant->traits) ? sign : 0;
    grant->machine->domain_keepers += grant->traits->keeps_domain ? sign : 0;
}

void grant_join(struct grant *grant, struct lot *lot, struct fleet *fleet)
{
    bool is_new = grant->traits->keeps_domain;
    ARRAY_EACH (domain, &fleet->kept_domains)
        is_new &= *domain != grant->traits->domain;
    if (is_new)
        ARRAY_PUSH(&fleet->kept_domains, grant->traits->domain);
    count_marks(grant, 1);
    lot->pool->entries++;
    grant->lot = lot;
    grant->slot = lot->grants.count;
    ARRAY_PUSH(&lot->grants, grant);
}

void grant_leave(struct grant *grant)
{
    struct lot *lot = grant->lot;
    struct grant *last = lot->grants.items[--lot->grants.count];
    lot->grants.items[last->slot = grant->slot] = last;
    lot->pool->entries++;
    grant->lot = NULL;
    count_marks(grant, -1);
}

void grant_enter(struct grant *grant, enum tense tense, bool is_in)
{
    int sign = is_in ? 1 : -1;
    grant->is_in[tense] = is_in;
    grant->lot->pool->entries++;
    lot_touch(grant->lot);
    struct machine *machine = grant->machine;
    machine->member_counts[tense] += sign;
    assets_add(&machine->used[tense], &grant->amount, sign);
    assets_add(&grant->lot->used[tense], &grant->amount, sign);
    ARRAY_EACH (share, &grant->gpus) {
        struct gpu_share *used = &machine_gpu(machine, share->index)->used[tense];
        used->instances += (uint32_t)sign * share->instances;
        used->milli += sign * share->milli;
        used->mem_bytes += sign * share->mem_bytes;
        assert(used->milli >= 0 && (tense == TENSE_PLANNED || used->milli <= 1000));
        /* Work from before the groups changed may have GPUs that are now another lot's. */
        if (share->index < grant->lot->first_gpu || share->index >= grant->lot->end_gpu) {
            ARRAY_EACH (lot, &machine->lots)
                lot_touch(*lot);
        }
    }
    for (size_t i = 0; tense == TENSE_PRESENT && i < grant->cpus.count; i++) {
        uint32_t index = grant->cpus.items[i].index;
        while (machine->bound_cpus.count <= index)
            ARRAY_PUSH(&machine->bound_cpus, false);
        assert(machine->bound_cpus.items[index] == (sign < 0));
        machine->bound_cpus.items[index] = sign > 0;
    }
}

struct assets grant_receding(const struct grant *grant)
{
    const struct machine *machine = grant->machine;
    struct assets part = {0};
    if (!machine->up || !grant->is_in[TENSE_PRESENT] || grant->is_in[TENSE_PLANNED])
        return part;
    if (!machine_takes_work(machine))
        return grant->amount;
    for (size_t i = 0; machine->drains.count && i < grant->gpus.count; i++) {
        const struct gpu_share *share = &grant->gpus.items[i];
        const struct machine_gpu *gpu = &machine->gpus.items[share->index];
        part.of[ASSET_GPU] += gpu->is_drained && !gpu->is_broken ? share->milli : 0;
    }
    return part;
}

bool grant_collides(const struct grant *grant)
{
    ARRAY_EACH (cpu, &grant->cpus) {
        if (machine_cpu_is_bound(grant->machine, cpu->index))
            return true;
    }
    ARRAY_EACH (share, &grant->gpus) {
        const struct gpu_share *used =
            &machine_gpu(grant->machine, share->index)->used[TENSE_PRESENT];
        if (used->milli + share->milli > 1000 || used->instances & share->instances)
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
    return !machine->node || machine->member_counts[tense] + more <= machine->node->most_members;
}

bool grant_is_sound(const struct grant *grant)
{
    ARRAY_EACH (share, &grant->gpus) {
        const struct machine_gpu *gpu = machine_gpu(grant->machine, share->index);
        if (share->index < grant->lot->first_gpu || share->index >= grant->lot->end_gpu ||
            !machine_gpu_is_usable(gpu) || !mig_admits(gpu, share))
            return false;
    }
    return machine_takes_work(grant->machine) && has_totals(grant, TENSE_PLANNED, 0);
}

/* Whether work that is stopping holds something other than amounts that it was chosen without. */
static bool is_in_way(const struct grant *grant, const struct grant *leaving)
{
    const struct machine *machine = grant->machine;
    if (grant->gpus.count && leaving->gpus.count &&
        (machine->rack_power_cap_w > 0 ||
         (machine->power_cap_w > 0 && leaving->machine == machine)))
        return true;
    if (leaving->machine != machine)
        return false;
    bool is = traits_contend(grant->traits, leaving->traits);
    if (!grant->extras || !leaving->extras)
        return is;
    ARRAY_EACH (reserve, &grant->extras->reserves)
        is |= grant_reserves(leaving, reserve->resource);
    ARRAY_EACH (ours, &grant->extras->nodes) {
        ARRAY_EACH (theirs, &leaving->extras->nodes)
            is |= ours->number == theirs->number && ours->mem_bytes && theirs->mem_bytes;
    }
    return is;
}

bool grant_may_await(const struct grant *grant, const struct grant *leaving)
{
    return grant->machine == leaving->machine || grant->traits->keeps_domain ||
           leaving->traits->keeps_domain || is_in_way(grant, leaving);
}

static bool awaits_any(const struct grant *grant, struct machine *const *machines, size_t count,
                       resource_id domain, bool is_rack)
{
    for (size_t i = 0; i < count; i++) {
        GRANT_EACH (other, machines[i]) {
            if (other->is_in[TENSE_PRESENT] && !other->is_in[TENSE_PLANNED] &&
                (traits_clash_across(grant->traits, other->traits, domain) ||
                 (is_rack && is_in_way(grant, other))))
                return true;
        }
    }
    return false;
}

/* Its room was sound without the work that is stopping, so only that can be in its way. */
static bool awaits_leavers(const struct grant *grant, struct fleet *fleet)
{
    resource_id rack = fleet->ids.reaches[REACH_RACK];
    bool awaits = awaits_any(grant, &grant->machine, 1, RESOURCE_NONE, true);
    for (size_t i = 0; !awaits && i <= fleet->kept_domains.count; i++) {
        bool is_power = i == fleet->kept_domains.count;
        resource_id domain = is_power ? rack : fleet->kept_domains.items[i];
        size_t count;
        if (is_power && !(grant->machine->rack_power_cap_w > 0))
            break;
        struct machine *const *machines =
            domains_around(fleet_domains(fleet, domain), grant->machine, &count);
        awaits = awaits_any(grant, machines, count, domain, is_power);
    }
    return awaits;
}

/* Marks the CPUs that are neither bound nor named by a hold. Returns how many of them are not owed
 * to work that is starting at this moment. */
static int64_t find_unclaimed(const struct machine *machine, bool *is_free)
{
    const struct floorplan *plan = machine->plan;
    int64_t count = 0;
    for (uint32_t place = 0; place < plan->count; place++)
        count += is_free[place] = !machine_cpu_is_bound(machine, plan->cpus[place].index);
    if (!machine->marked)
        return count;
    GRANT_EACH (other, machine) {
        if (other->is_in[TENSE_PRESENT] && other->binds && !other->cpus.count)
            count -= other->amount.of[ASSET_CPU] / 1000;
        for (size_t i = 0; !other->is_in[TENSE_PRESENT] && i < other->cpus.count; i++) {
            int place = floorplan_place(plan, other->cpus.items[i].index);
            count -= place >= 0 && is_free[place];
            if (place >= 0)
                is_free[place] = false;
        }
    }
    return count;
}

bool grant_fits_present(const struct grant *grant, struct fleet *fleet)
{
    const struct machine *machine = grant->machine;
    bool is_free[FLOORPLAN_MOST_CPUS];
    ARRAY_EACH (share, &grant->gpus) {
        const struct machine_gpu *gpu = machine_gpu(grant->machine, share->index);
        if (share->mem_bytes &&
            gpu->used[TENSE_PRESENT].mem_bytes + share->mem_bytes > gpu->mem_bytes)
            return false;
    }
    if (!has_totals(grant, TENSE_PRESENT, 1) || grant_collides(grant))
        return false;
    if (grant->binds && !grant->cpus.count && machine->marked && machine->plan->is_detailed &&
        1000 * find_unclaimed(machine, is_free) < grant->amount.of[ASSET_CPU])
        return false;
    return grant->is_clear || !awaits_leavers(grant, fleet);
}

/* Every bound CPU is charged, so a host with this much uncharged has this many unbound. */
void grant_bind(struct grant *grant)
{
    size_t count = grant->binds ? (size_t)(grant->amount.of[ASSET_CPU] / 1000) : 0;
    const struct machine *machine = grant->machine;
    const struct floorplan *plan = machine->plan;
    if (!count || grant->cpus.count)
        return;
    ARRAY_RESERVE(&grant->cpus, count);
    if (plan->is_detailed) {
        struct seats seats;
        seats_init(&seats, plan);
        find_unclaimed(machine, seats.is_free);
        ARRAY_EACH (share, &grant->gpus) {
            if (machine->gpus.items[share->index].node >= 0)
                seats.gpus_by_node[machine->gpus.items[share->index].node]++;
        }
        seats_choose(&seats, (int64_t)count, &(struct seating){0});
        for (uint32_t i = 0; i < seats.count; i++)
            ARRAY_PUSH(&grant->cpus, plan->cpus[seats.chosen[i]]);
    }
    for (size_t i = 0; !plan->is_detailed && i < plan->count && grant->cpus.count < count; i++) {
        if (!machine_cpu_is_bound(machine, plan->cpus[i].index))
            ARRAY_PUSH(&grant->cpus, plan->cpus[i]);
    }
    assert(grant->cpus.count == count);
}

double grant_reserved(const struct grant *grant, const struct reserve *reserve, struct fleet *fleet)
{
    if (!reserve->duration_ms || !grant->started_at_ms)
        return reserve->amount;
    int64_t left_ms = grant->started_at_ms + reserve->duration_ms - fleet->now_ms;
    int64_t step_ms = reserve->decays ? 1000 + reserve->duration_ms / DECAY_STEPS : left_ms;
    if (left_ms <= 0)
        return 0;
    if (fleet->now_ms + (step_ms < left_ms ? step_ms : left_ms) < fleet->eases_at_ms)
        fleet->eases_at_ms = fleet->now_ms + (step_ms < left_ms ? step_ms : left_ms);
    return reserve->amount *
           (reserve->decays ? fmin(1, (double)left_ms / (double)reserve->duration_ms) : 1);
}

bool grant_reserves(const struct grant *grant, resource_id resource)
{
    for (size_t i = 0; grant->extras && i < grant->extras->reserves.count; i++) {
        if (grant->extras->reserves.items[i].resource == resource)
            return true;
    }
    return false;
}

int64_t grant_gpu_bytes(const struct grant *grant)
{
    int64_t bytes = 0;
    ARRAY_EACH (share, &grant->gpus)
        bytes += share->mem_bytes;
    return bytes;
}

uint64_t grant_gpu_mask(const struct grant *grant)
{
    uint64_t mask = 0;
    ARRAY_EACH (share, &grant->gpus)
        mask |= share->index < DEMAND_MOST_PINNED ? UINT64_C(1) << share->index : 0;
    return mask;
}

struct grant grant_copy(const struct grant *grant)
{
    struct grant copy = {grant->amount, grant->machine, .traits = grant->traits,
                         .started_at_ms = grant->started_at_ms, .binds = grant->binds};
    ARRAY_EACH (cpu, &grant->cpus)
        ARRAY_PUSH(&copy.cpus, *cpu);
    ARRAY_EACH (gpu, &grant->gpus)
        ARRAY_PUSH(&copy.gpus, *gpu);
    if (!grant->extras)
        return copy;
    copy.extras = MEMORY_NEW(struct extras);
    copy.extras->numa_policy = grant->extras->numa_policy;
    copy.extras->roams = grant->extras->roams;
    ARRAY_EACH (reserve, &grant->extras->reserves)
        ARRAY_PUSH(&copy.extras->reserves, *reserve);
    ARRAY_EACH (node, &grant->extras->nodes)
        ARRAY_PUSH(&copy.extras->nodes, *node);
    return copy;
}

void grant_free(struct grant *grant)
{
    ARRAY_FREE(&grant->cpus);
    ARRAY_FREE(&grant->gpus);
    if (!grant->extras)
        return;
    ARRAY_FREE(&grant->extras->reserves);
    ARRAY_FREE(&grant->extras->nodes);
    free(grant->extras);
    grant->extras = NULL;
}

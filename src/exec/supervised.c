#include "exec/supervised.h"

#include "exec/cgroup_limits.h"
#include "os/log.h"

void supervised_open_cpus(struct supervisor *supervisor)
{
    const struct outfit *outfit = supervisor->options.outfit;
    sched_getaffinity(0, sizeof(supervisor->all_cpus), supervisor->all_cpus.sets);
    supervisor->shared_cpus = supervisor->all_cpus;
    memset(&supervisor->guarded_cpus, 0xFF, sizeof(supervisor->guarded_cpus)); /* not yet told */
    struct error error;
    if (!resctrl_open(&supervisor->resctrl, outfit->execution->resctrl, outfit->name, &error) &&
        error.code == ERROR_FAILED)
        log_warning("resctrl is not used: %s", error.message);
}

struct cpu_mask supervised_cpus(const struct supervised *member)
{
    const struct supervisor *supervisor = member->supervisor;
    struct cpu_mask cpus;
    if (!member->bound)
        return supervisor->shared_cpus;
    CPU_AND_S(sizeof(cpus), cpus.sets, member->range.sets, supervisor->free_cpus.sets);
    CPU_OR_S(sizeof(cpus), cpus.sets, cpus.sets, member->held.sets);
    return cpus;
}

static struct cpu_mask held_cpus(const struct supervisor *supervisor, bool only_guarded)
{
    struct cpu_mask held = {0};
    MAP_EACH (entry, &supervisor->members) {
        const struct supervised *member = entry->value;
        if (member->exit && member->bound && (member->is_guarded || !only_guarded))
            CPU_OR_S(sizeof(held), held.sets, held.sets, member->held.sets);
    }
    CPU_AND_S(sizeof(held), held.sets, held.sets, supervisor->all_cpus.sets);
    return held;
}

static void share_caches(struct supervisor *supervisor)
{
    struct cpu_mask guarded = held_cpus(supervisor, true);
    struct error error;
    if (!CPU_EQUAL_S(sizeof(guarded), guarded.sets, supervisor->guarded_cpus.sets) &&
        !resctrl_divide(&supervisor->resctrl, &guarded, &supervisor->all_cpus, &error))
        log_warning("%s", error.message);
    supervisor->guarded_cpus = guarded;
}

static bool moves_about(const struct supervised *member)
{
    return member->exit && (!member->bound || member->roams);
}

void supervised_share_cpus(struct supervisor *supervisor)
{
    struct cpu_mask taken = held_cpus(supervisor, false);
    CPU_XOR_S(sizeof(taken), supervisor->free_cpus.sets, supervisor->all_cpus.sets, taken.sets);
    if (CPU_COUNT_S(sizeof(taken), supervisor->free_cpus.sets))
        supervisor->shared_cpus = supervisor->free_cpus;
    ARRAY(struct process_move) moves = {0};
    MAP_EACH (entry, &supervisor->members) {
        const struct supervised *member = entry->value;
        if (moves_about(member))
            ARRAY_PUSH(&moves, (struct process_move){member->shim, supervised_cpus(member)});
    }
    process_move_trees(moves.items, moves.count);
    ARRAY_FREE(&moves);
    MAP_EACH (entry,
              &supervisor->members) { /* a cpuset that is not yet made will follow its shim */
        const struct supervised *member = entry->value;
        struct cpu_mask cpus = supervised_cpus(member);
        if (moves_about(member))
            cgroup_set_cpus(&member->cgroup, &cpus);
    }
    share_caches(supervisor);
}

struct supervisor_tenants supervisor_tenants(const struct supervisor *supervisor)
{
    struct supervisor_tenants tenants = {0};
    MAP_EACH (entry, &supervisor->members) {
        const struct supervised *member = entry->value;
        bool is_out = swap_turn_is_out(member->wanted_turn) &&
                      member->report.swap_turn == member->wanted_turn;
        if (member->exit)
            ARRAY_PUSH(&tenants.all,
                       (struct supervisor_tenant){
                           member->report.id, member->shim, &member->cgroup, member->mem_bytes,
                           is_out ? (struct slice){0} : buffer_slice(&member->gpus)});
    }
    return tenants;
}

#include "agent/memory_guard.h"

#include <inttypes.h>

#include "agent/offload.h"
#include "base/units.h"
#include "exec/cgroup_limits.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "sense/probe.h"

enum {
    CALM_PERIOD_MS = 500,
    TIGHT_PERIOD_MS = 100,
    /* For a member's memory to come back. One that is stuck must not shield the next for ever. */
    HALT_PATIENCE_MS = 10000,
};

struct memory_guard {
    struct boundaries boundaries;
    struct supervisor *supervisor;
    void (*changed)(void *context, enum boundary boundary);
    void *context;
    struct ticker *ticker;
    enum boundary boundary;
    struct offload_slot shedding;
    struct member_id halted;
    int64_t halted_at_ms;
};

struct shedding {
    ARRAY(struct cgroup) cgroups;
};

/* As `maxmem` and `mem` have it, which is within the limits of the agent's cgroups. */
static bool measure(struct boundary_memory *memory)
{
    struct sysfs files = {""};
    struct sample sample = {0};
    probe_memory.look(NULL, &files, &sample);
    *memory = (struct boundary_memory){-1, -1};
    ARRAY_EACH (item, &sample.items) {
        if (strcmp(item->name, "maxmem") == 0)
            memory->total_bytes = (int64_t)item->value.number * UNITS_MIB;
        else if (strcmp(item->name, "mem") == 0)
            memory->free_bytes = (int64_t)item->value.number * UNITS_MIB;
    }
    sample_free(&sample);
    sysfs_free(&files);
    return memory->total_bytes > 0 && memory->free_bytes >= 0;
}

/* Without a cgroup, pages that a fork shares are counted for each process. */
static int64_t used_by(const struct supervisor_tenant *tenant, struct process_list *everyone)
{
    int64_t bytes = cgroup_memory_used(tenant->cgroup);
    if (bytes >= 0)
        return bytes;
    if (!everyone->all.count)
        *everyone = process_list_read();
    struct process_list below = process_descendants(everyone, tenant->shim);
    bytes = 0;
    ARRAY_EACH (process, &below.all)
        bytes += process_private_bytes(process->pid);
    ARRAY_FREE(&below.all);
    return bytes;
}

static void reclaim_all(void *argument)
{
    struct shedding *shedding = argument;
    ARRAY_EACH (cgroup, &shedding->cgroups) {
        cgroup_reclaim(cgroup);
        cgroup_free(cgroup);
    }
    ARRAY_FREE(&shedding->cgroups);
    free(shedding);
}

/* From the members that are over their reservations, and from nothing else on the host. */
static void shed(struct memory_guard *guard)
{
    struct supervisor_tenants tenants = supervisor_tenants(guard->supervisor);
    if (tenants.all.count && !guard->shedding.running) {
        struct shedding *shedding = MEMORY_NEW(struct shedding);
        ARRAY_EACH (tenant, &tenants.all) {
            if (cgroup_memory_used(tenant->cgroup) > tenant->mem_bytes)
                ARRAY_PUSH(&shedding->cgroups, cgroup_below(tenant->cgroup, "."));
        }
        offload_start(&guard->shedding, reclaim_all, shedding);
    }
    ARRAY_FREE(&tenants.all);
}

static void halt_one(struct memory_guard *guard, struct boundary_memory memory)
{
    if (supervisor_is_running(guard->supervisor, guard->halted) &&
        clock_steady_ms() - guard->halted_at_ms < HALT_PATIENCE_MS)
        return;
    struct supervisor_tenants tenants = supervisor_tenants(guard->supervisor);
    struct process_list everyone = {0};
    ARRAY(struct boundary_user) users = {0};
    ARRAY_EACH (tenant, &tenants.all) {
        bool is_dying = slice_equal(member_id_key(&tenant->id), member_id_key(&guard->halted));
        ARRAY_PUSH(&users, is_dying ? (struct boundary_user){0}
                                    : (struct boundary_user){tenant->mem_bytes,
                                                             used_by(tenant, &everyone)});
    }
    const struct boundary_user *victim =
        boundary_victim(&guard->boundaries, memory, users.items, users.count);
    if (victim && tenants.all.count) {
        guard->halted = tenants.all.items[victim - users.items].id;
        guard->halted_at_ms = clock_steady_ms();
        log_warning("killing rank %" PRId64 " of job %" PRId64 ", which uses %" PRId64
                    " MiB and reserved %" PRId64 " MiB, to save others' reservations",
                    guard->halted.rank, guard->halted.job, victim->used_bytes / UNITS_MIB,
                    victim->reserved_bytes / UNITS_MIB);
        supervisor_halt(guard->supervisor, guard->halted, 0);
    }
    ARRAY_FREE(&users);
    ARRAY_FREE(&everyone.all);
    ARRAY_FREE(&tenants.all);
}

static void cross(struct memory_guard *guard, enum boundary boundary, struct boundary_memory memory)
{
    bool is_worse = boundary > guard->boundary;
    log_line(is_worse ? "warning" : "info",
             "%" PRId64 " of %" PRId64 " MiB of memory is free; mem_boundary is now %s",
             memory.free_bytes / UNITS_MIB, memory.total_bytes / UNITS_MIB,
             boundary_name(boundary));
    guard->boundary = boundary;
    guard->changed(guard->context, boundary);
    if (is_worse && boundary >= BOUNDARY_SEVERE)
        shed(guard);
}

static void look(void *context)
{
    struct memory_guard *guard = context;
    struct boundary_memory memory;
    if (measure(&memory)) {
        enum boundary boundary = boundary_of(&guard->boundaries, memory, guard->boundary);
        if (boundary != guard->boundary)
            cross(guard, boundary, memory);
        if (boundary == BOUNDARY_HALT)
            halt_one(guard, memory);
    }
    ticker_once(guard->ticker,
                guard->boundary >= BOUNDARY_SEVERE ? TIGHT_PERIOD_MS : CALM_PERIOD_MS);
}

struct memory_guard *memory_guard_start(uv_loop_t *loop, const struct boundaries *boundaries,
                                        struct supervisor *supervisor,
                                        void (*changed)(void *context, enum boundary boundary),
                                        void *context)
{
    struct memory_guard *guard = MEMORY_NEW(struct memory_guard);
    *guard = (struct memory_guard){
        *boundaries,       supervisor, changed, context, ticker_create(loop, look, guard),
        .shedding = {loop}};
    look(guard);
    return guard;
}

void memory_guard_stop(struct memory_guard *guard)
{
    if (!guard)
        return;
    offload_abandon(&guard->shedding);
    ticker_destroy(guard->ticker);
    free(guard);
}

/* Turns what the scheduler has granted into the world's terms. */
#include "reading.h"

uint64_t units_of(const struct host *host, uint64_t threads, enum unit unit)
{
    uint64_t units = 0;
    for (; threads; threads &= threads - 1)
        units |= UINT64_C(1) << (__builtin_ctzll(threads) / host->threads_in[unit]);
    return units;
}

uint64_t threads_of(const struct host *host, uint64_t units, enum unit unit)
{
    int size = host->threads_in[unit];
    uint64_t threads = 0;
    for (; units; units &= units - 1)
        threads |= UINT64_MAX >> (64 - size) << (__builtin_ctzll(units) * size);
    return threads;
}

static void read_extras(struct seat *seat, const struct extras *extras)
{
    seat->is_memory_bound = extras->numa_policy == NUMA_STRICT_LOCAL;
    seat->roams = extras->roams;
    ARRAY_EACH (node, &extras->nodes) {
        seat->nodes |= BIT(host_node(node->number));
        seat->node_bytes[host_node(node->number)] += node->mem_bytes;
    }
    ARRAY_EACH (reserve, &extras->reserves) {
        for (enum stock stock = 0; stock < STOCK_COUNT; stock++)
            seat->stocks |= strcmp(reserve->name, fact_name(FACT_LICENCE + stock)) ? 0 : BIT(stock);
    }
}

struct seat seat_of(const struct world *world, const struct member *member)
{
    const struct grant *grant = &member->grant;
    const struct job *job = job_of(member->allocation);
    struct seat seat = {job, wants_of(world, job), grant->lot,
                        &world->hosts[grant->machine->name[1] - '0'], grant->amount};
    ARRAY_EACH (cpu, &grant->cpus)
        seat.threads |= UINT64_C(1) << host_thread(seat.host, cpu->index);
    ARRAY_EACH (share, &grant->gpus) {
        seat.gpus |= BIT(share->index);
        seat.gpu_milli = share->milli;
        seat.gpu_mem_bytes = share->mem_bytes;
    }
    if (grant->extras)
        read_extras(&seat, grant->extras);
    if (member->rank != MEMBER_NO_RANK) {
        seat.started_at_ms = world->stories[job->id].started_at_ms[member->rank];
        seat.is_running = job->state == JOB_RUNNING && !member->is_shed;
    }
    return seat;
}

static void add_members(struct scene *scene, const struct view *view, const member_array *members)
{
    ARRAY_EACH (member, members) {
        bool counts = reference_counts(view, *member) ||
                      (view->is_in_both_tenses && (*member)->grant.is_in[TENSE_PRESENT]);
        bool is_ghost = !counts && view->has_ghosts && (*member)->grant.is_in[TENSE_PLANNED];
        if (!counts && !is_ghost)
            continue;
        if (scene->count + MOST_MEMBERS == MOST_SEATS)
            abort();
        scene->seats[scene->count] = seat_of(scene->world, *member);
        scene->seats[scene->count++].is_ghost = is_ghost;
    }
}

void scene_fill(struct scene *scene, const struct world *world, const struct view *view)
{
    scene->world = world;
    scene->is_strict = false;
    scene->is_ever = !view;
    scene->count = 0;
    JOB_EACH (job, world) {
        if (view && job->allocation.board && job != view->absent) {
            add_members(scene, view, &job->allocation.members);
            add_members(scene, view, &job->allocation.holds);
        }
    }
}

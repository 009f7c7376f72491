/* "Hard needs" and "Inside a host". */
#include "reading.h"

#define COUNT(set) __builtin_popcountll(set)

const char *rule_of_host(const struct seat *seat, const struct part *part)
{
    const struct wants *wants = seat->wants;
    const struct host *host = seat->host;
    for (enum fact fact = 0; fact < FACT_COUNT; fact++) {
        if (wants->refused[fact] & BIT(host->facts[fact]) ||
            ((wants->same | wants->unique) >> fact & 1 && !host_domain(host, fact)))
            return fact_name(fact);
    }
    if (part->shunned & BIT(host->facts[FACT_NAME] - 1))
        return "its select";
    return wants->budget > 0 && !host->facts[FACT_PRICE] ? "a known price" : NULL;
}

static bool are_linked(const struct seat *seat, int a, int b)
{
    const struct wants *wants = seat->wants;
    const struct host *host = seat->host;
    int links = host_links(host, a, b);
    if (wants->is_over_pcie)
        return links || host_gpu_node(host, a) == host_gpu_node(host, b);
    return links && links >= wants->least_links && !(wants->refused_wirings & BIT(host->wiring));
}

/* Those that paths through `among` join to the first of `from`. */
unsigned rule_island(const struct seat *seat, unsigned from, unsigned among)
{
    unsigned island = from & -from;
    for (unsigned seen = 0; seen != island;) {
        int a = __builtin_ctz(island & ~seen);
        seen |= BIT(a);
        for (int b = 0; b < seat->host->gpus; b++)
            island |= among & BIT(b) && are_linked(seat, a, b) ? BIT(b) : 0;
    }
    return island;
}

static int domain_gpus(const struct scene *scene, const struct seat *seat, unsigned gpus)
{
    const struct world *world = scene->world;
    int domain = seat->host->facts[FACT_NVLINK_DOMAIN], count = 0;
    for (size_t i = 0; domain && i < world->host_count; i++) {
        bool is_known = !scene->is_strict || world->scheduler.fleet.machines.items[i]->boot_id;
        if (is_known && world->hosts[i].facts[FACT_NVLINK_DOMAIN] == domain)
            count += world->hosts[i].gpus;
    }
    return domain ? count : COUNT(rule_island(seat, gpus, ~0U));
}

const char *rule_of_gpus(const struct scene *scene, const struct seat *seat, unsigned gpus)
{
    const struct wants *wants = seat->wants;
    const struct host *host = seat->host;
    for (int a = 0; a < host->gpus; a++) {
        if (!(gpus & BIT(a)))
            continue;
        int watts = host_watts(host, a);
        if (wants->refused_models & BIT(host->models[a]))
            return "its type of GPU";
        if (wants->needs_large_gpus && host->gpu_mem_bytes < 80 * GIB)
            return "its size of GPU";
        if (wants->most_watts && (watts < 0 || watts * COUNT(gpus) > wants->most_watts))
            return "its power consumption";
        for (int b = 0; wants->is_fully_linked && b < a; b++) {
            if (gpus & BIT(b) && !are_linked(seat, a, b))
                return "a link between every two GPUs";
        }
    }
    if (wants->is_linked && rule_island(seat, gpus, gpus) != gpus)
        return "links that join its GPUs";
    if (wants->island_gpus && domain_gpus(scene, seat, gpus) < wants->island_gpus)
        return "a large enough domain of GPUs";
    return NULL;
}

enum unit rule_grain(const struct wants *wants, const struct part *part)
{
    enum unit grain = wants->whole > part->whole ? wants->whole : part->whole;
    return grain > part->unit ? grain : part->unit;
}

int rule_thread_count(const struct seat *seat, const struct part *part)
{
    const int *in = seat->host->threads_in;
    int grain = in[rule_grain(seat->wants, part)];
    int count = part->unit_count         ? part->unit_count * in[part->unit]
                : part->cpu_milli > 1000 ? (int)(part->cpu_milli / 1000)
                                         : 1;
    return (count + grain - 1) / grain * grain;
}

bool rule_must_bind(const struct wants *wants, const struct part *part)
{
    return part->cpu_milli >= 1000 || part->unit_count || wants->whole || wants->is_local ||
           wants->feels[NERVE_MEMORY] >= FEELS_MEDIUM || wants->feels[NERVE_L3] >= FEELS_MEDIUM ||
           wants->feels[NERVE_CLOCK] >= FEELS_MEDIUM;
}

bool rule_may_bind(const struct wants *wants, const struct part *part)
{
    return rule_must_bind(wants, part) || wants->is_placed || wants->slows_clock;
}

bool rule_roams(const struct wants *wants, const struct part *part)
{
    return rule_may_bind(wants, part) && part->cpu_milli < 1000 && !part->unit_count &&
           !wants->whole;
}

static int gpu_count(const struct part *part)
{
    return part->gpu_milli >= 1000 ? (int)(part->gpu_milli / 1000)
                                   : part->gpu_milli || part->gpu_mem_bytes;
}

static unsigned nodes_of_gpus(const struct host *host, unsigned gpus)
{
    unsigned nodes = 0;
    for (; gpus; gpus &= gpus - 1)
        nodes |= BIT(host_gpu_node(host, __builtin_ctz(gpus)));
    return nodes;
}

bool rule_mixes_limits(const struct host *host, unsigned gpus)
{
    bool does = false;
    for (int gpu = 0; (host->power_cap_w || host->rack_power_cap_w) && gpu < host->gpus; gpu++)
        does |= gpus & BIT(gpu) && host->models[gpu] != host->models[__builtin_ctz(gpus)];
    return does;
}

/* A start may have been decided while a GPU was broken or drained that no longer is. */
int rule_most_nodes(const struct scene *scene, const struct seat *seat, const struct part *part)
{
    const struct host *host = seat->host;
    int all = host_units(host, UNIT_NODE), fewest = gpu_count(part) ? all : 1;
    unsigned own = BIT(seat->lot->end_gpu) - BIT(seat->lot->first_gpu);
    own &= scene->is_strict ? ~0U : ~(host->ever_broken | host->ever_drained);
    if (seat->wants->most_nodes)
        return seat->wants->most_nodes;
    for (unsigned gpus = own; gpus && fewest > 1; gpus = (gpus - 1) & own) {
        if (COUNT(gpus) == gpu_count(part) && COUNT(nodes_of_gpus(host, gpus)) < fewest &&
            !rule_of_gpus(scene, seat, gpus) &&
            (scene->is_strict || !rule_mixes_limits(host, gpus)))
            fewest = COUNT(nodes_of_gpus(host, gpus));
    }
    while (fewest * host->threads_in[UNIT_NODE] < rule_thread_count(seat, part) ||
           fewest * (host->mem_bytes / all) < part->mem_bytes)
        fewest++;
    return fewest;
}

static const char *rule_of_threads(const struct seat *seat, const struct part *part)
{
    const struct host *host = seat->host;
    int64_t charge = seat->amount.of[ASSET_CPU];
    enum unit grain = rule_grain(seat->wants, part);
    if (!seat->threads) {
        bool is_charged = charge == (part->cpu_milli ? part->cpu_milli : 1000);
        return is_charged && !rule_must_bind(seat->wants, part) ? NULL : "CPUs of its own";
    }
    if (!rule_may_bind(seat->wants, part))
        return "the freedom of all CPUs";
    if (seat->roams != rule_roams(seat->wants, part))
        return "the right to roam that goes with naming no CPUs";
    if (COUNT(seat->threads) != rule_thread_count(seat, part) ||
        charge != INT64_C(1000) * COUNT(seat->threads))
        return "its number of CPUs";
    if (threads_of(host, units_of(host, seat->threads, grain), grain) != seat->threads)
        return "whole cores, caches, nodes or packages";
    if (part->most_within && COUNT(units_of(host, seat->threads, part->within)) > part->most_within)
        return "CPUs that lie together";
    return NULL;
}

static const char *rule_of_memory(const struct scene *scene, const struct seat *seat,
                                  const struct part *part)
{
    const struct host *host = seat->host;
    uint64_t near = units_of(host, seat->threads, UNIT_NODE);
    int64_t bytes = 0;
    for (int node = 0; node < MOST_NODES; node++)
        bytes += seat->node_bytes[node];
    if (seat->is_memory_bound != (seat->wants->is_local || part->binds_memory))
        return "its policy for memory";
    if (!seat->is_memory_bound)
        return NULL;
    if (!seat->nodes || bytes != part->mem_bytes)
        return "its memory, on named nodes";
    if (part->binds_memory)
        return seat->nodes & ~near ? "memory beside its CPUs" : NULL;
    int count = COUNT(near | seat->nodes | nodes_of_gpus(host, seat->gpus));
    return count > 1 && count > rule_most_nodes(scene, seat, part) ? "few enough NUMA nodes" : NULL;
}

const char *rule_of_member(const struct scene *scene, const struct seat *seat,
                           const struct part *part)
{
    if (seat->amount.of[ASSET_MEM] != part->mem_bytes || COUNT(seat->gpus) != gpu_count(part) ||
        (part->gpu_mem_bytes ? seat->gpu_mem_bytes != part->gpu_mem_bytes
                             : seat->amount.of[ASSET_GPU] != part->gpu_milli))
        return "its amounts";
    const char *fault = rule_of_host(seat, part);
    fault = fault || !seat->gpus ? fault : rule_of_gpus(scene, seat, seat->gpus);
    fault = fault ? fault : rule_of_threads(seat, part);
    return fault ? fault : rule_of_memory(scene, seat, part);
}

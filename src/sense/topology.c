#include "sense/topology.h"

/* The node that holds a thread's ordinary memory. Others beside it are HBM, CXL or a GPU's. */
static uint32_t numa_node_of(hwloc_obj_t object)
{
    while (object && !object->memory_first_child)
        object = object->parent;
    while (object && object->type != HWLOC_OBJ_NUMANODE)
        object = object->memory_first_child;
    return object ? object->os_index : 0;
}

/* The most objects of one type inside any object of another, which differ on hybrid processors. */
static double most_inside(hwloc_topology_t machine, hwloc_obj_type_t inner, hwloc_obj_type_t outer)
{
    int most = 0;
    for (hwloc_obj_t each = NULL; (each = hwloc_get_next_obj_by_type(machine, outer, each));) {
        int count = hwloc_get_nbobjs_inside_cpuset_by_type(machine, each->cpuset, inner);
        most = count > most ? count : most;
    }
    return most > 0 ? (double)most : NAN;
}

static double first_cache_size(hwloc_topology_t machine, hwloc_obj_type_t type)
{
    hwloc_obj_t cache = hwloc_get_obj_by_type(machine, type, 0);
    return cache && cache->attr->cache.size ? (double)cache->attr->cache.size : NAN;
}

static double l3_size_in_package(hwloc_topology_t machine)
{
    hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
    double size = 0;
    for (hwloc_obj_t cache = NULL;
         (cache = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_L3CACHE, cache));) {
        if (!package || hwloc_bitmap_intersects(cache->cpuset, package->cpuset))
            size += (double)cache->attr->cache.size;
    }
    return size > 0 ? size : NAN;
}

void topology_describe(struct topology *topology, hwloc_topology_t machine,
                       hwloc_const_cpuset_t usable)
{
    hwloc_bitmap_t nodes = hwloc_bitmap_alloc();
    for (hwloc_obj_t pu = NULL; (pu = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, pu));) {
        struct sensors_cpu cpu = {pu->os_index, numa_node_of(pu)};
        hwloc_bitmap_set(nodes, cpu.numa_node);
        if (hwloc_bitmap_isset(usable, cpu.index))
            ARRAY_PUSH(&topology->cpus, cpu);
    }
    struct sample *sample = &topology->sample;
    double threads = most_inside(machine, HWLOC_OBJ_PU, HWLOC_OBJ_CORE);
    sample_number(sample, "ncpus", (double)topology->cpus.count);
    sample_number(sample, "nprocs", most_inside(machine, HWLOC_OBJ_PACKAGE, HWLOC_OBJ_MACHINE));
    sample_number(sample, "ncores", most_inside(machine, HWLOC_OBJ_CORE, HWLOC_OBJ_PACKAGE));
    sample_number(sample, "nthreads", threads);
    sample_number(sample, "threads_per_core", threads);
    sample_number(sample, "numa_nodes", hwloc_bitmap_weight(nodes));
    sample_number(sample, "l1d_cache", first_cache_size(machine, HWLOC_OBJ_L1CACHE) / 0x1p10);
    sample_number(sample, "l2_cache", first_cache_size(machine, HWLOC_OBJ_L2CACHE) / 0x1p10);
    sample_number(sample, "l3_cache", l3_size_in_package(machine) / 0x1p20);
    hwloc_bitmap_free(nodes);
}

bool topology_read(struct topology *topology, struct error *error)
{
    hwloc_topology_t machine;
    if (hwloc_topology_init(&machine) != 0)
        return error_system(error, "cannot start hwloc");
    /* The x86 component adds little on Linux, and moves this thread to every processor in turn. */
    hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_cpuset_t usable = hwloc_bitmap_alloc();
    bool ok = hwloc_topology_load(machine) == 0 &&
              hwloc_get_cpubind(machine, usable, HWLOC_CPUBIND_THREAD) == 0;
    if (ok)
        topology_describe(topology, machine, usable);
    else
        error_system(error, "hwloc cannot read this machine's processors");
    hwloc_bitmap_free(usable);
    hwloc_topology_destroy(machine);
    return ok;
}

void topology_free(struct topology *topology)
{
    ARRAY_FREE(&topology->cpus);
    sample_free(&topology->sample);
}

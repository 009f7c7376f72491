#include "sample_text.h"

#include "sense/topology.h"

/* `cpus` is the list of usable threads, each as INDEX/NODE. */
static void check(const char *description, const char *usable_list, const char *values,
                  const char *cpus)
{
    hwloc_topology_t machine;
    assert_int_equal(hwloc_topology_init(&machine), 0);
    assert_int_equal(hwloc_topology_set_synthetic(machine, description), 0);
    assert_int_equal(hwloc_topology_load(machine), 0);
    hwloc_bitmap_t usable = hwloc_bitmap_alloc();
    assert_int_equal(hwloc_bitmap_list_sscanf(usable, usable_list), 0);

    struct topology topology = {0};
    topology_describe(&topology, machine, usable);
    assert_sample(&topology.sample, values);
    struct buffer seen = {0};
    ARRAY_EACH (cpu, &topology.cpus)
        buffer_printf(&seen, "%s%u/%u", seen.size ? " " : "", cpu->index, cpu->numa_node);
    assert_string_equal(buffer_text(&seen), cpus);

    buffer_free(&seen);
    topology_free(&topology);
    hwloc_bitmap_free(usable);
    hwloc_topology_destroy(machine);
}

UNIT_TEST(the_threads_of_a_core_are_neighbours)
{
    check("package:2 [numa] l3:2(size=33554432) l2:1(size=524288) l1d:1(size=32768) core:1 "
          "pu:2(indexes=0,4,1,5,2,6,3,7)",
          "0-",
          "ncpus=8 nprocs=2 ncores=2 nthreads=2 threads_per_core=2 numa_nodes=2 l1d_cache=32 "
          "l2_cache=512 l3_cache=64",
          "0/0 4/0 1/0 5/0 2/1 6/1 3/1 7/1");
}

UNIT_TEST(affinity_narrows_the_cpus_but_not_the_hardware)
{
    check("package:2 [numa] core:4 pu:2", "2,9-10", "ncpus=3 nprocs=2 ncores=4 nthreads=2",
          "2/0 9/1 10/1");
}

UNIT_TEST(memory_without_processors_is_no_numa_node)
{
    check("package:2 [numa] [numa] core:1 pu:1", "0-", "numa_nodes=2", "0/0 1/2");
}

UNIT_TEST(what_a_virtual_machine_hides_is_unknown)
{
    check("pu:2", "0-", "ncpus=2 nprocs=- ncores=- nthreads=- numa_nodes=1 l3_cache=-", "0/0 1/0");
}

static void assert_places(const layout_cpu_array *cpus, const char *expected)
{
    struct buffer seen = {0};
    ARRAY_EACH (cpu, cpus)
        buffer_printf(&seen, "%s%u/%u/%u/%u/%u", seen.size ? " " : "", cpu->index, cpu->numa_node,
                      cpu->core, cpu->l3, cpu->package);
    assert_string_equal(buffer_text(&seen), expected);
    buffer_free(&seen);
}

UNIT_TEST(a_node_without_memory_joins_its_neighbour)
{
    hwloc_topology_t machine;
    assert_int_equal(hwloc_topology_init(&machine), 0);
    assert_int_equal(
        hwloc_topology_set_synthetic(machine, "package:1 l3:4 [numa(indexes=0,2,1,3)] core:1 pu:1"),
        0);
    assert_int_equal(hwloc_topology_load(machine), 0);
    for (unsigned node = 0; node < 4; node++)
        hwloc_get_numanode_obj_by_os_index(machine, node)->attr->numanode.local_memory =
            node % 2 ? 0 : 4096;
    struct topology topology = {0};
    topology_describe(&topology, machine, hwloc_topology_get_topology_cpuset(machine));
    assert_sample(&topology.sample, "numa_nodes=2");
    assert_places(&topology.cpus, "0/0/0/0/0 2/0/2/2/0 1/2/1/1/0 3/2/3/3/0");
    topology_free(&topology);
    hwloc_topology_destroy(machine);
}

UNIT_TEST(a_registration_carries_places_unless_its_agent_is_older)
{
    struct buffer map = {0};
    layout_encode_cpus(msgpack_begin_map(&map),
                       (struct layout_cpu[]){{4, 1, 2, 3, 5}, {6, 1, 2, 3, 5}, {99}}, 3);
    layout_cpu_array cpus = layout_decode_cpus(buffer_slice(&map), 98);
    assert_places(&cpus, "4/1/2/3/5 6/1/2/3/5");
    ARRAY_FREE(&cpus);

    struct buffer older = {0};
    buffer_append_slice(msgpack_field(msgpack_begin_map(&older), "cpus"),
                        msgpack_get(buffer_slice(&map), "cpus"));
    cpus = layout_decode_cpus(buffer_slice(&older), 98);
    assert_places(&cpus, "4/1/4/1/1 6/1/6/1/1");
    ARRAY_FREE(&cpus);
    buffer_free(&older);
    buffer_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_threads_of_a_core_are_neighbours),
        cmocka_unit_test(affinity_narrows_the_cpus_but_not_the_hardware),
        cmocka_unit_test(memory_without_processors_is_no_numa_node),
        cmocka_unit_test(what_a_virtual_machine_hides_is_unknown),
        cmocka_unit_test(a_node_without_memory_joins_its_neighbour),
        cmocka_unit_test(a_registration_carries_places_unless_its_agent_is_older),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

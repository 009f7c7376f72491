/* Hosts' layout, as hwloc's XML, nvidia-smi's table and Slurm's topology.conf give it. */
#include "../memory_files.h"
#include "unit.h"

#include "base/text.h"
#include "config/change.h"
#include "os/file.h"

#define MACHINE "hosts: {n: {topology: other}}"
#define TABLE "hosts: {n: {gpu_topology: other}}"
#define NETWORK "topology_files: other"

#define HEADER "     GPU0 GPU1 NIC0 NIC1 CPU Affinity NUMA Affinity GPU NUMA ID\n"
#define ROW_0 "GPU0  X   NV4  PXB  NODE 0-1,4-5      0             N/A\n"
#define ROW_1 "GPU1 NV4   X   SYS  SYS  2-3,6-7      1             N/A\n"
#define LEGEND                                                                                     \
    "NIC0 PXB SYS X NODE\n\nLegend:\n  X = Self\n\nNIC Legend:\n  NIC0: ib0\n  NIC1: ib1\n"
#define TWO_GPUS HEADER ROW_0 ROW_1 LEGEND

static struct config *read_good(const char *text, const char *other)
{
    struct error error;
    struct config *config =
        memory_files_config(slice_of(text), slice_of(other), CONFIG_SCENARIO, &error);
    if (!config)
        fail_msg("%s", error.message);
    return config;
}

static void assert_refused(const char *text, const char *other, const char *reason)
{
    struct error error;
    if (memory_files_config(slice_of(text), slice_of(other), CONFIG_SCENARIO, &error))
        fail_msg("accepted: %s %s", text, other);
    assert_int_equal(error.code, ERROR_INVALID);
    assert_contains(error.message, reason);
}

static void put_values(struct buffer *out, const struct config *config, struct entity entity,
                       const char *names)
{
    const char *separator = out->size ? "; " : "";
    for (struct slice rest = slice_of(names); rest.size; separator = "|") {
        struct value value = ontology_get(config->ontology, entity,
                                          schema_find(config->schema, slice_cut(&rest, ' ')));
        if (value.type == VALUE_NUMERIC)
            buffer_printf(out, "%s%g", separator, value.number);
        else
            buffer_printf(out, "%s%s", separator, value.type == VALUE_STRING ? value.string : "-");
    }
}

/* Compares those values of each entity of a kind. */
static void check(const char *text, const char *other, enum entity_kind kind, const char *names,
                  const char *expected)
{
    struct config *config = read_good(text, other);
    struct buffer seen = {0};
    for (uint32_t row = 0; row < ontology_count(config->ontology, kind); row++)
        put_values(&seen, config, (struct entity){kind, row}, names);
    assert_string_equal(buffer_text(&seen), expected);
    buffer_free(&seen);
    config_destroy(config);
}

/* Each thread of the first host, as INDEX/NODE/CORE/L3/PACKAGE. */
static void check_threads(const char *text, const char *other, struct blueprint_counts counts,
                          const char *expected)
{
    struct config *config = read_good(text, other);
    layout_cpu_array cpus = {0};
    blueprint_list_cpus(config_blueprint_of(config, (struct entity){ENTITY_HOST, 0}), counts,
                        &cpus);
    struct buffer seen = {0};
    ARRAY_EACH (cpu, &cpus)
        buffer_printf(&seen, "%s%u/%u/%u/%u/%u", seen.size ? " " : "", cpu->index, cpu->numa_node,
                      cpu->core, cpu->l3, cpu->package);
    assert_string_equal(buffer_text(&seen), expected);
    buffer_free(&seen);
    ARRAY_FREE(&cpus);
    config_destroy(config);
}

/* A fixture with each `old` replaced. It lasts until the next call. */
static const char *fixture(const char *name, const char *old, const char *new)
{
    static struct buffer result;
    struct buffer text = {0};
    char *path = text_format("fixtures/topology/%s.xml", name);
    assert_true(file_read(path, 1 << 20, &text, &(struct error){0}));
    const char *rest = buffer_text(&text);
    assert_true(!old || strstr(rest, old));
    result.size = 0;
    for (const char *found; old && (found = strstr(rest, old)); rest = found + strlen(old))
        buffer_printf(&result, "%.*s%s", (int)(found - rest), rest, new);
    buffer_append_text(&result, rest);
    buffer_free(&text);
    free(path);
    return buffer_text(&result);
}

UNIT_TEST(xml_gives_processors_and_memory)
{
    const char *xml = fixture("nvswitch", NULL, NULL);
    check(MACHINE, xml, ENTITY_HOST, "ncpus numa_nodes threads_per_core maxmem l3_cache arch model",
          "4|2|2|16384|32|x86_64|Example_9000");
    check_threads(MACHINE, xml, (struct blueprint_counts){4, 2, 2},
                  "0/0/0/0/0 2/0/0/0/0 1/8/1/1/1 3/8/1/1/1");
}

UNIT_TEST(xml_gives_each_gpu_once_with_its_links_and_active_adapters)
{
    check(MACHINE, fixture("nvswitch", NULL, NULL), ENTITY_DEVICE,
          "device_numa_node gpu_mem_total gpu_links gpu_link_bandwidth gpu_nics",
          "0|40960|X NV12 NV6 SYS|25|mlx5_0; 0|40960|NV12 X NV6 SYS|25|mlx5_0; "
          "8|-|NV6 NV6 X PHB|25|mlx5_2; 8|-|SYS SYS PHB X|-|mlx5_2");
    check(MACHINE, fixture("nvswitch", "A100", "B200"), ENTITY_DEVICE, "gpu_links",
          "X NV6 NV3 SYS; NV6 X NV3 SYS; NV3 NV3 X PHB; SYS SYS PHB X");
}

UNIT_TEST(format_3_and_infinity_fabric)
{
    const char *xml = fixture("format3", NULL, NULL);
    check(MACHINE, xml, ENTITY_HOST, "arch gpu_vendor gpu_link_bandwidth", "aarch64|AMD|50");
    check(MACHINE, xml, ENTITY_DEVICE, "gpu_pci_bus_id gpu_links gpu_nics",
          "00000000:11:00.0|X XGMI4 XGMI1|cxi0; 00000000:12:00.0|XGMI4 X PHB|cxi0; "
          "00000000:10:00.0|XGMI1 PHB X|cxi0");
}

UNIT_TEST(without_a_gpu_library_3d_controllers_count)
{
    const char *xml =
        "<topology version='2.0'><object type='Machine' cpuset='0x1' "
        "complete_cpuset='0x1' nodeset='0x1' complete_nodeset='0x1'>"
        "<object type='NUMANode' os_index='0' cpuset='0x1' complete_cpuset='0x1' "
        "nodeset='0x1' complete_nodeset='0x1'/>"
        "<object type='PU' os_index='0' cpuset='0x1' complete_cpuset='0x1' "
        "nodeset='0x1' complete_nodeset='0x1'/>"
        "<object type='PCIDev' pci_busid='0000:01:00.0' "
        "pci_type='0302 [10de:2330] [0000:0000] a1'>"
        "<info name='PCIDevice' value='GH100 [H100 SXM5]'/></object></object></topology>";
    check(MACHINE, xml, ENTITY_HOST, "ngpus gpu_model", "1|GH100 [H100 SXM5]");
}

UNIT_TEST(xml_may_have_been_through_an_editor)
{
    static const char *const edits[][2] = {
        {"\n", "\r\n"}, {"\"", "'"}, {" type=", "\n\ttype = "}, {"<info", "<!-- <a> --><info"}};
    for (size_t i = 0; i < COUNT_OF(edits); i++)
        check(MACHINE, fixture("nvswitch", edits[i][0], edits[i][1]), ENTITY_HOST,
              "ncpus ngpus gpu_link_bandwidth", "4|4|25");
}

UNIT_TEST(bad_xml_is_refused_and_does_no_harm)
{
    static const char *const edits[][3] = {
        {"</topology>", "", "is cut short"},
        {"\"2.0\"", "\"4.0\"", "formats 1 to 3"},
        {".dtd\">", ".dtd\" [<!ENTITY a SYSTEM \"other\">]>", "line 2: hwloc's XML declares no"},
        {"<topology", "<html", "one <topology> element"},
        {"type=\"Core\"", "type=\"Kernel\"", "hwloc refuses it (unrecognized object type"},
        {"\"PU\" os_index=\"1\"", "\"PU\" os_index=\"4000000000\"", "write it again"},
        {" complete_cpuset=", " other=", "write it again"},
    };
    for (size_t i = 0; i < COUNT_OF(edits); i++)
        assert_refused(MACHINE, fixture("nvswitch", edits[i][0], edits[i][1]), edits[i][2]);
    assert_refused(MACHINE, TWO_GPUS, "tutti.yaml:1:23: topology: etc/other: this is not XML");
}

UNIT_TEST(keys_override_a_file_or_must_agree)
{
    const char *xml = fixture("nvswitch", NULL, NULL);
    const char *more = "hosts: {n: {topology: other, cpus: 6, mem: 1GiB, gpus: 4, gpu_model: H100,"
                       " gpu_mem: 1GiB, numa_nodes: 2, values: {arch: arm}}}";
    check(more, xml, ENTITY_HOST, "ncpus mem gpu_model gpu_mem_free arch", "6|1024|H100|1024|arm");
    check_threads(more, xml, (struct blueprint_counts){4, 2, 1},
                  "0/0/0/0/0 2/0/1/0/0 1/8/2/1/1 3/8/3/1/1");
    check_threads(more, xml, (struct blueprint_counts){2, 2, 1}, "0/0/0/0/0 1/8/1/8/8");
    check("hosts: {'n[1-2]': {cpus: 9, gpus: 1}, n2: {topology: other}}", xml, ENTITY_HOST,
          "ncpus ngpus", "9|1; 4|4");
    assert_refused("hosts:\n  n: {topology: other,\n    gpus: 8}", xml,
                   ":3:11: hosts: n has 'gpus: 8', but etc/other lists 4");
    assert_refused("hosts: {n: {topology: other, numa_nodes: 4}}", xml, "'numa_nodes: 4', but");
    assert_refused("hosts: {n: {gpu_topology: other, numa_nodes: 1}}", TWO_GPUS, "up to node 1");
}

UNIT_TEST(hosts_share_a_file_and_its_text)
{
    struct config *config =
        read_good("hosts: {a: {gpu_topology: other}, b: {gpu_topology: other}}", TWO_GPUS);
    resource_id links = schema_builtin(config->schema, "gpu_links");
    assert_int_equal(config->blueprints.count, 1);
    assert_ptr_equal(
        ontology_get(config->ontology, (struct entity){ENTITY_DEVICE, 1}, links).string,
        ontology_get(config->ontology, (struct entity){ENTITY_DEVICE, 3}, links).string);
    config_destroy(config);
}

UNIT_TEST(a_table_reads_the_same_however_it_was_saved)
{
    static const char *const tables[] = {
        TWO_GPUS,
        "\xEF\xBB\xBF$ nvidia-smi topo -m\r\n\t\033[4mGPU0\tGPU1\tib0\tib1\tCPU Affinity\033[0m\r\n"
        "GPU0\t X \tNV4\tPXB\tNODE\t0-1,4-5\r\nGPU1\tNV4\t X \tSOC\tQPI\t2-3,6-7\r\n",
        "```\n[4mgpu0\u00A0gpu1 ib0 ib1 cpu affinity numa affinity[0m\n"
        "| gpu0 | x | nv4 | pxb | node | 0-1,4-5 | N/A |\n| gpu1 | nv4 | x | sys | sys | 2-3,6-7 |",
    };
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        check(TABLE, tables[i], ENTITY_DEVICE,
              "gpu_links gpu_nics device_numa_node ncpus numa_nodes",
              "X NV4|ib0|0|8|2; NV4 X|ib0,ib1|1|8|2");
}

UNIT_TEST(a_table_gives_threads_only_if_it_covers_them)
{
    check_threads(
        TABLE, TWO_GPUS, (struct blueprint_counts){8, 2, 2},
        "0/0/0/0/0 4/0/0/0/0 1/0/1/0/0 5/0/1/0/0 2/1/2/1/1 6/1/2/1/1 3/1/3/1/1 7/1/3/1/1");
    check(TABLE, "GPU0 CPU Affinity NUMA Affinity\nGPU0 X 48-63 3", ENTITY_DEVICE,
          "device_numa_node ncpus numa_nodes", "3|-|4");
    check("hosts: {n: {gpu_topology: other, numa_nodes: 2}}", "GPU0 GPU1\nGPU0 X SYS\nGPU1 SYS X",
          ENTITY_DEVICE, "device_numa_node", "0; 1");
}

UNIT_TEST(a_bad_table_is_refused_at_its_line)
{
    static const char *const cases[][2] = {
        {"NVIDIA-SMI has failed", "other:1:1: there is no table"},
        {"<topology/>", "name it with 'topology'"},
        {ROW_0 ROW_1, "the header is missing"},
        {HEADER ROW_0, "GPU1 has no row"},
        {HEADER ROW_0 "GPU1 NV4 X", "other:3:10: GPU1's row ends after 2 of 4"},
        {HEADER ROW_0 "GPU1 NV2 X SYS SYS", "other:3:6: GPU1's link to GPU0 is not the same"},
        {HEADER ROW_0 "GPU1 X SYS SYS", "X in its own column"},
        {HEADER "GPU0 X NV0", "'NV0' is not a link"},
        {HEADER ROW_0 "GPU1 NV4 X SYS SYS 9-1", "other:3:1: '9-1' is not a CPU affinity"},
        {TWO_GPUS TWO_GPUS, "keep one host's table"},
        {"GPU0 GPU2", "GPU2 is out of turn"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(TABLE, cases[i][0], cases[i][1]);
}

UNIT_TEST(without_a_file_whole_cores_are_dealt_to_nodes)
{
    check_threads("hosts: {n: {cpus: 6}}", NULL, (struct blueprint_counts){6, 2, 2},
                  "0/0/0/0/0 1/0/0/0/0 2/0/1/0/0 3/0/1/0/0 4/1/2/1/1 5/1/2/1/1");
}

UNIT_TEST(switches_are_racks_blocks_and_zones)
{
    check(NETWORK,
          "BlockName=nvl Nodes=c\r\nBlockSizes=1,2\n"
          "switchname = s1 NODES=\"a[1-2]\" LinkSpeed=9 # Nodes=not\n"
          "SwitchName=s2 \\\n  Nodes=a2,b,\\\n  c\nSwitchName=idle\u00A0Nodes=\n"
          "SwitchName=mid Switches=s[1-2]\nSwitchName=also Switches=s[1-2]\n"
          "SwitchName=top Switches=mid,also\nSwitchName=root Switches=top\nSwitchName=s3 Nodes=d",
          ENTITY_HOST, "hname rack block zone ncpus",
          "a1|s1|mid|top|-; a2|s1|mid|top|-; b|s2|mid|top|-; c|s2|nvl|top|-; d|s3|-|-|-");
}

UNIT_TEST(stated_values_win_and_a_stated_fleet_gains_no_host)
{
    const char *network = "SwitchName=s Nodes=n[1-9]";
    check(NETWORK
          "\nhosts: {'n[1-3]': {cpus: 1}, n1: {values: {rack: r}}, n2: {values: {rack: ~}}}",
          network, ENTITY_HOST, "rack", "r; -; s");
    struct config *config = read_good(NETWORK "\nhosts: {m: {cpus: 1}}", network);
    assert_contains(config->warnings.items[0], "names none of the hosts");
    config_destroy(config);
}

UNIT_TEST(an_edit_of_the_network_is_a_change_of_policy)
{
    struct config *first = read_good(NETWORK, "SwitchName=s Nodes=a");
    struct config *same = read_good(NETWORK, "# a comment\nSwitchName=s Nodes=a\n");
    struct config *other = read_good(NETWORK, "SwitchName=t Nodes=a");
    assert_false(config_changes_policy(&first->digests, &same->digests));
    assert_true(config_changes_policy(&first->digests, &other->digests));
    config_destroy(first);
    config_destroy(same);
    config_destroy(other);
}

UNIT_TEST(a_bad_network_is_refused_at_its_line)
{
    static const char *const cases[][2] = {
        {"# nothing", "has no SwitchName or BlockName"},
        {"SwitchName=a \\\n Node=n1", "other:2:2: unknown key 'Node'; did you mean 'Nodes'"},
        {"SwitchName=a\nNodes=n1", "other:2:1: Nodes must follow"},
        {"SwitchName=a Nodes=n1 n2", "other:1:23: expected KEY=VALUE"},
        {"SwitchName=a Nodes=n1 Nodes=n2", "twice"},
        {"SwitchName=a Nodes=n[1-", "is not closed"},
        {"SwitchName=a Nodes=n[1-99999999]", "limit of 16 million"},
        {"SwitchName=a Nodes=n Switches=b", "both Nodes and Switches"},
        {"SwitchName=a\nSwitchName=a", "other:2:1: a is also at etc/other:1"},
        {"SwitchName=a Switches=b", "there is no switch 'b'"},
        {"SwitchName=a Switches=b\nSwitchName=b Switches=a", "its own descendants"},
        {"BlockName=a Nodes=n\nBlockName=b Nodes=n", "other:2:13: n is also in a"},
        {"BlockName=a Switches=b", "Switches cannot be on this line"},
        {"RingName=r Nodes=n", "rings are not supported"},
        {"include other", "look for a circle"},
        {"\nInclude absent", "other:2:9: cannot read etc/absent"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(NETWORK, cases[i][0], cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(xml_gives_processors_and_memory),
        cmocka_unit_test(xml_gives_each_gpu_once_with_its_links_and_active_adapters),
        cmocka_unit_test(format_3_and_infinity_fabric),
        cmocka_unit_test(without_a_gpu_library_3d_controllers_count),
        cmocka_unit_test(xml_may_have_been_through_an_editor),
        cmocka_unit_test(bad_xml_is_refused_and_does_no_harm),
        cmocka_unit_test(keys_override_a_file_or_must_agree),
        cmocka_unit_test(hosts_share_a_file_and_its_text),
        cmocka_unit_test(a_table_reads_the_same_however_it_was_saved),
        cmocka_unit_test(a_table_gives_threads_only_if_it_covers_them),
        cmocka_unit_test(a_bad_table_is_refused_at_its_line),
        cmocka_unit_test(without_a_file_whole_cores_are_dealt_to_nodes),
        cmocka_unit_test(switches_are_racks_blocks_and_zones),
        cmocka_unit_test(stated_values_win_and_a_stated_fleet_gains_no_host),
        cmocka_unit_test(an_edit_of_the_network_is_a_change_of_policy),
        cmocka_unit_test(a_bad_network_is_refused_at_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

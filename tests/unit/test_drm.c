/* AMD's and Intel's GPUs, on trees that imitate /sys and /dev. */
#include "sample_text.h"

#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/gpu_nodes.h"
#include "os/file.h"
#include "sense/probe.h"
#include "wire/msgpack_json.h"

#define DRM_TEST(name) cmocka_unit_test_setup_teardown(name, open_host, close_host)
#define PCI "/sys/bus/pci/devices/"
#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define TEXT(...) keep(host, text_format(__VA_ARGS__))

struct host {
    char root[32];
    struct arena arena;
    void *probe;
    struct sample sample;
    int64_t delay_ms;
    unsigned nodes; /* of the compute driver */
};

static char *keep(struct host *host, char *text)
{
    char *kept = arena_copy(&host->arena, slice_of(text));
    free(text);
    return kept;
}

static const char *prepare(struct host *host, const char *path)
{
    assert_true(file_make_folder(dirname(TEXT("%s%s", host->root, path)), &(struct error){0}));
    return TEXT("%s%s", host->root, path);
}

/* Fills a folder from "name=contents|...". */
static void put(struct host *host, const char *folder, const char *entries)
{
    for (struct slice rest = slice_of(entries); rest.size;) {
        struct slice contents = slice_cut(&rest, '|');
        struct slice name = slice_cut(&contents, '=');
        FILE *file = fopen(prepare(host, TEXT("%s/%.*s", folder, SLICE_ARGS(name))), "w");
        assert_non_null(file);
        fprintf(file, "%.*s\n", SLICE_ARGS(contents));
        fclose(file);
    }
}

static void link_to(struct host *host, const char *path, const char *target)
{
    assert_int_equal(symlink(TEXT("%s%s", host->root, target), prepare(host, path)), 0);
}

static int open_host(void **state)
{
    struct host *host = *state = memory_zeroed(1, sizeof(*host));
    snprintf(host->root, sizeof(host->root), "/tmp/tutti-drm-XXXXXX");
    assert_non_null(mkdtemp(host->root));
    host->probe = memory_zeroed(1, probe_drm.state_size);
    put(host, NODES, "0/properties=cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0");
    host->nodes = 1;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static int close_host(void **state)
{
    struct host *host = *state;
    int result = nftw(host->root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    probe_drm.close(host->probe);
    free(host->probe);
    sample_free(&host->sample);
    arena_free(&host->arena);
    free(host);
    return result;
}

/* Each is below two ports, which are nobody's unless a test says so. */
static void add_function(struct host *host, const char *address, const char *entries)
{
    const char *folder = TEXT("/sys/devices/%s-up/down/%s", address, address);
    put(host, folder, entries);
    link_to(host, TEXT(PCI "%s", address), folder);
}

static void bind_driver(struct host *host, const char *address, const char *driver)
{
    link_to(host, TEXT("/sys/bus/pci/drivers/%s/%s", driver, address), TEXT(PCI "%s", address));
    link_to(host, TEXT(PCI "%s/driver", address), TEXT("/sys/bus/pci/drivers/%s", driver));
}

static void add_render_node(struct host *host, const char *device, unsigned minor)
{
    put(host, device, TEXT("drm/renderD%u/dev=226:%u", minor, minor));
    link_to(host, TEXT("%s/drm/renderD%u/device", device, minor), device);
    link_to(host, TEXT("/sys/class/drm/renderD%u", minor), TEXT("%s/drm/renderD%u", device, minor));
    put(host, "/dev/dri", TEXT("renderD%u=", minor));
}

static void add_compute_node(struct host *host, const char *device, unsigned location,
                             unsigned minor)
{
    add_render_node(host, device, minor);
    put(host, NODES,
        TEXT("%u/properties=simd_count 480\nlocation_id %u\ndomain 0\ndrm_render_minor %u",
             host->nodes++, location, minor));
}

static void add_amd(struct host *host, unsigned bus, unsigned minor, const char *entries)
{
    const char *address = TEXT("0000:%02x:00.0", bus);
    add_function(host, address, "vendor=0x1002|device=0x74a1|revision=0x00|class=0x120000");
    put(host, TEXT(PCI "%s", address), TEXT("hwmon/hwmon3/name=amdgpu|%s", entries));
    add_compute_node(host, TEXT(PCI "%s", address), bus << 8, minor);
}

static void add_intel(struct host *host, const char *address, const char *driver, unsigned minor,
                      const char *entries)
{
    add_function(host, address, TEXT("vendor=0x8086|device=0xe20b|class=0x030000|%s", entries));
    bind_driver(host, address, driver);
    add_render_node(host, TEXT(PCI "%s", address), minor);
}

static void look(struct host *host, int64_t time_ms)
{
    struct sysfs files = {host->root};
    sample_free(&host->sample);
    host->sample.time_ms = time_ms;
    host->delay_ms = probe_drm.look(host->probe, &files, &host->sample);
    sysfs_free(&files);
}

static void assert_gpu(struct host *host, const char *part, const char *expected)
{
    struct sample own = {0};
    ARRAY_EACH (item, &host->sample.items) {
        if (strcmp(item->part, part) == 0)
            ARRAY_PUSH(&own.items, *item);
    }
    assert_sample(&own, expected);
    sample_free(&own);
}

/* One text of each GPU's, as "gpu0=TEXT ...". */
static void assert_each(struct host *host, const char *name, const char *expected)
{
    const char *seen = "";
    ARRAY_EACH (item, &host->sample.items) {
        if (strcmp(item->name, name) == 0)
            seen = TEXT("%s%s%s=%s", seen, *seen ? " " : "", item->part, item->value.string);
    }
    assert_string_equal(seen, expected);
}

static void an_amd_card_in_its_units(void **state)
{
    struct host *host = *state;
    add_amd(host, 0xc1, 128,
            "unique_id=0123456789abcdef|numa_node=1|mem_info_vram_total=8573157376|"
            "mem_info_vram_used=1073741824|gpu_busy_percent=4|mem_busy_percent=2|"
            "pcie_replay_count=3|current_link_speed=32.0 GT/s PCIe|current_link_width=16|"
            "ras/umc_err_count=ue: 0\nce: 5\nde: 0|ras/gfx_err_count=ue: 0\nce: 2");
    put(host, PCI "0000:c1:00.0/hwmon/hwmon3",
        "power1_input=141000000|power1_cap=750000000|temp2_input=47000|temp3_input=39000|"
        "freq1_input=2100000000|freq2_input=1300000000");
    add_amd(host, 0xd1, 129, "numa_node=-1|current_link_speed=Unknown|current_link_width=63");
    look(host, 1000);
    assert_gpu(host, "gpu0",
               "gpu_vendor=AMD gpu_uuid=0123456789abcdef gpu_pci_bus_id=0000:c1:00.0 "
               "device_numa_node=1 gpu_mem_total=8176 gpu_mem_used=1024 gpu_mem_free=7152 "
               "gpu_util=4 gpu_mem_util=2 gpu_power=141 gpu_power_limit=750 gpu_temperature=47 "
               "gpu_mem_temperature=39 gpu_sm_clock=2100 gpu_mem_clock=1300 gpu_pcie_generation=5 "
               "gpu_pcie_width=16 gpu_pcie_replays=3 gpu_ecc_corrected=7 gpu_ecc_uncorrected=0 "
               "gpu_healthy=true");
    assert_gpu(host, "gpu1",
               "gpu_vendor=AMD gpu_uuid=- device_numa_node=- gpu_mem_total=- gpu_mem_free=- "
               "gpu_util=- gpu_power=- gpu_temperature=- gpu_throttled=- gpu_pcie_generation=- "
               "gpu_pcie_width=- gpu_ecc_uncorrected=- gpu_healthy=true");
}

static void intels_power_and_use_come_from_totals(void **state)
{
    struct host *host = *state;
    add_intel(host, "0000:03:00.0", "xe", 129,
              "hwmon/hwmon2/name=xe|hwmon/hwmon2/power1_max=0|hwmon/hwmon2/power2_max=190000000|"
              "hwmon/hwmon2/energy2_input=5000000|hwmon/hwmon2/temp2_input=51000|"
              "tile0/physical_vram_size_bytes=0x300000000|tile0/gt0/freq0/act_freq=2850|"
              "tile0/gt0/freq0/throttle/reason_thermal=1|tile0/gt0/gtidle/idle_residency_ms=700|"
              "current_link_speed=2.5 GT/s PCIe|current_link_width=1|../vendor=0x8086|"
              "../../vendor=0x8086|../../current_link_speed=16.0 GT/s PCIe|"
              "../../current_link_width=8");
    add_intel(host, "0000:08:00.0", "i915", 128,
              "hwmon/hwmon4/name=i915_gt0|hwmon/hwmon4/energy1_input=1000000|"
              "hwmon/hwmon5/name=i915|hwmon/hwmon5/energy1_input=9000000|"
              "drm/card1/gt_act_freq_mhz=300|drm/card1/gt/gt0/rc6_residency_ms=0|"
              "drm/card1/gt/gt0/throttle_reason_thermal=0|drm/card1/gt/gt0/throttle_reason_pl1=1");
    look(host, 1000);
    assert_gpu(host, "gpu0",
               "gpu_vendor=Intel gpu_mem_total=12288 gpu_mem_used=- gpu_power=- gpu_util=- "
               "gpu_power_limit=190 gpu_temperature=51 gpu_sm_clock=2850 gpu_throttled=true "
               "gpu_pcie_generation=4 gpu_pcie_width=8");
    put(host, PCI "0000:03:00.0",
        "hwmon/hwmon2/energy2_input=306000000|tile0/gt0/gtidle/idle_residency_ms=1200");
    look(host, 3000);
    assert_gpu(host, "gpu0", "gpu_power=150.5 gpu_energy=306 gpu_util=75");
    assert_gpu(host, "gpu1",
               "gpu_energy=9 gpu_util=- gpu_mem_total=- gpu_sm_clock=300 gpu_throttled=false");
    put(host, PCI "0000:03:00.0", "hwmon/hwmon2/energy2_input=1000000");
    look(host, 4000);
    assert_gpu(host, "gpu0", "gpu_power=- gpu_util=100");
}

static void a_model_is_named_by_the_best_source(void **state)
{
    struct host *host = *state;
    put(host, "/usr/share",
        "libdrm/amdgpu.ids=# ids\n1.0.0\n744C,\tC8,\tBig\n744C,\tCC,\tSmall|"
        "misc/pci.ids=1001  Other\n\t7000  Wrong\n1002  AMD\n# note\n\t6000  A\n"
        "\t\t7000 0001  Board\n\t7000  Chip [Card]\n1003  Next\n\t74a1  Wrong");
    add_amd(host, 1, 128, "product_name=Own name|device=0x744c|revision=0xcc");
    add_amd(host, 2, 129, "product_name=|device=0x744c|revision=0xcc");
    add_amd(host, 3, 130, "device=0x7000");
    add_amd(host, 4, 131, "");
    look(host, 1000);
    assert_each(host, "gpu_model", "gpu0=Own name gpu1=Small gpu2=Chip [Card] gpu3=1002:74a1");
}

static void only_cards_that_can_compute_are_offered(void **state)
{
    struct host *host = *state;
    add_function(host, "0000:02:00.0", "vendor=0x1a03|class=0x030000");
    add_intel(host, "0000:00:02.0", "i915", 128, "");
    add_amd(host, 0x7a, 129, "class=0x030000|hwmon/hwmon3/in1_label=vddnb");
    add_function(host, "0000:05:00.0", "vendor=0x1002|class=0x030000"); /* no compute node */
    add_intel(host, "0000:09:00.1", "xe", 130, "physfn/vendor=0x8086");
    add_amd(host, 0x7b, 131, "");
    assert_int_equal(remove(prepare(host, "/dev/dri/renderD131")), 0); /* as in a container */
    look(host, 1000);
    assert_int_equal(host->sample.items.count, 0);
    assert_true(host->delay_ms > 1000);
    put(host, PCI "0000:00:02.0", "hwmon/hwmon0/name=i915"); /* a card, in a virtual machine */
    look(host, 2000);
    assert_each(host, "gpu_pci_bus_id", "gpu0=0000:00:02.0");
}

static void nvidia_has_the_host_even_before_its_driver_is_up(void **state)
{
    struct host *host = *state;
    add_amd(host, 3, 128, "");
    add_function(host, "0000:41:00.0", "vendor=0x10de|class=0x030200");
    look(host, 1000);
    assert_int_equal(host->delay_ms, PROBE_DONE);
    bind_driver(host, "0000:41:00.0", "nvidia");
    look(host, 1000);
    assert_int_equal(host->delay_ms, PROBE_DONE);
    assert_int_equal(host->sample.items.count, 0);
}

static void amd_comes_before_intel_and_a_lent_card(void **state)
{
    struct host *host = *state;
    add_function(host, "0000:41:00.0", "vendor=0x10de|class=0x030200");
    bind_driver(host, "0000:41:00.0", "vfio-pci");
    add_intel(host, "0000:01:00.0", "xe", 129, "");
    add_amd(host, 3, 128, "");
    look(host, 1000);
    assert_each(host, "gpu_vendor", "gpu0=AMD");
}

static void numbers_go_by_address_and_outlast_a_card(void **state)
{
    struct host *host = *state;
    add_amd(host, 0x83, 128, "");
    add_function(host, "0000:03:00.0", "vendor=0x1002|class=0x038000");
    look(host, 1000);
    assert_each(host, "gpu_pci_bus_id", "gpu1=0000:83:00.0");
    add_compute_node(host, PCI "0000:03:00.0", 0x300, 129);
    add_amd(host, 0x01, 130, "");
    assert_int_equal(remove(prepare(host, "/dev/dri/renderD128")), 0);
    look(host, 2000);
    assert_each(host, "gpu_pci_bus_id", "gpu1=0000:83:00.0 gpu0=0000:03:00.0 gpu2=0000:01:00.0");
    assert_each(host, "gpu_fault", "gpu1=its driver no longer offers it");
    assert_gpu(host, "gpu1", "gpu_healthy=false");
    put(host, "/dev/dri", "renderD128=");
    look(host, 3000);
    assert_gpu(host, "gpu1", "gpu_healthy=true gpu_fault=-");
}

static void an_uncorrectable_error_stands_through_a_reset(void **state)
{
    struct host *host = *state;
    add_amd(host, 3, 128, "ras/umc_err_count=ue: 2\nce: 0");
    add_amd(host, 4, 129, "power/runtime_status=error");
    look(host, 1000);
    put(host, PCI "0000:03:00.0", "ras/umc_err_count=Query currently inaccessible");
    look(host, 2000);
    assert_gpu(host, "gpu0", "gpu_ecc_uncorrected=2 gpu_healthy=false");
    assert_each(host, "gpu_fault",
                "gpu0=2 uncorrectable ECC errors gpu1=it failed to suspend or to resume");
}

static void an_idle_card_may_fall_asleep_and_is_not_woken(void **state)
{
    struct host *host = *state;
    const char *card = PCI "0000:03:00.0";
    add_amd(host, 3, 128,
            "power/control=auto|power/autosuspend_delay_ms=5000|power/runtime_status=active|"
            "gpu_busy_percent=90|hwmon/hwmon3/power1_cap=300000000|hwmon/hwmon3/temp1_input=60000|"
            "current_link_width=16|mem_info_vram_used=1048576");
    look(host, 1000);
    put(host, card, "gpu_busy_percent=0|hwmon/hwmon3/temp1_input=50000");
    look(host, 2000);
    put(host, card, "hwmon/hwmon3/temp1_input=40000");
    look(host, 8000);
    assert_gpu(host, "gpu0", "gpu_temperature=50");
    look(host, 9000);
    assert_gpu(host, "gpu0", "gpu_temperature=40");
    put(host, card, "power/runtime_status=suspended|ras/umc_err_count=ue: 1\nce: 0");
    look(host, 20000);
    assert_gpu(host, "gpu0",
               "gpu_temperature=- gpu_pcie_width=- gpu_ecc_uncorrected=- gpu_util=0 "
               "gpu_power_limit=300 gpu_mem_used=1 gpu_healthy=true");
    put(host, card, "power/runtime_status=active|power/control=on");
    look(host, 21000);
    put(host, card, "hwmon/hwmon3/temp1_input=30000");
    look(host, 22000);
    assert_gpu(host, "gpu0", "gpu_temperature=30");
}

static struct slice grant(struct host *host, const char *address)
{
    struct buffer packed = {0};
    const char *json = TEXT("[{\"pci\": \"%s\"}]", address);
    assert_true(msgpack_from_json(&packed, slice_of(json), &(struct error){0}));
    struct slice kept = {arena_copy(&host->arena, buffer_slice(&packed)), packed.size};
    buffer_free(&packed);
    return kept;
}

static void assert_numbers(struct host *host, const char *address, struct gpu_view view, int count,
                           const char *expected)
{
    struct buffer list = {0};
    assert_int_equal(gpu_nodes_number(host->root, grant(host, address), view, &list), count);
    assert_string_equal(buffer_text(&list), expected);
    buffer_free(&list);
}

static void assert_nodes(struct host *host, const char *address, const char *expected)
{
    struct gpu_nodes nodes = gpu_nodes_find(host->root, grant(host, address));
    const char *seen = "";
    ARRAY_EACH (node, &nodes.all)
        seen = TEXT("%s%c%u ", seen, node->is_granted ? '+' : '-', node->minor);
    assert_string_equal(seen, expected);
    ARRAY_FREE(&nodes.all);
}

static void rocr_counts_integrated_gpus_and_partitions_in_the_kernels_order(void **state)
{
    struct host *host = *state;
    struct gpu_view view = {GPU_NODE_AMD};
    assert_numbers(host, "0000:03:00.0", view, -1, "");
    add_amd(host, 0x7a, 128, "hwmon/hwmon3/in1_label=vddnb");
    add_amd(host, 0x43, 129, "");
    add_compute_node(host, "/sys/devices/platform/amdgpu_xcp_0", 0x4301, 130);
    add_amd(host, 0x03, 131, "");
    look(host, 1000);
    assert_each(host, "gpu_pci_bus_id", "gpu1=0000:43:00.0 gpu0=0000:03:00.0");
    assert_numbers(host, "0000:03:00.0", view, 1, "3");
    assert_numbers(host, "0000:43:00.0", view, 2, "1,2");
    assert_numbers(host, "0000:43:00.0", (struct gpu_view){GPU_NODE_AMD, true}, 2, "0,1");
    assert_numbers(host, "0000:99:00.0", view, 0, "");
    assert_numbers(host, "", view, -1, "");
    assert_nodes(host, "0000:43:00.0", "-128 +129 +130 -131 ");
}

static void level_zero_counts_cards_or_tiles_by_address(void **state)
{
    struct host *host = *state;
    add_intel(host, "0000:00:02.0", "i915", 128, "");
    add_intel(host, "0000:9a:00.0", "i915", 129, "drm/card1/gt/gt0/id=0|drm/card1/gt/gt1/id=1");
    add_intel(host, "0000:29:00.0", "xe", 130, "tile0/gt0/id=|tile1/gt1/id=");
    assert_numbers(host, "0000:9a:00.0", (struct gpu_view){GPU_NODE_INTEL}, 1, "1");
    assert_numbers(host, "0000:9a:00.0", (struct gpu_view){GPU_NODE_INTEL, false, true}, 2, "2,3");
    assert_numbers(host, "0000:9a:00.0", (struct gpu_view){GPU_NODE_INTEL, true, true}, 2, "0,1");
    assert_nodes(host, "0000:9a:00.0", "+129 -130 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DRM_TEST(an_amd_card_in_its_units),
        DRM_TEST(intels_power_and_use_come_from_totals),
        DRM_TEST(a_model_is_named_by_the_best_source),
        DRM_TEST(only_cards_that_can_compute_are_offered),
        DRM_TEST(nvidia_has_the_host_even_before_its_driver_is_up),
        DRM_TEST(amd_comes_before_intel_and_a_lent_card),
        DRM_TEST(numbers_go_by_address_and_outlast_a_card),
        DRM_TEST(an_uncorrectable_error_stands_through_a_reset),
        DRM_TEST(an_idle_card_may_fall_asleep_and_is_not_woken),
        DRM_TEST(rocr_counts_integrated_gpus_and_partitions_in_the_kernels_order),
        DRM_TEST(level_zero_counts_cards_or_tiles_by_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What running a member decides, and how it reads and writes files that a test can imitate. */
#include "unit.h"

#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>
#include <utime.h>

#include "base/text.h"
#include "exec/gpu_nodes.h"
#include "exec/member_log.h"
#include "exec/resctrl.h"
#include "govern/boundary.h"
#include "os/file.h"
#include "schedule/lease.h"
#include "wire/msgpack_json.h"
#include "wire/output.h"

#define FOLDER_TEST(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)
#define PATH(root, name) path_in((char[256]){0}, root, name)

static int make_root(void **state)
{
    *state = text_copy("/tmp/tutti-execution-XXXXXX");
    return mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    int status = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return status;
}

static char *path_in(char room[256], const char *root, const char *name)
{
    snprintf(room, 256, "%s/%s", root, name);
    return room;
}

static void put(const char *root, const char *name, const char *text)
{
    struct error error;
    assert_true(file_make_folder(dirname(PATH(root, name)), &error));
    assert_true(file_publish(PATH(root, name), slice_of(text), 0, &error));
}

static void assert_file(const char *root, const char *name, const char *expected)
{
    struct buffer text = {0};
    assert_true(file_read(PATH(root, name), 4096, &text, &(struct error){0}));
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
}

UNIT_TEST(boundaries_are_entered_at_once_and_left_with_a_margin)
{
    static const struct {
        int64_t free;
        const char *name;
    } steps[] = {{50, "none"}, {49, "proactive"}, {51, "proactive"}, {52, "none"},   {39, "severe"},
                 {14, "halt"}, {16, "halt"},      {17, "critical"},  {27, "severe"}, {90, "none"}};
    struct boundaries boundaries = boundaries_default();
    enum boundary boundary = BOUNDARY_NONE;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        boundary = boundary_of(&boundaries, (struct boundary_memory){100, steps[i].free}, boundary);
        assert_string_equal(boundary_name(boundary), steps[i].name);
    }
    boundaries.free_pct[BOUNDARY_HALT] = 0;
    assert_int_equal(boundary_of(&boundaries, (struct boundary_memory){100, 0}, BOUNDARY_HALT),
                     BOUNDARY_CRITICAL);
}

UNIT_TEST(only_the_furthest_over_is_stopped_and_only_for_another)
{
    static const struct {
        int64_t free;
        struct boundary_user users[3];
        int victim;
    } cases[] = {
        {100, {{400, 300}, {100, 350}, {0, 200}}, 1},
        {100, {{400, 300}, {300, 350}, {0, 200}}, 2}, /* the furthest over, not the largest */
        {150, {{800, 0}, {0, 800}}, -1},              /* not yet at HALT */
        {140, {{400, 390}, {0, 450}}, -1},            /* the reservation can still be met */
        {50, {{400, 400}, {0, 550}}, 1},              /* it is met, but the kernel would strike */
        {10, {{0, 500}, {0, 490}}, -1},               /* nobody reserved anything */
        {10, {{100, 900}, {0, 90}}, -1},              /* nobody else did */
        {10, {{500, 500}, {500, 100}}, -1},           /* all are within theirs */
        {10, {{500, 100}, {0, 5}}, -1},               /* the cause is outside tutti */
    };
    struct boundaries boundaries = boundaries_default();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct boundary_user *victim = boundary_victim(
            &boundaries, (struct boundary_memory){1000, cases[i].free}, cases[i].users, 3);
        assert_int_equal(victim ? victim - cases[i].users : -1, cases[i].victim);
    }
}

UNIT_TEST(a_lease_ends_before_the_broker_gives_up_whatever_the_grace)
{
    assert_int_equal(lease_of(600000, 30000).stop_after_ms, 510000);
    assert_int_equal(lease_of(600000, 30000).kill_after_ms, 540000);
    assert_int_equal(lease_of(600000, 3600000).stop_after_ms, 390000);
    assert_int_equal(lease_of(600000, 3600000).kill_after_ms, 540000);
}

static void assert_nodes(const char *root, const char *granted, const char *expected)
{
    struct buffer packed = {0};
    struct buffer text = {0};
    assert_true(msgpack_from_json(&packed, slice_of(granted), &(struct error){0}));
    struct gpu_nodes nodes = gpu_nodes_find(root, buffer_slice(&packed));
    ARRAY_EACH (node, &nodes.all)
        buffer_printf(&text, "%c%s=%u:%u ", node->is_granted ? '+' : '-', node->name, node->major,
                      node->minor);
    assert_string_equal(buffer_text(&text), expected);
    ARRAY_FREE(&nodes.all);
    buffer_free(&text);
    buffer_free(&packed);
}

static void gpus_are_matched_to_nodes_by_address(void **state)
{
    const char *root = *state;
    put(root, "proc/driver/nvidia/gpus/0000:3b:00.0/information",
        "IRQ: \t 4\nDevice Minor: \t 1\n");
    put(root, "proc/driver/nvidia/gpus/0001:3b:00.0/information", "Device Minor: \t 0\n");
    put(root, "sys/0000:c1:00.0/vendor", "0x1002\n");
    put(root, "sys/0000:02:00.0/vendor", "0x1a03\n"); /* the console's */
    put(root, "sys/class/drm/renderD128/dev", "226:128\n");
    put(root, "sys/class/drm/card0/dev", "226:0\n");
    assert_int_equal(
        symlink("../../../0000:c1:00.0", PATH(root, "sys/class/drm/renderD128/device")), 0);
    assert_int_equal(symlink("../../../0000:02:00.0", PATH(root, "sys/class/drm/card0/device")), 0);
    assert_nodes(root, "[{\"pci\": \"00000000:3B:00.0\"}]",
                 "+nvidia1=195:1 -nvidia0=195:0 -dri/renderD128=226:128 ");
    assert_nodes(root, "[{\"pci\": \"0000:c1:00.0\"}]",
                 "-nvidia1=195:1 -nvidia0=195:0 +dri/renderD128=226:128 ");
    assert_nodes(root, "[{\"pci\": \"00000000:3B:00.0\"}, {\"pci\": null}]", "");
}

static void caches_and_bandwidth_go_by_the_cpus_that_are_guarded(void **state)
{
    const char *root = *state;
    put(root, "schemata", "    L3:0=fff;1=fff\n    L2:0=ff\n    MB:0=100;1=100\n");
    put(root, "info/L3/cbm_mask", "fff\n");
    put(root, "info/L3/min_cbm_bits", "2\n");
    put(root, "info/MB/min_bandwidth", "10\n");
    struct cpu_mask all = {0};
    struct cpu_mask guarded = {0};
    for (size_t cpu = 0; cpu < 8; cpu++) {
        char *name = text_format("sys/devices/system/cpu/cpu%zu/cache/index3/id", cpu);
        put(root, name, cpu < 4 ? "0\n" : "1\n");
        free(name);
        CPU_SET_S(cpu, sizeof(all), all.sets);
    }
    struct resctrl resctrl;
    struct error error;
    assert_true(resctrl_open(&resctrl, root, "t", &error));
    resctrl.system_root = root;
    CPU_SET_S(4, sizeof(guarded), guarded.sets);
    assert_true(resctrl_divide(&resctrl, &guarded, &all, &error));
    assert_file(root, "t-guarded/schemata", "L3:0=fff;1=7\nMB:0=100;1=100\n");
    assert_file(root, "t-others/schemata", "L3:0=fff;1=ff8\nMB:0=88;1=88\n");
    assert_true(resctrl_divide(&resctrl, &all, &all, &error));
    assert_file(root, "t-others/schemata", "L3:0=fff;1=fff\nMB:0=10;1=10\n");
    assert_true(resctrl_divide(&resctrl, &(struct cpu_mask){0}, &all, &error));
    assert_file(root, "t-others/schemata", "L3:0=fff;1=fff\nMB:0=100;1=100\n");

    put(root, "info/L3/bit_usage", "0=XXSSSSSSSSEE;1=XXSSSSSS0PPS\n");
    assert_true(resctrl_divide(&resctrl, &guarded, &all, &error));
    assert_file(root, "t-guarded/schemata", "L3:0=ffc;1=38\nMB:0=100;1=100\n");
    assert_file(root, "t-others/schemata", "L3:0=ffc;1=fc0\nMB:0=88;1=88\n");
    resctrl_close(&resctrl, true);
}

static void the_site_must_leave_two_classes(void **state)
{
    const char *root = *state;
    put(root, "schemata", "L3:0=fff\nMB:0=100\n");
    put(root, "info/L3/num_closids", "16\n");
    put(root, "info/MB/num_closids", "4\n");
    put(root, "t-guarded/mode", "shareable\n");
    put(root, "t-others/mode", "shareable\n");
    put(root, "region/mode", "pseudo-locked\n");
    put(root, "first/mode", "exclusive\n");
    struct error error;
    assert_true(resctrl_check(root, &error));
    put(root, "second/mode", "shareable\n");
    assert_false(resctrl_check(root, &error));
    assert_int_equal(error.code, ERROR_FAILED);
}

/* Each record holds its own offset, so a reader can check where it believes that it is. */
static void a_reader_at_any_pace_knows_where_it_is(void **state)
{
    put(*state, "logs/other", "");
    for (int pace = 1; pace <= 40; pace++) {
        struct member_id id = {pace, 1, 0};
        struct log_writer writer = {*state, id, 240};
        struct log_reader reader = {*state, id};
        int gaps = 0;
        assert_true(log_writer_open(&writer));
        for (int written = 1; written <= 5 * pace; written++) {
            char record[OUTPUT_HEADER_BYTES + 8];
            bytes_store(record + OUTPUT_HEADER_BYTES, 8, (uint64_t)writer.offset);
            log_writer_add(&writer, 1, record, 8);
            while (written % pace == 0 && reader.offset < writer.offset) {
                struct buffer records = {0};
                int64_t offset = reader.offset;
                assert_true(log_reader_read(&reader, &records) && records.size);
                assert_int_equal(output_advance(offset, buffer_slice(&records)), reader.offset);
                struct slice rest = buffer_slice(&records);
                for (struct output_record got; output_read(&rest, &got); gaps += got.is_gap) {
                    assert_true(got.is_gap || (int64_t)bytes_load(got.bytes.data, 8) == offset);
                    offset = got.is_gap ? got.next_offset : offset + (int64_t)sizeof(record);
                }
                buffer_free(&records);
            }
        }
        assert_true(pace <= 10 ? gaps == 0 : pace < 30 || gaps > 0);
        log_reader_close(&reader);
        log_writer_close(&writer);
    }
}

static void the_oldest_logs_of_forgotten_members_go_first(void **state)
{
    static const char *const names[] = {"logs/1.1.0", "logs/2.1.0.old", "logs/3.1.0", "logs/4.1.0"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        put(*state, names[i], "0123456789");
        utime(PATH(*state, names[i]), &(struct utimbuf){0, 1000 + (time_t)i});
    }
    put(*state, "members/1.1.0", "its claim");
    log_sweep(*state, INT64_MAX / 2, 25);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(access(PATH(*state, names[i]), F_OK) == 0, i == 0 || i == 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(boundaries_are_entered_at_once_and_left_with_a_margin),
        cmocka_unit_test(only_the_furthest_over_is_stopped_and_only_for_another),
        cmocka_unit_test(a_lease_ends_before_the_broker_gives_up_whatever_the_grace),
        FOLDER_TEST(gpus_are_matched_to_nodes_by_address),
        FOLDER_TEST(caches_and_bandwidth_go_by_the_cpus_that_are_guarded),
        FOLDER_TEST(the_site_must_leave_two_classes),
        FOLDER_TEST(a_reader_at_any_pace_knows_where_it_is),
        FOLDER_TEST(the_oldest_logs_of_forgotten_members_go_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

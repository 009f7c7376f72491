#include <pthread.h>
#include <stdio.h>

#include "ontology/ontology.h"
#include "unit.h"

struct site {
    struct schema *schema;
    struct ontology *ontology;
    struct entity host, gpu[2];
};

static struct site site_create(void)
{
    struct site site = {schema_create()};
    site.ontology = ontology_create(site.schema);
    site.host = ontology_add_host(site.ontology, SLICE("n1"));
    site.gpu[0] = ontology_add_device(site.ontology, site.host, SLICE("gpu0"));
    site.gpu[1] = ontology_add_device(site.ontology, site.host, SLICE("gpu1"));
    return site;
}

static void site_destroy(struct site *site)
{
    ontology_destroy(site->ontology);
    schema_destroy(site->schema);
}

static bool report(struct site *site, struct entity entity, const char *name, struct value value,
                   int64_t now_ms)
{
    return ontology_report(site->ontology, entity, schema_builtin(site->schema, name), value,
                           now_ms);
}

static struct value get(const struct ontology *ontology, struct entity entity, const char *name)
{
    return ontology_get(ontology, entity, schema_builtin(ontology_schema(ontology), name));
}

/* -1 for unknown. */
static int number(const struct site *site, struct entity entity, const char *name)
{
    struct value value = get(site->ontology, entity, name);
    return value.type == VALUE_NUMERIC ? (int)value.number : -1;
}

UNIT_TEST(names_give_values)
{
    struct site site = site_create();
    struct entity npu = ontology_add_device(site.ontology, site.host, SLICE("npu12"));
    assert_string_equal(ontology_name(site.ontology, npu), "n1/npu12");
    assert_string_equal(get(site.ontology, npu, "device_type").string, "npu");
    assert_string_equal(get(site.ontology, npu, "hname").string, "n1");
    assert_int_equal(number(&site, npu, "device_index"), 12);
    assert_int_equal(ontology_add_device(site.ontology, site.host, SLICE("npu12")).row, npu.row);
    assert_false(report(&site, site.host, "hname", value_string("other"), 0));
    site_destroy(&site);
}

UNIT_TEST(a_host_sums_up_its_present_devices)
{
    struct site site = site_create();
    assert_int_equal(number(&site, site.host, "ngpus"), 0);
    for (int i = 0; i < 2; i++) {
        report(&site, site.gpu[i], "gpu_util", value_number(20 + 40 * i), 100 + 100 * i);
        report(&site, site.gpu[i], "gpu_mem_free", value_number(900 - 800 * i), 0);
        report(&site, site.gpu[i], "gpu_power", value_number(150), 0);
        report(&site, site.gpu[i], "gpu_healthy", value_boolean(i == 0), 0);
    }
    struct entity npu = ontology_add_device(site.ontology, site.host, SLICE("npu0"));
    report(&site, npu, "device_numa_node", value_number(0), 0);
    assert_int_equal(number(&site, site.host, "ngpus"), 2);
    assert_int_equal(number(&site, site.host, "gpu_util"), 40);
    assert_int_equal(number(&site, site.host, "gpu_mem_free"), 900);
    assert_int_equal(number(&site, site.host, "gpu_power"), 300);
    assert_false(get(site.ontology, site.host, "gpu_healthy").boolean);
    resource_id gpu_util = schema_builtin(site.schema, "gpu_util");
    assert_int_equal(ontology_age_ms(site.ontology, site.host, gpu_util, 1000), 900);

    ontology_withdraw(site.ontology, site.gpu[0]);
    assert_false(ontology_is_present(site.ontology, site.gpu[0]));
    assert_int_equal(number(&site, site.host, "ngpus"), 1);
    assert_int_equal(number(&site, site.host, "gpu_util"), 60);
    site_destroy(&site);
}

UNIT_TEST(a_word_from_a_reporter_renews_all_that_it_vouches_for)
{
    struct site site = site_create();
    struct ontology *ontology = site.ontology;
    resource_id use = schema_builtin(site.schema, "gpu_util");
    resource_id fault = schema_builtin(site.schema, "gpu_fault");
    reporter_id one = ontology_add_reporter(ontology, SLICE("one"));
    reporter_id other = ontology_add_reporter(ontology, SLICE("other"));
    ontology_report_by(ontology, one, site.gpu[0], use, value_number(1), 0);
    ontology_report_by(ontology, one, site.gpu[1], use, value_number(1), 300);
    ontology_hear(ontology, one, 900);
    ontology_hear(ontology, other, 1000);
    assert_int_equal(ontology_age_ms(ontology, site.gpu[0], use, 1000), 100);
    assert_int_equal(ontology_age_ms(ontology, site.gpu[1], use, 1000), 700);
    assert_int_equal(ontology_age_ms(ontology, site.host, use, 1000), 700);
    ontology_report_by(ontology, one, site.gpu[1], use, value_number(1), 0);
    assert_int_equal(ontology_age_ms(ontology, site.host, use, 1000), 100);

    ontology_report_by(ontology, one, site.gpu[0], fault, value_string("hot"), 0);
    assert_int_equal(ontology_text_bytes(ontology, one), 3);
    ontology_report_by(ontology, other, site.gpu[0], fault, value_string("gone"), 0);
    assert_int_equal(ontology_text_bytes(ontology, one), 0);
    ontology_retract(ontology, one, site.gpu[0]);
    assert_false(ontology_has(ontology, site.gpu[0], use));
    assert_string_equal(ontology_get(ontology, site.gpu[0], fault).string, "gone");
    site_destroy(&site);
}

UNIT_TEST(nothing_sees_the_summary_of_other_devices)
{
    struct site site = site_create();
    struct entity on_host = ontology_add_instance(site.ontology, SLICE("a"));
    struct entity on_gpu = ontology_add_instance(site.ontology, SLICE("b"));
    ontology_attach(site.ontology, on_host, site.host);
    ontology_attach(site.ontology, on_gpu, site.gpu[1]);
    report(&site, site.host, "ncpus", value_number(8), 0);
    report(&site, site.gpu[0], "gpu_util", value_number(90), 0);
    report(&site, site.gpu[1], "gpu_power", value_number(70), 0);
    assert_int_equal(number(&site, site.gpu[1], "gpu_util"), -1);
    assert_int_equal(number(&site, on_gpu, "gpu_util"), -1);
    assert_int_equal(number(&site, on_host, "gpu_util"), 90);
    assert_int_equal(number(&site, on_gpu, "gpu_power"), 70);
    assert_int_equal(number(&site, on_gpu, "ncpus"), 8);
    assert_int_equal(number(&site, on_gpu, "ngpus"), 1);
    assert_int_equal(number(&site, site.gpu[1], "ngpus"), 2);
    site_destroy(&site);
}

UNIT_TEST(reports_yield_to_the_administrator)
{
    struct site site = site_create();
    ontology_pin(site.ontology, site.host, schema_builtin(site.schema, "ncpus"), value_number(4));
    assert_false(report(&site, site.host, "ncpus", value_number(8), 0));
    assert_false(report(&site, site.host, "pci_dss", value_boolean(true), 0));
    assert_false(report(&site, site.host, "mem", value_string("plenty"), 0));
    ontology_withdraw(site.ontology, site.host);
    assert_int_equal(number(&site, site.host, "ncpus"), 4);
    assert_int_equal(number(&site, site.host, "mem"), -1);
    assert_int_equal(get(site.ontology, site.host, "pci_dss").type, VALUE_BOOLEAN);
    assert_false(get(site.ontology, site.host, "pci_dss").boolean);
    assert_int_equal(get(site.ontology, site.host, "gpu_healthy").type, VALUE_UNKNOWN);
    site_destroy(&site);
}

static void *read_and_destroy(void *clone)
{
    struct entity host = {ENTITY_HOST, ontology_count(clone, ENTITY_HOST) - 1};
    bool intact = strcmp(get(clone, (struct entity){ENTITY_HOST, 0}, "status").string,
                         ontology_name(clone, host)) == 0;
    ontology_destroy(clone);
    return intact ? "intact" : "changed";
}

UNIT_TEST(a_clone_keeps_its_values_on_another_thread)
{
    struct site site = site_create();
    const char *first_name = ontology_name(site.ontology, site.host);
    pthread_t threads[300];
    for (size_t i = 0; i < 300; i++) {
        char name[16];
        snprintf(name, sizeof(name), "h%zu", i);
        ontology_add_host(site.ontology, slice_of(name));
        report(&site, site.host, "status", value_string(name), 0);
        assert_int_equal(
            pthread_create(&threads[i], NULL, read_and_destroy, ontology_clone(site.ontology)), 0);
    }
    for (size_t i = 0; i < 300; i++) {
        void *verdict;
        pthread_join(threads[i], &verdict);
        assert_string_equal(verdict, "intact");
    }
    struct entity found;
    assert_true(ontology_find(site.ontology, ENTITY_HOST, SLICE("h200"), &found));
    assert_int_equal(found.row, 201);
    assert_string_equal(first_name, "n1");
    site_destroy(&site);
}

UNIT_TEST(a_site_may_repeat_a_built_in_name_if_it_agrees)
{
    static const struct {
        struct resource resource;
        const char *fault;
    } cases[] = {
        {{"ngpus", VALUE_NUMERIC, .direction = DIRECTION_CAPACITY, .consumable = true}},
        {{"ngpus", VALUE_NUMERIC}, "declared twice"},
        {{"rack", VALUE_NUMERIC}, "built in as string"},
        {{"mem", VALUE_NUMERIC, .direction = DIRECTION_LOAD}, "more capacity"},
        {{"mem", VALUE_NUMERIC, .unit = "GiB"}, "counts in MiB"},
        {{"region", VALUE_STRING, .interval_ms = 5000}},
        {{"T1_µs", VALUE_NUMERIC}},
        {{"inference_slots", VALUE_NUMERIC}},
        {{"9lives", VALUE_NUMERIC}, "start with a digit"},
        {{"a-b", VALUE_NUMERIC}, "cannot name"},
        {{"a\u00A0b", VALUE_NUMERIC}, "cannot name"},
        {{"defined", VALUE_BOOLEAN}, "word of resReq"},
    };
    struct schema *schema = schema_create();
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct error error;
        assert_int_equal(schema_declare(schema, &cases[i].resource, &error), !cases[i].fault);
        if (cases[i].fault)
            assert_contains(error.message, cases[i].fault);
    }
    assert_true(schema_resource(schema, schema_builtin(schema, "ngpus"))->consumable);
    assert_true(schema_resource(schema, schema_builtin(schema, "region"))->administered);
    schema_destroy(schema);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_give_values),
        cmocka_unit_test(a_host_sums_up_its_present_devices),
        cmocka_unit_test(a_word_from_a_reporter_renews_all_that_it_vouches_for),
        cmocka_unit_test(nothing_sees_the_summary_of_other_devices),
        cmocka_unit_test(reports_yield_to_the_administrator),
        cmocka_unit_test(a_clone_keeps_its_values_on_another_thread),
        cmocka_unit_test(a_site_may_repeat_a_built_in_name_if_it_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

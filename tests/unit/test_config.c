#include "../memory_files.h"
#include "unit.h"

static struct config *read_good(const char *text, const char *other)
{
    struct error error;
    struct config *config =
        memory_files_config(slice_of(text), slice_of(other), CONFIG_SCENARIO, &error);
    if (!config)
        fail_msg("%s", error.message);
    return config;
}

static struct error read_bad(const char *text, const char *other, enum config_use use)
{
    struct error error;
    if (memory_files_config(slice_of(text), slice_of(other), use, &error))
        fail_msg("accepted: %s %s", text, other ? other : "");
    assert_int_equal(error.code, ERROR_INVALID);
    return error;
}

static void assert_faults(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct error error = read_bad(cases[i][0], NULL, CONFIG_SCENARIO);
        assert_contains(error.message, cases[i][1]);
    }
}

static struct value value_of(const struct config *config, enum entity_kind kind, const char *name,
                             const char *resource)
{
    struct entity entity;
    if (!ontology_find(config->ontology, kind, slice_of(name), &entity))
        fail_msg("there is no %s", name);
    return ontology_get(config->ontology, entity, schema_find(config->schema, slice_of(resource)));
}

static const struct resource *resource_of(const struct config *config, const char *name)
{
    return schema_resource(config->schema, schema_find(config->schema, slice_of(name)));
}

UNIT_TEST(ranges_expand_in_order)
{
    struct config *config = read_good("hosts:\n  n[08-10, 7].x,head: {}\n  r[1-2]c[9-10]:\n", NULL);
    struct buffer names = {0};
    for (uint32_t row = 0; row < ontology_count(config->ontology, ENTITY_HOST); row++)
        buffer_printf(&names, "%s ",
                      ontology_name(config->ontology, (struct entity){ENTITY_HOST, row}));
    assert_string_equal(buffer_text(&names), "n08.x n09.x n10.x n7.x head r1c9 r1c10 r2c9 r2c10 ");
    buffer_free(&names);
    config_destroy(config);
}

UNIT_TEST(the_narrower_entry_wins)
{
    struct config *config = read_good(
        "hosts:\n"
        "  n2: {gpus: 2, values: {rack: own, zone: null}}\n"
        "  n[1-4]: {cpus: 16, mem: 1GiB, gpus: 4, gpu_model: T4, gpu_mem: 16GiB, numa_nodes: 2,\n"
        "           values: {rack: wide, zone: z, gpu_power_limit: 70W, data_classification: "
        "Internal}}\n"
        "  n[3-6]: {values: {rack: later, mem_bandwidth: 0.4TB/s}}\n",
        NULL);
    assert_string_equal(value_of(config, ENTITY_HOST, "n2", "rack").string, "own");
    assert_string_equal(value_of(config, ENTITY_HOST, "n3", "rack").string, "later");
    assert_string_equal(value_of(config, ENTITY_HOST, "n2", "gpu_model").string, "T4");
    assert_string_equal(value_of(config, ENTITY_HOST, "n1", "data_classification").string,
                        "internal");
    assert_int_equal(value_of(config, ENTITY_HOST, "n2", "zone").type, VALUE_UNKNOWN);
    assert_int_equal(value_of(config, ENTITY_HOST, "n5", "ncpus").type, VALUE_UNKNOWN);
    assert_true(value_of(config, ENTITY_HOST, "n2", "ngpus").number == 2);
    assert_true(value_of(config, ENTITY_HOST, "n2", "maxmem").number == 1024);
    assert_true(value_of(config, ENTITY_HOST, "n5", "mem_bandwidth").number == 400);
    assert_true(value_of(config, ENTITY_HOST, "n1", "gpu_power_limit").number == 280);
    assert_true(value_of(config, ENTITY_DEVICE, "n1/gpu2", "gpu_power_limit").number == 70);
    assert_true(value_of(config, ENTITY_DEVICE, "n1/gpu2", "device_numa_node").number == 1);
    config_destroy(config);
}

UNIT_TEST(bad_resources_and_hosts_are_refused)
{
    static const char *const cases[][2] = {
        {"hots: {}", "etc/tutti.yaml:1:1: unknown key 'hots'; did you mean 'hosts'?"},
        {"- a", "not a list"},
        {"hosts:a", "a colon needs a space"},
        {"groups: {g: avx2}", "put a key and a colon before it; the keys are select, per_host"},
        {"hosts: {}\n---\ngroups: {}", "3:1: a configuration is one document"},
        {"kind: ResourceRequest", "this is a request"},
        {"hardware: {compute: {}}", "this is a request"},
        {"resources: {x: {higher: load}}", "x: 'type' is missing"},
        {"resources: {x: {type: number}}",
         "1:23: type: 'number' is not one of boolean, numeric, string"},
        {"resources: {x: {type: string, higher: load}}", "only numbers have a direction"},
        {"resources: {x: {type: numeric, interval: 5}}", "interval: '5' needs a unit"},
        {"resources: {rack: {type: boolean}}", "built in as string"},
        {"elim_dirs: [nowhere]", "etc/nowhere is not a folder"},
        {"exporters: [a:1, 'http://a:1/metrics']", "listed twice"},
        {"hosts: {'n[3-1]': {}}", "runs backwards"},
        {"hosts: {'n[1-03]': {}}", "padded unevenly"},
        {"hosts: {'n[a-c]': {}}", "not a range"},
        {"hosts: {'n[]': {}}", "not a range"},
        {"hosts: {'n[1-3': {}}", "not closed"},
        {"hosts: {'a b': {}}", "cannot be a name"},
        {"hosts: {'n[0-1000000]': {}}", "'n[0-1000000]' passes the limit of a million hosts"},
        {"hosts: {'n[1-4294967296]x[1-4294967296]': {}}", "a million hosts"},
        {"hosts: {'n[1-20000]': {gpus: 1024}}", "16 million GPUs"},
        {"hosts: {n: {rack: r1}}", "put it under 'values'"},
        {"hosts: {n: {mem: 64}}", "mem: '64' needs a unit"},
        {"hosts: {n: {gpu_model: T4}}", "add 'gpus'"},
        {"hosts: {n: {values: {regoin: eu}}}", "did you mean 'region'"},
        {"hosts: {n: {values: {spot: maybe}}}", "spot: 'maybe' is not a boolean"},
        {"hosts: {n: {mem: \"\\e[2J\"}}", "'\\x1b[2J' is not a size"},
        {"hosts: {n: {cpus:\u00A04}}", "no-break space"},
        {"hosts: {n: {values: {maxmem: 3W}}}", "wrong unit"},
        {"hosts: {n: {values: {cost_per_hour: -5}}}", "from 0 to a billion"},
        {"hosts: {n: {values: {cost_per_hour: 1e308}}}", "from 0 to a billion"},
        {"hosts: {n: {values: {rack: [a]}}}", "expected one value"},
    };
    assert_faults(cases, COUNT_OF(cases));
    struct error error = read_bad("hosts: {n: {cpus: 4}}", NULL, CONFIG_LIVE);
    assert_contains(error.message, "1:13: n: 'cpus' is for scenarios");
    error = read_bad("until: 1h", NULL, CONFIG_LIVE);
    assert_contains(error.message, "until: this belongs to a scenario");
}

UNIT_TEST(policy_is_read)
{
    struct config *config =
        read_good("resources: {seats: {type: numeric, consumable: true}}\n"
                  "groups: {big: {select: 'ngpus > 4', per_host: {gpu: 2, mem: 1GiB}}}\n"
                  "consumers:\n"
                  "  /lab/eyes/: {share: 0.5, limit: {gpu: 75%}, groups: {big: {own: {seats: 3}, "
                  "share: 2}}}\n"
                  "  /lab: {grace: 2m, priority: -5, groups: {big: {limit: {seats: 3}}}}\n"
                  "fairshare: {half_life: 1d}\n"
                  "gateway: {policy: COST}\n"
                  "jobs: [{name: a}]\n",
                  NULL);
    struct error error;
    const struct consumer *eyes =
        consumer_tree_leaf(config->governance.consumers, SLICE("/lab/eyes"), &error);
    assert_int_equal(eyes->parent->policy.grace_ms, 120000);
    assert_int_equal(eyes->parent->policy.priority, -5);
    assert_int_equal(consumer_policy(eyes, POLICY_ANY, 0, POLICY_SHARE)->share_milli, 2000);
    assert_int_equal(consumer_policy(eyes, POLICY_ANY, 1, POLICY_SHARE)->share_milli, 500);
    const struct amount *limit =
        amounts_find(&consumer_policy(eyes, POLICY_ANY, 0, POLICY_LIMIT)->limit, ASSET_GPU);
    assert_true(limit->is_percentage && limit->quantity == 75000);
    assert_int_equal(
        amounts_find(&config->governance.groups.items[0].per_host, ASSET_MEM)->quantity, 1 << 30);
    assert_string_equal(config->governance.groups.items[1].name, "default");
    assert_int_equal(config->governance.half_life_ms, 86400000);
    assert_int_equal(config->gateway.routing.policy, ROUTE_COST);
    assert_int_equal(config->governance.quotas.count, 1);

    assert_null(consumer_tree_leaf(config->governance.consumers, SLICE("/lab"), &error));
    assert_contains(error.message, "such as '/lab/eyes'");
    assert_null(consumer_tree_leaf(config->governance.consumers, SLICE("eyes"), &error));
    assert_contains(error.message, "did you mean '/lab/eyes'");
    config_destroy(config);
}

UNIT_TEST(bad_policy_is_refused)
{
    static const char *const cases[][2] = {
        {"consumers: {a: {}}", "write '/a'"},
        {"consumers: {/a//b: {}}", "not a consumer's path"},
        {"consumers: {/a: {}, /a/: {}}", "repeats"},
        {"consumers: {/a: {/b: {}}}", "/a/b"},
        {"consumers: {/a: {own: 8}}", "own: say what the amount is of"},
        {"consumers: {/a: {own: {gpus: 8}}}", "did you mean 'gpu'"},
        {"consumers: {/a: {own: {gpu: -1}}}", "gpu: '-1' is not an amount"},
        {"consumers: {/a: {own: {gpu: 1e30}}}", "too large"},
        {"consumers: {/a: {limit: {gpu: 101%}}}", "0% to 100%"},
        {"consumers: {/a: {priority: 1.5}}", "whole number"},
        {"consumers: {/a: {share: .nan}}", "share: '.nan'"},
        {"consumers: {/a: {own: {gpu: 2}, lend: {gpu: 3}}}",
         "1:45: consumers: /a lends 3 gpu, but owns 2 gpu"},
        {"consumers: {/a: {lend: {cpu: 1}}}", "owns 0 cpu"},
        {"consumers: {/a: {limit: {gpu: 3}}, /a/b/c: {own: {gpu: 4}}}",
         "/a is limited to 3 gpu, but owns 4"},
        {"consumers: {/a: {limit: {gpu: 0}, own: {gpu: 5%}}}", "is limited to 0 gpu"},
        {"consumers: {/a: {own: {gpu: 3}}, /a/b: {own: {gpu: 2}}, /a/c: {own: {gpu: 2}}}",
         "/a owns 3 gpu, but its children own 4 gpu"},
        {"consumers: {/a: {own: {gpu: 60%}}, /b: {own: {gpu: 50%}}}", "own 110% gpu"},
        {"consumers: {/a: &x {own: {mem: 1024PiB}}, /b: *x, /c: *x}", "the most is"},
        {"groups: {g: {}}\nconsumers: {/a: {own: {gpu: 1}}}", "2:29: /a: once groups are defined"},
        {"groups: {g: {}}\nconsumers: {/a: {own: {gpu: 9%}, groups: {g: {limit: {gpu: 5%}}}}}",
         "in group g: /a is limited"},
        {"groups: {h100: {}}\nconsumers: {/a: {groups: {h10: {}}}}", "did you mean 'h100'"},
        {"groups: {default: {}}", "choose another name"},
        {"groups: {g: {select: 'mem > 1'}}", "mem changes over time"},
        {"groups: {g: {select: 'order[ncpus]'}}", "no order"},
        {"groups: {g: {select: 'span[hosts=1]'}}", "only to jobs"},
        {"fairshare: {half_life: 0}", "above zero"},
    };
    assert_faults(cases, COUNT_OF(cases));
}

UNIT_TEST(instances_and_the_gateway)
{
    struct config *config = read_good(
        "hosts: {n: {gpus: 2, gpu_model: L4, values: {region: no}}}\n"
        "elim_dirs: elim\n"
        "exporters: 127.0.0.1:9400\n"
        "instances: {one: {url: 'http://n:8000/llm/v1/', host: n, devices: 1, values: "
        "{llm_score_code: 7}}}\n"
        "gateway: {policy: round_robin, routes: {org/any: {}}, keys: {key_file: other}}\n",
        "\uFEFFs3cret\r\n");
    assert_string_equal(config->elim_dirs.items[0], "etc/elim");
    assert_string_equal(config->exporters.items[0].path, "/metrics");
    assert_string_equal(config->instances.items[0].url.path, "/llm");
    assert_string_equal(value_of(config, ENTITY_INSTANCE, "one", "region").string, "no");
    assert_string_equal(value_of(config, ENTITY_INSTANCE, "one", "gpu_model").string, "L4");
    assert_true(value_of(config, ENTITY_INSTANCE, "one", "ngpus").number == 1);
    assert_non_null(config->gateway.routes.items[0].resreq);
    assert_string_equal(config->gateway.keys.items[0].secret, "s3cret");
    assert_string_equal(config->gateway.keys.items[0].consumer->path, "/default");
    struct error error;
    assert_true(config_add_backend(config, NULL, SLICE("http://[::1]/v1"), &error));
    assert_string_equal(config->instances.items[1].name, "[::1]:80");
    assert_false(config_add_backend(config, "one", SLICE("n:1"), &error));
    config_destroy(config);

    static const char *const cases[][2] = {
        {"instances: {a: {}}", "a: 'url' is missing"},
        {"instances: {gpu0: {url: 'n:1'}}", "the name of a device"},
        {"instances: {\"a\\r\\nb\": {url: 'n:1'}}", "'a\\x0d\\x0ab' cannot be a name"},
        {"instances: {a: {url: 'n:1/v1/chat/completions'}}", "end it at /v1"},
        {"instances: {a: {url: 'n:1', host: n}}", "list it under 'hosts'"},
        {"instances: {a: {url: 'n:1', devices: [0]}}", "add 'host'"},
        {"hosts: {n: {gpus: 1}}\ninstances: {a: {url: 'n:1', host: n, devices: [1]}}",
         "no device n/gpu1"},
        {"gateway: {policy: fastest}", "not one of cost, weighted"},
        {"gateway: {routes: {'a b': {}}}", "cannot be a name"},
        {"gateway: {routes: {a: {resreq: 'queue_dept < 1'}}}", "did you mean 'queue_depth'"},
        {"gateway: {keys: [{key_file: other}]}", "etc/other is empty"},
        {"gateway: {keys: [{key_file: missing}]}", "1:29: key_file: cannot read etc/missing"},
    };
    assert_faults(cases, COUNT_OF(cases));
}

UNIT_TEST(a_list_of_no_keys_gets_a_warning)
{
    static const char *const cases[] = {"gateway: {keys: []}", "gateway:\n  keys:\n  # - old"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct config *config = read_good(cases[i], NULL);
        assert_int_equal(config->warnings.count, 1);
        assert_contains(config->warnings.items[0], "asks for no key");
        config_destroy(config);
    }
}

UNIT_TEST(no_message_shows_a_secret)
{
    static const char *const cases[][2] = {
        {"gateway: {keys: [s3cret]}"},
        {"gateway: {keys: {s3cret: /default}}"},
        {"gateway: {keys: [{key: s3cret}]}"},
        {"gateway: {keys: [{key_file: sk-s3cret}]}"},
        {"gateway: {keys: [{key_file: other}]}", "s3cret\nand more"},
        {"gateway: {keys: [{key_file: other}, {key_file: other}]}", "s3cret"},
        {"gateway: {keys: [{key_file: other, consumer: /nobody}]}", "s3cret"},
        {"instances: {a: {url: 'http://me:s3cret@n:1'}}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = read_bad(cases[i][0], cases[i][1], CONFIG_LIVE);
        assert_null(strstr(error.message, "s3cret"));
    }
}

UNIT_TEST(resource_blocks_are_read)
{
    struct config *config = read_good(
        "resource_files: other", "Begin HostModel\nMODELNAME (never closed\nEnd HostModel\n"
                                 "begin resource # ours\r\n"
                                 "Description Type RESOURCENAME Interval Increasing Consumable\r\n"
                                 "(Big (over 1 TB) hosts, caf\xE9 #2) () big () () ()\r"
                                 "\"Seats # left\"\tnumeric seats 30 N -\n"
                                 "(Heat, in \\  \n   degrees) Numeric heat_C \\\n 5 y N\n"
                                 "(As built in) Numeric ngpus 60 N ()\n"
                                 "END RESOURCE");
    assert_string_equal(resource_of(config, "big")->description,
                        "Big (over 1 TB) hosts, caf\\xe9 #2");
    assert_int_equal(resource_of(config, "big")->type, VALUE_BOOLEAN);
    const struct resource *seats = resource_of(config, "seats");
    assert_true(seats->consumable && seats->direction == DIRECTION_CAPACITY);
    assert_int_equal(seats->interval_ms, 30000);
    const struct resource *heat = resource_of(config, "heat_C");
    assert_true(!heat->consumable && heat->direction == DIRECTION_LOAD);
    assert_string_equal(heat->description, "Heat, in degrees");
    config_destroy(config);

#define BLOCK(rows) "Begin Resource\nRESOURCENAME TYPE INTERVAL DESCRIPTION\n" rows "\nEnd Resource"
    static const char *const cases[][2] = {
        {"", "etc/other:1:1: there is no 'Begin Resource'"},
        {"\nBegin Resource\nRESOURCENAME\nx", "etc/other:2:1: this block does not end"},
        {"Begin Resource\nx Boolean\nEnd Resource",
         "etc/other:2:1: 'x' is not one of RESOURCENAME"},
        {BLOCK("x Boolean () two words"), "etc/other:3:1: this row has 5 cells for 4"},
        {BLOCK("x Boolean () (open"), "etc/other:3:14: this bracket"},
        {BLOCK("µ Number () ()"), "etc/other:3:3: TYPE: 'Number'"},
        {BLOCK("x Numeric -5 ()"), "INTERVAL: '-5'"},
        {BLOCK("() Numeric 5 ()"), "RESOURCENAME: the value is missing"},
        {BLOCK("x () () ()\nx () () ()"), "etc/other:4:1: 'x' is declared twice"},
        {BLOCK("zone Numeric () ()"), "built in as string, not numeric; remove"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = read_bad("resource_files: other", cases[i][0], CONFIG_LIVE);
        assert_contains(error.message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_expand_in_order),
        cmocka_unit_test(the_narrower_entry_wins),
        cmocka_unit_test(bad_resources_and_hosts_are_refused),
        cmocka_unit_test(policy_is_read),
        cmocka_unit_test(bad_policy_is_refused),
        cmocka_unit_test(instances_and_the_gateway),
        cmocka_unit_test(a_list_of_no_keys_gets_a_warning),
        cmocka_unit_test(no_message_shows_a_secret),
        cmocka_unit_test(resource_blocks_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The request language: its table, its files, and its stored form. */
#include "unit.h"

#include "base/text.h"
#include "config/request_file.h"
#include "wire/msgpack_json.h"

#define ACCELERATOR(keys) "hardware: {compute: {accelerator: {" keys "}}}\n"
#define JOB(keys) "workload: {execution_model: {job: {" keys "}}}\n"
#define PLACEMENT(keys) "policy: {placement: {" keys "}}\n"
#define COMPLIANCE(keys) "security: {compliance: {" keys "}}\n"

static const struct spec_field *field_of(const char *tail)
{
    struct error error;
    const struct spec_field *field = spec_field_find(slice_of(tail), &error);
    if (!field)
        fail_msg("%s", error.message);
    return field;
}

static void set(struct request *request, const char *tail, const char *value)
{
    struct error error;
    if (!spec_set(request, field_of(tail), slice_of(value), &error))
        fail_msg("%s=%s: %s", tail, value, error.message);
}

static void assert_value(const struct request *request, const char *tail, const char *expected)
{
    struct buffer text = {0};
    if (spec_is_stated(request, field_of(tail)))
        spec_format(request, field_of(tail), &text);
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
}

static void assert_same_encoding(const struct request *a, const struct request *b)
{
    struct buffer first = {0}, second = {0};
    request_encode(a, &first);
    request_encode(b, &second);
    assert_true(slice_equal(buffer_slice(&first), buffer_slice(&second)));
    buffer_free(&first);
    buffer_free(&second);
}

/* Reads and checks a file, at a site with a few names of its own. */
static bool read_file(struct request_file *file, const char *text, struct error *error)
{
    static const char site_text[] =
        "resources: {FedRAMP: {type: boolean, administered: true}, fast: {type: boolean}}\n"
        "consumers: {/bank/finance: {}, /bank/it: {}, /lab/it: {}}\n";
    struct config *site =
        config_read_text("site", slice_of(site_text), CONFIG_SCENARIO, NULL, error);
    bool ok = request_file_read(file, "f", slice_of(text), error);
    ARRAY_EACH (document, &file->documents)
        ok = ok && request_file_check(file, document, error) &&
             request_file_resolve(file, document, site, true, error);
    config_destroy(site);
    return ok;
}

static struct request *read_good(struct request_file *file, const char *text)
{
    struct error error;
    if (!read_file(file, text, &error))
        fail_msg("%s: %s", text, error.message);
    return &file->documents.items[0].request;
}

static void assert_refused(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct request_file file;
        struct error error;
        if (read_file(&file, cases[i][0], &error))
            fail_msg("accepted: %s", cases[i][0]);
        assert_contains(error.message, cases[i][1]);
        request_file_free(&file);
    }
}

static void count_field(const struct spec_field *field, const char *value, void *count)
{
    assert_true(field->path && value[0]);
    ++*(size_t *)count;
}

UNIT_TEST(each_field_is_set_alone_stored_and_cleared)
{
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        struct request request, restored;
        struct buffer stored = {0};
        struct error error;
        request_init(&request);
        request_init(&restored);
        assert_ptr_equal(field_of(spec_field_tail(field)), field);
        set(&request, field->path, field->example);
        size_t stated = 0;
        spec_each_stated(&request, count_field, &stated);
        assert_int_equal(stated, 1);

        request.name = text_copy("x");
        ARRAY_PUSH(&request.command, text_copy("x"));
        request_encode(&request, &stored);
        assert_true(request_restore(&restored, buffer_slice(&stored), &error));
        assert_true(spec_is_stated(&restored, field));
        assert_same_encoding(&request, &restored);

        spec_clear(&request, field);
        spec_each_stated(&request, count_field, &stated);
        assert_int_equal(stated, 1);
        buffer_free(&stored);
        request_free(&request);
        request_free(&restored);
    }
}

UNIT_TEST(all_fields_together_survive_the_store)
{
    struct request request, restored;
    struct buffer stored = {0};
    struct error error;
    request_init(&request);
    request_init(&restored);
    ARRAY_PUSH(&request.command, text_copy("x"));
    for (const struct spec_field *field = spec_fields; field->path; field++)
        set(&request, field->path, field->example);
    request_encode(&request, &stored);
    assert_true(request_restore(&restored, buffer_slice(&stored), &error));
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        struct buffer text = {0};
        spec_format(&request, field, &text);
        assert_value(&restored, field->path, buffer_text(&text));
        buffer_free(&text);
    }
    buffer_free(&stored);
    request_free(&request);
    request_free(&restored);
}

UNIT_TEST(values_are_kept_as_hosts_spell_them)
{
    static const char *const cases[][3] = {
        {"architecture", " ARM64 ", "aarch64"},
        {"Architecture", "x86-64", "x86_64"},
        {"isa", "AVX-512, sse4.2,avx512f,AVX2", "avx2,avx512,sse4_2"},
        {"storage.type", "NVMe", "local_nvme"},
        {"spread-across", "Nodes", "hname"},
        {"secure_boot", "yes", "required"},
        {"secure_boot", "false", ""},
        {"certification", "[PCI-DSS, HIPAA]", "hipaa,pci_dss"},
        {"mig", "1G.10GB", "1g.10gb"},
        {"accelerator.memory", ">= 80 gb", "80GB"},
        {"memory.capacity", ">=1TB", "1TB"},
        {"memory.bandwidth", "> 1.6Tbps", ">200GB/s"},
        {"memory.bandwidth", "200GBps", "200GB/s"},
        {"network.bandwidth", "\u226525GB/s", "200Gbps"},
        {"network.bandwidth", "100gbps", "100Gbps"},
        {"iops", ">100k", ">100000"},
        {"power_consumption", "2kW", "2000W"},
        {"max_cost_per_hour", "$9.50/hr", "$9.5"},
        {"latency_p99", "<2s", "<2000ms"},
        {"availability", "99.9%", "99.9"},
        {"estimated_runtime", "1h30m", "90m"},
        {"priority", "HIGH", "10"},
        {"constraint", "zone  NOT-IN b, a;host distinct", "hname unique; zone not_in a,b"},
        {"constraint", "zone not in (b, a)", "zone not_in a,b"},
        {"constraint", "zone notin('b',\"a\")", "zone not_in a,b"},
        {"constraint", "zone!=a;rack==r1", "rack in r1; zone not_in a"},
        {"constraint", "gpu_model in 'Tesla T4', L4", "gpu_model in L4,'Tesla T4'"},
        {"isa", "'avx2'", "avx2"},
        {"memory.bandwidth", "\">200 GB/s\"", ">200GB/s"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct request request;
        request_init(&request);
        set(&request, cases[i][0], cases[i][1]);
        assert_value(&request, cases[i][0], cases[i][2]);
        request_free(&request);
    }
}

UNIT_TEST(a_plain_amount_is_a_floor_or_a_ceiling_in_the_hosts_unit)
{
    struct request request;
    request_init(&request);
    set(&request, "hierarchy.l3_cache", "1GiB");
    set(&request, "throughput", ">5GB/s");
    set(&request, "power_consumption", "250W");
    const struct spec *spec = request.spec;
    assert_true(bound_admits(spec->hardware.l3_cache, 1024));
    assert_false(bound_admits(spec->hardware.l3_cache, 1023));
    assert_true(bound_admits(spec->hardware.disk_throughput, 5001));
    assert_false(bound_admits(spec->hardware.disk_throughput, 5000));
    assert_true(bound_admits(spec->policy.power_w, 250));
    assert_false(bound_admits(spec->policy.power_w, 251));
    request_free(&request);
}

UNIT_TEST(copies_share_a_spec_until_one_changes)
{
    struct request original, copy;
    request_init(&original);
    set(&original, "isa", "avx2");
    set(&original, "constraint", "zone in a");
    request_copy_terms(&copy, &original);
    assert_ptr_equal(copy.spec, original.spec);
    spec_clear(&copy, field_of("isa"));
    assert_value(&original, "isa", "avx2");
    request_free(&original);
    assert_value(&copy, "isa", "");
    assert_value(&copy, "constraint", "zone in a");
    request_free(&copy);
}

UNIT_TEST(security_may_be_tightened_but_not_relaxed)
{
    static const char *const cases[][4] = {
        /* the field, the file's value, a tighter one, a weaker one */
        {"level", "dedicated_host", "dedicated_rack", "dedicated_cpu"},
        {"noisy_neighbor_mitigation", "medium", "high", "low"},
        {"tenant_separation", "required", "required", "false"},
        {"data_residency.region", "a,b", "b", "a,c"},
        {"jurisdiction", "EU", "EU", "US"},
        {"certification", "hipaa", "hipaa,pci_dss", "pci_dss"},
        {"data_classification", "internal", "restricted", "public"},
        {"trusted_execution.type", "sev,tdx", "tdx", "sgx"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct request request;
        struct error error;
        request_init(&request);
        set(&request, cases[i][0], cases[i][1]);
        assert_false(spec_override(&request, field_of(cases[i][0]), slice_of(cases[i][3]), &error));
        assert_contains(error.message, "never relaxed");
        assert_value(&request, cases[i][0], cases[i][1]);
        assert_true(spec_override(&request, field_of(cases[i][0]), slice_of(cases[i][2]), &error));
        assert_value(&request, cases[i][0], cases[i][2]);
        request_free(&request);
    }
}

UNIT_TEST(equal_requests_are_equal_however_they_are_written)
{
    static const char *const cases[][2] = {
        {COMPLIANCE("certification: [pci_dss, hipaa]"),
         COMPLIANCE("certification: [{HIPAA: yes}, {pci-dss: required, FedRAMP: false}]")},
        {COMPLIANCE("certification: FedRAMP"), COMPLIANCE("certification: {fedramp: required}")},
        {PLACEMENT("constraint: [{attribute: spot, operator: in, values: no}, rack unique]"),
         PLACEMENT("constraint: 'Rack unique; spot == FALSE'")},
        {PLACEMENT("constraint: maxmem in 1GiB; arch in arm64"),
         PLACEMENT("constraint: arch in aarch64; maxmem in 1024")},
        {ACCELERATOR("type: a100"),
         "kind: ResourceRequest\nspec:\n " ACCELERATOR("type: a100, count: 1")},
        {"hardware: {memory: {capacity: 1Gi, numa: }}\nworkload:\n",
         "\xEF\xBB\xBF{\"hardware\":\r\n\t{\"memory\": {\"capacity\": \"1024 mib\"}}}\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct request_file first, second;
        assert_same_encoding(read_good(&first, cases[i][0]), read_good(&second, cases[i][1]));
        request_file_free(&first);
        request_file_free(&second);
    }
}

UNIT_TEST(a_file_gives_each_document)
{
    struct request_file file;
    read_good(&file, "metadata: {name: a, namespace: finance}\n"
                     "run: {command: make, env: {A: 010}}\n"
                     "---\n"
                     "metadata: {namespace: lab/it}\n"
                     "spec:\n"
                     "  workload: {execution_model: {task: {dependencies: DAG}}}\n"
                     "  after: [a]\n"
                     "  run: {command: [echo, no, 1.10]}\n");
    const struct request_document *documents = file.documents.items;
    assert_int_equal(file.documents.count, 2);
    assert_string_equal(documents[0].request.consumer, "/bank/finance");
    assert_string_equal(documents[0].env.items[0], "A=010");
    assert_string_equal(documents[1].request.consumer, "/lab/it");
    assert_string_equal(documents[1].request.after, "a");
    assert_string_equal(documents[1].request.command.items[2], "1.10");
    request_file_free(&file);
}

UNIT_TEST(mistakes_are_refused_at_their_lines)
{
    static const char *const cases[][2] = {
        {"", "f:1:1: there is no request"},
        {"apiVersion: v2\n", "f:1:13: apiVersion: 'v2' is not one of v1"},
        {"hardware:\n  memory:\n    bandwidth: 200GB\n",
         "f:3:16: hardware.memory.bandwidth: '200GB' has the wrong unit"},
        {"hardware: {memory: {bandwidth: 200}}", "needs a unit"},
        {"hardware:\n  memory:\n    bandwidth: >200GB/s\n", "quote a value that starts with '>'"},
        {"hardware: {memory: {bandwidth: >= 200GB/s}}", "quote a value that starts with '>'"},
        {"hardware:\n  storage:\n    iops: >5\n", "quote one that starts with '>'"},
        {"hardware: {memory: {capacity: '<1TB'}}", "write 1TB alone"},
        {"hardware: {memory: 1TB}", "the keys are capacity, bandwidth, hierarchy, numa"},
        {"hardware: {cpu: {cores: 1}}", "indent it as hardware.compute.cpu"},
        {"hardware: {compute: {cpu: {isa: avx51}}}", "did you mean 'avx512'"},
        {"hardware: {compute: {cpu: {isa: rack}}}", "'rack' is not an instruction set"},
        {ACCELERATOR("mig: 10gb"), "write it like 1g.10gb"},
        {"policy: {efficiency: {objective: {power_consumption: '>9W'}}}", "write \"<9W\""},
        {"policy: {quality_of_service: {slo: {availability: 0.999}}}", "write it like 99.9"},
        {PLACEMENT("constraint: {attribute: zone}"), "write it like {attribute"},
        {PLACEMENT("constraint: {attribute: zone, operator: in}"), "'in' needs values"},
        {PLACEMENT("constraint: rack unique r1"), "remove the values"},
        {PLACEMENT("constraint: zone not_in a b"), "'a b' has a space"},
        {PLACEMENT("constraint: rack not_in 1a 2b"), "'1a 2b' has a space"},
        {PLACEMENT("constraint: rack not_in '1a,2b'"), "quote each value by itself"},
        {PLACEMENT("constraint: 'zone in a, rack unique'"), "';' between constraints"},
        {PLACEMENT("preferred_region: 'eu, us'"), "one name, not a list"},
        {PLACEMENT("constraint: zoen in a"), "did you mean 'zone'"},
        {PLACEMENT("constraint: spot in maybe"), "constraint on spot: 'maybe' is not a boolean"},
        {PLACEMENT("constraint: ncpus in many"), "'many' is not a number"},
        {"\nresreq: mem >", "f:2:9: resreq: "},
        {"run: {command: python train.py}", "write a list"},
        {"metadata: {namespace: it}", "f:1:23: namespace 'it' could be /bank/it or /lab/it"},
        {"metadata: {namespace: nance}", "did you mean 'finance'"},
        {"metadata: {namespace: bank}", "work belongs to leaves"},
        {"service: {replicas: {min: 2, max: 1}}", "min is above max"},
        {JOB("type: batch") "service: {protocol: http}", "f:2:10: service: the job's type is not"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

UNIT_TEST(contradictions_are_refused_at_their_lines)
{
    static const char *const cases[][2] = {
        {ACCELERATOR("count: 1,\n slice: 1GB"), "f:2:9: give gpus or gpu_mem"},
        {ACCELERATOR("slice: 2GB,\n burst: 1GB"), "f:2:9: burst is below slice"},
        {ACCELERATOR("count: 1, burst: 1GB"), "burst is for a shared device"},
        {ACCELERATOR("count: 0, type: a100"), "none is asked for"},
        {ACCELERATOR("count: 0.5, mig: 1g.10gb"), "part of a device already"},
        {ACCELERATOR("count: 1.5"), "f:1:43: gpus must be a whole number"},
        {"hardware:\n interconnect: {type: nvlink}", "f:2:23: an interconnect links whole"},
        {"hardware: {memory: {numa: {domains: 2}}}", "needs a numa.policy"},
        {JOB("structure: {size: 2,\n min_size: 3}"), "f:2:12: min_members is above"},
        {JOB("lifetime: {max_runtime: 1h,\n estimated_runtime: 2h}"), "f:2:21: estimated_runtime"},
        {"policy: {quality_of_service: {class: best_effort, preemptible: no}}", "must be preempt"},
        {PLACEMENT("anti_affinity: {spread_across: racks}, constraint: rack same"), "another rack"},
        {PLACEMENT("constraint: hname same; zone unique"), "same hname and a unique zone"},
        {PLACEMENT("constraint: zone in a; zone not_in a"), "leave no value"},
        {PLACEMENT("constraint: spot in yes; spot not_in true"), "leave no value"},
        {PLACEMENT("constraint: region in us") COMPLIANCE("data_residency: {region: eu}"),
         "rules out"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

UNIT_TEST(a_security_field_is_never_dropped)
{
    static const char *const cases[][2] = {
        {"securty: {isolation: {level: shared}}", "did you mean 'security'"},
        {"Security: {isolation: {level: shared}}", "did you mean 'security'"},
        {"security:\n", "f:1:1: security is empty"},
        {"security:\nisolation: {level: dedicated_host}", "security is empty; indent"},
        {"security:\n isolation:\n level: dedicated_host", "f:2:2: security.isolation is empty"},
        {"security: {isolation: {level: }}", "level is empty"},
        {"security: {isolation: {level: ''}}", "the value is missing"},
        {"security: {isolation: {level:dedicated_host}}", "f:1:"},
        {"security: {isolation: {level: shared, level: shared}}", "repeats"},
        {"security: {secure_boot: required}", "as security.hardware_trust.secure_boot"},
        {"security: {hardware_trust: {secure_boot: preferred}}", "not one of required, none"},
        {"security: [isolation: {level: shared}]", "remove the dashes"},
        {"policy: {security: {isolation: {level: shared}}}", "indent it as security"},
        {"spec: {}\nsecurity: {isolation: {level: shared}}", "f:2:1: 'security' does not belong"},
        {"metadata: {security: {isolation: {level: shared}}}", "does not belong here"},
        {"run: {security: {isolation: {level: shared}}}", "does not belong here"},
        {"run: {env: {security: {isolation: {level: shared}}}}", "expected one value"},
        {"service: {security: {isolation: {level: shared}}}", "unknown key 'security'"},
        {"run: {command: a}\n---\nsecurity: {isolation: {level: shared}}",
         "f:3:1: each of a file's"},
        {COMPLIANCE("data_residency: {region: []}"), "region is empty"},
        {COMPLIANCE("data_residency: {region: [~]}"), "the value is missing"},
        {COMPLIANCE("certification: [{}]"), "expected one value"},
        {COMPLIANCE("certification: [hipaa: ]"), "write 'hipaa: required'"},
        {COMPLIANCE("certification: [hipaa: yes, HIPAA: no]"), "'hipaa' is given twice"},
        {COMPLIANCE("certification: hippa"), "did you mean 'hipaa'"},
        {COMPLIANCE("certification: fast"), "administered: true"},
        {COMPLIANCE("certification: {attestation: required}"), "trusted_execution.attestation"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

UNIT_TEST(an_encoded_spec_is_refused_rather_than_read_in_part)
{
    static const char *const cases[][2] = {
        {"\"spec\": {\"security\": {\"quantum_safe\": true}}", "unknown key 'quantum_safe'"},
        {"\"spec\": {\"security\": {\"isolation\": {\"level\": \"vault\"}}}", "is not one of"},
        {"\"spec\": {\"security\": null}", "security is empty"},
        {"\"spec\": [[[[[[[[[[1]]]]]]]]]]", "too deep"},
        {"\"security\": {}", "unknown key 'security'"},
        {"\"mem\": \"1GB\", \"spec\": {\"hardware\": {\"memory\": {\"capacity\": \"2GB\"}}}",
         "same as 'mem'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *json = text_format("{\"command\": [\"true\"], %s}", cases[i][0]);
        struct buffer packed = {0};
        struct request request;
        struct error error;
        request_init(&request);
        assert_true(msgpack_from_json(&packed, slice_of(json), &error));
        assert_false(request_restore(&request, buffer_slice(&packed), &error));
        assert_contains(error.message, cases[i][1]);
        request_free(&request);
        buffer_free(&packed);
        free(json);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_field_is_set_alone_stored_and_cleared),
        cmocka_unit_test(all_fields_together_survive_the_store),
        cmocka_unit_test(values_are_kept_as_hosts_spell_them),
        cmocka_unit_test(a_plain_amount_is_a_floor_or_a_ceiling_in_the_hosts_unit),
        cmocka_unit_test(copies_share_a_spec_until_one_changes),
        cmocka_unit_test(security_may_be_tightened_but_not_relaxed),
        cmocka_unit_test(equal_requests_are_equal_however_they_are_written),
        cmocka_unit_test(a_file_gives_each_document),
        cmocka_unit_test(mistakes_are_refused_at_their_lines),
        cmocka_unit_test(contradictions_are_refused_at_their_lines),
        cmocka_unit_test(a_security_field_is_never_dropped),
        cmocka_unit_test(an_encoded_spec_is_refused_rather_than_read_in_part),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

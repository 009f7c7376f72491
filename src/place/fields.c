/* What each field of a request's spec means for placement. Those that only score are read where
 * they do, in place/score.c; those about devices, in place/filter.c and place/links.c. */
#include "base/units.h"
#include "place/demand.h"
#include "request/spec_names.h"

struct reading {
    struct needs *needs;
    const struct demand *demand;
    const struct schema *schema;
    struct error *error;
    bool ok;
};

struct test *needs_add_test(struct needs *needs, const char *field, resource_id resource)
{
    ARRAY_PUSH(&needs->tests, (struct test){field, resource});
    return &needs->tests.items[needs->tests.count - 1];
}

/* An undeclared name fails the reading, and stands meanwhile for the first resource. */
static struct test *add(struct reading *reading, const char *field, const char *name)
{
    resource_id id = schema_require(reading->schema, slice_of(name), reading->error);
    if (id == RESOURCE_NONE)
        reading->ok = error_prefix(reading->error, "%s", field);
    struct test *test = needs_add_test(reading->needs, field, id == RESOURCE_NONE ? 0 : id);
    test->words = spec_words_of_value(name);
    return test;
}

static void need_bound(struct reading *reading, const char *field, const char *name,
                       struct bound bound)
{
    if (!bound.comparison)
        return;
    struct test *test = add(reading, field, name);
    test->kind = TEST_BOUND;
    test->bound = bound;
}

static void need_value(struct reading *reading, const char *field, const char *name,
                       struct value value)
{
    if (value.type == VALUE_UNKNOWN || (value.type == VALUE_BOOLEAN && !value.boolean))
        return;
    struct test *test = add(reading, field, name);
    test->kind = TEST_AMONG;
    ARRAY_PUSH(&test->values, value);
}

static void need_flag(struct reading *reading, const char *field, const char *name, bool is_needed)
{
    need_value(reading, field, name, value_boolean(is_needed));
}

static struct value value_of(struct reading *reading, const struct test *test, const char *word)
{
    const struct resource *resource = schema_resource(reading->schema, test->resource);
    double number = 0;
    if (resource->type == VALUE_STRING)
        return value_string(word);
    if (resource->type == VALUE_BOOLEAN)
        return value_boolean(slice_is_any_case(slice_of(word), "true") ||
                             slice_is_any_case(slice_of(word), "yes"));
    if (reading->ok && !units_parse_in(slice_of(word), resource->unit, &number, reading->error))
        reading->ok = error_prefix(reading->error, "%s", test->field);
    return value_number(number);
}

static struct test *need_any(struct reading *reading, const char *field, const char *name,
                             const word_array *words)
{
    if (!words->count)
        return NULL;
    struct test *test = add(reading, field, name);
    test->kind = TEST_AMONG;
    ARRAY_EACH (word, words)
        ARRAY_PUSH(&test->values, value_of(reading, test, *word));
    return test;
}

static void widen(struct seating *seating, enum level level)
{
    seating->is_exact = true;
    seating->whole = level > seating->whole ? level : seating->whole;
}

static void read_hardware(struct reading *reading, const struct spec_hardware *hardware)
{
    need_value(reading, "cpu.architecture", "arch", value_string(hardware->architecture));
    ARRAY_EACH (flag, &hardware->isa)
        need_flag(reading, "cpu.isa", *flag, true);
    if (hardware->threads_per_core)
        need_value(reading, "cpu.threads_per_core", "threads_per_core",
                   value_number((double)hardware->threads_per_core));
    need_bound(reading, "memory.bandwidth", "mem_bandwidth", hardware->mem_bandwidth);
    need_bound(reading, "hierarchy.l3_cache", "l3_cache", hardware->l3_cache);
    need_value(reading, "storage.type", "disk_type", value_string(hardware->disk_type));
    need_bound(reading, "storage.iops", "disk_iops", hardware->disk_iops);
    need_bound(reading, "storage.throughput", "disk_throughput", hardware->disk_throughput);
    need_bound(reading, "network.bandwidth", "net_bandwidth", hardware->net_bandwidth);
    need_flag(reading, "network.latency", "rdma", hardware->needs_rdma);
    if (hardware->disk_bytes)
        ARRAY_PUSH(&reading->needs->reserves,
                   (struct resreq_usage){schema_builtin(reading->schema, "disk_capacity"),
                                         (double)hardware->disk_bytes / (double)UNITS_MIB});
    need_flag(reading, "accelerator.burst", "gpu_limits", hardware->gpu_burst_bytes);
    need_flag(reading, "accelerator.swap", "gpu_swap", hardware->may_swap);
}

static void read_devices(struct reading *reading, const struct spec *spec)
{
    const struct spec_hardware *hardware = &spec->hardware;
    const struct demand *demand = reading->demand;
    struct needs *needs = reading->needs;
    if (!demand_has_gpus(demand))
        return;
    needs->filters_gpus = hardware->gpu_type || hardware->gpu_mem_mib.comparison ||
                          hardware->gpu_burst_bytes || hardware->mig ||
                          spec->policy.power_w.comparison;
    needs->needs_links = hardware->link_type || hardware->link_shape ||
                         hardware->link_domain_gpus || hardware->link_bandwidth.comparison;
}

static void read_numa(struct seating *seating, const struct spec_hardware *hardware)
{
    enum numa_policy policy = hardware->numa_policy;
    if (!policy && hardware->numa_domains)
        policy = NUMA_STRICT_LOCAL;
    if (!policy)
        return;
    seating->is_exact = true;
    seating->memory = policy;
    seating->most_units = hardware->numa_domains;
    seating->is_wish = policy == NUMA_PREFERRED;
    seating->is_local = policy != NUMA_INTERLEAVE || hardware->numa_domains;
    seating->confined = seating->is_local ? LEVEL_NODE : LEVEL_THREAD;
}

static double closeness_of(const struct spec_workload *workload)
{
    static const double by_traffic[] = {
        [TRAFFIC_UNSTATED] = 1,   [TRAFFIC_NONE] = 0.01,          [TRAFFIC_POINT_TO_POINT] = 1,
        [TRAFFIC_BROADCAST] = 2,  [TRAFFIC_PARAMETER_SERVER] = 2, [TRAFFIC_ALL_REDUCE] = 4,
        [TRAFFIC_ALL_TO_ALL] = 8,
    };
    static const double by_degree[] = {1, 0.5, 1, 2, 4};
    static const double by_latency[] = {1, 2, 4, 16, 64};
    return by_traffic[workload->traffic] * by_degree[workload->traffic_volume] *
           by_degree[workload->traffic_frequency] *
           by_latency[workload->sensitivity[STRAIN_NETWORK_LATENCY]];
}

static void read_workload(struct needs *needs, const struct spec_workload *workload)
{
    needs->formation.closeness = closeness_of(workload);
    needs->formation.is_tight = workload->sensitivity[STRAIN_NETWORK_LATENCY] == DEGREE_CRITICAL;
    /* Work can be kept apart within a host only if it is known where it runs. */
    needs->seating.is_exact |= needs->traits.slows_clock ||
                               workload->sensitivity[STRAIN_MEMORY_BANDWIDTH] > DEGREE_LOW ||
                               workload->sensitivity[STRAIN_L3_CACHE] > DEGREE_LOW ||
                               workload->sensitivity[STRAIN_CPU_FREQUENCY] > DEGREE_LOW;
}

static void read_constraint(struct reading *reading, const struct constraint *constraint)
{
    struct formation *formation = &reading->needs->formation;
    const char *field = "placement.constraint";
    struct test *test = need_any(reading, field, constraint->attribute, &constraint->values);
    if (test && constraint->operator== CONSTRAINT_NOT_IN)
        test->kind = TEST_NOT_AMONG;
    if (constraint->operator== CONSTRAINT_SAME)
        ARRAY_PUSH(&formation->same, add(reading, field, constraint->attribute)->resource);
    if (constraint->operator== CONSTRAINT_UNIQUE)
        ARRAY_PUSH(&formation->unique, add(reading, field, constraint->attribute)->resource);
}

static void read_policy(struct reading *reading, const struct spec_policy *policy)
{
    struct formation *formation = &reading->needs->formation;
    if (policy->class == CLASS_LATENCY_CRITICAL)
        widen(&reading->needs->seating, LEVEL_CORE);
    if (policy->cost_per_hour.comparison)
        add(reading, "budget.max_cost_per_hour", "cost_per_hour");
    if (policy->spread_across)
        ARRAY_PUSH(&formation->unique,
                   add(reading, "anti_affinity.spread_across", policy->spread_across)->resource);
    ARRAY_EACH (constraint, &policy->constraints)
        read_constraint(reading, constraint);
    formation->is_scattered = policy->availability_pct > 0 || policy->density == DENSITY_SPREAD;
    formation->scatter = policy->availability_pct >= 99.99  ? REACH_ZONE
                         : policy->availability_pct >= 99.9 ? REACH_RACK
                                                            : REACH_HOST;
}

static void read_security(struct reading *reading, const struct spec_security *security)
{
    static const char *const classes[] = {NULL, "public", "internal", "confidential", "restricted"};
    if (security->isolation == ISOLATION_DEDICATED_CPU || security->guards_side_channels)
        widen(&reading->needs->seating, LEVEL_CORE);
    if (security->noise_mitigation >= DEGREE_LOW)
        widen(&reading->needs->seating,
              security->noise_mitigation == DEGREE_LOW ? LEVEL_CORE : LEVEL_L3);
    if (security->isolation == ISOLATION_DEDICATED_RACK)
        add(reading, "isolation.level", "rack");
    need_flag(reading, "isolation.side_channel_protection", "cpu_mitigations",
              security->guards_side_channels);
    need_any(reading, "data_residency.region", "region", &security->regions);
    need_any(reading, "data_residency.jurisdiction", "jurisdiction", &security->jurisdictions);
    ARRAY_EACH (name, &security->certifications)
        need_flag(reading, "compliance.certification", *name, true);
    word_array enough = {(char **)classes + security->classification,
                         security->classification ? COUNT_OF(classes) - security->classification
                                                  : 0};
    need_any(reading, "compliance.data_classification", "data_classification", &enough);
    need_any(reading, "trusted_execution.type", "tee", &security->tees);
    need_flag(reading, "trusted_execution.attestation", "attested", security->needs_attestation);
    need_flag(reading, "hardware_trust.secure_boot", "secure_boot", security->needs_secure_boot);
    need_flag(reading, "hardware_trust.hardware_root_of_trust", "tpm", security->needs_tpm);
    need_flag(reading, "hardware_trust.confidential_computing", "confidential_computing",
              security->needs_confidential_computing);
}

static bool has_wishes(const struct spec *spec)
{
    const struct spec_workload *workload = &spec->workload;
    const struct spec_policy *policy = &spec->policy;
    bool any = spec->hardware.numa_policy == NUMA_PREFERRED || workload->traffic > TRAFFIC_NONE ||
               workload->datasets.count || workload->working_set_bytes ||
               workload->access == ACCESS_RANDOM || policy->latency_p99_ms.comparison ||
               policy->class == CLASS_LATENCY_CRITICAL || policy->cost || policy->avoids_hotspots ||
               policy->density || policy->preferred_region;
    for (enum strain strain = 0; strain < STRAIN_NETWORK_LATENCY; strain++)
        any |= workload->sensitivity[strain] != DEGREE_UNSTATED;
    return any;
}

bool needs_read_spec(struct needs *needs, const struct demand *demand, const struct schema *schema,
                     struct error *error)
{
    const struct spec *spec = needs->spec;
    struct reading reading = {needs, demand, schema, error, true};
    read_hardware(&reading, &spec->hardware);
    read_devices(&reading, spec);
    read_numa(&needs->seating, &spec->hardware);
    read_workload(needs, &spec->workload);
    read_policy(&reading, &spec->policy);
    read_security(&reading, &spec->security);
    needs->spec_test_count = needs->tests.count;
    needs->has_wishes = has_wishes(spec) || needs->traits.slows_clock;
    return reading.ok;
}

struct traits demand_traits(const struct spec *spec, const struct resreq *resreq,
                            const struct schema *schema)
{
    const struct resreq_units *units = resreq ? &resreq_needs(resreq)->cu : NULL;
    struct traits traits = {.separates_tenants = spec->security.separates_tenants};
    if (spec->security.isolation == ISOLATION_DEDICATED_RACK || (units && units->exclusive)) {
        traits.keeps_domain = true;
        traits.domain = units && units->exclusive ? units->type : schema_builtin(schema, "rack");
    }
    traits.keeps_host = traits.keeps_domain || spec->security.isolation == ISOLATION_DEDICATED_HOST;
    ARRAY_EACH (flag, &spec->hardware.isa)
        traits.slows_clock |= slice_starts_with(slice_of(*flag), "avx512");
    for (enum strain strain = 0; strain < STRAIN_COUNT; strain++)
        traits.sensitivity[strain] = (uint8_t)spec->workload.sensitivity[strain];
    return traits;
}

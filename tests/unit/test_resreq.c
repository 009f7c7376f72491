#include "../memory_files.h"
#include "ontology/resreq_needs.h"
#include "unit.h"

static const char site[] =
    "resources:\n"
    "  wait: {type: numeric, higher: load, interval: 5s}\n"
    "  disk: {type: numeric, higher: capacity, unit: GiB, consumable: true}\n"
    "  seats: {type: numeric, higher: capacity, consumable: true}\n"
    "  T2_µs: {type: numeric, higher: capacity}\n"
    "  serial: {type: numeric}\n"
    "  link: {type: string}\n"
    "  quick: {type: boolean}\n"
    "  awake: {type: boolean, interval: 1s}\n"
    "hosts:\n"
    "  a: {cpus: 8, mem: 64GiB, values: {wait: 3, disk: 100, link: ib-hdr, quick: yes, type: ARM,\n"
    "      rack: r1, zone: r1, T2_µs: 80, cost_per_hour: 4, swp: 10, ttft_p95: 1500}}\n"
    "  b: {cpus: 4, mem: 16GiB, values: {wait: 0, disk: 8, link: 1.10, awake: no, model: M9,\n"
    "      rack: r1, zone: z1, cost_per_hour: 12, mem_bandwidth: 300, disk_iops: 200k}}\n"
    "  c: {cpus: 4, mem: 2GiB, values: {wait: 3, disk: 200, link: quick, awake: yes}}\n"
    "  quick-1.x: {}\n";

static int set_up(void **state)
{
    struct error error;
    *state = memory_files_config(slice_of(site), SLICE(""), CONFIG_SCENARIO, &error);
    if (!*state)
        fail_msg("%s", error.message);
    return 0;
}

static int tear_down(void **state)
{
    config_destroy(*state);
    return 0;
}

static struct resreq *compile(const struct config *config, const char *text)
{
    size_t offset;
    struct error error;
    struct resreq *resreq = resreq_compile(slice_of(text), config->ontology, &offset, &error);
    if (!resreq)
        fail_msg("%s: %s", text, error.message);
    return resreq;
}

/* `expected` is the first letter of each host, in order. */
static void assert_query(const struct config *config, const char *text, const char *expected)
{
    struct resreq *resreq = compile(config, text);
    size_t count;
    uint32_t *rows = resreq_query(resreq, config->ontology, ENTITY_HOST, &count);
    char found[8] = "";
    for (size_t i = 0; i < count; i++)
        found[i] = ontology_name(config->ontology, (struct entity){ENTITY_HOST, rows[i]})[0];
    if (strcmp(found, expected) != 0)
        fail_msg("%s gave '%s', not '%s'", text, found, expected);
    free(rows);
    resreq_destroy(resreq);
}

static void assert_refused(const struct config *config, const char *text, const char *fault)
{
    size_t offset;
    struct error error;
    if (resreq_compile(slice_of(text), config->ontology, &offset, &error))
        fail_msg("%s was accepted", text);
    assert_contains(error.message, fault);
}

UNIT_TEST(selects_and_orders)
{
    static const char *const cases[][2] = {
        {"", "abcq"},
        {"select[]", "abcq"},
        {"SELECT ( wait = 3 ), Order [ disk, ]", "ca"},
        {"quick select[wait > 0] select[disk < 150]", "a"},
        /* Three values. */
        {"!(wait > 0)", "b"},
        {"awake || wait == 3", "ac"},
        {"!(awake && wait == 0)", "abc"},
        {"!awake", "b"},
        {"!quick", "bcq"},
        {"!(disk / wait > 1000)", "ac"},
        {"!defined(wait)", "q"},
        {"defined(quick)", "a"},
        {"defined(awake)", "bc"},
        {"awake == 0 || quick == true", "ab"},
        /* Precedence. */
        {"10 - wait - 2 == 5", "ac"},
        {"-wait * 2 + 12 / 2 / 3 == -4", "ac"},
        {"wait == 0 || quick && disk > 500", "b"},
        /* Units. */
        {"maxmem == 16G", "b"},
        {"maxmem == 16 gb && 0.015625T == maxmem", "b"},
        {"disk == 8192M", "b"},
        {"maxmem >= ncpus * 4GiB", "ab"},
        {"maxmem / ncpus > 4G", "a"},
        {"maxmem / 1G == 2", "c"},
        {"maxmem > disk", "b"},
        {"maxmem / disk == 2", "b"},
        {"vllm_ttft_p95 > 1s && ttft_p95 < 1.6s", "a"},
        {"mem_bandwidth > 0.2TB/s && disk_iops == 200k", "b"},
        {"cost_per_hour < $10", "a"},
        {"ttft_p95 == 1500 ms && ttft_p95 < 2 s order(wait)", "a"},
        {"mem_bandwidth == 2400 Gbps || gpu_util < 50 % || gpu_power < 250 W", "b"},
        /* Strings and names. */
        {"link == ib-hdr", "a"},
        {"link == 1.10", "b"},
        {"link == 1.1", ""},
        {"link == quick", "c"},
        {"ib-hdr != link", "bc"},
        {"link == IB-HDR", ""},
        {"rack == zone", "a"},
        {"rack == 'zone'", ""},
        {"link ==\u00A0\u201Cib-hdr\u201D || link == \u2018quick'", "ac"},
        {"T2_µs > 50 && swap == 10", "a"},
        {"ARM || M9", "ab"},
        {"!'a' && !b", "cq"},
        {"quick-1.x", "q"},
        {"'quick'", "a"},
        {"type == any", "abcq"},
        {"type != any", ""},
        {"type == local", "a"},
        /* Order. */
        {"order[wait]", "bacq"},
        {"order[!-wait]", "acbq"},
        {"order[wait:disk]", "bcaq"},
        {"order(ncpus, -disk)", "abcq"},
        {"1*{quick} + 3*{select[wait == 0] span[ptile=1]}", "ab"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_query(*state, cases[i][0], cases[i][1]);
}

UNIT_TEST(a_lone_host_may_be_named_like_a_number)
{
    static const char *const cases[][2] = {
        {"cpu-01", "c"},
        {"select(login || 10.0.0.1) order(ncpus)", "1l"},
        {"!(mem-1) && !io.example.com && !cpu-01", "1l"},
        {"mem-1 == 1023", "m"},
        {"(mem-1) == 1023", "m"},
        {"1023 == (mem-1) && mem-1", "m"},
        {"-login == -2", "l"},
    };
    struct error error;
    struct config *config = memory_files_config(SLICE("hosts:\n"
                                                      "  cpu-01,10.0.0.1,io.example.com: {}\n"
                                                      "  login: {values: {ls: 2}}\n"
                                                      "  mem-1: {mem: 1GiB}\n"),
                                                SLICE(""), CONFIG_SCENARIO, &error);
    assert_non_null(config);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_query(config, cases[i][0], cases[i][1]);
    config_destroy(config);
}

UNIT_TEST(a_refusal_names_its_cause)
{
    static const char *const cases[][2] = {
        {"wiat > 1", "did you mean 'wait'"},
        {"1 + wiat > 1", "did you mean 'wait'"},
        {"wiat == 1", "did you mean 'wait'"},
        {"lnik == eth", "did you mean 'link'"},
        {"quik", "did you mean 'quick'"},
        {"vllm_ncpus > 1", "write 'ncpus'"},
        {"selct[quick]", "did you mean 'select'"},
        {"\"select[quick]\"", "remove the quotes"},
        {"wait", "must compare it"},
        {"link > 'a'", "link is a string"},
        {"wait == 'long'", "wait is a number"},
        {"quick + 1 > 0", "needs numbers"},
        {"0 < wait < 5", "join conditions"},
        {"quick and awake", "write '&&'"},
        {"quick | awake", "write '||'"},
        {"not quick", "write '!'"},
        {"wait \u2265 1", "write '>='"},
        {"select(quick]", "expected ')'"},
        {"link == 'ib", "closing quote"},
        {"link == llama3:8b", "needs quotes"},
        {"seats > 2G", "has no unit"},
        {"maxmem > 5s", "counts in MiB"},
        {"wait > 1e999", "too large"},
        {"wait > \xff", "UTF-8"},
        {"wait=2:disk=30:link=eth:-quick",
         "select[wait <= 2 && disk >= 30 && link == eth && !quick]"},
        {"wait < $LIMIT", "'$LIMIT' is an unexpanded template"},
        {"wait < $1", "unexpanded template"},
        {"link == {{ link }}", "unexpanded template"},
        {"hname != '${BAD}'", "unexpanded template"},
        {"span[ptile=%n%]", "unexpanded template"},
        {"order[link]", "only numbers order"},
        {"order[serial]", "higher: load"},
        {"order[wait] order[disk]", "twice"},
        {"rusage[wait=1]", "not consumable"},
        {"rusage[seats=1,seats=2]", "twice"},
        {"rusage[seats=-1]", "0 or more"},
        {"rusage[seats=1:decay=1]", "needs a duration"},
        {"rusage[duration=5]", "no amount"},
        {"span[hosts=2]", "hosts=1"},
        {"span[ptile=0]", "from 1"},
        {"span[tile=2]", "did you mean 'ptile'"},
        {"same[wait]", "static"},
        {"cu[type=wait]", "static string"},
        {"cu[balance:balance]", "twice"},
        {"affinity[socket(1,same=core)]", "wider"},
        {"affinity[core:membind=near]", "localonly or localprefer"},
        {"2*{1*{quick}}", "nests"},
        {"{quick} + 2*{awake}", "without a count"},
        {"2*{quick} order[wait]", "inside the braces"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(*state, cases[i][0], cases[i][1]);
}

static const char *nest(struct buffer *text, const char *open, size_t count, const char *middle,
                        const char *close)
{
    text->size = 0;
    for (size_t i = 0; i < count; i++)
        buffer_append_text(text, open);
    buffer_append_text(text, middle);
    for (size_t i = 0; i < count; i++)
        buffer_append_text(text, close);
    return buffer_text(text);
}

UNIT_TEST(limits_are_exact)
{
    struct buffer text = {0};
    assert_query(*state, nest(&text, "(", 64, "quick", ")"), "a");
    assert_refused(*state, nest(&text, "(", 65, "quick", ")"), "64 levels");
    assert_refused(*state, nest(&text, "!", 8000, "quick", ""), "64 levels");
    assert_query(*state, nest(&text, "0||1&&true==(", 64, "1<2+3*4", ")"), "abcq");
    assert_query(*state, nest(&text, "1+", 4091, "wait==4091", ""), "b");
    assert_int_equal(text.size, RESREQ_MAX_BYTES);
    assert_refused(*state, nest(&text, "1+", 4091, "wait==4091 ", ""), "8 KiB");
    buffer_free(&text);
}

UNIT_TEST(dynamic_values_may_be_left_open_or_overridden)
{
    static const struct {
        const char *text;
        bool could;
    } cases[] = {
        {"wait > 100", true},
        {"!(wait > 0)", true},
        {"wait > 100 && !quick", false},
        {"awake || ncpus > 64", true},
        {"defined(awake)", true},
        {"seats + wait > 0", false},
        {"!(seats > 0 && awake)", true},
    };
    const struct config *config = *state;
    struct resreq_override busy = {schema_find(config->schema, SLICE("wait")), value_number(500)};
    struct resreq_subject subject = {config->ontology, {ENTITY_HOST, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct resreq *resreq = compile(config, cases[i].text);
        assert_false(resreq_selects(resreq, &subject));
        assert_int_equal(resreq_could_select(resreq, &subject), cases[i].could);
        resreq_destroy(resreq);
    }
    struct resreq *resreq = compile(config, "select[wait > 100 && wait < 900] order[wait]");
    struct resreq_subject overridden = {config->ontology, {ENTITY_HOST, 1}, &busy, 1};
    assert_true(resreq_selects(resreq, &overridden));
    assert_true(resreq_compare(resreq, &subject, &overridden) < 0);
    size_t count;
    assert_int_equal(resreq_resources(resreq, &count)[0], busy.resource);
    assert_int_equal(count, 1);
    assert_null(resreq_other_section(resreq));
    resreq_destroy(resreq);
}

UNIT_TEST(other_sections_are_kept_for_placement)
{
    const struct config *config = *state;
    struct resreq *resreq = compile(
        config, "rusage[mem=2G/task:disk=5:duration=90s:decay=1, seats=2 || seats=3:duration=4] "
                "span[ptile='!',ARM:6] same[type:rack] cu[type=zone:maxcus=2:excl] "
                "affinity[core(4,same=numa,exclusive=(socket,injob))*2:membind=localonly:"
                "distribute=pack(socket=1)]");
    const struct resreq_needs *needs = resreq_needs(resreq);
    assert_string_equal(resreq_other_section(resreq), "rusage");
    assert_int_equal(needs->rusage.count, 2);
    const struct resreq_usage *usages = needs->rusage.items[0].usages.items;
    assert_true(usages[0].amount == 2048 && usages[0].scope == RESREQ_PER_TASK && usages[0].decays);
    assert_true(usages[1].duration_ms == 90000 && usages[2].duration_ms == 0);
    assert_int_equal(needs->rusage.items[1].usages.items[0].duration_ms, 240000);
    assert_true(needs->span.kind == RESREQ_SPAN_TILE && needs->span.tiles.items[0].count == 6);
    assert_int_equal(needs->same.items[1], schema_builtin(config->schema, "rack"));
    assert_int_equal(needs->cu.type, schema_builtin(config->schema, "zone"));
    assert_true(needs->cu.most_units == 2 && needs->cu.exclusive && !needs->cu.balance);
    assert_true(needs->affinity.count == 4 && needs->affinity.repeats == 2);
    assert_int_equal(needs->affinity.exclusions, 1U << RESREQ_EXCLUDE_INJOB);
    assert_int_equal(needs->affinity.pack_level, RESREQ_LEVEL_SOCKET);
    resreq_destroy(resreq);

    resreq = compile(config, "{2*{quick} + {awake}} || {span[hosts=1]}@5 same[model]");
    needs = resreq_needs(resreq);
    assert_int_equal(needs->form, RESREQ_ALTERNATIVE);
    assert_int_equal(needs->terms.items[1].delay_ms, 300000);
    needs = resreq_needs(needs->terms.items[0].resreq);
    assert_true(needs->terms.items[0].members == 2 && needs->terms.items[1].members == 0);
    resreq_destroy(resreq);
}

UNIT_TEST(the_caret_counts_characters)
{
    const struct config *config = *state;
    struct slice text = SLICE("T2_µs\t> oops");
    size_t offset;
    struct error error;
    assert_null(resreq_compile(text, config->ontology, &offset, &error));
    resreq_show_fault(text, offset, &error);
    assert_contains(error.message, "\n    T2_µs > oops\n            ^");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(selects_and_orders),
        cmocka_unit_test(a_lone_host_may_be_named_like_a_number),
        cmocka_unit_test(a_refusal_names_its_cause),
        cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(dynamic_values_may_be_left_open_or_overridden),
        cmocka_unit_test(other_sections_are_kept_for_placement),
        cmocka_unit_test(the_caret_counts_characters),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

#include "unit.h"

#include "base/buffer.h"
#include "gateway/tally.h"

static void trace(void *context, const struct reading *readings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool known = readings[i].value.type != VALUE_UNKNOWN;
        buffer_printf(context, "%s=%g ", readings[i].part, known ? readings[i].value.number : NAN);
    }
}

UNIT_TEST(own_values_hide_learned_ones_and_only_they_are_reported)
{
    struct schema *schema = schema_create();
    struct ontology *configured = ontology_create(schema);
    struct entity a = ontology_add_instance(configured, SLICE("a"));
    resource_id depth = schema_builtin(schema, "queue_depth");
    resource_id region = schema_builtin(schema, "region");
    struct entity b = ontology_add_instance(configured, SLICE("b"));
    ontology_pin(configured, b, region, value_string("us"));
    struct tally *tally = tally_create(configured);
    struct buffer heard = {0};
    struct reading_sink sink = {trace, &heard};

    tally_own(tally, a.row, depth, value_number(1));
    tally_own(tally, a.row, depth, value_number(2));
    tally_learn(tally, &(struct reading){"a", depth, value_number(9)});
    tally_learn(tally, &(struct reading){"stranger", depth, value_number(8)});
    tally_learn(tally, &(struct reading){"a", region, value_string("eu")});
    tally_learn(tally, &(struct reading){"b", region, value_string("eu")});
    assert_string_equal(ontology_get(tally_ontology(tally), b, region).string, "us");
    assert_true(ontology_get(tally_ontology(tally), a, depth).number == 2);
    assert_string_equal(ontology_get(tally_ontology(tally), a, region).string, "eu");
    tally_report(tally, false, sink);
    tally_report(tally, false, sink);
    assert_string_equal(buffer_text(&heard), "a=2 ");
    tally_report(tally, true, sink);

    tally_own(tally, a.row, depth, value_unknown());
    assert_true(ontology_get(tally_ontology(tally), a, depth).number == 9);
    tally_report(tally, false, sink);
    tally_report(tally, true, sink);
    assert_string_equal(buffer_text(&heard), "a=2 a=2 a=nan ");

    buffer_free(&heard);
    tally_destroy(tally);
    ontology_destroy(configured);
    schema_destroy(schema);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(own_values_hide_learned_ones_and_only_they_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

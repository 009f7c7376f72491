#include "base/buffer.h"
#include "base/memory.h"
#include "unit.h"
#include "wire/yaml.h"

static void render(struct buffer *out, const struct yaml_node *node)
{
    if (node->kind <= YAML_TEXT) {
        buffer_append_text(out, node->kind == YAML_TEXT ? node->text : "-");
        return;
    }
    buffer_append_text(out, node->kind == YAML_MAP ? "{" : "[");
    for (size_t i = 0; i < node->count; i++) {
        buffer_append_text(out, i ? " " : "");
        if (node->kind == YAML_MAP)
            buffer_printf(out, "%s=", node->pairs[i].key->text);
        render(out, node->kind == YAML_MAP ? node->pairs[i].value : node->items[i]);
    }
    buffer_append_text(out, node->kind == YAML_MAP ? "}" : "]");
}

/* The documents in short form, or the error. */
static void assert_reads(struct slice text, const char *expected)
{
    struct error error;
    struct yaml_tree *tree = yaml_tree_read("f", text, &error);
    if (!tree) {
        assert_contains(error.message, expected);
        return;
    }
    size_t count;
    const struct yaml_node *const *documents = yaml_tree_documents(tree, &count);
    struct buffer out = {0};
    for (size_t i = 0; i < count; i++)
        render(&out, documents[i]);
    assert_string_equal(buffer_text(&out), expected);
    buffer_free(&out);
    yaml_tree_destroy(tree);
}

UNIT_TEST(files_as_people_save_them)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"# nothing\n---\n", ""},
        {"\uFEFFa: no\r\nb: [010, 1.10, ~, 'null', !!str null]\r\nc:\r\n",
         "{a=no b=[010 1.10 - null null] c=-}"},
        {"a: 1\n---\nb: 2\n...\n", "{a=1}{b=2}"},
        {"a: &x {p: 1, q: 2}\nb: {q: 3, <<: [*x, {p: 4, r: 5}]}", "{a={p=1 q=2} b={p=1 r=5 q=3}}"},
        {"{'<<': 1}", "{<<=1}"},
        {"\t{\n\t\"a\"\n\t:\t[1,true,null],\"b\":\"\\/\"\n}\n\t", "{a=[1 true -] b=/}"},
        {"[\"\\ud83d\\uDE00\", \"\\\\ud83d\\\\ude00\", \"a\u2028 b\x7f\"]",
         "[\U0001F600 \\ud83d\\ude00 a\u2028 b\x7f]"},
        {"{a: 'x\"\ty', b: [1,],}", "{a=x\"\ty b=[1]}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_reads(slice_of(cases[i][0]), cases[i][1]);
    assert_reads(SLICE("\xFF\xFE"
                       "a\0:\0 \0\xB5\0\x3D\xD8\x00\xDE"),
                 "{a=µ\U0001F600}");
    assert_reads(SLICE("\xFE\xFF\0[\0x\0]"), "[x]");
}

UNIT_TEST(faults_have_a_place_and_a_fix)
{
    static const char *const cases[][2] = {
        {"a: 1\nb: 2\n'a': 3", "f:3:1: the key 'a' repeats that of line 1"},
        {"{\"\\ud83d\\ude00\": 1, \"b\": 1, \"b\": 2}", "f:1:29: the key 'b'"},
        {"a:\n\tb: 1", "f:2:1: found character that cannot start any token; indent with spaces"},
        {"a: [1,\n\n", "f:3:1:"},
        {"a: 1\nµ: caf\xE9 noir", "f:2:8: invalid trailing UTF-8 octet; save the file as UTF-8"},
        {"a: &x [*x]", "f:1:8: no anchor &x"},
        {"a: !fast", "quote text that starts with '!'"},
        {"a: \"x\\0y\"", "NUL"},
        {"[a]: 1", "a key must be text"},
        {"```yaml\na: 1\n```", "Markdown fence"},
        {"a:\u00A01\nb: 2", "no-break spaces"},
        {"{\n// note\n\"a\": 1}", "a comment starts with '#'"},
        {"select: ! spot", "quote text that starts with '!'"},
        {"select: !spot && avx2", "quote text that starts with '!'"},
        {"select: !(spot || avx2)", "quote text that starts with '!'"},
        {"<<: 3", "takes a map"},
        {"%TAG !e! tag:example,2000:\n---\na: 1", "f:1:1: %TAG"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_reads(slice_of(cases[i][0]), cases[i][1]);
}

static void repeat(struct buffer *out, const char *text, size_t count)
{
    while (count--)
        buffer_append_text(out, text);
}

UNIT_TEST(depth_and_aliases_are_limited)
{
    struct buffer text = {0};
    repeat(&text, "[", 64);
    repeat(&text, "]", 64);
    const char *deepest = buffer_text(&text);
    assert_reads(slice_of(deepest), deepest);

    struct buffer more = {0};
    buffer_printf(&more, "- &a %.*s\n- [*a]", 126, deepest + 1);
    assert_reads(buffer_slice(&more), "f:2:4: the limit is 64 levels");
    more.size = 0;
    repeat(&more, "[", 4000000);
    assert_reads(buffer_slice(&more), "f:1:65: the limit is 64 levels");

    more.size = 0;
    buffer_append_text(&more, "- &l0 x\n");
    for (int level = 1; level < 40; level++)
        buffer_printf(&more, "- &l%d [*l%d, *l%d]\n", level, level - 1, level - 1);
    assert_reads(buffer_slice(&more), "a million nodes");

    more.size = 0;
    buffer_append_text(&more, "- &long ");
    repeat(&more, "x", 1 << 20);
    repeat(&more, "\n- *long", 65);
    assert_reads(buffer_slice(&more), "f:66:3: aliases may add");
    buffer_free(&more);
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_as_people_save_them),
        cmocka_unit_test(faults_have_a_place_and_a_fix),
        cmocka_unit_test(depth_and_aliases_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "request/spec_reference.h"

#include <assert.h>
#include <ctype.h>

#include "base/text.h"
#include "request/spec_paths.h"
#include "request/spec_value.h"
#include "wire/msgpack.h"
#include "wire/msgpack_json.h"

static const char *kind_of_flag(const struct request_field *flag)
{
    return flag->type == REQUEST_SIZE       ? "a size"
           : flag->type == REQUEST_DURATION ? "a duration"
           : flag->type == REQUEST_BOOLEAN  ? "true, false"
                                            : "a number";
}

void spec_describe_values(const struct spec_field *field, struct buffer *out)
{
    static const char *const kinds[] = {
        [SPEC_WORD] = "a name",          [SPEC_ANY_OF] = "names",
        [SPEC_ALL_OF] = "names",         [SPEC_AT_LEAST] = "at least, or a comparison",
        [SPEC_AT_MOST] = "at most",      [SPEC_COUNT] = "a number",
        [SPEC_SIZE] = "a size",          [SPEC_DURATION] = "a duration",
        [SPEC_PERCENT] = "a percentage", [SPEC_CONSTRAINTS] = "constraints",
    };
    if (field->type == SPEC_FLAG) {
        buffer_append_text(out, kind_of_flag(request_field_of(field->key)));
    } else if (!field->words || field->names_values) {
        buffer_append_text(out, kinds[field->type]);
    } else {
        for (const struct spec_word *word = field->words; word->name; word++)
            buffer_printf(out, "%s%s", word == field->words ? "" : ", ", word->name);
    }
}

void spec_describe_field(const struct spec_field *field, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    struct buffer values = {0};
    spec_describe_values(field, &values);
    msgpack_put_text(msgpack_field(map, "path"), field->path);
    msgpack_put_text(msgpack_field(map, "tail"), spec_field_tail(field));
    msgpack_put_text(msgpack_field(map, "flag"),
                     field->key ? request_field_of(field->key)->flag : NULL);
    msgpack_put_text(msgpack_field(map, "values"), buffer_text(&values));
    msgpack_put_text(msgpack_field(map, "example"), field->example);
    msgpack_put_text(msgpack_field(map, "description"), field->help);
    struct msgpack_open synonyms = msgpack_begin_map(msgpack_field(map, "synonyms"));
    for (const struct spec_word *word = field->words; word && word->name; word++) {
        for (struct slice rest = slice_of(word->synonyms); rest.size;) {
            msgpack_put_string(msgpack_item(synonyms), slice_cut(&rest, ' '));
            msgpack_put_text(out, word->name);
        }
    }
    buffer_free(&values);
}

/* Adds the pairs of a JSON object that is written with ' for ". */
static void put_pairs(struct msgpack_open map, const char *object)
{
    char *json = text_copy(object);
    for (char *at = json; (at = strchr(at, '\''));)
        *at = '"';
    struct buffer packed = {0};
    bool is_json = msgpack_from_json(&packed, slice_of(json), &(struct error){0});
    assert(is_json);
    struct slice rest = msgpack_items(buffer_slice(&packed));
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        buffer_append_slice(msgpack_item(map), key);
        buffer_append_slice(map.out, value);
    }
    buffer_free(&packed);
    free(json);
}

/* JSON Schema's patterns have no flag for letter case. */
static void append_spelling(struct buffer *pattern, struct slice word)
{
    buffer_append_text(pattern, pattern->size ? "|" : "^ *(");
    for (size_t i = 0; i < word.size; i++) {
        int next = (unsigned char)word.data[i];
        if (isalpha(next))
            buffer_printf(pattern, "[%c%c]", toupper(next), tolower(next));
        else
            buffer_printf(pattern, next == '_' ? "[-_. ]?" : "%c", next);
    }
}

/* Editors offer the names, and accept the other spellings. YAML reads some as booleans or numbers.
 */
static void put_words(struct msgpack_open map, const struct spec_word *words)
{
    struct msgpack_open choices = msgpack_begin_array(msgpack_field(map, "anyOf"));
    struct msgpack_open names =
        msgpack_begin_array(msgpack_field(msgpack_begin_map(msgpack_item(choices)), "enum"));
    struct buffer pattern = {0};
    for (const struct spec_word *word = words; word->name; word++) {
        msgpack_put_text(msgpack_item(names), word->name);
        append_spelling(&pattern, slice_of(word->name));
        for (struct slice rest = slice_of(word->synonyms); rest.size;)
            append_spelling(&pattern, slice_cut(&rest, ' '));
    }
    buffer_append_text(&pattern, ") *$");
    struct msgpack_open others = msgpack_begin_map(msgpack_item(choices));
    msgpack_put_text(msgpack_field(others, "type"), "string");
    msgpack_put_text(msgpack_field(others, "pattern"), buffer_text(&pattern));
    if (spec_word_find(words, SLICE("true"), NULL))
        put_pairs(msgpack_begin_map(msgpack_item(choices)), "{'type': 'boolean'}");
    if (spec_word_find(words, SLICE("1"), NULL))
        put_pairs(msgpack_begin_map(msgpack_item(choices)), "{'enum': [0, 1]}");
    buffer_free(&pattern);
}

static void put_word_list(struct msgpack_open map, const struct spec_word *words)
{
    put_pairs(map, "{'type': ['string', 'array']}");
    put_words(msgpack_begin_map(msgpack_field(map, "items")), words);
}

static void put_reference(struct msgpack_open map, const char *name)
{
    char *target = text_format("#/definitions/%s", name);
    struct msgpack_open all = msgpack_begin_array(msgpack_field(map, "allOf"));
    msgpack_put_text(msgpack_field(msgpack_begin_map(msgpack_item(all)), "$ref"), target);
    free(target);
}

/* A key with no value is as good as absent. Returns the schema of any other value. */
static struct msgpack_open begin_optional(struct msgpack_open map)
{
    struct msgpack_open choices = msgpack_begin_array(msgpack_field(map, "anyOf"));
    put_pairs(msgpack_begin_map(msgpack_item(choices)), "{'type': 'null'}");
    return msgpack_begin_map(msgpack_item(choices));
}

static void put_field(struct msgpack_open map, const struct spec_field *field)
{
    msgpack_put_text(msgpack_field(map, "description"), field->help);
    msgpack_put_text(msgpack_item(msgpack_begin_array(msgpack_field(map, "examples"))),
                     field->example);
    if (!spec_field_is_security(field))
        map = begin_optional(map);
    else if (spec_is_list(field))
        put_pairs(map, "{'minItems': 1, 'minProperties': 1}");
    if (field->type == SPEC_CONSTRAINTS)
        put_reference(map, "constraints");
    else if (field->names_values)
        put_reference(map, "needs");
    else if (spec_is_list(field) && !field->words)
        put_reference(map, "texts");
    else if (spec_is_list(field))
        put_word_list(map, field->words);
    else if (field->words == spec_switch_words)
        put_reference(map, "switch");
    else if (field->words)
        put_words(map, field->words);
    else
        put_reference(map, "text");
}

static struct msgpack_open begin_properties(struct msgpack_open map)
{
    put_pairs(map, "{'additionalProperties': false}");
    return msgpack_begin_map(msgpack_field(map, "properties"));
}

static void put_children(struct msgpack_open properties, struct spec_branch section)
{
    SPEC_EACH_CHILD (child, section) {
        msgpack_put_string(msgpack_item(properties), child.key);
        struct msgpack_open map = msgpack_begin_map(properties.out);
        if (spec_branch_is_field(child)) {
            put_field(map, child.field);
            continue;
        }
        if (spec_field_is_security(child.field))
            put_pairs(map, "{'type': 'object', 'minProperties': 1}");
        else
            put_pairs(map, "{'type': ['object', 'null']}");
        put_children(begin_properties(map), child);
    }
}

#define REF(name) "{'$ref': '#/definitions/" name "'}"
#define CLOSED "'type': ['object', 'null'], 'additionalProperties': false"
#define OPTIONAL(name) "{'anyOf': [{'type': 'null'}, " REF(name) "]}"
#define ONE_OR_LIST(item) "{'anyOf': [" item ", {'type': 'array', 'items': " item "}]}"

/* clang-format off */
static const char shared_definitions[] =
    "{'text': {'type': ['string', 'number', 'boolean']},"
    " 'texts': " ONE_OR_LIST(REF("text")) ","
    " 'text_map': {'type': 'object', 'additionalProperties': " REF("text") "},"
    " 'need': {'anyOf': [{'type': 'string'},"
    "                    {'type': 'object', 'additionalProperties': " REF("switch") "}]},"
    " 'needs': " ONE_OR_LIST(REF("need")) ","
    " 'constraint': {'anyOf': [{'type': 'string'},"
    "     {'type': 'object', 'additionalProperties': false,"
    "      'required': ['attribute', 'operator'], 'properties': {"
    "      'attribute': {'type': 'string'}, 'operator': " REF("operator") ","
    "      'values': " OPTIONAL("texts") "}}]},"
    " 'constraints': " ONE_OR_LIST(REF("constraint")) "}";

static const char head_properties[] =
    "{'apiVersion': " OPTIONAL("version") ", 'kind': " OPTIONAL("kind") ","
    " 'metadata': {" CLOSED ", 'properties': {'name': " OPTIONAL("text") ","
    "     'consumer': " OPTIONAL("text") ", 'namespace': " OPTIONAL("text") ","
    "     'labels': " OPTIONAL("text_map") "}}}";

static const char other_properties[] =
    "{'run': {" CLOSED ", 'properties': {'command': " OPTIONAL("texts") ","
    "     'env': " OPTIONAL("text_map") ", 'workdir': " OPTIONAL("text") ","
    "     'image': " OPTIONAL("text") ", 'conda': " OPTIONAL("text") "}},"
    " 'service': {" CLOSED ", 'description': 'for tutti deploy', 'properties': {"
    "     'protocol': {'enum': ['http', 'tasks']}, 'replicas': {'type': ['object', 'integer']},"
    "     'idle_for': " OPTIONAL("text") ", 'expires_after': " OPTIONAL("text") ","
    "     'sharing': {'enum': ['proportional', 'strict']}, 'task_retries': {'type': 'integer'},"
    "     'session_retries': {'type': 'integer'}, 'users': " OPTIONAL("texts") ","
    "     'values': {'type': 'object'},"
    "     'scale_on': {'type': 'object'}, 'phases': {'type': 'object'}}}}";
/* clang-format on */

static void put_spec_properties(struct msgpack_open properties)
{
    put_children(properties, (struct spec_branch){0});
    put_pairs(properties, other_properties);
    static const char *const keys[] = {SPEC_FLAG_KEYS, NULL};
    for (const char *const *key = keys; *key; key++) {
        const struct request_field *flag = request_field_of(*key);
        struct msgpack_open map = msgpack_begin_map(msgpack_field(properties, *key));
        if (flag->type != REQUEST_BOOLEAN)
            msgpack_put_text(msgpack_field(map, "description"), flag->help);
        put_reference(begin_optional(map), flag->type == REQUEST_NAMES ? "texts" : "text");
    }
}

void spec_json_schema(struct buffer *out)
{
    struct msgpack_open root = msgpack_begin_map(out);
    put_pairs(root, "{'$schema': 'http://json-schema.org/draft-07/schema#',"
                    " 'title': 'tutti ResourceRequest', 'type': 'object',"
                    " 'if': {'required': ['spec']}}");
    struct msgpack_open whole = begin_properties(msgpack_begin_map(msgpack_field(root, "then")));
    put_pairs(whole, head_properties);
    struct msgpack_open spec = msgpack_begin_map(msgpack_field(whole, "spec"));
    put_pairs(spec, "{'type': ['object', 'null']}");
    put_spec_properties(begin_properties(spec));
    struct msgpack_open bare = begin_properties(msgpack_begin_map(msgpack_field(root, "else")));
    put_pairs(bare, head_properties);
    put_spec_properties(bare);
    struct msgpack_open definitions = msgpack_begin_map(msgpack_field(root, "definitions"));
    put_pairs(definitions, shared_definitions);
    put_words(msgpack_begin_map(msgpack_field(definitions, "version")),
              (const struct spec_word[]){{"v1"}, {NULL}});
    put_words(msgpack_begin_map(msgpack_field(definitions, "kind")),
              (const struct spec_word[]){{"ResourceRequest"}, {NULL}});
    put_words(msgpack_begin_map(msgpack_field(definitions, "switch")), spec_switch_words);
    put_words(msgpack_begin_map(msgpack_field(definitions, "operator")), spec_operator_words);
}

#include "config/reader.h"

#include <ctype.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"

enum {
    LONGEST_NAME_BYTES = 253
};

void reader_place_error(struct reader *reader, const struct yaml_node *node)
{
    /* Callees quote paths and amounts as they were written. */
    struct buffer text = {0};
    text_append_printable(&text, slice_of(reader->error->message));
    error_fill(reader->error, ERROR_INVALID, "%s", buffer_text(&text));
    buffer_free(&text);
    if (node->kind == YAML_TEXT && strstr(node->text, "\u00A0"))
        error_append(reader->error, " (it holds a no-break space; type a plain one)");
    if (reader->key && reader->key != node->text)
        error_fill_prefix(reader->error, "%s", TEXT_SHOWN(slice_of(reader->key)));
    error_fill_prefix(reader->error, "%s:%u:%u", reader->path, node->line, node->column);
}

void reader_warn(struct reader *reader, const struct yaml_node *node, const char *format, ...)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s:%u:%u: ", reader->path, node->line, node->column);
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    ARRAY_PUSH(&reader->config->warnings, reader_keep(reader, buffer_text(&text)));
    buffer_free(&text);
}

bool reader_file(struct reader *reader, const char *path, size_t limit, struct buffer *out)
{
    struct slice packed = reader->files->packed;
    if (packed.size) {
        out->size = 0;
        buffer_append_slice(out, msgpack_get_bytes(packed, path));
        if (!msgpack_get(packed, path).size)
            return error_set(reader->error, ERROR_NOT_FOUND, "the broker did not send %s", path);
    } else if (!reader->files->read(path, limit, out, reader->error)) {
        return false;
    }
    struct msgpack_open kept = {&reader->config->files_read};
    if (reader->use != CONFIG_SCENARIO)
        msgpack_put_binary(msgpack_field(kept, path), buffer_slice(out));
    return true;
}

const char *reader_keep(struct reader *reader, const char *text)
{
    return arena_copy(&reader->config->arena, slice_of(text));
}

static bool expect_map(struct reader *reader, const struct yaml_node *node)
{
    if (node->kind == YAML_MAP || node->kind == YAML_EMPTY)
        return true;
    return reader_fail(reader, node, "expected 'key: value' pairs, not %s",
                       node->kind == YAML_LIST   ? "a list; remove the dashes or square brackets"
                       : strchr(node->text, ':') ? "text; a colon needs a space after it"
                                                 : "text; put a key and a colon before it");
}

static void append_keys(struct error *error, const struct field *fields)
{
    for (const struct field *field = fields; field->name; field++)
        error_append(error, field == fields ? "; the keys are %s" : ", %s", field->name);
}

static bool check_key(struct reader *reader, const struct yaml_node *key,
                      const struct field *fields)
{
    struct suggestion suggestion = {.word = yaml_slice(key)};
    for (const struct field *field = fields; field->name; field++) {
        if (strcmp(field->name, key->text) == 0)
            return true;
    }
    if (reader->use == CONFIG_AGENT || reader->use == CONFIG_GATEWAY) {
        reader_warn(reader, key,
                    "this release does not know '%s', so it has no effect on this host",
                    TEXT_SHOWN(suggestion.word));
        return true;
    }
    for (const struct field *field = fields; field->name; field++)
        suggest_offer(&suggestion, field->name);
    reader_fail(reader, key, "unknown key '%s'", TEXT_SHOWN(suggestion.word));
    if (!suggest_append(&suggestion, reader->error))
        append_keys(reader->error, fields);
    return false;
}

bool reader_fields(struct reader *reader, const struct yaml_node *node, const struct field *fields,
                   void *target)
{
    if (!expect_map(reader, node)) {
        append_keys(reader->error, fields);
        return false;
    }
    YAML_EACH (pair, node) {
        if (!check_key(reader, pair->key, fields))
            return false;
    }
    const char *outer = reader->key;
    for (const struct field *field = fields; field->name; field++) {
        const struct yaml_pair *pair = yaml_find(node, field->name);
        if (!pair || pair->value->kind == YAML_EMPTY) {
            if (field->required)
                return reader_fail(reader, node, "'%s' is missing; add it", field->name);
            continue;
        }
        reader->key = field->name;
        if (!field->read(reader, pair->value,
                         field->offset ? (char *)target + field->offset : target))
            return false;
        reader->key = outer;
    }
    return true;
}

bool reader_pairs(struct reader *reader, const struct yaml_node *node,
                  bool (*read)(struct reader *reader, const struct yaml_pair *pair, void *target),
                  void *target)
{
    if (!expect_map(reader, node))
        return false;
    const char *outer = reader->key;
    YAML_EACH (pair, node) {
        reader->key = pair->key->text;
        if (!read(reader, pair, target))
            return false;
    }
    reader->key = outer;
    return true;
}

bool reader_items(struct reader *reader, const struct yaml_node *node, reader_function *read,
                  void *target)
{
    if (node->kind != YAML_LIST)
        return node->kind == YAML_EMPTY || read(reader, node, target);
    for (size_t i = 0; i < node->count; i++) {
        if (!read(reader, node->items[i], target))
            return false;
    }
    return true;
}

static bool expect_text(struct reader *reader, const struct yaml_node *node)
{
    if (node->kind == YAML_EMPTY)
        return reader_fail(reader, node, "the value is missing");
    return node->kind == YAML_TEXT ||
           reader_fail(reader, node, "expected one value, not a %s; quote text that holds brackets",
                       node->kind == YAML_LIST ? "list" : "map");
}

bool reader_node(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)reader;
    *(const struct yaml_node **)target = node;
    return true;
}

bool reader_text(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (!expect_text(reader, node))
        return false;
    *(const char **)target = node->text;
    return true;
}

bool reader_boolean(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off",
                                        "on",    "n",    "y",  "0",   "1"};
    if (!expect_text(reader, node))
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (slice_is_any_case(slice_trim(yaml_slice(node)), words[i])) {
            *(bool *)target = i % 2;
            return true;
        }
    }
    return reader_fail(reader, node, "'%s' is not a boolean; write true or false",
                       TEXT_SHOWN(yaml_slice(node)));
}

bool reader_number(struct reader *reader, const struct yaml_node *node, void *target)
{
    return expect_text(reader, node) &&
           (units_parse_number(yaml_slice(node), target) ||
            reader_fail(reader, node, "'%s' is not a number; write it like 2 or 0.25",
                        TEXT_SHOWN(yaml_slice(node))));
}

bool reader_count(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 1, INT32_MAX, target);
}

bool reader_size(struct reader *reader, const struct yaml_node *node, void *target)
{
    return expect_text(reader, node) &&
           (units_parse_size(yaml_slice(node), target, reader->error) ||
            reader_blame(reader, node));
}

bool reader_duration(struct reader *reader, const struct yaml_node *node, void *target)
{
    return expect_text(reader, node) &&
           (units_parse_duration(yaml_slice(node), target, reader->error) ||
            reader_blame(reader, node));
}

bool reader_url(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (!expect_text(reader, node))
        return false;
    if (!url_parse(yaml_slice(node), target, reader->error))
        return reader_blame(reader, node);
    return ((struct url *)target)->port || reader_fail(reader, node, "port 0 cannot be reached");
}

bool reader_resource(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (!expect_text(reader, node))
        return false;
    resource_id *id = target;
    *id = schema_require(reader->config->schema, yaml_slice(node), reader->error);
    return *id != RESOURCE_NONE || reader_blame(reader, node);
}

bool reader_integer(struct reader *reader, const struct yaml_node *node, int64_t least,
                    int64_t most, int64_t *integer)
{
    return expect_text(reader, node) &&
           (units_parse_integer(yaml_slice(node), least, most, integer, reader->error) ||
            reader_blame(reader, node));
}

bool reader_choice(struct reader *reader, const struct yaml_node *node, const char *const *words,
                   size_t count, size_t *index)
{
    if (!expect_text(reader, node))
        return false;
    struct suggestion suggestion = {.word = slice_trim(yaml_slice(node))};
    for (*index = 0; *index < count; ++*index) {
        if (words[*index] && slice_is_any_case(suggestion.word, words[*index]))
            return true;
    }
    reader_fail(reader, node, "'%s' is not one of", TEXT_SHOWN(suggestion.word));
    const char *separator = " ";
    for (size_t i = 0; i < count; i++) {
        if (words[i]) {
            error_append(reader->error, "%s%s", separator, words[i]);
            suggest_offer(&suggestion, words[i]);
            separator = ", ";
        }
    }
    suggest_append(&suggestion, reader->error);
    return false;
}

struct resreq *reader_resreq(struct reader *reader, const struct yaml_node *node)
{
    if (!expect_text(reader, node))
        return NULL;
    size_t offset;
    struct resreq *resreq =
        resreq_compile(yaml_slice(node), reader->config->ontology, &offset, reader->error);
    if (!resreq) {
        reader_place_error(reader, node);
        resreq_show_fault(yaml_slice(node), offset, reader->error);
    } else if (resreq_other_section(resreq)) {
        reader_fail(reader, node, "'%s' applies only to jobs; remove it",
                    resreq_other_section(resreq));
        resreq_destroy(resreq);
        return NULL;
    }
    return resreq;
}

const char *reader_path(struct reader *reader, const struct yaml_node *node)
{
    if (!expect_text(reader, node))
        return NULL;
    if (node->count == 0) {
        reader_fail(reader, node, "the path is empty");
        return NULL;
    }
    const char *slash = node->text[0] == '/' ? NULL : strrchr(reader->path, '/');
    char *path = text_format("%.*s%s", slash ? (int)(slash - reader->path) + 1 : 0, reader->path,
                             node->text);
    const char *kept = reader_keep(reader, path);
    free(path);
    return kept;
}

bool reader_check_name(struct slice name, const char *punctuation, struct error *error)
{
    if (name.size == 0 || name.size > LONGEST_NAME_BYTES)
        return error_invalid(error, "a name takes 1 to %d characters", LONGEST_NAME_BYTES);
    for (size_t i = 0; i < name.size; i++) {
        unsigned char next = (unsigned char)name.data[i];
        if (!isalnum(next) && (!next || !strchr(punctuation, next))) {
            return error_invalid(error, "'%s' cannot be a name; use ASCII letters, digits and %s",
                                 TEXT_SHOWN(name), punctuation);
        }
    }
    return true;
}

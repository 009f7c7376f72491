#include "sense/elim_values.h"

#include <ctype.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "os/log.h"

enum {
    STRING_LIMIT = 4096,
    PART_NAME_LIMIT = 63,
    PART_LIMIT = 1024,
    LOGGED_NAME_LIMIT = 100,
    LOGGED_NAME_SIZE = 128,
};

void elim_values_init(struct elim_values *values, const char *path, const struct schema *schema,
                      struct merge *merge)
{
    *values = (struct elim_values){.path = path, .schema = schema};
    merge_source_init(&values->source, merge, MERGE_ELIM);
}

void elim_values_free(struct elim_values *values)
{
    map_free(&values->parts);
    map_free(&values->logged_names);
    arena_free(&values->arena);
}

static char *remember(struct elim_values *values, struct map *set, struct slice name)
{
    char *kept = arena_copy(&values->arena, name);
    map_put(set, (struct slice){kept, name.size}, kept);
    return kept;
}

/* True the first time that it is asked about a name, for a bounded number of names. */
static bool is_news(struct elim_values *values, struct slice name)
{
    name.size = name.size < LOGGED_NAME_SIZE ? name.size : LOGGED_NAME_SIZE;
    if (values->logged_names.count == LOGGED_NAME_LIMIT || map_get(&values->logged_names, name))
        return false;
    remember(values, &values->logged_names, name);
    return true;
}

static void log_undeclared(const struct elim_values *values, struct slice name)
{
    struct suggestion suggestion = {.word = name};
    for (resource_id id = 0; id < schema_count(values->schema); id++)
        suggest_offer(&suggestion, schema_resource(values->schema, id)->name);
    struct error error;
    error_invalid(&error, "skipped '%s', which is not declared", TEXT_SHOWN(name));
    if (!suggest_append(&suggestion, &error))
        error_append(&error, "; add it under 'resources'");
    log_warning("%s: %s", values->path, error.message);
}

/* The functions below return what is wrong, or NULL. */

static const char *find_part(struct elim_values *values, struct slice name, const char **part)
{
    if ((*part = map_get(&values->parts, name)))
        return NULL;
    bool valid = name.size > 0 && name.size <= PART_NAME_LIMIT;
    for (size_t i = 0; valid && i < name.size; i++) {
        unsigned char letter = (unsigned char)name.data[i];
        valid = isalnum(letter) || (i > 0 && letter && strchr("_-.:", letter));
    }
    if (!valid)
        return "after the @, write up to 63 letters, digits and _-.: as in npu0";
    if (values->parts.count == PART_LIMIT)
        return "one ELIM may name at most 1024 devices and instances";
    *part = remember(values, &values->parts, name);
    return NULL;
}

static const char *read_boolean(struct slice text, struct value *value)
{
    double number;
    if (units_parse_number(text, &number))
        *value = value_boolean(trunc(number) != 0);
    else if (slice_is_any_case(text, "true") || slice_is_any_case(text, "false"))
        *value = value_boolean(slice_is_any_case(text, "true"));
    else
        return "the value must be 1 or 0, or - for unknown";
    return NULL;
}

static const char *read_value(struct elim_pair pair, enum value_type type,
                              char string[STRING_LIMIT + 1], struct value *value)
{
    double number;
    if (!pair.quoted && slice_is(pair.value, "-"))
        return NULL;
    if (type == VALUE_BOOLEAN)
        return read_boolean(pair.value, value);
    if (type == VALUE_NUMERIC) {
        if (!units_parse_number(pair.value, &number))
            return "the value must be a plain number, or - for unknown";
        *value = value_number(number);
        return NULL;
    }
    if (pair.value.size > STRING_LIMIT)
        return "the value is longer than the limit of 4KiB";
    if (!text_is_utf8(pair.value) || memchr(pair.value.data, '\0', pair.value.size))
        return "the value must be text in UTF-8";
    memcpy(string, pair.value.data, pair.value.size);
    string[pair.value.size] = '\0';
    *value = value_string(string);
    return NULL;
}

static void report_pair(struct elim_values *values, struct elim_pair pair, int64_t now_ms)
{
    struct slice part = pair.name;
    struct slice name = slice_cut(&part, '@');
    struct reading reading = {.resource = schema_find(values->schema, name)};
    if (reading.resource == RESOURCE_NONE) {
        if (is_news(values, name))
            log_undeclared(values, name);
        return;
    }
    const struct resource *resource = schema_resource(values->schema, reading.resource);
    const char *fault = NULL;
    if (resource->administered)
        fault = "only the configuration may set it, under 'hosts'";
    else if (name.size < pair.name.size)
        fault = find_part(values, part, &reading.part);
    if (!fault) {
        /* A value that cannot be read still ends the one before it. */
        char string[STRING_LIMIT + 1];
        fault = read_value(pair, resource->type, string, &reading.value);
        merge_report(&values->source, &reading,
                     resource->expires_ms ? now_ms + resource->expires_ms : MERGE_NEVER);
    }
    if (fault && is_news(values, name))
        log_warning("%s: skipped '%s %s': %s", values->path, TEXT_SHOWN(pair.name),
                    TEXT_SHOWN(pair.value), fault);
}

void elim_values_report(struct elim_values *values, const struct elim_parser *parser,
                        int64_t now_ms)
{
    for (size_t i = 0; i < elim_pair_count(parser); i++)
        report_pair(values, elim_pair_at(parser, i), now_ms);
}

#include "ontology/metric_map.h"

#include <assert.h>

#include "base/text.h"
#include "ontology/metric_index.h"
#include "wire/prometheus.h"

enum {
    MAX_TERMS = 16,
    MAX_DEVICE_TYPE_BYTES = 16,
    RATE_WINDOW_MS = 10 * 1000,
    SAMPLE_WINDOW_MS = 30 * 1000, /* longer, since means and percentiles need some requests */
    SHORTEST_WINDOW_MS = 2 * 1000,
    LONGEST_WINDOW_MS = 24 * 3600 * 1000,
};

struct parsed_terms {
    struct parsed_term {
        struct slice name;
        struct slice labels;
        enum metric_side side;
    } items[MAX_TERMS];
    size_t count;
};

static bool parse_terms(const char *text, enum metric_side side, struct parsed_terms *terms,
                        struct error *error)
{
    for (struct slice rest = slice_of(text);; rest = slice_skip(rest, 1)) {
        if (terms->count == MAX_TERMS)
            return error_invalid(error, "a rule may name at most %d metrics", MAX_TERMS);
        struct parsed_term *term = &terms->items[terms->count++];
        term->side = side;
        term->name = prometheus_take_name(&rest);
        if (!term->name.size || !prometheus_take_labels(&rest, &term->labels))
            break;
        rest = slice_trim(rest);
        if (!rest.size)
            return true;
        if (rest.data[0] != '+')
            break;
    }
    return error_invalid(error,
                         "'%s' is not a metric; write NAME or NAME{LABEL=\"VALUE\"}, "
                         "with + between several",
                         TEXT_SHOWN(slice_of(text)));
}

static bool check_label(const char *label, struct error *error)
{
    struct slice rest = slice_of(label);
    struct slice name = prometheus_take_name(&rest);
    if (label && (!name.size || name.size != strlen(label)))
        return error_invalid(error, "'%s' is not a label's name; use letters, digits and _",
                             TEXT_SHOWN(slice_of(label)));
    return true;
}

static bool check_arithmetic(const struct metric_rule *rule, struct error *error)
{
    bool windowed = rule->take == METRIC_RATE || rule->take == METRIC_PERCENTILE;
    if (rule->take == METRIC_PERCENTILE && !(rule->percentile > 0 && rule->percentile < 100))
        return error_invalid(error, "a percentile must be above 0 and below 100, such as p95");
    if (rule->take == METRIC_PERCENTILE && rule->per)
        return error_invalid(error, "a percentile cannot be divided; remove per");
    if (windowed && rule->label)
        return error_invalid(error, "a label has no rate or percentile; remove label or take");
    if (!windowed && rule->window_ms)
        return error_invalid(error, "only a rate or percentile has a window; remove window");
    if (rule->window_ms &&
        (rule->window_ms < SHORTEST_WINDOW_MS || rule->window_ms > LONGEST_WINDOW_MS))
        return error_invalid(error, "a window must be from 2s to 24h");
    return true;
}

static bool check_resource(const struct metric_rule *rule, const struct resource *resource,
                           struct error *error)
{
    static const char *const probed[] = {"url", "healthy", "model_name", "active_requests"};
    for (size_t i = 0; i < COUNT_OF(probed); i++)
        if (strcmp(resource->name, probed[i]) == 0)
            return error_invalid(error, "%s does not come from metrics; declare another resource",
                                 resource->name);
    if (resource->administered)
        return error_invalid(error, "only the administrator sets %s; give it under values",
                             resource->name);
    if (resource->type != VALUE_STRING)
        return true;
    if (!rule->label && !rule->text)
        return error_invalid(error, "%s is a string; add label to say which label holds it",
                             resource->name);
    if (rule->take != METRIC_SUM || rule->per || rule->scale != 0)
        return error_invalid(error, "%s is a string; remove take, per and scale", resource->name);
    return true;
}

static bool check_device(const struct metric_rule *rule, const struct resource *resource,
                         struct error *error)
{
    if (!rule->device && rule->device_label)
        return error_invalid(error, "device_label needs a type of device, such as device: gpu");
    if (!rule->device)
        return true;
    size_t size = strspn(rule->device, "abcdefghijklmnopqrstuvwxyz");
    if (!size || rule->device[size] || size > MAX_DEVICE_TYPE_BYTES)
        return error_invalid(error,
                             "'%s' is not a type of device; write up to %d small letters, "
                             "such as gpu or npu",
                             TEXT_SHOWN(slice_of(rule->device)), MAX_DEVICE_TYPE_BYTES);
    if (resource->kind == ENTITY_INSTANCE)
        return error_invalid(error, "%s describes a model server; remove device", resource->name);
    return check_label(rule->device_label, error);
}

static const char *keep(struct metric_map *map, const char *text)
{
    return text ? arena_copy(&map->arena, slice_of(text)) : NULL;
}

static void index_term(struct metric_map *map, const char *prefix, const struct parsed_term *parsed,
                       const char *suffix, uint32_t bit)
{
    char *name = text_format("%s%.*s%s", prefix, SLICE_ARGS(parsed->name),
                             slice_ends_with(parsed->name, suffix) ? "" : suffix);
    struct metric_term *term = ARENA_NEW(&map->arena, struct metric_term);
    term->labels = (struct slice){arena_copy(&map->arena, parsed->labels), parsed->labels.size};
    term->rule = (uint32_t)map->rules.count;
    term->side = parsed->side;
    term->bit = bit;
    term->next = map_put(&map->terms, slice_of(keep(map, name)), term);
    free(name);
}

static bool add(struct metric_map *map, const char *prefix, const struct metric_rule *rule,
                struct error *error)
{
    resource_id id = schema_find(map->schema, slice_of(rule->resource));
    assert(id != RESOURCE_NONE);
    const struct resource *resource = schema_resource(map->schema, id);
    struct parsed_terms terms = {0};
    if (!parse_terms(rule->metric, METRIC_DIVIDEND, &terms, error) ||
        (rule->per && !parse_terms(rule->per, METRIC_DIVISOR, &terms, error)) ||
        !check_label(rule->label, error) || !check_resource(rule, resource, error) ||
        !check_arithmetic(rule, error) || !check_device(rule, resource, error))
        return false;

    const char *suffix = rule->take == METRIC_PERCENTILE ? "_bucket" : "";
    for (size_t i = 0; i < terms.count; i++)
        index_term(map, prefix, &terms.items[i], suffix, 1U << i);
    int64_t window_ms = rule->take == METRIC_RATE && !rule->per ? RATE_WINDOW_MS : SAMPLE_WINDOW_MS;
    struct metric_compiled compiled = {
        .resource = id,
        .type = resource->type,
        .take = rule->take,
        .terms = (1U << terms.count) - 1,
        .divides = rule->per != NULL,
        .of_instance = resource->kind == ENTITY_INSTANCE,
        .scale = rule->scale != 0 ? rule->scale : 1,
        .percentile = rule->percentile,
        .window_ms = rule->window_ms ? rule->window_ms : window_ms,
        .label = slice_of(keep(map, rule->label)),
        .text = keep(map, rule->text),
        .device = keep(map, rule->device),
        .device_label = slice_of(keep(map, rule->device_label ? rule->device_label : rule->device)),
    };
    ARRAY_PUSH(&map->rules, compiled);
    return true;
}

bool metric_map_add(struct metric_map *map, const struct metric_rule *rule, struct error *error)
{
    return add(map, "", rule, error);
}

struct metric_map *metric_map_create(const struct schema *schema)
{
    struct metric_map *map = MEMORY_NEW(struct metric_map);
    map->schema = schema;
    for (const struct metric_family *family = metric_table; family->rules; family++) {
        for (const char *const *prefix = family->prefixes; *prefix; prefix++) {
            for (const struct metric_rule *rule = family->rules; rule->resource; rule++) {
                struct error error;
                bool sound = add(map, *prefix, rule, &error);
                assert(sound);
            }
        }
    }
    map->builtin_count = map->rules.count;
    return map;
}

void metric_map_destroy(struct metric_map *map)
{
    if (!map)
        return;
    ARRAY_FREE(&map->rules);
    map_free(&map->terms);
    arena_free(&map->arena);
    free(map);
}

const struct schema *metric_map_schema(const struct metric_map *map)
{
    return map->schema;
}

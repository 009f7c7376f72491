#include "config/metrics.h"

#include "base/text.h"
#include "base/units.h"
#include "ontology/metric_map.h"

static bool read_take(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const words[] = {
        [METRIC_SUM] = "sum", [METRIC_MEAN] = "mean", [METRIC_MAX] = "max",
        [METRIC_MIN] = "min", [METRIC_RATE] = "rate",
    };
    struct metric_rule *rule = target;
    struct slice word = slice_trim(yaml_slice(node));
    if ((slice_starts_with(word, "p") || slice_starts_with(word, "P")) &&
        units_parse_number(slice_skip(word, 1), &rule->percentile)) {
        rule->take = METRIC_PERCENTILE;
        return true;
    }
    size_t index;
    if (!reader_choice(reader, node, words, COUNT_OF(words), &index)) {
        error_append(reader->error, " (a percentile is written like p95)");
        return false;
    }
    rule->take = (enum metric_take)index;
    return true;
}

/* A rule takes zero to mean that a key is absent, so neither of these may be zero. */
static bool read_scale(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_number(reader, node, target) &&
           (*(double *)target != 0 ||
            reader_fail(reader, node, "0 would erase the value; write a factor such as 1000"));
}

static bool read_window(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, target) &&
           (*(int64_t *)target != 0 ||
            reader_fail(reader, node, "a window needs a length, such as 30s"));
}

static const struct field rule_fields[] = {
    {"metric", reader_text, offsetof(struct metric_rule, metric), true},
    {"take", read_take},
    {"per", reader_text, offsetof(struct metric_rule, per)},
    {"label", reader_text, offsetof(struct metric_rule, label)},
    {"scale", read_scale, offsetof(struct metric_rule, scale)},
    {"window", read_window, offsetof(struct metric_rule, window_ms)},
    {"device", reader_text, offsetof(struct metric_rule, device)},
    {"device_label", reader_text, offsetof(struct metric_rule, device_label)},
    {0},
};

/* `target` is the rule's defaults. A metric alone stands for {metric: ...}. */
static bool read_rule(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct metric_rule rule = *(const struct metric_rule *)target;
    if (node->kind == YAML_TEXT)
        rule.metric = node->text;
    else if (!reader_fields(reader, node, rule_fields, &rule))
        return false;
    return metric_map_add(reader->config->metrics, &rule, reader->error) ||
           reader_blame(reader, node);
}

static bool read_resource(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    (void)target;
    resource_id id;
    if (!reader_resource(reader, pair->key, &id))
        return false;
    if (pair->value->kind == YAML_EMPTY)
        return reader_fail(reader, pair->key, "'%s' has no rule; write the name of its metric",
                           TEXT_SHOWN(yaml_slice(pair->key)));
    const struct resource *resource = schema_resource(reader->config->schema, id);
    bool is_share = resource->type == VALUE_NUMERIC && slice_is(slice_of(resource->unit), "%");
    struct metric_rule defaults = {resource->name, .take = is_share ? METRIC_MEAN : METRIC_SUM};
    return reader_items(reader, pair->value, read_rule, &defaults);
}

bool metrics_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_resource, target);
}

#include "config/upkeep.h"

#include "base/units.h"

#define LONGEST_MS (36500 * PLAN_DAY_MS)

static bool read_between(struct reader *reader, const struct yaml_node *node, int64_t least_ms,
                         int64_t most_ms, int64_t *ms)
{
    if (!reader_duration(reader, node, ms))
        return false;
    if (*ms >= least_ms && *ms <= most_ms)
        return true;
    struct buffer bounds = {0};
    units_format_duration(&bounds, least_ms);
    buffer_append_text(&bounds, " to ");
    units_format_duration(&bounds, most_ms);
    reader_fail(reader, node, "write a duration from %s", buffer_text(&bounds));
    buffer_free(&bounds);
    return false;
}

/* The broker looks for silent hosts once a second. */
bool upkeep_lost_after_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_between(reader, node, 1000, 365 * PLAN_DAY_MS,
                        &((struct config *)target)->governance.lost_after_ms);
}

static bool read_delay(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_between(reader, node, 0, LONGEST_MS, target);
}

static bool read_select(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const outcomes[] = {"host_state", "device_state", "drain_reason"};
    struct health_rule *rule = target;
    if (rule->select)
        return reader_fail(reader, node,
                           "a rule is of hosts or of devices; make this another rule");
    if (!(rule->select = reader_resreq(reader, node)))
        return false;
    size_t count;
    const resource_id *ids = resreq_resources(rule->select, &count);
    if (!count || resreq_has_order(rule->select))
        return reader_fail(reader, node, "say only what is unwell, as in \"tmp < 1G\"");
    for (size_t i = 0; i < count * COUNT_OF(outcomes); i++) {
        const char *name = outcomes[i / count];
        if (ids[i % count] == schema_builtin(reader->config->schema, name))
            return reader_fail(reader, node,
                               "%s follows from the rules, so none can go by it; remove it", name);
    }
    return true;
}

static bool read_device_select(struct reader *reader, const struct yaml_node *node, void *target)
{
    ((struct health_rule *)target)->is_of_devices = true;
    return read_select(reader, node, target);
}

static bool read_rule(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    static const struct field fields[] = {
        {"host", read_select},
        {"device", read_device_select},
        {"for", read_delay, offsetof(struct health_rule, for_ms)},
        {"clear_after", read_delay, offsetof(struct health_rule, clear_after_ms)},
        {"deadline", read_delay, offsetof(struct health_rule, deadline_ms)},
        {NULL},
    };
    struct governance *governance = &((struct config *)target)->governance;
    if (!reader_check_name(yaml_slice(pair->key), "._-", reader->error))
        return reader_blame(reader, pair->key);
    if (governance->health_rules.count == HEALTH_MAX_RULES)
        return reader_fail(reader, pair->key, "the limit is %d rules; join some with ||",
                           HEALTH_MAX_RULES);
    ARRAY_PUSH(&governance->health_rules,
               (struct health_rule){reader_keep(reader, pair->key->text),
                                    .clear_after_ms = HEALTH_CLEAR_AFTER_MS,
                                    .deadline_ms = INT64_MAX});
    struct health_rule *rule = &governance->health_rules.items[governance->health_rules.count - 1];
    return (pair->value->kind != YAML_MAP || reader_fields(reader, pair->value, fields, rule)) &&
           (rule->select || reader_fail(reader, pair->key,
                                        "say what is unwell, as in {host: \"tmp < 1G\"} or "
                                        "{device: \"gpu_temperature > 90\"}"));
}

bool upkeep_health_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_rule, target);
}

static bool read_keep_for(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_between(reader, node, 1000, LONGEST_MS, target);
}

bool upkeep_history_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"keep_for", read_keep_for, offsetof(struct config, governance.keep_for_ms)},
        {"keep_jobs", reader_count, offsetof(struct config, governance.keep_jobs)},
        {"keep_attempts", reader_count, offsetof(struct config, governance.keep_attempts)},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

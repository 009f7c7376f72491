/* The `consumers` section. */
#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "config/sections.h"
#include "govern/contradiction.h"

struct section {
    struct map stated;                    /* consumers' paths to their keys */
    bool overridden[GROUP_MAX_COUNT + 1]; /* by group */
    const struct yaml_node *unenforced;   /* the first key that is not in force */
    struct consumer *consumer;            /* the one being read */
};

struct statement {
    struct policy policy;
    const struct yaml_node *groups;
};

static bool read_priority(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, -1000000000, 1000000000, target);
}

static bool read_share(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    return reader_text(reader, node, &text) &&
           (units_parse_milli(slice_of(text), target, reader->error) || reader_blame(reader, node));
}

static const struct field fields[] = {
    [POLICY_OWN] = {"own", amounts_read, offsetof(struct statement, policy.own)},
    [POLICY_LEND] = {"lend", amounts_read, offsetof(struct statement, policy.lend)},
    [POLICY_BORROW] = {"borrow", amounts_read, offsetof(struct statement, policy.borrow)},
    [POLICY_LIMIT] = {"limit", amounts_read, offsetof(struct statement, policy.limit)},
    [POLICY_PRIORITY] = {"priority", read_priority, offsetof(struct statement, policy.priority)},
    [POLICY_SHARE] = {"share", read_share, offsetof(struct statement, policy.share_milli)},
    [POLICY_GRACE] = {"grace", reader_duration, offsetof(struct statement, policy.grace_ms)},
    [POLICY_MIN_RUNTIME] = {"min_runtime", reader_duration,
                            offsetof(struct statement, policy.min_runtime_ms)},
    [POLICY_KEY_COUNT] = {"groups", reader_node, offsetof(struct statement, groups)},
    {NULL},
};

/* Fills the policy even when it fails, so that the tree frees what was read. */
static bool read_policy(struct reader *reader, const struct yaml_node *node, struct policy *policy,
                        const struct yaml_node **groups)
{
    struct statement statement = {0};
    bool ok = reader_fields(reader, node, fields, &statement);
    *policy = statement.policy;
    *groups = statement.groups;
    for (unsigned key = 0; key < POLICY_KEY_COUNT; key++) {
        const struct yaml_pair *pair = yaml_find(node, fields[key].name);
        policy->stated |= (unsigned)(pair && pair->value->kind != YAML_EMPTY) << key;
    }
    return ok;
}

static bool read_override(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct section *section = target;
    const struct config *config = reader->config;
    uint32_t group = 0;
    while (group < config->groups.count &&
           strcmp(config->groups.items[group].name, pair->key->text) != 0)
        group++;
    if (group == config->groups.count) {
        struct suggestion suggestion = {.word = yaml_slice(pair->key)};
        ARRAY_EACH (each, &config->groups)
            suggest_offer(&suggestion, each->name);
        reader_fail(reader, pair->key, "there is no group '%s'", TEXT_SHOWN(suggestion.word));
        if (!suggest_append(&suggestion, reader->error))
            error_append(reader->error, "; define it under the top-level 'groups'");
        return false;
    }
    section->overridden[group] = true;
    struct consumer_override override = {group};
    const struct yaml_node *nested;
    bool ok = read_policy(reader, pair->value, &override.policy, &nested);
    ARRAY_PUSH(&section->consumer->overrides, override);
    return ok && (!nested || reader_fail(reader, nested, "'groups' does not nest; remove it"));
}

static bool blame_amount(struct reader *reader, const struct amount *amount)
{
    struct yaml_node place = {.line = amount->line, .column = amount->column};
    return reader_blame(reader, &place);
}

/* With several groups, "8 GPUs" could mean in each or in all. None is the same either way. */
static bool check_general_amounts(struct reader *reader, const struct policy *policy)
{
    const struct amounts *all[] = {&policy->own, &policy->lend, &policy->borrow, &policy->limit};
    for (size_t key = 0; reader->config->groups.count > 1 && key < COUNT_OF(all); key++) {
        ARRAY_EACH (amount, &all[key]->list) {
            if (amount->is_percentage || amount->quantity == 0)
                continue;
            error_fill(reader->error, ERROR_INVALID,
                       "once groups are defined, an absolute amount must stand under one; write "
                       "groups: {%s: {%s: ...}}, or use a percentage",
                       reader->config->groups.items[0].name, fields[key].name);
            return blame_amount(reader, amount);
        }
    }
    return true;
}

static bool read_consumer(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct section *section = target;
    struct consumer *consumer =
        consumer_tree_add(reader->config->consumers, yaml_slice(pair->key), reader->error);
    if (!consumer)
        return reader_blame(reader, pair->key);
    const struct yaml_node *earlier =
        map_put(&section->stated, slice_of(consumer->path), (void *)pair->key);
    if (earlier) {
        return reader_fail(reader, pair->key, "%s repeats the consumer of line %u; keep one",
                           TEXT_SHOWN(yaml_slice(pair->key)), earlier->line);
    }
    YAML_EACH (inner, pair->value) {
        if (inner->key->text[0] == '/') {
            return reader_fail(
                reader, inner->key,
                "consumers do not nest; write the whole path, %s%s, beside its parent",
                consumer->parent ? TEXT_SHOWN(slice_of(consumer->path)) : "",
                TEXT_SHOWN(yaml_slice(inner->key)));
        }
        if (!section->unenforced && strcmp(inner->key->text, "grace") != 0)
            section->unenforced = inner->key;
    }
    section->consumer = consumer;
    const struct yaml_node *groups;
    if (!read_policy(reader, pair->value, &consumer->policy, &groups) ||
        !check_general_amounts(reader, &consumer->policy))
        return false;
    reader->key = "groups";
    return !groups || reader_pairs(reader, groups, read_override, section);
}

/* Groups that nobody overrides all have the general policy, so one check covers them. */
static bool check_contradictions(struct reader *reader, const struct section *section)
{
    const struct config *config = reader->config;
    bool general_checked = false;
    for (uint32_t group = 0; group < config->groups.count; group++) {
        if (!section->overridden[group] && general_checked)
            continue;
        general_checked |= !section->overridden[group];
        struct amount fault;
        if (contradiction_check(config->consumers, config->schema, group, &fault, reader->error))
            continue;
        if (config->groups.count > 1)
            error_fill_prefix(reader->error, "in group %s", config->groups.items[group].name);
        return blame_amount(reader, &fault);
    }
    return true;
}

bool consumers_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)target;
    struct section section = {0};
    bool ok = reader_pairs(reader, node, read_consumer, &section) &&
              check_contradictions(reader, &section);
    map_free(&section.stated);
    consumer_tree_settle(reader->config->consumers);
    if (section.unenforced) {
        reader_warn(reader, section.unenforced,
                    "consumer policy other than 'grace' is checked but not yet in force");
    }
    return ok;
}

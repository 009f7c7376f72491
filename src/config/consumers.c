/* Consumers' policies: the `consumers` section, and its like in each plan. */
#include "base/map.h"
#include "base/text.h"
#include "base/units.h"
#include "config/sections.h"
#include "govern/contradiction.h"

struct section {
    struct map stated; /* consumers' paths to their keys */
    uint32_t plan;
    struct consumer *consumer; /* the one being read */
};

struct statement {
    struct policy policy;
    const struct yaml_node *groups, *defaults, *ceilings;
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
    [POLICY_UNPREEMPTIBLE] = {"unpreemptible", amounts_read,
                              offsetof(struct statement, policy.unpreemptible)},
    [POLICY_PRIORITY] = {"priority", read_priority, offsetof(struct statement, policy.priority)},
    [POLICY_SHARE] = {"share", read_share, offsetof(struct statement, policy.share_milli)},
    [POLICY_GRACE] = {"grace", reader_duration, offsetof(struct statement, policy.grace_ms)},
    [POLICY_MIN_RUNTIME] = {"min_runtime", reader_duration,
                            offsetof(struct statement, policy.min_runtime_ms)},
    [POLICY_KEY_COUNT] = {"groups", reader_node, offsetof(struct statement, groups)},
    {"defaults", reader_node, offsetof(struct statement, defaults)},
    {"ceilings", reader_node, offsetof(struct statement, ceilings)},
    {NULL},
};

/* Gives the consumer the policy even when it fails, so that the tree frees what was read. */
static bool read_policy(struct reader *reader, const struct yaml_node *node,
                        const struct section *section, uint32_t group, struct statement *statement)
{
    *statement = (struct statement){0};
    bool ok = reader_fields(reader, node, fields, statement);
    for (unsigned key = 0; key < POLICY_KEY_COUNT; key++) {
        const struct yaml_pair *pair = yaml_find(node, fields[key].name);
        statement->policy.stated |= (unsigned)(pair && pair->value->kind != YAML_EMPTY) << key;
    }
    if (section->plan == POLICY_ANY && group == POLICY_ANY) {
        section->consumer->policy = statement->policy;
        return ok;
    }
    ARRAY_PUSH(&section->consumer->overrides,
               (struct consumer_override){section->plan, group, statement->policy});
    const struct yaml_node *misplaced =
        statement->defaults ? statement->defaults : statement->ceilings;
    return ok && (!misplaced || reader_fail(reader, misplaced,
                                            "defaults and ceilings hold in every group and plan; "
                                            "put them directly under the consumer"));
}

static bool read_override(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    uint32_t group;
    struct statement statement;
    if (!governance_find_group(&reader->config->governance, yaml_slice(pair->key), &group,
                               reader->error))
        return reader_blame(reader, pair->key);
    return read_policy(reader, pair->value, target, group, &statement) &&
           (!statement.groups ||
            reader_fail(reader, statement.groups, "'groups' does not nest; remove it"));
}

static bool blame_amount(struct reader *reader, const struct amount *amount)
{
    struct yaml_node place = {.line = amount->line, .column = amount->column};
    return reader_blame(reader, &place);
}

/* With several groups, "8 GPUs" could mean in each or in all. None is the same either way. */
static bool check_general_amounts(struct reader *reader, const struct policy *policy)
{
    const struct amounts *all[] = {&policy->own, &policy->lend, &policy->borrow, &policy->limit,
                                   &policy->unpreemptible};
    for (size_t key = 0; reader->config->governance.groups.count > 1 && key < COUNT_OF(all);
         key++) {
        ARRAY_EACH (amount, &all[key]->list) {
            if (amount->is_percentage || amount->quantity == 0)
                continue;
            error_fill(reader->error, ERROR_INVALID,
                       "once groups are defined, an absolute amount must stand under one; write "
                       "groups: {%s: {%s: ...}}, or use a percentage",
                       reader->config->governance.groups.items[0].name, fields[key].name);
            return blame_amount(reader, amount);
        }
    }
    return true;
}

/* A plan changes only consumers that are there at all times. */
static struct consumer *name_consumer(struct reader *reader, struct slice path, uint32_t plan)
{
    struct consumer_tree *tree = reader->config->governance.consumers;
    if (plan == POLICY_ANY)
        return consumer_tree_add(tree, path, reader->error);
    struct consumer *consumer = consumer_tree_find(tree, path);
    if (!consumer)
        consumer_tree_leaf(tree, path, reader->error);
    return consumer;
}

static bool read_consumer(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct section *section = target;
    struct consumer *consumer = name_consumer(reader, yaml_slice(pair->key), section->plan);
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
    }
    section->consumer = consumer;
    struct statement statement;
    if (!read_policy(reader, pair->value, section, POLICY_ANY, &statement) ||
        !check_general_amounts(reader, &statement.policy))
        return false;
    reader->key = "groups";
    return !statement.groups || reader_pairs(reader, statement.groups, read_override, section);
}

/* Groups that nobody overrides all have the general policy, so one check covers them. */
static bool check_contradictions(struct reader *reader, uint32_t plan)
{
    const struct governance *governance = &reader->config->governance;
    bool overridden[GROUP_MAX_COUNT + 1] = {false};
    for (size_t i = 0; i < consumer_tree_count(governance->consumers); i++) {
        ARRAY_EACH (override, &consumer_tree_at(governance->consumers, i)->overrides) {
            if (override->group != POLICY_ANY)
                overridden[override->group] = true;
        }
    }
    bool general_checked = false;
    for (uint32_t group = 0; group < governance->groups.count; group++) {
        if (!overridden[group] && general_checked)
            continue;
        general_checked |= !overridden[group];
        struct amount fault;
        if (contradiction_check(governance->consumers, reader->config->schema, plan, group, &fault,
                                reader->error))
            continue;
        if (governance->groups.count > 1)
            error_fill_prefix(reader->error, "in group %s", governance->groups.items[group].name);
        if (plan != POLICY_ANY)
            error_fill_prefix(reader->error, "under plan %s", governance->plans.items[plan].name);
        return blame_amount(reader, &fault);
    }
    return true;
}

bool consumers_read_under(struct reader *reader, const struct yaml_node *node, uint32_t plan)
{
    const struct governance *governance = &reader->config->governance;
    struct section section = {.plan = plan};
    bool ok = reader_pairs(reader, node, read_consumer, &section);
    map_free(&section.stated);
    if (ok && consumer_tree_count(governance->consumers) * governance->groups.count >
                  GOVERNANCE_MAX_ACCOUNTS)
        return reader_fail(reader, node, "the limit for consumers times groups is a million");
    return ok && check_contradictions(reader, plan);
}

bool consumers_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)target;
    return consumers_read_under(reader, node, POLICY_ANY) && allowances_read(reader, node);
}

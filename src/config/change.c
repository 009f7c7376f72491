#include "config/change.h"

#include <assert.h>
#include <xxhash.h>

/* What a change of a section needs. */
enum reach {
    REACH_RESTART,
    REACH_SCHEDULER,
    REACH_GATEWAY,
};

enum {
    AGENT = 1 << CONFIG_AGENT,
    GATEWAY = 1 << CONFIG_GATEWAY,
};

static const struct {
    const char *name;
    enum reach reach;
    unsigned readers; /* beside the broker */
} sections[] = {
    {"resource_files", REACH_RESTART, AGENT | GATEWAY},
    {"resources", REACH_RESTART, AGENT | GATEWAY},
    {"metrics", REACH_RESTART, AGENT | GATEWAY},
    {"elim_dirs", REACH_RESTART, AGENT},
    {"exporters", REACH_RESTART, AGENT},
    {"hosts", REACH_SCHEDULER, GATEWAY},
    {"groups", REACH_SCHEDULER, GATEWAY},
    {"consumers", REACH_SCHEDULER, GATEWAY},
    {"plans", REACH_SCHEDULER, GATEWAY},
    {"fairshare", REACH_SCHEDULER, GATEWAY},
    {"instances", REACH_GATEWAY, GATEWAY},
    {"gateway", REACH_GATEWAY, GATEWAY},
    {"topology_files", REACH_SCHEDULER, GATEWAY},
    {"execution", REACH_RESTART, AGENT},
    {"volume", REACH_RESTART, AGENT},
    {"store", REACH_RESTART},
    {"broker", REACH_RESTART},
    {"lost_after", REACH_SCHEDULER},
    {"health", REACH_SCHEDULER},
    {"history", REACH_SCHEDULER},
    {"kubernetes", REACH_SCHEDULER},
    {"cloud", REACH_SCHEDULER},
    {"overflow", REACH_SCHEDULER},
};

bool config_section_concerns(const char *name, enum config_use use)
{
    bool concerns = use == CONFIG_LIVE || use == CONFIG_SCENARIO;
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        concerns |= sections[i].readers & 1U << use && strcmp(sections[i].name, name) == 0;
    return concerns;
}

uint64_t config_digest_for(const struct config_digests *digests, enum config_use use)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (digests->of[i] && sections[i].readers & 1U << use)
            digest += XXH64(sections[i].name, strlen(sections[i].name), digests->of[i]);
    }
    return digest;
}

uint64_t config_digest_of(const struct config_digests *digests, const char *section)
{
    size_t i = 0;
    while (strcmp(sections[i].name, section) != 0)
        i++;
    return digests->of[i];
}

/* Of what a node says, however it is laid out. */
static uint64_t digest_of(const struct yaml_node *node, uint64_t digest)
{
    struct slice text = yaml_slice(node);
    digest = XXH64(text.data, text.size, digest + node->kind + node->count);
    for (size_t i = 0; node->kind == YAML_LIST && i < node->count; i++)
        digest = digest_of(node->items[i], digest);
    YAML_EACH (pair, node)
        digest = digest_of(pair->value, digest_of(pair->key, digest));
    return digest;
}

struct config_digests change_digest_sections(const struct yaml_node *root, enum config_use use)
{
    static_assert(COUNT_OF(sections) <= CONFIG_MAX_SECTIONS, "too many sections");
    struct config_digests digests = {0};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        const struct yaml_pair *pair = yaml_find(root, sections[i].name);
        if (pair && pair->value->count && config_section_concerns(sections[i].name, use))
            digests.of[i] = digest_of(pair->value, 0);
    }
    return digests;
}

void change_digest_file(struct config_digests *digests, const char *section, struct slice contents)
{
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (strcmp(sections[i].name, section) == 0)
            digests->of[i] = XXH64(contents.data, contents.size, digests->of[i]);
    }
}

/* The first section of that reach that differs, or NULL. */
static const char *find_change(const struct config_digests *old, const struct config_digests *next,
                               enum reach reach)
{
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (sections[i].reach == reach && old->of[i] != next->of[i])
            return sections[i].name;
    }
    return NULL;
}

static bool same_resources(const struct schema *a, const struct schema *b)
{
    bool same = schema_count(a) == schema_count(b);
    for (resource_id id = 0; same && id < schema_count(a); id++) {
        const struct resource *first = schema_resource(a, id);
        const struct resource *second = schema_resource(b, id);
        same = strcmp(first->name, second->name) == 0 && first->type == second->type &&
               first->direction == second->direction;
    }
    return same;
}

bool config_check_change(const struct config *running, const struct config *next,
                         struct error *error)
{
    const char *changed = find_change(&running->digests, &next->digests, REACH_RESTART);
    if (!changed && !same_resources(running->schema, next->schema))
        changed = "resource_files";
    if (changed)
        return error_invalid(error,
                             "nothing was applied, since '%s' differs from what tutti started "
                             "with; changing it takes a restart",
                             changed);
    if (!running->gateway.cert_pem != !next->gateway.cert_pem)
        return error_invalid(
            error, "nothing was applied: turning the gateway's TLS on or off takes a restart");
    return true;
}

bool config_changes_policy(const struct config_digests *old, const struct config_digests *next)
{
    return find_change(old, next, REACH_SCHEDULER) != NULL;
}

bool config_changes_section(const struct config_digests *old, const struct config_digests *next,
                            const char *name)
{
    bool changes = false;
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        changes |= strcmp(sections[i].name, name) == 0 && old->of[i] != next->of[i];
    return changes;
}

void config_describe_sections(const struct config_digests *old, const struct config_digests *next,
                              struct buffer *out)
{
    struct msgpack_open names = msgpack_begin_array(out);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (old->of[i] != next->of[i])
            msgpack_put_text(msgpack_item(names), sections[i].name);
    }
}

#define DIGEST(seed, ...) XXH64((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}), seed)

/* Here and below, digests are added up where order means nothing. */
static uint64_t digest_policy(const struct policy *policy, uint64_t seed)
{
    const struct amounts *const keys[] = {&policy->own, &policy->lend, &policy->borrow,
                                          &policy->limit, &policy->unpreemptible};
    uint64_t digest = DIGEST(seed, policy->stated, policy->priority, policy->share_milli,
                             policy->grace_ms, policy->min_runtime_ms);
    for (size_t key = 0; key < COUNT_OF(keys); key++) {
        ARRAY_EACH (amount, &keys[key]->list)
            digest += DIGEST(seed + key, amount->asset, amount->is_percentage, amount->quantity);
    }
    return digest;
}

/* Of each plan's hours and policies. */
static void digest_plans(const struct governance *governance, uint64_t digests[PLAN_MAX_COUNT])
{
    for (size_t i = 0; i < governance->plans.count; i++) {
        const struct plan *plan = &governance->plans.items[i];
        digests[i] = DIGEST(0, plan->days, plan->from_ms, plan->length_ms);
    }
    for (size_t i = 0; i < consumer_tree_count(governance->consumers); i++) {
        const struct consumer *consumer = consumer_tree_at(governance->consumers, i);
        ARRAY_EACH (override, &consumer->overrides) {
            if (override->plan == POLICY_ANY)
                continue;
            const char *group =
                override->group == POLICY_ANY ? "" : governance->groups.items[override->group].name;
            uint64_t place = XXH64(consumer->path, strlen(consumer->path), 0);
            digests[override->plan] +=
                digest_policy(&override->policy, XXH64(group, strlen(group), place));
        }
    }
}

static uint32_t find_plan(const struct governance *governance, const char *name)
{
    for (uint32_t plan = 0; plan < governance->plans.count; plan++) {
        if (strcmp(governance->plans.items[plan].name, name) == 0)
            return plan;
    }
    return POLICY_ANY;
}

static void put_plan(struct msgpack_open list, const char *name, const char *change, bool in_force)
{
    struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
    msgpack_put_text(msgpack_field(map, "name"), name);
    msgpack_put_text(msgpack_field(map, "change"), change);
    msgpack_put_bool(msgpack_field(map, "in_force"), in_force);
}

/* Whether a plan is now ahead of one that it was behind, and so wins where their hours meet. */
static bool has_moved_up(const struct governance *old, const struct governance *next, uint32_t plan)
{
    uint32_t was = find_plan(old, next->plans.items[plan].name);
    for (uint32_t later = plan + 1; later < next->plans.count; later++) {
        if (find_plan(old, next->plans.items[later].name) < was)
            return true;
    }
    return false;
}

void config_describe_plans(const struct governance *old, const struct governance *next,
                           int64_t local_ms, struct buffer *out)
{
    uint64_t before[PLAN_MAX_COUNT] = {0}, after[PLAN_MAX_COUNT] = {0};
    digest_plans(old, before);
    digest_plans(next, after);
    int64_t lasts_ms;
    uint32_t held = governance_plan_at(old, local_ms, &lasts_ms);
    uint32_t holds = governance_plan_at(next, local_ms, &lasts_ms);
    struct msgpack_open list = msgpack_begin_array(out);
    for (uint32_t plan = 0; plan < next->plans.count; plan++) {
        const char *name = next->plans.items[plan].name;
        uint32_t was = find_plan(old, name);
        if (was == POLICY_ANY || before[was] != after[plan] || has_moved_up(old, next, plan))
            put_plan(list, name, was == POLICY_ANY ? "added" : "changed", plan == holds);
    }
    for (uint32_t plan = 0; plan < old->plans.count; plan++) {
        if (find_plan(next, old->plans.items[plan].name) == POLICY_ANY)
            put_plan(list, old->plans.items[plan].name, "removed", plan == held);
    }
}

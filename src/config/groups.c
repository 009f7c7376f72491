/* The `groups` section, and amounts. */
#include "config/sections.h"

struct stated {
    struct amounts *amounts;
    const char *key;
};

/* `key` is the one that the amount stands under. */
static bool note_quota(struct reader *reader, const struct yaml_pair *pair, const char *key,
                       const struct amount *amount)
{
    const char *name = pair->key->text;
    struct governance *governance = &reader->config->governance;
    resource_id resource = amount->asset - AMOUNT_RESOURCE;
    if (!strcmp(name, "ngpus") || !strcmp(name, "ncpus"))
        return reader_fail(reader, pair->key, "write %.3s for %s", name + 1, name);
    if (!strcmp(key, "lend") && amount->quantity)
        return reader_fail(reader, pair->key,
                           "what is owned of %s is never lent, since nothing is "
                           "evicted to get it back; remove this, or own less",
                           name);
    if (!strcmp(key, "unpreemptible") || !strcmp(key, "per_host"))
        return reader_fail(reader, pair->key,
                           "%s takes only gpu, cpu and mem; remove %s, or put "
                           "it under a consumer's limit",
                           key, name);
    bool is_new = true;
    ARRAY_EACH (known, &governance->quotas)
        is_new &= *known != resource;
    if (is_new)
        ARRAY_PUSH(&governance->quotas, resource);
    return true;
}

static bool read_amount(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct amounts *amounts = ((struct stated *)target)->amounts;
    const char *key = ((struct stated *)target)->key;
    const struct schema *schema = reader->config->schema;
    struct amount amount = {.line = pair->value->line, .column = pair->value->column};
    const char *text;
    if (!amount_parse_asset(schema, yaml_slice(pair->key), &amount.asset, reader->error))
        return reader_blame(reader, pair->key);
    if (!reader_text(reader, pair->value, &text))
        return false;
    if (!amount_parse_quantity(schema, slice_of(text), &amount, reader->error))
        return reader_blame(reader, pair->value);
    if (amount.asset >= AMOUNT_RESOURCE && !note_quota(reader, pair, key, &amount))
        return false;
    ARRAY_PUSH(&amounts->list, amount);
    return true;
}

bool amounts_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (node->kind != YAML_MAP)
        return reader_fail(reader, node, "say what the amount is of, as in {gpu: 8, mem: 64GiB}");
    return reader_pairs(reader, node, read_amount, &(struct stated){target, reader->key});
}

static bool read_select(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct resreq *select = *(struct resreq **)target = reader_resreq(reader, node);
    if (!select)
        return false;
    if (resreq_has_order(select))
        return reader_fail(reader, node, "a group's hosts have no order; remove it");
    size_t count;
    const resource_id *ids = resreq_resources(select, &count);
    for (size_t i = 0; i < count; i++) {
        const struct resource *resource = schema_resource(reader->config->schema, ids[i]);
        if (resource->interval_ms) {
            return reader_fail(reader, node,
                               "%s changes over time; select a group by static values, such as "
                               "maxmem or gpu_model",
                               resource->name);
        }
    }
    return true;
}

static bool read_per_host(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (!amounts_read(reader, node, target))
        return false;
    const struct amount *gpus = amounts_find(target, ASSET_GPU);
    return !gpus || gpus->is_percentage || gpus->quantity % 1000 == 0 ||
           reader_fail(reader, node, "a GPU belongs to one group; write a whole number of them");
}

static bool read_group(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    static const struct field fields[] = {
        {"select", read_select, offsetof(struct group, select)},
        {"per_host", read_per_host, offsetof(struct group, per_host)},
        {NULL},
    };
    (void)unused;
    struct config *config = reader->config;
    if (!reader_check_name(yaml_slice(pair->key), "._-", reader->error))
        return reader_blame(reader, pair->key);
    if (strcmp(pair->key->text, GROUP_DEFAULT_NAME) == 0)
        return reader_fail(reader, pair->key,
                           "'default' keeps what no group claims; choose another name");
    if (config->governance.groups.count > GROUP_MAX_COUNT)
        return reader_fail(reader, pair->key, "the limit is %d groups", GROUP_MAX_COUNT);
    /* `default` stays last. */
    struct group last = config->governance.groups.items[config->governance.groups.count - 1];
    ARRAY_PUSH(&config->governance.groups, last);
    struct group *group = &config->governance.groups.items[config->governance.groups.count - 2];
    *group = (struct group){reader_keep(reader, pair->key->text)};
    return reader_fields(reader, pair->value, fields, group);
}

bool groups_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_group, target);
}

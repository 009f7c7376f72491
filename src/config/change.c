#include "config/change.h"

#include <assert.h>
#include <xxhash.h>

/* Those that take a restart. */
static const char *const sections[] = {
    "resource_files", "resources", "metrics",   "elim_dirs", "exporters",
    "hosts",          "groups",    "consumers", "plans",     "fairshare",
};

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

void change_digest_sections(struct config *config, const struct yaml_node *root)
{
    static_assert(COUNT_OF(sections) <= CONFIG_MAX_SECTIONS, "too many sections");
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        const struct yaml_pair *pair = yaml_find(root, sections[i]);
        if (pair && pair->value->count)
            config->section_digests[i] = digest_of(pair->value, 0);
    }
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
    const char *changed = NULL;
    for (size_t i = 0; i < COUNT_OF(sections) && !changed; i++)
        changed = running->section_digests[i] != next->section_digests[i] ? sections[i] : NULL;
    if (!changed && !same_resources(running->schema, next->schema))
        changed = "resource_files";
    if (changed)
        return error_invalid(
            error,
            "nothing was applied, since '%s' differs from what tutti started with; "
            "only 'instances' and 'gateway' can change without a restart",
            changed);
    if (!running->gateway.cert_pem != !next->gateway.cert_pem)
        return error_invalid(
            error, "nothing was applied: turning the gateway's TLS on or off takes a restart");
    return true;
}

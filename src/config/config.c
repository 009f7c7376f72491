#include "config/config.h"

#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"
#include "config/change.h"
#include "config/metrics.h"
#include "config/scenario_sections.h"
#include "config/sections.h"
#include "config/upkeep.h"
#include "ontology/metric_map.h"

enum {
    DEFAULT_DRAIN_TIMEOUT_MS = 10000
};

/* Refuses the second mention of a folder or page, which would be sensed twice. */
static bool check_is_new(struct reader *reader, const struct yaml_node *node, struct map *seen,
                         struct slice name)
{
    return !map_put(seen, name, (void *)node) ||
           reader_fail(reader, node, "%s is listed twice; keep one", TEXT_SHOWN(name));
}

static bool read_elim_dir(struct reader *reader, const struct yaml_node *node, void *seen)
{
    const char *path = reader_path(reader, node);
    if (!path || !check_is_new(reader, node, seen, slice_of(path)))
        return false;
    if (!reader->files->is_folder(path)) {
        return reader_fail(
            reader, node,
            "%s is not a folder; name one that holds elim.* programs, from this file's folder",
            TEXT_SHOWN(slice_of(path)));
    }
    ARRAY_PUSH(&reader->config->elim_dirs, path);
    return true;
}

static bool read_exporter(struct reader *reader, const struct yaml_node *node, void *seen)
{
    struct url url;
    if (!reader_url(reader, node, &url))
        return false;
    if (!url.path[0])
        memcpy(url.path, "/metrics", sizeof("/metrics"));
    ARRAY_PUSH(&reader->config->exporters, url);
    char *page = text_format("%s%s", url.authority, url.path);
    const char *kept = reader_keep(reader, page);
    free(page);
    return check_is_new(reader, node, seen, slice_of(kept));
}

static bool read_distinct(struct reader *reader, const struct yaml_node *node,
                          reader_function *read)
{
    struct map seen = {0};
    bool ok = reader_items(reader, node, read, &seen);
    map_free(&seen);
    return ok;
}

static bool read_elim_dirs(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return read_distinct(reader, node, read_elim_dir);
}

static bool read_exporters(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return read_distinct(reader, node, read_exporter);
}

static bool read_half_life(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (!reader_duration(reader, node, target))
        return false;
    return *(int64_t *)target > 0 ||
           reader_fail(reader, node, "it must be above zero; leave it out to turn history off");
}

static bool read_fairshare(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"half_life", read_half_life, offsetof(struct config, governance.half_life_ms)},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

/* Each may use what those before it have read. */
static const struct field sections[] = {
    {"resource_files", resource_files_read},
    {"resources", resources_read},
    {"metrics", metrics_read},
    {"elim_dirs", read_elim_dirs},
    {"exporters", read_exporters},
    {"execution", execution_read, offsetof(struct config, execution)},
    {"volume", volume_section_read, offsetof(struct config, volume)},
    {"store", store_section_read, offsetof(struct config, store)},
    {"broker", broker_section_read, offsetof(struct config, broker)},
    {"topology_files", topology_files_read},
    {"hosts", hosts_read},
    {"groups", groups_read},
    {"consumers", consumers_read},
    {"plans", plans_read},
    {"fairshare", read_fairshare},
    {"lost_after", upkeep_lost_after_read},
    {"health", upkeep_health_read},
    {"history", upkeep_history_read},
    {"kubernetes", kubernetes_section_read, offsetof(struct config, clusters)},
    {"cloud", cloud_section_read, offsetof(struct config, cloud)},
    {"overflow", overflow_section_read, offsetof(struct config, overflow)},
    {"instances", instances_read},
    {"gateway", gateway_section_read},
    {"start", scenario_start_read},
    {"until", scenario_until_read},
    {"jobs", scenario_jobs_read},
    {"events", scenario_events_read},
    {NULL},
};

/* By its kind, or else by its keys, which may be misspelt. */
static bool is_request(const struct yaml_node *root)
{
    static const char *const request_keys[] = {"spec",     "hardware", "workload", "policy",
                                               "security", "run",      "service",  "metadata"};
    const struct yaml_pair *kind = yaml_find(root, "kind");
    if (kind)
        return slice_is_any_case(yaml_slice(kind->value), "ResourceRequest") ||
               yaml_find(root, "spec");
    for (const struct field *section = sections; section->name; section++) {
        if (yaml_find(root, section->name))
            return false;
    }
    YAML_EACH (pair, root) {
        struct suggestion suggestion = {yaml_slice(pair->key)};
        for (const struct field *section = sections; section->name; section++)
            suggest_offer(&suggestion, section->name);
        const char *as_section = suggestion.best;
        for (size_t i = 0; i < COUNT_OF(request_keys); i++)
            suggest_offer(&suggestion, request_keys[i]);
        if (slice_is(suggestion.word, "resreq") ||
            (suggestion.best != as_section && pair->value->kind != YAML_TEXT))
            return true;
    }
    return false;
}

bool config_text_is_request(struct slice text)
{
    struct yaml_tree *tree = yaml_tree_read("", text, &(struct error){0});
    size_t count = 0;
    const struct yaml_node *const *documents = tree ? yaml_tree_documents(tree, &count) : NULL;
    bool answer = count && is_request(documents[0]);
    yaml_tree_destroy(tree);
    return answer;
}

bool config_text_names_etcd(struct slice text)
{
    struct yaml_tree *tree = yaml_tree_read("", text, &(struct error){0});
    size_t count = 0;
    const struct yaml_node *const *documents = tree ? yaml_tree_documents(tree, &count) : NULL;
    const struct yaml_pair *store = count ? yaml_find(documents[0], "store") : NULL;
    bool answer =
        store && store->value->count && !slice_is_any_case(yaml_slice(store->value), "sqlite");
    yaml_tree_destroy(tree);
    return answer;
}

static bool pass_over(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)reader, (void)node, (void)target;
    return true;
}

static bool read_documents(struct reader *reader, const struct yaml_tree *tree)
{
    size_t count;
    const struct yaml_node *const *documents = yaml_tree_documents(tree, &count);
    if (count == 0)
        return true;
    if (is_request(documents[0])) {
        return reader_fail(
            reader, documents[0],
            "this is a request, not a configuration; give it to 'tutti submit -f' or "
            "'tutti plan -f'");
    }
    if (count > 1)
        return reader_fail(reader, documents[1],
                           "a configuration is one document; remove the '---' above");
    reader->root = documents[0];
    reader->config->digests = change_digest_sections(documents[0], reader->use);
    struct field wanted[COUNT_OF(sections)];
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        wanted[i] = sections[i];
        if (wanted[i].name && !config_section_concerns(wanted[i].name, reader->use))
            wanted[i].read = pass_over;
    }
    return reader_fields(reader, documents[0], wanted, reader->config) &&
           scenario_check(reader, documents[0]);
}

static bool read_text(struct reader *reader, struct slice text)
{
    struct yaml_tree *tree = yaml_tree_read(reader->path, text, reader->error);
    bool ok = tree && read_documents(reader, tree);
    if (reader->config->scenario.is_stated)
        reader->config->scenario.tree = tree;
    else
        yaml_tree_destroy(tree);
    return ok;
}

struct config *config_read_text(const char *path, struct slice text, enum config_use use,
                                const struct config_files *files, struct error *error)
{
    struct config *config = MEMORY_NEW(struct config);
    config->schema = schema_create();
    config->ontology = ontology_create(config->schema);
    governance_init(&config->governance);
    config->metrics = metric_map_create(config->schema);
    config->broker = broker_settings_default();
    msgpack_begin_map(&config->files_read);
    config->execution = execution_default();
    config->cloud = cloud_section_default();
    config->gateway.routing = route_settings_default();
    tier_settings_init(&config->gateway.tiers);
    config->scenario.until_ms = SCENARIO_NEVER;
    config->gateway.drain_timeout_ms = DEFAULT_DRAIN_TIMEOUT_MS;
    if (!path || read_text(&(struct reader){config, files, use, path, .error = error}, text))
        return config;
    config_destroy(config);
    return NULL;
}

struct config *config_read(const char *path, enum config_use use, const struct config_files *files,
                           struct error *error)
{
    struct buffer text = {0};
    struct config *config = NULL;
    if (!path || files->read(path, YAML_MAX_BYTES, &text, error))
        config = config_read_text(path, buffer_slice(&text), use, files, error);
    else
        error->code = ERROR_INVALID;
    buffer_free(&text);
    return config;
}

void config_destroy(struct config *config)
{
    if (!config)
        return;
    ARRAY_EACH (route, &config->gateway.routes)
        resreq_destroy(route->resreq);
    ARRAY_EACH (blueprint, &config->blueprints)
        blueprint_destroy(*blueprint);
    ARRAY_FREE(&config->blueprints);
    ARRAY_FREE(&config->host_blueprints);
    ARRAY_FREE(&config->elim_dirs);
    ARRAY_FREE(&config->exporters);
    ARRAY_FREE(&config->instances);
    ARRAY_FREE(&config->gateway.routes);
    ARRAY_FREE(&config->gateway.keys);
    ARRAY_FREE(&config->gateway.routing.resource_weights);
    ARRAY_FREE(&config->warnings);
    buffer_free(&config->files_read);
    tier_settings_free(&config->gateway.tiers);
    kubernetes_section_free(&config->clusters);
    cloud_settings_free(&config->cloud);
    overflow_settings_free(&config->overflow);
    execution_free(&config->execution);
    store_settings_free(&config->store);
    scenario_free(&config->scenario);
    metric_map_destroy(config->metrics);
    governance_free(&config->governance);
    ontology_destroy(config->ontology);
    schema_destroy(config->schema);
    arena_free(&config->arena);
    free(config);
}

const struct blueprint *config_blueprint_of(const struct config *config, struct entity host)
{
    return host.row < config->host_blueprints.count ? config->host_blueprints.items[host.row]
                                                    : NULL;
}

/* The `cloud` section. */
#include <xxhash.h>

#include "base/text.h"
#include "base/units.h"
#include "config/host_range.h"
#include "config/sections.h"

#define AT(type, member) offsetof(struct cloud_##type, member)
#define BUDGET_FIELDS(at)                                                                          \
    {"max_hosts", read_most_hosts, (at) + AT(budget, most_hosts)},                                 \
        {"max_per_hour", read_money, (at) + AT(budget, most_per_hour)},                            \
    {                                                                                              \
        "max_per_month", read_money, (at) + AT(budget, most_per_month)                             \
    }

enum {
    MINUTE_MS = 60000,
    LEAST_TIME_MS = 10,
    MOST_HOSTS = 100000,
    MOST_CPUS = 1 << 16,
};

#define LONGEST_TIME_MS (30 * PLAN_DAY_MS)

static bool read_money(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    return reader_text(reader, node, &text) &&
           (units_parse_in(slice_of(text), "$", target, reader->error) ||
            reader_blame(reader, node)) &&
           (*(double *)target >= 0 ||
            reader_fail(reader, node, "write an amount that is not negative, such as $2.50"));
}

static bool read_most_hosts(struct reader *reader, const struct yaml_node *node, void *target)
{
    int64_t count = 0;
    bool ok = reader_integer(reader, node, 0, MOST_HOSTS, &count);
    *(double *)target = (double)count;
    return ok;
}

static bool read_time(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, target) &&
           ((*(int64_t *)target >= LEAST_TIME_MS && *(int64_t *)target <= LONGEST_TIME_MS) ||
            reader_fail(reader, node, "write a time from 10ms to 30d"));
}

static bool read_cpus(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 1, MOST_CPUS, target);
}

static bool read_gpus(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 0, CONFIG_MAX_HOST_DEVICES, target);
}

static void add_value(struct reader *reader, struct cloud_template *template, resource_id resource,
                      struct value value)
{
    if (value.type == VALUE_STRING)
        value.string = reader_keep(reader, value.string);
    if (value.type != VALUE_UNKNOWN)
        ARRAY_PUSH(&template->values, (struct cloud_value){resource, value});
}

static void add_builtin(struct reader *reader, struct cloud_template *template, const char *name,
                        struct value value)
{
    add_value(reader, template, schema_builtin(reader->config->schema, name), value);
}

static bool read_values(struct reader *reader, const struct yaml_node *node, void *template)
{
    static const char *const set_apart[] = {"cost_per_hour", "cloud_provider", "cloud_template",
                                            "ncpus",         "maxmem",         "ngpus"};
    for (size_t i = 0; i < COUNT_OF(set_apart); i++) {
        const struct yaml_pair *pair = yaml_find(node, set_apart[i]);
        if (pair)
            return reader_fail(reader, pair->key,
                               "%s follows from the template's own keys; remove it from values",
                               set_apart[i]);
    }
    struct settings settings = {0};
    bool ok = values_read(reader, node, &settings);
    ARRAY_EACH (each, &settings.list)
        add_value(reader, template, each->resource, each->value);
    ARRAY_FREE(&settings.list);
    return ok;
}

static bool read_gpu_model(struct reader *reader, const struct yaml_node *node, void *template)
{
    const char *text = NULL;
    bool ok = reader_text(reader, node, &text);
    add_builtin(reader, template, "gpu_model", value_string(text));
    return ok;
}

static bool read_gpu_mem(struct reader *reader, const struct yaml_node *node, void *template)
{
    int64_t bytes = 0;
    bool ok = reader_size(reader, node, &bytes);
    add_builtin(reader, template, "gpu_mem_total", value_number((double)bytes / (double)UNITS_MIB));
    return ok;
}

struct naming {
    struct reader *reader;
    struct cloud_template *template;
};

static bool take_host(void *context, struct slice name)
{
    struct naming *naming = context;
    ARRAY_PUSH(&naming->template->own_hosts, arena_copy(&naming->reader->config->arena, name));
    return reader_check_name(name, "._-", naming->reader->error);
}

static bool read_range(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct cloud_template *template = target;
    const char *text;
    uint64_t count;
    if (!reader_text(reader, node, &text))
        return false;
    return (host_range_count(slice_of(text), &count, reader->error) &&
            (count + template->own_hosts.count <= MOST_HOSTS ||
             error_invalid(reader->error, "that is over %d hosts", MOST_HOSTS)) &&
            host_range_expand(slice_of(text), take_host, &(struct naming){reader, template})) ||
           reader_blame(reader, node);
}

static bool read_hosts(struct reader *reader, const struct yaml_node *node, void *template)
{
    return reader_items(reader, node, read_range, template);
}

static bool read_template(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    static const struct field fields[] = {
        {"cost_per_hour", read_money, AT(template, price)},
        {"max_hosts", reader_count, AT(template, most_hosts)},
        {"hosts", read_hosts},
        {"cpus", read_cpus, AT(template, cpus)},
        {"mem", reader_size, AT(template, mem_bytes)},
        {"gpus", read_gpus, AT(template, gpus)},
        {"gpu_model", read_gpu_model},
        {"gpu_mem", read_gpu_mem},
        {"values", read_values},
        {NULL},
    };
    struct cloud_provider *provider = target;
    ARRAY_PUSH(&provider->templates,
               (struct cloud_template){reader_keep(reader, pair->key->text), .gpus = -1,
                                       .most_hosts = MOST_HOSTS, .price = NAN});
    struct cloud_template *template = &provider->templates.items[provider->templates.count - 1];
    if (!reader_fields(reader, pair->value, fields, template))
        return false;
    if (template->own_hosts.count) {
        bool is_priced = !isnan(template->price);
        template->price = 0;
        return !is_priced || reader_fail(reader, pair->key,
                                         "the site's own hosts are not bought; state their "
                                         "cost_per_hour under the top-level hosts");
    }
    add_builtin(reader, template, "cost_per_hour", value_number(template->price));
    add_builtin(reader, template, "cloud_provider", value_string(provider->name));
    add_builtin(reader, template, "cloud_template", value_string(template->id));
    if (isnan(template->price))
        return reader_fail(reader, pair->key,
                           "'%s' needs a cost_per_hour, since budgets and the choice go by that",
                           TEXT_SHOWN(yaml_slice(pair->key)));
    return provider->join ||
           reader_fail(
               reader, pair->key,
               "its provider needs a `join`: a program that starts tutti's agent on a new machine");
}

static bool read_templates(struct reader *reader, const struct yaml_node *node, void *provider)
{
    return reader_pairs(reader, node, read_template, provider);
}

static bool read_path(struct reader *reader, const struct yaml_node *node, void *target)
{
    return (*(const char **)target = reader_path(reader, node)) != NULL;
}

static bool read_plugin(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (!read_path(reader, node, target))
        return false;
    char *scripts = text_format("%s/scripts", *(const char **)target);
    bool ok =
        reader->files->is_folder(scripts) ||
        reader_fail(reader, node,
                    "%s is not a folder; name the one above that which has requestMachines.sh",
                    TEXT_SHOWN(slice_of(scripts)));
    free(scripts);
    return ok;
}

static bool read_variable(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct cloud_provider *provider = target;
    const char *text;
    if (!(reader_check_name(yaml_slice(pair->key), "_", reader->error) ||
          reader_blame(reader, pair->key)) ||
        !reader_text(reader, pair->value, &text))
        return false;
    char *both = text_format("%s=%s", pair->key->text, text);
    ARRAY_PUSH(&provider->variables, reader_keep(reader, both));
    free(both);
    return true;
}

static bool read_variables(struct reader *reader, const struct yaml_node *node, void *provider)
{
    return reader_pairs(reader, node, read_variable, provider);
}

static bool read_naming(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const words[] = {"name", "address"};
    size_t index = 0;
    bool ok = reader_choice(reader, node, words, COUNT_OF(words), &index);
    *(bool *)target = index;
    return ok;
}

static bool read_provider(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    static const struct field fields[] = {
        {"plugin", read_plugin, AT(provider, plugin), .required = true},
        {"conf", read_path, AT(provider, conf)},
        {"join", read_path, AT(provider, join)},
        {"env", read_variables},
        {"host_name", read_naming, AT(provider, names_by_address)},
        {"timeout", read_time, AT(provider, timeout_ms)},
        {"templates", read_templates, .required = true},
        {NULL},
    };
    struct cloud_settings *settings = target;
    if (!reader_check_name(yaml_slice(pair->key), "_-", reader->error))
        return reader_blame(reader, pair->key);
    ARRAY_PUSH(&settings->providers, (struct cloud_provider){reader_keep(reader, pair->key->text),
                                                             .timeout_ms = 5 * (int64_t)MINUTE_MS});
    return reader_fields(reader, pair->value, fields,
                         &settings->providers.items[settings->providers.count - 1]);
}

static bool read_providers(struct reader *reader, const struct yaml_node *node, void *settings)
{
    return reader_pairs(reader, node, read_provider, settings);
}

static struct cloud_budget *add_budget(struct cloud_settings *settings, const char *path)
{
    ARRAY_PUSH(&settings->budgets, (struct cloud_budget){path, INFINITY, INFINITY, INFINITY});
    return &settings->budgets.items[settings->budgets.count - 1];
}

static bool read_budget(struct reader *reader, const struct yaml_node *node, void *budget)
{
    static const struct field fields[] = {BUDGET_FIELDS(0), {NULL}};
    return reader_fields(reader, node, fields, budget);
}

static bool read_consumer(struct reader *reader, const struct yaml_pair *pair, void *settings)
{
    const struct consumer_tree *tree = reader->config->governance.consumers;
    struct consumer *consumer = consumer_tree_find(tree, yaml_slice(pair->key));
    if (!consumer) {
        consumer_tree_leaf(tree, yaml_slice(pair->key), reader->error); /* for its suggestion */
        return reader_blame(reader, pair->key);
    }
    consumer->purse = XXH64(consumer->path, strlen(consumer->path), 0) | 1;
    struct cloud_budget *budget = add_budget(settings, consumer->path);
    return pair->value->kind == YAML_EMPTY || read_budget(reader, pair->value, budget);
}

static bool read_consumers(struct reader *reader, const struct yaml_node *node, void *settings)
{
    const struct consumer_tree *tree = reader->config->governance.consumers;
    bool ok = reader_pairs(reader, node, read_consumer, settings);
    for (size_t i = 1; i < consumer_tree_count(tree); i++) {
        struct consumer *consumer = consumer_tree_at(tree, i);
        consumer->purse = consumer->purse ? consumer->purse : consumer->parent->purse;
    }
    return ok;
}

static bool read_own_budget(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct cloud_settings *settings = target;
    return read_budget(reader, node, settings->budgets.items);
}

struct cloud_settings cloud_section_default(void)
{
    return (struct cloud_settings){MINUTE_MS, 5 * (int64_t)MINUTE_MS, 15 * (int64_t)MINUTE_MS,
                                   MINUTE_MS / 6};
}

bool cloud_section_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"after", read_time, AT(settings, after_ms)},
        {"idle_for", read_time, AT(settings, idle_ms)},
        {"join_within", read_time, AT(settings, join_ms)},
        {"poll", read_time, AT(settings, poll_ms)},
        {"budget", read_own_budget},
        {"consumers", read_consumers},
        {"providers", read_providers},
        {NULL},
    };
    struct cloud_settings *settings = target;
    add_budget(settings, "/");
    if (!reader_fields(reader, node, fields, settings))
        return false;
    const struct cloud_budget *budget = settings->budgets.items;
    bool buys = false;
    ARRAY_EACH (provider, &settings->providers) {
        ARRAY_EACH (template, &provider->templates)
            buys |= !template->own_hosts.count;
    }
    return !buys ||
           !isinf(fmin(budget->most_hosts, fmin(budget->most_per_hour, budget->most_per_month))) ||
           reader_fail(
               reader, node,
               "nothing bounds what this would spend; add a budget, such as {max_per_hour: $100}");
}

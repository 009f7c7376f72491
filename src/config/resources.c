/* The `resources` section, and values of resources. */
#include "base/text.h"
#include "base/units.h"
#include "config/sections.h"

enum {
    LONGEST_UNIT_BYTES = 24,
    MOST_PRICE = 1000000000,
};

READER_CHOICE(read_type, value_type, NULL, "boolean", "numeric", "string")
READER_CHOICE(read_direction, direction, NULL, "load", "capacity")
READER_CHOICE(read_kind, entity_kind, "host", "device", "instance")
READER_CHOICE(read_summary, summary, "none", "mean", "sum", "max", "min", "first")

static bool read_unit(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_text(reader, node, target) &&
           ((node->count > 0 && node->count <= LONGEST_UNIT_BYTES &&
             slice_is(yaml_slice(node), TEXT_SHOWN(slice_trim(yaml_slice(node))))) ||
            reader_fail(reader, node, "a unit is a short word, such as MiB or W"));
}

bool resources_declare(struct reader *reader, const struct yaml_node *name,
                       const struct resource *resource)
{
    const char *for_numbers =
        resource->direction != DIRECTION_NONE ? "have a direction"
        : resource->unit                      ? "have a unit"
        : resource->consumable                ? "are consumable"
        : resource->summary == SUMMARY_MEAN || resource->summary == SUMMARY_SUM
            ? "have a mean or a sum"
            : NULL;
    if (for_numbers && resource->type != VALUE_NUMERIC) {
        return reader_fail(
            reader, name, "'%s' is a %s, and only numbers %s; change one or the other",
            TEXT_SHOWN(yaml_slice(name)), value_type_name(resource->type), for_numbers);
    }
    struct schema *schema = reader->config->schema;
    if (!schema_declare(schema, resource, reader->error))
        return reader_blame(reader, name);
    if (schema_resource(schema, schema_find(schema, yaml_slice(name)))->administered &&
        (resource->interval_ms || resource->expires_ms)) {
        reader_warn(reader, name,
                    "only the configuration may set '%s', so reports of it are skipped; state it "
                    "under 'hosts'",
                    name->text);
    }
    return true;
}

static bool read_resource(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    static const struct field fields[] = {
        {"type", read_type, offsetof(struct resource, type), .required = true},
        {"unit", read_unit, offsetof(struct resource, unit)},
        {"higher", read_direction, offsetof(struct resource, direction)},
        {"interval", reader_duration, offsetof(struct resource, interval_ms)},
        {"expires", reader_duration, offsetof(struct resource, expires_ms)},
        {"consumable", reader_boolean, offsetof(struct resource, consumable)},
        {"administered", reader_boolean, offsetof(struct resource, administered)},
        {"describes", read_kind, offsetof(struct resource, kind)},
        {"summary", read_summary, offsetof(struct resource, summary)},
        {"description", reader_text, offsetof(struct resource, description)},
        {NULL},
    };
    (void)unused;
    struct resource resource = {.name = pair->key->text};
    return reader_fields(reader, pair->value, fields, &resource) &&
           resources_declare(reader, pair->key, &resource);
}

bool resources_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_resource, target);
}

/* The ledger sums a price over time, so a wild one would spoil what was charged before it. */
static bool read_number(struct reader *reader, const struct yaml_node *node,
                        const struct resource *resource, double *number)
{
    if (!units_parse_in(yaml_slice(node), resource->unit, number, reader->error))
        return reader_blame(reader, node);
    return strcmp(resource->name, "cost_per_hour") != 0 ||
           (*number >= 0 && *number <= MOST_PRICE) ||
           reader_fail(reader, node, "write a price from 0 to a billion, or null if it has none");
}

static bool read_dataset(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct buffer *names = target;
    const char *name;
    if (!reader_text(reader, node, &name))
        return false;
    buffer_printf(names, "%s%s", names->size ? "," : "", name);
    return true;
}

/* A list is kept as its names with commas between, as an ELIM would report it. */
static bool read_datasets(struct reader *reader, const struct yaml_node *node, const char **text)
{
    struct buffer names = {0};
    bool ok = reader_items(reader, node, read_dataset, &names);
    *text = reader_keep(reader, buffer_text(&names));
    buffer_free(&names);
    return ok;
}

static bool read_value(struct reader *reader, const struct yaml_node *node,
                       const struct resource *resource, struct value *value)
{
    static const char *const classes[] = {"public", "internal", "confidential", "restricted"};
    *value = (struct value){node->kind == YAML_EMPTY ? VALUE_UNKNOWN : resource->type};
    if (value->type == VALUE_UNKNOWN)
        return true;
    if (value->type == VALUE_BOOLEAN)
        return reader_boolean(reader, node, &value->boolean);
    if (strcmp(resource->name, "datasets") == 0)
        return read_datasets(reader, node, &value->string);
    if (!reader_text(reader, node, &value->string))
        return false;
    if (value->type == VALUE_NUMERIC)
        return read_number(reader, node, resource, &value->number);
    if (strcmp(resource->name, "data_classification") != 0)
        return true;
    size_t index;
    if (!reader_choice(reader, node, classes, COUNT_OF(classes), &index))
        return false;
    value->string = classes[index];
    return true;
}

static bool read_setting(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    static const char *const from_names[] = {"hname", "device_type", "device_index"};
    for (size_t i = 0; i < COUNT_OF(from_names); i++) {
        if (strcmp(pair->key->text, from_names[i]) == 0)
            return reader_fail(reader, pair->key, "%s follows from a name; remove it",
                               from_names[i]);
    }
    struct settings *settings = target;
    struct setting setting;
    if (!reader_resource(reader, pair->key, &setting.resource) ||
        !read_value(reader, pair->value, schema_resource(reader->config->schema, setting.resource),
                    &setting.value))
        return false;
    ARRAY_PUSH(&settings->list, setting);
    return true;
}

bool values_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_setting, target);
}

/* Consumers' `defaults` and `ceilings` for their requests. */
#include "config/sections.h"

/* It is written as the request's own field is. */
static bool read_value(struct reader *reader, const struct yaml_node *node, void *target)
{
    const struct request_field *field = request_fields;
    while (strcmp(field->key, reader->key) != 0)
        field++;
    const char *text;
    struct request request;
    request_init(&request);
    if (!reader_text(reader, node, &text))
        return false;
    if (!request_set(&request, field, slice_of(text), reader->error))
        return reader_blame(reader, node);
    *(int64_t *)target = *(int64_t *)((char *)&request + field->offset);
    return field->type != REQUEST_DURATION || *(int64_t *)target > 0 ||
           reader_fail(reader, node, "it must be above 0; leave it out for no limit");
}

/* The map under that key of a consumer, or NULL. */
static const struct yaml_node *find(const struct yaml_pair *consumer, const char *key)
{
    const struct yaml_pair *pair = yaml_find(consumer->value, key);
    return pair && pair->value->kind != YAML_EMPTY ? pair->value : NULL;
}

static bool read_values(struct reader *reader, const struct yaml_pair *consumer, const char *name,
                        int64_t values[ALLOWANCE_KEY_COUNT])
{
    struct field fields[ALLOWANCE_KEY_COUNT + 1] = {0};
    for (enum allowance_key key = 0; key < ALLOWANCE_KEY_COUNT; key++)
        fields[key] = (struct field){allowance_key_name(key), read_value, key * sizeof(*values)};
    reader->key = name;
    return !find(consumer, name) || reader_fields(reader, find(consumer, name), fields, values);
}

static struct consumer *consumer_of(const struct reader *reader, const struct yaml_pair *pair)
{
    return consumer_tree_find(reader->config->governance.consumers, yaml_slice(pair->key));
}

static bool read_consumer(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    (void)unused;
    struct consumer *consumer = consumer_of(reader, pair);
    for (size_t key = 0; key < ALLOWANCE_KEY_COUNT; key++)
        consumer->allowance.ceiling_of[key] = consumer->path;
    return read_values(reader, pair, "defaults", consumer->allowance.defaults) &&
           read_values(reader, pair, "ceilings", consumer->allowance.ceilings);
}

static bool check_consumer(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    static const char *const names[] = {"defaults", "ceilings"};
    (void)unused;
    const struct allowance *allowance = &consumer_of(reader, pair)->allowance;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct allowance stated = allowance_open();
        read_values(reader, pair, names[i], stated.defaults);
        for (enum allowance_key key = 0; key < ALLOWANCE_KEY_COUNT; key++) {
            const char *name = allowance_key_name(key);
            if (stated.defaults[key] != ALLOWANCE_NONE &&
                stated.defaults[key] > allowance->ceilings[key])
                return reader_fail(reader, yaml_find(find(pair, names[i]), name)->value,
                                   "this %s is above the ceiling that %s sets; lower it", name,
                                   allowance->ceiling_of[key]);
        }
    }
    return true;
}

bool allowances_read(struct reader *reader, const struct yaml_node *consumers)
{
    if (!reader_pairs(reader, consumers, read_consumer, NULL))
        return false;
    consumer_tree_settle(reader->config->governance.consumers);
    return reader_pairs(reader, consumers, check_consumer, NULL);
}

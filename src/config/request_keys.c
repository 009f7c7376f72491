#include "config/request_keys.h"

#include "base/text.h"
#include "request/labels.h"

static bool add_name(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct buffer *names = target;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    buffer_printf(names, "%s%s", names->size ? "," : "", text);
    return true;
}

static bool add_label(struct reader *reader, const struct yaml_pair *pair, void *labels)
{
    const char *value;
    if (!labels_check_key(yaml_slice(pair->key), reader->error))
        return reader_blame(reader, pair->key);
    if (!reader_text(reader, pair->value, &value))
        return false;
    char *text = text_format("%s=%s", pair->key->text, value);
    bool ok =
        labels_add(labels, slice_of(text), reader->error) || reader_blame(reader, pair->value);
    free(text);
    return ok;
}

bool request_keys_read(struct reader *reader, const struct yaml_node *node, void *request)
{
    const struct request_field *field = request_field_of(reader->key);
    if (field->type == REQUEST_BOOLEAN)
        return reader_boolean(reader, node, (char *)request + field->offset);
    if (field->type == REQUEST_PAIRS)
        return reader_pairs(reader, node, add_label, (char *)request + field->offset);
    if (field->repeats && node->kind == YAML_LIST && node->count == 0)
        return true;
    struct buffer names = {0};
    const char *text = NULL;
    bool ok = field->type == REQUEST_NAMES ? reader_items(reader, node, add_name, &names)
                                           : reader_text(reader, node, &text);
    ok = ok && (request_set(request, field, text ? slice_of(text) : buffer_slice(&names),
                            reader->error) ||
                reader_blame(reader, node));
    buffer_free(&names);
    return ok;
}

bool request_keys_read_spec(struct reader *reader, const struct yaml_node *node,
                            struct request *request, struct spec_reading *reading)
{
    reader->key = NULL;
    return spec_read_tree(request, node, reading, reader->error) ||
           reader_blame(reader, reading->fault);
}

static bool check_word(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return reader_text(reader, node, &(const char *){NULL});
}

static bool check_duration(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return reader_duration(reader, node, &(int64_t){0});
}

static bool check_protocol(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return reader_choice(reader, node, (const char *[]){"http", "tasks"}, 2, &(size_t){0});
}

static bool read_replica_count(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 0, INT32_MAX, target);
}

static bool check_replicas(struct reader *reader, const struct yaml_node *node, void *unused)
{
    static const struct field fields[] = {
        {"min", read_replica_count}, {"max", read_replica_count, sizeof(int64_t)}, {NULL}};
    (void)unused;
    int64_t range[] = {0, INT32_MAX};
    return reader_fields(reader, node, fields, range) &&
           (range[0] <= range[1] || reader_fail(reader, node, "min is above max; lower it"));
}

static bool check_threshold(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    (void)unused;
    return reader_number(reader, pair->value, &(double){0});
}

static bool check_scale_on(struct reader *reader, const struct yaml_node *node, void *unused)
{
    return reader_pairs(reader, node, check_threshold, unused);
}

static bool check_reaction(struct reader *reader, const struct yaml_node *node, void *unused)
{
    static const struct field fields[] = {{"instance", check_word}, {"work", check_word}, {NULL}};
    return reader_fields(reader, node, fields, unused);
}

static bool check_phase(struct reader *reader, const struct yaml_node *node, void *unused)
{
    static const struct field fields[] = {
        {"timeout", check_duration},    {"on_timeout", check_reaction}, {"on_exit", check_reaction},
        {"on_failure", check_reaction}, {"on_fatal", check_reaction},   {NULL},
    };
    return reader_fields(reader, node, fields, unused);
}

static bool check_phases(struct reader *reader, const struct yaml_node *node, void *unused)
{
    static const struct field fields[] = {
        {"register", check_phase},        {"create_service", check_phase},
        {"session_enter", check_phase},   {"session_update", check_phase},
        {"invoke", check_phase},          {"session_leave", check_phase},
        {"destroy_service", check_phase}, {NULL},
    };
    return reader_fields(reader, node, fields, unused);
}

bool request_service_check(struct reader *reader, const struct yaml_node *node)
{
    static const struct field fields[] = {
        {"protocol", check_protocol},
        {"replicas", check_replicas},
        {"scale_on", check_scale_on},
        {"phases", check_phases},
        {NULL},
    };
    return reader_fields(reader, node, fields, NULL);
}

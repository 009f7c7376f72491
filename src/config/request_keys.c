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

/* Compares a probe's sample with a readable line. */
#pragma once

#include "unit.h"

#include "base/buffer.h"
#include "ontology/schema.h"
#include "sense/sample.h"
#include "sense/sysfs.h"

static inline void print_sample_value(struct buffer *out, const struct sample *sample,
                                      struct slice name)
{
    ARRAY_EACH (item, &sample->items) {
        if (!slice_is(name, item->name))
            continue;
        if (item->value.type == VALUE_NUMERIC)
            buffer_printf(out, "%.10g", item->value.number);
        else if (item->value.type == VALUE_BOOLEAN)
            buffer_append_text(out, item->value.boolean ? "true" : "false");
        else
            buffer_append_text(out, item->value.string);
        return;
    }
    buffer_append_text(out, "-");
}

/* `expected` is "name=value ...", with - for unknown. Every item must also fit the schema. */
static inline void assert_sample(const struct sample *sample, const char *expected)
{
    struct schema *schema = schema_create();
    ARRAY_EACH (item, &sample->items) {
        const struct resource *resource =
            schema_resource(schema, schema_builtin(schema, item->name));
        assert_int_equal(item->value.type, resource->type);
        assert_false(resource->administered);
    }
    schema_destroy(schema);

    struct buffer seen = {0};
    for (struct slice rest = slice_of(expected), word; (word = sysfs_next_word(&rest)).size;) {
        struct slice name = slice_cut(&word, '=');
        buffer_printf(&seen, "%s%.*s=", seen.size ? " " : "", SLICE_ARGS(name));
        print_sample_value(&seen, sample, name);
    }
    assert_string_equal(buffer_text(&seen), expected);
    buffer_free(&seen);
}

#include "sense/sample.h"

#include "base/text.h"

void sample_free(struct sample *sample)
{
    ARRAY_FREE(&sample->items);
    arena_free(&sample->arena);
    *sample = (struct sample){0};
}

void sample_start_part(struct sample *sample, const char *part)
{
    sample->part = arena_copy(&sample->arena, slice_of(part));
}

static void add(struct sample *sample, const char *name, struct value value, bool lasting)
{
    if (value.type == VALUE_STRING)
        value.string = arena_copy(&sample->arena, slice_of(value.string));
    if (value.type != VALUE_UNKNOWN)
        ARRAY_PUSH(&sample->items, (struct sample_item){sample->part, name, value, lasting});
}

void sample_number(struct sample *sample, const char *name, double number)
{
    add(sample, name, value_number(number), false);
}

void sample_text(struct sample *sample, const char *name, struct slice text)
{
    if (text.size == 0 || !text_is_utf8(text))
        return;
    char *string = slice_copy(text);
    add(sample, name, value_string(string), false);
    free(string);
}

void sample_boolean(struct sample *sample, const char *name, bool boolean)
{
    add(sample, name, value_boolean(boolean), false);
}

void sample_lasting(struct sample *sample, const char *name, struct value value)
{
    add(sample, name, value, true);
}

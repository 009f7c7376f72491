#include "config/store_section.h"

#include "config/reader.h"

void store_settings_free(struct store_settings *settings)
{
    *settings = (struct store_settings){0};
}

bool store_section_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {{NULL}};
    return reader_fields(reader, node, fields, target);
}

#include "config/execution.h"

#include "config/reader.h"

struct execution execution_default(void)
{
    return (struct execution){0};
}

void execution_free(struct execution *execution)
{
    *execution = execution_default();
}

bool execution_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {{NULL}};
    return reader_fields(reader, node, fields, target);
}

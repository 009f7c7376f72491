#include "config/upkeep.h"

bool upkeep_lost_after_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, &((struct config *)target)->governance.lost_after_ms);
}

bool upkeep_health_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {{NULL}};
    return reader_fields(reader, node, fields, target);
}

bool upkeep_history_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {{NULL}};
    return reader_fields(reader, node, fields, target);
}

#include "ontology/metric_map.h"

#include "base/memory.h"

struct metric_map {
    const struct schema *schema;
};

struct metric_map *metric_map_create(const struct schema *schema)
{
    struct metric_map *map = MEMORY_NEW(struct metric_map);
    map->schema = schema;
    return map;
}

void metric_map_destroy(struct metric_map *map)
{
    free(map);
}

/* Scrapes a page that describes this host's devices, such as dcgm-exporter's. */
#pragma once

#include <uv.h>

#include "net/fetch.h"
#include "ontology/metric_map.h"
#include "ontology/reading.h"

/* The sink is called from the loop after each try, the first too, even with no readings. Readings
 * name parts such as "gpu0"; those that the page no longer backs are withdrawn. */
struct exporter *exporter_start(uv_loop_t *loop, const struct fetch_server *server,
                                const struct metric_map *map, struct reading_sink sink);

/* Calls the sink no more. The memory is freed as the loop runs out. */
void exporter_stop(struct exporter *exporter);

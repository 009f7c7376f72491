/* A chart as SVG, for sim/page.c, whose style sheet gives it its colours. */
#pragma once

#include "sim/chart.h"

/* `week_ms` is the start's time after Monday 00:00, to label time by the calendar; or -1, to label
 * it from the start. `unit` is trusted text. */
void drawing_write(const struct chart *chart, const char *unit, int64_t week_ms,
                   struct buffer *out);

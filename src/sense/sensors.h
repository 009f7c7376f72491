/* All that an agent senses, merged into one stream of readings: the host, its GPUs, its ELIMs and
 * its exporters. Every call is made on the loop's thread. */
#pragma once

#include <uv.h>

#include "config/config.h"
#include "ontology/layout.h"
#include "ontology/reading.h"

/* `ready` is called once, from the loop, when the host and its GPUs have been seen for the first
 * time, or have hung for five seconds, and each exporter has been tried. It gets the sink's
 * context. The configuration must outlive the sensors, and the sink must not stop them. */
struct sensors *sensors_start(uv_loop_t *loop, const struct config *config,
                              struct reading_sink sink, void (*ready)(void *context),
                              struct error *error);

/* Ends the ELIMs and calls the sink no more. The memory is freed as the loop runs out. */
void sensors_stop(struct sensors *sensors);

/* Gives the sink every current value again, before it returns. */
void sensors_replay(struct sensors *sensors);

/* Looks at the GPUs at once, and calls `checked` with the sink's context when the sink has what was
 * seen, or the driver is late. One call answers all that asked before it. False, and no call, if
 * there are none to look at. */
bool sensors_check_gpus(struct sensors *sensors, void (*checked)(void *context));

/* The hardware threads that this process may use. */
const struct layout_cpu *sensors_cpus(const struct sensors *sensors, size_t *count);

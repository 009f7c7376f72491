/* A machine as `lstopo FILE.xml` describes it, in hwloc's formats 1 to 3.
 *
 * hwloc trusts its input, and aborts or crashes on some that is damaged. So it runs in a child
 * process, with limits on its time and memory. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Puts a MessagePack map with the fields of layout_encode_cpus(), `host`: {RESOURCE: VALUE}, and
 * `gpus`: an array of such maps. Precondition: this process has one thread. */
bool machine_file_describe(struct slice xml, struct buffer *record, struct error *error);

/* JSON is almost YAML. This closes the gap, so that one parser reads both. */
#pragma once

#include "base/buffer.h"

/* If `text` starts like JSON, respells in `room` what libyaml would refuse or misread, keeping each
 * token on its line. Otherwise returns `text`. The caller frees `room`. */
struct slice yaml_json_respell(struct slice text, struct buffer *room);

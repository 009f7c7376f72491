/* The bridge between RPC, which speaks MessagePack, and HTTP and --json, which speak JSON. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Appends one line of JSON, without its newline. Bytes that are not UTF-8 become U+FFFD, and whole
 * numbers lose their ".0". What JSON cannot hold, or is nested beyond the limit, becomes null. */
void msgpack_to_json(struct buffer *out, struct slice value);

/* Refuses repeated keys, and nesting beyond 256. */
bool msgpack_from_json(struct buffer *out, struct slice json, struct error *error);

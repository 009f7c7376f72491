/* What request files and a scenario's jobs read alike. Private to this folder. */
#pragma once

#include "config/reader.h"
#include "request/spec_tree.h"

/* Sets the row of request_fields that reader->key names, in a `struct request`. */
reader_function request_keys_read;

/* spec_read_tree(), with the error placed. */
bool request_keys_read_spec(struct reader *reader, const struct yaml_node *node,
                            struct request *request, struct spec_reading *reading);

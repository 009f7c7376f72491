/* The table of fields as others need it, in MessagePack that is meant to become JSON. */
#pragma once

#include "request/spec_field.h"

/* What a field takes, for people: "a size", or "weak, strong". */
void spec_describe_values(const struct spec_field *field, struct buffer *out);

/* A map of its path, tail, flag, values, synonyms, example and description. */
void spec_describe_field(const struct spec_field *field, struct buffer *out);

/* A JSON Schema (draft 7) of one document of a request file. It knows every key and word, but
 * leaves units and contradictions to the reader. */
void spec_json_schema(struct buffer *out);

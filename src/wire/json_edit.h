/* Copies a JSON object with some members changed, and every other as it was written. */
#pragma once

#include "base/buffer.h"

struct json_change {
    const char *key;    /* ASCII that needs no escape */
    struct slice value; /* JSON; or empty, to leave the member out */
};

/* Precondition: `object` is a valid JSON object, or is empty to stand for one with no members. The
 * changed members come last. */
void json_edit(struct buffer *out, struct slice object, const struct json_change *changes,
               size_t count);

/* The value of an object's member, as written. Empty if it has none, or is not a valid object. */
struct slice json_edit_find(struct slice object, const char *key);

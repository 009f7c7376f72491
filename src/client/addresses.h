/* Where a cluster's brokers may be found. */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "wire/url.h"

enum {
    ADDRESSES_MOST = 16
};

/* A zeroed one is empty. */
struct addresses {
    ARRAY(struct url) all;
};

/* Adds those of "HOST[:PORT],..." that are new, as far as there is room. The port is 7400 unless it
 * is given. */
bool addresses_add(struct addresses *addresses, struct slice list, struct error *error);

/* Its index, or the count if it is not there. */
size_t addresses_find(const struct addresses *addresses, struct slice address);

/* Appends them as a list. */
void addresses_spell(const struct addresses *addresses, struct buffer *out);

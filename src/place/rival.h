/* Names the work that keeps a member off a host, and the field by which it does. */
#pragma once

#include "place/search.h"

/* Whether it is a sensitivity to the host's disks, rather than isolation, that keeps it off. */
bool rival_is_over_disks(const struct search *search, const struct lot *lot);

/* For CAUSE_ISOLATION and CAUSE_FRICTION. It follows the host's name. */
void rival_describe(const struct search *search, const struct lot *lot, enum cause cause,
                    struct buffer *out);

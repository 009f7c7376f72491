/* Holds requests to their consumers' amounts of consumables; see govern/quota.h. Private to the
 * scheduler. What is in use is summed from the grants when it is needed, which is seldom. */
#pragma once

#include "schedule/board.h"

/* Closes to the search each course that reserves more than the leaf may have. Returns whether any
 * is left; if not, appends why to `why`, unless that is NULL. */
bool quotas_review(struct board *board, const struct account *leaf, struct search *search,
                   struct buffer *why);

/* Whether the leaf may have what a choice reserves, which is more if it does so on each host. */
bool quotas_admit(struct board *board, const struct account *leaf, const struct choice *choice,
                  struct buffer *why);

/* Consumers' amounts of a consumable other than GPUs, CPUs and memory, such as a licence.
 *
 * Nothing is evicted for the sake of one, so what is owned is always kept. As in govern/account.h,
 * a consumer is charged its use but no less than that, and the charge may not pass its cap. */
#pragma once

#include "govern/account.h"

struct quota {
    const struct accounts *accounts;
    resource_id resource;
    double stock; /* of the whole group */
    double *used; /* beside the accounts; the caller fills in the leaves' */
};

void quota_init(struct quota *quota, const struct accounts *accounts, resource_id resource);
void quota_free(struct quota *quota);

/* Whether the leaf may have so much more. If not, appends why to `why`, unless that is NULL. */
bool quota_admits(const struct quota *quota, const struct account *leaf, double more,
                  const char *name, struct buffer *why);

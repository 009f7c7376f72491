/* What each of the driver's addresses and handles stands for, so that freeing it refunds the right
 * amount. Virtual memory can have several names, and is refunded with the last. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "budget.h"

enum name_kind {
    NAME_ADDRESS,
    NAME_ARRAY,
    NAME_HANDLE,
    NAME_MAPPING,
};

struct name;

/* Takes over the charge of an attempt, if that has succeeded. Returns its status. */
enum cuda_status names_add(enum name_kind kind, const uint64_t *value,
                           const struct attempt *attempt);

/* Gives a further name, of `span` values, to whatever memory the first has. */
void names_add_alias(enum name_kind kind, uint64_t value, enum name_kind alias_kind, uint64_t alias,
                     uint64_t span);

/* A name is taken out before the driver frees it, since another thread could be given the same one
 * at once. These take those within a span of values, or those that go with a context. */
struct name *names_take(enum name_kind kind, uint64_t value, uint64_t span);
struct name *names_take_context(const void *context);

/* Refunds what was taken out, or else puts it back. */
void names_release(struct name *taken, bool is_freed);

static inline enum cuda_status names_conclude(struct name *taken, enum cuda_status status)
{
    names_release(taken, status == CUDA_OK);
    return status;
}

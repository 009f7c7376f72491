/* Decides whether the member may have more memory. */
#pragma once

#include "account.h"
#include "driver.h"

/* No size is counted as larger, so sums cannot overflow. */
#define BUDGET_MOST_BYTES (INT64_C(1) << 56)

/* One allocation, which is charged before it is made:
 *
 *     struct attempt attempt = attempt_for(size);
 *     while (attempt_goes_on(&attempt))
 *         attempt.status = CUDA(...);
 *
 * The charge then stands only if the status is CUDA_OK. */
struct attempt {
    int64_t bytes;
    enum cuda_status status;
    int tries;
    bool is_burst;
};

struct attempt attempt_for(size_t size);
bool attempt_goes_on(struct attempt *attempt);

/* Whether the member could have so much more, which is not charged. It explains a refusal. */
bool budget_allows(int64_t bytes);

/* For a process that has a context. */
struct balance budget_balance(void);

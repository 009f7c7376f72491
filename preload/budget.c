#include "budget.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "pools.h"

enum {
    MIB = 1 << 20,
    PAGE_BYTES = 2 * MIB, /* in which the driver gives out all but small sizes */
    CONTEXT_BYTES_PER_THREAD = 2048,
    /* In so many pauses the agent can judge a new member, or stop one that is in its way. */
    PAUSE_US = 50000,
    MOST_PAUSES = 100,
};

enum verdict {
    VERDICT_REFUSED,
    VERDICT_WITHIN,
    VERDICT_BURST,
    VERDICT_UNJUDGED,
};

/* The driver does not say how large a context is. Most of it is room for the threads that the card
 * can run at once. */
static void charge_context(void)
{
    static atomic_bool is_charged;
    int multiprocessors, threads;
    if (!is_charged &&
        CUDA(cuDeviceGetAttribute, &multiprocessors, CUDA_MULTIPROCESSORS, 0) == CUDA_OK &&
        CUDA(cuDeviceGetAttribute, &threads, CUDA_THREADS_PER_MULTIPROCESSOR, 0) == CUDA_OK &&
        !atomic_exchange(&is_charged, true))
        account_add((int64_t)multiprocessors * threads * CONTEXT_BYTES_PER_THREAD);
}

struct balance budget_balance(void)
{
    charge_context();
    pools_settle(0);
    return account_add(0);
}

static enum verdict judge(const struct balance *balance, int64_t bytes)
{
    const struct slice_terms *terms = &balance->terms;
    size_t free_bytes = 0, total_bytes;
    if (balance->used_bytes + bytes <= terms->slice_bytes)
        return VERDICT_WITHIN;
    if (balance->used_bytes + bytes > terms->burst_bytes)
        return VERDICT_REFUSED;
    if (terms->keep_free_bytes == SLICE_UNJUDGED)
        return VERDICT_UNJUDGED;
    CUDA(cuMemGetInfo_v2, &free_bytes, &total_bytes);
    return (int64_t)free_bytes - bytes >= terms->keep_free_bytes ? VERDICT_BURST : VERDICT_REFUSED;
}

/* Only once, since an allocator may probe for the most that it can get. */
static void explain(const struct balance *balance, int64_t bytes)
{
    static atomic_bool has_explained;
    const struct slice_terms *terms = &balance->terms;
    if (!terms->slice_bytes || atomic_exchange(&has_explained, true))
        return;
    dprintf(STDERR_FILENO,
            "tutti: refused %" PRId64 " MiB of GPU memory, with %" PRId64 " in use: %s %" PRId64
            " MiB\n",
            bytes / MIB, balance->used_bytes / MIB,
            balance->used_bytes + bytes <= terms->burst_bytes
                ? "the card has too little to spare for a burst beyond"
                : "this job is limited to",
            (balance->used_bytes + bytes <= terms->burst_bytes ? terms->slice_bytes
                                                               : terms->burst_bytes) /
                MIB);
}

static enum verdict ask(int64_t bytes, bool charges)
{
    charge_context();
    pools_settle(0);
    for (int round = 0;; round++) {
        struct balance balance = account_begin();
        enum verdict verdict = judge(&balance, bytes);
        bool is_granted = verdict == VERDICT_WITHIN || verdict == VERDICT_BURST;
        account_end(is_granted && charges ? bytes : 0);
        if (is_granted)
            return verdict;
        if (round == 0) {
            pools_trim();
        } else if (verdict == VERDICT_UNJUDGED && round < MOST_PAUSES) {
            usleep(PAUSE_US);
        } else {
            explain(&balance, bytes);
            return VERDICT_REFUSED;
        }
    }
}

bool budget_allows(int64_t bytes)
{
    return ask(bytes, false) != VERDICT_REFUSED;
}

struct attempt attempt_for(size_t size)
{
    int64_t bytes = size < BUDGET_MOST_BYTES ? (int64_t)size : BUDGET_MOST_BYTES;
    if (bytes > PAGE_BYTES / 2)
        bytes = (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    return (struct attempt){bytes, CUDA_OUT_OF_MEMORY};
}

bool attempt_goes_on(struct attempt *attempt)
{
    if (attempt->tries++ == 0) {
        enum verdict verdict = attempt->bytes ? ask(attempt->bytes, true) : VERDICT_WITHIN;
        attempt->is_burst = verdict == VERDICT_BURST;
        return verdict != VERDICT_REFUSED;
    }
    if (attempt->status == CUDA_OK || !attempt->bytes)
        return false;
    /* Within its slice, the memory is owed to it. */
    if (attempt->status == CUDA_OUT_OF_MEMORY && !attempt->is_burst &&
        attempt->tries <= MOST_PAUSES) {
        usleep(PAUSE_US);
        return true;
    }
    account_add(-attempt->bytes);
    return false;
}

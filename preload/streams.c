/* Allocations in the order of a stream. Most are served from what a pool already holds, and a
 * framework makes one for each tensor, so those cost only a look at the pool's size. */
#include "names.h"
#include "pools.h"

enum {
    /* A pool grows by at least so much. Anything smaller is judged only after it was made. */
    STEP_BYTES = 32 << 20
};

/* The _ptsz forms take the null stream to be the thread's own, which has this handle. */
static void *or_own(void *stream)
{
    return stream ? stream : (void *)0x2;
}

static bool is_capturing(void *stream)
{
    int is = 0;
    CUDA(cuStreamIsCapturing, stream, &is);
    return is;
}

struct order {
    uint64_t *address;
    size_t size;
    void *pool;
    void *stream;
    bool names_pool;
};

static enum cuda_status place(const struct order *order)
{
    return order->names_pool ? CUDA(cuMemAllocFromPoolAsync, order->address, order->size,
                                    order->pool, order->stream)
                             : CUDA(cuMemAllocAsync, order->address, order->size, order->stream);
}

/* A pool that is in fragments grows by more than it lacked. */
static enum cuda_status keep_if_allowed(const struct order *order, int64_t paid_bytes)
{
    pools_settle(paid_bytes);
    if (budget_allows(0))
        return CUDA_OK;
    CUDA(cuMemFreeAsync, *order->address, order->stream);
    CUDA(cuStreamSynchronize, order->stream);
    pools_trim();
    return CUDA_OUT_OF_MEMORY;
}

static enum cuda_status place_with_care(const struct order *order)
{
    int64_t spare_bytes =
        pools_measure(order->pool, CUDA_POOL_RESERVED) - pools_measure(order->pool, CUDA_POOL_USED);
    size_t lack = order->size > (size_t)spare_bytes ? order->size - (size_t)spare_bytes : 0;
    struct attempt attempt = attempt_for(lack);
    while (attempt_goes_on(&attempt))
        attempt.status = place(order);
    if (attempt.status != CUDA_OK || (!attempt.bytes && pools_is_settled(order->pool)))
        return attempt.status;
    return keep_if_allowed(order, attempt.bytes);
}

/* A graph takes its memory when it is launched, and nothing may wait or trim during its capture. */
static enum cuda_status capture(const struct order *order)
{
    struct balance balance = budget_balance();
    return balance.used_bytes + attempt_for(order->size).bytes <= balance.terms.burst_bytes
               ? place(order)
               : CUDA_OUT_OF_MEMORY;
}

static enum cuda_status place_and_count(struct order order)
{
    if ((!order.names_pool && CUDA(cuDeviceGetMemPool, &order.pool, 0) != CUDA_OK) ||
        !pools_count(order.pool))
        return place(&order);
    if (order.size >= STEP_BYTES)
        return is_capturing(order.stream) ? capture(&order) : place_with_care(&order);
    enum cuda_status status = place(&order);
    if (status == CUDA_OUT_OF_MEMORY)
        return place_with_care(&order);
    return status != CUDA_OK || pools_is_settled(order.pool) || is_capturing(order.stream)
               ? status
               : keep_if_allowed(&order, 0);
}

static enum cuda_status allocate(struct order order)
{
    int mode = pools_relax();
    enum cuda_status status = place_and_count(order);
    pools_restore(mode);
    return status;
}

enum cuda_status cuMemAllocAsync(uint64_t *address, size_t size, void *stream)
{
    return allocate((struct order){address, size, NULL, stream});
}

enum cuda_status cuMemAllocAsync_ptsz(uint64_t *address, size_t size, void *stream)
{
    return cuMemAllocAsync(address, size, or_own(stream));
}

enum cuda_status cuMemAllocFromPoolAsync(uint64_t *address, size_t size, void *pool, void *stream)
{
    return allocate((struct order){address, size, pool, stream, true});
}

enum cuda_status cuMemAllocFromPoolAsync_ptsz(uint64_t *address, size_t size, void *pool,
                                              void *stream)
{
    return cuMemAllocFromPoolAsync(address, size, pool, or_own(stream));
}

/* It frees plain allocations too. */
enum cuda_status cuMemFreeAsync(uint64_t address, void *stream)
{
    struct name *taken = names_take(NAME_ADDRESS, address, 1);
    return names_conclude(taken, CUDA(cuMemFreeAsync, address, stream));
}

enum cuda_status cuMemFreeAsync_ptsz(uint64_t address, void *stream)
{
    return cuMemFreeAsync(address, or_own(stream));
}

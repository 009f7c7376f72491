#include "pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "account.h"
#include "driver.h"

struct pool {
    void *handle;
    uint64_t reserved_bytes;
    struct pool *next;
};

static struct {
    pthread_mutex_t mutex;
    struct pool *first;
    uint64_t graph_bytes;
    int64_t charged_bytes;
} pools = {PTHREAD_MUTEX_INITIALIZER};

static struct pool **find(const void *handle)
{
    struct pool **at = &pools.first;
    while (*at && (*at)->handle != handle)
        at = &(*at)->next;
    return at;
}

static void add(void *handle)
{
    struct pool **at = find(handle);
    if (!*at && (*at = calloc(1, sizeof(**at))))
        (*at)->handle = handle;
}

int pools_relax(void)
{
    int mode = CUDA_CAPTURE_RELAXED;
    CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

void pools_restore(int mode)
{
    CUDA(cuThreadExchangeStreamCaptureMode, &mode);
}

bool pools_count(void *pool)
{
    void *usual = NULL;
    pthread_mutex_lock(&pools.mutex);
    if (!*find(pool) && CUDA(cuDeviceGetDefaultMemPool, &usual, 0) == CUDA_OK)
        add(usual);
    bool counts = *find(pool);
    pthread_mutex_unlock(&pools.mutex);
    return counts;
}

int64_t pools_measure(void *pool, int attribute)
{
    uint64_t bytes = 0;
    CUDA(cuMemPoolGetAttribute, pool, attribute, &bytes);
    return (int64_t)bytes;
}

/* What the driver does not tell is taken to be as it was. */
static uint64_t measure_all(void)
{
    int mode = pools_relax();
    CUDA(cuDeviceGetGraphMemAttribute, 0, CUDA_GRAPHS_RESERVED, &pools.graph_bytes);
    uint64_t bytes = pools.graph_bytes;
    for (struct pool *pool = pools.first; pool; pool = pool->next) {
        CUDA(cuMemPoolGetAttribute, pool->handle, CUDA_POOL_RESERVED, &pool->reserved_bytes);
        bytes += pool->reserved_bytes;
    }
    pools_restore(mode);
    return bytes;
}

void pools_settle(int64_t paid_bytes)
{
    pthread_mutex_lock(&pools.mutex);
    uint64_t bytes = pools.first ? measure_all() : 0;
    int64_t change_bytes = (int64_t)bytes - pools.charged_bytes - paid_bytes;
    if (change_bytes)
        account_add(change_bytes);
    pools.charged_bytes = (int64_t)bytes;
    pthread_mutex_unlock(&pools.mutex);
}

bool pools_is_settled(void *pool)
{
    int64_t bytes = pools_measure(pool, CUDA_POOL_RESERVED);
    pthread_mutex_lock(&pools.mutex);
    const struct pool *known = *find(pool);
    bool is = known && known->reserved_bytes == (uint64_t)bytes;
    pthread_mutex_unlock(&pools.mutex);
    return is;
}

void pools_trim(void)
{
    int mode = pools_relax();
    pthread_mutex_lock(&pools.mutex);
    if (pools.first)
        CUDA(cuDeviceGraphMemTrim, 0);
    for (const struct pool *pool = pools.first; pool; pool = pool->next)
        CUDA(cuMemPoolTrimTo, pool->handle, 0);
    pthread_mutex_unlock(&pools.mutex);
    pools_restore(mode);
    pools_settle(0);
}

enum cuda_status cuMemPoolCreate(void **pool, const struct cuda_properties *properties)
{
    enum cuda_status status = CUDA(cuMemPoolCreate, pool, properties);
    pthread_mutex_lock(&pools.mutex);
    if (status == CUDA_OK && properties->location_type <= CUDA_ON_DEVICE) /* none, if managed */
        add(*pool);
    pthread_mutex_unlock(&pools.mutex);
    return status;
}

enum cuda_status cuMemPoolDestroy(void *pool)
{
    pthread_mutex_lock(&pools.mutex);
    enum cuda_status status = CUDA(cuMemPoolDestroy, pool);
    struct pool **at = find(pool), *gone = *at;
    if (status == CUDA_OK && gone) {
        *at = gone->next;
        free(gone);
    }
    pthread_mutex_unlock(&pools.mutex);
    pools_settle(0);
    return status;
}

enum cuda_status cuMemPoolTrimTo(void *pool, size_t size)
{
    enum cuda_status status = CUDA(cuMemPoolTrimTo, pool, size);
    pools_settle(0);
    return status;
}

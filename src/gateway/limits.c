#include "gateway/limits.h"

#include <sys/resource.h>

#include "base/units.h"

/* Each client may need a second descriptor for its instance. Some are kept back for health checks
 * and for the process's other roles, which a crowd of clients must not starve. */
static size_t most_clients(size_t instance_count, unsigned threads)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    size_t kept = 128 + 2 * instance_count + 4 * (size_t)threads;
    if (kept > limit.rlim_cur / 2)
        kept = limit.rlim_cur / 2;
    return (limit.rlim_cur - kept) / 2;
}

struct gateway_limits gateway_default_limits(size_t instance_count, unsigned threads)
{
    return (struct gateway_limits){
        .wait_ms =
            {
                /* Longer than the 60 s of common load balancers, so that they close first. */
                [GATEWAY_WAIT_IDLE] = 75000,
                [GATEWAY_WAIT_HEAD] = 30000,
                [GATEWAY_WAIT_BODY] = 30000,
                [GATEWAY_WAIT_TOKENS] = 250,
                /* Time for one lost SYN to be sent again. */
                [GATEWAY_WAIT_CONNECT] = 2500,
                /* A reply that is not streamed is silent until its last token is made. */
                [GATEWAY_WAIT_REPLY] = 3600000,
                [GATEWAY_WAIT_SEND] = 60000,
                [GATEWAY_WAIT_LINGER] = 15000,
                /* vLLM and llama.cpp close an idle connection after 5 s. */
                [GATEWAY_WAIT_POOLED] = 4000,
            },
        .tick_ms = 250,
        .body_bytes = 64 * UNITS_MIB,
        .buffered_bytes = 512 * UNITS_MIB,
        .clients = most_clients(instance_count, threads),
    };
}

#include "gateway/upstream.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "gateway/secure.h"

struct upstream *upstream_reuse(struct desk *desk, uint32_t row, struct list *turn)
{
    if (list_is_empty(&desk->pools[row]))
        return NULL;
    struct upstream *upstream = CONTAINER_OF(desk->pools[row].previous, struct upstream, pooled);
    if (upstream->generation != desk->snapshot->instances[row].generation)
        return NULL; /* it leads to an earlier server of that name, and will soon be closed */
    list_remove(&upstream->pooled);
    desk_wait(desk, &upstream->deadline, GATEWAY_WAIT_NONE);
    upstream->conduit.turn = turn;
    upstream->reused = true;
    return upstream;
}

static int open_socket(struct desk *desk, int family)
{
    for (;;) {
        int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd >= 0 || (errno != EMFILE && errno != ENFILE) ||
            !upstream_close_oldest(desk, INT64_MAX))
            return fd;
    }
}

struct upstream *upstream_connect(struct desk *desk, uint32_t row, struct list *turn)
{
    const struct sockaddr_storage *address = &desk->snapshot->instances[row].address;
    int fd = open_socket(desk, address->ss_family);
    if (fd < 0)
        return NULL;
    conduit_tune(fd);
    socklen_t size =
        address->ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    struct upstream *upstream = MEMORY_NEW(struct upstream);
    if ((connect(fd, (const struct sockaddr *)address, size) != 0 && errno != EINPROGRESS) ||
        !conduit_open(&upstream->conduit, fd, desk->epoll)) {
        int cause = errno;
        close(fd);
        free(upstream);
        errno = cause;
        return NULL;
    }
    list_init(&upstream->pooled);
    upstream->conduit.turn = turn;
    upstream->row = row;
    upstream->generation = desk->snapshot->instances[row].generation;
    const struct config_instance *instance = desk->snapshot->instances[row].config;
    struct tls_context *trust = secure_trust(desk->snapshot->setup->secure, instance);
    if (trust && !(upstream->conduit.tls = tls_connect(trust, fd, instance->url.host))) {
        upstream_close(desk, upstream);
        errno = ENOMEM;
        return NULL;
    }
    return upstream;
}

/* An idle connection has nothing to say but goodbye. Session tickets read as nothing. */
static bool is_quiet(struct upstream *upstream)
{
    return conduit_read(&upstream->conduit, &(char){0}, 1) == 0;
}

void upstream_check_idle(struct desk *desk, struct upstream *upstream)
{
    if (upstream->conduit.hung_up || !is_quiet(upstream))
        upstream_close(desk, upstream);
}

void upstream_pool(struct desk *desk, struct upstream *upstream)
{
    if (upstream->conduit.hung_up || !is_quiet(upstream)) {
        upstream_close(desk, upstream);
        return;
    }
    upstream->conduit.turn = NULL;
    list_append(&desk->pools[upstream->row], &upstream->pooled);
    desk_wait(desk, &upstream->deadline, GATEWAY_WAIT_POOLED);
}

void upstream_close(struct desk *desk, struct upstream *upstream)
{
    if (!upstream)
        return;
    list_remove(&upstream->pooled);
    desk_wait(desk, &upstream->deadline, GATEWAY_WAIT_NONE);
    /* If our bytes are stuck in the socket, an orderly end would wait behind them. */
    conduit_close(&upstream->conduit, desk->epoll, !upstream->conduit.writable);
    free(upstream);
}

bool upstream_close_oldest(struct desk *desk, int64_t by_ms)
{
    struct desk_deadline *oldest = desk_due(desk, GATEWAY_WAIT_POOLED, by_ms);
    if (oldest)
        upstream_close(desk, CONTAINER_OF(oldest, struct upstream, deadline));
    return oldest != NULL;
}

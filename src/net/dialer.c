#include "net/dialer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "net/ticker.h"
#include "net/watch.h"

enum {
    TIMEOUT_MS = 2000 /* for each address: the kernel's own retries soon grow far apart */
};

struct dialer {
    uv_loop_t *loop;
    struct url address;
    dialer_done_fn *done; /* NULL once cancelled */
    void *context;
    uv_getaddrinfo_t lookup;
    bool is_looking_up;
    struct addrinfo *found;
    const struct addrinfo *next;
    struct watch *watch;
    struct ticker *timeout;
};

static void destroy(struct dialer *dialer)
{
    watch_destroy(dialer->watch);
    ticker_destroy(dialer->timeout);
    uv_freeaddrinfo(dialer->found);
    free(dialer);
}

static void finish(struct dialer *dialer, int fd, const char *cause)
{
    dialer_done_fn *done = dialer->done;
    void *context = dialer->context;
    struct error error;
    if (cause)
        error_fill(&error, ERROR_UNAVAILABLE, "cannot connect: %s", cause);
    destroy(dialer);
    done(context, fd, cause ? &error : NULL);
}

static void on_ready(void *context, int events);

/* `cause` is why the last address failed. */
static void try_next(struct dialer *dialer, int cause)
{
    watch_destroy(dialer->watch);
    dialer->watch = NULL;
    for (const struct addrinfo *address; (address = dialer->next);) {
        dialer->next = address->ai_next;
        int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd >= 0 &&
            (connect(fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS)) {
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            dialer->watch = watch_create(dialer->loop, fd, on_ready, dialer);
            watch_set(dialer->watch, UV_WRITABLE);
            ticker_once(dialer->timeout, TIMEOUT_MS);
            return;
        }
        cause = errno;
        if (fd >= 0)
            close(fd);
    }
    finish(dialer, -1, strerror(cause));
}

static void on_ready(void *context, int events)
{
    (void)events;
    struct dialer *dialer = context;
    int cause = 0;
    getsockopt(watch_fd(dialer->watch), SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof(cause)});
    if (cause) {
        try_next(dialer, cause);
        return;
    }
    int fd = watch_release(dialer->watch);
    dialer->watch = NULL;
    finish(dialer, fd, NULL);
}

static void on_timeout(void *dialer)
{
    try_next(dialer, ETIMEDOUT);
}

static void on_found(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found)
{
    struct dialer *dialer = lookup->data;
    dialer->is_looking_up = false;
    dialer->next = dialer->found = found;
    if (!dialer->done)
        destroy(dialer);
    else if (status != 0)
        finish(dialer, -1, uv_strerror(status));
    else
        try_next(dialer, EADDRNOTAVAIL);
}

struct dialer *dialer_start(uv_loop_t *loop, const struct url *address, dialer_done_fn *done,
                            void *context)
{
    struct dialer *dialer = MEMORY_NEW(struct dialer);
    *dialer = (struct dialer){loop,
                              *address,
                              done,
                              context,
                              .lookup.data = dialer,
                              .timeout = ticker_create(loop, on_timeout, dialer)};
    char port[8];
    snprintf(port, sizeof(port), "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    dialer->is_looking_up =
        uv_getaddrinfo(loop, &dialer->lookup, on_found, address->host, port, &hints) == 0;
    if (!dialer->is_looking_up)
        ticker_once(dialer->timeout, 0);
    return dialer;
}

void dialer_cancel(struct dialer *dialer)
{
    if (dialer && dialer->is_looking_up) {
        dialer->done = NULL;
        uv_cancel((uv_req_t *)&dialer->lookup);
    } else if (dialer) {
        destroy(dialer);
    }
}

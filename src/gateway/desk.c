#include "gateway/desk.h"

#include <sys/epoll.h>
#include <unistd.h>

struct desk *desk_create(struct hub *hub, struct error *error)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (epoll < 0) {
        error_fill_system(error, "cannot make an event loop");
        return NULL;
    }
    struct desk *desk = MEMORY_NEW(struct desk);
    desk->hub = hub;
    desk->epoll = epoll;
    list_init(&desk->queue);
    for (size_t wait = 0; wait < GATEWAY_WAIT_COUNT; wait++)
        list_init(&desk->deadlines[wait]);
    desk->pools = memory_zeroed(hub->config->instances.count, sizeof(*desk->pools));
    for (size_t row = 0; row < hub->config->instances.count; row++)
        list_init(&desk->pools[row]);
    return desk;
}

void desk_destroy(struct desk *desk)
{
    if (!desk)
        return;
    close(desk->epoll);
    hub_snapshot_drop(desk->snapshot);
    route_resreq_cache_free(&desk->resreqs);
    for (size_t i = 0; i < desk->spare_count; i++)
        buffer_free(&desk->spares[i]);
    buffer_free(&desk->text);
    buffer_free(&desk->name);
    free(desk->pools);
    free(desk);
}

void desk_wait(struct desk *desk, struct desk_deadline *deadline, enum gateway_wait wait)
{
    if (deadline->wait != GATEWAY_WAIT_NONE)
        list_remove(&deadline->link);
    deadline->wait = wait;
    deadline->at_ms = desk->now_ms + desk->hub->limits.wait_ms[wait];
    if (wait != GATEWAY_WAIT_NONE)
        list_append(&desk->deadlines[wait], &deadline->link);
}

struct desk_deadline *desk_due(struct desk *desk, enum gateway_wait wait, int64_t by_ms)
{
    if (list_is_empty(&desk->deadlines[wait]))
        return NULL;
    struct desk_deadline *oldest =
        CONTAINER_OF(desk->deadlines[wait].next, struct desk_deadline, link);
    return oldest->at_ms <= by_ms ? oldest : NULL;
}

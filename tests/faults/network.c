/* A connection is two ends. Bytes move:
 *
 *     written --whole frames, some calls twice--> wire --late, and in pieces--> the peer's inbox
 */
#include "network.h"

#include <sys/socket.h>
#include <unistd.h>

#include "frames.h"
#include "mishaps.h"
#include "net/dialer.h"
#include "net/listener.h"
#include "net/socket.h"
#include "net/tls.h"
#include "net/watch.h"

enum {
    LOCAL_LISTENER = NETWORK_LISTENER + 1,
    FIRST_FD,
    WINDOW_BYTES = 256 << 10,
};

#define DIAL_TIMEOUT_US (2 * SECOND)
#define LONGEST_BACKOFF_US (3 * SECOND)

/* To the product, it is a descriptor, a watch and a TLS session. */
struct end {
    int fd;
    struct process *process;
    struct end *peer;
    struct buffer written, wire, inbox;
    struct sender sender;
    bool is_closed;  /* by its owner */
    bool is_broken;  /* its owner is told so, after the inbox */
    bool is_severed; /* nothing passes any more, and it does not know */
    bool is_sending, is_waking;
    int64_t backoff_us;
    int64_t silence_us, heard_at_us;
    void (*ready)(void *context, int events);
    void *context;
    int events;
};

struct listener {
    void (*accepted)(void *context, int fd);
    void *context;
};

struct dialer {
    struct process *process;
    struct node *target;
    dialer_done_fn *done;
    void *context;
    struct event *event;
};

static struct {
    ARRAY(struct end *) ends; /* by descriptor */
    const struct end *reading;
    int64_t latency_us;
    int split_percent;
    int repeat_percent;
} network;

__typeof__(close) __wrap_close, __real_close;
__typeof__(recv) __wrap_recv;

static struct end *end_of(int fd)
{
    return network.ends.items[fd - FIRST_FD];
}

bool network_reaches(const struct node *from, const struct node *to)
{
    return !from->is_off && !to->is_off && to->deaf_until_us[from - world.nodes] <= world.now_us;
}

void network_block(const struct node *from, struct node *to, int64_t span_us)
{
    int64_t *until_us = &to->deaf_until_us[from - world.nodes];
    *until_us = *until_us > world.now_us + span_us ? *until_us : world.now_us + span_us;
}

static bool passes(const struct end *end)
{
    return !end->is_severed && network_reaches(end->process->node, end->peer->process->node);
}

static int64_t pick_latency(const struct node *from, const struct node *to)
{
    return pick_span(50, network.latency_us) + (is_stormy() ? from->lag_us + to->lag_us : 0);
}

static int events_due(const struct end *end)
{
    int events = (end->inbox.size || end->is_broken ? UV_READABLE : 0) |
                 (end->wire.size < WINDOW_BYTES ? UV_WRITABLE : 0);
    return end->ready ? events & end->events : 0;
}

static void on_wake(void *context)
{
    struct end *end = context;
    end->is_waking = false;
    network.reading = end;
    if (events_due(end))
        end->ready(end->context, events_due(end));
}

static void wake(struct end *end)
{
    if (end->is_waking || !events_due(end))
        return;
    end->is_waking = true;
    world_after(0, end->process, on_wake, end);
}

static void reset(struct end *end)
{
    end->is_broken = true;
    end->wire.size = 0;
    wake(end);
}

static void deliver(struct end *end, size_t size)
{
    if (!end->peer->is_broken)
        buffer_append(&end->peer->inbox, end->wire.data, size);
    buffer_consume(&end->wire, size);
    wake(end->peer);
    wake(end);
}

static void transmit(void *context);

static void send_soon(struct end *end)
{
    if (!end->is_sending)
        world_after(end->backoff_us + pick_latency(end->process->node, end->peer->process->node),
                    NULL, transmit, end);
    end->is_sending = true;
}

static void transmit(void *context)
{
    struct end *end = context;
    end->is_sending = false;
    if (end->is_severed || (end->is_broken && !end->is_closed))
        return;
    bool is_refused = end->peer->is_closed || end->peer->is_severed;
    if (!passes(end) ||
        (is_refused && !network_reaches(end->peer->process->node, end->process->node))) {
        end->backoff_us = end->backoff_us ? 2 * end->backoff_us : 200 * MS;
        end->backoff_us =
            end->backoff_us < LONGEST_BACKOFF_US ? end->backoff_us : LONGEST_BACKOFF_US;
        send_soon(end);
        return;
    }
    end->backoff_us = 0;
    if (is_refused) {
        reset(end);
        return;
    }
    deliver(end, chance(network.split_percent) ? (size_t)pick((int64_t)end->wire.size + 1)
                                               : end->wire.size);
    if (end->wire.size)
        mishaps_during_send(end->process->node, end->peer->process->node);
    if (end->wire.size)
        send_soon(end);
    else if (end->is_closed)
        reset(end->peer);
}

static void hang_up(struct end *end)
{
    end->is_closed = true;
    send_soon(end);
}

void network_cut(const struct node *node, bool is_silent)
{
    struct end *end = NULL;
    int64_t count = 0;
    ARRAY_EACH (each, &network.ends) {
        if ((*each)->process->node == node && !(*each)->is_closed && !(*each)->is_severed &&
            !pick(++count))
            end = *each;
    }
    if (!end)
        return;
    SAY(node, "its connection to %s %s", end->peer->process->node->name,
        is_silent ? "FALLS SILENT" : "IS CUT");
    world.tallies[TALLY_CUTS]++;
    for (int side = 0; side < 2; side++, end = end->peer) {
        if (passes(end))
            deliver(end, (size_t)pick((int64_t)end->wire.size + 1));
    }
    end->is_severed = end->peer->is_severed = true;
    if (!is_silent)
        reset(end);
    if (!is_silent && chance(70))
        reset(end->peer);
}

void network_abandon(const struct process *process, enum death death)
{
    ARRAY_EACH (each, &network.ends) {
        struct end *end = *each;
        if (end->process->node == process->node && death == DEATH_POWER_CUT) {
            end->is_closed = end->is_severed = true;
        } else if (end->process == process && !end->is_closed) {
            end->wire.size =
                chance(50) ? end->wire.size : (size_t)pick((int64_t)end->wire.size + 1);
            hang_up(end);
        }
    }
}

struct sender network_sender(void)
{
    return network.reading->peer->sender;
}

static void keep_alive(void *context)
{
    ARRAY_EACH (each, &network.ends) {
        struct end *end = *each;
        if (end->is_closed || end->is_broken || !end->silence_us)
            continue;
        if (passes(end) && passes(end->peer))
            end->heard_at_us = world.now_us;
        else if (world.now_us - end->heard_at_us >= end->silence_us)
            reset(end);
    }
    world_after(SECOND, world.users->process, keep_alive, context);
}

void network_begin(void)
{
    network.latency_us = pick_span(200, 40 * MS);
    network.repeat_percent = chance(50) ? 0 : (int)pick(30);
    network.split_percent = (int)pick_span(5, 50);
    keep_alive(NULL);
}

void network_end(void)
{
    ARRAY_EACH (end, &network.ends) {
        buffer_free(&(*end)->written);
        buffer_free(&(*end)->wire);
        buffer_free(&(*end)->inbox);
    }
    ARRAY_FREE(&network.ends);
}

struct watch *watch_create(uv_loop_t *loop, int fd, void (*ready)(void *context, int events),
                           void *context)
{
    (void)loop;
    struct end *end = end_of(fd);
    end->ready = ready;
    end->context = context;
    return (struct watch *)end;
}

void watch_set(struct watch *watch, int events)
{
    ((struct end *)watch)->events = events;
    wake((struct end *)watch);
}

int watch_fd(const struct watch *watch)
{
    return ((const struct end *)watch)->fd;
}

int watch_release(struct watch *watch)
{
    ((struct end *)watch)->ready = NULL;
    return watch_fd(watch);
}

int __wrap_close(int fd)
{
    if (fd < NETWORK_LISTENER)
        return __real_close(fd);
    if (!end_of(fd)->is_closed)
        hang_up(end_of(fd));
    return 0;
}

/* A server only peeks, to see whether its client opens with TLS. All do. */
ssize_t __wrap_recv(int fd, void *room, size_t size, int flags)
{
    (void)fd, (void)size, (void)flags;
    *(char *)room = 0x16;
    return 1;
}

struct tls *tls_accept(struct tls_context *context, int fd)
{
    (void)context;
    return (struct tls *)end_of(fd);
}

enum tls_status tls_read(struct tls *tls, char *room, size_t size, size_t *got)
{
    struct end *end = (struct end *)tls;
    *got = end->inbox.size < size ? end->inbox.size : size;
    if (*got)
        memcpy(room, end->inbox.data, *got);
    buffer_consume(&end->inbox, *got);
    return end->inbox.size ? TLS_DONE : end->is_broken ? TLS_BROKEN : TLS_WANTS_INPUT;
}

enum tls_status tls_write(struct tls *tls, struct slice bytes)
{
    struct end *end = (struct end *)tls;
    if (end->is_closed || end->is_broken)
        return TLS_DONE;
    if (end->wire.size >= WINDOW_BYTES)
        return TLS_WANTS_ROOM;
    world_mix(bytes);
    end->sender =
        (struct sender){end->process->epoch, world.now_us < end->process->unaware_until_us};
    buffer_append_slice(&end->written, bytes);
    frames_pass(&end->written, &end->wire, end->process->node, end->peer->process->node,
                is_stormy() ? network.repeat_percent : 0);
    send_soon(end);
    return TLS_DONE;
}

void socket_detect_silence(int fd, int seconds, bool while_sending)
{
    (void)while_sending;
    end_of(fd)->silence_us = seconds * SECOND;
}

int socket_listen_local(const char *folder, const char *name, struct error *error)
{
    (void)folder, (void)name, (void)error;
    return LOCAL_LISTENER;
}

struct listener *listener_start(uv_loop_t *loop, int fd, void (*accepted)(void *context, int fd),
                                void *context)
{
    struct listener *listener = ARENA_NEW(&world.arena, struct listener);
    *listener = (struct listener){accepted, context};
    if (fd == NETWORK_LISTENER)
        process_of(loop)->listener = listener;
    return listener;
}

/* Only as its process ends. */
void listener_stop(struct listener *listener)
{
    (void)listener;
}

static struct end *add_end(struct process *process)
{
    struct end *end = ARENA_NEW(&world.arena, struct end);
    *end = (struct end){FIRST_FD + (int)network.ends.count, process, .heard_at_us = world.now_us};
    ARRAY_PUSH(&network.ends, end);
    return end;
}

static void on_accepted(void *context)
{
    const struct end *end = context;
    end->process->listener->accepted(end->process->listener->context, end->fd);
}

static void on_dial_failed(void *context)
{
    const struct dialer *dialer = context;
    dialer->done(dialer->context, -1, &(struct error){ERROR_UNAVAILABLE, "cannot connect"});
}

/* The kernel answers for a process that is paused. */
static void on_dialled(void *context)
{
    struct dialer *dialer = context;
    struct node *own = dialer->process->node, *target = dialer->target;
    bool is_heard = network_reaches(own, target) && network_reaches(target, own);
    if (!is_heard || !target->process) {
        dialer->event =
            world_after(is_heard ? 0 : DIAL_TIMEOUT_US, dialer->process, on_dial_failed, dialer);
        return;
    }
    struct end *end = add_end(dialer->process);
    end->peer = add_end(target->process);
    end->peer->peer = end;
    world_after(0, target->process, on_accepted, end->peer);
    dialer->done(dialer->context, end->fd, NULL);
}

struct dialer *dialer_start(uv_loop_t *loop, const struct url *address, dialer_done_fn *done,
                            void *context)
{
    struct dialer *dialer = ARENA_NEW(&world.arena, struct dialer);
    *dialer = (struct dialer){process_of(loop), world.brokers, done, context};
    while (strcmp(dialer->target->name, address->host) != 0)
        dialer->target++;
    dialer->event = world_after(2 * pick_latency(dialer->process->node, dialer->target),
                                dialer->process, on_dialled, dialer);
    return dialer;
}

void dialer_cancel(struct dialer *dialer)
{
    if (dialer)
        dialer->event->fire = NULL;
}

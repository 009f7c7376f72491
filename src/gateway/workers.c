/* A worker goes round and round: it notes which sockets are ready, gives each client that can make
 * progress one turn, and then sees to new connections and to time. Clients are freed only after the
 * noting, so no event can name a connection that is gone; and turns are bounded, so no client can
 * hold up the others.
 *
 * Whichever worker the kernel wakes accepts a connection, and posts it to the worker that has the
 * fewest. Left to itself the kernel would wake the same one nearly every time. */
#include "gateway/workers.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "gateway/dispatch.h"
#include "gateway/downstream.h"
#include "gateway/upstream.h"
#include "os/log.h"

enum {
    EVENTS_PER_ROUND = 256,
    ACCEPTS_PER_ROUND = 32,
    QUIET_MS = 1000, /* before a client may lose its place to a new one */
    WARNING_INTERVAL_MS = 60000,
};

/* Events carry a conduit's address, or else one of these. */
enum chore {
    CHORE_ACCEPT,
    CHORE_MAIL,
    CHORE_BELL,
    CHORE_TICK,
    CHORE_COUNT,
};

struct worker {
    struct workers *all;
    struct desk *desk;
    pthread_t thread;
    bool started;
    bool accepting;
    int64_t quiet_until_ms;
    int ticker;
    int mailbox[2];        /* a pipe of descriptors */
    atomic_size_t clients; /* those in the mailbox too */
};

struct workers {
    int listener;
    atomic_bool stopping;
    unsigned count;
    struct worker each[];
};

static bool watch(struct worker *worker, int fd, uint32_t flags, enum chore chore)
{
    struct epoll_event event = {EPOLLIN | flags, {.u64 = chore}};
    return epoll_ctl(worker->desk->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool resume_accepting(struct worker *worker)
{
    if (!worker->accepting && !worker->desk->hub->draining)
        worker->accepting = watch(worker, worker->all->listener, EPOLLEXCLUSIVE, CHORE_ACCEPT);
    return worker->accepting;
}

/* New connections wait in the listener's backlog until the next tick. */
static void pause_accepting(struct worker *worker)
{
    struct desk *desk = worker->desk;
    epoll_ctl(desk->epoll, EPOLL_CTL_DEL, worker->all->listener, NULL);
    worker->accepting = false;
    if (desk->now_ms >= worker->quiet_until_ms) {
        log_warning("gateway: short of descriptors, so new clients must wait; raise `ulimit -n`");
        worker->quiet_until_ms = desk->now_ms + WARNING_INTERVAL_MS;
    }
}

/* Closes a client that has long had no request under way. */
static bool close_quiet_client(struct desk *desk)
{
    static const enum gateway_wait waits[] = {GATEWAY_WAIT_LINGER, GATEWAY_WAIT_HEAD,
                                              GATEWAY_WAIT_IDLE};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        int64_t by_ms = desk->now_ms - QUIET_MS + desk->hub->limits.wait_ms[waits[i]];
        struct desk_deadline *oldest = desk_due(desk, waits[i], by_ms);
        if (oldest) {
            downstream_close(oldest);
            return true;
        }
    }
    return false;
}

/* The worker with the fewest clients, this one in a tie; or NULL if they are full. */
static struct worker *least_busy(struct worker *worker)
{
    struct worker *least = worker;
    size_t total = 0;
    for (unsigned i = 0; i < worker->all->count; i++) {
        struct worker *other = &worker->all->each[i];
        total += other->clients;
        if (other->clients < least->clients)
            least = other;
    }
    return total < worker->desk->hub->limits.clients ? least : NULL;
}

static void hand_over(struct worker *worker, struct worker *taker, int fd)
{
    if (taker != worker) {
        taker->clients++;
        if (write(taker->mailbox[1], &fd, sizeof(fd)) == sizeof(fd))
            return;
        taker->clients--;
    }
    worker->clients++;
    downstream_open(worker->desk, fd, &worker->clients);
}

static void accept_clients(struct worker *worker)
{
    struct desk *desk = worker->desk;
    for (int i = 0; i < ACCEPTS_PER_ROUND; i++) {
        struct worker *taker = least_busy(worker);
        int fd =
            taker ? accept4(worker->all->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
        if (fd >= 0) {
            hand_over(worker, taker, fd);
            continue;
        }
        /* Only at the first try is it certain that someone is waiting. */
        if (i > 0 || desk->hub->draining || (taker && (errno == EAGAIN || errno == ECONNABORTED)))
            return;
        if (!(taker && upstream_close_oldest(desk, INT64_MAX)) && !close_quiet_client(desk))
            pause_accepting(worker);
        return;
    }
}

static void read_mail(struct worker *worker)
{
    int fds[ACCEPTS_PER_ROUND];
    for (ssize_t size; (size = read(worker->mailbox[0], fds, sizeof(fds))) > 0;) {
        for (size_t i = 0; i < (size_t)size / sizeof(fds[0]); i++)
            downstream_open(worker->desk, fds[i], &worker->clients);
    }
}

/* Ends every wait that is due by `by_ms`. */
static void end_waits(struct desk *desk, int64_t by_ms, void (*end)(struct desk_deadline *))
{
    for (enum gateway_wait wait = GATEWAY_WAIT_IDLE; wait < GATEWAY_WAIT_POOLED; wait++) {
        for (struct desk_deadline *due; (due = desk_due(desk, wait, by_ms));)
            end(due);
    }
    while (upstream_close_oldest(desk, by_ms)) {
    }
}

static bool any_silent_instance_has_requests(const struct desk *desk)
{
    for (uint32_t row = 0; row < desk->snapshot->instance_count; row++) {
        if (desk->snapshot->instances[row].silent && router_active(desk->hub->router, row))
            return true;
    }
    return false;
}

/* A frozen server's kernel keeps its connections open, so no event would ever come for them. */
static void rescue_requests(struct desk *desk)
{
    if (!any_silent_instance_has_requests(desk))
        return;
    LIST_EACH (struct desk_deadline, waiting, &desk->deadlines[GATEWAY_WAIT_REPLY], link)
        downstream_rescue(waiting);
}

/* Clients that have already connected are served, and then the listener refuses the rest. */
static void drain(struct worker *worker)
{
    struct desk *desk = worker->desk;
    if (worker->accepting) {
        if (!desk->hub->keeps_listener) {
            accept_clients(worker);
            shutdown(worker->all->listener, SHUT_RD);
        }
        epoll_ctl(desk->epoll, EPOLL_CTL_DEL, worker->all->listener, NULL);
        worker->accepting = false;
        return; /* so that those just accepted are read first */
    }
    LIST_EACH (struct desk_deadline, idle, &desk->deadlines[GATEWAY_WAIT_IDLE], link)
        downstream_close_if_idle(idle);
    LIST_EACH (struct desk_deadline, silent, &desk->deadlines[GATEWAY_WAIT_HEAD], link)
        downstream_close_if_idle(silent);
}

static void answer_bell(struct worker *worker)
{
    eventfd_read(worker->desk->bell, &(eventfd_t){0});
    dispatch_wake(worker->desk);
    if (worker->desk->hub->draining)
        drain(worker);
}

static void tick(struct worker *worker)
{
    uint64_t ticks;
    if (read(worker->ticker, &ticks, sizeof(ticks)) < 0)
        return;
    end_waits(worker->desk, worker->desk->now_ms, downstream_time_out);
    rescue_requests(worker->desk);
    resume_accepting(worker);
}

static void note_event(struct desk *desk, const struct epoll_event *event)
{
    struct conduit *conduit = event->data.ptr;
    conduit_note(conduit, event->events);
    if (conduit->turn)
        desk_enqueue(desk, conduit->turn);
    else if (conduit->readable)
        upstream_check_idle(desk, CONTAINER_OF(conduit, struct upstream, conduit));
}

static void give_turns(struct desk *desk)
{
    /* A client that wants another turn joins the queue behind this mark. */
    struct list mark;
    list_append(&desk->queue, &mark);
    for (struct list *turn; (turn = list_pop(&desk->queue)) != &mark;)
        downstream_take_turn(turn);
}

static void go_round(struct worker *worker)
{
    static void (*const chores[CHORE_COUNT])(struct worker *) = {accept_clients, read_mail,
                                                                 answer_bell, tick};
    struct desk *desk = worker->desk;
    struct epoll_event events[EVENTS_PER_ROUND];
    int count =
        epoll_wait(desk->epoll, events, EVENTS_PER_ROUND, list_is_empty(&desk->queue) ? -1 : 0);
    desk_refresh(desk);
    bool due[CHORE_COUNT] = {false};
    for (int i = 0; i < count; i++) {
        if (events[i].data.u64 < CHORE_COUNT)
            due[events[i].data.u64] = true;
        else
            note_event(desk, &events[i]);
    }
    give_turns(desk);
    for (size_t chore = 0; chore < CHORE_COUNT; chore++) {
        if (due[chore])
            chores[chore](worker);
    }
}

static void *work(void *context)
{
    struct worker *worker = context;
    pthread_setname_np(pthread_self(), "tutti-gateway");
    while (!worker->all->stopping)
        go_round(worker);
    return NULL;
}

static bool set_ticker(const struct worker *worker, int64_t ms)
{
    struct timespec interval = {ms / 1000, ms % 1000 * 1000000};
    return timerfd_settime(worker->ticker, 0, &(struct itimerspec){interval, interval}, NULL) == 0;
}

/* A standing timer is cheaper than a timeout on each wait, which the kernel must set and cancel. */
static bool prepare(struct worker *worker, struct hub *hub, struct error *error)
{
    worker->desk = desk_create(hub, error);
    if (!worker->desk)
        return false;
    worker->ticker = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return (worker->ticker >= 0 && set_ticker(worker, hub->limits.tick_ms) &&
            pipe2(worker->mailbox, O_NONBLOCK | O_CLOEXEC) == 0 &&
            watch(worker, worker->ticker, 0, CHORE_TICK) &&
            watch(worker, worker->desk->bell, 0, CHORE_BELL) &&
            watch(worker, worker->mailbox[0], 0, CHORE_MAIL) && resume_accepting(worker)) ||
           error_system(error, "cannot set up a worker");
}

/* Signals are for the control loop's thread. */
static bool launch(struct worker *worker, struct error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&worker->thread, NULL, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    worker->started = !failure;
    errno = failure;
    return worker->started || error_system(error, "cannot start a thread");
}

struct workers *workers_start(struct hub *hub, int listener, unsigned count, struct error *error)
{
    struct workers *workers = memory_zeroed(1, sizeof(*workers) + count * sizeof(struct worker));
    workers->listener = listener;
    workers->count = count;
    conduit_tune(listener);
    bool good = true;
    for (unsigned i = 0; i < count; i++) {
        workers->each[i] = (struct worker){.all = workers, .ticker = -1, .mailbox = {-1, -1}};
        good = good && prepare(&workers->each[i], hub, error);
    }
    for (unsigned i = 0; i < count; i++)
        good = good && launch(&workers->each[i], error);
    if (good)
        return workers;
    workers_stop(workers);
    return NULL;
}

bool workers_drain(struct workers *workers, bool keeps_listener)
{
    size_t clients = 0;
    workers->each[0].desk->hub->keeps_listener = keeps_listener;
    bool was_draining = atomic_exchange(&workers->each[0].desk->hub->draining, true);
    for (unsigned i = 0; i < workers->count; i++) {
        clients += workers->each[i].clients;
        eventfd_write(workers->each[i].desk->bell, 1);
    }
    return was_draining && !clients;
}

static void dismantle(struct worker *worker)
{
    if (worker->mailbox[0] >= 0) {
        read_mail(worker);
        end_waits(worker->desk, INT64_MAX, downstream_close);
        close(worker->mailbox[0]);
        close(worker->mailbox[1]);
    }
    if (worker->ticker >= 0)
        close(worker->ticker);
    desk_destroy(worker->desk);
}

void workers_stop(struct workers *workers)
{
    if (!workers)
        return;
    workers->stopping = true;
    for (struct worker *worker = workers->each; worker < workers->each + workers->count; worker++) {
        if (worker->started) {
            eventfd_write(worker->desk->bell, 1);
            pthread_join(worker->thread, NULL);
        }
    }
    for (unsigned i = 0; i < workers->count; i++)
        dismantle(&workers->each[i]);
    free(workers);
}

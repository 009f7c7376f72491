/* The simulated agents of bench/fleet.py.
 *
 *     bench_fleet HOSTS SLOTS FOLDER ADDRESS      with a join token in $TUTTI_TOKEN
 *
 * Each joins, connects and reports with a real agent's code; only its values and its jobs are made
 * up. Each line of standard input is an order, and is answered with a line of JSON:
 *
 *     connect       starts all the agents, which have joined
 *     watch STATE   begins to time samples, as a client of the broker in that folder
 *     delays        ends that, and gives the times
 *     status        counts what has happened */
#include <pthread.h>
#include <stdio.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/enrol.h"
#include "client/client.h"
#include "config/bundle.h"
#include "fleet_host.h"
#include "net/socket.h"
#include "net/watch.h"
#include "os/clock.h"
#include "os/file.h"

enum {
    JOINING_THREADS = 8,
    QUERIES_A_SECOND = 20,
};

struct crowd {
    struct site site;
    uv_loop_t loop;
    struct host *hosts;
    size_t count;
    const char *address;
    struct watch *timer;
    uint64_t turn;      /* of the next host to take a sample */
    struct rpc *client; /* while it watches */
    ARRAY(int64_t) delays_us;
};

/* A sample that the client has yet to see. */
struct query {
    struct crowd *crowd;
    char *resreq;
    int64_t sampled_at_us;
    bool is_seen;
};

static void check(bool ok, const struct error *error)
{
    if (!ok) {
        fprintf(stderr, "bench_fleet: %s\n", error->message);
        exit(1);
    }
}

struct joiner {
    struct crowd *crowd;
    size_t first;
    pthread_t thread;
};

static void *join_some(void *context)
{
    struct joiner *joiner = context;
    struct crowd *crowd = joiner->crowd;
    struct buffer bundle = {0};
    struct error error;
    for (size_t i = joiner->first; i < crowd->count; i += JOINING_THREADS) {
        struct host *host = &crowd->hosts[i];
        check(file_make_folder(host->folder, &error) &&
                  badge_open(&host->badge,
                             &(struct badge_options){host->folder, "agent", host->name}, &error) &&
                  addresses_add(&host->badge.brokers, slice_of(crowd->address), &error) &&
                  enrol(&host->badge, getenv("TUTTI_TOKEN"), &bundle, &error),
              &error);
        host->config_digest = bundle_digest(buffer_slice(&bundle));
    }
    buffer_free(&bundle);
    return NULL;
}

static void join_all(struct crowd *crowd)
{
    struct joiner joiners[JOINING_THREADS];
    for (size_t i = 0; i < JOINING_THREADS; i++) {
        joiners[i] = (struct joiner){crowd, i};
        if (pthread_create(&joiners[i].thread, NULL, join_some, &joiners[i]))
            abort();
    }
    for (size_t i = 0; i < JOINING_THREADS; i++)
        pthread_join(joiners[i].thread, NULL);
}

static void ask(struct query *query);

static void on_row(void *context, struct slice row)
{
    (void)row;
    ((struct query *)context)->is_seen = true;
}

static void on_listed(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct query *query = context;
    struct crowd *crowd = query->crowd;
    if (crowd->client) {
        check(!error, error);
        if (!query->is_seen) {
            ask(query);
            return;
        }
    }
    ARRAY_PUSH(&crowd->delays_us, clock_steady_us() - query->sampled_at_us);
    free(query->resreq);
    free(query);
}

static void ask(struct query *query)
{
    static const struct rpc_stream_handlers handlers = {.item = on_row, .ended = on_listed};
    struct buffer params = {0};
    msgpack_put_text(msgpack_field(msgpack_begin_map(&params), "resreq"), query->resreq);
    rpc_call(query->crowd->client, "hosts.list", buffer_slice(&params), &handlers, query);
    buffer_free(&params);
}

/* The hosts' turns are spread evenly over the second, so that the broker gets no help from
 * messages that come together. */
static void on_timer(void *context, int events)
{
    (void)events;
    struct crowd *crowd = context;
    uint64_t turns;
    if (read(watch_fd(crowd->timer), &turns, sizeof(turns)) != sizeof(turns))
        return;
    for (turns = turns < crowd->count ? turns : crowd->count; turns--; crowd->turn++) {
        struct host *host = &crowd->hosts[crowd->turn % crowd->count];
        int64_t now_us = clock_steady_us();
        host_sample(host);
        if (!crowd->client || crowd->turn % (crowd->count / QUERIES_A_SECOND + 1))
            continue;
        struct query *query = MEMORY_NEW(struct query);
        *query = (struct query){crowd, host_name_last_sample(host), now_us};
        ask(query);
    }
}

static void start_timer(struct crowd *crowd)
{
    struct timespec period = {.tv_nsec = 1000000000 / (long)crowd->count};
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    timerfd_settime(fd, 0, &(struct itimerspec){period, period}, NULL);
    crowd->timer = watch_create(&crowd->loop, fd, on_timer, crowd);
    watch_set(crowd->timer, UV_READABLE);
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    (void)context, (void)hello, (void)error;
    return true;
}

static void on_client_closed(void *context, const struct error *why)
{
    check(!((struct crowd *)context)->client, why);
}

static void begin_watch(struct crowd *crowd, const char *state_dir)
{
    static const struct rpc_handlers handlers = {on_greeted, NULL, on_client_closed};
    struct error error;
    int fd = socket_connect_local(state_dir, CLIENT_SOCKET_NAME, &error);
    check(fd >= 0, &error);
    crowd->client =
        rpc_open(&crowd->loop, (struct connection){fd}, RPC_CONNECTED, &handlers, crowd);
    rpc_greet(crowd->client, &(struct frame_hello){"client"});
    crowd->delays_us.count = 0;
    crowd->site.slowest_answer_ms = 0;
    crowd->site.samples = 0;
}

/* A sample that is still unseen counts with the time that it has taken so far. */
static void end_watch(struct crowd *crowd)
{
    struct rpc *client = crowd->client;
    crowd->client = NULL;
    rpc_close(client, "done");
    printf("[");
    for (size_t i = 0; i < crowd->delays_us.count; i++)
        printf("%s%g", i ? "," : "", (double)crowd->delays_us.items[i] / 1000);
    puts("]");
}

static void print_status(const struct crowd *crowd)
{
    const struct site *site = &crowd->site;
    size_t up = 0;
    for (size_t i = 0; i < crowd->count; i++)
        up += crowd->hosts[i].is_registered && uplink_rpc(crowd->hosts[i].uplink);
    printf("{\"up\": %zu, ", up);
    printf("\"registrations\": %zu, \"registered_at\": %.3f, \"members\": %zu, \"launched_at\": "
           "%.3f, \"samples\": %zu, \"slowest_answer_ms\": %g}\n",
           site->registrations, (double)site->registered_at_ms / 1000, site->members,
           (double)site->launched_at_ms / 1000, site->samples, (double)site->slowest_answer_ms);
}

static void on_order(void *context, int events)
{
    (void)events;
    struct crowd *crowd = context;
    char line[4096] = "";
    if (read(STDIN_FILENO, line, sizeof(line) - 1) <= 0)
        exit(0);
    line[strcspn(line, "\n")] = '\0';
    for (size_t i = 0; strcmp(line, "connect") == 0 && i < crowd->count; i++)
        host_connect(&crowd->hosts[i], &crowd->loop);
    if (slice_starts_with(slice_of(line), "watch "))
        begin_watch(crowd, line + strlen("watch "));
    if (strcmp(line, "delays") == 0)
        end_watch(crowd);
    else
        print_status(crowd);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    size_t count = argc == 5 ? strtoul(argv[1], NULL, 10) : 0;
    size_t slots = argc == 5 ? strtoul(argv[2], NULL, 10) : 0;
    if (count < 2 || slots < count) {
        fputs("bench_fleet is for bench/fleet.py to run\n", stderr);
        return 2;
    }
    struct crowd crowd = {.site.schema = schema_create(), .count = count, .address = argv[4]};
    crowd.hosts = memory_zeroed(count, sizeof(*crowd.hosts));
    for (size_t i = 0; i < count; i++)
        host_init(&crowd.hosts[i], &crowd.site, i, slots / count + (i < slots % count), argv[3]);
    join_all(&crowd);
    uv_loop_init(&crowd.loop);
    start_timer(&crowd);
    watch_set(watch_create(&crowd.loop, STDIN_FILENO, on_order, &crowd), UV_READABLE);
    return uv_run(&crowd.loop, UV_RUN_DEFAULT);
}

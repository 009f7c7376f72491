#include "cli/ping.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/wait.h>
#include <tutti.h>
#include <unistd.h>

#include "auth/secret.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/print.h"
#include "cli/requests.h"
#include "cli/session.h"
#include "dispatch/terms.h"
#include "os/clock.h"

enum {
    MOST_TRIPS = 1000,
    STARTING_MS = 20000,
    PAUSE_MS = 10,
    SILENCE_MS = 30000,
};

const struct own_flag ping_flags[] = {
    {"tasks", "N", "how many to send for the rate (100k)"},
    {"size", "SIZE", "of each task's input, which comes back as its output (0)"},
    {"instances", "N", "how many should serve them (2)"},
    {"recoverable", NULL, "use a recoverable session"},
    {"consumer", "PATH", "whose share the instances use (/default)"},
    {"resreq", "RESREQ", "the hosts that they may run on", 'R'},
    {NULL},
};

struct ping {
    const struct invocation *invocation;
    struct session broker;
    char name[16];
    int64_t tasks;
    int64_t size;
    int64_t instances;
    char *input;
    struct tutti_session *session;
    struct tutti_error error;
};

static int echo(struct tutti_call *call)
{
    tutti_reply(call, call->input.data, call->input.size);
    return 0;
}

int ping_instance_main(void)
{
    struct tutti_error error;
    if (tutti_serve(&(struct tutti_service){.invoke = echo}, &error))
        return EXIT_SUCCESS;
    print_notice("%s", error.message);
    return EXIT_FAILURE;
}

static bool read_count(const struct ping *ping, const char *flag, int64_t most, int64_t *count,
                       struct error *error)
{
    const char *text = invocation_value(ping->invocation, flag);
    int64_t milli = 1000 * *count;
    if (text && (!units_parse_milli(slice_of(text), &milli, error) || milli % 1000 || !milli ||
                 milli / 1000 > most))
        return error_invalid(error, "--%s: write a whole number from 1 to %" PRId64, flag, most);
    *count = milli / 1000;
    return true;
}

static bool read_flags(struct ping *ping, struct error *error)
{
    const char *size = invocation_value(ping->invocation, "size");
    if (size && !units_parse_size(slice_of(size), &ping->size, error))
        return error_prefix(error, "--size");
    if (ping->size > TUTTI_MAX_BYTES)
        return error_invalid(error, "--size: the limit is 7MiB");
    return read_count(ping, "tasks", 1000000000, &ping->tasks, error) &&
           read_count(ping, "instances", TERMS_MAX_REPLICAS, &ping->instances, error);
}

static bool write_request(const struct ping *ping, struct request *request, struct error *error)
{
    request->name = text_copy(ping->name);
    request->workdir = text_copy("/");
    request->cpu_milli = 100;
    char *path = realpath("/proc/self/exe", NULL);
    if (!path)
        return error_system(error, "cannot find this executable");
    ARRAY_PUSH(&request->command, path);
    ARRAY_PUSH(&request->command, text_copy(PING_INSTANCE_COMMAND));
    for (const char *const *key = (const char *[]){"consumer", "resreq", NULL}; *key; key++) {
        const char *value = invocation_value(ping->invocation, *key);
        if (value && !request_set(request, request_field_of(*key), slice_of(value), error))
            return error_prefix(error, "--%s", *key);
    }
    return true;
}

/* It expires, in case this host dies. */
static bool deploy(struct ping *ping, struct error *error)
{
    struct buffer params = {0};
    struct request request;
    request_init(&request);
    struct msgpack_open map = msgpack_begin_map(&params);
    struct msgpack_open section = msgpack_begin_map(msgpack_field(map, "service"));
    msgpack_put_int(msgpack_field(section, "replicas"), ping->instances);
    msgpack_put_text(msgpack_field(section, "expires_after"), "5s");
    bool ok = write_request(ping, &request, error) && requests_put(map, &request, error) &&
              requests_put_environment(map, NULL, environ, error) &&
              client_call(&ping->broker.client, "services.deploy", buffer_slice(&params), NULL,
                          NULL, error);
    request_free(&request);
    buffer_free(&params);
    return ok;
}

static bool ask(struct ping *ping, const char *method, struct buffer *items, struct buffer *result,
                struct error *error)
{
    struct buffer params = {0};
    session_name_job(&params, slice_of(ping->name));
    bool ok =
        client_call(&ping->broker.client, method, buffer_slice(&params), items, result, error);
    buffer_free(&params);
    return ok;
}

static int64_t count_in_state(struct slice rows, const char *state)
{
    int64_t count = 0;
    for (struct slice row; msgpack_take(&rows, &row);)
        count += slice_is(msgpack_get_bytes(row, "state"), state);
    return count;
}

static bool check_hope(struct ping *ping, int64_t deadline_ms, struct error *error)
{
    struct buffer service = {0};
    bool ok = ask(ping, "services.get", NULL, &service, error);
    struct slice fault = msgpack_get_bytes(buffer_slice(&service), "error");
    if (ok && fault.size)
        ok = error_set(error, ERROR_FAILED, "%.*s", SLICE_ARGS(fault));
    buffer_free(&service);
    return ok && (clock_steady_ms() < deadline_ms ||
                  error_set(error, ERROR_UNPLACEABLE,
                            "no instance has started; `tutti plan --cpus 0.1` says why"));
}

/* It does without those that there is no room for. */
static bool await_instances(struct ping *ping, struct error *error)
{
    struct buffer rows = {0};
    int64_t deadline_ms = clock_steady_ms() + STARTING_MS, idle = 0;
    bool ok = true;
    while (ok &&
           (!idle || idle + count_in_state(buffer_slice(&rows), "waiting") < ping->instances)) {
        poll(NULL, 0, PAUSE_MS);
        rows.size = 0;
        ok = check_hope(ping, deadline_ms, error) &&
             ask(ping, "services.instances", &rows, NULL, error);
        idle = count_in_state(buffer_slice(&rows), "idle");
    }
    ping->instances = idle;
    buffer_free(&rows);
    return ok;
}

static bool receive(struct ping *ping)
{
    struct tutti_result result;
    if (!tutti_receive(ping->session, &result, SILENCE_MS, &ping->error))
        return false;
    if (result.has_failed)
        snprintf(ping->error.message, sizeof(ping->error.message), "a task failed: %.*s",
                 (int)result.output.size, (const char *)result.output.data);
    return !result.has_failed;
}

/* Results are received only when they must be, and at the end. */
static bool exchange(struct ping *ping, int64_t tasks)
{
    int64_t received = 0;
    for (int64_t sent = 0; sent < tasks;) {
        if (tutti_submit(ping->session, ping->input, (size_t)ping->size, NULL, SILENCE_MS,
                         &ping->error) >= 0) {
            sent++;
            continue;
        }
        if (ping->error.code != TUTTI_FULL)
            return false;
        for (int64_t half = received + (sent - received + 1) / 2; received < half; received++) {
            if (!receive(ping))
                return false;
        }
    }
    while (received < tasks && receive(ping))
        received++;
    return received == tasks;
}

static int compare_times(const void *first, const void *second)
{
    return (*(const int64_t *)first > *(const int64_t *)second) -
           (*(const int64_t *)first < *(const int64_t *)second);
}

static void report(const struct ping *ping, int64_t all_us, const int64_t *trips_us, size_t count)
{
    double rate = 1e6 * (double)ping->tasks / (double)(all_us + 1);
    size_t middle = count / 2, tail = count * 99 / 100;
    double median_ms = (double)trips_us[middle] / 1000, tail_ms = (double)trips_us[tail] / 1000;
    if (!ping->invocation->json) {
        printf("%" PRId64 " tasks on %" PRId64 " instance%s: %.0f a second\n"
               "round trip: %.3f ms, and at the 99th percentile %.3f ms\n",
               ping->tasks, ping->instances, ping->instances == 1 ? "" : "s", rate, median_ms,
               tail_ms);
        return;
    }
    struct buffer out = {0};
    struct msgpack_open map = msgpack_begin_map(&out);
    msgpack_put_int(msgpack_field(map, "tasks"), ping->tasks);
    msgpack_put_int(msgpack_field(map, "instances"), ping->instances);
    msgpack_put_double(msgpack_field(map, "tasks_per_second"), rate);
    msgpack_put_double(msgpack_field(map, "round_trip_ms"), median_ms);
    msgpack_put_double(msgpack_field(map, "round_trip_p99_ms"), tail_ms);
    print_json(buffer_slice(&out));
    buffer_free(&out);
}

static bool measure(struct ping *ping)
{
    int64_t trips_us[MOST_TRIPS];
    size_t count = ping->tasks < MOST_TRIPS ? (size_t)ping->tasks : MOST_TRIPS;
    bool ok = exchange(ping, ping->instances);
    for (size_t i = 0; ok && i < count; i++) {
        int64_t start_us = clock_steady_us();
        ok = exchange(ping, 1);
        trips_us[i] = clock_steady_us() - start_us;
    }
    int64_t start_us = clock_steady_us();
    if (!ok || !exchange(ping, ping->tasks))
        return false;
    int64_t all_us = clock_steady_us() - start_us;
    qsort(trips_us, count, sizeof(trips_us[0]), compare_times);
    report(ping, all_us, trips_us, count);
    return true;
}

static bool use(struct ping *ping, struct error *error)
{
    struct tutti_options options = {ping->invocation->state, .is_recoverable = invocation_value(
                                                                 ping->invocation, "recoverable")};
    ping->session = tutti_open(ping->name, &options, &ping->error);
    if (!ping->session)
        return error_set(error, ERROR_FAILED, "%s", ping->error.message);
    ping->input = memory_zeroed((size_t)ping->size + 1, 1);
    bool ok = await_instances(ping, error) &&
              (measure(ping) || error_set(error, ERROR_FAILED, "%s", ping->error.message));
    tutti_close(ping->session, &ping->error);
    free(ping->input);
    return ok;
}

/* A process that removes the service when this one ends, however it does. It is told by a pipe. */
static pid_t start_sweeper(struct ping *ping, int *fd)
{
    int ends[2];
    pid_t pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid < 0)
        return pid;
    close(ends[!pid]);
    *fd = ends[1];
    if (pid)
        return pid;
    struct error ignored;
    setsid();
    bool ok = read(ends[0], &(char){0}, 1) == 0 &&
              session_open(&ping->broker, ping->invocation, &ignored) &&
              ask(ping, "services.undeploy", NULL, NULL, &ignored);
    _exit(!ok);
}

int ping_run(struct invocation *invocation, struct error *error)
{
    struct ping ping = {invocation, .tasks = 100000, .instances = 2};
    int fd = -1;
    snprintf(ping.name, sizeof(ping.name), "ping-%.8s", secret_generate().text);
    if (!read_flags(&ping, error))
        return COMMAND_FAILED;
    pid_t sweeper = start_sweeper(&ping, &fd);
    bool ok = (sweeper > 0 || error_system(error, "cannot start a process")) &&
              session_open(&ping.broker, invocation, error) && deploy(&ping, error) &&
              use(&ping, error);
    session_close(&ping.broker);
    if (sweeper > 0) {
        close(fd);
        waitpid(sweeper, NULL, 0);
    }
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

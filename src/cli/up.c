/* `tutti up`: the broker on the main thread, and the agent and the gateway on threads of their own.
 * They reach the broker through its socket, as they would from another process. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/broker.h"
#include "cli/commands.h"
#include "cli/up_config.h"
#include "demo/demo.h"
#include "exec/process.h"
#include "gateway/role.h"
#include "net/socket.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/log.h"

enum {
    MAX_THREADS = 256,
    MOST_THREADS_BY_DEFAULT = 8,
    DRAIN_CHECK_MS = 5,
};

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct endpoint {
    const char *flag;
    struct url address;
    int fd; /* -1 until it listens, and once a role has taken it over */
    char *url;
};

struct up {
    const struct invocation *invocation;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    struct utsname system;
    struct up_config config;
    char *state_dir;
    char *endpoints_path; /* set once the folder is ours */
    int lock_fd;
    struct endpoint api;
    struct endpoint gateway;
    struct demo *demos[UP_DEMO_COUNT];
    struct broker *broker;
    struct loop_thread *agent_thread;
    struct loop_thread *gateway_thread;
    struct gateway_drain drain;
    struct ticker *drain_check;
    int64_t drain_began_ms;
    bool agent_joined;
    bool gateway_joined;
    bool ready;
    bool failed;
    struct error *error;
};

static bool count_threads(const struct invocation *invocation, int64_t *threads,
                          struct error *error)
{
    cpu_set_t cpus;
    int half =
        sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? (CPU_COUNT(&cpus) + 1) / 2 : INT16_MAX;
    *threads = half < MOST_THREADS_BY_DEFAULT ? half : MOST_THREADS_BY_DEFAULT;
    return !invocation_value(invocation, "threads") ||
           units_parse_integer(slice_of(invocation_value(invocation, "threads")), 1, MAX_THREADS,
                               threads, error) ||
           error_prefix(error, "--threads");
}

/* The lock is the process's own, so no child keeps it after a crash. */
static bool lock_state(struct up *up, struct error *error)
{
    char *given = invocation_state_dir(up->invocation, error);
    bool ok =
        given && file_make_folder(given, error) &&
        ((up->state_dir = realpath(given, NULL)) || error_system(error, "cannot find %s", given));
    free(given);
    if (!ok)
        return false;
    char *path = text_format("%s/lock", up->state_dir);
    struct flock lock = {.l_type = F_WRLCK};
    up->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    ok = (up->lock_fd >= 0 && fcntl(up->lock_fd, F_SETLK, &lock) == 0) ||
         error_system(error, "cannot lock %s", path);
    free(path);
    if (!ok && up->lock_fd >= 0 && fcntl(up->lock_fd, F_GETLK, &lock) == 0 &&
        lock.l_type != F_UNLCK)
        error_set(error, ERROR_FAILED,
                  "tutti is already running in %s, as process %d; stop it, or give another --state",
                  up->state_dir, lock.l_pid);
    if (ok) {
        up->endpoints_path = text_format("%s/endpoints.json", up->state_dir);
        unlink(up->endpoints_path);
    }
    return ok;
}

static bool parse_address(struct endpoint *endpoint, const char *given, const char *usual,
                          struct error *error)
{
    const char *address = given ? given : usual;
    const char *colon = strrchr(address, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] || strstr(address, "://"))
        return error_invalid(error, "%s: write HOST:PORT, such as %s", endpoint->flag, usual);
    return url_parse(slice_of(address), &endpoint->address, error) ||
           error_prefix(error, "%s", endpoint->flag);
}

static bool parse_addresses(struct up *up, struct error *error)
{
    const struct invocation *invocation = up->invocation;
    if (!parse_address(&up->api, invocation_value(invocation, "listen"), "127.0.0.1:7400", error) ||
        !parse_address(&up->gateway, invocation_value(invocation, "gateway"), "127.0.0.1:7401",
                       error))
        return false;
    up->config.gateway_is_exposed = !url_host_is_loopback(up->gateway.address.host);
    return invocation_value(invocation, "insecure") || url_host_is_loopback(up->api.address.host) ||
           error_invalid(error,
                         "--listen: %s can be reached from other machines, and the API has no TLS; "
                         "use 127.0.0.1, or add --insecure on a network that you trust",
                         up->api.address.host);
}

static bool listen_on(struct endpoint *endpoint, struct error *error)
{
    if ((endpoint->fd = socket_listen_tcp(&endpoint->address, error)) < 0) {
        error_append(error, "; choose another address with %s", endpoint->flag);
        return false;
    }
    endpoint->url = socket_url(endpoint->fd, url_scheme(&endpoint->address));
    return true;
}

static int hand_over(struct endpoint *endpoint)
{
    int fd = endpoint->fd;
    endpoint->fd = -1;
    return fd;
}

static bool start_demos(struct up *up, struct error *error)
{
    for (size_t i = 0; invocation_value(up->invocation, "demo") && i < UP_DEMO_COUNT; i++) {
        struct endpoint endpoint = {"--demo"};
        if (!parse_address(&endpoint, NULL, "127.0.0.1:0", error) || !listen_on(&endpoint, error))
            return false;
        up->demos[i] = demo_start(&up->loop, endpoint.fd);
        up->config.demo_urls[i] = endpoint.url;
        log_info(DEMO_MODEL "-%zu is a simulated server, which runs no model", i + 1);
    }
    return true;
}

static void on_joined(void *context, const char *role)
{
    struct up *up = context;
    up->agent_joined |= strcmp(role, "agent") == 0;
    up->gateway_joined |= strcmp(role, "gateway") == 0;
    if (up->ready || !up->agent_joined || !up->gateway_joined)
        return;
    up->ready = true;
    char *json =
        text_format("{\"api\": \"%s\", \"gateway\": \"%s\"}\n", up->api.url, up->gateway.url);
    up->failed = !file_publish(up->endpoints_path, slice_of(json), 0, up->error);
    free(json);
    if (up->failed)
        uv_stop(&up->loop);
    else
        log_info("tutti " TUTTI_VERSION " is up on %s: gateway %s/v1, API %s, state in %s",
                 up->system.nodename, up->gateway.url, up->api.url, up->state_dir);
}

static bool start_roles(struct up *up, unsigned threads, struct error *error)
{
    const struct config *config = up->config.first;
    struct config_source source = up_config_source(&up->config);
    /* The gateway needs many descriptors. Jobs expect the limit as it was. */
    struct agent_options agent = {config, up->state_dir, up->system.nodename,
                                  process_raise_file_limit()};
    struct broker_options broker = {config,
                                    up->state_dir,
                                    hand_over(&up->api),
                                    invocation_value(up->invocation, "root-token"),
                                    on_joined,
                                    up,
                                    source,
                                    &up->config.revisions};
    if (!(up->broker = broker_start(&up->loop, &broker, error)) ||
        !(up->agent_thread = loop_thread_start(&agent_role, &agent, error)))
        return false;
    struct gateway_role_options gateway = {config,  up->state_dir, hand_over(&up->gateway),
                                           threads, source,        &up->drain};
    return (up->gateway_thread = loop_thread_start(&gateway_role, &gateway, error)) != NULL;
}

static bool start(struct up *up, struct error *error)
{
    int64_t threads;
    uname(&up->system);
    up->config = (struct up_config){up->invocation, up->system.nodename};
    if (!count_threads(up->invocation, &threads, error) || !parse_addresses(up, error) ||
        !start_demos(up, error) || !lock_state(up, error) ||
        !up_config_read_first(&up->config, &up->loop, up->state_dir, error))
        return false;
    ARRAY_EACH (warning, &up->config.first->warnings)
        log_warning("%s", *warning);
    up->gateway.address.is_tls = up->config.first->gateway.cert_pem != NULL;
    return listen_on(&up->api, error) && listen_on(&up->gateway, error) &&
           start_roles(up, (unsigned)threads, error);
}

static void check_drain(void *context)
{
    struct up *up = context;
    bool is_late =
        up->drain.timeout_ms >= 0 && clock_steady_ms() - up->drain_began_ms >= up->drain.timeout_ms;
    if (is_late && !up->drain.is_done)
        log_warning("the gateway's drain_timeout has passed, so its open requests are cut off");
    if (is_late || up->drain.is_done)
        uv_stop(&up->loop);
}

static void on_signal(uv_signal_t *handle, int signal)
{
    (void)signal;
    struct up *up = handle->data;
    if (atomic_exchange(&up->drain.is_asked, true)) {
        uv_stop(&up->loop);
        return;
    }
    log_info(
        "stopping once the gateway's open requests have ended, or at a second signal; jobs run on, "
        "and the next `tutti up` adopts them");
    up->drain_began_ms = clock_steady_ms();
    up->drain_check = ticker_create(&up->loop, check_drain, up);
    ticker_every(up->drain_check, DRAIN_CHECK_MS);
}

static void handle_signals(struct up *up)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, children would leave no status */
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction action;
        uv_signal_init(&up->loop, &up->signals[i]);
        up->signals[i].data = up;
        sigaction(stop_signals[i], NULL, &action);
        if (stop_signals[i] != SIGHUP || action.sa_handler != SIG_IGN) /* nohup */
            uv_signal_start(&up->signals[i], on_signal, stop_signals[i]);
    }
}

static void close_endpoint(struct endpoint *endpoint)
{
    if (endpoint->fd >= 0)
        close(endpoint->fd);
    free(endpoint->url);
}

static void stop(struct up *up)
{
    if (up->endpoints_path)
        unlink(up->endpoints_path);
    ticker_destroy(up->drain_check);
    loop_thread_stop(up->gateway_thread);
    loop_thread_stop(up->agent_thread);
    broker_stop(up->broker);
    for (size_t i = 0; i < COUNT_OF(up->demos); i++)
        demo_stop(up->demos[i]);
    for (size_t i = 0; i < COUNT_OF(up->signals); i++)
        uv_close((uv_handle_t *)&up->signals[i], NULL);
    uv_run(&up->loop, UV_RUN_DEFAULT);
    uv_loop_close(&up->loop);
    close_endpoint(&up->api);
    close_endpoint(&up->gateway);
    if (up->lock_fd >= 0)
        close(up->lock_fd);
    up_config_free(&up->config);
    free(up->endpoints_path);
    free(up->state_dir);
}

static int command_up(struct invocation *invocation, struct error *error)
{
    struct up up = {invocation,
                    .lock_fd = -1,
                    .api = {"--listen", .fd = -1},
                    .gateway = {"--gateway", .fd = -1},
                    .drain.timeout_ms = -1,
                    .error = error};
    int status = uv_loop_init(&up.loop);
    if (status != 0) {
        error_set(error, ERROR_FAILED, "cannot start an event loop: %s", uv_strerror(status));
        return COMMAND_FAILED;
    }
    handle_signals(&up);
    up.failed = !start(&up, error);
    if (!up.failed)
        uv_run(&up.loop, UV_RUN_DEFAULT);
    stop(&up);
    return up.failed ? COMMAND_FAILED : EXIT_SUCCESS;
}

static const struct own_flag up_flags[] = {
    {"config", "FILE", "the configuration; none is needed", 'c'},
    {"backend", "URL", "a model server to route to; may be repeated", .repeats = true},
    {"demo", NULL, "add two simulated model servers, which run no model"},
    {"listen", "ADDR", "the broker's API (127.0.0.1:7400); port 0 picks one"},
    {"gateway", "ADDR", "the gateway (127.0.0.1:7401)"},
    {"threads", "N", "the gateway's threads (half the CPUs, at most 8)"},
    {"insecure", NULL, "allow addresses beyond loopback, without TLS"},
    {"root-token", NULL, "let the API's token submit jobs that run as root"},
    {NULL},
};

const struct command daemon_commands[] = {
    {"up", "", "Run a broker, an agent and a gateway in the foreground",
     "tutti up --backend http://127.0.0.1:8000", command_up, FLAGS_STATE, .own_flags = up_flags},
    {NULL},
};

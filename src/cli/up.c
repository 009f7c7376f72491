/* `tutti up`: the broker on the main thread, and the agent and the gateway on threads of their own.
 * They reach the broker through its socket, as they would from another process. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/broker.h"
#include "cli/commands.h"
#include "cli/site.h"
#include "demo/demo.h"
#include "gateway/role.h"
#include "net/socket.h"
#include "os/file.h"
#include "os/log.h"

enum {
    MAX_THREADS = 256,
    MOST_THREADS_BY_DEFAULT = 8,
};

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct endpoint {
    int fd; /* -1 until it listens, and once a role has taken it over */
    char *url;
};

struct up {
    const struct invocation *invocation;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    struct utsname system;
    struct config *config;
    char *state_dir;
    char *endpoints_path; /* set once the folder is ours */
    int lock_fd;
    struct endpoint api;
    struct endpoint gateway;
    struct demo *demos[2];
    struct broker *broker;
    struct loop_thread *agent_thread;
    struct loop_thread *gateway_thread;
    bool agent_joined;
    bool gateway_joined;
    bool ready;
    bool failed;
    struct error *error;
};

static bool read_config(struct up *up, struct error *error)
{
    if (!(up->config = site_read(up->invocation->config, CONFIG_LIVE, error)))
        return false;
    ARRAY_EACH (backend, &up->invocation->backends) {
        if (!config_add_backend(up->config, NULL, slice_of(*backend), error))
            return error_prefix(error, "--backend");
    }
    return true;
}

static bool count_threads(const struct invocation *invocation, int64_t *threads,
                          struct error *error)
{
    cpu_set_t cpus;
    int half =
        sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? (CPU_COUNT(&cpus) + 1) / 2 : INT16_MAX;
    *threads = half < MOST_THREADS_BY_DEFAULT ? half : MOST_THREADS_BY_DEFAULT;
    return !invocation->threads ||
           units_parse_integer(slice_of(invocation->threads), 1, MAX_THREADS, threads, error) ||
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

static bool listen_on(const struct up *up, const char *flag, const char *address,
                      struct endpoint *endpoint, struct error *error)
{
    struct url url;
    const char *colon = strrchr(address, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return error_invalid(error, "%s: write HOST:PORT, such as 127.0.0.1:8080", flag);
    if (!url_parse(slice_of(address), &url, error))
        return error_prefix(error, "%s", flag);
    if (!up->invocation->insecure && !url_host_is_loopback(url.host))
        return error_invalid(
            error,
            "%s: %s can be reached from other machines, and this version has no TLS; "
            "use 127.0.0.1, or add --insecure on a network that you trust",
            flag, url.host);
    if ((endpoint->fd = socket_listen_tcp(&url, error)) < 0) {
        error_append(error, "; choose another address with %s", flag);
        return false;
    }
    endpoint->url = socket_url(endpoint->fd);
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
    bool ok = true;
    for (size_t i = 0; ok && up->invocation->demo && i < COUNT_OF(up->demos); i++) {
        struct endpoint endpoint = {0};
        if (!listen_on(up, "--demo", "127.0.0.1:0", &endpoint, error))
            return false;
        up->demos[i] = demo_start(&up->loop, endpoint.fd);
        char *name = text_format(DEMO_MODEL "-%zu", i + 1);
        ok = config_add_backend(up->config, name, slice_of(endpoint.url), error);
        log_info("%s is a simulated server, which runs no model", name);
        free(name);
        free(endpoint.url);
    }
    return ok;
}

/* A server on loopback stands on this host, unless the configuration says where it does. */
static void attach_local_instances(struct up *up)
{
    struct ontology *ontology = up->config->ontology;
    struct entity host = ontology_add_host(ontology, slice_of(up->system.nodename));
    for (uint32_t row = 0; row < up->config->instances.count; row++) {
        struct entity instance = {ENTITY_INSTANCE, row};
        struct entity stated;
        if (url_host_is_loopback(up->config->instances.items[row].url.host) &&
            !ontology_host_of(ontology, instance, &stated))
            ontology_attach(ontology, instance, host);
    }
}

/* The gateway needs many descriptors. Returns the limit as it was, which is what jobs expect. */
static int64_t raise_file_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return 0;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return (int64_t)files.rlim_cur;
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

static bool start(struct up *up, struct error *error)
{
    const struct invocation *invocation = up->invocation;
    int64_t threads;
    if (!count_threads(invocation, &threads, error) || !read_config(up, error) ||
        !lock_state(up, error) ||
        !listen_on(up, "--listen", invocation->listen ? invocation->listen : "127.0.0.1:7400",
                   &up->api, error) ||
        !listen_on(up, "--gateway", invocation->gateway ? invocation->gateway : "127.0.0.1:7401",
                   &up->gateway, error) ||
        !start_demos(up, error))
        return false;
    ARRAY_EACH (warning, &up->config->warnings)
        log_warning("%s", *warning);
    uname(&up->system);
    attach_local_instances(up);
    struct agent_options agent = {up->config, up->state_dir, up->system.nodename,
                                  raise_file_limit()};
    struct broker_options broker = {
        up->config, up->state_dir, hand_over(&up->api), invocation->root_token, on_joined, up};
    if (!(up->broker = broker_start(&up->loop, &broker, error)) ||
        !(up->agent_thread = loop_thread_start(&agent_role, &agent, error)))
        return false;
    struct gateway_role_options gateway = {up->config, up->state_dir, hand_over(&up->gateway),
                                           (unsigned)threads};
    return (up->gateway_thread = loop_thread_start(&gateway_role, &gateway, error)) != NULL;
}

static void on_signal(uv_signal_t *handle, int signal)
{
    (void)signal;
    log_info("stopping; jobs run on, and the next `tutti up` adopts them");
    uv_stop(handle->loop);
}

static void handle_signals(struct up *up)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, children would leave no status */
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction action;
        uv_signal_init(&up->loop, &up->signals[i]);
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
    config_destroy(up->config);
    free(up->endpoints_path);
    free(up->state_dir);
}

int command_up(struct invocation *invocation, struct error *error)
{
    struct up up = {invocation, .lock_fd = -1, .api.fd = -1, .gateway.fd = -1, .error = error};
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

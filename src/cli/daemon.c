#include "cli/daemon.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "client/client.h"
#include "config/config.h"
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
static bool lock_role(struct daemon *daemon, const char *name, struct error *error)
{
    char *path = text_format("%s/%s", daemon->state_dir, name);
    struct flock lock = {.l_type = F_WRLCK};
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    bool ok =
        (fd >= 0 && fcntl(fd, F_SETLK, &lock) == 0) || error_system(error, "cannot lock %s", path);
    free(path);
    if (fd >= 0)
        ARRAY_PUSH(&daemon->locks, fd);
    if (!ok && fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
        error_set(error, ERROR_FAILED,
                  "tutti is already running in %s, as process %d; stop it, or give another --state",
                  daemon->state_dir, lock.l_pid);
    return ok;
}

static bool lock_state(struct daemon *daemon, struct error *error)
{
    static const char *const locks[] = {"lock", "agent.lock", "gateway.lock"};
    char *given = client_state_dir(daemon->invocation->state, error);
    bool ok = given && file_make_folder(given, error) &&
              ((daemon->state_dir = realpath(given, NULL)) ||
               error_system(error, "cannot find %s", given));
    free(given);
    for (size_t i = 0; ok && i < COUNT_OF(locks); i++)
        ok = !(daemon->roles & 1U << i) || lock_role(daemon, locks[i], error);
    if (ok && daemon->roles != DAEMON_AGENT) {
        daemon->endpoints_path =
            text_format("%s/%s.json", daemon->state_dir,
                        daemon->roles & DAEMON_BROKER ? "endpoints" : "gateway");
        unlink(daemon->endpoints_path);
    }
    return ok;
}

static bool parse_address(struct endpoint *endpoint, const struct invocation *invocation,
                          const char *usual, struct error *error)
{
    const char *given = invocation_value(invocation, endpoint->flag);
    const char *address = given ? given : usual;
    const char *colon = strrchr(address, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] || strstr(address, "://"))
        return error_invalid(error, "--%s: write HOST:PORT, such as %s", endpoint->flag, usual);
    return url_parse(slice_of(address), &endpoint->address, error) ||
           error_prefix(error, "--%s", endpoint->flag);
}

bool endpoint_listen(struct endpoint *endpoint, struct error *error)
{
    if ((endpoint->fd = socket_listen_tcp(&endpoint->address, error)) < 0) {
        error_append(error, "; choose another address with --%s", endpoint->flag);
        return false;
    }
    endpoint->url = socket_url(endpoint->fd, url_scheme(&endpoint->address));
    return true;
}

int endpoint_hand_over(struct endpoint *endpoint)
{
    int fd = endpoint->fd;
    endpoint->fd = -1;
    return fd;
}

bool daemon_check_exposure(const struct daemon *daemon, const struct config *config,
                           struct error *error)
{
    if (url_host_is_loopback(daemon->gateway.address.host) ||
        invocation_value(daemon->invocation, "insecure") ||
        (config->gateway.cert_pem && config->gateway.keys.count))
        return true;
    return error_invalid(
        error, "--gateway can be reached from other machines, so it needs gateway.tls and "
               "gateway.keys; or use 127.0.0.1, or add --insecure on a network that you trust");
}

void daemon_fail(struct daemon *daemon, const struct error *error)
{
    if (!daemon->has_failed)
        *daemon->error = *error;
    daemon->has_failed = true;
    uv_stop(&daemon->loop);
}

void daemon_publish(struct daemon *daemon)
{
    struct buffer json = {0};
    if (daemon->api.url)
        buffer_printf(&json, "{\"api\": \"%s\"", daemon->api.url);
    if (daemon->gateway.url)
        buffer_printf(&json, "%s\"gateway\": \"%s\"", json.size ? ", " : "{", daemon->gateway.url);
    buffer_append_text(&json, "}\n");
    struct error error;
    if (!file_publish(daemon->endpoints_path, buffer_slice(&json), 0, &error))
        log_error("%s", error.message);
    buffer_free(&json);
}

static void check_drain(void *context)
{
    struct daemon *daemon = context;
    bool is_late = daemon->drain.timeout_ms >= 0 &&
                   clock_steady_ms() - daemon->drain_began_ms >= daemon->drain.timeout_ms;
    if (is_late && !daemon->drain.is_done)
        log_warning("the gateway's drain_timeout has passed, so its open requests are cut off");
    if (is_late || daemon->drain.is_done)
        uv_stop(&daemon->loop);
}

static void on_signal(uv_signal_t *handle, int signal)
{
    (void)signal;
    struct daemon *daemon = handle->data;
    if (!daemon->has_gateway || atomic_exchange(&daemon->drain.is_asked, true)) {
        uv_stop(&daemon->loop);
        return;
    }
    log_info("stopping once the gateway's open requests have ended, or at a second signal; %s",
             daemon->roles & DAEMON_AGENT ? "jobs run on, and the next `tutti up` adopts them"
                                          : "new ones are refused");
    daemon->drain_began_ms = clock_steady_ms();
    daemon->drain_check = ticker_create(&daemon->loop, check_drain, daemon);
    ticker_every(daemon->drain_check, DRAIN_CHECK_MS);
}

static void handle_signals(struct daemon *daemon)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, children would leave no status */
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction action;
        uv_signal_init(&daemon->loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        sigaction(stop_signals[i], NULL, &action);
        if (stop_signals[i] != SIGHUP || action.sa_handler != SIG_IGN) /* nohup */
            uv_signal_start(&daemon->signals[i], on_signal, stop_signals[i]);
    }
}

bool daemon_open(struct daemon *daemon, const struct invocation *invocation, unsigned roles,
                 struct error *error)
{
    *daemon = (struct daemon){invocation,
                              roles,
                              .api = {"listen", .fd = -1},
                              .gateway = {"gateway", .fd = -1},
                              .drain.timeout_ms = -1,
                              .has_failed = true,
                              .error = error};
    int status = uv_loop_init(&daemon->loop);
    if (status != 0)
        return error_set(error, ERROR_FAILED, "cannot start an event loop: %s",
                         uv_strerror(status));
    daemon->has_loop = true;
    handle_signals(daemon);
    uname(&daemon->system);
    int64_t threads;
    bool ok = count_threads(invocation, &threads, error) &&
              parse_address(&daemon->api, invocation, "127.0.0.1:7400", error) &&
              parse_address(&daemon->gateway, invocation, "127.0.0.1:7401", error) &&
              lock_state(daemon, error);
    daemon->threads = (unsigned)threads;
    return ok;
}

void daemon_run(struct daemon *daemon)
{
    daemon->has_failed = false;
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    if (daemon->endpoints_path)
        unlink(daemon->endpoints_path);
}

static void close_endpoint(struct endpoint *endpoint)
{
    if (endpoint->fd >= 0)
        close(endpoint->fd);
    free(endpoint->url);
}

int daemon_close(struct daemon *daemon)
{
    ticker_destroy(daemon->drain_check);
    if (daemon->has_loop) {
        for (size_t i = 0; i < COUNT_OF(daemon->signals); i++)
            uv_close((uv_handle_t *)&daemon->signals[i], NULL);
        uv_run(&daemon->loop, UV_RUN_DEFAULT);
        uv_loop_close(&daemon->loop);
    }
    close_endpoint(&daemon->api);
    close_endpoint(&daemon->gateway);
    ARRAY_EACH (fd, &daemon->locks)
        close(*fd);
    ARRAY_FREE(&daemon->locks);
    free(daemon->endpoints_path);
    free(daemon->state_dir);
    return daemon->has_failed ? COMMAND_FAILED : EXIT_SUCCESS;
}

#include "broker/dispatcher_launch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "client/order.h"
#include "exec/process.h"
#include "net/socket.h"
#include "os/file.h"
#include "store/open.h"

enum {
    ORDER_FD = STDIN_FILENO,
    LOG_FD = STDOUT_FILENO,
    FD_COUNT = ORDER_LOCAL_FD + 1,
};

static struct secret key_of(const struct deployment *deployment, const char *socket)
{
    char *name = text_format("the dispatcher of service %" PRId64 " at %s", deployment->id, socket);
    struct secret key = secret_derive(&deployment->broker->cluster_key, slice_of(name));
    free(name);
    return key;
}

/* The socket's name is random, so no two have one key, even if a generation was never stored. */
struct secret dispatcher_launch_key(const struct deployment *deployment)
{
    return key_of(deployment, deployment->locator.socket);
}

/* On the broker's own interface, and known by the broker's own name. */
static int listen_tcp(const struct broker *broker, struct url *known_as, struct error *error)
{
    const struct broker_settings *settings = broker->options.settings;
    char *own = socket_url(broker->options.listener, "http");
    struct url address;
    int fd = -1;
    bool ok = url_parse(slice_of(own), &address, error);
    free(own);
    for (int64_t port = settings->first_port; ok && fd < 0 && port <= settings->last_port; port++) {
        address.port = (uint16_t)port;
        fd = socket_listen_tcp(&address, error);
    }
    if (fd < 0) {
        if (settings->first_port)
            error_fill(error, ERROR_FAILED, "none of broker.dispatchers.ports is free; add some");
        return -1;
    }
    char *bound = socket_url(fd, "http");
    const char *advertised = broker->options.address;
    char *text = text_format("%.*s%s", (int)(strrchr(advertised, ':') - advertised), advertised,
                             strrchr(bound, ':'));
    url_parse(slice_of(text), known_as, error);
    free(text);
    free(bound);
    return fd;
}

static bool find_pin(const struct secret *key, struct pin *pin, struct error *error)
{
    struct broker_settings settings = broker_settings_default();
    struct authority *authority = authority_create(key, &settings, (const char *[]){NULL}, error);
    if (authority)
        *pin = *authority_pin(authority);
    authority_destroy(authority);
    return authority != NULL;
}

static int open_order(const struct deployment *deployment, const struct secret *key)
{
    const struct broker_options *options = &deployment->broker->options;
    struct buffer order = {0};
    struct msgpack_open map = msgpack_begin_map(&order);
    msgpack_put_text(msgpack_field(map, "name"), deployment->name);
    msgpack_put_int(msgpack_field(map, "id"), deployment->id);
    msgpack_put_text(msgpack_field(map, "key"), key->text);
    msgpack_put_text(msgpack_field(map, "state_dir"), options->state_dir);
    msgpack_put_int(msgpack_field(map, "memory_bytes"), options->settings->dispatcher_bytes);
    msgpack_put_array(msgpack_field(map, "boundaries"), BOUNDARY_COUNT);
    for (size_t i = 0; i < BOUNDARY_COUNT; i++)
        msgpack_put_double(&order, options->config->execution.boundaries.free_pct[i]);
    store_settings_encode(options->store, msgpack_field(map, "store"));
    int fd = file_open_in_memory(buffer_slice(&order));
    buffer_free(&order);
    return fd;
}

/* It has a file of its own, since it may outlive whatever reads the broker's log. */
static int open_log(const struct broker *broker, struct error *error)
{
    char *folder = text_format("%s/" STORE_ANNEX_FOLDER, broker->options.state_dir);
    char *path = text_format("%s/dispatchers.log", folder);
    bool has_folder = file_make_folder(folder, error);
    int fd = has_folder ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : -1;
    if (has_folder && fd < 0)
        error_system(error, "cannot open %s", path);
    free(path);
    free(folder);
    return fd;
}

/* The process that is started forks and exits at once. */
static bool spawn(const int fds[FD_COUNT], char *name, struct error *error)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < FD_COUNT; fd++)
        posix_spawn_file_actions_adddup2(&actions, fds[fd == STDERR_FILENO ? LOG_FD : fd], fd);
    posix_spawn_file_actions_addclosefrom_np(&actions, FD_COUNT);
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t pid;
    errno = posix_spawn(&pid, "/proc/self/exe", &actions, &attributes,
                        (char *[]){"tutti", DISPATCHER_COMMAND, name, NULL}, environ);
    bool ok = !errno || error_system(error, "cannot run this executable again");
    while (ok && waitpid(pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return ok;
}

bool dispatcher_launch(struct deployment *deployment, struct error *error)
{
    struct locator locator = {.user = geteuid()};
    snprintf(locator.socket, sizeof(locator.socket), "tutti-%.32s", secret_generate().text);
    struct secret key = key_of(deployment, locator.socket);
    int fds[FD_COUNT] = {-1, -1, -1, -1, -1};
    bool ok = find_pin(&key, &locator.pin, error) &&
              (fds[LOG_FD] = open_log(deployment->broker, error)) >= 0 &&
              (fds[ORDER_TCP_FD] = listen_tcp(deployment->broker, &locator.address, error)) >= 0 &&
              (((fds[ORDER_LOCAL_FD] = socket_listen_abstract(locator.socket)) >= 0 &&
                (fds[ORDER_FD] = open_order(deployment, &key)) >= 0) ||
               error_system(error, "cannot make its socket or its order")) &&
              spawn(fds, deployment->name, error);
    for (size_t i = 0; i < FD_COUNT; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
    if (ok) {
        deployment->locator = locator;
        deployment->generation++;
    }
    return ok;
}

int dispatcher_launch_adopt(const struct deployment *deployment, pid_t pid)
{
    struct buffer seen = {0}, expected = {0};
    char *path = text_format("/proc/%d/cmdline", pid);
    int pidfd = process_open(pid);
    buffer_printf(&expected, "tutti%c" DISPATCHER_COMMAND "%c%s%c", 0, 0, deployment->name, 0);
    if (pidfd >= 0 && !(file_read(path, expected.size, &seen, &(struct error){0}) &&
                        slice_equal(buffer_slice(&seen), buffer_slice(&expected)))) {
        close(pidfd);
        pidfd = -1;
    }
    buffer_free(&seen);
    buffer_free(&expected);
    free(path);
    return pidfd;
}

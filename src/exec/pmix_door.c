#include "exec/pmix_door.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/environment.h"
#include "exec/pmix_seat.h"
#include "exec/pmix_server.h"
#include "exec/spawn.h"

enum {
    DEFER_ACCEPT_S = 30,
    CLEAR_UP_MS = 2000,
    MAX_GREETING_BYTES = 4096,
};

/* PMIx takes a client's word for who it is, so the name serves as a password. The secret can spare
 * these bits, and hashing would have every gang wait for OpenSSL to start. */
static char *namespace_of(const struct pmi_gang *gang)
{
    return text_format("tutti-%" PRId64 "-%.20s", gang->job, gang->secret.text + 8);
}

bool pmix_door_open(struct pmix_door *door, struct error *error)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* A connection is then accepted only once its greeting has come, so none is waited for. */
    bool ok =
        fd >= 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){DEFER_ACCEPT_S}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, (struct sockaddr *)&address, &size) == 0;
    *door = (struct pmix_door){fd, ntohs(address.sin_port), .caller = -1, .link = {-1}};
    return ok || error_system(error, "cannot listen on 127.0.0.1, which TUTTI_MPI=none avoids");
}

void pmix_door_drop_caller(struct pmix_door *door)
{
    if (door->caller >= 0)
        close(door->caller);
    door->caller = -1;
}

/* The host's last link ends only when the server has removed the ranks' files. */
static void leave_server(struct pmix_door *door)
{
    if (door->link.fd >= 0 && shutdown(door->link.fd, SHUT_WR) == 0)
        poll(&(struct pollfd){door->link.fd, POLLRDHUP}, 1, CLEAR_UP_MS);
    pmi_link_close(&door->link);
    pmix_door_drop_caller(door);
}

void pmix_door_close(struct pmix_door *door)
{
    leave_server(door);
    if (door->listener >= 0)
        close(door->listener);
    ARRAY_FREE(&door->servers);
}

/* What PMIx_server_setup_fork would give, had the server been started before the member. */
void pmix_door_describe(const struct pmix_door *door, const struct pmi_gang *gang,
                        struct msgpack_open variables)
{
    /* A client takes the latest encoding that it has. */
    static const char *const encodings[] = {"PMIX_SERVER_URI41", "PMIX_SERVER_URI4",
                                            "PMIX_SERVER_URI3", "PMIX_SERVER_URI21"};
    char text[64];
    snprintf(text, sizeof(text), PMIX_SERVER_NAME ".0;tcp4://127.0.0.1:%d", door->port);
    for (size_t i = 0; i < COUNT_OF(encodings); i++)
        msgpack_put_text(msgpack_field(variables, encodings[i]), text);
    snprintf(text, sizeof(text), "%" PRId64, gang->rank);
    msgpack_put_text(msgpack_field(variables, "PMIX_RANK"), text);
    char *namespace = namespace_of(gang);
    msgpack_put_text(msgpack_field(variables, "PMIX_NAMESPACE"), namespace);
    free(namespace);
    /* The server will run the client's own library, so it must not be taken for an older one. */
    msgpack_put_text(msgpack_field(variables, "PMIX_VERSION"), "99.0.0");
    msgpack_put_text(msgpack_field(variables, "PMIX_SECURITY_MODE"), "native");
    msgpack_put_text(msgpack_field(variables, "PMIX_GDS_MODULE"), "hash");
    /* The server answers once every rank has knocked, and by default a client gives up sooner. */
    msgpack_put_text(msgpack_field(variables, "PMIX_MCA_ptl_base_handshake_wait_time"), "0");
}

int pmix_door_accept(const struct pmix_door *door, const struct pmi_gang *gang)
{
    int fd = accept4(door->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return -1;
    char greeting[MAX_GREETING_BYTES];
    char *namespace = namespace_of(gang);
    ssize_t got = recv(fd, greeting, sizeof(greeting), MSG_PEEK);
    bool is_ours = got > 0 && memmem(greeting, (size_t)got, namespace, strlen(namespace) + 1);
    free(namespace);
    if (!is_ours)
        close(fd);
    return is_ours ? fd : -1;
}

bool pmix_door_has_caller(const struct pmix_door *door)
{
    return door->caller >= 0 && poll(&(struct pollfd){door->caller, POLLRDHUP}, 1, 0) == 0;
}

bool pmix_door_is_server(const struct pmix_door *door, const struct process *process)
{
    ARRAY_EACH (server, &door->servers) {
        if (server->pid == process->pid && server->start_time == process->start_time)
            return true;
    }
    return false;
}

/* Passes on to a server what that process needed to load its MPI. */
static void borrow_paths(pid_t pid, struct words *environment)
{
    static const char *const names[] = {"LD_LIBRARY_PATH", "OPAL_PREFIX", "PMIX_PREFIX",
                                        "PMIX_INSTALL_PREFIX"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *value = process_copy_variable(pid, names[i]);
        if (value)
            words_add(environment, "%s=%s", names[i], value);
        free(value);
    }
}

/* The libpmix that the member has loaded, or NULL. Most MPIs bring their own, and Open MPI 4 may
 * have it inside a plug-in. It is the member's code, so a server may have no more privilege. */
static char *find_library(const struct pmix_door *door, struct words *environment)
{
    static const char *const files[] = {"/libpmix.so", "/mca_pmix_pmix3x.so"};
    struct process_list everyone = process_list_read();
    struct process_list ours = process_descendants(&everyone, getpid());
    char *path = NULL;
    for (size_t i = ours.all.count; !path && i--;) {
        const struct process *process = &ours.all.items[i];
        for (size_t k = 0; !path && k < COUNT_OF(files) && !pmix_door_is_server(door, process); k++)
            path = process_find_mapping(process->pid, files[k]);
        if (path)
            borrow_paths(process->pid, environment);
    }
    ARRAY_FREE(&ours.all);
    ARRAY_FREE(&everyone.all);
    return path;
}

static bool start_server(struct pmix_door *door, int listener, const struct pmi_gang *gang,
                         const struct cell *cell, struct error *error)
{
    if (!cell_build_shared(cell, error))
        return false;
    struct words environment = environment_of_account(&cell->account);
    words_add(&environment, "TUTTI_STATE=%s", cell->state_dir); /* says whose it is */
    char *namespace = namespace_of(gang);
    char *library = find_library(door, &environment);
    struct buffer order = {0};
    struct msgpack_open map = msgpack_begin_map(&order);
    msgpack_put_text(msgpack_field(map, "namespace"), namespace);
    msgpack_put_int(msgpack_field(map, "size"), gang->size);
    msgpack_put_string(msgpack_field(map, "ranks"), gang->local_ranks);
    msgpack_put_text(msgpack_field(map, "library"), library);
    msgpack_put_string(msgpack_field(map, "scratch"), pmi_gang_scratch(cell->launch));
    pid_t pid =
        spawn_helper(cell, PMIX_SERVER_COMMAND, buffer_slice(&order), listener, &environment);
    bool ok = pid > 0 || error_system(error, "cannot start a PMIx server");
    struct process server;
    if (ok && process_find(pid, &server))
        ARRAY_PUSH(&door->servers, server);
    buffer_free(&order);
    words_free(&environment);
    free(library);
    free(namespace);
    return ok;
}

bool pmix_door_admit(struct pmix_door *door, int caller, const struct pmi_gang *gang,
                     const struct cell *cell, struct error *error)
{
    leave_server(door); /* since the next program's files have the same names */
    door->caller = caller;
    char purpose[64];
    struct slice ranks = gang->local_ranks;
    struct slice first = slice_cut(&ranks, ',');
    snprintf(purpose, sizeof(purpose), "pmix %u %.*s", door->programs++, SLICE_ARGS(first));
    int listener = pmi_gang_open_local(gang, purpose, true);
    if (listener >= 0) {
        bool ok = start_server(door, listener, gang, cell, error);
        close(listener);
        if (!ok)
            return false;
    }
    /* A neighbour that has the name may not yet be listening. */
    for (int tries = 0; door->link.fd < 0 && tries < 1000; tries++) {
        door->link.fd = pmi_gang_open_local(gang, purpose, false);
        if (door->link.fd < 0)
            poll(NULL, 0, 1);
    }
    return (door->link.fd >= 0 && pmix_seat_hand_over(door->link.fd, gang->rank, caller)) ||
           error_system(error, "cannot reach its host's PMIx server");
}

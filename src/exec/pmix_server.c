/* The main thread seats the ranks, meets the other hosts, starts libpmix, and then only relays.
 * From then on it is libpmix's thread that waits for the shims' replies. */
#include "exec/pmix_server.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/pmix_hosts.h"
#include "exec/pmix_library.h"
#include "exec/spawn.h"
#include "os/file.h"
#include "wire/msgpack.h"

enum {
    MAX_ORDER_BYTES = 4 << 20,
    FIRST_SEAT_MS = 10000, /* the shim that starts a server comes at once, unless it is killed */
    FINALIZE_S = 5,
    OPEN_FOLDERS = 16,
};

/* A call that libpmix's thread leaves to the main one. */
struct answer {
    libpmix_done *done;
    void *context;
};

struct server {
    struct slice order;
    int64_t size;
    struct libpmix_proc proc; /* for its namespace */
    char name[HOST_NAME_MAX + 1];
    char *folder; /* NULL until it is made */
    struct pmix_hosts hosts;
    struct libpmix library;
    bool has_started;
    int answers[2]; /* a pipe of them */
};

/* libpmix passes nothing of ours to a fence. */
static struct server *the_server; /* NOLINT(cppcoreguidelines-avoid-non-const-global-variables) */

static void fail(struct server *server, const struct error *error)
{
    /* If a rank has ended, its own report says best why. */
    for (size_t i = 0; i < server->hosts.seat_count; i++)
        pmi_link_send(&server->hosts.seats[i].link, "cmd=fail bystander=%d value=%s",
                      error->code == ERROR_UNAVAILABLE, error->message);
}

static int on_connected(const struct libpmix_proc *proc, void *client, libpmix_done *done,
                        void *context)
{
    (void)proc, (void)done, (void)context;
    ((struct pmix_seat *)client)->is_connected = true;
    return LIBPMIX_DONE_AT_ONCE;
}

static int on_finalized(const struct libpmix_proc *proc, void *client, libpmix_done *done,
                        void *context)
{
    (void)proc, (void)done, (void)context;
    struct pmix_seat *seat = client;
    pmi_link_send(&seat->link, "cmd=finalize");
    pmix_seat_await(seat);
    return LIBPMIX_DONE_AT_ONCE;
}

static int on_abort(const struct libpmix_proc *proc, void *client, int status, const char *message,
                    struct libpmix_proc *procs, size_t count, libpmix_done *done, void *context)
{
    (void)proc, (void)message, (void)procs, (void)count;
    pmi_link_send(&((struct pmix_seat *)client)->link, "cmd=abort exitcode=%d", status & 0xff);
    done(LIBPMIX_SUCCESS, context);
    return LIBPMIX_SUCCESS;
}

static int on_fence(const struct libpmix_proc *procs, size_t count, const struct libpmix_info *info,
                    size_t info_count, char *data, size_t size, libpmix_gathered *done,
                    void *context)
{
    (void)info, (void)info_count;
    struct server *server = the_server;
    bool is_of_all =
        (count == 1 && procs->rank == LIBPMIX_EVERY_RANK) || (int64_t)count == server->size;
    if (!is_of_all && server->hosts.leaders.count > 1)
        return LIBPMIX_NOT_SUPPORTED;
    struct buffer all = {0};
    struct error error;
    bool ok = pmix_hosts_gather(&server->hosts, (struct slice){data, size}, &all, &error);
    if (!ok)
        fail(server, &error);
    done(ok ? LIBPMIX_SUCCESS : LIBPMIX_UNREACHABLE, all.data, ok ? all.size : 0, context, free,
         all.data);
    return LIBPMIX_SUCCESS;
}

/* Open MPI 5 sends its messages for the user this way. libpmix holds a lock that `done` takes. */
static void on_log(const struct libpmix_proc *proc, const struct libpmix_info *entries,
                   size_t count, const struct libpmix_info *info, size_t info_count,
                   libpmix_done *done, void *context)
{
    (void)info, (void)info_count;
    struct pmix_hosts *hosts = &the_server->hosts;
    struct pmix_seat *seat = hosts->seats;
    while (seat->rank != proc->rank && seat + 1 < hosts->seats + hosts->seat_count)
        seat++;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].value.type == LIBPMIX_STRING)
            pmix_seat_print(seat, slice_of(entries[i].value.string));
    }
    struct answer answer = {done, context};
    if (done)
        file_write_all(the_server->answers[1], (struct slice){(char *)&answer, sizeof(answer)});
}

/* Only if there is such a call does libpmix note the files that a client wants removed. */
static int on_job_control(const struct libpmix_proc *proc, const struct libpmix_proc *targets,
                          size_t count, const struct libpmix_info *info, size_t info_count,
                          void *done, void *context)
{
    (void)proc, (void)targets, (void)count, (void)info, (void)info_count, (void)done, (void)context;
    return LIBPMIX_NOT_SUPPORTED;
}

/* Each is announced to its shim as it comes, so that the hub can tell who is late. */
static bool seat_ranks(struct server *server, struct error *error)
{
    struct pmix_hosts *hosts = &server->hosts;
    size_t count = 0;
    for (struct slice rest = msgpack_get_bytes(server->order, "ranks"); rest.size; count++)
        slice_cut(&rest, ',');
    hosts->seats = memory_zeroed(count, sizeof(*hosts->seats));
    struct pollfd *polled = memory_zeroed(count + 1, sizeof(*polled));
    polled[0] = (struct pollfd){SPAWN_PASSED_FD, POLLIN};
    while (hosts->seat_count < count &&
           poll(polled, hosts->seat_count + 1, hosts->seat_count ? -1 : FIRST_SEAT_MS) == 1 &&
           polled[0].revents) {
        struct pmix_seat *seat = &hosts->seats[hosts->seat_count];
        if (pmix_seat_accept(seat, SPAWN_PASSED_FD)) {
            polled[++hosts->seat_count] = (struct pollfd){seat->link.fd, POLLRDHUP};
            pmi_link_send(&seat->link, "cmd=init pmi_version=1 pmi_subversion=1");
        } else if (errno == EMFILE || errno == ENFILE) {
            break;
        }
    }
    free(polled);
    close(SPAWN_PASSED_FD);
    return (count && hosts->seat_count == count) ||
           error_set(error, ERROR_UNAVAILABLE, "not all of its host's ranks could join");
}

static bool make_folder(struct server *server, struct error *error)
{
    struct slice scratch = msgpack_get_bytes(server->order, "scratch");
    char *folder = text_format("%.*s/tutti-mpi-XXXXXX", SLICE_ARGS(scratch));
    if (!(server->folder = mkdtemp(folder))) {
        error_fill_system(error, "cannot make a folder in %s, its TMPDIR", TEXT_SHOWN(scratch));
        free(folder);
    }
    return server->folder;
}

static bool check(const struct server *server, int status, const char *step, struct error *error)
{
    return status == LIBPMIX_SUCCESS || status == LIBPMIX_DONE_AT_ONCE ||
           error_set(error, ERROR_FAILED, "libpmix could not %s: %s", step,
                     server->library.Error_string(status));
}

static bool start_library(struct server *server, struct error *error)
{
    struct libpmix_module module = {on_connected, on_finalized,  on_abort,
                                    on_fence,     .log = on_log, .job_control = on_job_control};
    struct libpmix_info info[] = {
        {"pmix.srv.nspace", .value = {LIBPMIX_STRING, .string = PMIX_SERVER_NAME}},
        {"pmix.srv.rank", .value = {LIBPMIX_RANK, .number = 0}},
        {"pmix.hname", .value = {LIBPMIX_STRING, .string = server->name}},
        {"pmix.srvr.tmpdir", .value = {LIBPMIX_STRING, .string = server->folder}},
        {"pmix.sys.tmpdir", .value = {LIBPMIX_STRING, .string = server->folder}},
        {"pmix.tcp.ifinclude", .value = {LIBPMIX_STRING, .string = "lo"}},
        {"pmix.tcp.disipv6", .value = {LIBPMIX_BOOL, .flag = true}},
    };
    /* As the clients have been told. */
    setenv("PMIX_MCA_gds", "hash", true);
    setenv("PMIX_MCA_psec", "native", true);
    char *path = msgpack_copy_text(msgpack_get(server->order, "library"));
    server->has_started =
        libpmix_load(&server->library, path, error) &&
        check(server, server->library.server_init(&module, info, COUNT_OF(info)), "start", error);
    free(path);
    return server->has_started;
}

static char *write_map(const struct server *server, struct buffer *map)
{
    return server->library.is_version_3 ? text_format("pmix[%s]", buffer_text(map))
                                        : text_copy(buffer_text(map));
}

/* From the two maps, libpmix works out each rank's host, neighbours and place among them. */
static bool register_job(struct server *server, struct error *error)
{
    struct pmix_hosts *hosts = &server->hosts;
    uint32_t size = (uint32_t)server->size;
    char *nodes = write_map(server, &hosts->node_map);
    char *procs = write_map(server, &hosts->proc_map);
    struct libpmix_info info[] = {
        {"pmix.jobid", .value = {LIBPMIX_STRING, .string = server->proc.namespace}},
        {"pmix.job.size", .value = {LIBPMIX_UINT32, .number = size}},
        {"pmix.univ.size", .value = {LIBPMIX_UINT32, .number = size}},
        {"pmix.max.size", .value = {LIBPMIX_UINT32, .number = size}},
        {"pmix.job.napps", .value = {LIBPMIX_UINT32, .number = 1}},
        {"pmix.appnum", .value = {LIBPMIX_UINT32, .number = 0}},
        {"pmix.nmap", .value = {LIBPMIX_STRING, .string = nodes}},
        {"pmix.pmap", .value = {LIBPMIX_STRING, .string = procs}},
        {"pmix.tmpdir", .value = {LIBPMIX_STRING, .string = server->folder}},
        {"pmix.nsdir", .value = {LIBPMIX_STRING, .string = server->folder}},
        {"pmix.tdir.rmclean", .value = {LIBPMIX_BOOL, .flag = true}},
    };
    int status = server->library.server_register_nspace(
        server->proc.namespace, (int)hosts->seat_count, info, COUNT_OF(info), NULL, NULL);
    free(procs);
    free(nodes);
    return check(server, status, "register the job", error);
}

/* libpmix tells its port only in the variables that it would give a client. */
static bool find_port(struct server *server, int *port, struct error *error)
{
    char **variables = NULL;
    int status = server->library.server_setup_fork(&server->proc, &variables);
    for (char **variable = variables; variable && *variable; variable++) {
        const char *colon = strrchr(*variable, ':');
        if (colon && slice_starts_with(slice_of(*variable), "PMIX_SERVER_URI21="))
            *port = (int)strtol(colon + 1, NULL, 10);
        free(*variable);
    }
    free(variables);
    return check(server, status, "describe itself", error);
}

static bool connect_ranks(struct server *server, struct error *error)
{
    struct pmix_hosts *hosts = &server->hosts;
    for (size_t i = 0; i < hosts->seat_count; i++) {
        server->proc.rank = (uint32_t)hosts->seats[i].rank;
        int status = server->library.server_register_client(&server->proc, geteuid(), getegid(),
                                                            &hosts->seats[i], NULL, NULL);
        if (!check(server, status, "register a rank", error))
            return false;
    }
    int port = 0;
    if (!find_port(server, &port, error))
        return false;
    for (size_t i = 0; i < hosts->seat_count; i++) {
        if (!pmix_seat_connect(&hosts->seats[i], port))
            return error_system(error, "cannot connect to libpmix at port %d", port);
    }
    return true;
}

/* A shim waits for its link to end. The last one's ends only when all is cleared up. */
static void relay(struct server *server)
{
    struct pmix_hosts *hosts = &server->hosts;
    size_t count = hosts->seat_count;
    struct pollfd *polled = memory_zeroed(count * PMIX_SEAT_POLLED + 1, sizeof(*polled));
    struct pollfd *answers = polled + count * PMIX_SEAT_POLLED;
    for (size_t left = count; left;) {
        for (size_t i = 0; i < count; i++)
            pmix_seat_prepare(&hosts->seats[i], polled + i * PMIX_SEAT_POLLED);
        *answers = (struct pollfd){server->answers[0], POLLIN};
        poll(polled, count * PMIX_SEAT_POLLED + 1, -1);
        struct answer answer;
        if (answers->revents && read(answers->fd, &answer, sizeof(answer)) == sizeof(answer))
            answer.done(LIBPMIX_SUCCESS, answer.context);
        for (size_t i = 0; i < count; i++) {
            if (!pmix_seat_relay(&hosts->seats[i], polled + i * PMIX_SEAT_POLLED))
                shutdown(hosts->seats[i].link.fd, --left ? SHUT_RDWR : SHUT_RD);
        }
    }
    free(polled);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

/* It is libpmix that removes the shared memory of ranks that were killed. Should it hang, the alarm
 * ends this process, which nothing else would. */
static void clear_up(struct server *server)
{
    sigset_t alarms;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &alarms, NULL);
    alarm(FINALIZE_S);
    if (server->folder)
        nftw(server->folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    if (server->has_started)
        server->library.server_finalize();
    free(server->folder);
    pmix_hosts_free(&server->hosts);
}

int pmix_server_main(void)
{
    struct buffer input = {0};
    struct error error;
    prctl(PR_SET_NAME, "tutti-pmix");
    bool is_read = file_read_all(STDIN_FILENO, "the order", MAX_ORDER_BYTES, &input, &error);
    struct slice order = buffer_slice(&input);
    struct server server = {order, msgpack_get_int(order, "size", 0)};
    if (!is_read || server.size < 1 || pipe2(server.answers, O_CLOEXEC) != 0) {
        buffer_free(&input);
        return EINVAL;
    }
    process_raise_file_limit();
    snprintf(server.proc.namespace, sizeof(server.proc.namespace), "%.*s",
             SLICE_ARGS(msgpack_get_bytes(order, "namespace")));
    gethostname(server.name, sizeof(server.name) - 1);
    the_server = &server;
    if (seat_ranks(&server, &error) &&
        pmix_hosts_meet(&server.hosts, server.name, msgpack_get_bytes(order, "ranks"), server.size,
                        &error) &&
        make_folder(&server, &error) && start_library(&server, &error) &&
        register_job(&server, &error) && connect_ranks(&server, &error))
        relay(&server);
    else
        fail(&server, &error);
    clear_up(&server);
    the_server = NULL;
    buffer_free(&input);
    return 0;
}

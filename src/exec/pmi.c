/* The link to the hub goes through these phases. The member's `init` is answered on joining.
 *
 *     idle ---> dialling ---> challenged ---> joined ---> lost
 *                  ^-------------+  it was turned away, or rank 0 is not there yet */
#include "exec/pmi.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "exec/open_mpi.h"
#include "exec/pmi_hub.h"
#include "exec/pmi_link.h"
#include "exec/pmix_door.h"
#include "os/clock.h"
#include "schedule/report.h"
#include "wire/msgpack.h"

enum {
    FIRST_REDIAL_MS = 2,
    REDIAL_DOUBLINGS = 8,
    NOTICE_AFTER_MS = 30000,
    /* When a rank has gone, its own report should be the one that fails the job. */
    BYSTANDER_DELAY_MS = 2000,
};

enum phase {
    IDLE,
    DIALLING,
    CHALLENGED,
    JOINED,
    LOST,
};

struct pmi {
    const struct cell *cell;
    struct pmi_gang gang;
    struct pmi_link member;
    struct pmix_door door;
    struct pmi_link *speaker; /* the member's link or the door's, whichever last spoke */
    struct pmi_link uplink;
    struct pmi_hub *hub; /* rank 0's */
    int member_end;
    int library_fd;
    int unwanted; /* a caller that is kept waiting, or -1. If turned away it would run alone */
    enum phase phase;
    struct secret nonce;
    unsigned dials;
    bool is_initialized;
    bool owes_reply;
    /* On the steady clock, or INT64_MAX. */
    int64_t dial_at_ms;
    int64_t notice_at_ms;
    int64_t fail_at_ms;
    struct buffer output;
    char *notice;
    char *failure;
    int exit_code;
};

/* Takes over `failure`. The first stands, and the member is heard no more. */
static void fail(struct pmi *pmi, int64_t delay_ms, char *failure)
{
    if (pmi->failure) {
        free(failure);
        return;
    }
    pmi->failure = failure;
    pmi->fail_at_ms = clock_steady_ms() + delay_ms;
}

static void fail_to_start(struct pmi *pmi, const struct error *error)
{
    fail(pmi, 0, text_format("could not start MPI: %s", error->message));
}

static void drop_uplink(struct pmi *pmi)
{
    pmi_link_close(&pmi->uplink);
    if (pmi->phase < JOINED) {
        unsigned doublings = pmi->dials < REDIAL_DOUBLINGS ? pmi->dials : REDIAL_DOUBLINGS;
        pmi->phase = DIALLING;
        pmi->dial_at_ms = clock_steady_ms() + (FIRST_REDIAL_MS << doublings);
        return;
    }
    pmi->phase = LOST;
    if (pmi->owes_reply)
        fail(pmi, BYSTANDER_DELAY_MS, text_copy("lost touch with rank 0, which its MPI needs"));
}

static void dial(struct pmi *pmi)
{
    struct error error;
    pmi->phase = DIALLING;
    pmi->dial_at_ms = INT64_MAX;
    pmi->uplink.fd = pmi_gang_dial(&pmi->gang, pmi->dials++, &error);
    if (pmi->uplink.fd < 0 && error.code == ERROR_UNAVAILABLE)
        drop_uplink(pmi);
    else if (pmi->uplink.fd < 0)
        fail_to_start(pmi, &error);
}

static void answer_init(struct pmi *pmi)
{
    pmi->owes_reply = false;
    pmi_link_send(pmi->speaker, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0");
}

static void initialize(struct pmi *pmi, struct slice line)
{
    struct error error;
    pmi->is_initialized = pmi->owes_reply = true;
    if (!slice_is(pmi_field(line, "pmi_version"), "1")) {
        fail(pmi, 0,
             text_format("asked for version %s of PMI, and tutti has version 1",
                         TEXT_SHOWN(pmi_field(line, "pmi_version"))));
    } else if (pmi->phase != IDLE) {
        answer_init(pmi);
    } else if (pmi->gang.rank == 0 && !(pmi->hub = pmi_hub_create(&pmi->gang, &error))) {
        fail_to_start(pmi, &error);
    } else {
        pmi->notice_at_ms = clock_steady_ms() + NOTICE_AFTER_MS;
        dial(pmi);
    }
}

/* False for a command that it does not know. */
static bool answer_here(struct pmi *pmi, struct slice command)
{
    static const char *const fixed[][2] = {
        {"get_appnum", "cmd=appnum rc=0 appnum=0"},
        {"finalize", "cmd=finalize_ack rc=0"},
        {"publish_name", "cmd=publish_result rc=1 msg=not_supported"},
        {"unpublish_name", "cmd=unpublish_result rc=1 msg=not_supported"},
        {"lookup_name", "cmd=lookup_result rc=1 msg=not_supported"},
    };
    struct pmi_link *member = pmi->speaker;
    pmi->is_initialized = !slice_is(command, "finalize");
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        if (slice_is(command, fixed[i][0])) {
            pmi_link_send(member, "%s", fixed[i][1]);
            return true;
        }
    }
    if (slice_is(command, "get_maxes"))
        pmi_link_send(member, "cmd=maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d",
                      PMI_MAX_NAME_BYTES, PMI_MAX_KEY_BYTES, PMI_MAX_VALUE_BYTES);
    else if (slice_is(command, "get_universe_size"))
        pmi_link_send(member, "cmd=universe_size rc=0 size=%" PRId64, pmi->gang.size);
    else if (slice_is(command, "get_my_kvsname")) /* MPIs name shared memory after it */
        pmi_link_send(member, "cmd=my_kvsname rc=0 kvsname=kvs_%" PRId64 "_%.16s", pmi->gang.job,
                      secret_derive(&pmi->gang.secret, SLICE("name")).text);
    else
        return false;
    return true;
}

static void take_request(struct pmi *pmi, struct slice line)
{
    struct slice command = pmi_field(line, "cmd");
    bool is_in_turn = !pmi->owes_reply && pmi->is_initialized;
    if (slice_is(command, "abort")) {
        int status = (int)(pmi_number(line, "exitcode", INT32_MAX, 1) % 256);
        pmi->exit_code = status ? status : 1;
        fail(pmi, 0, text_format("called MPI_Abort with status %d", status));
    } else if (!pmi->owes_reply && slice_is(command, "init")) {
        initialize(pmi, line);
    } else if (is_in_turn && (slice_is(command, "put") || slice_is(command, "get") ||
                              slice_is(command, "barrier_in"))) {
        pmi->owes_reply = true;
        pmi_link_send(&pmi->uplink, "%.*s", SLICE_ARGS(line));
        if (pmi->phase == LOST)
            drop_uplink(pmi);
    } else if (slice_is(line, "mcmd=spawn")) {
        fail(pmi, 0, text_copy("called MPI_Comm_spawn, but a gang's size is fixed"));
    } else if (!is_in_turn || !answer_here(pmi, command)) {
        fail(pmi, 0, text_format("broke the PMI protocol by sending '%s'", TEXT_SHOWN(line)));
    }
}

static void hear_member(struct pmi *pmi)
{
    enum pmi_input input = pmi_link_read(&pmi->member);
    pmi->speaker = input == PMI_INPUT_READ ? &pmi->member : pmi->speaker;
    for (struct slice line; !pmi->failure && pmi_link_next(&pmi->member, &line);)
        take_request(pmi, line);
    if (input == PMI_INPUT_TOO_LONG)
        fail(pmi, 0, text_copy("broke the PMI protocol by sending a line of over 4 KiB"));
    if (input == PMI_INPUT_ENDED)
        pmi_link_close(&pmi->member);
}

static void hear_server(struct pmi *pmi)
{
    struct pmix_door *door = &pmi->door;
    enum pmi_input input = pmi_link_read(&door->link);
    pmi->speaker = input == PMI_INPUT_READ ? &door->link : pmi->speaker;
    for (struct slice line; !pmi->failure && pmi_link_next(&door->link, &line);) {
        struct slice command = pmi_field(line, "cmd");
        if (slice_is(command, "leave"))
            pmix_door_drop_caller(door);
        else if (slice_is(command, "print"))
            buffer_printf(&pmi->output, "%.*s\n", SLICE_ARGS(pmi_field(line, "value")));
        else if (slice_is(command, "fail"))
            fail(pmi, pmi_number(line, "bystander", 1, 0) * BYSTANDER_DELAY_MS,
                 text_format("could not use MPI: %.*s", SLICE_ARGS(pmi_field(line, "value"))));
        else
            take_request(pmi, line);
    }
    if (input == PMI_INPUT_READ)
        return;
    pmi_link_close(&door->link);
    if (door->caller >= 0)
        fail(pmi, 0, text_copy("lost its host's PMIx server, which its MPI needs"));
}

static void hear_knock(struct pmi *pmi)
{
    struct error error;
    int caller = pmix_door_accept(&pmi->door, &pmi->gang);
    if (caller < 0)
        return;
    if (pmix_door_has_caller(&pmi->door))
        fail(pmi, 0,
             text_copy("started MPI in two processes at once, but a member is one rank; if they "
                       "are not ranks of the gang, submit with TUTTI_MPI=none"));
    if (pmi->failure)
        pmi->unwanted = caller;
    else if (!pmix_door_admit(&pmi->door, caller, &pmi->gang, pmi->cell, &error))
        fail_to_start(pmi, &error);
}

/* False if whoever answered is not this gang's hub. */
static bool take_reply(struct pmi *pmi, struct slice line)
{
    const struct pmi_gang *gang = &pmi->gang;
    struct slice command = pmi_field(line, "cmd");
    if (pmi->phase == DIALLING) {
        if (!slice_is(command, "challenge"))
            return false;
        pmi->phase = CHALLENGED;
        pmi->nonce = secret_generate();
        pmi_link_send(&pmi->uplink, "cmd=join rank=%" PRId64 " nonce=%s proof=%s", gang->rank,
                      pmi->nonce.text,
                      pmi_gang_prove(gang, "join", gang->rank, pmi_field(line, "nonce")).text);
    } else if (pmi->phase == CHALLENGED) {
        struct secret proof =
            pmi_gang_prove(gang, "welcome", gang->rank, slice_of(pmi->nonce.text));
        if (!secret_matches(&proof, pmi_field(line, "proof")))
            return false;
        pmi->phase = JOINED;
        answer_init(pmi);
    } else if (slice_is(command, "broken")) {
        fail(pmi, BYSTANDER_DELAY_MS,
             text_format("waited in MPI for rank %" PRId64 ", which had ended",
                         pmi_number(line, "rank", gang->size, 0)));
    } else {
        pmi->owes_reply = false;
        pmi_link_send(pmi->speaker, "%.*s", SLICE_ARGS(line));
    }
    return true;
}

static void hear_hub(struct pmi *pmi)
{
    bool ok = pmi_link_read(&pmi->uplink) == PMI_INPUT_READ;
    for (struct slice line; ok && pmi_link_next(&pmi->uplink, &line);)
        ok = take_reply(pmi, line);
    if (!ok)
        drop_uplink(pmi);
}

/* A rank may have good reason to be late, so the wait has no limit. */
static char *describe_wait(const struct pmi *pmi)
{
    const struct pmi_gang *gang = &pmi->gang;
    int64_t absent = pmi->phase < JOINED ? 0 : pmi->hub ? pmi_hub_first_absent(pmi->hub) : -1;
    if (absent == 0 && gang->host.size)
        return text_format("MPI is waiting for rank 0 to call MPI_Init, at port %" PRId64 " of %s",
                           gang->port, TEXT_SHOWN(gang->host));
    return absent < 0 ? NULL
                      : text_format("MPI is waiting for rank %" PRId64 " to call MPI_Init", absent);
}

int64_t pmi_prepare(const struct pmi *pmi, struct pollfd polled[PMI_POLLED])
{
    bool is_up = pmi && !pmi->failure;
    polled[0] = (struct pollfd){is_up ? pmi->member.fd : -1, POLLIN};
    polled[1] = (struct pollfd){is_up ? pmi->uplink.fd : -1, POLLIN};
    polled[2] = (struct pollfd){is_up && pmi->hub ? pmi_hub_fd(pmi->hub) : -1, POLLIN};
    polled[3] = (struct pollfd){is_up ? pmi->door.link.fd : -1, POLLIN};
    polled[4] = (struct pollfd){is_up ? pmi->door.listener : -1, POLLIN};
    if (!is_up)
        return pmi ? pmi->fail_at_ms : INT64_MAX;
    return pmi->dial_at_ms < pmi->notice_at_ms ? pmi->dial_at_ms : pmi->notice_at_ms;
}

struct pmi_news pmi_serve(struct pmi *pmi, const struct pollfd polled[PMI_POLLED])
{
    struct pmi_news news = {0};
    struct error error;
    if (!pmi)
        return news;
    pmi->output.size = 0;
    if (polled[0].revents)
        hear_member(pmi);
    if (polled[1].revents && pmi->uplink.fd >= 0)
        hear_hub(pmi);
    if (polled[2].revents && !pmi_hub_serve(pmi->hub, &error))
        fail_to_start(pmi, &error);
    if (polled[3].revents)
        hear_server(pmi);
    if (polled[4].revents)
        hear_knock(pmi);
    news.output = buffer_slice(&pmi->output);
    int64_t now_ms = clock_steady_ms();
    if (now_ms >= pmi->dial_at_ms)
        dial(pmi);
    if (now_ms >= pmi->notice_at_ms) {
        pmi->notice_at_ms = INT64_MAX;
        news.notice = pmi->notice = describe_wait(pmi);
    }
    if (now_ms >= pmi->fail_at_ms) {
        pmi->fail_at_ms = INT64_MAX;
        news.failure = pmi->failure;
        news.exit_code = pmi->exit_code;
    }
    return news;
}

bool pmi_has_servers(const struct pmi *pmi)
{
    return pmi && pmi->door.servers.count;
}

bool pmi_is_server(const struct pmi *pmi, const struct process *process)
{
    return pmi && pmix_door_is_server(&pmi->door, process);
}

bool pmi_is_unfinished(const struct pmi *pmi)
{
    return pmi && pmi->is_initialized;
}

bool pmi_is_in_use(const struct pmi *pmi)
{
    return pmi && pmi->hub && !pmi->failure && pmi_hub_is_in_use(pmi->hub);
}

struct pmi *pmi_create(const struct cell *cell)
{
    struct pmi_gang gang;
    int ends[2];
    errno = 0;
    if (!pmi_gang_decode(&gang, cell->launch) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return NULL;
    struct pmi *pmi = MEMORY_NEW(struct pmi);
    *pmi = (struct pmi){
        .cell = cell,
        .gang = gang,
        .member = {ends[0]},
        .speaker = &pmi->member,
        .uplink = {-1},
        .member_end = ends[1],
        .unwanted = -1,
        .library_fd = open_mpi_open_library(),
        .dial_at_ms = INT64_MAX,
        .notice_at_ms = INT64_MAX,
        .fail_at_ms = INT64_MAX,
        .exit_code = MEMBER_EXIT_OURS,
    };
    struct error error;
    if (!pmix_door_open(&pmi->door, &error))
        fail_to_start(pmi, &error);
    return pmi;
}

static void put_variable(struct msgpack_open variables, const char *name, const char *prefix,
                         int64_t number)
{
    char *value = text_format("%s%" PRId64, prefix, number);
    msgpack_put_text(msgpack_field(variables, name), value);
    free(value);
}

/* Scripts take descriptors up to 9 for their own. */
static int inheritable(int fd)
{
    return fcntl(fd, F_DUPFD, 10);
}

void pmi_bequeath(const struct pmi *pmi, struct buffer *variables)
{
    if (!pmi)
        return;
    struct msgpack_open map = msgpack_begin_map(variables);
    put_variable(map, "PMI_FD", "", inheritable(pmi->member_end));
    put_variable(map, "PMI_RANK", "", pmi->gang.rank);
    put_variable(map, "PMI_SIZE", "", pmi->gang.size);
    pmix_door_describe(&pmi->door, &pmi->gang, map);
    /* MPICH 5 will not choose between the two by itself. */
    if (!msgpack_get(msgpack_get(pmi->cell->launch, "env"), "MPIR_CVAR_PMI_VERSION").size)
        put_variable(map, "MPIR_CVAR_PMI_VERSION", "", 1);
    put_variable(map, "FLUX_JOB_ID", "", open_mpi_job_number(&pmi->gang));
    put_variable(map, "OMPI_MCA_pmix_flux_priority", "", 0);
    if (pmi->library_fd >= 0)
        put_variable(map, "FLUX_PMI_LIBRARY_PATH", "/proc/self/fd/", inheritable(pmi->library_fd));
}

void pmi_close_bequest(struct pmi *pmi)
{
    if (pmi && pmi->member_end >= 0) {
        close(pmi->member_end);
        if (pmi->library_fd >= 0)
            close(pmi->library_fd);
        pmi->member_end = pmi->library_fd = -1;
    }
}

void pmi_destroy(struct pmi *pmi)
{
    if (!pmi)
        return;
    if (pmi->phase != IDLE)
        open_mpi_clear_up(&pmi->gang, pmi->cell);
    pmi_close_bequest(pmi);
    pmi_link_close(&pmi->member);
    pmi_link_close(&pmi->uplink);
    pmi_hub_destroy(pmi->hub);
    pmix_door_close(&pmi->door);
    if (pmi->unwanted >= 0)
        close(pmi->unwanted);
    buffer_free(&pmi->output);
    free(pmi->notice);
    free(pmi->failure);
    free(pmi);
}

#include "exec/hatch.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "exec/shim_files.h"
#include "exec/wrapper.h"
#include "net/socket.h"

enum {
    SIZE_BYTES = 4,
    STREAMS_BYTES = 3 * sizeof(int),
    REQUEST_TIMEOUT_S = 1, /* the agent sends all of it as it connects */
};

/* The size of a request, with the descriptors. */
struct parcel {
    struct msghdr message;
    struct iovec parts[2];
    char size[SIZE_BYTES];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(STREAMS_BYTES)];
};

static struct msghdr *wrap(struct parcel *parcel, struct slice request, bool has_streams)
{
    parcel->parts[0] = (struct iovec){parcel->size, SIZE_BYTES};
    parcel->parts[1] = (struct iovec){(char *)request.data, request.size};
    parcel->message = (struct msghdr){.msg_iov = parcel->parts,
                                      .msg_iovlen = 2,
                                      .msg_control = has_streams ? parcel->control : NULL,
                                      .msg_controllen = has_streams ? sizeof(parcel->control) : 0};
    return &parcel->message;
}

static int open_socket(const char *state_dir, struct member_id id, bool listening,
                       struct error *error)
{
    char *folder = text_format("%s/" SHIM_HATCHES_FOLDER, state_dir);
    char *name = shim_name(id);
    int fd = (listening ? socket_listen_local : socket_connect_local)(folder, name, error);
    free(name);
    free(folder);
    return fd;
}

int hatch_call(const char *state_dir, struct member_id id, struct slice request, const int *streams,
               struct error *error)
{
    if (request.size > HATCH_MAX_REQUEST_BYTES) {
        error_invalid(error, "the command or the input is longer than the limit of 128 KiB");
        return -1;
    }
    struct parcel parcel = {0};
    bytes_store(parcel.size, SIZE_BYTES, request.size);
    struct cmsghdr head = {
        .cmsg_len = CMSG_LEN(STREAMS_BYTES), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(parcel.control, &head, sizeof(head));
    if (streams)
        memcpy(parcel.control + CMSG_LEN(0), streams, STREAMS_BYTES);
    int fd = open_socket(state_dir, id, false, error);
    if (fd < 0 || sendmsg(fd, wrap(&parcel, request, streams), MSG_NOSIGNAL | MSG_DONTWAIT) ==
                      (ssize_t)(SIZE_BYTES + request.size))
        return fd;
    error_set(error, ERROR_UNAVAILABLE, "the member's shim did not take the call");
    close(fd);
    return -1;
}

void hatch_open(struct hatch *hatch)
{
    struct error ignored; /* the agent knocks again */
    if (hatch->listener < 0)
        hatch->listener = open_socket(hatch->cell->state_dir, hatch->cell->id, true, &ignored);
}

void hatch_close(struct hatch *hatch)
{
    if (hatch->listener < 0)
        return;
    shim_file_remove(hatch->cell->state_dir, hatch->cell->id, SHIM_HATCH);
    close(hatch->listener);
    hatch->listener = -1;
}

void hatch_prepare(const struct hatch *hatch, struct pollfd polled[HATCH_POLLED])
{
    polled[0] = (struct pollfd){hatch->listener, POLLIN};
    for (size_t i = 0; i < HATCH_MAX_VISITORS; i++) {
        const struct hatch_visitor *visitor = &hatch->visitors[i];
        polled[1 + i] = (struct pollfd){visitor->process.pid ? visitor->connection : -1, POLLRDHUP};
    }
}

/* Frees the answer, and ends the connection. */
static void send_answer(int connection, struct buffer *answer)
{
    send(connection, answer->data, answer->size, MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_free(answer);
    close(connection);
}

static void answer_visit(int connection, int64_t exit_code, const char *failure)
{
    struct buffer answer = {0};
    struct msgpack_open map = msgpack_begin_map(&answer);
    msgpack_put_int(msgpack_field(map, "exit_code"), exit_code);
    msgpack_put_text(msgpack_field(map, "failure"), failure);
    send_answer(connection, &answer);
}

static void admit(struct hatch *hatch, int connection, struct slice request, const int streams[3])
{
    struct hatch_visitor *visitor = hatch->visitors;
    while (visitor < hatch->visitors + HATCH_MAX_VISITORS && visitor->process.pid)
        visitor++;
    struct command_order order = {msgpack_get(request, "command"), streams,
                                  .term = msgpack_get_bytes(request, "term"), .is_visitor = true};
    if (visitor == hatch->visitors + HATCH_MAX_VISITORS)
        answer_visit(connection, MEMBER_EXIT_OURS,
                     "the member has reached the limit of 16 commands from `tutti exec`; end one");
    else if (!command_start(&visitor->process, hatch->cell, &order))
        answer_visit(connection, MEMBER_EXIT_OURS, strerror(errno));
    else
        visitor->connection = connection;
}

/* `streams` stay as they are unless some came. */
static bool receive(int connection, struct buffer *request, int streams[3])
{
    struct parcel parcel = {0};
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){REQUEST_TIMEOUT_S},
               sizeof(struct timeval));
    if (recvmsg(connection, wrap(&parcel, (struct slice){0}, true), MSG_CMSG_CLOEXEC) != SIZE_BYTES)
        return false;
    const struct cmsghdr *head = CMSG_FIRSTHDR(&parcel.message);
    if (head && head->cmsg_len == CMSG_LEN(STREAMS_BYTES))
        memcpy(streams, parcel.control + CMSG_LEN(0), STREAMS_BYTES);
    size_t size = bytes_load(parcel.size, SIZE_BYTES);
    if (size > HATCH_MAX_REQUEST_BYTES ||
        recv(connection, buffer_reserve(request, size), size, MSG_WAITALL) != (ssize_t)size)
        return false;
    request->size = size;
    return true;
}

static void take_call(struct hatch *hatch, bool takes_visitors)
{
    int connection = accept4(hatch->listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0)
        return;
    struct buffer request = {0};
    struct buffer answer = {0};
    int streams[3] = {-1, -1, -1};
    if (socket_peer_user(connection) != geteuid() || !receive(connection, &request, streams)) {
        close(connection);
    } else if (!msgpack_get(buffer_slice(&request), "command").size) {
        streams_feed(hatch->streams, buffer_slice(&request), &answer);
        send_answer(connection, &answer);
    } else if (takes_visitors && streams[0] >= 0) {
        admit(hatch, connection, buffer_slice(&request), streams);
    } else {
        answer_visit(connection, MEMBER_EXIT_OURS, "the member is ending");
    }
    for (int stream = 0; stream <= 2 && streams[stream] >= 0; stream++)
        close(streams[stream]);
    buffer_free(&request);
}

void hatch_serve(struct hatch *hatch, const struct pollfd polled[HATCH_POLLED], bool takes_visitors)
{
    for (size_t i = 0; i < HATCH_MAX_VISITORS; i++) {
        struct hatch_visitor *visitor = &hatch->visitors[i];
        if (!polled[1 + i].revents)
            continue;
        wrapper_hang_up(hatch->cell, visitor->process.pid);
        if (kill(-visitor->process.pid, SIGHUP) != 0) /* it has no group yet */
            kill(visitor->process.pid, SIGHUP);
        close(visitor->connection);
        visitor->connection = -1;
    }
    if (polled[0].revents)
        take_call(hatch, takes_visitors);
}

void hatch_note_reaped(struct hatch *hatch, pid_t pid, int status)
{
    for (size_t i = 0; i < HATCH_MAX_VISITORS; i++) {
        struct hatch_visitor *visitor = &hatch->visitors[i];
        if (visitor->process.pid != pid)
            continue;
        bool has_run;
        struct member_report end =
            command_finish(&visitor->process, hatch->cell->id, status, &has_run);
        if (visitor->connection >= 0)
            answer_visit(visitor->connection, end.exit_code, has_run ? NULL : end.detail);
    }
}

#include "exec/pmix_seat.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/socket.h"

enum {
    CALLER,
    INNER,
    LINK,
    RELAYED_BYTES = 16384,
    MAX_PRINTED_BYTES = PMI_MAX_LINE_BYTES / 2,
};

/* A rank, with a descriptor. */
struct parcel {
    struct msghdr message;
    struct iovec body;
    int64_t rank;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr *wrap(struct parcel *parcel)
{
    parcel->body = (struct iovec){&parcel->rank, sizeof(parcel->rank)};
    parcel->message = (struct msghdr){.msg_iov = &parcel->body,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof(parcel->control)};
    return &parcel->message;
}

static bool is_trusted(int link)
{
    uid_t user = socket_peer_user(link);
    errno = EACCES;
    return user == geteuid() || user == 0;
}

bool pmix_seat_hand_over(int link, int64_t rank, int caller)
{
    struct parcel parcel = {.rank = rank};
    struct cmsghdr head = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(parcel.control, &head, sizeof(head));
    memcpy(parcel.control + CMSG_LEN(0), &caller, sizeof(caller));
    return is_trusted(link) && sendmsg(link, wrap(&parcel), MSG_NOSIGNAL) > 0;
}

bool pmix_seat_accept(struct pmix_seat *seat, int listener)
{
    struct parcel parcel = {0};
    int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (link < 0)
        return false;
    if (!is_trusted(link) || recvmsg(link, wrap(&parcel), MSG_CMSG_CLOEXEC) <= 0 ||
        parcel.message.msg_controllen < CMSG_LEN(sizeof(int))) {
        close(link);
        return false;
    }
    *seat = (struct pmix_seat){parcel.rank, {link}, {-1, -1}};
    memcpy(&seat->ends[CALLER], parcel.control + CMSG_LEN(0), sizeof(int));
    return true;
}

bool pmix_seat_connect(struct pmix_seat *seat, int port)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    int fd = seat->ends[INNER] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
        return false;
    for (int end = CALLER; end <= INNER; end++)
        setsockopt(seat->ends[end], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return true;
}

void pmix_seat_prepare(const struct pmix_seat *seat, struct pollfd polled[PMIX_SEAT_POLLED])
{
    for (int end = CALLER; end <= INNER; end++) {
        int events =
            (seat->unsent[end].size ? 0 : POLLIN) | (seat->unsent[!end].size ? POLLOUT : 0);
        polled[end] =
            (struct pollfd){seat->has_left || !events ? -1 : seat->ends[end], (short)events};
    }
    polled[LINK] = (struct pollfd){seat->has_left ? -1 : seat->link.fd, POLLRDHUP};
}

/* False once that end has hung up. What the other can no longer take is dropped. */
static bool pass_on(struct pmix_seat *seat, int from)
{
    struct buffer *unsent = &seat->unsent[from];
    if (!unsent->size && seat->ends[from] >= 0) {
        ssize_t got = recv(seat->ends[from], buffer_reserve(unsent, RELAYED_BYTES), RELAYED_BYTES,
                           MSG_DONTWAIT);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        unsent->size = (size_t)got;
    }
    if (unsent->size) {
        ssize_t sent =
            send(seat->ends[!from], unsent->data, unsent->size, MSG_DONTWAIT | MSG_NOSIGNAL);
        buffer_consume(unsent, sent >= 0 ? (size_t)sent : errno == EAGAIN ? 0 : unsent->size);
    }
    return true;
}

static void close_end(struct pmix_seat *seat, int end)
{
    if (seat->ends[end] >= 0)
        close(seat->ends[end]);
    seat->ends[end] = -1;
}

bool pmix_seat_relay(struct pmix_seat *seat, const struct pollfd polled[PMIX_SEAT_POLLED])
{
    if (!polled[CALLER].revents && !polled[INNER].revents && !polled[LINK].revents)
        return true;
    if (!pass_on(seat, INNER)) {
        close_end(seat, INNER);
        if (seat->is_connected)
            shutdown(seat->ends[CALLER], SHUT_WR);
    }
    bool is_refused = !seat->is_connected && seat->ends[INNER] < 0;
    if (!is_refused && pass_on(seat, CALLER) && !polled[LINK].revents)
        return true;
    /* A client that is turned away goes on alone, which must not pass for success. */
    if (!is_refused)
        pmi_link_send(&seat->link, "cmd=leave");
    else
        pmi_link_send(&seat->link, "cmd=fail value=libpmix did not accept its client; install the "
                                   "version that its MPI was built with");
    close_end(seat, CALLER);
    close_end(seat, INNER);
    seat->has_left = true;
    return false;
}

/* Nothing answers these, so room is waited for. */
void pmix_seat_print(struct pmix_seat *seat, struct slice text)
{
    while (text.size) {
        struct slice line = slice_cut(&text, '\n');
        line.size = line.size < MAX_PRINTED_BYTES ? line.size : MAX_PRINTED_BYTES;
        poll(&(struct pollfd){seat->link.fd, POLLOUT}, 1, -1);
        pmi_link_send(&seat->link, "cmd=print value=%.*s", SLICE_ARGS(line));
    }
}

struct slice pmix_seat_await(struct pmix_seat *seat)
{
    struct slice line;
    while (!pmi_link_next(&seat->link, &line)) {
        poll(&(struct pollfd){seat->link.fd, POLLIN}, 1, -1);
        if (pmi_link_read(&seat->link) != PMI_INPUT_READ)
            return (struct slice){0};
    }
    return line;
}

void pmix_seat_free(struct pmix_seat *seat)
{
    for (int end = CALLER; end <= INNER; end++) {
        close_end(seat, end);
        buffer_free(&seat->unsent[end]);
    }
    pmi_link_close(&seat->link);
}

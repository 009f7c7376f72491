#include "gateway/conduit.h"

#include <assert.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

bool conduit_open(struct conduit *conduit, int fd, int epoll)
{
    *conduit = (struct conduit){.fd = fd};
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = conduit}};
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void drop_tls(struct conduit *conduit)
{
    tls_destroy(conduit->tls);
    conduit->tls = NULL;
    conduit->read_wants_room = false;
}

void conduit_close(struct conduit *conduit, int epoll, bool reset)
{
    if (conduit->tls && !reset)
        tls_finish(conduit->tls);
    drop_tls(conduit);
    if (reset)
        setsockopt(conduit->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    /* Closing is not enough: a child that another thread is spawning holds a copy until it runs
     * its program, and events for the freed conduit would keep coming meanwhile. */
    epoll_ctl(epoll, EPOLL_CTL_DEL, conduit->fd, NULL);
    close(conduit->fd);
}

void conduit_note(struct conduit *conduit, uint32_t events)
{
    conduit->hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    conduit->readable |= conduit->hung_up || (events & EPOLLIN) || conduit->read_wants_room;
    conduit->writable |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
}

static void note_tls_read(struct conduit *conduit, enum tls_status status)
{
    conduit->read_wants_room = status == TLS_WANTS_ROOM;
    conduit->readable = status == TLS_WANTS_INPUT ? conduit->hung_up : status != TLS_WANTS_ROOM;
}

static ssize_t read_tls(struct conduit *conduit, char *room, size_t size)
{
    size_t got;
    enum tls_status status = tls_read(conduit->tls, room, size, &got);
    note_tls_read(conduit, status);
    if (got)
        return (ssize_t)got;
    return status == TLS_ENDED ? CONDUIT_ENDED : status == TLS_BROKEN ? CONDUIT_BROKEN : 0;
}

ssize_t conduit_read(struct conduit *conduit, char *room, size_t size)
{
    if (!conduit->readable)
        return 0;
    if (conduit->tls)
        return read_tls(conduit, room, size);
    ssize_t got = recv(conduit->fd, room, size, 0);
    if (got > 0) {
        /* A short read empties the socket, but an end that came with the data is still to read. */
        conduit->readable = (size_t)got == size || conduit->hung_up;
        return got;
    }
    if (got == 0)
        return CONDUIT_ENDED;
    conduit->readable = false;
    return errno == EAGAIN ? 0 : CONDUIT_BROKEN;
}

size_t conduit_skip(struct slice *pieces, size_t count, size_t size)
{
    size_t left = 0;
    for (struct slice *piece = pieces; piece < pieces + count; piece++) {
        size_t part = size < piece->size ? size : piece->size;
        *piece = slice_skip(*piece, part);
        size -= part;
        left += piece->size;
    }
    return left;
}

/* As many of the first bytes as fit a record. They are copied only if they lie in several pieces.
 */
static struct slice next_record(const struct slice *pieces, size_t count,
                                char room[TLS_RECORD_BYTES])
{
    size_t size = 0;
    for (const struct slice *piece = pieces; piece < pieces + count; piece++) {
        size_t part = piece->size < TLS_RECORD_BYTES - size ? piece->size : TLS_RECORD_BYTES - size;
        if (part == TLS_RECORD_BYTES)
            return (struct slice){piece->data, part};
        if (part)
            memcpy(room + size, piece->data, part);
        size += part;
    }
    return (struct slice){room, size};
}

/* A handshake that waits for input stops being `writable`, and the event that brings the input
 * restores that, since each event tells all that a socket is ready for.
 *
 * Not inlined, so that plain writes do not pay for its stack. */
__attribute__((noinline)) static bool write_tls(struct conduit *conduit, struct slice *pieces,
                                                size_t count)
{
    char room[TLS_RECORD_BYTES];
    for (struct slice record;
         conduit->writable && (record = next_record(pieces, count, room)).size;) {
        bool may_read = !tls_is_established(conduit->tls);
        enum tls_status status = tls_write(conduit->tls, record);
        if (status == TLS_BROKEN)
            return false;
        if (may_read)
            conduit->readable = status != TLS_WANTS_INPUT || conduit->hung_up;
        conduit->writable = status == TLS_DONE;
        if (conduit->writable)
            conduit_skip(pieces, count, record.size);
    }
    return true;
}

bool conduit_write(struct conduit *conduit, struct slice *pieces, size_t count)
{
    assert(count <= CONDUIT_MAX_PIECES);
    if (conduit->tls)
        return write_tls(conduit, pieces, count);
    struct iovec vectors[CONDUIT_MAX_PIECES];
    struct msghdr message = {.msg_iov = vectors};
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].size)
            vectors[message.msg_iovlen++] = (struct iovec){(char *)pieces[i].data, pieces[i].size};
    }
    if (!conduit->writable || !message.msg_iovlen)
        return true;
    ssize_t sent = message.msg_iovlen == 1
                       ? send(conduit->fd, vectors[0].iov_base, vectors[0].iov_len, MSG_NOSIGNAL)
                       : sendmsg(conduit->fd, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        return false;
    conduit->writable = sent >= 0 && conduit_skip(pieces, count, (size_t)sent) == 0;
    return true;
}

bool conduit_finish(struct conduit *conduit)
{
    enum tls_status status = conduit->tls ? tls_finish(conduit->tls) : TLS_DONE;
    conduit->writable = status != TLS_WANTS_ROOM;
    if (!conduit->writable)
        return true;
    drop_tls(conduit);
    return status == TLS_DONE && shutdown(conduit->fd, SHUT_WR) == 0;
}

/* Some clients end TLS and then wait for us to do the same before they close the socket. */
bool conduit_is_left(struct conduit *conduit)
{
    if (conduit->hung_up || !conduit->tls || !conduit->readable)
        return conduit->hung_up;
    enum tls_status status = tls_peek(conduit->tls);
    note_tls_read(conduit, status);
    return status == TLS_ENDED || status == TLS_BROKEN;
}

bool conduit_fall_back(struct conduit *conduit)
{
    if (!conduit->tls || tls_fault(conduit->tls) != TLS_FAULT_PLAIN_HTTP)
        return false;
    drop_tls(conduit);
    return true;
}

void conduit_tune(int fd)
{
    static const struct {
        int level, name, value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        /* Else the kernel would hold megabytes for each slow reader, and hide its progress. */
        {IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 * 1024},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 30},
        {IPPROTO_TCP, TCP_KEEPINTVL, 10},
        {IPPROTO_TCP, TCP_KEEPCNT, 3},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

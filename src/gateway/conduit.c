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

void conduit_close(struct conduit *conduit, int epoll, bool reset)
{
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
    conduit->readable |= conduit->hung_up || (events & EPOLLIN);
    conduit->writable |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
}

ssize_t conduit_read(struct conduit *conduit, char *room, size_t size)
{
    if (!conduit->readable)
        return 0;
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

bool conduit_write(struct conduit *conduit, struct slice *pieces, size_t count)
{
    assert(count <= CONDUIT_MAX_PIECES);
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

#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

enum {
    LOCAL_TIMEOUT_MS = 10000,
    ABSTRACT_TIMEOUT_MS =
        100, /* it waits only if the queue is full, and a loop may be the caller */
};

static bool start_listening(int fd, const struct sockaddr *address, socklen_t size)
{
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
           fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

static bool start_connection(int fd, const struct sockaddr *address, socklen_t size, int timeout_ms)
{
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000L};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    if (connect(fd, address, size) == 0)
        return true;
    errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
    return false;
}

/* With no timeout it listens. Leaves the cause of a failure in errno. */
static int open_socket(const struct sockaddr *address, socklen_t size, int timeout_ms)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (address->sa_family != AF_UNIX) /* accepted sockets inherit it */
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (timeout_ms ? start_connection(fd, address, size, timeout_ms)
                   : start_listening(fd, address, size))
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static int open_tcp(const struct url *url, int timeout_ms, struct error *error)
{
    bool listening = !timeout_ms;
    char port[8];
    snprintf(port, sizeof(port), "%u", url->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status = getaddrinfo(url->host, port, &hints, &found);
    if (status != 0) {
        error_set(error, ERROR_FAILED, "cannot resolve %s: %s", url->host, gai_strerror(status));
        return -1;
    }
    int fd = -1;
    for (struct addrinfo *address = found; address && fd < 0; address = address->ai_next) {
        fd = open_socket(address->ai_addr, address->ai_addrlen, timeout_ms);
        if (fd < 0 && errno == EADDRINUSE)
            break;
    }
    if (fd < 0) {
        error_system(error, "cannot %s %s", listening ? "listen on" : "connect to", url->authority);
        error->code = listening ? ERROR_FAILED : ERROR_UNAVAILABLE;
    }
    freeaddrinfo(found);
    return fd;
}

int socket_listen_tcp(const struct url *address, struct error *error)
{
    return open_tcp(address, 0, error);
}

int socket_connect_tcp(const struct url *address, int timeout_ms, struct error *error)
{
    return open_tcp(address, timeout_ms, error);
}

void socket_detect_silence(int fd, int seconds, bool while_sending)
{
    int third = (seconds + 2) / 3;
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &third, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &third, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){2}, sizeof(int));
    if (while_sending)
        setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){1000 * seconds}, sizeof(int));
}

/* A socket's address holds only 107 bytes, so the folder is named through a descriptor. */
static int open_local(const char *folder, const char *name, bool listening, struct error *error)
{
    int fd = -1;
    int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd >= 0) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", folder_fd,
                 name);
        if (listening)
            unlinkat(folder_fd, name, 0);
        fd = open_socket((struct sockaddr *)&address, sizeof(address),
                         listening ? 0 : LOCAL_TIMEOUT_MS);
    }
    if (fd < 0) {
        error_system(error, "cannot %s %s/%s", listening ? "listen on" : "connect to", folder,
                     name);
        if (errno == ENOENT || errno == ECONNREFUSED)
            error->code = ERROR_UNAVAILABLE;
    }
    if (folder_fd >= 0)
        close(folder_fd);
    return fd;
}

int socket_listen_local(const char *folder, const char *name, struct error *error)
{
    return open_local(folder, name, true, error);
}

int socket_connect_local(const char *folder, const char *name, struct error *error)
{
    return open_local(folder, name, false, error);
}

static int open_abstract(const char *name, int timeout_ms)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    return open_socket((struct sockaddr *)&address, (socklen_t)size, timeout_ms);
}

int socket_listen_abstract(const char *name)
{
    return open_abstract(name, 0);
}

int socket_connect_abstract(const char *name)
{
    return open_abstract(name, ABSTRACT_TIMEOUT_MS);
}

char *socket_url(int fd, const char *scheme)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return text_format(strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s", scheme, host, port);
}

uid_t socket_peer_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.uid : (uid_t)-1;
}

bool socket_peer_is_loopback(int fd)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    char host[NI_MAXHOST] = "";
    if (getpeername(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), NULL, 0, NI_NUMERICHOST);
    return url_host_is_loopback(
        host + (slice_starts_with(slice_of(host), "::ffff:") ? strlen("::ffff:") : 0));
}

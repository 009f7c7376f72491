#include "exec/pmi_gang.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "wire/msgpack.h"

enum {
    SYN_RETRIES = 2 /* seven seconds, and then the next address has its turn */
};

bool pmi_gang_decode(struct pmi_gang *gang, struct slice launch)
{
    struct slice pmi = msgpack_get(launch, "pmi");
    *gang = (struct pmi_gang){
        .job = msgpack_get_int(launch, "job", 0),
        .rank = msgpack_get_int(launch, "rank", 0),
        .size = msgpack_get_int(pmi, "size", 0),
        .host = msgpack_get_bytes(pmi, "host"),
        .port = msgpack_get_int(pmi, "port", 0),
        .local_ranks = msgpack_get_bytes(msgpack_get(launch, "variables"), "TUTTI_LOCAL_RANKS"),
        .mapping = msgpack_get_bytes(pmi, "mapping"),
    };
    struct slice secret = msgpack_get_bytes(pmi, "secret");
    snprintf(gang->secret.text, sizeof(gang->secret.text), "%.*s", SLICE_ARGS(secret));
    return gang->size > 0 && secret.size;
}

struct slice pmi_gang_scratch(struct slice launch)
{
    struct slice folder = msgpack_get_bytes(msgpack_get(launch, "env"), "TMPDIR");
    return slice_starts_with(folder, "/") ? folder : SLICE("/tmp");
}

struct secret pmi_gang_prove(const struct pmi_gang *gang, const char *step, int64_t rank,
                             struct slice nonce)
{
    char *claim = text_format("%s %" PRId64 " %.*s", step, rank, SLICE_ARGS(nonce));
    struct secret proof = secret_derive(&gang->secret, slice_of(claim));
    free(claim);
    return proof;
}

/* Leaves the cause of a failure in errno. */
static int open_socket(const void *address, socklen_t size, bool listening)
{
    int family = ((const struct sockaddr *)address)->sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (family != AF_UNIX) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){SYN_RETRIES}, sizeof(int));
    }
    if (listening ? bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0
                  : connect(fd, address, size) == 0 || errno == EINPROGRESS)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* Nobody else can know the name in time to take it. */
int pmi_gang_open_local(const struct pmi_gang *gang, const char *purpose, bool listening)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int size = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "tutti-pmi-%.32s",
                        secret_derive(&gang->secret, slice_of(purpose)).text);
    return open_socket(&address, (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size),
                       listening);
}

int pmi_gang_listen(const struct pmi_gang *gang, struct error *error)
{
    if (!gang->host.size) {
        int fd = pmi_gang_open_local(gang, "socket", true);
        if (fd < 0)
            error_system(error, "cannot listen for the other ranks");
        return fd;
    }
    struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)gang->port)};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = both.sin6_port};
    int fd = open_socket(&both, sizeof(both), true);
    if (fd < 0 && errno != EADDRINUSE)
        fd = open_socket(&four, sizeof(four), true);
    if (fd < 0)
        error_system(error, "cannot listen for the other ranks on port %" PRId64, gang->port);
    return fd;
}

static int dial_host(const struct pmi_gang *gang, unsigned turn, struct error *error)
{
    char port[24];
    snprintf(port, sizeof(port), "%" PRId64, gang->port);
    char *host = slice_copy(gang->host);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status = getaddrinfo(host, port, &hints, &found);
    free(host);
    if (status != 0) {
        error_set(error, status == EAI_AGAIN ? ERROR_UNAVAILABLE : ERROR_FAILED,
                  "cannot resolve %s, the host of rank 0: %s", TEXT_SHOWN(gang->host),
                  gai_strerror(status));
        return -1;
    }
    unsigned count = 1;
    for (const struct addrinfo *address = found; address->ai_next; address = address->ai_next)
        count++;
    const struct addrinfo *address = found;
    for (turn %= count; turn; turn--)
        address = address->ai_next;
    int fd = open_socket(address->ai_addr, address->ai_addrlen, false);
    freeaddrinfo(found);
    return fd;
}

int pmi_gang_dial(const struct pmi_gang *gang, unsigned turn, struct error *error)
{
    error_set(error, ERROR_UNAVAILABLE, "rank 0 is not listening");
    return gang->host.size ? dial_host(gang, turn, error)
                           : pmi_gang_open_local(gang, "socket", false);
}

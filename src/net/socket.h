/* Making sockets. All are closed on exec, and all but those from the connect calls are
 * non-blocking. Each call returns a descriptor, or -1 and an error. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "wire/url.h"

int socket_listen_tcp(const struct url *address, struct error *error);
int socket_connect_tcp(const struct url *address, int timeout_ms, struct error *error);

/* Has the kernel break a TCP connection about this long after its peer's host falls silent. With
 * `while_sending` that holds too when the peer leaves data unread. */
void socket_detect_silence(int fd, int seconds, bool while_sending);

/* The socket file `name` in `folder`, whose path may be of any length. Listening replaces an old
 * file. ERROR_UNAVAILABLE means that nobody listens. */
int socket_listen_local(const char *folder, const char *name, struct error *error);
int socket_connect_local(const char *folder, const char *name, struct error *error);

/* A socket with no file, which all of a network namespace can reach. These two set errno instead.
 */
int socket_listen_abstract(const char *name);
int socket_connect_abstract(const char *name);

/* The URL of a listening TCP socket, which the caller frees. */
char *socket_url(int fd, const char *scheme);

/* The user at the other end of a local socket; (uid_t)-1 if the kernel does not say. */
uid_t socket_peer_user(int fd);

bool socket_peer_is_loopback(int fd);

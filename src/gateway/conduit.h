/* A non-blocking socket under edge-triggered epoll. It is registered once, for everything, and
 * remembers what it is ready for, so using it takes no further call to epoll_ctl and no read that
 * only finds it empty. With TLS, that readiness is the session's, which may hold input of its own.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/list.h"
#include "base/slice.h"
#include "net/tls.h"

enum {
    CONDUIT_MAX_PIECES = 4,
    CONDUIT_ENDED = -1, /* the peer will send no more */
    CONDUIT_BROKEN = -2,
};

struct conduit {
    struct list *turn; /* what an event puts in the worker's queue; NULL while pooled */
    struct tls *tls;   /* or NULL; the owner sets it just after opening, and the conduit frees it */
    int fd;
    bool readable;
    bool writable;
    bool hung_up;
    bool read_wants_room; /* TLS must send something before it can read on */
};

/* Takes the descriptor, unless it fails and sets errno. Events carry the conduit's address. */
bool conduit_open(struct conduit *conduit, int fd, int epoll);

/* With `reset`, the peer sees an error rather than an orderly end. */
void conduit_close(struct conduit *conduit, int epoll, bool reset);

void conduit_note(struct conduit *conduit, uint32_t events);

/* The number of bytes read, which is 0 if there are none yet, or CONDUIT_ENDED or _BROKEN. */
ssize_t conduit_read(struct conduit *conduit, char *room, size_t size);

/* Writes what it can, and takes that off the pieces. False if the connection is broken. If it is
 * still `writable`, all was written. Otherwise the next write must start with what is left. */
bool conduit_write(struct conduit *conduit, struct slice *pieces, size_t count);

/* Tells the peer that all has been sent, after which reads are only good for discarding. False if
 * the connection is broken. Unless it is still `writable`, call again when it is. */
bool conduit_finish(struct conduit *conduit);

/* Whether the peer has closed its side, in TCP or in TLS. It takes no input. */
bool conduit_is_left(struct conduit *conduit);

/* If a read broke because the client speaks plain HTTP to TLS, gives up TLS so that it can be told.
 */
bool conduit_fall_back(struct conduit *conduit);

/* Takes the first `size` bytes off the pieces, and returns how many are left. */
size_t conduit_skip(struct slice *pieces, size_t count, size_t size);

/* Sends at once, and notices within a minute or so when the peer's host has vanished. A listener
 * passes these settings on to the connections that it accepts. */
void conduit_tune(int fd);

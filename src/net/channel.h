/* A connected socket with buffers both ways, for the control plane.
 *
 * A channel is embedded in its owner. Handlers are called only from the loop, never from within a
 * call made here, so an owner need not expect to be re-entered. */
#pragma once

#include <uv.h>

#include "base/buffer.h"
#include "net/tls.h"

struct channel;

struct channel_handlers {
    void (*received)(struct channel *channel); /* `input` has grown; consume what is whole */
    void (*drained)(struct channel *channel);  /* a backlog of output has gone; may be NULL */
    void (*broken)(struct channel *channel);   /* hung up, failed or timed out: close it */
    void (*released)(struct channel *channel); /* after closing: free the owner */
    /* May be NULL. The peer has opened with a TLS handshake; without a session it is broken. */
    struct tls *(*secure)(struct channel *channel, int fd);
};

struct channel {
    struct buffer input;
    struct buffer output; /* append, then flush */
    size_t sent;          /* of `output` */
    struct watch *watch;  /* NULL once closed */
    struct tls *tls; /* or NULL; the owner may set it before any use, and the channel frees it */
    bool has_heard;
    bool handshake_wants_room;
    uv_timer_t timer;
    const struct channel_handlers *handlers;
};

/* Takes over the descriptor. */
void channel_open(struct channel *channel, uv_loop_t *loop, int fd,
                  const struct channel_handlers *handlers);

/* Drops unsent output. Safe to repeat. */
void channel_close(struct channel *channel);

/* A socket on its way from one owner to the next. */
struct connection {
    int fd;
    struct tls *tls;      /* or NULL */
    struct slice preface; /* bytes that have been read from it already */
};

/* Closes the channel but not its connection, whose preface lasts until the loop next turns. */
struct connection channel_release(struct channel *channel);

/* Sends what it can now and the rest when the socket has room. */
void channel_flush(struct channel *channel);

/* Counts the channel as broken after this long, unless set again. 0 means never. */
void channel_set_timeout(struct channel *channel, int64_t timeout_ms);

static inline bool channel_is_open(const struct channel *channel)
{
    return channel->watch != NULL;
}

static inline size_t channel_backlog(const struct channel *channel)
{
    return channel->output.size - channel->sent;
}

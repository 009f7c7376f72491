/* One TLS session over a non-blocking socket, for one thread. The first reads or writes carry out
 * the handshake. Between records it holds no buffers. */
#pragma once

#include "base/slice.h"
#include "net/tls_context.h"

enum {
    TLS_RECORD_BYTES = 16 * 1024,
};

enum tls_status {
    TLS_DONE,        /* after a read: more may be held, of which the socket will give no sign */
    TLS_YIELDS,      /* nothing is held, and the socket may have more, but it has had its share */
    TLS_WANTS_INPUT, /* the socket was emptied, though the peer's close may be still to read */
    TLS_WANTS_ROOM,
    TLS_ENDED,  /* the peer said that it will send no more */
    TLS_BROKEN, /* a close without that notice is this too, since anyone could have forged it */
};

enum tls_fault {
    TLS_FAULT_CONNECTION, /* it failed or closed */
    TLS_FAULT_PLAIN_HTTP, /* a client began with a request; nothing has been sent to it */
    TLS_FAULT_NO_TLS,     /* the other side speaks something else */
    TLS_FAULT_REFUSAL,    /* one side would not accept the other's certificate or protocol */
};

/* Both hold the context and borrow the socket, and give NULL if memory is short. The server's
 * certificate must be for `host`, a name or an address. */
struct tls *tls_accept(struct tls_context *context, int fd);
struct tls *tls_connect(struct tls_context *context, int fd, const char *host);

/* Takes NULL. Sends nothing. */
void tls_destroy(struct tls *tls);

/* Bytes may come with any status. TLS_ENDED and TLS_BROKEN are given again by each later call. */
enum tls_status tls_read(struct tls *tls, char *room, size_t size, size_t *got);

/* TLS_DONE if there is something to read, which it leaves. */
enum tls_status tls_peek(struct tls *tls);

/* Sends all the bytes, at least one. After TLS_WANTS_INPUT or _ROOM some may be on their way, so
 * the next write must start with the same ones, from any address. */
enum tls_status tls_write(struct tls *tls, struct slice bytes);

/* Tells the peer that all has been sent. Repeat it after TLS_WANTS_ROOM. */
enum tls_status tls_finish(struct tls *tls);

bool tls_is_established(const struct tls *tls);

/* What a client showed, or NULL; and those that it says vouch for that. The session keeps them. */
struct x509_st *tls_peer_certificate(const struct tls *tls);
struct stack_st_X509 *tls_peer_issuers(const struct tls *tls);

/* Both are for after TLS_BROKEN. The description gives the cause and, if one is known, the fix. */
enum tls_fault tls_fault(const struct tls *tls);
void tls_describe_fault(const struct tls *tls, char *room, size_t size);

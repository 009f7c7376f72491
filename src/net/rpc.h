/* One RPC connection on a loop, with calls both ways. wire/frame.h describes the protocol.
 *
 * A stream that we opened lasts until its `ended` handler runs or we cancel it. One that the peer
 * opened lasts until we reply or fail, or its `ended` handler runs. Slices last only for the
 * handler that is given them. */
#pragma once

#include <uv.h>

#include "net/channel.h"
#include "wire/frame.h"

struct rpc;
struct rpc_stream;

struct rpc_handlers {
    /* The peer's greeting, whose version suits ours. Returning false refuses the connection. */
    bool (*greeted)(void *context, struct slice hello, struct error *error);
    void (*called)(void *context, struct rpc_stream *stream, struct slice method,
                   struct slice params);
    /* The last call, after every stream has ended. */
    void (*closed)(void *context, const struct error *why);
};

/* Any of these may be NULL. */
struct rpc_stream_handlers {
    /* For the caller, who then owes rpc_grant() the item's size. */
    void (*item)(void *context, struct slice item);
    /* For the callee: the caller has granted this much. */
    void (*granted)(void *context, size_t bytes);
    /* `error` is NULL on success. The callee hears only of a cancel or a lost connection. */
    void (*ended)(void *context, struct slice result, const struct error *error);
};

enum rpc_side {
    RPC_CONNECTED = 1, /* the number of its first stream */
    RPC_ACCEPTED = 2,
};

/* Takes over the connection. Its preface is handled when more arrives, or by rpc_resume(). */
struct rpc *rpc_open(uv_loop_t *loop, struct connection connection, enum rpc_side side,
                     const struct rpc_handlers *handlers, void *context);
void rpc_resume(struct rpc *rpc);

/* Ends every stream and calls `closed`, before it returns. */
void rpc_close(struct rpc *rpc, const char *why);

/* Likewise, having told the peer why. */
void rpc_refuse(struct rpc *rpc, const struct error *why);

/* Whether anything has arrived since this was last asked. */
bool rpc_take_sign_of_life(struct rpc *rpc);

/* NULL if it has none. */
const struct tls *rpc_tls(const struct rpc *rpc);

void rpc_greet(struct rpc *rpc, const struct frame_hello *hello);

/* `handlers` may be NULL when the answer does not matter. While the connection is closing, the call
 * ends with the others. */
struct rpc_stream *rpc_call(struct rpc *rpc, const char *method, struct slice params,
                            const struct rpc_stream_handlers *handlers, void *context);
void rpc_grant(struct rpc_stream *stream, size_t bytes);
void rpc_cancel(struct rpc_stream *stream);

/* A callee that does not answer at once must listen, to learn when its stream is gone. */
void rpc_listen(struct rpc_stream *stream, const struct rpc_stream_handlers *handlers,
                void *context);
bool rpc_has_credit(const struct rpc_stream *stream);
void rpc_send(struct rpc_stream *stream, struct slice item);
void rpc_reply(struct rpc_stream *stream, struct slice result);
void rpc_fail(struct rpc_stream *stream, const struct error *error);
void rpc_fail_unknown(struct rpc_stream *stream, struct slice method);

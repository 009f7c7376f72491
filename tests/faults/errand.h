/* One command: it asks the brokers in turn, each time on a new connection, until it is answered. */
#pragma once

#include "base/list.h"
#include "net/rpc.h"
#include "wire/msgpack.h"
#include "world.h"

struct errand {
    const char *method;
    struct buffer params;
    struct msgpack_open fields; /* of the parameters */
    struct frame_hello hello;   /* by default, the broker's owner's */
    /* `answer` is the result, or else the items. Unless `may_be_denied`, a refusal breaks a
     * promise; with it, that gives an empty answer. */
    void (*answered)(void *context, struct slice answer);
    void *context;
    bool may_be_denied;

    /* The rest is private. */
    struct list link;
    size_t broker;
    struct rpc *rpc;
    struct event *timeout;
    struct buffer items;
    bool is_done;
};

void errands_begin(void);

/* The oldest that has not been answered, or NULL. */
const struct errand *errands_oldest(void);

/* It sets out after the delay, so it may be filled in until then. `answered` may be NULL. */
struct errand *errand_send(int64_t delay_us, const char *method,
                           void (*answered)(void *context, struct slice answer), void *context);

static inline void errand_put(struct errand *errand, const char *key, const char *text)
{
    msgpack_put_text(msgpack_field(errand->fields, key), text);
}

/* One call to the broker, whether it came by RPC or by HTTP.
 *
 * A handler that succeeds leaves its answer in `items` and `result`, and the call is finished for
 * it. One that cannot answer yet defers the call, and later finishes or fails it. */
#pragma once

#include "auth/principal.h"
#include "broker/state.h"

struct call;

/* The way back to the caller. */
struct call_transport {
    bool (*has_room)(const struct call *call);
    void (*send_item)(struct call *call, struct slice item);
    /* The call is freed straight after. `error` is NULL on success. */
    void (*send_end)(struct call *call, struct slice result, const struct error *error);
};

/* How a deferred call's handler hears from the transport. */
struct call_deferral {
    void (*acknowledged)(struct call *call, size_t bytes); /* items were consumed; may be NULL */
    void (*abandoned)(struct call *call);                  /* the call is about to be freed */
};

struct call {
    struct broker *broker;
    struct peer *peer; /* NULL for HTTP */
    const struct call_transport *transport;
    void *transport_state;
    struct principal principal;
    const char *method;
    const struct call_deferral *deferral; /* NULL unless it is deferred */
    void *deferral_state;
    struct buffer items; /* values, one after another */
    struct buffer result;
    /* The rest is private. */
    size_t items_sent;
    struct journal_waiter waiter;
    enum {
        CALL_OPEN,
        CALL_AWAITING_DISK,
        CALL_SENDING
    } phase;
};

/* A handler returns CALL_DEFERRED only after call_defer(), and the call may be gone by then. */
enum call_outcome {
    CALL_FAILED = false,
    CALL_ANSWERED = true,
    CALL_DEFERRED,
};

typedef enum call_outcome call_handler_fn(struct call *call, struct slice params,
                                          struct error *error);

struct call *call_create(struct broker *broker, struct peer *peer,
                         const struct call_transport *transport, void *transport_state);

void call_defer(struct call *call, const struct call_deferral *deferral, void *state);

/* Enters the call in the audit log, with what it does, as in "gpu01 until 12:00". Call it once the
 * call cannot be refused, and before the change is written. It must hold no secret. */
__attribute__((format(printf, 2, 3))) void call_describe(struct call *call, const char *format,
                                                         ...);

/* Sends the answer once all that it may reveal is on disk. Neither returns the call to its user. */
void call_finish(struct call *call);
void call_fail(struct call *call, const struct error *error);

/* For the transport: the caller has consumed this much, or has gone. */
void call_acknowledge(struct call *call, size_t bytes);
void call_abandon(struct call *call);

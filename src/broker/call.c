#include "broker/call.h"

#include "broker/audit.h"
#include "wire/msgpack.h"

struct call *call_create(struct broker *broker, struct peer *peer,
                         const struct call_transport *transport, void *transport_state)
{
    struct call *call = MEMORY_NEW(struct call);
    *call = (struct call){broker, peer, transport, transport_state};
    broker->call_count++;
    return call;
}

static void destroy(struct call *call)
{
    buffer_free(&call->items);
    buffer_free(&call->result);
    free(call);
}

void call_defer(struct call *call, const struct call_deferral *deferral, void *state)
{
    call->deferral = deferral;
    call->deferral_state = state;
}

void call_describe(struct call *call, const char *format, ...)
{
    va_list arguments;
    struct buffer subject = {0};
    va_start(arguments, format);
    buffer_vprintf(&subject, format, arguments);
    va_end(arguments);
    audit_write(call->broker, &call->principal, call->method, buffer_slice(&subject));
    buffer_free(&subject);
}

void call_fail(struct call *call, const struct error *error)
{
    call->transport->send_end(call, (struct slice){0}, error);
    destroy(call);
}

static void send_answer(struct call *call)
{
    struct slice rest = slice_skip(buffer_slice(&call->items), call->items_sent);
    for (struct slice item; call->transport->has_room(call) && msgpack_take(&rest, &item);)
        call->transport->send_item(call, item);
    call->items_sent = call->items.size - rest.size;
    if (rest.size == 0) {
        call->transport->send_end(call, buffer_slice(&call->result), NULL);
        destroy(call);
    }
}

static void on_durable(struct journal_waiter *waiter, const struct error *error)
{
    struct call *call = CONTAINER_OF(waiter, struct call, waiter);
    call->phase = CALL_SENDING;
    if (!error) {
        send_answer(call);
        return;
    }
    /* The change may have landed, so it must not seem refused. The term ends, and with it the
     * connection, after which a command asks again with the same key. */
    if (call->peer)
        return;
    struct error told = *error;
    told.code = ERROR_UNAVAILABLE; /* the state will be read again, so a caller may wait for it */
    error_prefix(&told, "this may or may not have been done, since a write to the store failed");
    call_fail(call, &told);
}

void call_finish(struct call *call)
{
    call->deferral = NULL;
    call->phase = CALL_AWAITING_DISK;
    call->waiter.done = on_durable;
    journal_await(call->broker->journal, &call->waiter);
}

void call_acknowledge(struct call *call, size_t bytes)
{
    if (call->phase == CALL_SENDING)
        send_answer(call);
    else if (call->deferral && call->deferral->acknowledged)
        call->deferral->acknowledged(call, bytes);
}

void call_abandon(struct call *call)
{
    if (call->phase == CALL_AWAITING_DISK)
        journal_forget(&call->waiter);
    if (call->deferral)
        call->deferral->abandoned(call);
    destroy(call);
}

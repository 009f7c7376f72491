#include "client/crossing.h"

#include <unistd.h>

#include "client/addresses.h"
#include "net/dialer.h"

enum {
    MOST_SILENT_TICKS = 4,
    /* A peer logs each refusal, so after so many in a row it is tried only that seldom. */
    DENIED_TICKS = 10,
};

struct crossing {
    struct crossing_options options;
    uv_loop_t *loop;
    struct addresses brokers;
    size_t turn; /* which of them is tried */
    struct dialer *dialer;
    struct rpc *rpc;
    bool is_greeted;
    bool is_ending;
    unsigned silent_ticks;
    unsigned denials;
};

static const struct url *address_of(const struct crossing *crossing)
{
    return &crossing->brokers.all.items[crossing->turn % crossing->brokers.all.count];
}

static void fail(struct crossing *crossing, const struct error *why)
{
    crossing->turn++;
    crossing->denials += why->code == ERROR_DENIED;
    if (!crossing->is_ending)
        crossing->options.failed(crossing->options.context, why);
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    struct crossing *crossing = context;
    if (!slice_is(msgpack_get_bytes(hello, "role"), "broker"))
        return error_set(error, ERROR_UNAVAILABLE, "%s is a standby",
                         address_of(crossing)->authority);
    crossing->is_greeted = true;
    crossing->denials = 0;
    crossing->options.opened(crossing->options.context);
    return true;
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    (void)context, (void)params;
    rpc_fail_unknown(stream, method);
}

static void on_closed(void *context, const struct error *why)
{
    struct crossing *crossing = context;
    crossing->rpc = NULL;
    crossing->is_greeted = false;
    fail(crossing, why);
}

static void on_dialled(void *context, int fd, const struct error *error)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    struct crossing *crossing = context;
    const struct crossing_options *options = &crossing->options;
    struct error cause;
    crossing->dialer = NULL;
    struct tls *tls = error ? NULL
                            : passport_connect(options->passport, options->peer->authority_pin, fd,
                                               address_of(crossing)->host, &cause);
    if (!tls) {
        if (fd >= 0)
            close(fd);
        fail(crossing, error ? error : &cause);
        return;
    }
    crossing->silent_ticks = 0;
    crossing->rpc =
        rpc_open(crossing->loop, (struct connection){fd, tls}, RPC_CONNECTED, &handlers, crossing);
    rpc_greet(crossing->rpc, &(struct frame_hello){CROSSING_ROLE, options->own_name});
}

/* Silence is counted in ticks, so that a broker that was itself held up blames nobody. */
void crossing_tick(struct crossing *crossing)
{
    if (crossing->rpc && rpc_take_sign_of_life(crossing->rpc))
        crossing->silent_ticks = 0;
    else
        crossing->silent_ticks++;
    if (crossing->rpc && crossing->silent_ticks >= MOST_SILENT_TICKS)
        rpc_close(crossing->rpc, "it has fallen silent");
    if (crossing->dialer && crossing->silent_ticks >= MOST_SILENT_TICKS) {
        dialer_cancel(crossing->dialer);
        crossing->dialer = NULL;
        fail(crossing, &(struct error){ERROR_UNAVAILABLE, "it does not answer"});
    }
    if (crossing->rpc || crossing->dialer || !crossing->brokers.all.count ||
        (crossing->denials >= DENIED_TICKS && crossing->silent_ticks < DENIED_TICKS))
        return;
    crossing->silent_ticks = 0;
    crossing->dialer = dialer_start(crossing->loop, address_of(crossing), on_dialled, crossing);
}

struct crossing *crossing_create(uv_loop_t *loop, const struct crossing_options *options)
{
    struct crossing *crossing = MEMORY_NEW(struct crossing);
    struct error error;
    *crossing = (struct crossing){*options, loop};
    if (!addresses_add(&crossing->brokers, slice_of(options->peer->address), &error))
        fail(crossing, &error);
    crossing_tick(crossing);
    return crossing;
}

void crossing_destroy(struct crossing *crossing)
{
    if (!crossing)
        return;
    crossing->is_ending = true;
    dialer_cancel(crossing->dialer);
    if (crossing->rpc)
        rpc_close(crossing->rpc, "the connection to the peer is being made anew");
    ARRAY_FREE(&crossing->brokers.all);
    free(crossing);
}

struct rpc *crossing_rpc(const struct crossing *crossing)
{
    return crossing->is_greeted ? crossing->rpc : NULL;
}

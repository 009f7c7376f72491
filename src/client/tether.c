#include "client/tether.h"

#include <unistd.h>

#include "base/text.h"
#include "client/client.h"
#include "net/dialer.h"
#include "net/socket.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "wire/msgpack.h"

enum {
    FIRST_RETRY_MS = 50,
    LONGEST_RETRY_MS = 1000,
    DENIED_RETRY_MS = 10000,
    SILENCE_S = 15, /* a standby says nothing, so only the kernel can tell that it has gone */
};

static bool is_spare(const struct tether *tether)
{
    return tether->broker &&
           tether->options.is_held(tether->options.context, tether, tether->broker);
}

/* Half of the delay is chance, so that a fleet does not come back all at once. */
static void retry_later(struct tether *tether, const struct error *why)
{
    if (!is_spare(tether) && !slice_is(slice_of(tether->complaint), why->message)) {
        log_warning("the %s has no connection to %s: %s", tether->options.role,
                    tether->options.badge ? tether->address.authority : "the broker", why->message);
        free(tether->complaint);
        tether->complaint = text_copy(why->message);
    }
    int64_t delay_ms = why->code == ERROR_DENIED ? DENIED_RETRY_MS : tether->retry_ms;
    ticker_once(tether->retry, delay_ms / 2 + clock_steady_us() % (delay_ms / 2));
    tether->retry_ms =
        tether->retry_ms < LONGEST_RETRY_MS / 2 ? 2 * tether->retry_ms : LONGEST_RETRY_MS;
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    struct tether *tether = context;
    free(tether->broker);
    tether->broker = msgpack_copy_text(msgpack_get(hello, "name"));
    tether->is_greeted = !is_spare(tether);
    return tether->is_greeted ||
           error_set(error, ERROR_UNAVAILABLE, "it is reached by another address already");
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct tether *tether = context;
    tether->options.called(tether->options.context, tether, stream, method, params);
}

static void on_closed(void *context, const struct error *why)
{
    struct tether *tether = context;
    tether->rpc = NULL;
    tether->is_greeted = false;
    tether->options.closed(tether->options.context, tether);
    if (tether->retry)
        retry_later(tether, why);
}

static void greet(struct tether *tether, struct connection connection)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    tether->rpc = rpc_open(tether->loop, connection, RPC_CONNECTED, &handlers, tether);
    rpc_greet(tether->rpc, &(struct frame_hello){tether->options.role, tether->options.name});
}

static void on_dialled(void *context, int fd, const struct error *error)
{
    struct tether *tether = context;
    tether->dialer = NULL;
    struct error cause = {ERROR_FAILED, "cannot begin TLS"};
    struct tls_context *shared = error ? NULL : badge_tls(tether->options.badge, &cause);
    struct tls *tls = shared ? tls_connect(shared, fd, tether->address.host) : NULL;
    if (tls) {
        socket_detect_silence(fd, SILENCE_S, true);
        greet(tether, (struct connection){fd, tls});
        return;
    }
    if (fd >= 0)
        close(fd);
    retry_later(tether, error ? error : &cause);
}

static void connect_now(void *context)
{
    struct tether *tether = context;
    struct error error;
    int fd;
    if (is_spare(tether))
        ticker_once(tether->retry, LONGEST_RETRY_MS);
    else if (tether->options.badge)
        tether->dialer = dialer_start(tether->loop, &tether->address, on_dialled, tether);
    else if ((fd = socket_connect_local(tether->options.state_dir, CLIENT_SOCKET_NAME, &error)) >=
             0)
        greet(tether, (struct connection){fd});
    else
        retry_later(tether, &error);
}

struct tether *tether_create(uv_loop_t *loop, const struct url *address,
                             const struct tether_options *options)
{
    struct tether *tether = MEMORY_NEW(struct tether);
    *tether = (struct tether){.options = *options,
                              .loop = loop,
                              .retry = ticker_create(loop, connect_now, tether),
                              .retry_ms = FIRST_RETRY_MS};
    if (address)
        tether->address = *address;
    connect_now(tether);
    return tether;
}

void tether_destroy(struct tether *tether)
{
    ticker_destroy(tether->retry);
    tether->retry = NULL;
    dialer_cancel(tether->dialer);
    if (tether->rpc)
        rpc_close(tether->rpc, "stopping");
    free(tether->complaint);
    free(tether->broker);
    free(tether);
}

void tether_note_success(struct tether *tether)
{
    tether->retry_ms = FIRST_RETRY_MS;
    free(tether->complaint);
    tether->complaint = NULL;
}

#include "errand.h"

#include "auth/secret.h"
#include "brokers.h"
#include "disk.h"
#include "net/dialer.h"
#include "network.h"

static struct {
    struct list open;
    struct secret owners_token;
} errands;

static void release(void *state)
{
    (void)state;
}

void errands_begin(void)
{
    list_init(&errands.open);
    secret_load("/token", &errands.owners_token, &(struct error){0});
    process_create(world.users, release, NULL);
}

const struct errand *errands_oldest(void)
{
    return list_is_empty(&errands.open) ? NULL
                                        : CONTAINER_OF(errands.open.next, struct errand, link);
}

static void set_out(void *context);

static void try_again(struct errand *errand)
{
    errand->broker = (errand->broker + 1) % world.broker_count;
    world_after(pick_span(20 * MS, SECOND), world.users->process, set_out, errand);
}

static void on_item(void *context, struct slice item)
{
    buffer_append_slice(&((struct errand *)context)->items, item);
}

static void finish(struct errand *errand, struct slice answer)
{
    errand->is_done = true;
    list_remove(&errand->link);
    if (errand->answered)
        errand->answered(errand->context, answer);
    buffer_free(&errand->params);
    buffer_free(&errand->items);
}

static void on_ended(void *context, struct slice result, const struct error *error)
{
    struct errand *errand = context;
    if (!error)
        finish(errand, errand->items.size || msgpack_is(result, MSGPACK_NIL)
                           ? buffer_slice(&errand->items)
                           : result);
    rpc_refuse(errand->rpc, error ? error : &(struct error){ERROR_UNAVAILABLE, "goodbye"});
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    static const struct rpc_stream_handlers handlers = {on_item, NULL, on_ended};
    struct errand *errand = context;
    if (slice_is(msgpack_get_bytes(hello, "role"), "standby"))
        return error_set(error, ERROR_UNAVAILABLE, "it is a standby");
    errand->items.size = 0;
    rpc_call(errand->rpc, errand->method, buffer_slice(&errand->params), &handlers, errand);
    return true;
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    (void)context, (void)stream, (void)params;
    world_fail("a client is called with %.*s", SLICE_ARGS(method));
}

/* A leader that cannot know that it is deposed refuses by what it knew; see docs/faults.md. */
static void on_closed(void *context, const struct error *why)
{
    struct errand *errand = context;
    errand->timeout->fire = NULL;
    if (errand->is_done)
        return;
    if (why->code == ERROR_UNAVAILABLE || network_sender().is_unaware)
        try_again(errand);
    else if (why->code == ERROR_DENIED && errand->may_be_denied)
        finish(errand, (struct slice){0});
    else
        world_fail("%s is refused: %s", errand->method, why->message);
}

static void on_timeout(void *context)
{
    rpc_close(((struct errand *)context)->rpc, "it has taken too long");
}

static void on_dialled(void *context, int fd, const struct error *error)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    struct errand *errand = context;
    struct process *process = world.users->process;
    if (error) {
        try_again(errand);
        return;
    }
    errand->rpc = rpc_open(&process->loop, (struct connection){fd, tls_connect(NULL, fd, "")},
                           RPC_CONNECTED, &handlers, errand);
    errand->timeout = world_after(pick_span(SECOND, 16 * SECOND), process, on_timeout, errand);
    rpc_greet(errand->rpc, &errand->hello);
}

static void set_out(void *context)
{
    struct errand *errand = context;
    struct url address;
    url_parse(slice_of(brokers_address(&world.brokers[errand->broker])), &address,
              &(struct error){0});
    dialer_start(&world.users->process->loop, &address, on_dialled, errand);
}

struct errand *errand_send(int64_t delay_us, const char *method,
                           void (*answered)(void *context, struct slice answer), void *context)
{
    const struct process *leader = disk_writer();
    struct errand *errand = ARENA_NEW(&world.arena, struct errand);
    *errand = (struct errand){
        method,
        .hello = {"client", .token = errands.owners_token.text},
        .answered = answered,
        .context = context,
        .broker =
            leader && chance(70) ? leader->node->number : (size_t)pick((int64_t)world.broker_count),
    };
    errand->fields = msgpack_begin_map(&errand->params);
    list_append(&errands.open, &errand->link);
    world_after(delay_us, world.users->process, set_out, errand);
    return errand;
}

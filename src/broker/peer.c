#include "broker/peer.h"

#include <unistd.h>

#include "base/text.h"
#include "broker/executors.h"
#include "broker/routes.h"
#include "net/socket.h"
#include "os/clock.h"

static bool has_room(const struct call *call)
{
    return rpc_has_credit(call->transport_state);
}

static void send_item(struct call *call, struct slice item)
{
    rpc_send(call->transport_state, item);
}

static void send_end(struct call *call, struct slice result, const struct error *error)
{
    if (error)
        rpc_fail(call->transport_state, error);
    else
        rpc_reply(call->transport_state, result);
}

static void on_granted(void *call, size_t bytes)
{
    call_acknowledge(call, bytes);
}

static void on_cancelled(void *call, struct slice result, const struct error *error)
{
    (void)result;
    (void)error;
    call_abandon(call);
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    static const struct call_transport transport = {has_room, send_item, send_end};
    static const struct rpc_stream_handlers handlers = {.granted = on_granted,
                                                        .ended = on_cancelled};
    struct peer *peer = context;
    const struct route *route = route_next(NULL);
    while (route && !slice_is(method, route->method))
        route = route_next(route);
    if (!route) {
        rpc_fail_unknown(stream, method);
        return;
    }
    struct call *call = call_create(peer->broker, peer, &transport, stream);
    rpc_listen(stream, &handlers, call);
    route_serve(route, call, peer->principal, params);
}

static bool authenticate(struct peer *peer, struct slice hello, struct error *error)
{
    if (peer->local)
        return principal_of_local_user(peer->user, geteuid(), &peer->principal, error);
    if (!secret_matches(&peer->broker->token, slice_trim(msgpack_get_bytes(hello, "token"))))
        return error_set(
            error, ERROR_DENIED,
            "the token is wrong; it is in the file `token` in the broker's state folder");
    peer->principal = principal_of_token(geteuid(), peer->broker->options.root_token);
    return true;
}

static bool take_role(struct peer *peer, struct slice hello, struct error *error)
{
    struct slice role = msgpack_get_bytes(hello, "role");
    struct slice name = msgpack_get_bytes(hello, "name");
    peer->role = slice_is(role, "agent")     ? PEER_AGENT
                 : slice_is(role, "gateway") ? PEER_GATEWAY
                                             : PEER_CLIENT;
    if (peer->role != PEER_CLIENT && !principal_check(peer->principal, PERMISSION_SERVE, error))
        return false;
    if (peer->role != PEER_AGENT)
        return true;
    if (name.size == 0 || name.size > 255 || !text_is_utf8(name) || slice_holds(name, '\0'))
        return error_invalid(error, "an agent must name its host");
    peer->machine = fleet_add(&peer->broker->scheduler.fleet, name, clock_wall_ms());
    return true;
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    struct peer *peer = context;
    if (!authenticate(peer, hello, error))
        return false;
    if (!peer->broker->available) {
        *error = peer->broker->fault;
        return false;
    }
    if (!take_role(peer, hello, error))
        return false;
    rpc_greet(peer->rpc,
              &(struct frame_hello){"broker", .epoch = journal_epoch(peer->broker->journal)});
    return true;
}

static void on_closed(void *context, const struct error *why)
{
    (void)why;
    struct peer *peer = context;
    list_remove(&peer->link);
    executors_leave(peer);
    ARRAY_FREE(&peer->instance_marks);
    free(peer);
}

static struct peer *add_peer(struct broker *broker, int fd, struct slice preface)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    struct peer *peer = MEMORY_NEW(struct peer);
    peer->broker = broker;
    peer->rpc = rpc_open(broker->loop, fd, RPC_ACCEPTED, preface, &handlers, peer);
    list_append(&broker->peers, &peer->link);
    return peer;
}

void peer_accept_local(void *broker, int fd)
{
    struct peer *peer = add_peer(broker, fd, (struct slice){0});
    peer->local = true;
    peer->user = socket_peer_user(fd);
}

void peer_accept_remote(void *broker, int fd, struct slice preface)
{
    rpc_resume(add_peer(broker, fd, preface)->rpc);
}

void peer_close_all(struct broker *broker, const char *why)
{
    LIST_EACH (struct peer, peer, &broker->peers, link)
        rpc_close(peer->rpc, why);
}

struct rpc *peer_of_agent(const struct broker *broker, const struct machine *machine)
{
    struct peer *peer = map_get(&broker->agents, slice_of(machine->name));
    return peer ? peer->rpc : NULL;
}

#include "broker/peer.h"

#include <stdio.h>

#include "base/text.h"
#include "broker/admission.h"
#include "broker/border.h"
#include "broker/bundles.h"
#include "broker/enrolments.h"
#include "broker/entities.h"
#include "broker/executors.h"
#include "broker/routes.h"
#include "broker/term.h"
#include "client/crossing.h"
#include "client/uplink.h"
#include "config/bundle.h"
#include "net/socket.h"
#include "os/clock.h"
#include "os/log.h"

enum {
    MOST_SILENT_PATROLS = 5, /* an agent or a gateway speaks each second */
    SILENCE_S = 60,          /* for the rest, which may have nothing to say */
};

const char *const peer_role_names[] = {"client", "agent", "gateway"};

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
    struct error error;
    if (!term_check_lease(peer->broker, &error)) {
        rpc_refuse(peer->rpc, &error); /* an agent repeats its reports only as it connects */
        return;
    }
    const struct route *route = route_next(NULL);
    while (route && !slice_is(method, route->method))
        route = route_next(route);
    if (!route) {
        rpc_fail_unknown(stream, method);
        return;
    }
    struct call *call = call_create(peer->broker, peer, &transport, stream);
    rpc_listen(stream, &handlers, call);
    route_serve(route, call, &peer->principal, params);
}

static bool is_server(const struct peer *peer)
{
    return peer->role != PEER_CLIENT && !peer->is_joining;
}

static bool admit_server(struct peer *peer, struct error *error)
{
    if (!peer->local && !enrolments_admit(peer, error))
        return false;
    peer->principal = principal_create(
        peer->name, peer->role == PEER_AGENT ? PERMISSION_HOST : PERMISSION_GATEWAY,
        peer->local ? "socket" : "certificate");
    if (peer->role == PEER_AGENT)
        peer->machine =
            fleet_add(&peer->broker->scheduler.fleet, slice_of(peer->name), clock_wall_ms());
    return true;
}

/* One that has not been admitted learns only where the brokers are. */
static void tell(struct peer *peer)
{
    struct broker *broker = peer->broker;
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_string(msgpack_field(map, "brokers"), buffer_slice(&broker->brokers));
    if (peer->principal.permissions)
        msgpack_put_int(msgpack_field(map, "epoch"), journal_epoch(broker->journal));
    if (peer->enrolment)
        msgpack_put_int(msgpack_field(map, "config"),
                        bundle_digest(bundles_get(
                            broker, peer->role == PEER_AGENT ? CONFIG_AGENT : CONFIG_GATEWAY)));
    rpc_call(peer->rpc, UPLINK_LEAD_METHOD, buffer_slice(&params), NULL, NULL);
    buffer_free(&params);
}

void peer_lead_all(struct broker *broker)
{
    LIST_EACH (struct peer, peer, &broker->peers, link) {
        struct error error;
        if (!is_server(peer))
            continue;
        if (!broker->available || peer->principal.permissions || admit_server(peer, &error))
            tell(peer);
        else
            rpc_refuse(peer->rpc, &error);
    }
}

static bool identify_server(struct peer *peer, struct slice hello, struct error *error)
{
    struct slice name = msgpack_get_bytes(hello, "name");
    peer->name = slice_copy(name);
    snprintf(peer->release, sizeof(peer->release), "%.*s",
             SLICE_ARGS(msgpack_get_bytes(hello, "release")));
    if (peer->local)
        return (admission_is_owner(peer->user) ||
                error_set(error, ERROR_DENIED, "an agent or a gateway must join")) &&
               ((name.size && name.size < PRINCIPAL_NAME_BYTES && text_is_utf8(name) &&
                 !slice_holds(name, '\0')) ||
                error_invalid(error, "an agent or a gateway must name its host"));
    return authority_check_host(name, error) &&
           (peer->is_joining || authority_check(peer->broker->authority, rpc_tls(peer->rpc),
                                                peer->name, &peer->proof, error));
}

/* It lets nobody in, so it need not know who asks the way. */
static void greet_as_standby(struct peer *peer)
{
    const struct broker *broker = peer->broker;
    char *pass = peer->local && !is_server(peer) ? admission_write_pass(broker, peer->user) : NULL;
    rpc_greet(peer->rpc,
              &(struct frame_hello){"standby", broker->options.address, pass, broker->leader});
    free(pass);
    if (is_server(peer))
        tell(peer);
}

static bool admit_client(struct peer *peer, struct slice hello, struct error *error)
{
    const struct broker *broker = peer->broker;
    if (broker->available && slice_is(msgpack_get_bytes(hello, "role"), CROSSING_ROLE))
        return border_admit(peer, hello, error);
    if (!(peer->local ? admission_of_local_user(broker, peer->user, &peer->principal, error)
                      : admission_of_bearer(broker, msgpack_get_bytes(hello, "token"),
                                            &peer->principal, error)))
        return false;
    if (!broker->available)
        *error = broker->fault;
    return broker->available;
}

static bool welcome(struct peer *peer, struct slice hello, struct error *error)
{
    const struct broker *broker = peer->broker;
    if (!term_check_lease(broker, error) ||
        (peer->is_exposed && !admission_allows_plain(broker, error)))
        return false;
    if (peer->role != PEER_CLIENT && !identify_server(peer, hello, error))
        return false;
    if (!broker->is_leader || (is_server(peer) && !broker->available)) {
        greet_as_standby(peer);
        return true;
    }
    if (!is_server(peer) && !admit_client(peer, hello, error))
        return false;
    /* A server that has come by two addresses learns that from this, though it is then refused. */
    rpc_greet(peer->rpc, &(struct frame_hello){"broker", broker->options.address});
    if (is_server(peer) && admit_server(peer, error))
        tell(peer);
    return peer->principal.permissions != 0;
}

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    struct peer *peer = context;
    for (enum peer_role role = PEER_AGENT; role <= PEER_GATEWAY; role++) {
        if (slice_is(msgpack_get_bytes(hello, "role"), peer_role_names[role]))
            peer->role = role;
    }
    peer->is_joining = !peer->local && msgpack_get_bytes(hello, "token").size;
    if (welcome(peer, hello, error))
        return true;
    if (error->code == ERROR_DENIED && !peer->local)
        log_warning("refused a connection: %s", error->message);
    return false;
}

static void on_closed(void *context, const struct error *why)
{
    (void)why;
    struct peer *peer = context;
    list_remove(&peer->link);
    enrolments_release(peer);
    executors_leave(peer);
    entities_release(peer);
    free(peer->name);
    free(peer);
}

static struct peer *add_peer(struct broker *broker, struct connection connection)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    struct peer *peer = MEMORY_NEW(struct peer);
    peer->broker = broker;
    peer->rpc = rpc_open(broker->loop, connection, RPC_ACCEPTED, &handlers, peer);
    list_append(&broker->peers, &peer->link);
    return peer;
}

void peer_accept_local(void *broker, int fd)
{
    struct peer *peer = add_peer(broker, (struct connection){fd});
    peer->local = true;
    peer->user = socket_peer_user(fd);
}

void peer_accept_remote(void *broker, struct connection connection)
{
    struct peer *peer = add_peer(broker, connection);
    peer->is_exposed = !connection.tls && !socket_peer_is_loopback(connection.fd);
    socket_detect_silence(connection.fd, SILENCE_S, false);
    rpc_resume(peer->rpc);
}

/* Silence is counted in patrols, so that a broker that was itself held up blames nobody. */
void peer_patrol(struct broker *broker)
{
    LIST_EACH (struct peer, peer, &broker->peers, link) {
        struct error error;
        if (peer->enrolment)
            peer->silent_patrols = rpc_take_sign_of_life(peer->rpc) ? 0 : peer->silent_patrols + 1;
        if (peer->silent_patrols >= MOST_SILENT_PATROLS) {
            log_warning("the %s of %s has fallen silent", peer_role_names[peer->role], peer->name);
            rpc_close(peer->rpc, "its host has fallen silent");
        } else if (!admission_holds(&peer->principal, &error)) {
            rpc_refuse(peer->rpc, &error);
        }
    }
}

void peer_close_all(struct broker *broker, const struct error *why)
{
    LIST_EACH (struct peer, peer, &broker->peers, link)
        rpc_refuse(peer->rpc, why);
}

struct rpc *peer_of_agent(const struct broker *broker, const struct machine *machine)
{
    struct peer *peer = map_get(&broker->agents, slice_of(machine->name));
    return peer ? peer->rpc : NULL;
}

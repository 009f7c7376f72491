/* Carries messages between connections and the service's ports. A fault on one closes only it. */
#include <unistd.h>

#include "auth/ticket.h"
#include "base/units.h"
#include "dispatcher/state.h"
#include "net/socket.h"
#include "os/clock.h"

enum {
    GREETING_MS = 10000,
    PARTING_MS = 10000, /* for its last words to be read */
    SILENCE_S = 15,
    FULL_BYTES = 1 << 20,
};

struct door {
    struct channel channel;
    struct port port;
    struct list link;
    struct dispatcher *dispatcher;
    bool needs_tls;
    bool is_greeted;
    bool is_admitted; /* the service has its port */
};

static struct door *door_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct door, channel);
}

static void hang_up(struct door *door)
{
    list_remove(&door->link);
    if (door->is_admitted)
        list_remove(&door->port.link);
    channel_close(&door->channel);
}

static void refuse(struct door *door, const struct error *why)
{
    if (door->is_admitted) {
        service_lose(door->dispatcher->service, &door->port, why);
        return;
    }
    frame_write_fail(&door->channel.output, 0, why);
    channel_flush(&door->channel);
    hang_up(door);
}

/* An instance goes by JOB.ATTEMPT. */
static bool admit(struct door *door, struct slice hello, struct slice user, struct error *error)
{
    struct service *service = door->dispatcher->service;
    struct slice name = msgpack_get_bytes(hello, "name");
    bool is_instance = slice_is(msgpack_get_bytes(hello, "role"), "instance");
    int64_t job = 0, attempt = 0;
    if (is_instance && !(units_parse_integer(slice_cut(&name, '.'), 1, INT64_MAX, &job, error) &&
                         units_parse_integer(name, 1, INT64_MAX, &attempt, error)))
        return error_prefix(error, "TUTTI_JOB and TUTTI_ATTEMPT");
    frame_write_hello(&door->channel.output, &(struct frame_hello){"dispatcher"});
    channel_flush(&door->channel);
    door->is_admitted = true;
    if (is_instance) {
        service_admit_instance(service, &door->port, job, attempt);
    } else {
        char *account = slice_copy(user);
        service_admit_client(service, &door->port, account);
        free(account);
    }
    return true;
}

/* The broker's connection is handed over with its greeting still unread. */
static bool take_greeting(struct door *door, const struct frame *frame, struct error *error)
{
    struct dispatcher *dispatcher = door->dispatcher;
    struct slice role = msgpack_get_bytes(frame->payload, "role"), user;
    if (!frame_check_hello(frame, error))
        return false;
    channel_set_timeout(&door->channel, 0);
    door->is_greeted = true;
    if (door->is_admitted) /* it was we who called */
        return true;
    if (door->needs_tls && !door->channel.tls)
        return error_set(error, ERROR_DENIED, "a dispatcher's port needs TLS");
    if (!ticket_check(&dispatcher->key, role, msgpack_get_bytes(frame->payload, "token"),
                      clock_wall_ms(), &user, error))
        return false;
    if (!slice_is(role, "broker"))
        return admit(door, frame->payload, user, error);
    list_remove(&door->link);
    liaison_accept(dispatcher, channel_release(&door->channel));
    return true;
}

static bool take_frame(struct door *door, const struct frame *frame, struct error *error)
{
    struct slice method, params;
    if (!door->is_greeted)
        return take_greeting(door, frame, error);
    if (frame->type == FRAME_FAIL)
        return frame_read_fail(frame->payload, error);
    if (frame->type != FRAME_CALL || !frame_read_call(frame->payload, &method, &params))
        return error_invalid(error, "sent a frame that is no message");
    service_hear(door->dispatcher->service, &door->port, method, params);
    return true;
}

static void on_received(struct channel *channel)
{
    struct door *door = door_of(channel);
    struct slice rest = buffer_slice(&channel->input);
    service_advance(door->dispatcher->service, clock_steady_us());
    while (channel_is_open(channel) && !door->port.is_closed) {
        struct frame frame;
        struct error error;
        enum frame_status status = frame_read(
            &rest, door->is_greeted ? FRAME_MAX_PAYLOAD_BYTES : FRAME_MAX_HELLO_BYTES, &frame);
        if (status == FRAME_PARTIAL)
            break;
        if (status == FRAME_BAD)
            error_invalid(&error, "sent a frame that is malformed, or passes the limit of 8 MiB");
        if (status == FRAME_BAD || !take_frame(door, &frame, &error))
            refuse(door, &error);
    }
    if (channel_is_open(channel))
        buffer_consume(&channel->input,
                       channel->input.size - (door->port.is_closed ? 0 : rest.size));
}

static void on_drained(struct channel *channel)
{
    if (door_of(channel)->port.is_closed)
        hang_up(door_of(channel));
}

static void on_broken(struct channel *channel)
{
    struct door *door = door_of(channel);
    service_advance(door->dispatcher->service, clock_steady_us());
    if (door->is_admitted)
        service_lose(door->dispatcher->service, &door->port, NULL);
    hang_up(door);
}

static void on_released(struct channel *channel)
{
    free(door_of(channel));
}

static struct tls *secure(struct channel *channel, int fd)
{
    return authority_accept(door_of(channel)->dispatcher->authority, fd);
}

static struct door *add_door(struct dispatcher *dispatcher, int fd)
{
    static const struct channel_handlers handlers = {on_received, on_drained, on_broken,
                                                     on_released, secure};
    struct door *door = MEMORY_NEW(struct door);
    door->dispatcher = dispatcher;
    door->port.out = &door->channel.output;
    list_append(&dispatcher->doors, &door->link);
    channel_open(&door->channel, &dispatcher->loop, fd, &handlers);
    channel_set_timeout(&door->channel, GREETING_MS);
    return door;
}

void doors_accept_tcp(void *dispatcher, int fd)
{
    socket_detect_silence(fd, SILENCE_S, false); /* a client may leave its results unread */
    add_door(dispatcher, fd)->needs_tls = true;
}

void doors_accept_local(void *dispatcher, int fd)
{
    add_door(dispatcher, fd);
}

void doors_open_branch(struct dispatcher *dispatcher, int64_t branch, struct connection connection,
                       const char *ticket)
{
    struct door *door = add_door(dispatcher, connection.fd);
    door->channel.tls = connection.tls;
    door->channel.has_heard = door->is_admitted = true;
    frame_write_hello(&door->channel.output, &(struct frame_hello){"client", NULL, ticket});
    service_admit_branch(dispatcher->service, branch, &door->port, NULL);
}

bool doors_flush(struct dispatcher *dispatcher)
{
    bool has_made_room = false;
    for (struct port *port; (port = service_take_port(dispatcher->service));) {
        struct door *door = CONTAINER_OF(port, struct door, port);
        bool was_full = port->out->size >= FULL_BYTES;
        channel_flush(&door->channel);
        has_made_room |= was_full && port->out->size < FULL_BYTES;
        if (port->is_closed && !channel_backlog(&door->channel))
            hang_up(door);
        else if (port->is_closed)
            channel_set_timeout(&door->channel, PARTING_MS);
    }
    return has_made_room;
}

/* Clients are told nothing, so that those of recoverable sessions look for the next dispatcher. */
void doors_close_all(struct dispatcher *dispatcher)
{
    while (!list_is_empty(&dispatcher->doors))
        on_broken(&CONTAINER_OF(dispatcher->doors.next, struct door, link)->channel);
}

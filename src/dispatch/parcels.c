/* Results on their way to a client. A recoverable session's are delivered only once they are saved,
 * so each has the same position for any client and any dispatcher, and are kept until acknowledged.
 */
#include "dispatch/model.h"

enum {
    PARCEL_BYTES = 256 << 10,
};

static void charge(struct service *service, struct session *session, int64_t bytes)
{
    session->result_bytes += bytes;
    pressure_charge(service, session, bytes);
}

struct parcel *parcels_begin(struct session *session, int64_t position)
{
    struct parcel *parcel = MEMORY_NEW(struct parcel);
    parcel->position = position;
    list_append(&session->parcels, &parcel->link);
    return parcel;
}

void parcels_add(struct service *service, struct session *session, const struct task_result *result)
{
    struct parcel *parcel = CONTAINER_OF(session->parcels.previous, struct parcel, link);
    if (list_is_empty(&session->parcels) || parcel->is_sealed ||
        parcel->results.size >= PARCEL_BYTES)
        parcel = parcels_begin(session, session->now.results);
    tasks_put_result(&parcel->results, result);
    parcel->count++;
    session->now.results++;
    session->failed += result->outcome == TASK_FAILED;
    session->is_changed = true;
    charge(service, session, TASKS_RESULT_HEADER_BYTES + (int64_t)result->bytes.size);
}

void parcels_collect(struct service *service, struct session *session, int64_t position)
{
    if (position <= session->collected)
        return;
    session->collected = position;
    session->is_changed = true;
    LIST_EACH (struct parcel, parcel, &session->parcels, link) {
        if (parcel->position + parcel->count > position)
            break;
        if (parcel->is_sealed)
            checkpoint_doom(service, session, "results", parcel->position);
        charge(service, session, -(int64_t)parcel->results.size);
        list_remove(&parcel->link);
        buffer_free(&parcel->results);
        free(parcel);
    }
    offer_anew(service, session); /* it may have been held back */
}

/* The first may begin before the client's position, and the client then skips what it has. */
void parcels_deliver(struct service *service, struct session *session)
{
    struct port *port = session->port;
    if (session->told.results == session->saved.results)
        return;
    LIST_EACH (struct parcel, parcel, &session->parcels, link) {
        int64_t end = parcel->position + parcel->count;
        if (end > session->saved.results || port->out->size >= PORT_BACKLOG_BYTES)
            break;
        if (end <= session->told.results)
            continue;
        struct frame_message message = ports_begin(service, port, "results");
        msgpack_put_int(msgpack_field(message.map, "position"), parcel->position);
        msgpack_put_binary(msgpack_field(message.map, "results"), buffer_slice(&parcel->results));
        frame_end_message(message);
        session->told.results = end;
    }
    if (!session->is_recoverable)
        parcels_collect(service, session, session->told.results);
}

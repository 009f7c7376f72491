/* The memory boundaries, over what the dispatcher holds for its sessions. */
#include "dispatch/model.h"

static struct boundary_memory memory_of(const struct service *service)
{
    int64_t total = service->limits.memory_bytes;
    return (struct boundary_memory){total, service->bytes < total ? total - service->bytes : 0};
}

void pressure_charge(struct service *service, struct session *session, int64_t bytes)
{
    session->bytes += bytes;
    service->bytes += bytes;
    service->journal_bytes += session->is_recoverable ? bytes : 0;
}

/* Whether a session that holds this much of something may have no more of it for now. */
bool pressure_holds_back(const struct service *service, const struct session *session,
                         int64_t bytes)
{
    return bytes > SESSION_RESERVED_BYTES &&
           (service->boundary >= BOUNDARY_CRITICAL ||
            (session->is_recoverable && service->is_journal_full));
}

/* Clients are held back well before this, so it takes outputs or children that swell. While the
 * largest is one that has been stopped already, no other is. */
static void stop_largest(struct service *service)
{
    int64_t promised = 0;
    struct session *largest = NULL;
    LIST_EACH (struct session, session, &service->sessions, link) {
        promised += session->bytes > SESSION_RESERVED_BYTES || session->now.has_ended
                        ? session->bytes
                        : SESSION_RESERVED_BYTES;
        largest = !largest || session->bytes > largest->bytes ? session : largest;
    }
    if (promised > service->limits.memory_bytes && largest &&
        largest->bytes > SESSION_RESERVED_BYTES)
        sessions_end(
            service, largest,
            &(struct error){ERROR_FAILED,
                            "the session was stopped, since it held the most when its "
                            "dispatcher ran out of memory; receive results sooner, or have "
                            "broker.dispatchers.memory raised"});
}

void pressure_review(struct service *service)
{
    enum boundary before = service->boundary;
    service->boundary = boundary_of(&service->limits.boundaries, memory_of(service), before);
    bool is_journal_full = service->journal_bytes > service->limits.journal_bytes;
    if (service->boundary != before || is_journal_full != service->is_journal_full)
        offer_anew(service, NULL);
    service->is_journal_full = is_journal_full;
    if (service->boundary == BOUNDARY_HALT)
        stop_largest(service);
}

enum boundary service_boundary(const struct service *service)
{
    return service->boundary;
}

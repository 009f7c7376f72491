/* Writing to connections. */
#include "dispatch/model.h"

static void note(struct service *service, struct port *port)
{
    if (list_is_empty(&port->link))
        list_append(&service->ports, &port->link);
}

struct frame_message ports_begin(struct service *service, struct port *port, const char *method)
{
    note(service, port);
    return frame_begin_message(port->out, method);
}

void ports_say(struct service *service, struct port *port, const char *method)
{
    frame_end_message(ports_begin(service, port, method));
}

/* The caller clears its own pointer to the port. */
void ports_close(struct service *service, struct port *port, const struct error *why)
{
    if (why)
        frame_write_fail(port->out, 0, why);
    free(port->user);
    port->user = NULL;
    port->session = NULL;
    port->instance = NULL;
    port->branch = NULL;
    port->is_closed = true;
    note(service, port);
}

struct port *service_take_port(struct service *service)
{
    struct list *node = list_pop(&service->ports);
    return node ? CONTAINER_OF(node, struct port, link) : NULL;
}

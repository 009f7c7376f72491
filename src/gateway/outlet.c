#include "gateway/outlet.h"

void outlet_send(struct outlet *outlet, struct slice *pieces, size_t count)
{
    if (!outlet->unsent.size)
        outlet->broken |= !conduit_write(&outlet->conduit, pieces, count);
    for (size_t i = 0; i < count && !outlet->broken; i++)
        buffer_append_slice(&outlet->unsent, pieces[i]);
}

bool outlet_flush(struct outlet *outlet)
{
    if (!outlet->unsent.size)
        return false;
    struct slice rest = buffer_slice(&outlet->unsent);
    outlet->broken |= !conduit_write(&outlet->conduit, &rest, 1);
    size_t sent = outlet->unsent.size - rest.size;
    buffer_consume(&outlet->unsent, sent);
    if (!outlet->unsent.size)
        buffer_free(&outlet->unsent);
    return sent > 0;
}

void outlet_end_head(const struct outlet *outlet, struct buffer *head)
{
    if (!outlet->keep_alive)
        buffer_append_text(head, "connection: close\r\n");
    else if (outlet->is_old)
        buffer_append_text(head, "connection: keep-alive\r\n");
    buffer_append_text(head, "\r\n");
}

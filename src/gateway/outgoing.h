/* A request as one instance is sent it: a new head, and the client's body with as few changes as
 * will do. The body is sent from where it was read, unless it is to change in several places. */
#pragma once

#include "gateway/conduit.h"
#include "gateway/dispatch.h"
#include "route/handshake.h"

/*     text:  | head | middle |
 *     sent:    head, the client's body up to `cut_at`, middle, the body after `cut_size` more */
struct outgoing {
    size_t head_size;
    size_t cut_at;
    size_t cut_size;
    bool adds_usage; /* it asks for a stream's usage, which the client did not */
};

/* Returns the text, which is the desk's. `terms` is NULL unless the request is split. */
struct slice outgoing_write(struct outgoing *outgoing, const struct dispatch *dispatch,
                            const struct http_head *head, const struct route_call *call,
                            const struct route_member *member, const struct handshake_terms *terms);

void outgoing_pieces(const struct outgoing *outgoing, struct slice text, struct slice body,
                     struct slice pieces[CONDUIT_MAX_PIECES]);

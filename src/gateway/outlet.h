/* The way back to a client. Bytes are written at once; only what the socket will not take is kept,
 * and nothing more is read on that client's behalf until it is gone. */
#pragma once

#include "base/buffer.h"
#include "gateway/conduit.h"

struct outlet {
    struct conduit conduit;
    struct buffer unsent;
    bool broken;

    /* Of the current request. */
    int status; /* 0 until a reply has begun */
    bool keep_alive;
    bool is_old;          /* HTTP/1.0 */
    bool omits_body;      /* HEAD */
    bool ends_by_closing; /* such a reply is under way, so only a reset can show that it was cut */
};

/* Changes the pieces. */
void outlet_send(struct outlet *outlet, struct slice *pieces, size_t count);

/* Whether any of `unsent` went. */
bool outlet_flush(struct outlet *outlet);

/* Appends the Connection header, if one is needed, and the blank line. */
void outlet_end_head(const struct outlet *outlet, struct buffer *head);

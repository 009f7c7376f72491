/* What changes as messages cross the gateway: their heads, and the framing of a reply's body. */
#pragma once

#include "gateway/outlet.h"
#include "wire/http.h"
#include "wire/url.h"

enum {
    RELAY_PIECES = 3,
};

enum relay_mode {
    RELAY_COPY,
    RELAY_UNCHUNK, /* for an HTTP/1.0 client */
    RELAY_CHUNK,   /* so that a reply that ends by closing does not close the client's connection */
};

struct relay {
    struct http_body body;
    enum relay_mode mode;
};

/* Appends the head that an instance is sent. With `hides_key` it has no credentials. */
void relay_request_head(struct buffer *out, const struct http_head *head, const struct url *url,
                        size_t body_size, bool hides_key);

/* Appends the head that the client is sent, and settles how that reply will end. */
void relay_start(struct relay *relay, struct buffer *out, const struct http_head *head,
                 const char *instance, struct outlet *outlet);

/* Takes the body's bytes off *input. The pieces are what the client is to be sent: all of `out`,
 * which may grow, and then parts of the input. They hold nothing from a fault onwards. */
enum http_progress relay_body(struct relay *relay, struct slice *input, struct buffer *out,
                              struct slice pieces[RELAY_PIECES]);

/* What the client is sent when the instance ends a whole reply by closing. */
struct slice relay_ending(const struct relay *relay);

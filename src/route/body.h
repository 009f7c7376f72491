/* What routing needs from a request's body, as slices of it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* In the order in which engines lay them out in a prompt. */
enum route_part {
    ROUTE_PART_TOOLS,
    ROUTE_PART_SYSTEM,
    ROUTE_PART_TALK,
    ROUTE_PART_COUNT,
};

/* Values are as written, so JSON strings have their quotes. What is absent is empty. */
struct route_body {
    struct slice model;
    struct slice salt;
    struct slice parts[ROUTE_PART_COUNT];
    struct slice previous_response;
    struct slice stream_options; /* which may be null */
    bool streams;
    bool is_form; /* multipart, rather than JSON */
};

/* Checks that the body is a JSON object or a form, with exactly one `model`. */
bool route_body_read(struct slice bytes, struct slice content_type, struct route_body *body,
                     struct error *error);

/* The model's name, which may be put in `space`. */
struct slice route_body_model(const struct route_body *body, struct buffer *space);

/* The id in a piece of a reply to /v1/responses, as `previous_response` would have it. Or empty. */
struct slice route_body_find_response_id(struct slice reply);

/* Appends a name as it would be written in place of `model`. */
void route_body_write_model(const struct route_body *body, const char *name, struct buffer *out);

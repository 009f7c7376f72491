/* A client's bytes on their way to being a request. They are read once, into the buffer from which
 * they are sent on; a chunked body is decoded in place.
 *
 *     bytes:  | earlier requests | head | body | spent framing | pipelined requests |
 *                                ^ start                       ^ start + taken
 *
 * An idle connection holds no buffer. Zeroed, an intake is empty. */
#pragma once

#include "gateway/conduit.h"
#include "gateway/desk.h"
#include "wire/http.h"

struct intake {
    struct buffer bytes;
    size_t charged; /* to the hub's budget */
    size_t start;
    size_t scanned;
    size_t head_size; /* 0 until the head is whole */
    size_t body_size;
    size_t taken;
    size_t most; /* that the head and body can come to */
    struct http_body body;
};

enum intake_result {
    INTAKE_NOTHING,
    INTAKE_MORE,
    INTAKE_ENDED,
    INTAKE_OVER_BUDGET,
};

void intake_free(struct intake *intake, struct desk *desk);

/* Reads once. It may move the bytes. */
enum intake_result intake_read(struct intake *intake, struct desk *desk, struct conduit *conduit);

/* May be repeated once it is done, to find the head again after the bytes have moved. */
enum http_progress intake_parse_head(struct intake *intake, struct http_head *head);

void intake_start_body(struct intake *intake, const struct http_head *head, size_t limit);

/* Decodes what has been read. A fault is in intake->body. The caller checks `body_size`. */
enum http_progress intake_take_body(struct intake *intake);

/* Drops the current request, if its head is whole. */
void intake_finish(struct intake *intake, struct desk *desk);

static inline struct slice intake_body(const struct intake *intake)
{
    return (struct slice){intake->bytes.data + intake->start + intake->head_size,
                          intake->body_size};
}

/* Whether there are bytes that intake_parse_head has not seen. */
static inline bool intake_has_news(const struct intake *intake)
{
    return intake->bytes.size > intake->start + intake->scanned;
}

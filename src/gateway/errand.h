/* A side call: one request to an instance, whose reply is kept whole for the gateway to read. It
 * has no deadline of its own, and what it holds counts against the budget for buffered requests. */
#pragma once

#include "gateway/upstream.h"
#include "wire/http.h"

enum {
    ERRAND_MOST_REPLY_BYTES = 8 << 20
};

enum errand_state {
    ERRAND_UNDER_WAY,
    ERRAND_ANSWERED,
    ERRAND_SHORTAGE, /* of the gateway's own */
    ERRAND_UNREACHED,
    ERRAND_BROKEN, /* the request went, and no whole reply within the limit came back */
};

struct errand {
    enum errand_state state;
    uint32_t row;
    int status;          /* once the reply's head has come */
    struct buffer head;  /* as it came */
    struct buffer reply; /* the content */

    struct desk *desk;
    struct list *turn;
    struct upstream *upstream;
    struct buffer request;
    size_t sent;
    size_t scanned;
    size_t charged;
    struct http_body body;
    bool is_sending;
    bool heard;
    bool reusable;
};

/* Posts `body` to the path and with the headers of `head`. The row is in the desk's snapshot, and
 * `turn` is queued when there is news. The errand may have failed by the time that this returns. */
void errand_start(struct errand *errand, struct desk *desk, struct list *turn, uint32_t row,
                  const struct http_head *head, struct slice body, bool hides_key);

/* True as well once it is no longer under way, so that its owner comes to look. */
bool errand_can_advance(const struct errand *errand);

/* Takes one step, of bounded size. */
void errand_advance(struct errand *errand);

bool errand_is_connecting(const struct errand *errand);

/* Makes it fail. False if it was no longer under way. */
bool errand_abandon(struct errand *errand);

/* Aborts the instance's work, if it is under way. Safe to repeat, and on a zeroed errand. */
void errand_free(struct errand *errand);

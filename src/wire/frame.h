/* The frames of tutti's RPC.
 *
 *     | payload size: 4 | type: 1 | stream: 4 | payload: one MessagePack value |
 *
 * Each side first sends HELLO on stream 0. After that either may open a stream with CALL: the side
 * that connected uses odd numbers, the other even ones. The callee answers with any number of
 * ITEMs, then END or FAIL. It may send an ITEM only while the stream has credit, which starts at
 * FRAME_WINDOW_BYTES, falls by each ITEM's size, and rises by the caller's CREDITs.
 *
 * Readers ignore keys that they do not know, and a method that is unknown fails only its own call,
 * so most changes need no new version. A release speaks its own version and the one before. The
 * first byte of a frame is always 0, which tells RPC from HTTP on a port that serves both. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "wire/msgpack.h"

#ifndef FRAME_VERSION /* the tests of upgrades build later ones */
#define FRAME_VERSION 1
#endif

enum {
    FRAME_HEADER_BYTES = 9,
    FRAME_MAX_PAYLOAD_BYTES = 8 << 20,
    FRAME_MAX_HELLO_BYTES = 4096,
    FRAME_WINDOW_BYTES = 1 << 20,
};

enum frame_type {
    FRAME_HELLO = 1, /* see struct frame_hello */
    FRAME_CALL,      /* [method, params] */
    FRAME_ITEM,
    FRAME_END,    /* the result */
    FRAME_FAIL,   /* {code, message}; on stream 0 it refuses the connection */
    FRAME_CREDIT, /* bytes */
    FRAME_CANCEL,
};

struct frame {
    enum frame_type type;
    uint32_t stream;
    struct slice payload; /* well-formed */
};

enum frame_status {
    FRAME_COMPLETE,
    FRAME_PARTIAL,
    FRAME_BAD,
};

/* Who opens a connection, or answers it. Absent parts are NULL. `version` and `release` go too. */
struct frame_hello {
    const char *role;   /* "client", "agent", "gateway", "broker" or "standby" */
    const char *name;   /* a host's, or a broker's own address */
    const char *token;  /* from a standby, a pass with which a local user may go to the leader */
    const char *leader; /* from a standby, the leader's address */
};

/* Takes one frame off `input`. A payload over `limit` is refused as soon as the header is there. */
enum frame_status frame_read(struct slice *input, size_t limit, struct frame *frame);

/* An empty payload is sent as nil. */
void frame_write(struct buffer *out, enum frame_type type, uint32_t stream, struct slice payload);
void frame_write_hello(struct buffer *out, const struct frame_hello *hello);
void frame_write_call(struct buffer *out, uint32_t stream, const char *method, struct slice params);
void frame_write_fail(struct buffer *out, uint32_t stream, const struct error *error);
void frame_write_credit(struct buffer *out, uint32_t stream, size_t bytes);

/* A call on stream 0, whose parameters are a map that the caller fills; see wire/tasks.h. Ending it
 * returns the size of that map. */
struct frame_message {
    struct msgpack_open map;
    size_t start;
};

struct frame_message frame_begin_message(struct buffer *out, const char *method);
size_t frame_end_message(struct frame_message message);

/* False if the payload is not of that form. */
bool frame_read_call(struct slice payload, struct slice *method, struct slice *params);

/* Fills the error from a FAIL's payload, and returns false. */
bool frame_read_fail(struct slice payload, struct error *error);

/* Accepts only a HELLO of this version or an adjacent one. A FAIL gives the peer's own error. */
bool frame_check_hello(const struct frame *frame, struct error *error);

/* A connection that carries the lines of PMI-1, as Flux's RFC 13 sets them down:
 *
 *     cmd=put kvsname=job-7 key=address value=all the rest, spaces too
 *
 * Requests and replies go in lock-step, so nothing is queued for sending: a peer whose socket has
 * filled is not keeping to that. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

enum {
    /* With their NULs, as MPICH's own launcher has them. */
    PMI_MAX_NAME_BYTES = 256,
    PMI_MAX_KEY_BYTES = 64,
    PMI_MAX_VALUE_BYTES = 1024,
    PMI_MAX_LINE_BYTES = 4096,
};

struct pmi_link {
    int fd; /* -1 while it is closed */
    struct buffer input;
    size_t taken;
};

enum pmi_input {
    PMI_INPUT_READ,
    PMI_INPUT_ENDED,
    PMI_INPUT_TOO_LONG,
};

/* Reads once, without blocking. Earlier lines are then no longer valid. */
enum pmi_input pmi_link_read(struct pmi_link *link);

/* The next whole line that has been read, without its end. False once the link is closed. */
bool pmi_link_next(struct pmi_link *link, struct slice *line);

/* Adds the line's end. If it cannot be sent, the connection is shut, and so reads as ended. */
__attribute__((format(printf, 2, 3))) void pmi_link_send(struct pmi_link *link, const char *format,
                                                         ...);

/* Safe to repeat. */
void pmi_link_close(struct pmi_link *link);

/* What follows "KEY=" in a line; a slice with no data if that is not there. */
struct slice pmi_field(struct slice line, const char *key);

/* `fallback` unless the field is a whole number from 0 to `most`. */
int64_t pmi_number(struct slice line, const char *key, int64_t most, int64_t fallback);

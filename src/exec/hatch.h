/* The socket by which the agent reaches into a running member. Each connection carries one request,
 * after four bytes that give its size, and then one answer, which its end follows.
 *
 *     input    as streams_feed() takes and answers; for the member's own command
 *     visit    {command: [WORD], term}, with three descriptors: runs that command on those streams,
 *              and answers {exit_code, failure} when it has ended. If the agent hangs up first, so
 *              does the command's terminal */
#pragma once

#include <poll.h>

#include "exec/command.h"
#include "exec/streams.h"

enum {
    HATCH_MAX_REQUEST_BYTES = 128 << 10, /* which a socket takes without waiting */
    HATCH_MAX_VISITORS = 16,
    HATCH_POLLED = 1 + HATCH_MAX_VISITORS,
};

struct hatch_visitor {
    struct command_process process; /* its pid is 0 if the place is free */
    int connection;                 /* or -1 */
};

struct hatch {
    const struct cell *cell;
    struct streams *streams;
    int listener;
    struct hatch_visitor visitors[HATCH_MAX_VISITORS];
};

/* The shim's side. Fill in the first two fields, with a listener of -1. Opening is safe to repeat.
 */
void hatch_open(struct hatch *hatch);
void hatch_close(struct hatch *hatch);

void hatch_prepare(const struct hatch *hatch, struct pollfd polled[HATCH_POLLED]);

/* `takes_visitors` is false once the member is on its way out. */
void hatch_serve(struct hatch *hatch, const struct pollfd polled[HATCH_POLLED],
                 bool takes_visitors);
void hatch_note_reaped(struct hatch *hatch, pid_t pid, int status);

/* The agent's side. Sends a request, with `streams` for a visit and else NULL, and returns the
 * connection or -1. ERROR_UNAVAILABLE means that no shim listens there now. */
int hatch_call(const char *state_dir, struct member_id id, struct slice request, const int *streams,
               struct error *error);

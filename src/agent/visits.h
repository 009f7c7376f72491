/* The calls that reach into a running member, through its shim's hatch (exec/hatch.h).
 *
 * An exec takes {job, attempt, rank, exec_key, command}, and for a terminal {rows, columns, term}.
 * Its items are as a tail's, and its result is {exit_code, failure}. It lasts as its stream does.
 *
 * An input takes {job, attempt, rank} and what streams_feed() does. With `exec_key` it is for the
 * exec that has that key, and otherwise for the member's own command. */
#pragma once

#include "agent/tail.h"

struct visits {
    struct tails *tails; /* whose loop, state folder and supervisor these share */
    struct list open;
};

/* Each visit ends with its stream, so there is nothing to free. */
void visits_init(struct visits *visits, struct tails *tails);

void visits_exec(struct visits *visits, struct rpc_stream *stream, struct slice params);
void visits_input(struct visits *visits, struct rpc_stream *stream, struct slice params);

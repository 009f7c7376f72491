/* Sends members' output over RPC streams, as fast as their credit allows.
 *
 * A call takes {job, attempt, rank, offset, follow}. Each item is a binary of whole records
 * (wire/output.h). The stream ends at the end of the file, or with `follow`, of the member. */
#pragma once

#include "base/list.h"
#include "exec/supervisor.h"
#include "net/rpc.h"

struct tails {
    uv_loop_t *loop;
    const char *state_dir;
    const struct supervisor *supervisor;
    struct list open;
};

/* Each tail ends with its stream, so there is nothing to free. */
void tails_init(struct tails *tails, uv_loop_t *loop, const char *state_dir,
                const struct supervisor *supervisor);

void tails_open(struct tails *tails, struct rpc_stream *stream, struct slice params);

/* Says that a member has ended. */
void tails_wake(struct tails *tails, struct member_id id);

/* Says that a member is likely to write something very soon. */
void tails_hurry(struct tails *tails, struct member_id id);

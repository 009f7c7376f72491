/* A configuration that is offered to the broker: reading it, and judging what it would do. */
#pragma once

#include "broker/call.h"
#include "broker/revisions.h"

/* A zeroed one is empty. */
struct proposal {
    struct revision revision;
    struct config *config;
    /* As of proposal_judge(). */
    struct buffer report; /* an open map; docs/applying.md lists its keys */
    struct msgpack_open map;
    size_t victim_count;
};

/* From {path, text} or {revision}, a string. The path is absolute. A caller on this host may leave
 * out the text, for the broker to read. Free it in either case. */
bool proposal_read(struct proposal *proposal, const struct call *call, struct slice params,
                   struct error *error);
void proposal_free(struct proposal *proposal);

/* Works out the report for the state as it is now, or refuses the proposal. It changes nothing. */
bool proposal_judge(struct proposal *proposal, const struct broker *broker, int64_t now_ms,
                    struct error *error);

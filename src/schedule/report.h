/* What an executor says about one member of one attempt. */
#pragma once

#include <stdint.h>

#include "wire/msgpack.h"

struct member_id {
    int64_t job;
    int64_t attempt; /* from 1 */
    int64_t rank;    /* from 0 */
};

/* For a map; it points at the id. */
static inline struct slice member_id_key(const struct member_id *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

enum member_fate {
    MEMBER_RUNNING,
    MEMBER_EXITED, /* by itself, by a signal, or because it could not be started */
    MEMBER_TIMED_OUT,
    MEMBER_TERMINATED, /* by something outside tutti */
    MEMBER_LOST,       /* with its host */
};

enum {
    MEMBER_EXIT_OURS = 125, /* tutti could not start it */
    MEMBER_EXIT_NOT_EXECUTABLE = 126,
    MEMBER_EXIT_NOT_FOUND = 127,
    MEMBER_EXIT_SIGNAL = 128, /* plus the signal's number */
};

enum {
    SWAP_PATIENCE_MS = 5 * 60 * 1000 /* for a member to be swapped out, or in */
};

/* A member's turns count from 0, and each takes it out or brings it back; see schedule/swap.h. */
static inline bool swap_turn_is_out(int64_t turn)
{
    return turn % 2;
}

struct member_report {
    struct member_id id;
    enum member_fate fate;
    int64_t exit_code;
    int64_t ended_at_ms; /* 0 if unknown */
    bool output_lost;
    bool blames_host;  /* its prolog or epilog failed, so the host is to be drained */
    char detail[400];  /* a phrase that follows "it", such as "was killed by SIGSEGV" */
    int64_t swap_turn; /* the last that it has completed, while it runs */
};

/* Ways of stopping a member, from the gentlest. Each but the last ends in a kill after the grace.
 */
enum stop_mode {
    STOP_SIGNAL,    /* the request's own signal */
    STOP_INTERRUPT, /* SIGINT, as from Ctrl-C */
    STOP_KILL,
};

/* Adds `job`, `attempt` and `rank` to a map that it begins, and returns the map for more. */
struct msgpack_open member_id_encode(struct member_id id, struct buffer *out);
struct member_id member_id_decode(struct slice map);

/* As the `mode` of a map: "signal", which is the default, "interrupt" or "kill". */
void stop_mode_encode(enum stop_mode mode, struct msgpack_open map);
enum stop_mode stop_mode_decode(struct slice map);

void member_report_encode(const struct member_report *report, struct buffer *out);

/* False if the map is not a report. */
bool member_report_decode(struct member_report *report, struct slice map);

__attribute__((format(printf, 4, 5))) struct member_report
member_report_end(struct member_id id, enum member_fate fate, int64_t exit_code, const char *format,
                  ...);

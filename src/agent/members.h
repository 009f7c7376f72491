/* The agent's part in running work: it carries out the broker's orders about members. */
#pragma once

#include "config/config.h"
#include "net/rpc.h"
#include "ontology/reading.h"
#include "schedule/report.h"

/* What these point at must outlive it. */
struct members_options {
    const struct config *config;
    const char *state_dir;  /* absolute */
    int64_t max_open_files; /* for members; 0 for this process's own limit */
    void (*changed)(void *context, const struct member_report *report);
    struct reading_sink sink; /* for values of the host; its context is also that of `changed` */
    bool only_observes;       /* so it will start none, and must touch no cgroup */
};

struct members *members_start(uv_loop_t *loop, const struct members_options *options,
                              struct error *error);

/* They run on. Precondition: the streams given to members_serve() have ended. */
void members_stop(struct members *members);

/* Takes over a call from the broker. */
void members_serve(struct members *members, struct rpc_stream *stream, struct slice method,
                   struct slice params);

/* An array of every member's report. */
void members_list(const struct members *members, struct buffer *out);

/* Gives the sink its current values again. */
void members_replay(struct members *members);

/* Says that the leading broker has answered what was sent at that time on the steady clock. */
void members_note_contact(struct members *members, int64_t sent_at_ms);

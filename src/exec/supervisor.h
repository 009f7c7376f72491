/* The members on this host: it starts their shims, or adopts those that an earlier agent started,
 * and keeps each member's report until told to forget it. Every request is safe to repeat. */
#pragma once

#include <uv.h>

#include "exec/outfit.h"
#include "schedule/report.h"

struct supervisor_options {
    const char *state_dir;       /* absolute; must outlive the supervisor */
    int64_t max_open_files;      /* the soft limit that members start with; 0 for this process's */
    const struct outfit *outfit; /* must outlive it too */
    /* It has ended, or has been swapped out or in. */
    void (*changed)(void *context, const struct member_report *report);
    void *context;
};

/* Members that ended while nobody watched show in the first supervisor_list(). */
struct supervisor *supervisor_create(uv_loop_t *loop, const struct supervisor_options *options,
                                     struct error *error);

/* The members run on. */
void supervisor_destroy(struct supervisor *supervisor);

/* `launch` is as in schedule/launch.h. A member that cannot be started is reported as ended. */
void supervisor_launch(struct supervisor *supervisor, struct slice launch);

void supervisor_stop(struct supervisor *supervisor, struct member_id id, enum stop_mode mode);

/* `order` is as in schedule/launch.h. */
void supervisor_swap(struct supervisor *supervisor, struct slice order);

/* Only a member that has ended can be forgotten. Its output stays. */
void supervisor_forget(struct supervisor *supervisor, struct member_id id);

bool supervisor_is_running(const struct supervisor *supervisor, struct member_id id);

/* An array of every member's report. */
void supervisor_list(const struct supervisor *supervisor, struct buffer *out);

/* Whether it has not been forgotten. */
bool supervisor_knows(const struct supervisor *supervisor, struct member_id id);

/* Asks its shim to open the hatch (exec/hatch.h), if the command is running. */
void supervisor_knock(const struct supervisor *supervisor, struct member_id id);

/* Renews the leases (schedule/lease.h). The time is on the steady clock. */
void supervisor_note_contact(struct supervisor *supervisor, int64_t sent_at_ms);

/* A running member, until the next call to the supervisor or turn of the loop. */
struct supervisor_tenant {
    struct member_id id;
    pid_t shim;
    const struct cgroup *cgroup;
    int64_t mem_bytes; /* reserved */
    struct slice gpus; /* as in its launch order; empty while it is swapped out */
};

struct supervisor_tenants {
    ARRAY(struct supervisor_tenant) all;
};

struct supervisor_tenants supervisor_tenants(const struct supervisor *supervisor);

/* Kills it for the sake of others' memory: a GPU's, of which it uses so much, or with 0 the host's.
 */
void supervisor_halt(struct supervisor *supervisor, struct member_id id, int64_t gpu_bytes);

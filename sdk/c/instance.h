/* An instance's side of the line. Its lock guards all of it, and is let go while a handler runs. */
#pragma once

#include "base/array.h"
#include "batch.h"
#include "bounds.h"
#include "line.h"

enum {
    INSTANCE_BACKLOG_BYTES = 1 << 20, /* that a handler may leave unsent */
};

/* A session that it has entered. */
struct visit {
    int64_t id;
    char *name;
    struct buffer common;
    void *context;
};

/* The handling of one message. A join handles others on top of it. */
struct run {
    struct tutti_call call;
    struct buffer reply;
    bool is_too_large; /* that reply, which has been dropped */
    bool is_task;
    int64_t began_us;
    bool is_taken_back; /* the tasks after this one have gone elsewhere */

    struct batch children;
    size_t spawned; /* since the last join */
    struct buffer joined;
    struct tutti_result *results;
};

struct tutti_instance {
    struct line line;
    const struct tutti_service *service;
    struct buffer declared; /* the type of each value, by name */
    ARRAY(struct visit *) visits;
    bool is_strict;
    bool is_created;
    bool is_destroyed;
    bool has_quit;

    struct run *task;      /* whose handler runs now, or NULL */
    int64_t marks_due;     /* tasks are skipped until these have come */
    struct buffer results; /* not yet sent */
    int64_t busy_since_us; /* with those */
};

static inline struct run *run_of(struct tutti_call *call)
{
    return CONTAINER_OF(call, struct run, call);
}

/* phases.c */
void phases_hear(struct tutti_instance *instance, struct slice method, struct slice params);

/* Writes the results that wait, and then the children of the task that runs. */
void phases_report(struct tutti_instance *instance);

/* Gives back the tasks behind the one that runs, and if it joins, its slot. */
void phases_give_back(struct tutti_instance *instance, bool joins);

/* Leaves every session and destroys the service, with no dispatcher to tell. */
void phases_wind_up(struct tutti_instance *instance);

/* A session's way to another service, as dispatch/branches.c and spill.c share it. */
#pragma once

#include "dispatch/model.h"

/* In place of another service's name: this one's twin at a peer. */
#define BRANCH_TWIN ""

/* For a branch to a twin. */
struct spill {
    int64_t room;     /* how many instances that may have; 0 until it has answered */
    int64_t abroad;   /* tasks that are on their way, or there */
    int64_t moved_us; /* when one last ended, or was the first to go */
    int64_t finished; /* since `paced_us` */
    int64_t pace;     /* that, or the count of the period before if it is more */
    int64_t paced_us;
};

struct branch {
    struct list link;     /* among its session's */
    struct list unlinked; /* among the service's, until a connection has been asked for */
    int64_t id;
    char *other;
    struct session *session;
    struct port *port; /* or NULL */
    struct list waiting;
    struct map envoys;
    int64_t submitted;
    int64_t updates;
    size_t unaccepted_bytes;
    bool is_syncing;
    struct spill spill;
};

static inline bool branch_is_to_twin(const struct branch *branch)
{
    return !branch->other[0];
}

/* NULL if there is none. */
struct branch *branches_find(const struct session *session, struct slice other);
struct branch *branches_add(struct service *service, struct session *session, struct slice other);

/* Sends what it can of those that wait. */
void branches_send(struct service *service, struct branch *branch);

void spill_feed(struct service *service, struct branch *branch);
void spill_note_result(struct service *service, struct branch *branch);
void spill_take_back(struct service *service, struct span *span);

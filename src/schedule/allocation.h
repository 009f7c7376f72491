/* The one unit of accounting: what a set of members holds, from when room is found for them until
 * the last of them has ended. It knows nothing of what they are for, or of who starts them.
 *
 *     a member is       planned   present
 *     held              yes       no        room is kept for it, but it has not started
 *     running           yes       yes
 *     leaving           no        yes       it has been told to stop
 *     stuck             yes       yes       it should have gone by now, so nobody counts on that
 *
 * Each tense is entered both in the hosts' ledger and in the consumers' books. */
#pragma once

#include "govern/rights.h"
#include "place/grant.h"
#include "place/place.h"
#include "wire/msgpack.h"

#define MEMBER_NO_RANK INT64_C(-1)

struct member {
    struct grant grant;
    struct allocation *allocation;
    bool is_stuck;
    bool is_shed; /* an elastic allocation goes on without it */
    bool ended;
    bool has_blamed_host; /* so a repeat of its report does not undo an undrain */
    int64_t rank;         /* MEMBER_NO_RANK while it is only held */
    int64_t leaving_since_ms;
    uint64_t leaving_as; /* likewise, on the scheduler's count of moves */
    struct list link;    /* among its board's leaving */
    char *boot_id;       /* of its host when it started: the member cannot outlive that boot */
};

typedef ARRAY(struct member *) member_array;

/* A place in a line; see schedule/line.h. */
struct ticket {
    struct list link;
    struct line *line;    /* or NULL */
    int64_t members;      /* how many it would take, if there were room */
    int64_t since_ms;     /* when it began to wait */
    int64_t headed_at_ms; /* when it first moved up to the head of its line; 0 if it began there */
    bool has_headed;
    int64_t deadline_ms; /* for starting, or INT64_MAX */
    /* For schedule/turn.c. */
    uint64_t evicted_in;   /* the scheduler's era when it last evicted... */
    int64_t evicted_with;  /* ...how many members it had then... */
    int64_t evicted_at_ms; /* ...and the time, until it loses that room; else 0 */
    uint64_t displaced_in; /* the cycle in which it last took room that was held for another */
    unsigned bounces;
    int64_t bounced_at_ms;
};

/* See schedule/swap.h. It is zero until the attempt is first swapped out. */
struct swap {
    int64_t turn;
    int64_t turned_at_ms;
    int64_t away_ms; /* before that */
    bool is_parked;
    member_array husks; /* one while it is out */
};

struct allocation {
    struct stake stake;    /* its size is what is planned; its account is that of its board */
    int64_t planned_count; /* of members that are not stuck... */
    int64_t running_count; /* ...and of those among them that have started */
    int64_t least;         /* members; below `most` if it is elastic */
    int64_t most;
    int64_t ends_at_ms;     /* by its time limit, once it is held; else INT64_MAX */
    int64_t expected_at_ms; /* by its estimate, likewise */
    int64_t checkpoint_ms;  /* 0 if it saves nothing */
    int64_t grace_ms;
    struct traits traits;
    struct list link; /* in its rung */
    struct rung *rung;
    struct board *board;             /* NULL while it holds nothing */
    const struct consumer *consumer; /* NULL if the configuration no longer has it */
    member_array members;            /* those that have started, by rank */
    member_array holds;
    int64_t held_at_ms;
    uint64_t held_as; /* when it got the last of those, on the scheduler's count of moves */
    size_t ended_count;
    bool is_movable;
    bool may_swap;
    struct swap swap;
    struct list hold_link; /* among the scheduler's `holding` */
    struct ticket ticket;
};

void allocation_init(struct allocation *allocation);

/* Forgets all members, so that it can be used again. Precondition: it is on no board. */
void allocation_clear(struct allocation *allocation);

static inline struct member *member_of(const struct grant *grant)
{
    return CONTAINER_OF(grant, struct member, grant);
}

/* Enters a member in a tense, or takes it out. Safe to repeat. Precondition: it is in a lot. */
void member_enter(struct member *member, enum tense tense, bool is_in);

/* Takes over a chosen grant, as a planned member. Precondition: it is on that lot's board. */
void allocation_hold(struct allocation *allocation, struct grant grant);

/* Gives up and frees one of its holds. */
void allocation_unhold(struct member *hold);

/* Starts holds that fit the present: at least `least` of them, or none. Returns how many. */
size_t allocation_start(struct allocation *allocation, size_t least, int64_t now_ms);

/* Leaves its one member with only host memory, for its own and its GPUs'. Returns a member that has
 * the rest, and is present. */
struct member *allocation_make_husk(struct allocation *allocation);

/* Undoes that with its hold, if that fits the present. */
bool allocation_resume(struct allocation *allocation);

/* For an attempt that is over. */
void allocation_forget_swaps(struct allocation *allocation, int64_t now_ms);

static inline bool allocation_is_going_out(const struct allocation *allocation)
{
    return allocation->swap.husks.count && !allocation->swap.husks.items[0]->ended;
}

/* When its room can be expected back. An estimate that has passed says nothing. */
static inline int64_t allocation_expected_end(const struct allocation *allocation, int64_t now_ms)
{
    int64_t at_ms = allocation->expected_at_ms;
    return at_ms > now_ms && at_ms < allocation->ends_at_ms ? at_ms : allocation->ends_at_ms;
}

/* Whether it could go on without that member. Rank 0, where the others meet, must stay. */
static inline bool allocation_can_shed(const struct allocation *allocation,
                                       const struct member *member)
{
    return member->rank == MEMBER_NO_RANK
               ? allocation->planned_count > allocation->least
               : member->rank > 0 && allocation->running_count > allocation->least;
}

/* Gives a started member's capacity back, but keeps its record. Safe to repeat. With a time of 0
 * it has not left, and will be entered again. */
void member_release(struct member *member, int64_t now_ms);

/* Appends its members and its holds, as stored, to a map. */
void allocation_encode(const struct allocation *allocation, struct msgpack_open map);

/* Reads those into an empty allocation, which is then in no ledger. False if they are malformed. */
bool allocation_decode(struct allocation *allocation, struct slice map, struct fleet *fleet,
                       int64_t now_ms);

/* {rank, host, cpus, gpus, mig, numa_nodes}, as users see it; and a list of those. */
struct msgpack_open allocation_describe_grant(const struct grant *grant, int64_t rank,
                                              struct buffer *out);
void allocation_describe(const struct allocation *allocation, struct buffer *out);

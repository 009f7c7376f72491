/* A party: the objects that one guest of the scheduler stands for. Private to parties.c and the
 * files that review one. Parties last only while their cluster is up, and are made again from the
 * jobs' records:
 *
 *     {kind, objects: [KEY, UID, DIGEST, ...]}    the pods by rank, or the one Job or Workload */
#pragma once

#include "operator/parties.h"

struct seat {
    struct note *pod;  /* NULL once it has gone, and for a Job while none has the seat */
    uint64_t digest;   /* of all that its place was chosen by */
    int64_t exit_code; /* as it was last seen, like the next two */
    bool was_unbound;
    bool had_ended;
};

struct party {
    struct cluster *cluster;
    int64_t job;
    enum party_kind kind;
    struct note *owner; /* the Job or Workload, while there is one */
    uint64_t digest;    /* of that one's templates and counts */
    ARRAY(struct seat) seats;
    struct list link; /* among the stirred, or the resting */
    bool is_stirred;
    struct list waiting_link;
    int64_t told_at_ms;

    /* What is on disk. */
    int64_t started_attempt;
    bool may_stop;

    bool has_passed_trial;
    bool is_given_up;
    int64_t spared_until_ms;
    int64_t awaited_generation; /* of its Job, from the last change that was sent */
};

/* Work that tutti could not evict may not borrow. */
static inline bool party_may_evict(const struct cluster *cluster, enum party_kind kind)
{
    return kind == PARTY_JOB || cluster_may(cluster, RIGHT_EVICT);
}

/* Takes a pod out of its seat, to be looked at afresh. */
void seat_vacate(struct seat *seat);

/* It is stirred at the next tick. */
void party_rest(struct party *party);

/* Tells the scheduler, unless that member has ended already. */
__attribute__((format(printf, 5, 6))) void party_end_member(struct party *party, size_t rank,
                                                            enum member_fate fate,
                                                            int64_t exit_code, const char *format,
                                                            ...);

/* Its stop has been refused, so it runs on, and is left alone for a while. */
void party_spare(struct party *party, const char *reason);

/* Says why it has no place, on its Job or else on all its pods. */
void party_tell_failure(struct party *party, const char *text);

/* Says that, and ends it. Its objects are looked at again after a pause. */
void party_give_up(struct party *party, const char *reason);

/* Makes its member follow a pod that has a node. False if that is no host that is up. */
bool party_follow(struct party *party, size_t rank);

/* Starts a pod that has no node: see operator/binding.c. */
void binding_start(struct party *party, size_t rank);

/* False while a gang's bindings are being tried out, or if it has been given up. */
bool binding_try(struct party *party);
void binding_evict(struct party *party, struct note *note);

/* `waiting` lists the parties that wait for tutti: see operator/party_waits.c. */
void party_note_wait(struct party *party, const struct job *job, struct list *waiting);
void party_explain_waits(struct list *waiting);

/* Each does what is lacking, for a job that has not ended. */
void party_review_pods(struct party *party, struct job *job);
void party_review_job(struct party *party, struct job *job);

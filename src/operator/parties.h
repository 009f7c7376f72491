/* The pods, Jobs and Workloads that are guests of the scheduler; see schedule/guests.h. */
#pragma once

#include "operator/cluster.h"

enum party_kind {
    PARTY_WATCHED,  /* a pod that another scheduler places */
    PARTY_BOUND,    /* pods that tutti binds */
    PARTY_GATED,    /* pods that it lets go to another scheduler */
    PARTY_JOB,      /* a Job that it resumes and suspends */
    PARTY_WORKLOAD, /* one that waits for Kueue */
    PARTY_KIND_COUNT,
};

struct parties *parties_create(void);
void parties_destroy(struct parties *parties);

/* Takes over a job that has its request, and submits it. `notes` are its pods by rank, or its one
 * Job or Workload. */
bool parties_submit(struct cluster *cluster, struct job *job, enum party_kind kind,
                    struct note *const *notes, size_t count, struct error *error);

/* Gives a pod a seat in the party of the Job that owns it, if there is one. */
bool parties_seat(struct note *pod);

/* What is held for a pod that has a party; NULL unless its job is active. */
const struct grant *parties_grant(const struct note *pod);

/* What a pod that has a party needs beyond its Job's template, as admission may have added. */
struct assets parties_excess(const struct note *pod);

/* The cluster has come up, or has gone. */
void parties_regroup(struct cluster *cluster);
void parties_disband(struct cluster *cluster);

void party_stir(struct party *party);

/* Due before a note is destroyed. */
void parties_lose(struct note *note);
void parties_note_budget(struct cluster *cluster, const struct kube_object *budget);
void parties_note_job(struct cluster *cluster, const struct job *job);
void parties_order(struct cluster *cluster, const struct effect *effect);

/* Returns whether any had been stirred. */
bool parties_settle(struct cluster *cluster);
void parties_tick(struct cluster *cluster);

/* NULL if it has been forgotten. */
struct job *party_job(const struct party *party);

/* The host that is held for a pod, or that it is being bound to; or NULL. */
const struct machine *parties_destination(const struct note *pod);

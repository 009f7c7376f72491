/* What broker/overflow.c, offers.c and escorts.c share. */
#pragma once

#include "broker/overflow.h"
#include "client/crossing.h"
#include "federate/offer.h"

/* The way to one peer. */
struct way {
    struct overflow *overflow;
    int index;
    const struct peer_settings *settings;
    struct crossing *crossing;
    struct journal_waiter waiter;
    enum {
        WAY_CLOSED,
        WAY_RECONCILING,
        WAY_OPEN,
    } phase;
    char *complaint;     /* the last that was logged */
    char *refusal;       /* likewise, of sessions and tasks */
    int64_t asked_at_us; /* for a summary that has yet to come; or 0 */
    int64_t heard_at_ms; /* on the steady clock */
    /* One job at a time is offered and sent, so that the peer judges each with the last in mind. */
    int64_t offered;
    int64_t busy_with;
    struct offer offer;
};

struct overflow {
    struct broker *broker;
    const struct overflow_settings *settings;
    struct passport *passport; /* NULL if this cluster has no name */
    struct atlas *atlas;
    struct way *ways;
    struct ticker *tick;
    struct map escorts; /* by job id */
    job_ids agenda;
    bool is_ending;
};

/* NULL if the settings have no such peer. */
struct way *overflow_way(const struct overflow *overflow, const char *peer);

/* Lists the jobs that are due, and offers what it can. */
void offers_renew(struct overflow *overflow);

/* The way is free for another job. */
void offers_go_on(struct way *way);

/* An escort keeps one job abroad in step with the peer. This makes one if need be, and has it tell
 * the peer what is wanted now. */
void escorts_note(struct overflow *overflow, const struct job *job);

/* Due each second, and when a way opens or closes. */
void escorts_review(struct overflow *overflow);

/* Puts the keys of the jobs at that peer, as an array. */
void escorts_put_keys(const struct way *way, struct buffer *out);

/* Precondition: the crossings are gone. */
void escorts_free(struct overflow *overflow);

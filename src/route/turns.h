/* Whose turn it is at one instance: start-time fair queueing (Goyal, Vin and Cheng, 1996) at each
 * level of the consumer tree, in tokens.
 *
 * In place of a virtual clock, each party has a *lead*: the tokens that it has had beyond the
 * least served of its rivals. The sibling with the least lead for its weight goes next. When one is
 * admitted, all of its rank move back until the least served rival is at 0. So leads stay small,
 * they keep their meaning when shares change, and a party with no account is simply level.
 *
 * A party that is not waiting moves back too, which pays off its lead, but stops at 0. Only one
 * that is between requests may fall a little behind, to make up the turns that it missed. */
#pragma once

#include "route/party.h"

enum {
    TURNS_IDLE_AFTER_US = 1000000, /* with nothing waiting or running */
    TURNS_MOST_MISSED = 4,         /* of a sibling's requests, that can be made up for */
};

/* The requests that want a turn. Only one contest among the same parties is open at a time. */
struct contest {
    uint64_t number;
    struct party *root; /* NULL until one enters */
};

void contest_open(struct contest *contest);

/* `number` is its place in the order of arrival. */
void contest_enter(struct contest *contest, struct party *party, void *entrant, uint64_t number);

/* Zeroed, all are level. */
struct turns {
    struct map accounts; /* by party */
    struct turns_account *root;
};

/* What one admitted request has been charged. Zeroed, it is closed. */
struct turns_ticket {
    struct turns_account *account;
    double tokens;
};

/* Precondition: no ticket is open. */
void turns_free(struct turns *turns);

/* The entrant who goes next, or NULL if there is none. */
void *turns_pick(const struct turns *turns, const struct contest *contest);

/* Precondition: the party has entered the contest. */
struct turns_ticket turns_admit(struct turns *turns, const struct contest *contest,
                                struct party *party, double tokens, int64_t now_us);

/* Replaces the charge. */
void turns_correct(struct turns_ticket *ticket, double tokens);
void turns_close(struct turns_ticket *ticket, int64_t now_us);

/* Makes all level. */
void turns_forgive(struct turns *turns);

/* Hosts: the agent's process, and the sensors under it. */
#pragma once

#include "client/badge.h"
#include "world.h"

struct host {
    struct node *node;
    struct badge badge;      /* the agent's, in memory */
    struct buffer brokers;   /* those that the badge has on disk */
    struct members *members; /* the agent's, or NULL */

    /* For the promises. */
    int64_t epoch;       /* the latest from which it has taken an order */
    int64_t heard_at_us; /* it sent a call then, which the leader answered; -1 until it has */
    int64_t first_heard_at_us;
    int64_t absent_at_us; /* when a broker last had cause to give up its work; or -1 */
    int64_t drained_from_us, drained_until_us; /* as acknowledged, and until undoing it began */
    bool has_deadline;                         /* it has been drained with one */
};

/* Each agent starts once it has joined with the token. */
void hosts_begin(void);
void hosts_join(const char *token);
void hosts_end(void);

struct host *host_of(const struct node *node);

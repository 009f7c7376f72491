/* Which instance takes a request. */
#pragma once

#include "route/fleet.h"
#include "route/recent.h"
#include "route/router.h"
#include "route/rows.h"

/* The instances that a request has already been to, by row. Zeroed, it is empty. */
struct route_tried {
    ARRAY(uint64_t) words;
};

void route_tried_add(struct route_tried *tried, uint32_t row);
void route_tried_clear(struct route_tried *tried);

struct route_request;

/* What the engines' own events say of a prompt. */
struct route_exact {
    size_t token_count; /* 0 if its tokens are not known */
    /* How many of them a tracked member holds. False if it cannot be told. */
    bool (*count_held)(const void *context, const struct route_request *request,
                       const struct route_member *member, size_t *held);
    const void *context;
    const struct recent *recent;
};

struct route_request {
    const struct route_fleet *fleet;
    const struct route_model *model;
    const struct resreq *resreq; /* the client's, or NULL */
    const struct route_tried *tried;
    const struct route_prompt *prompt; /* NULL unless route_policy_reads_prompts() */
    uint64_t session;                  /* a hash, or 0 for none */
    uint64_t continues;                /* the hash of a stored response's id, or 0 for none */
    bool shows_first_token;            /* the reply's first event will be a token */
    bool is_urgent;                    /* it goes even to a saturated instance, if under its cap */
    bool may_split;                    /* between a prefill instance and a decode instance */
    bool is_from_peer;                 /* so it goes to no other */
    bool has_waited;                   /* it is leaving the gateway's queue */
    int64_t now_us;
    struct route_exact exact;          /* only with a prompt */
    const struct route_rows *reserved; /* for requests that wait, so as good as full; or NULL */
    const struct route_tier *tier;     /* for the model `auto`; else NULL */
    const char *consumer;              /* of its key; NULL if there are no keys */
};

bool route_policy_reads_prompts(const struct route_settings *settings);

/* Why a member was or was not in the running. */
enum route_verdict {
    ROUTE_CANDIDATE,
    ROUTE_TRIED,
    ROUTE_OFF_ROUTE,
    ROUTE_UNSELECTED,
    ROUTE_AT_CAP,
    ROUTE_NO_PREFILL, /* it cannot serve without a prefill instance */
    ROUTE_NOT_KEEPER, /* another stores the response that the request continues */
    ROUTE_OFF_TIER,
    ROUTE_NOT_OURS,      /* it keeps the KV caches of another consumer */
    ROUTE_PEER_NEEDLESS, /* there is room here */
    ROUTE_PEER_BARRED,   /* the request has come from one */
    ROUTE_VERDICT_COUNT,
};

struct route_candidate {
    const struct route_member *member;
    enum route_verdict verdict;
    enum health_standing standing;
    uint32_t active; /* of all gateways */
    uint16_t blocks_matched;
    bool is_home; /* of the request's session */
    bool splits;  /* it would leave the prefill to another */
    uint32_t cached_bytes;
    uint32_t elsewhere; /* the part of `active` that is other gateways' */
    double cost;        /* by the policy, lowest first */
};

/* The least score and grade that will do, under the model `auto`. Zeroed, any will. */
struct route_bar {
    float score, grade;
    const struct route_pool *missed; /* that would raise it, if it could start; or NULL */
};

/* The working of one choice: a candidate for each of the model's members. It belongs to one thread,
 * which keeps it between choices. Zeroed, it is ready. */
struct route_ballot {
    ARRAY(struct route_candidate) candidates;
    const struct route_candidate *winner; /* or NULL */
    bool is_saturated;                    /* there is none because all are: the request may wait */
    const struct route_pool *pool;        /* with no winner: that would start one for it; or NULL */
    bool awaits_start;                    /* and it may wait only for that */
    bool is_cold;                         /* no candidate has any of the prompt, or the session */
    size_t running;                       /* how many are in the running */
    uint16_t usual_blocks;                /* for prefix_match() */
    struct route_bar bar;
};

void route_ballot_free(struct route_ballot *ballot);

/* Among the members that both resReqs select, the winner is the first by standing, the client's
 * order, the route's order, a tier's grade, not being saturated, the policy's cost, and last the
 * longest time since it was chosen. */
void route_vote(const struct router *router, const struct route_request *request,
                struct route_ballot *ballot);

/* Adds the members that the request could go to, now or once they have room. */
void route_ballot_add_reach(const struct route_ballot *ballot, struct route_rows *reach);

/* Counts the request on the winner, unless another thread has just counted one there. */
bool route_take(struct router *router, const struct route_request *request,
                const struct route_ballot *ballot, struct router_claim *claim);

/* Votes, and counts the request on the winner. NULL if there is none. */
const struct route_member *route_choose(struct router *router, const struct route_request *request,
                                        struct route_ballot *ballot, struct router_claim *claim);

/* For a ballot with no winner: fills the error, as ERROR_UNAVAILABLE. */
void route_explain_failure(const struct route_request *request, const struct route_ballot *ballot,
                           struct error *error);

/* Appends a ballot as JSON, with each candidate's cost by term. */
void route_explain(const struct router *router, const struct route_request *request,
                   const struct route_ballot *ballot, struct buffer *out);

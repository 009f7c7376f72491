/* What a client asks for, as far as its request's head says. */
#pragma once

#include "route/path.h"
#include "wire/http.h"

struct route_call {
    struct route_path path;
    bool allows_method;
    bool is_cross_site;  /* a browser sent it for a page from elsewhere */
    bool is_from_peer;   /* the gateway of another cluster has passed it on */
    bool repeats_resreq; /* x-tutti-resreq is there twice */
    bool asks_why;       /* for the choice to be explained, rather than made */
    bool is_completion;  /* OpenAI's chat or text completion, whose streams begin with a token */
    bool is_response;    /* of OpenAI's kind that the instance may store, and later continue */
    bool only_counts;    /* the prompt's tokens, so nothing is prefilled */
    struct slice resreq; /* each of these may be empty */
    struct slice key;
    struct slice session;
    struct slice content_type;
};

void route_call_read(const struct http_head *head, struct route_call *call);

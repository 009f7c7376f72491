/* What a client asks for: read from its request's head, and then from its body. */
#pragma once

#include "base/error.h"
#include "route/path.h"
#include "wire/http.h"

struct route_call {
    struct route_path path;
    bool allows_method;
    bool is_cross_site;  /* a browser sent it for a page from elsewhere */
    bool repeats_resreq; /* x-tutti-resreq is there twice */
    struct slice resreq; /* or empty */
    struct slice key;    /* the bearer token, or empty */
};

void route_call_read(const struct http_head *head, struct route_call *call);

/* Checks that the body is a JSON object with exactly one `model`, a string, and finds that string,
 * with its quotes. */
bool route_call_find_model(struct slice body, struct slice *literal, struct error *error);

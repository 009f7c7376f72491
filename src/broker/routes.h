/* Every call that the broker answers, with the permission that it needs. */
#pragma once

#include "broker/call.h"

/* How an answer looks over HTTP. */
enum route_form {
    ROUTE_RESULT,
    ROUTE_LIST,   /* the items, as an array */
    ROUTE_OUTPUT, /* the bytes of a member's output */
};

struct route {
    const char *method; /* over RPC */
    enum permission permission;
    call_handler_fn *handler;
    const char *http_method; /* NULL if there is no HTTP route */
    const char *http_path;   /* below /api/v1/; the segment "{id}" becomes the parameter `id` */
    enum route_form form;
    const char *parameters[5]; /* the others that HTTP may give */
};

/* Ends with a row that has no method. */
extern const struct route routes[];

/* Checks the permission, runs the handler, and takes over the call. */
void route_serve(const struct route *route, struct call *call, struct principal principal,
                 struct slice params);

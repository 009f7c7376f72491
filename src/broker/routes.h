/* Every call that the broker answers, with the permission that it needs. */
#pragma once

#include "broker/call.h"

/* How an answer looks over HTTP. */
enum route_form {
    ROUTE_RESULT,
    ROUTE_LIST,   /* the items, as an array */
    ROUTE_OUTPUT, /* the bytes of a member's output */
};

enum route_flag {
    ROUTE_OWNED = 1 << 0,   /* `id` names a job, and only its user or an admin may call */
    ROUTE_AUDITED = 1 << 1, /* the handler uses call_describe(), and need not seal what it writes */
};

struct route {
    const char *method;  /* over RPC */
    unsigned permission; /* any of these */
    call_handler_fn *handler;
    const char *http_method; /* NULL if there is no HTTP route */
    const char *http_path;   /* below /api/v1/; the segment "{id}" becomes the parameter `id` */
    enum route_form form;
    const char *parameters[8]; /* the others that HTTP may give */
    unsigned flags;
};

/* Tables by concern, each of which ends with a row that has no method. */
extern const struct route fleet_routes[], token_routes[], audit_routes[], relay_routes[],
    drain_routes[], backup_routes[], service_routes[], session_routes[], cloud_routes[],
    border_routes[];

/* The row after this one in all the tables, or the first for NULL; NULL after the last. */
const struct route *route_next(const struct route *route);

/* Checks the permission, runs the handler, and takes over the call. */
void route_serve(const struct route *route, struct call *call, const struct principal *principal,
                 struct slice params);

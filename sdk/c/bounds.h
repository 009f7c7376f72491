/* Where the public types meet tutti's own. */
#pragma once

#include <stdio.h>
#include <tutti.h>

#include "base/error.h"
#include "ontology/resreq.h"
#include "wire/tasks.h"

_Static_assert((int)TUTTI_MAX_BYTES == (int)TASKS_MAX_BYTES, "the limits differ");

/* Fills the caller's error, and is false. */
static inline bool bounds_fail(struct tutti_error *error, int code, const char *message)
{
    error->code = (enum tutti_code)code;
    snprintf(error->message, sizeof(error->message), "%s", message);
    return false;
}

static inline bool bounds_pass(struct tutti_error *error, const struct error *cause)
{
    return bounds_fail(error, (int)cause->code, cause->message);
}

static inline bool bounds_check(size_t size, const char *resreq, struct tutti_error *error)
{
    if (size > TUTTI_MAX_BYTES)
        return bounds_fail(error, TUTTI_INVALID,
                           "the data passes the limit of 7 MiB; split it, or pass a file's name");
    return !resreq || strlen(resreq) <= RESREQ_MAX_BYTES ||
           bounds_fail(error, TUTTI_INVALID, "the resReq passes the limit of 8 KiB");
}

/* The dispatcher judges it. This only keeps its message within a frame. */
static inline bool bounds_check_name(const char *name, struct tutti_error *error)
{
    return !name || strlen(name) <= RESREQ_MAX_BYTES ||
           bounds_fail(error, TUTTI_INVALID, "the name is too long");
}

static inline struct tutti_bytes bounds_bytes(struct slice bytes)
{
    return (struct tutti_bytes){bytes.data ? bytes.data : "", bytes.size};
}

static inline struct tutti_result bounds_result(const struct task_result *result)
{
    return (struct tutti_result){result->task, result->outcome == TASK_FAILED, result->code,
                                 bounds_bytes(result->bytes)};
}

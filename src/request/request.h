/* What a job asks for. One table of fields drives the command line's flags and help, the keys of
 * the API, and the stored form. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/error.h"
#include "request/spec.h"

enum {
    REQUEST_MAX_MEMBERS = 65536,
    REQUEST_MAX_COMMAND_BYTES = 2 << 20, /* and as much again for the environment */
    REQUEST_UNSET = -1,
};

/* Until its consumer's default is filled in. */
#define REQUEST_NO_PRIORITY INT64_MIN

/* Amounts are per member. A number that was not given is REQUEST_UNSET, and a string NULL. */
struct request {
    char *name;
    char *consumer;
    char *namespace; /* the end of a consumer's path, for a request that names none */
    char *after;     /* ids or names, with commas between */
    char *array;
    char *groups; /* names, with commas between */
    char *labels; /* see request/labels.h */
    char *resreq;
    char *workdir;
    char *image; /* of a container */
    char *conda; /* an environment's name or path */
    int64_t cpu_milli;
    int64_t mem_bytes;
    int64_t gpu_milli;
    int64_t gpu_mem_bytes;
    int64_t members;
    int64_t min_members;
    int64_t priority;
    int64_t time_limit_ms;
    int64_t wait_limit_ms;
    int64_t idle_limit_ms;
    int64_t stop_signal;
    int64_t umask;
    int64_t terminal_rows; /* with input: the first size of its terminal, if it has one */
    int64_t terminal_columns;
    struct spec *spec; /* NULL if it says nothing more; see request_spec() */
    bool preemptible;
    bool requeue;
    bool has_input; /* rank 0 reads what its submitter sends */
    bool overlap;   /* an attempt may run on, cut off from the broker, while the next one starts */
    ARRAY(char *) command;
};

enum request_type {
    REQUEST_LABEL, /* a short line of printable UTF-8 */
    REQUEST_TEXT,
    REQUEST_PAIRS, /* a map, or KEY=VALUE; setting it adds one */
    REQUEST_NAMES, /* a list of them, or one text with commas */
    REQUEST_MILLI,
    REQUEST_SIZE,
    REQUEST_INTEGER,
    REQUEST_DURATION,
    REQUEST_SIGNAL,
    REQUEST_BOOLEAN, /* if it has a flag, true unless that is given */
};

struct request_field {
    const char *key;
    enum request_type type;
    size_t offset;
    const char *flag; /* NULL if the command line has no such flag */
    const char *placeholder;
    const char *help;
    int64_t least; /* for REQUEST_INTEGER */
    int64_t most;
    char letter;  /* the short flag, or 0 */
    bool repeats; /* its flag may be given again, and adds to it */
};

/* Ends with a row that has no key. */
extern const struct request_field request_fields[];

/* NULL if there is none. */
const struct request_field *request_field_of(const char *key);

static inline bool request_has_gpus(const struct request *request)
{
    return request->gpu_milli > 0 || request->gpu_mem_bytes > 0;
}

static inline const struct spec *request_spec(const struct request *request)
{
    static const struct spec nothing;
    return request->spec ? request->spec : &nothing;
}

/* The fewest members that it can run with. */
static inline int64_t request_least_members(const struct request *request)
{
    return request->min_members == REQUEST_UNSET ? request->members : request->min_members;
}

void request_init(struct request *request);
void request_free(struct request *request);

/* Into an initialised request: all but the command. They share the spec. */
void request_copy_terms(struct request *copy, const struct request *original);

bool request_set(struct request *request, const struct request_field *field, struct slice text,
                 struct error *error);

/* One line of printable text, short enough for a name. */
bool request_check_label(struct slice text, struct error *error);

/* Checks the fields against each other, and fills in those that others imply. On failure *culprit
 * is the path, or a tail of it, of the spec's field at fault; or NULL. */
bool request_check(struct request *request, const char **culprit, struct error *error);

/* False for a service. */
bool request_check_is_job(const struct request *request, struct error *error);

/* Turns a service's request into that of one instance, which is a job. */
bool request_make_instance(struct request *request, struct error *error);

/* Both checks, and that of the command, after which it names the job if need be. */
bool request_complete(struct request *request, struct error *error);

/* A map from keys to values as people write them, exactly, plus "command" and "spec". */
void request_encode(const struct request *request, struct buffer *out);

/* Reads such a map into an initialised request, and completes it. */
bool request_decode(struct request *request, struct slice map, struct error *error);

/* The same for one that was accepted before. Its fields are not checked against each other again,
 * since its consumer's defaults have been added. */
bool request_restore(struct request *request, struct slice map, struct error *error);

/* Appends its needs and limits as flags, with amounts rounded for people to read. */
void request_format_flags(const struct request *request, struct buffer *out);

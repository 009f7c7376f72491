/* libtutti: sends tasks to a service, and serves them.
 *
 * A function that can fail returns false, NULL or -1, and fills `error`. A timeout is in
 * milliseconds: 0 never waits, and TUTTI_FOREVER has no limit. Zero a struct before you fill it.
 * Bytes from the library may have any alignment, so copy numbers out of them. */
#ifndef TUTTI_H
#define TUTTI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum {
    TUTTI_FOREVER = -1,
    TUTTI_MAX_BYTES = 7 << 20, /* of an input, an output, common data or an update */
};

/* A session has ended if tutti_sync() fails with any but the last three. */
enum tutti_code {
    TUTTI_FAILED = 1,
    TUTTI_INVALID = 2,
    TUTTI_NOT_FOUND = 4,
    TUTTI_DENIED = 5,
    TUTTI_UNAVAILABLE = 6,
    TUTTI_TIMEOUT = 64,
    TUTTI_FULL = 65,  /* too many results wait: receive some, and then try again */
    TUTTI_EMPTY = 66, /* every task's result has been received */
};

struct tutti_error {
    enum tutti_code code;
    char message[1024];
};

struct tutti_bytes {
    const void *data;
    size_t size;
};

struct tutti_result {
    int64_t task;
    bool has_failed; /* and then the output is text that says why */
    int code;        /* that its handler returned */
    struct tutti_bytes output;
    int64_t reserved[3];
};

/* Sessions. Threads may share one, but only one may receive, and none may use it once it is being
 * closed or detached. A forked child must leave it alone. */

struct tutti_options {
    /* The broker, as for the `tutti` command; with neither of the first two, the environment's. */
    const char *state;
    const char *address;
    const char *token;

    const char *name; /* made up if NULL */
    const char *resreq;
    struct tutti_bytes common;
    int priority;    /* from 1, the default, to 10,000 */
    int patience_ms; /* for a dispatcher that is away; two minutes by default */
    bool is_recoverable;
    bool keeps_results; /* until tutti_acknowledge(), rather than the next tutti_receive() */
    void *reserved[8];
};

/* `options` may be NULL, and need not last. */
struct tutti_session *tutti_open(const char *service, const struct tutti_options *options,
                                 struct tutti_error *error);

/* Takes over the recoverable session that the options name. Its results go on after the first
 * `received`, or for -1, after the last that was acknowledged. */
struct tutti_session *tutti_attach(const char *service, const struct tutti_options *options,
                                   int64_t received, struct tutti_error *error);

/* Copies a task, to be sent within a millisecond, and returns its number; they count from 0. It
 * waits only while the dispatcher holds it back. `resreq` may be NULL. */
int64_t tutti_submit(struct tutti_session *session, const void *data, size_t size,
                     const char *resreq, int timeout_ms, struct tutti_error *error);

/* Each instance gets this before it runs any task that is submitted later. */
bool tutti_update(struct tutti_session *session, const void *data, size_t size, int timeout_ms,
                  struct tutti_error *error);

/* Waits until the dispatcher has all that was submitted, and for a recoverable session, on disk. */
bool tutti_sync(struct tutti_session *session, int timeout_ms, struct tutti_error *error);

/* The next result, in the order in which tasks end. Its output lasts until the next is asked for.
 */
bool tutti_receive(struct tutti_session *session, struct tutti_result *result, int timeout_ms,
                   struct tutti_error *error);

/* Lets the dispatcher forget the results that have been received. */
void tutti_acknowledge(struct tutti_session *session);

/* Counted over all of the session's clients. */
int64_t tutti_submitted(struct tutti_session *session);
int64_t tutti_received(struct tutti_session *session);
const char *tutti_name(const struct tutti_session *session);

/* Both free the session, even if they fail. The first cancels what is left of it. The second leaves
 * a recoverable one running for another client, and acknowledges as tutti_receive() would. */
bool tutti_close(struct tutti_session *session, struct tutti_error *error);
bool tutti_detach(struct tutti_session *session, struct tutti_error *error);

/* Frees it at once, and leaves it as if this process had died. */
void tutti_abandon(struct tutti_session *session);

/* Services. */

/* What a handler is given. A part that its phase lacks is zero. */
struct tutti_call {
    struct tutti_instance *instance;
    void *context;             /* the service's */
    void *session_context;     /* what a handler of this session left here */
    const char *session;       /* its name */
    struct tutti_bytes common; /* aligned, and kept until the session is left */
    struct tutti_bytes input;  /* of a task or an update */
    int64_t task;
    int attempt; /* from 1 */
};

/* Returns a code from 0 up, or one of these. */
typedef int tutti_handler(struct tutti_call *call);

enum {
    TUTTI_FAILURE = -1, /* by default the work is tried again */
    TUTTI_FATAL = -2,   /* by default it is not */
};

/* Any may be NULL, but the work of a missing `update` or `invoke` fails. */
struct tutti_service {
    tutti_handler *create;
    tutti_handler *enter;
    tutti_handler *update;
    tutti_handler *invoke;
    tutti_handler *leave;
    tutti_handler *destroy;
    tutti_handler *forget; /* in place of `leave`, after an `enter` that does not count */
    void *context;
    void *reserved[8];
};

/* Calls the handlers, on this thread, until the instance is no longer needed. Unless the program
 * handles SIGTERM itself, that signal lets the task under way finish. */
bool tutti_serve(const struct tutti_service *service, struct tutti_error *error);

/* Adds to a task's output. */
void tutti_reply(struct tutti_call *call, const void *data, size_t size);

/* Says what went wrong, and returns `how`: TUTTI_FAILURE or TUTTI_FATAL. */
__attribute__((format(printf, 3, 4))) int tutti_fail(struct tutti_call *call, int how,
                                                     const char *format, ...);

/* From a task: starts a child in the same session. `service` and `resreq` may be NULL. */
bool tutti_spawn(struct tutti_call *call, const void *data, size_t size, const char *service,
                 const char *resreq, struct tutti_error *error);

/* Waits for the children since the last join, and gives their results in the order of spawning.
 * They last until the next join, or the task's end. Meanwhile this thread runs other tasks, so hold
 * no lock across it. */
const struct tutti_result *tutti_join(struct tutti_call *call, size_t *count,
                                      struct tutti_error *error);

/* Set a value that the service's request declares. Any thread may call them, until `destroy`
 * returns or `create` fails. */
bool tutti_publish_number(struct tutti_instance *instance, const char *name, double number,
                          struct tutti_error *error);
bool tutti_publish_text(struct tutti_instance *instance, const char *name, const char *text,
                        struct tutti_error *error);
bool tutti_publish_boolean(struct tutti_instance *instance, const char *name, bool boolean,
                           struct tutti_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif

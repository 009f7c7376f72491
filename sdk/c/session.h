/* A client's side of a session. The line's lock guards all of it.
 *
 *     submit ─> batch ─> unaccepted ─> dispatcher ─> inbox ─> hand ─> receive
 *
 * What is unaccepted is sent again on each new connection, and results are asked for from those
 * that the inbox has reached. */
#pragma once

#include "auth/secret.h"
#include "base/arena.h"
#include "batch.h"
#include "bounds.h"
#include "line.h"

enum {
    TALK_MOST_INBOX_BYTES = 256 << 20,
};

enum parting {
    PARTING_NONE,
    PARTING_CLOSE,
    PARTING_DETACH,
};

struct tutti_session {
    struct line line;
    struct arena arena;
    const char *service;
    struct tutti_options options;
    struct secret key;
    enum task_opening mode; /* of the next `open` */
    bool is_open;           /* on this connection */
    enum parting parting;
    bool has_parted;
    struct error verdict; /* once it has a code, nothing more will happen */

    struct batch batch;
    struct buffer unaccepted; /* whole frames */
    bool is_syncing;
    int64_t submitted;
    int64_t updates;
    int64_t accepted; /* of those two together */

    struct buffer inbox;
    struct buffer hand; /* apart, since the caller looks at it without the lock */
    struct slice unread;
    struct slice before_last; /* the same, before the last result was taken */
    int64_t fetched;          /* these are positions among the results */
    int64_t received;
    int64_t acknowledged;
    int64_t told;       /* as acknowledged, on this connection */
    int64_t stalled_at; /* the dispatcher waits for an acknowledgement beyond this; or -1 */
};

/* session.c, for a language whose calls an exception can cut short */

/* Waits until there is one, and does not take it. */
bool session_await_result(struct tutti_session *session, int timeout_ms, struct tutti_error *error);

/* Undoes the last tutti_receive(), if that has taken the count beyond `received`. */
void session_put_back(struct tutti_session *session, int64_t received);

/* Ends it, and with it other threads' calls, but does not free it. PARTING_NONE only hangs up. */
bool session_part(struct tutti_session *session, enum parting parting, struct tutti_error *error);

/* talk.c */

/* Moves the batch on, unless the window is full. */
bool talk_seal(struct tutti_session *session);
bool talk_has_room(const struct tutti_session *session);

/* Whether only receiving, or acknowledging, can make room. */
bool talk_is_full(const struct tutti_session *session);

void talk_update(struct tutti_session *session, struct slice data);
void talk_sync(struct tutti_session *session);
void talk_open(struct tutti_session *session);

/* Says whatever is due. */
void talk_speak(struct tutti_session *session);

/* The same, and then takes news. False if the deadline came first. */
bool talk_wait(struct tutti_session *session, int64_t deadline_ms);

/* rejoin.c: the library's thread */
void *rejoin_tend(void *context);

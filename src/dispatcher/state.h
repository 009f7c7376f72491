/* What the dispatcher's files share. All of it belongs to its one loop. */
#pragma once

#include "auth/authority.h"
#include "base/arena.h"
#include "client/approach.h"
#include "config/store_section.h"
#include "dispatch/service.h"
#include "net/rpc.h"
#include "store/journal.h"

struct dispatcher {
    uv_loop_t loop;
    struct arena arena;
    const char *name;
    const char *state_dir;
    int64_t id;
    struct secret key;
    struct store_settings store;
    struct broker_settings tls_settings;
    struct authority *authority;
    struct service *service;
    int status; /* to exit with */

    struct listener *listeners[2];
    struct list doors;
    struct list searches; /* for other dispatchers */
    uv_prepare_t before_sleep;
    struct ticker *tick;
    bool is_due;
    enum boundary boundary; /* as last logged */
    int64_t needed_at_ms;

    struct rpc *broker; /* or NULL */
    struct buffer wish; /* as last sent */
    int64_t wished_at_ms;
    bool is_wishing;
    bool is_erased;

    struct journal *journal; /* NULL before the first revision, and once it is erased */
    struct journal_waiter checkpoint;
    bool is_saving;
    int64_t rests_until_ms;
    int64_t written_bytes;
    ARRAY(struct answer *) answers; /* that wait for the next checkpoint, or the one under way */
};

/* Ends the loop, with a failure if there is an error. */
void dispatcher_stop(struct dispatcher *dispatcher, const struct error *error);

/* doors.c: the connections of clients and instances, and to other dispatchers */
void doors_accept_tcp(void *dispatcher, int fd);
void doors_accept_local(void *dispatcher, int fd);
void doors_open_branch(struct dispatcher *dispatcher, int64_t branch, struct connection connection,
                       const char *ticket);
bool doors_flush(struct dispatcher *dispatcher); /* whether that has made room for more */
void doors_close_all(struct dispatcher *dispatcher);

/* liaison.c: the broker's connection */
void liaison_accept(struct dispatcher *dispatcher, struct connection connection);
void liaison_wish(struct dispatcher *dispatcher);
void liaison_seek_branches(struct dispatcher *dispatcher);
void liaison_close(struct dispatcher *dispatcher);

/* keeper.c: the journal */
bool keeper_open(struct dispatcher *dispatcher, struct error *error);
void keeper_run(struct dispatcher *dispatcher);
/* Replies once what has happened so far is saved. */
void keeper_reply(struct dispatcher *dispatcher, struct rpc_stream *stream, struct slice result);
void keeper_close(struct dispatcher *dispatcher);

/* A connection to a dispatcher, shared by the program's threads and one of the library's.
 *
 * A thread that waits for news reads it itself, since passing it from another thread would double a
 * round trip. The library's thread sends what has been left for a millisecond, and it alone
 * replaces the connection. All but the first three functions need the lock. */
#pragma once

#include <pthread.h>

#include "client/client.h"

struct line {
    pthread_mutex_t lock;
    pthread_cond_t news;
    struct client client;
    bool is_up;
    struct error loss; /* why it is not */
    bool is_refused;   /* the dispatcher gave that reason itself */
    bool is_watched;   /* a thread polls it */

    pthread_t thread;
    bool has_thread;
    int bell;   /* wakes that thread, and may be rung from a signal's handler */
    int ending; /* readable once it should return */
    bool is_ending;
    bool is_dozing;
    int idle_ticks;
};

/* Free it in either case. */
bool line_init(struct line *line, struct error *error);
bool line_start(struct line *line, void *(*tend)(void *), void *context, struct error *error);
void line_free(struct line *line);

/* Takes over a connection. Precondition: it is not up. */
void line_connect(struct line *line, struct client *client);
void line_lose(struct line *line, const struct error *why);

void line_say(struct line *line, const char *method);
void line_flush(struct line *line);

/* Sends, and waits while more than that is left. Only for a connection that is never replaced. */
void line_drain(struct line *line, size_t most_bytes);

/* A steady time for line_wait(), from a caller's timeout. */
int64_t line_deadline(int timeout_ms);

/* Sends and reads until something may have changed. False if the deadline came first. */
bool line_wait(struct line *line, int64_t deadline_ms);

/* A message that has been read. It lasts until the lock is next let go. */
bool line_take(struct line *line, struct slice *method, struct slice *params);

/* For the library's thread: sleeps for a tick, or if there has been nothing to do for a while,
 * until it is roused. False once it should return. */
bool line_rest(struct line *line, bool is_busy);
void line_rouse(struct line *line);

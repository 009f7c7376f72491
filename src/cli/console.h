/* Our standard input, and our terminal if we have one, as those of a command on another host.
 *
 * One piece of input is on its way at a time, and is kept until the other end has taken it
 * (exec/streams.h). So none is lost or repeated when the broker or the agent comes and goes. */
#pragma once

#include "client/client.h"

struct console_size {
    int64_t rows; /* 0 if there is no terminal */
    int64_t columns;
};

/* There is a terminal if both our input and our output are one. */
struct console_size console_size(void);

/* `target` is a map from msgpack_begin_map(), which names the command to jobs.input. NULL, with
 * errno, if it fails. The client's interrupt_fd must not change from here on. */
struct console *console_create(struct client *client, struct slice target);

/* This and the rest take NULL. */
void console_destroy(struct console *console);

/* Input is read, and the terminal is raw, only between these. Pause it when the client has lost its
 * connection. Both are safe to repeat. */
void console_resume(struct console *console);
void console_pause(struct console *console);
bool console_is_raw(const struct console *console);

/* As client_next(), while it passes on input and changes of size. */
bool console_next(struct console *console, struct client *client, struct frame *frame,
                  struct error *error);

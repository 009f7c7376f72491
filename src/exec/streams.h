/* The standard streams of a command, and our ends of them: pipes, or one terminal.
 *
 * Input is never buffered here. A sender says at which offset its bytes go, learns how far the
 * kernel has taken them, and sends the rest again; so a repeat, after any failure, is harmless. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

struct streams {
    int ours[3];   /* by the number of the command's; they do not block. Any may be -1 */
    int theirs[3]; /* the first is -1 if there is no input */
    int64_t input_offset;
    bool is_terminal;
};

/* `input` is empty for none, or a map: with {rows, columns} for a terminal, else for a pipe. It
 * sets errno when it fails, and must be closed even then. */
bool streams_open(struct streams *streams, struct slice input);
void streams_close(struct streams *streams);

/* For once the command has them. A terminal stays open, and so its output has no end, since a
 * command that has closed it may open /dev/tty again. */
void streams_close_theirs(struct streams *streams);

/* Takes {offset, bytes, is_last, rows, columns}, and appends {offset, is_closed}. */
void streams_feed(struct streams *streams, struct slice params, struct buffer *answer);

/* Reads a record (wire/output.h) of stream 1 or 2 into room for the largest, after its header.
 * Returns the size without the header; 0 if there is nothing yet, and -1 at the end. */
ssize_t streams_read(const struct streams *streams, int stream, char *record);

/* A run of a program that outlives whoever started it, so that the next broker can have its answer.
 * All of it is in one folder:
 *
 *     input.json   is written first, and `boot` with it
 *     lock         is held for as long as it runs
 *     started      is made before the program is, and at most once
 *     output, log  its standard output and error
 *     status       is written when it has ended */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

enum script_state {
    SCRIPT_READY, /* it certainly has not run */
    SCRIPT_RUNNING,
    SCRIPT_ENDED,
    SCRIPT_LOST, /* it may have */
};

/* Replaces any that was there. */
bool script_prepare(const char *folder, struct slice input, struct error *error);

/* Runs `program -f FOLDER/input.json`, with those variables before this process's own. Returns its
 * process group, or 0. */
pid_t script_start(const char *folder, const char *program, const char *const *variables,
                   struct error *error);

/* Sets `status` once it has ended. */
enum script_state script_look(const char *folder, int64_t *status);

/* What it has written so far; nothing, if that is too much. */
void script_read(const char *folder, struct buffer *output, struct buffer *log);

void script_remove(const char *folder);

/* Reads one of an ELIM's outputs at a bounded rate, so that a flood slows only its writer. */
#pragma once

#include <uv.h>

#include "base/slice.h"

/* Takes over the descriptor. `take` must not close the stream. */
struct elim_stream *elim_stream_open(uv_loop_t *loop, int fd,
                                     void (*take)(void *context, struct slice bytes),
                                     void *context);

/* Reads now what is already waiting. */
void elim_stream_drain(struct elim_stream *stream);

/* The memory is freed as the loop runs out. */
void elim_stream_close(struct elim_stream *stream);

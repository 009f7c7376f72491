/* A back end's thread, which runs one commit at a time and reports to the loop. */
#pragma once

#include <uv.h>

#include "store/store.h"

struct store_commit {
    int64_t epoch;
    const struct store_operation *operations;
    size_t count;
    store_done_fn *done;
    void *context;
};

/* Runs on the thread. From writer_begin() until `done`, what it uses is the thread's alone. */
typedef bool writer_fn(void *context, const struct store_commit *commit, struct error *error);

struct writer *writer_start(uv_loop_t *loop, writer_fn *write, void *context, struct error *error);
void writer_begin(struct writer *writer, const struct store_commit *commit);

/* Waits for a commit that is being written, and does not call its `done`. Takes NULL. */
void writer_stop(struct writer *writer);

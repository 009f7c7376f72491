/* Tasks that will go in one message. A zeroed batch is empty. */
#pragma once

#include "wire/msgpack.h"

struct batch {
    struct buffer tasks;
    int64_t count;
    char *service; /* of all of them, or NULL */
    char *resreq;
};

/* Whether such a task can go with those that it has. */
bool batch_takes(const struct batch *batch, size_t size, const char *service, const char *resreq);
void batch_add(struct batch *batch, struct slice task, const char *service, const char *resreq);

/* Writes its fields, and empties it. */
void batch_put(struct batch *batch, struct msgpack_open map);
void batch_free(struct batch *batch);

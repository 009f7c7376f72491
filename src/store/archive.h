/* A backup: a store's records as of one moment, exactly as they are stored.
 *
 *     "tutti backup 1\n"
 *     {cluster, release, created_at_ms}    in MessagePack, as are the next
 *     KEY VALUE ...                        a string and a binary for each record, in key order
 *     {epoch, records}
 *     the SHA-256 of all the above         32 bytes */
#pragma once

#include "base/buffer.h"
#include "store/store.h"

#define ARCHIVE_MAGIC "tutti backup "

struct archive_sink {
    /* Takes the next part, which is under 1 MiB. It may block. */
    bool (*write)(void *context, struct slice bytes, struct error *error);
    void *context;
};

/* Scans the store; see struct store for the thread and `stop`. */
bool archive_write(struct store *store, const char *cluster, const atomic_bool *stop,
                   const struct archive_sink *sink, struct error *error);

/* It points into the bytes that it was read from. */
struct archive {
    struct slice cluster;
    int64_t created_at_ms;
    int64_t epoch;
    int64_t record_count;
    struct slice records; /* for archive_next() */
};

/* Checks all of it. An error goes on from the file's name: "is not a backup...". */
bool archive_read(struct slice bytes, struct archive *archive, struct error *error);

/* Takes one record off `records`. False at their end. */
bool archive_next(struct slice *records, struct slice *key, struct slice *value);

/* The configurations that have been in force. The newest is the one that is. In the store:
 *
 *     revision/NUMBER    {at_ms, user, origin, restores, path, text}; 16 digits, so that they sort
 *     revision/start     {path, digest} of the file that `tutti up -c` last named, as last read
 *
 * `text` is the file's own, so it holds the names of key files and never their contents. */
#pragma once

#include <uv.h>

#include "base/array.h"
#include "store/journal.h"
#include "wire/msgpack.h"

#define REVISIONS_PREFIX "revision/"

enum {
    REVISIONS_MOST = 100,
    REVISIONS_MOST_BYTES = 128 << 20, /* of text: two of the largest files */
};

enum revision_origin {
    REVISION_UP,
    REVISION_APPLY,
    REVISION_RESTORE,
};

struct revision {
    int64_t number; /* from 1; 0 until it has been added */
    int64_t at_ms;
    char *user;
    enum revision_origin origin;
    int64_t restores; /* the number of the one that it repeats, or 0 */
    char *path;       /* absolute; NULL for the defaults */
    struct buffer text;
    bool is_stored;
};

struct revisions {
    ARRAY(struct revision) all; /* the oldest first */
    char *start_path;           /* NULL if no `tutti up` has named a file */
    int64_t start_digest;
    ARRAY(int64_t) dropped; /* to be deleted from the store */
};

/* For a path that a client names. The broker would wait for ever on a pipe, and would take
 * /dev/stdin to be its own. */
bool revision_check_path(const char *path, struct error *error);

/* Fills its path and text from a file, or with NULL leaves the defaults. */
bool revision_read_file(struct revision *revision, const char *path, struct error *error);
void revision_free(struct revision *revision);

/* Returns the map, for more. */
struct msgpack_open revision_describe(const struct revision *revision, struct buffer *out);

/* Reads them from a state folder that the caller has locked, before any broker runs there. */
bool revisions_open(struct revisions *revisions, uv_loop_t *loop, const char *state_dir,
                    struct error *error);

/* Its context is the revisions. It passes over records that are not theirs. */
store_visit_fn revisions_restore;

/* Leaves them empty. */
void revisions_free(struct revisions *revisions);

/* NULL while there is none. Each lasts until the next is added. */
const struct revision *revisions_newest(const struct revisions *revisions);
const struct revision *revisions_find(const struct revisions *revisions, struct slice number,
                                      struct error *error);

/* The newest, if `tutti up` should go on with it rather than with this file; else NULL. */
const struct revision *revisions_to_resume(const struct revisions *revisions,
                                           const struct revision *file);

/* Gives the time of the last start at which a broker's file differed from the one before, or 0.
 * It keeps {digest, edited_at_ms} for that, as `config.seen` in the state folder. */
bool revision_note_edit(const struct revision *file, const char *state_dir, int64_t *edited_at_ms,
                        struct error *error);

/* As revisions_to_resume(), for a store that brokers share, where each has a file of its own that
 * may be stale. That is taken if it was edited since the newest, or the store has just moved. */
const struct revision *revisions_to_share(const struct revisions *revisions,
                                          const struct revision *file, int64_t edited_at_ms);

/* Takes over a revision as the newest, leaving it empty. A file that is the newest already adds
 * nothing, so that applying it again and again does not push out the others. */
void revisions_add(struct revisions *revisions, struct revision *revision, const char *author,
                   int64_t now_ms);

/* Memory has the last word, since it has what is in force. Around a load of the journal: forget
 * what is stored, note each record under REVISIONS_PREFIX, and then save. */
void revisions_forget_stored(struct revisions *revisions);
void revisions_note_stored(struct revisions *revisions, struct slice key);

/* Writes what the store lacks, and deletes what has been dropped. The caller seals the change. */
void revisions_save(struct revisions *revisions, struct journal *journal);

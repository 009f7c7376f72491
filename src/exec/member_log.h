/* A member's output on disk (wire/output.h), in at most two files of half its limit each:
 *
 *     logs/JOB.ATTEMPT.RANK.old    what came before
 *     logs/JOB.ATTEMPT.RANK        what is being written
 *
 * Each file but the very first begins with a gap, which gives the offset of its records. */
#pragma once

#include <sys/types.h>

#include "schedule/report.h"

struct log_writer {
    const char *state_dir;
    struct member_id id;
    int64_t limit_bytes;
    int fd;
    int64_t file_bytes;
    int64_t offset;
    int lost_errno; /* why some output was lost, or 0 */
};

/* Fill in the first three fields. It sets errno when it fails. */
bool log_writer_open(struct log_writer *writer);
void log_writer_close(struct log_writer *writer);

/* `record` has room for a header before its `size` bytes. A full disk costs output, but never the
 * member or the format. */
void log_writer_add(struct log_writer *writer, int stream, char *record, size_t size);

/* These add to the member's stderr: text as it is, and a line from tutti. */
void log_writer_print(struct log_writer *writer, struct slice text);
void log_writer_say(struct log_writer *writer, const char *message);

/* Fill in the first three fields, and zero the rest. */
struct log_reader {
    const char *state_dir;
    struct member_id id;
    int64_t offset;
    bool is_open;
    int fd;
    int64_t shift; /* of offsets over places in that file */
};

/* Appends the next whole records, if there are any yet, after a gap if some have been dropped. It
 * sets errno when it fails, to ENOENT if there is no log. */
bool log_reader_read(struct log_reader *reader, struct buffer *out);
void log_reader_close(struct log_reader *reader);

/* Removes the logs of members that the agent has forgotten: those that ended over `keep_ms` ago,
 * and then the oldest while all logs together are over `total_bytes`. It may take a while. */
void log_sweep(const char *state_dir, int64_t keep_ms, int64_t total_bytes);

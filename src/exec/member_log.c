#include "exec/member_log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"
#include "base/units.h"
#include "exec/shim_files.h"
#include "os/clock.h"
#include "os/file.h"
#include "wire/output.h"

enum {
    READ_BYTES = 4 * OUTPUT_MAX_RECORD_BYTES,
    WRITE_FLAGS = O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC,
};

bool log_writer_open(struct log_writer *writer)
{
    writer->fd = shim_file_open(writer->state_dir, writer->id, SHIM_LOG, WRITE_FLAGS);
    return writer->fd >= 0;
}

void log_writer_close(struct log_writer *writer)
{
    futimens(writer->fd, NULL); /* it is kept for a time from now, however long it was silent */
    close(writer->fd);
}

/* There is a current file throughout. If it cannot be replaced it grows on, until it can. */
static void rotate(struct log_writer *writer)
{
    char *current = shim_path(writer->state_dir, writer->id, SHIM_LOG);
    char *old = shim_path(writer->state_dir, writer->id, SHIM_OLD_LOG);
    char *next = text_format("%s.next", current);
    struct buffer gap = {0};
    output_append_gap(&gap, writer->offset, (struct slice){0});
    unlink(old);
    int fd = open(next, WRITE_FLAGS, 0600);
    if (fd >= 0 && file_write_all(fd, buffer_slice(&gap)) && link(current, old) == 0 &&
        rename(next, current) == 0) {
        close(writer->fd);
        writer->fd = fd;
        writer->file_bytes = (int64_t)gap.size;
    } else if (fd >= 0) {
        close(fd);
        unlink(next);
    }
    buffer_free(&gap);
    free(next);
    free(old);
    free(current);
}

void log_writer_add(struct log_writer *writer, int stream, char *record, size_t size)
{
    int64_t whole = OUTPUT_HEADER_BYTES + (int64_t)size;
    if (writer->fd < 0)
        return;
    if (writer->file_bytes + whole > writer->limit_bytes / 2)
        rotate(writer);
    output_write_header(record, stream, size);
    if (file_write_all(writer->fd, (struct slice){record, (size_t)whole})) {
        writer->file_bytes += whole;
        writer->offset += whole;
    } else {
        writer->lost_errno = errno;
        if (ftruncate(writer->fd, writer->file_bytes) != 0)
            writer->fd = -1;
    }
}

void log_writer_print(struct log_writer *writer, struct slice text)
{
    char *record = text_format("%*s%.*s", OUTPUT_HEADER_BYTES, "", SLICE_ARGS(text));
    log_writer_add(writer, STDERR_FILENO, record, strlen(record) - OUTPUT_HEADER_BYTES);
    free(record);
}

void log_writer_say(struct log_writer *writer, const char *message)
{
    char *line = text_format("tutti: %s\n", message);
    log_writer_print(writer, slice_of(line));
    free(line);
}

void log_reader_close(struct log_reader *reader)
{
    if (reader->is_open)
        close(reader->fd);
    reader->is_open = false;
}

/* Moves the reader to that file, if it begins before *start, which it then lowers. */
static bool try_file(struct log_reader *reader, enum shim_file file, int64_t *start)
{
    int fd = shim_file_open(reader->state_dir, reader->id, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    char head[OUTPUT_GAP_HEADER_BYTES];
    struct output_record gap = {0};
    if (pread(fd, head, sizeof(head), 0) == sizeof(head))
        output_read(&(struct slice){head, sizeof(head)}, &gap);
    if (gap.next_offset >= *start) {
        close(fd);
        return true;
    }
    log_reader_close(reader);
    *start = gap.next_offset;
    reader->is_open = true;
    reader->fd = fd;
    reader->shift = gap.is_gap ? *start - OUTPUT_GAP_HEADER_BYTES : 0;
    return true;
}

static void skip_to(struct log_reader *reader, int64_t start, struct buffer *out)
{
    struct buffer notice = {0};
    buffer_printf(&notice, "%stutti: ", reader->offset ? "\n" : "");
    units_format_size(&notice, start - reader->offset);
    buffer_printf(&notice, " of output %s dropped, to keep within execution.logs.member_limit\n",
                  reader->offset ? "here was" : "at the start was");
    output_append_gap(out, start, buffer_slice(&notice));
    buffer_free(&notice);
    reader->offset = start;
}

static bool find_file(struct log_reader *reader, struct buffer *out)
{
    int64_t start = INT64_MAX;
    if (!try_file(reader, SHIM_LOG, &start))
        return false;
    if (start > reader->offset)
        try_file(reader, SHIM_OLD_LOG, &start);
    if (start > reader->offset)
        skip_to(reader, start, out);
    return true;
}

static bool read_records(struct log_reader *reader, struct buffer *out)
{
    char *bytes = buffer_reserve(out, READ_BYTES);
    ssize_t got = pread(reader->fd, bytes, READ_BYTES, reader->offset - reader->shift);
    if (got < 0)
        return false;
    struct slice rest = {bytes, (size_t)got};
    for (struct output_record record; output_read(&rest, &record);)
        ;
    out->size += (size_t)got - rest.size;
    reader->offset += got - (ssize_t)rest.size;
    return true;
}

bool log_reader_read(struct log_reader *reader, struct buffer *out)
{
    size_t before = out->size;
    if (reader->is_open && !read_records(reader, out))
        return false;
    /* At the end of a file, another may have taken its place. */
    return out->size > before || (find_file(reader, out) && read_records(reader, out));
}

struct kept_file {
    char *name;
    int64_t bytes;
    int64_t written_ms;
};

static int compare_ages(const void *a, const void *b)
{
    int64_t first = ((const struct kept_file *)a)->written_ms;
    int64_t second = ((const struct kept_file *)b)->written_ms;
    return (first > second) - (first < second);
}

static bool is_forgotten(const char *state_dir, const char *name)
{
    struct member_id id;
    if (!shim_file_parse(slice_of(name), &id, &(struct slice){0}))
        return false;
    char *claim = shim_path(state_dir, id, SHIM_CLAIM);
    bool is = access(claim, F_OK) != 0 && errno == ENOENT;
    free(claim);
    return is;
}

void log_sweep(const char *state_dir, int64_t keep_ms, int64_t total_bytes)
{
    char *path = text_format("%s/" SHIM_LOGS_FOLDER, state_dir);
    DIR *folder = opendir(path);
    free(path);
    if (!folder)
        return;
    ARRAY(struct kept_file) files = {0};
    int64_t bytes = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), entry->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        int64_t written_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000;
        ARRAY_PUSH(&files,
                   (struct kept_file){text_copy(entry->d_name), status.st_size, written_ms});
        bytes += status.st_size;
    }
    if (files.count)
        qsort(files.items, files.count, sizeof(*files.items), compare_ages);
    int64_t since_ms = clock_wall_ms() - keep_ms;
    ARRAY_EACH (file, &files) {
        if ((file->written_ms < since_ms || (bytes > total_bytes && file->bytes)) &&
            is_forgotten(state_dir, file->name) && unlinkat(dirfd(folder), file->name, 0) == 0)
            bytes -= file->bytes;
        free(file->name);
    }
    ARRAY_FREE(&files);
    closedir(folder);
}

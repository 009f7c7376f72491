#include "cli/backup_file.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"

static bool is_standard(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* Stops early at what is plainly no backup, which may have no end. */
static bool read_to_end(int fd, size_t enough, struct buffer *bytes)
{
    while (bytes->size < enough && (bytes->size < strlen(ARCHIVE_MAGIC) ||
                                    slice_starts_with(buffer_slice(bytes), ARCHIVE_MAGIC))) {
        ssize_t got = read(fd, buffer_reserve(bytes, 1 << 16), 1 << 16);
        if (got <= 0)
            return got == 0;
        bytes->size += (size_t)got;
    }
    return true;
}

bool backup_file_read(const char *path, struct buffer *bytes, struct archive *archive,
                      struct error *error)
{
    int fd = is_standard(path) ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    bool ok = (fd >= 0 && read_to_end(fd, SIZE_MAX, bytes)) ||
              error_system(error, "cannot read %s", path);
    if (fd >= 0)
        close(fd);
    struct error fault;
    if (!ok)
        error->code = ERROR_INVALID;
    return ok &&
           (archive_read(buffer_slice(bytes), archive, &fault) ||
            error_invalid(error, "%s %s", is_standard(path) ? "the input" : path, fault.message));
}

static bool may_replace(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return true;
    int fd = S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct buffer start = {0};
    bool ok = fd >= 0 && read_to_end(fd, strlen(ARCHIVE_MAGIC), &start) &&
              (start.size == 0 || slice_starts_with(buffer_slice(&start), ARCHIVE_MAGIC));
    if (fd >= 0)
        close(fd);
    buffer_free(&start);
    return ok;
}

static int open_folder_of(const char *path, int flags)
{
    char *copy = text_copy(path);
    int fd = open(dirname(copy), flags | O_CLOEXEC, 0600);
    free(copy);
    return fd;
}

bool backup_file_create(struct backup_file *file, const char *path, struct error *error)
{
    *file = (struct backup_file){path, -1};
    if (is_standard(path) && isatty(STDOUT_FILENO))
        return error_invalid(error, "a backup is not text; redirect it, or name a file");
    if (!is_standard(path) && !may_replace(path))
        return error_invalid(error, "%s exists and is not a backup; name another file", path);
    /* A file with no name leaves nothing behind, however this process ends. */
    file->fd = is_standard(path) ? dup(STDOUT_FILENO) : open_folder_of(path, O_TMPFILE | O_WRONLY);
    if (file->fd < 0 && !is_standard(path))
        file->fd = mkostemp(file->draft = text_format("%s~XXXXXX", path), O_CLOEXEC);
    return file->fd >= 0 || error_system(error, "cannot write %s", path);
}

bool backup_file_write(void *context, struct slice bytes, struct error *error)
{
    struct backup_file *file = context;
    file->size += (int64_t)bytes.size;
    return file_write_all(file->fd, bytes) || error_system(error, "cannot write %s", file->path);
}

static bool name_draft(struct backup_file *file)
{
    char *source = text_format("/proc/self/fd/%d", file->fd);
    file->draft = text_format("%s~%d", file->path, getpid());
    bool ok = linkat(AT_FDCWD, source, AT_FDCWD, file->draft, AT_SYMLINK_FOLLOW) == 0;
    free(source);
    return ok;
}

bool backup_file_publish(struct backup_file *file, struct error *error)
{
    if (is_standard(file->path))
        return true;
    int folder = -1;
    bool ok = (fsync(file->fd) == 0 && (file->draft || name_draft(file)) &&
               rename(file->draft, file->path) == 0 &&
               (folder = open_folder_of(file->path, O_RDONLY)) >= 0 && fsync(folder) == 0) ||
              error_system(error, "cannot write %s", file->path);
    if (folder >= 0)
        close(folder);
    return ok;
}

void backup_file_close(struct backup_file *file)
{
    if (file->fd >= 0 && file->draft)
        unlink(file->draft);
    if (file->fd >= 0)
        close(file->fd);
    free(file->draft);
}

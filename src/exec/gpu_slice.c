#include "exec/gpu_slice.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/shim_files.h"
#include "os/file.h"
#include "wire/slice_account.h"

__asm__(".pushsection .rodata\n"
        "slice_library_start: .incbin \"" TUTTI_SLICE_LIBRARY "\"\n"
        "slice_library_end:\n"
        ".popsection");
__attribute__((visibility("hidden"))) extern const char slice_library_start[], slice_library_end[];

bool gpu_slice_check_folder(const char *path, struct error *error)
{
    struct statvfs disk;
    const char *fault = statvfs(path, &disk) != 0 || access(path, W_OK) != 0 ? "cannot be written"
                        : disk.f_flag & ST_NOEXEC                            ? "is mounted noexec"
                        : strpbrk(path, " :,") ? "has a space, a colon or a comma in its name"
                                               : NULL;
    return !fault ||
           error_invalid(error, "%s %s; name another in execution.gpus.folder", path, fault);
}

static bool write_file(int folder, const char *name, struct slice data, mode_t mode, uid_t owner)
{
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = fd >= 0 && file_write_all(fd, data) && fchmod(fd, mode) == 0 &&
              (owner == geteuid() || fchown(fd, owner, (gid_t)-1) == 0);
    return (fd < 0 || close(fd) == 0) && ok;
}

/* The folder stays open, since its lock keeps systemd-tmpfiles from ageing it away. */
static bool fill(const char *path, const struct cell *cell, struct slice gpu)
{
    int64_t slice_bytes = msgpack_get_int(gpu, "mem_bytes", 0);
    int64_t burst_bytes = msgpack_get_int(gpu, "burst_bytes", 0);
    struct slice_terms terms = {slice_bytes, burst_bytes > slice_bytes ? burst_bytes : slice_bytes,
                                SLICE_UNJUDGED};
    struct slice uuid = msgpack_get_bytes(gpu, "uuid");
    snprintf(terms.uuid, sizeof(terms.uuid), "%.*s", SLICE_ARGS(uuid));
    struct slice library = {slice_library_start, (size_t)(slice_library_end - slice_library_start)};
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(folder, LOCK_SH | LOCK_NB);
    return write_file(folder, SLICE_LIBRARY_NAME, library, 0755, geteuid()) &&
           write_file(folder, SLICE_ACCOUNT_NAME,
                      (struct slice){(const char *)&terms, sizeof(terms)}, 0600,
                      cell->account.uid) &&
           fchmod(folder, 0755) == 0;
}

bool gpu_slice_lay(struct cell *cell, struct error *error)
{
    struct slice gpu = cell_shared_gpu(cell), parent = msgpack_get_bytes(cell->site, "slices");
    if (!parent.size || !msgpack_get_int(gpu, "mem_bytes", 0))
        return true;
    char *path = text_format("%.*s/tutti-slice-XXXXXX", SLICE_ARGS(parent));
    char *link = shim_path(cell->state_dir, cell->id, SHIM_SLICE);
    bool ok = (mkdtemp(path) && symlink(path, link) == 0 && fill(path, cell, gpu)) ||
              error_system(error, "could not be held to its slice, with a folder in %.200s", path);
    if (ok)
        cell->slice_folder = text_copy(path);
    else
        rmdir(path);
    free(link);
    free(path);
    return ok;
}

/* Anyone may take the name of a folder that has gone, as after a restart. Returns -1 for that. */
static int open_folder(const char *state_dir, struct member_id id)
{
    struct stat status;
    int folder = shim_file_open(state_dir, id, SHIM_SLICE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (fstat(folder, &status) == 0 && status.st_uid == geteuid()))
        return folder;
    close(folder);
    return -1;
}

void gpu_slice_remove(const char *state_dir, struct member_id id)
{
    char path[PATH_MAX] = "";
    char *link = shim_path(state_dir, id, SHIM_SLICE);
    int folder = readlink(link, path, sizeof(path) - 1) > 0 ? open_folder(state_dir, id) : -1;
    if (folder >= 0) {
        unlinkat(folder, SLICE_LIBRARY_NAME, 0);
        unlinkat(folder, SLICE_ACCOUNT_NAME, 0);
        rmdir(path);
        close(folder);
    }
    if (path[0])
        unlink(link);
    free(link);
}

bool gpu_slice_keep_free(const char *state_dir, struct member_id id, int64_t bytes)
{
    struct stat status;
    int folder = open_folder(state_dir, id);
    if (folder < 0)
        return false;
    int fd = openat(folder, SLICE_ACCOUNT_NAME, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool ok = fd >= 0 && fstat(fd, &status) == 0 &&
              status.st_size >= (off_t)sizeof(struct slice_terms) &&
              pwrite(fd, &bytes, sizeof(bytes), offsetof(struct slice_terms, keep_free_bytes)) > 0;
    if (fd >= 0)
        close(fd);
    close(folder);
    return ok;
}

bool gpu_slice_finds_mps(struct slice folder)
{
    char *pipe = text_format("%.*s/control", SLICE_ARGS(folder));
    struct stat status; /* anyone may make the usual folder */
    bool is_there = stat(pipe, &status) == 0 && (status.st_uid == 0 || status.st_uid == getuid());
    free(pipe);
    return is_there;
}

bool gpu_slice_uses_mps(const struct cell *cell)
{
    return slice_starts_with(msgpack_get_bytes(cell_shared_gpu(cell), "uuid"), "GPU-") &&
           !msgpack_get_flag(cell->launch, "may_swap") &&
           gpu_slice_finds_mps(msgpack_get_bytes(cell->site, "mps"));
}

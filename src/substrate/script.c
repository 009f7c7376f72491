#include "substrate/script.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "os/boot.h"
#include "os/file.h"
#include "os/launch.h"

enum {
    MOST_BYTES = 16 << 20
};

/* The lock is its standard output. The program does not get that, since it may leave a daemon. */
static const char runner[] = "(set -C; : >\"$1/started\" || exit; "
                             "(exec \"$2\" -f \"$1/input.json\" >\"$1/output\") 2>\"$1/log\"; "
                             "echo $? >\"$1/status\"; true) &";

static bool read_part(const char *folder, const char *name, struct buffer *out)
{
    char *path = text_format("%s/%s", folder, name);
    bool ok = file_read(path, MOST_BYTES, out, &(struct error){0});
    out->size = ok ? out->size : 0;
    free(path);
    return ok;
}

static bool write_part(const char *folder, const char *name, struct slice data, struct error *error)
{
    char *path = text_format("%s/%s", folder, name);
    bool ok = file_publish(path, data, 0, error);
    free(path);
    return ok;
}

/* A descriptor that holds it, or -1. */
static int take_lock(const char *folder)
{
    char *path = text_format("%s/lock", folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    free(path);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    close(fd);
    errno = EWOULDBLOCK;
    return -1;
}

/* Another thread may have forked with the descriptor. */
static void drop_lock(int fd)
{
    flock(fd, LOCK_UN);
    close(fd);
}

bool script_prepare(const char *folder, struct slice input, struct error *error)
{
    script_remove(folder);
    char *boot = boot_read_id();
    bool ok = file_make_folder(folder, error) && write_part(folder, "input.json", input, error) &&
              write_part(folder, "boot", slice_of(boot), error);
    free(boot);
    return ok;
}

pid_t script_start(const char *folder, const char *program, const char *const *variables,
                   struct error *error)
{
    int lock = take_lock(folder);
    pid_t pid = 0;
    if (lock < 0 || access(program, X_OK) != 0 ||
        (errno =
             launch_program((const char *[]){"/bin/sh", "-c", runner, "sh", folder, program, NULL},
                            variables, lock, &pid)))
        error_fill_system(error, "cannot run %s", program);
    else
        waitpid(pid, NULL, 0);
    if (lock >= 0)
        close(lock);
    return pid;
}

enum script_state script_look(const char *folder, int64_t *status)
{
    int lock = take_lock(folder);
    if (lock < 0)
        return errno == ENOENT ? SCRIPT_LOST : SCRIPT_RUNNING;
    struct buffer text = {0};
    char *boot = boot_read_id();
    enum script_state state = SCRIPT_LOST;
    if (read_part(folder, "status", &text) &&
        units_parse_integer(slice_trim(buffer_slice(&text)), 0, 255, status, &(struct error){0}))
        state = SCRIPT_ENDED;
    /* Nothing here is synced, so after a boot a file's absence proves nothing. */
    else if (!read_part(folder, "started", &text) && read_part(folder, "boot", &text) &&
             slice_is(buffer_slice(&text), boot))
        state = SCRIPT_READY;
    free(boot);
    buffer_free(&text);
    drop_lock(lock);
    return state;
}

void script_read(const char *folder, struct buffer *output, struct buffer *log)
{
    read_part(folder, "output", output);
    read_part(folder, "log", log);
}

void script_remove(const char *folder)
{
    static const char *const names[] = {"boot",   "input.json", "lock",  "started",
                                        "output", "log",        "status"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *path = text_format("%s/%s", folder, names[i]);
        unlink(path);
        free(path);
    }
    rmdir(folder);
}

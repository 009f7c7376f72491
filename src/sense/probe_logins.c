/* Who is logged in, each user counted once, and how long their terminals have been idle. Sessions
 * come from utmp, or from logind where that has replaced it. With neither, as in a container,
 * nobody can log in. */
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <utmp.h>

#include "base/map.h"
#include "os/clock.h"
#include "sense/probe.h"

#define UTMP_PATH "/var/run/utmp"

enum {
    INTERVAL_MS = 30000
};

struct logins {
    struct sysfs *files;
    struct map users;
    double idle_seconds;
};

static void add_session(struct logins *logins, struct slice user, struct slice terminal)
{
    map_put(&logins->users, user, logins);
    struct stat status;
    if (terminal.size &&
        stat(sysfs_path(logins->files, "/dev/%.*s", SLICE_ARGS(terminal)), &status) == 0) {
        double seconds = (double)clock_wall_ms() / 1e3 - (double)status.st_atime;
        logins->idle_seconds = fmin(logins->idle_seconds, fmax(0, seconds));
    }
}

static void add_from_utmp(struct logins *logins, struct slice table)
{
    for (; table.size >= sizeof(struct utmp); table = slice_skip(table, sizeof(struct utmp))) {
        struct utmp entry;
        memcpy(&entry, table.data, sizeof(entry));
        /* A session that ended badly leaves its entry behind. */
        if (entry.ut_type != USER_PROCESS || entry.ut_pid <= 0 ||
            (kill(entry.ut_pid, 0) != 0 && errno == ESRCH))
            continue;
        const char *user = table.data + offsetof(struct utmp, ut_user);
        add_session(logins, (struct slice){user, strnlen(user, sizeof(entry.ut_user))},
                    (struct slice){entry.ut_line, strnlen(entry.ut_line, sizeof(entry.ut_line))});
    }
}

static struct slice setting(struct slice lines, const char *name)
{
    while (lines.size) {
        struct slice line = slice_cut(&lines, '\n');
        if (slice_is(slice_cut(&line, '='), name))
            return line;
    }
    return (struct slice){0};
}

static void add_from_logind(struct logins *logins)
{
    for (const char **path = sysfs_match(logins->files, "/run/systemd/sessions/*"); *path; path++) {
        if (strchr(*path, '.')) /* a FIFO beside each session, which would block */
            continue;
        struct slice session = sysfs_bytes(logins->files, *path);
        if (slice_starts_with(setting(session, "CLASS"), "user") &&
            !slice_is(setting(session, "STATE"), "closing"))
            add_session(logins, setting(session, "USER"), setting(session, "TTY"));
    }
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)state;
    struct logins logins = {files, .idle_seconds = sysfs_number(files, "/proc/uptime")};
    struct slice table = sysfs_bytes(files, UTMP_PATH);
    if (table.data)
        add_from_utmp(&logins, table);
    else if (!sysfs_exists(files, UTMP_PATH))
        add_from_logind(&logins);
    else
        return INTERVAL_MS;
    sample_number(sample, "ls", (double)logins.users.count);
    sample_number(sample, "it", floor(logins.idle_seconds / 60));
    map_free(&logins.users);
    return INTERVAL_MS;
}

const struct probe probe_logins = {"the host's logins", look};

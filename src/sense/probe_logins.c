/* Who is logged in, each user counted once, and how long their terminals have been idle. */
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <utmp.h>

#include "base/map.h"
#include "os/clock.h"
#include "sense/probe.h"

enum {
    INTERVAL_MS = 30000
};

/* A session that ended badly leaves its entry behind. */
static bool is_live(const struct utmp *entry)
{
    return entry->ut_type == USER_PROCESS && entry->ut_pid > 0 &&
           (kill(entry->ut_pid, 0) == 0 || errno != ESRCH);
}

static double seconds_since_input(struct sysfs *files, const struct utmp *entry)
{
    struct stat terminal;
    const char *path = sysfs_path(files, "/dev/%.*s", (int)sizeof(entry->ut_line), entry->ut_line);
    if (!entry->ut_line[0] || stat(path, &terminal) != 0)
        return NAN;
    return fmax(0, (double)clock_wall_ms() / 1e3 - (double)terminal.st_atime);
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)state;
    struct slice table = sysfs_bytes(files, "/var/run/utmp");
    /* With neither utmp nor logind, as in a container, nobody can log in. */
    if (!table.data &&
        (sysfs_exists(files, "/var/run/utmp") || sysfs_exists(files, "/run/systemd/sessions")))
        return INTERVAL_MS;

    struct map users = {0};
    double idle_seconds = sysfs_number(files, "/proc/uptime");
    for (; table.size >= sizeof(struct utmp); table = slice_skip(table, sizeof(struct utmp))) {
        struct utmp entry;
        memcpy(&entry, table.data, sizeof(entry));
        if (!is_live(&entry))
            continue;
        const char *user = table.data + offsetof(struct utmp, ut_user);
        map_put(&users, (struct slice){user, strnlen(user, sizeof(entry.ut_user))}, files);
        idle_seconds = fmin(idle_seconds, seconds_since_input(files, &entry));
    }
    sample_number(sample, "ls", (double)users.count);
    sample_number(sample, "it", floor(idle_seconds / 60));
    map_free(&users);
    return INTERVAL_MS;
}

const struct probe probe_logins = {"the host's logins", look};

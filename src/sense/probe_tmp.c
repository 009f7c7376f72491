/* Space in /tmp. It is a probe of its own because /tmp may be on a network mount that hangs. */
#include <sys/statvfs.h>

#include "sense/probe.h"

enum {
    INTERVAL_MS = 30000
};

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)state;
    struct statvfs space;
    if (statvfs(sysfs_path(files, "/tmp"), &space) == 0 && space.f_blocks > 0) {
        double block_mib = (double)space.f_frsize / 0x1p20;
        sample_number(sample, "maxtmp", floor((double)space.f_blocks * block_mib));
        sample_number(sample, "tmp", floor((double)space.f_bavail * block_mib));
    }
    return INTERVAL_MS;
}

const struct probe probe_tmp = {"the space in /tmp", look};

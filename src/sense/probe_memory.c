/* Memory and swap. In a container, the tightest cgroup limit above this process bounds both the
 * size of memory and what is available. */
#include "base/buffer.h"
#include "sense/probe.h"

enum {
    INTERVAL_MS = 5000
};

struct memory_bytes {
    double total;
    double available;
};

static const struct cgroup_layout {
    const char *controller; /* as /proc/self/cgroup lists it */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache[2]; /* keys of memory.stat: usage that the kernel can reclaim */
} layouts[] = {
    {"", "/sys/fs/cgroup", "memory.max", "memory.current", {"active_file", "inactive_file"}},
    {"memory",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
};

static void apply_limit(struct sysfs *files, const struct cgroup_layout *layout, const char *folder,
                        double physical, struct memory_bytes *memory)
{
    double limit = sysfs_number(files, "%s/%s", folder, layout->limit);
    if (!(limit < physical)) /* "max", or no such file */
        return;
    double used = sysfs_number(files, "%s/%s", folder, layout->usage);
    struct slice stat = sysfs_text(files, "%s/memory.stat", folder);
    for (size_t i = 0; i < COUNT_OF(layout->cache); i++)
        used -= fmax(0, sysfs_field_number(stat, layout->cache[i]));
    memory->total = fmin(memory->total, limit);
    double available = fmin(limit, fmax(0, limit - used));
    if (isnan(used))
        memory->available = NAN;
    else if (available < memory->available)
        memory->available = available;
}

/* Goes up to the mount itself, which is all that a container may see of the path. */
static void apply_limits(struct sysfs *files, const struct cgroup_layout *layout, struct slice path,
                         double physical, struct memory_bytes *memory)
{
    for (size_t size = path.size + 1; size-- > 0;) {
        if (size < path.size && path.data[size] != '/')
            continue;
        struct buffer folder = {0};
        buffer_printf(&folder, "%s%.*s", layout->mount, (int)size, path.data);
        apply_limit(files, layout, buffer_text(&folder), physical, memory);
        buffer_free(&folder);
    }
}

static bool lists_controller(struct slice controllers, const char *wanted)
{
    do {
        if (slice_is(slice_cut(&controllers, ','), wanted))
            return true;
    } while (controllers.size);
    return false;
}

static struct memory_bytes within_cgroups(struct sysfs *files, struct memory_bytes memory)
{
    double physical = memory.total;
    for (struct slice lines = sysfs_text(files, "/proc/self/cgroup"); lines.size;) {
        struct slice path = slice_cut(&lines, '\n'); /* ID:CONTROLLERS:PATH */
        slice_cut(&path, ':');
        struct slice controllers = slice_cut(&path, ':');
        for (size_t i = 0; path.size && i < COUNT_OF(layouts); i++) {
            if (lists_controller(controllers, layouts[i].controller))
                apply_limits(files, &layouts[i], path, physical, &memory);
        }
    }
    return memory;
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)state;
    struct slice meminfo = sysfs_text(files, "/proc/meminfo"); /* in KiB */
    struct memory_bytes physical = {1024 * sysfs_field_number(meminfo, "MemTotal"),
                                    1024 * sysfs_field_number(meminfo, "MemAvailable")};
    struct memory_bytes memory = within_cgroups(files, physical);
    sample_number(sample, "maxmem", floor(memory.total / 0x1p20));
    sample_number(sample, "mem", floor(memory.available / 0x1p20));
    sample_number(sample, "maxswp", floor(sysfs_field_number(meminfo, "SwapTotal") / 1024));
    sample_number(sample, "swp", floor(sysfs_field_number(meminfo, "SwapFree") / 1024));
    return INTERVAL_MS;
}

const struct probe probe_memory = {"the host's memory", look};

#include "exec/resctrl.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"
#include "sense/sysfs.h"

struct division {
    struct sysfs files;
    const struct resctrl *resctrl;
    const struct cpu_mask *guarded_cpus;
    const struct cpu_mask *all_cpus;
    ARRAY(double) caches;  /* each CPU's L3, by index */
    struct buffer guarded; /* the two schemata */
    struct buffer others;
};

static bool write_setting(const char *folder, const char *name, struct slice text)
{
    char *path = text_format("%s/%s", folder, name);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    free(path);
    bool ok = fd >= 0 && file_write_all(fd, text);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    errno = cause;
    return ok;
}

bool resctrl_join(const char *folder)
{
    return write_setting(folder, "tasks", SLICE("0\n"));
}

/* What the default class and the site's own leave. A pseudo-locked region holds none. */
static double classes_for_agents(struct sysfs *files, const char *root)
{
    double count = INFINITY;
    for (const char **path = sysfs_match(files, "%s/info/*/num_closids", root); *path; path++)
        count = fmin(count, sysfs_number(files, "%s", *path) - 1);
    for (const char **path = sysfs_match(files, "%s/*/mode", root); *path; path++) {
        count -= !slice_ends_with(slice_of(*path), "-guarded/mode") &&
                 !slice_ends_with(slice_of(*path), "-others/mode") &&
                 !slice_is(sysfs_text(files, "%s", *path), "pseudo-locked");
    }
    return count;
}

static bool lack_classes(const char *root, struct error *error)
{
    return error_set(error, ERROR_FAILED,
                     "fewer than two classes of service are free; remove some from %s", root);
}

bool resctrl_check(const char *root, struct error *error)
{
    struct sysfs files = {""};
    struct slice schemata = sysfs_text(&files, "%s/schemata", root);
    struct slice types = sysfs_text(&files, "/proc/filesystems");
    bool is_known = schemata.size || (types.size && strstr(types.data, "resctrl"));
    bool has_room = classes_for_agents(&files, root) >= 2;
    sysfs_free(&files);
    if (!is_known)
        return error_set(error, ERROR_NOT_FOUND, "this processor or kernel does not have it");
    if (!schemata.size)
        return error_set(error, ERROR_UNAVAILABLE,
                         "it is not mounted; run `mount -t resctrl resctrl %s`", root);
    if (access(root, W_OK) != 0)
        return error_set(error, ERROR_DENIED, "%s cannot be written; run it as root", root);
    return has_room || lack_classes(root, error);
}

static bool make_class(const char *root, const char *folder, struct error *error)
{
    return mkdir(folder, 0755) == 0 || errno == EEXIST ||
           (errno == ENOSPC ? lack_classes(root, error)
                            : error_system(error, "cannot make %s", folder));
}

bool resctrl_open(struct resctrl *resctrl, const char *root, const char *name, struct error *error)
{
    *resctrl = (struct resctrl){0};
    if (!resctrl_check(root, error))
        return false;
    *resctrl = (struct resctrl){root, text_format("%s/%s-guarded", root, name),
                                text_format("%s/%s-others", root, name), ""};
    if (make_class(root, resctrl->guarded, error) && make_class(root, resctrl->others, error))
        return true;
    resctrl_close(resctrl, false);
    return false;
}

void resctrl_close(struct resctrl *resctrl, bool is_in_use)
{
    if (resctrl->root && !is_in_use) {
        rmdir(resctrl->guarded);
        rmdir(resctrl->others);
    }
    free(resctrl->guarded);
    free(resctrl->others);
    *resctrl = (struct resctrl){0};
}

static void find_caches(struct division *division)
{
    const struct cpu_mask *all = division->all_cpus;
    for (int left = CPU_COUNT_S(sizeof(*all), all->sets); left;) {
        size_t cpu = division->caches.count;
        bool is_ours = CPU_ISSET_S(cpu, sizeof(*all), all->sets);
        left -= is_ours;
        ARRAY_PUSH(&division->caches,
                   is_ours ? sysfs_number(&division->files,
                                          "%s/sys/devices/system/cpu/cpu%zu/cache/index3/id",
                                          division->resctrl->system_root, cpu)
                           : NAN);
    }
}

static double guarded_share_of_cache(const struct division *division, double id)
{
    double guarded = 0;
    double all = 0;
    for (size_t cpu = 0; cpu < division->caches.count; cpu++) {
        if (division->caches.items[cpu] != id)
            continue;
        all++;
        guarded += CPU_ISSET_S(cpu, sizeof(struct cpu_mask), division->guarded_cpus->sets) != 0;
    }
    return all > 0 ? guarded / all : 0;
}

static struct slice info_of(struct division *division, struct slice resource, const char *name)
{
    return sysfs_text(&division->files, "%s/info/%.*s/%s", division->resctrl->root,
                      SLICE_ARGS(resource), name);
}

static uint64_t number_in(struct slice text, int base)
{
    return text.size ? strtoull(text.data, NULL, base) : 0;
}

/* The ways that an exclusive class or a pseudo-locked region has, which the kernel refuses to any
 * other, for code and data alike. A file has ID=LETTERS;..., with the highest way first. */
static uint64_t reserved_ways(struct division *division, uint64_t id)
{
    struct sysfs *files = &division->files;
    const char **paths = sysfs_match(files, "%s/info/L3*/bit_usage", division->resctrl->root);
    uint64_t reserved = 0;
    for (; *paths; paths++) {
        for (struct slice rest = sysfs_text(files, "%s", *paths); rest.size;) {
            struct slice letters = slice_cut(&rest, ';');
            if (number_in(slice_cut(&letters, '='), 10) != id)
                continue;
            uint64_t ways = 0;
            for (size_t i = 0; i < letters.size; i++)
                ways = ways << 1 | (letters.data[i] == 'E' || letters.data[i] == 'P');
            reserved |= ways;
        }
    }
    return reserved;
}

static uint64_t longest_run(uint64_t ways)
{
    uint64_t longest = 0;
    while (ways) {
        uint64_t run = ways & ~(ways + (ways & -ways)); /* the lowest */
        if (__builtin_popcountll(run) > __builtin_popcountll(longest))
            longest = run;
        ways &= ~run;
    }
    return longest;
}

/* Ways must be consecutive. The guarded take the low ones, since devices write to the high ones. */
static void divide_cache(struct division *division, struct slice resource, uint64_t id)
{
    uint64_t every = longest_run(number_in(info_of(division, resource, "cbm_mask"), 16) &
                                 ~reserved_ways(division, id));
    int least = (int)fmax(1, (double)number_in(info_of(division, resource, "min_cbm_bits"), 10));
    int count = __builtin_popcountll(every);
    double share = guarded_share_of_cache(division, (double)id);
    int ways = (int)fmin(fmax(ceil(share * count), least), count - least);
    bool divides = share > 0 && share < 1 && ways >= least;
    uint64_t low = divides ? ((UINT64_C(1) << ways) - 1) << __builtin_ctzll(every) : 0;
    buffer_printf(&division->guarded, "%llx", (unsigned long long)(divides ? low : every));
    buffer_printf(&division->others, "%llx", (unsigned long long)(every & ~low));
}

/* Caches may share a memory controller, so this goes by the whole host. `most` is the default
 * class's: 100 on Intel, which counts in percent, and more on AMD. */
static void divide_bandwidth(struct division *division, uint64_t most)
{
    double share = (double)CPU_COUNT_S(sizeof(struct cpu_mask), division->guarded_cpus->sets) /
                   CPU_COUNT_S(sizeof(struct cpu_mask), division->all_cpus->sets);
    double least = (double)number_in(info_of(division, SLICE("MB"), "min_bandwidth"), 10);
    buffer_printf(&division->guarded, "%.0f", (double)most);
    buffer_printf(&division->others, "%.0f",
                  fmax(fmax(1, least), ceil((double)most * (1 - share))));
}

static void put_both(struct division *division, const char *before, struct slice text,
                     const char *after)
{
    buffer_printf(&division->guarded, "%s%.*s%s", before, SLICE_ARGS(text), after);
    buffer_printf(&division->others, "%s%.*s%s", before, SLICE_ARGS(text), after);
}

/* RESOURCE:ID=VALUE;ID=VALUE... With code and data apart, there are L3CODE and L3DATA. */
static void divide_line(struct division *division, struct slice line)
{
    struct slice resource = slice_trim(slice_cut(&line, ':'));
    bool is_cache = slice_starts_with(resource, "L3");
    if (!is_cache && !slice_is(resource, "MB"))
        return;
    put_both(division, "", resource, ":");
    for (const char *separator = ""; line.size; separator = ";") {
        struct slice value = slice_cut(&line, ';');
        struct slice id = slice_trim(slice_cut(&value, '='));
        put_both(division, separator, id, "=");
        if (is_cache)
            divide_cache(division, resource, number_in(id, 10));
        else
            divide_bandwidth(division, number_in(value, 10));
    }
    put_both(division, "", SLICE(""), "\n");
}

bool resctrl_divide(const struct resctrl *resctrl, const struct cpu_mask *guarded,
                    const struct cpu_mask *all, struct error *error)
{
    if (!resctrl->root)
        return true;
    struct division division = {{""}, resctrl, guarded, all};
    find_caches(&division);
    for (struct slice rest = sysfs_text(&division.files, "%s/schemata", resctrl->root); rest.size;)
        divide_line(&division, slice_cut(&rest, '\n'));
    bool ok = (write_setting(resctrl->others, "schemata", buffer_slice(&division.others)) &&
               write_setting(resctrl->guarded, "schemata", buffer_slice(&division.guarded))) ||
              error_system(error, "cannot divide the caches (see %s/info/last_cmd_status)",
                           resctrl->root);
    buffer_free(&division.guarded);
    buffer_free(&division.others);
    ARRAY_FREE(&division.caches);
    sysfs_free(&division.files);
    return ok;
}

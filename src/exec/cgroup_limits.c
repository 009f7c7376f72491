#include "exec/cgroup_limits.h"

#include <errno.h>
#include <inttypes.h>

#include "exec/device_filter.h"
#include "sense/sysfs.h"
#include "wire/msgpack.h"

enum {
    /* One CPU's weight, and the bounds. In version 2, 1,000 CPUs still fit. */
    V1_SHARES = 1024,
    V1_LEAST_SHARES = 2,
    V1_MOST_SHARES = 262144,
    V2_WEIGHT = 10,
    V2_MOST_WEIGHT = 10000,
};

/* Swap would turn a job that is over its limit into one that crawls. A kernel may not count it. */
static bool limit_memory(const char *folder, bool is_v2, int64_t bytes)
{
    if (bytes <= 0)
        return true;
    return cgroup_write(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes", "%" PRId64,
                        bytes) &&
           (cgroup_write(folder, is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
                         "%" PRId64, is_v2 ? 0 : bytes) ||
            errno == ENOENT || errno == EOPNOTSUPP);
}

void cgroup_set_memory_limit(const struct cgroup *cgroup, int64_t bytes)
{
    const char *folder = cgroup->folders[CGROUP_MEMORY];
    if (!folder || bytes <= 0)
        return;
    if (!cgroup->is_v2[CGROUP_MEMORY]) /* the other may never be above this one */
        cgroup_write(folder, "memory.memsw.limit_in_bytes", "%" PRId64, bytes);
    limit_memory(folder, cgroup->is_v2[CGROUP_MEMORY], bytes);
}

static int64_t clamp(int64_t number, int64_t least, int64_t most)
{
    return number < least ? least : number > most ? most : number;
}

static bool weigh_cpu(const char *folder, bool is_v2, int64_t milli)
{
    return is_v2 ? cgroup_write(folder, "cpu.weight", "%" PRId64,
                                clamp(milli * V2_WEIGHT / 1000, 1, V2_MOST_WEIGHT))
                 : cgroup_write(folder, "cpu.shares", "%" PRId64,
                                clamp(milli * V1_SHARES / 1000, V1_LEAST_SHARES, V1_MOST_SHARES));
}

/* Unless it has some already. */
static bool inherit(const char *folder, const char *what)
{
    struct sysfs files = {""};
    bool ok = sysfs_text(&files, "%s/cpuset.%s", folder, what).size;
    if (!ok) {
        struct slice above = sysfs_text(&files, "%s/../cpuset.effective_%s", folder, what);
        ok = cgroup_write(folder, sysfs_path(&files, "cpuset.%s", what), "%.*s", SLICE_ARGS(above));
    }
    sysfs_free(&files);
    return ok;
}

bool cgroup_inherit_cpuset(const char *folder)
{
    return inherit(folder, "mems") && inherit(folder, "cpus");
}

/* As ranges, since a write may be no longer than a page. */
static bool write_set(const char *folder, const char *file, const struct cpu_mask *set)
{
    struct buffer list = {0};
    int left = CPU_COUNT_S(sizeof(*set), set->sets);
    for (size_t first = 0, end = 0; left; first = ++end) {
        for (; CPU_ISSET_S(end, sizeof(*set), set->sets); end++)
            left--;
        if (end > first)
            buffer_printf(&list, "%s%zu-%zu", list.size ? "," : "", first, end - 1);
    }
    bool ok = cgroup_write(folder, file, "%s", buffer_text(&list));
    buffer_free(&list);
    return ok;
}

bool cgroup_set_cpus(const struct cgroup *cgroup, const struct cpu_mask *cpus)
{
    const char *folder = cgroup->folders[CGROUP_CPUSET];
    return !folder || write_set(folder, "cpuset.cpus", cpus);
}

/* The agent moves a shim first and its cpuset second, so looking again after the write is enough
 * never to undo such a move. */
static bool follow_own_cpus(const struct cgroup *cgroup)
{
    struct cpu_mask written = {0};
    struct cpu_mask own = {0};
    while (sched_getaffinity(0, sizeof(own), own.sets) == 0 &&
           !CPU_EQUAL_S(sizeof(own), own.sets, written.sets)) {
        written = own;
        if (!cgroup_set_cpus(cgroup, &written))
            return false;
    }
    return true;
}

/* Nodes that cannot be had are left for exec/bind.h to explain. */
static bool limit_cpuset(const struct cgroup *cgroup, const char *tree, struct slice mem_nodes)
{
    const char *folder = cgroup->folders[CGROUP_CPUSET];
    bool is_v2 = cgroup->is_v2[CGROUP_CPUSET];
    if (!is_v2 && !cgroup_inherit_cpuset(tree))
        return false;
    struct cpu_mask nodes = process_mask_decode(mem_nodes);
    bool has_nodes = msgpack_count(mem_nodes) && write_set(folder, "cpuset.mems", &nodes);
    return (has_nodes || is_v2 || inherit(folder, "mems")) && follow_own_cpus(cgroup);
}

static bool limit_devices(const char *folder, bool is_v2, const struct gpu_nodes *gpus)
{
    if (is_v2)
        return !gpu_nodes_withholds_any(gpus) || device_filter_attach(folder, gpus);
    ARRAY_EACH (node, &gpus->all) {
        if (!node->is_granted &&
            !cgroup_write(folder, "devices.deny", "c %u:%u rwm", node->major, node->minor))
            return false;
    }
    return true;
}

bool cgroup_limits_apply(const struct cgroup *cgroup, enum cgroup_controller controller,
                         const char *tree, const struct cgroup_terms *terms, struct error *error)
{
    const char *name = cgroup_controller_name(controller);
    const char *folder = cgroup->folders[controller];
    bool is_v2 = cgroup->is_v2[controller];
    if (is_v2 && controller != CGROUP_DEVICES &&
        !cgroup_write(tree, "cgroup.subtree_control", "+%s", name))
        return error_system(error, "cannot enable %s in %s", name, tree);
    bool ok = controller == CGROUP_MEMORY   ? limit_memory(folder, is_v2, terms->mem_limit_bytes)
              : controller == CGROUP_CPU    ? weigh_cpu(folder, is_v2, terms->cpu_milli)
              : controller == CGROUP_CPUSET ? limit_cpuset(cgroup, tree, terms->mem_nodes)
                                            : limit_devices(folder, is_v2, terms->gpus);
    return ok || error_system(error, "cannot limit %s in %s", name, folder);
}

int64_t cgroup_memory_used(const struct cgroup *cgroup)
{
    if (!cgroup->folders[CGROUP_MEMORY])
        return -1;
    struct sysfs files = {""};
    bool is_v2 = cgroup->is_v2[CGROUP_MEMORY];
    struct slice stat = sysfs_text(&files, "%s/memory.stat", cgroup->folders[CGROUP_MEMORY]);
    double bytes = sysfs_field_number(stat, is_v2 ? "anon" : "total_rss") +
                   sysfs_field_number(stat, is_v2 ? "shmem" : "total_shmem");
    sysfs_free(&files);
    return bytes >= 0 ? (int64_t)bytes : -1;
}

/* Version 2 has its file from Linux 5.19. */
void cgroup_reclaim(const struct cgroup *cgroup)
{
    const char *folder = cgroup->folders[CGROUP_MEMORY];
    if (!folder)
        return;
    if (!cgroup->is_v2[CGROUP_MEMORY]) {
        cgroup_write(folder, "memory.force_empty", "0");
        return;
    }
    struct sysfs files = {""};
    struct slice used = sysfs_text(&files, "%s/memory.current", folder);
    cgroup_write(folder, "memory.reclaim", "%.*s", SLICE_ARGS(used));
    sysfs_free(&files);
}

/* Version 1 does not say whose limit was met. A charge that fails is at most a huge page. */
static bool has_neared_limit(struct sysfs *files, const char *folder)
{
    double limit = sysfs_number(files, "%s/memory.limit_in_bytes", folder) - 0x1p21;
    return sysfs_number(files, "%s/memory.max_usage_in_bytes", folder) >= limit ||
           sysfs_number(files, "%s/memory.memsw.max_usage_in_bytes", folder) >= limit;
}

enum cgroup_oom cgroup_oom(const struct cgroup *cgroup)
{
    const char *folder = cgroup->folders[CGROUP_MEMORY];
    if (!folder)
        return CGROUP_OOM_NONE;
    struct sysfs files = {""};
    bool is_v2 = cgroup->is_v2[CGROUP_MEMORY];
    struct slice events =
        sysfs_text(&files, "%s/memory.%s", folder, is_v2 ? "events" : "oom_control");
    enum cgroup_oom oom = CGROUP_OOM_NONE;
    if (sysfs_field_number(events, "oom_kill") > 0)
        oom = (is_v2 ? sysfs_field_number(events, "oom") > 0 : has_neared_limit(&files, folder))
                  ? CGROUP_OOM_AT_LIMIT
                  : CGROUP_OOM_ABOVE;
    sysfs_free(&files);
    return oom;
}

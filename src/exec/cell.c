#include "exec/cell.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"
#include "exec/resctrl.h"
#include "exec/shim_files.h"

enum {
    UNRESERVED_OOM_SCORE = 500 /* of 1000, which is all of the host's memory */
};

/* The claim says where the cgroups were made, which may not be where today's agent makes them. */
void cell_init(struct cell *cell, struct slice order)
{
    *cell = (struct cell){msgpack_get(order, "site"), msgpack_get(order, "launch")};
    cell->id = member_id_decode(cell->launch);
    cell->state_dir = slice_copy(msgpack_get_bytes(order, "state_dir"));
    cell->name = shim_name(cell->id);
    struct slice tree =
        msgpack_get(msgpack_get_flag(order, "is_orphan") ? cell->launch : cell->site, "cgroups");
    char *shared = text_format("%" PRId64 ".%" PRId64 ".shared", cell->id.job, cell->id.attempt);
    cell->cgroup = cgroup_decode_below(tree, cell->name);
    cell->shared = cgroup_decode_below(tree, shared);
    free(shared);
}

void cell_free(struct cell *cell)
{
    account_free(&cell->account);
    ARRAY_FREE(&cell->gpus.all);
    cgroup_free(&cell->shared);
    cgroup_free(&cell->cgroup);
    free(cell->slice_folder);
    free(cell->name);
    free(cell->state_dir);
}

struct slice cell_shared_gpu(const struct cell *cell)
{
    struct slice rest = msgpack_items(msgpack_get(cell->launch, "gpus")), gpu;
    return msgpack_take(&rest, &gpu) && msgpack_get(gpu, "milli").size ? gpu : (struct slice){0};
}

static bool make_cgroup(const struct cell *cell, const struct cgroup *cgroup,
                        const struct gpu_nodes *gpus, struct error *error)
{
    struct cgroup_terms terms = {
        .mem_limit_bytes = msgpack_get_int(cell->launch, "mem_limit_bytes", 0),
        .cpu_milli = msgpack_get_int(cell->launch, "cpu_milli", 1000),
        .gpus = gpus,
    };
    if (slice_is(msgpack_get_bytes(cell->launch, "mem_policy"), "bind"))
        terms.mem_nodes = msgpack_get(cell->launch, "mem_nodes");
    return cgroup_create(cgroup, &terms, error) || error_prefix(error, "could not have its cgroup");
}

bool cell_build(struct cell *cell, struct error *error)
{
    if (!account_find(&cell->account, msgpack_get_bytes(cell->launch, "user"), error))
        return false;
    struct slice granted = msgpack_get(cell->launch, "gpus");
    if (granted.size)
        cell->gpus = gpu_nodes_find("", granted);
    char **devices = &cell->cgroup.folders[CGROUP_DEVICES];
    cell->hides_gpus = *devices && gpu_nodes_withholds_any(&cell->gpus);
    if (!cell->hides_gpus && cell->cgroup.folders[CGROUP_MEMORY]) { /* one less to make */
        free(*devices);
        *devices = NULL;
    }
    return make_cgroup(cell, &cell->cgroup, &cell->gpus, error);
}

bool cell_build_shared(const struct cell *cell, struct error *error)
{
    struct gpu_nodes none = {0};
    if (cell->gpus.all.count)
        none = gpu_nodes_find("", (struct slice){0});
    bool ok = make_cgroup(cell, &cell->shared, &none, error);
    ARRAY_FREE(&none.all);
    return ok;
}

/* Each shim removes its own cgroup before it counts, so at least one finds the shared one alone. */
void cell_demolish(const struct cell *cell)
{
    cgroup_destroy(&cell->cgroup);
    if (!msgpack_get(msgpack_get(cell->launch, "variables"), "TUTTI_LOCAL_RANKS").size)
        return;
    char *prefix = text_format("%" PRId64 ".%" PRId64 ".", cell->id.job, cell->id.attempt);
    char *shared = text_format("%sshared", prefix);
    if (cgroup_count_in_tree(&cell->shared, shared) &&
        cgroup_count_in_tree(&cell->shared, prefix) == 1)
        cgroup_destroy(&cell->shared);
    free(shared);
    free(prefix);
}

pid_t cell_fork(const struct cell *cell, const struct cgroup *cgroup, int *failure)
{
    pid_t pid = cgroup_fork(cgroup, failure);
    if (pid != 0)
        return pid;
    bool is_guarded = msgpack_get_flag(cell->launch, "is_guarded");
    char *class = msgpack_copy_text(msgpack_get(cell->site, "resctrl"));
    if (class && !resctrl_join(class) && is_guarded)
        *failure = errno;
    free(class);
    /* The agent may be shielded from the kernel's OOM killer, and a member must not be. Should the
     * host run out, work that reserved nothing goes first. */
    cgroup_write("/proc/self", "oom_score_adj", "%d",
                 msgpack_get_int(cell->launch, "mem_bytes", 0) > 0 ? 0 : UNRESERVED_OOM_SCORE);
    return 0;
}

bool cell_enter(const struct cell *cell, int failure, struct error *error)
{
    errno = failure;
    return failure ? error_system(error, "could not join its cgroup or its class of service")
                   : account_become(&cell->account, error);
}

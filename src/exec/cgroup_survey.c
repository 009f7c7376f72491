#include "exec/cgroup_survey.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/cgroup_limits.h"
#include "sense/sysfs.h"

#define DELEGATE_FIX                                                                               \
    "run it as a systemd service with Delegate=yes, or name a cgroup of its own in "               \
    "execution.cgroups.parent"

/* The base in one hierarchy. */
struct base {
    const char *folder; /* NULL if that hierarchy is not mounted */
    bool is_top;        /* of all that this process can see */
};

static bool lists(struct slice list, char separator, const char *word)
{
    while (list.size) {
        if (slice_is(slice_cut(&list, separator), word))
            return true;
    }
    return false;
}

/* `controller` is NULL for version 2, here and below. */
static struct slice own_path(struct sysfs *files, const char *controller)
{
    for (struct slice lines = sysfs_text(files, "/proc/self/cgroup"); lines.size;) {
        struct slice path = slice_cut(&lines, '\n'); /* ID:CONTROLLERS:PATH */
        slice_cut(&path, ':');
        struct slice controllers = slice_cut(&path, ':');
        if (controller ? lists(controllers, ',', controller) : !controllers.size)
            return path;
    }
    return (struct slice){0};
}

/* A line is: ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS. A container
 * may have only a part of a hierarchy mounted, which ROOT then names. */
static struct base find_mounted(struct sysfs *files, const char *controller, struct slice path)
{
    struct base base = {0};
    for (struct slice lines = sysfs_text(files, "/proc/self/mountinfo"); lines.size;) {
        struct slice rest = slice_cut(&lines, '\n');
        struct slice words[5];
        for (size_t i = 0; i < COUNT_OF(words); i++)
            words[i] = sysfs_next_word(&rest);
        while (rest.size && !slice_is(sysfs_next_word(&rest), "-"))
            ;
        struct slice type = sysfs_next_word(&rest);
        sysfs_next_word(&rest);
        size_t shared = slice_is(words[3], "/") ? 0 : words[3].size;
        if (!slice_is(type, controller ? "cgroup" : "cgroup2") ||
            (controller && !lists(slice_trim(rest), ',', controller)) || path.size < shared ||
            (shared && memcmp(path.data, words[3].data, shared) != 0))
            continue;
        struct slice below = slice_is(path, "/") ? SLICE("") : slice_skip(path, shared);
        if (!below.size || below.data[0] == '/')
            base = (struct base){
                sysfs_path(files, "%.*s%.*s", SLICE_ARGS(words[4]), SLICE_ARGS(below)),
                !below.size};
    }
    return base;
}

static struct base find_base(struct sysfs *files, const char *controller, const char *configured)
{
    struct slice path = own_path(files, controller);
    if (!path.size)
        return (struct base){0};
    if (slice_ends_with(path, "/" CGROUP_AGENT_LEAF))
        path.size -= strlen(CGROUP_AGENT_LEAF) + (path.size > strlen("/" CGROUP_AGENT_LEAF));
    struct base base = find_mounted(files, controller, configured ? slice_of(configured) : path);
    if (configured && base.folder && mkdir(base.folder, 0755) == 0 && controller &&
        strcmp(controller, "cpuset") == 0)
        cgroup_inherit_cpuset(base.folder);
    return base;
}

/* systemd marks what it delegates, or gives it to the user. A container's own is its top. */
static bool is_delegated(struct sysfs *files, struct base base)
{
    char mark;
    struct stat status;
    return getxattr(base.folder, "trusted.delegate", &mark, 1) == 1 ||
           getxattr(base.folder, "user.delegate", &mark, 1) == 1 ||
           (geteuid() != 0 && stat(base.folder, &status) == 0 && status.st_uid == geteuid()) ||
           (base.is_top && sysfs_exists(files, "%s/cgroup.type", base.folder));
}

static bool vacate(struct sysfs *files, const char *folder, struct error *error)
{
    struct slice pids = sysfs_text(files, "%s/cgroup.procs", folder);
    if (!pids.size)
        return true;
    if (sysfs_next_number(&pids) != getpid() || pids.size)
        return error_set(error, ERROR_FAILED, "other processes share %s; " DELEGATE_FIX, folder);
    const char *leaf = sysfs_path(files, "%s/" CGROUP_AGENT_LEAF, folder);
    return ((mkdir(leaf, 0755) == 0 || errno == EEXIST) &&
            cgroup_write(leaf, "cgroup.procs", "0")) ||
           error_system(error, "cannot move to %s", leaf);
}

static bool enable(struct sysfs *files, struct base base, const char *name, bool is_configured,
                   struct error *error)
{
    if (lists(sysfs_text(files, "%s/cgroup.subtree_control", base.folder), ' ', name))
        return true;
    if (!lists(sysfs_text(files, "%s/cgroup.controllers", base.folder), ' ', name))
        return error_set(error, ERROR_FAILED,
                         "%s has not been given this controller; enable it in the cgroups above, "
                         "as systemd does for Delegate=yes",
                         base.folder);
    if (!is_configured && !is_delegated(files, base))
        return error_set(error, ERROR_FAILED, "%s was not delegated to tutti; " DELEGATE_FIX,
                         base.folder);
    return vacate(files, base.folder, error) &&
           (cgroup_write(base.folder, "cgroup.subtree_control", "+%s", name) ||
            error_system(error, "cannot enable it in %s", base.folder));
}

static bool try_out(enum cgroup_controller controller, const struct cgroup *tree,
                    struct error *error)
{
    struct cgroup alone = {0};
    alone.folders[controller] = tree->folders[controller];
    alone.is_v2[controller] = tree->is_v2[controller];
    char *name = text_format("trial-%d", getpid());
    struct cgroup trial = cgroup_below(&alone, name);
    struct gpu_nodes gpus = {{&(struct gpu_node){.major = 1, .minor = 1}, 1}};
    bool ok =
        cgroup_create(&trial, &(struct cgroup_terms){INT64_C(1) << 30, 1000, .gpus = &gpus}, error);
    if (!ok && geteuid() != 0)
        error_append(error, "; run it as root");
    cgroup_remove(&trial);
    cgroup_free(&trial);
    free(name);
    return ok;
}

static bool survey_one(struct sysfs *files, const struct execution *execution,
                       const char *tree_name, enum cgroup_controller controller,
                       struct cgroup *tree, struct error *error)
{
    const char *name = cgroup_controller_name(controller);
    if (!execution->uses_cgroups)
        return error_set(error, ERROR_FAILED, "execution.cgroups.enabled is false");
    struct base base = find_base(files, name, execution->cgroup_parent);
    if ((tree->is_v2[controller] = !base.folder))
        base = find_base(files, NULL, execution->cgroup_parent);
    if (!base.folder)
        return error_set(
            error, ERROR_FAILED,
            "no hierarchy of cgroups has this controller; mount one at /sys/fs/cgroup");
    if (access(base.folder, W_OK) != 0) {
        error_system(error, "cannot make cgroups in %s", base.folder);
        error_append(error, errno == EROFS    ? "; mount it writable"
                            : errno == ENOENT ? "; make that cgroup"
                                              : "; run it as root, or delegate that cgroup to it");
        return false;
    }
    tree->folders[controller] = text_format("%s/%s", base.folder, tree_name);
    return (!tree->is_v2[controller] || controller == CGROUP_DEVICES ||
            enable(files, base, name, execution->cgroup_parent, error)) &&
           try_out(controller, tree, error);
}

struct cgroup_survey cgroup_survey(const struct execution *execution, const char *name)
{
    struct cgroup_survey survey = {0};
    struct sysfs files = {""};
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        struct error error;
        if (survey_one(&files, execution, name, each, &survey.tree, &error))
            continue;
        free(survey.tree.folders[each]);
        survey.tree.folders[each] = NULL;
        survey.faults[each] = text_copy(error.message);
    }
    sysfs_free(&files);
    return survey;
}

void cgroup_survey_free(struct cgroup_survey *survey)
{
    cgroup_free(&survey->tree);
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++)
        free(survey->faults[each]);
}

#include "exec/outfit.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/text.h"
#include "exec/gpu_slice.h"

/* A shim works in the root folder. */
static char *make_absolute(const char *path)
{
    char *here = path && path[0] != '/' ? getcwd(NULL, 0) : NULL;
    char *absolute = here ? text_format("%s/%s", here, path) : text_copy(path);
    free(here);
    return absolute;
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

char *outfit_find_program(const char *name)
{
    if (strchr(name, '/'))
        return is_program(name) ? make_absolute(name) : NULL;
    for (struct slice rest = slice_of(getenv("PATH")); rest.size;) {
        struct slice folder = slice_cut(&rest, ':');
        char *path = text_format("%.*s/%s", SLICE_ARGS(folder), name);
        if (slice_starts_with(folder, "/") && is_program(path))
            return path;
        free(path);
    }
    return NULL;
}

/* ERROR_INVALID is for one that is configured but missing. */
static char *choose_program(const char *configured, const char *const usual[3], const char *key,
                            struct error *error)
{
    char *path = NULL;
    if (!configured) {
        for (size_t i = 0; !path && i < 3; i++)
            path = outfit_find_program(usual[i]);
        error_set(error, ERROR_NOT_FOUND,
                  "none of %s, %s and %s is on the PATH; install one, or set execution.%s.program",
                  usual[0], usual[1], usual[2], key);
    } else if (strcmp(configured, EXECUTION_NO_PROGRAM) == 0) {
        error_set(error, ERROR_NOT_FOUND, "execution.%s.program is " EXECUTION_NO_PROGRAM, key);
    } else {
        path = outfit_find_program(configured);
        error_invalid(error, "%s is not a program here; correct execution.%s.program", configured,
                      key);
    }
    return path;
}

static void find_container_program(struct outfit *outfit)
{
    char *path = choose_program(outfit->execution->container_program,
                                (const char *[]){"podman", "apptainer", "singularity"},
                                "containers", &outfit->container_fault);
    if (!path)
        return;
    const char *name = strrchr(path, '/');
    outfit->container_runtime = strstr(name, "podman") ? "podman"
                                : strstr(name, "apptainer") || strstr(name, "singularity")
                                    ? "apptainer"
                                    : NULL;
    if (outfit->container_runtime) {
        outfit->container_program = path;
        return;
    }
    error_invalid(&outfit->container_fault,
                  "%s is named neither podman nor apptainer; correct execution.containers.program",
                  path);
    free(path);
}

static void survey_gpus(struct outfit *outfit)
{
    const struct execution *execution = outfit->execution;
    outfit->mps_folder = make_absolute(execution->mps_folder);
    outfit->cuda = cuda_load(&(struct cuda){0});
    if (outfit->cuda == CUDA_DRIVER_ABSENT)
        error_set(
            &outfit->slices_fault, ERROR_NOT_FOUND,
            "there is no libcuda.so.1; if this host has a GPU of NVIDIA's, install its driver");
    else if (gpu_slice_check_folder(execution->slices_folder, &outfit->slices_fault))
        outfit->slices_folder = make_absolute(execution->slices_folder);
}

struct outfit outfit_survey(const struct execution *execution, const char *state_dir)
{
    struct outfit outfit = {
        .execution = execution,
        .name = text_format("tutti-%08" PRIx32, XXH32(state_dir, strlen(state_dir), 0)),
        .prolog = make_absolute(execution->prolog),
        .epilog = make_absolute(execution->epilog),
    };
    outfit.cgroups = cgroup_survey(execution, outfit.name);
    survey_gpus(&outfit);
    find_container_program(&outfit);
    outfit.conda_program =
        choose_program(execution->conda_program, (const char *[]){"conda", "mamba", "micromamba"},
                       "conda", &outfit.conda_fault);
    return outfit;
}

void outfit_free(struct outfit *outfit)
{
    cgroup_survey_free(&outfit->cgroups);
    free(outfit->name);
    free(outfit->container_program);
    free(outfit->conda_program);
    free(outfit->prolog);
    free(outfit->epilog);
    free(outfit->slices_folder);
    free(outfit->mps_folder);
}

void outfit_encode(const struct outfit *outfit, struct msgpack_open site)
{
    const struct execution *execution = outfit->execution;
    msgpack_put_text(msgpack_field(site, "name"), outfit->name);
    cgroup_encode(&outfit->cgroups.tree, msgpack_field(site, "cgroups"));
    msgpack_put_int(msgpack_field(site, "log_limit_bytes"), execution->member_log_bytes);
    msgpack_put_text(msgpack_field(site, "prolog"), outfit->prolog);
    msgpack_put_text(msgpack_field(site, "epilog"), outfit->epilog);
    msgpack_put_int(msgpack_field(site, "hook_timeout_ms"), execution->hook_timeout_ms);
    msgpack_put_text(msgpack_field(site, "conda"), outfit->conda_program);
    msgpack_put_text(msgpack_field(site, "slices"), outfit->slices_folder);
    msgpack_put_text(msgpack_field(site, "mps"), outfit->mps_folder);
    struct msgpack_open container = msgpack_begin_map(msgpack_field(site, "container"));
    msgpack_put_text(msgpack_field(container, "runtime"), outfit->container_runtime);
    msgpack_put_text(msgpack_field(container, "program"), outfit->container_program);
    struct msgpack_open arguments = msgpack_begin_array(msgpack_field(container, "arguments"));
    ARRAY_EACH (argument, &execution->container_arguments)
        msgpack_put_text(msgpack_item(arguments), *argument);
}

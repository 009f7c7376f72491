/* What this host has for running members, as its configuration and its privileges allow. */
#pragma once

#include "exec/cgroup_survey.h"
#include "sense/cuda.h"
#include "wire/msgpack.h"

struct outfit {
    const struct execution *execution;
    char *name; /* "tutti-TAG": for what an agent makes outside its state folder */
    struct cgroup_survey cgroups;
    const char *container_runtime; /* "podman" or "apptainer"; NULL if there is no program */
    /* Absolute paths, or NULL. */
    char *container_program;
    char *conda_program;
    char *prolog;
    char *epilog;
    char *slices_folder; /* NULL if members cannot be held to their slices */
    char *mps_folder;
    enum cuda_driver cuda;
    /* Why there is no such program, and the fix. */
    struct error container_fault;
    struct error conda_fault;
    struct error slices_fault;
};

/* `execution` must outlive it. */
struct outfit outfit_survey(const struct execution *execution, const char *state_dir);
void outfit_free(struct outfit *outfit);

/* The absolute path for a path or a name on the PATH, which the caller frees; or NULL. */
char *outfit_find_program(const char *name);

/* Adds the fields of a shim's `site`: {name, cgroups, log_limit_bytes, prolog, epilog,
 * hook_timeout_ms, container: {runtime, program, arguments}, conda, slices, mps}. */
void outfit_encode(const struct outfit *outfit, struct msgpack_open site);

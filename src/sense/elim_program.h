/* Finds the ELIMs in a folder, and works out the command and environment that run each. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "ontology/schema.h"

/* An ELIM that exits with this status is not started again. */
#define ELIM_ABORT_STATUS 97

struct elim_program {
    const char *path;
    bool one_shot; /* an eslim, whose values outlast it */
    const char *arguments[6];
    const char **environment;
};

/* A zeroed one is empty. */
struct elim_programs {
    ARRAY(struct elim_program) all;
    struct arena arena;
};

/* Adds the folder's programs in order of name, and logs why it passes over any. */
void elim_programs_find(struct elim_programs *programs, const char *folder,
                        const struct schema *schema);

void elim_programs_free(struct elim_programs *programs);

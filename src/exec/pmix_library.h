/* libpmix, loaded without its headers. The PMIx standard fixes these layouts and numbers, and
 * tests/peers compares them with OpenPMIx's. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

enum {
    LIBPMIX_SUCCESS = 0,
    LIBPMIX_UNREACHABLE = -25,
    LIBPMIX_NOT_SUPPORTED = -47,
    LIBPMIX_DONE_AT_ONCE = -157,

    LIBPMIX_BOOL = 1,
    LIBPMIX_STRING = 3,
    LIBPMIX_UINT32 = 14,
    LIBPMIX_RANK = 40,
};

#define LIBPMIX_EVERY_RANK (UINT32_MAX - 1)

struct libpmix_proc {
    char namespace[256];
    uint32_t rank;
};

struct libpmix_info {
    char key[512];
    uint32_t flags;
    struct {
        uint16_t type;
        union {
            bool flag;
            const char *string;
            uint32_t number;
            void *largest[3];
        };
    } value;
};

typedef void libpmix_done(int status, void *context);
typedef void libpmix_gathered(int status, const char *data, size_t size, void *context,
                              void (*release)(void *), void *released);

/* The calls that the library makes, on a thread of its own. It refuses what is left NULL. */
struct libpmix_module {
    int (*connected)(const struct libpmix_proc *proc, void *client, libpmix_done *done,
                     void *context);
    int (*finalized)(const struct libpmix_proc *proc, void *client, libpmix_done *done,
                     void *context);
    int (*abort)(const struct libpmix_proc *proc, void *client, int status, const char *message,
                 struct libpmix_proc *procs, size_t count, libpmix_done *done, void *context);
    int (*fence)(const struct libpmix_proc *procs, size_t count, const struct libpmix_info *info,
                 size_t info_count, char *data, size_t size, libpmix_gathered *done, void *context);
    void *unused[13];
    void (*log)(const struct libpmix_proc *proc, const struct libpmix_info *entries, size_t count,
                const struct libpmix_info *info, size_t info_count, libpmix_done *done,
                void *context);
    void *allocate;
    int (*job_control)(const struct libpmix_proc *proc, const struct libpmix_proc *targets,
                       size_t count, const struct libpmix_info *info, size_t info_count, void *done,
                       void *context);
    void *later[64]; /* each version reads more */
};

/* Without `done`, the registrations block. */
struct libpmix {
    const char *(*Error_string)(int status);
    int (*server_init)(struct libpmix_module *module, struct libpmix_info *info, size_t count);
    int (*server_register_nspace)(const char *namespace, int local_count, struct libpmix_info *info,
                                  size_t count, libpmix_done *done, void *context);
    int (*server_register_client)(const struct libpmix_proc *proc, uid_t user, gid_t group,
                                  void *client, libpmix_done *done, void *context);
    int (*server_setup_fork)(const struct libpmix_proc *proc, char ***environment);
    int (*server_finalize)(void);
    bool is_version_3; /* which wants its maps in "pmix[...]"; later ones take plain lists */
};

/* Tries `path`, unless that is NULL, and then the system's. */
bool libpmix_load(struct libpmix *library, const char *path, struct error *error);

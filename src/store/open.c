#include "store/open.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "store/etcd.h"
#include "store/etcd_annex.h"
#include "store/sqlite.h"

struct store *store_open(uv_loop_t *loop, const struct store_settings *settings,
                         const char *state_dir, struct error *error)
{
    if (settings->is_etcd)
        return etcd_store_open(loop, settings, error);
    char *path = text_format("%s/" STORE_SQLITE_FILE, state_dir);
    struct store *store = sqlite_store_open(loop, path, error);
    free(path);
    return store;
}

static char *name_annex(const struct store_settings *settings, const char *state_dir, int64_t id)
{
    return settings->is_etcd
               ? text_format("%s" STORE_ANNEX_FOLDER "/%" PRId64 "/", settings->prefix, id)
               : text_format("%s/" STORE_ANNEX_FOLDER "/%" PRId64 ".db", state_dir, id);
}

struct store *store_open_annex(uv_loop_t *loop, const struct store_settings *settings,
                               const char *state_dir, int64_t id, struct error *error)
{
    char *name = name_annex(settings, state_dir, id);
    struct store *store = settings->is_etcd ? etcd_annex_open(loop, settings, name, error)
                                            : sqlite_store_open(loop, name, error);
    free(name);
    return store;
}

bool store_erase_annex(const struct store_settings *settings, const char *state_dir, int64_t id,
                       struct error *error)
{
    static const char *const endings[] = {"-wal", "-shm", ""};
    char *name = name_annex(settings, state_dir, id);
    bool ok = !settings->is_etcd || etcd_annex_erase(settings, name, error);
    for (size_t i = 0; ok && !settings->is_etcd && i < COUNT_OF(endings); i++) {
        char *path = text_format("%s%s", name, endings[i]);
        ok = unlink(path) == 0 || errno == ENOENT || error_system(error, "cannot remove %s", path);
        free(path);
    }
    free(name);
    return ok;
}

struct secret store_cluster_name(const struct secret *cluster_key)
{
    return secret_derive(cluster_key, SLICE("the cluster's id"));
}

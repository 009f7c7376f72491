#include "store/open.h"

#include "base/memory.h"
#include "base/text.h"
#include "store/etcd.h"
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

struct secret store_cluster_name(const struct secret *cluster_key)
{
    return secret_derive(cluster_key, SLICE("the cluster's id"));
}

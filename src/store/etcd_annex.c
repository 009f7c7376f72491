#include "store/etcd_annex.h"

#include <stdio.h>

#include "auth/secret.h"
#include "base/text.h"
#include "store/etcd_json.h"
#include "store/etcd_records.h"

enum {
    TIMEOUT_MS = 10000,
    REPEAT_MS = 1000,
};

struct annex {
    struct store store;
    struct store_settings settings;
    struct curl_library curl;
    atomic_bool closing;
    struct writer *writer;
    /* These are the writer's during a commit, and else the loop's. */
    struct etcd_client client;
    struct etcd_fence fence;
};

static struct annex *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct annex, store);
}

static bool is_closing(const void *context)
{
    return ((const struct annex *)context)->closing;
}

static bool load(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                 struct error *error)
{
    struct annex *self = self_of(store);
    return etcd_records_begin(&self->client, &self->fence, "annex", epoch, error) &&
           etcd_records_scan(&self->client, &(struct etcd_head){0}, visit, context, error);
}

static bool write_commit(void *context, const struct store_commit *commit, struct error *error)
{
    struct annex *self = context;
    return etcd_records_commit(&self->client, &self->fence, commit, error);
}

static void commit(struct store *store, int64_t epoch, const struct store_operation *operations,
                   size_t count, store_done_fn *done, void *context)
{
    writer_begin(self_of(store)->writer,
                 &(struct store_commit){epoch, operations, count, done, context});
}

static void close_store(struct store *store)
{
    struct annex *self = self_of(store);
    self->closing = true;
    writer_stop(self->writer);
    etcd_client_free(&self->client);
    free((char *)self->settings.prefix);
    free(self);
}

/* Its term's key is never made, which is just what each write then checks. The name only tells its
 * writes from another's. */
struct store *etcd_annex_open(uv_loop_t *loop, const struct store_settings *settings,
                              const char *prefix, struct error *error)
{
    struct annex *self = MEMORY_NEW(struct annex);
    self->store = (struct store){load, commit, close_store};
    self->settings = *settings;
    self->client = (struct etcd_client){&self->curl, &self->settings, is_closing, self};
    snprintf(self->fence.term.key, sizeof(self->fence.term.key), "%.24s", secret_generate().text);
    if (!curl_library_load(&self->curl, error) ||
        !(self->writer = writer_start(loop, write_commit, self, error))) {
        free(self);
        return NULL;
    }
    self->settings.prefix = text_copy(prefix);
    return &self->store;
}

bool etcd_annex_erase(const struct store_settings *settings, const char *prefix,
                      struct error *error)
{
    struct curl_library curl;
    struct etcd_client client = {&curl, settings};
    if (!curl_library_load(&curl, error))
        return false;
    etcd_json_ask_all(&client.request, prefix);
    bool ok = etcd_client_call(&client, (struct etcd_call){"kv/deleterange", TIMEOUT_MS, REPEAT_MS},
                               error) == ETCD_ANSWERED;
    etcd_client_free(&client);
    return ok;
}

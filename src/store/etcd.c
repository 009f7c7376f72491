/* Joins the election, the mirror and the writer, and tells the broker of them in order: the end of
 * a term, then the `done` of any commit from it, and only then the next term. */
#include "store/etcd.h"

#include <unistd.h>

#include "os/clock.h"
#include "store/etcd_mirror.h"
#include "store/etcd_records.h"

struct etcd_store {
    struct store store;
    struct curl_library curl;
    struct store_candidate candidate;
    struct etcd_election *election;
    struct etcd_mirror *mirror;
    struct error start_fault; /* why there is none, in spite of a campaign */
    uv_async_t wake;
    struct etcd_term term; /* the one that the broker has been told of */
    atomic_bool closing;
    struct writer *writer;
    store_done_fn *done; /* NULL unless a commit is in flight */
    void *done_context;
    bool owes_news;
    /* These are the writer's during a commit, and else the loop's. */
    struct etcd_client client;
    struct etcd_fence fence;
};

static struct etcd_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct etcd_store, store);
}

static bool has_lost(const void *context)
{
    const struct etcd_store *self = context;
    return self->closing || !self->election ||
           !etcd_election_leads(self->election, self->fence.term.number);
}

static bool blame_loss(const struct etcd_store *self, struct error *error)
{
    if (has_lost(self))
        error_fill(error, ERROR_UNAVAILABLE, "this broker does not hold the lead in etcd");
    return false;
}

static void tell(struct etcd_store *self, const struct etcd_view *view, bool is_leader)
{
    bool knows_leader = view->first_leads && (is_leader || !view->term.number);
    struct store_standing standing = {is_leader, knows_leader ? view->brokers.items[0] : NULL,
                                      (const char *const *)view->brokers.items, view->brokers.count,
                                      view->fault.code ? &view->fault : NULL};
    self->term = is_leader ? view->term : (struct etcd_term){0};
    if (self->candidate.address)
        etcd_mirror_follow(self->mirror, !standing.fault);
    self->candidate.changed(self->candidate.context, &standing);
}

static void on_wake(uv_async_t *wake)
{
    struct etcd_store *self = wake->data;
    struct etcd_view view = self->election ? etcd_election_view(self->election)
                                           : (struct etcd_view){.fault = self->start_fault};
    bool is_new_term = view.term.number && view.term.number != self->term.number;
    if (is_new_term && self->term.number) {
        uv_async_send(wake);
        tell(self, &view, false);
    } else if (is_new_term && self->done) {
        self->owes_news = true;
    } else {
        tell(self, &view, view.term.number);
    }
    etcd_view_free(&view);
}

static void campaign(struct store *store, const struct store_candidate *candidate)
{
    struct etcd_store *self = self_of(store);
    self->candidate = *candidate;
    self->election = etcd_election_start(&self->curl, self->client.settings, candidate, &self->wake,
                                         &self->start_fault);
    if (!self->election)
        uv_async_send(&self->wake);
}

static bool load(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                 struct error *error)
{
    struct etcd_store *self = self_of(store);
    self->fence.term = self->term;
    /* etcd may have been taken back to a snapshot, and agents follow no earlier epoch. */
    int64_t now_ms = clock_wall_ms();
    *epoch = *epoch > now_ms ? *epoch : now_ms;
    return (etcd_records_begin(&self->client, &self->fence, self->candidate.cluster, epoch,
                               error) &&
            etcd_mirror_visit(self->mirror, &self->client, visit, context, error)) ||
           blame_loss(self, error);
}

static bool write_commit(void *context, const struct store_commit *commit, struct error *error)
{
    struct etcd_store *self = context;
    return etcd_records_commit(&self->client, &self->fence, commit, error) ||
           blame_loss(self, error);
}

static void on_committed(void *context, const struct error *error)
{
    struct etcd_store *self = context;
    store_done_fn *done = self->done;
    self->done = NULL;
    if (self->owes_news)
        uv_async_send(&self->wake);
    self->owes_news = false;
    done(self->done_context, error);
}

static void commit(struct store *store, int64_t epoch, const struct store_operation *operations,
                   size_t count, store_done_fn *done, void *context)
{
    struct etcd_store *self = self_of(store);
    self->done = done;
    self->done_context = context;
    writer_begin(self->writer,
                 &(struct store_commit){epoch, operations, count, on_committed, self});
}

static bool leads(struct store *store)
{
    const struct etcd_store *self = self_of(store);
    return self->election && etcd_election_leads(self->election, self->term.number);
}

static bool is_set(const void *flag)
{
    return flag && *(const atomic_bool *)flag;
}

static bool scan(struct store *store, const atomic_bool *stop, int64_t *epoch,
                 store_visit_fn *visit, void *context, struct error *error)
{
    struct etcd_store *self = self_of(store);
    struct etcd_client own = {&self->curl, self->client.settings, is_set, (const void *)stop};
    struct etcd_head head;
    bool ok = etcd_records_scan(&own, &head, visit, context, error);
    if (ok)
        *epoch = head.epoch;
    etcd_client_free(&own);
    return ok;
}

static bool check_cluster(struct store *store, const char *cluster, struct error *error)
{
    struct etcd_store *self = self_of(store);
    struct etcd_client own = {&self->curl, self->client.settings};
    bool ok = etcd_records_check_cluster(&own, cluster, error);
    etcd_client_free(&own);
    return ok;
}

static void release(uv_handle_t *wake)
{
    free(wake->data);
}

static void close_store(struct store *store)
{
    struct etcd_store *self = self_of(store);
    self->closing = true;
    writer_stop(self->writer);
    etcd_election_stop(self->election);
    etcd_mirror_stop(self->mirror);
    etcd_client_free(&self->client);
    uv_close((uv_handle_t *)&self->wake, release);
}

static bool check_file(const char *setting, const char *path, struct error *error)
{
    return !path || access(path, R_OK) == 0 ||
           error_system(error, "store.%s: cannot read %s", setting, path);
}

struct store *etcd_store_open(uv_loop_t *loop, const struct store_settings *settings,
                              struct error *error)
{
    struct etcd_store *self = MEMORY_NEW(struct etcd_store);
    self->store = (struct store){
        load, commit, close_store, campaign, scan, .leads = leads, .check_cluster = check_cluster};
    self->client = (struct etcd_client){&self->curl, settings, has_lost, self};
    if (!check_file("ca_file", settings->ca_file, error) ||
        !check_file("cert_file", settings->cert_file, error) ||
        !check_file("key_file", settings->key_file, error) ||
        !curl_library_load(&self->curl, error) ||
        !(self->mirror = etcd_mirror_start(&self->curl, settings, error)) ||
        !(self->writer = writer_start(loop, write_commit, self, error))) {
        etcd_mirror_stop(self->mirror);
        free(self);
        return NULL;
    }
    uv_async_init(loop, &self->wake, on_wake);
    self->wake.data = self;
    return &self->store;
}

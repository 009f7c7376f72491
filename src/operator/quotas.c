#include "operator/quotas.h"

#include "base/text.h"
#include "kube/quota.h"
#include "kube/shares.h"
#include "os/log.h"
#include "substrate/runai.h"

enum {
    /* Work that has been admitted is no demand until its pods are there, so a fall is waited out.
     */
    TICKS_BEFORE_FALLING = 2,
    /* A rise waits this long for others' falls. While quotas added up to more than there is, Kueue
     * would admit the owner's work and preempt nothing for it. */
    MOST_TICKS_BEFORE_RISING = 4,
    /* KAI may take a share for a hundredth more while it admits it than afterwards. It also adds in
     * floating point, where three tenths are more than 0.3. */
    KAI_HEADROOM_MILLI = 11,
};

struct written {
    struct cluster *cluster;
    char *subject;
    double gpus;      /* that are due */
    int lower_ticks;  /* for which that has been less than it grants */
    int higher_ticks; /* or more */
    struct kube_call *call;
};

struct quotas {
    ARRAY(struct written) all; /* as in the settings */
    struct runai *runai;
};

struct quotas *quotas_create(struct cluster *cluster)
{
    struct quotas *quotas = MEMORY_NEW(struct quotas);
    ARRAY_EACH (quota, &cluster->settings->quotas)
        ARRAY_PUSH(&quotas->all,
                   (struct written){
                       cluster, text_format("%s/%s", quota_kind_names[quota->kind], quota->key)});
    if (cluster->settings->runai.client_id)
        quotas->runai = runai_create(cluster->site->loop, &cluster->settings->runai);
    return quotas;
}

void quotas_destroy(struct quotas *quotas)
{
    ARRAY_EACH (written, &quotas->all) {
        kube_api_cancel(&written->call);
        free(written->subject);
    }
    ARRAY_FREE(&quotas->all);
    runai_destroy(quotas->runai);
    free(quotas);
}

/* In thousandths of GPUs: what the cluster has of one group, and what each account there uses of
 * that. */
struct census {
    int64_t capacity;
    int64_t *used;
};

static struct census take_census(const struct cluster *cluster, const struct board *board)
{
    struct census census = {.used = memory_zeroed(board->accounts.count, sizeof(*census.used))};
    ARRAY_EACH (lot, &board->pool->lots) {
        const struct cluster_node *node = (*lot)->machine->node;
        if (!node || strcmp(node->cluster, cluster->name) != 0)
            continue;
        census.capacity += (*lot)->sums.capacity.of[ASSET_GPU];
        ARRAY_EACH (grant, &(*lot)->grants) {
            const struct account *account = member_of(*grant)->allocation->stake.account;
            for (; account && (*grant)->is_in[TENSE_PLANNED]; account = account->parent)
                census.used[account - board->accounts.all] += (*grant)->amount.of[ASSET_GPU];
        }
    }
    return census;
}

/* A ResourceQuota refuses pods, and so hides all demand beyond it. It is therefore given what
 * nobody wants as well, and never less than what its consumer owns. */
static int64_t due_in(const struct board *board, const struct census *census,
                      const struct consumer *consumer, enum quota_kind kind)
{
    const struct account *account = accounts_of(&board->accounts, consumer);
    int64_t milli = account->entitled.of[ASSET_GPU];
    if (kind == QUOTA_RESOURCE_QUOTA) {
        milli += account->spare.of[ASSET_GPU];
        milli = milli > account->terms.own.of[ASSET_GPU] ? milli : account->terms.own.of[ASSET_GPU];
        milli = milli < account->terms.cap.of[ASSET_GPU] ? milli : account->terms.cap.of[ASSET_GPU];
    }
    milli -= account->used[BOOK_PLANNED].of[ASSET_GPU] - census->used[consumer->index];
    return milli < 0 ? 0 : milli < census->capacity ? milli : census->capacity;
}

static void complain(const struct written *written, const char *cause)
{
    char *text = cause ? text_format("cannot write to %s: %s", written->subject, cause) : NULL;
    cluster_complain(written->cluster, written->subject, text);
    free(text);
}

static void on_written(void *context, const struct kube_reply *reply)
{
    const struct written *written = context;
    complain(written, reply->message);
    if (kube_succeeded(reply))
        log_info("cluster %s: %s now grants %g GPUs", written->cluster->name, written->subject,
                 written->gpus);
}

static const struct kube_object *find_object(const struct cluster *cluster,
                                             const struct cluster_quota *quota)
{
    return map_get(&cluster->world.objects[kube_kind_of_quota(quota->kind)], slice_of(quota->key));
}

/* False, with ERROR_UNAVAILABLE if that is nobody's fault, unless it could be written now. */
static bool read_granted(const struct cluster *cluster, const struct cluster_quota *quota,
                         double *gpus, struct error *error)
{
    if (quota->kind == QUOTA_PROJECT)
        return runai_granted(cluster->quotas->runai, quota->key, gpus, error);
    const struct kube_mirror *mirror = &cluster->mirrors[kube_kind_of_quota(quota->kind)];
    const struct kube_object *object = find_object(cluster, quota);
    if (!mirror->is_live && mirror->state != MIRROR_ABSENT)
        return error_set(error, ERROR_UNAVAILABLE, "it is not in sight");
    if (!object)
        return error_invalid(error, "there is none; make it, with any number of GPUs");
    *gpus = kube_quota_read(object).granted[ASSET_GPU];
    return kube_quota_check(object, error);
}

static void compare(struct written *written, const struct cluster_quota *quota, int64_t due_milli,
                    bool has_shares)
{
    struct error error;
    double granted = 0;
    written->gpus = kube_quota_round(quota->kind, due_milli);
    if (has_shares && quota->kind == QUOTA_QUEUE && written->gpus > 0)
        written->gpus = (round(written->gpus * 1000) + KAI_HEADROOM_MILLI) / 1000;
    bool ok = read_granted(written->cluster, quota, &granted, &error);
    written->lower_ticks = ok && written->gpus < granted ? written->lower_ticks + 1 : 0;
    written->higher_ticks = ok && !(written->gpus <= granted) ? written->higher_ticks + 1 : 0;
    if (!ok && error.code != ERROR_UNAVAILABLE)
        complain(written, error.message);
    else if (ok && !written->lower_ticks && !written->higher_ticks)
        complain(written, NULL);
}

static void send_quota(struct written *written, const struct cluster_quota *quota)
{
    struct cluster *cluster = written->cluster;
    if (quota->kind == QUOTA_PROJECT) {
        double granted;
        if (runai_granted(cluster->quotas->runai, quota->key, &granted, &(struct error){0}))
            runai_grant(cluster->quotas->runai, quota->key, written->gpus); /* one at a time */
        return;
    }
    const struct kube_object *object = find_object(cluster, quota);
    struct kube_order order = {"PATCH",
                               cluster_path(cluster, object, ""),
                               .content_type = KUBE_JSON_PATCH,
                               KUBE_USUAL,
                               .done = on_written,
                               written};
    kube_quota_patch(object, written->gpus, &order.body, &(struct error){0});
    kube_api_call(cluster->api, order, &written->call);
}

static void write_all(struct cluster *cluster, const int64_t *due_milli)
{
    const struct cluster_quota *quotas = cluster->settings->quotas.items;
    struct written *all = cluster->quotas->all.items;
    bool is_any_falling = false;
    bool has_shares =
        cluster->world.objects[KUBE_QUEUE].count && kube_world_has_shares(&cluster->world);
    for (size_t i = 0; i < cluster->quotas->all.count; i++) {
        if (!all[i].call)
            compare(&all[i], &quotas[i], due_milli[i], has_shares);
        is_any_falling |= all[i].lower_ticks > 0;
    }
    for (size_t i = 0; i < cluster->quotas->all.count; i++) {
        bool is_due = all[i].lower_ticks >= TICKS_BEFORE_FALLING ||
                      all[i].higher_ticks >= (is_any_falling ? MOST_TICKS_BEFORE_RISING : 1);
        if (is_due && !all[i].call)
            send_quota(&all[i], &quotas[i]);
    }
}

void quotas_tick(struct cluster *cluster)
{
    const struct scheduler *scheduler = cluster->scheduler;
    const struct cluster_settings *settings = cluster->settings;
    if (!settings->quotas.count || scheduler->is_settling || scheduler->fleet.stale.count)
        return;
    int64_t *due = memory_zeroed(settings->quotas.count, sizeof(*due));
    bool is_blind = false;
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct board *board = &scheduler->boards[group];
        struct census census = take_census(cluster, board);
        is_blind |= census.capacity && pool_is_blind(board->pool);
        for (size_t i = 0; i < settings->quotas.count; i++) {
            const struct cluster_quota *quota = &settings->quotas.items[i];
            due[i] += due_in(
                board, &census,
                consumer_tree_find(scheduler->governance->consumers, slice_of(quota->consumer)),
                quota->kind);
        }
        free(census.used);
    }
    if (!is_blind)
        write_all(cluster, due);
    free(due);
}

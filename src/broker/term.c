#include "broker/term.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/audit.h"
#include "broker/bundles.h"
#include "broker/cloud.h"
#include "broker/enrolments.h"
#include "broker/http.h"
#include "broker/keyring.h"
#include "broker/kubernetes.h"
#include "broker/overflow.h"
#include "broker/peer.h"
#include "broker/records.h"
#include "broker/services.h"
#include "broker/sharing.h"
#include "broker/step.h"
#include "broker/usage.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "store/open.h"

enum {
    RELOAD_PERIOD_MS = 1000,
    LEAST_CLOCK_STEP_MS = 50,
    HISTORY_PERIOD_MS =
        60000, /* a restart takes use to have been as it is, for at most this long */
};

static void create_records(struct broker *broker, const struct governance *governance)
{
    scheduler_init(&broker->scheduler, broker->ontology, governance);
    broker->scheduler.utc_offset_ms = clock_utc_offset_ms();
    broker->ledger = usage_create_ledger(broker->journal);
    broker->keyring = keyring_create();
    broker->enrolments = enrolments_create();
    broker->audit = audit_create();
    broker->services = services_create();
    broker->clusters = clusters_create();
    broker->cloud = cloud_create(broker);
}

static void free_records(struct broker *broker)
{
    cloud_destroy(broker->cloud);
    services_destroy(broker->services);
    audit_destroy(broker->audit);
    enrolments_destroy(broker->enrolments);
    keyring_destroy(broker->keyring);
    ledger_destroy(broker->ledger);
    batches_free(&broker->batches);
    scheduler_free(&broker->scheduler);
    clusters_destroy(broker->clusters);
}

static void on_tick(void *context);

static void take_config(struct broker *broker, const struct config *config)
{
    broker->options.config = config;
    broker->digests = config->digests;
    broker->ontology = ontology_clone(config->ontology);
    broker->sharing = sharing_create(broker->loop, broker->ontology);
    broker->bundles = bundles_create(config);
    create_records(broker, &config->governance);
}

static void drop_config(struct broker *broker)
{
    free_records(broker);
    bundles_destroy(broker->bundles);
    sharing_destroy(broker->sharing);
    config_destroy(broker->applied);
    broker->applied = NULL;
    ontology_destroy(broker->ontology);
}

void term_init(struct broker *broker)
{
    broker->tick = ticker_create(broker->loop, on_tick, broker);
    take_config(broker, broker->options.config);
    error_fill(&broker->fault, ERROR_UNAVAILABLE, "the brokers are choosing a leader");
}

void term_free(struct broker *broker)
{
    broker->available = false;
    cloud_end(broker);
    overflow_end(broker);
    kubernetes_end(broker);
    services_end(broker);
    journal_destroy(broker->journal);
    ticker_destroy(broker->tick);
    ticker_destroy(broker->next_turn);
    drop_config(broker);
    free(broker->leader);
    buffer_free(&broker->brokers);
}

/* The records are held first, since the revisions say how the rest are to be taken. */
static bool hold_record(void *held, struct slice key, struct slice value, struct error *error)
{
    (void)error;
    msgpack_put_binary(held, key);
    msgpack_put_binary(held, value);
    return true;
}

static bool visit_held(struct slice held, store_visit_fn *visit, void *context, struct error *error)
{
    for (struct slice key, value; msgpack_take(&held, &key) && msgpack_take(&held, &value);) {
        if (!visit(context, msgpack_bytes(key), msgpack_bytes(value), error))
            return false;
    }
    return true;
}

static bool find_files(void *record, struct slice key, struct slice value, struct error *error)
{
    (void)error;
    if (slice_is(key, BUNDLES_KEY))
        *(struct slice *)record = value;
    return true;
}

/* Another broker may have applied anything since this one last led. */
static bool adopt_config(struct broker *broker, struct slice held, struct error *error)
{
    const struct broker_options *options = &broker->options;
    const struct config *config = NULL;
    struct slice record = {0};
    struct buffer files = {0};
    drop_config(broker);
    revisions_free(options->revisions);
    if (visit_held(held, revisions_restore, options->revisions, error) &&
        visit_held(held, find_files, &record, error)) {
        bundles_unseal(broker, record, &files);
        config = options->adopt(options->context, buffer_slice(&files), error);
    }
    take_config(broker, config ? config : broker->first_config);
    buffer_free(&files);
    return config != NULL;
}

struct loading {
    struct broker *broker;
    struct records_loader *records;
};

static bool restore_servers(struct broker *broker, struct slice name, struct slice record)
{
    return clusters_restore(broker->clusters, name, record);
}

static bool take_record(void *context, struct slice key, struct slice value, struct error *error)
{
    static const struct {
        const char *prefix;
        bool (*restore)(struct broker *broker, struct slice name, struct slice record);
    } kinds[] = {
        {AUDIT_PREFIX, audit_restore},           {CLUSTERS_PREFIX, restore_servers},
        {ENROLMENTS_PREFIX, enrolments_restore}, {KEYRING_PREFIX, keyring_restore},
        {SERVICES_PREFIX, services_restore},     {ESTATE_PREFIX, cloud_restore},
    };
    struct loading *loading = context;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (slice_starts_with(key, kinds[i].prefix))
            return kinds[i].restore(loading->broker, slice_skip(key, strlen(kinds[i].prefix)),
                                    value) ||
                   error_set(error, ERROR_FAILED, "the store is damaged at %s", TEXT_SHOWN(key));
    }
    if (slice_is(key, BUNDLES_KEY))
        return true;
    if (!slice_starts_with(key, REVISIONS_PREFIX))
        return records_take(loading->records, key, value, error);
    revisions_note_stored(loading->broker->options.revisions, key);
    return true;
}

static bool take_records(struct broker *broker, struct slice held, struct error *error)
{
    const struct governance *in_force = broker->scheduler.governance;
    free_records(broker);
    create_records(broker, in_force);
    revisions_forget_stored(broker->options.revisions);
    struct loading loading = {broker,
                              records_begin(broker->journal, &broker->scheduler, &broker->batches,
                                            broker->ledger, clock_wall_ms())};
    bool ok = visit_held(held, take_record, &loading, error);
    records_end(loading.records, ok);
    if (ok) {
        revisions_save(broker->options.revisions, broker->journal);
        bundles_save(broker);
        journal_seal(broker->journal);
    }
    return ok;
}

/* A broker that cannot take what a shared store holds gives way, since another may. */
static bool begin(struct broker *broker, struct error *error)
{
    term_read_clock(broker);
    struct buffer held = {0};
    bool is_shared = broker->store->campaign != NULL;
    bool is_read = journal_load(broker->journal, hold_record, &held, error);
    broker->available = is_read &&
                        (!is_shared || adopt_config(broker, buffer_slice(&held), error)) &&
                        take_records(broker, buffer_slice(&held), error);
    buffer_free(&held);
    if (broker->available) {
        ticker_once(broker->tick, SCHEDULER_TICK_MS);
        services_begin(broker);
        kubernetes_begin(broker);
        cloud_begin(broker);
        overflow_begin(broker);
        peer_lead_all(broker);
    } else if (is_read && is_shared) {
        broker->is_leader = false;
        broker->options.failed(broker->options.context, error);
    }
    return broker->available;
}

/* Callers are dropped, since they have been told of, or hold on to, a state that may never have
 * been stored. Agents come back and report all that they run. */
static void end(struct broker *broker)
{
    if (!broker->available)
        return;
    broker->available = false;
    broker_http_end_all(broker);
    peer_close_all(broker, &broker->fault);
    cloud_end(broker);
    overflow_end(broker);
    kubernetes_end(broker);
    services_end(broker);
}

static void fail(struct broker *broker, const struct error *error)
{
    error_set(&broker->fault, ERROR_UNAVAILABLE,
              "the broker cannot use its store, and keeps trying: %s", error->message);
    end(broker);
    ticker_once(broker->tick, RELOAD_PERIOD_MS);
}

static void on_store_failed(void *context, const struct error *error)
{
    struct broker *broker = context;
    if (!broker->is_leader)
        return;
    log_error("a write failed, so the state will be read again: %s", error->message);
    fail(broker, error);
}

static void on_tick(void *context)
{
    struct broker *broker = context;
    struct error error;
    if (!broker->is_leader)
        return;
    if (!broker->available && !begin(broker, &error)) {
        if (broker->is_leader && !strstr(broker->fault.message, error.message))
            log_error("cannot read the store: %s", error.message);
        fail(broker, &error);
        return;
    }
    int64_t now_ms = term_read_clock(broker);
    broker->scheduler.utc_offset_ms = clock_utc_offset_ms();
    broker->next_tick_ms = now_ms + SCHEDULER_TICK_MS;
    scheduler_tick(&broker->scheduler, now_ms);
    if (broker->scheduler.governance->half_life_ms &&
        llabs(now_ms - broker->history_saved_at_ms) >= HISTORY_PERIOD_MS) {
        records_save_history(broker->journal, &broker->scheduler);
        broker->history_saved_at_ms = now_ms;
    }
    step_run(broker, now_ms);
}

static void stand_by(struct broker *broker, const struct store_standing *standing)
{
    struct error why;
    if (standing->fault)
        error_fill(&why, ERROR_UNAVAILABLE, "this broker cannot stand for election: %s",
                   standing->fault->message);
    else if (standing->leader)
        error_fill(&why, ERROR_UNAVAILABLE, "this broker is a standby; the leader is at %s",
                   standing->leader);
    else
        error_fill(&why, ERROR_UNAVAILABLE, "the brokers are choosing a leader");
    if (strcmp(why.message, broker->fault.message) != 0)
        log_line(standing->fault ? "warning" : "info", "%s", why.message);
    broker->fault = why;
    end(broker);
}

static void on_standing(void *context, const struct store_standing *standing)
{
    struct broker *broker = context;
    bool has_won = standing->is_leader && !broker->is_leader;
    broker->is_leader = standing->is_leader;
    free(broker->leader);
    broker->leader = text_copy(standing->leader);
    broker->brokers.size = 0;
    for (size_t i = 0; i < standing->broker_count; i++)
        buffer_printf(&broker->brokers, "%s%s", i ? "," : "", standing->brokers[i]);
    if (standing->fault && standing->fault->code != ERROR_UNAVAILABLE) {
        broker->options.failed(broker->options.context, standing->fault);
    } else if (!standing->is_leader) {
        stand_by(broker, standing);
        peer_lead_all(broker);
    } else if (has_won) {
        log_info("this broker now leads");
        on_tick(broker);
    } else if (broker->available) {
        peer_lead_all(broker);
    }
}

int64_t term_read_clock(struct broker *broker)
{
    int64_t now_ms = clock_wall_ms();
    int64_t step_ms = now_ms - clock_steady_ms() - broker->wall_ahead_ms;
    if (llabs(step_ms) >= LEAST_CLOCK_STEP_MS) {
        broker->wall_ahead_ms += step_ms;
        scheduler_note_clock_step(&broker->scheduler, step_ms);
    }
    return now_ms;
}

bool term_check_lease(const struct broker *broker, struct error *error)
{
    return !broker->available || !broker->store->leads || broker->store->leads(broker->store) ||
           error_set(error, ERROR_UNAVAILABLE, "this broker's lease has run out");
}

bool term_open(struct broker *broker, struct error *error)
{
    const struct broker_options *options = &broker->options;
    if (!(broker->store = store_open(broker->loop, options->store, options->state_dir, error)))
        return false;
    broker->journal = journal_create(broker->store, on_store_failed, broker);
    broker->is_leader = !broker->store->campaign;
    if (broker->is_leader)
        return begin(broker, error);
    broker->store->campaign(
        broker->store,
        &(struct store_candidate){options->address, broker->cluster_id.text, on_standing, broker});
    return true;
}

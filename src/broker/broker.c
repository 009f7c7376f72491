#include "broker/broker.h"

#include "base/text.h"
#include "broker/http.h"
#include "broker/jobs.h"
#include "broker/peer.h"
#include "broker/records.h"
#include "broker/sharing.h"
#include "broker/step.h"
#include "broker/usage.h"
#include "client/client.h"
#include "net/listener.h"
#include "net/socket.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "store/open.h"

enum {
    RELOAD_PERIOD_MS = 1000,
    HISTORY_PERIOD_MS =
        60000, /* a restart takes use to have been as it is, for at most this long */
};

struct loading {
    struct revisions *revisions;
    struct records_loader *records;
};

static bool take_record(void *context, struct slice key, struct slice value, struct error *error)
{
    struct loading *loading = context;
    if (!slice_starts_with(key, REVISIONS_PREFIX))
        return records_take(loading->records, key, value, error);
    revisions_note_stored(loading->revisions, key);
    return true;
}

static bool load(struct broker *broker, struct error *error)
{
    const struct governance *in_force = broker->scheduler.governance;
    ledger_destroy(broker->ledger);
    broker->ledger = usage_create_ledger(broker->journal);
    batches_free(&broker->batches);
    scheduler_free(&broker->scheduler);
    scheduler_init(&broker->scheduler, broker->ontology, in_force);
    broker->scheduler.utc_offset_ms = clock_utc_offset_ms();
    revisions_forget_stored(broker->options.revisions);
    struct loading loading = {broker->options.revisions,
                              records_begin(broker->journal, &broker->scheduler, &broker->batches,
                                            broker->ledger, clock_wall_ms())};
    broker->available = journal_load(broker->journal, take_record, &loading, error);
    records_end(loading.records, broker->available);
    if (broker->available) {
        revisions_save(broker->options.revisions, broker->journal);
        journal_seal(broker->journal);
    }
    return broker->available;
}

static void become_unavailable(struct broker *broker, const struct error *error)
{
    error_set(&broker->fault, ERROR_UNAVAILABLE,
              "the broker cannot use its store, and keeps trying: %s", error->message);
    broker->available = false;
    ticker_once(broker->tick, RELOAD_PERIOD_MS);
}

/* Peers are dropped, since they have been told of, or hold on to, a state that may never have been
 * stored. Agents come back and report all that they run. */
static void on_store_failed(void *context, const struct error *error)
{
    struct broker *broker = context;
    log_error("a write failed, so the state will be read again: %s", error->message);
    become_unavailable(broker, error);
    jobs_fail_waits(broker, &broker->fault);
    peer_close_all(broker, broker->fault.message);
}

static void on_tick(void *context)
{
    struct broker *broker = context;
    struct error error;
    if (!broker->available && !load(broker, &error)) {
        become_unavailable(broker, &error);
        return;
    }
    int64_t now_ms = clock_wall_ms();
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

static bool load_secret(const char *state_dir, const char *name, struct secret *secret,
                        struct error *error)
{
    char *path = text_format("%s/%s", state_dir, name);
    bool ok = secret_load(path, secret, error);
    free(path);
    return ok;
}

static bool open_store(struct broker *broker, struct error *error)
{
    struct store *store = broker->store =
        store_open(broker->loop, &broker->options.config->store, broker->options.state_dir, error);
    if (store)
        broker->journal = journal_create(store, on_store_failed, broker);
    return store && load(broker, error);
}

struct broker *broker_start(uv_loop_t *loop, const struct broker_options *options,
                            struct error *error)
{
    struct broker *broker = MEMORY_NEW(struct broker);
    *broker =
        (struct broker){.options = *options, .loop = loop, .digests = options->config->digests};
    list_init(&broker->peers);
    broker->ontology = ontology_clone(options->config->ontology);
    scheduler_init(&broker->scheduler, broker->ontology, &options->config->governance);
    broker->sharing = sharing_create(loop, broker->ontology);
    broker->tick = ticker_create(loop, on_tick, broker);
    broker->http = http_server_start(loop, options->listener, &broker_http_handlers, broker);
    int local = -1;
    if (!load_secret(options->state_dir, "token", &broker->token, error) ||
        !load_secret(options->state_dir, "environment.key", &broker->environment_key, error) ||
        !open_store(broker, error) ||
        (local = socket_listen_local(options->state_dir, CLIENT_SOCKET_NAME, error)) < 0) {
        broker_stop(broker);
        return NULL;
    }
    broker->local = listener_start(loop, local, peer_accept_local, broker);
    ticker_once(broker->tick, SCHEDULER_TICK_MS);
    return broker;
}

void broker_stop(struct broker *broker)
{
    if (!broker)
        return;
    listener_stop(broker->local);
    http_server_stop(broker->http);
    peer_close_all(broker, "the broker is stopping");
    journal_destroy(broker->journal);
    ticker_destroy(broker->tick);
    ticker_destroy(broker->next_turn);
    sharing_destroy(broker->sharing);
    ledger_destroy(broker->ledger);
    batches_free(&broker->batches);
    scheduler_free(&broker->scheduler);
    config_destroy(broker->applied);
    ontology_destroy(broker->ontology);
    map_free(&broker->agents);
    map_free(&broker->job_waits);
    free(broker->last_submitter_name);
    free(broker);
}

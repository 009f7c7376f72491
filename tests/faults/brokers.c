#include "brokers.h"

#include "base/text.h"
#include "broker/records.h"
#include "broker/state.h"
#include "broker/usage.h"
#include "disk.h"
#include "network.h"
#include "os/clock.h"
#include "wire/msgpack_json.h"

#define CONFIG_PATH "/tutti.yaml"

struct daemon {
    struct revisions revisions;
    struct config *adopted;
    struct broker *broker;
};

struct config *brokers_read_config(void)
{
    struct error error;
    struct config *config = config_read_text(CONFIG_PATH, buffer_slice(&world.config_text),
                                             CONFIG_LIVE, &(struct config_files){0}, &error);
    REQUIRE(config, "%s", error.message);
    return config;
}

const char *brokers_address(const struct node *node)
{
    static const char *const addresses[MOST_BROKERS] = {"broker1:7400", "broker2:7400",
                                                        "broker3:7400"};
    return addresses[node->number];
}

static void note_file(struct daemon *daemon)
{
    struct revision file = {.origin = REVISION_UP, .path = text_copy(CONFIG_PATH)};
    buffer_append_slice(&file.text, buffer_slice(&world.config_text));
    revisions_add(&daemon->revisions, &file, "root", clock_wall_ms());
}

/* A new one each time, so that ASan sees what still points at the last term's. */
static const struct config *adopt(void *context, struct slice files, struct error *error)
{
    (void)files, (void)error;
    struct daemon *daemon = context;
    config_destroy(daemon->adopted);
    note_file(daemon);
    return daemon->adopted = brokers_read_config();
}

static void on_failed(void *context, const struct error *error)
{
    (void)context;
    world_fail("a broker gives up: %s", error->message);
}

static void release(void *state)
{
    struct daemon *daemon = state;
    broker_stop(daemon->broker);
    config_destroy(daemon->adopted);
    revisions_free(&daemon->revisions);
}

void brokers_start(struct node *node)
{
    struct daemon *daemon = ARENA_NEW(&world.arena, struct daemon);
    struct process *process = process_create(node, release, daemon);
    note_file(daemon);
    struct broker_options options = {
        .config = world.config,
        .revisions = &daemon->revisions,
        .store = &world.config->store,
        .settings = &world.config->broker,
        .state_dir = "/dev/null/state", /* which cannot exist */
        .listener = NETWORK_LISTENER,
        .address = brokers_address(node),
        .root_token = true,
        .adopt = adopt,
        .failed = on_failed,
        .context = daemon,
    };
    struct error error;
    daemon->broker = broker_start(&process->loop, &options, &error);
    REQUIRE(daemon->broker, "a broker cannot start: %s", error.message);
}

static bool take_record(void *loader, struct slice key, struct slice value, struct error *error)
{
    static const char *const prefixes[] = {"environment/", "host/", "job/", "last_job", "usage/"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (slice_starts_with(key, prefixes[i]))
            return records_take(loader, key, value, error);
    }
    return true;
}

static void compare(const char *name, struct buffer records[2])
{
    struct buffer texts[2] = {0};
    if (!slice_equal(buffer_slice(&records[0]), buffer_slice(&records[1]))) {
        msgpack_to_json(&texts[0], buffer_slice(&records[0]));
        msgpack_to_json(&texts[1], buffer_slice(&records[1]));
        world_fail("memory and the store differ in %s:\n%s\n%s", name, buffer_text(&texts[0]),
                   buffer_text(&texts[1]));
    }
    buffer_free(&records[0]);
    buffer_free(&records[1]);
}

/* Members' ends are not stored until their attempt is over, since agents repeat them. So a job that
 * is being cancelled may know its exit code, and a host that has work that it is lost. */
static void encode_job(const struct job *job, struct buffer *out)
{
    struct job stored = *job;
    if (job_is_active(job) && job->verdict == JOB_CANCELLED)
        stored.exit_code = JOB_NO_EXIT_CODE;
    struct msgpack_open parts = msgpack_begin_array(out);
    job_encode_submission(job, msgpack_item(parts));
    job_encode_outcome(&stored, msgpack_item(parts));
    msgpack_put_int(msgpack_item(parts), (int64_t)job->environment.size);
}

static void encode_host(const struct machine *machine, struct buffer *out)
{
    struct machine stored = *machine;
    stored.is_lost &= !machine->used[TENSE_PRESENT].of[ASSET_CPU];
    scheduler_encode_host(&stored, out);
}

static void compare_all(const struct scheduler *live, struct scheduler *rebuilt)
{
    struct buffer records[2] = {0};
    REQUIRE(live->jobs.count == rebuilt->jobs.count &&
                scheduler_last_id(live) == scheduler_last_id(rebuilt),
            "memory and the store differ in what jobs there have been");
    for (size_t i = 0; i < live->jobs.count; i++) {
        encode_job(live->jobs.items[i], &records[0]);
        encode_job(rebuilt->jobs.items[i], &records[1]);
        compare("a job", records);
    }
    ARRAY_EACH (machine, &live->fleet.machines) {
        if (!*machine)
            continue;
        encode_host(*machine, &records[0]);
        encode_host(fleet_add(&rebuilt->fleet, slice_of((*machine)->name), 0), &records[1]);
        compare((*machine)->name, records);
    }
}

void brokers_check_memory(void)
{
    struct process *process = world.current = disk_writer();
    struct broker *broker = process ? ((struct daemon *)process->state)->broker : NULL;
    if (!broker || !broker->available || !disk_is_level_with(broker->store))
        return;
    struct journal *journal = journal_create(disk_open_view(), NULL, NULL);
    struct ontology *ontology = ontology_clone(world.config->ontology);
    struct ledger *ledger = usage_create_ledger(journal);
    struct batches batches = {0};
    struct scheduler rebuilt;
    scheduler_init(&rebuilt, ontology, &world.config->governance);
    struct records_loader *loader =
        records_begin(journal, &rebuilt, &batches, ledger, clock_wall_ms());
    records_end(loader, journal_load(journal, take_record, loader, &(struct error){0}));
    compare_all(&broker->scheduler, &rebuilt);
    ledger_destroy(ledger);
    batches_free(&batches);
    scheduler_free(&rebuilt);
    ontology_destroy(ontology);
    journal_destroy(journal);
}

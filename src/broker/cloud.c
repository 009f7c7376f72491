#include "broker/cloud.h"

#include <dirent.h>
#include <inttypes.h>

#include "base/text.h"
#include "broker/enrolments.h"
#include "broker/keyring.h"
#include "broker/runner.h"
#include "broker/step.h"
#include "cloud/errands.h"
#include "cloud/shopping.h"
#include "cloud/upkeep.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "substrate/script.h"

enum {
    GLANCE_MS = 25, /* while a script is young */
    YOUNG_MS = 2000,
    LONGEST_REST_MS = 1000,
    SHOPPING_PARTS = 20, /* it takes at most one of so many parts of the time */
};

struct cloud {
    struct broker *broker;
    struct estate estate;
    struct ticker *ticker; /* NULL outside a term */
    struct journal_waiter waiter;
    bool is_waiting;
    int64_t steps_at_ms;
    int64_t shops_at_ms;
    int64_t serial;
    ARRAY(char *) spent;  /* folders, to remove once what was in them is in the store */
    size_t storing_count; /* of those */
};

/* A host that the configuration names may have certifications, which would pass with its name. */
static bool knows(void *context, const char *host)
{
    struct broker *broker = context;
    if (ontology_find(broker_policy(broker)->ontology, ENTITY_HOST, slice_of(host),
                      &(struct entity){0}))
        return true;
    const struct machine *machine = estate_machine(&broker->cloud->estate, host);
    return (machine && (machine->boot_id || machine->node)) || enrolments_has_agent(broker, host);
}

static void revoke_tokens(void *broker, const char *host)
{
    keyring_withdraw_invitations(broker, host);
}

static void expel(void *broker, const char *host)
{
    enrolments_drop_agent(broker, host);
}

static bool could_run(void *broker, const struct job *job)
{
    return shopping_could_serve(cloud_estate(broker), job);
}

struct cloud *cloud_create(struct broker *broker)
{
    struct cloud *cloud = MEMORY_NEW(struct cloud);
    cloud->broker = broker;
    cloud->estate = (struct estate){
        &broker->scheduler, {knows, revoke_tokens, expel, broker}, .now_ms = clock_wall_ms()};
    broker->scheduler.catalogue = (struct catalogue){could_run, broker};
    return cloud;
}

void cloud_destroy(struct cloud *cloud)
{
    ARRAY_EACH (errand, &cloud->estate.errands)
        runner_destroy((*errand)->runner);
    ARRAY_EACH (folder, &cloud->spent)
        free(*folder);
    ARRAY_FREE(&cloud->spent);
    estate_free(&cloud->estate);
    free(cloud);
}

bool cloud_restore(struct broker *broker, struct slice key, struct slice record)
{
    return estate_restore(&broker->cloud->estate, key, record);
}

struct estate *cloud_estate(struct broker *broker)
{
    struct estate *estate = &broker->cloud->estate;
    estate->settings = &broker_policy(broker)->cloud;
    estate->now_ms = clock_wall_ms();
    return estate;
}

static bool is_in_doubt(const struct estate *estate, int64_t order)
{
    const struct rental *rental = estate_find(estate, order);
    return rental && rental->state == RENTAL_DOUBTED;
}

static void hear(struct cloud *cloud, struct errand *errand, struct errand_outcome *outcome)
{
    struct estate *estate = &cloud->estate;
    struct runner *runner = errand->runner;
    struct supplier *supplier = estate_supplier(estate, errand->provider);
    struct buffer output = {0}, log = {0};
    int64_t order = errand->kind == ERRAND_PURCHASE ? errand->subject : 0;
    char *known = text_copy(supplier->problem);
    script_read(runner->folder, &output, &log);
    outcome->output = buffer_slice(&output);
    outcome->log = runner->fault.code ? slice_of(runner->fault.message) : buffer_slice(&log);
    bool is_over = errands_answer(estate, errand, outcome);
    if (is_in_doubt(estate, order))
        log_error("order %" PRId64 " of %s may have bought machines that tutti cannot name; see "
                  "%s, and then `tutti cloud settle`",
                  order, supplier->name, runner->folder);
    else if (is_over)
        ARRAY_PUSH(&cloud->spent, text_copy(runner->folder));
    if (supplier->problem && !slice_is(slice_of(known), supplier->problem))
        log_warning("the provider %s: %s", supplier->name, supplier->problem);
    if (is_over)
        runner_destroy(runner);
    free(known);
    buffer_free(&output);
    buffer_free(&log);
}

static void on_stored(struct journal_waiter *waiter, const struct error *error)
{
    struct cloud *cloud = CONTAINER_OF(waiter, struct cloud, waiter);
    cloud->is_waiting = false;
    if (error)
        return;
    for (size_t i = 0; i < cloud->storing_count; i++) {
        script_remove(cloud->spent.items[i]);
        free(cloud->spent.items[i]);
    }
    cloud->spent.count -= cloud->storing_count;
    for (size_t i = 0; i < cloud->spent.count; i++)
        cloud->spent.items[i] = cloud->spent.items[i + cloud->storing_count];
    ARRAY_EACH (errand, &cloud->estate.errands) {
        if (((struct runner *)(*errand)->runner)->phase == RUNNER_STORING)
            runner_start(cloud->broker, *errand);
    }
}

static void write_record(void *journal, const char *key, struct slice record)
{
    if (record.size)
        journal_put(journal, key, record);
    else
        journal_delete(journal, key);
}

static void store(struct cloud *cloud)
{
    struct broker *broker = cloud->broker;
    struct estate *estate = &cloud->estate;
    estate_save(estate, write_record, broker->journal);
    if (estate->has_stirred)
        step_run(broker, estate->now_ms);
    estate->has_stirred = false;
    journal_seal(broker->journal);
    if (cloud->is_waiting)
        return;
    ARRAY_EACH (errand, &estate->errands) {
        struct runner *runner = (*errand)->runner;
        runner->phase = runner->phase == RUNNER_UNSTORED ? RUNNER_STORING : runner->phase;
    }
    cloud->storing_count = cloud->spent.count;
    cloud->is_waiting = true;
    journal_await(broker->journal, &cloud->waiter);
}

static int64_t rest_ms(const struct estate *estate)
{
    return estate->settings->poll_ms < LONGEST_REST_MS ? estate->settings->poll_ms
                                                       : LONGEST_REST_MS;
}

static void plan_next(struct cloud *cloud)
{
    const struct estate *estate = &cloud->estate;
    int64_t wait_ms = rest_ms(estate);
    ARRAY_EACH (errand, &estate->errands) {
        const struct runner *runner = (*errand)->runner;
        if (runner->phase != RUNNER_WATCHING || clock_steady_ms() - runner->began_ms < YOUNG_MS)
            wait_ms = wait_ms < GLANCE_MS ? wait_ms : GLANCE_MS;
    }
    if (estate->settings->providers.count || estate->rentals.count || estate->errands.count)
        ticker_once(cloud->ticker, wait_ms);
}

void cloud_step(struct broker *broker)
{
    struct cloud *cloud = broker->cloud;
    struct estate *estate = cloud_estate(broker);
    upkeep_run(estate);
    int64_t now_ms = clock_steady_ms();
    /* Work may be about to start in room that the next cycle finds. */
    if (now_ms >= cloud->shops_at_ms && !broker->owes_cycle && !estate->has_stirred &&
        !broker->scheduler.is_settling) {
        shopping_go(estate);
        cloud->shops_at_ms =
            now_ms + rest_ms(estate) + SHOPPING_PARTS * (clock_steady_ms() - now_ms);
    }
    errands_plan(estate);
    ARRAY_EACH (errand, &estate->errands) {
        if (!(*errand)->runner)
            runner_create(broker, *errand, ++cloud->serial);
    }
    store(cloud);
    plan_next(cloud);
}

static void on_tick(void *context)
{
    struct cloud *cloud = context;
    struct estate *estate = cloud_estate(cloud->broker);
    bool has_news = false;
    for (size_t i = estate->errands.count; i-- > 0;) {
        struct errand_outcome outcome = {0};
        if (runner_look(estate, estate->errands.items[i], &outcome)) {
            hear(cloud, estate->errands.items[i], &outcome);
            has_news = true;
        }
    }
    if (has_news || clock_steady_ms() >= cloud->steps_at_ms) {
        cloud->steps_at_ms = clock_steady_ms() + rest_ms(estate);
        cloud_step(cloud->broker);
    } else {
        store(cloud);
        plan_next(cloud);
    }
}

/* Those of an earlier broker. A purchase's is kept for as long as its order may need it. */
static void sweep_calls(struct cloud *cloud)
{
    char *calls = text_format("%s/cloud/calls", cloud->broker->options.state_dir);
    DIR *folder = opendir(calls);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (entry->d_name[0] != '.' &&
            !slice_starts_with(slice_of(entry->d_name), errand_script(ERRAND_PURCHASE)))
            ARRAY_PUSH(&cloud->spent, text_format("%s/%s", calls, entry->d_name));
    }
    if (folder)
        closedir(folder);
    free(calls);
}

void cloud_begin(struct broker *broker)
{
    struct cloud *cloud = broker->cloud;
    struct estate *estate = cloud_estate(broker);
    if (!estate->settings->providers.count && !estate->rentals.count)
        return;
    upkeep_reserve_hosts(estate);
    ARRAY_EACH (supplier, &estate->suppliers)
        (*supplier)->templates_due_ms = 0;
    if (!cloud->ticker) {
        estate->opened_at_ms = estate->now_ms;
        cloud->waiter.done = on_stored;
        cloud->ticker = ticker_create(broker->loop, on_tick, cloud);
        sweep_calls(cloud);
    }
    ticker_once(cloud->ticker, 0);
}

void cloud_end(struct broker *broker)
{
    struct cloud *cloud = broker->cloud;
    if (cloud->is_waiting)
        journal_forget(&cloud->waiter);
    cloud->is_waiting = false;
    ticker_destroy(cloud->ticker);
    cloud->ticker = NULL;
}

bool cloud_check_change(struct broker *broker, const struct cloud_settings *next,
                        struct error *error)
{
    const struct estate *estate = cloud_estate(broker);
    ARRAY_EACH (rental, &estate->rentals) {
        const char *provider = (*rental)->provider;
        if (!(*rental)->is_own && (*rental)->state != RENTAL_GONE &&
            cloud_find_provider(estate->settings, provider) && !cloud_find_provider(next, provider))
            return error_invalid(error,
                                 "cloud: %s still has machines; keep it until they are returned, "
                                 "with a budget of {max_hosts: 0}",
                                 provider);
    }
    return true;
}

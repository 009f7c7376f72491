/* Stands for election in the store that a configuration names, and does to it what its input says.
 *
 *     store_driver CONFIG ADDRESS CLUSTER
 *
 *     load                    answers "ok EPOCH RECORDS BYTES"; each value must repeat one byte
 *     put NAME COUNT SIZE     one change of that many records; answers "ok" once it is stored
 *     time COMMITS COUNT SIZE that many such changes in turn; answers "ok MICROSECONDS" for each
 *     block MILLISECONDS      holds up the loop, and answers "ok"
 *
 * A failure answers "failed WHY". News of the election is "standing LEADS LEADER BROKERS FAULT". */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/site.h"
#include "os/clock.h"
#include "store/journal.h"
#include "store/open.h"

struct driver {
    uv_loop_t loop;
    uv_poll_t input;
    struct journal *journal;
    struct journal_waiter waiter;
    bool is_waiting;
    char name[64];
    long numbers[2];
    long commits_left;
    int64_t began_us;
};

struct tally {
    size_t records;
    size_t bytes;
};

static void on_changed(void *context, const struct store_standing *standing)
{
    const struct driver *driver = context;
    if (standing->is_leader && driver->is_waiting)
        printf("early\n");
    printf("standing %d %s ", standing->is_leader, standing->leader ? standing->leader : "-");
    for (size_t i = 0; i < standing->broker_count; i++)
        printf("%s,", standing->brokers[i]);
    if (standing->fault)
        printf(" %s: %s", standing->fault->code == ERROR_UNAVAILABLE ? "passing" : "lasting",
               standing->fault->message);
    printf("\n");
}

static void on_failed(void *context, const struct error *error)
{
    (void)context, (void)error;
}

static bool count_record(void *context, struct slice key, struct slice value, struct error *error)
{
    struct tally *tally = context;
    tally->records++;
    tally->bytes += value.size;
    return value.size < 2 || memcmp(value.data, value.data + 1, value.size - 1) == 0 ||
           error_set(error, ERROR_FAILED, "%.*s is garbled", SLICE_ARGS(key));
}

static void load(struct driver *driver)
{
    struct tally tally = {0};
    struct error error;
    if (journal_load(driver->journal, count_record, &tally, &error))
        printf("ok %" PRId64 " %zu %zu\n", journal_epoch(driver->journal), tally.records,
               tally.bytes);
    else
        printf("failed %s\n", error.message);
}

static void put(struct driver *driver)
{
    size_t size = (size_t)driver->numbers[1];
    char *value = memory_alloc(size + 1);
    for (long i = 0; i < driver->numbers[0]; i++) {
        char *key = text_format("k%s/%ld", driver->name, i);
        memset(value, (int)(i + driver->commits_left), size);
        journal_put(driver->journal, key, (struct slice){value, size});
        free(key);
    }
    free(value);
    journal_seal(driver->journal);
    driver->is_waiting = true;
    journal_await(driver->journal, &driver->waiter);
}

static void on_stored(struct journal_waiter *waiter, const struct error *error)
{
    struct driver *driver = CONTAINER_OF(waiter, struct driver, waiter);
    driver->is_waiting = false;
    if (error)
        printf("failed %s\n", error->message);
    else if (driver->commits_left == 0)
        printf("ok\n");
    else if (--driver->commits_left)
        put(driver);
    else
        printf("ok %" PRId64 "\n",
               (clock_steady_us() - driver->began_us) / strtol(driver->name, NULL, 10));
}

/* The test sends one line at a time, and awaits its answer. */
static void on_input(uv_poll_t *input, int status, int events)
{
    (void)status, (void)events;
    struct driver *driver = input->data;
    char line[256];
    ssize_t size = read(STDIN_FILENO, line, sizeof(line) - 1);
    if (size <= 0) {
        journal_destroy(driver->journal);
        uv_close((uv_handle_t *)input, NULL);
        return;
    }
    line[size] = '\0';
    struct slice rest = slice_trim(slice_of(line));
    struct slice verb = slice_cut(&rest, ' ');
    struct slice name = slice_cut(&rest, ' ');
    snprintf(driver->name, sizeof(driver->name), "%.*s", SLICE_ARGS(name));
    for (size_t i = 0; rest.size && i < COUNT_OF(driver->numbers); i++)
        driver->numbers[i] = strtol(slice_cut(&rest, ' ').data, NULL, 10);
    driver->commits_left = slice_is(verb, "time") ? strtol(driver->name, NULL, 10) : 0;
    driver->began_us = clock_steady_us();
    if (slice_is(verb, "load")) {
        load(driver);
    } else if (slice_is(verb, "block")) {
        uv_sleep((unsigned)strtol(driver->name, NULL, 10));
        printf("ok\n");
    } else {
        put(driver);
    }
}

int main(int count, char **arguments)
{
    struct driver driver = {.waiter.done = on_stored};
    struct error error = {ERROR_INVALID, "give CONFIG ADDRESS CLUSTER"};
    setvbuf(stdout, NULL, _IOLBF, 0);
    uv_loop_init(&driver.loop);
    struct config *config = count == 4 ? site_read(arguments[1], CONFIG_LIVE, &error) : NULL;
    struct store *store = config ? store_open(&driver.loop, &config->store, ".", &error) : NULL;
    if (store) {
        driver.journal = journal_create(store, on_failed, &driver);
        if (store->campaign)
            store->campaign(
                store, &(struct store_candidate){arguments[2], arguments[3], on_changed, &driver});
        uv_poll_init(&driver.loop, &driver.input, STDIN_FILENO);
        driver.input.data = &driver;
        uv_poll_start(&driver.input, UV_READABLE | UV_DISCONNECT, on_input);
    } else {
        printf("failed %s\n", error.message);
    }
    uv_run(&driver.loop, UV_RUN_DEFAULT);
    uv_loop_close(&driver.loop);
    config_destroy(config);
    return !store;
}

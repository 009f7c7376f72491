/* Whatever a provider prints, an order is made once, no machine is recorded twice, and every record
 * reads back. The input is its answers, with NULs between; each goes to all that was asked. */
#include "fuzz.h"

#include <assert.h>

#include "cloud/errands.h"
#include "cloud/upkeep.h"

enum {
    MOST_ROUNDS = 16
};

static bool knows(void *context, const char *host)
{
    (void)context;
    return strcmp(host, "own") == 0;
}

static void pass_over(void *context, const char *host)
{
    (void)context, (void)host;
}

static void read_back(void *context, const char *key, struct slice record)
{
    struct estate copy = {context};
    assert(!record.size || estate_restore(&copy, slice_of(key + strlen(ESTATE_PREFIX)), record));
    estate_free(&copy);
}

static void check_distinct(const struct estate *estate)
{
    struct map seen = {0};
    ARRAY_EACH (rental, &estate->rentals) {
        if ((*rental)->machine_id && (*rental)->state != RENTAL_GONE)
            assert(!map_put(&seen, slice_of((*rental)->machine_id), *rental));
    }
    map_free(&seen);
}

static void play(struct estate *estate, struct slice answers)
{
    int purchases = 0;
    for (int round = 0; answers.size && round < MOST_ROUNDS; round++) {
        struct errand_outcome outcome = {ERRAND_EXITED, round % 5 == 4, slice_cut(&answers, '\0')};
        estate->now_ms += estate->settings->poll_ms;
        upkeep_run(estate);
        errands_plan(estate);
        estate_save(estate, read_back, estate->scheduler);
        while (estate->errands.count) {
            purchases += estate->errands.items[0]->kind == ERRAND_PURCHASE;
            errands_answer(estate, estate->errands.items[0], &outcome);
        }
        check_distinct(estate);
    }
    assert(purchases <= 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct schema *schema = schema_create();
    struct ontology *ontology = ontology_create(schema);
    struct governance governance;
    struct scheduler scheduler;
    governance_init(&governance);
    scheduler_init(&scheduler, ontology, &governance);
    struct cloud_template template = {"t", .price = 1};
    struct cloud_provider provider = {"p", .templates = {&template, 1}};
    struct cloud_settings settings = {1000, 1000, 8000, 1000, {&provider, 1}};
    struct estate estate = {&scheduler, {knows, pass_over, pass_over}, &settings, 1000};
    for (int i = 0; i < 2; i++)
        estate_add(&estate, &provider, &template, "/default")->order = 1;
    play(&estate, (struct slice){(const char *)data, size});
    estate_free(&estate);
    scheduler_free(&scheduler);
    governance_free(&governance);
    ontology_destroy(ontology);
    schema_destroy(schema);
    return 0;
}

/* Times the routing of one chat under the default policy, among 10, 100 and 1,000 instances.
 *
 *     bench_decision [ROUNDS]
 *
 * Every instance's cache is full and it has requests open. A request is the next turn of a random
 * one of many conversations, which all begin with the same system prompt. The fleet's clock is
 * simulated, so its load is the same however fast this machine is. The output is that of the other
 * benchmarks: a line of JSON for each column of the table. */
#include <assert.h>
#include <stdio.h>
#include <time.h>

#include "base/memory.h"
#include "route/choose.h"

enum {
    SYSTEM_BYTES = 2048,
    QUESTION_BYTES = 400,
    ANSWER_BYTES = 1600,
    MOST_TURNS = 16,
    MEAN_TURNS = 6,
    SERIAL_DIGITS = 16,

    /* For each instance. */
    CONVERSATIONS = 32,
    OPEN_REQUESTS = 8,
    REQUESTS_PER_SECOND = 8,

    REQUESTS_PER_ROUND = 20000,
    MOST_ROUNDS = 99,
    FLEETS = 3,
};

enum phase {
    PHASE_DECIDE,
    PHASE_SCAN,
    PHASE_HASH,
    PHASE_COUNT,
};

/* A body for each number of turns. A serial number in the first question makes it one
 * conversation's own, since a block's hash covers all that precedes it. */
struct bodies {
    struct buffer by_turn[MOST_TURNS];
    size_t serial_at;
};

struct conversation {
    uint64_t serial;
    unsigned turn;
};

struct trial {
    uint32_t size;
    struct bodies *bodies;
    struct ontology *ontology;
    struct route_settings settings;
    struct route_fleet *fleet;
    struct router *router;
    struct route_tried tried;
    struct route_prompt prompt;
    struct route_ballot ballot;
    struct route_request request;
    struct conversation *conversations;
    struct router_claim *claims; /* a ring */
    uint64_t requests;
    uint64_t serials;
    unsigned short random[3];
    int64_t spent_ns[PHASE_COUNT];
    double mean_us[PHASE_COUNT][MOST_ROUNDS];
};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void lap(struct trial *trial, enum phase phase, int64_t *since_ns)
{
    int64_t now = now_ns();
    trial->spent_ns[phase] += now - *since_ns;
    *since_ns = now;
}

static uint32_t random_below(struct trial *trial, uint32_t limit)
{
    return (uint32_t)(erand48(trial->random) * limit);
}

/* Returns where its text begins. */
static size_t add_message(struct buffer *body, const char *role, size_t size)
{
    buffer_printf(body, "{\"role\":\"%s\",\"content\":\"", role);
    size_t start = body->size;
    while (body->size - start < size)
        buffer_append_text(body, "The owner of the café said \\\"come back tomorrow\\\".\\n");
    buffer_append_text(body, "\"},");
    return start;
}

static void write_bodies(struct bodies *bodies)
{
    for (size_t turn = 0; turn < MOST_TURNS; turn++) {
        struct buffer *body = &bodies->by_turn[turn];
        buffer_append_text(body, "{\"model\":\"bench\",\"messages\":[");
        add_message(body, "system", SYSTEM_BYTES);
        bodies->serial_at = add_message(body, "user", QUESTION_BYTES);
        for (size_t i = 0; i < turn; i++) {
            add_message(body, "assistant", ANSWER_BYTES);
            add_message(body, "user", QUESTION_BYTES);
        }
        body->size--; /* the last comma */
        buffer_append_text(body, "]}");
    }
}

static void read_prompt(struct trial *trial, struct conversation conversation)
{
    struct buffer *bytes = &trial->bodies->by_turn[conversation.turn];
    for (size_t i = 0; i < SERIAL_DIGITS; i++, conversation.serial /= 10)
        bytes->data[trial->bodies->serial_at + i] = (char)('0' + conversation.serial % 10);
    struct route_body body;
    struct error error;
    int64_t since_ns = now_ns();
    bool is_valid =
        route_body_read(buffer_slice(bytes), slice_of("application/json"), &body, &error);
    lap(trial, PHASE_SCAN, &since_ns);
    assert(is_valid);
    route_prompt_hash(&trial->prompt, &body, slice_of("bench"));
    lap(trial, PHASE_HASH, &since_ns);
}

static bool goes_on(struct trial *trial, struct conversation conversation)
{
    return conversation.turn + 1 < MOST_TURNS && random_below(trial, MEAN_TURNS) > 0;
}

/* Ends the oldest open request, and routes a new one. */
static void route_one(struct trial *trial)
{
    struct conversation *conversation =
        &trial->conversations[random_below(trial, trial->size * CONVERSATIONS)];
    if (goes_on(trial, *conversation))
        conversation->turn++;
    else
        *conversation = (struct conversation){.serial = ++trial->serials};
    read_prompt(trial, *conversation);
    struct router_claim *claim = &trial->claims[trial->requests++ % (trial->size * OPEN_REQUESTS)];
    trial->request.now_us += 1000000 / (trial->size * REQUESTS_PER_SECOND);
    int64_t since_ns = now_ns();
    router_release(trial->router, claim, HEALTH_SERVED, trial->request.now_us);
    const struct route_member *chosen =
        route_choose(trial->router, &trial->request, &trial->ballot, claim);
    lap(trial, PHASE_DECIDE, &since_ns);
    assert(chosen);
}

/* Deals conversations to the rows in turn until their caches overflow. The last ones go on. */
static void fill_caches(struct trial *trial)
{
    double room = trial->size * prefill_capacity(&trial->router->rows[0].prefill);
    for (uint32_t i = 0; room > 0; i++) {
        struct conversation conversation = {.serial = ++trial->serials};
        while (goes_on(trial, conversation))
            conversation.turn++;
        trial->conversations[i % (trial->size * CONVERSATIONS)] = conversation;
        read_prompt(trial, conversation);
        prefix_insert(trial->router->prefixes, i % trial->size, &trial->prompt);
        room -= (double)trial->prompt.size - SYSTEM_BYTES;
    }
}

static void build_fleet(struct trial *trial, const struct schema *schema)
{
    static char *const models[] = {"bench"};
    struct route_ids ids = route_ids_of(schema);
    trial->ontology = ontology_create(schema);
    for (uint32_t row = 0; row < trial->size; row++) {
        char name[16];
        snprintf(name, sizeof(name), "i%u", row);
        ontology_add_instance(trial->ontology, slice_of(name));
        struct entity instance = {ENTITY_INSTANCE, row};
        ontology_pin(trial->ontology, instance, ids.queue_depth, value_number(0));
        ontology_pin(trial->ontology, instance, ids.running_requests, value_number(OPEN_REQUESTS));
        ontology_pin(trial->ontology, instance, ids.kv_cache_usage_pct,
                     value_number(random_below(trial, 85)));
    }
    trial->settings = route_settings_default();
    trial->fleet = route_fleet_create(trial->ontology, &trial->settings);
    for (uint32_t row = 0; row < trial->size; row++) {
        struct route_instance instance = {.row = row,
                                          .tried = true,
                                          .healthy = true,
                                          .models = models,
                                          .model_count = 1,
                                          .active_at_scrape = OPEN_REQUESTS};
        route_fleet_add_instance(trial->fleet, &instance);
    }
}

static struct trial *trial_create(uint32_t size, const struct schema *schema, struct bodies *bodies)
{
    struct trial *trial = MEMORY_NEW(struct trial);
    struct error error;
    trial->size = size;
    trial->bodies = bodies;
    trial->conversations = memory_zeroed(size * CONVERSATIONS, sizeof(*trial->conversations));
    trial->claims = memory_zeroed(size * OPEN_REQUESTS, sizeof(*trial->claims));
    build_fleet(trial, schema);
    trial->request = (struct route_request){
        .fleet = trial->fleet,
        .model = route_fleet_find(trial->fleet, slice_of("bench"), &error),
        .tried = &trial->tried,
        .prompt = &trial->prompt,
        .now_us = 1000000,
    };
    trial->router = router_create(size);
    router_grow(trial->router, size);
    fill_caches(trial);
    for (size_t i = 0; i < REQUESTS_PER_ROUND; i++)
        route_one(trial);
    return trial;
}

static void trial_destroy(struct trial *trial)
{
    route_ballot_free(&trial->ballot);
    router_destroy(trial->router);
    route_fleet_destroy(trial->fleet);
    ontology_destroy(trial->ontology);
    free(trial->conversations);
    free(trial->claims);
    free(trial);
}

static void run_round(struct trial *trial, long round)
{
    memset(trial->spent_ns, 0, sizeof(trial->spent_ns));
    for (size_t i = 0; i < REQUESTS_PER_ROUND; i++)
        route_one(trial);
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        trial->mean_us[phase][round] = (double)trial->spent_ns[phase] / 1000 / REQUESTS_PER_ROUND;
}

static void report(struct trial *const trials[FLEETS], enum phase phase, long rounds)
{
    static const char *const titles[] = {
        [PHASE_DECIDE] = "Choosing and releasing",
        [PHASE_SCAN] = "Scanning the body",
        [PHASE_HASH] = "Hashing the prompt",
    };
    printf("{\"title\": \"%s\", \"unit\": \"µs\", \"rounds\": {", titles[phase]);
    for (size_t i = 0; i < FLEETS; i++) {
        printf("%s\"%u instances\": [", i ? ", " : "", trials[i]->size);
        for (long round = 0; round < rounds; round++)
            printf("%s%.3f", round ? ", " : "", trials[i]->mean_us[phase][round]);
        printf("]");
    }
    printf("}}\n");
}

int main(int count, char **arguments)
{
    static const uint32_t sizes[FLEETS] = {10, 100, 1000};
    long rounds = count > 1 ? strtol(arguments[1], NULL, 10) : 5;
    if (count > 2 || rounds < 1 || rounds > MOST_ROUNDS) {
        fprintf(stderr, "usage: bench_decision [ROUNDS], with 1 to %d rounds\n", MOST_ROUNDS);
        return 2;
    }
    struct schema *schema = schema_create();
    struct bodies bodies = {0};
    struct trial *trials[FLEETS];
    write_bodies(&bodies);
    for (size_t i = 0; i < FLEETS; i++)
        trials[i] = trial_create(sizes[i], schema, &bodies);
    for (long round = 0; round < rounds; round++) {
        for (size_t i = 0; i < FLEETS; i++)
            run_round(trials[i], round);
    }
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
        report(trials, phase, rounds);
    for (size_t i = 0; i < FLEETS; i++)
        trial_destroy(trials[i]);
    for (size_t turn = 0; turn < MOST_TURNS; turn++)
        buffer_free(&bodies.by_turn[turn]);
    schema_destroy(schema);
    return 0;
}

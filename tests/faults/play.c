#include "play.h"

#include <stdio.h>

#include "brokers.h"
#include "config/config.h"
#include "disk.h"
#include "errand.h"
#include "mishaps.h"
#include "network.h"
#include "promises.h"

/* By then every mishap is over, and every call that one held up has arrived. */
#define CALM_US (STORM_US + 10 * SECOND)

/* The work of the largest seed takes a fraction of this, one job at a time. */
#define DEADLINE_US (STORM_US + 1000 * SECOND)

/* What must read the same after a restart. */
static const char *const lists[] = {"jobs.list", "audit.list", "tokens.list", "drains.list",
                                    "usage.attempts"};

static struct {
    enum {
        STAGE_STORM,
        STAGE_TIDYING,
        STAGE_LISTING,
        STAGE_LISTING_AGAIN
    } stage;
    struct slice answers[COUNT_OF(lists)];
} finale;

static void on_listed(void *context, struct slice answer)
{
    struct slice *kept = context;
    const char *method = lists[kept - finale.answers];
    if (finale.stage == STAGE_LISTING_AGAIN) {
        REQUIRE(slice_equal(*kept, answer), "%s differs after a restart", method);
        return;
    }
    *kept = (struct slice){arena_copy(&world.arena, answer), answer.size};
    if (strcmp(method, "jobs.list") == 0)
        promises_check_jobs(answer);
    else if (strcmp(method, "audit.list") == 0)
        promises_check_audit(answer);
}

static bool is_at_rest(void)
{
    bool is_late = world.now_us > DEADLINE_US;
    const struct errand *errand = errands_oldest();
    ARRAY_EACH (run, runs_all()) {
        REQUIRE(!is_late || !(*run)->is_known, RUN_FORMAT " %s", RUN_ARGS(*run),
                (*run)->phase == RUN_OVER ? "is never forgotten" : "runs for ever");
        if ((*run)->is_known)
            return false;
    }
    REQUIRE(!is_late || !errand, "%s %.*s is never answered", errand->method,
            SLICE_ARGS(msgpack_get_bytes(buffer_slice(&errand->params), "id")));
    if (errand)
        return false;
    const char *key = disk_find_key("environment");
    key = key ? key : world.forgets ? disk_find_key("job/") : NULL;
    REQUIRE(!is_late || !key, "%s is never erased", key);
    return !key;
}

static void go_on(void)
{
    struct process *leader = disk_writer();
    if (finale.stage == STAGE_STORM) {
        users_tidy_up();
    } else if (finale.stage == STAGE_LISTING_AGAIN) {
        world.is_over = true;
        return;
    } else {
        if (finale.stage == STAGE_LISTING && leader)
            process_kill(leader, DEATH_ORDERLY, MS);
        for (size_t i = 0; i < COUNT_OF(lists); i++)
            errand_send(10 * MS, lists[i], on_listed, &finale.answers[i]);
    }
    finale.stage++;
}

static void inspect(void *context)
{
    bool is_due =
        finale.stage == STAGE_STORM ? world.now_us >= CALM_US && users_are_settled() : is_at_rest();
    REQUIRE(finale.stage != STAGE_STORM || world.now_us < DEADLINE_US,
            "the admin's calls are never answered");
    if (is_due)
        go_on();
    if (is_due || (world.now_us < CALM_US && chance(8)))
        brokers_check_memory();
    world_after(pick(SECOND), world.users->process, inspect, context);
}

static struct node *add_nodes(struct node *first, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        snprintf(first[i].name, sizeof(first[i].name), "%s%.0d", name,
                 name[0] == 'b' || name[0] == 'h' ? (int)i + 1 : 0);
        first[i].number = i;
        first[i].skew_ms = chance(50) ? 0 : pick(6000) - 3000;
        first[i].booted_at_us = -pick(1000 * SECOND) - SECOND;
    }
    return first + count;
}

static void invent_cluster(void)
{
    world.broker_count = 1 + (size_t)pick(MOST_BROKERS);
    world.host_count = 2 + (size_t)pick(MOST_HOSTS - 1);
    world.brokers = world.nodes;
    world.hosts = add_nodes(world.brokers, world.broker_count, "broker");
    world.store = add_nodes(world.hosts, world.host_count, "host");
    world.users = add_nodes(world.store, 1, "store");
    add_nodes(world.users, 1, "users");
    world.lost_after_ms = 1000 * pick_span(4, 20);
    world.forgets = chance(10);
    buffer_printf(&world.config_text,
                  "lost_after: %" PRId64 "ms\n"
                  "history: {keep_for: %s}\n"
                  "consumers:\n"
                  "  /owner: {own: {gpu: 2}, grace: %dms}\n"
                  "  /guest: {grace: %dms}\n",
                  world.lost_after_ms, world.forgets ? "70s" : "1d", GRACE_MS, GRACE_MS);
    world.config = brokers_read_config();
    SAY(world.users, "%zu brokers and %zu hosts, with\n%s", world.broker_count, world.host_count,
        buffer_text(&world.config_text));
}

static void clear_away(void)
{
    world.is_shown = world.is_over = false;
    for (struct node *node = world.nodes; node <= world.users; node++) {
        node->start = NULL;
        if (node->process)
            process_kill(node->process, DEATH_ORDERLY, NEVER);
    }
    world_run();
    promises_end();
    runs_end();
    hosts_end();
    disk_end();
    network_end();
    config_destroy(world.config);
    buffer_free(&world.config_text);
    heap_free(&world.events);
    arena_free(&world.arena);
}

void play(uint64_t seed, int64_t crash_point, bool is_shown)
{
    world = (struct world){seed, crash_point, is_shown, .random = seed};
    finale.stage = STAGE_STORM;
    invent_cluster();
    errands_begin();
    network_begin();
    disk_begin();
    hosts_begin();
    mishaps_begin();
    for (struct node *node = world.brokers; node < world.hosts; node++) {
        node->start = brokers_start;
        brokers_start(node);
    }
    users_begin();
    world_after(0, world.users->process, inspect, NULL);
    world_run();
    clear_away();
}

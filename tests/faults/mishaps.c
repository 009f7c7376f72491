#include "mishaps.h"

#include "disk.h"
#include "election.h"
#include "members.h"
#include "network.h"

static struct {
    uint64_t kinds; /* a mask */
    int64_t period_us;
    int strike_percent; /* of commits */
    int tear_percent;   /* of messages that are split */
} mishaps;

/* Both shorter and longer than `lost_after`, and over soon after the storm. */
static int64_t pick_length(void)
{
    int64_t length_us = chance(35)
                            ? world.lost_after_ms * MS * 3 / 4 + pick(world.lost_after_ms * MS)
                            : pick_span(20 * MS, 10 * SECOND);
    int64_t left_us = STORM_US + 5 * SECOND - world.now_us;
    return length_us < left_us ? length_us : left_us;
}

static struct node *pick_host(void)
{
    return &world.hosts[pick((int64_t)world.host_count)];
}

/* The leader, more often than not. */
static struct node *pick_broker(void)
{
    struct process *leader = disk_writer();
    return leader && chance(70) ? leader->node : &world.brokers[pick((int64_t)world.broker_count)];
}

static struct node *pick_daemon(void)
{
    return chance(50) ? pick_host() : pick_broker();
}

void mishaps_crash(struct process *process)
{
    process_kill(process, chance(70) ? DEATH_CRASH : DEATH_POWER_CUT,
                 pick_span(10 * MS, 5 * SECOND));
}

static void stop(struct node *node, enum death death)
{
    if (node->process && node->process->paused_until_us <= world.now_us)
        process_kill(node->process, death, pick_length());
}

static void stop_broker(void)
{
    stop(pick_broker(), (enum death)pick(DEATH_POWER_CUT + 1));
}

static void stop_agent(void)
{
    stop(pick_host(), (enum death)pick(DEATH_CRASH + 1));
}

static void reboot_host(void)
{
    struct node *node = pick_host();
    if (!node->process)
        return;
    process_kill(node->process, DEATH_POWER_CUT, pick_length());
    runs_lose_power(host_of(node));
}

static void pause_process(struct process *process)
{
    if (!process || process->is_dead || process->paused_until_us > world.now_us)
        return;
    process->paused_until_us = world.now_us + pick_length();
    SAY(process->node, "IS PAUSED until %.6f", (double)process->paused_until_us / SECOND);
}

static void pause_broker(void)
{
    pause_process(pick_broker()->process);
}

static void pause_agent(void)
{
    pause_process(pick_host()->process);
}

static void part(struct node *one, struct node *other, int64_t length_us, int64_t ways)
{
    static const char *const arrows[] = {NULL, "to", "from", "to or from"};
    if (one == other)
        return;
    SAY(one, "NOTHING PASSES %s %s until %.6f", arrows[ways], other->name,
        (double)(world.now_us + length_us) / SECOND);
    if (ways & 1)
        network_block(one, other, length_us);
    if (ways & 2)
        network_block(other, one, length_us);
}

static int64_t pick_ways(void)
{
    return chance(50) ? 3 : 1 + pick(2);
}

static void isolate(void)
{
    struct node *node = pick_daemon();
    int64_t length_us = pick_length(), ways = pick_ways();
    for (struct node *other = world.nodes; other <= world.users; other++)
        part(node, other, length_us, ways);
}

static void lose_host(void)
{
    struct node *node = pick_host();
    int64_t length_us = world.lost_after_ms * MS + pick(10 * SECOND), ways = pick_ways();
    if (world.now_us + length_us > STORM_US + 5 * SECOND)
        return;
    for (struct node *broker = world.brokers; broker < world.hosts; broker++)
        part(node, broker, length_us, ways);
}

static void part_two(void)
{
    struct node *other = chance(60) ? pick_host() : chance(60) ? world.store : world.users;
    struct node *broker = pick_broker();
    int64_t length_us = pick_length();
    part(broker, other, length_us, pick_ways());
}

static void cut(void)
{
    struct node *node = chance(30) ? world.users : pick_daemon();
    network_cut(node, chance(30));
}

static void slow_down(void)
{
    struct node *node = pick_daemon();
    node->lag_us = node->lag_us ? 0 : pick_span(10 * MS, 2 * SECOND);
    SAY(node, "LAGS by %.6f", (double)node->lag_us / SECOND);
}

static void step_clock(void)
{
    struct node *node = pick_daemon();
    if (world.forgets) /* a key is kept only for so long, by the wall clock */
        return;
    node->skew_ms += (chance(50) ? 1 : -1) * pick_span(100, 60000);
    SAY(node, "ITS WALL CLOCK STEPS, and is off by %" PRId64 " ms", node->skew_ms);
}

static void on_store_back(void *context)
{
    (void)context;
    SAY(world.store, "is back");
    world.store->is_off = false;
}

static void stop_store(void)
{
    if (world.store->is_off)
        return;
    SAY(world.store, "IS OUT");
    world.store->is_off = true;
    world_after(pick_length(), NULL, on_store_back, NULL);
}

static void strike(void *context)
{
    static void (*const kinds[])(void) = {
        stop_broker, stop_agent, reboot_host, pause_broker,    pause_agent, isolate,   part_two,
        cut,         slow_down,  stop_store,  election_revoke, lose_host,   step_clock};
    if (!is_stormy())
        return;
    int64_t kind = pick(COUNT_OF(kinds));
    if (mishaps.kinds >> kind & 1)
        kinds[kind]();
    world_after(chance(30) ? pick_span(100, 200 * MS) : pick(2 * mishaps.period_us), NULL, strike,
                context);
}

/* Orders and answers are about to go out, so this is when a connection has most to lose. */
static void strike_commit(void *context)
{
    int64_t kind = pick(6);
    if (kind == 0)
        election_revoke();
    else if (kind == 1)
        pause_process(context);
    else if (kind == 2)
        pause_agent();
    else if (kind == 3)
        part_two();
    else
        cut();
}

static void crash_if_alive(void *context)
{
    struct process *process = context;
    if (!process->is_dead)
        mishaps_crash(process);
}

void mishaps_during_commit(struct process *process, int64_t lands_after_us, bool is_large)
{
    if (is_stormy() && chance(mishaps.strike_percent))
        world_after(pick(3 * lands_after_us), NULL, chance(15) ? crash_if_alive : strike_commit,
                    process);
    else if (is_stormy() && is_large && chance(25))
        world_after(pick(2 * lands_after_us), NULL, crash_if_alive, process);
}

void mishaps_during_send(struct node *from, struct node *to)
{
    if (!is_stormy() || !chance(mishaps.tear_percent))
        return;
    int64_t length_us = pick_length();
    part(from, to, length_us, chance(70) ? 1 : 3);
}

void mishaps_begin(void)
{
    mishaps.kinds = (uint64_t)pick(INT32_MAX);
    mishaps.period_us = pick_span(300 * MS, 5 * SECOND);
    mishaps.strike_percent = chance(40) ? 0 : (int)pick_span(2, 25);
    mishaps.tear_percent = chance(70) ? 0 : (int)pick_span(2, 20);
    world_after(pick(3 * SECOND), NULL, strike, NULL);
}

#include "world.h"

#include <stdio.h>
#include <xxhash.h>

#include "network.h"

struct world world;

/* SplitMix64, so that neighbouring seeds have nothing in common. */
int64_t pick(int64_t count)
{
    uint64_t bits = world.random += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return (int64_t)((bits ^ bits >> 31) % (uint64_t)count);
}

bool chance(int percent)
{
    return pick(100) < percent;
}

int64_t pick_span(int64_t least, int64_t most)
{
    int doublings = 1;
    while (least << doublings < most)
        doublings++;
    int64_t from = least << pick(doublings);
    return from + pick((2 * from < most ? 2 * from : most) - from + 1);
}

static void enqueue(struct event *event, int64_t at_us)
{
    heap_push(&world.events,
              (struct heap_item){{(double)at_us, (double)world.event_count++}, event});
}

struct event *world_after(int64_t delay_us, struct process *owner, void (*fire)(void *context),
                          void *context)
{
    struct event *event = ARENA_NEW(&world.arena, struct event);
    *event = (struct event){fire, context, owner};
    enqueue(event, world.now_us + (delay_us > 0 ? delay_us : 0));
    return event;
}

void world_run(void)
{
    while (!world.is_over && heap_top(&world.events)) {
        struct heap_item next = heap_pop(&world.events);
        struct event *event = next.value;
        struct process *owner = event->owner;
        if (!event->fire || (owner && owner->is_dead))
            continue;
        world.now_us = (int64_t)next.keys[0];
        if (owner && owner->paused_until_us > world.now_us) {
            enqueue(event, owner->paused_until_us + pick(MS));
            continue;
        }
        world.current = owner;
        event->fire(event->context);
    }
}

void world_mix(struct slice bytes)
{
    world.digest = XXH3_64bits_withSeed(bytes.data, bytes.size, world.digest + world.now_us);
}

void world_say(const char *who, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%10.6f %-8s ", (double)world.now_us / SECOND, who);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void world_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "seed %" PRIu64 ", crash point %" PRId64 ", at %.6f s: ", world.seed,
            world.crash_point, (double)world.now_us / SECOND);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(1);
}

struct process *process_create(struct node *node, void (*release)(void *state), void *state)
{
    struct process *process = ARENA_NEW(&world.arena, struct process);
    *process = (struct process){.node = node, .release = release, .state = state};
    return world.current = node->process = process;
}

/* The product is stopped as usual, which frees its memory, but nobody hears what it then says. */
static void bury(void *context)
{
    struct process *process = world.current = context;
    process->release(process->state);
}

static void restart(void *context)
{
    struct node *node = context;
    if (!node->start) { /* the run is over */
        node->is_off = false;
        return;
    }
    if (node->is_off)
        node->booted_at_us = world.now_us;
    SAY(node, "%s", node->is_off ? "boots" : "starts again");
    node->is_off = false;
    node->start(node);
}

void process_kill(struct process *process, enum death death, int64_t restart_after_us)
{
    static const char *const names[] = {"is stopped", "CRASHES", "LOSES POWER"};
    struct node *node = process->node;
    SAY(node, "%s", names[death]);
    if (death == DEATH_ORDERLY)
        bury(process);
    else
        world_after(0, NULL, bury, process);
    world.tallies[TALLY_CRASHES] += death != DEATH_ORDERLY;
    process->is_dead = true;
    node->process = NULL;
    node->is_off = death == DEATH_POWER_CUT;
    network_abandon(process, death);
    if (restart_after_us != NEVER)
        world_after(restart_after_us, NULL, restart, node);
}

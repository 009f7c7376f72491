/* Plays brokers, agents and a store through faults, and checks the promises; see docs/faults.md.
 *
 *     test_faults COUNT [FIRST]              plays the seeds from FIRST, or 1, on
 *     test_faults --crashes COUNT [FIRST]    the same, with a crash at every write of each
 *     test_faults --show SEED [POINT]        tells one run in full */
#include <signal.h>
#include <stdio.h>

#include "play.h"

enum {
    REPLAY_EVERY = 16,
    ENOUGH_FOR_TALLIES = 100, /* in so many seeds, chance alone is unlikely to leave any at 0 */
};

static const char *const tally_names[TALLY_COUNT] = {
    "commits",
    "in doubt",
    "fenced off",
    "chunks",
    "terms",
    "crashes",
    "cut connections",
    "repeated calls",
    "jobs",
    "members",
    "requeues",
    "stale members killed",
    "that stopped themselves",
};

struct totals {
    int64_t crash_points;
    int64_t tallies[TALLY_COUNT];
};

static void on_abort(int signal)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp): it is ending anyway */
    world_fail("the program ends with signal %d", signal);
}

void __asan_on_error(void);
void __asan_on_error(void)
{
    fprintf(stderr, "seed %" PRIu64 ", crash point %" PRId64 ":\n", world.seed, world.crash_point);
}

static void play_and_count(uint64_t seed, int64_t crash_point, struct totals *totals)
{
    play(seed, crash_point, false);
    totals->crash_points += crash_point > 0;
    for (size_t i = 0; i < TALLY_COUNT; i++)
        totals->tallies[i] += world.tallies[i];
}

static void play_seed(uint64_t seed, bool crashes, struct totals *totals)
{
    play_and_count(seed, 0, totals);
    uint64_t digest = world.digest;
    int64_t commits = world.tallies[TALLY_COMMITS];
    if (seed % REPLAY_EVERY == 0) {
        play(seed, 0, false);
        REQUIRE(world.digest == digest, "the same seed gave another run");
    }
    for (int64_t point = 1; crashes && point <= 2 * commits; point++)
        play_and_count(seed, point, totals);
}

/* False if the seeds were too tame to show anything. */
static bool report(uint64_t seeds, const struct totals *totals)
{
    bool has_all = true;
    printf("%" PRIu64 " seeds and %" PRId64 " crash points are clean:", seeds,
           totals->crash_points);
    for (size_t i = 0; i < TALLY_COUNT; i++) {
        printf("%s %" PRId64 " %s", i ? "," : "", totals->tallies[i], tally_names[i]);
        has_all &= totals->tallies[i] > 0;
    }
    putchar('\n');
    return has_all || seeds < ENOUGH_FOR_TALLIES;
}

int main(int count, char **arguments)
{
    bool shows = count > 1 && strcmp(arguments[1], "--show") == 0;
    bool crashes = count > 1 && strcmp(arguments[1], "--crashes") == 0;
    arguments += 1 + (shows || crashes);
    count -= 1 + (shows || crashes);
    uint64_t number = count > 0 ? strtoull(arguments[0], NULL, 10) : 0;
    uint64_t second = count > 1 ? strtoull(arguments[1], NULL, 10) : !shows;
    if (!number || count > 2) {
        fputs("usage: test_faults [--crashes] COUNT [FIRST], or test_faults --show SEED [POINT]\n",
              stderr);
        return 2;
    }
    signal(SIGABRT, on_abort);
    if (shows) {
        play(number, (int64_t)second, true);
        return 0;
    }
    struct totals totals = {0};
    for (uint64_t seed = second; seed < second + number; seed++)
        play_seed(seed, crashes, &totals);
    if (report(number, &totals))
        return 0;
    fputs("something never happened\n", stderr);
    return 1;
}

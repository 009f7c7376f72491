/* Throws random trees, jobs, failures and changes of policy at the scheduler, and checks its
 * invariants after every step.
 *
 *     test_property COUNT [FIRST]      plays the seeds from FIRST, or 1, on
 *     test_property --show SEED        tells one scenario in full */
#include "draft.h"

enum {
    REPLAY_EVERY = 16,
    /* In so many scenarios, chance alone is most unlikely to leave any out. */
    ENOUGH_FOR_RULES = 500,
    ENOUGH_FOR_NEEDS = 10000,
};

static void report(const struct totals *totals, uint64_t count)
{
    static const char *const names[] = {
        [RULING_SHARE] = "share",
        [RULING_PRIORITY] = "priority",
        [RULING_OWN] = "own",
        [RULING_REQUEST_PRIORITY] = "request priority",
        [RULING_OVERTOOK] = "overtook",
        [RULING_RESERVATION] = "reservation",
        [RULING_COMPANION] = "companion",
        [RULING_IN_THE_WAY] = "in the way",
        [RULING_EXCESS] = "excess",
        [RULING_MOVE] = "move",
    };
    printf("%" PRIu64 " scenarios are clean: %" PRId64 " steps, %" PRId64 " starts, %" PRId64
           " evictions, %" PRId64 " shrinks, %" PRId64 " restarts, %" PRId64
           " drains\nvictims by rule:",
           count, totals->steps, totals->starts, totals->evictions, totals->shrinks,
           totals->restarts, totals->drains);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        printf("%s %s %" PRId64, i ? "," : "", names[i], totals->rulings[i]);
    printf("\ncircles that only the pauses slow down: %" PRId64 "\n", totals->circles);
    const int64_t *lapses = totals->lapses;
    printf("%" PRId64 " searches for room, of which %" PRId64 " gave up; %" PRId64
           " gangs across hosts had the smallest domain\n"
           "room that may be missed, and was: thought impossible %" PRId64
           ", waited beside %" PRId64 ", not evicted for %" PRId64 ", needless victims %" PRId64
           ", a worse domain or alternative %" PRId64 "\n",
           totals->searches, totals->unsure, totals->reaches, lapses[LAPSE_IMPOSSIBLE],
           lapses[LAPSE_WAIT], lapses[LAPSE_RIGHT], lapses[LAPSE_VICTIM], lapses[LAPSE_WIDE]);
}

/* Or the scenarios are too tame to show anything. */
static bool has_met_every_rule(const struct totals *totals)
{
    bool all = totals->shrinks && totals->reservations && totals->restarts && totals->reaches &&
               totals->drains;
    for (enum ruling ruling = 0; ruling <= RULING_MOVE; ruling++)
        all &= totals->rulings[ruling] > 0;
    for (enum form form = 0; form < FORM_COUNT; form++)
        all &= totals->forms[form] > 0;
    return all;
}

static bool has_met_every_need(const struct totals *totals)
{
    bool all = true;
    for (size_t i = 0; i < need_count; i++) {
        if (!totals->met[i])
            fprintf(stderr, "never met: %s %s\n", needs[i].path ? needs[i].path : "-R",
                    needs[i].text);
        all &= totals->met[i] > 0;
    }
    return all;
}

int main(int count, char **arguments)
{
    struct totals totals = {0};
    if (count == 3 && strcmp(arguments[1], "--show") == 0) {
        world_play(strtoull(arguments[2], NULL, 10), true, &totals);
        return 0;
    }
    uint64_t seeds = count > 1 ? strtoull(arguments[1], NULL, 10) : 0;
    uint64_t first = count > 2 ? strtoull(arguments[2], NULL, 10) : 1;
    if (!seeds || count > 3) {
        fputs("usage: test_property COUNT [FIRST], or test_property --show SEED\n", stderr);
        return 2;
    }
    for (uint64_t seed = first; seed < first + seeds; seed++) {
        uint64_t digest = world_play(seed, false, &totals);
        if (seed % REPLAY_EVERY == 0 && world_play(seed, false, &(struct totals){0}) != digest) {
            fprintf(stderr, "seed %" PRIu64 ": the same input gave other decisions\n", seed);
            return 1;
        }
    }
    report(&totals, seeds);
    if ((seeds < ENOUGH_FOR_RULES || has_met_every_rule(&totals)) &&
        (seeds < ENOUGH_FOR_NEEDS || has_met_every_need(&totals)))
        return 0;
    fputs("some rule was never used\n", stderr);
    return 1;
}

#include "place/mix.h"

#include <math.h>

enum {
    MOST_TALLIES = 1024,
    MOST_MEMBERS = 256, /* that one request counts for, so that no gang drowns the rest */
    SAMPLED = 24,       /* shapes of a summary, which stand for all the rarer ones */
    FADE_EVERY = 256,   /* requests */
};

static const double FADE = 0.94;      /* a request counts for half after some 3,000 more */
static const double FORGOTTEN = 0.01; /* members */

struct mix_tally {
    struct pack_want class;
    uint64_t first_seen;
    double members;
    struct mix_shape mean;
};

/* Clears all but the highest `bits` bits. */
static int64_t coarsen(int64_t amount, int bits)
{
    int spare = amount > 0 ? 64 - __builtin_clzll((uint64_t)amount) - bits : 0;
    return spare > 0 ? amount >> spare << spare : amount;
}

static struct pack_want class_of(const struct pack_want *want)
{
    int64_t gpu_milli = want->gpu_milli < 1000 ? coarsen(want->gpu_milli, 6) : want->gpu_milli;
    return (struct pack_want){coarsen(want->cpu_milli, 2), coarsen(want->mem_bytes, 1), gpu_milli,
                              want->filter};
}

static struct slice key_of(const struct pack_want *class)
{
    return (struct slice){(const char *)class, sizeof(*class)};
}

/* A large shape is rare, but has much to lose. */
static double importance(const struct mix_tally *tally)
{
    return tally->members * (tally->mean.gpu_milli > 1000 ? tally->mean.gpu_milli / 1000 : 1);
}

static int most_important_first(const void *left, const void *right)
{
    const struct mix_tally *a = *(struct mix_tally *const *)left;
    const struct mix_tally *b = *(struct mix_tally *const *)right;
    if (importance(a) != importance(b))
        return importance(a) > importance(b) ? -1 : 1;
    return (a->first_seen < b->first_seen) - (a->first_seen > b->first_seen);
}

static void sort_tallies(struct mix *mix)
{
    if (mix->tallies.count)
        qsort(mix->tallies.items, mix->tallies.count, sizeof(struct mix_tally *),
              most_important_first);
}

/* The last tally takes its place. */
static void forget(struct mix *mix, size_t index)
{
    struct mix_tally *tally = mix->tallies.items[index];
    mix->tallies.items[index] = mix->tallies.items[--mix->tallies.count];
    map_remove(&mix->by_class, key_of(&tally->class));
    free(tally);
}

static void keep_first(struct mix *mix, size_t count)
{
    while (mix->tallies.count > count)
        forget(mix, mix->tallies.count - 1);
}

static void fade(struct mix *mix)
{
    for (size_t i = mix->tallies.count; i--;) {
        mix->tallies.items[i]->members *= FADE;
        if (mix->tallies.items[i]->members < FORGOTTEN)
            forget(mix, i);
    }
}

static struct mix_tally *add_tally(struct mix *mix, const struct pack_want *class)
{
    if (mix->tallies.count == MOST_TALLIES) {
        sort_tallies(mix);
        keep_first(mix, MOST_TALLIES / 2);
    }
    struct mix_tally *tally = MEMORY_NEW(struct mix_tally);
    *tally = (struct mix_tally){*class, mix->requests, .mean.filter = class->filter};
    map_put(&mix->by_class, key_of(&tally->class), tally);
    ARRAY_PUSH(&mix->tallies, tally);
    return tally;
}

void mix_free(struct mix *mix)
{
    keep_first(mix, 0);
    ARRAY_FREE(&mix->tallies);
    map_free(&mix->by_class);
}

void mix_count(struct mix *mix, const struct pack_want *want, int64_t members)
{
    struct pack_want class = class_of(want);
    struct mix_tally *tally = map_get(&mix->by_class, key_of(&class));
    if (!tally)
        tally = add_tally(mix, &class);
    double weight = fmin(fmax((double)members, 1), MOST_MEMBERS);
    tally->members += weight;
    double pull = weight / tally->members;
    tally->mean.cpu_milli += pull * ((double)want->cpu_milli - tally->mean.cpu_milli);
    tally->mean.mem_bytes += pull * ((double)want->mem_bytes - tally->mean.mem_bytes);
    tally->mean.gpu_milli += pull * ((double)want->gpu_milli - tally->mean.gpu_milli);
    if (++mix->requests % FADE_EVERY == 0)
        fade(mix);
}

static int smallest_first(const void *left, const void *right)
{
    const struct mix_tally *a = *(struct mix_tally *const *)left;
    const struct mix_tally *b = *(struct mix_tally *const *)right;
    if (a->class.gpu_milli != b->class.gpu_milli)
        return a->class.gpu_milli < b->class.gpu_milli ? -1 : 1;
    if (a->class.cpu_milli != b->class.cpu_milli)
        return a->class.cpu_milli < b->class.cpu_milli ? -1 : 1;
    return (a->first_seen > b->first_seen) - (a->first_seen < b->first_seen);
}

static double members_in(struct mix_tally *const *tallies, size_t count)
{
    double members = 0;
    for (size_t i = 0; i < count; i++)
        members += tallies[i]->members;
    return members;
}

/* Lines the members up by size, and takes some at even steps to stand for them all. */
static void sample(struct mix_tally **tallies, size_t count, double all_members,
                   struct mix_shape shapes[SAMPLED])
{
    qsort(tallies, count, sizeof(struct mix_tally *), smallest_first);
    double step = members_in(tallies, count) / SAMPLED, passed = 0;
    for (size_t i = 0, at = 0; i < SAMPLED; i++) {
        while (at + 1 < count && passed + tallies[at]->members < ((double)i + 0.5) * step)
            passed += tallies[at++]->members;
        shapes[i] = tallies[at]->mean;
        shapes[i].share = step / all_members;
    }
}

size_t mix_summarise(struct mix *mix, struct mix_shape shapes[MIX_SHAPES])
{
    sort_tallies(mix);
    size_t count = mix->tallies.count, kept = count <= MIX_SHAPES ? count : MIX_SHAPES - SAMPLED;
    double members = members_in(mix->tallies.items, count);
    for (size_t i = 0; i < kept; i++) {
        shapes[i] = mix->tallies.items[i]->mean;
        shapes[i].share = mix->tallies.items[i]->members / members;
    }
    if (kept == count)
        return count;
    sample(mix->tallies.items + kept, count - kept, members, shapes + kept);
    return MIX_SHAPES;
}

double mix_gpu_share(const struct mix *mix, uint64_t filter)
{
    double part = 0, all = 0;
    ARRAY_EACH (tally, &mix->tallies) {
        double gpu_milli = (*tally)->members * (*tally)->mean.gpu_milli;
        all += gpu_milli;
        part += (*tally)->class.filter == filter ? gpu_milli : 0;
    }
    return all > 0 ? part / all : 0;
}

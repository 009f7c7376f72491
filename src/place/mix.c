#include "place/mix.h"

#include <math.h>

enum {
    MOST_TALLIES = 1024,
    FADE_EVERY = 256, /* requests */
};

/* So a request counts for half after some 4,000 more. */
static const double FADE = 0.957;

struct tally {
    struct pack_want class;
    uint64_t first_seen;
    double members;
    double cpu_milli; /* these are sums over the members */
    double mem_bytes;
    double gpu_milli;
};

/* Clears all but the highest `bits` bits. */
static int64_t coarsen(int64_t amount, int bits)
{
    int spare = amount > 0 ? 64 - __builtin_clzll((uint64_t)amount) - bits : 0;
    return spare > 0 ? amount >> spare << spare : amount;
}

static struct slice key_of(const struct pack_want *class)
{
    return (struct slice){(const char *)class, sizeof(*class)};
}

static int heaviest_first(const void *left, const void *right)
{
    const struct tally *a = *(struct tally *const *)left, *b = *(struct tally *const *)right;
    if (a->members != b->members)
        return a->members > b->members ? -1 : 1;
    return a->first_seen > b->first_seen ? -1 : 1;
}

static void sort_tallies(struct mix *mix)
{
    if (mix->tallies.count)
        qsort(mix->tallies.items, mix->tallies.count, sizeof(struct tally *), heaviest_first);
}

static void keep_first(struct mix *mix, size_t count)
{
    while (mix->tallies.count > count) {
        struct tally *tally = mix->tallies.items[--mix->tallies.count];
        map_remove(&mix->by_class, key_of(&tally->class));
        free(tally);
    }
}

static void fade(struct mix *mix)
{
    ARRAY_EACH (each, &mix->tallies) {
        struct tally *tally = *each;
        tally->members *= FADE;
        tally->cpu_milli *= FADE;
        tally->mem_bytes *= FADE;
        tally->gpu_milli *= FADE;
    }
}

void mix_free(struct mix *mix)
{
    keep_first(mix, 0);
    ARRAY_FREE(&mix->tallies);
    map_free(&mix->by_class);
}

void mix_count(struct mix *mix, const struct pack_want *want, int64_t members)
{
    struct pack_want class = {coarsen(want->cpu_milli, 2), coarsen(want->mem_bytes, 1),
                              want->gpu_milli, want->filter};
    struct tally *tally = map_get(&mix->by_class, key_of(&class));
    if (!tally) {
        if (mix->tallies.count == MOST_TALLIES) {
            sort_tallies(mix);
            keep_first(mix, MOST_TALLIES / 2);
        }
        tally = MEMORY_NEW(struct tally);
        *tally = (struct tally){.class = class, .first_seen = mix->requests};
        map_put(&mix->by_class, key_of(&tally->class), tally);
        ARRAY_PUSH(&mix->tallies, tally);
    }
    double weight = members > 1 ? (double)members : 1;
    tally->members += weight;
    tally->cpu_milli += weight * (double)want->cpu_milli;
    tally->mem_bytes += weight * (double)want->mem_bytes;
    tally->gpu_milli += weight * (double)want->gpu_milli;
    if (++mix->requests % FADE_EVERY == 0)
        fade(mix);
}

size_t mix_summarise(struct mix *mix, struct mix_shape shapes[MIX_SHAPES])
{
    sort_tallies(mix);
    size_t count = mix->tallies.count < MIX_SHAPES ? mix->tallies.count : MIX_SHAPES;
    double members = 0;
    for (size_t i = 0; i < count; i++)
        members += mix->tallies.items[i]->members;
    for (size_t i = 0; i < count; i++) {
        const struct tally *tally = mix->tallies.items[i];
        shapes[i] = (struct mix_shape){
            {llround(tally->cpu_milli / tally->members), llround(tally->mem_bytes / tally->members),
             llround(tally->gpu_milli / tally->members), tally->class.filter},
            tally->members / members};
    }
    return count;
}

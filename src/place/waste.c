/* A room is worth the GPUs that the next request could use there, as a mean over the mix. A
 * member's waste is the worth that it destroys, beyond what it takes. For each shape, worth blends:
 *
 *   reach  the free GPUs that one more copy could draw on, or none if no copy fits. This is the
 *          measure of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). It sees only one
 *          request ahead.
 *   fill   the GPUs that copies would take if they filled the room. This sees CPUs or memory
 *          running short long before they do, and fractions that will not add up.
 *
 * A shape without GPUs has only fill, in CPUs and memory. A GPU also has a price, which is high if
 * filters that pass it ask for more than their share of what is free. So work that could go
 * anywhere leaves the scarce models alone.
 *
 * A few requests say little of the next, so the tightest fit decides at first, and gives way to
 * waste as history grows. */
#include "place/waste.h"

#include <assert.h>
#include <math.h>

enum {
    HALF_TRUSTED = 50,   /* requests */
    REACH_FROM = 100,    /* requests; any sooner, it would spread work to leave no host full */
    MOST_GPUS_TRIED = 8, /* for a fraction, of those partly used, from the fullest */
};

/* Fill's part in the blend. Packing changes little within 0.1 of these. */
static const double FRACTION_FILL = 0.6, WHOLE_FILL = 0.3;

/* A filter presses by its share of the demand over its share of the supply. */
static const double PRICE_PER_PRESSURE = 0.5, MOST_PRESSURE = 3;

/* The weight of the tightest fit, with no history and with much. */
static const double FIRST_TIGHTNESS = 0.1, LAST_TIGHTNESS = 0.005;

static const double GPU_HOST_COST = 0.5; /* for work without GPUs */

/* What counts as much as one GPU: all the CPUs of a large host, or all its memory. */
static const double GPU_IN_CPU_MILLI = 192000, GPU_IN_MEM_BYTES = 0x1.8p40;

static const float MOST_COPIES = 1e6F;
static const float ROUNDING_SLACK = 1.000001F; /* so that an exact multiple is not floored short */
static const double GRAIN = 0.001;             /* wastes that differ by less are equal */

static waste_floats spread(float value)
{
    return (waste_floats){0} + value;
}

static waste_floats only_if(waste_bits condition, waste_floats value)
{
    return (waste_floats)(condition & (waste_bits)value);
}

static waste_floats least(waste_floats a, waste_floats b)
{
    waste_bits first = a < b;
    return (waste_floats)((first & (waste_bits)a) | (~first & (waste_bits)b));
}

static waste_floats floored(waste_floats value)
{
    return __builtin_convertvector(__builtin_convertvector(value, waste_bits), waste_floats);
}

static size_t batch_count(const struct shape_set *set)
{
    return (set->count + WASTE_LANES - 1) / WASTE_LANES;
}

static double in_gpus(double cpu_milli, double mem_bytes)
{
    return cpu_milli / GPU_IN_CPU_MILLI + mem_bytes / GPU_IN_MEM_BYTES;
}

/* Rooms are given a crumb of everything, in which a shape that asks for none fits without limit. */
static const float CRUMB = 0x1p-10F;

static float copies_per_unit(double amount)
{
    return amount >= 1 ? ROUNDING_SLACK / (float)amount : MOST_COPIES / CRUMB;
}

void yardstick_reset(struct yardstick *yardstick, uint64_t requests)
{
    double seen = (double)requests / (double)(requests + HALF_TRUSTED);
    *yardstick = (struct yardstick){.trust = seen * seen, .counts_reach = requests >= REACH_FROM};
}

void yardstick_add_shape(struct yardstick *yardstick, const struct mix_shape *shape,
                         uint32_t filter_bit)
{
    struct shape_set *set = shape->gpu_milli > 0 ? &yardstick->with_gpus : &yardstick->without_gpus;
    assert(set->count < MIX_SHAPES);
    struct shape_batch *batch = &set->batches[set->count / WASTE_LANES];
    size_t lane = set->count++ % WASTE_LANES;
    batch->filter_bit[lane] = (int32_t)filter_bit;
    batch->per_cpu_milli[lane] = copies_per_unit(round(shape->cpu_milli));
    batch->per_mem_byte[lane] = copies_per_unit(round(shape->mem_bytes));
    if (set == &yardstick->without_gpus) {
        batch->copy_worth[lane] =
            (float)(shape->share * in_gpus(shape->cpu_milli, shape->mem_bytes));
        return;
    }
    double gpu_milli = round(shape->gpu_milli);
    bool fraction = gpu_milli < 1000;
    double fill = !yardstick->counts_reach ? 1 : fraction ? FRACTION_FILL : WHOLE_FILL;
    batch->gpu_milli[lane] = (float)gpu_milli;
    batch->per_gpu_milli[lane] = copies_per_unit(gpu_milli);
    batch->per_whole_gpu[lane] =
        fraction ? (float)floor(1000 / gpu_milli) : copies_per_unit(gpu_milli / 1000);
    batch->copy_worth[lane] = (float)(shape->share * fill * gpu_milli / 1000);
    batch->reach_worth[lane] = (float)(shape->share * (1 - fill) / 1000);
    yardstick->gpu_share += shape->share;
}

void yardstick_add_filter(struct yardstick *yardstick, uint32_t bit, double demand, double supply)
{
    yardstick->prices[__builtin_ctz(bit)] =
        PRICE_PER_PRESSURE * fmin(demand / supply, MOST_PRESSURE);
    yardstick->priced |= bit;
}

/* A room once a member is in it. A fraction turns one GPU's `part_before` into `part_after`. */
struct outcome {
    int32_t barred;
    float cpu_milli;
    float mem_bytes;
    float whole;
    float part_before;
    float part_after;
};

/* `from` is what is free in the GPU that a fraction takes, and otherwise 0. */
static struct outcome outcome_of(const struct room_left *room, const struct pack_want *want,
                                 int from)
{
    int64_t taken = from == 1000 ? 1 : want->gpu_milli / 1000;
    return (struct outcome){
        .barred = (int32_t)room->barred,
        .cpu_milli = (float)(room->cpu_milli - want->cpu_milli) + CRUMB,
        .mem_bytes = (float)(room->mem_bytes - want->mem_bytes) + CRUMB,
        .whole = (float)(room->whole - taken),
        .part_before = from < 1000 ? (float)from : 0,
        .part_after = from ? (float)(from - want->gpu_milli) : 0,
    };
}

/* By all but GPUs, and not rounded down. */
static waste_floats copies_in(const struct shape_batch *shapes, const struct outcome *room)
{
    return only_if(
        (shapes->filter_bit & room->barred) == 0,
        least(shapes->per_cpu_milli * room->cpu_milli, shapes->per_mem_byte * room->mem_bytes));
}

static waste_floats copies_in_part(const struct shape_batch *shapes, float part)
{
    return floored(shapes->per_gpu_milli * part);
}

static waste_floats reach_in_part(const struct shape_batch *shapes, float part)
{
    return only_if(shapes->gpu_milli <= part, spread(part));
}

static float worth_of(const struct yardstick *yardstick, const struct appraisal *appraisal,
                      struct outcome room)
{
    waste_floats worth = {0};
    for (size_t i = 0; i < batch_count(&yardstick->with_gpus); i++) {
        const struct shape_batch *shapes = &yardstick->with_gpus.batches[i];
        waste_floats copies =
            floored(shapes->per_whole_gpu * room.whole) + appraisal->part_copies[i];
        waste_floats reach = 1000 * room.whole + appraisal->part_reach[i];
        if (room.part_before != room.part_after) {
            copies +=
                copies_in_part(shapes, room.part_after) - copies_in_part(shapes, room.part_before);
            reach +=
                reach_in_part(shapes, room.part_after) - reach_in_part(shapes, room.part_before);
        }
        copies = least(copies, copies_in(shapes, &room));
        worth += only_if(copies >= 1, shapes->copy_worth * copies + shapes->reach_worth * reach);
    }
    for (size_t i = 0; i < batch_count(&yardstick->without_gpus); i++) {
        const struct shape_batch *shapes = &yardstick->without_gpus.batches[i];
        worth += shapes->copy_worth * floored(least(copies_in(shapes, &room), spread(MOST_COPIES)));
    }
    float sum = 0;
    for (size_t lane = 0; lane < WASTE_LANES; lane++)
        sum += worth[lane];
    return sum;
}

static double free_gpus(const struct room_left *room)
{
    int64_t milli = 0;
    for (size_t i = 0; i < room->part_count; i++)
        milli += room->parts[i];
    return room->whole + (double)milli / 1000;
}

/* From 0 to about 1, rising with what is free: with GPUs first, on a host that has them. */
static double looseness(const struct room_left *room)
{
    double gpus = free_gpus(room);
    double rest = in_gpus((double)room->cpu_milli, (double)room->mem_bytes);
    return gpus / (gpus + 8) + (room->has_gpus ? 1e-5 : 1) * rest / (rest + 1);
}

void waste_appraise(const struct yardstick *yardstick, const struct room_left *room,
                    struct appraisal *appraisal)
{
    for (size_t i = 0; i < batch_count(&yardstick->with_gpus); i++) {
        const struct shape_batch *shapes = &yardstick->with_gpus.batches[i];
        waste_floats copies = {0}, reach = {0};
        for (size_t j = 0; j < room->part_count; j++) {
            copies += copies_in_part(shapes, room->parts[j]);
            reach += reach_in_part(shapes, room->parts[j]);
        }
        appraisal->part_copies[i] = copies;
        appraisal->part_reach[i] = reach;
    }
    appraisal->worth = worth_of(yardstick, appraisal, outcome_of(room, &(struct pack_want){0}, 0));
    appraisal->price = 0;
    for (uint32_t bits = yardstick->priced & ~room->barred; bits; bits &= bits - 1)
        appraisal->price += yardstick->prices[__builtin_ctz(bits)];
    appraisal->tightness =
        looseness(room) * (FIRST_TIGHTNESS + yardstick->trust * (LAST_TIGHTNESS - FIRST_TIGHTNESS));
}

/* Returns the worth that is left. Of GPUs that leave as much, the fullest is taken. */
static float choose_gpu(const struct yardstick *yardstick, const struct room_left *room,
                        const struct appraisal *appraisal, const struct pack_want *want,
                        int16_t *chosen)
{
    int16_t choices[MOST_GPUS_TRIED + 1];
    size_t count = 0;
    for (size_t i = 0; i < room->part_count && count < MOST_GPUS_TRIED; i++) {
        if (room->parts[i] >= want->gpu_milli && (!count || choices[count - 1] != room->parts[i]))
            choices[count++] = room->parts[i];
    }
    /* A mix that is barely known is no reason to break into another GPU. */
    if (room->whole && (!count || yardstick->counts_reach))
        choices[count++] = 1000;
    float best = -1;
    for (size_t i = 0; i < count; i++) {
        float worth = worth_of(yardstick, appraisal, outcome_of(room, want, choices[i]));
        if (worth > best + GRAIN) {
            best = worth;
            *chosen = choices[i];
        }
    }
    return best;
}

struct pack_fit waste_judge(const struct yardstick *yardstick, const struct room_left *room,
                            const struct appraisal *appraisal, const struct pack_want *want)
{
    struct pack_fit fit = {0};
    float left = want->gpu_milli > 0 && want->gpu_milli < 1000
                     ? choose_gpu(yardstick, room, appraisal, want, &fit.gpu_free_milli)
                     : worth_of(yardstick, appraisal, outcome_of(room, want, 0));
    double gpus = (double)want->gpu_milli / 1000;
    double waste = appraisal->worth - left + gpus * (appraisal->price - yardstick->gpu_share);
    fit.cost = yardstick->trust * GRAIN * rint(waste / GRAIN) + appraisal->tightness;
    if (!want->gpu_milli && room->has_gpus)
        fit.cost += GPU_HOST_COST;
    return fit;
}

#include "place/waste.h"

#include <math.h>

static const float FILL = 0.5F;
static const float CPU_MILLI_PER_GPU = 128000, MEM_BYTES_PER_GPU = 0x1p40F;

static float per(int64_t amount)
{
    return amount > 0 ? 1.000001F / (float)amount : 1e9F;
}

static float least(float a, float b)
{
    return a < b ? a : b;
}

static float whole_part(float amount)
{
    return (float)(int32_t)amount;
}

void yardstick_add(struct yardstick *yardstick, const struct mix_shape *shape, uint64_t filter_bit)
{
    const struct pack_want *want = &shape->want;
    float size = want->gpu_milli ? (float)want->gpu_milli / 1000
                                 : 0.1F * ((float)want->cpu_milli / CPU_MILLI_PER_GPU +
                                           (float)want->mem_bytes / MEM_BYTES_PER_GPU);
    yardstick->shapes[yardstick->count++] = (struct yard_shape){
        filter_bit,           (float)shape->share,  (float)want->gpu_milli, size,
        per(want->cpu_milli), per(want->mem_bytes), per(want->gpu_milli)};
    yardstick->gpu_weight += want->gpu_milli ? (float)shape->share : 0;
}

/* The worth of a room once `want` is taken from it, a fraction from a GPU with `from` free. */
static float worth_after(const struct yardstick *yardstick, const struct room_left *room,
                         const struct appraisal *appraisal, const struct pack_want *want, int from)
{
    float cpu = (float)(room->cpu_milli - want->cpu_milli) + 0.01F;
    float mem = (float)(room->mem_bytes - want->mem_bytes) + 0.01F;
    float whole = (float)(room->whole - (from == 1000 ? 1 : want->gpu_milli / 1000));
    float gone = from < 1000 ? (float)from : 0, left = from ? (float)(from - want->gpu_milli) : 0;
    float worth = 0;
    for (size_t i = 0; i < yardstick->count; i++) {
        const struct yard_shape *shape = &yardstick->shapes[i];
        if (room->barred & shape->filter_bit)
            continue;
        float copies = least(least(cpu * shape->per_cpu_milli, mem * shape->per_mem_byte), 1e6F);
        float reach = 1000 * whole;
        if (shape->gpus >= 1000) {
            copies = least(copies, reach * shape->per_gpu);
        } else if (shape->gpus > 0) {
            copies = least(
                copies, whole * whole_part(1000 * shape->per_gpu) + appraisal->part_copies[i] -
                            whole_part(gone * shape->per_gpu) + whole_part(left * shape->per_gpu));
            reach += appraisal->part_reach[i] - (gone >= shape->gpus ? gone : 0) +
                     (left >= shape->gpus ? left : 0);
        } else {
            reach = 0;
        }
        if (copies >= 1)
            worth += shape->weight *
                     (FILL * whole_part(copies) * shape->size + (1 - FILL) * reach / 1000);
    }
    return worth;
}

void waste_appraise(const struct yardstick *yardstick, const struct room_left *room,
                    struct appraisal *appraisal)
{
    for (size_t i = 0; i < yardstick->count; i++) {
        const struct yard_shape *shape = &yardstick->shapes[i];
        appraisal->part_copies[i] = appraisal->part_reach[i] = 0;
        for (size_t j = 0; shape->gpus > 0 && j < room->part_count; j++) {
            float part = room->parts[j];
            appraisal->part_copies[i] += whole_part(part * shape->per_gpu);
            appraisal->part_reach[i] += part >= shape->gpus ? part : 0;
        }
    }
    appraisal->worth = worth_after(yardstick, room, appraisal, &(struct pack_want){0}, 0);
}

struct pack_fit waste_judge(const struct yardstick *yardstick, const struct room_left *room,
                            const struct appraisal *appraisal, const struct pack_want *want)
{
    bool fraction = want->gpu_milli > 0 && want->gpu_milli < 1000;
    float best = fraction ? -1 : worth_after(yardstick, room, appraisal, want, 0);
    int chosen = 0, tried = 0;
    double gpus = room->whole;
    for (size_t i = 0; i < room->part_count + (room->whole > 0); i++) {
        int from = i < room->part_count ? room->parts[i] : 1000;
        gpus += from % 1000 / 1000.0;
        if (!fraction || from < want->gpu_milli || from == tried)
            continue;
        float worth = worth_after(yardstick, room, appraisal, want, tried = from);
        if (worth > best + 1e-4F) {
            best = worth;
            chosen = from;
        }
    }
    double waste = appraisal->worth - best - yardstick->gpu_weight * (double)want->gpu_milli / 1000;
    double rest =
        (double)room->cpu_milli / CPU_MILLI_PER_GPU + (double)room->mem_bytes / MEM_BYTES_PER_GPU;
    double cost = round(waste * 1000) / 1000 + 8e-4 * gpus / (gpus + 8) + 1e-6 * rest / (rest + 1) +
                  (!want->gpu_milli && gpus > 0 ? 0.25 : 0);
    return (struct pack_fit){.cost = cost, .gpu_free_milli = (int16_t)chosen};
}

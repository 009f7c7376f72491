/* Random hosts and policies. CPUs and memory are often as scarce as GPUs. */
#include "draft.h"

int pick(struct world *world, int count)
{
    world->random = world->random * 6364136223846793005U + 1442695040888963407U;
    return (int)((world->random >> 33) % (uint64_t)count);
}

bool chance(struct world *world, int percent)
{
    return pick(world, 100) < percent;
}

void invent_site(struct world *world)
{
    world->is_rich = world->seed % 2;
    world->has_gpus = chance(world, 85);
    world->group_count = (size_t)ONE_OF(world, 0, 0, 0, 0, 1, 2);
    world->host_count = (size_t)(world->is_rich ? ONE_OF(world, 1, 2, 3, 3, 4, 5, 5)
                                                : ONE_OF(world, 1, 1, 2, 2, 3, 4, 5));
    for (size_t i = 0; i < COUNT_OF(world->themes); i++)
        world->themes[i] = (size_t)pick(world, (int)need_count);
    for (size_t i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        if (i && chance(world, 60)) {
            *host = host[-1];
            continue;
        }
        host->cpus = ONE_OF(world, 4, 8, 8, 16, 64);
        host->gpus = world->has_gpus ? ONE_OF(world, 0, 2, 4, 4, 8, 8) : 0;
        host->mem_bytes = ONE_OF(world, 16, 32, 256) * GIB;
        host->gpu_mem_bytes = ONE_OF(world, 40, 80) * GIB;
    }
    invent_layouts(world);
    world->path_count = (size_t)ONE_OF(world, 1, 2, 2, 3, 4, 6, 9);
    for (size_t i = 0; i < world->path_count; i++) {
        char path[sizeof(world->paths[i])] = "";
        if (i && chance(world, 50))
            snprintf(path, sizeof(path), "%s", world->paths[pick(world, (int)i)]);
        snprintf(world->paths[i], sizeof(world->paths[i]), "%.28s/%c", path, 'a' + (int)i);
    }
}

/* Once there are groups, only percentages may stand outside them. */
static void invent_amounts(struct world *world, const char *key, int percent, int scale,
                           bool is_absolute, struct buffer *out)
{
    if (!chance(world, percent))
        return;
    buffer_printf(out, "%s: {", key);
    ASSET_EACH (asset) {
        if (!chance(world, asset == (world->has_gpus ? ASSET_GPU : ASSET_CPU) ? 85 : 20))
            continue;
        int amount = pick(world, 5) * scale;
        buffer_printf(out, "%s: ", asset_name(asset));
        if (!is_absolute || chance(world, 15))
            buffer_printf(out, "%d%%, ", amount * 12);
        else
            buffer_printf(out, "%d%s, ", amount * (asset + 1), asset == ASSET_MEM ? "GiB" : "");
    }
    buffer_append_text(out, "}, ");
}

static void invent_policy(struct world *world, bool is_absolute, struct buffer *out)
{
    size_t before = out->size;
    invent_amounts(world, "own", 40, 1, is_absolute, out);
    if (out->size > before && chance(world, 25))
        buffer_printf(out, "lend: {%s: %d}, ", world->has_gpus ? "gpu" : "cpu",
                      is_absolute ? pick(world, 2) : 0);
    invent_amounts(world, "borrow", 10, 1, is_absolute, out);
    invent_amounts(world, "limit", 12, 2, is_absolute, out);
    invent_amounts(world, "unpreemptible", 5, 1, is_absolute, out);
    if (chance(world, 15))
        buffer_printf(out, "priority: %d, ", pick(world, 3) - 1);
    if (chance(world, 40))
        buffer_printf(out, "share: %d, ", ONE_OF(world, 0, 1, 2, 3, 10));
    if (chance(world, 20))
        buffer_printf(out, "grace: %ds, ", ONE_OF(world, 0, 5, 60));
    if (chance(world, 12))
        buffer_printf(out, "min_runtime: %ds, ", ONE_OF(world, 10, 100));
}

static void invent_consumer(struct world *world, size_t index, struct buffer *out)
{
    buffer_printf(out, "%s: {", world->paths[index]);
    invent_policy(world, !world->group_count, out);
    if (world->group_count && chance(world, 50)) {
        int group = pick(world, (int)world->group_count + 1);
        buffer_printf(out, "groups: {%s: {", group ? group == 1 ? "g1" : "g2" : "default");
        invent_policy(world, true, out);
        buffer_append_text(out, "}}");
    }
    buffer_append_text(out, "}, ");
}

static void invent_text(struct world *world, struct buffer *out)
{
    static const char *const groups[] = {
        "{select: 'ncpus >= 16'}", "{select: 'ngpus == 4'}",      "{per_host: {gpu: 2}}",
        "{per_host: {cpu: 50%}}",  "{select: \"hname == 'h0'\"}", "{per_host: {gpu: 1, cpu: 2}}",
    };
    if (world->is_rich)
        buffer_append_text(
            out, "resources: {licence: {type: numeric, higher: capacity, consumable: true},"
                 " token: {type: numeric, higher: capacity, consumable: true}}\n");
    buffer_append_text(out, "groups: {");
    for (size_t i = 1; i <= world->group_count; i++)
        buffer_printf(out, "g%zu: %s, ", i, groups[pick(world, COUNT_OF(groups))]);
    buffer_append_text(out, "}\nconsumers: {");
    /* Now and then the last goes missing, under its work. */
    for (size_t i = 0; i < world->path_count - (world->configs.count && chance(world, 10)); i++)
        invent_consumer(world, i, out);
    buffer_append_text(out, "}\n");
    if (chance(world, 15))
        buffer_printf(out, "fairshare: {half_life: %ds}\n", ONE_OF(world, 30, 600));
    if (chance(world, 10)) {
        buffer_printf(out, "plans: {p: {from: '00:0%d', to: '00:%d0', consumers: {", pick(world, 5),
                      1 + pick(world, 2));
        invent_consumer(world, 0, out);
        buffer_append_text(out, "}}}\n");
    }
}

/* The reader is given the text in place of a path. */
static bool read_path_as_text(const char *path, size_t limit, struct buffer *out,
                              struct error *error)
{
    (void)limit;
    (void)error;
    buffer_append_text(out, path);
    return true;
}

/* Many are contradictory, which the reader must say without harm. */
struct config *invent_config(struct world *world)
{
    struct config *config = NULL;
    struct buffer text = {0};
    while (!config) {
        text.size = 0;
        invent_text(world, &text);
        config = config_read(buffer_text(&text), CONFIG_LIVE,
                             &(struct config_files){read_path_as_text}, &(struct error){0});
    }
    world_say(world, "policy:\n%s", buffer_text(&text));
    buffer_free(&text);
    ARRAY_PUSH(&world->configs, config);
    return config;
}

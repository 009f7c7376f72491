/* Draws a few needs for a request, and makes its amounts suit them. */
#include "draft.h"

static void merge_part(struct part *part, const struct part *more)
{
    part->is_on_one_host |= more->is_on_one_host;
    part->ptile += more->ptile;
    part->block += more->block;
    part->reserves |= more->reserves;
    part->unit_count += more->unit_count;
    part->unit += more->unit;
    part->most_within += more->most_within;
    part->within += more->within;
    part->whole += more->whole;
    part->binds_memory |= more->binds_memory;
}

/* Topics keep two needs from setting the same number. */
static void merge(struct wants *wants, const struct wants *more)
{
#define ADD(field) wants->field += more->field
#define JOIN(field) wants->field |= more->field
    merge_part(wants->ways[0].parts, more->ways[0].parts);
    for (enum fact fact = 0; fact < FACT_COUNT; fact++)
        JOIN(refused[fact]);
    for (enum nerve nerve = 0; nerve < NERVE_COUNT; nerve++)
        ADD(feels[nerve]);
    for (enum stock stock = 0; stock < STOCK_COUNT; stock++)
        ADD(amounts[stock]);
    wants->whole = more->whole > wants->whole ? more->whole : wants->whole;
    ADD(most_watts), ADD(budget), ADD(least_links), ADD(island_gpus), ADD(most_nodes);
    ADD(most_racks), ADD(least_in_rack), ADD(scatter), ADD(scope), ADD(duration_ms);
    JOIN(refused_models), JOIN(needs_large_gpus), JOIN(needs_partner), JOIN(refused_wirings);
    JOIN(is_linked), JOIN(is_fully_linked), JOIN(is_over_pcie), JOIN(is_local), JOIN(is_placed);
    JOIN(is_interleaved), JOIN(same), JOIN(unique), JOIN(is_balanced), JOIN(is_tight),
        JOIN(is_scattered);
    JOIN(keeps_host), JOIN(keeps_rack), JOIN(keeps_tenant), JOIN(slows_clock), JOIN(decays);
    JOIN(has_wishes), JOIN(checkpoints), JOIN(is_best_effort), JOIN(is_interactive);
}

static void make_fit(struct draft *draft, unsigned with)
{
    struct world *world = draft->world;
    struct part *part = draft->part;
    if ((with & WITH_GPUS && !part->gpu_milli && !part->gpu_mem_bytes) ||
        (with & WITH_LINKS && part->gpu_milli < 2000)) {
        part->gpu_mem_bytes = 0;
        part->gpu_milli = INT64_C(1000) * (with & WITH_LINKS ? ONE_OF(world, 2, 2, 3, 4) : 1);
    }
    if (with & WITH_GANG && part->members == 1) {
        part->members = ONE_OF(world, 2, 2, 3, 4);
        draft->wants->least = chance(world, 25) ? 1 + pick(world, part->members - 1) : 0;
    }
    if (with & WITH_FIXED)
        draft->wants->least = 0;
    if (with & WITH_NO_CPUS)
        part->cpu_milli = 0;
    if (with & WITH_MEMORY && chance(world, 60))
        part->mem_bytes = ONE_OF(world, 3, 6, 12) * GIB;
}

/* After a path that ends in a dot, the text sets several fields. */
static void write_need(struct draft *draft, const struct need *need)
{
    bool is_shared = !strncmp(need->text, "same[", 5) || !strncmp(need->text, "cu[", 3);
    if (!need->path) {
        buffer_printf(is_shared ? &draft->shared : &draft->sections, " %s", need->text);
        return;
    }
    if (need->path[strlen(need->path) - 1] != '.') {
        draft_put(draft, need->path, "%s", need->text);
        return;
    }
    for (struct slice rest = slice_of(need->text); rest.size;) {
        struct slice value = slice_cut(&rest, ' '), key = slice_cut(&value, '=');
        char path[128];
        snprintf(path, sizeof(path), "%s%.*s", need->path, (int)key.size, key.data);
        draft_put(draft, path, "%.*s", (int)value.size, value.data);
    }
}

static size_t find_need(const char *text)
{
    size_t index = 0;
    while (strcmp(needs[index].text, text) != 0)
        index++;
    return index;
}

/* Many needs tell only against their like, so each world has a few that it asks for often. */
static size_t pick_need(struct world *world)
{
    if (chance(world, 40))
        return (size_t)pick(world, (int)need_count);
    int which = pick(world, COUNT_OF(world->themes));
    return (world->themes[which] + (size_t)pick(world, 3)) % need_count;
}

void invent_needs(struct draft *draft)
{
    struct world *world = draft->world;
    size_t chosen[6], count = 0;
    unsigned with = 0;
    if (chance(world, 30))
        chosen[count++] = find_need(chance(world, 60) ? "1m" : "best_effort");
    for (int more = ONE_OF(world, 0, 1, 1, 1, 2, 2, 3, 4); more > 0; more--)
        chosen[count++] = pick_need(world);
    for (size_t i = 0; i < count; i++) {
        const struct need *need = &needs[chosen[i]];
        if (draft->wants->needs[chosen[i]] || draft->topics & need->topics ||
            (need->with & (WITH_GPUS | WITH_LINKS) && !world->has_gpus))
            continue;
        draft->wants->needs[chosen[i]] = true;
        draft->wants->is_plain = false;
        draft->topics |= need->topics;
        with |= need->with;
        merge(draft->wants, &need->wants);
        write_need(draft, need);
    }
    make_fit(draft, with);
}

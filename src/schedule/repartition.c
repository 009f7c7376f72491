#include "schedule/repartition.h"

#include <stdio.h>

#include "place/filter.h"
#include "place/mig.h"
#include "schedule/ask.h"

enum {
    /* A card that has had no work since it was last divided is left for so long, or two gangs that
     * each lack room could take it from each other without end. */
    REST_MS = 60000
};

static const char *profile_of(const struct line *line)
{
    return line->key.shape->demand.mig;
}

static int compare_heads(const void *first, const void *second)
{
    const struct stake *a = &line_head(*(struct line *const *)first)->stake;
    const struct stake *b = &line_head(*(struct line *const *)second)->stake;
    if (stake_urgency(a) != stake_urgency(b))
        return stake_urgency(a) > stake_urgency(b) ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

/* How many members of that profile a card has room for, or will have under its plan. */
static int64_t count_provided(const struct machine_gpu *gpu, const char *profile)
{
    const struct mig_card *card = gpu->mig;
    if (!card->plan[0])
        return __builtin_popcount(mig_find(card, gpu->used[TENSE_PLANNED].instances, profile));
    struct slice rest = slice_of(card->plan);
    int64_t count = 0;
    bool is_only = true;
    while (rest.size) {
        bool is_same = slice_is(slice_cut(&rest, ' '), profile);
        count += is_same;
        is_only &= is_same;
    }
    return count && is_only ? mig_offers(card, profile) : count;
}

static bool is_idle(struct scheduler *scheduler, const struct machine_gpu *gpu)
{
    const struct mig_card *card = gpu->mig;
    if (gpu->is_busy || card->plan[0] || gpu->used[TENSE_PRESENT].milli ||
        gpu->used[TENSE_PLANNED].milli)
        return false;
    if (!card->planned_at_ms || gpu->left_at_ms > card->planned_at_ms ||
        scheduler->now_ms >= card->planned_at_ms + REST_MS)
        return true;
    scheduler_wake(scheduler, card->planned_at_ms + REST_MS);
    return false;
}

/* That line's members first, and then those of the lines behind it. */
static void make_plan(struct scheduler *scheduler, struct machine *machine, uint32_t index,
                      struct line *const *line, struct line *const *end, int64_t members)
{
    struct mig_card *card = machine->gpus.items[index].mig;
    struct buffer plan = {0};
    card->had = mig_count(card, profile_of(*line));
    for (int places = LAYOUT_MIG_SLOTS; line < end; members = ++line < end ? (*line)->members : 0) {
        int64_t most = mig_offers(card, profile_of(*line));
        for (int64_t i = 0; places && i < members && i < most; i++, places--)
            buffer_printf(&plan, "%s%s", plan.size ? " " : "", profile_of(*line));
    }
    snprintf(card->plan, sizeof(card->plan), "%s", buffer_text(&plan));
    buffer_free(&plan);
    card->planned_at_ms = scheduler->now_ms;
    fleet_stir(&scheduler->fleet, machine);
    ARRAY_PUSH(&scheduler->effects, (struct effect){EFFECT_REPARTITION, {.rank = index}, machine});
}

static bool lacks_only_gpus(const struct ask *ask, const struct lot *lot)
{
    struct room room;
    if (!place_could_use(&ask->search, lot))
        return false;
    room_for(&room, &ask->search, lot);
    return room_lacks(&room, ask->search.demand, 1) <= ASSET_BIT(ASSET_GPU);
}

/* Returns how many of the missing members are still not provided for. */
static int64_t provide(struct ask *ask, struct line *const *line, struct line *const *end,
                       int64_t missing)
{
    const char *profile = profile_of(*line);
    for (int makes_plans = 0; makes_plans < 2; makes_plans++) {
        ARRAY_EACH (each, &ask->board->pool->lots) {
            struct lot *lot = *each;
            for (uint32_t index = lot->first_gpu; missing > 0 && index < lot->end_gpu; index++) {
                const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
                if (!gpu->mig || !machine_gpu_is_usable(gpu) || filter_gpu(&ask->search, gpu) ||
                    !lacks_only_gpus(ask, lot))
                    continue;
                if (makes_plans) {
                    if (mig_count(gpu->mig, profile) >= mig_offers(gpu->mig, profile) ||
                        !is_idle(ask->scheduler, gpu))
                        continue;
                    missing += count_provided(gpu, profile);
                    make_plan(ask->scheduler, lot->machine, index, line, end, missing);
                }
                missing -= count_provided(gpu, profile);
            }
        }
    }
    return missing;
}

static bool lacks_room(struct scheduler *scheduler, struct line *line)
{
    bool has = false;
    ARRAY_EACH (prospect, &line->key.shape->prospects)
        has = has || ask_may_find(scheduler, line->key.shape, prospect);
    return !has;
}

void repartition_plan(struct scheduler *scheduler)
{
    line_array lines = {0};
    scheduler->round++; /* room has been taken since it was last looked for */
    ARRAY_EACH (line, &scheduler->lines.all) {
        if (profile_of(*line) && line_head(*line) && lacks_room(scheduler, *line))
            ARRAY_PUSH(&lines, *line);
    }
    if (lines.count)
        qsort((void *)lines.items, lines.count, sizeof(*lines.items), compare_heads);
    ARRAY_EACH (line, &lines) {
        int64_t missing = (*line)->members;
        ARRAY_EACH (prospect, &(*line)->key.shape->prospects) {
            struct ask ask;
            ask_make(&ask, scheduler, *line, prospect);
            if (!ask_obstacle(&ask, &ask.stake.size).kind)
                missing = provide(&ask, line, lines.items + lines.count, missing);
        }
    }
    ARRAY_FREE(&lines);
}

bool repartition_encode(const struct scheduler *scheduler, const struct effect *effect,
                        struct buffer *out)
{
    const struct ontology *ontology = scheduler->fleet.ontology;
    const struct machine_gpu *gpu = machine_gpu(effect->machine, (uint32_t)effect->member.rank);
    if (!gpu->mig || !gpu->mig->plan[0])
        return false;
    struct value uuid =
        ontology_get(ontology, gpu->entity, schema_builtin(ontology_schema(ontology), "gpu_uuid"));
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "uuid"), uuid.type == VALUE_STRING ? uuid.string : NULL);
    msgpack_put_text(msgpack_field(map, "profiles"), gpu->mig->plan);
    return true;
}

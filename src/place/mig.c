#include "place/mig.h"

#include <stdio.h>

#include "base/units.h"

enum {
    /* A card that has not shown its new instances by then is used as it is. */
    PLAN_PATIENCE_MS = 30000
};

static int64_t take_number(struct slice *rest, const char *unit)
{
    struct slice word = slice_cut(rest, '.');
    int64_t number;
    if (!slice_ends_with(word, unit))
        return 0;
    word.size -= strlen(unit);
    return units_parse_integer(word, 1, 100000, &number, &(struct error){0}) ? number : 0;
}

/* The sizes are rounded up from GiB, so as decimal ones those of a card never add up to more. */
int64_t mig_profile_bytes(const char *profile)
{
    struct slice rest = slice_of(profile);
    rest.size = strcspn(profile, "+-");
    struct slice whole = rest;
    int64_t part = take_number(&rest, "c");
    rest = part ? rest : whole;
    int64_t slices = take_number(&rest, "g"), gigabytes = take_number(&rest, "gb");
    if (!slices || rest.size || part > slices || strlen(profile) >= MIG_NAME_SIZE)
        return 0;
    return gigabytes * 1000000000 * (part ? part : slices) / slices;
}

static struct slice text_of(const struct fleet *fleet, struct entity entity, resource_id id)
{
    struct value value = ontology_get(fleet->ontology, entity, id);
    return slice_of(value.type == VALUE_STRING ? value.string : NULL);
}

static void read_offers(struct fleet *fleet, const struct machine *machine,
                        const struct machine_gpu *gpu)
{
    struct mig_offer *offer = gpu->mig->offers;
    memset(offer, 0, sizeof(gpu->mig->offers));
    if (!ontology_get(fleet->ontology, machine->entity, fleet->ids.gpu_mig_repartition).boolean)
        return;
    struct slice rest = text_of(fleet, gpu->entity, fleet->ids.gpu_mig_profiles);
    for (; rest.size && offer < gpu->mig->offers + MIG_MOST_PROFILES; offer++) {
        struct slice count = slice_cut(&rest, ' '), name = slice_cut(&count, ':');
        snprintf(offer->profile, sizeof(offer->profile), "%.*s", SLICE_ARGS(name));
        units_parse_integer(count, 0, LAYOUT_MIG_SLOTS, &offer->count, &(struct error){0});
        fleet->may_repartition = true;
    }
}

static void read_card(struct fleet *fleet, const struct machine *machine, struct machine_gpu *gpu)
{
    struct value mode = ontology_get(fleet->ontology, gpu->entity, fleet->ids.gpu_mig_mode);
    if (mode.type != VALUE_BOOLEAN || !mode.boolean) {
        free(gpu->mig);
        gpu->mig = NULL;
        return;
    }
    gpu->mig = gpu->mig ? gpu->mig : MEMORY_NEW(struct mig_card);
    memset(gpu->mig->instances, 0, sizeof(gpu->mig->instances));
    gpu->is_foreign = false; /* its instances may be */
    read_offers(fleet, machine, gpu);
}

static void read_instance(const struct fleet *fleet, struct machine *machine, struct entity device,
                          int64_t now_ms)
{
    struct slice profile = text_of(fleet, device, fleet->ids.gpu_mig_profile);
    struct value index = ontology_get(fleet->ontology, device, fleet->ids.device_index);
    if (!profile.size || !slice_is(text_of(fleet, device, fleet->ids.device_type), "mig") ||
        !(index.number < (double)machine->gpus.count * LAYOUT_MIG_SLOTS))
        return;
    struct machine_gpu *gpu = &machine->gpus.items[(unsigned)index.number / LAYOUT_MIG_SLOTS];
    unsigned slot = (unsigned)index.number % LAYOUT_MIG_SLOTS;
    if (!gpu->mig)
        return;
    struct mig_instance *instance = &gpu->mig->instances[slot];
    snprintf(instance->profile, sizeof(instance->profile), "%.*s", SLICE_ARGS(profile));
    instance->entity = device;
    instance->is_foreign = ontology_get(fleet->ontology, device, fleet->ids.gpu_mig_busy).boolean &&
                           !mig_is_taken(gpu->used[TENSE_PRESENT].instances, slot) &&
                           !machine_gpu_may_linger(gpu, now_ms);
}

/* The old instances go before any new one is made. */
static int64_t review_plan(struct mig_card *card, int64_t now_ms)
{
    char first[MIG_NAME_SIZE];
    snprintf(first, sizeof(first), "%.*s", (int)strcspn(card->plan, " "), card->plan);
    if (card->plan[0] &&
        (mig_count(card, first) > card->had || now_ms >= card->planned_at_ms + PLAN_PATIENCE_MS))
        card->plan[0] = '\0';
    return card->plan[0] ? card->planned_at_ms + PLAN_PATIENCE_MS : INT64_MAX;
}

int64_t mig_read(struct fleet *fleet, struct machine *machine, int64_t now_ms)
{
    bool any = false;
    ARRAY_EACH (gpu, &machine->gpus) {
        if (gpu->exists && !gpu->is_missing && !machine->node)
            read_card(fleet, machine, gpu);
        any |= gpu->mig != NULL;
    }
    int64_t again_at_ms = INT64_MAX;
    if (!any)
        return again_at_ms;
    size_t count;
    const uint32_t *rows = ontology_devices_of(fleet->ontology, machine->entity, &count);
    for (size_t i = 0; i < count; i++)
        read_instance(fleet, machine, (struct entity){ENTITY_DEVICE, rows[i]}, now_ms);
    ARRAY_EACH (gpu, &machine->gpus) {
        int64_t at_ms = gpu->mig ? review_plan(gpu->mig, now_ms) : INT64_MAX;
        if (gpu->mig && machine_gpu_may_linger(gpu, now_ms) &&
            gpu->left_at_ms + FLEET_LINGER_MS < at_ms)
            at_ms = gpu->left_at_ms + FLEET_LINGER_MS;
        again_at_ms = at_ms < again_at_ms ? at_ms : again_at_ms;
    }
    return again_at_ms;
}

void mig_show(struct fleet *fleet, const struct machine *machine)
{
    ARRAY_EACH (gpu, &machine->gpus) {
        for (unsigned slot = 0; gpu->mig && slot < LAYOUT_MIG_SLOTS; slot++) {
            const struct mig_instance *instance = &gpu->mig->instances[slot];
            if (!instance->profile[0])
                continue;
            uint32_t spare =
                mig_find(gpu->mig, gpu->used[TENSE_PRESENT].instances, instance->profile);
            ontology_derive(fleet->ontology, instance->entity, fleet->ids.gpu_mig_available,
                            value_number(machine_takes_work(machine) &&
                                         machine_gpu_is_usable(gpu) && spare & mig_bit(slot)));
        }
    }
}

uint32_t mig_find(const struct mig_card *card, uint32_t taken, const char *profile)
{
    uint32_t found = 0;
    for (unsigned slot = 0; !card->plan[0] && slot < LAYOUT_MIG_SLOTS; slot++) {
        const struct mig_instance *instance = &card->instances[slot];
        if (!instance->is_foreign && !mig_is_taken(taken, slot) &&
            !strcmp(instance->profile, profile))
            found |= mig_bit(slot);
    }
    return found;
}

int64_t mig_count(const struct mig_card *card, const char *profile)
{
    int64_t count = 0;
    for (unsigned slot = 0; slot < LAYOUT_MIG_SLOTS; slot++)
        count += strcmp(card->instances[slot].profile, profile) == 0;
    return count;
}

int64_t mig_offers(const struct mig_card *card, const char *profile)
{
    for (const struct mig_offer *offer = card->offers; offer < card->offers + MIG_MOST_PROFILES;
         offer++) {
        if (strcmp(offer->profile, profile) == 0)
            return offer->count;
    }
    return 0;
}

bool mig_admits(const struct machine_gpu *gpu, const struct gpu_share *share)
{
    if (!gpu->mig || !share->instances)
        return !gpu->mig && !share->instances;
    const struct mig_instance *instance = &gpu->mig->instances[mig_slot(share)];
    return !instance->is_foreign && mig_profile_bytes(instance->profile) == share->mem_bytes;
}

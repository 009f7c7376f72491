#include "place/filter.h"

#include <ctype.h>
#include <strings.h>

#include "base/units.h"
#include "place/grant.h"
#include "place/mig.h"
#include "request/spec_names.h"

static const struct resource *resource_of(const struct fleet *fleet, resource_id id)
{
    return schema_resource(ontology_schema(fleet->ontology), id);
}

static bool are_equal(struct value a, struct value b)
{
    if (a.type != b.type)
        return false;
    return a.type == VALUE_STRING    ? !strcasecmp(a.string, b.string)
           : a.type == VALUE_NUMERIC ? a.number == b.number
                                     : a.boolean == b.boolean;
}

bool filter_passes(const struct search *search, const struct machine *machine,
                   const struct test *test)
{
    if (search->horizon == HORIZON_EVER && resource_of(search->fleet, test->resource)->interval_ms)
        return true;
    struct value value = ontology_get(search->fleet->ontology, machine->entity, test->resource);
    if (test->kind == TEST_KNOWN && test->resource == search->fleet->ids.reaches[REACH_BLOCK])
        return domains_of(fleet_domains_at(search->fleet, REACH_BLOCK), machine);
    if (value.type == VALUE_UNKNOWN || test->kind == TEST_KNOWN)
        return value.type != VALUE_UNKNOWN;
    if (test->kind == TEST_BOUND)
        return bound_admits(test->bound, value.number);
    if (value.type == VALUE_STRING)
        value.string = spec_usual_spelling(test->words, value.string);
    bool is_among = false;
    ARRAY_EACH (each, &test->values)
        is_among |= are_equal(value, *each);
    return is_among == (test->kind == TEST_AMONG);
}

bool filter_fails_field(const struct search *search, const struct machine *machine,
                        const char *tail)
{
    const struct needs *needs = search->demand->needs;
    for (size_t i = 0; needs && i < needs->spec_test_count; i++) {
        const struct test *test = &needs->tests.items[i];
        if (!strcmp(test->field, tail) && !filter_passes(search, machine, test))
            return true;
    }
    return false;
}

/* Moves *text past its next word of letters and digits. */
static struct slice next_word(const char **text)
{
    const unsigned char *at = (const unsigned char *)*text;
    while (*at && !isalnum(*at) && *at < 0x80)
        at++;
    const unsigned char *first = at;
    while (isalnum(*at) || *at >= 0x80)
        at++;
    *text = (const char *)at;
    return (struct slice){(const char *)first, (size_t)(at - first)};
}

static bool has_word(struct value value, struct slice word)
{
    const char *text = value.type == VALUE_STRING ? value.string : "";
    for (struct slice each; (each = next_word(&text)).size;) {
        if (each.size == word.size && !strncasecmp(each.data, word.data, word.size))
            return true;
    }
    return false;
}

static bool is_of_type(const struct fleet *fleet, struct entity device, const char *type)
{
    struct value model = ontology_get(fleet->ontology, device, fleet->ids.gpu_model);
    for (struct slice word; (word = next_word(&type)).size;) {
        if (!has_word(model, word) &&
            !has_word(ontology_get(fleet->ontology, device, fleet->ids.gpu_vendor), word))
            return false;
    }
    return true;
}

enum cause filter_gpu(const struct search *search, const struct machine_gpu *gpu)
{
    const struct demand *demand = search->demand;
    const struct spec *spec = demand->needs->spec;
    const struct spec_hardware *hardware = &spec->hardware;
    if (hardware->gpu_type && !is_of_type(search->fleet, gpu->entity, hardware->gpu_type))
        return CAUSE_GPU_TYPE;
    if (demand->mig &&
        !(gpu->mig && mig_count(gpu->mig, demand->mig) + mig_offers(gpu->mig, demand->mig)))
        return CAUSE_GPU_MIG;
    int64_t mem_bytes = demand->mig ? mig_profile_bytes(demand->mig) : gpu->mem_bytes;
    if (!bound_admits(hardware->gpu_mem_mib,
                      mem_bytes ? (double)mem_bytes / (double)UNITS_MIB : NAN))
        return CAUSE_GPU_MEM;
    if (gpu->mem_bytes < hardware->gpu_burst_bytes)
        return CAUSE_GPU_BURST;
    if (hardware->gpu_burst_bytes && gpu->is_short_of_memory && search->horizon != HORIZON_EVER)
        return CAUSE_GPU_BOUNDARY;
    return bound_admits(spec->policy.power_w, (double)demand_gpus(demand) * gpu->power_limit_w)
               ? CAUSE_NONE
               : CAUSE_GPU_POWER;
}

/* If the lot has enough GPUs, but too few that will do, why not. */
static enum cause filter_gpus(const struct search *search, const struct lot *lot)
{
    int64_t all = 0, good = 0;
    enum cause cause = CAUSE_NONE;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
        enum cause own = gpu->exists ? filter_gpu(search, gpu) : CAUSE_NONE;
        all += gpu->exists;
        good += gpu->exists && !own;
        cause = own > cause ? own : cause;
    }
    int64_t wanted = demand_gpus(search->demand);
    return good < wanted && (!good || all >= wanted) ? cause : CAUSE_NONE;
}

double filter_price(const struct search *search, const struct machine *machine)
{
    const struct fleet *fleet = search->fleet;
    struct value price = ontology_get(fleet->ontology, machine->entity, fleet->ids.cost_per_hour);
    struct assets charge =
        demand_charge(search->demand, machine->gpus.count ? machine->gpus.items[0].mem_bytes : 0);
    charge.of[ASSET_CPU] = demand_cpu_milli_on(search->demand, machine->plan);
    double part =
        search_traits(search)->keeps_host ? 1 : assets_dominant_share(&charge, &machine->capacity);
    return price.type == VALUE_NUMERIC ? price.number * fmin(part, 1) : NAN;
}

/* NULL unless it is a number, and there is room for it. */
static struct value *override_of(struct outlook *outlook, const struct fleet *fleet, resource_id id)
{
    size_t at = 0, *count = &outlook->subject.override_count;
    while (at < *count && outlook->overrides[at].resource != id)
        at++;
    if (at == COUNT_OF(outlook->overrides))
        return NULL;
    if (at == *count)
        outlook->overrides[(*count)++] = (struct resreq_override){
            id, ontology_get(fleet->ontology, outlook->subject.entity, id)};
    struct value *value = &outlook->overrides[at].value;
    return value->type == VALUE_NUMERIC ? value : NULL;
}

static void note_reserve(struct outlook *outlook, const struct fleet *fleet, resource_id id,
                         double amount)
{
    struct value *value = override_of(outlook, fleet, id);
    if (value)
        value->number += resource_of(fleet, id)->direction == DIRECTION_LOAD ? amount : -amount;
}

void outlook_of(struct outlook *outlook, const struct search *search, const struct machine *machine)
{
    outlook->subject =
        (struct resreq_subject){search->fleet->ontology, machine->entity, outlook->overrides};
    if (!machine->marked || search->horizon == HORIZON_EVER)
        return;
    GRANT_EACH (grant, machine) {
        for (size_t i = 0;
             grant->extras && grant->is_in[TENSE_PLANNED] && i < grant->extras->reserves.count;
             i++) {
            const struct reserve *reserve = &grant->extras->reserves.items[i];
            /* The size of a disk is not what is free on it. */
            if (resource_of(search->fleet, reserve->resource)->consumable)
                note_reserve(outlook, search->fleet, reserve->resource,
                             grant_reserved(grant, reserve, search->fleet));
        }
    }
}

void outlook_for_order(struct outlook *outlook, const struct search *search,
                       const struct machine *machine)
{
    int64_t held = machine->used[TENSE_PLANNED].of[ASSET_MEM];
    outlook_of(outlook, search, machine);
    struct value *mem = held ? override_of(outlook, search->fleet, search->fleet->ids.mem) : NULL;
    if (mem)
        mem->number =
            fmin(mem->number, (double)(machine->capacity.of[ASSET_MEM] - held) / (double)UNITS_MIB);
}

static bool is_selected(const struct search *search, const struct machine *machine)
{
    struct outlook outlook;
    outlook_of(&outlook, search, machine);
    return (search->horizon == HORIZON_EVER ? resreq_could_select : resreq_selects)(
        search->demand->resreq, &outlook.subject);
}

static bool is_over_budget(const struct search *search, const struct machine *machine)
{
    struct bound budget = search->demand->needs->spec->policy.cost_per_hour;
    return budget.comparison && !bound_admits(budget, filter_price(search, machine));
}

/* What its agent, or its cluster, cannot do for the demand. */
static struct fault find_inability(const struct search *search, const struct machine *machine)
{
    const struct launching *launching = &search->demand->launching;
    bool is_down = search->horizon != HORIZON_EVER && !machine->up;
    if (launching->home && launching->home != machine)
        return (struct fault){CAUSE_AWAY};
    if (machine->node || launching->realm) {
        enum bar bar = node_bars(search->demand, machine, search->horizon == HORIZON_EVER);
        return (struct fault){bar ? CAUSE_NODE : is_down ? CAUSE_DOWN : CAUSE_NONE, bar};
    }
    return (struct fault){machine->only_observes                                 ? CAUSE_OBSERVING
                          : is_down                                              ? CAUSE_DOWN
                          : !machine_serves(machine, launching->user)            ? CAUSE_USER
                          : machine->purse && machine->purse != launching->purse ? CAUSE_PURSE
                          : launching->has_image && !machine->runs_images        ? CAUSE_IMAGE
                          : launching->has_conda && !machine->runs_conda         ? CAUSE_CONDA
                                                                                 : CAUSE_NONE};
}

/* What closes it for the time being. */
static enum cause find_closure(const struct search *search, const struct machine *machine)
{
    return search->horizon == HORIZON_EVER                             ? CAUSE_NONE
           : machine->is_drained                                       ? CAUSE_DRAINED
           : machine->is_short_of_memory && !search->demand->mem_bytes ? CAUSE_MEM_BOUNDARY
                                                                       : CAUSE_NONE;
}

int filter_count_misses(const struct search *search, const struct lot *lot)
{
    const struct machine *machine = lot->machine;
    const struct demand *demand = search->demand;
    int misses = !!find_inability(search, machine).cause + !!find_closure(search, machine) +
                 (demand->resreq && !is_selected(search, machine)) +
                 (lot->capacity.of[ASSET_GPU] < demand->gpu_milli) +
                 (lot->capacity.of[ASSET_CPU] < demand->cpu_milli) +
                 (lot->capacity.of[ASSET_MEM] < demand->mem_bytes);
    if (!demand->needs)
        return misses;
    ARRAY_EACH (test, &demand->needs->tests)
        misses += !filter_passes(search, machine, test);
    return misses + (demand->needs->filters_gpus && filter_gpus(search, lot)) +
           is_over_budget(search, machine);
}

struct fault filter_lot(const struct search *search, const struct lot *lot)
{
    const struct machine *machine = lot->machine;
    const struct needs *needs = search->demand->needs;
    struct fault inability = find_inability(search, machine);
    if (inability.cause)
        return inability;
    if (search->demand->resreq && !is_selected(search, machine))
        return (struct fault){CAUSE_RESREQ};
    if (!needs)
        return (struct fault){find_closure(search, machine)};
    for (uint32_t i = 0; i < needs->tests.count; i++) {
        if (!filter_passes(search, machine, &needs->tests.items[i]))
            return (struct fault){CAUSE_TEST, i};
    }
    enum cause cause = needs->filters_gpus ? filter_gpus(search, lot) : CAUSE_NONE;
    cause = !cause && is_over_budget(search, machine) ? CAUSE_BUDGET : cause;
    return (struct fault){cause ? cause : find_closure(search, machine)};
}

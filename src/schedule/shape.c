/* The shapes of waiting work, and the groups in which each could ever run. */
#include <signal.h>

#include "base/text.h"
#include "schedule/job.h"
#include "schedule/line.h"

static bool find_groups(const struct governance *governance, struct shape *shape,
                        struct error *error)
{
    shape->groups.count = 0;
    for (uint32_t group = 0; !shape->terms.groups && group < governance->groups.count; group++)
        ARRAY_PUSH(&shape->groups, group);
    for (struct slice rest = slice_of(shape->terms.groups); rest.size;) {
        uint32_t group;
        if (!governance_find_group(governance, slice_cut(&rest, ','), &group, error))
            return false;
        bool is_new = true;
        ARRAY_EACH (earlier, &shape->groups)
            is_new &= *earlier != group;
        if (is_new)
            ARRAY_PUSH(&shape->groups, group);
    }
    return true;
}

/* A lone word may name a host, so what fails now may compile once that has joined. */
static bool compile(const struct fleet *fleet, struct shape *shape, struct error *error)
{
    struct slice text = slice_of(shape->terms.resreq);
    size_t offset;
    if (shape->demand.members)
        return true;
    if (text.data && !shape->resreq &&
        !(shape->resreq = resreq_compile(text, fleet->ontology, &offset, error))) {
        resreq_show_fault(text, offset, error);
        return error_prefix(error, "resreq");
    }
    if (demand_compile(&shape->demand, &shape->terms, shape->resreq, shape->is_growth,
                       ontology_schema(fleet->ontology), error)) {
        demand_set_launching(&shape->demand, shape->launching);
        return true;
    }
    demand_free(&shape->demand);
    return false;
}

/* A slice's charge depends on the size of its GPU, so for one all the lots are looked at. */
static bool could_add_up(const struct search *search, const lot_array *lots, int64_t *largest_bytes)
{
    const struct demand *demand = search->demand;
    int64_t members = 0;
    *largest_bytes = 0;
    for (size_t i = 0; i < lots->count && (members < demand->members || demand->gpu_mem_bytes);
         i++) {
        const struct lot *lot = lots->items[i];
        int64_t count = place_count(search, lot);
        members += count;
        for (uint32_t index = lot->first_gpu; count && index < lot->end_gpu; index++) {
            int64_t bytes = lot->machine->gpus.items[index].mem_bytes;
            *largest_bytes = bytes > *largest_bytes ? bytes : *largest_bytes;
        }
    }
    return members >= demand->members;
}

/* Whole cores and caches are larger on some hosts than on others. */
static int64_t least_cpu_milli(const struct search *search, const lot_array *lots)
{
    int64_t least = ASSETS_MOST / search->demand->members;
    ARRAY_EACH (lot, lots) {
        int64_t milli = demand_cpu_milli_on(search->demand, (*lot)->machine->plan);
        least = milli < least && place_count(search, *lot) ? milli : least;
    }
    return least;
}

static void consider(struct fleet *fleet, struct shape *shape, uint32_t group)
{
    const struct demand *demand = &shape->demand;
    struct search search = {fleet, demand, HORIZON_EVER};
    struct pool *pool = &fleet->pools[group];
    struct prospect prospect = {group};
    int64_t largest_bytes = pool->largest_gpu_bytes;
    if (!demand->courses.count && !could_add_up(&search, &pool->lots, &largest_bytes))
        return;
    if (!place_is_additive(fleet, demand)) {
        struct choice choice = {0};
        if (!place_choose_in(&search, pool, &choice))
            return;
        prospect.widest = shape->is_growth ? 0 : choice.arrangement.reach + 1;
        choice_free(&choice);
    }
    prospect.need = demand_total(demand, largest_bytes);
    if (demand->needs && demand->needs->seating.whole)
        prospect.need.of[ASSET_CPU] = demand->members * least_cpu_milli(&search, &pool->lots);
    ASSET_EACH (asset)
        prospect.each.of[asset] = (prospect.need.of[asset] + demand->members - 1) / demand->members;
    ARRAY_PUSH(&shape->prospects, prospect);
}

void shape_review(struct lines *lines, struct shape *shape)
{
    if (shape->reviewed_in == lines->generation)
        return;
    shape->reviewed_in = lines->generation;
    shape->prospects.count = 0;
    free(shape->fault);
    shape->fault = NULL;
    struct error error;
    if (!find_groups(lines->fleet->governance, shape, &error) ||
        !compile(lines->fleet, shape, &error)) {
        shape->fault = text_copy(error.message);
        return;
    }
    ARRAY_EACH (group, &shape->groups)
        consider(lines->fleet, shape, *group);
}

static void put_key(struct buffer *key, const struct request *request, struct launching launching,
                    const char *grows_in)
{
    bool is_plain = !request->spec && !request->resreq;
    int64_t least = request_least_members(request);
    const int64_t amounts[] = {
        grows_in ? 0 : least,
        !is_plain && least<request->members, request->cpu_milli, request->mem_bytes> 0
            ? request->mem_bytes
            : 0,
        request->gpu_mem_bytes > 0 ? request->gpu_mem_bytes : 0,
        request->gpu_milli > 0 ? request->gpu_milli : 0,
        (intptr_t)launching.user,
        (int64_t)launching.realm,
        (int64_t)launching.purse,
        (intptr_t)launching.fence,
        (intptr_t)launching.home,
        (int64_t)launching.home_gpus,
        launching.has_image + 2 * launching.has_conda + 4 * launching.needs_shim +
            8 * launching.is_guest,
    };
    buffer_append(key, amounts, sizeof(amounts));
    buffer_append_slice(key, slice_of(grows_in ? grows_in : request->groups));
    buffer_append(key, "", 1);
    buffer_append_slice(key, slice_of(request->resreq));
    buffer_append(key, "", 1);
    if (request->spec)
        spec_encode(request->spec, key);
}

static struct launching launching_of(const struct fleet *fleet, const struct request *request,
                                     const struct job *job)
{
    bool needs_shim = request->conda || request->has_input || !request->overlap ||
                      request->stop_signal != SIGTERM || request->idle_limit_ms != REQUEST_UNSET;
    bool is_return = job_is_swapped(job) && request != &job->request;
    const struct grant *home = is_return ? &job->allocation.swap.husks.items[0]->grant : NULL;
    return (struct launching){fleet_user(fleet, job->user),
                              node_realm_of_account(job->user),
                              job->allocation.consumer ? job->allocation.consumer->purse : 0,
                              job->guest.fence,
                              home ? home->machine : NULL,
                              home ? grant_gpu_mask(home) : 0,
                              request->image,
                              request->conda,
                              request->image && needs_shim,
                              job->guest.role};
}

struct shape *lines_shape(struct lines *lines, const struct request *request, const struct job *job,
                          const char *grows_in)
{
    struct buffer key = {0};
    struct launching launching = launching_of(lines->fleet, request, job);
    put_key(&key, request, launching, grows_in);
    struct shape *shape = map_get(&lines->shapes, buffer_slice(&key));
    if (shape) {
        buffer_free(&key);
    } else {
        shape = MEMORY_NEW(struct shape);
        *shape = (struct shape){.launching = launching, .is_growth = grows_in, .key = key};
        fence_hold(launching.fence);
        request_copy_terms(&shape->terms, request);
        if (grows_in) {
            free(shape->terms.groups);
            shape->terms.groups = text_copy(grows_in);
        }
        map_put(&lines->shapes, buffer_slice(&shape->key), shape);
    }
    shape_review(lines, shape);
    return shape;
}

void shape_destroy(struct shape *shape)
{
    ARRAY_FREE(&shape->prospects);
    ARRAY_FREE(&shape->groups);
    demand_free(&shape->demand);
    fence_drop(shape->launching.fence);
    resreq_destroy(shape->resreq);
    request_free(&shape->terms);
    buffer_free(&shape->key);
    buffer_free(&shape->explanation);
    free(shape->fault);
    free(shape);
}

struct prospect *shape_prospect(const struct shape *shape, uint32_t group)
{
    ARRAY_EACH (prospect, &shape->prospects) {
        if (prospect->group == group)
            return prospect;
    }
    return NULL;
}

#include "schedule/quotas.h"

#include "govern/quota.h"

static void add_use(struct quota *quota, struct board *board, const struct lot *lot)
{
    for (size_t i = 0; lot->machine->marked && i < lot->grants.count; i++) {
        const struct grant *grant = lot->grants.items[i];
        const struct account *leaf = member_of(grant)->allocation->stake.account;
        for (size_t at = 0; grant->extras && at < grant->extras->reserves.count; at++) {
            const struct reserve *reserve = &grant->extras->reserves.items[at];
            if (reserve->resource == quota->resource)
                quota->used[leaf - board->accounts.all] +=
                    grant_reserved(grant, reserve, board->fleet);
        }
    }
}

/* A host that is in several groups gives each its part of the CPUs. */
static bool admits(struct board *board, const struct account *leaf, resource_id resource,
                   double more, bool counts_use, struct buffer *why)
{
    const struct ontology *ontology = board->fleet->ontology;
    struct quota quota;
    quota_init(&quota, &board->accounts, resource);
    ARRAY_EACH (lot, &board->pool->lots) {
        const struct machine *machine = (*lot)->machine;
        struct value stock = ontology_get(ontology, machine->entity, resource);
        if (stock.type == VALUE_NUMERIC && (*lot)->capacity.of[ASSET_CPU] && !machine->is_lost &&
            !machine->only_observes)
            quota.stock += stock.number * (double)(*lot)->capacity.of[ASSET_CPU] /
                           (double)machine->capacity.of[ASSET_CPU];
        if (counts_use)
            add_use(&quota, board, *lot);
    }
    bool does = quota_admits(&quota, leaf, more,
                             schema_resource(ontology_schema(ontology), resource)->name, why);
    quota_free(&quota);
    return does;
}

static double least_reserved(const struct demand *parts, size_t count, resource_id resource)
{
    double amount = 0;
    for (const struct demand *part = parts; part < parts + count; part++) {
        for (size_t i = 0; part->needs && i < part->needs->reserves.count; i++) {
            const struct resreq_usage *usage = &part->needs->reserves.items[i];
            if (usage->resource == resource)
                amount += usage->amount * (double)(usage_is_shared(usage) ? 1 : part->members);
        }
    }
    return amount;
}

bool quotas_review(struct board *board, const struct account *leaf, struct search *search,
                   struct buffer *why)
{
    const struct demand *demand = search->demand;
    const struct course *courses = demand->courses.items;
    const struct governance *governance = board->accounts.governance;
    struct buffer first = {0};
    bool any_is_open = false;
    search->closed_courses = 0;
    for (size_t i = 0; i < (courses ? demand->courses.count : 1); i++) {
        bool is_open = true;
        ARRAY_EACH (id, &governance->quotas) {
            double more = courses
                              ? least_reserved(courses[i].parts.items, courses[i].parts.count, *id)
                              : least_reserved(demand, 1, *id);
            is_open = is_open &&
                      (more == 0 || admits(board, leaf, *id, more, search->horizon != HORIZON_EVER,
                                           why && !i ? &first : NULL));
        }
        search->closed_courses |= (uint64_t)!is_open << i;
        any_is_open |= is_open;
    }
    if (why && !any_is_open)
        buffer_append_slice(why, buffer_slice(&first));
    buffer_free(&first);
    return any_is_open;
}

bool quotas_admit(struct board *board, const struct account *leaf, const struct choice *choice,
                  struct buffer *why)
{
    ARRAY_EACH (id, &board->accounts.governance->quotas) {
        double more = 0;
        for (size_t rank = 0; rank < choice->count; rank++) {
            const struct extras *extras = choice->grants[rank].extras;
            for (size_t i = 0; extras && i < extras->reserves.count; i++)
                more += extras->reserves.items[i].resource == *id ? extras->reserves.items[i].amount
                                                                  : 0;
        }
        if (more > 0 && !admits(board, leaf, *id, more, true, why))
            return false;
    }
    return true;
}

#include "broker/testimony.h"

static bool has_said(const struct ontology *witness, struct entity instance, resource_id resource)
{
    return instance.row < ontology_count(witness, ENTITY_INSTANCE) &&
           ontology_has(witness, instance, resource);
}

static resource_id builtin(const struct testimony *testimony, const char *name)
{
    return schema_builtin(ontology_schema(testimony->ontology), name);
}

static bool finds_healthy(const struct ontology *witness, struct entity instance,
                          resource_id healthy)
{
    return has_said(witness, instance, healthy) && ontology_get(witness, instance, healthy).boolean;
}

/* What a pass over some values needs. */
struct hearing {
    struct testimony *testimony;
    resource_id healthy;
    resource_id active_requests;
    int64_t now_ms;
};

static struct hearing open_hearing(struct testimony *testimony, int64_t now_ms)
{
    return (struct hearing){testimony, builtin(testimony, "healthy"),
                            builtin(testimony, "active_requests"), now_ms};
}

static void settle(const struct hearing *hearing, struct entity instance, resource_id resource)
{
    const struct ontology *best = NULL;
    bool is_best_healthy = false;
    double sum = 0;
    ARRAY_EACH (witness, &hearing->testimony->witnesses) {
        if (!has_said(*witness, instance, resource))
            continue;
        if (resource == hearing->active_requests)
            sum += ontology_get(*witness, instance, resource).number;
        if (!best || (!is_best_healthy && finds_healthy(*witness, instance, hearing->healthy))) {
            best = *witness;
            is_best_healthy = finds_healthy(best, instance, hearing->healthy);
        }
    }
    struct value value = value_unknown();
    int64_t at_ms = hearing->now_ms;
    if (best && resource == hearing->active_requests) {
        value = value_number(sum);
    } else if (best) {
        value = ontology_get(best, instance, resource);
        at_ms -= ontology_age_ms(best, instance, resource, hearing->now_ms);
    }
    ontology_report(hearing->testimony->ontology, instance, resource, value, at_ms);
}

/* For when the witness has changed its mind about the instance's health, and so its rank. */
static void settle_all_of(const struct hearing *hearing, const struct ontology *witness,
                          struct entity instance)
{
    for (resource_id id = 0; id < schema_count(ontology_schema(witness)); id++) {
        if (has_said(witness, instance, id))
            settle(hearing, instance, id);
    }
}

struct ontology *testimony_call(struct testimony *testimony)
{
    struct ontology *witness = ontology_create(ontology_schema(testimony->ontology));
    ARRAY_PUSH(&testimony->witnesses, witness);
    return witness;
}

void testimony_take(struct testimony *testimony, struct ontology *witness,
                    const struct reading *readings, size_t count, int64_t now_ms)
{
    const struct ontology *ontology = testimony->ontology;
    struct hearing hearing = open_hearing(testimony, now_ms);
    for (uint32_t row = ontology_count(witness, ENTITY_INSTANCE);
         row < ontology_count(ontology, ENTITY_INSTANCE); row++)
        ontology_add_instance(
            witness, slice_of(ontology_name(ontology, (struct entity){ENTITY_INSTANCE, row})));
    for (size_t i = 0; i < count; i++) {
        const struct reading *reading = &readings[i];
        struct entity instance;
        if (!reading->part ||
            !ontology_find(ontology, ENTITY_INSTANCE, slice_of(reading->part), &instance) ||
            (reading->value.type == VALUE_UNKNOWN &&
             !has_said(witness, instance, reading->resource)))
            continue;
        bool was_healthy = finds_healthy(witness, instance, hearing.healthy);
        if (ontology_report(witness, instance, reading->resource, reading->value, now_ms))
            settle(&hearing, instance, reading->resource);
        if (was_healthy != finds_healthy(witness, instance, hearing.healthy))
            settle_all_of(&hearing, witness, instance);
    }
}

void testimony_withdraw(struct testimony *testimony, struct ontology *witness, int64_t now_ms)
{
    struct hearing hearing = open_hearing(testimony, now_ms);
    for (uint32_t row = 0; row < ontology_count(witness, ENTITY_INSTANCE); row++) {
        struct entity instance = {ENTITY_INSTANCE, row};
        for (resource_id id = 0; id < schema_count(ontology_schema(witness)); id++) {
            if (has_said(witness, instance, id) &&
                ontology_report(witness, instance, id, value_unknown(), now_ms))
                settle(&hearing, instance, id);
        }
    }
}

void testimony_dismiss(struct testimony *testimony, struct ontology *witness, int64_t now_ms)
{
    testimony_withdraw(testimony, witness, now_ms);
    size_t kept = 0;
    ARRAY_EACH (other, &testimony->witnesses) {
        if (*other != witness)
            testimony->witnesses.items[kept++] = *other;
    }
    testimony->witnesses.count = kept;
    if (!kept)
        ARRAY_FREE(&testimony->witnesses);
    ontology_destroy(witness);
}

/* A scheduler over made-up hosts, whose effects are written down as a readable trace. */
#pragma once

#include "unit.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "schedule/scheduler.h"
#include "wire/msgpack_json.h"

struct rig {
    struct schema *schema;
    struct ontology *ontology;
    struct governance governance;
    struct scheduler scheduler;
    int64_t now_ms;
    struct buffer trace;
    /* For what is registered and submitted next. */
    bool only_observes;
    const char *sole_user;
    const char *user;
    void (*observe)(struct rig *rig, const struct effect *effect); /* may be NULL */
};

static inline void rig_open(struct rig *rig)
{
    *rig = (struct rig){schema_create(), .now_ms = 1000};
    rig->ontology = ontology_create(rig->schema);
    governance_init(&rig->governance);
    scheduler_init(&rig->scheduler, rig->ontology, &rig->governance);
}

static inline void rig_close(struct rig *rig)
{
    scheduler_free(&rig->scheduler);
    ontology_destroy(rig->ontology);
    governance_free(&rig->governance);
    schema_destroy(rig->schema);
    buffer_free(&rig->trace);
}

static inline void rig_take_effects(struct rig *rig)
{
    static const char *const verbs[] = {[EFFECT_LAUNCH] = "launch",
                                        [EFFECT_STOP] = "stop",
                                        [EFFECT_FORGET] = "forget",
                                        [EFFECT_SWAP] = "swap",
                                        [EFFECT_REPARTITION] = "repartition"};
    ARRAY_EACH (effect, &rig->scheduler.effects) {
        struct member_id id = effect->member;
        const char *gap = rig->trace.size ? ", " : "";
        if (rig->observe)
            rig->observe(rig, effect);
        if (effect->type == EFFECT_CHANGED)
            buffer_printf(&rig->trace, "%s%" PRId64 " %s", gap, id.job,
                          job_state_name(scheduler_find(&rig->scheduler, id.job)->state));
        else if (effect->type != EFFECT_SUBMITTED)
            buffer_printf(&rig->trace, "%s%s %" PRId64 ".%" PRId64 ".%" PRId64 " on %s", gap,
                          effect->mode == STOP_KILL && effect->type == EFFECT_STOP
                              ? "kill"
                              : verbs[effect->type],
                          id.job, id.attempt, id.rank, effect->machine->name);
    }
    rig->scheduler.effects.count = 0;
}

/* Finishes an event as the broker does, and returns its trace. */
static inline const char *rig_step(struct rig *rig)
{
    rig->trace.size = 0;
    rig_take_effects(rig);
    scheduler_cycle(&rig->scheduler, rig->now_ms);
    rig_take_effects(rig);
    return buffer_text(&rig->trace);
}

static inline struct machine *rig_machine(struct rig *rig, const char *name)
{
    return fleet_add(&rig->scheduler.fleet, slice_of(name), rig->now_ms);
}

/* On the host itself if `part` is NULL. */
static inline void rig_set(struct rig *rig, const char *host, const char *part, const char *name,
                           struct value value)
{
    struct entity entity = rig_machine(rig, host)->entity;
    if (part)
        entity = ontology_add_device(rig->ontology, entity, slice_of(part));
    resource_id resource = schema_builtin(rig->schema, name);
    assert_true(ontology_report(rig->ontology, entity, resource, value, 0));
    scheduler_value_changed(&rig->scheduler, rig_machine(rig, host), resource);
}

/* Every host has 4 CPUs on two NUMA nodes, 16 GiB, and two GPUs of 80 GiB. */
static inline const char *rig_register(struct rig *rig, const char *name, const char *boot_id,
                                       const struct member_report *reports, size_t count)
{
    static const struct layout_cpu cpus[] = {{0, 0}, {4, 0}, {1, 1}, {5, 1}};
    rig_set(rig, name, NULL, "maxmem", value_number(16384));
    rig_set(rig, name, "gpu0", "gpu_mem_total", value_number(81920));
    rig_set(rig, name, "gpu1", "gpu_mem_total", value_number(81920));
    scheduler_host_up(&rig->scheduler, rig_machine(rig, name),
                      &(struct registration){boot_id, cpus, COUNT_OF(cpus), reports, count,
                                             rig->only_observes, rig->sole_user},
                      rig->now_ms);
    return rig_step(rig);
}

/* `fields` are a request's in JSON, with single quotes for double. */
static inline const char *rig_submit(struct rig *rig, const char *fields)
{
    char json[512];
    snprintf(json, sizeof(json), "{'command': ['x']%s%s}", fields[0] ? ", " : "", fields);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct buffer packed = {0};
    struct error error;
    struct job *job = job_create();
    job->user = text_copy(rig->user);
    if (!msgpack_from_json(&packed, slice_of(json), &error) ||
        !request_decode(&job->request, buffer_slice(&packed), &error) ||
        !scheduler_submit(&rig->scheduler, job, rig->now_ms, &error))
        fail_msg("%s", error.message);
    buffer_free(&packed);
    return rig_step(rig);
}

static inline const char *rig_exit(struct rig *rig, const char *host, struct member_id id,
                                   int status)
{
    struct member_report report =
        member_report_end(id, MEMBER_EXITED, status, "exited with status %d", status);
    scheduler_report(&rig->scheduler, rig_machine(rig, host), &report, rig->now_ms);
    return rig_step(rig);
}

#define RIG_SWAPS "'spec': {'hardware': {'compute': {'accelerator': {'swap': true}}}}"

/* Its host reports that it has done as it was last told. */
static inline const char *rig_finish_swap(struct rig *rig, int64_t id)
{
    const struct job *job = scheduler_find(&rig->scheduler, id);
    struct member_report report = {
        {id, job->attempt}, MEMBER_RUNNING, .swap_turn = job->allocation.swap.turn};
    scheduler_report(&rig->scheduler, job->allocation.members.items[0]->grant.machine, &report,
                     rig->now_ms);
    return rig_step(rig);
}

static inline const char *rig_pass(struct rig *rig, int64_t ms)
{
    scheduler_tick(&rig->scheduler, rig->now_ms += ms);
    return rig_step(rig);
}

static inline const char *rig_why(struct rig *rig, int64_t id)
{
    rig->trace.size = 0;
    scheduler_explain(&rig->scheduler, scheduler_find(&rig->scheduler, id), &rig->trace);
    return buffer_text(&rig->trace);
}

#define ID(job, attempt, rank) ((struct member_id){job, attempt, rank})

static inline int rig_with_host_a(void **state)
{
    struct rig *rig = *state = MEMORY_NEW(struct rig);
    rig_open(rig);
    rig_register(rig, "a", "boot1", NULL, 0);
    return 0;
}

static inline int rig_tidy(void **state)
{
    rig_close(*state);
    free(*state);
    return 0;
}

#define RIG_TEST(name)                                                                             \
    static void name##_on(struct rig *rig);                                                        \
    static void name(void **state)                                                                 \
    {                                                                                              \
        name##_on(*state);                                                                         \
    }                                                                                              \
    static void name##_on(struct rig *rig)

#define WITH_HOST(name) cmocka_unit_test_setup_teardown(name, rig_with_host_a, rig_tidy)

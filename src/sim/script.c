#include "sim/script.h"

#include <assert.h>

#include "base/text.h"
#include "schedule/drains.h"
#include "sim/bring_up.h"

/* The keys of an arrival. */
enum {
    KEY_TIME,
    KEY_TURN,
    KEY_COPY,
};

/* A name that is cancelled at some time. */
struct target {
    ARRAY(struct job *) jobs; /* that have arrived since it last was */
    int64_t cancelled_at_ms;  /* since the start; 0 until then */
};

/* What a job must wait for, to come after one entry. */
struct arrived {
    ARRAY(struct after_target) targets;
};

static void plan_arrival(struct script *script, const struct scenario_job *job, int64_t copy)
{
    heap_push(&script->arrivals, (struct heap_item){{(double)scenario_arrival_ms(job, copy),
                                                     (double)job->turn, (double)copy},
                                                    (void *)job});
}

void script_open(struct script *script, const struct config *config, struct scheduler *scheduler,
                 int64_t origin_ms)
{
    *script = (struct script){config, scheduler, origin_ms};
    bring_up_all(scheduler, config, origin_ms);
    script->arrived = memory_zeroed(config->scenario.jobs.count + 1, sizeof(*script->arrived));
    ARRAY_EACH (job, &config->scenario.jobs)
        plan_arrival(script, job, 0);
    ARRAY_EACH (event, &config->scenario.events) {
        if (event->cancel && !map_get(&script->targets, yaml_slice(event->cancel)))
            map_put(&script->targets, yaml_slice(event->cancel), MEMORY_NEW(struct target));
    }
}

void script_close(struct script *script)
{
    MAP_EACH (entry, &script->targets) {
        struct target *target = entry->value;
        ARRAY_FREE(&target->jobs);
        free(target);
    }
    map_free(&script->targets);
    for (size_t i = 0; i < script->config->scenario.jobs.count; i++)
        ARRAY_FREE(&script->arrived[i].targets);
    free(script->arrived);
    heap_free(&script->arrivals);
    ARRAY_FREE(&script->sources);
    scenario_policy_destroy(script->policy);
}

int64_t script_next_event_ms(const struct script *script)
{
    const struct scenario *scenario = &script->config->scenario;
    return script->next_event < scenario->events.count
               ? script->origin_ms + scenario->events.items[script->next_event].at_ms
               : INT64_MAX;
}

/* Once a job is cancelled, no more of its copies come. */
int64_t script_next_arrival_ms(struct script *script)
{
    for (const struct heap_item *top; (top = heap_top(&script->arrivals));) {
        const struct scenario_job *job = top->value;
        const struct target *target = map_get(&script->targets, slice_of(job->request.name));
        if (!target || target->cancelled_at_ms <= job->at_ms)
            return script->origin_ms + (int64_t)top->keys[KEY_TIME];
        heap_pop(&script->arrivals);
    }
    return INT64_MAX;
}

/* As in the `hosts` section, a value that describes devices goes to each that the host has. */
static void set_value(struct ontology *ontology, struct entity host,
                      const struct scenario_value *value)
{
    size_t count = 0;
    const uint32_t *devices = NULL;
    if (schema_resource(ontology_schema(ontology), value->resource)->kind == ENTITY_DEVICE)
        devices = ontology_devices_of(ontology, host, &count);
    if (!count)
        ontology_pin(ontology, host, value->resource, value->value);
    for (size_t i = 0; i < count; i++)
        ontology_pin(ontology, (struct entity){ENTITY_DEVICE, devices[i]}, value->resource,
                     value->value);
}

static void change_host(const struct script *script, struct machine *machine,
                        const struct scenario_event *event, int64_t now_ms)
{
    struct scheduler *scheduler = script->scheduler;
    ARRAY_EACH (value, &event->values)
        set_value(scheduler->fleet.ontology, machine->entity, value);
    scheduler_host_changed(scheduler, machine);
    if (event->state == SCENARIO_DOWN && machine->up)
        scheduler_host_lost(scheduler, machine, now_ms);
    else if (event->state == SCENARIO_UP && !machine->up)
        bring_up_host(scheduler, script->config, machine, now_ms);
    else if (event->state == SCENARIO_DRAINED)
        scheduler_drain(
            scheduler, machine, DRAIN_WHOLE_HOST, "by an event",
            event->deadline_ms == SCENARIO_NEVER ? INT64_MAX : now_ms + event->deadline_ms, now_ms);
    else if (event->state == SCENARIO_UNDRAINED)
        scheduler_undrain(scheduler, machine, DRAIN_WHOLE_HOST, now_ms);
}

static void cancel(struct script *script, const struct scenario_event *event, int64_t now_ms)
{
    struct target *target = map_get(&script->targets, yaml_slice(event->cancel));
    ARRAY_EACH (job, &target->jobs)
        scheduler_cancel(script->scheduler, *job, STOP_SIGNAL, now_ms);
    target->jobs.count = 0;
    target->cancelled_at_ms = event->at_ms;
}

static void govern(struct script *script, const struct scenario_event *event, int64_t now_ms)
{
    struct scenario_policy *policy =
        scenario_policy_next(script->config, script->policy, event, &(struct error){0});
    assert(policy);
    scheduler_govern(script->scheduler, &policy->governance, now_ms);
    scenario_policy_destroy(script->policy);
    script->policy = policy;
}

void script_play_event(struct script *script, int64_t now_ms)
{
    const struct scenario_event *event =
        &script->config->scenario.events.items[script->next_event++];
    ARRAY_EACH (row, &event->hosts)
        change_host(script, fleet_machine(&script->scheduler->fleet, *row), event, now_ms);
    if (event->cancel)
        cancel(script, event, now_ms);
    if (event->consumers)
        govern(script, event, now_ms);
}

static struct job *make_job(const struct scenario_job *source, int64_t copy)
{
    struct job *job = job_create();
    struct request *request = &job->request;
    request_copy_terms(request, &source->request);
    free(request->name);
    request->name = scenario_copy_name(source, copy);
    return job;
}

/* For the job that is about to be submitted. An array's arrive one straight after another. */
static void set_after(struct script *script, const struct scenario_job *source, int64_t copy,
                      struct after *after)
{
    struct arrived *own = &script->arrived[source - script->config->scenario.jobs.items];
    int64_t id = scheduler_last_id(script->scheduler) + 1;
    bool is_array = source->indexes.all.count;
    ARRAY_EACH (entry, &source->before) {
        ARRAY_EACH (target, &script->arrived[*entry].targets)
            ARRAY_PUSH(&after->targets, *target);
    }
    if (!is_array || copy == 0)
        ARRAY_PUSH(&own->targets, (struct after_target){id, is_array});
    if (is_array) {
        after->array_id = id - copy;
        after->array_index = source->indexes.all.items[copy];
        after->array_limit = source->indexes.limit;
    }
}

static void add_to_target(struct script *script, const char *name, struct job *job)
{
    struct target *target = map_get(&script->targets, slice_of(name));
    if (target)
        ARRAY_PUSH(&target->jobs, job);
}

bool script_submit(struct script *script, int64_t now_ms, struct error *error)
{
    struct heap_item arrival = heap_pop(&script->arrivals);
    const struct scenario_job *source = arrival.value;
    int64_t copy = (int64_t)arrival.keys[KEY_COPY];
    if (copy + 1 < source->copies)
        plan_arrival(script, source, copy + 1);
    struct job *job = make_job(source, copy);
    set_after(script, source, copy, &job->after);
    if (!scheduler_submit(script->scheduler, job, now_ms, error)) {
        job_destroy(job);
        return error_prefix(error, "%s:%u:%u", script->config->scenario.path, source->node->line,
                            source->node->column);
    }
    ARRAY_PUSH(&script->sources, source);
    add_to_target(script, source->request.name, job);
    if (source->is_numbered)
        add_to_target(script, job->request.name, job);
    return true;
}

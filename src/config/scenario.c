/* A scenario's clock, and the checks that span its sections. */
#include <inttypes.h>

#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"
#include "config/scenario_sections.h"
#include "place/fleet.h"

enum {
    MOST_CPUS = 64000000 /* of all hosts, each of which the scheduler lists */
};

void scenario_free(struct scenario *scenario)
{
    ARRAY_EACH (job, &scenario->jobs) {
        request_free(&job->request);
        ARRAY_FREE(&job->indexes.all);
        ARRAY_FREE(&job->before);
    }
    ARRAY_EACH (event, &scenario->events) {
        ARRAY_FREE(&event->hosts);
        ARRAY_FREE(&event->values);
    }
    ARRAY_FREE(&scenario->jobs);
    ARRAY_FREE(&scenario->events);
    yaml_tree_destroy(scenario->tree);
}

char *scenario_copy_name(const struct scenario_job *job, int64_t copy)
{
    int64_t index = job->indexes.all.count ? job->indexes.all.items[copy] : copy;
    return job->is_numbered ? text_format("%s.%" PRId64, job->request.name, index)
                            : text_copy(job->request.name);
}

const struct yaml_node *scenario_node_of(const struct yaml_node *map, const char *key)
{
    const struct yaml_pair *pair = yaml_find(map, key);
    return pair ? pair->value : map;
}

bool scenario_begin_section(struct reader *reader, const struct yaml_node *node)
{
    if (reader->use == CONFIG_LIVE)
        return reader_fail(reader, node,
                           "this belongs to a scenario, not to a live configuration; remove it");
    reader->config->scenario.is_stated = true;
    return true;
}

bool scenario_time_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, target) &&
           (*(int64_t *)target <= SCENARIO_LONGEST_MS ||
            reader_fail(reader, node, "the limit is 100 years (36500d)"));
}

bool scenario_until_read(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return scenario_begin_section(reader, node) &&
           scenario_time_read(reader, node, &reader->config->scenario.until_ms);
}

bool scenario_start_read(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    const char *text;
    if (!scenario_begin_section(reader, node) || !reader_text(reader, node, &text))
        return false;
    struct slice time = slice_trim(slice_of(text));
    int day;
    int64_t ms = 0;
    if (!plans_parse_day(slice_cut(&time, ' '), &day, reader->error) ||
        (time.size && !plans_parse_time(time, &ms, reader->error)))
        return reader_fail(reader, node, "'%s' is not a time of the week; write it like fri 17:00",
                           TEXT_SHOWN(yaml_slice(node)));
    reader->config->scenario.start_ms = day * PLAN_DAY_MS + ms;
    return true;
}

static bool check_hosts(struct reader *reader, const struct yaml_node *node)
{
    const struct ontology *ontology = reader->config->ontology;
    resource_id ncpus = schema_builtin(reader->config->schema, "ncpus");
    double total = 0;
    bool has_warned = false;
    reader->key = "hosts";
    for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_HOST); row++) {
        struct entity host = {ENTITY_HOST, row};
        struct value cpus = ontology_get(ontology, host, ncpus);
        bool has_cpus = cpus.type == VALUE_NUMERIC && cpus.number >= 1;
        if (has_cpus && (cpus.number > FLEET_MAX_CPU_INDEX || (total += cpus.number) > MOST_CPUS))
            return reader_fail(reader, node,
                               "%s passes the limit of %d cpus on a host, or 64 million in all",
                               ontology_name(ontology, host), FLEET_MAX_CPU_INDEX);
        if (!has_cpus && !has_warned)
            reader_warn(reader, node, "%s states no cpus, so nothing can run there; add 'cpus'",
                        ontology_name(ontology, host));
        has_warned |= !has_cpus;
    }
    return true;
}

static void note_arrival(const struct map *firsts, const char *name, int64_t at_ms)
{
    int64_t *first_ms = map_get(firsts, slice_of(name));
    if (first_ms && at_ms < *first_ms)
        *first_ms = at_ms;
}

static bool check_cancel(struct reader *reader, const struct scenario_event *event,
                         int64_t first_ms)
{
    struct suggestion suggestion = {yaml_slice(event->cancel)};
    if (first_ms < event->at_ms)
        return true;
    if (first_ms != SCENARIO_NEVER)
        return reader_fail(reader, event->cancel,
                           "%s has not arrived by then, since events go before the jobs of their "
                           "instant; give the event a later 'at'",
                           TEXT_SHOWN(suggestion.word));
    ARRAY_EACH (job, &reader->config->scenario.jobs)
        suggest_offer(&suggestion, job->request.name);
    reader_fail(reader, event->cancel, "there is no job '%s'", TEXT_SHOWN(suggestion.word));
    if (!suggest_append(&suggestion, reader->error))
        error_append(reader->error, "; give the 'name' of one under 'jobs'");
    return false;
}

static bool check_cancels(struct reader *reader)
{
    const struct scenario *scenario = &reader->config->scenario;
    struct map firsts = {0}; /* names to when a job of that name first arrives */
    int64_t *times = memory_zeroed(scenario->events.count, sizeof(*times));
    ARRAY_EACH (event, &scenario->events) {
        times[event->number] = SCENARIO_NEVER;
        if (event->cancel)
            map_put(&firsts, yaml_slice(event->cancel), &times[event->number]);
    }
    ARRAY_EACH (job, &scenario->jobs) {
        note_arrival(&firsts, job->request.name, job->at_ms);
        for (int64_t copy = 0; firsts.count && job->is_numbered && copy < job->copies; copy++) {
            char *name = scenario_copy_name(job, copy);
            note_arrival(&firsts, name, scenario_arrival_ms(job, copy));
            free(name);
        }
    }
    bool ok = true;
    reader->key = "cancel";
    ARRAY_EACH (event, &scenario->events) {
        if (ok && event->cancel)
            ok = check_cancel(reader, event,
                              *(int64_t *)map_get(&firsts, yaml_slice(event->cancel)));
    }
    map_free(&firsts);
    free(times);
    return ok;
}

bool scenario_check(struct reader *reader, const struct yaml_node *root)
{
    struct scenario *scenario = &reader->config->scenario;
    if (!scenario->is_stated)
        return true;
    scenario->path = reader_keep(reader, reader->path);
    scenario->root = root;
    return check_hosts(reader, scenario_node_of(root, "hosts")) && check_cancels(reader) &&
           scenario_check_consumers(reader);
}

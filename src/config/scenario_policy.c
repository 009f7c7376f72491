/* The consumers as a scenario's events change them. An event's policies take the places of those
 * in the `consumers` section, which is then read again, and the plans after it. So an event is
 * held to the same rules as the file, and an error has its line. */
#include "base/map.h"
#include "config/scenario_sections.h"

enum {
    MOST_ACCOUNTS_READ = 20000000 /* by all events together */
};

void scenario_policy_destroy(struct scenario_policy *policy)
{
    if (!policy)
        return;
    policy->governance.groups.count = policy->governance.health_rules.count = 0;
    governance_free(&policy->governance);
    ARRAY_FREE(&policy->consumers);
    arena_free(&policy->arena);
    free(policy);
}

static struct slice path_of(const struct yaml_pair *pair)
{
    struct slice path = yaml_slice(pair->key);
    path.size -= slice_ends_with(path, "/");
    return path;
}

/* A consumer keeps its place, since that breaks ties. One that the event names twice is left there
 * twice, for the reader to refuse. */
static void merge(struct scenario_policy *policy, const struct yaml_node *section,
                  const struct yaml_node *changes)
{
    struct map unplaced = {0}, placed = {0};
    YAML_EACH (pair, changes)
        map_put(&unplaced, path_of(pair), (void *)pair);
    YAML_EACH (pair, section) {
        const struct yaml_pair *change = map_get(&unplaced, path_of(pair));
        ARRAY_PUSH(&policy->consumers, change ? *change : *pair);
        if (change)
            map_put(&placed, path_of(pair), (void *)change);
    }
    YAML_EACH (pair, changes) {
        if (map_get(&placed, path_of(pair)) != pair)
            ARRAY_PUSH(&policy->consumers, *pair);
    }
    map_free(&unplaced);
    map_free(&placed);
}

static struct yaml_node section_of(const struct scenario_policy *policy,
                                   const struct yaml_node *place)
{
    return (struct yaml_node){.kind = YAML_MAP,
                              .line = place->line,
                              .column = place->column,
                              .count = (uint32_t)policy->consumers.count,
                              .pairs = policy->consumers.items};
}

struct scenario_policy *scenario_policy_next(const struct config *config,
                                             const struct scenario_policy *before,
                                             const struct scenario_event *event,
                                             struct error *error)
{
    const struct yaml_pair *stated = yaml_find(config->scenario.root, "consumers");
    const struct yaml_pair *plans = yaml_find(config->scenario.root, "plans");
    struct scenario_policy *policy = MEMORY_NEW(struct scenario_policy);
    struct yaml_node section = section_of(before ? before : policy, event->consumers);
    merge(policy, !before && stated ? stated->value : &section, event->consumers);
    section = section_of(policy, event->consumers);

    struct config scratch = {.schema = config->schema, .ontology = config->ontology};
    scratch.governance.consumers = consumer_tree_create();
    scratch.governance.half_life_ms = config->governance.half_life_ms;
    scratch.governance.lost_after_ms = config->governance.lost_after_ms;
    ARRAY_EACH (rule, &config->governance.health_rules)
        ARRAY_PUSH(&scratch.governance.health_rules, *rule);
    ARRAY_EACH (group, &config->governance.groups)
        ARRAY_PUSH(&scratch.governance.groups, *group);
    struct reader reader = {.config = &scratch,
                            .use = CONFIG_SCENARIO,
                            .path = config->scenario.path,
                            .key = "consumers",
                            .error = error};
    bool ok = consumers_read(&reader, &section, &scratch) &&
              (!plans || plans_read(&reader, plans->value, &scratch));
    ARRAY_FREE(&scratch.warnings);
    policy->governance = scratch.governance;
    policy->arena = scratch.arena;
    if (ok)
        return policy;
    error_append(error, " (in the event of line %u)", event->consumers->line);
    scenario_policy_destroy(policy);
    return NULL;
}

/* A consumer can only go from absent to leaf to parent, so one that takes the first and the last
 * copy of a job takes them all. */
struct arrival {
    int64_t at_ms;
    const struct scenario_job *job;
};

static int compare_arrivals(const void *first, const void *second)
{
    const struct arrival *a = first;
    const struct arrival *b = second;
    if (a->at_ms != b->at_ms)
        return a->at_ms < b->at_ms ? -1 : 1;
    return a->job < b->job ? -1 : a->job > b->job;
}

/* The scenario's consumers, as far as its events have been followed. */
struct walk {
    struct reader *reader;
    struct scenario_policy *policy;
    const struct governance *governance;
    size_t next_event;
    size_t accounts_read;
};

static bool walk_to(struct walk *walk, int64_t at_ms)
{
    struct reader *reader = walk->reader;
    const struct scenario *scenario = &reader->config->scenario;
    while (walk->next_event < scenario->events.count &&
           scenario->events.items[walk->next_event].at_ms <= at_ms) {
        const struct scenario_event *event = &scenario->events.items[walk->next_event++];
        if (!event->consumers)
            continue;
        const struct governance *governance = walk->governance;
        walk->accounts_read += consumer_tree_count(governance->consumers) *
                               governance->groups.count * (1 + governance->plans.count);
        reader->key = "consumers";
        if (walk->accounts_read > MOST_ACCOUNTS_READ)
            return reader_fail(reader, event->consumers,
                               "the limit for such events times consumers, groups and plans is 20 "
                               "million; merge events");
        struct scenario_policy *next =
            scenario_policy_next(reader->config, walk->policy, event, reader->error);
        if (!next)
            return false;
        scenario_policy_destroy(walk->policy);
        walk->policy = next;
        walk->governance = &next->governance;
    }
    return true;
}

static bool check_arrival(struct walk *walk, const struct arrival *arrival)
{
    struct reader *reader = walk->reader;
    const char *path = arrival->job->request.consumer;
    if (!walk_to(walk, arrival->at_ms))
        return false;
    reader->key = "consumer";
    return consumer_tree_leaf(walk->governance->consumers,
                              slice_of(path ? path : CONSUMER_DEFAULT_PATH), reader->error) ||
           reader_blame(reader, scenario_node_of(arrival->job->node, "consumer"));
}

bool scenario_check_consumers(struct reader *reader)
{
    ARRAY(struct arrival) arrivals = {0};
    ARRAY_EACH (job, &reader->config->scenario.jobs) {
        ARRAY_PUSH(&arrivals, (struct arrival){job->at_ms, job});
        if (job->every_ms)
            ARRAY_PUSH(&arrivals, (struct arrival){scenario_arrival_ms(job, job->copies - 1), job});
    }
    if (arrivals.count)
        qsort(arrivals.items, arrivals.count, sizeof(*arrivals.items), compare_arrivals);
    struct walk walk = {reader, .governance = &reader->config->governance};
    bool ok = true;
    ARRAY_EACH (arrival, &arrivals)
        ok = ok && check_arrival(&walk, arrival);
    ok = ok && walk_to(&walk, SCENARIO_NEVER);
    scenario_policy_destroy(walk.policy);
    ARRAY_FREE(&arrivals);
    return ok;
}

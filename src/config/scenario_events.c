/* A scenario's `events`. */
#include "base/suggest.h"
#include "base/text.h"
#include "config/host_range.h"
#include "config/scenario_sections.h"

enum {
    MOST_MENTIONS = 16000000 /* of hosts, by all events together */
};

struct statement {
    struct scenario_event event;
    struct reader *reader;
    const struct yaml_node *host; /* the name or range being read */
    uint64_t mentions;
};

READER_CHOICE(read_state, scenario_state, [SCENARIO_UP] = "up", [SCENARIO_DOWN] = "down",
              [SCENARIO_DRAINED] = "drained", [SCENARIO_UNDRAINED] = "undrained")

static bool take_host(void *context, struct slice name)
{
    struct statement *statement = context;
    struct reader *reader = statement->reader;
    const struct ontology *ontology = reader->config->ontology;
    struct entity host;
    if (ontology_find(ontology, ENTITY_HOST, name, &host)) {
        ARRAY_PUSH(&statement->event.hosts, host.row);
        return true;
    }
    struct suggestion suggestion = {name};
    for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_HOST); row++)
        suggest_offer(&suggestion, ontology_name(ontology, (struct entity){ENTITY_HOST, row}));
    reader_fail(reader, statement->host, "there is no host '%s'", TEXT_SHOWN(name));
    if (!suggest_append(&suggestion, reader->error))
        error_append(reader->error, "; add it under 'hosts'");
    return false;
}

static bool read_range(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct statement *statement = target;
    const char *text;
    uint64_t count;
    if (!reader_text(reader, node, &text))
        return false;
    if (!host_range_count(slice_of(text), &count, reader->error))
        return reader_blame(reader, node);
    statement->mentions += count;
    if (statement->mentions > MOST_MENTIONS)
        return reader_fail(reader, node,
                           "this passes the limit of 16 million mentions of hosts in events");
    statement->host = node;
    return host_range_expand(slice_of(text), take_host, statement);
}

static bool read_hosts(struct reader *reader, const struct yaml_node *node, void *statement)
{
    return reader_items(reader, node, read_range, statement);
}

static bool read_values(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const fixed[] = {"ncpus", "ngpus", "numa_nodes"};
    struct scenario_event *event = target;
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        if (yaml_find(node, fixed[i]))
            return reader_fail(reader, yaml_find(node, fixed[i])->key,
                               "a host's %s cannot change; take it down, and bring another up",
                               fixed[i]);
    }
    struct settings settings = {0};
    bool ok = values_read(reader, node, &settings);
    ARRAY_EACH (setting, &settings.list)
        ARRAY_PUSH(&event->values, (struct scenario_value){setting->resource, setting->value});
    ARRAY_FREE(&settings.list);
    return ok;
}

static bool read_cancel(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_text(reader, node, &(const char *){NULL}) && reader_node(reader, node, target);
}

static bool read_consumers(struct reader *reader, const struct yaml_node *node, void *target)
{
    return node->kind == YAML_MAP && node->count
               ? reader_node(reader, node, target)
               : reader_fail(reader, node, "give paths and policies, as in {/a: {share: 2}}");
}

static bool check_kind(struct reader *reader, const struct yaml_node *node,
                       const struct scenario_event *event)
{
    if (event->deadline_ms != SCENARIO_NEVER && event->state != SCENARIO_DRAINED)
        return reader_fail(reader, node, "only a drain has a deadline; add 'state: drained'");
    bool changes_hosts = event->state || event->values.count;
    if (changes_hosts && !event->hosts.count)
        return reader_fail(reader, node, "say which host changes; add 'host'");
    if (!changes_hosts && event->hosts.count)
        return reader_fail(reader, node, "say what happens to the host; add 'state' or 'values'");
    return changes_hosts + !!event->cancel + !!event->consumers == 1 ||
           reader_fail(reader, node, "an event takes exactly one of host, cancel and consumers");
}

static bool read_event(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"at", scenario_time_read, offsetof(struct statement, event.at_ms), .required = true},
        {"host", read_hosts},
        {"state", read_state, offsetof(struct statement, event.state)},
        {"deadline", scenario_time_read, offsetof(struct statement, event.deadline_ms)},
        {"values", read_values, offsetof(struct statement, event)},
        {"cancel", read_cancel, offsetof(struct statement, event.cancel)},
        {"consumers", read_consumers, offsetof(struct statement, event.consumers)},
        {NULL},
    };
    struct statement *statement = target;
    struct scenario *scenario = &reader->config->scenario;
    statement->event =
        (struct scenario_event){.number = scenario->events.count, .deadline_ms = SCENARIO_NEVER};
    bool ok = reader_fields(reader, node, fields, statement);
    ARRAY_PUSH(&scenario->events, statement->event);
    return ok && check_kind(reader, node, &statement->event);
}

static int compare_events(const void *first, const void *second)
{
    const struct scenario_event *a = first;
    const struct scenario_event *b = second;
    if (a->at_ms != b->at_ms)
        return a->at_ms < b->at_ms ? -1 : 1;
    return a->number < b->number ? -1 : a->number > b->number;
}

bool scenario_events_read(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    struct scenario *scenario = &reader->config->scenario;
    if (!scenario_begin_section(reader, node) ||
        !reader_items(reader, node, read_event, &(struct statement){.reader = reader}))
        return false;
    if (scenario->events.count)
        qsort(scenario->events.items, scenario->events.count, sizeof(*scenario->events.items),
              compare_events);
    return true;
}

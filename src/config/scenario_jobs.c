/* A scenario's `jobs`. Their keys are the request's flags, and a few that script their lives. */
#include <assert.h>

#include "base/map.h"
#include "base/text.h"
#include "config/request_keys.h"
#include "config/scenario_sections.h"
#include "request/sequence.h"
#include "request/spec_names.h"

enum {
    MOST_KEYS = 64,
    MOST_DEPENDENCIES = 4 * SCENARIO_MAX_JOBS,
    MOST_TEXT_BYTES = 256 << 20, /* each copy has its own */
};

struct section {
    struct field fields[MOST_KEYS];
    struct map resreqs; /* those that are known to compile */
    int64_t text_bytes;
};

static bool check_group(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    struct slice rest = slice_of(text);
    do {
        if (!governance_find_group(&reader->config->governance, slice_trim(slice_cut(&rest, ',')),
                                   &(uint32_t){0}, reader->error))
            return reader_blame(reader, node);
    } while (rest.size);
    return true;
}

static bool read_flag(struct reader *reader, const struct yaml_node *node, void *request)
{
    return (strcmp(reader->key, "group") != 0 || reader_items(reader, node, check_group, NULL)) &&
           request_keys_read(reader, node, request);
}

static bool read_namespace(struct reader *reader, const struct yaml_node *node, void *request)
{
    return request_keys_read(reader, node, request) &&
           (consumer_tree_resolve(reader->config->governance.consumers, request, reader->error) ||
            reader_blame(reader, node));
}

static bool read_copies(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct scenario_job *job = target;
    job->is_numbered = true;
    return reader_integer(reader, node, 1, SCENARIO_MAX_JOBS, &job->copies);
}

static bool read_every(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct scenario_job *job = target;
    if (!job->is_numbered)
        return reader_fail(reader, node, "this is the time between copies; add 'copies'");
    return scenario_time_read(reader, node, &job->every_ms) &&
           (scenario_arrival_ms(job, job->copies - 1) <= SCENARIO_LONGEST_MS ||
            reader_fail(reader, node, "the last copy would pass the limit of 100 years"));
}

static bool refuse_twin(struct reader *reader, const struct scenario_job *job,
                        const struct yaml_node *value, const char *name, const char *key)
{
    return !value || !key || !yaml_find(job->node, key) ||
           reader_fail(reader, value, "'%s' says the same as '%s'; keep one", name, key);
}

static bool read_spec(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const other_keys[] = {"resreq", "after", NULL};
    struct scenario_job *job = target;
    struct spec_reading reading = {other_keys};
    if (!request_keys_read_spec(reader, node, &job->request, &reading))
        return false;
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        if (!refuse_twin(reader, job, reading.values[field - spec_fields],
                         strrchr(field->path, '.') + 1, field->key))
            return false;
    }
    for (const char *const *key = other_keys; *key; key++) {
        const struct yaml_pair *pair = yaml_find(node, *key);
        reader->key = *key;
        if (pair && !(refuse_twin(reader, job, pair->value, "spec", *key) &&
                      request_keys_read(reader, pair->value, &job->request)))
            return false;
    }
    reader->key = NULL;
    const char *culprit = "job.type";
    return (request_check_is_job(&job->request, reader->error) &&
            request_check(&job->request, &culprit, reader->error) &&
            spec_resolve_names(&job->request, reader->config->schema, NULL, &culprit,
                               reader->error)) ||
           reader_blame(reader, spec_reading_find(&reading, culprit, job->node));
}

static void list_fields(struct field fields[MOST_KEYS])
{
    static const struct field own[] = {
        {"at", scenario_time_read, offsetof(struct scenario_job, at_ms)},
        {"namespace", read_namespace, offsetof(struct scenario_job, request)},
        {"copies", read_copies},
        {"every", read_every},
        {"runs_for", scenario_time_read, offsetof(struct scenario_job, runs_for_ms)},
        {"stops_in", scenario_time_read, offsetof(struct scenario_job, stops_in_ms)},
        {"spec", read_spec},
        {NULL},
    };
    size_t count = 0;
    for (const struct request_field *field = request_fields; field->key; field++) {
        assert(count + COUNT_OF(own) < MOST_KEYS);
        if (field->flag)
            fields[count++] =
                (struct field){field->key, read_flag, offsetof(struct scenario_job, request)};
    }
    memcpy(fields + count, own, sizeof(own));
}

static bool check_resreq(struct reader *reader, const struct yaml_node *node, struct map *known)
{
    struct slice text = yaml_slice(node);
    if (map_put(known, text, known))
        return true;
    size_t offset;
    struct resreq *resreq = resreq_compile(text, reader->config->ontology, &offset, reader->error);
    if (!resreq) {
        reader->key = "resreq";
        reader_place_error(reader, node);
        resreq_show_fault(text, offset, reader->error);
        return false;
    }
    resreq_destroy(resreq);
    return true;
}

static bool read_array(struct reader *reader, struct scenario_job *job)
{
    const struct yaml_node *node = scenario_node_of(job->node, "array");
    reader->key = "array";
    if (job->is_numbered)
        return reader_fail(reader, node, "an array makes its own copies; remove 'copies'");
    if (!indexes_parse(slice_of(job->request.array), &job->indexes, reader->error))
        return reader_blame(reader, node);
    reader->key = NULL;
    job->copies = (int64_t)job->indexes.all.count;
    job->is_numbered = true;
    return true;
}

static bool read_job(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct section *section = target;
    struct scenario *scenario = &reader->config->scenario;
    if (node->kind == YAML_EMPTY)
        return reader_fail(reader, node, "this item is empty; describe a job, or remove the dash");
    ARRAY_PUSH(&scenario->jobs,
               (struct scenario_job){.copies = 1, .runs_for_ms = SCENARIO_NEVER, .node = node});
    struct scenario_job *job = &scenario->jobs.items[scenario->jobs.count - 1];
    struct request *request = &job->request;
    request_init(request);
    ARRAY_PUSH(&request->command, text_copy("job"));
    if (!reader_fields(reader, node, section->fields, job) ||
        (request->array && !read_array(reader, job)))
        return false;
    if (!request_complete(request, reader->error))
        return reader_blame(reader, node);
    scenario->job_count += job->copies;
    section->text_bytes +=
        job->copies * (int64_t)(slice_of(request->resreq).size + slice_of(request->groups).size +
                                slice_of(request->labels).size + slice_of(request->after).size +
                                slice_of(request->array).size);
    if (scenario->job_count > SCENARIO_MAX_JOBS || section->text_bytes > MOST_TEXT_BYTES)
        return reader_fail(reader, scenario_node_of(node, "copies"),
                           "this passes the limit of %s in a scenario, copies included",
                           section->text_bytes > MOST_TEXT_BYTES
                               ? "256 MiB of resreq, group, after and labels"
                               : "a million jobs");
    const struct yaml_node *spec = scenario_node_of(node, "spec");
    return !request->resreq ||
           check_resreq(reader, scenario_node_of(yaml_find(spec, "resreq") ? spec : node, "resreq"),
                        &section->resreqs);
}

static const struct yaml_node *node_of_after(const struct scenario_job *job)
{
    const struct yaml_node *spec = scenario_node_of(job->node, "spec");
    return scenario_node_of(yaml_find(spec, "after") ? spec : job->node, "after");
}

/* A job arrives no sooner than all that it comes after, since it needs their ids. */
static bool follow(struct reader *reader, struct scenario_job *job,
                   const struct sequence_step *step, int64_t *dependencies)
{
    ARRAY_EACH (number, &step->before) {
        const struct scenario_job *other = &reader->config->scenario.jobs.items[*number];
        int64_t last_ms = scenario_arrival_ms(other, other->copies - 1);
        job->at_ms = job->at_ms > last_ms ? job->at_ms : last_ms;
        *dependencies += job->copies * (other->request.array ? 1 : other->copies);
        ARRAY_PUSH(&job->before, *number);
    }
    if (*dependencies > MOST_DEPENDENCIES)
        return reader_fail(reader, node_of_after(job),
                           "after: this passes the limit of four million dependencies, copies "
                           "included; come after an array, which counts as one");
    return scenario_arrival_ms(job, job->copies - 1) <= SCENARIO_LONGEST_MS ||
           reader_fail(reader, node_of_after(job),
                       "after: the last copy would pass the limit of 100 years");
}

static bool put_in_order(struct reader *reader)
{
    struct scenario *scenario = &reader->config->scenario;
    struct sequence sequence = {0};
    int64_t dependencies = 0;
    ARRAY_EACH (job, &scenario->jobs)
        sequence_add(&sequence, &job->request);
    reader->key = NULL;
    bool ok = sequence_settle(&sequence, false, reader->error) ||
              reader_blame(reader, node_of_after(&scenario->jobs.items[sequence.culprit]));
    for (size_t turn = 0; ok && turn < sequence.order.count; turn++) {
        size_t number = sequence.order.items[turn];
        scenario->jobs.items[number].turn = turn;
        ok = follow(reader, &scenario->jobs.items[number], &sequence.steps.items[number],
                    &dependencies);
    }
    sequence_free(&sequence);
    return ok;
}

bool scenario_jobs_read(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    struct section section = {0};
    list_fields(section.fields);
    bool ok = scenario_begin_section(reader, node) &&
              reader_items(reader, node, read_job, &section) && put_in_order(reader);
    map_free(&section.resreqs);
    return ok;
}

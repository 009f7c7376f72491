/* A scenario's `jobs`. Their keys are the request's flags, and a few that script their lives. */
#include <assert.h>

#include "base/map.h"
#include "base/text.h"
#include "config/scenario_sections.h"
#include "request/labels.h"

enum {
    MOST_KEYS = 64,
    MOST_TEXT_BYTES = 256 << 20, /* each copy has its own */
};

struct section {
    struct field fields[MOST_KEYS];
    struct map resreqs; /* those that are known to compile */
    int64_t text_bytes;
};

static const struct request_field *request_field_of(const char *key)
{
    const struct request_field *field = request_fields;
    while (strcmp(field->key, key) != 0)
        field++;
    return field;
}

static bool add_group(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct buffer *names = target;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    buffer_printf(names, "%s%s", names->size ? "," : "", text);
    struct slice rest = slice_of(text);
    do {
        if (!governance_find_group(&reader->config->governance, slice_trim(slice_cut(&rest, ',')),
                                   &(uint32_t){0}, reader->error))
            return reader_blame(reader, node);
    } while (rest.size);
    return true;
}

static bool add_label(struct reader *reader, const struct yaml_pair *pair, void *labels)
{
    const char *value;
    if (!labels_check_key(yaml_slice(pair->key), reader->error))
        return reader_blame(reader, pair->key);
    if (!reader_text(reader, pair->value, &value))
        return false;
    char *text = text_format("%s=%s", pair->key->text, value);
    bool ok =
        labels_add(labels, slice_of(text), reader->error) || reader_blame(reader, pair->value);
    free(text);
    return ok;
}

static bool read_flag(struct reader *reader, const struct yaml_node *node, void *request)
{
    const struct request_field *field = request_field_of(reader->key);
    if (field->type == REQUEST_BOOLEAN)
        return reader_boolean(reader, node, (char *)request + field->offset);
    if (field->type == REQUEST_PAIRS)
        return reader_pairs(reader, node, add_label, (char *)request + field->offset);
    struct buffer names = {0};
    const char *text = NULL;
    bool ok = field->type == REQUEST_NAMES ? reader_items(reader, node, add_group, &names)
                                           : reader_text(reader, node, &text);
    ok = ok && (request_set(request, field, text ? slice_of(text) : buffer_slice(&names),
                            reader->error) ||
                reader_blame(reader, node));
    buffer_free(&names);
    return ok;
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

static bool read_members(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 1, REQUEST_MAX_MEMBERS, target);
}

static bool refuse_twin(struct reader *reader, const struct scenario_job *job,
                        const struct yaml_node *structure, const char *key, const char *flag)
{
    const struct yaml_pair *pair = yaml_find(structure, key);
    return !pair || !yaml_find(job->node, flag) ||
           reader_fail(reader, pair->key, "'%s' says the same as '%s'; keep one", key, flag);
}

static bool read_gang(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    bool is_gang;
    return reader_boolean(reader, node, &is_gang) &&
           (is_gang || reader_fail(reader, node,
                                   "members always start together; write min_size for an elastic "
                                   "gang, or copies for jobs that start one by one"));
}

static const struct field structure_fields[] = {
    {"size", read_members, offsetof(struct request, members)},
    {"min_size", read_members, offsetof(struct request, min_members)},
    {"gang_scheduled", read_gang},
    {NULL},
};

/* Names the field in full, down to its first value. */
static bool refuse_field(struct reader *reader, const char *above, const struct yaml_pair *pair)
{
    struct buffer name = {0};
    buffer_printf(&name, "%s%s", above, pair->key->text);
    while (pair->value->kind == YAML_MAP && pair->value->count) {
        pair = pair->value->pairs;
        buffer_printf(&name, ".%s", pair->key->text);
    }
    reader_fail(reader, pair->key,
                "this version cannot honour %s; remove it, since only "
                "workload.execution_model.job.structure is read here",
                TEXT_SHOWN(buffer_slice(&name)));
    buffer_free(&name);
    return false;
}

static bool read_spec(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const steps[][2] = {
        {"", "workload"},
        {"workload.", "execution_model"},
        {"workload.execution_model.", "job"},
        {"workload.execution_model.job.", "structure"},
    };
    struct scenario_job *job = target;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (node->kind != YAML_MAP && node->kind != YAML_EMPTY)
            return reader_fail(reader, node, "expected 'key: value' pairs, such as '%s: ...'",
                               steps[i][1]);
        YAML_EACH (pair, node) {
            if (strcmp(pair->key->text, steps[i][1]) != 0)
                return refuse_field(reader, steps[i][0], pair);
        }
        if (!node->count || node->kind == YAML_EMPTY)
            return true;
        node = node->pairs->value;
    }
    return refuse_twin(reader, job, node, "size", "members") &&
           refuse_twin(reader, job, node, "min_size", "min_members") &&
           reader_fields(reader, node, structure_fields, &job->request);
}

static void list_fields(struct field fields[MOST_KEYS])
{
    static const struct field own[] = {
        {"at", scenario_time_read, offsetof(struct scenario_job, at_ms)},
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
    if (resreq_other_section(resreq))
        reader_warn(reader, node,
                    "only select and order take effect in this version; %s does nothing",
                    resreq_other_section(resreq));
    resreq_destroy(resreq);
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
    if (!reader_fields(reader, node, section->fields, job))
        return false;
    if (!request_complete(request, reader->error))
        return reader_blame(reader, node);
    scenario->job_count += job->copies;
    section->text_bytes +=
        job->copies * (int64_t)(slice_of(request->resreq).size + slice_of(request->groups).size +
                                slice_of(request->labels).size);
    if (scenario->job_count > SCENARIO_MAX_JOBS || section->text_bytes > MOST_TEXT_BYTES)
        return reader_fail(reader, scenario_node_of(node, "copies"),
                           "this passes the limit of %s in a scenario, copies included",
                           section->text_bytes > MOST_TEXT_BYTES
                               ? "256 MiB of resreq, group and labels"
                               : "a million jobs");
    return !request->resreq ||
           check_resreq(reader, scenario_node_of(node, "resreq"), &section->resreqs);
}

bool scenario_jobs_read(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    struct section section = {0};
    list_fields(section.fields);
    bool ok =
        scenario_begin_section(reader, node) && reader_items(reader, node, read_job, &section);
    map_free(&section.resreqs);
    return ok;
}

#include "ontology/metric_reader.h"

#include <stdio.h>

#include "ontology/metric_cell.h"

enum {
    MAX_DEVICES = 256,
    MAX_DEVICE_DIGITS = 4,
};

/* The thing that the page is about, or one of its devices. */
struct subject {
    char part[32];              /* empty for the thing itself */
    struct metric_cell **cells; /* by rule; NULL until a page matches it */
    bool *known;                /* by resource, as of the last page */
    bool on_page;
};

struct metric_reader {
    const struct metric_map *map;
    enum metric_source source;
    ARRAY(struct subject *) subjects; /* the thing itself, then devices in order of appearance */
    struct map devices;               /* by part */
    struct value *values;             /* by resource; all unknown between subjects */
    ARRAY(struct reading) readings;
    size_t known;
};

static struct subject *add_subject(struct metric_reader *reader, const char *part)
{
    struct subject *subject = MEMORY_NEW(struct subject);
    snprintf(subject->part, sizeof(subject->part), "%s", part);
    subject->cells = memory_zeroed(reader->map->rules.count, sizeof(*subject->cells));
    subject->known = memory_zeroed(schema_count(reader->map->schema), sizeof(*subject->known));
    ARRAY_PUSH(&reader->subjects, subject);
    map_put(&reader->devices, slice_of(subject->part), subject);
    return subject;
}

static void destroy_subject(struct metric_reader *reader, struct subject *subject)
{
    map_remove(&reader->devices, slice_of(subject->part));
    for (size_t i = 0; i < reader->map->rules.count; i++)
        metric_cell_destroy(subject->cells[i]);
    free(subject->cells);
    free(subject->known);
    free(subject);
}

struct metric_reader *metric_reader_create(const struct metric_map *map, enum metric_source source)
{
    struct metric_reader *reader = MEMORY_NEW(struct metric_reader);
    reader->map = map;
    reader->source = source;
    reader->values = memory_zeroed(schema_count(map->schema), sizeof(*reader->values));
    add_subject(reader, "");
    return reader;
}

void metric_reader_destroy(struct metric_reader *reader)
{
    if (!reader)
        return;
    ARRAY_EACH (subject, &reader->subjects)
        destroy_subject(reader, *subject);
    ARRAY_FREE(&reader->subjects);
    ARRAY_FREE(&reader->readings);
    map_free(&reader->devices);
    free(reader->values);
    free(reader);
}

/* Devices that the last page lacked have had their values withdrawn, and make room for others. */
static void drop_absent_devices(struct metric_reader *reader)
{
    size_t kept = 1;
    for (size_t i = 1; i < reader->subjects.count; i++) {
        struct subject *subject = reader->subjects.items[i];
        if (subject->on_page) {
            subject->on_page = false;
            reader->subjects.items[kept++] = subject;
        } else {
            destroy_subject(reader, subject);
        }
    }
    reader->subjects.count = kept;
}

static struct subject *find_device(struct metric_reader *reader, const struct metric_compiled *rule,
                                   struct slice labels)
{
    struct slice digits = prometheus_find_label(labels, rule->device_label);
    if (!digits.size || digits.size > MAX_DEVICE_DIGITS)
        return NULL;
    int index = 0;
    for (size_t i = 0; i < digits.size; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9')
            return NULL;
        index = index * 10 + (digits.data[i] - '0');
    }
    char part[sizeof(((struct subject *)NULL)->part)];
    snprintf(part, sizeof(part), "%s%d", rule->device, index);
    struct subject *subject = map_get(&reader->devices, slice_of(part));
    return subject || reader->subjects.count > MAX_DEVICES ? subject : add_subject(reader, part);
}

/* As in PromQL, an empty value also matches a label that is absent. */
static bool matches(struct slice wanted, struct slice labels)
{
    struct prometheus_label label;
    while (wanted.size && prometheus_next_label(&wanted, &label))
        if (!slice_equal(prometheus_find_label(labels, label.name), label.value))
            return false;
    return true;
}

/* DCGM marks a field that it could not read with one of the 16 codes from these bases, by the
 * field's type (DCGM_INT32_BLANK, DCGM_FP64_BLANK and DCGM_INT64_BLANK in dcgm_structs.h). */
static bool is_dcgm_blank(struct slice name, double value)
{
    return ((value >= 0x7ffffff0 && value <= 0x7fffffff) || value >= 0x1p47) &&
           slice_starts_with(name, "DCGM_");
}

static void take_line(struct metric_reader *reader, const struct prometheus_page *page,
                      const struct metric_term *term)
{
    struct metric_series series = {0};
    if (!prometheus_sample(page->tail, &series.sample) ||
        is_dcgm_blank(page->name, series.sample.value))
        return;
    for (; term; term = term->next) {
        const struct metric_compiled *rule = &reader->map->rules.items[term->rule];
        bool applies = reader->source == METRIC_FROM_ENGINE ? !rule->device : !rule->of_instance;
        if (!applies || !matches(term->labels, series.sample.labels))
            continue;
        struct subject *subject = reader->subjects.items[0];
        if (rule->device && !(subject = find_device(reader, rule, series.sample.labels)))
            continue;
        subject->on_page = true;
        struct metric_cell **cell = &subject->cells[term->rule];
        if (!*cell)
            *cell = MEMORY_NEW(struct metric_cell);
        metric_cell_add(*cell, rule, term, &series);
    }
}

static void finish_rules(struct metric_reader *reader, struct subject *subject, size_t first,
                         size_t end, int64_t now_ms)
{
    for (size_t i = first; i < end; i++) {
        if (!subject->cells[i])
            continue;
        const struct metric_compiled *rule = &reader->map->rules.items[i];
        struct value value = metric_cell_finish(subject->cells[i], rule, now_ms);
        if (reader->values[rule->resource].type == VALUE_UNKNOWN)
            reader->values[rule->resource] = value;
    }
}

static void finish_subject(struct metric_reader *reader, struct subject *subject, int64_t now_ms)
{
    const struct metric_map *map = reader->map;
    finish_rules(reader, subject, map->builtin_count, map->rules.count, now_ms);
    finish_rules(reader, subject, 0, map->builtin_count, now_ms);

    const char *part = subject->part[0] ? subject->part : NULL;
    for (resource_id id = 0, count = schema_count(map->schema); id < count; id++) {
        bool known = reader->values[id].type != VALUE_UNKNOWN;
        if (known || subject->known[id])
            ARRAY_PUSH(&reader->readings, (struct reading){part, id, reader->values[id]});
        reader->known += known;
        subject->known[id] = known;
        reader->values[id] = value_unknown();
    }
}

struct metric_readings metric_reader_read(struct metric_reader *reader, struct slice text,
                                          int64_t now_ms)
{
    drop_absent_devices(reader);
    const char *name = NULL;
    const struct metric_term *term = NULL;
    for (struct prometheus_page page = {.rest = text}; prometheus_next(&page);) {
        if (page.name.data != name)
            term = map_get(&reader->map->terms, page.name);
        name = page.name.data;
        if (term)
            take_line(reader, &page, term);
    }

    reader->readings.count = reader->known = 0;
    ARRAY_EACH (subject, &reader->subjects)
        finish_subject(reader, *subject, now_ms);
    return (struct metric_readings){reader->readings.items, reader->readings.count, reader->known};
}

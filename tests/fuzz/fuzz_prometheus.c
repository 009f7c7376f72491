/* The input is successive pages, with form feeds between. Numbers are compared with strtod, and
 * readings must be of their resource's type. */
#include <assert.h>
#include <stdlib.h>

#include "base/text.h"
#include "fuzz.h"
#include "ontology/metric_reader.h"
#include "wire/prometheus.h"

static void check_number(struct slice text)
{
    double number;
    if (!prometheus_parse_number(text, &number))
        return;
    char *copy = slice_copy(text);
    char *end;
    double expected = strtod(copy, &end);
    assert(number == expected || (isnan(number) && isnan(expected)));
    assert(slice_trim(slice_of(end)).size == 0);
    free(copy);
}

static void check_lines(struct slice text)
{
    for (struct prometheus_page page = {.rest = text}; prometheus_next(&page);) {
        check_number(slice_trim(page.tail));
        struct prometheus_sample sample;
        if (!prometheus_sample(page.tail, &sample))
            continue;
        struct prometheus_label label;
        while (prometheus_next_label(&sample.labels, &label))
            check_number(label.value);
        assert(slice_trim(sample.labels).size == 0);
    }
}

static void check_readings(const struct schema *schema, struct metric_readings readings)
{
    size_t known = 0;
    for (size_t i = 0; i < readings.count; i++) {
        struct value value = readings.items[i].value;
        if (value.type == VALUE_UNKNOWN)
            continue;
        known++;
        assert(value.type == schema_resource(schema, readings.items[i].resource)->type);
        assert(value.type != VALUE_NUMERIC || isfinite(value.number));
        assert(value.type != VALUE_STRING || text_is_utf8(slice_of(value.string)));
    }
    assert(known == readings.known);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct metric_map *map;
    if (!map)
        map = metric_map_create(schema_create());
    struct slice input = {(const char *)data, size};
    check_lines(input);
    for (enum metric_source source = METRIC_FROM_ENGINE; source <= METRIC_FROM_EXPORTER; source++) {
        struct metric_reader *reader = metric_reader_create(map, source);
        int64_t now_ms = 0;
        for (struct slice rest = input; rest.size;) {
            struct slice page = slice_cut(&rest, '\f');
            now_ms += 50 * (int64_t)(page.size % 101);
            check_readings(metric_map_schema(map), metric_reader_read(reader, page, now_ms));
        }
        assert(metric_reader_read(reader, SLICE(""), now_ms).known == 0);
        assert(metric_reader_read(reader, SLICE(""), now_ms).count == 0);
        metric_reader_destroy(reader);
    }
    return 0;
}

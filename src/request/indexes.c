#include "request/indexes.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "request/request.h"

static bool parse_number(struct slice text, int64_t least, int64_t *number)
{
    return units_parse_integer(slice_trim(text), least, INDEXES_MAX_INDEX, number,
                               &(struct error){0});
}

static bool add_range(struct indexes *indexes, struct slice range, struct error *error)
{
    int64_t first, last, step = 1;
    struct slice step_text = range;
    struct slice ends = slice_cut(&step_text, ':');
    struct slice last_text = ends;
    struct slice first_text = slice_cut(&last_text, '-');
    bool has_last = slice_holds(ends, '-');
    if (!parse_number(first_text, 0, &first) ||
        !parse_number(has_last ? last_text : first_text, 0, &last) ||
        (slice_holds(range, ':') && !(has_last && parse_number(step_text, 1, &step))))
        return error_invalid(error,
                             "'%s' is not an index or a range of them; write 7, 0-99 or 0-99:10, "
                             "with commas between, and indexes up to %d",
                             TEXT_SHOWN(range), INDEXES_MAX_INDEX);
    if (last < first)
        return error_invalid(error, "'%s' runs backwards; write %" PRId64 "-%" PRId64,
                             TEXT_SHOWN(range), last, first);
    if ((int64_t)indexes->all.count + (last - first) / step >= INDEXES_MAX_COUNT)
        return error_invalid(error, "it passes the limit of %d jobs; submit it in parts",
                             INDEXES_MAX_COUNT);
    for (int64_t index = first; index <= last; index += step)
        ARRAY_PUSH(&indexes->all, index);
    return true;
}

static int compare_indexes(const void *first, const void *second)
{
    int64_t a = *(const int64_t *)first;
    int64_t b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

static bool sort_indexes(struct indexes *indexes, struct error *error)
{
    int64_t *all = indexes->all.items;
    if (indexes->all.count)
        qsort(all, indexes->all.count, sizeof(*all), compare_indexes);
    for (size_t i = 1; i < indexes->all.count; i++) {
        if (all[i] == all[i - 1])
            return error_invalid(error, "it has index %" PRId64 " twice; keep one", all[i]);
    }
    return true;
}

bool indexes_parse(struct slice text, struct indexes *indexes, struct error *error)
{
    *indexes = (struct indexes){0};
    struct slice limit = text;
    struct slice ranges = slice_cut(&limit, '%');
    bool ok = !slice_holds(text, '%') || parse_number(limit, 1, &indexes->limit) ||
              error_invalid(error, "write how many may run at once after the %%, as in 0-99%%8");
    for (bool has_more = true; ok && has_more;) {
        has_more = slice_holds(ranges, ',');
        ok = add_range(indexes, slice_trim(slice_cut(&ranges, ',')), error);
    }
    ok = ok && sort_indexes(indexes, error);
    if (!ok)
        ARRAY_FREE(&indexes->all);
    return ok;
}

bool indexes_check(const struct request *request, struct error *error)
{
    struct indexes indexes;
    if (!request->array)
        return true;
    if (!indexes_parse(slice_of(request->array), &indexes, error))
        return error_prefix(error, "array");
    char *longest = text_format("%s.%" PRId64, request->name ? request->name : "",
                                indexes.all.items[indexes.all.count - 1]);
    bool ok = request_check_label(slice_of(longest), error) ||
              error_invalid(error, "array: the name leaves no room for an index; shorten it");
    free(longest);
    ARRAY_FREE(&indexes.all);
    return ok;
}

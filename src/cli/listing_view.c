#include "cli/listing_view.h"

#include <ctype.h>
#include <math.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/msgpack.h"

struct listing_column {
    char *name;
    char *unit; /* or NULL */
};

static struct slice find_resource(struct slice schema, struct slice name)
{
    for (struct slice resource; msgpack_take(&schema, &resource);) {
        if (slice_equal(msgpack_get_bytes(resource, "name"), name))
            return resource;
    }
    return (struct slice){0};
}

static bool refuse_column(struct slice schema, struct slice name, struct error *error)
{
    ARRAY(char *) names = {0};
    struct suggestion suggestion = {name};
    for (struct slice resource; msgpack_take(&schema, &resource);) {
        ARRAY_PUSH(&names, slice_copy(msgpack_get_bytes(resource, "name")));
        suggest_offer(&suggestion, names.items[names.count - 1]);
    }
    error_invalid(error, "--columns: no resource is named '%s'", TEXT_SHOWN(name));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; `tutti schema` lists them");
    ARRAY_EACH (known, &names)
        free(*known);
    ARRAY_FREE(&names);
    return false;
}

static bool add_column(struct listing_view *view, struct slice name, struct error *error)
{
    ARRAY_EACH (column, &view->columns) {
        if (slice_is(name, column->name))
            return true;
    }
    struct slice resource = find_resource(view->schema, name);
    if (!resource.size)
        return refuse_column(view->schema, name, error);
    ARRAY_PUSH(&view->columns,
               (struct listing_column){slice_copy(name),
                                       msgpack_copy_text(msgpack_get(resource, "unit"))});
    struct buffer title = {0};
    for (size_t i = 0; i < name.size; i++)
        buffer_printf(&title, "%c", toupper((unsigned char)name.data[i]));
    table_take(&view->table, &title);
    view->table.columns++;
    return true;
}

bool listing_view_begin(struct listing_view *view, const struct invocation *invocation,
                        const char *usual_columns, struct slice schema, struct slice summary,
                        struct error *error)
{
    *view = (struct listing_view){invocation, schema, .table.columns = invocation->all ? 3 : 1};
    if (invocation->columns && (invocation->json || invocation->all))
        return error_invalid(error, "--columns shapes the table, so it cannot go with --%s",
                             invocation->json ? "json" : "all");
    if (invocation->json || invocation->all)
        return true;
    table_add(&view->table, SLICE("NAME"));
    bool ok = true;
    struct slice rest = slice_of(invocation->columns ? invocation->columns : usual_columns);
    while (ok && rest.size)
        ok = add_column(view, slice_trim(slice_cut(&rest, ',')), error);
    rest = invocation->columns ? rest : msgpack_items(msgpack_get(summary, "mentioned"));
    for (struct slice name; ok && msgpack_take(&rest, &name);)
        ok = add_column(view, msgpack_bytes(name), error);
    return ok;
}

static void format_number(struct buffer *out, double number, const char *unit)
{
    double bytes = number * units_size_of(unit);
    if (bytes >= 1 && bytes < 0x1p62) {
        units_format_size(out, llround(bytes));
        return;
    }
    buffer_printf(out, fabs(number) >= 100 && fabs(number) < 1e15 ? "%.0f" : "%.3g", number);
    if (unit)
        buffer_printf(out, "%s%s", strcmp(unit, "%") == 0 ? "" : " ", unit);
}

static void add_value(struct table *table, struct slice value, const char *unit)
{
    struct buffer cell = {0};
    double number = msgpack_number(value, NAN);
    if (!isnan(number))
        format_number(&cell, number, unit);
    else if (msgpack_is(value, MSGPACK_BOOL))
        buffer_append_text(&cell, msgpack_bool(value, false) ? "yes" : "no");
    else
        buffer_append_slice(&cell, msgpack_bytes(value));
    table_take(table, &cell);
}

static void add_seconds(struct table *table, struct slice seconds, const char *suffix)
{
    struct buffer cell = {0};
    if (msgpack_is(seconds, MSGPACK_DOUBLE)) {
        units_format_duration(&cell, llround(1000 * msgpack_number(seconds, 0)));
        buffer_append_text(&cell, suffix);
    }
    table_add(table, buffer_slice(&cell));
    buffer_free(&cell);
}

static void show_all(struct listing_view *view, struct slice entity)
{
    struct buffer title = {0};
    text_append_printable(&title, msgpack_get_bytes(entity, "name"));
    printf("%s%s\n", view->count ? "\n" : "", buffer_text(&title));
    buffer_free(&title);
    struct slice ages = msgpack_get(entity, "ages");
    struct slice rest = msgpack_items(msgpack_get(entity, "values"));
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        char *name = slice_copy(msgpack_bytes(key));
        char *unit =
            msgpack_copy_text(msgpack_get(find_resource(view->schema, slice_of(name)), "unit"));
        table_addf(&view->table, "  %s", name);
        add_value(&view->table, value, unit);
        add_seconds(&view->table, msgpack_get(ages, name), " ago");
        free(unit);
        free(name);
    }
    table_print(&view->table);
}

void listing_view_add(struct listing_view *view, struct slice entities)
{
    if (view->invocation->json) {
        print_json_items(entities, &view->count);
        return;
    }
    for (struct slice entity; msgpack_take(&entities, &entity); view->count++) {
        if (view->invocation->all) {
            show_all(view, entity);
            continue;
        }
        struct slice values = msgpack_get(entity, "values");
        table_add(&view->table, msgpack_get_bytes(entity, "name"));
        ARRAY_EACH (column, &view->columns)
            add_value(&view->table, msgpack_get(values, column->name), column->unit);
    }
}

void listing_view_end(struct listing_view *view, bool print)
{
    const struct invocation *invocation = view->invocation;
    if (print && invocation->json)
        print_json_end(view->count);
    else if (print && view->count)
        table_print(&view->table);
    else if (print)
        print_notice(invocation->operands.count ? "no %s match" : "there are no %s",
                     invocation->command->name);
    buffer_free(&view->table.text);
    ARRAY_EACH (column, &view->columns) {
        free(column->name);
        free(column->unit);
    }
    ARRAY_FREE(&view->columns);
}

void listing_view_schema(const struct invocation *invocation, struct slice schema)
{
    static const char *const titles[] = {"NAME",   "OF",    "TYPE",       "UNIT",
                                         "HIGHER", "EVERY", "DESCRIPTION"};
    static const char *const keys[] = {"name", "entity", "type", "unit", "higher"};
    if (invocation->json) {
        print_json_list(schema);
        return;
    }
    struct table table = {COUNT_OF(titles)};
    for (size_t i = 0; i < COUNT_OF(titles); i++)
        table_add(&table, slice_of(titles[i]));
    for (struct slice resource; msgpack_take(&schema, &resource);) {
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            table_add(&table, msgpack_get_bytes(resource, keys[i]));
        add_seconds(&table, msgpack_get(resource, "interval"), "");
        table_add(&table, msgpack_get_bytes(resource, "description"));
    }
    table_print(&table);
}

#include "cli/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/memory.h"
#include "base/text.h"
#include "wire/msgpack.h"
#include "wire/msgpack_json.h"

static bool starts_with_location(const char *message)
{
    const char *line = strchr(message, ':');
    size_t digits = line ? strspn(line + 1, "0123456789") : 0;
    const char *column = digits && line[1 + digits] == ':' ? line + 2 + digits : "";
    return strspn(column, "0123456789") > 0;
}

void print_notice(const char *format, ...)
{
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    struct buffer out = {0};
    buffer_append_text(&out, starts_with_location(buffer_text(&message)) ? "" : "tutti: ");
    for (struct slice rest = buffer_slice(&message); rest.size;) {
        text_append_printable(&out, slice_cut(&rest, '\n'));
        buffer_append_text(&out, "\n");
    }
    fputs(buffer_text(&out), stderr);
    buffer_free(&out);
    buffer_free(&message);
}

static void put_json(const char *before, struct slice value, const char *after)
{
    struct buffer json = {0};
    msgpack_to_json(&json, value);
    printf("%s%s%s", before, buffer_text(&json), after);
    buffer_free(&json);
}

void print_json(struct slice value)
{
    put_json("", value, "\n");
}

void print_json_items(struct slice values, size_t *count)
{
    for (struct slice value; msgpack_take(&values, &value); ++*count)
        put_json(*count ? ",\n" : "[\n", value, "");
}

void print_json_end(size_t count)
{
    puts(count ? "\n]" : "[]");
}

void print_json_list(struct slice values)
{
    size_t count = 0;
    print_json_items(values, &count);
    print_json_end(count);
}

void print_format_time(struct buffer *out, double seconds)
{
    char when[64] = "";
    struct tm parts;
    if (localtime_r(&(time_t){(time_t)seconds}, &parts))
        strftime(when, sizeof(when), "%F %T %Z", &parts);
    buffer_append_text(out, when);
}

void table_add(struct table *table, struct slice cell)
{
    text_append_printable(&table->text, cell);
    buffer_append(&table->text, "", 1);
}

void table_addf(struct table *table, const char *format, ...)
{
    struct buffer cell = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&cell, format, arguments);
    va_end(arguments);
    table_add(table, buffer_slice(&cell));
    buffer_free(&cell);
}

void table_take(struct table *table, struct buffer *cell)
{
    table_add(table, cell->size ? buffer_slice(cell) : SLICE("-"));
    buffer_free(cell);
}

static size_t width_of(struct slice cell)
{
    size_t width = 0;
    for (size_t i = 0; i < cell.size; i++)
        width += (cell.data[i] & 0xC0) != 0x80;
    return width;
}

void table_print(struct table *table)
{
    size_t *widths = memory_zeroed(table->columns, sizeof(*widths));
    size_t column = 0;
    for (struct slice rest = buffer_slice(&table->text); rest.size;
         column = (column + 1) % table->columns) {
        size_t width = width_of(slice_cut(&rest, '\0'));
        widths[column] = width > widths[column] ? width : widths[column];
    }
    size_t owed = 0; /* padding is written only before a cell that needs it */
    column = 0;
    for (struct slice rest = buffer_slice(&table->text); rest.size;) {
        struct slice cell = slice_cut(&rest, '\0');
        if (cell.size)
            printf("%*s%s", (int)owed, "", cell.data);
        owed = (cell.size ? 0 : owed) + widths[column] - width_of(cell) + 2;
        if (++column == table->columns) {
            putchar('\n');
            column = owed = 0;
        }
    }
    free(widths);
    buffer_free(&table->text);
}

void print_rows(struct slice rows, const char *columns)
{
    struct table table = {0};
    struct buffer cell = {0};
    for (struct slice rest = slice_of(columns); rest.size; table.columns++) {
        struct slice column = slice_cut(&rest, ',');
        table_add(&table, slice_cut(&column, '='));
    }
    for (struct slice row; msgpack_take(&rows, &row);) {
        for (struct slice rest = slice_of(columns); rest.size; table_take(&table, &cell)) {
            struct slice column = slice_cut(&rest, ',');
            slice_cut(&column, '=');
            char *key = slice_copy(column);
            struct slice value = msgpack_get(row, key);
            bool is_time = slice_is(column, "at") || slice_ends_with(column, "_at") ||
                           slice_ends_with(column, "_until");
            free(key);
            if (msgpack_is(value, MSGPACK_DOUBLE) && is_time)
                print_format_time(&cell, msgpack_number(value, 0));
            else if (msgpack_is(value, MSGPACK_DOUBLE))
                buffer_printf(&cell, "%.10g", round(1000 * msgpack_number(value, 0)) / 1000);
            else if (msgpack_is(value, MSGPACK_INT))
                buffer_printf(&cell, "%" PRId64, msgpack_int(value, 0));
            buffer_append_slice(&cell, msgpack_bytes(value));
            for (struct slice items = msgpack_items(value), item; msgpack_take(&items, &item);)
                buffer_printf(&cell, "%s%.*s", cell.size ? "," : "",
                              SLICE_ARGS(msgpack_bytes(item)));
        }
    }
    buffer_free(&cell);
    table_print(&table);
}

#include "base/text.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "request/spec_reference.h"

static void add_row(struct table *table, const struct spec_field *field)
{
    struct buffer values = {0};
    spec_describe_values(field, &values);
    table_add(table, slice_of(field->path));
    table_add(table, slice_of(field->example));
    table_addf(table, "%s (%s)", field->help, buffer_text(&values));
    buffer_free(&values);
}

static int print_schema(const struct invocation *invocation, struct error *error)
{
    if (invocation->operands.count) {
        error_invalid(error, "--json-schema describes all the fields; give no WORD with it");
        return COMMAND_FAILED;
    }
    struct buffer schema = {0};
    spec_json_schema(&schema);
    print_json(buffer_slice(&schema));
    buffer_free(&schema);
    return EXIT_SUCCESS;
}

int command_fields(struct invocation *invocation, struct error *error)
{
    static const char *const headings[] = {"FIELD", "EXAMPLE", "MEANING"};
    if (invocation->json_schema)
        return print_schema(invocation, error);
    const char *word = invocation->operands.count ? invocation->operands.items[0] : "";
    ARRAY(const struct spec_field *) fields = {0};
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        if (strcasestr(field->path, word))
            ARRAY_PUSH(&fields, field);
    }
    if (!fields.count) {
        error_invalid(error, "no field's path holds '%s'; `tutti fields` lists them all",
                      TEXT_SHOWN(slice_of(word)));
        return COMMAND_FAILED;
    }
    if (invocation->json) {
        struct buffer rows = {0};
        ARRAY_EACH (field, &fields)
            spec_describe_field(*field, &rows);
        print_json_list(buffer_slice(&rows));
        buffer_free(&rows);
    } else {
        struct table table = {COUNT_OF(headings)};
        for (size_t i = 0; i < COUNT_OF(headings); i++)
            table_add(&table, slice_of(headings[i]));
        ARRAY_EACH (field, &fields)
            add_row(&table, *field);
        table_print(&table);
    }
    ARRAY_FREE(&fields);
    return EXIT_SUCCESS;
}

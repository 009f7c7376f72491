/* The `Begin Resource` blocks of lsf.shared and ego.shared. Other blocks are passed over.
 *
 * A row is a line, or several joined by a final backslash. A cell is a word, or text in round
 * brackets or double quotes. Cells are made into nodes, so that they are read, and their faults
 * placed, as the YAML's are. */
#include <ctype.h>

#include "base/text.h"
#include "config/sections.h"
#include "wire/charset.h"

enum column_key {
    COLUMN_NAME,
    COLUMN_TYPE,
    COLUMN_INTERVAL,
    COLUMN_INCREASING,
    COLUMN_CONSUMABLE,
    COLUMN_RELEASE,
    COLUMN_DESCRIPTION,
    COLUMN_COUNT,
};

static const char *const column_names[] = {"RESOURCENAME", "TYPE",    "INTERVAL",   "INCREASING",
                                           "CONSUMABLE",   "RELEASE", "DESCRIPTION"};

struct scanner {
    struct slice rest;
    uint32_t line, column;
};

struct row {
    struct yaml_node cells[COLUMN_COUNT + 1];
    size_t count;                     /* it may exceed the cells that are kept */
    const struct yaml_node *unclosed; /* a cell whose bracket or quote does not end */
    struct arena texts;
};

struct header {
    enum column_key keys[COLUMN_COUNT];
    size_t count;
};

static bool at_line_end(struct slice rest)
{
    return rest.size == 0 || rest.data[0] == '\n' || rest.data[0] == '\r';
}

/* Passes one byte, or a CRLF. */
static void step(struct scanner *scanner)
{
    if (at_line_end(scanner->rest)) {
        scanner->line++;
        scanner->column = 0;
    }
    scanner->rest = slice_skip(scanner->rest, slice_starts_with(scanner->rest, "\r\n") ? 2 : 1);
    scanner->column += scanner->rest.size == 0 || (scanner->rest.data[0] & 0xC0) != 0x80;
}

static bool skip_continuation(struct scanner *scanner)
{
    if (!slice_starts_with(scanner->rest, "\\"))
        return false;
    struct scanner ahead = *scanner;
    do
        step(&ahead);
    while (ahead.rest.size && isblank((unsigned char)ahead.rest.data[0]));
    if (!at_line_end(ahead.rest))
        return false;
    if (ahead.rest.size)
        step(&ahead);
    *scanner = ahead;
    return true;
}

/* Text that is pasted from a manual has no-break spaces. */
static bool skip_blank(struct scanner *scanner)
{
    if (slice_starts_with(scanner->rest, "\u00A0"))
        step(scanner);
    else if (at_line_end(scanner->rest) || !isspace((unsigned char)scanner->rest.data[0]))
        return skip_continuation(scanner);
    step(scanner);
    return true;
}

static void scan_word(struct scanner *scanner, struct buffer *text)
{
    while (!at_line_end(scanner->rest) && scanner->rest.data[0] != '(' &&
           scanner->rest.data[0] != '#' && !skip_blank(scanner)) {
        buffer_append(text, scanner->rest.data, 1);
        step(scanner);
    }
}

/* False if the row ends first. */
static bool scan_group(struct scanner *scanner, struct buffer *text)
{
    bool quoted = scanner->rest.data[0] == '"';
    size_t depth = 1;
    step(scanner);
    while (!at_line_end(scanner->rest)) {
        if (skip_blank(scanner)) {
            if (!slice_ends_with(buffer_slice(text), " "))
                buffer_append_text(text, " ");
            continue;
        }
        char next = scanner->rest.data[0];
        step(scanner);
        depth += !quoted && next == '(';
        if (next == (quoted ? '"' : ')') && --depth == 0)
            return true;
        buffer_append(text, &next, 1);
    }
    return false;
}

static void scan_cell(struct scanner *scanner, struct row *row)
{
    struct yaml_node *cell = &row->cells[row->count < COLUMN_COUNT ? row->count : COLUMN_COUNT];
    *cell = (struct yaml_node){.line = scanner->line, .column = scanner->column};
    struct buffer raw = {0};
    if (scanner->rest.data[0] != '(' && scanner->rest.data[0] != '"')
        scan_word(scanner, &raw);
    else if (!scan_group(scanner, &raw))
        row->unclosed = cell;
    /* Old files hold Latin-1 descriptions, which is no reason to refuse them. */
    struct buffer text = {0};
    text_append_printable(&text, slice_trim(buffer_slice(&raw)));
    if (text.size && !slice_is(buffer_slice(&text), "-")) {
        cell->kind = YAML_TEXT;
        cell->text = arena_copy(&row->texts, buffer_slice(&text));
        cell->count = (uint32_t)text.size;
    }
    row->count++;
    buffer_free(&raw);
    buffer_free(&text);
}

/* The next row that has cells; false at the end of the file. */
static bool scan_row(struct reader *reader, struct scanner *scanner, struct row *row)
{
    arena_free(&row->texts);
    *row = (struct row){0};
    while (scanner->rest.size && !(row->count && at_line_end(scanner->rest))) {
        if (at_line_end(scanner->rest)) {
            step(scanner);
        } else if (scanner->rest.data[0] == '#') {
            if (slice_starts_with(scanner->rest, "#INCLUDE")) {
                reader_warn(reader,
                            &(struct yaml_node){.line = scanner->line, .column = scanner->column},
                            "#INCLUDE is not followed; list that file under 'resource_files' too");
            }
            while (!at_line_end(scanner->rest))
                step(scanner);
        } else if (!skip_blank(scanner)) {
            scan_cell(scanner, row);
        }
    }
    return row->count > 0;
}

static bool is_marker(const struct row *row, const char *word, const char *block)
{
    return row->count == 2 && slice_is_any_case(yaml_slice(&row->cells[0]), word) &&
           (!block || slice_is_any_case(yaml_slice(&row->cells[1]), block));
}

static bool read_header(struct reader *reader, const struct row *row, struct header *header)
{
    unsigned seen = 0;
    for (; header->count < row->count; header->count++) {
        const struct yaml_node *cell = &row->cells[header->count];
        size_t key;
        if (!reader_choice(reader, cell, column_names, COLUMN_COUNT, &key)) {
            error_append(reader->error, " (a block's first row names its columns)");
            return false;
        }
        if (seen & 1U << key)
            return reader_fail(reader, cell, "the column %s repeats; keep one", column_names[key]);
        seen |= 1U << key;
        header->keys[header->count] = (enum column_key)key;
    }
    return seen & 1U << COLUMN_NAME ||
           reader_fail(reader, row->cells, "add the column RESOURCENAME");
}

READER_CHOICE(read_type, value_type, NULL, "Boolean", "Numeric", "String")

struct line {
    struct resource resource;
    const struct yaml_node *given[COLUMN_COUNT];
    bool increasing, consumable, release;
};

static bool read_seconds(struct reader *reader, const struct yaml_node *node, void *target)
{
    int64_t *ms = target;
    if (!reader_integer(reader, node, 0, INT32_MAX, ms))
        return false;
    *ms *= 1000;
    return true;
}

static bool read_declaration(struct reader *reader, const struct row *row,
                             const struct header *header)
{
    static const struct field fields[] = {
        [COLUMN_NAME] = {.read = reader_text, .offset = offsetof(struct line, resource.name)},
        [COLUMN_TYPE] = {.read = read_type, .offset = offsetof(struct line, resource.type)},
        [COLUMN_INTERVAL] = {.read = read_seconds,
                             .offset = offsetof(struct line, resource.interval_ms)},
        [COLUMN_INCREASING] = {.read = reader_boolean, .offset = offsetof(struct line, increasing)},
        [COLUMN_CONSUMABLE] = {.read = reader_boolean, .offset = offsetof(struct line, consumable)},
        [COLUMN_RELEASE] = {.read = reader_boolean, .offset = offsetof(struct line, release)},
        [COLUMN_DESCRIPTION] = {.read = reader_text,
                                .offset = offsetof(struct line, resource.description)},
    };
    if (row->count != header->count) {
        return reader_fail(
            reader, row->cells,
            "this row has %zu cells for %zu columns; write () for an empty cell, and "
            "put a description in round brackets",
            row->count, header->count);
    }
    struct line line = {.resource.type = VALUE_BOOLEAN, .consumable = true, .release = true};
    for (size_t i = 0; i < header->count; i++) {
        enum column_key key = header->keys[i];
        if (row->cells[i].kind == YAML_EMPTY && key != COLUMN_NAME)
            continue;
        reader->key = column_names[key];
        line.given[key] = &row->cells[i];
        if (!fields[key].read(reader, &row->cells[i], (char *)&line + fields[key].offset))
            return false;
    }
    reader->key = NULL;
    bool numeric = line.resource.type == VALUE_NUMERIC;
    if (numeric && line.given[COLUMN_INCREASING])
        line.resource.direction = line.increasing ? DIRECTION_LOAD : DIRECTION_CAPACITY;
    line.resource.consumable = line.consumable && (numeric || line.given[COLUMN_CONSUMABLE]);
    if (numeric && !line.release)
        reader_warn(reader, line.given[COLUMN_RELEASE],
                    "RELEASE has no effect: no job is suspended");
    return resources_declare(reader, line.given[COLUMN_NAME], &line.resource);
}

static bool read_block(struct reader *reader, struct scanner *scanner, struct row *row)
{
    struct yaml_node begin = {.line = row->cells[0].line, .column = row->cells[0].column};
    struct header header = {0};
    while (scan_row(reader, scanner, row) && !is_marker(row, "Begin", NULL)) {
        if (is_marker(row, "End", "Resource"))
            return true;
        if (is_marker(row, "End", NULL))
            break;
        if (row->unclosed)
            return reader_fail(reader, row->unclosed,
                               "this bracket or quote is not closed on its line");
        if (!(header.count ? read_declaration(reader, row, &header)
                           : read_header(reader, row, &header)))
            return false;
    }
    return reader_fail(reader, &begin, "this block does not end; add 'End Resource'");
}

static bool read_blocks(struct reader *reader, struct slice text)
{
    struct scanner scanner = {text, 1, 1};
    struct row row = {0};
    bool ok = true;
    bool found = false;
    while (ok && scan_row(reader, &scanner, &row)) {
        if (is_marker(&row, "Begin", "Resource")) {
            found = true;
            ok = read_block(reader, &scanner, &row);
        } else if (is_marker(&row, "End", "Resource")) {
            ok = reader_fail(reader, row.cells, "no block is open; add 'Begin Resource' above");
        }
    }
    arena_free(&row.texts);
    struct yaml_node top = {.line = 1, .column = 1};
    return ok &&
           (found ||
            reader_fail(reader, &top,
                        "there is no 'Begin Resource' block; name a file such as lsf.shared"));
}

static bool read_file(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    struct reader inner = *reader;
    inner.key = NULL;
    inner.path = reader_path(reader, node);
    struct buffer bytes = {0};
    struct buffer decoded = {0};
    bool ok =
        inner.path &&
        (reader_file(reader, inner.path, YAML_MAX_BYTES, &bytes) || reader_blame(reader, node)) &&
        read_blocks(&inner, charset_decode(buffer_slice(&bytes), &decoded));
    buffer_free(&decoded);
    buffer_free(&bytes);
    return ok;
}

bool resource_files_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_items(reader, node, read_file, target);
}

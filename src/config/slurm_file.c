#include "config/slurm_file.h"

#include <ctype.h>

#include "base/text.h"
#include "config/change.h"
#include "wire/charset.h"

enum {
    MOST_DEPTH = 8,
    MOST_FILES = 10000,
    MOST_PAIRS = 16, /* on a line */
};

struct scanner {
    struct reader reader; /* of this file */
    struct slurm_listener *listener;
    const char *section;
    int depth;
    struct slice rest;
    uint32_t line_count; /* taken so far */
    /* A line with those that continue it, and where each of them starts there. */
    struct buffer line;
    ARRAY(size_t) starts;
};

static bool read_file(const struct scanner *outer, const struct yaml_node *node);

static struct slice take_physical_line(struct slice *rest)
{
    struct slice line = {rest->data, 0};
    while (line.size < rest->size && line.data[line.size] != '\n' && line.data[line.size] != '\r')
        line.size++;
    *rest = slice_skip(*rest, line.size);
    *rest = slice_skip(*rest, slice_starts_with(*rest, "\r\n") ? 2 : rest->size > 0);
    return line;
}

/* Text from a web page has no-break spaces. Each of their two bytes becomes a space. */
static void append_plain(struct buffer *line, struct slice text)
{
    for (; text.size; text = slice_skip(text, 1)) {
        bool is_space = slice_starts_with(text, "\u00A0");
        buffer_append(line, is_space ? "  " : text.data, 1 + is_space);
        text = slice_skip(text, is_space);
    }
}

static struct slice take_line(struct scanner *scanner)
{
    scanner->line.size = scanner->starts.count = 0;
    for (bool goes_on = true; goes_on && scanner->rest.size; scanner->line_count++) {
        struct slice part = take_physical_line(&scanner->rest);
        part = slice_cut(&part, '#');
        while (part.size && isspace((unsigned char)part.data[part.size - 1]))
            part.size--;
        goes_on = slice_ends_with(part, "\\");
        ARRAY_PUSH(&scanner->starts, scanner->line.size);
        append_plain(&scanner->line, (struct slice){part.data, part.size - goes_on});
    }
    return slice_trim(buffer_slice(&scanner->line));
}

/* Precondition: `text` is a part of the line, and not empty. */
static struct yaml_node place_of(const struct scanner *scanner, struct slice text)
{
    size_t offset = (size_t)(text.data - scanner->line.data);
    size_t part = scanner->starts.count - 1;
    while (scanner->starts.items[part] > offset)
        part--;
    return (struct yaml_node){.line = scanner->line_count -
                                      (uint32_t)(scanner->starts.count - 1 - part),
                              .column = (uint32_t)(offset - scanner->starts.items[part]) + 1};
}

/* The size of the key that the text starts with, if an equals sign follows it; else 0. */
static size_t key_size(struct slice text)
{
    size_t size = 0;
    while (size < text.size && isalnum((unsigned char)text.data[size]))
        size++;
    return slice_starts_with(slice_trim(slice_skip(text, size)), "=") ? size : 0;
}

/* A value ends at white space, except after a comma, where a long list may have been broken. */
static struct slice take_plain_value(struct slice *rest)
{
    size_t size = 0;
    while (size < rest->size) {
        if (isspace((unsigned char)rest->data[size])) {
            struct slice next = slice_trim(slice_skip(*rest, size));
            if (!size || rest->data[size - 1] != ',' || !next.size || key_size(next))
                break;
            size = (size_t)(next.data - rest->data);
        }
        size++;
    }
    struct slice value = {rest->data, size};
    *rest = slice_skip(*rest, size);
    return value;
}

static bool take_pair(struct scanner *scanner, struct slice *rest, struct slurm_pair *pair)
{
    *pair = (struct slurm_pair){{rest->data, key_size(*rest)}, .place = place_of(scanner, *rest)};
    if (!pair->key.size)
        return reader_fail(&scanner->reader, &pair->place,
                           "expected KEY=VALUE, as in Slurm's topology.conf, not '%s'; put commas "
                           "between names, and # before a comment",
                           TEXT_SHOWN(*rest));
    slice_cut(rest, '=');
    *rest = slice_trim(*rest);
    if (slice_starts_with(*rest, "\"")) {
        *rest = slice_skip(*rest, 1);
        if (!slice_holds(*rest, '"'))
            return reader_fail(&scanner->reader, &pair->place, "a quote is not closed on its line");
        pair->value = slice_trim(slice_cut(rest, '"'));
    } else if (!key_size(*rest)) {
        pair->value = take_plain_value(rest);
    }
    *rest = slice_trim(*rest);
    return true;
}

static bool include(struct scanner *scanner, struct slice path)
{
    struct yaml_node node = place_of(scanner, path);
    if (scanner->depth == MOST_DEPTH)
        return reader_fail(&scanner->reader, &node,
                           "files include each other more than %d deep; look for a circle",
                           MOST_DEPTH);
    char *text = slice_copy(path);
    node.kind = YAML_TEXT;
    node.text = text;
    node.count = (uint32_t)strlen(text);
    bool ok = read_file(scanner, &node);
    free(text);
    return ok;
}

static bool read_line(struct scanner *scanner, struct slice line)
{
    size_t size = strlen("Include");
    if (line.size > size && isspace((unsigned char)line.data[size]) &&
        slice_is_any_case((struct slice){line.data, size}, "Include"))
        return include(scanner, slice_trim(slice_skip(line, size)));
    struct slurm_pair pairs[MOST_PAIRS];
    size_t count = 0;
    for (; line.size; count++) {
        if (count == MOST_PAIRS)
            return reader_fail(&scanner->reader, &pairs[0].place,
                               "this line has more than %d keys; split it", MOST_PAIRS);
        if (!take_pair(scanner, &line, &pairs[count]))
            return false;
    }
    return !count ||
           scanner->listener->take_line(scanner->listener->context, &scanner->reader, pairs, count);
}

static bool load(struct reader *reader, const struct yaml_node *node, const char *path,
                 struct slurm_listener *listener, struct buffer *bytes)
{
    if (!reader_file(reader, path, YAML_MAX_BYTES, bytes))
        return reader_blame(reader, node);
    listener->bytes += bytes->size;
    return (++listener->files <= MOST_FILES && listener->bytes <= YAML_MAX_BYTES) ||
           reader_fail(reader, node, "this passes the limit of %d files, or 64 MiB in all",
                       MOST_FILES);
}

static bool read_file(const struct scanner *outer, const struct yaml_node *node)
{
    struct reader reader = outer->reader;
    struct scanner scanner = {reader, outer->listener, outer->section, outer->depth + 1};
    scanner.reader.key = NULL;
    scanner.reader.path = reader_path(&reader, node);
    struct buffer bytes = {0};
    struct buffer decoded = {0};
    bool ok =
        scanner.reader.path && load(&reader, node, scanner.reader.path, scanner.listener, &bytes);
    scanner.rest = charset_decode(buffer_slice(&bytes), &decoded);
    while (ok && scanner.rest.size) {
        struct slice line = take_line(&scanner);
        if (line.size)
            change_digest_file(&reader.config->digests, scanner.section, line);
        ok = read_line(&scanner, line);
    }
    ARRAY_FREE(&scanner.starts);
    buffer_free(&scanner.line);
    buffer_free(&decoded);
    buffer_free(&bytes);
    return ok;
}

bool slurm_file_read(struct reader *reader, const struct yaml_node *node,
                     struct slurm_listener *listener)
{
    return read_file(&(struct scanner){*reader, listener, reader->key}, node);
}

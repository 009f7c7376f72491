/* What `nvidia-smi topo -m` prints, as it comes from a terminal, a pipe or a page:
 *
 *             GPU0    GPU1    NIC0    CPU Affinity    NUMA Affinity   GPU NUMA ID
 *     GPU0     X      NV12    PXB     0-23            0               N/A
 *     GPU1    NV12     X      SYS     24-47           1               N/A
 *     NIC0    PXB     SYS      X
 *
 *       NIC0: mlx5_0
 *
 * Columns are told apart by their order, never by their position. Any other line is passed over. */
#include <ctype.h>

#include "base/text.h"
#include "base/units.h"
#include "config/blueprint_files.h"

enum {
    MOST_ADAPTERS = 256
};

struct table {
    struct reader *reader;
    struct yaml_node place; /* of the line or word at hand */
    struct slice line, rest;
    struct yaml_node header;
    size_t gpu_count, row_count;
    ARRAY(struct slice) adapters; /* the columns after the GPUs' */
    struct slice names[MOST_ADAPTERS];
    bool has_cpus, has_node;
    struct layout_path *paths; /* by row and column */
    struct gpu_affinity affinities[BLUEPRINT_MAX_GPUS];
};

/* The size of a terminal's code for a style, whose escape a clipboard may have lost or replaced. */
static size_t style_size(struct slice text)
{
    static const char *const escapes[] = {"\033", "^[", "\uFFFD", "\u241B"};
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(escapes); i++)
        size = slice_starts_with(text, escapes[i]) ? strlen(escapes[i]) : size;
    if (size == text.size || text.data[size++] != '[')
        return 0;
    while (size < text.size && (isdigit((unsigned char)text.data[size]) || text.data[size] == ';'))
        size++;
    return size < text.size && text.data[size] == 'm' ? size + 1 : 0;
}

/* Leaves only spaces between words, and only \n between lines. */
static void make_plain(struct slice text, struct buffer *out)
{
    while (text.size) {
        char next = text.data[0];
        size_t size = style_size(text);
        if (!size) {
            bool is_wide_space = slice_starts_with(text, "\u00A0");
            size = is_wide_space || slice_starts_with(text, "\r\n") ? 2 : 1;
            if (next == '\r')
                next = '\n';
            else if (is_wide_space || next == '\t' || next == '|')
                next = ' ';
            buffer_append(out, &next, 1);
        }
        text = slice_skip(text, size);
    }
}

static struct slice next_word(struct table *table)
{
    table->rest = slice_trim(table->rest);
    if (table->rest.size)
        table->place.column = (uint32_t)(table->rest.data - table->line.data) + 1;
    return slice_cut(&table->rest, ' ');
}

static struct slice peek_word(const struct table *table)
{
    struct slice rest = slice_trim(table->rest);
    return slice_cut(&rest, ' ');
}

/* N for "GPUN", or else -1. */
static int64_t gpu_number(struct slice word)
{
    int64_t number;
    return word.size > 3 && slice_is_any_case((struct slice){word.data, 3}, "GPU") &&
                   units_parse_integer(slice_skip(word, 3), 0, INT32_MAX, &number,
                                       &(struct error){0})
               ? number
               : -1;
}

static bool read_column(struct table *table, struct slice word)
{
    struct reader *reader = table->reader;
    if (gpu_number(word) < 0) {
        if (table->adapters.count == MOST_ADAPTERS)
            return reader_fail(reader, &table->place, "this passes the limit of %d adapters",
                               MOST_ADAPTERS);
        table->names[table->adapters.count] = word;
        ARRAY_PUSH(&table->adapters, word);
        return reader_check_name(word, "._-", reader->error) || reader_blame(reader, &table->place);
    }
    if (table->adapters.count || gpu_number(word) != (int64_t)table->gpu_count)
        return reader_fail(reader, &table->place,
                           "%s is out of turn; the columns start GPU0, GPU1, ..., so save the "
                           "whole table",
                           TEXT_SHOWN(word));
    return ++table->gpu_count <= BLUEPRINT_MAX_GPUS ||
           reader_fail(reader, &table->place, "this passes the limit of %d GPUs in a file",
                       BLUEPRINT_MAX_GPUS);
}

static bool read_header(struct table *table)
{
    table->header = table->place;
    table->gpu_count = 1;
    bool is_past_devices = false;
    for (struct slice word; (word = next_word(table)).size;) {
        bool is_cpu = slice_is_any_case(word, "CPU");
        bool is_numa = slice_is_any_case(word, "NUMA");
        is_past_devices |= is_cpu || is_numa || slice_is_any_case(word, "GPU");
        table->has_cpus |= is_cpu;
        table->has_node |= is_numa && slice_is_any_case(peek_word(table), "Affinity");
        if (!is_past_devices && !read_column(table, word))
            return false;
    }
    table->paths = memory_zeroed(table->gpu_count * (table->gpu_count + table->adapters.count),
                                 sizeof(*table->paths));
    return true;
}

static struct layout_path *path_at(const struct table *table, size_t row, size_t column)
{
    return &table->paths[row * (table->gpu_count + table->adapters.count) + column];
}

static bool parse_path(struct slice word, struct layout_path *path)
{
    /* The words of other releases. */
    static const struct {
        const char *word;
        enum path_kind kind;
    } others[] = {{"SOC", PATH_SYS}, {"QPI", PATH_SYS}, {"PSB", PATH_PIX}, {"N/A", PATH_UNKNOWN}};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (slice_is_any_case(word, others[i].word)) {
            *path = (struct layout_path){(uint8_t)others[i].kind};
            return true;
        }
    }
    return layout_parse_path(word, path);
}

static bool read_cell(struct table *table, size_t row, size_t column)
{
    struct reader *reader = table->reader;
    struct layout_path *path = path_at(table, row, column);
    struct slice word = next_word(table);
    if (!word.size)
        return reader_fail(reader, &table->place,
                           "GPU%zu's row ends after %zu of %zu links; save the table with no line "
                           "cut or wrapped",
                           row, column, table->gpu_count + table->adapters.count);
    if (!parse_path(word, path))
        return reader_fail(reader, &table->place,
                           "'%s' is not a link; each of the header's %zu devices takes X, NV and a "
                           "count, PIX, PXB, PHB, NODE or SYS",
                           TEXT_SHOWN(word), table->gpu_count + table->adapters.count);
    if ((path->kind == PATH_SELF) != (row == column))
        return reader_fail(reader, &table->place,
                           "GPU%zu's row must have X in its own column and no other; look for a "
                           "lost cell",
                           row);
    if (column < row && memcmp(path, path_at(table, column, row), sizeof(*path)) != 0)
        return reader_fail(
            reader, &table->place,
            "GPU%zu's link to GPU%zu is not the same as the one back; make them agree", row,
            column);
    return true;
}

static bool read_row(struct table *table, struct slice label)
{
    size_t row = table->row_count++;
    if (row == table->gpu_count || gpu_number(label) != (int64_t)row)
        return reader_fail(table->reader, &table->place,
                           "%s is out of turn; keep one host's table, with a row for each of its "
                           "%zu GPUs",
                           TEXT_SHOWN(label), table->gpu_count);
    struct gpu_affinity *affinity = &table->affinities[row];
    affinity->place = table->place;
    for (size_t column = 0; column < table->gpu_count + table->adapters.count; column++) {
        if (!read_cell(table, row, column))
            return false;
    }
    affinity->cpus = table->has_cpus ? next_word(table) : (struct slice){0};
    affinity->node = table->has_node ? next_word(table) : (struct slice){0};
    return true;
}

/* "NIC0: mlx5_0" */
static bool read_legend(struct table *table, struct slice label)
{
    struct slice name = next_word(table);
    for (size_t i = 0; i < table->adapters.count; i++) {
        if (!slice_equal(label, table->adapters.items[i]))
            continue;
        table->names[i] = name;
        return reader_check_name(name, "._-", table->reader->error) ||
               reader_blame(table->reader, &table->place);
    }
    return true;
}

static bool read_line(struct table *table)
{
    struct slice first = next_word(table);
    if (!table->gpu_count) {
        if (gpu_number(first) != 0)
            return true;
        return slice_is_any_case(peek_word(table), "X")
                   ? reader_fail(table->reader, &table->place,
                                 "the header is missing; save the line of GPU0, GPU1, ... too")
                   : read_header(table);
    }
    if (gpu_number(first) >= 0)
        return read_row(table, first);
    return !slice_ends_with(first, ":") || read_legend(table, slice_cut(&first, ':'));
}

static bool check_whole(struct table *table, struct slice text)
{
    if (!table->gpu_count)
        return reader_fail(
            table->reader, &((struct yaml_node){.line = 1, .column = 1}), "%s",
            slice_starts_with(slice_trim(text), "<")
                ? "this is XML; name it with 'topology', not 'gpu_topology'"
                : "there is no table of GPUs; save what `nvidia-smi topo -m` prints");
    return table->row_count == table->gpu_count ||
           reader_fail(table->reader, &table->header,
                       "this names %zu GPUs, but GPU%zu has no row; save the whole table",
                       table->gpu_count, table->row_count);
}

static blueprint_values describe_gpu(const struct table *table, size_t row)
{
    struct buffer links = {0};
    for (size_t column = 0; column < table->gpu_count; column++)
        layout_append_path(&links, *path_at(table, row, column));
    struct layout_nearest nearest = {0};
    for (size_t i = 0; i < table->adapters.count; i++)
        layout_offer_adapter(&nearest, table->names[i],
                             path_at(table, row, table->gpu_count + i)->kind);
    blueprint_values values = {0};
    blueprint_set(table->reader, &values, "gpu_vendor", value_string("NVIDIA"));
    blueprint_set(table->reader, &values, "gpu_links", value_string(buffer_text(&links)));
    if (nearest.names.size)
        blueprint_set(table->reader, &values, "gpu_nics",
                      value_string(buffer_text(&nearest.names)));
    buffer_free(&nearest.names);
    buffer_free(&links);
    return values;
}

bool gpu_table_read(struct reader *reader, struct slice text, struct blueprint *blueprint)
{
    struct buffer plain = {0};
    make_plain(text, &plain);
    struct table *table = MEMORY_NEW(struct table);
    table->reader = reader;
    bool ok = true;
    for (struct slice rest = buffer_slice(&plain); ok && rest.size;) {
        table->line = table->rest = slice_cut(&rest, '\n');
        table->place.line++;
        ok = read_line(table);
    }
    ok = ok && check_whole(table, text);
    for (size_t row = 0; ok && row < table->gpu_count; row++)
        ARRAY_PUSH(&blueprint->gpus, describe_gpu(table, row));
    if (table->adapters.count)
        blueprint_set(reader, &blueprint->host, "rdma", value_boolean(true));
    ok = ok && gpu_affinity_read(reader, table->affinities, blueprint);
    ARRAY_FREE(&table->adapters);
    free(table->paths);
    free(table);
    buffer_free(&plain);
    return ok;
}

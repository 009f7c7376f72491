/* A column is a table of pages, each made when one of its rows is first set, so a sparse column
 * costs little. Clones share pages and strings by count, and a writer first copies a page that
 * others hold. A pinned cell takes nine bytes, since a page keeps times and reporters only once
 * it has one. */
#include "ontology/column.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "ontology/shared.h"

enum {
    PAGE_ROWS = 128,
    NEAR_ROWS = 16,
};

struct string {
    struct shared shared;
    char text[];
};

union slot {
    bool boolean;
    double number;
    struct string *string;
};

struct column_page {
    struct shared shared;
    enum value_type type;
    int64_t *reported_ms; /* PAGE_ROWS of them, or NULL */
    uint32_t *reporters;  /* likewise */
    uint8_t origins[PAGE_ROWS];
    union slot slots[PAGE_ROWS];
};

static struct string *string_at(const struct column_page *page, size_t index)
{
    return page->type == VALUE_STRING && page->origins[index] ? page->slots[index].string : NULL;
}

static void drop_string(struct string *string)
{
    if (string && shared_drop(&string->shared))
        free(string);
}

/* Values repeat over time, from one row to the next, and from one host's devices to the next's. */
static struct string *hold_string(const struct column_page *page, size_t index, const char *text)
{
    for (size_t back = 0; back <= index && back <= NEAR_ROWS; back++) {
        struct string *near = string_at(page, index - back);
        if (near && strcmp(near->text, text) == 0) {
            shared_hold(&near->shared);
            return near;
        }
    }
    size_t size = strlen(text) + 1;
    struct string *string = memory_zeroed(1, sizeof(*string) + size);
    memcpy(string->text, text, size);
    return string;
}

static void drop_page(struct column_page *page)
{
    if (!page || !shared_drop(&page->shared))
        return;
    for (size_t i = 0; i < PAGE_ROWS; i++)
        drop_string(string_at(page, i));
    free(page->reported_ms);
    free(page->reporters);
    free(page);
}

static void *copy_rows(const void *rows, size_t row_size)
{
    return rows ? memcpy(memory_alloc(PAGE_ROWS * row_size), rows, PAGE_ROWS * row_size) : NULL;
}

static struct column_page *copy_page(const struct column_page *page)
{
    struct column_page *copy = MEMORY_NEW(struct column_page);
    copy->type = page->type;
    memcpy(copy->origins, page->origins, sizeof(page->origins));
    memcpy(copy->slots, page->slots, sizeof(page->slots));
    copy->reported_ms = copy_rows(page->reported_ms, sizeof(int64_t));
    copy->reporters = copy_rows(page->reporters, sizeof(uint32_t));
    for (size_t i = 0; i < PAGE_ROWS; i++) {
        if (string_at(copy, i))
            shared_hold(&copy->slots[i].string->shared);
    }
    return copy;
}

static struct column_page **grow(struct column *column, size_t number)
{
    if (number >= column->page_count) {
        size_t count = number < 2 * column->page_count ? 2 * column->page_count : number + 1;
        column->pages = memory_resize(column->pages, count, sizeof(*column->pages));
        while (column->page_count < count)
            column->pages[column->page_count++] = NULL;
    }
    return &column->pages[number];
}

void column_free(struct column *column)
{
    for (size_t i = 0; i < column->page_count; i++)
        drop_page(column->pages[i]);
    free(column->pages);
    *column = (struct column){0};
}

struct column column_share(const struct column *column)
{
    struct column copy = {0};
    for (size_t i = column->page_count; i-- > 0;) {
        if (column->pages[i]) {
            shared_hold(&column->pages[i]->shared);
            *grow(&copy, i) = column->pages[i];
        }
    }
    return copy;
}

struct cell column_get(const struct column *column, uint32_t row)
{
    size_t number = row / PAGE_ROWS;
    size_t index = row % PAGE_ROWS;
    const struct column_page *page = number < column->page_count ? column->pages[number] : NULL;
    if (!page || page->origins[index] == CELL_EMPTY)
        return (struct cell){0};
    struct cell cell = {.origin = page->origins[index], .value.type = page->type};
    if (page->type == VALUE_NUMERIC)
        cell.value.number = page->slots[index].number;
    else if (page->type == VALUE_STRING)
        cell.value.string = page->slots[index].string->text;
    else
        cell.value.boolean = page->slots[index].boolean;
    cell.reported_ms = page->reported_ms ? page->reported_ms[index] : 0;
    cell.reporter = page->reporters ? page->reporters[index] : 0;
    return cell;
}

static void write_cell(struct column_page *page, size_t index, struct cell cell)
{
    assert(cell.origin == CELL_EMPTY || cell.value.type == page->type);
    struct string *old = string_at(page, index);
    if (cell.value.type == VALUE_NUMERIC)
        page->slots[index].number = cell.value.number;
    else if (cell.value.type == VALUE_STRING)
        page->slots[index].string = hold_string(page, index, cell.value.string);
    else if (cell.value.type == VALUE_BOOLEAN)
        page->slots[index].boolean = cell.value.boolean;
    page->origins[index] = (uint8_t)cell.origin;
    drop_string(old);
    if (cell.reported_ms && !page->reported_ms)
        page->reported_ms = memory_zeroed(PAGE_ROWS, sizeof(int64_t));
    if (page->reported_ms)
        page->reported_ms[index] = cell.reported_ms;
    if (cell.reporter && !page->reporters)
        page->reporters = memory_zeroed(PAGE_ROWS, sizeof(uint32_t));
    if (page->reporters)
        page->reporters[index] = cell.reporter;
}

void column_set(struct column *column, uint32_t row, struct cell cell)
{
    assert((cell.origin == CELL_EMPTY) == (cell.value.type == VALUE_UNKNOWN));
    if (cell.origin == CELL_EMPTY && column_get(column, row).origin == CELL_EMPTY)
        return;
    struct column_page **page = grow(column, row / PAGE_ROWS);
    struct column_page *theirs = NULL;
    if (!*page) {
        *page = MEMORY_NEW(struct column_page);
        (*page)->type = cell.value.type;
    } else if (!shared_is_sole(&(*page)->shared)) {
        theirs = *page;
        *page = copy_page(theirs);
    }
    write_cell(*page, row % PAGE_ROWS, cell);
    drop_page(theirs);
}

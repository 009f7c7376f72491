#include "cli/plan_view.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/print.h"
#include "place/score.h"
#include "wire/msgpack.h"

enum {
    MOST_MEMBERS_SHOWN = 16
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define ITEM_EACH(item, array)                                                                     \
    for (struct slice item##_rest = msgpack_items(array), item; msgpack_take(&item##_rest, &item);)
/* NOLINTEND(bugprone-macro-parentheses) */

static void print_line(const char *start, struct slice text, const char *end)
{
    struct buffer line = {0};
    text_append_printable(&line, text);
    printf("%s%s%s\n", start, buffer_text(&line), end);
    buffer_free(&line);
}

static void add_headings(struct table *table, const char *headings)
{
    for (struct slice rest = slice_of(headings); rest.size; table->columns++)
        table_add(table, slice_cut(&rest, ' '));
}

/* As "0-3,8". */
static void add_ranges(struct table *table, struct slice numbers)
{
    struct buffer cell = {0};
    int64_t first = -1, last = -1;
    for (struct slice rest = msgpack_items(numbers);;) {
        int64_t number;
        bool has_more = msgpack_take_int(&rest, INT32_MAX, &number);
        if (first >= 0 && (!has_more || number != last + 1)) {
            buffer_printf(&cell, "%s%" PRId64, cell.size ? "," : "", first);
            if (last > first)
                buffer_printf(&cell, "-%" PRId64, last);
            first = -1;
        }
        if (!has_more)
            break;
        first = first < 0 ? number : first;
        last = number;
    }
    table_take(table, &cell);
    buffer_free(&cell);
}

static void print_members(struct slice members)
{
    struct table table = {0};
    size_t count = 0;
    add_headings(&table, "RANK HOST GPUS CPUS NUMA");
    ITEM_EACH (member, members) {
        if (count++ >= MOST_MEMBERS_SHOWN)
            continue;
        table_addf(&table, "%" PRId64, msgpack_get_int(member, "rank", 0));
        table_add(&table, msgpack_get_bytes(member, "host"));
        add_ranges(&table, msgpack_get(member, "gpus"));
        add_ranges(&table, msgpack_get(member, "cpus"));
        add_ranges(&table, msgpack_get(member, "numa_nodes"));
    }
    table_print(&table);
    if (count > MOST_MEMBERS_SHOWN)
        printf("and %zu more, which --json lists\n", count - MOST_MEMBERS_SHOWN);
}

static void print_hosts(struct slice hosts)
{
    struct table table = {0};
    bool is_shown[TERM_COUNT] = {0};
    bool is_ordered = false;
    ITEM_EACH (host, hosts)
        is_ordered |= msgpack_get_int(host, "order", 0) > 0;
    add_headings(&table, is_ordered ? "HOST MEMBERS ORDER SCORE" : "HOST MEMBERS SCORE");
    for (enum term term = 0; term < TERM_COUNT; term++) {
        ITEM_EACH (host, hosts)
            is_shown[term] |= msgpack_get(msgpack_get(host, "terms"), term_name(term)).size > 0;
        if (is_shown[term])
            add_headings(&table, term_name(term));
    }
    ITEM_EACH (host, hosts) {
        struct slice terms = msgpack_get(host, "terms");
        table_add(&table, msgpack_get_bytes(host, "host"));
        table_addf(&table, "%" PRId64, msgpack_get_int(host, "members", 0));
        if (is_ordered)
            table_addf(&table, "%" PRId64, msgpack_get_int(host, "order", 0));
        table_addf(&table, "%.2f", msgpack_number(msgpack_get(host, "score"), 0));
        for (enum term term = 0; term < TERM_COUNT; term++) {
            if (is_shown[term])
                table_addf(&table, "%.2f", msgpack_number(msgpack_get(terms, term_name(term)), 0));
        }
    }
    table_print(&table);
}

static void print_fields(struct slice fields)
{
    struct table table = {0};
    add_headings(&table, "FIELD VALUE EFFECT");
    ITEM_EACH (field, fields) {
        struct slice effect = msgpack_get_bytes(field, "effect");
        table_add(&table, msgpack_get_bytes(field, "field"));
        table_add(&table, msgpack_get_bytes(field, "value"));
        if (effect.size)
            table_add(&table, effect);
        else
            table_addf(&table, "(%.*s)", SLICE_ARGS(msgpack_get_bytes(field, "meaning")));
    }
    table_print(&table);
}

static void print_verdict(struct slice plan)
{
    struct slice outcome = msgpack_get_bytes(plan, "outcome");
    struct slice change = msgpack_get_bytes(plan, "change");
    struct buffer victims = {0};
    ITEM_EACH (id, msgpack_get(plan, "evicts"))
        buffer_printf(&victims, "%s%.*s", victims.size ? ", " : "", SLICE_ARGS(msgpack_bytes(id)));
    if (victims.size)
        print_line("Fits, by evicting job ", buffer_slice(&victims), ".");
    else
        print_line(slice_is(outcome, "refused")                                  ? "Refused: "
                   : slice_is(outcome, "waits")                                  ? "Would wait: it "
                   : slice_starts_with(msgpack_get_bytes(plan, "reason"), "it ") ? "Fits: "
                                                                                 : "Fits: it ",
                   msgpack_get_bytes(plan, "reason"), ".");
    if (change.size)
        print_line("The hosts would have room for it ", change, ".");
    buffer_free(&victims);
}

void plan_view_print(struct slice plan)
{
    static const struct {
        const char *key;
        void (*print)(struct slice list);
    } parts[] = {{"members", print_members}, {"hosts", print_hosts}, {"fields", print_fields}};
    print_verdict(plan);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!msgpack_count(msgpack_get(plan, parts[i].key)))
            continue;
        putchar('\n');
        parts[i].print(msgpack_get(plan, parts[i].key));
    }
}

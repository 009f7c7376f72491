#include "cli/apply_view.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "cli/amount_view.h"
#include "cli/print.h"
#include "wire/msgpack.h"

static void add_field(struct table *table, struct slice map, const char *key)
{
    struct slice text = msgpack_get_bytes(map, key);
    table_add(table, text.size ? text : SLICE("-"));
}

/* Prints rows that `add` makes of a list's items, if it has any. */
static void print_table(struct slice list, const char *heads,
                        void (*add)(struct table *table, struct slice item))
{
    if (!msgpack_count(list))
        return;
    struct table table = {0};
    for (struct slice rest = slice_of(heads); rest.size; table.columns++)
        table_add(&table, slice_cut(&rest, ','));
    for (struct slice rest = msgpack_items(list), item; msgpack_take(&rest, &item);)
        add(&table, item);
    table_print(&table);
    putchar('\n');
}

/* Appends "gpu 8 -> 4, cpu 8 -> 4" for the assets that differ. Returns the sign of the first. */
static int format_change(struct buffer *out, const char *label, struct slice before,
                         struct slice after)
{
    int sign = 0;
    ASSET_EACH (asset) {
        int64_t old = amount_view_get(before, asset), new = amount_view_get(after, asset);
        if (old == new)
            continue;
        buffer_printf(out, "%s%s%s ", out->size ? ", " : "", label, asset_name(asset));
        amount_view_format(out, old, asset);
        buffer_append_text(out, " -> ");
        amount_view_format(out, new, asset);
        sign = sign ? sign : (new > old) - (new < old);
    }
    return sign;
}

static void add_group(struct table *table, struct slice group)
{
    struct buffer cell = {0};
    add_field(table, group, "group");
    format_change(&cell, "", msgpack_get(group, "before"), msgpack_get(group, "after"));
    table_take(table, &cell);
}

static void add_consumer(struct table *table, struct slice consumer)
{
    static const char *const amounts[][2] = {{"own", "own "}, {"kept", "kept "}, {"cap", "cap "}};
    static const char *const numbers[] = {"share", "priority"};
    struct slice before = msgpack_get(consumer, "before"), after = msgpack_get(consumer, "after");
    struct buffer cell = {0};
    add_field(table, consumer, "consumer");
    add_field(table, consumer, "group");
    int sign =
        format_change(&cell, "", msgpack_get(before, "entitled"), msgpack_get(after, "entitled"));
    table_addf(table, "%s%s",
               sign > 0   ? "gains "
               : sign < 0 ? "loses "
                          : "same",
               buffer_text(&cell));
    cell.size = 0;
    for (size_t i = 0; i < COUNT_OF(amounts); i++)
        format_change(&cell, amounts[i][1], msgpack_get(before, amounts[i][0]),
                      msgpack_get(after, amounts[i][0]));
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        double old = msgpack_number(msgpack_get(before, numbers[i]), 0);
        double new = msgpack_number(msgpack_get(after, numbers[i]), 0);
        if (old != new)
            buffer_printf(&cell, "%s%s %.15g -> %.15g", cell.size ? ", " : "", numbers[i], old,
                          new);
    }
    table_take(table, &cell);
}

static void add_job(struct table *table, struct slice job)
{
    struct slice action = msgpack_get_bytes(job, "action");
    table_addf(table, "%.*s%s", SLICE_ARGS(action),
               msgpack_get_flag(job, "anyway") ? " (anyway)" : "");
    add_field(table, job, "id");
    add_field(table, job, "name");
    add_field(table, job, "consumer");
    add_field(table, job, "group");
    table_addf(table, "%" PRId64, msgpack_get_int(job, "members", 0));
    table_add(table, msgpack_get_bytes(job, "reason"));
}

/* The reader has checked these names, so they are safe to print. */
static void print_names(struct slice report, const char *key, const char *verb)
{
    struct slice rest = msgpack_items(msgpack_get(report, key));
    for (struct slice item; msgpack_take(&rest, &item);) {
        struct slice name = msgpack_bytes(item);
        printf("%s %.*s\n", verb, SLICE_ARGS(name));
    }
}

static void print_plans(struct slice report)
{
    struct slice rest = msgpack_items(msgpack_get(report, "plans"));
    for (struct slice plan; msgpack_take(&rest, &plan);) {
        struct slice name = msgpack_get_bytes(plan, "name");
        struct slice change = msgpack_get_bytes(plan, "change");
        printf("the plan %.*s is %.*s%s\n", SLICE_ARGS(name), SLICE_ARGS(change),
               msgpack_get_flag(plan, "in_force")
                   ? ""
                   : "; it is not in force now, so what that does in its hours is not shown");
    }
}

void apply_view_print(struct slice report)
{
    bool is_applied = msgpack_get_flag(report, "applied");
    struct slice rest = msgpack_items(msgpack_get(report, "warnings"));
    for (struct slice item; msgpack_take(&rest, &item);) {
        struct slice warning = msgpack_bytes(item);
        print_notice("%.*s", SLICE_ARGS(warning));
    }
    rest = msgpack_items(msgpack_get(report, "lagging"));
    for (struct slice item; msgpack_take(&rest, &item);)
        print_notice("the gateway of %.*s dropped out, and takes the change when it is back",
                     SLICE_ARGS(msgpack_bytes(item)));
    print_table(msgpack_get(report, "groups"), "GROUP,CAPACITY", add_group);
    print_table(msgpack_get(report, "consumers"), "CONSUMER,GROUP,ENTITLEMENT,POLICY",
                add_consumer);
    print_table(msgpack_get(report, "jobs"), "ACTION,JOB,NAME,CONSUMER,GROUP,MEMBERS,WHY", add_job);
    print_plans(report);
    print_names(report, "added", is_applied ? "added" : "would add");
    print_names(report, "draining", is_applied ? "draining" : "would drain");
    print_names(report, "removed", is_applied ? "removed" : "would remove");
    struct buffer sections = {0};
    rest = msgpack_items(msgpack_get(report, "sections"));
    for (struct slice item; msgpack_take(&rest, &item);) {
        buffer_append_text(&sections, sections.size ? ", " : "");
        buffer_append_slice(&sections, msgpack_bytes(item));
    }
    printf("sections that %s: %s\n", is_applied ? "changed" : "would change",
           sections.size ? buffer_text(&sections) : "none");
    buffer_free(&sections);
}

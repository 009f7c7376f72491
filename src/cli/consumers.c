/* `tutti consumers`: the tree, from a broker or from a file. The tree is the last column, so that
 * its depth never pushes the numbers apart. */
#include <inttypes.h>

#include "base/text.h"
#include "cli/amount_view.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"
#include "cli/site.h"
#include "os/clock.h"
#include "schedule/standing.h"
#include "sim/bring_up.h"

static bool ask_file(const char *file, struct slice top, struct buffer *rows, struct error *error)
{
    struct config *config = site_read(file, CONFIG_SCENARIO, error);
    if (!config)
        return false;
    int64_t now_ms = clock_wall_ms();
    struct scheduler scheduler;
    scheduler_init(&scheduler, config->ontology, &config->governance);
    scheduler.utc_offset_ms = clock_utc_offset_ms();
    bring_up_all(&scheduler, config, now_ms);
    scheduler_cycle(&scheduler, now_ms);
    bool ok = standings_describe(&scheduler, top, rows, error);
    scheduler_free(&scheduler);
    config_destroy(config);
    return ok;
}

static bool ask_broker(const struct invocation *invocation, struct slice top, struct buffer *rows,
                       struct error *error)
{
    struct buffer params = {0};
    msgpack_put_string(msgpack_field(msgpack_begin_map(&params), "consumer"), top);
    bool ok =
        session_call_once(invocation, "consumers.list", buffer_slice(&params), rows, NULL, error);
    buffer_free(&params);
    return ok;
}

struct node {
    struct slice row;
    size_t level; /* below the top of what is shown */
    bool is_last; /* of its siblings */
};

typedef ARRAY(struct node) node_array;

/* Takes the rows of the next group. */
static node_array take_group(struct slice *rows)
{
    node_array nodes = {0};
    int64_t top = 0;
    for (struct slice rest = *rows, row; msgpack_take(&rest, &row); *rows = rest) {
        int64_t depth = msgpack_get_int(row, "depth", 0);
        if (nodes.count && depth <= top)
            break;
        top = nodes.count ? top : depth;
        ARRAY_PUSH(&nodes, (struct node){row, (size_t)(depth - top), true});
        /* Its elder sibling's branch is walked again only by each of its ancestors. */
        struct node *node = &nodes.items[nodes.count - 1], *before = node;
        while (before > nodes.items && (--before)->level > node->level) {
        }
        before->is_last &= before == node || before->level < node->level;
    }
    return nodes;
}

/* `goes_on` says, for each level above, whether more siblings are to come. */
static void draw_branch(struct buffer *cell, const struct node *node, bool *goes_on)
{
    struct slice name = msgpack_get_bytes(node->row, "consumer");
    goes_on[node->level] = !node->is_last;
    for (size_t level = 1; level < node->level; level++)
        buffer_append_text(cell, goes_on[level] ? "│ " : "  ");
    if (node->level)
        buffer_append_text(cell, node->is_last ? "└ " : "├ ");
    while (node->level && slice_holds(name, '/'))
        slice_cut(&name, '/');
    buffer_append_slice(cell, name);
}

static void print_heading(struct slice row, enum asset asset)
{
    struct buffer heading = {0};
    struct slice plan = msgpack_get_bytes(row, "plan");
    buffer_append_text(&heading, "group ");
    text_append_printable(&heading, msgpack_get_bytes(row, "group"));
    buffer_append_text(&heading, ": ");
    amount_view_format(&heading, amount_view_get(msgpack_get(row, "capacity"), asset), asset);
    buffer_printf(&heading, " %s%s", asset_name(asset), plan.size ? ", under the plan " : "");
    text_append_printable(&heading, plan);
    puts(buffer_text(&heading));
    buffer_free(&heading);
}

static void print_group(const node_array *nodes, enum asset asset)
{
    static const char *const columns[][2] = {
        {"OWNED", "own"},         {"USED", "used"},       {"LENT", "lent"},
        {"BORROWED", "borrowed"}, {"WAITING", "waiting"}, {"ENTITLED", "entitled"},
        {"CAP", "cap"},
    };
    print_heading(nodes->items[0].row, asset);
    struct table table = {COUNT_OF(columns)};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        table_add(&table, slice_of(columns[i][0]));
    for (struct slice heads = SLICE("SHARE,PRIORITY,CONSUMER"); heads.size; table.columns++)
        table_add(&table, slice_cut(&heads, ','));
    struct buffer cell = {0};
    bool *goes_on = memory_zeroed(nodes->count, sizeof(*goes_on));
    ARRAY_EACH (node, nodes) {
        for (size_t i = 0; i < COUNT_OF(columns); i++) {
            int64_t amount = amount_view_get(msgpack_get(node->row, columns[i][1]), asset);
            if (amount != ASSETS_MOST)
                amount_view_format(&cell, amount, asset);
            table_take(&table, &cell);
        }
        table_addf(&table, "%.15g", msgpack_number(msgpack_get(node->row, "share"), 0));
        table_addf(&table, "%" PRId64, msgpack_get_int(node->row, "priority", 0));
        draw_branch(&cell, node, goes_on);
        table_take(&table, &cell);
    }
    free(goes_on);
    table_print(&table);
}

/* With ASSET_COUNT, each group shows its mainstay. */
static void print_groups(struct slice rows, enum asset asset)
{
    if (!rows.size)
        print_notice("no group has any capacity, since no host's hardware is known");
    for (node_array nodes; (nodes = take_group(&rows)).count;) {
        bool has_gpus = amount_view_get(msgpack_get(nodes.items[0].row, "capacity"), ASSET_GPU);
        print_group(&nodes, asset != ASSET_COUNT ? asset : has_gpus ? ASSET_GPU : ASSET_CPU);
        ARRAY_FREE(&nodes);
        if (rows.size)
            putchar('\n');
    }
}

static bool parse_asset(const struct invocation *invocation, enum asset *asset, struct error *error)
{
    *asset = ASSET_COUNT;
    if (!invocation->asset)
        return true;
    if (invocation->json)
        return error_invalid(error, "--json has every asset; leave out --asset");
    ASSET_EACH (each)
        *asset = slice_is_any_case(slice_of(invocation->asset), asset_name(each)) ? each : *asset;
    return *asset != ASSET_COUNT || error_invalid(error, "--asset: '%s' is not gpu, cpu or mem",
                                                  TEXT_SHOWN(slice_of(invocation->asset)));
}

int command_consumers(struct invocation *invocation, struct error *error)
{
    struct slice top = slice_of(invocation->operands.count ? invocation->operands.items[0] : NULL);
    struct buffer rows = {0};
    enum asset asset;
    bool ok = parse_asset(invocation, &asset, error) &&
              (invocation->cluster ? ask_file(invocation->cluster, top, &rows, error)
                                   : ask_broker(invocation, top, &rows, error));
    if (ok && invocation->json)
        print_json_list(buffer_slice(&rows));
    else if (ok)
        print_groups(buffer_slice(&rows), asset);
    buffer_free(&rows);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

/* The "CPU Affinity" and "NUMA Affinity" columns of `nvidia-smi topo -m`.
 *
 * GPUs with the same threads form a group. Older releases print no node, so there the groups are
 * numbered in the order of their threads. The host's threads are known only if the groups share
 * none, leave no gap, and are each a node of their own. */
#include "base/text.h"
#include "base/units.h"
#include "config/blueprint_files.h"

enum {
    NO_NODE = -1
};

struct neighbours {
    struct slice cpus;
    int64_t node;
    int64_t first_thread;
};

struct survey {
    struct reader *reader;
    ARRAY(struct neighbours) groups;
    uint16_t *owners; /* by thread: its group's place, from 1 */
    size_t thread_count, thread_end;
    bool is_tangled; /* groups share a thread, or a group's GPUs differ in their node */
};

static bool is_blank(struct slice cell)
{
    return !cell.size || slice_is_any_case(cell, "N/A");
}

static bool parse_number(struct slice text, int64_t *number)
{
    return units_parse_integer(text, 0, BLUEPRINT_MAX_NUMBER, number, &(struct error){0});
}

/* Takes "4" or "0-23" from a list of such, which must rise past `*last`. */
static bool take_range(struct slice *list, int64_t *first, int64_t *last)
{
    int64_t before = *last;
    struct slice range = slice_cut(list, ',');
    struct slice start = slice_holds(range, '-') ? slice_cut(&range, '-') : range;
    return parse_number(start, first) && parse_number(range, last) && before < *first &&
           *first <= *last;
}

static bool add_group(struct survey *survey, const struct gpu_affinity *row, int64_t node)
{
    struct neighbours group = {row->cpus, node, -1};
    int64_t first, last = -1;
    for (struct slice list = row->cpus; list.size;) {
        if (!take_range(&list, &first, &last))
            return reader_fail(survey->reader, &row->place,
                               "'%s' is not a CPU affinity; write it like 0-23,48-71, up to %d",
                               TEXT_SHOWN(row->cpus), BLUEPRINT_MAX_NUMBER);
        group.first_thread = group.first_thread < 0 ? first : group.first_thread;
        for (int64_t thread = first; thread <= last; thread++) {
            survey->is_tangled |= survey->owners[thread] != 0;
            survey->owners[thread] = (uint16_t)(survey->groups.count + 1);
            survey->thread_count++;
        }
    }
    if ((size_t)last >= survey->thread_end)
        survey->thread_end = (size_t)last + 1;
    ARRAY_PUSH(&survey->groups, group);
    return true;
}

static struct neighbours *find_group(const struct survey *survey, struct slice cpus)
{
    ARRAY_EACH (group, &survey->groups) {
        if (slice_equal(group->cpus, cpus))
            return group;
    }
    return NULL;
}

/* A GPU that is as near to several nodes has none. */
static int64_t stated_node(const struct gpu_affinity *row)
{
    int64_t node;
    return parse_number(row->node, &node) ? node : NO_NODE;
}

static bool read_row(struct survey *survey, const struct gpu_affinity *row)
{
    int64_t first, last = -1;
    for (struct slice list = row->node; !is_blank(list);) {
        if (!take_range(&list, &first, &last))
            return reader_fail(survey->reader, &row->place,
                               "'%s' is not a NUMA affinity; write a node's number, or N/A",
                               TEXT_SHOWN(row->node));
    }
    const struct neighbours *group = find_group(survey, row->cpus);
    if (group)
        survey->is_tangled |= group->node != stated_node(row);
    return group || is_blank(row->cpus) || add_group(survey, row, stated_node(row));
}

static void number_groups(struct survey *survey)
{
    ARRAY_EACH (group, &survey->groups) {
        group->node = 0;
        ARRAY_EACH (other, &survey->groups)
            group->node += other->first_thread < group->first_thread;
    }
}

static void list_threads(const struct survey *survey, struct blueprint *blueprint)
{
    if (survey->is_tangled || survey->thread_count != survey->thread_end ||
        blueprint->nodes.count != survey->groups.count)
        return;
    ARRAY_EACH (group, &survey->groups) {
        if (group->node == NO_NODE)
            return;
    }
    ARRAY_EACH (node, &blueprint->nodes) {
        for (uint32_t thread = 0; thread < survey->thread_end; thread++) {
            if (survey->groups.items[survey->owners[thread] - 1].node == *node)
                ARRAY_PUSH(&blueprint->cpus,
                           (struct layout_cpu){thread, *node, thread, *node, *node});
        }
    }
}

bool gpu_affinity_read(struct reader *reader, const struct gpu_affinity *rows,
                       struct blueprint *blueprint)
{
    struct survey survey = {
        reader, .owners = memory_zeroed(BLUEPRINT_MAX_NUMBER + 1, sizeof(*survey.owners))};
    bool ok = true;
    bool states_nodes = false;
    for (size_t gpu = 0; ok && gpu < blueprint->gpus.count; gpu++) {
        ok = read_row(&survey, &rows[gpu]);
        states_nodes |= !is_blank(rows[gpu].node);
    }
    if (!states_nodes && !survey.is_tangled)
        number_groups(&survey);
    for (size_t gpu = 0; ok && gpu < blueprint->gpus.count; gpu++) {
        const struct neighbours *group = states_nodes ? NULL : find_group(&survey, rows[gpu].cpus);
        int64_t node = group ? group->node : stated_node(&rows[gpu]);
        if (node == NO_NODE)
            continue;
        blueprint_add_node(blueprint, (uint32_t)node);
        blueprint_set(reader, &blueprint->gpus.items[gpu], "device_numa_node",
                      value_number((double)node));
    }
    if (ok)
        list_threads(&survey, blueprint);
    ARRAY_FREE(&survey.groups);
    free(survey.owners);
    return ok;
}

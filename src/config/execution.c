#include "config/execution.h"

#include "base/units.h"
#include "config/reader.h"

#define AT(member) offsetof(struct execution, member)

enum {
    LEAST_LOG_BYTES = 1 << 20
};

struct execution execution_default(void)
{
    return (struct execution){
        .uses_cgroups = true,
        .resctrl = "/sys/fs/resctrl",
        .boundaries = boundaries_default(),
        .slices_folder = "/var/tmp",
        .mps_folder = "/tmp/nvidia-mps",
        .member_log_bytes = 1024 * UNITS_MIB,
        .total_log_bytes = 20 * 1024 * UNITS_MIB,
        .keep_logs_ms = INT64_C(30) * 24 * 3600 * 1000,
        .hook_timeout_ms = 5 * 60 * 1000,
    };
}

void execution_free(struct execution *execution)
{
    ARRAY_FREE(&execution->container_arguments);
    *execution = execution_default();
}

static bool read_path(struct reader *reader, const struct yaml_node *node, void *target)
{
    return (*(const char **)target = reader_path(reader, node));
}

static bool read_program(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    if (!text[0] || strchr(text, '/'))
        return read_path(reader, node, target);
    *(const char **)target = reader_keep(reader, text);
    return true;
}

static bool read_period(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, target) &&
           (*(int64_t *)target > 0 || reader_fail(reader, node, "write a duration above 0"));
}

static bool read_log_size(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_size(reader, node, target) &&
           (*(int64_t *)target >= LEAST_LOG_BYTES ||
            reader_fail(reader, node, "write a size of 1MiB or more"));
}

static bool read_cgroup_path(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    if (text[0] != '/' || !text[1] || strstr(text, "/.") ||
        slice_starts_with(slice_of(text), "/sys/fs/"))
        return reader_fail(reader, node,
                           "write a cgroup below the root as /proc/self/cgroup would, such as "
                           "/tutti.slice/members");
    *(const char **)target = reader_keep(reader, text);
    return true;
}

static bool read_cgroups(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"enabled", reader_boolean, AT(uses_cgroups)},
        {"parent", read_cgroup_path, AT(cgroup_parent)},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

static bool read_share(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    double *pct = target;
    if (!reader_text(reader, node, &text))
        return false;
    bool has_unit = strchr(text, '%') || strcmp(text, "0") == 0;
    return (has_unit && units_parse_in(slice_of(text), "%", pct, reader->error) && *pct >= 0 &&
            *pct <= 100) ||
           reader_fail(reader, node, "write the share that is still free, from 0%% to 100%%");
}

static bool read_boundaries(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct boundaries *boundaries = target;
    struct field fields[BOUNDARY_COUNT] = {0};
    for (enum boundary each = BOUNDARY_PROACTIVE; each < BOUNDARY_COUNT; each++)
        fields[each - 1] = (struct field){boundary_name(each), read_share, each * sizeof(double)};
    if (!reader_fields(reader, node, fields, boundaries->free_pct))
        return false;
    for (enum boundary each = BOUNDARY_SEVERE; each < BOUNDARY_COUNT; each++) {
        if (boundaries->free_pct[each] > boundaries->free_pct[each - 1])
            return reader_fail(reader, node,
                               "%s (%g%%) is above %s (%g%%); each must be at most the one before",
                               boundary_name(each), boundaries->free_pct[each],
                               boundary_name(each - 1), boundaries->free_pct[each - 1]);
    }
    return true;
}

static bool read_logs(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"member_limit", read_log_size, AT(member_log_bytes)},
        {"total_limit", read_log_size, AT(total_log_bytes)},
        {"keep", read_period, AT(keep_logs_ms)},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

static bool read_hooks(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"prolog", read_path, AT(prolog)},
        {"epilog", read_path, AT(epilog)},
        {"timeout", read_period, AT(hook_timeout_ms)},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

static bool read_argument(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct execution *execution = target;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    ARRAY_PUSH(&execution->container_arguments, reader_keep(reader, text));
    return true;
}

static bool read_arguments(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_items(reader, node, read_argument, target);
}

static bool read_containers(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"program", read_program, AT(container_program)},
        {"arguments", read_arguments},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

static bool read_conda(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {{"program", read_program, AT(conda_program)}, {NULL}};
    return reader_fields(reader, node, fields, target);
}

static bool read_gpus(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"folder", read_path, AT(slices_folder)},
        {"mps", read_path, AT(mps_folder)},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

bool execution_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"cgroups", read_cgroups},
        {"resctrl", read_path, AT(resctrl)},
        {"memory_boundaries", read_boundaries, AT(boundaries)},
        {"gpus", read_gpus},
        {"logs", read_logs},
        {"hooks", read_hooks},
        {"containers", read_containers},
        {"conda", read_conda},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

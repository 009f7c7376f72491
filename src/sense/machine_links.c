/* hwloc records NVLink and Infinity Fabric as matrices of bandwidth in MB/s, among GPUs and perhaps
 * switches and processors. It does not count links, so they are counted from a link's speed. */
#include "sense/machine_links.h"

enum {
    CLASS_OTHER_BRIDGE = 0x0680, /* as an NVSwitch is */
    ABSENT = -1,
};

static const struct {
    const char *name;
    enum path_kind kind;
} matrices[] = {{"NVLinkBandwidth", PATH_NVLINK}, {"XGMIBandwidth", PATH_XGMI}};

/* Each figure is a multiple of a link's speed, but of which only the model tells. */
static const struct {
    const char *model;
    uint64_t speed;
} nvlink_speeds[] = {{"P100", 20000}, {"B100", 50000}, {"B200", 50000},
                     {"B300", 50000}, {"", 25000},     {"", 20000}};

/* A GPU's place in a matrix. */
struct port {
    struct hwloc_distances_s *matrix; /* NULL if it has no link in any */
    enum path_kind kind;
    size_t row;
    uint64_t link_speed, to_switches;
};

struct machine_links {
    hwloc_topology_t machine;
    const struct machine_gpu *gpus;
    size_t count;
    struct hwloc_distances_s *matrices[COUNT_OF(matrices)];
    struct port ports[];
};

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static uint64_t bandwidth(const struct hwloc_distances_s *matrix, size_t from, size_t to)
{
    return from == to ? 0 : matrix->values[from * matrix->nbobjs + to];
}

static bool is_switch(hwloc_obj_t object)
{
    return (object->subtype && strcmp(object->subtype, "NVSwitch") == 0) ||
           (object->type == HWLOC_OBJ_PCI_DEVICE &&
            object->attr->pcidev.vendor_id == PCI_VENDOR_NVIDIA &&
            object->attr->pcidev.class_id == CLASS_OTHER_BRIDGE);
}

static int row_of(struct hwloc_distances_s *matrix, const struct machine_gpu *gpu)
{
    int row = ABSENT;
    ARRAY_EACH (name, &gpu->names)
        row = row == ABSENT ? hwloc_distances_obj_index(matrix, *name) : row;
    return row;
}

static uint64_t link_speed(enum path_kind kind, const char *model, uint64_t divisor)
{
    for (size_t i = 0; kind == PATH_NVLINK && i < COUNT_OF(nvlink_speeds); i++) {
        if (strstr(model, nvlink_speeds[i].model) && divisor % nvlink_speeds[i].speed == 0)
            return nvlink_speeds[i].speed;
    }
    return divisor;
}

static void read_matrix(struct machine_links *links, struct hwloc_distances_s *matrix,
                        enum path_kind kind)
{
    uint64_t divisor = 0;
    for (size_t from = 0; from < matrix->nbobjs; from++) {
        for (size_t to = 0; to < matrix->nbobjs; to++)
            divisor = common_divisor(divisor, bandwidth(matrix, from, to));
    }
    for (size_t gpu = 0; gpu < links->count; gpu++) {
        int row = row_of(matrix, &links->gpus[gpu]);
        struct port port = {NULL, kind, (size_t)row,
                            link_speed(kind, links->gpus[gpu].model, divisor)};
        for (size_t to = 0; row != ABSENT && to < matrix->nbobjs; to++) {
            port.matrix = bandwidth(matrix, port.row, to) ? matrix : port.matrix;
            port.to_switches += is_switch(matrix->objs[to]) ? bandwidth(matrix, port.row, to) : 0;
        }
        if (port.matrix)
            links->ports[gpu] = port;
    }
}

struct machine_links *machine_links_find(hwloc_topology_t machine, const struct machine_gpu *gpus,
                                         size_t count)
{
    struct machine_links *links = memory_zeroed(1, sizeof(*links) + count * sizeof(struct port));
    links->machine = machine;
    links->gpus = gpus;
    links->count = count;
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        unsigned room = 1;
        if (hwloc_distances_get_by_name(machine, matrices[i].name, &room, &links->matrices[i], 0) ==
                0 &&
            links->matrices[i])
            read_matrix(links, links->matrices[i], matrices[i].kind);
    }
    return links;
}

void machine_links_destroy(struct machine_links *links)
{
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        if (links->matrices[i])
            hwloc_distances_release(links->machine, links->matrices[i]);
    }
    free(links);
}

/* A host's switches are joined to each other, which the matrix does not show. */
static struct layout_path path_between(const struct machine_links *links, size_t from, size_t to)
{
    const struct port *a = &links->ports[from];
    const struct port *b = &links->ports[to];
    if (from == to)
        return (struct layout_path){PATH_SELF};
    uint64_t count = 0;
    if (a->matrix && a->matrix == b->matrix)
        count = (bandwidth(a->matrix, a->row, b->row) +
                 (a->to_switches < b->to_switches ? a->to_switches : b->to_switches)) /
                a->link_speed;
    if (count)
        return (struct layout_path){(uint8_t)a->kind,
                                    count < UINT8_MAX ? (uint8_t)count : UINT8_MAX};
    return (struct layout_path){
        (uint8_t)pci_path_between(&links->gpus[from].place, &links->gpus[to].place)};
}

void machine_links_describe(const struct machine_links *links, size_t gpu, struct sample *sample)
{
    struct buffer list = {0};
    for (size_t other = 0; other < links->count; other++)
        layout_append_path(&list, path_between(links, gpu, other));
    sample_text(sample, "gpu_links", buffer_slice(&list));
    buffer_free(&list);
    if (links->ports[gpu].matrix)
        sample_number(sample, "gpu_link_bandwidth", (double)links->ports[gpu].link_speed / 1e3);
}

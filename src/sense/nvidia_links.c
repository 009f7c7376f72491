#include "sense/nvidia_links.h"

#include "sense/pci_path.h"

/* Whether a call about this GPU succeeded. Its health is judged elsewhere. */
#define ASK(gpu, call, ...)                                                                        \
    ((gpu)->handle && NVML_CALL((gpu)->nvml, call, (gpu)->handle, __VA_ARGS__) == NVML_OK)

struct adapter {
    const char *name;
    struct pci_place place;
};

typedef ARRAY(struct adapter) adapter_array;

/* What is found of one GPU. */
struct end {
    struct nvidia_gpu *gpu;
    bool has_address;
    struct nvml_pci address;
    struct pci_place place;
    unsigned to_switches;
    double link_speed; /* GB/s, one way, of its slowest link; or NaN */
    size_t peer_count;
    struct nvml_pci peers[NVML_LINK_LIMIT]; /* of each link that leads to no switch */
};

static const char *folder_of(struct sysfs *files, const struct nvml_pci *pci)
{
    struct buffer path = {0};
    buffer_printf(&path, "/sys/bus/pci/devices/%04x:%02x:%02x.0", pci->domain, pci->bus,
                  pci->device);
    const char *kept = arena_copy(&files->arena, buffer_slice(&path));
    buffer_free(&path);
    return kept;
}

/* By NVML's numbers for the versions 1.0, 2.0, 2.2, 3.0, 3.1, 4.0 and 5.0. */
static double speed_of(unsigned version)
{
    static const double speeds[] = {NAN, 20, 25, 25, 25, 25, 25, 50};
    return version < COUNT_OF(speeds) ? speeds[version] : NAN;
}

static void follow_link(struct end *end, unsigned link, struct sysfs *files)
{
    unsigned version;
    if (ASK(end->gpu, nvlink_version, link, &version))
        end->link_speed = fmin(end->link_speed, speed_of(version));
    int kind;
    struct nvml_pci peer;
    bool knows_kind = ASK(end->gpu, nvlink_peer_kind, link, &kind) && kind != NVML_PEER_UNKNOWN;
    bool knows_peer = ASK(end->gpu, nvlink_peer, link, &peer);
    /* An older driver does not say what is there. To PCI, an NVSwitch is NVIDIA's "other bridge".
     */
    const char *folder = !knows_kind && knows_peer ? folder_of(files, &peer) : NULL;
    if (folder ? slice_is(sysfs_text(files, "%s/class", folder), "0x068000") &&
                     slice_is(sysfs_text(files, "%s/vendor", folder), "0x10de")
               : knows_kind && kind == NVML_PEER_SWITCH)
        end->to_switches++;
    else if (knows_peer)
        end->peers[end->peer_count++] = peer;
}

static void read_end(struct end *end, struct nvidia_gpu *gpu, struct sysfs *files)
{
    *end = (struct end){gpu, .link_speed = NAN};
    end->has_address = ASK(gpu, pci, &end->address);
    if (end->has_address)
        end->place = pci_place_read(files, folder_of(files, &end->address));
    for (unsigned link = 0; link < NVML_LINK_LIMIT; link++) {
        int active = 0;
        if (ASK(gpu, nvlink_state, link, &active) && active)
            follow_link(end, link, files);
    }
}

static unsigned count_direct(const struct end *from, const struct end *to)
{
    unsigned count = 0;
    for (size_t i = 0; to->has_address && i < from->peer_count; i++)
        count += from->peers[i].domain == to->address.domain &&
                 from->peers[i].bus == to->address.bus &&
                 from->peers[i].device == to->address.device;
    return count;
}

static unsigned least(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

static struct layout_path path_between(const struct end *a, const struct end *b)
{
    /* By NVML's levels, which go in tens. The first is for two GPUs on one board. */
    static const uint8_t kinds[] = {PATH_PIX, PATH_PIX, PATH_PXB, PATH_PHB, PATH_NODE, PATH_SYS};
    if (a == b)
        return (struct layout_path){PATH_SELF};
    unsigned links =
        least(count_direct(a, b), count_direct(b, a)) + least(a->to_switches, b->to_switches);
    if (links)
        return (struct layout_path){PATH_NVLINK, (uint8_t)links};
    unsigned level;
    if (b->gpu->handle && ASK(a->gpu, common_ancestor, b->gpu->handle, &level) &&
        level / 10 < COUNT_OF(kinds))
        return (struct layout_path){kinds[level / 10]};
    return (struct layout_path){(uint8_t)pci_path_between(&a->place, &b->place)};
}

static adapter_array find_adapters(struct sysfs *files)
{
    adapter_array adapters = {0};
    struct buffer device = {0};
    for (const char **folder = sysfs_match(files, "/sys/class/infiniband/*"); *folder; folder++) {
        bool is_active = false;
        for (const char **port = sysfs_match(files, "%s/ports/*", *folder); *port; port++)
            is_active |= slice_ends_with(sysfs_text(files, "%s/state", *port), " ACTIVE");
        device.size = 0;
        buffer_printf(&device, "%s/device", *folder);
        if (is_active)
            ARRAY_PUSH(&adapters, (struct adapter){strrchr(*folder, '/') + 1,
                                                   pci_place_read(files, buffer_text(&device))});
    }
    buffer_free(&device);
    return adapters;
}

/* A GPU that this process may not use keeps its place in the list, as unknown. */
static void describe(const struct end *end, const struct end *ends, size_t count,
                     const adapter_array *adapters)
{
    struct sample *sample = &end->gpu->links;
    sample_free(sample);
    struct buffer list = {0};
    unsigned index = 0;
    for (const struct end *other = ends; other < ends + count; other++) {
        while (index++ < other->gpu->index)
            layout_append_path(&list, (struct layout_path){PATH_UNKNOWN});
        layout_append_path(&list, path_between(end, other));
    }
    sample_text(sample, "gpu_links", buffer_slice(&list));
    buffer_free(&list);
    sample_number(sample, "gpu_link_bandwidth", end->link_speed);
    struct layout_nearest nearest = {0};
    ARRAY_EACH (adapter, adapters)
        layout_offer_adapter(&nearest, slice_of(adapter->name),
                             pci_path_between(&end->place, &adapter->place));
    sample_text(sample, "gpu_nics", buffer_slice(&nearest.names));
    buffer_free(&nearest.names);
}

/* False until the GPU has joined a fabric, and for one within a host, which has no UUID. */
static bool read_fabric(const struct nvidia_gpu *gpu, struct nvml_fabric *fabric)
{
    struct nvml_fabric_v2 newer = {NVML_FABRIC_V2};
    if (ASK(gpu, fabric_v2, &newer)) {
        *fabric = (struct nvml_fabric){{0}, newer.status, newer.clique, newer.state};
        memcpy(fabric->cluster, newer.cluster, sizeof(newer.cluster));
    } else if (!ASK(gpu, fabric, fabric)) {
        return false;
    }
    return fabric->state == NVML_FABRIC_COMPLETED && fabric->status == NVML_OK &&
           memcmp(fabric->cluster, (unsigned char[NVML_UUID_SIZE]){0}, NVML_UUID_SIZE) != 0;
}

/* "UUID.CLIQUE", if all the GPUs that have joined a fabric agree. */
static void describe_domain(const struct nvidia_gpu *gpus, size_t count, struct sample *host)
{
    struct nvml_fabric domain = {0};
    for (size_t i = 0; i < count; i++) {
        struct nvml_fabric own;
        if (!read_fabric(&gpus[i], &own))
            continue;
        if (domain.state && (own.clique != domain.clique ||
                             memcmp(own.cluster, domain.cluster, NVML_UUID_SIZE) != 0))
            return;
        domain = own;
    }
    if (!domain.state)
        return;
    struct buffer name = {0};
    for (size_t i = 0; i < NVML_UUID_SIZE; i++)
        buffer_printf(&name, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
                      domain.cluster[i]);
    buffer_printf(&name, ".%u", domain.clique);
    sample_text(host, "nvlink_domain", buffer_slice(&name));
    buffer_free(&name);
}

void nvidia_links_survey(struct nvidia_gpu *gpus, size_t count, struct sysfs *files,
                         struct sample *host)
{
    struct end *ends = memory_zeroed(count, sizeof(*ends));
    for (size_t i = 0; i < count; i++)
        read_end(&ends[i], &gpus[i], files);
    adapter_array adapters = find_adapters(files);
    for (size_t i = 0; i < count; i++)
        describe(&ends[i], ends, count, &adapters);
    describe_domain(gpus, count, host);
    ARRAY_FREE(&adapters);
    free(ends);
}

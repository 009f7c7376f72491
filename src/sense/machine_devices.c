/* hwloc lists a GPU once for each library that sees it: cuda0, nvml0 and opencl0d0 may all hang
 * from one PCI device. The files in /dev/dri are no sign of a GPU that computes. */
#include "sense/machine_devices.h"

#include <stdio.h>

#include "base/units.h"
#include "sense/machine_links.h"
#include "sense/topology.h"

enum {
    CLASS_3D_CONTROLLER = 0x0302,
    PORT_ACTIVE = 4,
};

struct survey {
    hwloc_topology_t machine;
    ARRAY(struct machine_gpu) gpus;
    ARRAY(hwloc_obj_t) adapters;
    ARRAY(struct pci_place) adapter_places;
    size_t active_ports;
};

static const char *info_of(hwloc_obj_t object, const char *name)
{
    const char *text = hwloc_obj_get_info_by_name(object, name);
    return text ? text : "";
}

/* N for a device named PREFIXN, or else -1. */
static int64_t number_after(hwloc_obj_t device, const char *prefix)
{
    struct slice name = slice_of(device->name);
    int64_t number;
    return slice_starts_with(name, prefix) &&
                   units_parse_integer(slice_skip(name, strlen(prefix)), 0, INT32_MAX, &number,
                                       &(struct error){0})
               ? number
               : -1;
}

/* N for openclPdN, the Nth device of a platform. */
static int64_t opencl_number(hwloc_obj_t device)
{
    const char *letter = device->name ? strrchr(device->name, 'd') : NULL;
    return letter ? strtol(letter + 1, NULL, 10) : 0;
}

/* The one node of all the threads that the device is near, if there is just one. */
static int64_t node_near(hwloc_topology_t machine, hwloc_obj_t device)
{
    hwloc_const_cpuset_t near = hwloc_get_non_io_ancestor_obj(machine, device)->cpuset;
    hwloc_obj_t found = NULL;
    for (hwloc_obj_t pu = NULL; near && (pu = hwloc_get_next_obj_inside_cpuset_by_type(
                                             machine, near, HWLOC_OBJ_PU, pu));) {
        hwloc_obj_t node = topology_node_of(machine, pu);
        if (found && found != node)
            return PCI_NO_NODE;
        found = node;
    }
    return found ? (int64_t)found->os_index : PCI_NO_NODE;
}

static bool is_on_pci(hwloc_obj_t object)
{
    return object->type == HWLOC_OBJ_PCI_DEVICE || object->type == HWLOC_OBJ_BRIDGE;
}

static struct pci_place place_of(hwloc_topology_t machine, hwloc_obj_t device)
{
    struct pci_place place = {node_near(machine, device)};
    hwloc_obj_t last = is_on_pci(device) ? device : device->parent;
    size_t depth = 0;
    for (hwloc_obj_t step = last; is_on_pci(step); step = step->parent)
        depth++;
    place.depth = depth <= PCI_MAX_DEPTH ? depth : 0;
    for (size_t i = place.depth; i-- > 0; last = last->parent)
        place.steps[i] = (uintptr_t)last;
    return place;
}

static struct machine_gpu *add_gpu(struct survey *survey, hwloc_obj_t device,
                                   struct machine_gpu gpu)
{
    gpu.position = survey->gpus.count;
    gpu.place = place_of(survey->machine, device);
    ARRAY_PUSH(&survey->gpus, gpu);
    return &survey->gpus.items[gpu.position];
}

static struct machine_gpu *find_or_add(struct survey *survey, hwloc_obj_t device,
                                       struct machine_gpu wanted)
{
    ARRAY_EACH (gpu, &survey->gpus) {
        if (wanted.pci ? gpu->pci == wanted.pci
                       : !gpu->pci && gpu->maker == wanted.maker && gpu->number == wanted.number)
            return gpu;
    }
    return add_gpu(survey, device, wanted);
}

static enum gpu_maker maker_of(hwloc_obj_t device)
{
    const char *vendor = info_of(device, "GPUVendor");
    if (number_after(device, "cuda") >= 0 || number_after(device, "nvml") >= 0 ||
        strstr(vendor, "NVIDIA"))
        return MAKER_NVIDIA;
    return number_after(device, "rsmi") >= 0 || strstr(vendor, "AMD") ||
                   strstr(vendor, "Advanced Micro")
               ? MAKER_AMD
               : MAKER_OTHER;
}

/* The first library to name a model or a size is believed. */
static void take_gpu(struct survey *survey, hwloc_obj_t device, int64_t number, bool is_its_index)
{
    static const char *const sizes[] = {"CUDAGlobalMemorySize", "RSMIVRAMSize",
                                        "OpenCLGlobalMemorySize"};
    hwloc_obj_t pci = device->parent->type == HWLOC_OBJ_PCI_DEVICE ? device->parent : NULL;
    struct machine_gpu *gpu =
        find_or_add(survey, device, (struct machine_gpu){pci, maker_of(device), pci ? -1 : number});
    ARRAY_PUSH(&gpu->names, device);
    gpu->number = is_its_index && gpu->number < 0 ? number : gpu->number;
    gpu->vendor = gpu->vendor ? gpu->vendor : hwloc_obj_get_info_by_name(device, "GPUVendor");
    gpu->model = gpu->model && *gpu->model ? gpu->model : info_of(device, "GPUModel");
    for (size_t i = 0; i < COUNT_OF(sizes) && !(gpu->memory_kib > 0); i++)
        gpu->memory_kib = strtod(info_of(device, sizes[i]), NULL);
}

/* An older hwloc does not record the ports, and then the adapter is taken to have an active one. */
static void take_adapter(struct survey *survey, hwloc_obj_t device)
{
    size_t ports = 0, active = 0;
    for (unsigned i = 0; i < device->infos_count; i++) {
        struct slice name = slice_of(device->infos[i].name);
        if (slice_starts_with(name, "Port") && slice_ends_with(name, "State")) {
            ports++;
            active += strtol(device->infos[i].value, NULL, 10) == PORT_ACTIVE;
        }
    }
    if (ports && !active)
        return;
    survey->active_ports += ports ? active : 1;
    ARRAY_PUSH(&survey->adapters, device);
    ARRAY_PUSH(&survey->adapter_places, place_of(survey->machine, device));
}

static void find_devices(struct survey *survey)
{
    hwloc_topology_t machine = survey->machine;
    int64_t number;
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(machine, device));) {
        if ((number = number_after(device, "nvml")) >= 0 ||
            (number = number_after(device, "rsmi")) >= 0)
            take_gpu(survey, device, number, true);
        else if ((number = number_after(device, "cuda")) >= 0)
            take_gpu(survey, device, number, false);
        else if (device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS && device->name)
            take_adapter(survey, device);
    }
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(machine, device));) {
        if (strcmp(info_of(device, "OpenCLDeviceType"), "GPU") == 0)
            take_gpu(survey, device, opencl_number(device), false);
    }
    /* A distribution's hwloc is seldom built with NVIDIA's libraries. */
    bool has_none = !survey->gpus.count;
    for (hwloc_obj_t pci = NULL; has_none && (pci = hwloc_get_next_pcidev(machine, pci));) {
        if (pci->attr->pcidev.vendor_id == PCI_VENDOR_NVIDIA &&
            pci->attr->pcidev.class_id == CLASS_3D_CONTROLLER)
            add_gpu(
                survey, pci,
                (struct machine_gpu){pci, MAKER_NVIDIA, -1, .model = info_of(pci, "PCIDevice")});
    }
}

static uint64_t address_of(const struct machine_gpu *gpu)
{
    const struct hwloc_pcidev_attr_s *pci = gpu->pci ? &gpu->pci->attr->pcidev : NULL;
    return pci ? (uint64_t)pci->domain << 24 | (unsigned)pci->bus << 16 | (unsigned)pci->dev << 8 |
                     pci->func
               : 0;
}

/* As their own library numbers them; NVML goes by PCI address. */
static int compare_gpus(const void *first, const void *second)
{
    const struct machine_gpu *a = first;
    const struct machine_gpu *b = second;
    if (a->maker != b->maker)
        return a->maker < b->maker ? -1 : 1;
    if (a->number != b->number)
        return (uint64_t)a->number < (uint64_t)b->number ? -1 : 1;
    if (address_of(a) != address_of(b))
        return address_of(a) < address_of(b) ? -1 : 1;
    return a->position < b->position ? -1 : a->position > b->position;
}

static void describe_gpu(const struct survey *survey, const struct machine_gpu *gpu,
                         struct sample *sample)
{
    static const char *const makers[] = {"NVIDIA", "AMD", NULL};
    sample_text(sample, "device_type", SLICE("gpu"));
    sample_text(sample, "gpu_vendor",
                slice_of(makers[gpu->maker] ? makers[gpu->maker] : gpu->vendor));
    sample_text(sample, "gpu_model", slice_trim(slice_of(gpu->model)));
    double mib = gpu->memory_kib > 0 ? floor(gpu->memory_kib / 1024) : NAN;
    sample_number(sample, "gpu_mem_total", mib);
    sample_number(sample, "gpu_mem_free", mib);
    if (gpu->place.numa_node != PCI_NO_NODE)
        sample_number(sample, "device_numa_node", (double)gpu->place.numa_node);
    if (gpu->pci) {
        const struct hwloc_pcidev_attr_s *pci = &gpu->pci->attr->pcidev;
        char address[32];
        snprintf(address, sizeof(address), "%08X:%02X:%02X.%X", pci->domain, pci->bus, pci->dev,
                 pci->func);
        sample_text(sample, "gpu_pci_bus_id", slice_of(address));
    }
    struct layout_nearest nearest = {0};
    for (size_t i = 0; i < survey->adapters.count; i++)
        layout_offer_adapter(&nearest, slice_of(survey->adapters.items[i]->name),
                             pci_path_between(&gpu->place, &survey->adapter_places.items[i]));
    sample_text(sample, "gpu_nics", buffer_slice(&nearest.names));
    buffer_free(&nearest.names);
}

void machine_devices_describe(hwloc_topology_t machine, struct sample *sample)
{
    struct survey survey = {machine};
    find_devices(&survey);
    if (survey.gpus.count)
        qsort(survey.gpus.items, survey.gpus.count, sizeof(struct machine_gpu), compare_gpus);
    if (survey.active_ports) {
        sample_boolean(sample, "rdma", true);
        sample_number(sample, "rdma_ports", (double)survey.active_ports);
    }
    struct machine_links *links = machine_links_find(machine, survey.gpus.items, survey.gpus.count);
    for (size_t index = 0; index < survey.gpus.count; index++) {
        sample_start_part(sample, "gpu");
        describe_gpu(&survey, &survey.gpus.items[index], sample);
        machine_links_describe(links, index, sample);
    }
    machine_links_destroy(links);
    ARRAY_EACH (gpu, &survey.gpus)
        ARRAY_FREE(&gpu->names);
    ARRAY_FREE(&survey.gpus);
    ARRAY_FREE(&survey.adapters);
    ARRAY_FREE(&survey.adapter_places);
}

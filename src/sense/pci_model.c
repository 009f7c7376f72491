#include "sense/pci_model.h"

#include <stdio.h>

#include "base/memory.h"

/* In hexadecimal, without the kernel's 0x. */
struct ids {
    const char *vendor, *device, *revision;
};

static const char *read_id(struct sysfs *files, const char *folder, const char *name)
{
    struct slice text = sysfs_text(files, "%s/%s", folder, name);
    return arena_copy(&files->arena, slice_starts_with(text, "0x") ? slice_skip(text, 2) : text);
}

/* Lines of "DEVICE, REVISION, NAME". The revision tells apart the products of one chip. */
static struct slice from_libdrm(struct slice list, const struct ids *ids)
{
    while (list.size) {
        struct slice line = slice_cut(&list, '\n');
        if (slice_is_any_case(slice_cut(&line, ','), ids->device) &&
            slice_is_any_case(slice_trim(slice_cut(&line, ',')), ids->revision))
            return slice_trim(line);
    }
    return (struct slice){0};
}

/* A vendor's line is followed by its devices after one tab, and their boards after two. */
static struct slice from_pci_ids(struct slice list, const struct ids *ids)
{
    bool is_vendors = false;
    while (list.size) {
        struct slice line = slice_cut(&list, '\n');
        if (!line.size || line.data[0] == '#' || slice_starts_with(line, "\t\t"))
            continue;
        bool is_device = line.data[0] == '\t';
        struct slice id = sysfs_next_word(&line);
        if (!is_device)
            is_vendors = slice_is(id, ids->vendor);
        else if (is_vendors && slice_is(id, ids->device))
            return slice_trim(line);
    }
    return (struct slice){0};
}

struct slice pci_model(struct sysfs *files, const char *folder)
{
    static const struct {
        const char *path;
        const char *vendor; /* or NULL for all */
        struct slice (*find)(struct slice list, const struct ids *ids);
    } lists[] = {
        {"/opt/amdgpu/share/libdrm/amdgpu.ids", "1002", from_libdrm},
        {"/usr/share/libdrm/amdgpu.ids", "1002", from_libdrm},
        {"/usr/share/hwdata/pci.ids", NULL, from_pci_ids},
        {"/usr/share/misc/pci.ids", NULL, from_pci_ids},
    };
    struct ids ids = {read_id(files, folder, "vendor"), read_id(files, folder, "device"),
                      read_id(files, folder, "revision")};
    struct slice name = sysfs_text(files, "%s/product_name", folder);
    for (size_t i = 0; !name.size && i < COUNT_OF(lists); i++) {
        if (!lists[i].vendor || strcmp(lists[i].vendor, ids.vendor) == 0)
            name = lists[i].find(sysfs_bytes(files, lists[i].path), &ids);
    }
    if (name.size || !*ids.device)
        return name;
    char text[16];
    snprintf(text, sizeof(text), "%.4s:%.4s", ids.vendor, ids.device);
    return slice_of(arena_copy(&files->arena, slice_of(text)));
}

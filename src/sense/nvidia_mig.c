#include "sense/nvidia_mig.h"

#include <stdio.h>

#include "ontology/layout.h"
#include "sense/nvidia_use.h"

/* "1g.10gb", from "NVIDIA H100 80GB HBM3 MIG 1g.10gb" or "MIG 1g.10gb". */
static const char *profile_in(const char *name)
{
    const char *space = strrchr(name, ' ');
    return space ? space + 1 : name;
}

static bool read_profile(const struct nvml *nvml, struct nvml_device *card, unsigned kind,
                         struct nvml_mig_profile *profile)
{
    *profile = (struct nvml_mig_profile){NVML_MIG_PROFILE_V2};
    return NVML_CALL(nvml, mig_profile, card, kind, profile) == NVML_OK;
}

static void look_at_profiles(const struct nvidia_gpu *gpu, struct sample *sample)
{
    struct buffer list = {0};
    struct nvml_mig_profile profile;
    for (unsigned kind = 0; kind < NVML_MIG_PROFILE_KINDS; kind++) {
        if (read_profile(gpu->nvml, gpu->handle, kind, &profile))
            buffer_printf(&list, "%s%s:%u", list.size ? " " : "", profile_in(profile.name),
                          profile.most_instances);
    }
    sample_text(sample, "gpu_mig_profiles", buffer_slice(&list));
    buffer_free(&list);
}

static void look_at_instance(const struct nvidia_gpu *gpu, unsigned slot, struct sample *sample)
{
    const struct nvml *nvml = gpu->nvml;
    struct nvml_device *instance;
    char name[NVML_TEXT_SIZE], uuid[NVML_TEXT_SIZE], part[16];
    if (NVML_CALL(nvml, mig_handle, gpu->handle, slot, &instance) != NVML_OK ||
        NVML_CALL(nvml, name, instance, name, sizeof(name)) != NVML_OK ||
        NVML_CALL(nvml, uuid, instance, uuid, sizeof(uuid)) != NVML_OK)
        return;
    snprintf(part, sizeof(part), "mig%u", gpu->index * LAYOUT_MIG_SLOTS + slot);
    sample_start_part(sample, part);
    sample_text(sample, "gpu_uuid", slice_of(uuid));
    sample_text(sample, "gpu_mig_profile", slice_of(profile_in(name)));
    sample_text(sample, "gpu_mig_card", slice_of(gpu->part));
    struct nvml_memory memory;
    if (NVML_CALL(nvml, memory, instance, &memory) == NVML_OK) {
        sample_number(sample, "gpu_mem_total", (double)(memory.total >> 20));
        sample_number(sample, "gpu_mem_free", (double)(memory.free >> 20));
    }
    nvml_process_array processes = {0};
    if (nvidia_use_list(nvml, instance, &processes) == NVML_OK)
        sample_boolean(sample, "gpu_mig_busy", processes.count > 0);
    ARRAY_FREE(&processes);
}

void nvidia_mig_look(const struct nvidia_gpu *gpu, struct sample *sample)
{
    look_at_profiles(gpu, sample);
    for (unsigned slot = 0; slot < LAYOUT_MIG_SLOTS; slot++)
        look_at_instance(gpu, slot, sample);
}

struct card {
    struct nvml nvml;
    struct nvml_device *handle;
    struct error *error;
};

static bool succeeds(const struct card *card, const char *doing, enum nvml_status status)
{
    return status == NVML_OK || error_set(card->error, ERROR_FAILED, "cannot %s: %s", doing,
                                          card->nvml.error_string(status));
}

static bool read_compute_profile(const struct card *card, struct nvml_partition *partition,
                                 unsigned kind, struct nvml_compute_profile *profile)
{
    return NVML_CALL(&card->nvml, compute_profile, partition, kind, 0, profile) == NVML_OK;
}

static bool destroy(const struct card *card, struct nvml_partition *partition)
{
    for (unsigned kind = 0; kind < NVML_COMPUTE_PROFILE_KINDS; kind++) {
        struct nvml_compute_profile profile;
        struct nvml_compute *computes[LAYOUT_MIG_SLOTS];
        unsigned count = 0;
        if (read_compute_profile(card, partition, kind, &profile) &&
            profile.most_instances <= COUNT_OF(computes))
            (void)NVML_CALL(&card->nvml, computes, partition, profile.id, computes, &count);
        for (unsigned i = 0; i < count; i++) {
            if (!succeeds(card, "destroy a compute instance",
                          NVML_CALL(&card->nvml, compute_destroy, computes[i])))
                return false;
        }
    }
    return succeeds(card, "destroy an instance",
                    NVML_CALL(&card->nvml, partition_destroy, partition));
}

static bool clear(const struct card *card)
{
    bool ok = true;
    for (unsigned kind = 0; ok && kind < NVML_MIG_PROFILE_KINDS; kind++) {
        struct nvml_mig_profile profile;
        struct nvml_partition *partitions[LAYOUT_MIG_SLOTS];
        unsigned count = 0;
        if (read_profile(&card->nvml, card->handle, kind, &profile) &&
            profile.most_instances <= COUNT_OF(partitions))
            ok = succeeds(
                card, "list its instances",
                NVML_CALL(&card->nvml, partitions, card->handle, profile.id, partitions, &count));
        for (unsigned i = 0; ok && i < count; i++)
            ok = destroy(card, partitions[i]);
    }
    return ok;
}

static bool find_profile(const struct card *card, struct slice name,
                         struct nvml_mig_profile *profile)
{
    for (unsigned kind = 0; kind < NVML_MIG_PROFILE_KINDS; kind++) {
        if (read_profile(&card->nvml, card->handle, kind, profile) &&
            slice_is(name, profile_in(profile->name)))
            return true;
    }
    return error_set(card->error, ERROR_FAILED, "it has no profile %.*s", SLICE_ARGS(name));
}

/* With one compute instance that has all of it. */
static bool create(const struct card *card, struct slice name)
{
    struct nvml_mig_profile profile;
    struct nvml_partition *partition = NULL;
    if (!find_profile(card, name, &profile) ||
        !succeeds(card, "make an instance",
                  NVML_CALL(&card->nvml, partition_create, card->handle, profile.id, &partition)))
        return false;
    struct nvml_compute_profile each, whole = {0};
    for (unsigned kind = 0; kind < NVML_COMPUTE_PROFILE_KINDS; kind++) {
        if (read_compute_profile(card, partition, kind, &each) &&
            each.multiprocessors > whole.multiprocessors)
            whole = each;
    }
    struct nvml_compute *compute;
    if (succeeds(card, "make a compute instance",
                 NVML_CALL(&card->nvml, compute_create, partition, whole.id, &compute)))
        return true;
    (void)NVML_CALL(&card->nvml, partition_destroy, partition);
    return false;
}

static bool is_idle(const struct card *card)
{
    nvml_process_array processes = {0};
    bool is = succeeds(card, "list its processes",
                       nvidia_use_list(&card->nvml, card->handle, &processes)) &&
              (!processes.count || error_set(card->error, ERROR_FAILED, "process %u is using it",
                                             processes.items->pid));
    ARRAY_FREE(&processes);
    return is;
}

static bool repartition(const struct card *card, struct slice profiles)
{
    struct slice rest = profiles, first = slice_cut(&rest, ' ');
    if (!find_profile(card, first, &(struct nvml_mig_profile){0}) || !is_idle(card) ||
        !clear(card) || !create(card, first))
        return false;
    while (rest.size)
        create(card, slice_cut(&rest, ' '));
    for (rest = profiles; rest.size;) {
        struct slice name = slice_cut(&rest, ' ');
        for (int made = 0; made < LAYOUT_MIG_SLOTS && create(card, name);)
            made++;
    }
    return true;
}

bool nvidia_mig_repartition(const char *uuid, struct slice profiles, struct error *error)
{
    struct card card = {.error = error};
    if (!nvml_load(&card.nvml))
        return error_set(error, ERROR_FAILED, "NVML is missing");
    if (!succeeds(&card, "start NVML", card.nvml.init()))
        return false;
    bool ok = succeeds(&card, "find it", NVML_CALL(&card.nvml, handle_of, uuid, &card.handle)) &&
              repartition(&card, profiles);
    card.nvml.shutdown();
    return ok;
}

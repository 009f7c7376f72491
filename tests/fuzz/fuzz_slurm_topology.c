/* Slurm's topology.conf. It must add no host to a stated fleet, and a refusal must name a file. */
#include <assert.h>

#include "../memory_files.h"
#include "fuzz.h"

/* The limit on names takes seconds to reach under the sanitizers, so ranges are kept short. */
static bool may_be_large(struct slice text)
{
    size_t digits = 0, brackets = 0;
    for (size_t i = 0; i < text.size && digits <= 2 && brackets <= 2; i++) {
        char next = text.data[i];
        if (next == '\\' || next == '\0')
            continue;
        digits = next >= '0' && next <= '9' ? digits + (brackets > 0) : 0;
        brackets = next == '=' ? 0 : brackets + (next == '[');
    }
    return digits > 2 || brackets > 2;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    if (may_be_large(text))
        return 0;
    struct error error;
    struct config *config =
        memory_files_config(SLICE("{topology_files: other, hosts: {'n[01-08]': {cpus: 1}}}"), text,
                            CONFIG_SCENARIO, &error);
    assert(config || slice_starts_with(slice_of(error.message), "etc/"));
    assert(!config || ontology_count(config->ontology, ENTITY_HOST) == 8);
    config_destroy(config);
    return 0;
}

/* What `nvidia-smi topo -m` prints. What is read must give each GPU a path to each, and list each
 * thread once. A refusal must name a file. */
#include <assert.h>

#include "../memory_files.h"
#include "fuzz.h"

static void check_links(const struct config *config)
{
    uint32_t count = ontology_count(config->ontology, ENTITY_DEVICE);
    for (uint32_t row = 0; row < count; row++) {
        struct slice rest =
            slice_of(ontology_get(config->ontology, (struct entity){ENTITY_DEVICE, row},
                                  schema_builtin(config->schema, "gpu_links"))
                         .string);
        for (uint32_t column = 0; column < count; column++) {
            struct layout_path path;
            bool is_path = layout_parse_path(slice_cut(&rest, ' '), &path);
            assert(is_path && (path.kind == PATH_SELF) == (row == column));
        }
        assert(!rest.size);
    }
}

static void check_threads(const struct blueprint *blueprint)
{
    uint32_t count = (uint32_t)blueprint->cpus.count;
    layout_cpu_array cpus = {0};
    blueprint_list_cpus(
        blueprint, (struct blueprint_counts){count, (uint32_t)blueprint->nodes.count, 2}, &cpus);
    bool *seen = memory_zeroed(count, sizeof(*seen));
    assert(cpus.count == count);
    ARRAY_EACH (cpu, &cpus) {
        assert(cpu->index < count && !seen[cpu->index]);
        seen[cpu->index] = true;
    }
    free(seen);
    ARRAY_FREE(&cpus);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct config *config =
        memory_files_config(SLICE("hosts: {n: {gpu_topology: other}}"),
                            (struct slice){(const char *)data, size}, CONFIG_SCENARIO, &error);
    assert(config || slice_starts_with(slice_of(error.message), "etc/"));
    if (config) {
        check_links(config);
        check_threads(config->blueprints.items[0]);
    }
    config_destroy(config);
    return 0;
}

/* `Begin Resource` blocks. What is read must be UTF-8, and a refusal must name the file. */
#include <assert.h>

#include "../memory_files.h"
#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct config *config =
        memory_files_config(SLICE("resource_files: other"),
                            (struct slice){(const char *)data, size}, CONFIG_LIVE, &error);
    assert(config || slice_starts_with(slice_of(error.message), "etc/other:"));
    for (resource_id id = 0; config && id < schema_count(config->schema); id++) {
        const struct resource *resource = schema_resource(config->schema, id);
        assert(text_is_utf8(slice_of(resource->name)) &&
               text_is_utf8(slice_of(resource->description)));
    }
    config_destroy(config);
    return 0;
}

/* The YAML reader and the configuration. Every refusal must start with a place in a file. */
#include <assert.h>
#include <ctype.h>

#include "../memory_files.h"
#include "fuzz.h"

/* Ranges of thousands of hosts are valid, and would take all the fuzzer's time. */
static bool may_be_large(const uint8_t *data, size_t size)
{
    size_t digits = 0;
    for (size_t i = 0, run = 0; i < size; i++) {
        digits += data[i] == ']' ? run : 0;
        run = isdigit(data[i]) ? run + 1 : 0;
    }
    return digits > 5;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (may_be_large(data, size))
        return -1;
    struct error error;
    struct config *config = memory_files_config((struct slice){(const char *)data, size},
                                                SLICE("secret"), CONFIG_SCENARIO, &error);
    assert(config ||
           (slice_starts_with(slice_of(error.message), "etc/") && error.code == ERROR_INVALID));
    config_destroy(config);
    return 0;
}

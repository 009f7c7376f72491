/* Whatever compiles must run, and its answers must agree with one another. */
#include <assert.h>

#include "../memory_files.h"
#include "fuzz.h"

static const struct ontology *fleet(void)
{
    static struct config *config;
    struct error error;
    if (!config) {
        config = memory_files_config(
            SLICE("resources: {µ: {type: numeric, unit: GiB, higher: load, consumable: true}}\n"
                  "hosts:\n"
                  "  a: {cpus: 8, mem: 1GiB, gpus: 2, values: {type: X, spot: true, ut: 0, µ: 3}}\n"
                  "  b-1: {values: {rack: r1, model: M, ut: 0.5}}\n"),
            SLICE(""), CONFIG_SCENARIO, &error);
    }
    assert(config);
    return config->ontology;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    size_t offset;
    struct error error;
    struct resreq *resreq = resreq_compile(text, fleet(), &offset, &error);
    if (!resreq) {
        assert(offset <= size && error.message[0] && !strchr(error.message, '\n'));
        resreq_show_fault(text, offset, &error);
        return 0;
    }
    size_t count;
    uint32_t *rows = resreq_query(resreq, fleet(), ENTITY_HOST, &count);
    for (size_t i = 0; i < count; i++) {
        struct resreq_subject best = {fleet(), {ENTITY_HOST, rows[0]}};
        struct resreq_subject subject = {fleet(), {ENTITY_HOST, rows[i]}};
        assert(resreq_could_select(resreq, &subject));
        assert(resreq_compare(resreq, &best, &subject) <= 0);
    }
    free(rows);
    resreq_destroy(resreq);
    return 0;
}

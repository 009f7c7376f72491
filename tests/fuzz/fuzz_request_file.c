/* Request files. Whatever is accepted must come back the same from its stored form, and each of its
 * values from the text that is shown for it. */
#include "fuzz.h"

#include <assert.h>

#include "base/text.h"
#include "config/request_file.h"

static void check_shown(const struct spec_field *field, const char *value, void *unused)
{
    (void)unused;
    /* A list's items may hold the commas that text puts between them. */
    if (field->type == SPEC_ANY_OF || field->type == SPEC_ALL_OF || field->type == SPEC_CONSTRAINTS)
        return;
    struct request request;
    struct buffer again = {0};
    request_init(&request);
    assert(spec_set(&request, field, slice_of(value), &(struct error){0}));
    spec_format(&request, field, &again);
    assert(field->type == SPEC_FLAG || slice_is(buffer_slice(&again), value));
    buffer_free(&again);
    request_free(&request);
}

static void check_stored(struct request *request)
{
    struct error error;
    if (!request->command.count)
        ARRAY_PUSH(&request->command, text_copy("true"));
    if (!request_complete(request, &error))
        return;
    struct request restored;
    struct buffer stored = {0}, again = {0};
    request_init(&restored);
    request_encode(request, &stored);
    assert(request_decode(&restored, buffer_slice(&stored), &error));
    request_encode(&restored, &again);
    assert(slice_equal(buffer_slice(&stored), buffer_slice(&again)));
    buffer_free(&stored);
    buffer_free(&again);
    request_free(&restored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct request_file file;
    struct error error;
    if (request_file_read(&file, "/f", (struct slice){(const char *)data, size}, &error)) {
        struct config *site = config_read(NULL, CONFIG_SCENARIO, NULL, &error);
        ARRAY_EACH (document, &file.documents) {
            spec_each_stated(&document->request, check_shown, NULL);
            if (request_file_check(&file, document, &error) &&
                request_file_resolve(&file, document, site, false, &error))
                check_stored(&document->request);
        }
        config_destroy(site);
    }
    request_file_free(&file);
    return 0;
}

/* What is done to XML before hwloc sees it. No declaration or comment may get through. */
#include <assert.h>

#include "fuzz.h"
#include "sense/machine_xml.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer plain = {0};
    if (machine_xml_simplify((struct slice){(const char *)data, size}, &plain,
                             &(struct error){0})) {
        const char *text = buffer_text(&plain);
        assert(strlen(text) == plain.size && slice_starts_with(slice_of(text), "<topology"));
        assert(!strstr(text, "<!") && !strstr(text, "<?"));
    }
    buffer_free(&plain);
    return 0;
}

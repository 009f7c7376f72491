/* What the gateway reads in bodies: forms, prompts, edits, and the usage in a reply. */
#include "fuzz.h"

#include <assert.h>

#include "route/prompt.h"
#include "wire/json_edit.h"
#include "wire/usage.h"

static void try_request(struct slice bytes, struct slice content_type)
{
    struct route_body body;
    struct route_prompt prompt;
    struct error error;
    if (!route_body_read(bytes, content_type, &body, &error))
        return;
    assert(body.model.data >= bytes.data &&
           body.model.data + body.model.size <= bytes.data + bytes.size);
    route_prompt_hash(&prompt, &body, body.model);
    assert(route_prompt_bytes(&prompt, prompt.count) <= prompt.size);
    if (body.is_form)
        return;
    struct buffer edited = {0};
    json_edit(&edited, bytes, &(struct json_change){"model", SLICE("\"new\"")}, 1);
    assert(route_body_read(buffer_slice(&edited), content_type, &body, &error));
    assert(slice_is(body.model, "\"new\""));
    buffer_free(&edited);
}

/* The counts must not depend on where the reply is split. */
static void try_reply(struct slice reply, size_t split)
{
    struct usage whole = {0}, parts = {0};
    usage_read(&whole, reply);
    usage_read(&parts, (struct slice){reply.data, split});
    usage_read(&parts, slice_skip(reply, split));
    assert(whole.input_tokens == parts.input_tokens && whole.output_tokens == parts.output_tokens);
    usage_free(&whole);
    usage_free(&parts);
    assert(usage_event_size(reply) <= reply.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice rest = {(const char *)data, size};
    struct slice first_line = slice_cut(&rest, '\n');
    try_request(rest, first_line);
    try_reply(rest, first_line.size < rest.size ? first_line.size : 0);
    return 0;
}

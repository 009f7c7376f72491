/* A batch that is accepted must read to its end, and leave the index of blocks sound. The input is
 * also tried as a list of token ids. */
#include "fuzz.h"

#include <assert.h>

#include "route/exact.h"

static void check_counts(struct kv_event event)
{
    for (uint64_t hash; kv_event_take_hash(&event.hashes, &hash);)
        event.hash_count--;
    for (uint32_t token; kv_event_take_token(&event.tokens, &token);)
        event.token_count--;
    assert(event.hash_count == 0 && event.token_count == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size}, events;
    struct exact_prompt prompt;
    struct error error;
    if (exact_prompt_read(&prompt, input, SLICE("")))
        assert(prompt.token_count <= size / 2);
    exact_prompt_free(&prompt);
    if (!kv_events_open(input, &events, &error))
        return 0;

    struct exact *exact = exact_create(16);
    assert(exact_prompt_read(&prompt, SLICE("[1,2,3,4,5]"), SLICE("")));
    for (struct kv_event event; kv_events_next(&events, &event);) {
        check_counts(event);
        exact_apply(exact, &event);
        assert(exact_held_tokens(exact, &prompt, event.adapter) <= prompt.token_count);
    }
    assert(events.size == 0);
    exact_destroy(exact);
    exact_prompt_free(&prompt);
    return 0;
}

#include "route/tokenize.h"

#include "base/memory.h"
#include "wire/json_edit.h"
#include "wire/json_scan.h"
#include "wire/json_text.h"

/* The members that shape a prompt. Those that the call does not take would make its answer wrong.
 */
static const struct {
    const char *key;
    bool is_taken;
} shapers[] = {
    {"prompt", true},
    {"messages", true},
    {"tools", true},
    {"add_generation_prompt", true},
    {"continue_final_message", true},
    {"add_special_tokens", true},
    {"chat_template", true},
    {"chat_template_kwargs", true},
    {"documents", false},
    {"reasoning_effort", false},
    {"truncate_prompt_tokens", false},
    {"prompt_embeds", false},
};

/* Blocks with media are not known by their tokens alone, and the engine would fetch each twice.
 * Inside a text a quote has a backslash before it, so these are ends of keys or of whole values. */
static bool has_media(struct slice talk)
{
    static const char *const signs[] = {"_url\"", "_audio\"", "_embeds\""};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (memmem(talk.data, talk.size, signs[i], strlen(signs[i])))
            return true;
    }
    return false;
}

bool route_tokenize_ask(struct buffer *out, struct slice bytes, const struct route_body *body,
                        struct slice model)
{
    struct slice talk = body->parts[ROUTE_PART_TALK];
    if (!talk.size || has_media(talk))
        return false;
    struct json_change members[COUNT_OF(shapers) + 1] = {[COUNT_OF(shapers)] = {"model", model}};
    struct json_scan scan;
    json_scan_open(&scan, bytes, json_kernel_best());
    for (struct json_member member; json_scan_next(&scan, &member);) {
        if (json_text_is(member.key, "prompt") && member.value.data[0] == '[')
            return false;
        for (size_t i = 0; i < COUNT_OF(shapers); i++) {
            if (!json_text_is(member.key, shapers[i].key) || slice_is(member.value, "null"))
                continue;
            if (!shapers[i].is_taken)
                return false;
            members[i] = (struct json_change){shapers[i].key, member.value};
        }
    }
    json_edit(out, (struct slice){0}, members, COUNT_OF(members));
    return true;
}

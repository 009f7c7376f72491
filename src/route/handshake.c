#include "route/handshake.h"

#include <ctype.h>
#include <inttypes.h>

#include "wire/json_scan.h"
#include "wire/json_text.h"

void handshake_terms_free(struct handshake_terms *terms)
{
    for (size_t i = 0; i < terms->count; i++)
        buffer_free(&terms->values[i]);
    terms->count = 0;
}

/* Precondition: the value is in the next of `values`. */
static void add_term(struct handshake_terms *terms, const char *key)
{
    size_t next = terms->count++;
    terms->changes[next] = (struct json_change){key, buffer_slice(&terms->values[next])};
}

static bool is_batch(struct slice prompt)
{
    struct json_scan scan;
    struct json_member first, second;
    return json_scan_open(&scan, prompt, json_kernel_best()) == '[' &&
           json_scan_next(&scan, &first) && !isdigit((unsigned char)first.value.data[0]) &&
           json_scan_next(&scan, &second);
}

/* A reply names the blocks of one sequence only, and blocks carry no log probabilities. */
static bool forbids_split(const struct json_member *member)
{
    static const struct {
        const char *key;
        const char *harmless;
    } rules[] = {
        {"prompt_embeds", "null"}, /* each is a prompt of its own */
        {"n", "1"},
        {"use_beam_search", "false"},
        {"echo", "false"},
        {"prompt_logprobs", "null"},
        {"kv_transfer_params", "null"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (json_text_is(member->key, rules[i].key))
            return !slice_is(member->value, rules[i].harmless) && !slice_is(member->value, "null");
    }
    return json_text_is(member->key, "prompt") && is_batch(member->value);
}

bool handshake_vllm_suits(struct slice body)
{
    struct json_scan scan;
    json_scan_open(&scan, body, json_kernel_best());
    for (struct json_member member; json_scan_next(&scan, &member);) {
        if (forbids_split(&member))
            return false;
    }
    return true;
}

void handshake_vllm_ask(struct buffer *out, struct slice body, struct slice model, bool is_chat)
{
    const struct json_change changes[] = {
        {"model", model},
        {"stream", SLICE("false")},
        {"stream_options"},
        {"min_tokens"},
        {"max_tokens", SLICE("1")},
        {"max_completion_tokens", is_chat ? SLICE("1") : SLICE("")},
        {"kv_transfer_params",
         SLICE("{\"do_remote_decode\":true,\"do_remote_prefill\":false,\"remote_engine_id\":null,"
               "\"remote_block_ids\":null,\"remote_host\":null,\"remote_port\":null}")},
    };
    json_edit(out, body, changes, COUNT_OF(changes));
}

bool handshake_vllm_agree(struct handshake_terms *terms, struct slice reply)
{
    struct slice parameters = json_edit_find(reply, "kv_transfer_params");
    if (!slice_starts_with(parameters, "{"))
        return false;
    buffer_append_slice(&terms->values[0], parameters);
    add_term(terms, "kv_transfer_params");
    return true;
}

void handshake_sglang_agree(struct handshake_terms *terms, const char *host, uint16_t port,
                            uint64_t chance)
{
    struct buffer address = {0};
    buffer_printf(&address, strchr(host, ':') ? "[%s]" : "%s", host);
    json_text_append(&terms->values[0], buffer_slice(&address));
    buffer_free(&address);
    add_term(terms, "bootstrap_host");
    buffer_printf(&terms->values[1], "%u", port);
    add_term(terms, "bootstrap_port");
    /* A batch takes the rooms that follow, and all must fit a signed 64 bits. */
    buffer_printf(&terms->values[2], "%" PRIu64, chance >> 2);
    add_term(terms, "bootstrap_room");
}

void handshake_sglang_ask(struct buffer *out, struct slice body, struct slice model,
                          const struct handshake_terms *terms)
{
    struct json_change changes[1 + HANDSHAKE_MOST_TERMS] = {{"model", model}};
    memcpy(changes + 1, terms->changes, sizeof(terms->changes));
    json_edit(out, body, changes, 1 + terms->count);
}

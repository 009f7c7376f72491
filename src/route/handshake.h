/* The bodies by which two engines share a request: one computes the prompt's KV cache, and the
 * other fetches it and generates. docs/prefill-decode.md names the sources of each field.
 *
 * Every `body` here is a valid JSON object. */
#pragma once

#include <stdint.h>

#include "route/settings.h"
#include "wire/json_edit.h"

enum {
    HANDSHAKE_MOST_TERMS = 3
};

/* The members that are added to the decode instance's body. Zeroed, there are none. */
struct handshake_terms {
    size_t count;
    struct json_change changes[HANDSHAKE_MOST_TERMS];
    struct buffer values[HANDSHAKE_MOST_TERMS];
};

void handshake_terms_free(struct handshake_terms *terms);

/* Whether a completion would be answered the same if it were split in vLLM's way. */
bool handshake_vllm_suits(struct slice body);

/* Appends the prefill instance's body. `model` is a JSON string. */
void handshake_vllm_ask(struct buffer *out, struct slice body, struct slice model, bool is_chat);

/* Takes the terms from that instance's reply, which may be anything. False if it has none. */
bool handshake_vllm_agree(struct handshake_terms *terms, struct slice reply);

/* Sets the terms, which both of SGLang's legs are sent. `chance` is any 64 random bits. */
void handshake_sglang_agree(struct handshake_terms *terms, const char *host, uint16_t port,
                            uint64_t chance);
void handshake_sglang_ask(struct buffer *out, struct slice body, struct slice model,
                          const struct handshake_terms *terms);

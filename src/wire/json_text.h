/* JSON strings, to and from text. A `literal` is a string with its quotes that json_scan passed. */
#pragma once

#include "base/buffer.h"

/* The text of a literal: a part of it if it has no escapes, and otherwise the new contents of
 * `space`. A lone surrogate becomes U+FFFD. */
struct slice json_text_decode(struct slice literal, struct buffer *space);

/* Whether a literal spells this ASCII word, with or without escapes. */
bool json_text_is(struct slice literal, const char *word);

/* Appends `text` as a literal. Bytes that are not UTF-8 become U+FFFD. */
void json_text_append(struct buffer *out, struct slice text);

/* What a HostFactory provider's scripts print. They mix it with their logs, write numbers as
 * strings and one item for a list, and spell keys in two ways, so all that is taken. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

/* The last JSON object that begins a line and has that key, or else the last at all; or NULL. The
 * caller releases it. */
json_t *reply_find(struct slice output, const char *key);

/* By the key in camelCase, or in snake_case. Anything may be NULL, and a null is absent. */
json_t *reply_get(json_t *object, const char *key);

/* A string that is not empty, and is fit to store and show; or NULL. */
const char *reply_text(json_t *object, const char *key);
bool reply_is(json_t *object, const char *key, const char *word);

/* Of a number, a string that spells one, or an attribute such as ["Numeric", "4"]; else NAN. */
double reply_number(json_t *value);

/* The items of a list, or an object as the only one; then NULL. */
json_t *reply_item(json_t *list, size_t index);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define REPLY_EACH(item, object, key)                                                              \
    for (size_t item##_at = 0; reply_item(reply_get(object, key), item##_at); item##_at++)         \
        for (json_t *item = reply_item(reply_get(object, key), item##_at); item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Appends the reply's message, or else the output's last line, cut short and printable. */
void reply_quote(json_t *reply, struct slice output, struct buffer *out);

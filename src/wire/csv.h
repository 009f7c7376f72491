/* Writing CSV, by RFC 4180. */
#pragma once

#include "base/buffer.h"

#define CSV_LINE_END "\r\n"

/* Appends one field of text, quoted if it must be. Text that a spreadsheet would take for a formula
 * gets an apostrophe before it, as does text that already begins with one, so that this can be
 * undone. Control characters become \xNN. */
void csv_append_text(struct buffer *out, struct slice text);

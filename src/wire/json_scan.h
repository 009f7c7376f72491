/* Checks JSON (RFC 8259: grammar, escapes and UTF-8) while it walks the members of the outermost
 * object or array. It builds no tree and allocates nothing: members are slices of the text. To go
 * deeper, open another scan on a member's value.
 *
 *     json_scan_open(&scan, text, json_kernel_best());
 *     while (json_scan_next(&scan, &member))
 *         ...
 *     if (scan.fault)
 *         ...
 *
 * As the RFC allows, a leading byte order mark, a lone surrogate escape and a number of any size
 * are all accepted. */
#pragma once

#include "wire/json_kernel.h"

enum {
    JSON_SCAN_MAX_DEPTH = 256,
};

struct json_scan {
    const char *fault; /* a static sentence, or NULL */
    const char *at;    /* after a fault, the byte to blame */
    const char *end;
    const struct json_kernel *kernel;
    char closer; /* '}' or ']' while the outermost value is open, else 0 */
    bool started;
};

/* Both are as written, strings with their quotes, so a value's first byte tells its type. */
struct json_member {
    struct slice key; /* empty in an array */
    struct slice value;
};

/* Returns the first byte of the outermost value, such as '{', or 0 after a fault. */
char json_scan_open(struct json_scan *scan, struct slice text, const struct json_kernel *kernel);

/* False at a fault or at the end. Only then is the whole text known to be valid or not. */
bool json_scan_next(struct json_scan *scan, struct json_member *member);

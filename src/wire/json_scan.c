#include "wire/json_scan.h"

#include "base/text.h"

static bool fail(struct json_scan *scan, const char *fault)
{
    scan->fault = scan->at == scan->end ? "it ends too early" : fault;
    scan->closer = 0;
    return false;
}

/* NUL at the end, which like a real NUL is valid nowhere. */
static char peek(const struct json_scan *scan)
{
    return (char)(scan->at < scan->end ? *scan->at : 0);
}

static bool take(struct json_scan *scan, char byte)
{
    if (peek(scan) != byte)
        return false;
    scan->at++;
    return true;
}

static char skip_space(struct json_scan *scan)
{
    char byte;
    while ((byte = peek(scan)) == ' ' || byte == '\n' || byte == '\r' || byte == '\t')
        scan->at++;
    return byte;
}

/* After the backslash. */
static bool skip_escape(struct json_scan *scan)
{
    switch (peek(scan)) {
    case '"':
    case '\\':
    case '/':
    case 'b':
    case 'f':
    case 'n':
    case 'r':
    case 't':
        scan->at++;
        return true;
    case 'u':
        for (const char *start = scan->at++; scan->at - start <= 4; scan->at++) {
            if (text_hex_digit(peek(scan)) < 0)
                return fail(scan, "\\u needs four hexadecimal digits");
        }
        return true;
    default:
        return fail(scan, "unknown escape; write a backslash as \\\\");
    }
}

static bool skip_string(struct json_scan *scan)
{
    scan->at++;
    for (;;) {
        scan->at += scan->kernel->plain_size(scan->at, (size_t)(scan->end - scan->at));
        if (take(scan, '"'))
            return true;
        if (peek(scan) != '\\')
            return fail(scan, "a string holds a control character; escape it, as in \\n");
        /* Escapes come in runs when a client writes all that is not ASCII as \u. */
        while (take(scan, '\\')) {
            if (!skip_escape(scan))
                return false;
        }
    }
}

static bool skip_digits(struct json_scan *scan)
{
    const char *start = scan->at;
    while (peek(scan) >= '0' && peek(scan) <= '9')
        scan->at++;
    return scan->at > start || fail(scan, "a number lacks a digit");
}

static bool skip_number(struct json_scan *scan)
{
    take(scan, '-');
    if (!take(scan, '0') && !skip_digits(scan))
        return false;
    if (take(scan, '.') && !skip_digits(scan))
        return false;
    if (!take(scan, 'e') && !take(scan, 'E'))
        return true;
    if (!take(scan, '+'))
        take(scan, '-');
    return skip_digits(scan);
}

static bool take_word(struct json_scan *scan, const char *word)
{
    if (!slice_starts_with((struct slice){scan->at, (size_t)(scan->end - scan->at)}, word))
        return false;
    scan->at += strlen(word);
    return true;
}

static bool skip_value(struct json_scan *scan, unsigned depth);

/* Takes the next member of a container `depth` deep, or else its closer or a fault. */
static bool take_member(struct json_scan *scan, char closer, bool first, unsigned depth,
                        struct json_member *member)
{
    skip_space(scan);
    if (take(scan, closer))
        return false;
    if (!first && !take(scan, ','))
        return fail(scan, closer == '}' ? "expected , or }" : "expected , or ]");
    char next = skip_space(scan);
    member->key = (struct slice){scan->at, 0};
    if (closer == '}') {
        if (next != '"')
            return fail(scan, "expected a key in double quotes");
        if (!skip_string(scan))
            return false;
        member->key.size = (size_t)(scan->at - member->key.data);
        skip_space(scan);
        if (!take(scan, ':'))
            return fail(scan, "expected : after the key");
        skip_space(scan);
    }
    member->value.data = scan->at;
    if (!skip_value(scan, depth))
        return false;
    member->value.size = (size_t)(scan->at - member->value.data);
    return true;
}

static char take_opener(struct json_scan *scan)
{
    return (char)(take(scan, '{') ? '}' : take(scan, '[') ? ']' : 0);
}

/* `depth` counts the containers around the value. */
static bool skip_value(struct json_scan *scan, unsigned depth)
{
    char first = peek(scan);
    if (first == '"')
        return skip_string(scan);
    if (first == '-' || (first >= '0' && first <= '9'))
        return skip_number(scan);
    if (first != '{' && first != '[') {
        return take_word(scan, "true") || take_word(scan, "false") || take_word(scan, "null") ||
               fail(scan, "expected a value");
    }
    if (depth == JSON_SCAN_MAX_DEPTH)
        return fail(scan, "it nests deeper than the limit of 256");
    char closer = take_opener(scan);
    struct json_member member;
    for (bool is_first = true; take_member(scan, closer, is_first, depth + 1, &member);)
        is_first = false;
    return !scan->fault;
}

static void finish(struct json_scan *scan)
{
    scan->closer = 0;
    if (scan->fault)
        return;
    skip_space(scan);
    if (scan->at != scan->end)
        fail(scan, "something follows the value");
}

char json_scan_open(struct json_scan *scan, struct slice text, const struct json_kernel *kernel)
{
    if (!text.size)
        text = SLICE("");
    *scan = (struct json_scan){.at = text.data, .end = text.data + text.size, .kernel = kernel};
    size_t valid = kernel->utf8_size(text.data, text.size);
    if (valid < text.size) {
        scan->at += valid;
        fail(scan, "it is not UTF-8");
        return 0;
    }
    take_word(scan, "\xEF\xBB\xBF");
    char first = skip_space(scan);
    scan->closer = take_opener(scan);
    if (!scan->closer && skip_value(scan, 0))
        finish(scan);
    return (char)(scan->fault ? 0 : first);
}

bool json_scan_next(struct json_scan *scan, struct json_member *member)
{
    if (!scan->closer)
        return false;
    bool first = !scan->started;
    scan->started = true;
    if (take_member(scan, scan->closer, first, 1, member))
        return true;
    finish(scan);
    return false;
}

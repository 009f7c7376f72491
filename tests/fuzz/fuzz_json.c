/* The JSON scanner, with each kernel, against jansson. */
#include <assert.h>
#include <jansson.h>

#include "base/text.h"
#include "fuzz.h"
#include "wire/json_scan.h"
#include "wire/json_text.h"

static json_t *load(struct slice text, json_error_t *error)
{
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    return json_loadb(text.data, text.size, flags | JSON_REJECT_DUPLICATES, error);
}

/* What the RFC allows, but jansson cannot hold. */
static bool is_beyond_jansson(const json_error_t *error)
{
    enum json_error_code code = json_error_code(error);
    return code == json_error_numeric_overflow || code == json_error_null_byte_in_key ||
           code == json_error_duplicate_key || strstr(error->text, "invalid Unicode '");
}

static size_t depth_of(json_t *value)
{
    size_t deepest = 0;
    size_t index;
    const char *key;
    json_t *child;
    json_array_foreach (value, index, child) {
        size_t depth = depth_of(child);
        deepest = depth > deepest ? depth : deepest;
    }
    json_object_foreach (value, key, child) {
        size_t depth = depth_of(child);
        deepest = depth > deepest ? depth : deepest;
    }
    return deepest + (json_is_array(value) || json_is_object(value));
}

static void check_member(const struct json_member *member, json_t *tree, size_t index)
{
    struct buffer space = {0};
    json_t *theirs = json_array_get(tree, index);
    if (member->key.size) {
        char *key = slice_copy(json_text_decode(member->key, &space));
        theirs = json_object_get(tree, key);
        assert(json_text_is(member->key, "model") == (strcmp(key, "model") == 0));
        free(key);
    }
    json_t *ours = load(member->value, NULL);
    assert(json_equal(ours, theirs));
    json_decref(ours);
    if (json_is_string(theirs)) {
        struct slice text = {json_string_value(theirs), json_string_length(theirs)};
        struct slice decoded = json_text_decode(member->value, &space);
        assert(slice_equal(decoded, text));
    }
    buffer_free(&space);
}

/* With a tree, its members must be the scan's. */
static struct json_scan scan_all(struct slice text, const struct json_kernel *kernel, json_t *tree)
{
    struct json_scan scan;
    struct json_member member;
    size_t count = 0;
    json_scan_open(&scan, text, kernel);
    for (; json_scan_next(&scan, &member); count++) {
        if (tree)
            check_member(&member, tree, count);
    }
    assert(!tree || scan.fault || count == json_array_size(tree) + json_object_size(tree));
    return scan;
}

static void check_quoting(struct slice text)
{
    struct buffer literal = {0};
    json_text_append(&literal, text);
    json_t *string = load(buffer_slice(&literal), NULL);
    assert(json_is_string(string));
    struct slice back = {json_string_value(string), json_string_length(string)};
    assert(slice_equal(back, text) == text_is_utf8(text));
    json_decref(string);
    buffer_free(&literal);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {(const char *)data, size};
    json_error_t error;
    json_t *tree = load(slice_skip(text, slice_starts_with(text, "\xEF\xBB\xBF") ? 3 : 0), &error);
    /* jansson overlooks a NUL that follows a number or a word. */
    bool has_nul = size && memchr(data, 0, size);
    size_t count;
    const struct json_kernel *kernels = json_kernels(&count);
    struct json_scan scalar = scan_all(text, &kernels[0], has_nul ? NULL : tree);
    for (size_t i = 1; i < count; i++) {
        struct json_scan vector = scan_all(text, &kernels[i], NULL);
        assert(vector.fault == scalar.fault && vector.at == scalar.at);
    }
    if (tree)
        assert((scalar.fault != NULL) == (has_nul || depth_of(tree) > JSON_SCAN_MAX_DEPTH));
    else
        assert(scalar.fault || is_beyond_jansson(&error));
    json_decref(tree);
    check_quoting(text);
    return 0;
}

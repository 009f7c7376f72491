#include "wire/json_edit.h"

#include "wire/json_scan.h"
#include "wire/json_text.h"

static bool is_changed(struct slice key, const struct json_change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (json_text_is(key, changes[i].key))
            return true;
    }
    return false;
}

void json_edit(struct buffer *out, struct slice object, const struct json_change *changes,
               size_t count)
{
    struct json_scan scan;
    struct json_member member;
    const char *separator = "";
    buffer_append_text(out, "{");
    bool has_members = object.size && json_scan_open(&scan, object, json_kernel_best()) == '{';
    while (has_members && json_scan_next(&scan, &member)) {
        if (is_changed(member.key, changes, count))
            continue;
        buffer_append_text(out, separator);
        buffer_append(out, member.key.data,
                      (size_t)(member.value.data + member.value.size - member.key.data));
        separator = ",";
    }
    for (size_t i = 0; i < count; i++) {
        if (!changes[i].value.size)
            continue;
        buffer_printf(out, "%s\"%s\":", separator, changes[i].key);
        buffer_append_slice(out, changes[i].value);
        separator = ",";
    }
    buffer_append_text(out, "}");
}

struct slice json_edit_find(struct slice object, const char *key)
{
    struct json_scan scan;
    struct slice value = {0};
    if (!object.size || json_scan_open(&scan, object, json_kernel_best()) != '{')
        return value;
    for (struct json_member member; json_scan_next(&scan, &member);) {
        if (json_text_is(member.key, key))
            value = member.value;
    }
    return scan.fault ? (struct slice){0} : value;
}

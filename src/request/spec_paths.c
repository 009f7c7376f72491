#include "request/spec_paths.h"

#include <ctype.h>

#include "base/suggest.h"
#include "base/text.h"
#include "request/spec_tree.h"

static bool lies_in(const struct spec_field *field, struct slice path)
{
    return field->path && (!path.size || (strncmp(field->path, path.data, path.size) == 0 &&
                                          field->path[path.size] == '.'));
}

bool spec_next_child(struct spec_branch parent, struct spec_branch *child)
{
    const struct spec_field *field = parent.field ? parent.field : spec_fields;
    if (child->field) {
        for (field = child->field + 1; lies_in(field, child->path);)
            field++;
    }
    if (!lies_in(field, parent.path))
        return false;
    size_t start = parent.path.size ? parent.path.size + 1 : 0;
    size_t size = strcspn(field->path + start, ".");
    *child = (struct spec_branch){field, {field->path, start + size}, {field->path + start, size}};
    return true;
}

/* In any letter case, and with '-' for '_'. */
static bool is_tail(struct slice path, struct slice tail)
{
    if (tail.size > path.size ||
        (tail.size < path.size && path.data[path.size - tail.size - 1] != '.'))
        return false;
    path = slice_skip(path, path.size - tail.size);
    for (size_t i = 0; i < tail.size; i++) {
        if (path.data[i] != (tail.data[i] == '-' ? '_' : tolower((unsigned char)tail.data[i])))
            return false;
    }
    return true;
}

/* Lists the branches that end so; or the fields directly in them. Returns how many. */
static size_t list_ending(struct spec_branch parent, struct slice tail, bool inside,
                          struct buffer *out)
{
    size_t count = 0;
    SPEC_EACH_CHILD (child, parent) {
        if (is_tail(inside ? parent.path : child.path, tail)) {
            buffer_printf(out, "%s%.*s", out->size ? ", " : "", SLICE_ARGS(child.path));
            count++;
        }
        if (!spec_branch_is_field(child))
            count += list_ending(child, tail, inside, out);
    }
    return count;
}

bool spec_append_home(struct slice key, struct error *error)
{
    struct buffer homes = {0};
    size_t count = list_ending((struct spec_branch){0}, key, false, &homes);
    if (count)
        error_append(error, "; nest and indent it as %s%s", count > 1 ? "one of " : "",
                     buffer_text(&homes));
    buffer_free(&homes);
    return count > 0;
}

static void refuse_unknown(struct slice tail, struct error *error)
{
    struct buffer inside = {0};
    struct suggestion suggestion = {tail};
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        for (const char *at = field->path; at; at = strchr(at, '.'))
            suggest_offer(&suggestion, *at == '.' ? ++at : at);
    }
    error_invalid(error, "no field is called '%s'", TEXT_SHOWN(tail));
    if (tail.size && list_ending((struct spec_branch){0}, tail, true, &inside))
        error_append(error, "; that is a section, which holds %s", buffer_text(&inside));
    else if (!suggest_append(&suggestion, error))
        error_append(error, "; `tutti fields` lists them");
    buffer_free(&inside);
}

const struct spec_field *spec_field_find(struct slice tail, struct error *error)
{
    tail = slice_trim(tail);
    if (slice_starts_with(tail, "spec."))
        tail = slice_skip(tail, strlen("spec."));
    const struct spec_field *found = NULL;
    size_t count = 0;
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        if (!is_tail(slice_of(field->path), tail))
            continue;
        if (++count == 1)
            found = field;
        else if (count == 2)
            error_invalid(error, "'%s' could be several fields; write more of one of %s",
                          TEXT_SHOWN(tail), found->path);
        if (count > 1)
            error_append(error, ", %s", field->path);
    }
    if (!count)
        refuse_unknown(tail, error);
    return count == 1 ? found : NULL;
}

const char *spec_field_tail(const struct spec_field *field)
{
    for (const char *at = strrchr(field->path, '.'); --at > field->path;) {
        if (at[-1] == '.' && spec_field_find(slice_of(at), &(struct error){0}))
            return at;
    }
    return field->path;
}

#include "config/graft.h"

#include <ctype.h>

#include "base/text.h"
#include "wire/yaml.h"

static bool is_of_tree(struct slice key)
{
    return slice_is(key, "consumers") || slice_is(key, "plans") || slice_is(key, "fairshare");
}

static bool may_be_plain(const struct yaml_node *node)
{
    bool may = !node->quoted && node->count && !slice_is(yaml_slice(node), "-");
    for (size_t i = 0; may && i < node->count; i++)
        may =
            isalnum((unsigned char)node->text[i]) || strchr(i ? "/._+-%" : "/._+-", node->text[i]);
    return may;
}

/* YAML has line breaks beyond ASCII, so all else is escaped. */
static void write_text(const struct yaml_node *node, struct buffer *out)
{
    struct slice rest = yaml_slice(node);
    if (may_be_plain(node)) {
        buffer_append_slice(out, rest);
        return;
    }
    buffer_append_text(out, "\"");
    for (size_t size; (size = text_character_size(rest)); rest = slice_skip(rest, size)) {
        unsigned code = (unsigned char)rest.data[0] & (size == 1 ? 0x7FU : 0x7FU >> size);
        for (size_t i = 1; i < size; i++)
            code = code << 6 | ((unsigned char)rest.data[i] & 0x3FU);
        if (code < ' ' || code > '~')
            buffer_printf(out, "\\U%08X", code);
        else
            buffer_printf(out, "%s%c", code == '"' || code == '\\' ? "\\" : "", (char)code);
    }
    buffer_append_text(out, "\"");
}

static void write_node(const struct yaml_node *node, struct buffer *out)
{
    if (node->kind == YAML_EMPTY) {
        buffer_append_text(out, "null");
        return;
    }
    if (node->kind == YAML_TEXT) {
        write_text(node, out);
        return;
    }
    bool is_map = node->kind == YAML_MAP;
    buffer_append_text(out, is_map ? "{" : "[");
    for (size_t i = 0; i < node->count; i++) {
        buffer_append_text(out, i ? ", " : "");
        if (is_map) {
            write_text(node->pairs[i].key, out);
            buffer_append_text(out, ": ");
        }
        write_node(is_map ? node->pairs[i].value : node->items[i], out);
    }
    buffer_append_text(out, is_map ? "}" : "]");
}

/* A line for each of its keys, for people who read the revision. */
static void write_section(const struct yaml_pair *section, struct buffer *out)
{
    write_text(section->key, out);
    buffer_append_text(out, ":");
    if (section->value->kind != YAML_MAP || !section->value->count) {
        buffer_append_text(out, " ");
        write_node(section->value, out);
    }
    YAML_EACH (pair, section->value) {
        buffer_append_text(out, "\n  ");
        write_text(pair->key, out);
        buffer_append_text(out, ": ");
        write_node(pair->value, out);
    }
    buffer_append_text(out, "\n");
}

static bool write_sections(struct slice text, bool of_tree, struct buffer *out, struct error *error)
{
    struct yaml_tree *tree = yaml_tree_read("the configuration", text, error);
    if (!tree)
        return false;
    size_t count;
    const struct yaml_node *const *documents = yaml_tree_documents(tree, &count);
    if (count) {
        YAML_EACH (section, documents[0]) {
            if (is_of_tree(yaml_slice(section->key)) == of_tree)
                write_section(section, out);
        }
    }
    yaml_tree_destroy(tree);
    return true;
}

bool graft_cut(struct slice text, struct buffer *tree, struct error *error)
{
    return write_sections(text, true, tree, error);
}

bool graft_join(struct slice text, struct slice tree, struct buffer *out, struct error *error)
{
    return write_sections(text, false, out, error) && write_sections(tree, true, out, error);
}

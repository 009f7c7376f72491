/* Builds the tree from libyaml's events, by recursive descent.
 *
 * libyaml's work for a token grows with the depth of open brackets and with the number of %TAG
 * directives. It scans at most 1024 characters past the event that it returns, so refusing depth
 * here bounds the first; directives are refused before it starts.
 *
 * An alias shares its anchor's nodes, but readers walk them again, so it is charged their full
 * extent: nodes, bytes and depth. */
#include "wire/yaml.h"

#include <yaml.h>

#include "base/arena.h"
#include "base/array.h"
#include "base/map.h"
#include "base/text.h"
#include "wire/charset.h"
#include "wire/yaml_json.h"

struct yaml_tree {
    struct arena arena;
    ARRAY(const struct yaml_node *) documents;
};

/* Of a subtree, with its aliases expanded. */
struct extent {
    size_t nodes, bytes, height;
};

struct anchor {
    const struct yaml_node *node;
    struct extent extent;
};

struct builder {
    const char *name;
    struct slice text;
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    struct yaml_tree *tree;
    struct map anchors;
    struct extent aliased;
    ARRAY(const struct yaml_node *) stack; /* the children of the open lists and maps */
    struct error *error;
};

#define fail_at(builder, line, column, ...)                                                        \
    (error_fill((builder)->error, ERROR_INVALID, __VA_ARGS__),                                     \
     error_prefix((builder)->error, "%s:%zu:%zu", (builder)->name, (size_t)(line),                 \
                  (size_t)(column)))
#define fail_at_node(builder, node, ...) fail_at(builder, (node)->line, (node)->column, __VA_ARGS__)
#define fail_at_mark(builder, mark, ...)                                                           \
    fail_at(builder, (mark).line + 1, (mark).column + 1, __VA_ARGS__)
#define fail(builder, ...) fail_at_mark(builder, (builder)->event.start_mark, __VA_ARGS__)

static yaml_mark_t mark_of_offset(struct slice text, size_t offset)
{
    yaml_mark_t mark = {0};
    for (size_t i = 0; i < offset && i < text.size; i++) {
        mark.line += text.data[i] == '\n';
        mark.column = text.data[i] == '\n' ? 0 : mark.column + ((text.data[i] & 0xC0) != 0x80);
    }
    return mark;
}

static const char *fix_for(const char *problem)
{
    static const struct {
        const char *problem, *fix;
    } fixes[] = {
        {"UTF-8", "save the file as UTF-8"},
        {"Unicode character", "save the file as UTF-8, with whole characters"},
        {"control characters", "remove it, or save the file as UTF-8 text"},
        {"tab character", "indent with spaces"},
        {"cannot start any token",
         "indent with spaces, not tabs, and quote text that starts with @ % or `"},
        {"mapping values", "check the indentation, and quote text that holds ': '"},
        {"expected ',' or", "close the bracket, and quote text that holds , : [ ] { or }"},
        {"expected ':'", "write 'key: value', with a space after the colon"},
        {"escape", "write \\\\ for a backslash, or use single quotes"},
        {"end of stream", "close the quote"},
        {"alphabetic or numeric", "quote text that starts with * or &"},
    };
    for (size_t i = 0; i < COUNT_OF(fixes); i++) {
        if (strstr(problem, fixes[i].problem))
            return fixes[i].fix;
    }
    return "check the indentation, brackets and quotes";
}

/* As in `bandwidth: >200GB/s`, where YAML takes the sign to open a block of text. */
static bool holds_bare_comparison(struct slice line)
{
    while (line.size) {
        struct slice before = slice_trim(slice_cut(&line, '>'));
        struct slice after = slice_trim(line);
        if (slice_ends_with(before, ":") && after.size && strchr("=$.0123456789", after.data[0]))
            return true;
    }
    return false;
}

/* What was pasted with the text, on the line at fault or just before, is the likelier cause. */
static const char *fix_for_debris(struct slice rest, size_t faulty_line)
{
    for (size_t number = 0; rest.size && number <= faulty_line; number++) {
        struct slice line = slice_trim(slice_cut(&rest, '\n'));
        if (number + 1 < faulty_line || line.size == 0)
            continue;
        if (slice_starts_with(line, "```"))
            return "remove the Markdown fence";
        if (slice_starts_with(line, "//") || slice_starts_with(line, "/*"))
            return "a comment starts with '#'";
        if (number == faulty_line && memmem(line.data, line.size, ": !", strlen(": !")))
            return "quote text that starts with '!'";
        if (number == faulty_line && holds_bare_comparison(line))
            return "quote a value that starts with '>', as in \">200GB/s\"";
        if (memmem(line.data, line.size, "\u00A0", strlen("\u00A0")))
            return "replace the no-break spaces here, or on the line above, with plain ones";
    }
    return NULL;
}

static bool advance(struct builder *builder)
{
    yaml_parser_t *parser = &builder->parser;
    yaml_event_delete(&builder->event);
    if (yaml_parser_parse(parser, &builder->event))
        return true;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    yaml_mark_t mark = parser->error == YAML_READER_ERROR
                           ? mark_of_offset(builder->text, parser->problem_offset)
                           : parser->problem_mark;
    fail_at_mark(builder, mark, "%s", problem);
    if (parser->context && parser->context_mark.line != mark.line) {
        error_append(builder->error, " %s that starts on line %zu", parser->context,
                     parser->context_mark.line + 1);
    }
    const char *debris = fix_for_debris(builder->text, mark.line);
    error_append(builder->error, "; %s", debris ? debris : fix_for(problem));
    return false;
}

/* A lone '!' is refused too: as a tag it would vanish from `select: ! spot`. */
static bool check_tag(struct builder *builder, const yaml_char_t *tag)
{
    static const char *const known[] = {YAML_STR_TAG,  YAML_INT_TAG, YAML_FLOAT_TAG,
                                        YAML_BOOL_TAG, YAML_SEQ_TAG, YAML_MAP_TAG};
    for (size_t i = 0; tag && i < COUNT_OF(known); i++) {
        if (strcmp((const char *)tag, known[i]) == 0)
            return true;
    }
    return !tag || fail(builder, "tags are not supported; quote text that starts with '!'");
}

static bool check_depth(struct builder *builder, size_t depth)
{
    return depth <= YAML_MAX_DEPTH ||
           fail(builder, "the limit is %d levels of nesting", YAML_MAX_DEPTH);
}

static const struct yaml_node *follow_alias(struct builder *builder, size_t depth,
                                            struct extent *extent)
{
    struct slice name = slice_of((const char *)builder->event.data.alias.anchor);
    const struct anchor *anchor = map_get(&builder->anchors, name);
    if (!anchor) {
        fail(builder, "no anchor &%s is complete before this alias", TEXT_SHOWN(name));
        return NULL;
    }
    *extent = anchor->extent;
    builder->aliased.nodes += extent->nodes;
    builder->aliased.bytes += extent->bytes;
    if (builder->aliased.nodes > YAML_MAX_ALIASED_NODES ||
        builder->aliased.bytes > YAML_MAX_BYTES) {
        fail(builder, "aliases may add at most a million nodes, and 64 MiB of text");
        return NULL;
    }
    return check_depth(builder, depth + extent->height) ? anchor->node : NULL;
}

static bool fill_scalar(struct builder *builder, struct yaml_node *node, bool is_key)
{
    const yaml_event_t *event = &builder->event;
    struct slice text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    if (memchr(text.data, '\0', text.size))
        return fail(builder, "text may not hold a NUL character");
    node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    bool is_null =
        text.size == 0 || (!is_key && (slice_is(text, "~") || slice_is_any_case(text, "null")));
    if (is_null && !node->quoted && !event->data.scalar.tag)
        return true;
    node->kind = YAML_TEXT;
    node->text = arena_copy(&builder->tree->arena, text);
    node->count = (uint32_t)text.size;
    return true;
}

struct pair_set {
    struct map keys;
    ARRAY(struct yaml_pair) pairs;
};

/* Takes the pairs whose keys are new, from a map or a list of maps. */
static bool merge(struct builder *builder, struct pair_set *set, struct yaml_pair merger)
{
    bool is_list = merger.value->kind == YAML_LIST;
    for (size_t i = 0; i < (is_list ? merger.value->count : 1); i++) {
        const struct yaml_node *source = is_list ? merger.value->items[i] : merger.value;
        if (source->kind != YAML_MAP)
            return fail_at_node(builder, merger.key, "'<<' takes a map or a list of maps");
        YAML_EACH (pair, source) {
            if (!map_put(&set->keys, yaml_slice(pair->key), (void *)pair->key))
                ARRAY_PUSH(&set->pairs, *pair);
        }
    }
    return true;
}

static bool is_merge_key(const struct yaml_node *key)
{
    return !key->quoted && slice_is(yaml_slice(key), "<<");
}

/* The children alternate between keys and values. */
static bool gather_pairs(struct builder *builder, size_t first, struct pair_set *set)
{
    const struct yaml_node **children = builder->stack.items;
    struct yaml_pair merger = {0};
    for (size_t i = first; i < builder->stack.count; i += 2) {
        const struct yaml_node *key = children[i];
        if (key->kind != YAML_TEXT)
            return fail_at_node(builder, key, "a key must be text; quote it if it holds brackets");
        const struct yaml_node *earlier = map_put(&set->keys, yaml_slice(key), (void *)key);
        if (earlier) {
            return fail_at_node(builder, key, "the key '%s' repeats that of line %u; keep one",
                                TEXT_SHOWN(yaml_slice(key)), earlier->line);
        }
        if (is_merge_key(key))
            merger = (struct yaml_pair){key, children[i + 1]};
    }
    if (merger.key && !merge(builder, set, merger))
        return false;
    for (size_t i = first; i < builder->stack.count; i += 2) {
        if (!is_merge_key(children[i]))
            ARRAY_PUSH(&set->pairs, (struct yaml_pair){children[i], children[i + 1]});
    }
    return true;
}

static void *keep(struct builder *builder, const void *items, size_t count, size_t size)
{
    void *copy = arena_alloc(&builder->tree->arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

static bool close_collection(struct builder *builder, struct yaml_node *node, size_t first)
{
    bool ok = true;
    if (node->kind == YAML_LIST) {
        node->count = (uint32_t)(builder->stack.count - first);
        node->items = keep(builder, node->count ? builder->stack.items + first : NULL, node->count,
                           sizeof(*node->items));
    } else {
        struct pair_set set = {0};
        ok = gather_pairs(builder, first, &set);
        node->count = (uint32_t)set.pairs.count;
        node->pairs = keep(builder, set.pairs.items, node->count, sizeof(*node->pairs));
        map_free(&set.keys);
        ARRAY_FREE(&set.pairs);
    }
    builder->stack.count = first;
    return ok;
}

static const struct yaml_node *build(struct builder *builder, size_t depth, bool is_key,
                                     struct extent *extent);

static bool fill_collection(struct builder *builder, struct yaml_node *node, size_t depth,
                            struct extent *extent)
{
    node->kind = builder->event.type == YAML_MAPPING_START_EVENT ? YAML_MAP : YAML_LIST;
    extent->height = 1;
    size_t first = builder->stack.count;
    if (!check_depth(builder, depth + 1))
        return false;
    while (advance(builder)) {
        if (builder->event.type == YAML_MAPPING_END_EVENT ||
            builder->event.type == YAML_SEQUENCE_END_EVENT)
            return close_collection(builder, node, first);
        bool is_key = node->kind == YAML_MAP && (builder->stack.count - first) % 2 == 0;
        struct extent part;
        const struct yaml_node *child = build(builder, depth + 1, is_key, &part);
        if (!child)
            break;
        ARRAY_PUSH(&builder->stack, child);
        extent->nodes += part.nodes;
        extent->bytes += part.bytes;
        extent->height = part.height < extent->height ? extent->height : part.height + 1;
    }
    return false;
}

/* Builds the node that the current event starts, inside `depth` collections. */
static const struct yaml_node *build(struct builder *builder, size_t depth, bool is_key,
                                     struct extent *extent)
{
    const yaml_event_t *event = &builder->event;
    if (event->type == YAML_ALIAS_EVENT)
        return follow_alias(builder, depth, extent);
    /* Scalars, lists and maps all start with an anchor and a tag, so any member names them. */
    if (!check_tag(builder, event->data.scalar.tag))
        return NULL;
    struct arena *arena = &builder->tree->arena;
    const char *anchor_name = (const char *)event->data.scalar.anchor;
    if (anchor_name)
        anchor_name = arena_copy(arena, slice_of(anchor_name));
    struct yaml_node *node = ARENA_NEW(arena, struct yaml_node);
    node->line = (uint32_t)event->start_mark.line + 1;
    node->column = (uint32_t)event->start_mark.column + 1;
    *extent = (struct extent){.nodes = 1};
    if (event->type == YAML_SCALAR_EVENT ? !fill_scalar(builder, node, is_key)
                                         : !fill_collection(builder, node, depth, extent))
        return NULL;
    extent->bytes += yaml_slice(node).size;
    if (anchor_name) {
        struct anchor *anchor = ARENA_NEW(arena, struct anchor);
        *anchor = (struct anchor){node, *extent};
        map_put(&builder->anchors, slice_of(anchor_name), anchor);
    }
    return node;
}

static bool check_directives(struct builder *builder)
{
    const char *start = builder->text.data;
    const char *end = start + builder->text.size;
    for (const char *at = start; (at = memmem(at, (size_t)(end - at), "%TAG", 4)); at++) {
        /* YAML also ends lines with characters beyond ASCII. */
        if (at == start || at[-1] == '\n' || at[-1] == '\r' || at[-1] & 0x80) {
            yaml_mark_t mark = mark_of_offset(builder->text, (size_t)(at - start));
            return fail_at_mark(builder, mark, "%%TAG directives are not supported; remove it");
        }
    }
    return true;
}

static bool build_documents(struct builder *builder)
{
    while (advance(builder)) {
        if (builder->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (builder->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        struct extent extent;
        const struct yaml_node *root = advance(builder) ? build(builder, 0, false, &extent) : NULL;
        if (!root)
            break;
        if (root->kind != YAML_EMPTY)
            ARRAY_PUSH(&builder->tree->documents, root);
    }
    return false;
}

struct yaml_tree *yaml_tree_read(const char *name, struct slice bytes, struct error *error)
{
    struct builder builder = {.name = name, .error = error};
    if (bytes.size > YAML_MAX_BYTES) {
        fail(&builder, "the limit for a file is 64 MiB");
        return NULL;
    }
    struct buffer decoded = {0};
    struct buffer respelled = {0};
    builder.text = yaml_json_respell(charset_decode(bytes, &decoded), &respelled);
    if (builder.text.size == 0)
        builder.text = SLICE("");
    builder.tree = MEMORY_NEW(struct yaml_tree);
    bool ok = yaml_parser_initialize(&builder.parser) || fail(&builder, "out of memory");
    if (ok) {
        yaml_parser_set_encoding(&builder.parser, YAML_UTF8_ENCODING);
        yaml_parser_set_input_string(&builder.parser, (const unsigned char *)builder.text.data,
                                     builder.text.size);
        ok = check_directives(&builder) && build_documents(&builder);
    }
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.parser);
    map_free(&builder.anchors);
    ARRAY_FREE(&builder.stack);
    buffer_free(&respelled);
    buffer_free(&decoded);
    if (ok)
        return builder.tree;
    yaml_tree_destroy(builder.tree);
    return NULL;
}

void yaml_tree_destroy(struct yaml_tree *tree)
{
    if (!tree)
        return;
    ARRAY_FREE(&tree->documents);
    arena_free(&tree->arena);
    free(tree);
}

const struct yaml_node *const *yaml_tree_documents(const struct yaml_tree *tree, size_t *count)
{
    *count = tree->documents.count;
    return tree->documents.items;
}

const struct yaml_pair *yaml_find(const struct yaml_node *map, const char *key)
{
    YAML_EACH (pair, map) {
        if (strcmp(pair->key->text, key) == 0)
            return pair;
    }
    return NULL;
}

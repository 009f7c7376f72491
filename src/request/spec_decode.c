/* A spec from the API or the store becomes the tree that a file would give, so one reader checks
 * them all. */
#include <inttypes.h>

#include "base/arena.h"
#include "base/text.h"
#include "request/spec_tree.h"
#include "wire/msgpack.h"

enum {
    MAX_NODES = 2 * SPEC_MAX_CONSTRAINTS * SPEC_MAX_ITEMS,
    MAX_NESTING = SPEC_MAX_DEPTH + 3,
};

struct builder {
    struct arena arena;
    size_t nodes;
    struct error *error;
};

static const struct yaml_node *build(struct builder *builder, struct slice *cursor, size_t depth);

static bool fill_text(struct builder *builder, struct yaml_node *node, struct msgpack_token token)
{
    char *number = token.type == MSGPACK_INT      ? text_format("%" PRId64, token.integer)
                   : token.type == MSGPACK_DOUBLE ? text_format("%.15g", token.number)
                   : token.type == MSGPACK_BOOL   ? text_copy(token.integer ? "true" : "false")
                                                  : NULL;
    struct slice text = number ? slice_of(number) : token.bytes;
    bool ok = (number || token.type == MSGPACK_STRING) && !slice_holds(text, '\0');
    *node = (struct yaml_node){YAML_TEXT, .count = (uint32_t)text.size,
                               .text = arena_copy(&builder->arena, text)};
    free(number);
    return ok || error_invalid(builder->error, "write text, with no NUL byte");
}

static bool fill_list(struct builder *builder, struct yaml_node *node, struct slice *cursor,
                      size_t depth)
{
    const struct yaml_node **items = arena_alloc(&builder->arena, node->count, sizeof(*items));
    node->kind = YAML_LIST;
    node->items = items;
    for (size_t i = 0; i < node->count; i++) {
        if (!(items[i] = build(builder, cursor, depth)))
            return false;
    }
    return true;
}

static bool fill_map(struct builder *builder, struct yaml_node *node, struct slice *cursor,
                     size_t depth)
{
    size_t count = node->count;
    struct yaml_pair *pairs = arena_alloc(&builder->arena, count, sizeof(*pairs));
    *node = (struct yaml_node){YAML_MAP, .pairs = pairs};
    for (; node->count < count; node->count++) {
        const struct yaml_node *key = build(builder, cursor, depth);
        const struct yaml_node *value = key ? build(builder, cursor, depth) : NULL;
        if (!value)
            return false;
        if (key->kind != YAML_TEXT || yaml_find(node, key->text))
            return error_invalid(builder->error, "the key '%s' is repeated, or is not text",
                                 TEXT_SHOWN(yaml_slice(key)));
        pairs[node->count] = (struct yaml_pair){key, value};
    }
    return true;
}

static const struct yaml_node *build(struct builder *builder, struct slice *cursor, size_t depth)
{
    struct msgpack_token token;
    struct yaml_node *node = ARENA_NEW(&builder->arena, struct yaml_node);
    bool ok = msgpack_next(cursor, &token);
    bool has_parts = ok && (token.type == MSGPACK_ARRAY || token.type == MSGPACK_MAP);
    if (!ok || ++builder->nodes > MAX_NODES || depth > MAX_NESTING ||
        (has_parts && token.integer > SPEC_MAX_ITEMS)) {
        error_invalid(builder->error, "it is too large or too deep; a list may hold %d items",
                      SPEC_MAX_ITEMS);
        return NULL;
    }
    if (has_parts) {
        node->count = (uint32_t)token.integer;
        ok = (token.type == MSGPACK_MAP ? fill_map : fill_list)(builder, node, cursor, depth + 1);
    } else if (token.type != MSGPACK_NIL) {
        ok = fill_text(builder, node, token);
    }
    return ok ? node : NULL;
}

static bool refuse_twins(const struct spec_reading *reading, struct slice map, struct error *error)
{
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        struct slice twin = field->key && reading->values[field - spec_fields]
                                ? msgpack_get(map, field->key)
                                : (struct slice){0};
        if (twin.size && !msgpack_is(twin, MSGPACK_NIL))
            return error_invalid(error, "%s says the same as '%s'; keep one", field->path,
                                 field->key);
    }
    return true;
}

bool spec_decode(struct request *request, struct slice map, struct error *error)
{
    struct slice encoded = {0};
    struct slice rest = msgpack_items(map);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        if (!slice_is(msgpack_bytes(key), "spec"))
            continue;
        if (encoded.size)
            return error_invalid(error, "spec is given twice; keep one");
        encoded = value;
    }
    if (!encoded.size)
        return true;
    struct builder builder = {.error = error};
    struct spec_reading reading = {0};
    const struct yaml_node *tree = build(&builder, &encoded, 0);
    bool ok = tree && spec_read_tree(request, tree, &reading, error) &&
              refuse_twins(&reading, map, error);
    arena_free(&builder.arena);
    return ok || error_prefix(error, "spec");
}

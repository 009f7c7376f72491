/* The `gateway` section. No message shows a key, nor text that might be one out of place. */
#include <ctype.h>

#include "base/map.h"
#include "base/suggest.h"
#include "config/sections.h"
#include "wire/charset.h"

enum {
    LONGEST_KEY_FILE_BYTES = 8192
};

static bool read_policy(struct reader *reader, const struct yaml_node *node, void *unused)
{
    static const char *const words[] = {[CONFIG_POLICY_LEAST_REQUESTS] = "least_requests",
                                        [CONFIG_POLICY_ROUND_ROBIN] = "round_robin",
                                        "cost",
                                        "weighted"};
    (void)unused;
    size_t index;
    if (!reader_choice(reader, node, words, COUNT_OF(words), &index))
        return false;
    if (index <= CONFIG_POLICY_ROUND_ROBIN)
        reader->config->gateway.policy = (enum config_policy)index;
    else
        reader_warn(reader, node,
                    "policy '%s' is checked but not yet in force: least_requests is used",
                    words[index]);
    return true;
}

static bool read_resreq(struct reader *reader, const struct yaml_node *node, void *target)
{
    return (*(struct resreq **)target = reader_resreq(reader, node));
}

static bool read_route(struct reader *reader, const struct yaml_pair *pair, void *unused)
{
    static const struct field fields[] = {
        {"resreq", read_resreq, offsetof(struct config_route, resreq)},
        {NULL},
    };
    (void)unused;
    if (!reader_check_name(yaml_slice(pair->key), "._-:/@+=", reader->error))
        return reader_blame(reader, pair->key);
    if (pair->value->kind == YAML_TEXT)
        return reader_fail(reader, pair->value, "write a route like {resreq: \"select(...)\"}");
    struct config_route route = {reader_keep(reader, pair->key->text)};
    if (!reader_fields(reader, pair->value, fields, &route))
        return false;
    if (!route.resreq)
        route.resreq = reader_resreq(reader, &(struct yaml_node){YAML_TEXT, .text = ""});
    ARRAY_PUSH(&reader->config->gateway.routes, route);
    return true;
}

static bool read_routes(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_route, target);
}

static bool check_secret(struct slice secret, const char *path, struct error *error)
{
    if (secret.size == 0)
        return error_invalid(error, "%s is empty; put the key in it", path);
    for (size_t i = 0; i < secret.size; i++) {
        if (!isgraph((unsigned char)secret.data[i]))
            return error_invalid(error, "%s must hold one key alone, in ASCII with no spaces",
                                 path);
    }
    return true;
}

static bool read_secret(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *path = reader_path(reader, node);
    if (!path)
        return false;
    struct buffer bytes = {0};
    struct buffer decoded = {0};
    bool ok = reader->files->read(path, LONGEST_KEY_FILE_BYTES, &bytes, reader->error);
    if (ok) {
        struct slice secret = slice_trim(charset_decode(buffer_slice(&bytes), &decoded));
        ok = check_secret(secret, path, reader->error);
        *(const char **)target = arena_copy(&reader->config->arena, secret);
    } else if (slice_starts_with(yaml_slice(node), "sk-")) {
        error_fill(reader->error, ERROR_INVALID,
                   "this looks like a key; put it in a file, and name that");
    }
    buffer_free(&decoded);
    buffer_free(&bytes);
    return ok || reader_blame(reader, node);
}

static bool read_consumer(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *path;
    const struct consumer **consumer = target;
    return reader_text(reader, node, &path) &&
           ((*consumer =
                 consumer_tree_leaf(reader->config->consumers, slice_of(path), reader->error)) ||
            reader_blame(reader, node));
}

/* Whether reader_fields may quote the entry's keys: each is at worst a slip for a real one. */
static bool is_safe_to_quote(const struct yaml_node *node)
{
    YAML_EACH (pair, node) {
        struct suggestion suggestion = {.word = yaml_slice(pair->key)};
        suggest_offer(&suggestion, "key_file");
        suggest_offer(&suggestion, "consumer");
        if (!suggestion.best || pair->key->count > strlen("key_file") + 2)
            return false;
    }
    return node->kind == YAML_MAP;
}

/* The target maps each secret so far to its node. */
static bool read_key(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"key_file", read_secret, offsetof(struct config_key, secret), .required = true},
        {"consumer", read_consumer, offsetof(struct config_key, consumer)},
        {NULL},
    };
    if (!is_safe_to_quote(node))
        return reader_fail(reader, node,
                           "keep each key in a file, and write {key_file: PATH, consumer: /PATH}");
    struct config_key key = {0};
    if (!reader_fields(reader, node, fields, &key))
        return false;
    if (!key.consumer)
        key.consumer = consumer_tree_leaf(reader->config->consumers, SLICE(CONSUMER_DEFAULT_PATH),
                                          reader->error);
    if (!key.consumer)
        return reader_blame(reader, node);
    const struct yaml_node *earlier = map_put(target, slice_of(key.secret), (void *)node);
    if (earlier)
        return reader_fail(reader, node, "this is the same key as on line %u; give each its own",
                           earlier->line);
    ARRAY_PUSH(&reader->config->gateway.keys, key);
    return true;
}

static bool read_keys(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    struct map secrets = {0};
    bool ok = reader_items(reader, node, read_key, &secrets);
    map_free(&secrets);
    return ok;
}

bool gateway_section_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"policy", read_policy},
        {"routes", read_routes},
        {"keys", read_keys},
        {NULL},
    };
    if (!reader_fields(reader, node, fields, target))
        return false;
    const struct yaml_pair *keys = yaml_find(node, "keys");
    if (keys && reader->config->gateway.keys.count == 0)
        reader_warn(reader, keys->key, "'keys' is empty, so the gateway asks for no key");
    return true;
}

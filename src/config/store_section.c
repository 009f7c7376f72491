#include "config/store_section.h"

#include "base/text.h"
#include "config/reader.h"
#include "wire/msgpack.h"

#define AT(member) offsetof(struct store_settings, member)

enum {
    ETCD_PORT = 2379,
    MOST_ENDPOINTS = 16,
    LONGEST_PREFIX_BYTES = 200,
};

void store_settings_free(struct store_settings *settings)
{
    ARRAY_FREE(&settings->endpoints);
    *settings = (struct store_settings){0};
}

void store_settings_encode(const struct store_settings *settings, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "endpoints"));
    for (size_t i = 0; settings->is_etcd && i < settings->endpoints.count; i++) {
        const struct url *url = &settings->endpoints.items[i];
        char *text = text_format("%s://%s%s", url_scheme(url), url->authority, url->path);
        msgpack_put_text(msgpack_item(list), text);
        free(text);
    }
    msgpack_put_text(msgpack_field(map, "prefix"), settings->prefix);
    msgpack_put_text(msgpack_field(map, "ca_file"), settings->ca_file);
    msgpack_put_text(msgpack_field(map, "cert_file"), settings->cert_file);
    msgpack_put_text(msgpack_field(map, "key_file"), settings->key_file);
}

static const char *decode_text(struct slice map, const char *key, struct arena *arena)
{
    struct slice text = msgpack_get_bytes(map, key);
    return text.data ? arena_copy(arena, text) : NULL;
}

void store_settings_decode(struct store_settings *settings, struct slice map, struct arena *arena)
{
    *settings = (struct store_settings){.prefix = decode_text(map, "prefix", arena),
                                        .ca_file = decode_text(map, "ca_file", arena),
                                        .cert_file = decode_text(map, "cert_file", arena),
                                        .key_file = decode_text(map, "key_file", arena)};
    struct url url;
    for (struct slice rest = msgpack_items(msgpack_get(map, "endpoints")), text;
         msgpack_take(&rest, &text) && url_parse(msgpack_bytes(text), &url, &(struct error){0});)
        ARRAY_PUSH(&settings->endpoints, url);
    settings->is_etcd = settings->endpoints.count;
}

static bool read_endpoint(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct store_settings *settings = target;
    struct url url;
    if (!reader_url(reader, node, &url))
        return false;
    const char *colon = strrchr(url.authority, ':');
    if (!colon || !colon[1] || strchr(colon, ']'))
        return reader_fail(reader, node, "give the port too, which for etcd is usually %d",
                           ETCD_PORT);
    if (settings->endpoints.count == MOST_ENDPOINTS)
        return reader_fail(reader, node, "list at most %d members", MOST_ENDPOINTS);
    if (!url.is_tls && (settings->ca_file || settings->cert_file))
        return reader_fail(reader, node, "write https://%s, or the files for TLS would go unused",
                           url.authority);
    if (!url.is_tls && !url_host_is_loopback(url.host))
        reader_warn(reader, node, "%s has no TLS, and whoever can write to etcd can run jobs",
                    url.authority);
    ARRAY_PUSH(&settings->endpoints, url);
    return true;
}

static bool read_endpoints(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_items(reader, node, read_endpoint, target) &&
           (((struct store_settings *)target)->endpoints.count ||
            reader_fail(reader, node, "list etcd's members, such as https://etcd1:%d", ETCD_PORT));
}

static bool read_prefix(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    struct slice name = yaml_slice(node);
    if (name.size > LONGEST_PREFIX_BYTES)
        return reader_fail(reader, node, "use at most %d characters", LONGEST_PREFIX_BYTES);
    if (!reader_check_name(name, "/._-", reader->error))
        return reader_blame(reader, node);
    char *prefix = text_format("%s%s", text, slice_ends_with(name, "/") ? "" : "/");
    *(const char **)target = reader_keep(reader, prefix);
    free(prefix);
    return true;
}

static bool read_lease(struct reader *reader, const struct yaml_node *node, void *target)
{
    const int64_t *ms = target;
    return reader_duration(reader, node, target) &&
           ((*ms >= 2000 && *ms <= 60000 && *ms % 1000 == 0) ||
            reader_fail(reader, node, "write whole seconds, from 2s to 60s"));
}

static bool read_compact_after(struct reader *reader, const struct yaml_node *node, void *target)
{
    int64_t *ms = target;
    *ms = 0;
    if (slice_is_any_case(yaml_slice(node), "never"))
        return true;
    return (reader_duration(reader, node, ms) && *ms >= 1000) ||
           reader_fail(reader, node, "write a time of a second or more, such as 5m, or never");
}

static bool read_path(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (slice_starts_with(yaml_slice(node), "-----BEGIN "))
        return reader_fail(reader, node, "put this in a file, and name that");
    return (*(const char **)target = reader_path(reader, node));
}

bool store_section_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char *const kinds[] = {"sqlite", "etcd"};
    static const struct field fields[] = {
        {"ca_file", read_path, AT(ca_file)},
        {"cert_file", read_path, AT(cert_file)},
        {"key_file", read_path, AT(key_file)},
        {"endpoints", read_endpoints, .required = true},
        {"prefix", read_prefix, AT(prefix)},
        {"lease", read_lease, AT(lease_ms)},
        {"compact_after", read_compact_after, AT(compact_after_ms)},
        {NULL},
    };
    struct store_settings *settings = target;
    size_t kind = 1;
    if (node->kind != YAML_MAP && !reader_choice(reader, node, kinds, COUNT_OF(kinds), &kind))
        return false;
    if (kind == 0)
        return true;
    *settings = (struct store_settings){
        .is_etcd = true, .prefix = "/tutti/", .lease_ms = 3000, .compact_after_ms = 300000};
    if (node->kind != YAML_MAP) {
        ARRAY_PUSH(&settings->endpoints,
                   (struct url){"127.0.0.1", "127.0.0.1:2379", .port = ETCD_PORT});
        return true;
    }
    return reader_fields(reader, node, fields, settings) &&
           (!settings->cert_file == !settings->key_file ||
            reader_fail(reader, node, "give both 'cert_file' and 'key_file', or neither"));
}

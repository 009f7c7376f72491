/* The `instances` section, and instances from the command line. */
#include <ctype.h>

#include "base/text.h"
#include "config/secret_files.h"
#include "config/sections.h"
#include "route/path.h"

#define NAME_PUNCTUATION "._-:/@+[]%"

struct statement {
    struct config_instance own;
    const struct yaml_node *host;
    const struct yaml_node *devices;
    struct settings values;
};

static bool trim_to_root(struct url *url, struct error *error)
{
    struct slice path = slice_of(url->path);
    if (slice_ends_with(path, "/completions") || slice_ends_with(path, "/v1/models"))
        return error_invalid(error, "this URL names one call; end it at /v1, or before");
    if (slice_ends_with(path, "/v1"))
        url->path[path.size - strlen("/v1")] = '\0';
    return true;
}

static bool add_instance(struct config *config, const char *name, struct config_instance own,
                         struct entity *instance, struct error *error)
{
    if (!reader_check_name(slice_of(name), NAME_PUNCTUATION, error))
        return false;
    /* An agent names both its devices and its instances by their names alone. */
    if (slice_starts_with(slice_of(name), "gpu") && name[3] &&
        !name[3 + strspn(name + 3, "0123456789")])
        return error_invalid(error, "'%s' is the name of a device on each host; write on-%s", name,
                             name);
    if (ontology_find(config->ontology, ENTITY_INSTANCE, slice_of(name), instance))
        return error_invalid(error, "there is already an instance named '%s'; give each once",
                             name);
    *instance = ontology_add_instance(config->ontology, slice_of(name));
    own.name = arena_copy(&config->arena, slice_of(name));
    ARRAY_PUSH(&config->instances, own);
    return true;
}

bool config_add_backend(struct config *config, const char *name, struct slice url,
                        struct error *error)
{
    struct url parsed;
    if (!url_parse(url, &parsed, error) || !trim_to_root(&parsed, error))
        return false;
    if (parsed.port == 0)
        return error_invalid(error, "port 0 cannot be reached; give the server's port");
    char *address =
        text_format(strchr(parsed.host, ':') ? "[%s]:%u" : "%s:%u", parsed.host, parsed.port);
    struct entity instance;
    bool ok = add_instance(config, name ? name : address, (struct config_instance){.url = parsed},
                           &instance, error);
    free(address);
    return ok;
}

static bool read_root(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_url(reader, node, target) &&
           (trim_to_root(target, reader->error) || reader_blame(reader, node));
}

static bool read_ca(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct config_instance *instance = target;
    if (!instance->url.is_tls)
        return reader_fail(reader, node,
                           "this is for a server with TLS; start its url with https://");
    return secret_files_pem(reader, node, &instance->ca_pem);
}

READER_CHOICE(read_role, route_role, [ROUTE_ROLE_BOTH] = "both", [ROUTE_ROLE_PREFILL] = "prefill",
              [ROUTE_ROLE_DECODE] = "decode")

bool instances_read_role(struct reader *reader, const struct yaml_node *node, void *target)
{
    return read_role(reader, node, target);
}

/* Read last. */
static bool read_peer(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct statement *statement = target;
    struct config_instance *own = &statement->own;
    size_t size = strlen(own->url.path);
    if (!reader_boolean(reader, node, &own->is_peer))
        return false;
    if (!own->is_peer)
        return true;
    if (own->role != ROUTE_ROLE_BOTH || own->kv_events_address || statement->host)
        return reader_fail(reader, node, "a peer's gateway has no role, kv_events or host");
    if (size + sizeof(ROUTE_PEER_ROOT) > sizeof(own->url.path))
        return reader_fail(reader, node, "its url's path is too long");
    memcpy(own->url.path + size, ROUTE_PEER_ROOT, sizeof(ROUTE_PEER_ROOT));
    return true;
}

static bool read_bootstrap_port(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct config_instance *instance = target;
    int64_t port;
    if (instance->role != ROUTE_ROLE_PREFILL)
        return reader_fail(reader, node, "only an instance with 'role: prefill' has one");
    if (!reader_integer(reader, node, 1, UINT16_MAX, &port))
        return false;
    instance->bootstrap_port = (uint16_t)port;
    return true;
}

static bool read_tcp_address(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    struct slice whole = slice_of(text);
    bool is_tcp = slice_starts_with(whole, "tcp://");
    struct slice rest = slice_skip(whole, is_tcp ? strlen("tcp://") : 0);
    const char *colon = strrchr(rest.data, ':');
    struct url url;
    if (slice_holds(rest, '*'))
        return reader_fail(reader, node, "'*' is for the engine to listen on; give its host here");
    if (!is_tcp || !colon || !isdigit((unsigned char)colon[1]) || strchr(colon, ']') ||
        slice_holds(rest, '/') || !url_parse(rest, &url, reader->error) || !url.port)
        return reader_fail(reader, node, "write this as \"tcp://HOST:PORT\"");
    *(const char **)target = reader_keep(reader, text);
    return true;
}

static bool read_kv_events(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"address", read_tcp_address, offsetof(struct config_instance, kv_events_address),
         .required = true},
        {"replay", read_tcp_address, offsetof(struct config_instance, kv_replay_address)},
        {NULL},
    };
    struct config_instance *instance = target;
    return node->kind == YAML_TEXT ? read_tcp_address(reader, node, &instance->kv_events_address)
                                   : reader_fields(reader, node, fields, target);
}

/* The target is the instance, which already stands on its host. */
static bool attach_device(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct ontology *ontology = reader->config->ontology;
    const struct entity *instance = target;
    const char *text;
    struct entity host;
    if (!ontology_host_of(ontology, *instance, &host))
        return reader_fail(reader, node, "say whose devices these are; add 'host'");
    if (!reader_text(reader, node, &text))
        return false;
    if (!reader_check_name(slice_of(text), "._-", reader->error))
        return reader_blame(reader, node);
    char *part = text_format("%s%s", isdigit((unsigned char)text[0]) ? "gpu" : "", text);
    struct entity device = ontology_add_device(ontology, host, slice_of(part));
    free(part);
    size_t count;
    struct entity first = {ENTITY_DEVICE, ontology_devices_of(ontology, host, &count)[0]};
    if (ontology_is_present(ontology, first) && !ontology_is_present(ontology, device)) {
        return reader_fail(reader, node, "there is no device %s; a host's GPUs count from gpu0",
                           ontology_name(ontology, device));
    }
    ontology_attach(ontology, *instance, device);
    return true;
}

static bool attach(struct reader *reader, const struct statement *statement, struct entity instance)
{
    struct ontology *ontology = reader->config->ontology;
    const char *name;
    struct entity host;
    if (statement->host) {
        reader->key = "host";
        if (!reader_text(reader, statement->host, &name))
            return false;
        if (!ontology_find(ontology, ENTITY_HOST, slice_of(name), &host))
            return reader_fail(reader, statement->host,
                               "there is no host '%s'; list it under 'hosts'",
                               TEXT_SHOWN(slice_of(name)));
        ontology_attach(ontology, instance, host);
    }
    reader->key = "devices";
    const struct yaml_node *devices = statement->devices;
    if (devices && devices->kind == YAML_LIST && devices->count > CONFIG_MAX_HOST_DEVICES)
        return reader_fail(reader, devices, "the limit is %d", CONFIG_MAX_HOST_DEVICES);
    return !devices || reader_items(reader, devices, attach_device, &instance);
}

static void pin_values(struct reader *reader, const struct statement *statement,
                       struct entity instance)
{
    struct config *config = reader->config;
    /* A live instance's URL is reported with its health. */
    if (reader->use == CONFIG_SCENARIO) {
        char *url = text_format("%s://%s%s", url_scheme(&statement->own.url),
                                statement->own.url.authority, statement->own.url.path);
        ontology_pin(config->ontology, instance, schema_builtin(config->schema, "url"),
                     value_string(url));
        free(url);
    }
    ontology_pin(config->ontology, instance, schema_builtin(config->schema, "draining"),
                 value_boolean(statement->own.is_draining));
    ARRAY_EACH (setting, &statement->values.list)
        ontology_pin(config->ontology, instance, setting->resource, setting->value);
}

/* `firsts` has, by role, where the first instance with it says so. */
static bool note_role(struct reader *reader, const struct yaml_pair *pair,
                      const struct config_instance *instance, const struct yaml_node **firsts)
{
    enum route_handshake *handshake = &reader->config->gateway.routing.handshake;
    if (instance->role != ROUTE_ROLE_BOTH && !firsts[instance->role])
        firsts[instance->role] = yaml_find(pair->value, "role")->value;
    if (instance->role != ROUTE_ROLE_PREFILL)
        return true;
    enum route_handshake own =
        instance->bootstrap_port ? ROUTE_HANDSHAKE_SGLANG : ROUTE_HANDSHAKE_VLLM;
    if (*handshake != ROUTE_HANDSHAKE_NONE && *handshake != own)
        return reader_fail(reader, pair->key,
                           "give a bootstrap_port to every prefill instance (SGLang) or to none "
                           "(vLLM); the one on line %u has %s",
                           firsts[ROUTE_ROLE_PREFILL]->line,
                           instance->bootstrap_port ? "none" : "one");
    *handshake = own;
    return true;
}

static bool read_instance(struct reader *reader, const struct yaml_pair *pair, void *firsts)
{
    static const struct field fields[] = {
        {"url", read_root, offsetof(struct statement, own.url), .required = true},
        {"api_key_file", secret_files_key, offsetof(struct statement, own.api_key)},
        {"ca_file", read_ca, offsetof(struct statement, own)},
        {"max_requests", reader_count, offsetof(struct statement, own.max_requests)},
        {"drain", reader_boolean, offsetof(struct statement, own.is_draining)},
        {"role", read_role, offsetof(struct statement, own.role)},
        {"bootstrap_port", read_bootstrap_port, offsetof(struct statement, own)},
        {"kv_events", read_kv_events, offsetof(struct statement, own)},
        {"host", reader_node, offsetof(struct statement, host)},
        {"devices", reader_node, offsetof(struct statement, devices)},
        {"values", values_read, offsetof(struct statement, values)},
        {"peer", read_peer},
        {NULL},
    };
    if (pair->value->kind == YAML_TEXT)
        return reader_fail(reader, pair->value,
                           "write an instance like {url: \"http://HOST:PORT\"}");
    struct statement statement = {0};
    struct entity instance;
    bool ok =
        reader_fields(reader, pair->value, fields, &statement) &&
        (add_instance(reader->config, pair->key->text, statement.own, &instance, reader->error) ||
         reader_blame(reader, pair->key)) &&
        note_role(reader, pair, &statement.own, firsts) && attach(reader, &statement, instance);
    if (ok)
        pin_values(reader, &statement, instance);
    ARRAY_FREE(&statement.values.list);
    return ok;
}

bool instances_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    (void)target;
    const struct yaml_node *firsts[ROUTE_ROLE_DECODE + 1] = {NULL};
    if (!reader_pairs(reader, node, read_instance, (void *)firsts))
        return false;
    const struct yaml_node *prefill = firsts[ROUTE_ROLE_PREFILL];
    const struct yaml_node *decode = firsts[ROUTE_ROLE_DECODE];
    if (!prefill == !decode)
        return true;
    reader->key = "role";
    return reader_fail(reader, prefill ? prefill : decode,
                       "no instance has the role %s; add one, or remove this",
                       prefill ? "decode" : "prefill");
}

static bool same_text(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

bool config_has_same_url(const struct config_instance *a, const struct config_instance *b)
{
    return a->url.is_tls == b->url.is_tls && same_text(a->url.authority, b->url.authority) &&
           same_text(a->url.path, b->url.path);
}

bool config_reaches_alike(const struct config_instance *a, const struct config_instance *b)
{
    return config_has_same_url(a, b) && same_text(a->api_key, b->api_key) &&
           same_text(a->ca_pem, b->ca_pem) && a->job == b->job && a->attempt == b->attempt;
}

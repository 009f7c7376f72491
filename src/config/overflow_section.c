#include "config/overflow_section.h"

#include "base/text.h"
#include "config/reader.h"

#define AT(member) offsetof(struct overflow_settings, member)
#define PEER_AT(member) offsetof(struct peer_settings, member)

enum {
    AFTER_MS = 30000,
    PATIENCE_MS = 60000,
    SHORTEST_SILENCE_MS = 1000,
    DEFAULT_MOST_JOBS = 1000,
    MOST_JOBS = 100000, /* their keys must fit one frame */
    DEFAULT_BACKLOG = 100,
    MOST_NAME_BYTES = 63,
    MOST_ADDRESSES = 16,
};

static bool check_name(struct reader *reader, const struct yaml_node *node)
{
    struct slice name = yaml_slice(node);
    if (!reader_check_name(name, ".-_", reader->error))
        return reader_blame(reader, node);
    ARRAY_EACH (cluster, &reader->config->clusters) {
        if (slice_is(name, cluster->name))
            return reader_fail(reader, node, "a Kubernetes cluster has that name; choose another");
    }
    return name.size <= MOST_NAME_BYTES ||
           reader_fail(reader, node, "a cluster's name takes up to %d bytes", MOST_NAME_BYTES);
}

static bool read_name(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    return reader_text(reader, node, &text) && check_name(reader, node) &&
           (*(const char **)target = reader_keep(reader, text));
}

static bool read_address(struct reader *reader, const struct yaml_node *node, void *list)
{
    const char *text;
    struct url url;
    if (!reader_text(reader, node, &text))
        return false;
    if (strpbrk(text, ",/") || !url_parse(slice_of(text), &url, reader->error))
        return reader_fail(reader, node, "write a broker's HOST:PORT, or a list of them");
    buffer_printf(list, "%s%s", ((struct buffer *)list)->size ? "," : "", text);
    return true;
}

static bool read_addresses(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct buffer list = {0};
    bool ok = reader_items(reader, node, read_address, &list) &&
              ((list.size && (node->kind != YAML_LIST || node->count <= MOST_ADDRESSES)) ||
               reader_fail(reader, node, "write 1 to %d addresses", MOST_ADDRESSES));
    *(const char **)target = reader_keep(reader, buffer_text(&list));
    buffer_free(&list);
    return ok;
}

static bool read_identity(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const char digits[] = "0123456789abcdef";
    struct peer_settings *peer = target;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    const size_t size = OVERFLOW_PIN_DIGITS;
    if (strlen(text) != 2 * size + 1 || strspn(text, digits) != size || text[size] != '-' ||
        strspn(text + size + 1, digits) != size)
        return reader_fail(reader, node,
                           "copy cluster_identity from `tutti clusters --json` at that cluster");
    memcpy(peer->authority_pin, text, size);
    memcpy(peer->key_pin, text + size + 1, size);
    return true;
}

static bool read_user(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    ARRAY_PUSH(&((struct peer_settings *)target)->users, reader_keep(reader, text));
    return true;
}

static bool read_users(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_items(reader, node, read_user, target);
}

/* Its path as the tree spells it, or NULL. */
static const char *find_consumer(struct reader *reader, const struct yaml_node *node)
{
    const struct consumer_tree *tree = reader->config->governance.consumers;
    const char *path;
    if (!reader_text(reader, node, &path))
        return NULL;
    const struct consumer *consumer = consumer_tree_find(tree, slice_of(path));
    if (consumer)
        return consumer->path;
    consumer_tree_leaf(tree, slice_of(path), reader->error); /* for its suggestion */
    reader_place_error(reader, node);
    return NULL;
}

static bool read_peer_consumer(struct reader *reader, const struct yaml_node *node, void *target)
{
    const char *path = find_consumer(reader, node);
    if (path)
        ARRAY_PUSH(&((struct peer_settings *)target)->consumers, path);
    return path;
}

static bool read_peer_consumers(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_items(reader, node, read_peer_consumer, target) &&
           (((struct peer_settings *)target)->consumers.count ||
            reader_fail(reader, node, "name some; to take no work, leave out users"));
}

static bool read_most_jobs(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_integer(reader, node, 1, MOST_JOBS, target);
}

static bool read_peer(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    static const struct field fields[] = {
        {"address", read_addresses, PEER_AT(address), true},
        {"identity", read_identity, 0, true},
        {"send", reader_boolean, PEER_AT(is_sent_work)},
        {"max_jobs", read_most_jobs, PEER_AT(most_jobs)},
        {"users", read_users},
        {"consumers", read_peer_consumers},
        {NULL},
    };
    struct overflow_settings *settings = target;
    if (!check_name(reader, pair->key))
        return false;
    if (slice_is(yaml_slice(pair->key), settings->name))
        return reader_fail(reader, pair->key, "that is this cluster's own name; list the others");
    if (settings->peers.count == OVERFLOW_MOST_PEERS)
        return reader_fail(reader, pair->key, "the limit is %d peers", OVERFLOW_MOST_PEERS);
    ARRAY_PUSH(&settings->peers,
               (struct peer_settings){reader_keep(reader, pair->key->text), .is_sent_work = true,
                                      .most_jobs = DEFAULT_MOST_JOBS});
    return reader_fields(reader, pair->value, fields,
                         &settings->peers.items[settings->peers.count - 1]);
}

static bool read_peers(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_peer, target);
}

static bool read_service(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    static const struct field fields[] = {
        {"backlog", reader_count, offsetof(struct service_overflow, backlog)},
        {"sessions", reader_boolean, offsetof(struct service_overflow, sends_sessions)},
        {"tasks", reader_boolean, offsetof(struct service_overflow, sends_tasks)},
        {NULL},
    };
    struct service_overflow service = {reader_keep(reader, pair->key->text), DEFAULT_BACKLOG, true,
                                       true};
    if (!reader_fields(reader, pair->value, fields, &service))
        return false;
    ARRAY_PUSH(&((struct overflow_settings *)target)->services, service);
    return true;
}

static bool read_services(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_service, target);
}

static bool read_patience(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, target) && (*(int64_t *)target >= SHORTEST_SILENCE_MS ||
                                                     reader_fail(reader, node, "write 1s or more"));
}

static bool read_tree_from(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct overflow_settings *settings = target;
    const struct peer_settings *peer = overflow_find_peer(settings, yaml_slice(node));
    return peer ? (settings->tree_from = peer->name) != NULL
                : reader_fail(reader, node, "name one of the peers");
}

static bool read_resreq(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct resreq *resreq = *(struct resreq **)target = reader_resreq(reader, node);
    size_t count = 0;
    const resource_id *ids = resreq ? resreq_resources(resreq, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        const struct resource *resource = schema_resource(reader->config->schema, ids[i]);
        if (resource->kind != ENTITY_CLUSTER && strcmp(resource->name, "cluster") != 0)
            return reader_fail(reader, node,
                               "a peer has no %s; `tutti clusters --json` shows what it has",
                               resource->name);
    }
    return resreq != NULL;
}

static bool read_silence(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_duration(reader, node, target) &&
           (*(int64_t *)target >= SHORTEST_SILENCE_MS ||
            reader_fail(reader, node, "write 1s or more, or leave it out to wait for ever"));
}

static bool read_consumer(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    const char *path = find_consumer(reader, node);
    if (path)
        ARRAY_PUSH(&reader->config->governance.overflowing, path);
    return path;
}

static bool read_consumers(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_items(reader, node, read_consumer, target);
}

bool overflow_section_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"name", read_name, AT(name), true},
        {"peers", read_peers},
        {"tree_from", read_tree_from},
        {"consumers", read_consumers},
        {"services", read_services},
        {"after", reader_duration, AT(after_ms)},
        {"patience", read_patience, AT(patience_ms)},
        {"lost_after", read_silence, AT(lost_after_ms)},
        {"resreq", read_resreq, AT(resreq)},
        {NULL},
    };
    struct overflow_settings *settings = target;
    struct governance *governance = &reader->config->governance;
    *settings = (struct overflow_settings){.after_ms = AFTER_MS, .patience_ms = PATIENCE_MS};
    if (!reader_fields(reader, node, fields, settings))
        return false;
    const struct yaml_pair *stated = yaml_find(node, "consumers");
    if (!governance->overflowing.count && !(stated && stated->value->kind == YAML_LIST))
        ARRAY_PUSH(&governance->overflowing, "/");
    bool sends = false;
    ARRAY_EACH (peer, &settings->peers)
        sends |= peer->is_sent_work;
    if (!sends || reader->use != CONFIG_LIVE) /* a simulation has no peers */
        governance->overflowing.count = 0;
    return true;
}

void overflow_settings_free(struct overflow_settings *settings)
{
    ARRAY_EACH (peer, &settings->peers) {
        ARRAY_FREE(&peer->users);
        ARRAY_FREE(&peer->consumers);
    }
    ARRAY_FREE(&settings->peers);
    ARRAY_FREE(&settings->services);
    resreq_destroy(settings->resreq);
}

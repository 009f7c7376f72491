/* Choosing among instances by resReq. An instance is seen as its host, with the values that it has
 * published in place of the host's. */
#include <xxhash.h>

#include "base/text.h"
#include "dispatch/model.h"
#include "ontology/listing.h"

static bool compile(const struct service *service, struct selection *selection, struct error *error)
{
    struct slice text = slice_of(selection->text);
    size_t offset;
    resreq_destroy(selection->resreq);
    selection->resreq = text.size ? resreq_compile(text, service->hosts, &offset, error) : NULL;
    if (text.size && !selection->resreq) {
        resreq_show_fault(text, offset, error);
        return error_prefix(error, "resreq");
    }
    const char *other = selection->resreq ? resreq_other_section(selection->resreq) : NULL;
    return !other || error_invalid(error,
                                   "resreq: only select and order choose among instances; put %s "
                                   "in the service's own request",
                                   other);
}

bool selection_set(struct service *service, struct selection *selection, struct slice text,
                   struct error *error)
{
    *selection = (struct selection){text.size ? slice_copy(text) : NULL};
    service->selections += text.size > 0;
    service->is_stirred |= text.size && service->selections == 1; /* to ask for hosts' values */
    return compile(service, selection, error);
}

void selection_free(struct service *service, struct selection *selection)
{
    service->selections -= selection->text != NULL;
    free(selection->text);
    resreq_destroy(selection->resreq);
    *selection = (struct selection){0};
}

struct resreq_subject selection_subject(const struct service *service,
                                        const struct instance *instance)
{
    struct resreq_subject subject = {
        service->hosts, {ENTITY_HOST, 0}, instance->overrides.items, instance->overrides.count};
    ontology_find(service->hosts, ENTITY_HOST, slice_of(instance->host), &subject.entity);
    return subject;
}

bool selection_takes(const struct service *service, const struct selection *selection,
                     const struct instance *instance)
{
    if (!selection->resreq)
        return !selection->text;
    struct resreq_subject subject = selection_subject(service, instance);
    return resreq_selects(selection->resreq, &subject);
}

/* A string is borrowed from `text`, which must end with it. */
static struct value value_of(struct slice packed, enum value_type type, const char *text)
{
    if (type == VALUE_STRING)
        return msgpack_is(packed, MSGPACK_STRING) ? value_string(text) : value_unknown();
    if (type == VALUE_BOOLEAN)
        return msgpack_is(packed, MSGPACK_BOOL) ? value_boolean(msgpack_bool(packed, false))
                                                : value_unknown();
    return value_number(msgpack_number(packed, NAN));
}

static bool is_declared(const struct service *service, struct slice name)
{
    ARRAY_EACH (value, &service->terms.values) {
        if (slice_is(name, value->name))
            return true;
    }
    return false;
}

static void resolve(const struct service *service, struct instance *instance)
{
    instance->overrides.count = 0;
    ARRAY_EACH (own, &instance->published) {
        resource_id id = schema_find(service->schema, slice_of(own->name));
        if (id == RESOURCE_NONE || !is_declared(service, slice_of(own->name)))
            continue;
        const char *end = buffer_text(&own->value) + own->value.size;
        struct slice packed = buffer_slice(&own->value);
        ARRAY_PUSH(&instance->overrides,
                   (struct resreq_override){id, value_of(packed,
                                                         schema_resource(service->schema, id)->type,
                                                         end - msgpack_bytes(packed).size)});
    }
}

/* An instance of an earlier revision may still publish a value that is no longer declared. */
bool selection_publish(struct service *service, struct instance *instance, struct slice params)
{
    struct slice name = msgpack_get_bytes(params, "name");
    struct slice value = msgpack_get(params, "value");
    if (value.size > 2 * (size_t)TASKS_MAX_VALUE_BYTES || !text_is_utf8(msgpack_bytes(value)))
        return false;
    if (!is_declared(service, name))
        return true;
    size_t i = 0;
    while (i < instance->published.count && !slice_is(name, instance->published.items[i].name))
        i++;
    if (i == instance->published.count)
        ARRAY_PUSH(&instance->published, (struct published){slice_copy(name)});
    instance->published.items[i].value.size = 0;
    buffer_append_slice(&instance->published.items[i].value, value);
    resolve(service, instance);
    offer_anew(service, NULL);
    return true;
}

void service_take_hosts(struct service *service, struct slice hosts)
{
    const struct schema *schema = service->schema;
    for (struct slice rest = msgpack_items(hosts), row; msgpack_take(&rest, &row);) {
        struct entity host = ontology_add_host(service->hosts, msgpack_get_bytes(row, "name"));
        for (resource_id id = 0; id < schema_count(schema); id++)
            ontology_pin(service->hosts, host, id, value_unknown());
        struct slice pairs = msgpack_items(msgpack_get(row, "values"));
        for (struct slice name, value;
             msgpack_take(&pairs, &name) && msgpack_take(&pairs, &value);) {
            resource_id id = schema_find(schema, msgpack_bytes(name));
            char *text = msgpack_copy_text(value);
            if (id != RESOURCE_NONE)
                ontology_pin(service->hosts, host, id,
                             value_of(value, schema_resource(schema, id)->type, text));
            free(text);
        }
    }
    offer_anew(service, NULL);
}

static uint64_t digest_of(const struct service *service, struct slice resources)
{
    uint64_t digest = XXH64(resources.data, resources.size, 0);
    ARRAY_EACH (value, &service->terms.values)
        digest = XXH64(value->name, strlen(value->name),
                       digest + UINT64_C(4) * value->type + value->direction);
    return digest;
}

/* The first host has no values, and stands for any that the broker has not told of. */
void selection_revise(struct service *service, struct slice resources)
{
    uint64_t digest = digest_of(service, resources);
    if (service->schema && digest == service->schema_digest)
        return;
    struct schema *old_schema = service->schema;
    struct ontology *old_hosts = service->hosts;
    struct error ignored; /* the broker has checked them */
    service->schema_digest = digest;
    service->schema = schema_create();
    listing_declare_all(service->schema, resources);
    ARRAY_EACH (value, &service->terms.values)
        schema_declare(service->schema, value, &ignored);
    service->hosts = ontology_create(service->schema);
    ontology_add_host(service->hosts, SLICE("(unknown)"));
    LIST_EACH (struct session, session, &service->sessions, link) {
        compile(service, &session->selection, &ignored);
        ARRAY_EACH (lane, &session->lanes)
            compile(service, &(*lane)->selection, &ignored);
    }
    LIST_EACH (struct instance, instance, &service->instances, link)
        resolve(service, instance);
    if (old_schema) {
        ontology_destroy(old_hosts);
        schema_destroy(old_schema);
    }
    offer_anew(service, NULL);
}

#include "cloud/rental.h"

#include "base/memory.h"
#include "base/text.h"

#define FIELD(type, name)                                                                          \
    {                                                                                              \
#name, offsetof(struct rental, name), type                                                 \
    }

static const char *const state_names[] = {"asking",  "doubted",  "ordered",   "joining",
                                          "serving", "draining", "returning", "gone"};

static const struct stored {
    const char *key;
    size_t offset;
    enum msgpack_type type;
} fields[] = {
    FIELD(MSGPACK_INT, id),
    FIELD(MSGPACK_INT, order),
    FIELD(MSGPACK_INT, job),
    FIELD(MSGPACK_STRING, provider),
    FIELD(MSGPACK_STRING, template),
    FIELD(MSGPACK_STRING, payer),
    FIELD(MSGPACK_STRING, request_id),
    FIELD(MSGPACK_STRING, machine_id),
    FIELD(MSGPACK_STRING, name),
    FIELD(MSGPACK_STRING, address),
    FIELD(MSGPACK_STRING, host),
    FIELD(MSGPACK_STRING, return_id),
    FIELD(MSGPACK_STRING, note),
    FIELD(MSGPACK_INT, ordered_at_ms),
    FIELD(MSGPACK_INT, since_ms),
    FIELD(MSGPACK_INT, taken_at_ms),
    FIELD(MSGPACK_BOOL, is_own),
    FIELD(MSGPACK_BOOL, is_invited),
    FIELD(MSGPACK_BOOL, is_settled),
    FIELD(MSGPACK_BOOL, has_worked),
};

void rental_destroy(struct rental *rental)
{
    for (const struct stored *field = fields; field < fields + COUNT_OF(fields); field++) {
        if (field->type == MSGPACK_STRING)
            free(*(char **)((char *)rental + field->offset));
    }
    buffer_free(&rental->values);
    free(rental->token);
    free(rental);
}

const char *rental_state_name(enum rental_state state)
{
    return state_names[state];
}

void rental_enter(struct rental *rental, enum rental_state state, int64_t now_ms)
{
    rental->state = state;
    rental->since_ms = rental->idle_since_ms = now_ms;
    rental->due_ms = rental->failures = 0;
    rental->is_unsaved = true;
}

void rental_set(struct rental *rental, char **field, const char *text)
{
    if (text ? *field && strcmp(*field, text) == 0 : !*field)
        return;
    char *copy = text_copy(text);
    free(*field);
    *field = copy;
    rental->is_unsaved = true;
}

void rental_encode(const struct rental *rental, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "state"), state_names[rental->state]);
    msgpack_put_double(msgpack_field(map, "price"), rental->price);
    msgpack_put_binary(msgpack_field(map, "values"), buffer_slice(&rental->values));
    for (const struct stored *field = fields; field < fields + COUNT_OF(fields); field++) {
        const void *at = (const char *)rental + field->offset;
        if (field->type == MSGPACK_STRING)
            msgpack_put_text(msgpack_field(map, field->key), *(char *const *)at);
        else if (field->type == MSGPACK_INT)
            msgpack_put_int(msgpack_field(map, field->key), *(const int64_t *)at);
        else
            msgpack_put_bool(msgpack_field(map, field->key), *(const bool *)at);
    }
}

struct rental *rental_decode(struct slice record)
{
    struct rental *rental = MEMORY_NEW(struct rental);
    while (rental->state < RENTAL_STATE_COUNT &&
           !slice_is(msgpack_get_bytes(record, "state"), state_names[rental->state]))
        rental->state++;
    rental->price = msgpack_number(msgpack_get(record, "price"), 0);
    buffer_append_slice(&rental->values, msgpack_get_bytes(record, "values"));
    for (const struct stored *field = fields; field < fields + COUNT_OF(fields); field++) {
        void *at = (char *)rental + field->offset;
        if (field->type == MSGPACK_STRING)
            *(char **)at = msgpack_copy_text(msgpack_get(record, field->key));
        else if (field->type == MSGPACK_INT)
            *(int64_t *)at = msgpack_get_int(record, field->key, 0);
        else
            *(bool *)at = msgpack_get_flag(record, field->key);
    }
    bool is_hosted = rental->state >= RENTAL_JOINING && rental->state <= RENTAL_DRAINING;
    if (rental->id > 0 && rental->state < RENTAL_STATE_COUNT && rental->provider &&
        rental->template && rental->payer &&
        (rental->state < RENTAL_JOINING || rental->state == RENTAL_GONE || rental->machine_id) &&
        (!is_hosted || rental->host))
        return rental;
    rental_destroy(rental);
    return NULL;
}

static void put_id(struct buffer *out, int64_t id)
{
    char *text = id ? text_format("%lld", (long long)id) : NULL;
    msgpack_put_text(out, text);
    free(text);
}

void rental_describe(const struct rental *rental, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    put_id(msgpack_field(map, "id"), rental->id);
    put_id(msgpack_field(map, "order"), rental->order);
    msgpack_put_text(msgpack_field(map, "state"), state_names[rental->state]);
    msgpack_put_text(msgpack_field(map, "host"), rental->host);
    msgpack_put_text(msgpack_field(map, "provider"), rental->provider);
    msgpack_put_text(msgpack_field(map, "template"), rental->template);
    msgpack_put_text(msgpack_field(map, "machine_id"), rental->machine_id);
    msgpack_put_text(msgpack_field(map, "consumer"), rental->is_own ? NULL : rental->payer);
    put_id(msgpack_field(map, "job"), rental->job);
    msgpack_put_double(msgpack_field(map, "cost_per_hour"), rental->price);
    msgpack_put_time(msgpack_field(map, "ordered_at"), rental->ordered_at_ms);
    msgpack_put_time(msgpack_field(map, "taken_back_at"), rental->taken_at_ms);
    msgpack_put_text(msgpack_field(map, "reason"), rental->note);
}

void rental_label_host(const struct rental *rental, struct ontology *ontology)
{
    struct entity host = ontology_add_host(ontology, slice_of(rental->host));
    struct slice rest = msgpack_items(buffer_slice(&rental->values));
    for (struct slice key, stored; msgpack_take(&rest, &key) && msgpack_take(&rest, &stored);) {
        resource_id resource = schema_find(ontology_schema(ontology), msgpack_bytes(key));
        char *text = msgpack_copy_text(stored);
        if (resource != RESOURCE_NONE)
            ontology_describe(ontology, host, resource,
                              text ? value_string(text)
                              : msgpack_is(stored, MSGPACK_BOOL)
                                  ? value_boolean(msgpack_bool(stored, false))
                                  : value_number(msgpack_number(stored, NAN)));
        free(text);
    }
}

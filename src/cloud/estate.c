#include "cloud/estate.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "cloud/budget.h"
#include "cloud/errands.h"

#define RENTAL_KEY ESTATE_PREFIX "rental/%016" PRId64

enum {
    MOST_DOUBLINGS = 5,
    MOST_PAUSE_DOUBLINGS = 8,
    PAUSE_POLLS = 6,
};

static void destroy_supplier(struct supplier *supplier)
{
    ARRAY_EACH (offer, &supplier->offers) {
        free((*offer)->id);
        free((*offer)->problem);
        free(*offer);
    }
    ARRAY_FREE(&supplier->offers);
    free(supplier->name);
    free(supplier->problem);
    free(supplier);
}

void estate_free(struct estate *estate)
{
    ARRAY_EACH (rental, &estate->rentals)
        rental_destroy(*rental);
    ARRAY_EACH (supplier, &estate->suppliers)
        destroy_supplier(*supplier);
    ARRAY_EACH (errand, &estate->errands)
        errand_destroy(*errand);
    ARRAY_EACH (excuse, &estate->excuses)
        free(excuse->text);
    ARRAY_EACH (spending, &estate->spent)
        free(spending->payer);
    ARRAY_FREE(&estate->rentals);
    ARRAY_FREE(&estate->dropped);
    ARRAY_FREE(&estate->suppliers);
    ARRAY_FREE(&estate->errands);
    ARRAY_FREE(&estate->excuses);
    ARRAY_FREE(&estate->spent);
}

bool estate_restore(struct estate *estate, struct slice key, struct slice record)
{
    if (slice_is(key, "books")) {
        estate->last_id = msgpack_get_int(record, "last_id", 0);
        estate->month_ms = msgpack_get_int(record, "month", 0);
        struct slice rest = msgpack_items(msgpack_get(record, "spent"));
        for (struct slice payer, amount;
             msgpack_take(&rest, &payer) && msgpack_take(&rest, &amount);)
            ARRAY_PUSH(&estate->spent, (struct spending){slice_copy(msgpack_bytes(payer)),
                                                         msgpack_number(amount, 0)});
        return msgpack_is(record, MSGPACK_MAP);
    }
    struct rental *rental = slice_starts_with(key, "rental/") ? rental_decode(record) : NULL;
    if (!rental)
        return false;
    ARRAY_PUSH(&estate->rentals, rental);
    rental->idle_since_ms = estate->now_ms;
    if (rental->host)
        rental_label_host(rental, estate->scheduler->fleet.ontology);
    return true;
}

static void encode_books(const struct estate *estate, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "last_id"), estate->last_id);
    msgpack_put_int(msgpack_field(map, "month"), estate->month_ms);
    struct msgpack_open spent = msgpack_begin_map(msgpack_field(map, "spent"));
    ARRAY_EACH (spending, &estate->spent)
        msgpack_put_double(msgpack_field(spent, spending->payer), spending->amount);
}

void estate_save(struct estate *estate,
                 void (*write)(void *context, const char *key, struct slice record), void *context)
{
    struct buffer record = {0};
    char key[64];
    if (estate->are_books_unsaved) {
        encode_books(estate, &record);
        write(context, ESTATE_PREFIX "books", buffer_slice(&record));
    }
    estate->are_books_unsaved = false;
    ARRAY_EACH (rental, &estate->rentals) {
        if (!(*rental)->is_unsaved)
            continue;
        (*rental)->is_unsaved = (*rental)->is_new = false;
        record.size = 0;
        rental_encode(*rental, &record);
        snprintf(key, sizeof(key), RENTAL_KEY, (*rental)->id);
        write(context, key, buffer_slice(&record));
    }
    ARRAY_EACH (id, &estate->dropped) {
        snprintf(key, sizeof(key), RENTAL_KEY, *id);
        write(context, key, (struct slice){0});
    }
    estate->dropped.count = 0;
    buffer_free(&record);
}

struct rental *estate_find(const struct estate *estate, int64_t id)
{
    ARRAY_EACH (rental, &estate->rentals) {
        if ((*rental)->id == id)
            return *rental;
    }
    return NULL;
}

struct supplier *estate_supplier(struct estate *estate, const char *name)
{
    ARRAY_EACH (known, &estate->suppliers) {
        if (strcmp((*known)->name, name) == 0)
            return *known;
    }
    struct supplier *supplier = MEMORY_NEW(struct supplier);
    supplier->name = text_copy(name);
    ARRAY_PUSH(&estate->suppliers, supplier);
    return supplier;
}

struct offer *estate_offer(struct estate *estate, const char *provider, const char *template)
{
    struct supplier *supplier = estate_supplier(estate, provider);
    ARRAY_EACH (known, &supplier->offers) {
        if (strcmp((*known)->id, template) == 0)
            return *known;
    }
    struct offer *offer = MEMORY_NEW(struct offer);
    *offer = (struct offer){text_copy(template), false, NAN, NAN, NAN, INFINITY, INFINITY};
    ARRAY_PUSH(&supplier->offers, offer);
    return offer;
}

static int64_t whole_of(double offered, double unit, double most)
{
    return offered > 0 && offered <= most ? (int64_t)(offered * unit) : 0;
}

struct offer_size offer_size(const struct offer *offer, const struct cloud_template *template)
{
    return (struct offer_size){
        template->cpus ? template->cpus : whole_of(offer->cpus, 1, FLEET_MAX_CPU_INDEX),
        template->mem_bytes ? template->mem_bytes
                            : whole_of(offer->mem_mib, (double)UNITS_MIB, 1e9),
        template->gpus >= 0 ? template->gpus : whole_of(offer->gpus, 1, FLEET_MAX_GPU_INDEX)};
}

double offer_left(struct estate *estate, const struct cloud_provider *provider,
                  const struct cloud_template *template)
{
    const struct offer *offer = estate_offer(estate, provider->name, template->id);
    double left = fmin(offer->most, (double)template->most_hosts);
    ARRAY_EACH (rental, &estate->rentals)
        left -= rental_is_of(*rental, provider->name, template->id);
    return fmax(0, fmin(left, offer->available));
}

const char *offer_problem(struct estate *estate, const char *provider, const struct offer *offer)
{
    const struct supplier *supplier = estate_supplier(estate, provider);
    if (!offer->is_listed)
        return supplier->has_answered ? "its provider does not list it"
               : supplier->problem    ? supplier->problem
                                      : "its provider has yet to answer";
    ARRAY_EACH (rental, &estate->rentals) {
        if (rental_is_of(*rental, provider, offer->id) && (*rental)->state == RENTAL_DOUBTED)
            return "an order is in doubt; see `tutti cloud`";
    }
    return offer->paused_until_ms > estate->now_ms ? offer->problem : NULL;
}

/* What an agent senses is not taken on trust. */
void estate_encode_values(const struct estate *estate, const struct cloud_template *template,
                          struct buffer *out)
{
    if (template->own_hosts.count)
        return;
    const struct schema *schema = ontology_schema(estate->scheduler->fleet.ontology);
    struct msgpack_open map = msgpack_begin_map(out);
    ARRAY_EACH (each, &template->values) {
        const struct resource *resource = schema_resource(schema, each->resource);
        if (!resource->administered)
            continue;
        struct buffer *at = msgpack_field(map, resource->name);
        if (each->value.type == VALUE_STRING)
            msgpack_put_text(at, each->value.string);
        else if (each->value.type == VALUE_BOOLEAN)
            msgpack_put_bool(at, each->value.boolean);
        else
            msgpack_put_double(at, each->value.number);
    }
}

struct rental *estate_add(struct estate *estate, const struct cloud_provider *provider,
                          const struct cloud_template *template, const char *payer)
{
    struct rental *rental = MEMORY_NEW(struct rental);
    int64_t id = ++estate->last_id;
    *rental = (struct rental){id,
                              id,
                              .provider = text_copy(provider->name),
                              .template = text_copy(template->id),
                              .payer = text_copy(payer),
                              .price = template->price,
                              .ordered_at_ms = estate->now_ms,
                              .is_own = template->own_hosts.count,
                              .is_new = true};
    estate_encode_values(estate, template, &rental->values);
    rental_enter(rental, RENTAL_ASKING, estate->now_ms);
    ARRAY_PUSH(&estate->rentals, rental);
    estate->are_books_unsaved = true;
    return rental;
}

void estate_pause(struct estate *estate, const struct rental *rental, const char *why)
{
    struct offer *offer = estate_offer(estate, rental->provider, rental->template);
    free(offer->problem);
    offer->problem = text_copy(why);
    if (offer->paused_until_ms > estate->now_ms) /* those of one order fail as one */
        return;
    offer->paused_until_ms =
        estate->now_ms + (PAUSE_POLLS * estate->settings->poll_ms << offer->failures);
    offer->failures += offer->failures < MOST_PAUSE_DOUBLINGS;
}

int64_t estate_retry_ms(const struct estate *estate, int64_t failures)
{
    return estate->now_ms +
           (estate->settings->poll_ms << (failures < MOST_DOUBLINGS ? failures : MOST_DOUBLINGS));
}

struct machine *estate_machine(const struct estate *estate, const char *name)
{
    const struct fleet *fleet = &estate->scheduler->fleet;
    struct entity host;
    return name && ontology_find(fleet->ontology, ENTITY_HOST, slice_of(name), &host)
               ? fleet_machine(fleet, host.row)
               : NULL;
}

uint64_t estate_purse(const struct estate *estate, const struct rental *rental)
{
    const uint64_t nobodys = 2; /* a consumer's is odd */
    if (rental->is_own || estate->settings->budgets.count < 2)
        return 0;
    const struct consumer *payer =
        consumer_tree_find(estate->scheduler->governance->consumers, slice_of(rental->payer));
    return payer && payer->purse ? payer->purse : nobodys;
}

void estate_end(struct estate *estate, struct rental *rental)
{
    if (rental->machine_id)
        budget_close(estate, rental);
    rental_enter(rental, RENTAL_GONE, estate->now_ms);
    estate_supplier(estate, rental->provider)->templates_due_ms = 0; /* it has one more to give */
}

void estate_tidy(struct estate *estate)
{
    size_t kept = 0;
    for (size_t i = 0; i < estate->rentals.count; i++) {
        struct rental *rental = estate->rentals.items[i];
        if (rental->state != RENTAL_GONE || rental->request_id || rental->host) {
            estate->rentals.items[kept++] = rental;
            continue;
        }
        ARRAY_PUSH(&estate->dropped, rental->id);
        rental_destroy(rental);
    }
    estate->rentals.count = kept;
}

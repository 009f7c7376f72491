#include "gateway/neighbours.h"

#include "route/allot.h"
#include "route/trade.h"
#include "wire/msgpack.h"

void neighbours_free(struct neighbours *neighbours)
{
    ARRAY_FREE(&neighbours->by_row);
}

static uint32_t take_count(struct slice *cursor, uint32_t fallback)
{
    struct slice value;
    int64_t count = msgpack_take(cursor, &value) ? msgpack_int(value, -1) : -1;
    return count < 0 ? fallback : count < INT32_MAX ? (uint32_t)count : INT32_MAX;
}

static uint32_t cap_at(const struct neighbours *neighbours, const struct config *config,
                       uint32_t row)
{
    const struct watched *watched = neighbours->watches->rows.items[row];
    return watched ? watches_cap_of(watched, config) : 0;
}

static bool take_terms(struct neighbours *neighbours, struct slice terms)
{
    struct router *router = neighbours->hub->router;
    const struct ontology *ontology = tally_ontology(neighbours->watches->tally);
    neighbours->count = (uint16_t)msgpack_get_int(terms, "others", 0);
    neighbours->busy_count = (uint16_t)msgpack_get_int(terms, "busy", 0);
    neighbours->by_row.count = 0;
    for (uint32_t row = 0; row < neighbours->watches->rows.count; row++)
        ARRAY_PUSH(&neighbours->by_row,
                   (struct route_elsewhere){.own_at_news = router_active(router, row)});
    bool has_made_room = !neighbours->count;
    struct slice rest = msgpack_items(msgpack_get(terms, "instances"));
    for (struct slice item, name; msgpack_take(&rest, &item);) {
        struct slice fields = msgpack_items(item);
        struct entity instance;
        if (!msgpack_take(&fields, &name) ||
            !ontology_find(ontology, ENTITY_INSTANCE, msgpack_bytes(name), &instance))
            continue;
        uint32_t had = router_allowance(router, instance.row);
        neighbours->by_row.items[instance.row].active = take_count(&fields, 0);
        neighbours->by_row.items[instance.row].queued_bytes = take_count(&fields, 0);
        uint32_t allowance = take_count(&fields, had);
        router_allow(router, instance.row, allowance);
        has_made_room |= allowance > had;
    }
    return has_made_room;
}

struct wish {
    const char *consumer;
    size_t count;
};

struct wishes {
    ARRAY(struct wish) all;
};

static void note_waiting(void *by_row, uint32_t row, const char *consumer, size_t count)
{
    ARRAY_PUSH(&((struct wishes *)by_row)[row].all, (struct wish){consumer, count});
}

static void put_row(const struct neighbours *neighbours, uint32_t row, uint32_t cap,
                    const struct wishes *wishes, bool has_refused, int64_t now_ms,
                    struct msgpack_open instances)
{
    const struct router *router = neighbours->hub->router;
    uint32_t active = atomic_load(&router->rows[row].active); /* in order; see router_allow() */
    uint32_t allowance = router_allowance(router, row);
    if (!active && !cap)
        return;
    struct msgpack_open fields = msgpack_begin_array(msgpack_item(instances));
    msgpack_put_text(msgpack_item(fields), ontology_name(tally_ontology(neighbours->watches->tally),
                                                         (struct entity){ENTITY_INSTANCE, row}));
    msgpack_put_int(msgpack_item(fields), active);
    msgpack_put_int(msgpack_item(fields), (int64_t)prefill_queued_bytes(
                                              &router->rows[row].prefill.outlook, 1000 * now_ms));
    msgpack_put_int(msgpack_item(fields), cap);
    msgpack_put_int(msgpack_item(fields), allowance < cap ? allowance : cap);
    struct msgpack_open waiting = msgpack_begin_array(msgpack_item(fields));
    for (size_t i = 0; cap && i < wishes->all.count; i++) {
        msgpack_put_text(msgpack_item(waiting), wishes->all.items[i].consumer);
        msgpack_put_int(msgpack_item(waiting), (int64_t)wishes->all.items[i].count);
    }
    if (has_refused && active >= allowance) { /* with `queue.limit: 0`, nothing else would ask */
        msgpack_put_nil(msgpack_item(waiting));
        msgpack_put_int(msgpack_item(waiting), 1);
    }
}

static void put_answer(struct neighbours *neighbours, const struct config *config, int64_t now_ms,
                       struct buffer *answer)
{
    struct hub *hub = neighbours->hub;
    size_t row_count = neighbours->watches->rows.count;
    uint64_t refusals = hub->books->refusals[429 - BOOKS_FIRST_STATUS];
    struct wishes *wishes = memory_zeroed(row_count, sizeof(*wishes));
    waitlist_visit_demand(&hub->waitlist, note_waiting, wishes);
    struct msgpack_open instances =
        msgpack_begin_array(msgpack_field(msgpack_begin_map(answer), "instances"));
    for (uint32_t row = 0; row < row_count; row++) {
        put_row(neighbours, row, cap_at(neighbours, config, row), &wishes[row],
                refusals != neighbours->refusals, now_ms, instances);
        ARRAY_FREE(&wishes[row].all);
    }
    neighbours->refusals = refusals;
    free(wishes);
}

/* Sets the allowances that the broker does not. */
static void allow_the_rest(struct neighbours *neighbours, const struct config *config)
{
    const struct ontology *ontology = tally_ontology(neighbours->watches->tally);
    struct route_ids ids = route_ids_of(ontology_schema(ontology));
    for (uint32_t row = 0; row < neighbours->watches->rows.count; row++) {
        struct router *router = neighbours->hub->router;
        uint32_t cap = cap_at(neighbours, config, row);
        if (!cap || !neighbours->count) {
            router_allow(router, row, ROUTER_UNLIMITED);
        } else if (!neighbours->heard_at_ms) {
            uint32_t own = neighbours->watches->rows.items[row]->active_at_scrape;
            double scraped = route_news_of(ontology, &ids, row, true).requests;
            router_allow(router, row, allot_unaided(cap, neighbours->count + 1, own, scraped));
        } else if (router_allowance(router, row) ==
                   ROUTER_UNLIMITED) { /* it is new to the broker */
            router_allow(router, row, allot_unaided(cap, neighbours->count + 1, 0, NAN));
        }
    }
}

bool neighbours_trade(struct neighbours *neighbours, const struct config *config,
                      struct slice terms, int64_t now_ms, struct buffer *answer)
{
    bool has_made_room = take_terms(neighbours, terms);
    neighbours->heard_at_ms = now_ms;
    allow_the_rest(neighbours, config);
    put_answer(neighbours, config, now_ms, answer);
    return has_made_room;
}

bool neighbours_review(struct neighbours *neighbours, const struct config *config, int64_t now_ms)
{
    if (!neighbours->count)
        return false;
    bool fades = neighbours->heard_at_ms && now_ms - neighbours->heard_at_ms > ROUTE_TRADE_FADE_MS;
    if (fades)
        neighbours->heard_at_ms = 0;
    allow_the_rest(neighbours, config);
    return fades;
}

struct route_elsewhere neighbours_on(const struct neighbours *neighbours, uint32_t row)
{
    if (!neighbours->heard_at_ms || row >= neighbours->by_row.count)
        return (struct route_elsewhere){neighbours->count};
    struct route_elsewhere elsewhere = neighbours->by_row.items[row];
    elsewhere.gateways = neighbours->count;
    elsewhere.echoes = neighbours->busy_count;
    return elsewhere;
}

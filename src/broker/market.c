#include "broker/market.h"

#include "net/ticker.h"
#include "os/clock.h"
#include "route/allot.h"
#include "route/trade.h"
#include "wire/msgpack.h"

enum {
    PERIOD_MS = 100,
    HURRIED_PERIOD_MS = 50, /* while requests wait */
    GATHERING_MS = 2000,    /* in which the others may yet find a new leader */
};

/* One gateway's on one instance. */
struct load {
    uint32_t active, queued_bytes, cap, allowance, waiting;
    size_t first_want, want_count;
    double credit;
};

struct trader {
    struct market *market;
    struct list link;
    struct peer *peer;
    ARRAY(struct load) loads; /* by row */
    ARRAY(struct allot_want) wants;
    bool is_busy;
    bool is_asked;
    bool is_known; /* it has answered, and has not been alone since */
    bool knows_it_is_alone;
    int64_t entered_at_ms;
    int64_t asked_at_ms; /* 0 if never */
    struct buffer terms; /* these two are for the round under way */
    struct msgpack_open rows;
};

struct market {
    struct broker *broker; /* once a gateway has entered */
    struct list traders;
    struct ticker *ticker;
    int64_t round_at_ms;
    struct parties parties;
    struct contest contest;
    /* The working of a round. */
    ARRAY(struct trader *) present;
    ARRAY(struct allot_claim) claims;
    ARRAY(struct allot_want) wants;
};

/* The tree is borrowed, and may be another at each turn of the loop. */
static void adopt_tree(struct market *market)
{
    const struct scheduler *scheduler = &market->broker->scheduler;
    parties_adopt(&market->parties, scheduler->governance->consumers,
                  governance_plan_at(scheduler->governance,
                                     clock_wall_ms() + scheduler->utc_offset_ms, &(int64_t){0}));
}

static uint32_t take_count(struct slice *cursor)
{
    int64_t count;
    return msgpack_take_int(cursor, INT32_MAX, &count) ? (uint32_t)count : 0;
}

static uint32_t add_counts(uint32_t a, uint32_t b)
{
    return a + b < INT32_MAX ? a + b : INT32_MAX;
}

static struct load *load_at(struct trader *trader, uint32_t row)
{
    while (trader->loads.count <= row)
        ARRAY_PUSH(&trader->loads, (struct load){0});
    return &trader->loads.items[row];
}

static void read_load(struct trader *trader, struct load *load, struct slice fields)
{
    struct parties *parties = &trader->market->parties;
    load->active = take_count(&fields);
    load->queued_bytes = take_count(&fields);
    load->cap = take_count(&fields);
    load->allowance = take_count(&fields);
    load->first_want = trader->wants.count;
    struct slice list = {0};
    msgpack_take(&fields, &list);
    for (struct slice rest = msgpack_items(list), path; msgpack_take(&rest, &path);) {
        uint32_t count = take_count(&rest);
        const struct consumer *consumer =
            msgpack_bytes(path).size ? consumer_tree_find(parties->tree, msgpack_bytes(path))
                                     : NULL;
        load->waiting = add_counts(load->waiting, count);
        if (consumer && count)
            ARRAY_PUSH(
                &trader->wants,
                (struct allot_want){0, parties_get(parties, slice_of(consumer->path)), count});
    }
    load->want_count = trader->wants.count - load->first_want;
    trader->is_busy |= load->active || load->waiting;
}

static void on_answered(void *context, struct slice result, const struct error *error)
{
    struct trader *trader = context;
    if (error) /* it stays asked, and so fades */
        return;
    trader->is_asked = trader->is_busy = false;
    trader->is_known = !trader->knows_it_is_alone;
    trader->wants.count = 0;
    ARRAY_EACH (load, &trader->loads)
        *load = (struct load){.credit = load->credit};
    adopt_tree(trader->market);
    struct slice rest = msgpack_items(msgpack_get(result, "instances"));
    for (struct slice item, name; msgpack_take(&rest, &item);) {
        struct slice fields = msgpack_items(item);
        struct entity instance;
        if (msgpack_take(&fields, &name) &&
            ontology_find(trader->market->broker->ontology, ENTITY_INSTANCE, msgpack_bytes(name),
                          &instance))
            read_load(trader, load_at(trader, instance.row), fields);
    }
}

/* Leaves a claim for each that is present. */
static void allot(struct market *market, uint32_t row, uint32_t cap, double elapsed_s)
{
    market->claims.count = market->wants.count = 0;
    ARRAY_EACH (trader, &market->present) {
        const struct load *load = load_at(*trader, row);
        for (size_t i = 0; i < load->want_count; i++) {
            struct allot_want want = (*trader)->wants.items[load->first_want + i];
            want.claim = market->claims.count;
            ARRAY_PUSH(&market->wants, want);
        }
        ARRAY_PUSH(&market->claims, (struct allot_claim){load->active, load->waiting,
                                                         load->allowance, .credit = load->credit});
    }
    allot_weigh(market->claims.items, market->wants.items, market->wants.count, &market->contest);
    allot_divide(market->claims.items, market->claims.count, cap, elapsed_s);
}

/* No place is moved while any gateway has yet to say what it holds. Returns whether requests wait
 * for the instance. */
static bool trade_row(struct market *market, uint32_t row, bool may_allot, double elapsed_s)
{
    int64_t active = 0, queued_bytes = 0;
    uint32_t cap = 0;
    bool is_wanted = false;
    ARRAY_EACH (trader, &market->present) {
        const struct load *load = load_at(*trader, row);
        active += load->active;
        queued_bytes += load->queued_bytes;
        is_wanted |= load->waiting > 0;
        cap = may_allot && load->cap && (!cap || load->cap < cap) ? load->cap : cap;
    }
    if (cap)
        allot(market, row, cap, elapsed_s);
    const char *name =
        ontology_name(market->broker->ontology, (struct entity){ENTITY_INSTANCE, row});
    for (size_t i = 0; (cap || active) && i < market->present.count; i++) {
        struct trader *trader = market->present.items[i];
        struct load *load = load_at(trader, row);
        load->credit = cap ? market->claims.items[i].credit : 0;
        if (trader->is_asked)
            continue;
        struct msgpack_open fields = msgpack_begin_array(msgpack_item(trader->rows));
        msgpack_put_text(msgpack_item(fields), name);
        msgpack_put_int(msgpack_item(fields), active - load->active);
        msgpack_put_int(msgpack_item(fields), queued_bytes - load->queued_bytes);
        if (!cap) {
            msgpack_put_nil(msgpack_item(fields));
            continue;
        }
        uint32_t grant = market->claims.items[i].grant;
        msgpack_put_int(msgpack_item(fields), grant);
        load->allowance = grant > load->allowance ? grant : load->allowance;
    }
    return is_wanted;
}

static void begin_terms(struct market *market)
{
    int64_t busy = 0;
    ARRAY_EACH (trader, &market->present)
        busy += (*trader)->is_busy;
    ARRAY_EACH (trader, &market->present) {
        (*trader)->terms.size = 0;
        struct msgpack_open map = msgpack_begin_map(&(*trader)->terms);
        msgpack_put_int(msgpack_field(map, "others"), (int64_t)market->present.count - 1);
        msgpack_put_int(msgpack_field(map, "busy"), busy - (*trader)->is_busy);
        (*trader)->rows = msgpack_begin_array(msgpack_field(map, "instances"));
    }
}

static void send_terms(struct trader *trader, int64_t now_ms)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_answered};
    bool is_alone = trader->market->present.count == 1;
    if (trader->is_asked ||
        (is_alone && (trader->knows_it_is_alone ||
                      (!trader->asked_at_ms && now_ms - trader->entered_at_ms < GATHERING_MS))))
        return;
    trader->knows_it_is_alone = is_alone;
    trader->is_known &= !is_alone;
    trader->is_asked = true;
    trader->asked_at_ms = now_ms;
    rpc_call(trader->peer->rpc, ROUTE_TRADE_METHOD, buffer_slice(&trader->terms), &handlers,
             trader);
}

static void hold_round(void *context)
{
    struct market *market = context;
    int64_t now_ms = clock_steady_ms();
    double elapsed_s = (double)(now_ms - market->round_at_ms) / 1000;
    bool is_settled = true, is_hurried = false, are_all_known = true;
    market->round_at_ms = now_ms;
    market->present.count = 0;
    LIST_EACH (struct trader, trader, &market->traders, link) {
        if (!trader->is_asked || now_ms - trader->asked_at_ms <= ROUTE_TRADE_FADE_MS)
            ARRAY_PUSH(&market->present, trader);
        is_settled &= trader->knows_it_is_alone && market->traders.next == market->traders.previous;
    }
    if (is_settled)
        return;
    adopt_tree(market);
    begin_terms(market);
    ARRAY_EACH (trader, &market->present)
        are_all_known &= (*trader)->is_known;
    uint32_t rows =
        market->present.count > 1 ? ontology_count(market->broker->ontology, ENTITY_INSTANCE) : 0;
    for (uint32_t row = 0; row < rows; row++)
        is_hurried |= trade_row(market, row, are_all_known, fmin(elapsed_s, 1));
    ARRAY_EACH (trader, &market->present)
        send_terms(*trader, now_ms);
    ticker_once(market->ticker, is_hurried ? HURRIED_PERIOD_MS : PERIOD_MS);
}

struct market *market_create(uv_loop_t *loop)
{
    struct market *market = MEMORY_NEW(struct market);
    list_init(&market->traders);
    market->ticker = ticker_create(loop, hold_round, market);
    return market;
}

void market_destroy(struct market *market)
{
    ticker_destroy(market->ticker);
    parties_free(&market->parties);
    ARRAY_FREE(&market->present);
    ARRAY_FREE(&market->claims);
    ARRAY_FREE(&market->wants);
    free(market);
}

struct trader *market_enter(struct market *market, struct peer *gateway)
{
    struct trader *trader = MEMORY_NEW(struct trader);
    *trader = (struct trader){market, .peer = gateway, .entered_at_ms = clock_steady_ms()};
    market->broker = gateway->broker;
    list_append(&market->traders, &trader->link);
    ticker_once(market->ticker, 0);
    return trader;
}

void market_leave(struct trader *trader)
{
    if (!trader)
        return;
    list_remove(&trader->link);
    ARRAY_FREE(&trader->loads);
    ARRAY_FREE(&trader->wants);
    buffer_free(&trader->terms);
    free(trader);
}

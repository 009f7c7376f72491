/* An entry as it is stored. `days` has an array of the measures for each day, and `tab` is there
 * only while the attempt lasts. */
#include <inttypes.h>
#include <stdio.h>

#include "ledger/calendar.h"
#include "ledger/entry.h"
#include "request/labels.h"

static void encode_lease(const struct lease *lease, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "rank"), lease->rank);
    msgpack_put_text(msgpack_field(map, "host"), lease->tariff->host);
    ASSET_EACH (asset)
        msgpack_put_int(msgpack_field(map, asset_name(asset)), lease->amount.of[asset]);
    msgpack_put_double(msgpack_field(map, "host_share"), lease->host_share);
    msgpack_put_int(msgpack_field(map, "from_ms"), lease->from_ms);
    msgpack_put_double(msgpack_field(map, "cost"), lease->cost);
    msgpack_put_double(msgpack_field(map, "priced"), lease->priced);
    msgpack_put_double(msgpack_field(map, "owned"), lease->owned);
}

static void encode_tab(const struct tab *tab, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "group"), tab->group);
    msgpack_put_int(msgpack_field(map, "evictions"), tab->evictions);
    struct msgpack_open leases = msgpack_begin_array(msgpack_field(map, "leases"));
    ARRAY_EACH (lease, &tab->leases)
        encode_lease(lease, msgpack_item(leases));
}

void charge_encode(const struct charge *charge, struct buffer *out)
{
    struct msgpack_open measures = msgpack_begin_array(out);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        msgpack_put_double(msgpack_item(measures), charge->of[measure]);
}

static void encode_charges(const struct charges *charges, struct buffer *out)
{
    struct msgpack_open days = msgpack_begin_array(out);
    for (size_t day = 0; day < charges->count; day++)
        charge_encode(&charges->days[day], msgpack_item(days));
}

static void write_record(const struct entry *entry, struct slice record, struct ledger_sink sink)
{
    char key[80];
    snprintf(key, sizeof(key), ENTRY_PREFIX "%016" PRId64 "/%010" PRId64, entry->job,
             entry->attempt);
    sink.write(sink.context, key, record);
}

void entry_erase(const struct entry *entry, struct ledger_sink sink)
{
    write_record(entry, (struct slice){0}, sink);
}

void entry_save(const struct entry *entry, struct ledger_sink sink)
{
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "job"), entry->job);
    msgpack_put_int(msgpack_field(map, "attempt"), entry->attempt);
    msgpack_put_text(msgpack_field(map, "name"), entry->name);
    msgpack_put_text(msgpack_field(map, "consumer"), entry->payer->consumer);
    msgpack_put_text(msgpack_field(map, "user"), entry->payer->user);
    msgpack_put_text(msgpack_field(map, "group"), entry->payer->group);
    labels_encode(entry->payer->labels, msgpack_field(map, "labels"));
    msgpack_put_int(msgpack_field(map, "started_at_ms"), entry->started_at_ms);
    msgpack_put_int(msgpack_field(map, "ended_at_ms"), entry->ended_at_ms);
    msgpack_put_int(msgpack_field(map, "members"), entry->members);
    msgpack_put_text(msgpack_field(map, "outcome"), outcome_name(entry->outcome));
    msgpack_put_int(msgpack_field(map, "exit_code"), entry->exit_code);
    encode_charges(&entry->charges, msgpack_field(map, "days"));
    if (entry->tab)
        encode_tab(entry->tab, msgpack_field(map, "tab"));
    write_record(entry, buffer_slice(&record), sink);
    buffer_free(&record);
}

static bool is_time(int64_t ms)
{
    return ms >= 0 && calendar_day(ms) <= CALENDAR_LAST_DAY;
}

static bool decode_lease(struct entry *entry, struct slice map, struct rates *rates)
{
    struct lease lease = {
        .rank = msgpack_get_int(map, "rank", -1),
        .host_share = msgpack_number(msgpack_get(map, "host_share"), 0),
        .tariff = rates_tariff(rates, msgpack_get_bytes(map, "host")),
        .from_ms = msgpack_get_int(map, "from_ms", -1),
        .cost = msgpack_number(msgpack_get(map, "cost"), 0),
        .priced = msgpack_number(msgpack_get(map, "priced"), 0),
        .owned = msgpack_number(msgpack_get(map, "owned"), 0),
    };
    ASSET_EACH (asset) {
        lease.amount.of[asset] = msgpack_get_int(map, asset_name(asset), -1);
        if (lease.amount.of[asset] < 0 || lease.amount.of[asset] > ASSETS_MOST)
            return false;
    }
    entry_add_lease(entry, rates, &lease);
    return lease.rank >= 0 && lease.from_ms >= entry->started_at_ms && is_time(lease.from_ms);
}

static bool decode_tab(struct entry *entry, struct slice map, struct payers *payers,
                       struct rates *rates)
{
    entry_open_tab(entry, payers_text(payers, msgpack_get_bytes(map, "group")),
                   msgpack_get_int(map, "evictions", 0));
    struct slice rest = msgpack_items(msgpack_get(map, "leases"));
    for (struct slice lease; msgpack_take(&rest, &lease);) {
        if (!decode_lease(entry, lease, rates))
            return false;
    }
    return entry->tab->group != NULL;
}

/* A later release may add measures at the end. */
bool charge_decode(struct charge *charge, struct slice list)
{
    struct slice rest = msgpack_items(list), number;
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        if (!msgpack_take(&rest, &number))
            return false;
        charge->of[measure] = msgpack_number(number, 0);
    }
    return true;
}

static bool decode_charges(struct charges *charges, struct slice array)
{
    if (msgpack_count(array) > array.size)
        return false;
    charges->count = msgpack_count(array);
    charges->days = charges->count ? memory_zeroed(charges->count, sizeof(*charges->days)) : NULL;
    struct slice days = msgpack_items(array), day;
    for (size_t i = 0; i < charges->count && msgpack_take(&days, &day); i++) {
        if (!charge_decode(&charges->days[i], day))
            return false;
    }
    return msgpack_is(array, MSGPACK_ARRAY);
}

enum field {
    JOB,
    ATTEMPT,
    NAME,
    CONSUMER,
    USER,
    GROUP,
    LABELS,
    STARTED,
    ENDED,
    MEMBERS,
    OUTCOME,
    EXIT_CODE,
    DAYS,
    TAB,
    FIELD_COUNT,
};

/* In one pass, since a load may read millions. The keys usually come in this order. */
static void split(struct slice record, struct slice fields[FIELD_COUNT])
{
    static const char *const keys[FIELD_COUNT] = {
        "job",           "attempt",     "name",    "consumer", "user",      "group", "labels",
        "started_at_ms", "ended_at_ms", "members", "outcome",  "exit_code", "days",  "tab",
    };
    struct slice rest = msgpack_items(record), key, value;
    for (size_t usual = 0; msgpack_take(&rest, &key) && msgpack_take(&rest, &value); usual++) {
        for (size_t i = usual; i < usual + FIELD_COUNT; i++) {
            if (slice_is(msgpack_bytes(key), keys[i % FIELD_COUNT])) {
                fields[i % FIELD_COUNT] = value;
                break;
            }
        }
    }
}

bool entry_decode(struct entry *entry, struct slice record, struct payers *payers,
                  struct rates *rates)
{
    struct slice fields[FIELD_COUNT] = {0};
    split(record, fields);
    *entry = (struct entry){
        .job = msgpack_int(fields[JOB], 0),
        .attempt = msgpack_int(fields[ATTEMPT], 0),
        .payer =
            payers_decode(payers, fields[CONSUMER], fields[USER], fields[GROUP], fields[LABELS]),
        .name = msgpack_copy_text(fields[NAME]),
        .started_at_ms = msgpack_int(fields[STARTED], -1),
        .ended_at_ms = msgpack_int(fields[ENDED], -1),
        .members = (int32_t)msgpack_int(fields[MEMBERS], 0),
        .exit_code = (int16_t)msgpack_int(fields[EXIT_CODE], JOB_NO_EXIT_CODE),
    };
    while (entry->outcome < OUTCOME_COUNT &&
           !slice_is(msgpack_bytes(fields[OUTCOME]), outcome_name(entry->outcome)))
        entry->outcome++;
    return entry->job > 0 && entry->payer && entry->outcome < OUTCOME_COUNT &&
           entry->members >= 0 && is_time(entry->started_at_ms) && is_time(entry->ended_at_ms) &&
           decode_charges(&entry->charges, fields[DAYS]) &&
           (entry->outcome != OUTCOME_RUNNING || decode_tab(entry, fields[TAB], payers, rates));
}

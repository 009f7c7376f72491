#include "ledger/digest.h"

#include <inttypes.h>
#include <stdio.h>

#include "ledger/calendar.h"
#include "request/labels.h"

enum {
    BATCH_ATTEMPTS = 1000
};

static void add_to(struct map *sums, struct arena *arena, struct day_key key,
                   const struct charge *charge)
{
    struct day_sum *sum = map_get(sums, (struct slice){(const char *)&key, sizeof(key)});
    if (!sum) {
        sum = ARENA_NEW(arena, struct day_sum);
        *sum = (struct day_sum){key};
        map_put(sums, (struct slice){(const char *)&sum->key, sizeof(key)}, sum);
    }
    charge_add(&sum->charge, charge);
}

static void encode_sum(const struct day_sum *sum, struct buffer *out)
{
    const struct payer *payer = sum->key.payer;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "consumer"), payer->consumer);
    msgpack_put_text(msgpack_field(map, "user"), payer->user);
    msgpack_put_text(msgpack_field(map, "group"), payer->group);
    labels_encode(payer->labels, msgpack_field(map, "labels"));
    msgpack_put_int(msgpack_field(map, "day"), sum->key.day);
    charge_encode(&sum->charge, msgpack_field(map, "charge"));
}

static bool restore_sum(struct ledger *ledger, struct slice map)
{
    struct charge charge;
    struct day_key key = {payers_decode(&ledger->payers, msgpack_get(map, "consumer"),
                                        msgpack_get(map, "user"), msgpack_get(map, "group"),
                                        msgpack_get(map, "labels")),
                          msgpack_get_int(map, "day", -1)};
    if (!key.payer || key.day < 0 || key.day > CALENDAR_LAST_DAY ||
        !charge_decode(&charge, msgpack_get(map, "charge")))
        return false;
    add_to(&ledger->day_sums, &ledger->arena, key, &charge);
    return true;
}

/* `sums` and `attempts` are lists; the second may be absent. */
static void save(const struct ledger *ledger, int64_t serial, struct slice sums,
                 struct slice attempts)
{
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "serial"), serial);
    buffer_append_slice(msgpack_field(map, "sums"), sums);
    if (attempts.size)
        buffer_append_slice(msgpack_field(map, "of"), attempts);
    char key[64];
    snprintf(key, sizeof(key), DIGEST_PREFIX "%016" PRId64, serial);
    ledger->sink.write(ledger->sink.context, key, buffer_slice(&record));
    buffer_free(&record);
}

/* Erases those of the listed attempts that are still there. They are in the entries' order. */
static void erase(struct ledger *ledger, struct slice attempts)
{
    struct slice rest = msgpack_items(attempts);
    struct entry **entries = ledger->entries.items;
    size_t count = ledger->entries.count, kept = 0, seen = 0;
    for (int64_t job, attempt; msgpack_take_int(&rest, INT64_MAX, &job) &&
                               msgpack_take_int(&rest, INT64_MAX, &attempt);) {
        while (seen < count && (entries[seen]->job != job ? entries[seen]->job < job
                                                          : entries[seen]->attempt < attempt))
            entries[kept++] = entries[seen++];
        if (seen == count || entries[seen]->job != job || entries[seen]->attempt != attempt ||
            entries[seen]->tab)
            continue;
        entry_erase(entries[seen], ledger->sink);
        entry_destroy(entries[seen++]);
        ledger->ended_count--;
    }
    if (kept < seen)
        memmove((void *)&entries[kept], (void *)&entries[seen], (count - seen) * sizeof(*entries));
    ledger->entries.count -= seen - kept;
}

void digest_old(struct ledger *ledger, int64_t kept)
{
    int64_t left = kept < BATCH_ATTEMPTS ? kept : BATCH_ATTEMPTS;
    if (ledger->ended_count - left < kept)
        return;
    struct arena arena = {0};
    struct map batch = {0};
    struct buffer attempts = {0}, sums = {0};
    struct msgpack_open list = msgpack_begin_array(&attempts);
    for (struct entry **each = ledger->entries.items; left; each++) {
        const struct entry *entry = *each;
        if (entry->tab)
            continue;
        left--;
        msgpack_put_int(msgpack_item(list), entry->job);
        msgpack_put_int(msgpack_item(list), entry->attempt);
        struct day_key key = {entry->payer, calendar_day(entry->started_at_ms)};
        for (size_t i = 0; i < entry->charges.count; i++, key.day++)
            add_to(&batch, &arena, key, &entry->charges.days[i]);
    }
    list = msgpack_begin_array(&sums);
    MAP_EACH (each, &batch) {
        const struct day_sum *sum = each->value;
        encode_sum(sum, msgpack_item(list));
        add_to(&ledger->day_sums, &ledger->arena, sum->key, &sum->charge);
    }
    save(ledger, ++ledger->last_digest, buffer_slice(&sums), buffer_slice(&attempts));
    erase(ledger, buffer_slice(&attempts));
    save(ledger, ledger->last_digest, buffer_slice(&sums), (struct slice){0});
    buffer_free(&attempts);
    buffer_free(&sums);
    map_free(&batch);
    arena_free(&arena);
}

bool digest_restore(struct ledger *ledger, struct slice record)
{
    struct slice sums = msgpack_get(record, "sums"), attempts = msgpack_get(record, "of");
    int64_t serial = msgpack_get_int(record, "serial", 0);
    bool ok = serial > ledger->last_digest && msgpack_is(sums, MSGPACK_ARRAY);
    ledger->last_digest = serial;
    for (struct slice rest = msgpack_items(sums), map; ok && msgpack_take(&rest, &map);)
        ok = restore_sum(ledger, map);
    if (ok && attempts.size) {
        erase(ledger, attempts);
        save(ledger, serial, sums, (struct slice){0});
    }
    return ok;
}

#include "ledger/entry.h"

#include <math.h>

#include "ledger/calendar.h"

#define GIB 1073741824.0

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {
        [OUTCOME_RUNNING] = "running",     [OUTCOME_DONE] = "done",
        [OUTCOME_FAILED] = "failed",       [OUTCOME_EVICTED] = "evicted",
        [OUTCOME_CANCELLED] = "cancelled", [OUTCOME_LOST] = "lost",
    };
    return names[outcome];
}

void entry_open_tab(struct entry *entry, const char *group, int64_t evictions)
{
    entry->tab = MEMORY_NEW(struct tab);
    *entry->tab = (struct tab){entry, .group = group, .evictions = evictions};
    list_init(&entry->tab->link);
}

void entry_close_tab(struct entry *entry)
{
    if (!entry->tab)
        return;
    list_remove(&entry->tab->link);
    ARRAY_FREE(&entry->tab->leases);
    free(entry->tab);
    entry->tab = NULL;
}

void entry_destroy(struct entry *entry)
{
    entry_close_tab(entry);
    free(entry->charges.days);
    free(entry->name);
    free(entry);
}

void entry_add_lease(struct entry *entry, struct rates *rates, const struct lease *lease)
{
    struct tab *tab = entry->tab;
    int64_t gpu_milli = lease->amount.of[ASSET_GPU];
    if (gpu_milli && !tab->branch)
        tab->branch = rates_branch(rates, slice_of(tab->group), slice_of(entry->payer->consumer));
    if (gpu_milli)
        rates_use_branch(rates, tab->branch, gpu_milli);
    rates_use_tariff(rates, lease->tariff, 1);
    if (!tab->leases.capacity)
        ARRAY_RESERVE(&tab->leases, 1); /* most jobs have one member */
    ARRAY_PUSH(&tab->leases, *lease);
}

void entry_release(const struct entry *entry, struct rates *rates, const struct lease *lease)
{
    if (lease->amount.of[ASSET_GPU])
        rates_use_branch(rates, entry->tab->branch, -lease->amount.of[ASSET_GPU]);
    rates_use_tariff(rates, lease->tariff, -1);
}

static void lengthen(struct charges *charges, size_t count)
{
    if (count <= charges->count)
        return;
    charges->days = memory_resize(charges->days, count, sizeof(*charges->days));
    memset(charges->days + charges->count, 0, (count - charges->count) * sizeof(*charges->days));
    charges->count = count;
}

/* How far a dial has turned since a reading, which moves on. */
static double advance(const struct dial *dial, double *reading, int64_t at_ms)
{
    double before = *reading;
    *reading = dial_read(dial, at_ms);
    return *reading - before;
}

/* A dial's milliseconds as a part of a span, without the dust that rounding leaves at the ends. */
static double part_of(double ms, double span_ms)
{
    const double dust_ms = 1e-3;
    return ms < dust_ms ? 0 : ms > span_ms - dust_ms ? 1 : ms / span_ms;
}

/* Moves the lease on, within one day. */
static struct charge charge_until(struct lease *lease, const struct branch *branch, int64_t at_ms)
{
    double span_ms = (double)(at_ms - lease->from_ms);
    double hours = span_ms / CALENDAR_HOUR_MS;
    double gpu_hours = hours * (double)lease->amount.of[ASSET_GPU] / 1000;
    double owned = branch ? part_of(advance(&branch->owned, &lease->owned, at_ms), span_ms) : 0;
    double cost = advance(&lease->tariff->cost, &lease->cost, at_ms) / CALENDAR_HOUR_MS;
    double priced = part_of(advance(&lease->tariff->priced, &lease->priced, at_ms), span_ms);
    double unpriced = lease->host_share > 0 ? 1 - priced : 1;
    lease->from_ms = at_ms;
    return (struct charge){{
        [MEASURE_GPU_HOURS] = gpu_hours,
        [MEASURE_OWNED_GPU_HOURS] = gpu_hours * owned,
        [MEASURE_CPU_HOURS] = hours * (double)lease->amount.of[ASSET_CPU] / 1000,
        [MEASURE_MEM_GIB_HOURS] = hours * (double)lease->amount.of[ASSET_MEM] / GIB,
        [MEASURE_COST] = fmax(cost, 0) * lease->host_share,
        [MEASURE_UNPRICED_HOURS] = hours * unpriced,
        [MEASURE_UNPRICED_GPU_HOURS] = gpu_hours * unpriced,
    }};
}

void entry_charge(const struct entry *entry, const struct lease *lease, int64_t until_ms,
                  struct charges *charges)
{
    if (until_ms <= lease->from_ms)
        return;
    int64_t first_day = calendar_day(entry->started_at_ms);
    lengthen(charges, (size_t)(calendar_day(until_ms - 1) - first_day + 1));
    for (struct lease rest = *lease; rest.from_ms < until_ms;) {
        struct charge *day = &charges->days[calendar_day(rest.from_ms) - first_day];
        int64_t midnight_ms = calendar_next_midnight_ms(rest.from_ms);
        struct charge part = charge_until(&rest, entry->tab->branch,
                                          midnight_ms < until_ms ? midnight_ms : until_ms);
        charge_add(day, &part);
    }
}

const struct charges *entry_charges(const struct entry *entry, int64_t now_ms, struct charges *room)
{
    if (!entry->tab)
        return &entry->charges;
    room->count = 0;
    lengthen(room, entry->charges.count);
    for (size_t day = 0; day < entry->charges.count; day++)
        room->days[day] = entry->charges.days[day];
    ARRAY_EACH (lease, &entry->tab->leases)
        entry_charge(entry, lease, now_ms, room);
    return room;
}

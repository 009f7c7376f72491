#include "cloud/budget.h"

#include "base/text.h"
#include "ledger/calendar.h"

bool budget_covers(const struct cloud_budget *budget, const char *payer)
{
    return text_is_under(payer, slice_of(budget->path));
}

static double cost_so_far(const struct estate *estate, const struct rental *rental)
{
    int64_t from_ms =
        rental->ordered_at_ms > estate->month_ms ? rental->ordered_at_ms : estate->month_ms;
    return fmax(0, rental->price * (double)(estate->now_ms - from_ms) / (double)CALENDAR_HOUR_MS);
}

struct outlay budget_outlay(const struct estate *estate, const char *path)
{
    struct outlay outlay = {0};
    ARRAY_EACH (spending, &estate->spent)
        outlay.this_month += text_is_under(spending->payer, slice_of(path)) ? spending->amount : 0;
    ARRAY_EACH (each, &estate->rentals) {
        const struct rental *rental = *each;
        if (rental->is_own || rental->state == RENTAL_GONE ||
            !text_is_under(rental->payer, slice_of(path)))
            continue;
        outlay.hosts++;
        outlay.per_hour += rental->price;
        outlay.this_month += cost_so_far(estate, rental);
    }
    return outlay;
}

static bool fits(const struct cloud_budget *budget, struct outlay now, struct outlay more,
                 struct buffer *why)
{
    const char *whose = budget->path[1] ? budget->path : "the cluster";
    double per_hour = now.per_hour + more.per_hour;
    if (now.hosts + more.hosts > budget->most_hosts)
        buffer_printf(why, "%s has %.0f of its %.0f hosts", whose, now.hosts, budget->most_hosts);
    else if (per_hour > budget->most_per_hour * (1 + 1e-9))
        buffer_printf(why, "%s would spend $%g an hour, and may spend $%g", whose, per_hour,
                      budget->most_per_hour);
    else if (now.this_month + per_hour > budget->most_per_month)
        buffer_printf(why, "%s has spent $%.2f of its $%g this month, and would not last an hour",
                      whose, now.this_month, budget->most_per_month);
    else
        return true;
    return false;
}

bool budget_admits(const struct estate *estate, const char *payer, struct outlay more,
                   struct buffer *why)
{
    const struct cloud_settings *settings = estate->settings;
    struct buffer unheard = {0};
    bool is_listed = settings->budgets.count == 1, ok = true;
    why = why ? why : &unheard;
    ARRAY_EACH (budget, &settings->budgets) {
        if (!budget_covers(budget, payer))
            continue;
        is_listed |= budget != settings->budgets.items;
        ok = ok && fits(budget, budget_outlay(estate, budget->path), more, why);
    }
    if (ok && !is_listed)
        buffer_printf(why, "%s is not among cloud.consumers", payer);
    buffer_free(&unheard);
    return ok && is_listed;
}

bool budget_could_admit(const struct cloud_settings *settings, const char *payer,
                        struct outlay more)
{
    return budget_admits(&(struct estate){.settings = settings}, payer, more, NULL);
}

void budget_close(struct estate *estate, const struct rental *rental)
{
    double cost = cost_so_far(estate, rental);
    estate->are_books_unsaved = true;
    ARRAY_EACH (spending, &estate->spent) {
        if (strcmp(spending->payer, rental->payer) == 0) {
            spending->amount += cost;
            return;
        }
    }
    ARRAY_PUSH(&estate->spent, (struct spending){text_copy(rental->payer), cost});
}

void budget_turn_month(struct estate *estate)
{
    int64_t month_ms =
        CALENDAR_DAY_MS * calendar_period_start(PERIOD_MONTH, calendar_day(estate->now_ms));
    if (month_ms <= estate->month_ms)
        return;
    estate->month_ms = month_ms;
    ARRAY_EACH (spending, &estate->spent)
        free(spending->payer);
    estate->spent.count = 0;
}

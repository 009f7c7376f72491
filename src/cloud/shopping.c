#include "cloud/shopping.h"

#include "base/text.h"
#include "base/units.h"
#include "cloud/budget.h"
#include "cloud/showroom.h"
#include "cloud/upkeep.h"

enum {
    /* In one outing. */
    MOST_LINES = 64,
    MOST_JOBS = 1024,
    MOST_LOOKS = 50000, /* at hosts, after which only lines' heads are served */
};

/* What has been laid out for a consumer, and so will count against its caps. */
struct promise {
    const struct account *leaf;
    struct assets charge;
};

struct outing {
    struct estate *estate;
    struct showroom showroom;
    ARRAY(struct promise) promises;
    size_t first_new; /* among the rentals */
    int64_t most_of_line;
};

static bool may_shop_for(const struct job *job)
{
    return job->state == JOB_WAITING && !job->guest.role && !job->allocation.holds.count &&
           !job->allocation.stake.is_best_effort;
}

/* After a restart, the hosts that could run it have yet to rejoin. */
static bool has_waited(const struct estate *estate, const struct job *job)
{
    int64_t since_ms = job->allocation.ticket.since_ms;
    since_ms = since_ms > estate->opened_at_ms ? since_ms : estate->opened_at_ms;
    return estate->now_ms - since_ms >= estate->settings->after_ms;
}

static bool is_stock(const struct estate *estate, const struct rental *rental)
{
    if (rental->state == RENTAL_SERVING) {
        const struct machine *machine = estate_machine(estate, rental->host);
        return !machine ||
               (!machine_has_closures(machine) && (!machine->up || upkeep_is_idle(machine)));
    }
    return rental->state == RENTAL_JOINING ||
           (rental->state < RENTAL_JOINING &&
            estate->now_ms - rental->ordered_at_ms < estate->settings->join_ms);
}

/* One that was rented before its template was changed is not what the model says. */
static void take_stock(struct outing *outing)
{
    struct estate *estate = outing->estate;
    struct buffer values = {0};
    ARRAY_EACH (model, &outing->showroom.models) {
        values.size = 0;
        estate_encode_values(estate, model->template, &values);
        ARRAY_EACH (each, &estate->rentals) {
            const struct rental *rental = *each;
            if (rental_is_of(rental, model->provider->name, model->template->id) &&
                is_stock(estate, rental) &&
                (rental->state < RENTAL_SERVING ||
                 slice_equal(buffer_slice(&rental->values), buffer_slice(&values))))
                showroom_stock(&outing->showroom, model, estate_purse(estate, rental));
        }
    }
    buffer_free(&values);
}

static const struct account *find_cap(const struct outing *outing, const struct account *leaf,
                                      const struct assets *charge, bool is_preemptible)
{
    for (const struct account *account = leaf; account->parent; account = account->parent) {
        struct assets more = *charge;
        ARRAY_EACH (promise, &outing->promises)
            assets_add(&more, &promise->charge, account_is_under(promise->leaf, account));
        ASSET_EACH (asset) {
            int64_t firm = account->used[BOOK_UNPREEMPTIBLE].of[asset] + more.of[asset];
            if (charge->of[asset] &&
                (account_load(account, asset) + more.of[asset] > account->terms.cap.of[asset] ||
                 (!is_preemptible && firm > account->terms.unpreemptible.of[asset])))
                return account;
        }
    }
    return NULL;
}

static struct account *leaf_of(const struct outing *outing, const struct job *job, uint32_t group)
{
    return accounts_of(&outing->estate->scheduler->boards[group].accounts,
                       job->allocation.consumer);
}

/* A cap that is a percentage grows with its group. */
static bool is_within_caps(struct outing *outing, const struct job *job, const struct model *model,
                           const struct fitting *fitting, struct buffer *why)
{
    struct accounts *accounts = &outing->estate->scheduler->boards[fitting->group].accounts;
    const struct account *leaf = leaf_of(outing, job, fitting->group);
    struct assets charge = choice_charge(&fitting->choice), now = accounts->nominal;
    if (!find_cap(outing, leaf, &charge, job->request.preemptible))
        return true;
    struct assets then =
        showroom_capacity(&outing->showroom, fitting->group, model, fitting->new_count);
    assets_add(&then, &now, 1);
    accounts_resolve(accounts, accounts->plan, &then);
    const struct account *capped = find_cap(outing, leaf, &charge, job->request.preemptible);
    accounts_resolve(accounts, accounts->plan, &now);
    if (capped)
        buffer_printf(why, "%s would be over its cap", account_path(capped));
    return !capped;
}

static struct outlay outlay_of(const struct model *model, size_t count)
{
    return (struct outlay){(double)count, (double)count * model->template->price};
}

static bool is_on_offer(struct estate *estate, const struct model *model, size_t count,
                        struct buffer *why)
{
    const char *problem = offer_problem(estate, model->provider->name, model->offer);
    double left = offer_left(estate, model->provider, model->template);
    if (problem)
        buffer_append_text(why, problem);
    else if ((double)count > left)
        buffer_printf(why, "only %.0f more can be had", left);
    return !problem && (double)count <= left;
}

static bool can_buy(struct outing *outing, const struct job *job, const struct model *model,
                    const struct fitting *fitting, struct buffer *why)
{
    return is_within_caps(outing, job, model, fitting, why) &&
           (model->template->own_hosts.count ||
            budget_admits(outing->estate, job_consumer(job), outlay_of(model, fitting->new_count),
                          why)) &&
           is_on_offer(outing->estate, model, fitting->new_count, why);
}

static void buy(struct outing *outing, const struct job *job, struct model *model, size_t count)
{
    struct estate *estate = outing->estate;
    int64_t order = estate->last_id + 1;
    for (size_t i = outing->first_new; i < estate->rentals.count; i++) {
        const struct rental *other = estate->rentals.items[i];
        order =
            rental_is_of(other, model->provider->name, model->template->id) ? other->order : order;
    }
    model->offer->available -= (double)count;
    while (count--) {
        struct rental *rental =
            estate_add(estate, model->provider, model->template, job_consumer(job));
        rental->order = order;
        rental->job = job->id;
    }
}

/* The cheapest that can be had. Else it leaves in `why` what rules out the cheapest that fits. */
static struct model *choose_model(struct outing *outing, const struct job *job,
                                  struct fitting *best, struct buffer *why)
{
    struct model *chosen = NULL;
    double lowest = INFINITY, lowest_barred = INFINITY;
    struct buffer bar = {0};
    buffer_append_text(why, "no template meets its needs");
    ARRAY_EACH (model, &outing->showroom.models) {
        struct fitting fitting = {0};
        bool fits = model->template->price < lowest &&
                    showroom_fit(&outing->showroom, job, model, &fitting);
        double cost = fits ? outlay_of(model, fitting.new_count).per_hour : INFINITY;
        bar.size = 0;
        if (cost < lowest && can_buy(outing, job, model, &fitting, &bar)) {
            choice_free(&best->choice);
            *best = fitting;
            chosen = model;
            lowest = cost;
            continue;
        }
        if (bar.size && cost < lowest_barred) {
            lowest_barred = cost;
            why->size = 0;
            buffer_printf(why, "%zu of %s/%s would do, but %s", fitting.new_count,
                          model->provider->name, model->template->id, buffer_text(&bar));
        }
        choice_free(&fitting.choice);
    }
    buffer_free(&bar);
    return chosen;
}

static bool provide(struct outing *outing, const struct job *job, struct buffer *why)
{
    struct fitting fitting;
    struct model *model = NULL;
    bool ok = showroom_fit(&outing->showroom, job, NULL, &fitting)
                  ? is_within_caps(outing, job, NULL, &fitting, why)
                  : (model = choose_model(outing, job, &fitting, why)) != NULL;
    if (model)
        buy(outing, job, model, fitting.new_count);
    if (ok) {
        ARRAY_PUSH(&outing->promises, (struct promise){leaf_of(outing, job, fitting.group),
                                                       choice_charge(&fitting.choice)});
        showroom_take(&outing->showroom, job, model, &fitting);
    }
    choice_free(&fitting.choice);
    return ok;
}

static void serve_line(struct outing *outing, const struct line *line)
{
    struct buffer why = {0};
    int64_t count = 0;
    LIST_EACH (struct allocation, allocation, &line->tickets, ticket.link) {
        const struct job *job = job_of(allocation);
        if (!may_shop_for(job) || !has_waited(outing->estate, job) ||
            count == outing->most_of_line || (count && outing->showroom.looks > MOST_LOOKS) ||
            !provide(outing, job, &why))
            break;
        why.size = 0;
        count++;
    }
    struct buffer text = {0};
    if (count)
        buffer_printf(
            &text,
            why.size ? "there are hosts in `tutti cloud` for %lld of its kind, and for the next "
                     : "there are hosts for it in `tutti cloud`",
            (long long)count);
    buffer_append_slice(&text, buffer_slice(&why));
    if (text.size)
        ARRAY_PUSH(&outing->estate->excuses,
                   (struct excuse){job_of(line_head(line))->id, buffer_take(&text)});
    buffer_free(&why);
}

static int compare_lines(const void *first, const void *second)
{
    const struct line *a = *(struct line *const *)first, *b = *(struct line *const *)second;
    const struct stake *x = &line_head(a)->stake, *y = &line_head(b)->stake;
    return (x->arrival > y->arrival) - (x->arrival < y->arrival);
}

/* Whether anyone would pay, so that those who cannot do not use up the outing. */
static bool has_means(const struct estate *estate, const struct job *job)
{
    ARRAY_EACH (provider, &estate->settings->providers) {
        ARRAY_EACH (template, &provider->templates) {
            if (template->own_hosts.count)
                return true;
        }
    }
    return budget_could_admit(estate->settings, job_consumer(job), (struct outlay){0});
}

void shopping_go(struct estate *estate)
{
    ARRAY_EACH (excuse, &estate->excuses)
        free(excuse->text);
    estate->excuses.count = 0;
    line_array lines = {0};
    ARRAY_EACH (line, &estate->scheduler->lines.all) {
        const struct job *job = line_head(*line) ? job_of(line_head(*line)) : NULL;
        if (job && may_shop_for(job) && has_waited(estate, job) && has_means(estate, job))
            ARRAY_PUSH(&lines, *line);
    }
    if (!lines.count)
        return;
    qsort((void *)lines.items, lines.count, sizeof(*lines.items), compare_lines);
    size_t count = lines.count < MOST_LINES ? lines.count : MOST_LINES;
    struct outing outing = {estate, .first_new = estate->rentals.count,
                            .most_of_line = MOST_JOBS / (int64_t)count};
    showroom_open(&outing.showroom, estate);
    take_stock(&outing);
    size_t first = lines.count > MOST_LINES ? estate->next_line % lines.count : 0;
    estate->next_line = first + MOST_LINES;
    for (size_t i = 0; i < count; i++)
        serve_line(&outing, lines.items[(first + i) % lines.count]);
    showroom_close(&outing.showroom);
    ARRAY_FREE(&outing.promises);
    ARRAY_FREE(&lines);
}

bool shopping_could_serve(struct estate *estate, const struct job *job)
{
    if (!estate->settings->providers.count || job->guest.role ||
        job->allocation.stake.is_best_effort || !has_means(estate, job))
        return false;
    struct showroom showroom;
    showroom_open(&showroom, estate);
    size_t unknown = 0;
    ARRAY_EACH (provider, &estate->settings->providers)
        unknown +=
            estate_supplier(estate, provider->name)->has_answered ? 0 : provider->templates.count;
    bool could = false;
    ARRAY_EACH (model, &showroom.models) {
        struct fitting fitting = {0};
        unknown -= !estate_supplier(estate, model->provider->name)->has_answered;
        could = could || (showroom_fit(&showroom, job, model, &fitting) &&
                          (int64_t)fitting.new_count <= model->template->most_hosts &&
                          (model->template->own_hosts.count ||
                           budget_could_admit(estate->settings, job_consumer(job),
                                              outlay_of(model, fitting.new_count))));
        choice_free(&fitting.choice);
    }
    showroom_close(&showroom);
    return could || unknown;
}

void shopping_explain(const struct estate *estate, const struct job *job, struct buffer *out)
{
    const struct line *line = job->allocation.ticket.line;
    if (!estate->settings->providers.count || !line || !line_head(line) || !may_shop_for(job) ||
        !has_means(estate, job))
        return;
    if (!has_waited(estate, job)) {
        buffer_append_text(out, "; a host will be sought for it once it has waited ");
        units_format_duration(out, estate->settings->after_ms);
        return;
    }
    ARRAY_EACH (excuse, &estate->excuses) {
        if (excuse->job == job_of(line_head(line))->id)
            buffer_printf(out, "; in the cloud, %s", excuse->text);
    }
}

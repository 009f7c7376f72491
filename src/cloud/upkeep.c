#include "cloud/upkeep.h"

#include <ctype.h>

#include "base/text.h"
#include "cloud/budget.h"
#include "place/grant.h"
#include "schedule/drains.h"
#include "schedule/trip.h"

enum {
    LONGEST_NAME = 253
};

bool upkeep_is_idle(const struct machine *machine)
{
    return !machine->member_counts[TENSE_PRESENT] && !machine->member_counts[TENSE_PLANNED];
}

static bool is_name_of_host(const char *name)
{
    for (const char *at = name; at && *at; at++) {
        if (!isalnum((unsigned char)*at) && (at == name || !strchr("._-", *at)))
            return false;
    }
    return name && strlen(name) <= LONGEST_NAME;
}

static bool is_rented(const struct estate *estate, const char *host)
{
    ARRAY_EACH (rental, &estate->rentals) {
        if ((*rental)->host && strcmp((*rental)->host, host) == 0)
            return true;
    }
    return false;
}

static bool is_own_host(const struct cloud_template *template, const char *host)
{
    for (size_t i = 0; template && i < template->own_hosts.count; i++) {
        if (strcmp(template->own_hosts.items[i], host) == 0)
            return true;
    }
    return false;
}

static bool is_taken(const struct estate *estate, const char *host)
{
    bool is = is_rented(estate, host) || estate->doorkeeper.knows(estate->doorkeeper.context, host);
    ARRAY_EACH (provider, &estate->settings->providers) {
        ARRAY_EACH (template, &provider->templates)
            is = is || is_own_host(template, host);
    }
    return is;
}

static void give_up(struct estate *estate, struct rental *rental, const char *why)
{
    estate_pause(estate, rental, why);
    upkeep_retire(estate, rental, why, 0);
}

static void set_purse(struct estate *estate, const struct rental *rental, uint64_t purse)
{
    struct machine *machine =
        fleet_add(&estate->scheduler->fleet, slice_of(rental->host), estate->now_ms);
    if (machine->purse == purse)
        return;
    machine->purse = purse;
    scheduler_host_changed(estate->scheduler, machine);
}

void upkeep_reserve_hosts(struct estate *estate)
{
    ARRAY_EACH (rental, &estate->rentals) {
        if ((*rental)->host)
            set_purse(estate, *rental, estate_purse(estate, *rental));
    }
}

void upkeep_welcome(struct estate *estate, struct rental *rental)
{
    const struct cloud_provider *provider = cloud_find_provider(estate->settings, rental->provider);
    const char *host =
        provider && provider->names_by_address && !rental->is_own ? rental->address : rental->name;
    if (!is_name_of_host(host)) {
        give_up(estate, rental, "a machine came with no name that a host can have");
    } else if (rental->is_own &&
               !is_own_host(cloud_find_template(provider, rental->template), host)) {
        give_up(estate, rental, "a machine came that is not among the template's hosts");
    } else if (!rental->is_own && is_taken(estate, host)) {
        give_up(estate, rental, "a machine came with the name of another host");
    } else if (!is_rented(estate, host)) { /* the site's own may still be going down */
        rental_set(rental, &rental->host, host);
        rental_label_host(rental, estate->scheduler->fleet.ontology);
        set_purse(estate, rental, estate_purse(estate, rental));
        rental->is_invited = rental->is_own;
        rental_enter(rental, RENTAL_JOINING, estate->now_ms);
    }
}

void upkeep_retire(struct estate *estate, struct rental *rental, const char *why, int64_t by_ms)
{
    bool is_sooner = by_ms && (!rental->taken_at_ms || by_ms < rental->taken_at_ms);
    if (rental->state > RENTAL_DRAINING || (rental->state == RENTAL_DRAINING && !is_sooner))
        return;
    rental->taken_at_ms = by_ms;
    rental_set(rental, &rental->note, why);
    rental_enter(rental, rental->host ? RENTAL_DRAINING : RENTAL_RETURNING, estate->now_ms);
}

void upkeep_lose(struct estate *estate, struct rental *rental, const char *why, int64_t by_ms)
{
    if (!rental->has_worked && rental->state < RENTAL_DRAINING)
        estate_pause(estate, rental, "a machine was gone before it had worked");
    upkeep_retire(estate, rental, why, by_ms);
}

/* A gang cannot start until the rest of its order has come. */
static bool awaits_fellows(const struct estate *estate, const struct rental *rental)
{
    if (rental->has_worked ||
        estate->now_ms - rental->ordered_at_ms >= 2 * estate->settings->join_ms)
        return false;
    ARRAY_EACH (other, &estate->rentals) {
        if ((*other)->order == rental->order && (*other)->state < RENTAL_SERVING)
            return true;
    }
    return false;
}

static void review_idle(struct estate *estate, struct rental *rental, const struct machine *machine)
{
    /* The site's own is left on for whoever has taken it out of use. */
    if (rental->is_own ? machine->drains.count || machine->only_observes
                       : awaits_fellows(estate, rental))
        rental->idle_since_ms = estate->now_ms;
    if (!rental->is_own && drains_find(machine, DRAIN_WHOLE_HOST, DRAIN_BY_HAND, NULL))
        upkeep_retire(estate, rental, "it was drained", 0);
    if (estate->now_ms - rental->idle_since_ms < estate->settings->idle_ms)
        return;
    if (!rental->has_worked)
        give_up(estate, rental,
                "a machine stood idle while its job waited; compare the template with the host");
    else
        upkeep_retire(estate, rental, "it was idle", 0);
}

static void review_serving(struct estate *estate, struct rental *rental,
                           const struct machine *machine)
{
    bool is_lost = !machine || machine->is_lost;
    if (is_lost && rental->is_own) { /* it may be starting again, or be under repair */
        rental_set(rental, &rental->host, NULL);
        estate_end(estate, rental);
    } else if (is_lost) {
        upkeep_lose(estate, rental, "it was lost", 0);
    } else if (machine->up && upkeep_is_idle(machine)) {
        review_idle(estate, rental, machine);
    } else {
        rental->idle_since_ms = estate->now_ms;
    }
}

/* Work may come and go between two looks. */
static void note_work(struct estate *estate, struct rental *rental, const struct machine *machine)
{
    if (!machine)
        return;
    if (machine->left_at_ms > rental->idle_since_ms)
        rental->idle_since_ms = machine->left_at_ms;
    const struct job *job = scheduler_find(estate->scheduler, rental->job);
    if (rental->has_worked || (job && job->state == JOB_WAITING && !trip_peer(job)))
        return;
    rental->has_worked = rental->is_unsaved = true;
    estate_offer(estate, rental->provider, rental->template)->failures = 0;
}

static void review_joining(struct estate *estate, struct rental *rental,
                           const struct machine *machine)
{
    if (machine && machine->up) {
        if (!rental->is_own)
            estate->doorkeeper.revoke_tokens(estate->doorkeeper.context, rental->host);
        rental_set(rental, &rental->note, NULL);
        rental_enter(rental, RENTAL_SERVING, estate->now_ms);
    } else if (estate->now_ms - (rental->since_ms > estate->opened_at_ms ? rental->since_ms
                                                                         : estate->opened_at_ms) >=
               estate->settings->join_ms) {
        char *why = text_format("a machine did not join in time%s%s", rental->note ? ": " : "",
                                rental->note ? rental->note : "");
        give_up(estate, rental, why);
        free(why);
    }
}

/* How long before a machine goes its work must be stopped, for each member to have its grace. */
static int64_t lead_ms(const struct estate *estate, const struct machine *machine)
{
    int64_t longest_ms = 0;
    GRANT_EACH (grant, machine) {
        int64_t grace_ms = member_of(grant)->allocation->grace_ms;
        longest_ms = grace_ms > longest_ms ? grace_ms : longest_ms;
    }
    return longest_ms + estate->settings->poll_ms; /* a notice may be that old */
}

static void put_out(struct estate *estate, struct rental *rental, struct machine *machine)
{
    if (!rental->is_own) {
        estate->doorkeeper.revoke_tokens(estate->doorkeeper.context, rental->host);
        estate->doorkeeper.expel(estate->doorkeeper.context, rental->host);
        set_purse(estate, rental, 0);
        struct ontology *ontology = estate->scheduler->fleet.ontology;
        ontology_undescribe(ontology, ontology_add_host(ontology, slice_of(rental->host)));
    }
    if (machine && machine->up && rental->is_own)
        scheduler_undrain(estate->scheduler, machine, DRAIN_WHOLE_HOST, estate->now_ms);
    else if (machine)
        scheduler_host_forget(estate->scheduler, machine, estate->now_ms);
    estate->has_stirred = true;
    rental_set(rental, &rental->host, NULL);
}

static void review_draining(struct estate *estate, struct rental *rental, struct machine *machine)
{
    if (machine) {
        const struct drain *drain = drains_find(machine, DRAIN_WHOLE_HOST, DRAIN_BY_HAND, NULL);
        int64_t stop_ms =
            rental->taken_at_ms ? rental->taken_at_ms - lead_ms(estate, machine) : INT64_MAX;
        if (!drain || drain->deadline_ms > stop_ms) {
            char *reason = text_format("it is being returned: %s", rental->note);
            scheduler_drain(estate->scheduler, machine, DRAIN_WHOLE_HOST, reason, stop_ms,
                            estate->now_ms);
            estate->has_stirred = true;
            free(reason);
        }
        if (!upkeep_is_idle(machine) &&
            (!rental->taken_at_ms || estate->now_ms < rental->taken_at_ms))
            return;
    }
    rental_enter(rental, RENTAL_RETURNING, estate->now_ms);
    if (!rental->is_own)
        put_out(estate, rental, machine);
}

/* One of the site's own stays drained until it has fallen silent, or has failed to. */
static void review_gone(struct estate *estate, struct rental *rental, struct machine *machine)
{
    if (!machine || !machine->up || estate->now_ms - rental->since_ms >= estate->settings->join_ms)
        put_out(estate, rental, machine);
}

static void undrain(struct estate *estate, const struct rental *rental, struct machine *machine)
{
    if (!machine || rental->state < RENTAL_DRAINING)
        return;
    scheduler_undrain(estate->scheduler, machine, DRAIN_WHOLE_HOST, estate->now_ms);
    estate->has_stirred = true;
}

/* It goes back to work if it is no longer to be powered down, or could not be. */
static void review_own(struct estate *estate, struct rental *rental, struct machine *machine)
{
    const struct cloud_provider *provider = cloud_find_provider(estate->settings, rental->provider);
    if (!provider || (rental->host && !is_own_host(cloud_find_template(provider, rental->template),
                                                   rental->host))) {
        undrain(estate, rental, rental->host ? machine : NULL);
        rental_set(rental, &rental->host, NULL);
        rental_set(rental, &rental->request_id, NULL);
        estate_end(estate, rental);
    } else if (rental->state == RENTAL_RETURNING && rental->failures && !rental->return_id &&
               machine && machine->up) {
        undrain(estate, rental, machine);
        rental_enter(rental, RENTAL_SERVING, estate->now_ms);
    }
}

static void enforce_budgets(struct estate *estate)
{
    ARRAY_EACH (budget, &estate->settings->budgets) {
        if (isinf(budget->most_per_month) ||
            budget_outlay(estate, budget->path).this_month < budget->most_per_month)
            continue;
        ARRAY_EACH (each, &estate->rentals) {
            struct rental *rental = *each;
            const struct machine *machine = estate_machine(estate, rental->host);
            if (!rental->is_own && machine && budget_covers(budget, rental->payer))
                upkeep_retire(estate, rental, "the month's budget is spent",
                              estate->now_ms + lead_ms(estate, machine));
        }
    }
}

/* The site's own hosts that are running count as rented, so that they are powered down when idle.
 */
static void adopt(struct estate *estate, const struct cloud_provider *provider,
                  const struct cloud_template *template)
{
    struct map known = {0};
    bool is_any_coming = false; /* and it may be up before its provider has named it */
    ARRAY_EACH (rental, &estate->rentals) {
        is_any_coming |= rental_is_of(*rental, provider->name, template->id) &&
                         (*rental)->state < RENTAL_JOINING;
        if ((*rental)->host)
            map_put(&known, slice_of((*rental)->host), *rental);
    }
    for (size_t i = 0; !is_any_coming && i < template->own_hosts.count; i++) {
        const char *host = template->own_hosts.items[i];
        const struct machine *machine = estate_machine(estate, host);
        if (!machine || !machine->up || map_get(&known, slice_of(host)))
            continue;
        struct rental *rental = estate_add(estate, provider, template, "/");
        rental_set(rental, &rental->machine_id, host);
        rental_set(rental, &rental->name, host);
        rental_set(rental, &rental->host, host);
        rental_enter(rental, RENTAL_SERVING, estate->now_ms);
    }
    map_free(&known);
}

void upkeep_run(struct estate *estate)
{
    budget_turn_month(estate);
    enforce_budgets(estate);
    ARRAY_EACH (each, &estate->rentals) {
        struct rental *rental = *each;
        struct machine *machine = estate_machine(estate, rental->host);
        if (rental->is_own)
            review_own(estate, rental, machine);
        if (rental->state == RENTAL_JOINING)
            review_joining(estate, rental, machine);
        if (rental->state == RENTAL_SERVING) {
            note_work(estate, rental, machine);
            review_serving(estate, rental, machine);
        }
        if (rental->state == RENTAL_DRAINING)
            review_draining(estate, rental, machine);
        if (rental->state == RENTAL_GONE && rental->host)
            review_gone(estate, rental, machine);
    }
    estate_tidy(estate);
    ARRAY_EACH (provider, &estate->settings->providers) {
        ARRAY_EACH (template, &provider->templates) {
            if (template->own_hosts.count)
                adopt(estate, provider, template);
        }
    }
}

/* Takes in what providers' scripts have printed. A machine is recorded as soon as it has an id, and
 * is forgotten only on its provider's word. */
#include <inttypes.h>

#include "base/text.h"
#include "cloud/errands.h"
#include "cloud/reply.h"
#include "cloud/upkeep.h"

enum {
    STATUS_REFUSED = 1,
    LONGEST_GRACE_S = 1000000,
};

struct answer {
    struct estate *estate;
    const struct errand *errand;
    const struct errand_outcome *outcome;
    json_t *reply;
    struct buffer complaint; /* what to say if the reply will not do */
};

/* More may be added meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define RENTAL_EACH(rental, estate)                                                                \
    for (size_t rental##_at = 0; rental##_at < (estate)->rentals.count; rental##_at++)             \
        for (struct rental *rental = (estate)->rentals.items[rental##_at]; rental; rental = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool is_same(const char *ours, const char *theirs)
{
    return ours && theirs && strcmp(ours, theirs) == 0;
}

static bool is_ours(const struct answer *answer, const struct rental *rental)
{
    return strcmp(rental->provider, answer->errand->provider) == 0;
}

static double or_endless(double count)
{
    return count >= 0 ? count : INFINITY;
}

static bool take_templates(struct answer *answer)
{
    struct estate *estate = answer->estate;
    struct supplier *supplier = estate_supplier(estate, answer->errand->provider);
    if (!reply_get(answer->reply, "templates")) {
        supplier->templates_due_ms = estate_retry_ms(estate, 0);
        return false;
    }
    supplier->has_answered = true;
    ARRAY_EACH (offer, &supplier->offers)
        (*offer)->is_listed = false;
    REPLY_EACH (item, answer->reply, "templates") {
        const char *id = reply_text(item, "templateId");
        if (!id || !cloud_find_template(cloud_find_provider(estate->settings, supplier->name), id))
            continue;
        struct offer *offer = estate_offer(estate, supplier->name, id);
        json_t *attributes = reply_get(item, "attributes");
        offer->is_listed = true;
        offer->cpus = reply_number(reply_get(attributes, "ncpus"));
        offer->mem_mib = reply_number(reply_get(attributes, "nram"));
        offer->gpus = reply_number(reply_get(attributes, "ngpus"));
        offer->most = or_endless(reply_number(reply_get(item, "maxNumber")));
        offer->available = or_endless(reply_number(reply_get(item, "availableNumber")));
    }
    return true;
}

/* The contract has two ways of saying no. Anything else may have bought machines. */
static bool is_refusal(const struct answer *answer)
{
    const struct errand_outcome *outcome = answer->outcome;
    if (outcome->how != ERRAND_EXITED)
        return outcome->how == ERRAND_UNSTARTED;
    json_t *reply = answer->reply;
    struct slice text = slice_trim(outcome->output);
    if (!reply) /* more lines may be those of a crash */
        return outcome->status == STATUS_REFUSED && text.size && !slice_holds(text, '\n') &&
               !slice_holds(text, '{');
    bool is_from_log = reply_get(reply, "level");
    return outcome->status <= STATUS_REFUSED && !reply_get(reply, "requestId") && !is_from_log &&
           (reply_get(reply, "error") || reply_get(reply, "message"));
}

static bool take_purchase(struct answer *answer)
{
    struct estate *estate = answer->estate;
    const char *request_id = reply_text(answer->reply, "requestId");
    bool is_refused = !request_id && is_refusal(answer);
    RENTAL_EACH (rental, estate) {
        if (rental->order != answer->errand->subject || rental->state > RENTAL_DOUBTED)
            continue;
        rental_set(rental, &rental->request_id, request_id);
        if (request_id || rental->state == RENTAL_ASKING)
            rental_set(rental, &rental->note, request_id ? NULL : buffer_text(&answer->complaint));
        if (is_refused) {
            estate_pause(estate, rental, buffer_text(&answer->complaint));
            estate_end(estate, rental);
        } else if (request_id || rental->state == RENTAL_ASKING) {
            rental_enter(rental, request_id ? RENTAL_ORDERED : RENTAL_DOUBTED, estate->now_ms);
        }
        rental->due_ms = rental->state == RENTAL_DOUBTED ? INT64_MAX : 0;
    }
    return request_id;
}

/* The rental that has that machine, or else one of the order's that has none yet, or else a new
 * one. */
static struct rental *place_machine(struct answer *answer, const struct rental *first,
                                    const char *machine_id)
{
    struct estate *estate = answer->estate;
    struct rental *vacant = NULL;
    RENTAL_EACH (rental, estate) {
        bool is_of_order = rental->order == first->order;
        if (is_ours(answer, rental) && is_same(rental->machine_id, machine_id) &&
            (is_of_order || rental->state != RENTAL_GONE))
            return rental;
        vacant = !vacant && is_of_order && !rental->machine_id && rental->state == RENTAL_ORDERED
                     ? rental
                     : vacant;
    }
    if (!vacant) {
        vacant = estate_add(estate, &(struct cloud_provider){first->provider},
                            &(struct cloud_template){first->template, .price = first->price},
                            first->payer);
        vacant->order = first->order;
        vacant->is_own = first->is_own;
        rental_set(vacant, &vacant->request_id, first->request_id);
        upkeep_retire(estate, vacant, "more came than were asked for", 0);
    }
    vacant->is_settled = false;
    rental_set(vacant, &vacant->machine_id, machine_id);
    return vacant;
}

static void fail_rental(struct estate *estate, struct rental *rental, json_t *item)
{
    struct buffer why = {0};
    buffer_append_text(&why, "a machine did not come: ");
    reply_quote(item, (struct slice){0}, &why);
    estate_pause(estate, rental, buffer_text(&why));
    if (!rental->machine_id || reply_is(item, "status", "terminated"))
        estate_end(estate, rental);
    else
        upkeep_retire(estate, rental, buffer_text(&why), 0);
    buffer_free(&why);
}

static bool is_complete(json_t *request)
{
    return reply_is(request, "status", "complete") ||
           reply_is(request, "status", "complete_with_error");
}

/* An order may be complete while a machine is still starting, and then its status changes no more.
 */
static void take_machine(struct answer *answer, const struct rental *first, json_t *request,
                         json_t *item)
{
    const char *name = reply_text(item, "name"), *id = reply_text(item, "machineId");
    bool has_come = reply_is(item, "result", "succeed") ||
                    (name && is_complete(request) && reply_is(item, "result", "executing"));
    if (!id && !(has_come && name))
        return;
    struct rental *rental = place_machine(answer, first, id ? id : name);
    if (rental->order != first->order || (rental->state != RENTAL_ORDERED && rental->name))
        return;
    rental_set(rental, &rental->name, name);
    rental_set(rental, &rental->address, reply_text(item, "privateIpAddress"));
    if (rental->state == RENTAL_ORDERED && has_come)
        upkeep_welcome(answer->estate, rental);
    else if (rental->state == RENTAL_ORDERED && reply_is(item, "result", "fail"))
        fail_rental(answer->estate, rental, item);
}

/* The id that an administrator gave may have been mistyped. */
static void doubt_again(struct estate *estate, int64_t order, json_t *request)
{
    struct buffer why = {0};
    buffer_append_text(&why, "its provider has no machine under that id: ");
    reply_quote(request, (struct slice){0}, &why);
    RENTAL_EACH (rental, estate) {
        if (rental->order != order || rental->machine_id)
            continue;
        rental_set(rental, &rental->request_id, NULL);
        rental_set(rental, &rental->note, buffer_text(&why));
        rental_enter(rental, RENTAL_DOUBTED, estate->now_ms);
        rental->due_ms = INT64_MAX;
    }
    buffer_free(&why);
}

static void follow_order(struct answer *answer, const struct rental *first, json_t *request)
{
    struct estate *estate = answer->estate;
    int64_t order = first->order;
    REPLY_EACH (item, request, "machines")
        take_machine(answer, first, request, item);
    if (first->is_settled && !reply_item(reply_get(request, "machines"), 0)) {
        if (is_complete(request))
            doubt_again(estate, order, request);
        return;
    }
    bool is_late = estate->now_ms - first->ordered_at_ms >= estate->settings->join_ms;
    bool is_open = !is_complete(request);
    RENTAL_EACH (rental, estate) {
        if (rental->order != order || rental->state != RENTAL_ORDERED)
            continue;
        if (rental->machine_id ? is_late : is_complete(request))
            fail_rental(estate, rental, rental->machine_id ? NULL : request);
        else if (is_late)
            rental_set(rental, &rental->note,
                       "it is late, and its provider has yet to close the order");
        is_open |= rental->state == RENTAL_ORDERED;
    }
    RENTAL_EACH (rental, estate) {
        if (rental->order == order && !is_open)
            rental_set(rental, &rental->request_id, NULL);
    }
}

static void retry(struct estate *estate, struct rental *rental, const char *why)
{
    rental_set(rental, &rental->note, why);
    rental->due_ms = estate_retry_ms(estate, rental->failures++);
}

static void follow_return(struct answer *answer, struct rental *rental, json_t *request)
{
    struct estate *estate = answer->estate;
    bool is_gone = reply_is(request, "status", "complete"), has_failed = false;
    json_t *witness = request;
    REPLY_EACH (item, request, "machines") {
        if (!is_same(rental->machine_id, reply_text(item, "machineId")) &&
            !is_same(rental->name, reply_text(item, "name")))
            continue;
        has_failed = reply_is(item, "result", "fail");
        witness = has_failed ? item : request;
        is_gone = reply_is(item, "status", "terminated") || (!has_failed && is_gone) ||
                  (reply_is(item, "result", "succeed") && is_complete(request));
    }
    bool is_late =
        estate->now_ms - rental->since_ms >= (rental->failures + 1) * estate->settings->join_ms;
    if (is_gone) {
        estate_end(estate, rental);
    } else if (has_failed || is_complete(request) || is_late) {
        struct buffer why = {0};
        buffer_append_text(&why, "it was not taken back: ");
        reply_quote(witness, (struct slice){0}, &why);
        rental_set(rental, &rental->return_id, NULL);
        retry(estate, rental, buffer_text(&why));
        buffer_free(&why);
    } else {
        rental->due_ms = estate_retry_ms(estate, 0);
    }
}

static bool take_status(struct answer *answer)
{
    struct estate *estate = answer->estate;
    const char *id = answer->errand->request_id;
    json_t *request = NULL;
    REPLY_EACH (item, answer->reply, "requests")
        request = is_same(id, reply_text(item, "requestId")) ? item : request;
    const struct rental *first = NULL;
    RENTAL_EACH (rental, estate) {
        if (is_ours(answer, rental) && is_same(rental->request_id, id)) {
            first = first ? first : rental;
            rental->order_due_ms = estate_retry_ms(estate, 0);
        }
        if (is_ours(answer, rental) && rental->state == RENTAL_RETURNING &&
            is_same(rental->return_id, id))
            follow_return(answer, rental, request);
    }
    if (first)
        follow_order(answer, first, request);
    return request;
}

static bool take_return(struct answer *answer)
{
    const char *id = reply_text(answer->reply, "requestId");
    RENTAL_EACH (rental, answer->estate) {
        ARRAY_EACH (returned, &answer->errand->returned) {
            if (*returned != rental->id || rental->state != RENTAL_RETURNING)
                continue;
            rental_set(rental, &rental->return_id, id);
            if (!id)
                retry(answer->estate, rental, buffer_text(&answer->complaint));
        }
    }
    return id;
}

static bool take_notices(struct answer *answer)
{
    struct estate *estate = answer->estate;
    REPLY_EACH (item, answer->reply, "requests") {
        const char *name = reply_text(item, "machine"), *id = reply_text(item, "machineId");
        double grace_s = reply_number(reply_get(item, "gracePeriod"));
        int64_t by_ms =
            estate->now_ms + (int64_t)(1000 * fmin(grace_s >= 0 ? grace_s : 0, LONGEST_GRACE_S));
        RENTAL_EACH (rental, estate) {
            bool is_meant = id ? is_same(rental->machine_id, id)
                               : is_same(rental->name, name) || is_same(rental->machine_id, name);
            if (is_ours(answer, rental) && rental->host && is_meant)
                upkeep_lose(estate, rental, "its provider is taking it back", by_ms);
        }
    }
    return reply_get(answer->reply, "requests");
}

static bool take_join(struct answer *answer)
{
    bool ok = answer->outcome->how == ERRAND_EXITED && !answer->outcome->status;
    RENTAL_EACH (rental, answer->estate) {
        if (rental->id != answer->errand->subject || rental->state != RENTAL_JOINING)
            continue;
        rental->is_invited = rental->is_unsaved = ok;
        rental_set(rental, &rental->note, ok ? NULL : buffer_text(&answer->complaint));
        rental->due_ms = estate_retry_ms(answer->estate, 0); /* it may still be starting */
    }
    return true;
}

static void complain(struct answer *answer)
{
    const struct errand_outcome *outcome = answer->outcome;
    struct buffer *out = &answer->complaint;
    buffer_printf(out, "%s ", errand_script(answer->errand->kind));
    if (outcome->how == ERRAND_UNSTARTED) {
        buffer_printf(out, "was not run: %.*s", SLICE_ARGS(outcome->log));
        return;
    }
    if (outcome->how != ERRAND_EXITED) {
        buffer_append_text(out, outcome->how == ERRAND_OVERDUE
                                    ? "did not answer in time"
                                    : "was cut short, or was run by another broker");
        return;
    }
    buffer_printf(out, outcome->status ? "exited with status %" PRId64 ": " : "gave no answer: ",
                  outcome->status);
    reply_quote(answer->reply, slice_trim(outcome->output).size ? outcome->output : outcome->log,
                out);
}

bool errands_answer(struct estate *estate, struct errand *errand,
                    const struct errand_outcome *outcome)
{
    static const struct {
        const char *key;
        bool (*take)(struct answer *answer);
    } kinds[] = {
        [ERRAND_TEMPLATES] = {"templates", take_templates},
        [ERRAND_PURCHASE] = {"requestId", take_purchase},
        [ERRAND_STATUS] = {"requests", take_status},
        [ERRAND_RETURN] = {"requestId", take_return},
        [ERRAND_NOTICES] = {"requests", take_notices},
        [ERRAND_JOIN] = {"message", take_join},
    };
    struct answer answer = {estate, errand, outcome,
                            reply_find(outcome->output, kinds[errand->kind].key)};
    complain(&answer);
    bool ok = kinds[errand->kind].take(&answer);
    struct supplier *supplier = estate_supplier(estate, errand->provider);
    if (!ok || supplier->failed_at == (int)errand->kind) {
        free(supplier->problem);
        supplier->problem = ok ? NULL : text_copy(buffer_text(&answer.complaint));
        supplier->failed_at = (int)errand->kind;
    }
    json_decref(answer.reply);
    buffer_free(&answer.complaint);
    if (errand->kind == ERRAND_PURCHASE && outcome->how == ERRAND_OVERDUE)
        return false;
    size_t at = 0;
    while (estate->errands.items[at] != errand)
        at++;
    estate->errands.items[at] = estate->errands.items[--estate->errands.count];
    errand_destroy(errand);
    return true;
}

bool errands_settle(struct estate *estate, int64_t id, const char *request_id, struct error *error)
{
    const struct rental *named = estate_find(estate, id);
    if (!named || named->state == RENTAL_GONE)
        return error_set(error, ERROR_NOT_FOUND,
                         "there is no machine %" PRId64 "; `tutti cloud` lists them", id);
    ARRAY_EACH (errand, &estate->errands) {
        if ((*errand)->kind == ERRAND_PURCHASE && (*errand)->subject == named->order)
            return error_invalid(error, "its requestMachines is still running, and may yet answer; "
                                        "wait for that, or end it");
    }
    enum rental_state state = named->state;
    if (request_id
            ? state != RENTAL_DOUBTED
            : state != RENTAL_DOUBTED && state != RENTAL_ORDERED && state != RENTAL_RETURNING)
        return error_invalid(error,
                             "machine %" PRId64
                             " is %s, and so needs no such word; to return a host, drain it",
                             id, rental_state_name(state));
    RENTAL_EACH (rental, estate) {
        if (rental->order != named->order)
            continue;
        if (request_id) {
            rental_set(rental, &rental->request_id, request_id);
            rental_set(rental, &rental->note, NULL);
            rental->is_settled = true;
            rental_enter(rental, RENTAL_ORDERED, estate->now_ms);
        } else if (rental == named || (!named->machine_id && !rental->machine_id)) {
            estate_end(estate, rental);
        }
        if (!request_id && !named->machine_id)
            rental_set(rental, &rental->request_id, NULL);
    }
    return true;
}

#include "cloud/errands.h"

#include "base/text.h"
#include "wire/json_text.h"

enum {
    MOST_AT_ONCE = 8, /* for a provider, apart from purchases, which may hang */
    TEMPLATE_POLLS = 6,
};

const char *errand_script(enum errand_kind kind)
{
    static const char *const names[] = {"getAvailableTemplates", "requestMachines",
                                        "getRequestStatus",      "requestReturnMachines",
                                        "getReturnRequests",     "join"};
    return names[kind];
}

void errand_destroy(struct errand *errand)
{
    free(errand->provider);
    free(errand->request_id);
    ARRAY_FREE(&errand->returned);
    buffer_free(&errand->input);
    free(errand);
}

static bool has_returned(const struct errand *errand, int64_t id)
{
    ARRAY_EACH (each, &errand->returned) {
        if (*each == id)
            return true;
    }
    return false;
}

/* NULL if the same is under way, or too much else is. */
static struct errand *add(struct estate *estate, enum errand_kind kind, const char *provider,
                          int64_t subject, const char *request_id)
{
    size_t others = 0;
    ARRAY_EACH (each, &estate->errands) {
        const struct errand *other = *each;
        if (strcmp(other->provider, provider) != 0)
            continue;
        if (other->kind == kind &&
            (request_id ? strcmp(other->request_id, request_id) == 0
                        : other->subject == subject || has_returned(other, subject)))
            return NULL;
        others += other->kind != ERRAND_PURCHASE && other->subject;
    }
    if (kind != ERRAND_PURCHASE && subject && others >= MOST_AT_ONCE)
        return NULL;
    struct errand *errand = MEMORY_NEW(struct errand);
    *errand = (struct errand){kind, text_copy(provider), subject, text_copy(request_id)};
    ARRAY_PUSH(&estate->errands, errand);
    return errand;
}

static void put_machine(struct buffer *out, const struct rental *rental)
{
    buffer_append_text(out, out->size ? ",{\"name\":" : "{\"machines\":[{\"name\":");
    json_text_append(out, slice_of(rental->name ? rental->name : rental->machine_id));
    buffer_append_text(out, ",\"machineId\":");
    json_text_append(out, slice_of(rental->machine_id));
    buffer_append_text(out, "}");
}

static void plan_purchase(struct estate *estate, const struct rental *rental)
{
    struct errand *errand = add(estate, ERRAND_PURCHASE, rental->provider, rental->order, NULL);
    if (!errand)
        return;
    size_t count = 0;
    ARRAY_EACH (other, &estate->rentals)
        count += (*other)->order == rental->order;
    errand->is_first_try = rental->is_new;
    buffer_append_text(&errand->input, "{\"template\":{\"templateId\":");
    json_text_append(&errand->input, slice_of(rental->template));
    buffer_printf(&errand->input, ",\"machineCount\":%zu}}", count);
}

static void plan_status(struct estate *estate, const struct rental *rental, const char *request_id)
{
    struct errand *errand = add(estate, ERRAND_STATUS, rental->provider, rental->id, request_id);
    if (!errand)
        return;
    buffer_append_text(&errand->input, "{\"requests\":[{\"requestId\":");
    json_text_append(&errand->input, slice_of(request_id));
    buffer_append_text(&errand->input, "}]}");
}

static bool is_to_return(const struct estate *estate, const struct rental *rental)
{
    return rental->state == RENTAL_RETURNING && !rental->return_id &&
           rental->due_ms <= estate->now_ms;
}

/* Those that became due together go together, and after a failure alone, since one may be its
 * cause. */
static void plan_return(struct estate *estate, const struct rental *first)
{
    struct errand *errand = add(estate, ERRAND_RETURN, first->provider, first->id, NULL);
    for (size_t i = 0; errand && i < estate->rentals.count; i++) {
        const struct rental *rental = estate->rentals.items[i];
        if (rental != first &&
            (first->failures || rental->failures || rental->since_ms != first->since_ms ||
             !rental_is_of(rental, first->provider, NULL) || !is_to_return(estate, rental)))
            continue;
        ARRAY_PUSH(&errand->returned, rental->id);
        put_machine(&errand->input, rental);
    }
    if (errand)
        buffer_append_text(&errand->input, "]}");
}

static void plan_for_rental(struct estate *estate, const struct rental *rental)
{
    if (rental->request_id && rental->order_due_ms <= estate->now_ms)
        plan_status(estate, rental, rental->request_id);
    if (rental->due_ms > estate->now_ms)
        return;
    if (rental->state <= RENTAL_DOUBTED)
        plan_purchase(estate, rental);
    else if (rental->state == RENTAL_JOINING && !rental->is_invited)
        add(estate, ERRAND_JOIN, rental->provider, rental->id, NULL);
    else if (is_to_return(estate, rental))
        plan_return(estate, rental);
    else if (rental->state == RENTAL_RETURNING)
        plan_status(estate, rental, rental->return_id);
}

static void plan_for_provider(struct estate *estate, const struct cloud_provider *provider)
{
    struct supplier *supplier = estate_supplier(estate, provider->name);
    struct errand *errand;
    if (supplier->templates_due_ms <= estate->now_ms &&
        (errand = add(estate, ERRAND_TEMPLATES, provider->name, 0, NULL))) {
        supplier->templates_due_ms = estate->now_ms + TEMPLATE_POLLS * estate->settings->poll_ms;
        buffer_append_text(&errand->input, "{}");
    }
    if (supplier->notices_due_ms > estate->now_ms)
        return;
    struct buffer input = {0};
    ARRAY_EACH (rental, &estate->rentals) {
        if (rental_is_of(*rental, provider->name, NULL) && (*rental)->host &&
            (*rental)->state <= RENTAL_DRAINING)
            put_machine(&input, *rental);
    }
    if (input.size && (errand = add(estate, ERRAND_NOTICES, provider->name, 0, NULL))) {
        supplier->notices_due_ms = estate->now_ms + estate->settings->poll_ms;
        buffer_printf(&errand->input, "%s]}", buffer_text(&input));
    }
    buffer_free(&input);
}

void errands_plan(struct estate *estate)
{
    ARRAY_EACH (provider, &estate->settings->providers)
        plan_for_provider(estate, provider);
    ARRAY_EACH (rental, &estate->rentals) {
        if (cloud_find_provider(estate->settings, (*rental)->provider))
            plan_for_rental(estate, *rental);
        else
            rental_set(*rental, &(*rental)->note,
                       "its provider is not in the configuration, so it cannot be returned");
    }
}

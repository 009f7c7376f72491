#include "govern/governance.h"

#include "base/suggest.h"
#include "base/text.h"

enum {
    EPOCH_WEEKDAY = 3 /* 1 January 1970 was a Thursday */
};

void governance_init(struct governance *governance)
{
    *governance = (struct governance){GOVERNANCE_LOST_AFTER_MS, .consumers = consumer_tree_create(),
                                      .keep_for_ms = GOVERNANCE_KEEP_FOR_MS,
                                      .keep_jobs = GOVERNANCE_KEEP_JOBS,
                                      .keep_attempts = GOVERNANCE_KEEP_ATTEMPTS};
    ARRAY_PUSH(&governance->groups, (struct group){GROUP_DEFAULT_NAME});
}

void governance_free(struct governance *governance)
{
    ARRAY_EACH (group, &governance->groups) {
        resreq_destroy(group->select);
        ARRAY_FREE(&group->per_host.list);
    }
    ARRAY_FREE(&governance->groups);
    ARRAY_EACH (rule, &governance->health_rules)
        resreq_destroy(rule->select);
    ARRAY_FREE(&governance->health_rules);
    ARRAY_FREE(&governance->plans);
    ARRAY_FREE(&governance->quotas);
    ARRAY_FREE(&governance->overflowing);
    consumer_tree_destroy(governance->consumers);
    governance->consumers = NULL;
}

bool governance_find_group(const struct governance *governance, struct slice name, uint32_t *group,
                           struct error *error)
{
    for (*group = 0; *group < governance->groups.count; ++*group) {
        if (slice_is(name, governance->groups.items[*group].name))
            return true;
    }
    struct suggestion suggestion = {.word = name};
    ARRAY_EACH (each, &governance->groups)
        suggest_offer(&suggestion, each->name);
    error_fill(error, ERROR_INVALID, "there is no group '%s'", TEXT_SHOWN(name));
    if (!suggest_append(&suggestion, error))
        error_append(error, "; define it under the configuration's top-level 'groups'");
    return false;
}

static int64_t within_week(int64_t ms)
{
    return (ms % PLAN_WEEK_MS + PLAN_WEEK_MS) % PLAN_WEEK_MS;
}

uint32_t governance_plan_at(const struct governance *governance, int64_t local_ms,
                            int64_t *lasts_ms)
{
    uint32_t found = POLICY_ANY;
    *lasts_ms = INT64_MAX;
    for (uint32_t i = 0; i < governance->plans.count && found == POLICY_ANY; i++) {
        const struct plan *plan = &governance->plans.items[i];
        for (int day = 0; day < 7; day++) {
            if (!(plan->days >> day & 1))
                continue;
            int64_t since_ms =
                within_week(local_ms + (EPOCH_WEEKDAY - day) * PLAN_DAY_MS - plan->from_ms);
            bool holds = since_ms < plan->length_ms;
            int64_t left_ms = (holds ? plan->length_ms : PLAN_WEEK_MS) - since_ms;
            *lasts_ms = left_ms < *lasts_ms ? left_ms : *lasts_ms;
            found = holds ? i : found;
        }
    }
    return found;
}

bool governance_overflows(const struct governance *governance, const char *path)
{
    ARRAY_EACH (top, &governance->overflowing) {
        if (text_is_under(path, slice_of(*top)))
            return true;
    }
    return false;
}

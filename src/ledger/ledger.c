#include "ledger/ledger.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "ledger/calendar.h"
#include "ledger/digest.h"

#define TOKENS_PREFIX LEDGER_PREFIX "tokens/"

struct ledger *ledger_create(struct ledger_sink sink)
{
    struct ledger *ledger = MEMORY_NEW(struct ledger);
    ledger->sink = sink;
    list_init(&ledger->tabs);
    return ledger;
}

void ledger_destroy(struct ledger *ledger)
{
    if (!ledger)
        return;
    ARRAY_EACH (entry, &ledger->entries)
        entry_destroy(*entry);
    ARRAY_FREE(&ledger->entries);
    map_free(&ledger->tokens);
    map_free(&ledger->day_sums);
    rates_free(&ledger->rates);
    payers_free(&ledger->payers);
    arena_free(&ledger->arena);
    free(ledger);
}

static bool is_after(const struct entry *entry, int64_t job, int64_t attempt)
{
    return entry->job != job ? entry->job > job : entry->attempt > attempt;
}

size_t ledger_count_until(const struct ledger *ledger, int64_t job, int64_t attempt)
{
    size_t low = 0;
    size_t high = ledger->entries.count;
    if (high && !is_after(ledger->entries.items[high - 1], job, attempt))
        return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (is_after(ledger->entries.items[middle], job, attempt))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void insert(struct ledger *ledger, struct entry *entry)
{
    size_t at = ledger_count_until(ledger, entry->job, entry->attempt);
    ARRAY_PUSH(&ledger->entries, entry);
    struct entry **items = ledger->entries.items;
    memmove((void *)&items[at + 1], (void *)&items[at],
            (ledger->entries.count - 1 - at) * sizeof(*items));
    items[at] = entry;
    if (entry->tab)
        list_append(&ledger->tabs, &entry->tab->link);
    else
        ledger->ended_count++;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : value > most ? most : value;
}

static void advance(struct ledger *ledger, int64_t now_ms)
{
    ledger->now_ms = clamp(now_ms, ledger->now_ms, INT64_MAX);
}

static struct entry *open_entry(struct ledger *ledger, const struct job *job)
{
    struct payers *payers = &ledger->payers;
    struct payer like = {
        .consumer = payers_text(payers, slice_of(job_consumer(job))),
        .user = payers_text(payers, slice_of(job->user)),
        .labels = payers_text(payers, slice_of(job->request.labels)),
        .group = payers_text(payers, slice_of(job->group)),
    };
    struct entry *entry = MEMORY_NEW(struct entry);
    *entry = (struct entry){job->id,
                            job->attempt,
                            payers_find(payers, &like),
                            text_copy(job->request.name),
                            .started_at_ms = ledger->now_ms,
                            .exit_code = JOB_NO_EXIT_CODE};
    entry_open_tab(entry, like.group, job->evictions);
    insert(ledger, entry);
    return entry;
}

/* Begins the lease now. */
static void start_lease(struct ledger *ledger, struct entry *entry, const struct lease *like)
{
    entry_add_lease(entry, &ledger->rates, like);
    const struct tab *tab = entry->tab;
    struct lease *lease = &tab->leases.items[tab->leases.count - 1];
    lease->from_ms = ledger->now_ms;
    lease->cost = dial_read(&lease->tariff->cost, ledger->now_ms);
    lease->priced = dial_read(&lease->tariff->priced, ledger->now_ms);
    lease->owned = tab->branch ? dial_read(&tab->branch->owned, ledger->now_ms) : 0;
}

static void end_lease(struct ledger *ledger, struct entry *entry, const struct lease *lease,
                      int64_t at_ms)
{
    entry_charge(entry, lease, at_ms, &entry->charges);
    entry_release(entry, &ledger->rates, lease);
}

/* A member that ends of itself keeps its room until the whole attempt has ended. */
static bool has_left(const struct member *member)
{
    return member->is_shed && member->ended;
}

static void lease_to(struct ledger *ledger, struct entry *entry, const struct member *member)
{
    const struct grant *grant = &member->grant;
    start_lease(
        ledger, entry,
        &(struct lease){member->rank, grant->amount,
                        fmin(assets_dominant_share(&grant->amount, &grant->machine->capacity), 1),
                        rates_tariff(&ledger->rates, slice_of(grant->machine->name))});
}

/* One that is swapped out pays only for its host memory. */
static bool follow_swap(struct ledger *ledger, struct entry *entry, const struct job *job)
{
    struct tab *tab = entry->tab;
    if (!job->allocation.swap.turn || !tab->leases.count)
        return false;
    const struct member *member = job->allocation.members.items[0];
    if (memcmp(&tab->leases.items->amount, &member->grant.amount, sizeof(struct assets)) == 0)
        return false;
    end_lease(ledger, entry, tab->leases.items, ledger->now_ms);
    tab->leases.count = 0;
    tab->branch = NULL;
    lease_to(ledger, entry, member);
    return true;
}

static bool start_new_members(struct ledger *ledger, struct entry *entry, const struct job *job)
{
    const member_array *members = &job->allocation.members;
    bool any = (size_t)entry->members < members->count;
    for (; (size_t)entry->members < members->count; entry->members++) {
        const struct member *member = members->items[entry->members];
        if (!has_left(member))
            lease_to(ledger, entry, member);
    }
    return any;
}

static bool end_shed_members(struct ledger *ledger, struct entry *entry, const struct job *job)
{
    const member_array *members = &job->allocation.members;
    struct tab *tab = entry->tab;
    size_t kept = 0;
    bool has_gpus = false;
    ARRAY_EACH (lease, &tab->leases) {
        if ((size_t)lease->rank >= members->count || has_left(members->items[lease->rank])) {
            end_lease(ledger, entry, lease, ledger->now_ms);
        } else {
            has_gpus |= lease->amount.of[ASSET_GPU] > 0;
            tab->leases.items[kept++] = *lease;
        }
    }
    bool any = kept < tab->leases.count;
    tab->leases.count = kept;
    tab->branch = has_gpus ? tab->branch : NULL;
    return any;
}

/* A new policy may put running work in another group, where its consumer owns another amount. */
static bool change_group(struct ledger *ledger, struct entry *entry, const char *group)
{
    struct tab *tab = entry->tab;
    if (slice_is(slice_of(group), tab->group))
        return false;
    ARRAY_EACH (lease, &tab->leases)
        end_lease(ledger, entry, lease, ledger->now_ms);
    size_t count = tab->leases.count;
    tab->leases.count = 0;
    tab->group = payers_text(&ledger->payers, slice_of(group));
    tab->branch = NULL;
    for (size_t i = 0; i < count; i++) {
        struct lease like = tab->leases.items[i];
        start_lease(ledger, entry, &like);
    }
    return true;
}

static enum outcome outcome_of(const struct entry *entry, const struct job *job)
{
    bool is_final = job && job_has_ended(job) && job->attempt == entry->attempt;
    if (is_final && job->state != JOB_FAILED)
        return job->state == JOB_DONE ? OUTCOME_DONE : OUTCOME_CANCELLED;
    if (job && job->evictions > entry->tab->evictions)
        return OUTCOME_EVICTED;
    return is_final && !job->was_lost ? OUTCOME_FAILED : OUTCOME_LOST;
}

/* An attempt ends when its last process did, which may be long before a broker heard of it. */
static int64_t end_of(const struct entry *entry, const struct job *job)
{
    if (job_has_ended(job))
        return job->ended_at_ms;
    if (job->last_end_ms >= entry->started_at_ms)
        return job->last_end_ms;
    return job_is_active(job) ? job->started_at_ms : job->allocation.ticket.since_ms;
}

/* The job is NULL if it is no longer known. */
static void close_entry(struct ledger *ledger, struct entry *entry, const struct job *job)
{
    entry->ended_at_ms =
        job ? clamp(end_of(entry, job), entry->started_at_ms, ledger->now_ms) : ledger->now_ms;
    entry->outcome = (uint8_t)outcome_of(entry, job);
    if (job && job_has_ended(job))
        entry->exit_code = (int16_t)job->exit_code;
    ARRAY_EACH (lease, &entry->tab->leases)
        end_lease(ledger, entry, lease, entry->ended_at_ms);
    entry_close_tab(entry);
    ledger->ended_count++;
    entry_save(entry, ledger->sink);
}

static bool is_current(const struct entry *entry, const struct job *job)
{
    return job && job_is_active(job) && job->attempt == entry->attempt;
}

void ledger_follow(struct ledger *ledger, const struct job *job, int64_t now_ms)
{
    if (!job->attempt)
        return;
    advance(ledger, now_ms);
    size_t count = ledger_count_until(ledger, job->id, job->attempt);
    struct entry *entry = count ? ledger->entries.items[count - 1] : NULL;
    entry = entry && entry->job == job->id ? entry : NULL;
    if (entry && entry->tab && !is_current(entry, job))
        close_entry(ledger, entry, job);
    if (job_is_active(job) && (!entry || entry->attempt < job->attempt))
        entry = open_entry(ledger, job);
    if (!entry || !entry->tab)
        return;
    bool has_changed = change_group(ledger, entry, job->group);
    has_changed |= end_shed_members(ledger, entry, job);
    has_changed |= follow_swap(ledger, entry, job);
    has_changed |= start_new_members(ledger, entry, job);
    if (has_changed)
        entry_save(entry, ledger->sink);
}

/* What has ended is entered at once. What has started waits for its hosts, whose sizes it needs. */
static void catch_up(struct ledger *ledger, const struct scheduler *scheduler)
{
    if (!ledger->has_checked_tabs) {
        LIST_EACH (struct tab, tab, &ledger->tabs, link) {
            const struct job *job = scheduler_find(scheduler, tab->entry->job);
            if (!is_current(tab->entry, job))
                close_entry(ledger, tab->entry, job);
        }
        ledger->has_checked_tabs = true;
    }
    if (!ledger->has_checked_jobs && !scheduler->is_settling) {
        ARRAY_EACH (job, &scheduler->jobs) {
            if (job_is_active(*job))
                ledger_follow(ledger, *job, ledger->now_ms);
        }
        ledger->has_checked_jobs = true;
    }
}

static void forget_old_readings(struct ledger *ledger)
{
    LIST_EACH (struct tab, tab, &ledger->tabs, link) {
        ARRAY_EACH (lease, &tab->leases)
            rates_need(lease->tariff, tab->branch, calendar_day(lease->from_ms) * CALENDAR_DAY_MS);
    }
    rates_forget(&ledger->rates);
}

void ledger_end_step(struct ledger *ledger, const struct scheduler *scheduler, int64_t now_ms)
{
    advance(ledger, now_ms);
    catch_up(ledger, scheduler);
    if (ledger->tidied_on_day != calendar_day(ledger->now_ms))
        forget_old_readings(ledger);
    ledger->tidied_on_day = calendar_day(ledger->now_ms);
    rates_save(&ledger->rates, scheduler, ledger->now_ms, ledger->sink);
    digest_old(ledger, scheduler->governance->keep_attempts);
}

static struct slice key_of(const struct token_line_id *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

/* NULL if the line says nothing new. */
static const struct token_entry *merge_tokens(struct ledger *ledger, const struct token_line *line)
{
    struct token_entry *entry = map_get(&ledger->tokens, key_of(&line->id));
    if (!entry) {
        struct payer like = {.consumer = payers_text(&ledger->payers, line->consumer),
                             .model = payers_text(&ledger->payers, line->model)};
        entry = ARENA_NEW(&ledger->arena, struct token_entry);
        *entry = (struct token_entry){line->id, line->hour, payers_find(&ledger->payers, &like)};
        map_put(&ledger->tokens, key_of(&entry->id), entry);
    }
    bool is_news = false;
    for (enum token_count count = 0; count < TOKENS_COUNT; count++) {
        is_news |= line->counts[count] > entry->counts[count];
        entry->counts[count] = clamp(line->counts[count], entry->counts[count], INT64_MAX);
    }
    return is_news ? entry : NULL;
}

void ledger_count_tokens(struct ledger *ledger, const struct token_line *line)
{
    const struct token_entry *entry = merge_tokens(ledger, line);
    if (!entry)
        return;
    struct token_line merged = {entry->id, entry->hour, slice_of(entry->payer->consumer),
                                slice_of(entry->payer->model)};
    memcpy(merged.counts, entry->counts, sizeof(merged.counts));
    struct buffer record = {0};
    token_line_encode(&merged, &record);
    char key[96];
    snprintf(key, sizeof(key), TOKENS_PREFIX "%08" PRId64 "/%016" PRIx64 "/%" PRId64, entry->hour,
             (uint64_t)entry->id.run, entry->id.serial);
    ledger->sink.write(ledger->sink.context, key, buffer_slice(&record));
    buffer_free(&record);
}

static bool restore_entry(struct ledger *ledger, struct slice record)
{
    struct entry *entry = MEMORY_NEW(struct entry);
    if (!entry_decode(entry, record, &ledger->payers, &ledger->rates)) {
        entry_destroy(entry);
        return false;
    }
    insert(ledger, entry);
    if (entry->tab)
        advance(ledger, entry->started_at_ms);
    return true;
}

bool ledger_restore(struct ledger *ledger, struct slice key, struct slice value,
                    struct error *error)
{
    struct token_line line;
    bool ok;
    if (slice_starts_with(key, ENTRY_PREFIX))
        ok = restore_entry(ledger, value);
    else if (slice_starts_with(key, DIGEST_PREFIX))
        ok = digest_restore(ledger, value);
    else if (slice_starts_with(key, RATES_BRANCH_PREFIX))
        ok = rates_restore_branch(&ledger->rates, value);
    else if (slice_starts_with(key, RATES_TARIFF_PREFIX))
        ok = rates_restore_tariff(&ledger->rates, value);
    else if (!slice_starts_with(key, TOKENS_PREFIX))
        return error_set(error, ERROR_FAILED, "no such record is known");
    else if ((ok = token_line_decode(&line, value)))
        merge_tokens(ledger, &line);
    return ok || error_set(error, ERROR_FAILED, "it is malformed");
}

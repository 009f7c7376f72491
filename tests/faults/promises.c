#include "promises.h"

#include <ctype.h>

#include "base/text.h"
#include "base/units.h"

enum {
    CLOCK_SLACK_MS = 2 /* the product counts in whole milliseconds */
};

/* What has been seen of one job. */
struct sighting {
    int64_t id;
    struct submission *submission;
    int64_t newest_attempt; /* that has been launched */
    int64_t last_attempt;   /* that a cancel has left it; NEVER without one */
    const char *outcome;    /* as a user was told it, or NULL */
    int64_t exit_code, attempt;
};

struct deed {
    const char *action;
    const char *subject;
};

static struct {
    ARRAY(struct sighting *) jobs; /* by id, from 1 */
    ARRAY(struct deed) deeds;
} seen;

void promises_end(void)
{
    ARRAY_FREE(&seen.jobs);
    ARRAY_FREE(&seen.deeds);
}

/* Ids and names are numbers after a letter, or none. */
static int64_t number_in(struct slice text)
{
    int64_t number;
    struct slice digits = slice_cut(&text, '.');
    REQUIRE(digits.size && units_parse_integer(slice_skip(digits, !isdigit(digits.data[0])), 1,
                                               INT32_MAX, &number, &(struct error){0}),
            "'%.*s' is no job's id or name", SLICE_ARGS(digits));
    return number;
}

static struct sighting *sight(int64_t id, struct submission *submission)
{
    while ((int64_t)seen.jobs.count < id)
        ARRAY_PUSH(&seen.jobs, NULL);
    struct sighting **job = &seen.jobs.items[id - 1];
    if (!*job) {
        *job = ARENA_NEW(&world.arena, struct sighting);
        **job = (struct sighting){id, submission, .last_attempt = NEVER};
        world.tallies[TALLY_JOBS]++;
    }
    REQUIRE((*job)->submission == submission,
            "job %" PRId64 " has been both s%" PRId64 " and s%" PRId64, id,
            (*job)->submission->number, submission->number);
    REQUIRE(!submission->first_id ||
                (id >= submission->first_id && id < submission->first_id + submission->size),
            "the key of s%" PRId64 " has made both job %" PRId64 " and job %" PRId64,
            submission->number, submission->first_id, id);
    return *job;
}

static struct sighting *job_of(const struct run *run)
{
    return seen.jobs.items[run->id.job - 1];
}

/* A member's lease counts on this; see schedule/lease.h. */
static void check_is_silent(struct slice name)
{
    for (const struct node *node = world.hosts; node < world.hosts + world.host_count; node++) {
        int64_t silence_us = world.now_us - host_of(node)->heard_at_us;
        REQUIRE(!slice_is(name, node->name) ||
                    silence_us >= (world.lost_after_ms - CLOCK_SLACK_MS) * MS,
                "%s is given up only %.3f s after it sent a call that was answered", node->name,
                (double)silence_us / SECOND);
    }
}

void promises_see_record(const char *key, struct slice value, bool is_of_leader)
{
    REQUIRE(!value.size || !memmem(value.data, value.size, SECRET_TEXT, strlen(SECRET_TEXT)),
            "%s holds an environment in the clear", key);
    if (is_of_leader && value.size && slice_starts_with(slice_of(key), "host/") &&
        msgpack_get_flag(slice_skip(value, 1), "lost"))
        check_is_silent(slice_skip(slice_of(key), strlen("host/")));
}

/* Only a broker that leads counts the time, and so none is blamed for the absence of brokers. */
void promises_note_silences(int64_t term_began_at_us)
{
    for (size_t i = 0; i < world.host_count; i++) {
        struct host *host = host_of(&world.hosts[i]);
        int64_t since_us =
            host->heard_at_us > term_began_at_us ? host->heard_at_us : term_began_at_us;
        if (world.now_us - since_us >= (world.lost_after_ms - CLOCK_SLACK_MS) * MS)
            host->absent_at_us = NEVER;
    }
}

void promises_see_contact(struct host *host, int64_t sent_at_us)
{
    host->heard_at_us = sent_at_us;
    if (host->first_heard_at_us == NEVER)
        host->first_heard_at_us = world.now_us;
    if (host->absent_at_us == NEVER)
        host->absent_at_us = world.now_us;
}

void promises_see_order(struct host *host, struct slice method, int64_t epoch)
{
    REQUIRE(epoch >= host->epoch,
            "%s takes %.*s from epoch %" PRId64 ", after an order from %" PRId64, host->node->name,
            SLICE_ARGS(method), epoch, host->epoch);
    host->epoch = epoch;
}

void promises_see_launch(struct run *run, struct slice order)
{
    struct slice words = msgpack_items(msgpack_get(order, "command")), word = {0};
    msgpack_take(&words, &word);
    struct submission *submission = run->submission =
        users_submission(number_in(msgpack_bytes(word)));
    struct sighting *job = sight(run->id.job, submission);
    struct slice secret = msgpack_get_bytes(msgpack_get(order, "env"), "SECRET");
    REQUIRE(secret.size == submission->secret_bytes && slice_starts_with(secret, SECRET_TEXT),
            RUN_FORMAT " has not got its environment", RUN_ARGS(run));
    REQUIRE(run->cpus, RUN_FORMAT " has no CPUs", RUN_ARGS(run));
    REQUIRE(run->id.attempt <= job->last_attempt, RUN_FORMAT " is launched after a cancel",
            RUN_ARGS(run));
    REQUIRE(!job->outcome || run->id.attempt <= job->attempt,
            RUN_FORMAT " is launched after its job's end", RUN_ARGS(run));
    REQUIRE(submission->sent_at_us < run->host->drained_from_us ||
                world.now_us >= run->host->drained_until_us,
            RUN_FORMAT " is launched on %s, which is drained", RUN_ARGS(run),
            run->host->node->name);
    if (run->id.attempt > job->newest_attempt) {
        world.tallies[TALLY_REQUEUES] += job->newest_attempt > 0;
        job->newest_attempt = run->id.attempt;
    }
}

static int64_t count_finished(int64_t job, int64_t attempt, int64_t code)
{
    int64_t count = 0;
    ARRAY_EACH (each, runs_all()) {
        const struct run *run = *each;
        count += run->id.job == job && (!attempt || run->id.attempt == attempt) &&
                 run->has_finished && run->ending.exit_code == code;
    }
    return count;
}

static void check_beside(const struct run *run, struct run *other)
{
    bool is_same_job = other->id.job == run->id.job;
    REQUIRE(!is_same_job || !other->has_started || other->id.attempt != run->id.attempt ||
                other->id.rank != run->id.rank,
            RUN_FORMAT " starts twice", RUN_ARGS(run));
    if (!run_is_alive(other))
        return;
    REQUIRE(other->host != run->host || !(other->cpus & run->cpus || other->gpus & run->gpus),
            RUN_FORMAT " starts on a core or a GPU of %s that " RUN_FORMAT " holds", RUN_ARGS(run),
            run->host->node->name, RUN_ARGS(other));
    if (!is_same_job || other->id.attempt == run->id.attempt)
        return;
    REQUIRE(run->submission->may_overlap, RUN_FORMAT " overlaps " RUN_FORMAT, RUN_ARGS(run),
            RUN_ARGS(other));
    if (other->id.attempt < run->id.attempt && chance(70))
        run_prolong(other); /* so that the run ends only if it is killed */
}

void promises_see_start(const struct run *run)
{
    const struct submission *after = run->submission->after;
    world.tallies[TALLY_STARTS]++;
    ARRAY_EACH (other, runs_all())
        check_beside(run, *other);
    for (int64_t i = 0; after && i < after->size; i++)
        REQUIRE(count_finished(after->first_id + i, 0, 0) >= after->least_members,
                RUN_FORMAT " starts before job %" PRId64 " is done", RUN_ARGS(run),
                after->first_id + i);
}

/* Whether the work of a host, or with NULL of any, may have been given up since the submission. */
static bool may_be_lost(const struct submission *submission, const struct host *only)
{
    bool may = false;
    for (size_t i = 0; i < world.host_count; i++) {
        const struct host *host = host_of(&world.hosts[i]);
        may |= (!only || host == only) &&
               (host->has_deadline || host->absent_at_us >= submission->sent_at_us);
    }
    return may;
}

static bool has_stopped_itself(int64_t job)
{
    ARRAY_EACH (run, runs_all()) {
        if ((*run)->id.job == job && (*run)->phase > RUN_WORKING &&
            (*run)->ending.fate == MEMBER_LOST)
            return true;
    }
    return false;
}

/* No loss of a broker is among the causes. Whether an eviction is fair is for tests/property. */
static bool may_be_cut_short(const struct sighting *job, const struct host *only)
{
    return job->submission->is_preemptible || may_be_lost(job->submission, only) ||
           has_stopped_itself(job->id);
}

void promises_see_stop(const struct run *run)
{
    const struct submission *submission = run->submission;
    const struct sighting *job = job_of(run);
    world.tallies[TALLY_STALE_KILLS] +=
        run->id.attempt < job->newest_attempt && run->phase == RUN_WORKING;
    REQUIRE(submission->has_sent_cancel ||
                count_finished(job->id, run->id.attempt, failing_code(run->id.attempt)) ||
                may_be_cut_short(job, submission->members == 1 ? run->host : NULL),
            RUN_FORMAT " is stopped for no cause", RUN_ARGS(run));
}

static bool has_ended(struct slice state)
{
    return !slice_is(state, "waiting") && !slice_is(state, "running") &&
           !slice_is(state, "stopping");
}

void promises_see_job(struct slice description)
{
    struct sighting *job =
        sight(number_in(msgpack_get_bytes(description, "id")),
              users_submission(number_in(msgpack_get_bytes(description, "name"))));
    struct slice state = msgpack_get_bytes(description, "state");
    int64_t exit_code = msgpack_get_int(description, "exit_code", -1);
    int64_t attempt = msgpack_get_int(description, "attempt", 0);
    if (!has_ended(state))
        return;
    REQUIRE(!job->outcome || (slice_is(state, job->outcome) && exit_code == job->exit_code &&
                              attempt == job->attempt),
            "job %" PRId64 " was %s with %" PRId64 " in attempt %" PRId64
            ", and is now %.*s with %" PRId64 " in attempt %" PRId64,
            job->id, job->outcome, job->exit_code, job->attempt, SLICE_ARGS(state), exit_code,
            attempt);
    job->outcome = arena_copy(&world.arena, state);
    job->exit_code = exit_code;
    job->attempt = attempt;
}

void promises_see_receipt(struct submission *submission, struct slice description)
{
    submission->first_id = number_in(msgpack_get_bytes(description, "id"));
    for (int64_t i = 0; i < submission->size; i++)
        sight(submission->first_id + i, submission);
    promises_expect_audit("jobs.submit",
                          submission->is_array ? "jobs %" PRId64 " to" : "job %" PRId64 " (",
                          submission->first_id);
    if (!submission->is_array)
        promises_see_job(description);
}

void promises_see_cancel(const struct submission *submission, struct slice description)
{
    struct sighting *job = seen.jobs.items[submission->first_id - 1];
    struct slice state = msgpack_get_bytes(description, "state");
    if (!has_ended(state) || (slice_is(state, "cancelled") && !submission->after))
        promises_expect_audit("jobs.cancel", "job %s%" PRId64 ",", submission->is_array ? "a" : "",
                              job->id);
    if (submission->is_array)
        return;
    REQUIRE(has_ended(state) || slice_is(state, "stopping"),
            "job %" PRId64 " is %.*s after its cancel", job->id, SLICE_ARGS(state));
    job->last_attempt = msgpack_get_int(description, "attempt", 0);
    promises_see_job(description);
}

static bool is_done(const struct submission *submission)
{
    bool is = true;
    for (int64_t i = 0; i < submission->size; i++)
        is &= slice_is(slice_of(seen.jobs.items[submission->first_id + i - 1]->outcome), "done");
    return is;
}

static bool was_fleet_whole(const struct submission *submission)
{
    bool was = !may_be_lost(submission, NULL);
    for (size_t i = 0; i < world.host_count; i++)
        was &= host_of(&world.hosts[i])->first_heard_at_us < submission->sent_at_us;
    return was;
}

static bool is_deserved(const struct sighting *job)
{
    const struct submission *submission = job->submission;
    struct slice outcome = slice_of(job->outcome);
    if (slice_is(outcome, "done"))
        return count_finished(job->id, job->attempt, 0) >= submission->least_members &&
               (!submission->fails || submission->least_members < submission->members);
    if (slice_is(outcome, "cancelled"))
        return submission->has_sent_cancel || (submission->after && !is_done(submission->after));
    if (slice_is(outcome, "refused"))
        return !was_fleet_whole(submission);
    return job->exit_code > 0 ? count_finished(job->id, job->attempt, job->exit_code) > 0
                              : !submission->requeues && may_be_cut_short(job, NULL);
}

void promises_check_jobs(struct slice jobs)
{
    size_t count = 0;
    for (struct slice job; msgpack_take(&jobs, &job); count++) {
        REQUIRE(has_ended(msgpack_get_bytes(job, "state")), "a job that had ended has not");
        promises_see_job(job);
    }
    REQUIRE(count == (world.forgets ? 0 : seen.jobs.count), "%zu jobs are listed, of %zu", count,
            seen.jobs.count);
    for (size_t i = 0; i < seen.jobs.count; i++) {
        const struct sighting *job = seen.jobs.items[i];
        REQUIRE(job && job->outcome, "nobody has been told of the end of job %zu", i + 1);
        sight(job->id, job->submission);
        REQUIRE(job->newest_attempt <= job->attempt, "job %" PRId64 " has ended by a stale attempt",
                job->id);
        REQUIRE(job->attempt <= 1 || may_be_cut_short(job, NULL),
                "job %" PRId64 " was requeued for no cause", job->id);
        REQUIRE(is_deserved(job),
                "job %" PRId64 " is %s, with %" PRId64 ", which is not what became of it", job->id,
                job->outcome, job->exit_code);
    }
}

void promises_expect_audit(const char *action, const char *format, ...)
{
    va_list arguments;
    struct buffer subject = {0};
    va_start(arguments, format);
    buffer_vprintf(&subject, format, arguments);
    va_end(arguments);
    ARRAY_PUSH(&seen.deeds,
               (struct deed){action, arena_copy(&world.arena, buffer_slice(&subject))});
    buffer_free(&subject);
}

void promises_check_audit(struct slice entries)
{
    ARRAY_EACH (deed, &seen.deeds) {
        bool is_found = false;
        for (struct slice rest = entries, entry; !is_found && msgpack_take(&rest, &entry);)
            is_found = slice_is(msgpack_get_bytes(entry, "action"), deed->action) &&
                       slice_starts_with(msgpack_get_bytes(entry, "subject"), deed->subject);
        REQUIRE(is_found, "the audit log lacks %s of '%s'", deed->action, deed->subject);
    }
}

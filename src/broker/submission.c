/* A submission is first read and checked in full, which changes nothing. Making its jobs then
 * cannot fail. */
#include "broker/submission.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "broker/records.h"
#include "broker/step.h"
#include "broker/subject.h"
#include "os/clock.h"
#include "request/indexes.h"
#include "request/sequence.h"
#include "schedule/launch.h"

enum {
    MAX_KEY_BYTES = 128,
    /* Of all its jobs together, since each of an array's has its own copy of the request. */
    MAX_JOBS = INDEXES_MAX_COUNT,
    MAX_STORED_BYTES = 64 << 20,
    MAX_DEPENDENCIES = 1000000,
};

/* One request. */
struct part {
    struct job *model;      /* of its jobs */
    struct indexes indexes; /* none unless it is an array */
    struct after_target made;
};

struct submission {
    struct broker *broker;
    const struct principal *caller;
    int64_t now_ms;
    ARRAY(struct part) parts;
    struct sequence sequence;
    struct buffer environment; /* sealed */
    int64_t jobs;
    int64_t stored_bytes;
    int64_t dependencies;
};

static int64_t jobs_in(const struct part *part)
{
    return part->indexes.all.count ? (int64_t)part->indexes.all.count : 1;
}

bool submission_seal(const struct broker *broker, struct slice environment, struct buffer *sealed,
                     struct error *error)
{
    return launch_check_environment(environment, error) &&
           (secret_seal(&broker->environment_key, environment, sealed) ||
            error_set(error, ERROR_FAILED, "OpenSSL could not encrypt the job's environment"));
}

bool submission_attribute(const struct broker *broker, const struct principal *caller,
                          struct job *job, struct error *error)
{
    const struct consumer_tree *tree = broker->scheduler.governance->consumers;
    struct request *request = &job->request;
    job->user = text_copy(caller->name);
    if (caller->permissions & PERMISSION_ADMINISTER)
        return true;
    const char *own = caller->token->consumers;
    if (!request->consumer && !request->namespace && consumer_tree_leaf(tree, slice_of(own), error))
        request->consumer = text_copy(own);
    return consumer_tree_resolve(tree, request, error) &&
           (token_has_consumer(caller->token, job_consumer(job)) ||
            error_set(error, ERROR_DENIED,
                      "%s may not use the share of %s; give --consumer, within %s", caller->name,
                      TEXT_SHOWN(slice_of(job_consumer(job))), own));
}

static bool read_part(struct submission *submission, struct slice request, struct slice environment,
                      struct error *error)
{
    struct broker *broker = submission->broker;
    struct job *model = job_create();
    ARRAY_PUSH(&submission->parts, (struct part){model});
    struct part *part = &submission->parts.items[submission->parts.count - 1];
    if (!request_decode(&model->request, request, error) ||
        !indexes_check(&model->request, error) || /* now that it has a name */
        (model->request.array &&
         !indexes_parse(slice_of(model->request.array), &part->indexes, error)) ||
        (environment.size && !submission_seal(broker, environment, &model->environment, error)) ||
        !submission_attribute(broker, submission->caller, model, error) ||
        !scheduler_check(&broker->scheduler, model, submission->now_ms, error))
        return false;
    sequence_add(&submission->sequence, &model->request);
    submission->jobs += jobs_in(part);
    submission->stored_bytes += jobs_in(part) * (int64_t)(request.size + environment.size);
    if (submission->jobs > MAX_JOBS)
        return error_invalid(error, "it passes the limit of %d jobs at once; submit it in parts",
                             MAX_JOBS);
    return submission->stored_bytes <= MAX_STORED_BYTES ||
           error_invalid(error, "its jobs' requests together pass the limit of 64 MiB; shorten "
                                "the command, or submit it in parts");
}

static bool read_item(struct submission *submission, struct slice item, struct error *error)
{
    struct slice request = msgpack_get(item, "request");
    struct slice environment = msgpack_get(item, "env");
    if (!request.size || msgpack_count(item) != (environment.size ? 2 : 1))
        return error_invalid(error, "write {\"request\": {...}}, with no other key but \"env\"");
    return read_part(submission, request, environment, error);
}

static bool read_parts(struct submission *submission, struct slice params, struct error *error)
{
    struct slice request = msgpack_get(params, "request");
    struct slice list = msgpack_get(params, "requests");
    if (!list.size)
        return read_part(submission, request, (struct slice){0}, error);
    if (request.size || !msgpack_is(list, MSGPACK_ARRAY) || !msgpack_count(list))
        return error_invalid(error, "requests: write a list of one or more, in place of request");
    size_t number = 1;
    for (struct slice rest = msgpack_items(list), item; msgpack_take(&rest, &item); number++) {
        if (!read_item(submission, item, error))
            return error_prefix(error, "request %zu", number);
    }
    return true;
}

/* Gives each model the targets that exist already. */
static bool find_targets(struct submission *submission, struct error *error)
{
    for (size_t i = 0; i < submission->parts.count; i++) {
        const struct sequence_step *step = &submission->sequence.steps.items[i];
        struct part *part = &submission->parts.items[i];
        ARRAY_EACH (id, &step->ids) {
            struct subject subject;
            if (!(slice_is(*id, "last")
                      ? subject_find_last(submission->broker, submission->caller, &subject, error)
                      : subject_find(submission->broker, *id, &subject, error))) {
                error->code = ERROR_INVALID;
                return submission->parts.count > 1
                           ? error_prefix(error, "request %zu: after", i + 1)
                           : error_prefix(error, "after");
            }
            ARRAY_PUSH(&part->model->after.targets, subject_target(subject));
        }
        submission->dependencies += jobs_in(part) * (int64_t)(step->ids.count + step->before.count);
    }
    return submission->dependencies <= MAX_DEPENDENCIES ||
           error_invalid(error, "after: its jobs together pass the limit of a million "
                                "dependencies; have them come after one job that joins the rest");
}

static bool read_submission(struct submission *submission, struct slice params, struct error *error)
{
    struct slice key = msgpack_get(params, "key");
    struct slice text = msgpack_bytes(key);
    if (!msgpack_is(key, MSGPACK_NIL) && (!msgpack_is(key, MSGPACK_STRING) || !text.size ||
                                          text.size > MAX_KEY_BYTES || slice_holds(text, '\0')))
        return error_invalid(error, "key: write a string of 1 to %d bytes", MAX_KEY_BYTES);
    return read_parts(submission, params, error) &&
           sequence_settle(&submission->sequence, true, error) && find_targets(submission, error) &&
           submission_seal(submission->broker, msgpack_get(params, "env"), &submission->environment,
                           error);
}

/* What `after` and `array` said is in the job's own terms from here on. */
static struct job *make_job(const struct part *part, size_t position)
{
    const struct job *model = part->model;
    struct job *job = job_create();
    struct request *request = &job->request;
    request_copy_terms(request, &model->request);
    ARRAY_EACH (word, &model->request.command)
        ARRAY_PUSH(&request->command, text_copy(*word));
    free(request->after);
    free(request->array);
    request->after = request->array = NULL;
    after_copy(&job->after, &model->after);
    buffer_append_slice(&job->environment, buffer_slice(&model->environment));
    if (part->made.is_array) {
        job->after.array_id = part->made.id;
        job->after.array_index = part->indexes.all.items[position];
        job->after.array_limit = part->indexes.limit;
        free(request->name);
        request->name = text_format("%s.%" PRId64, model->request.name, job->after.array_index);
    }
    return job;
}

/* The first job takes over the key. */
static void submit_part(struct submission *submission, size_t number, char **key)
{
    struct scheduler *scheduler = &submission->broker->scheduler;
    struct part *part = &submission->parts.items[number];
    part->made = (struct after_target){scheduler_last_id(scheduler) + 1, part->indexes.all.count};
    ARRAY_EACH (other, &submission->sequence.steps.items[number].before)
        ARRAY_PUSH(&part->model->after.targets, submission->parts.items[*other].made);
    for (int64_t i = 0; i < jobs_in(part); i++) {
        struct job *job = make_job(part, (size_t)i);
        job->user = text_copy(part->model->user);
        job->submission_key = *key;
        *key = NULL;
        bool ok = scheduler_submit(scheduler, job, submission->now_ms, &(struct error){0});
        assert(ok);
    }
}

static void submit(struct submission *submission, char *key)
{
    struct broker *broker = submission->broker;
    int64_t first = scheduler_last_id(&broker->scheduler) + 1;
    struct job *model = submission->parts.items[0].model;
    bool is_batch = submission->jobs > 1 || model->environment.size;
    struct batch *batch = is_batch ? batches_add(&broker->batches, first, submission->jobs) : NULL;
    buffer_append_slice(batch ? &batch->environment : &model->environment,
                        buffer_slice(&submission->environment));
    if (batch)
        records_save_batch(broker->journal, batch);
    ARRAY_EACH (number, &submission->sequence.order) {
        submission->parts.items[*number].model->after.batch_id = batch ? first : 0;
        submit_part(submission, *number, &key);
    }
    after_cancel_if_any_refused(&broker->scheduler, first);
    step_run(broker, submission->now_ms);
}

static void submission_free(struct submission *submission)
{
    ARRAY_EACH (part, &submission->parts) {
        job_destroy(part->model);
        ARRAY_FREE(&part->indexes.all);
    }
    ARRAY_FREE(&submission->parts);
    sequence_free(&submission->sequence);
    buffer_free(&submission->environment);
}

/* Short, so that ten thousand fit one answer. Returns whether it is borrowing. */
static bool put_summary(struct broker *broker, struct subject subject, bool *has_reason,
                        struct buffer *out)
{
    static const char *const keys[] = {"id", "name", "state", "ended_at"};
    struct buffer described = {0};
    subject_describe(broker, subject, false, &described);
    struct slice all = buffer_slice(&described);
    struct msgpack_open map = msgpack_begin_map(out);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        buffer_append_slice(msgpack_field(map, keys[i]), msgpack_get(all, keys[i]));
    if (subject.job->state == JOB_REFUSED && !*has_reason) {
        buffer_append_slice(msgpack_field(map, "reason"), msgpack_get(all, "reason"));
        *has_reason = true;
    }
    buffer_free(&described);
    return scheduler_is_borrowing(&broker->scheduler, subject.job);
}

static void answer_with_batch(struct call *call, struct job *first)
{
    struct scheduler *scheduler = &call->broker->scheduler;
    struct msgpack_open map = msgpack_begin_map(&call->result);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "submitted"));
    bool is_borrowing = false;
    bool has_reason = false;
    for (struct job *job = first; job == first || (job && job->after.batch_id == first->id);) {
        struct subject subject = subject_around(job, scheduler);
        is_borrowing |= put_summary(call->broker, subject, &has_reason, msgpack_item(list));
        job = scheduler_find(scheduler, job->id + subject_size(subject));
    }
    msgpack_put_bool(msgpack_field(map, "borrowing"), is_borrowing);
}

static void describe(struct call *call, const struct submission *submission, int64_t first)
{
    const struct job *model = submission->parts.items[0].model;
    if (submission->jobs == 1)
        call_describe(call, "job %" PRId64 " (%s), in %s", first, model->request.name,
                      job_consumer(model));
    else
        call_describe(call, "jobs %" PRId64 " to %" PRId64, first, first + submission->jobs - 1);
}

enum call_outcome submission_take(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct scheduler *scheduler = &broker->scheduler;
    struct job *first = map_get(&scheduler->jobs_by_key, msgpack_get_bytes(params, "key"));
    if (first && !slice_is(slice_of(first->user), call->principal.name))
        return error_invalid(error, "key: another user has taken it; choose one at random");
    if (!principal_may_run_as(&call->principal, call->principal.name, error))
        return CALL_FAILED;
    if (!first) {
        struct submission submission = {broker, &call->principal, clock_wall_ms()};
        int64_t id = scheduler_last_id(scheduler) + 1;
        if (journal_check_room(broker->journal, error) &&
            read_submission(&submission, params, error)) {
            describe(call, &submission, id);
            submit(&submission, msgpack_copy_text(msgpack_get(params, "key")));
        }
        submission_free(&submission);
        first = scheduler_find(scheduler, id);
    }
    if (!first)
        return CALL_FAILED;
    if (msgpack_get(params, "requests").size)
        answer_with_batch(call, first);
    else
        subject_describe(broker, subject_around(first, scheduler), true, &call->result);
    return CALL_ANSWERED;
}

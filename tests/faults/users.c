#include "users.h"

#include <stdio.h>

#include "base/text.h"
#include "disk.h"
#include "errand.h"
#include "hosts.h"
#include "promises.h"

enum {
    MOST_SUBMISSIONS = 24,
    CHUNKED_BYTES = 600 << 10,
};

struct token {
    const char *id;
    const char *text;
    bool is_revoked;
};

static struct {
    struct submission submissions[MOST_SUBMISSIONS];
    int64_t count;
    int long_percent; /* of jobs, which outlast a host's silence */
    bool is_rivalry;  /* there are consumers and priorities */
    bool is_large;    /* some changes take several commits */
    struct token ada, viewer;
    bool revokes;        /* the viewer's */
    int64_t open_drains; /* that have not been undone */
    bool has_drained[MOST_HOSTS];
} users;

struct submission *users_submission(int64_t number)
{
    return number >= 1 && number <= users.count ? &users.submissions[number - 1] : NULL;
}

static void put_number(struct msgpack_open map, const char *key, const char *prefix, int64_t number)
{
    char text[64];
    snprintf(text, sizeof(text), "%s%" PRId64, prefix, number);
    msgpack_put_text(msgpack_field(map, key), text);
}

static void put_subject(struct msgpack_open map, const char *key,
                        const struct submission *submission)
{
    put_number(map, key, submission->is_array ? "a" : "", submission->first_id);
}

static void on_listed(void *context, struct slice items)
{
    (void)context;
    for (struct slice job; msgpack_take(&items, &job);)
        promises_see_job(job);
}

static void on_waited(void *context, struct slice job)
{
    const struct submission *submission = context;
    if (submission->is_array)
        put_subject(errand_send(0, "jobs.list", on_listed, NULL)->fields, "id", submission);
    else
        promises_see_job(job);
}

static void on_cancelled(void *context, struct slice job)
{
    promises_see_cancel(context, job);
}

static void cancel(void *context)
{
    struct submission *submission = context;
    struct errand *errand = errand_send(0, "jobs.cancel", on_cancelled, submission);
    put_subject(errand->fields, "id", submission);
    errand_put(errand, "mode", chance(25) ? "kill" : "signal");
    submission->has_sent_cancel = true;
}

static void on_submitted(void *context, struct slice job)
{
    struct submission *submission = context;
    promises_see_receipt(submission, job);
    put_subject(errand_send(0, "jobs.wait", on_waited, submission)->fields, "id", submission);
    if (submission->is_cancelled)
        world_after(pick_span(MS, 16 * SECOND), world.users->process, cancel, submission);
}

/* All fit two hosts, beside what /owner owns. */
static void put_request(struct msgpack_open request, const struct submission *submission)
{
    bool is_gang = submission->members > 1;
    put_number(request, "name", "s", submission->number);
    put_number(request, "cpus", "", submission->members > 2 ? 1 + pick(2) : 1 + pick(3));
    if (submission->members <= 2 && chance(50))
        put_number(request, "gpus", "", is_gang ? 1 : 1 + pick(2));
    put_number(request, "members", "", submission->members);
    if (submission->least_members < submission->members)
        put_number(request, "min_members", "", submission->least_members);
    if (submission->is_array)
        put_number(request, "array", "1-", submission->size);
    if (submission->after)
        put_subject(request, "after", submission->after);
    msgpack_put_text(msgpack_field(request, "consumer"),
                     users.is_rivalry && chance(40) ? "/owner" : "/guest");
    put_number(request, "priority", "", users.is_rivalry ? pick(3) : 0);
    msgpack_put_bool(msgpack_field(request, "preemptible"), submission->is_preemptible);
    msgpack_put_bool(msgpack_field(request, "requeue"), submission->requeues);
    msgpack_put_bool(msgpack_field(request, "overlap"), submission->may_overlap);
    struct msgpack_open command = msgpack_begin_array(msgpack_field(request, "command"));
    char word[32];
    snprintf(word, sizeof(word), "s%" PRId64, submission->number);
    msgpack_put_text(msgpack_item(command), word);
}

static void submit(void *context)
{
    struct submission *submission = context;
    struct submission *earlier = users_submission(submission->number - 1 - pick(3));
    submission->after = earlier && earlier->first_id && chance(20) ? earlier : NULL;
    submission->sent_at_us = world.now_us;
    struct errand *errand = errand_send(0, "jobs.submit", on_submitted, submission);
    if (users.ada.text && chance(50))
        errand->hello.token = users.ada.text;
    put_number(errand->fields, "key", "key", submission->number);
    put_request(msgpack_begin_map(msgpack_field(errand->fields, "request")), submission);
    char *secret = text_format("%-*s", (int)submission->secret_bytes, SECRET_TEXT);
    msgpack_put_text(
        msgpack_field(msgpack_begin_map(msgpack_field(errand->fields, "env")), "SECRET"), secret);
    free(secret);
}

static void invent_submission(struct submission *submission, int64_t number)
{
    *submission = (struct submission){number, .size = 1, .members = 1, .sent_at_us = NEVER};
    submission->work_us = chance(users.long_percent) ? 5 * SECOND + pick(10 * SECOND)
                                                     : pick_span(10 * MS, 5 * SECOND);
    submission->secret_bytes = sizeof(SECRET_TEXT) + (size_t)number;
    if (users.is_large && chance(10)) {
        submission->secret_bytes = (size_t)(1 + pick(2)) * CHUNKED_BYTES;
        submission->size = 1 + pick(2);
    } else if (users.is_large && chance(8)) {
        submission->size = 65 + pick(10);
        submission->work_us = 50 * MS;
    } else if (chance(15)) {
        submission->size = 2 + pick(3);
    } else if (chance(35)) {
        submission->members = 2 + pick(3);
    }
    submission->is_array = submission->size > 1;
    submission->least_members = chance(70) ? submission->members : 1 + pick(submission->members);
    submission->fails = chance(15);
    submission->is_preemptible = chance(60);
    submission->requeues = chance(85);
    submission->may_overlap = chance(70);
    submission->is_cancelled = chance(25);
    submission->is_endless = submission->is_cancelled && chance(60);
}

static void on_undrained(void *context, struct slice answer)
{
    (void)answer;
    users.open_drains--;
    promises_expect_audit("hosts.undrain", "%s", ((struct node *)context)->name);
}

static void undrain(void *context)
{
    struct node *node = context;
    struct host *host = host_of(node);
    host->drained_until_us =
        host->drained_until_us < world.now_us ? host->drained_until_us : world.now_us;
    errand_put(errand_send(0, "hosts.undrain", on_undrained, node), "names", node->name);
}

static void on_drained(void *context, struct slice answer)
{
    (void)answer;
    struct node *node = context;
    host_of(node)->drained_from_us = world.now_us;
    promises_expect_audit("hosts.drain", "%s", node->name);
    world_after(pick_span(SECOND, 16 * SECOND), world.users->process, undrain, node);
}

static void drain(void *context)
{
    struct node *node = context;
    char key[32];
    snprintf(key, sizeof(key), "host/%s", node->name);
    if (!disk_find_key(key)) /* it has never registered, and cannot be named */
        return;
    users.has_drained[node->number] = true;
    users.open_drains++;
    struct errand *errand = errand_send(0, "hosts.drain", on_drained, node);
    errand_put(errand, "names", node->name);
    if ((host_of(node)->has_deadline = chance(40)))
        errand_put(errand, "deadline", "2s");
}

static void on_revoked(void *context, struct slice answer)
{
    (void)answer;
    struct token *token = context;
    token->is_revoked = true;
    promises_expect_audit("tokens.revoke", "token %s", token->id);
}

static void on_token(void *context, struct slice answer)
{
    struct token *token = context;
    token->id = arena_copy(&world.arena, msgpack_get_bytes(answer, "id"));
    token->text = arena_copy(&world.arena, msgpack_get_bytes(answer, "token"));
    promises_expect_audit("tokens.create", "token %s", token->id);
    if (token == &users.viewer && users.revokes)
        errand_put(errand_send(pick_span(MS, 8 * SECOND), "tokens.revoke", on_revoked, token), "id",
                   token->id);
}

static void on_join_token(void *context, struct slice answer)
{
    (void)context;
    hosts_join(arena_copy(&world.arena, msgpack_get_bytes(answer, "token")));
}

static void on_token_tried(void *context, struct slice answer)
{
    const struct token *token = context;
    REQUIRE(token->is_revoked == !answer.size, "token %s %s", token->id,
            token->is_revoked ? "was revoked, but works" : "is lost");
}

bool users_are_settled(void)
{
    return users.ada.text && users.viewer.text && users.viewer.is_revoked == users.revokes &&
           !users.open_drains;
}

void users_tidy_up(void)
{
    for (size_t i = 0; i < world.host_count; i++) {
        if (users.has_drained[i])
            undrain(&world.hosts[i]);
    }
    struct token *tokens[] = {&users.ada, &users.viewer};
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        struct errand *errand = errand_send(0, "fleet.list", on_token_tried, tokens[i]);
        errand->hello.token = tokens[i]->text;
        errand->may_be_denied = true;
    }
}

void users_begin(void)
{
    struct process *process = world.users->process;
    memset(&users, 0, sizeof(users));
    users.count = pick_span(3, MOST_SUBMISSIONS);
    users.is_rivalry = chance(60);
    users.revokes = chance(70);
    users.long_percent = (int)pick(70);
    users.is_large = chance(10);
    struct errand *errand = errand_send(0, "tokens.create", on_join_token, NULL);
    errand_put(errand, "role", "agent");
    errand_put(errand, "hosts", "host*");
    errand = errand_send(pick(STORM_US / 4), "tokens.create", on_token, &users.ada);
    errand_put(errand, "role", "user");
    errand_put(errand, "user", "ada");
    errand_put(errand, "consumers", "/owner,/guest");
    errand_put(errand_send(pick(STORM_US / 2), "tokens.create", on_token, &users.viewer), "role",
               "viewer");
    int64_t at_us = 0;
    for (int64_t number = 1; number <= users.count; number++) {
        invent_submission(users_submission(number), number);
        at_us += chance(30) ? 0 : pick(2 * STORM_US / users.count);
        world_after(at_us % STORM_US, process, submit, users_submission(number));
    }
    for (size_t i = 0; i < world.host_count; i++) {
        if (chance(20))
            world_after(pick(STORM_US), process, drain, &world.hosts[i]);
    }
}

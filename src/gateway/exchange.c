/* An exchange is a series of attempts, each on one instance:
 *
 *     CONNECTING -> SENDING -> AWAITING -> RELAYING -> OVER
 *          ^___________|___________|    on a failure, silence or a "busy" reply, while others are
 * left
 *
 * Invariants:
 * - The chosen row is counted in the loads from the choice until release_load, and only once.
 * - No instance is tried twice, except for a fresh connection in place of a stale one.
 * - The request stays in the intake, and does not move, until RELAYING. Nothing parsed from it is
 *   kept between turns: a retry is rare, so it parses the head again. */
#include "gateway/exchange.h"

#include <errno.h>

#include "gateway/answer.h"
#include "wire/json_text.h"

enum failure {
    FAILURE_NONE,
    FAILURE_SHORTAGE, /* of the gateway's own descriptors, ports or memory */
    FAILURE_UNREACHED,
    FAILURE_DROPPED,
    FAILURE_GARBLED,
};

static const struct config_instance *instance_of(const struct exchange *exchange)
{
    return &exchange->desk->hub->config->instances.items[exchange->row];
}

static void suspect(const struct exchange *exchange)
{
    atomic_store(&exchange->desk->hub->suspects[exchange->row], true);
}

static void release_load(struct exchange *exchange)
{
    if (exchange->counted)
        route_loads_release(exchange->desk->hub->loads, exchange->row);
    exchange->counted = false;
}

static void end_attempt(struct exchange *exchange)
{
    upstream_close(exchange->desk, exchange->upstream);
    exchange->upstream = NULL;
    exchange->heard = exchange->reusable = false;
    exchange->sent = exchange->scanned = 0;
    buffer_free(&exchange->opening);
    buffer_free(&exchange->reply);
}

static void forget_busy_reply(struct exchange *exchange)
{
    upstream_close(exchange->desk, exchange->busy);
    exchange->busy = NULL;
    buffer_free(&exchange->busy_reply);
}

void exchange_stop(struct exchange *exchange)
{
    release_load(exchange);
    end_attempt(exchange);
    forget_busy_reply(exchange);
    route_tried_clear(&exchange->tried);
    exchange->rescued = false;
    exchange->stage = EXCHANGE_OVER;
}

/* The reply. */

static void end_reply(struct exchange *exchange, bool whole)
{
    release_load(exchange);
    if (whole) {
        exchange->outlet->ends_by_closing = false;
    } else {
        exchange->outlet->keep_alive = false;
        suspect(exchange);
    }
}

/* Sends the desk's text, and the part of `input` that belongs to the reply's body. */
static void pass_on(struct exchange *exchange, struct slice input)
{
    struct slice pieces[RELAY_PIECES];
    enum http_progress progress =
        relay_body(&exchange->relay, &input, &exchange->desk->text, pieces);
    /* Before the client hears, so that its next request finds this one no longer counted. */
    if (progress != HTTP_INCOMPLETE)
        end_reply(exchange, progress == HTTP_DONE);
    outlet_send(exchange->outlet, pieces, RELAY_PIECES);
    if (progress == HTTP_DONE && exchange->reusable && !input.size) {
        upstream_pool(exchange->desk, exchange->upstream);
        exchange->upstream = NULL;
    }
    if (progress != HTTP_INCOMPLETE)
        exchange_stop(exchange);
}

static void start_relaying(struct exchange *exchange, const struct http_head *head,
                           struct slice input)
{
    exchange->stage = EXCHANGE_RELAYING;
    exchange->reusable &= head->keep_alive;
    intake_finish(exchange->intake, exchange->desk);
    relay_start(&exchange->relay, desk_text(exchange->desk), head, instance_of(exchange)->name,
                exchange->outlet);
    pass_on(exchange, slice_skip(input, head->size));
    forget_busy_reply(exchange);
    buffer_free(&exchange->reply);
    buffer_free(&exchange->opening);
}

static void continue_relaying(struct exchange *exchange)
{
    struct desk *desk = exchange->desk;
    ssize_t got = conduit_read(&exchange->upstream->conduit, desk->scratch, sizeof(desk->scratch));
    if (got > 0) {
        desk_text(desk);
        pass_on(exchange, (struct slice){desk->scratch, (size_t)got});
    } else if (got < 0) {
        bool whole = got == CONDUIT_ENDED && http_body_may_end(&exchange->relay.body);
        struct slice ending = relay_ending(&exchange->relay);
        end_reply(exchange, whole);
        if (whole)
            outlet_send(exchange->outlet, &ending, 1);
        exchange_stop(exchange);
    }
}

/* The request. */

/* Writes what the socket will take. An instance may answer early and stop reading, so a failure
 * here only ends the sending; reading tells what happened. */
static void send_request(struct exchange *exchange, struct slice opening)
{
    struct slice body = intake_body(exchange->intake);
    struct slice pieces[] = {
        {opening.data, exchange->head_size}, body, slice_skip(opening, exchange->head_size), {0}};
    if (pieces[2].size) {
        pieces[1].size = (size_t)(exchange->model.data - body.data);
        pieces[3] = slice_skip(body, pieces[1].size + exchange->model.size);
    }
    struct conduit *conduit = &exchange->upstream->conduit;
    size_t before = conduit_skip(pieces, COUNT_OF(pieces), exchange->sent);
    bool works = conduit_write(conduit, pieces, COUNT_OF(pieces));
    size_t after = conduit_skip(pieces, COUNT_OF(pieces), 0);
    exchange->sent += before - after;
    conduit->readable |= !works;
    exchange->reusable = !after;
    if (!works || !after)
        exchange->stage = EXCHANGE_AWAITING;
    else if (exchange->sent)
        exchange->stage = EXCHANGE_SENDING;
    if (!after) {
        buffer_free(&exchange->opening);
        forget_busy_reply(exchange);
    }
}

static struct slice write_opening(struct exchange *exchange, const struct http_head *head,
                                  const char *rename)
{
    struct desk *desk = exchange->desk;
    size_t body_size = exchange->intake->body_size;
    desk->name.size = 0;
    if (rename) {
        json_text_append(&desk->name, slice_of(rename));
        body_size = body_size - exchange->model.size + desk->name.size;
    }
    struct buffer *text = desk_text(desk);
    relay_request_head(text, head, &instance_of(exchange)->url, body_size,
                       desk->hub->keys.count > 0);
    exchange->head_size = text->size;
    buffer_append_slice(text, buffer_slice(&desk->name));
    return buffer_slice(text);
}

/* Precondition: the member is counted for this exchange, and nothing else is. */
static enum failure attempt(struct exchange *exchange, const struct http_head *head,
                            const struct route_member *member, bool may_reuse)
{
    struct desk *desk = exchange->desk;
    exchange->row = member->row;
    exchange->counted = true;
    exchange->upstream = may_reuse ? upstream_reuse(desk, member->row, exchange->turn) : NULL;
    exchange->stage = exchange->upstream ? EXCHANGE_SENDING : EXCHANGE_CONNECTING;
    if (!exchange->upstream)
        exchange->upstream = upstream_connect(desk, member->row, exchange->turn);
    if (!exchange->upstream) {
        bool ours = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM ||
                    errno == ENOSPC || errno == EADDRNOTAVAIL;
        return ours ? FAILURE_SHORTAGE : FAILURE_UNREACHED;
    }
    struct slice opening = write_opening(exchange, head, member->rename);
    send_request(exchange, opening);
    if (exchange->stage != EXCHANGE_AWAITING)
        buffer_append_slice(&exchange->opening, opening);
    return FAILURE_NONE;
}

/* Choices. */

/* Fails with ERROR_INVALID for a bad resReq, or as route_fleet_find does. */
static bool describe(struct exchange *exchange, struct slice resreq, struct route_request *request,
                     struct error *error)
{
    struct desk *desk = exchange->desk;
    const struct route_fleet *fleet = desk->snapshot->fleet;
    *request = (struct route_request){.tried = &exchange->tried, .policy = desk->hub->policy};
    if (resreq.size) {
        request->resreq = route_resreq_cache_get(&desk->resreqs, resreq, fleet->ontology, error);
        if (!request->resreq) {
            error->code = ERROR_INVALID;
            return false;
        }
    }
    request->model = route_fleet_find(fleet, json_text_decode(exchange->model, &desk->name), error);
    return request->model != NULL;
}

/* Finds the head again, and another instance; with `stays`, the same one if it is still there. */
static const struct route_member *choose_again(struct exchange *exchange, struct http_head *head,
                                               bool stays)
{
    struct desk *desk = exchange->desk;
    struct route_request request;
    struct error error;
    intake_parse_head(exchange->intake, head);
    if (!describe(exchange, http_find_header(head, "x-tutti-resreq"), &request, &error))
        return NULL;
    ARRAY_EACH (member, &request.model->members) {
        if (stays && member->row == exchange->row) {
            route_loads_take(desk->hub->loads, member->row);
            return member;
        }
    }
    route_tried_add(&exchange->tried, exchange->row);
    return route_choose(desk->snapshot->fleet, desk->hub->loads, &request, &error);
}

static void give_up(struct exchange *exchange, enum failure failure)
{
    static const struct {
        enum answer_problem problem;
        const char *what;
    } endings[] = {
        [FAILURE_SHORTAGE] = {ANSWER_OVERLOADED,
                              "is out of reach while the gateway is short of descriptors or ports"},
        [FAILURE_UNREACHED] = {ANSWER_NO_INSTANCE, "cannot be reached"},
        [FAILURE_DROPPED] = {ANSWER_BROKEN_INSTANCE, "closed the connection without a reply"},
        [FAILURE_GARBLED] = {ANSWER_BROKEN_INSTANCE, "sent a reply that is not valid HTTP"},
    };
    if (!exchange->busy) {
        answer_problem(exchange->outlet, endings[failure].problem,
                       "the instance '%s' %s, and no other is left to try",
                       instance_of(exchange)->name, endings[failure].what);
        exchange_stop(exchange);
        return;
    }
    exchange->upstream = exchange->busy;
    exchange->busy = NULL;
    exchange->row = exchange->upstream->row;
    struct http_head head;
    struct slice input = buffer_slice(&exchange->busy_reply);
    http_parse_response(input, &exchange->scanned, false, &head);
    start_relaying(exchange, &head, input);
}

/* Goes on until an attempt is under way or the client has its reply. */
static void recover(struct exchange *exchange, enum failure failure)
{
    while (failure != FAILURE_NONE) {
        bool stale = exchange->upstream && exchange->upstream->reused && !exchange->heard;
        if (!stale && failure != FAILURE_SHORTAGE)
            suspect(exchange);
        release_load(exchange);
        end_attempt(exchange);
        struct http_head head;
        const struct route_member *member = choose_again(exchange, &head, stale);
        if (!member) {
            give_up(exchange, failure);
            return;
        }
        failure = attempt(exchange, &head, member, !stale);
    }
}

/* False if there is nowhere else to go. */
static bool go_elsewhere(struct exchange *exchange, struct slice busy_reply)
{
    struct http_head head;
    const struct route_member *member = choose_again(exchange, &head, false);
    if (!member)
        return false;
    forget_busy_reply(exchange);
    buffer_append_slice(&exchange->busy_reply, busy_reply);
    exchange->busy = exchange->upstream;
    exchange->upstream = NULL;
    release_load(exchange);
    end_attempt(exchange);
    recover(exchange, attempt(exchange, &head, member, true));
    return true;
}

/* Parses past any interim replies, and leaves *input at the final one. */
static enum http_progress find_final_head(struct exchange *exchange, struct slice *input,
                                          struct http_head *head)
{
    for (;; *input = slice_skip(*input, head->size)) {
        enum http_progress progress = http_parse_response(*input, &exchange->scanned, false, head);
        if (progress != HTTP_DONE || head->status >= 200)
            return progress;
        if (head->status == 101)
            return HTTP_FAULT;
    }
}

static void await_reply(struct exchange *exchange)
{
    struct desk *desk = exchange->desk;
    ssize_t got = conduit_read(&exchange->upstream->conduit, desk->scratch, sizeof(desk->scratch));
    if (got < 0)
        recover(exchange, exchange->sent ? FAILURE_DROPPED : FAILURE_UNREACHED);
    if (got <= 0)
        return;
    exchange->heard = true;
    struct buffer *kept = &exchange->reply;
    struct slice input = {desk->scratch, (size_t)got};
    if (kept->size) {
        buffer_append_slice(kept, input);
        input = buffer_slice(kept);
    }
    struct http_head head;
    enum http_progress progress = find_final_head(exchange, &input, &head);
    if (progress == HTTP_FAULT) {
        recover(exchange, FAILURE_GARBLED);
    } else if (progress == HTTP_DONE) {
        bool busy = head.status == 429 || head.status == 502 || head.status == 503;
        if (!busy || !go_elsewhere(exchange, input))
            start_relaying(exchange, &head, input);
    } else if (kept->size) {
        buffer_consume(kept, kept->size - input.size);
    } else {
        buffer_append_slice(kept, input);
    }
}

static void refuse_body(struct outlet *outlet, const struct http_head *head,
                        const struct error *error)
{
    struct slice encoding = http_find_header(head, "content-encoding");
    if (slice_starts_with(http_find_header(head, "content-type"), "multipart/"))
        answer_problem(outlet, ANSWER_NOT_JSON, "multipart bodies are not routed; send JSON");
    else if (encoding.size && !slice_is_any_case(encoding, "identity"))
        answer_problem(outlet, ANSWER_NOT_JSON,
                       "compressed bodies are not routed; send plain JSON");
    else
        answer_problem(outlet, ANSWER_BAD_BODY, "%s", error->message);
}

void exchange_start(struct exchange *exchange, const struct http_head *head,
                    const struct route_call *call)
{
    struct desk *desk = exchange->desk;
    struct error error;
    if (!route_call_find_model(intake_body(exchange->intake), &exchange->model, &error)) {
        refuse_body(exchange->outlet, head, &error);
        return;
    }
    struct route_request request;
    const struct route_member *member = NULL;
    if (describe(exchange, call->resreq, &request, &error))
        member = route_choose(desk->snapshot->fleet, desk->hub->loads, &request, &error);
    if (member)
        recover(exchange, attempt(exchange, head, member, true));
    else if (error.code == ERROR_INVALID)
        answer_problem(exchange->outlet, ANSWER_BAD_RESREQ, "x-tutti-resreq: %s", error.message);
    else
        answer_unrouted(exchange->outlet, &error);
}

bool exchange_can_advance(const struct exchange *exchange)
{
    const struct conduit *conduit = &exchange->upstream->conduit;
    return conduit->readable || (conduit->writable && exchange->stage < EXCHANGE_AWAITING);
}

void exchange_advance(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_RELAYING) {
        continue_relaying(exchange);
        return;
    }
    if (exchange->stage != EXCHANGE_AWAITING)
        send_request(exchange, buffer_slice(&exchange->opening));
    await_reply(exchange);
}

/* Only once: a server that does one thing at a time is silent while it works, and a long request
 * must not go on to silence each of them in turn. */
bool exchange_rescue(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_RELAYING || exchange->rescued ||
        !exchange->desk->snapshot->instances[exchange->row].silent)
        return false;
    struct http_head head;
    const struct route_member *member = choose_again(exchange, &head, false);
    if (!member)
        return false;
    exchange->rescued = true;
    release_load(exchange);
    end_attempt(exchange);
    recover(exchange, attempt(exchange, &head, member, true));
    return true;
}

void exchange_time_out(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_CONNECTING) {
        recover(exchange, FAILURE_UNREACHED);
        return;
    }
    if (exchange->stage == EXCHANGE_RELAYING) {
        end_reply(exchange, false);
    } else {
        suspect(exchange);
        answer_problem(exchange->outlet, ANSWER_SLOW_INSTANCE,
                       "the instance '%s' did not answer in time", instance_of(exchange)->name);
    }
    exchange_stop(exchange);
}

/* An exchange is a series of attempts, each on one instance. A failure, silence or a "busy" reply
 * leads to another, while there is an instance left to try:
 *
 *     QUEUED -> CONNECTING -> SENDING -> AWAITING -> RELAYING -> OVER
 *        ^___________^___________|___________|
 *
 * Invariants:
 * - From CONNECTING until the reply's end, the dispatch holds a claim on the attempt's instance.
 * - No instance is tried twice, except for a fresh connection in place of a stale one.
 * - The request stays in the intake, and does not move, until RELAYING. Its head is not kept
 *   between turns: a retry is rare, so it parses the head again. */
#include "gateway/exchange.h"

#include <errno.h>

#include "gateway/answer.h"

/* A request that crashes an engine must not go on to crash them all. */
enum {
    MOST_DROPS = 3
};

enum failure {
    FAILURE_NONE,
    FAILURE_SHORTAGE, /* of the gateway's own descriptors, ports or memory */
    FAILURE_UNREACHED,
    FAILURE_DROPPED,
    FAILURE_GARBLED,
};

/* The request's head, and what it asks. */
struct asked {
    struct http_head head;
    struct route_call call;
};

static struct desk *desk_of(const struct exchange *exchange)
{
    return exchange->dispatch.desk;
}

static uint32_t row_of(const struct exchange *exchange)
{
    return exchange->dispatch.claim.row;
}

static void read_again(struct exchange *exchange, struct asked *asked)
{
    intake_parse_head(exchange->dispatch.intake, &asked->head);
    route_call_read(&asked->head, &asked->call);
}

static void suspect(const struct exchange *exchange)
{
    atomic_store(&desk_of(exchange)->hub->suspects[row_of(exchange)], true);
}

static void end_attempt(struct exchange *exchange)
{
    upstream_close(desk_of(exchange), exchange->upstream);
    exchange->upstream = NULL;
    exchange->heard = exchange->reusable = false;
    exchange->sent = exchange->scanned = 0;
    buffer_free(&exchange->opening);
    buffer_free(&exchange->reply);
}

static void forget_busy_reply(struct exchange *exchange)
{
    upstream_close(desk_of(exchange), exchange->busy);
    exchange->busy = NULL;
    buffer_free(&exchange->busy_reply);
}

void exchange_stop(struct exchange *exchange)
{
    dispatch_stop(&exchange->dispatch);
    end_attempt(exchange);
    forget_busy_reply(exchange);
    relay_free(&exchange->relay);
    exchange->drops = 0;
    exchange->rescued = false;
    exchange->stage = EXCHANGE_OVER;
}

/* The reply. */

static enum health_outcome outcome_of(int status)
{
    if (status == 429 || status == 503)
        return HEALTH_REFUSED;
    if (status >= 500 && status != 501)
        return HEALTH_FAILED;
    return status < 400 ? HEALTH_SERVED : HEALTH_NO_VERDICT;
}

static void end_reply(struct exchange *exchange, bool whole)
{
    struct outlet *outlet = exchange->dispatch.outlet;
    dispatch_release(&exchange->dispatch, whole ? outcome_of(outlet->status) : HEALTH_FAILED);
    exchange->dispatch.meter->is_whole = whole;
    if (whole) {
        outlet->ends_by_closing = false;
    } else {
        outlet->keep_alive = false;
        suspect(exchange);
    }
}

static void note_progress(struct exchange *exchange)
{
    struct dispatch *dispatch = &exchange->dispatch;
    struct meter *meter = dispatch->meter;
    struct desk *desk = dispatch->desk;
    bool is_first = meter->usage.events && !meter->first_token_us;
    if (is_first)
        meter->first_token_us = desk->now_us > meter->began_us ? desk->now_us - meter->began_us : 1;
    if (is_first && dispatch->claim.ticket.is_awaited && dispatch->claim.ticket.is_open)
        router_note_first_token(desk->hub->router, &dispatch->claim, desk->now_us);
    /* An engine sends a stream's head, and comments, whether or not it is getting anywhere. */
    if (meter->usage.events || meter->usage.is_stated)
        health_note_progress(&desk->hub->router->rows[meter->row].health);
}

/* Sends the desk's text, and the part of `input` that belongs to the reply's body. */
static void pass_on(struct exchange *exchange, struct slice input)
{
    struct slice pieces[RELAY_PIECES];
    enum http_progress progress = relay_body(&exchange->relay, &input, &desk_of(exchange)->text,
                                             &exchange->dispatch.meter->usage, pieces);
    note_progress(exchange);
    /* Before the client hears, so that its next request finds this one no longer counted. */
    if (progress != HTTP_INCOMPLETE)
        end_reply(exchange, progress == HTTP_DONE);
    outlet_send(exchange->dispatch.outlet, pieces, RELAY_PIECES);
    if (progress == HTTP_DONE && exchange->reusable && !input.size) {
        upstream_pool(desk_of(exchange), exchange->upstream);
        exchange->upstream = NULL;
    }
    if (progress != HTTP_INCOMPLETE)
        exchange_stop(exchange);
}

static void start_relaying(struct exchange *exchange, const struct http_head *head,
                           struct slice input)
{
    struct dispatch *dispatch = &exchange->dispatch;
    struct desk *desk = dispatch->desk;
    exchange->stage = EXCHANGE_RELAYING;
    exchange->reusable &= head->keep_alive;
    dispatch->meter->was_relayed = true;
    dispatch->meter->row = exchange->upstream->row;
    dispatch->outlet->keep_alive &= !desk->hub->draining;
    intake_finish(dispatch->intake, desk);
    relay_start(&exchange->relay, desk_text(desk), head,
                desk_instance_name(desk, dispatch->meter->row), exchange->outgoing.adds_usage,
                dispatch->outlet);
    pass_on(exchange, slice_skip(input, head->size));
    forget_busy_reply(exchange);
    buffer_free(&exchange->reply);
    buffer_free(&exchange->opening);
}

static void continue_relaying(struct exchange *exchange)
{
    struct desk *desk = desk_of(exchange);
    ssize_t got = conduit_read(&exchange->upstream->conduit, desk->scratch, sizeof(desk->scratch));
    if (got > 0) {
        desk_text(desk);
        pass_on(exchange, (struct slice){desk->scratch, (size_t)got});
    } else if (got < 0) {
        bool whole = got == CONDUIT_ENDED && http_body_may_end(&exchange->relay.body);
        struct slice ending = relay_ending(&exchange->relay, desk_text(desk));
        end_reply(exchange, whole);
        if (whole)
            outlet_send(exchange->dispatch.outlet, &ending, 1);
        exchange_stop(exchange);
    }
}

/* The request. */

/* Writes what the socket will take. An instance may answer early and stop reading, so a failure
 * here only ends the sending; reading tells what happened. */
static void send_request(struct exchange *exchange, struct slice opening)
{
    struct slice pieces[CONDUIT_MAX_PIECES];
    outgoing_pieces(&exchange->outgoing, opening, intake_body(exchange->dispatch.intake), pieces);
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

/* Precondition: the dispatch has claimed the member, and no attempt is under way. */
static enum failure attempt(struct exchange *exchange, const struct http_head *head,
                            const struct route_call *call, const struct route_member *member,
                            bool may_reuse)
{
    struct dispatch *dispatch = &exchange->dispatch;
    struct desk *desk = dispatch->desk;
    if (dispatch->meter->attempts++)
        books_add(&desk->hub->books->retries, 1);
    exchange->upstream = may_reuse ? upstream_reuse(desk, member->row, dispatch->turn) : NULL;
    exchange->stage = exchange->upstream ? EXCHANGE_SENDING : EXCHANGE_CONNECTING;
    if (!exchange->upstream)
        exchange->upstream = upstream_connect(desk, member->row, dispatch->turn);
    if (!exchange->upstream) {
        bool ours = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM ||
                    errno == ENOSPC || errno == EADDRNOTAVAIL;
        return ours ? FAILURE_SHORTAGE : FAILURE_UNREACHED;
    }
    struct slice opening = outgoing_write(&exchange->outgoing, dispatch, head, call, member);
    send_request(exchange, opening);
    if (exchange->stage != EXCHANGE_AWAITING)
        buffer_append_slice(&exchange->opening, opening);
    return FAILURE_NONE;
}

/* Retries. */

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
        answer_problem(
            exchange->dispatch.outlet, endings[failure].problem, "the instance '%s' %s, and %s",
            desk_instance_name(desk_of(exchange), row_of(exchange)), endings[failure].what,
            exchange->drops < MOST_DROPS ? "no other is left to try"
                                         : "others failed on this request too");
        exchange_stop(exchange);
        return;
    }
    exchange->upstream = exchange->busy;
    exchange->busy = NULL;
    struct http_head head;
    struct slice input = buffer_slice(&exchange->busy_reply);
    http_parse_response(input, &exchange->scanned, false, &head);
    start_relaying(exchange, &head, input);
}

/* Goes on until an attempt is under way, the request waits, or the client has its reply. */
static void recover(struct exchange *exchange, enum failure failure)
{
    struct dispatch *dispatch = &exchange->dispatch;
    while (failure != FAILURE_NONE) {
        struct asked asked;
        read_again(exchange, &asked);
        bool stale = exchange->upstream && exchange->upstream->reused && !exchange->heard;
        bool blamed = !stale && failure != FAILURE_SHORTAGE;
        end_attempt(exchange);
        const struct route_member *member = stale ? dispatch_same(dispatch, &asked.call) : NULL;
        if (blamed)
            suspect(exchange);
        if (!member)
            dispatch_release(dispatch, blamed ? HEALTH_FAILED : HEALTH_NO_VERDICT);
        exchange->drops += blamed && failure != FAILURE_UNREACHED;
        bool may_go_on = exchange->drops < MOST_DROPS;
        if (member ||
            (may_go_on && (member = dispatch_other(dispatch, &asked.call, HEALTH_NO_VERDICT)))) {
            failure = attempt(exchange, &asked.head, &asked.call, member, !stale);
        } else if (may_go_on && dispatch_wait_instead(dispatch, &asked.call)) {
            forget_busy_reply(exchange);
            exchange->stage = EXCHANGE_QUEUED;
            return;
        } else {
            give_up(exchange, failure);
            return;
        }
    }
}

/* Leaves the current attempt for another instance, keeping its reply if it has one. False, with the
 * attempt as it was, if there is nowhere else to go. */
static bool go_elsewhere(struct exchange *exchange, enum health_outcome outcome, struct slice reply)
{
    struct asked asked;
    read_again(exchange, &asked);
    const struct route_member *member = dispatch_other(&exchange->dispatch, &asked.call, outcome);
    if (!member)
        return false;
    if (reply.size) {
        forget_busy_reply(exchange);
        buffer_append_slice(&exchange->busy_reply, reply);
        exchange->busy = exchange->upstream;
        exchange->upstream = NULL;
    }
    end_attempt(exchange);
    recover(exchange, attempt(exchange, &asked.head, &asked.call, member, true));
    return true;
}

static bool retries_reply(struct exchange *exchange, int status, struct slice reply)
{
    struct hub *hub = desk_of(exchange)->hub;
    if (status != 429 && status != 502 && status != 503)
        return false;
    if (router_spend_retry(hub->router))
        return go_elsewhere(exchange, outcome_of(status), reply);
    books_add(&hub->books->retries_denied, 1);
    return false;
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
    struct desk *desk = desk_of(exchange);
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
        if (!retries_reply(exchange, head.status, input))
            start_relaying(exchange, &head, input);
    } else if (kept->size) {
        buffer_consume(kept, kept->size - input.size);
    } else {
        buffer_append_slice(kept, input);
    }
}

static void find_instance(struct exchange *exchange, const struct http_head *head,
                          const struct route_call *call)
{
    const struct route_member *member = dispatch_first(&exchange->dispatch, call);
    if (member)
        recover(exchange, attempt(exchange, head, call, member, true));
    else if (dispatch_is_waiting(&exchange->dispatch))
        exchange->stage = EXCHANGE_QUEUED;
    else
        exchange_stop(exchange);
}

void exchange_start(struct exchange *exchange, const struct http_head *head,
                    const struct route_call *call)
{
    if (dispatch_start(&exchange->dispatch, head, call))
        find_instance(exchange, head, call);
}

bool exchange_can_advance(const struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_QUEUED)
        return exchange->dispatch.is_woken;
    const struct conduit *conduit = &exchange->upstream->conduit;
    return conduit->readable || (conduit->writable && exchange->stage < EXCHANGE_AWAITING);
}

void exchange_advance(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_RELAYING) {
        continue_relaying(exchange);
    } else if (exchange->stage == EXCHANGE_QUEUED) {
        struct asked asked;
        read_again(exchange, &asked);
        find_instance(exchange, &asked.head, &asked.call);
    } else {
        if (exchange->stage != EXCHANGE_AWAITING)
            send_request(exchange, buffer_slice(&exchange->opening));
        await_reply(exchange);
    }
}

/* Only once: a server that does one thing at a time is silent while it works, and a long request
 * must not go on to silence each of them in turn. */
bool exchange_rescue(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_RELAYING || exchange->rescued ||
        !desk_of(exchange)->snapshot->instances[row_of(exchange)].silent)
        return false;
    bool moved = go_elsewhere(exchange, HEALTH_FAILED, (struct slice){0});
    exchange->rescued = moved && exchange->stage != EXCHANGE_OVER;
    return moved;
}

void exchange_time_out(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_CONNECTING) {
        recover(exchange, FAILURE_UNREACHED);
        return;
    }
    if (exchange->stage == EXCHANGE_QUEUED) {
        dispatch_time_out(&exchange->dispatch);
    } else if (exchange->stage == EXCHANGE_RELAYING) {
        end_reply(exchange, false);
    } else {
        suspect(exchange);
        dispatch_release(&exchange->dispatch, HEALTH_FAILED);
        answer_problem(exchange->dispatch.outlet, ANSWER_SLOW_INSTANCE,
                       "the instance '%s' did not answer in time",
                       desk_instance_name(desk_of(exchange), row_of(exchange)));
    }
    exchange_stop(exchange);
}

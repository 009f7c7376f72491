/* An exchange is a series of attempts, each on one instance. A failure, silence or a "busy" reply
 * leads to another, while there is an instance left to try:
 *
 *     CLASSIFYING or TOKENIZING -> QUEUED -> MOVING or PREFILLING
 *         -> CONNECTING -> SENDING -> AWAITING -> RELAYING -> OVER
 *
 * Most requests skip the first line. An attempt that is split has a prefill leg too, which comes
 * first (vLLM) or runs alongside (SGLang). If either leg fails, both end, and both are chosen anew.
 *
 * Invariants:
 * - From MOVING until the reply's end, the dispatch holds a claim on the attempt's instance.
 * - An instance that failed is not tried again, except for a fresh connection in place of a stale
 * one.
 * - The request stays in the intake, and does not move, until RELAYING. Its head is not kept
 *   between turns: a retry is rare, so it parses the head again. */
#include "gateway/exchange.h"

#include <errno.h>

#include "gateway/answer.h"
#include "gateway/delivery.h"
#include "gateway/failure.h"

enum {
    MOST_DROPS = 3, /* a request that crashes an engine must not go on to crash them all */
    MOST_REASON_BYTES = 16384,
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

static void end_attempt(struct exchange *exchange)
{
    upstream_close(desk_of(exchange), exchange->upstream);
    exchange->upstream = NULL;
    move_destroy(exchange->move);
    exchange->move = NULL;
    exchange->heard = exchange->reusable = false;
    exchange->sent = exchange->scanned = 0;
    buffer_free(&exchange->opening);
    buffer_free(&exchange->reply);
}

static void end_split(struct exchange *exchange)
{
    split_destroy(exchange->split);
    exchange->split = NULL;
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
    end_split(exchange);
    forget_busy_reply(exchange);
    relay_free(&exchange->relay);
    exchange->drops = 0;
    exchange->rescued = false;
    exchange->stage = EXCHANGE_OVER;
}

static void start_relaying(struct exchange *exchange, const struct http_head *head,
                           struct slice input)
{
    split_end_loan(exchange->split);
    if (delivery_start(exchange, head, input))
        exchange_stop(exchange);
    forget_busy_reply(exchange);
    buffer_free(&exchange->reply);
    buffer_free(&exchange->opening);
}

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

/* Precondition: the dispatch has claimed the member, and nothing is being sent to it. */
static enum failure call_member(struct exchange *exchange, const struct http_head *head,
                                const struct route_call *call, const struct route_member *member,
                                bool may_reuse)
{
    struct dispatch *dispatch = &exchange->dispatch;
    struct desk *desk = dispatch->desk;
    exchange->upstream = may_reuse ? upstream_reuse(desk, member->row, dispatch->turn) : NULL;
    exchange->stage = exchange->upstream ? EXCHANGE_SENDING : EXCHANGE_CONNECTING;
    if (!exchange->upstream)
        exchange->upstream = upstream_connect(desk, member->row, dispatch->turn);
    if (!exchange->upstream)
        return failure_to_connect(errno);
    struct slice opening = outgoing_write(&exchange->outgoing, dispatch, head, call, member,
                                          exchange->split ? &exchange->split->terms : NULL);
    send_request(exchange, opening);
    if (exchange->stage != EXCHANGE_AWAITING)
        buffer_append_slice(&exchange->opening, opening);
    return FAILURE_NONE;
}

/* Starts on the claims that the dispatch has just made. */
static enum failure attempt(struct exchange *exchange, const struct http_head *head,
                            const struct route_call *call, const struct route_member *member)
{
    dispatch_count_attempt(&exchange->dispatch);
    exchange->restored_tokens = 0;
    if (member->pool && (exchange->move = move_start(&exchange->dispatch, call))) {
        exchange->stage = EXCHANGE_MOVING;
        return FAILURE_NONE;
    }
    if (exchange->dispatch.prefill_claim.is_held)
        exchange->split = split_start(&exchange->dispatch, head, member);
    if (!exchange->split || exchange->split->terms.count)
        return call_member(exchange, head, call, member, true);
    exchange->stage = EXCHANGE_PREFILLING;
    return FAILURE_NONE;
}

static void give_up(struct exchange *exchange, enum failure failure)
{
    if (!exchange->busy) {
        uint32_t row = failure_is_of_prefill(failure) ? exchange->dispatch.prefill_claim.row
                                                      : row_of(exchange);
        failure_answer(exchange->dispatch.outlet, failure,
                       desk_instance_name(desk_of(exchange), row), exchange->drops >= MOST_DROPS);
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

/* Ends both legs, and claims whatever is to be tried next. */
static const struct route_member *move_on(struct exchange *exchange, const struct route_call *call,
                                          enum failure failure, bool stale)
{
    struct dispatch *dispatch = &exchange->dispatch;
    bool blamed = !stale && failure >= FAILURE_UNREACHED && failure <= FAILURE_GARBLED;
    if (blamed)
        hub_suspect(dispatch->desk->hub, row_of(exchange));
    end_split(exchange);
    dispatch_retract(dispatch);
    dispatch_release(dispatch, blamed ? HEALTH_FAILED : HEALTH_NO_VERDICT);
    exchange->drops += blamed ? failure != FAILURE_UNREACHED : failure == FAILURE_PREFILL_BROKEN;
    if (exchange->drops >= MOST_DROPS)
        return NULL;
    return failure_is_of_prefill(failure) ? dispatch_again(dispatch, call)
                                          : dispatch_other(dispatch, call, HEALTH_NO_VERDICT);
}

/* Goes on until an attempt is under way, the request waits, or the client has its reply. */
static void recover(struct exchange *exchange, enum failure failure)
{
    struct dispatch *dispatch = &exchange->dispatch;
    while (failure != FAILURE_NONE) {
        struct asked asked;
        read_again(exchange, &asked);
        bool stale = exchange->upstream && exchange->upstream->reused && !exchange->heard &&
                     !failure_is_of_prefill(failure);
        end_attempt(exchange);
        const struct route_member *member = stale ? dispatch_same(dispatch, &asked.call) : NULL;
        if (member) {
            dispatch_count_attempt(dispatch);
            failure = call_member(exchange, &asked.head, &asked.call, member, false);
        } else if ((member = move_on(exchange, &asked.call, failure, stale))) {
            failure = attempt(exchange, &asked.head, &asked.call, member);
        } else if (exchange->drops < MOST_DROPS && dispatch_wait_instead(dispatch, &asked.call)) {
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
 * attempt as it was, if there is nowhere else to go or no retry to spare. */
static bool go_elsewhere(struct exchange *exchange, enum health_outcome outcome, struct slice reply)
{
    struct dispatch *dispatch = &exchange->dispatch;
    struct asked asked;
    read_again(exchange, &asked);
    if (!dispatch_has_other(dispatch, &asked.call) ||
        (reply.size && outcome != HEALTH_NO_VERDICT && !dispatch_spend_retry(dispatch)))
        return false;
    dispatch_retract(dispatch);
    const struct route_member *member = dispatch_other(dispatch, &asked.call, outcome);
    if (!member)
        return false;
    if (reply.size) {
        forget_busy_reply(exchange);
        buffer_append_slice(&exchange->busy_reply, reply);
        exchange->busy = exchange->upstream;
        exchange->upstream = NULL;
    }
    end_attempt(exchange);
    end_split(exchange);
    recover(exchange, attempt(exchange, &asked.head, &asked.call, member));
    return true;
}

/* A stream's head may come before its prompt has arrived, and so waits for the first event. One
 * that may call for a larger model waits for its reason. */
static bool is_premature(const struct exchange *exchange, const struct http_head *head,
                         struct slice input)
{
    if (exchange->dispatch.tiering && route_tier_may_be_overflow(head->status))
        return head->framing == HTTP_LENGTH
                   ? head->length <= MOST_REASON_BYTES && input.size < head->size + head->length
                   : head->framing == HTTP_CHUNKED && input.size == head->size;
    return (split_is_under_way(exchange->split) || split_is_on_loan(exchange->split)) &&
           head->status == 200 && head->framing == HTTP_CHUNKED && input.size == head->size;
}

/* After go_elsewhere() has found nowhere. False unless that was for want of room. */
static bool queue_instead(struct exchange *exchange, enum health_outcome outcome)
{
    struct dispatch *dispatch = &exchange->dispatch;
    struct asked asked;
    read_again(exchange, &asked);
    if (!dispatch_wait_instead(dispatch, &asked.call))
        return false;
    dispatch_retract(dispatch);
    dispatch_release(dispatch, outcome);
    end_attempt(exchange);
    end_split(exchange);
    forget_busy_reply(exchange);
    exchange->stage = EXCHANGE_QUEUED;
    return true;
}

/* For a conversation that has outgrown its model. False if there is none larger. */
static bool escalate(struct exchange *exchange, struct slice reply)
{
    tiering_escalate(exchange->dispatch.tiering);
    return go_elsewhere(exchange, HEALTH_NO_VERDICT, reply) ||
           queue_instead(exchange, HEALTH_NO_VERDICT);
}

static bool is_at_peer(const struct exchange *exchange)
{
    const struct config_instance *instance =
        desk_of(exchange)->snapshot->instances[row_of(exchange)].config;
    return instance && instance->is_peer;
}

/* Whether another instance has the request instead, or will. */
static bool try_another(struct exchange *exchange, const struct http_head *head, struct slice input)
{
    int status = head->status;
    if (status == 500 && split_is_on_loan(exchange->split)) { /* as when the fetch has failed */
        exchange->dispatch.stays_whole = true;
        recover(exchange, FAILURE_PREFILL_BROKEN);
        return true;
    }
    bool is_tiered = exchange->dispatch.tiering != NULL;
    if (is_tiered && route_tier_is_overflow(status, slice_skip(input, head->size)))
        return escalate(exchange, input);
    bool is_busy = status == 429 || status == 502 || status == 503;
    if (is_busy && is_at_peer(exchange))
        return go_elsewhere(exchange, delivery_outcome_of(status), input) ||
               queue_instead(exchange, delivery_outcome_of(status));
    if (is_tiered && is_busy)
        tiering_insist(exchange->dispatch.tiering);
    return (is_busy || (is_tiered && status == 500 && ++exchange->drops < MOST_DROPS)) &&
           go_elsewhere(exchange, delivery_outcome_of(status), input);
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
    enum http_progress progress = http_parse_final_response(&input, &exchange->scanned, &head);
    if (progress == HTTP_FAULT) {
        recover(exchange, FAILURE_GARBLED);
    } else if (progress == HTTP_DONE && !is_premature(exchange, &head, input)) {
        if (!try_another(exchange, &head, input))
            start_relaying(exchange, &head, input);
    } else if (kept->size) {
        buffer_consume(kept, kept->size - input.size);
    } else {
        buffer_append_slice(kept, input);
    }
}

static void call_claimed(struct exchange *exchange)
{
    struct asked asked;
    read_again(exchange, &asked);
    const struct route_member *member = dispatch_same(&exchange->dispatch, &asked.call);
    recover(exchange, member ? call_member(exchange, &asked.head, &asked.call, member, true)
                             : FAILURE_WITHDRAWN);
}

static void advance_move(struct exchange *exchange)
{
    if (!move_advance(exchange->move, &exchange->restored_tokens))
        return;
    exchange->dispatch.slot.is_foreign &= !exchange->restored_tokens;
    end_attempt(exchange);
    call_claimed(exchange);
}

static void advance_prefill(struct exchange *exchange)
{
    enum split_news news = split_advance(exchange->split, &exchange->dispatch);
    if (news == SPLIT_PENDING || exchange->stage == EXCHANGE_RELAYING)
        return;
    if (news == SPLIT_ANSWERED) {
        exchange_stop(exchange);
    } else if (news != SPLIT_PREFILLED) {
        recover(exchange,
                news == SPLIT_BROKEN ? FAILURE_PREFILL_BROKEN : FAILURE_PREFILL_UNAVAILABLE);
    } else if (exchange->stage == EXCHANGE_PREFILLING) {
        call_claimed(exchange);
    }
}

static void find_instance(struct exchange *exchange, const struct http_head *head,
                          const struct route_call *call)
{
    const struct route_member *member = dispatch_first(&exchange->dispatch, call);
    if (member)
        recover(exchange, attempt(exchange, head, call, member));
    else if (dispatch_is_waiting(&exchange->dispatch))
        exchange->stage = EXCHANGE_QUEUED;
    else
        exchange_stop(exchange);
}

static void find_instance_again(struct exchange *exchange)
{
    struct asked asked;
    read_again(exchange, &asked);
    find_instance(exchange, &asked.head, &asked.call);
}

void exchange_start(struct exchange *exchange, const struct http_head *head,
                    const struct route_call *call)
{
    if (!dispatch_start(&exchange->dispatch, head, call))
        return;
    if (tiering_is_asking(exchange->dispatch.tiering))
        exchange->stage = EXCHANGE_CLASSIFYING;
    else if (dispatch_awaits_tokens(&exchange->dispatch))
        exchange->stage = EXCHANGE_TOKENIZING;
    else
        find_instance(exchange, head, call);
}

static bool prefill_can_advance(const struct exchange *exchange)
{
    return split_is_under_way(exchange->split) && errand_can_advance(&exchange->split->errand);
}

bool exchange_can_advance(const struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_CLASSIFYING)
        return tiering_has_answer(exchange->dispatch.tiering);
    if (exchange->stage == EXCHANGE_MOVING)
        return move_can_advance(exchange->move);
    if (exchange->stage == EXCHANGE_TOKENIZING)
        return errand_can_advance(&exchange->dispatch.tokens->errand);
    if (!exchange->upstream)
        return exchange->dispatch.is_woken || prefill_can_advance(exchange);
    const struct conduit *conduit = &exchange->upstream->conduit;
    return conduit->readable || (conduit->writable && exchange->stage < EXCHANGE_AWAITING) ||
           prefill_can_advance(exchange);
}

void exchange_advance(struct exchange *exchange)
{
    if (prefill_can_advance(exchange)) {
        advance_prefill(exchange);
    } else if (exchange->stage == EXCHANGE_RELAYING) {
        if (delivery_continue(exchange))
            exchange_stop(exchange);
    } else if (exchange->stage == EXCHANGE_TOKENIZING) {
        tokens_advance(exchange->dispatch.tokens, &exchange->dispatch.body);
        if (!dispatch_awaits_tokens(&exchange->dispatch))
            find_instance_again(exchange);
    } else if (exchange->stage == EXCHANGE_CLASSIFYING) {
        tiering_take_answer(exchange->dispatch.tiering);
        find_instance_again(exchange);
    } else if (exchange->stage == EXCHANGE_MOVING) {
        advance_move(exchange);
    } else if (exchange->stage == EXCHANGE_QUEUED) {
        find_instance_again(exchange);
    } else {
        if (exchange->stage != EXCHANGE_AWAITING)
            send_request(exchange, buffer_slice(&exchange->opening));
        await_reply(exchange);
    }
}

static bool awaits_prefill(const struct exchange *exchange)
{
    return split_is_under_way(exchange->split) && exchange->stage != EXCHANGE_RELAYING;
}

/* Only once: a server that does one thing at a time is silent while it works, and a long request
 * must not go on to silence each of them in turn. */
bool exchange_rescue(struct exchange *exchange)
{
    const struct hub_instance *instances = desk_of(exchange)->snapshot->instances;
    if (awaits_prefill(exchange) && instances[exchange->split->errand.row].silent)
        return errand_abandon(&exchange->split->errand);
    if (exchange->stage == EXCHANGE_RELAYING || exchange->rescued ||
        !instances[row_of(exchange)].silent)
        return false;
    bool moved = go_elsewhere(exchange, HEALTH_FAILED, (struct slice){0});
    exchange->rescued = moved && exchange->stage != EXCHANGE_OVER;
    return moved;
}

enum gateway_wait exchange_wait(const struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_QUEUED)
        return exchange->dispatch.demand.awaits_start ? GATEWAY_WAIT_START : GATEWAY_WAIT_QUEUE;
    if (exchange->stage < EXCHANGE_QUEUED)
        return GATEWAY_WAIT_TOKENS;
    bool connects = exchange->stage == EXCHANGE_CONNECTING ||
                    (awaits_prefill(exchange) && errand_is_connecting(&exchange->split->errand));
    return connects ? GATEWAY_WAIT_CONNECT : GATEWAY_WAIT_REPLY;
}

static void run_out_of_time(struct exchange *exchange)
{
    struct desk *desk = desk_of(exchange);
    if (exchange->stage == EXCHANGE_QUEUED) {
        dispatch_time_out(&exchange->dispatch);
    } else if (exchange->stage == EXCHANGE_RELAYING) {
        delivery_cut(exchange);
    } else {
        hub_suspect(desk->hub, row_of(exchange));
        dispatch_release(&exchange->dispatch, HEALTH_FAILED);
        answer_problem(exchange->dispatch.outlet, ANSWER_SLOW_INSTANCE,
                       "the instance '%s' did not answer in time",
                       desk_instance_name(desk, row_of(exchange)));
    }
    exchange_stop(exchange);
}

void exchange_time_out(struct exchange *exchange)
{
    if (exchange->stage == EXCHANGE_CLASSIFYING) /* the oracle has a deadline of its own */
        return;
    if (exchange->stage == EXCHANGE_TOKENIZING) {
        tokens_time_out(exchange->dispatch.tokens);
        find_instance_again(exchange);
    } else if (exchange->stage == EXCHANGE_CONNECTING) {
        recover(exchange, FAILURE_UNREACHED);
    } else if (awaits_prefill(exchange)) {
        errand_abandon(&exchange->split->errand);
    } else {
        run_out_of_time(exchange);
    }
}

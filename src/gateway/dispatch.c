#include "gateway/dispatch.h"

#include "gateway/answer.h"
#include "os/log.h"

enum {
    STREAM_STEP_TOKENS = 64, /* by which a stream's charge is raised */
    /* A service's instance that has failed a request is replaced under the same name, or else was
     * only unlucky. */
    SECOND_CHANCE_US = 500000,
    MOST_CHANCES = 16,
};

static const struct route_prompt *hash_prompt(struct dispatch *dispatch)
{
    struct desk *desk = dispatch->desk;
    if (!dispatch->body.model.size || !route_policy_reads_prompts(desk->snapshot->fleet->settings))
        return NULL;
    route_prompt_hash(&desk->prompt, &dispatch->body,
                      route_body_model(&dispatch->body, &desk->name));
    return &desk->prompt;
}

static bool may_split(const struct dispatch *dispatch, const struct route_call *call)
{
    enum route_handshake handshake = dispatch->desk->snapshot->fleet->settings->handshake;
    return handshake != ROUTE_HANDSHAKE_NONE && !dispatch->stays_whole && !dispatch->body.is_form &&
           (call->is_completion || handshake == ROUTE_HANDSHAKE_SGLANG);
}

static uint64_t hash_response(struct slice id)
{
    return id.size ? route_hash(0, id) : 0;
}

/* Fails with ERROR_INVALID for a bad resReq, or as route_fleet_find does. */
static bool describe(struct dispatch *dispatch, const struct route_call *call,
                     struct route_request *request, struct error *error)
{
    struct desk *desk = dispatch->desk;
    const struct route_fleet *fleet = desk->snapshot->fleet;
    struct slice name = route_body_model(&dispatch->body, &desk->name);
    *request = (struct route_request){
        .fleet = fleet,
        .tried = &dispatch->tried,
        .session = call->session.size ? route_hash(route_hash(0, name), call->session) : 0,
        .continues = hash_response(dispatch->body.previous_response),
        .shows_first_token = dispatch->body.streams && call->is_completion,
        .may_split = may_split(dispatch, call),
        .is_from_peer = call->is_from_peer,
        .now_us = desk->now_us,
        .consumer = dispatch_consumer(dispatch),
    };
    if (call->resreq.size) {
        request->resreq =
            route_resreq_cache_get(&desk->resreqs, call->resreq, fleet->ontology, error);
        if (!request->resreq) {
            error->code = ERROR_INVALID;
            return false;
        }
    }
    if (!(request->model = route_fleet_find(fleet, name, error)))
        return false;
    meter_choose_counter(dispatch->meter, desk, request->model->name);
    if (request->model == &fleet->tiered) {
        if (!dispatch->tiering)
            dispatch->tiering = tiering_start(dispatch, call);
        tiering_offer(dispatch->tiering, request);
    }
    request->prompt = hash_prompt(dispatch);
    if (request->prompt && dispatch->tokens)
        tokens_offer(dispatch->tokens, request);
    return true;
}

static void seek_tokens(struct dispatch *dispatch, const struct http_head *head,
                        const struct route_call *call)
{
    struct route_request request;
    struct error error;
    if (call->is_completion && !dispatch->body.is_form &&
        describe(dispatch, call, &request, &error) && request.model->is_tracked && request.prompt)
        dispatch->tokens = tokens_start(dispatch, head, &request);
}

bool dispatch_start(struct dispatch *dispatch, const struct http_head *head,
                    const struct route_call *call)
{
    struct error error;
    struct route_body *body = &dispatch->body;
    if (route_body_read(intake_body(dispatch->intake), call->content_type, body, &error)) {
        meter_note(dispatch->meter, "model", route_body_model(body, &dispatch->desk->name));
        dispatch->awaits_id = call->is_response;
        if (call->only_counts)
            memset(body->parts, 0, sizeof(body->parts));
        for (size_t part = 0; part < ROUTE_PART_COUNT; part++)
            dispatch->meter->prompt_bytes += body->parts[part].size;
        if (slice_is(route_body_model(body, &dispatch->desk->name), ROUTE_TIERED_MODEL))
            describe(dispatch, call, &(struct route_request){0}, &error); /* to classify it */
        if (dispatch->desk->snapshot->fleet->is_tracked && !tiering_is_asking(dispatch->tiering))
            seek_tokens(dispatch, head, call);
        return true;
    }
    struct slice encoding = http_find_header(head, "content-encoding");
    if (encoding.size && !slice_is_any_case(encoding, "identity"))
        answer_problem(dispatch->outlet, ANSWER_COMPRESSED,
                       "compressed bodies are not routed; send them plain");
    else
        answer_problem(dispatch->outlet, ANSWER_BAD_BODY, "%s", error.message);
    return false;
}

static void note_sent(struct desk *desk, const struct route_request *request,
                      const struct route_member *member)
{
    if (member->is_tracked && request->prompt)
        recent_insert(desk->hub->recent, member->row, request->prompt, desk->now_us);
}

/* The claims that were held before are released with `outcome`, if new ones are made. */
static const struct route_member *choose(struct dispatch *dispatch, struct route_request *request,
                                         enum health_outcome outcome)
{
    struct desk *desk = dispatch->desk;
    struct router_claim claim;
    struct router_claim prefill_claim = {0};
    const struct route_member *member =
        route_pair_choose(desk->hub->router, request, intake_body(dispatch->intake), &desk->ballot,
                          &desk->pair, &claim, &prefill_claim);
    if (!member)
        return NULL;
    dispatch_release(dispatch, outcome);
    dispatch->claim = claim;
    dispatch->prefill_claim = prefill_claim;
    note_sent(desk, request, member);
    demand_note_choice(&dispatch->demand, desk, request, prefill_claim.is_held);
    if (request->tier)
        tiering_note_choice(dispatch->tiering, dispatch, member);
    if (prefill_claim.is_held)
        note_sent(desk, request, desk->pair.ballot.winner->member);
    const struct router_claim *prefills = prefill_claim.is_held ? &prefill_claim : &claim;
    _Atomic uint64_t *counts = desk->hub->books->by_row[prefills->row];
    books_add(&counts[BOOKS_PROMPT_BYTES], dispatch->meter->prompt_bytes);
    books_add(&counts[BOOKS_CACHED_BYTES], (uint64_t)prefills->ticket.saved);
    return member;
}

/* Requests of one kind have the same candidates, so none can go where one before it cannot. */
static uint64_t kind_of(struct dispatch *dispatch, const struct route_call *call)
{
    struct slice name = route_body_model(&dispatch->body, &dispatch->desk->name);
    uint64_t kind = tiering_kind(dispatch->tiering);
    if (dispatch->desk->snapshot->fleet->has_sole_consumer)
        kind = route_hash(kind, slice_of(dispatch_consumer(dispatch)));
    struct slice tried = {(const char *)dispatch->tried.words.items,
                          dispatch->tried.words.count * sizeof(*dispatch->tried.words.items)};
    return route_hash(route_hash(route_hash(kind, name), call->resreq), tried) ^
           hash_response(dispatch->body.previous_response);
}

static uint64_t input_estimate(const struct dispatch *dispatch)
{
    return dispatch->meter->prompt_bytes / ROUTE_BYTES_PER_TOKEN;
}

/* A client that leaves before its reply has still had the instance's time, so the estimate stands.
 * An instance's failure costs the consumer nothing, and its refusal costs the prompt. */
static void close_ticket(struct dispatch *dispatch, bool has_failed)
{
    struct waitlist *waitlist = &dispatch->desk->hub->waitlist;
    const struct meter *meter = dispatch->meter;
    if (!waitlist_ticket_is_open(&dispatch->ticket))
        return;
    uint64_t input = meter->usage.is_stated ? meter->usage.input_tokens : input_estimate(dispatch);
    if (meter->is_whole) {
        waitlist_settle(waitlist, &dispatch->ticket, input, meter_output_tokens(meter));
        return;
    }
    if (meter->was_relayed || has_failed)
        waitlist_correct(waitlist, &dispatch->ticket,
                         meter->was_relayed ? input + meter_output_tokens(meter) : 0);
    waitlist_close(waitlist, &dispatch->ticket);
}

void dispatch_note_progress(struct dispatch *dispatch)
{
    if (!waitlist_ticket_is_open(&dispatch->ticket))
        return;
    uint64_t tokens = input_estimate(dispatch) + dispatch->meter->usage.events;
    if ((double)tokens > dispatch->ticket.charge.tokens)
        waitlist_correct(&dispatch->desk->hub->waitlist, &dispatch->ticket,
                         tokens + STREAM_STEP_TOKENS);
}

static bool join_queue(struct dispatch *dispatch, const struct route_call *call)
{
    struct desk *desk = dispatch->desk;
    if (call->is_from_peer) { /* it waits at home */
        demand_note_arrival(&dispatch->demand, desk, desk->ballot.pool);
        return false;
    }
    close_ticket(dispatch, true);
    dispatch->waiter.owner = &desk->bell;
    if (!waitlist_join(&desk->hub->waitlist, &dispatch->waiter, kind_of(dispatch, call),
                       dispatch->meter->account->consumer,
                       (size_t)desk->snapshot->fleet->settings->queue_limit))
        return false;
    dispatch->waiting_since_us = desk->now_us;
    demand_note_wait(&dispatch->demand, desk);
    books_add(&desk->hub->books->waits, 1);
    return true;
}

static void count_wait(struct dispatch *dispatch)
{
    demand_end_wait(&dispatch->demand, dispatch->desk);
    dispatch->meter->waited_us += dispatch->desk->now_us - dispatch->waiting_since_us;
}

static void leave_queue(struct dispatch *dispatch)
{
    if (dispatch_is_waiting(dispatch))
        count_wait(dispatch);
    waitlist_leave(&dispatch->desk->hub->waitlist, &dispatch->waiter);
    dispatch->is_woken = false;
}

static void refuse_for_full_queue(struct dispatch *dispatch)
{
    leave_queue(dispatch);
    answer_problem(
        dispatch->outlet, ANSWER_QUEUE_FULL,
        "every instance is saturated and the gateway's queue is full; try again shortly");
}

static void explain(struct dispatch *dispatch, struct route_request *request)
{
    struct desk *desk = dispatch->desk;
    struct buffer json = {0};
    route_pair_vote(desk->hub->router, request, intake_body(dispatch->intake), &desk->ballot,
                    &desk->pair);
    route_pair_explain(desk->hub->router, request, &desk->ballot, &desk->pair, &json);
    if (request->tier)
        tiering_explain(dispatch->tiering, &json);
    answer_json(dispatch->outlet, &json);
}

static void refuse(struct dispatch *dispatch, const struct error *error)
{
    leave_queue(dispatch);
    if (error->code == ERROR_INVALID)
        answer_problem(dispatch->outlet, ANSWER_BAD_RESREQ, "x-tutti-resreq: %s", error->message);
    else
        answer_unrouted(dispatch->outlet, error);
}

static void refuse_for_ballot(struct dispatch *dispatch, const struct route_request *request)
{
    struct error error;
    demand_note_arrival(&dispatch->demand, dispatch->desk, dispatch->desk->ballot.pool);
    route_explain_failure(request, &dispatch->desk->ballot, &error);
    refuse(dispatch, &error);
}

static const struct route_member *arrive(struct dispatch *dispatch, const struct route_call *call,
                                         struct route_request request)
{
    struct desk *desk = dispatch->desk;
    struct route_rows reserved = {0};
    bool may_pass = true;
    if (!waitlist_is_empty(&desk->hub->waitlist)) {
        may_pass = waitlist_may_pass(&desk->hub->waitlist, kind_of(dispatch, call), &reserved);
        request.reserved = &reserved;
    }
    const struct route_member *member =
        may_pass ? choose(dispatch, &request, HEALTH_NO_VERDICT) : NULL;
    if (!may_pass) /* to learn whether it waits for a service */
        demand_survey(desk, &request);
    if (!member && may_pass && !desk->ballot.is_saturated)
        refuse_for_ballot(dispatch, &request);
    else if (!member && !join_queue(dispatch, call))
        refuse_for_full_queue(dispatch);
    route_rows_free(&reserved);
    return member;
}

/* After a vote that has claimed nothing. */
static void stay_or_refuse(struct dispatch *dispatch, const struct route_request *request,
                           const struct waitlist_turn *turn)
{
    struct desk *desk = dispatch->desk;
    if (!desk->ballot.winner && !desk->ballot.is_saturated) {
        refuse_for_ballot(dispatch, request);
        return;
    }
    if (!desk->ballot.winner)
        demand_note_wait(&dispatch->demand, desk);
    struct route_rows reach = {0};
    route_ballot_add_reach(&desk->ballot, &reach);
    if (desk->pair.ballot.is_saturated && !desk->ballot.winner)
        route_ballot_add_reach(&desk->pair.ballot, &reach);
    waitlist_stay(&desk->hub->waitlist, &dispatch->waiter, turn, &reach);
    route_rows_free(&reach);
}

static const struct route_member *answer_call(struct dispatch *dispatch,
                                              struct route_request request)
{
    struct desk *desk = dispatch->desk;
    struct waitlist *waitlist = &desk->hub->waitlist;
    struct waitlist_turn turn = waitlist_take_turn(waitlist, &dispatch->waiter);
    const struct route_member *member = NULL;
    request.reserved = &turn.reserved;
    request.has_waited = true;
    if (dispatch->demand.awaits_start && dispatch->meter->attempts < MOST_CHANCES &&
        desk->now_us - dispatch->waiting_since_us >= SECOND_CHANCE_US)
        route_tried_clear(&dispatch->tried);
    if (turn.call == WAITLIST_DISPLACED) {
        refuse_for_full_queue(dispatch);
    } else if (turn.call == WAITLIST_SURVEY) {
        route_pair_vote(desk->hub->router, &request, intake_body(dispatch->intake), &desk->ballot,
                        &desk->pair);
        stay_or_refuse(dispatch, &request, &turn);
    } else if ((member = choose(dispatch, &request, HEALTH_NO_VERDICT))) {
        count_wait(dispatch);
        dispatch->ticket =
            waitlist_admit(waitlist, &dispatch->waiter, &turn, input_estimate(dispatch));
    } else {
        stay_or_refuse(dispatch, &request, &turn);
    }
    route_rows_free(&turn.reserved);
    return member;
}

const struct route_member *dispatch_first(struct dispatch *dispatch, const struct route_call *call)
{
    struct route_request request;
    struct error error;
    dispatch->is_woken = false;
    if (!describe(dispatch, call, &request, &error)) {
        refuse(dispatch, &error);
        return NULL;
    }
    if (call->asks_why) {
        explain(dispatch, &request);
        return NULL;
    }
    return dispatch_is_waiting(dispatch) ? answer_call(dispatch, request)
                                         : arrive(dispatch, call, request);
}

/* A request that has been under way goes even to a saturated instance. */
static bool describe_retry(struct dispatch *dispatch, const struct route_call *call,
                           struct route_request *request)
{
    struct error error;
    dispatch->desk->ballot.is_saturated = false;
    bool is_known = describe(dispatch, call, request, &error);
    request->is_urgent = true;
    return is_known;
}

bool dispatch_has_other(struct dispatch *dispatch, const struct route_call *call)
{
    struct desk *desk = dispatch->desk;
    struct route_request request;
    route_tried_add(&dispatch->tried, dispatch->claim.row);
    if (!describe_retry(dispatch, call, &request))
        return false;
    route_pair_vote(desk->hub->router, &request, intake_body(dispatch->intake), &desk->ballot,
                    &desk->pair);
    return desk->ballot.winner != NULL;
}

const struct route_member *dispatch_other(struct dispatch *dispatch, const struct route_call *call,
                                          enum health_outcome outcome)
{
    struct route_request request;
    route_tried_add(&dispatch->tried, dispatch->claim.row);
    return describe_retry(dispatch, call, &request) ? choose(dispatch, &request, outcome) : NULL;
}

const struct route_member *dispatch_again(struct dispatch *dispatch, const struct route_call *call)
{
    struct route_request request;
    return describe_retry(dispatch, call, &request) ? choose(dispatch, &request, HEALTH_NO_VERDICT)
                                                    : NULL;
}

bool dispatch_spend_retry(struct dispatch *dispatch)
{
    struct hub *hub = dispatch->desk->hub;
    bool granted = router_spend_retry(hub->router);
    if (!granted)
        books_add(&hub->books->retries_denied, 1);
    return granted;
}

void dispatch_count_attempt(struct dispatch *dispatch)
{
    if (dispatch->meter->attempts++)
        books_add(&dispatch->desk->hub->books->retries, 1);
}

struct slice dispatch_model_for(struct dispatch *dispatch, const struct route_member *member)
{
    struct buffer *name = &dispatch->desk->name;
    if (!member->rename)
        return dispatch->body.model;
    name->size = 0;
    route_body_write_model(&dispatch->body, member->rename, name);
    return buffer_slice(name);
}

const struct route_member *dispatch_same(struct dispatch *dispatch, const struct route_call *call)
{
    struct route_request request;
    struct error error;
    if (!describe(dispatch, call, &request, &error))
        return NULL;
    ARRAY_EACH (member, &request.model->members) {
        if (member->row == dispatch->claim.row)
            return member;
    }
    return NULL;
}

bool dispatch_wait_instead(struct dispatch *dispatch, const struct route_call *call)
{
    return dispatch->desk->ballot.is_saturated && join_queue(dispatch, call);
}

void dispatch_time_out(struct dispatch *dispatch)
{
    bool awaited_start = dispatch->demand.awaits_start;
    leave_queue(dispatch);
    if (awaited_start)
        answer_problem(dispatch->outlet, ANSWER_NO_INSTANCE,
                       "no instance became ready for as long as a request may wait; "
                       "`tutti services` says why");
    else
        answer_problem(
            dispatch->outlet, ANSWER_QUEUE_TIMEOUT,
            "every instance stayed saturated for as long as a request may wait; try again shortly");
}

static void retract(struct dispatch *dispatch, const struct router_claim *claim)
{
    const struct route_prompt *prompt = claim->is_held ? hash_prompt(dispatch) : NULL;
    if (prompt)
        router_retract(dispatch->desk->hub->router, claim, prompt);
}

void dispatch_retract(struct dispatch *dispatch)
{
    retract(dispatch, &dispatch->claim);
    retract(dispatch, &dispatch->prefill_claim);
}

void dispatch_note_response(struct dispatch *dispatch, struct slice piece)
{
    uint64_t id = hash_response(route_body_find_response_id(piece));
    dispatch->awaits_id = !id;
    if (id)
        router_set_home(dispatch->desk->hub->router, id, dispatch->meter->row);
}

void dispatch_forget_prompt(struct dispatch *dispatch)
{
    tokens_destroy(dispatch->tokens);
    dispatch->tokens = NULL;
    dispatch->body = (struct route_body){0};
}

static void release(struct desk *desk, struct router_claim *claim, enum health_outcome outcome)
{
    if (!claim->is_held)
        return;
    _Atomic uint64_t *counts = desk->hub->books->by_row[claim->row];
    if (outcome == HEALTH_REFUSED || outcome == HEALTH_FAILED)
        books_add(&counts[outcome == HEALTH_REFUSED ? BOOKS_BUSY_REPLIES : BOOKS_FAILURES], 1);
    if (router_release(desk->hub->router, claim, outcome, desk->now_us)) {
        books_add(&counts[BOOKS_BREAKER_OPENINGS], 1);
        log_warning(
            "instance %s keeps failing requests, so others are preferred until one succeeds there",
            desk_instance_name(desk, claim->row));
    }
    waitlist_note_room(&desk->hub->waitlist, claim->row);
}

void dispatch_release_prefill(struct dispatch *dispatch, enum health_outcome outcome)
{
    struct desk *desk = dispatch->desk;
    struct router_claim *claim = &dispatch->prefill_claim;
    if (outcome == HEALTH_SERVED) {
        router_note_first_token(desk->hub->router, claim, desk->now_us);
        health_note_progress(&desk->hub->router->rows[claim->row].health);
    } else {
        retract(dispatch, claim);
        route_tried_add(&dispatch->tried, claim->row);
    }
    release(desk, claim, outcome);
}

void dispatch_release(struct dispatch *dispatch, enum health_outcome outcome)
{
    const struct usage *usage = &dispatch->meter->usage;
    if (dispatch->slot.is_held)
        stash_give_back(dispatch->desk->hub->stash, &dispatch->slot,
                        outcome == HEALTH_SERVED && usage->is_stated
                            ? usage->input_tokens + usage->output_tokens
                            : 0,
                        dispatch->desk->now_us);
    release(dispatch->desk, &dispatch->prefill_claim, HEALTH_NO_VERDICT);
    release(dispatch->desk, &dispatch->claim, outcome);
}

void dispatch_stop(struct dispatch *dispatch)
{
    close_ticket(dispatch, dispatch->outlet->status != 0);
    dispatch_release(dispatch, HEALTH_NO_VERDICT);
    leave_queue(dispatch);
    route_tried_clear(&dispatch->tried);
    dispatch_forget_prompt(dispatch);
    tiering_destroy(dispatch->tiering);
    dispatch->tiering = NULL;
    demand_end_spill(&dispatch->demand, dispatch->desk);
    dispatch->demand = (struct demand_mark){0};
    dispatch->broken_legs = 0;
    dispatch->stays_whole = false;
}

static void wake(struct waiter *waiter)
{
    struct dispatch *dispatch = CONTAINER_OF(waiter, struct dispatch, waiter);
    dispatch->is_woken = true;
    desk_enqueue(dispatch->desk, dispatch->turn);
}

void dispatch_wake(struct desk *desk)
{
    waitlist_collect(&desk->hub->waitlist, &desk->bell, wake);
}

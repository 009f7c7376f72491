#include "gateway/dispatch.h"

#include "gateway/answer.h"
#include "os/log.h"

bool dispatch_start(struct dispatch *dispatch, const struct http_head *head,
                    const struct route_call *call)
{
    struct error error;
    struct route_body *body = &dispatch->body;
    if (route_body_read(intake_body(dispatch->intake), call->content_type, body, &error)) {
        meter_note_model(dispatch->meter, route_body_model(body, &dispatch->desk->name));
        for (size_t part = 0; part < ROUTE_PART_COUNT; part++)
            dispatch->meter->prompt_bytes += body->parts[part].size;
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
        .shows_first_token = dispatch->body.streams && call->is_completion,
        .now_us = desk->now_us,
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
    if (route_policy_reads_prompts(fleet->settings)) {
        route_prompt_hash(&desk->prompt, &dispatch->body, name);
        request->prompt = &desk->prompt;
    }
    return true;
}

static const struct route_member *
choose(struct dispatch *dispatch, const struct route_request *request, struct router_claim *claim)
{
    struct hub *hub = dispatch->desk->hub;
    const struct route_member *member =
        route_choose(hub->router, request, &dispatch->desk->ballot, claim);
    if (member) {
        books_add(&hub->books->by_row[member->row][BOOKS_PROMPT_BYTES],
                  dispatch->meter->prompt_bytes);
        books_add(&hub->books->by_row[member->row][BOOKS_CACHED_BYTES],
                  (uint64_t)claim->ticket.saved);
    }
    return member;
}

/* Requests of one kind have the same candidates, so none can go where one before it cannot. */
static uint64_t kind_of(struct dispatch *dispatch, const struct route_call *call)
{
    return route_hash(route_hash(0, route_body_model(&dispatch->body, &dispatch->desk->name)),
                      call->resreq);
}

static bool join_queue(struct dispatch *dispatch, const struct route_call *call)
{
    struct desk *desk = dispatch->desk;
    dispatch->waiter.owner = &desk->bell;
    if (!waitlist_join(&desk->hub->waitlist, &dispatch->waiter, kind_of(dispatch, call),
                       (size_t)desk->snapshot->fleet->settings->queue_limit))
        return false;
    dispatch->waiting_since_us = desk->now_us;
    books_add(&desk->hub->books->waits, 1);
    hub_wake_waiters(desk->hub); /* room may have come since the vote */
    return true;
}

static void leave_queue(struct dispatch *dispatch)
{
    if (dispatch_is_waiting(dispatch))
        dispatch->meter->waited_us += dispatch->desk->now_us - dispatch->waiting_since_us;
    if (waitlist_leave(&dispatch->desk->hub->waitlist, &dispatch->waiter))
        hub_wake_waiters(dispatch->desk->hub);
    dispatch->is_woken = false;
}

static void wait_or_refuse(struct dispatch *dispatch, const struct route_call *call)
{
    if (!dispatch_is_waiting(dispatch) && !join_queue(dispatch, call))
        answer_problem(
            dispatch->outlet, ANSWER_QUEUE_FULL,
            "every instance is saturated and the gateway's queue is full; try again shortly");
}

static void explain(struct dispatch *dispatch, const struct route_request *request)
{
    struct desk *desk = dispatch->desk;
    struct buffer json = {0};
    route_vote(desk->hub->router, request, &desk->ballot);
    route_explain(desk->hub->router, request, &desk->ballot, &json);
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

const struct route_member *dispatch_first(struct dispatch *dispatch, const struct route_call *call)
{
    struct desk *desk = dispatch->desk;
    struct waitlist *waitlist = &desk->hub->waitlist;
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
    bool is_behind = !waitlist_is_empty(waitlist) && !dispatch_is_waiting(dispatch) &&
                     waitlist_has_line(waitlist, kind_of(dispatch, call));
    const struct route_member *member =
        is_behind ? NULL : choose(dispatch, &request, &dispatch->claim);
    if (member) {
        leave_queue(dispatch);
    } else if (is_behind || desk->ballot.is_saturated) {
        wait_or_refuse(dispatch, call);
    } else {
        route_explain_failure(&request, &desk->ballot, &error);
        refuse(dispatch, &error);
    }
    return member;
}

const struct route_member *dispatch_other(struct dispatch *dispatch, const struct route_call *call,
                                          enum health_outcome outcome)
{
    struct desk *desk = dispatch->desk;
    struct route_request request;
    struct router_claim claim;
    struct error error;
    desk->ballot.is_saturated = false;
    route_tried_add(&dispatch->tried, dispatch->claim.row);
    if (!describe(dispatch, call, &request, &error))
        return NULL;
    if (request.prompt)
        router_retract(desk->hub->router, &dispatch->claim, request.prompt);
    request.is_urgent = true;
    const struct route_member *member = choose(dispatch, &request, &claim);
    if (member) {
        dispatch_release(dispatch, outcome);
        dispatch->claim = claim;
    }
    return member;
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
    leave_queue(dispatch);
    answer_problem(
        dispatch->outlet, ANSWER_QUEUE_TIMEOUT,
        "every instance stayed saturated for as long as a request may wait; try again shortly");
}

void dispatch_release(struct dispatch *dispatch, enum health_outcome outcome)
{
    struct desk *desk = dispatch->desk;
    uint32_t row = dispatch->claim.row;
    if (!dispatch->claim.is_held)
        return;
    _Atomic uint64_t *counts = desk->hub->books->by_row[row];
    if (outcome == HEALTH_REFUSED || outcome == HEALTH_FAILED)
        books_add(&counts[outcome == HEALTH_REFUSED ? BOOKS_BUSY_REPLIES : BOOKS_FAILURES], 1);
    if (router_release(desk->hub->router, &dispatch->claim, outcome, desk->now_us)) {
        books_add(&counts[BOOKS_BREAKER_OPENINGS], 1);
        log_warning(
            "instance %s keeps failing requests, so others are preferred until one succeeds there",
            desk_instance_name(desk, row));
    }
    hub_wake_waiters(desk->hub);
}

void dispatch_stop(struct dispatch *dispatch)
{
    dispatch_release(dispatch, HEALTH_NO_VERDICT);
    leave_queue(dispatch);
    route_tried_clear(&dispatch->tried);
}

static void wake_if_ours(void *context, struct waiter *waiter)
{
    struct desk *desk = context;
    if (waiter->owner == &desk->bell) {
        struct dispatch *dispatch = CONTAINER_OF(waiter, struct dispatch, waiter);
        dispatch->is_woken = true;
        desk_enqueue(desk, dispatch->turn);
    }
}

void dispatch_wake(struct desk *desk)
{
    waitlist_visit_first(&desk->hub->waitlist, wake_if_ours, desk);
}

#include "gateway/tokens.h"

#include "gateway/dispatch.h"
#include "gateway/tracker.h"
#include "route/tokenize.h"
#include "wire/json_edit.h"
#include "wire/json_text.h"

enum {
    MOST_PROMPT_BYTES = 1 << 20, /* more could not be tokenized in time */
    REST_US = 5000000,           /* for an instance that was too slow */
};

static struct slice model_of(const struct route_request *request, const struct route_member *member)
{
    return slice_of(member->rename ? member->rename : request->model->name);
}

static bool read_tokens(struct tokens *tokens, struct slice list, const struct route_body *body)
{
    struct slice salt = slice_starts_with(body->salt, "\"")
                            ? json_text_decode(body->salt, &tokens->desk->name)
                            : (struct slice){0};
    return exact_prompt_read(&tokens->prompt, list, salt);
}

/* The least busy of the tracked instances that the request could go to, or NULL. */
static const struct route_member *find_tokenizer(struct desk *desk,
                                                 const struct route_ballot *ballot)
{
    const struct route_candidate *best = NULL;
    ARRAY_EACH (candidate, &ballot->candidates) {
        uint32_t row = candidate->member->row;
        if ((candidate->verdict == ROUTE_CANDIDATE || candidate->verdict == ROUTE_AT_CAP) &&
            candidate->member->is_tracked && candidate->standing <= HEALTH_BUSY &&
            (!best || candidate->active < best->active) &&
            desk->now_us >= desk->hub->tokenize_from_us[row] &&
            tracker_is_tracking(desk->hub->tracker, row))
            best = candidate;
    }
    return best ? best->member : NULL;
}

static bool ask(struct tokens *tokens, struct dispatch *dispatch, const struct http_head *head,
                const struct route_request *request)
{
    struct desk *desk = dispatch->desk;
    route_vote(desk->hub->router, request, &desk->ballot);
    const struct route_member *member = find_tokenizer(desk, &desk->ballot);
    const struct route_member *tokenizer = member;
    if (!member && desk->ballot.winner && desk->ballot.winner->splits) {
        member = desk->ballot.winner->member;
        route_pair_vote_prefill(desk->hub->router, request, member, &desk->pair);
        tokenizer = find_tokenizer(desk, &desk->pair.ballot);
    }
    struct buffer body = {0};
    if (!tokenizer || !route_tokenize_ask(&body, intake_body(dispatch->intake), &dispatch->body,
                                          dispatch_model_for(dispatch, member)))
        return false;
    struct http_head call = *head;
    call.path = SLICE("/tokenize");
    call.query = (struct slice){0};
    errand_start(&tokens->errand, desk, dispatch->turn, tokenizer->row, &call, buffer_slice(&body),
                 dispatch_has_keys(dispatch));
    buffer_free(&body);
    tokens->model = route_hash(0, model_of(request, member));
    tokens->is_awaited = true;
    return true;
}

struct tokens *tokens_start(struct dispatch *dispatch, const struct http_head *head,
                            const struct route_request *request)
{
    const struct route_body *body = &dispatch->body;
    struct tokens *tokens = MEMORY_NEW(struct tokens);
    tokens->desk = dispatch->desk;
    if (read_tokens(tokens, body->parts[ROUTE_PART_TALK], body) ||
        (request->prompt->size <= MOST_PROMPT_BYTES && ask(tokens, dispatch, head, request)))
        return tokens;
    free(tokens);
    return NULL;
}

void tokens_destroy(struct tokens *tokens)
{
    if (!tokens)
        return;
    errand_free(&tokens->errand);
    exact_prompt_free(&tokens->prompt);
    free(tokens);
}

void tokens_advance(struct tokens *tokens, const struct route_body *body)
{
    struct errand *errand = &tokens->errand;
    errand_advance(errand);
    tokens->is_awaited = errand->state == ERRAND_UNDER_WAY;
    if (errand->state == ERRAND_ANSWERED && errand->status == 200)
        read_tokens(tokens, json_edit_find(buffer_slice(&errand->reply), "tokens"), body);
    if (!tokens->is_awaited)
        errand_free(errand);
}

void tokens_time_out(struct tokens *tokens)
{
    tokens->desk->hub->tokenize_from_us[tokens->errand.row] = tokens->desk->now_us + REST_US;
    tokens->is_awaited = false;
    errand_free(&tokens->errand);
}

/* Tokens that the client gave are the same whichever model a route leads to. */
static bool count_held(const void *context, const struct route_request *request,
                       const struct route_member *member, size_t *held)
{
    const struct tokens *tokens = context;
    struct tracker *tracker = tokens->desk->hub->tracker;
    struct slice model = model_of(request, member);
    if ((tokens->model && tokens->model != route_hash(0, model)) ||
        !tracker_is_tracking(tracker, member->row))
        return false;
    *held = tracker_held_tokens(tracker, member->row, &tokens->prompt,
                                member->is_adapter ? model : (struct slice){0});
    return true;
}

void tokens_offer(const struct tokens *tokens, struct route_request *request)
{
    request->exact = (struct route_exact){tokens->prompt.token_count, count_held, tokens,
                                          tokens->desk->hub->recent};
}

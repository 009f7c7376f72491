#include "gateway/warming.h"

#include <stdio.h>

#include "gateway/dispatch.h"
#include "gateway/valet.h"
#include "route/pools.h"
#include "wire/json_edit.h"

void warming_keep(struct warming *warming, const struct dispatch *dispatch)
{
    struct slice body = intake_body(dispatch->intake);
    struct http_head head;
    struct route_call call;
    if (!hub_charge(dispatch->desk->hub, &warming->charged, body.size))
        return;
    intake_parse_head(dispatch->intake, &head);
    route_call_read(&head, &call);
    buffer_append_slice(&warming->body, body);
    buffer_append_slice(&warming->path, route_path_proper(head.path));
    buffer_append_slice(&warming->resreq, call.resreq);
}

void warming_free(struct warming *warming, const struct desk *desk)
{
    buffer_free(&warming->body);
    buffer_free(&warming->path);
    buffer_free(&warming->resreq);
    hub_charge(desk->hub, &warming->charged, 0);
}

static void write_body(const struct warming *warming, const struct route_body *body,
                       const struct route_member *member, struct valet_order *order)
{
    struct buffer name = {0};
    char slot[16];
    snprintf(slot, sizeof(slot), "%u", order->slot.slot);
    route_body_write_model(body, member->rename ? member->rename : ROUTE_TIERED_MODEL, &name);
    const struct json_change changes[] = {
        {"model", buffer_slice(&name)},
        {"max_tokens", SLICE("1")},
        {"id_slot", slice_of(stash_has_slot(&order->slot) ? slot : NULL)},
        {"cache_prompt", slice_of(order->slot.is_foreign ? "false" : NULL)},
        {"stream"},
        {"stream_options"},
        {"max_completion_tokens"},
        {"min_tokens"},
        {"n_predict"},
        {"n"},
    };
    json_edit(&order->body, buffer_slice(&warming->body), changes, COUNT_OF(changes));
    buffer_free(&name);
}

static bool is_fit(const struct route_candidate *winner)
{
    return winner->standing <= HEALTH_WARMING && !winner->member->is_saturated &&
           !winner->member->prefillers;
}

void warming_send(const struct warming *warming, const struct dispatch *dispatch,
                  const struct route_tier *tier)
{
    struct desk *desk = dispatch->desk;
    struct hub *hub = desk->hub;
    const struct route_fleet *fleet = desk->snapshot->fleet;
    struct error error;
    struct route_body body;
    static const struct route_tried tried;
    struct route_request request = {fleet,
                                    &fleet->tiered,
                                    .tried = &tried,
                                    .prompt = &desk->prompt,
                                    .now_us = desk->now_us,
                                    .tier = tier,
                                    .consumer = dispatch_consumer(dispatch)};
    if (!route_body_read(buffer_slice(&warming->body), (struct slice){0}, &body, &error) ||
        (warming->resreq.size &&
         !(request.resreq = route_resreq_cache_get(&desk->resreqs, buffer_slice(&warming->resreq),
                                                   fleet->ontology, &error))))
        return;
    route_prompt_hash(&desk->prompt, &body, SLICE(ROUTE_TIERED_MODEL));
    route_vote(hub->router, &request, &desk->ballot);
    const struct route_candidate *winner = desk->ballot.winner;
    demand_note_arrival(&(struct demand_mark){0}, desk,
                        winner ? winner->member->pool : desk->ballot.pool);
    struct valet_order order = {0};
    if (!winner || !is_fit(winner) || !waitlist_is_empty(&hub->waitlist) ||
        !valet_has_room(hub->valet) ||
        !route_take(hub->router, &request, &desk->ballot, &order.claim))
        return;
    stash_take(hub->stash,
               &(struct stash_query){order.claim.row, &desk->prompt, dispatch_consumer(dispatch)},
               &order.slot, NULL);
    buffer_append_slice(&order.path, buffer_slice(&warming->path));
    write_body(warming, &body, winner->member, &order);
    valet_post(hub->valet, &order);
}

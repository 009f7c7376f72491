/* Tasks that overflow. While a backlog lasts, a session gets a branch to the service's twin at a
 * peer, and feeds it from the front of its plain lane.
 *
 * The twin is kept a task for each instance that it may have, or what it has lately finished in a
 * quarter of a second. Tasks that it has are taken back, to run again at no penalty, if the branch
 * is lost, or if nothing is left here and the twin has finished none for too long. */
#include "dispatch/branch.h"

enum {
    RETRY_US = 1000000,
    PACE_US = 125000,
    MOST_ABROAD = 4 * TASKS_BATCH_COUNT,
};

static bool is_guest(struct slice guests, const struct session *session)
{
    size_t origin_size = (size_t)(strchr(session->user, TERMS_ORIGIN_MARK) + 1 - session->user);
    for (struct slice rest = msgpack_items(guests), item; msgpack_take(&rest, &item);) {
        struct slice guest = msgpack_bytes(item);
        if (slice_is(guest, session->user) ||
            (guest.size == origin_size + 1 && slice_ends_with(guest, "*") &&
             memcmp(guest.data, session->user, origin_size) == 0))
            return true;
    }
    return false;
}

/* The brokers judge a twin only as a branch is opened, so a change to what they went by closes it.
 */
void service_take_overflow(struct service *service, struct slice terms)
{
    struct spilling old = service->spilling;
    struct spilling *now = &service->spilling;
    *now = (struct spilling){
        msgpack_get_int(terms, "backlog", 0), 1000 * msgpack_get_int(terms, "after_ms", 0),
        1000 * msgpack_get_int(terms, "patience_ms", 0), msgpack_get_int(terms, "terms", 0),
        msgpack_get_int(terms, "policy", 0)};
    if (now->terms == old.terms && now->policy == old.policy)
        return;
    const struct error why = {ERROR_DENIED, "the peer that ran it no longer takes this work"};
    LIST_EACH (struct session, session, &service->sessions, link) {
        struct branch *branch = branches_find(session, SLICE(BRANCH_TWIN));
        if (branch)
            branches_lose(service, branch, &why);
        if (session_is_visitor(session) && ((old.terms && now->terms != old.terms) ||
                                            !is_guest(msgpack_get(terms, "guests"), session))) {
            sessions_end(service, session, &why);
            sessions_close(service, session);
        }
    }
}

/* A resReq is about the instances here, and a child belongs with its parent. */
static struct lane *plain_lane(const struct service *service, const struct session *session)
{
    if (!session->pending || session->selection.text || session_is_visitor(session) ||
        session_is_held(service, session))
        return NULL;
    ARRAY_EACH (lane, &session->lanes) {
        if (!(*lane)->depth && !(*lane)->selection.text)
            return *lane;
    }
    return NULL;
}

static bool is_overfull(const struct service *service, const struct session *session)
{
    const struct lane *lane = plain_lane(service, session);
    return service->spilling.backlog && lane && lane->count >= service->spilling.backlog;
}

void spill_feed(struct service *service, struct branch *branch)
{
    struct session *session = branch->session;
    struct spill *spill = &branch->spill;
    int64_t window = 2 * spill->pace > spill->room ? 2 * spill->pace : spill->room;
    window = window < MOST_ABROAD ? window : MOST_ABROAD;
    while (spill->room && spill->abroad < window && list_is_empty(&branch->waiting) &&
           is_overfull(service, session)) {
        struct span *span =
            lanes_take(service, plain_lane(service, session), (uint32_t)(window - spill->abroad));
        if (!spill->abroad)
            spill->moved_us = service->now_us;
        spill->abroad += span->count;
        session->running += span->count;
        session->overflowed += span->count;
        list_append(&branch->waiting, &span->link);
        branches_send(service, branch);
    }
}

void spill_note_result(struct service *service, struct branch *branch)
{
    struct spill *spill = &branch->spill;
    spill->abroad--;
    spill->moved_us = service->now_us;
    if (++spill->finished > spill->pace)
        spill->pace = spill->finished;
    branch->session->running--;
}

void spill_take_back(struct service *service, struct span *span)
{
    struct session *session = span_session(span);
    list_remove(&span->link);
    session->running -= span->count;
    session->recalled += session->now.has_ended ? 0 : span->count;
    lanes_add(service, span, true);
}

static void review(struct service *service, struct branch *branch)
{
    struct spill *spill = &branch->spill;
    if (service->now_us - spill->paced_us >= PACE_US) {
        spill->pace = spill->finished;
        spill->finished = 0;
        spill->paced_us = service->now_us;
    }
    spill_feed(service, branch);
    bool is_still = service->now_us - spill->moved_us >= service->spilling.patience_us;
    if (is_still && (!spill->abroad || !branch->session->pending))
        branches_lose(service, branch, &(struct error){ERROR_FAILED, "it is no longer of use"});
}

void spill_review(struct service *service)
{
    if (!service->spilling.backlog && !service->last_branch)
        return;
    LIST_EACH (struct session, session, &service->sessions, link) {
        struct branch *branch = branches_find(session, SLICE(BRANCH_TWIN));
        if (!is_overfull(service, session))
            session->overfull_since_us = 0;
        else if (!session->overfull_since_us)
            session->overfull_since_us = service->now_us;
        if (branch) {
            session->next_spill_us = service->now_us + RETRY_US;
            review(service, branch);
        } else if (session->overfull_since_us && service->now_us >= session->next_spill_us &&
                   service->now_us - session->overfull_since_us >= service->spilling.after_us) {
            branches_add(service, session, SLICE(BRANCH_TWIN))->spill.moved_us = service->now_us;
            session->next_spill_us = service->now_us + RETRY_US;
        }
    }
}

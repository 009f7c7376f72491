#include "unit.h"

#include <math.h>
#include <stdio.h>

#include "route/waitlist.h"

enum {
    ROWS = 3,
    MOST_REQUESTS = 4096,
    SECOND_US = 1000000,
};

/* A request's kind is the set of rows that could take it, a bit for each. */
struct ask {
    struct waiter waiter;
    struct waitlist_ticket ticket;
    const char *consumer;
    unsigned kind;
    uint64_t tokens;
    uint32_t row;
    bool is_woken, is_running, is_refused;
};

struct rig {
    struct waitlist waitlist;
    struct consumer_tree *tree;
    size_t limit;
    int room[ROWS];
    struct ask requests[MOST_REQUESTS];
    size_t count;
    struct ask *admitted; /* the latest */
    int64_t now_us;
    bool is_rung;
};

static void ring(void *owner)
{
    ((struct rig *)owner)->is_rung = true;
}

static int set_up(void **state)
{
    struct rig *rig = *state = MEMORY_NEW(struct rig);
    rig->tree = consumer_tree_create();
    rig->limit = MOST_REQUESTS;
    waitlist_init(&rig->waitlist, ring);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    for (struct ask *each = rig->requests; each < rig->requests + rig->count; each++) {
        waitlist_leave(&rig->waitlist, &each->waiter);
        if (waitlist_ticket_is_open(&each->ticket))
            waitlist_close(&rig->waitlist, &each->ticket);
    }
    assert_true(waitlist_is_empty(&rig->waitlist));
    waitlist_free(&rig->waitlist);
    consumer_tree_destroy(rig->tree);
    free(rig);
    return 0;
}

static struct consumer *declare(struct rig *rig, const char *path, int64_t share, int64_t priority)
{
    struct consumer *consumer = consumer_tree_add(rig->tree, slice_of(path), &(struct error){0});
    consumer->policy = (struct policy){1U << POLICY_SHARE | 1U << POLICY_PRIORITY,
                                       .priority = priority, .share_milli = 1000 * share};
    waitlist_govern(&rig->waitlist, rig->tree, POLICY_ANY);
    return consumer;
}

static void wake(struct waiter *waiter)
{
    CONTAINER_OF(waiter, struct ask, waiter)->is_woken = true;
}

/* What a gateway's thread does. It prefers the lowest row. */
static void answer(struct rig *rig, struct ask *request)
{
    struct waitlist_turn turn = waitlist_take_turn(&rig->waitlist, &request->waiter);
    struct route_rows reach = {0};
    request->row = ROWS;
    for (uint32_t row = ROWS; row--;) {
        if (!(request->kind >> row & 1))
            continue;
        route_rows_add(&reach, row);
        if (rig->room[row] && !route_rows_has(&turn.reserved, row))
            request->row = row;
    }
    if (turn.call == WAITLIST_DISPLACED) {
        request->is_refused = true;
        waitlist_leave(&rig->waitlist, &request->waiter);
    } else if (turn.call == WAITLIST_INVITED && request->row < ROWS) {
        rig->room[request->row]--;
        request->ticket = waitlist_admit(&rig->waitlist, &request->waiter, &turn, request->tokens);
        waitlist_correct(&rig->waitlist, &request->ticket, request->tokens);
        request->is_running = true;
        rig->admitted = request;
    } else {
        waitlist_stay(&rig->waitlist, &request->waiter, &turn, &reach);
    }
    route_rows_free(&reach);
    route_rows_free(&turn.reserved);
}

static void answer_all(struct rig *rig)
{
    while (rig->is_rung) {
        rig->is_rung = false;
        waitlist_collect(&rig->waitlist, rig, wake);
        for (struct ask *each = rig->requests; each < rig->requests + rig->count; each++) {
            if (each->is_woken && each->waiter.party)
                answer(rig, each);
            each->is_woken = false;
        }
    }
}

static struct ask *join(struct rig *rig, const char *consumer, unsigned kind, uint64_t tokens)
{
    assert_true(rig->count < MOST_REQUESTS);
    struct ask *request = &rig->requests[rig->count++];
    *request = (struct ask){{rig}, .consumer = consumer, .kind = kind, .tokens = tokens};
    request->is_refused =
        !waitlist_join(&rig->waitlist, &request->waiter, kind, consumer, rig->limit);
    answer_all(rig);
    return request;
}

static void join_many(struct rig *rig, const char *consumer, unsigned kind, uint64_t tokens, int n)
{
    while (n--)
        join(rig, consumer, kind, tokens);
}

/* Makes room for one request, which is then over. NULL, with no room left, if none came. */
static struct ask *serve(struct rig *rig, uint32_t row)
{
    rig->admitted = NULL;
    rig->room[row] = 1;
    waitlist_note_room(&rig->waitlist, row);
    answer_all(rig);
    rig->room[row] = 0;
    if (rig->admitted)
        waitlist_settle(&rig->waitlist, &rig->admitted->ticket, rig->admitted->tokens, 0);
    return rig->admitted;
}

/* The last letter of each consumer that is served. */
static void expect_order(struct rig *rig, uint32_t row, const char *expected)
{
    char order[64] = "";
    for (size_t i = 0; expected[i]; i++) {
        const struct ask *request = serve(rig, row);
        order[i] = *(request ? strchr(request->consumer, 0) - 1 : "-");
    }
    assert_string_equal(order, expected);
}

static void pass_time(struct rig *rig, int64_t us)
{
    waitlist_review(&rig->waitlist, rig->now_us += us);
    answer_all(rig);
}

UNIT_TEST(turns_go_by_tokens_for_the_share)
{
    struct rig *rig = *state;
    declare(rig, "/a", 3, 0);
    declare(rig, "/b", 1, 0);
    join_many(rig, "/b", 1, 100, 9);
    join_many(rig, "/a", 1, 600, 9);
    expect_order(rig, 0, "babbabbab");
}

UNIT_TEST(a_correction_is_paid_for_in_later_turns)
{
    struct rig *rig = *state;
    declare(rig, "/a", 1, 0);
    declare(rig, "/b", 1, 0);
    struct ask *long_one = join(rig, "/a", 1, 100);
    join_many(rig, "/b", 1, 100, 9);
    join_many(rig, "/a", 1, 100, 9);
    rig->room[0] = 1;
    pass_time(rig, 0);
    assert_true(long_one->is_running);
    waitlist_correct(&rig->waitlist, &long_one->ticket, 450);
    expect_order(rig, 0, "bbbbbaba");
}

UNIT_TEST(only_one_between_requests_makes_up_turns_and_only_a_few)
{
    struct rig *rig = *state;
    declare(rig, "/a", 1, 0);
    declare(rig, "/b", 1, 0);
    join(rig, "/a", 1, 100);
    join_many(rig, "/b", 1, 100, 60);
    expect_order(rig, 0, "abbbbbbbbbbbb");
    join_many(rig, "/a", 1, 100, 6);
    expect_order(rig, 0, "aaaaababbbbbbbbbb");
    pass_time(rig, TURNS_IDLE_AFTER_US);
    expect_order(rig, 0, "b");
    join_many(rig, "/a", 1, 100, 6);
    expect_order(rig, 0, "ababab");
}

UNIT_TEST(a_lead_is_forgiven_once_nobody_has_waited_for_a_while)
{
    struct rig *rig = *state;
    declare(rig, "/a", 1, 0);
    declare(rig, "/b", 1, 0);
    join(rig, "/a", 1, 100000);
    expect_order(rig, 0, "a");
    pass_time(rig, WAITLIST_FORGIVE_AFTER_US + 1);
    join_many(rig, "/a", 1, 100, 2);
    join_many(rig, "/b", 1, 100, 2);
    expect_order(rig, 0, "abab-");
}

UNIT_TEST(instances_keep_their_own_turns)
{
    struct rig *rig = *state;
    declare(rig, "/a", 1, 0);
    declare(rig, "/b", 1, 0);
    declare(rig, "/stuck", 1, 9);
    join(rig, "/stuck", 4, 1);
    join_many(rig, "/a", 2, 100000, 5);
    expect_order(rig, 1, "aaaa");
    join_many(rig, "/a", 1, 100, 3);
    join_many(rig, "/b", 1, 100, 3);
    expect_order(rig, 0, "ababab-");
}

UNIT_TEST(nobody_takes_an_instance_from_a_rival_whom_it_has_not_beaten)
{
    struct rig *rig = *state;
    declare(rig, "/a", 1, 1);
    declare(rig, "/b", 1, 0);
    struct ask *narrow = join(rig, "/a", 1, 100);
    struct ask *wide = join(rig, "/b", 3, 100);
    struct route_rows reserved = {0};
    assert_false(waitlist_may_pass(&rig->waitlist, 3, &reserved));
    assert_true(waitlist_may_pass(&rig->waitlist, 7, &reserved));
    assert_int_equal(reserved.words.items[0], 3);
    route_rows_free(&reserved);
    rig->room[0] = 1;
    expect_order(rig, 1, "b");
    assert_int_equal(wide->row, 1);
    pass_time(rig, 0);
    assert_true(narrow->is_running);
}

UNIT_TEST(room_that_comes_during_a_turn_is_not_missed)
{
    struct rig *rig = *state;
    struct ask *request = join(rig, CONSUMER_DEFAULT_PATH, 1, 100);
    struct route_rows reach = {0};
    route_rows_add(&reach, 0);
    waitlist_note_room(&rig->waitlist, 0);
    struct waitlist_turn turn = waitlist_take_turn(&rig->waitlist, &request->waiter);
    rig->room[0] = 1;
    waitlist_note_room(&rig->waitlist, 0);
    waitlist_stay(&rig->waitlist, &request->waiter, &turn, &reach);
    answer_all(rig);
    assert_true(request->is_running);
    route_rows_free(&reach);
}

UNIT_TEST(an_invitation_passes_on_when_its_waiter_leaves)
{
    struct rig *rig = *state;
    struct ask *first = join(rig, CONSUMER_DEFAULT_PATH, 1, 100);
    struct ask *second = join(rig, CONSUMER_DEFAULT_PATH, 1, 100);
    rig->room[0] = 1;
    waitlist_note_room(&rig->waitlist, 0);
    waitlist_leave(&rig->waitlist, &first->waiter);
    answer_all(rig);
    assert_true(second->is_running);
}

UNIT_TEST(a_full_queue_is_divided_by_the_tree)
{
    struct rig *rig = *state;
    declare(rig, "/r", 3, 0);
    declare(rig, "/r/x", 1, 0);
    declare(rig, "/r/y", 1, 0);
    declare(rig, "/flood", 1, 9);
    declare(rig, "/spare", 0, 0);
    rig->limit = 19;
    join_many(rig, "/flood", 1, 1, 30);
    join_many(rig, "/spare", 1, 1, 30);
    join_many(rig, "/r/x", 1, 1, 30);
    join_many(rig, "/r/y", 1, 1, 30);
    assert_int_equal(rig->waitlist.count, 19);
    assert_int_equal(waitlist_count_of(&rig->waitlist, "/spare"), 1);
    assert_int_equal(waitlist_count_of(&rig->waitlist, "/flood"), 5);
    assert_int_equal(waitlist_count_of(&rig->waitlist, "/r/x"), 7);
    assert_int_equal(waitlist_count_of(&rig->waitlist, "/r/y"), 6);
    for (size_t i = 0; i < 30; i++)
        assert_int_equal(rig->requests[i].is_refused, i >= 5);
}

UNIT_TEST(leads_outlive_the_tree_and_the_plan)
{
    struct rig *rig = *state;
    declare(rig, "/a", 1, 0);
    declare(rig, "/b", 1, 0);
    declare(rig, "/c", 1, 0);
    join(rig, "/a", 1, 350);
    join_many(rig, "/c", 1, 100, 1);
    join_many(rig, "/b", 1, 100, 6);
    join_many(rig, "/a", 1, 100, 4);
    expect_order(rig, 0, "a");
    struct consumer_tree *old = rig->tree;
    rig->tree = consumer_tree_create();
    struct consumer *a = declare(rig, "/a", 1, 0);
    declare(rig, "/b", 1, 0);
    consumer_tree_destroy(old);
    expect_order(rig, 0, "bbbba");
    ARRAY_PUSH(&a->overrides,
               (struct consumer_override){0, POLICY_ANY, {1U << POLICY_PRIORITY, .priority = 1}});
    waitlist_govern(&rig->waitlist, rig->tree, 0);
    expect_order(rig, 0, "aaabbc-");
}

/* The reference: start-time fair queueing as it is usually written, with a virtual clock for each
 * rank of each family at each instance, and a search through every request for each answer. No
 * time passes, so a consumer that has been served is between requests from then on. */
struct reference {
    double start[ROWS][64]; /* by consumer */
    bool was_served[ROWS][64];
    double clock[ROWS][64][4];
};

static int rank_of(const struct consumer *consumer)
{
    return (int)consumer->policy.priority + (consumer->policy.share_milli ? 2 : 0);
}

static struct ask *oldest_under(struct rig *rig, const struct consumer *top, uint32_t row)
{
    for (struct ask *each = rig->requests; each < rig->requests + rig->count; each++) {
        if (each->waiter.party && each->kind >> row & 1 &&
            slice_starts_with(slice_of(each->consumer), top->path))
            return each;
    }
    return NULL;
}

static struct ask *reference_serve(struct reference *reference, struct rig *rig,
                                   const struct consumer *parent, uint32_t row)
{
    const struct consumer *best = NULL;
    double *start = reference->start[row];
    double *clock = reference->clock[row][parent->index];
    ARRAY_EACH (each, &parent->children) {
        const struct consumer *child = *each;
        if (!oldest_under(rig, child, row))
            continue;
        if (!reference->was_served[row][child->index])
            start[child->index] = clock[rank_of(child)];
        best = best ? best : child;
        double order = rank_of(best) - rank_of(child);
        order = order ? order : start[child->index] - start[best->index];
        if (order < 0 || (!order && oldest_under(rig, child, row) < oldest_under(rig, best, row)))
            best = child;
    }
    if (!best)
        return oldest_under(rig, parent, row);
    struct ask *request = reference_serve(reference, rig, best, row);
    double length = (double)request->tokens * 1000 / fmax(1000, (double)best->policy.share_milli);
    double before = clock[rank_of(best)];
    double now = clock[rank_of(best)] = fmax(before, start[best->index]);
    ARRAY_EACH (each, &parent->children) {
        double *tag = &start[(*each)->index];
        if (rank_of(*each) == rank_of(best))
            *tag = fmax(*tag, now - fmax(before - *tag, TURNS_MOST_MISSED * length));
    }
    start[best->index] += length;
    reference->was_served[row][best->index] = true;
    return request;
}

static uint32_t draw(uint64_t *seed, size_t below)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*seed >> 33) % below);
}

/* Shares are powers of two, so that both do exact sums. No path is a prefix of a sibling's. */
static void grow_tree(struct rig *rig, uint64_t *seed)
{
    static const int shares[] = {0, 1, 1, 2, 4, 8};
    declare(rig, CONSUMER_DEFAULT_PATH, 1, 0);
    for (int i = 0; i < 12; i++) {
        size_t parent = draw(seed, consumer_tree_count(rig->tree));
        char path[64];
        snprintf(path, sizeof(path), "%s/%c",
                 parent ? consumer_tree_at(rig->tree, parent)->path : "", 'A' + i);
        int share = shares[draw(seed, COUNT_OF(shares))];
        declare(rig, path, share, draw(seed, 5) == 0);
    }
}

static void play(struct rig *rig, uint64_t seed)
{
    struct reference reference = {0};
    grow_tree(rig, &seed);
    for (size_t i = 0; i < consumer_tree_count(rig->tree); i++) /* so that estimates are exact */
        party_note_output(
            parties_get(&rig->waitlist.parties, slice_of(consumer_tree_at(rig->tree, i)->path)), 0);
    for (int step = 0; step < 400; step++) {
        const struct consumer *consumer =
            consumer_tree_at(rig->tree, draw(&seed, consumer_tree_count(rig->tree)));
        uint32_t what = draw(&seed, 10);
        if (what < 6 && !consumer->children.count) {
            unsigned kind = 1 + draw(&seed, 7);
            join(rig, consumer->path, kind, 1 + draw(&seed, 1000));
        } else if (what == 6 && rig->count) {
            waitlist_leave(&rig->waitlist, &rig->requests[draw(&seed, rig->count)].waiter);
        } else if (what > 6) {
            uint32_t row = draw(&seed, ROWS);
            const struct ask *expected =
                reference_serve(&reference, rig, consumer_tree_root(rig->tree), row);
            assert_ptr_equal(serve(rig, row), expected);
        }
    }
}

UNIT_TEST(random_trees_are_served_as_by_the_reference)
{
    for (uint64_t seed = 1; seed <= 300; seed++) {
        void *rig;
        set_up(&rig);
        play(rig, seed);
        tear_down(&rig);
    }
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(turns_go_by_tokens_for_the_share),
        RIGGED(a_correction_is_paid_for_in_later_turns),
        RIGGED(only_one_between_requests_makes_up_turns_and_only_a_few),
        RIGGED(a_lead_is_forgiven_once_nobody_has_waited_for_a_while),
        RIGGED(instances_keep_their_own_turns),
        RIGGED(nobody_takes_an_instance_from_a_rival_whom_it_has_not_beaten),
        RIGGED(room_that_comes_during_a_turn_is_not_missed),
        RIGGED(an_invitation_passes_on_when_its_waiter_leaves),
        RIGGED(a_full_queue_is_divided_by_the_tree),
        RIGGED(leads_outlive_the_tree_and_the_plan),
        cmocka_unit_test(random_trees_are_served_as_by_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Several gateways: dividing a cap, counting the others' load, and merging what they say. */
#include "route_rig.h"

#include "broker/testimony.h"
#include "route/allot.h"

enum {
    GATEWAYS = 3,
    ROUNDS = 20000,
};

/* A gateway, and the one message that may be on its way to it or from it. */
struct player {
    uint32_t active, waiting, allowance;
    enum {
        IDLE,
        ASKED,
        ANSWERING
    } phase;
    uint32_t sent;
    struct allot_claim answer;
    double held; /* places times rounds */
};

struct game {
    struct player players[GATEWAYS];
    struct allot_claim claims[GATEWAYS];
    uint32_t cap;
    uint64_t chance;
    unsigned delay; /* a message takes this many rounds on average, beyond the least */
};

static unsigned draw(struct game *game, unsigned below)
{
    game->chance = game->chance * UINT64_C(6364136223846793005) + 1;
    return (unsigned)(game->chance >> 33) % below;
}

static void pass_messages(struct game *game, struct player *player, struct allot_claim *claim)
{
    if (player->phase == ASKED && !draw(game, game->delay + 1)) {
        player->allowance = player->sent;
        player->answer = (struct allot_claim){player->active, player->waiting, player->allowance};
        player->phase = ANSWERING;
    }
    if (player->phase == ANSWERING && !draw(game, game->delay + 1)) {
        claim->active = player->answer.active;
        claim->waiting = player->answer.waiting;
        claim->allowance = player->answer.allowance;
        player->phase = IDLE;
    }
}

/* A request lasts twenty rounds on average. Returns how many are open in all. */
static uint32_t play_round(struct game *game)
{
    uint32_t open = 0;
    allot_divide(game->claims, GATEWAYS, game->cap, 0.05);
    for (size_t i = 0; i < GATEWAYS; i++) {
        struct player *player = &game->players[i];
        struct allot_claim *claim = &game->claims[i];
        if (player->phase == IDLE) {
            player->phase = ASKED;
            player->sent = claim->grant;
            claim->allowance = claim->grant > claim->allowance ? claim->grant : claim->allowance;
        }
        pass_messages(game, player, claim);
        for (uint32_t each = player->active; each; each--)
            player->active -= !draw(game, 20);
        for (; player->waiting && player->active < player->allowance; player->waiting--)
            player->active++;
        player->held += player->active;
        open += player->active;
    }
    return open;
}

UNIT_TEST(a_cap_holds_however_late_the_messages_and_all_is_served)
{
    for (unsigned seed = 0; seed < 40; seed++) {
        struct game game = {.cap = 1 + seed % 10, .chance = seed, .delay = seed / 10 * 3};
        for (size_t round = 0; round < ROUNDS / 4; round++) {
            size_t i = draw(&game, GATEWAYS);
            game.claims[i].weight = draw(&game, 3);
            if (!draw(&game, 40) && game.players[i].waiting < 20)
                game.players[i].waiting += draw(&game, 2 * game.cap + 1);
            assert_in_range(play_round(&game), 0, game.cap);
        }
        for (size_t round = 0; round < ROUNDS / 2; round++)
            play_round(&game);
        for (size_t i = 0; i < GATEWAYS; i++)
            assert_int_equal(game.players[i].active + game.players[i].waiting, 0);
    }
}

UNIT_TEST(places_go_by_weight_even_when_they_cannot_be_divided)
{
    for (uint32_t cap = 1; cap < 40; cap = 2 * cap + cap % 2) {
        struct game game = {.cap = cap, .claims = {{.weight = 0.7}, {.weight = 0.3}}};
        for (size_t round = 0; round < ROUNDS; round++) {
            for (size_t i = 0; i < GATEWAYS; i++)
                game.players[i].waiting = 100;
            play_round(&game);
        }
        double total = game.players[0].held + game.players[1].held;
        assert_float_equal(game.players[0].held / total, 0.7, 0.01);
        assert_true(game.players[2].held < 0.01 * total);
        assert_true(total > 0.9 * cap * ROUNDS);
    }
}

UNIT_TEST(a_newcomers_own_allowance_is_cut_to_the_places_that_are_empty)
{
    struct allot_claim claims[] = {{.active = 7, .allowance = 8}, {.waiting = 9, .allowance = 4}};
    allot_divide(claims, 2, 8, 0);
    assert_int_equal(claims[0].grant, 4);
    assert_int_equal(claims[1].grant, 1);
}

UNIT_TEST(a_gateway_weighs_what_its_waiting_consumers_would_get)
{
    struct parties parties = {0};
    struct party *chat = parties_get(&parties, SLICE("/chat"));
    struct party *vision = parties_get(&parties, SLICE("/research/vision"));
    struct party *speech = parties_get(&parties, SLICE("/research/speech"));
    struct party *batch = parties_get(&parties, SLICE("/batch"));
    chat->share_milli = vision->share_milli = speech->share_milli = batch->share_milli = 1000;
    vision->parent->share_milli = 3000;
    chat->priority = 1;
    struct allot_want wants[] = {
        {0, vision, 50}, {1, speech, 1}, {0, batch, 1}, {1, batch, 3}, {1, chat, 1}};
    struct contest contest = {0};
    struct allot_claim claims[2] = {0}, outranked[2] = {0};
    allot_weigh(claims, wants, 4, &contest);
    assert_float_equal(claims[0].weight, 0.375 + 0.25 / 4, 1e-6);
    assert_float_equal(claims[1].weight, 0.375 + 0.25 * 3 / 4, 1e-6);
    allot_weigh(outranked, wants, 5, &contest);
    assert_float_equal(outranked[0].weight, 0, 0);
    assert_float_equal(outranked[1].weight, 1, 0);
    parties_free(&parties);
}

UNIT_TEST(without_the_broker_an_allowance_follows_the_engines_own_counts)
{
    assert_int_equal(allot_unaided(8, 3, 0, NAN), 3);
    assert_int_equal(allot_unaided(8, 2, 4, 4), 6);
    assert_int_equal(allot_unaided(8, 2, 7, 7), 8);
    assert_int_equal(allot_unaided(8, 2, 8, 10), 6);
    assert_int_equal(allot_unaided(8, 2, 0, 50), 4);
}

static void share(struct rig *rig, uint32_t a, uint32_t b, uint32_t c, uint32_t echoes)
{
    uint32_t counts[] = {a, b, c};
    for (uint32_t row = 0; row < RIG_ROWS; row++)
        rig->instances[row].elsewhere = (struct route_elsewhere){1, counts[row], .echoes = echoes};
}

UNIT_TEST(a_gap_is_filled_only_by_this_gateways_part_of_it)
{
    share(*state, 0, 8, 8, 1);
    assert_string_equal(choose(*state, "m", NULL, 7), "aaaabca");
}

UNIT_TEST(requests_that_the_engine_and_a_neighbour_both_tell_of_count_once)
{
    struct rig *rig = *state;
    rig->settings.policy = ROUTE_COST;
    share(rig, 6, 0, 6, 0);
    set(rig, "running_requests", 6, 6, 0);
    choose(rig, "m", NULL, 0);
    route_vote(rig->router, &rig->request, &rig->ballot);
    ARRAY_EACH (candidate, &rig->ballot.candidates)
        assert_float_equal(candidate->cost, rig->ballot.candidates.items[0].cost, 1e-6);
    assert_string_equal(choose(rig, "m", "running_requests == 6", 4), "abc-");
}

UNIT_TEST(an_allowance_that_is_lowered_after_the_vote_still_holds)
{
    struct rig *rig = *state;
    router_allow(rig->router, 1, 0);
    router_allow(rig->router, 2, 1);
    assert_string_equal(choose(rig, "m", NULL, 3), "aca");
    route_vote(rig->router, &rig->request, &rig->ballot);
    router_allow(rig->router, 0, 2);
    assert_false(route_take(rig->router, &rig->request, &rig->ballot, &(struct router_claim){0}));
    assert_int_equal(router_active(rig->router, 0), 2);
    assert_string_equal(choose(rig, "m", NULL, 1), "w");
}

static void say(struct testimony *testimony, struct ontology *witness, const char *name,
                struct value value)
{
    resource_id id = schema_builtin(ontology_schema(witness), name);
    testimony_take(testimony, witness, &(struct reading){"a", id, value}, 1, 0);
}

static struct value account(const struct rig *rig, const char *name)
{
    return ontology_get(rig->ontology, (struct entity){ENTITY_INSTANCE, 0},
                        schema_builtin(rig->schema, name));
}

UNIT_TEST(a_gateway_that_cannot_reach_an_instance_gives_way_to_one_that_can)
{
    struct rig *rig = *state;
    struct testimony testimony = {rig->ontology};
    struct ontology *witnesses[] = {testimony_call(&testimony), testimony_call(&testimony)};
    for (int i = 0; i < 2; i++) {
        say(&testimony, witnesses[i], "healthy", value_boolean(true));
        say(&testimony, witnesses[i], "queue_depth", value_number(10 + i));
        say(&testimony, witnesses[i], "active_requests", value_number(2 + i));
    }
    assert_int_equal(account(rig, "queue_depth").number, 10);
    say(&testimony, witnesses[0], "healthy", value_boolean(false));
    assert_true(account(rig, "healthy").boolean);
    assert_int_equal(account(rig, "queue_depth").number, 11);
    say(&testimony, witnesses[0], "queue_depth", value_unknown());
    assert_int_equal(account(rig, "queue_depth").number, 11);
    assert_int_equal(account(rig, "active_requests").number, 5);
    testimony_dismiss(&testimony, witnesses[1], 0);
    assert_false(account(rig, "healthy").boolean);
    assert_int_equal(account(rig, "queue_depth").type, VALUE_UNKNOWN);
    assert_int_equal(account(rig, "active_requests").number, 2);
    testimony_dismiss(&testimony, witnesses[0], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cap_holds_however_late_the_messages_and_all_is_served),
        cmocka_unit_test(places_go_by_weight_even_when_they_cannot_be_divided),
        cmocka_unit_test(a_newcomers_own_allowance_is_cut_to_the_places_that_are_empty),
        cmocka_unit_test(a_gateway_weighs_what_its_waiting_consumers_would_get),
        cmocka_unit_test(without_the_broker_an_allowance_follows_the_engines_own_counts),
        RIG_TEST(a_gap_is_filled_only_by_this_gateways_part_of_it),
        RIG_TEST(requests_that_the_engine_and_a_neighbour_both_tell_of_count_once),
        RIG_TEST(an_allowance_that_is_lowered_after_the_vote_still_holds),
        RIG_TEST(a_gateway_that_cannot_reach_an_instance_gives_way_to_one_that_can),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

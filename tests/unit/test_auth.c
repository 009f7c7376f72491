#include "unit.h"

#include "auth/mint.h"
#include "auth/principal.h"
#include "config/host_range.h"

UNIT_TEST(a_token_reads_back_and_any_shorter_one_is_refused)
{
    struct token_text parts = {"pass:1::a_b", secret_generate()}, read;
    memcpy(parts.pin.text, secret_generate().text, sizeof(parts.pin.text));
    char *text = token_spell(&parts);
    assert_true(token_parse(slice_of(text), &read));
    assert_string_equal(read.id, parts.id);
    assert_string_equal(read.secret.text, parts.secret.text);
    assert_string_equal(read.pin.text, parts.pin.text);
    for (size_t size = 0; size < strlen(text); size++)
        assert_false(token_parse((struct slice){text, size}, &read));
    free(text);
}

UNIT_TEST(a_consumer_covers_its_branch_and_not_its_namesakes)
{
    struct token token = {.consumers = "/research,/prod/web"};
    assert_true(token_has_consumer(&token, "/research"));
    assert_true(token_has_consumer(&token, "/research/vision"));
    assert_true(token_has_consumer(&token, "/prod/web"));
    assert_false(token_has_consumer(&token, "/researchers"));
    assert_false(token_has_consumer(&token, "/prod"));
    assert_true(token_has_consumer(&(struct token){.consumers = "/"}, "/prod"));
}

UNIT_TEST(hosts_are_named_by_range_or_by_star)
{
    struct slice hosts = SLICE("gpu[01-03],spot-*-r[1-2]");
    assert_true(host_range_holds(hosts, SLICE("gpu02")));
    assert_true(host_range_holds(hosts, SLICE("spot-a-r1-r2")));
    assert_false(host_range_holds(hosts, SLICE("gpu2")));
    assert_false(host_range_holds(hosts, SLICE("gpu020")));
    assert_false(host_range_holds(hosts, SLICE("spot-a-r3")));
}

UNIT_TEST(root_is_known_by_its_number_too)
{
    struct error error;
    struct principal admin =
        principal_create("ada", principal_permissions_of(TOKEN_ADMIN), "token");
    assert_true(principal_may_run_as(&admin, "nobody", &error));
    assert_false(principal_may_run_as(&admin, "root", &error));
    assert_false(principal_may_run_as(&admin, "00", &error));
    assert_contains(error.message, "--root-token");
}

/* Every token and every host of a cluster pins this, so it may never change. */
UNIT_TEST(a_key_follows_from_its_seed)
{
    struct secret seed = {"0000000000000000000000000000000000000000000000000000000000000001"};
    EVP_PKEY *key = mint_key_from(&seed);
    char *pem = mint_spell_public_key(key);
    assert_contains(pem, "DQgAEaxfR8uEsQkf4vOblY6RA8ncDfYEt"); /* the curve's generator */
    free(pem);
    EVP_PKEY_free(key);
}

UNIT_TEST(sealed_bytes_open_only_unchanged_and_with_their_key)
{
    struct secret key = secret_generate();
    struct secret other = secret_generate();
    struct buffer sealed = {0}, opened = {0};
    assert_true(secret_seal(&key, SLICE("TOKEN=hunter2"), &sealed));
    assert_null(memmem(sealed.data, sealed.size, "hunter2", 7));
    assert_false(secret_unseal(&other, buffer_slice(&sealed), &opened));
    for (size_t i = 0; i < sealed.size; i++) {
        sealed.data[i] ^= 1;
        assert_false(secret_unseal(&key, buffer_slice(&sealed), &opened));
        sealed.data[i] ^= 1;
    }
    assert_true(secret_unseal(&key, buffer_slice(&sealed), &opened));
    assert_string_equal(buffer_text(&opened), "TOKEN=hunter2");
    buffer_free(&sealed);
    buffer_free(&opened);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_reads_back_and_any_shorter_one_is_refused),
        cmocka_unit_test(a_consumer_covers_its_branch_and_not_its_namesakes),
        cmocka_unit_test(hosts_are_named_by_range_or_by_star),
        cmocka_unit_test(root_is_known_by_its_number_too),
        cmocka_unit_test(a_key_follows_from_its_seed),
        cmocka_unit_test(sealed_bytes_open_only_unchanged_and_with_their_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

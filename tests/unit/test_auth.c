#include "unit.h"

#include "auth/principal.h"
#include "auth/secret.h"

UNIT_TEST(only_the_owner_and_root_may_use_the_socket)
{
    struct principal principal;
    struct error error;
    assert_true(principal_of_local_user(1000, 1000, &principal, &error));
    assert_true(principal_of_local_user(0, 1000, &principal, &error));
    assert_false(principal_of_local_user(1001, 1000, &principal, &error));
    assert_false(principal_of_local_user(1000, 0, &principal, &error));
    assert_false(principal_of_local_user((uid_t)-1, 0, &principal, &error));
}

UNIT_TEST(a_token_is_root_only_when_allowed_and_never_an_agent)
{
    struct error error;
    assert_true(principal_check(principal_of_token(1000, false), PERMISSION_SUBMIT, &error));
    assert_true(principal_check(principal_of_token(0, true), PERMISSION_SUBMIT, &error));
    assert_false(principal_check(principal_of_token(0, false), PERMISSION_SUBMIT, &error));
    assert_contains(error.message, "--root-token");
    assert_false(principal_check(principal_of_token(1000, true), PERMISSION_SERVE, &error));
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
        cmocka_unit_test(only_the_owner_and_root_may_use_the_socket),
        cmocka_unit_test(a_token_is_root_only_when_allowed_and_never_an_agent),
        cmocka_unit_test(sealed_bytes_open_only_unchanged_and_with_their_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

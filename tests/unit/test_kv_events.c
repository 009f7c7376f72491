#include "unit.h"

#include "base/memory.h"
#include "wire/kv_events.h"

/* Escapes are octal, so that letters may follow them. */
#define BATCH_OF_ONE "\222\001\221"
#define STORED "\253BlockStored"
#define REMOVED "\254BlockRemoved"

static struct kv_event only_event(struct slice payload)
{
    struct slice events;
    struct error error;
    struct kv_event event, none;
    assert_true(kv_events_open(payload, &events, &error));
    assert_true(kv_events_next(&events, &event));
    assert_false(kv_events_next(&events, &none));
    return event;
}

UNIT_TEST(both_encodings_give_the_same_store)
{
    const struct slice payloads[] = {
        SLICE(BATCH_OF_ONE "\234" STORED "\221\007\006\222\012\013\002\001\243GPU\241x"
                           "\221\300\003\245mamba\300"),
        SLICE("\202\242ts\001\246events\221\214\254block_hashes\221\007\244type" STORED
              "\261parent_block_hash\006\251token_ids\222\012\013\252block_size\002\247lora_id\001"
              "\246medium\243GPU\251lora_name\241x\252extra_keys\221\300\251group_idx\003"
              "\262kv_cache_spec_kind\245mamba\243new\220"),
    };
    for (size_t i = 0; i < COUNT_OF(payloads); i++) {
        struct kv_event event = only_event(payloads[i]);
        assert_int_equal(event.type, KV_EVENT_STORED);
        assert_true(slice_is(event.hashes, "\007") && slice_is(event.tokens, "\012\013"));
        assert_true(event.hash_count == 1 && event.token_count == 2 && event.block_size == 2);
        assert_true(event.has_parent && event.parent == 6);
        assert_true(event.has_adapter && slice_is(event.adapter, "x"));
        assert_true(slice_is(event.medium, "GPU") && slice_is(event.extra_keys, "\300"));
        assert_true(event.group == 3 && slice_is(event.group_kind, "mamba"));
    }
}

UNIT_TEST(last_fields_may_be_absent)
{
    struct kv_event event =
        only_event(SLICE(BATCH_OF_ONE "\225" STORED "\221\007\300\221\012\001"));
    assert_false(event.has_parent || event.has_adapter || event.medium.size || event.group);
    event = only_event(SLICE(BATCH_OF_ONE "\222" REMOVED "\221\007"));
    assert_true(event.type == KV_EVENT_REMOVED && event.hash_count == 1 && !event.medium.size);
    event = only_event(SLICE(BATCH_OF_ONE "\224" REMOVED "\221\007\243CPU\002"));
    assert_true(slice_is(event.medium, "CPU") && event.group == 2);
}

UNIT_TEST(a_clearing_has_no_fields_and_a_new_tag_is_no_error)
{
    assert_int_equal(only_event(SLICE(BATCH_OF_ONE "\221\260AllBlocksCleared")).type,
                     KV_EVENT_CLEARED);
    assert_int_equal(only_event(SLICE(BATCH_OF_ONE "\222\245Moved\001")).type, KV_EVENT_UNKNOWN);
}

UNIT_TEST(a_hash_keeps_all_64_bits_in_any_form)
{
    struct kv_event event =
        only_event(SLICE(BATCH_OF_ONE "\222" REMOVED "\223\317\377\377\377\377\377\377\377\375"
                                      "\375\304\012ab\377\377\377\377\377\377\377\375"));
    uint64_t hash;
    for (int i = 0; i < 3; i++) {
        assert_true(kv_event_take_hash(&event.hashes, &hash));
        assert_int_equal(hash, UINT64_MAX - 2);
    }
    assert_false(kv_event_take_hash(&event.hashes, &hash));
}

UNIT_TEST(a_bad_batch_is_refused_whole_and_by_name)
{
    static const char *const cases[][2] = {
        {"", "not one MessagePack value"},
        {"\222\001\220\001", "not one MessagePack value"},
        {"\222\001\221", "not one MessagePack value"},
        {"\221\001", "no list of events"},
        {"\222\001\222\221\260AllBlocksCleared\001", "event's type"},
        {BATCH_OF_ONE "\221" REMOVED, "block_hashes"},
        {BATCH_OF_ONE "\222" REMOVED "\221\300", "block_hashes"},
        {BATCH_OF_ONE "\225" STORED "\220\220\220\001", "parent_block_hash"},
        {BATCH_OF_ONE "\225" STORED "\220\300\221\241a\001", "token_ids"},
        {BATCH_OF_ONE "\225" STORED "\220\300\220\377", "block_size"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct slice events;
        struct error error;
        assert_false(kv_events_open(slice_of(cases[i][0]), &events, &error));
        assert_contains(error.message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_encodings_give_the_same_store),
        cmocka_unit_test(last_fields_may_be_absent),
        cmocka_unit_test(a_clearing_has_no_fields_and_a_new_tag_is_no_error),
        cmocka_unit_test(a_hash_keeps_all_64_bits_in_any_form),
        cmocka_unit_test(a_bad_batch_is_refused_whole_and_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Forms, edits of JSON, and token counts. */
#include "unit.h"

#include "base/memory.h"
#include "route/body.h"
#include "wire/json_edit.h"
#include "wire/usage.h"

#define FILE_PART                                                                                  \
    "--b\r\nContent-Disposition: form-data; filename=\"a; name=model\"; name=\"file\"\r\n"         \
    "Content-Type: audio/wav\r\n\r\nRIFF\r\n\r\nname=\"model\"\r\n-b\r\n"
#define MODEL_PART "--b\r\ncontent-disposition: form-data; NAME=model\r\n\r\nwhisper\r\n"

UNIT_TEST(a_form_gives_its_model_or_its_fault)
{
    static const char *const cases[][3] = {
        {"multipart/form-data; boundary=b", FILE_PART MODEL_PART "--b--\r\n", "whisper"},
        {"Multipart/Form-Data; x=\"y;\"; boundary=\"b\"", "preamble\r\n" MODEL_PART "--b--",
         "whisper"},
        {"multipart/form-data; boundary=b", FILE_PART "--b--", "needs a field"},
        {"multipart/form-data; boundary=b", MODEL_PART MODEL_PART "--b--", "more than once"},
        {"multipart/form-data; boundary=b", MODEL_PART, "closing boundary"},
        {"multipart/form-data; boundary=c", MODEL_PART "--b--", "is not in it"},
        {"multipart/form-data", MODEL_PART "--b--", "must give a boundary"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct route_body body;
        struct error error;
        if (route_body_read(slice_of(cases[i][1]), slice_of(cases[i][0]), &body, &error))
            assert_true(slice_is(body.model, cases[i][2]));
        else
            assert_contains(error.message, cases[i][2]);
    }
}

UNIT_TEST(an_edit_leaves_the_other_members_as_written)
{
    struct buffer out = {0};
    struct json_change changes[] = {{"b", SLICE("true")}, {"gone"}, {"new", SLICE("[]")}};
    json_edit(&out, SLICE(" {\"a\" : 1.10, \"\\u0062\":0,\"gone\":1,\"c\":{\"b\": \"\\u00e9\"}} "),
              changes, 3);
    json_edit(&out, SLICE(""), changes, 2);
    assert_string_equal(
        buffer_text(&out),
        "{\"a\" : 1.10,\"c\":{\"b\": \"\\u00e9\"},\"b\":true,\"new\":[]}{\"b\":true}");
    buffer_free(&out);
}

UNIT_TEST(usage_is_found_wherever_the_reply_is_split)
{
    static const struct {
        const char *reply;
        uint64_t input, output;
    } cases[] = {
        {"{\"choices\":[{\"text\":\"\\\"usage\\\":{\\\"prompt_tokens\\\":999}\"}],\"usage\" : "
         "{\"prompt_tokens\":9,"
         "\"prompt_tokens_details\":{\"cached_tokens\":8},\"completion_tokens\":12,\"total_"
         "tokens\":21}}",
         9, 12},
        {"data: {\"usage\":null}\n\ndata: "
         "{\"choices\":[],\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":4}}\n\n",
         3, 4},
        {"data: "
         "{\"message\":{\"usage\":{\"input_tokens\":5,\"cache_read_input_tokens\":20,\"output_"
         "tokens\":1}}}\n\n"
         "data: {\"usage\":{\"output_tokens\":15}}\n\n",
         25, 15},
        {"{\"usage\":{\"prompt_tokens\":7,\"total_tokens\":7},\"data\":[]}", 7, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t size = 1; size <= strlen(cases[i].reply); size++) {
            struct usage usage = {0};
            for (struct slice rest = slice_of(cases[i].reply); rest.size;) {
                struct slice piece = {rest.data, size < rest.size ? size : rest.size};
                usage_read(&usage, piece);
                rest = slice_skip(rest, piece.size);
            }
            assert_true(usage.is_stated);
            assert_int_equal(usage.input_tokens, cases[i].input);
            assert_int_equal(usage.output_tokens, cases[i].output);
            usage_free(&usage);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_form_gives_its_model_or_its_fault),
        cmocka_unit_test(an_edit_leaves_the_other_members_as_written),
        cmocka_unit_test(usage_is_found_wherever_the_reply_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

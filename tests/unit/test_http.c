#include "unit.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "wire/http.h"

#define POST "POST / HTTP/1.1\r\nHost: h\r\n"

static void assert_slice(struct slice slice, const char *text)
{
    if (!slice_is(slice, text))
        fail_msg("\"%.*s\" is not \"%s\"", SLICE_ARGS(slice), text);
}

/* Parses it whole and a byte at a time, which must agree. */
static enum http_progress parse(struct slice text, struct http_head *head)
{
    size_t scanned = 0;
    enum http_progress dribbled = HTTP_INCOMPLETE;
    for (size_t size = 0; size <= text.size && dribbled == HTTP_INCOMPLETE; size++)
        dribbled = http_parse_request((struct slice){text.data, size}, &scanned, head);
    int status = head->fault.status;
    scanned = 0;
    enum http_progress whole = http_parse_request(text, &scanned, head);
    assert_int_equal(whole, dribbled);
    assert_int_equal(head->fault.status, status);
    return whole;
}

static struct http_head request(const char *text)
{
    struct http_head head;
    assert_int_equal(parse(slice_of(text), &head), HTTP_DONE);
    return head;
}

UNIT_TEST(a_request_is_sliced)
{
    const char *text =
        "\r\nPOST /v1/a%20b?x=1?y HTTP/1.1\r\nhOST: [::1]:80\r\nX-Empty:\r\n"
        "X-Pad: \t a b \t\r\nContent-Length: 007\r\nExpect: 100-Continue\r\n\r\nrest";
    struct http_head head = request(text);
    assert_string_equal(text + head.size, "rest");
    assert_slice(head.method, "POST");
    assert_slice(head.path, "/v1/a%20b");
    assert_slice(head.query, "?x=1?y");
    assert_int_equal(head.framing, HTTP_LENGTH);
    assert_int_equal(head.length, 7);
    assert_true(head.keep_alive && head.expects_continue);
    assert_slice(http_find_header(&head, "x-pad"), "a b");
    assert_non_null(http_find_header(&head, "x-empty").data);
    assert_null(http_find_header(&head, "x-absent").data);
}

UNIT_TEST(an_absolute_target_becomes_a_path)
{
    assert_slice(request("GET http://h:1/a/b?c HTTP/1.0\r\n\r\n").path, "/a/b");
    assert_slice(request("GET HTTP://h?c/d HTTP/1.0\r\n\r\n").path, "/");
}

UNIT_TEST(persistence_follows_the_version_and_connection)
{
    assert_false(request("GET / HTTP/1.0\r\n\r\n").keep_alive);
    assert_true(request("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n").keep_alive);
    struct http_head head = request(POST "Connection: x-a,, CLOSE\r\nConnection: X-B\r\n\r\n");
    assert_false(head.keep_alive);
    assert_true(http_is_hop_by_hop(&head, SLICE("X-A")));
    assert_true(http_is_hop_by_hop(&head, SLICE("x-b")));
    assert_true(http_is_hop_by_hop(&head, SLICE("Upgrade")));
    assert_false(http_is_hop_by_hop(&head, SLICE("x-c")));
}

UNIT_TEST(bad_requests_get_their_status)
{
    static const struct {
        const char *text;
        int status;
        const char *reason;
    } cases[] = {
        {"GET / HTTP/1.1\r\n\r\n", 400, "one Host"},
        {POST "Host: h\r\n\r\n", 400, "one Host"},
        {"GET / HTTP/1.1\r\nHost: a b\r\n\r\n", 400, "HOST:PORT"},
        {"GET / HTTP/2.0\r\n\r\n", 505, "HTTP/1.1"},
        {"GET  / HTTP/1.0\r\n\r\n", 400, "first line"},
        {"GET /\r\n\r\n", 400, "first line"},
        {"GET /a#b HTTP/1.0\r\n\r\n", 400, "first line"},
        {"GET a HTTP/1.0\r\n\r\n", 400, "starts with /"},
        {"GET http://u@h/ HTTP/1.0\r\n\r\n", 400, "host"},
        {"\x16\x03\x01\n", 400, "TLS"},
        {"\r\n\r\n\r\n\r\n\r\nGET / HTTP/1.0\r\n\r\n", 400, "first line"},
        {"GET / HTTP/1.0\n\n", 400, "CR LF"},
        {POST "A: b\rC: d\r\n\r\n", 400, "CR LF"},
        {POST "A: b\r\n c\r\n\r\n", 400, "folded"},
        {POST "A : b\r\n\r\n", 400, "NAME: VALUE"},
        {POST ": b\r\n\r\n", 400, "NAME: VALUE"},
        {POST "A: \x7f\r\n\r\n", 400, "control"},
        {POST "Content-Length: -1\r\n\r\n", 400, "digits"},
        {POST "Content-Length: +1\r\n\r\n", 400, "digits"},
        {POST "Content-Length: 1, 1\r\n\r\n", 400, "digits"},
        {POST "Content-Length:\r\n\r\n", 400, "digits"},
        {POST "Content-Length: 18446744073709551617\r\n\r\n", 413, "large"},
        {POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400, "twice"},
        {POST "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n", 400, "not both"},
        {POST "Transfer-Encoding: chunked, gzip\r\n\r\n", 400, "chunked"},
        {POST "Transfer-Encoding: gzip, chunked\r\n\r\n", 501, "chunked"},
        {POST "Transfer-Encoding: chunked, chunked\r\n\r\n", 501, "chunked"},
        {POST "Transfer-Encoding:\r\n\r\n", 400, "chunked"},
        {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", 400, "HTTP/1.0"},
        {POST "Expect: magic\r\n\r\n", 417, "100-continue"},
        {POST "Connection: a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q\r\n\r\n", 431, "16"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct http_head head;
        if (parse(slice_of(cases[i].text), &head) != HTTP_FAULT)
            fail_msg("not refused: %s", cases[i].text);
        assert_contains(head.fault.reason, cases[i].reason);
        assert_int_equal(head.fault.status, cases[i].status);
    }
}

UNIT_TEST(a_head_may_fill_the_limit_but_not_pass_it)
{
    for (int over = 0; over <= 1; over++) {
        struct buffer text = {0};
        buffer_append_text(&text, POST);
        while (text.size < HTTP_MAX_HEAD_BYTES - 20)
            buffer_append_text(&text, "a:b\r\n");
        buffer_printf(&text, "z:%*s\r\n\r\n", (int)(HTTP_MAX_HEAD_BYTES - text.size) - 6 + over,
                      "");
        struct http_head head;
        assert_int_equal(parse(buffer_slice(&text), &head), over ? HTTP_FAULT : HTTP_DONE);
        assert_int_equal(head.fault.status, over ? 431 : 0);
        buffer_free(&text);
    }
}

UNIT_TEST(responses_are_framed)
{
    static const struct {
        const char *text;
        enum http_framing framing;
        bool to_head;
        bool keep_alive;
    } cases[] = {
        {"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n", HTTP_LENGTH, false, true},
        {"HTTP/1.1 200\r\nTransfer-Encoding: Chunked\r\n\r\n", HTTP_CHUNKED, false, true},
        {"HTTP/1.1 200 \r\n\r\n", HTTP_UNTIL_CLOSE, false, false},
        {"HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\n", HTTP_LENGTH, false, false},
        {"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n", HTTP_NO_BODY, true, true},
        {"HTTP/1.1 103 Early Hints\r\n\r\n", HTTP_NO_BODY, false, true},
        {"HTTP/1.1 204 X\r\nTransfer-Encoding: chunked\r\n\r\n", HTTP_NO_BODY, false, true},
        {"HTTP/1.1 304 X\r\nContent-Length: 3\r\n\r\n", HTTP_NO_BODY, false, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct http_head head;
        size_t scanned = 0;
        assert_int_equal(
            http_parse_response(slice_of(cases[i].text), &scanned, cases[i].to_head, &head),
            HTTP_DONE);
        assert_int_equal(head.framing, cases[i].framing);
        assert_int_equal(head.length, cases[i].framing == HTTP_LENGTH ? 3 : 0);
        assert_int_equal(head.keep_alive, cases[i].keep_alive);
    }
}

/* Returns the content, then "|" and what is left if it ended, or the status of a fault. */
static const char *decode(struct buffer *out, const struct http_head *head, const char *text,
                          size_t stride)
{
    struct http_body body;
    http_body_start(&body, head);
    const char *end = text + strlen(text);
    enum http_progress progress;
    do {
        struct slice input = {text, (size_t)(end - text) < stride ? (size_t)(end - text) : stride};
        struct slice piece;
        progress = http_body_next(&body, &input, &piece);
        buffer_append_slice(out, piece);
        text = input.data;
    } while (progress == HTTP_INCOMPLETE && text < end);
    if (progress == HTTP_FAULT)
        buffer_printf(out, "!%d", body.fault.status);
    else if (http_body_may_end(&body))
        buffer_printf(out, "|%s", text);
    return buffer_text(out);
}

UNIT_TEST(bodies_decode_however_they_are_split)
{
    static const struct {
        enum http_framing framing;
        uint64_t length;
        const char *text;
        const char *result;
    } cases[] = {
        {HTTP_NO_BODY, 0, "next", "|next"},
        {HTTP_LENGTH, 3, "abcnext", "abc|next"},
        {HTTP_LENGTH, 3, "ab", "ab"},
        {HTTP_UNTIL_CLOSE, 0, "abc", "abc|"},
        {HTTP_CHUNKED, 0, "1\r\na\r\n00A ;x=\"y\"\r\n0123456789\r\n0\r\nT: v\r\n\r\nnext",
         "a0123456789|next"},
        {HTTP_CHUNKED, 0, "1\r\na\r\n0\r\n", "a"},
        {HTTP_CHUNKED, 0, "1\r\nab\r\n", "a!400"},
        {HTTP_CHUNKED, 0, "1\na\n", "!400"},
        {HTTP_CHUNKED, 0, "1;x\na\r\n", "!400"},
        {HTTP_CHUNKED, 0, "0x1\r\n", "!400"},
        {HTTP_CHUNKED, 0, "1 1\r\n", "!400"},
        {HTTP_CHUNKED, 0, "\r\n", "!400"},
        {HTTP_CHUNKED, 0, "10000000000000000\r\n", "!413"},
        {HTTP_CHUNKED, 0, "0\r\nGET / HTTP/1.1\r\n\r\n", "!400"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct http_head head = {.framing = cases[i].framing, .length = cases[i].length};
        for (size_t stride = 1; stride < 64; stride++) {
            struct buffer out = {0};
            assert_string_equal(decode(&out, &head, cases[i].text, stride), cases[i].result);
            buffer_free(&out);
        }
    }
}

UNIT_TEST(trailers_are_bounded)
{
    struct buffer text = {0};
    struct buffer out = {0};
    buffer_append_text(&text, "0\r\n");
    while (text.size < 2 * HTTP_MAX_HEAD_BYTES)
        buffer_append_text(&text, "a:b\r\n");
    struct http_head head = {.framing = HTTP_CHUNKED};
    assert_string_equal(decode(&out, &head, buffer_text(&text), 1000), "!431");
    buffer_free(&text);
    buffer_free(&out);
}

UNIT_TEST(tokens_escapes_and_phrases)
{
    assert_slice(http_bearer_token(SLICE("bEARER  sk-1")), "sk-1");
    assert_slice(http_bearer_token(SLICE("Basic sk-1")), "");
    char room[16];
    struct slice decoded = {room, 0};
    assert_true(http_percent_decode(SLICE("a%2Fb%252e"), room, &decoded.size));
    assert_slice(decoded, "a/b%2e");
    assert_false(http_percent_decode(SLICE("a%2"), room, &decoded.size));
    assert_false(http_percent_decode(SLICE("%zz"), room, &decoded.size));
    assert_string_equal(http_reason_phrase(404), "Not Found");
    assert_string_equal(http_reason_phrase(299), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_sliced),
        cmocka_unit_test(an_absolute_target_becomes_a_path),
        cmocka_unit_test(persistence_follows_the_version_and_connection),
        cmocka_unit_test(bad_requests_get_their_status),
        cmocka_unit_test(a_head_may_fill_the_limit_but_not_pass_it),
        cmocka_unit_test(responses_are_framed),
        cmocka_unit_test(bodies_decode_however_they_are_split),
        cmocka_unit_test(trailers_are_bounded),
        cmocka_unit_test(tokens_escapes_and_phrases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

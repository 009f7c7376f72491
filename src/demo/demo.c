#include "demo/demo.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "net/http_server.h"
#include "net/ticker.h"
#include "os/clock.h"

#define REPLY                                                                                      \
    "This reply comes from a simulated server, not from a model. Give tutti a real one with "      \
    "--backend URL."

enum {
    WORD_MS = 40
};

struct demo {
    uv_loop_t *loop;
    struct http_server *server;
    int running;
    uint64_t chats;
    uint64_t words;
};

struct chat {
    struct demo *demo;
    struct http_exchange *exchange;
    struct ticker *ticker;
    uint64_t number;
    bool streamed;
    struct slice unsaid;
};

static void end_chat(void *context)
{
    struct chat *chat = context;
    chat->demo->running--;
    ticker_destroy(chat->ticker);
    free(chat);
}

/* The text needs no escaping, since it is always part of REPLY. */
static void format_completion(const struct chat *chat, struct slice text, struct buffer *out)
{
    buffer_printf(
        out,
        "{\"id\":\"chatcmpl-%" PRIu64 "\",\"object\":\"chat.completion%s\",\"created\":%" PRId64
        ",\"model\":\"" DEMO_MODEL "\",\"choices\":[{\"index\":0,\"%s\":{\"role\":\"assistant\","
        "\"content\":\"%.*s\"},\"finish_reason\":%s}]}",
        chat->number, chat->streamed ? ".chunk" : "", clock_wall_ms() / 1000,
        chat->streamed ? "delta" : "message", SLICE_ARGS(text),
        chat->unsaid.size ? "null" : "\"stop\"");
}

static void say_word(void *context)
{
    struct chat *chat = context;
    struct slice word = slice_cut(&chat->unsaid, ' ');
    bool last = chat->unsaid.size == 0;
    word.size += !last;
    chat->demo->words++;
    struct buffer out = {0};
    if (chat->streamed) {
        buffer_append_text(&out, "data: ");
        format_completion(chat, word, &out);
        buffer_append_text(&out, last ? "\n\ndata: [DONE]\n\n" : "\n\n");
        http_exchange_write(chat->exchange, buffer_slice(&out));
        if (last)
            http_exchange_end(chat->exchange, true);
    } else if (last) {
        format_completion(chat, SLICE(REPLY), &out);
        http_exchange_reply(chat->exchange, 200, "application/json", buffer_slice(&out));
    }
    buffer_free(&out);
    if (last)
        end_chat(chat);
}

static void start_chat(struct demo *demo, struct http_exchange *exchange, struct slice body)
{
    json_t *request = json_loadb(body.size ? body.data : "", body.size, JSON_ALLOW_NUL, NULL);
    struct chat *chat = MEMORY_NEW(struct chat);
    *chat = (struct chat){demo,
                          exchange,
                          ticker_create(demo->loop, say_word, chat),
                          ++demo->chats,
                          json_is_true(json_object_get(request, "stream")),
                          SLICE(REPLY)};
    json_decref(request);
    demo->running++;
    http_exchange_listen(exchange, NULL, end_chat, chat);
    if (chat->streamed)
        http_exchange_begin(exchange, "text/event-stream");
    ticker_every(chat->ticker, WORD_MS);
}

static void on_request(void *context, struct http_exchange *exchange, const struct http_head *head,
                       struct slice body)
{
    struct demo *demo = context;
    if (slice_is(head->path, "/v1/chat/completions")) {
        start_chat(demo, exchange, body);
    } else if (slice_is(head->path, "/v1/models") || slice_is(head->path, "/health")) {
        http_exchange_reply(exchange, 200, "application/json",
                            SLICE("{\"object\":\"list\",\"data\":[{\"id\":\"" DEMO_MODEL
                                  "\",\"object\":\"model\"}]}"));
    } else if (slice_is(head->path, "/metrics")) {
        struct buffer page = {0};
        buffer_printf(&page,
                      "vllm:num_requests_running %d\nvllm:num_requests_waiting 0\n"
                      "vllm:generation_tokens_total %" PRIu64 "\n",
                      demo->running, demo->words);
        http_exchange_reply(exchange, 200, "text/plain", buffer_slice(&page));
        buffer_free(&page);
    } else {
        http_exchange_refuse(exchange, 404, "a simulated server answers only /v1/chat/completions");
    }
}

struct demo *demo_start(uv_loop_t *loop, int listener)
{
    static const struct http_server_handlers handlers = {.request = on_request};
    struct demo *demo = MEMORY_NEW(struct demo);
    *demo = (struct demo){loop, http_server_start(loop, listener, &handlers, demo)};
    return demo;
}

void demo_stop(struct demo *demo)
{
    if (demo)
        http_server_stop(demo->server);
    free(demo);
}

#include "gateway/answer.h"

#include "wire/json_text.h"
#include "wire/prometheus_write.h"

struct problem {
    int status;
    const char *code;
    const char *param;   /* or NULL */
    const char *headers; /* or NULL */
};

static const struct problem problems[] = {
    [ANSWER_BAD_BODY] = {400, "invalid_body"},
    [ANSWER_BAD_RESREQ] = {400, "invalid_resreq", "x-tutti-resreq"},
    [ANSWER_BAD_KEY] = {401, "invalid_api_key", NULL, "www-authenticate: Bearer\r\n"},
    [ANSWER_CROSS_SITE] = {403, "cross_site_request"},
    [ANSWER_ADMINISTRATION] = {403, "administration_path"},
    [ANSWER_UNKNOWN_PATH] = {404, "unknown_url"},
    [ANSWER_UNKNOWN_MODEL] = {404, "model_not_found", "model"},
    [ANSWER_ONLY_GET] = {405, "method_not_allowed", NULL, "allow: GET, HEAD\r\n"},
    [ANSWER_ONLY_POST] = {405, "method_not_allowed", NULL, "allow: POST\r\n"},
    [ANSWER_SLOW_CLIENT] = {408, "request_timeout"},
    [ANSWER_TOO_LARGE] = {413, "request_too_large"},
    [ANSWER_COMPRESSED] = {415, "unsupported_media_type"},
    [ANSWER_QUEUE_FULL] = {429, "queue_full", NULL, "retry-after: 1\r\n"},
    [ANSWER_QUEUE_TIMEOUT] = {429, "queue_timeout", NULL, "retry-after: 1\r\n"},
    [ANSWER_BROKEN_INSTANCE] = {502, "instance_failed"},
    [ANSWER_NO_INSTANCE] = {503, "no_instance", NULL, "retry-after: 1\r\n"},
    [ANSWER_OVERLOADED] = {503, "gateway_overloaded", NULL, "retry-after: 1\r\n"},
    [ANSWER_SLOW_INSTANCE] = {504, "instance_timeout"},
};

/* Frees the body. */
static void send_reply(struct outlet *outlet, int status, const char *type, const char *headers,
                       struct buffer *body)
{
    struct buffer head = {0};
    buffer_printf(&head, "HTTP/1.1 %d %s\r\ncontent-type: %s\r\ncontent-length: %zu\r\n%s", status,
                  http_reason_phrase(status), type, body->size, headers ? headers : "");
    outlet->status = status;
    outlet_end_head(outlet, &head);
    struct slice pieces[] = {buffer_slice(&head), buffer_slice(body)};
    outlet_send(outlet, pieces, outlet->omits_body ? 1 : 2);
    buffer_free(&head);
    buffer_free(body);
}

static void send_json(struct outlet *outlet, int status, const char *headers, struct buffer *body)
{
    buffer_append_text(body, "\n");
    send_reply(outlet, status, "application/json", headers, body);
}

void answer_json(struct outlet *outlet, struct buffer *body)
{
    send_json(outlet, 200, NULL, body);
}

void answer_metrics(struct outlet *outlet, struct buffer *body)
{
    send_reply(outlet, 200, PROMETHEUS_CONTENT_TYPE, NULL, body);
}

static void send_problem(struct outlet *outlet, const struct problem *problem, struct slice message)
{
    struct buffer body = {0};
    buffer_append_text(&body, "{\"error\":{\"message\":");
    json_text_append(&body, message);
    buffer_printf(&body, ",\"type\":\"%s\",\"param\":",
                  problem->status == 429  ? "rate_limit_error"
                  : problem->status < 500 ? "invalid_request_error"
                                          : "server_error");
    if (problem->param)
        json_text_append(&body, slice_of(problem->param));
    else
        buffer_append_text(&body, "null");
    buffer_printf(&body, ",\"code\":\"%s\"}}", problem->code);
    send_json(outlet, problem->status, problem->headers, &body);
}

void answer_problem(struct outlet *outlet, enum answer_problem problem, const char *format, ...)
{
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    send_problem(outlet, &problems[problem], buffer_slice(&message));
    buffer_free(&message);
}

void answer_fault(struct outlet *outlet, struct http_fault fault)
{
    send_problem(outlet, &(struct problem){fault.status, "invalid_http"}, slice_of(fault.reason));
}

void answer_unrouted(struct outlet *outlet, const struct error *error)
{
    answer_problem(outlet,
                   error->code == ERROR_NOT_FOUND ? ANSWER_UNKNOWN_MODEL : ANSWER_NO_INSTANCE, "%s",
                   error->message);
}

void answer_health(struct outlet *outlet)
{
    struct buffer body = {0};
    buffer_append_text(&body, "{\"status\":\"ok\"}");
    answer_json(outlet, &body);
}

static void append_model(struct buffer *body, const struct route_model *model)
{
    buffer_append_text(body, "{\"id\":");
    json_text_append(body, slice_of(model->name));
    buffer_append_text(body, ",\"object\":\"model\",\"created\":0,\"owned_by\":\"tutti\"}");
}

void answer_models(struct outlet *outlet, const struct route_fleet *fleet, bool only_local)
{
    struct buffer body = {0};
    buffer_append_text(&body, "{\"object\":\"list\",\"data\":[");
    size_t count = 0;
    ARRAY_EACH (model, &fleet->models) {
        if (only_local && !(*model)->is_local)
            continue;
        buffer_append_text(&body, count++ ? "," : "");
        append_model(&body, *model);
    }
    if (fleet->lists_tiered && !map_get(&fleet->by_name, slice_of(fleet->tiered.name))) {
        buffer_append_text(&body, count ? "," : "");
        append_model(&body, &fleet->tiered);
    }
    buffer_append_text(&body, "]}");
    answer_json(outlet, &body);
}

void answer_model(struct outlet *outlet, const struct route_fleet *fleet, struct slice name)
{
    struct error error;
    const struct route_model *model = route_fleet_find(fleet, name, &error);
    if (!model) {
        answer_unrouted(outlet, &error);
        return;
    }
    struct buffer body = {0};
    append_model(&body, model);
    answer_json(outlet, &body);
}

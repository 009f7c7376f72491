#include "route/call.h"

#include "wire/json_scan.h"
#include "wire/json_text.h"

/* Whether a Host is one that no stranger's DNS could have pointed at us. */
static bool is_fixed_host(struct slice authority)
{
    struct slice host = slice_cut(&authority, ':');
    if (slice_starts_with(host, "[") || slice_is_any_case(host, "localhost"))
        return true;
    for (size_t i = 0; i < host.size; i++) {
        if (host.data[i] != '.' && (host.data[i] < '0' || host.data[i] > '9'))
            return false;
    }
    return true;
}

static bool is_own_origin(struct slice origin, struct slice host)
{
    return slice_starts_with(origin, "http://") &&
           slice_equal(slice_skip(origin, strlen("http://")), host) && is_fixed_host(host);
}

void route_call_read(const struct http_head *head, struct route_call *call)
{
    bool reads = slice_is(head->method, "GET") || slice_is(head->method, "HEAD");
    route_path_classify(head->path, reads, &call->path);
    call->allows_method =
        call->path.kind == ROUTE_PATH_INFERENCE ? slice_is(head->method, "POST") : reads;
    call->is_cross_site = call->repeats_resreq = false;
    call->resreq = call->key = (struct slice){0};

    struct slice origin = {0};
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (HTTP_NAME_IS(header.name, "authorization")) {
            call->key = http_bearer_token(header.value);
        } else if (HTTP_NAME_IS(header.name, "x-tutti-resreq")) {
            call->repeats_resreq = call->resreq.data != NULL;
            call->resreq = header.value;
        } else if (HTTP_NAME_IS(header.name, "origin")) {
            origin = header.value;
        } else if (HTTP_NAME_IS(header.name, "sec-fetch-site")) {
            call->is_cross_site |=
                !slice_is(header.value, "same-origin") && !slice_is(header.value, "none");
        }
    }
    if (origin.data && !is_own_origin(origin, http_find_header(head, "host")))
        call->is_cross_site = true;
}

bool route_call_find_model(struct slice body, struct slice *literal, struct error *error)
{
    struct json_scan scan;
    struct json_member member;
    size_t count = 0;
    char first = json_scan_open(&scan, body, json_kernel_best());
    while (first == '{' && json_scan_next(&scan, &member)) {
        if (json_text_is(member.key, "model")) {
            *literal = member.value;
            count++;
        }
    }
    if (body.size && scan.fault)
        return error_invalid(error, "the body is not valid JSON at byte %zu: %s",
                             (size_t)(scan.at - body.data), scan.fault);
    if (!count)
        return error_invalid(error, "the body must be a JSON object that names a model, as in "
                                    "{\"model\": \"NAME\"}");
    if (count > 1)
        return error_invalid(error, "the body has \"model\" more than once; keep one");
    return literal->data[0] == '"' || error_invalid(error, "\"model\" must be a string");
}

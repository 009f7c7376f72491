#include "route/call.h"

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
    struct slice path = route_path_proper(head->path);
    call->is_from_peer = path.size != head->path.size;
    route_path_classify(call->is_from_peer && slice_is(path, "/health") ? SLICE("/healthz") : path,
                        reads, &call->path);
    call->allows_method =
        call->path.kind == ROUTE_PATH_INFERENCE ? slice_is(head->method, "POST") : reads;
    call->is_cross_site = call->repeats_resreq = call->asks_why = false;
    call->is_completion = slice_ends_with(head->path, "/completions");
    call->is_response = slice_ends_with(head->path, "/responses");
    call->only_counts =
        slice_ends_with(head->path, "_tokens") || slice_ends_with(head->path, "/tokenize");
    call->resreq = call->key = call->session = call->content_type = (struct slice){0};

    struct slice origin = {0};
    struct http_header header;
    for (struct slice fields = head->fields; http_next_header(&fields, &header);) {
        if (HTTP_NAME_IS(header.name, "authorization")) {
            call->key = http_bearer_token(header.value);
        } else if (HTTP_NAME_IS(header.name, "x-api-key") && !call->key.size) { /* Anthropic's */
            call->key = header.value;
        } else if (HTTP_NAME_IS(header.name, "content-type")) {
            call->content_type = header.value;
        } else if (HTTP_NAME_IS(header.name, "x-session-id")) {
            call->session = header.value;
        } else if (HTTP_NAME_IS(header.name, "x-tutti-explain")) {
            call->asks_why =
                !slice_is_any_case(header.value, "false") && !slice_is(header.value, "0");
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

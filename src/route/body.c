#include "route/body.h"

#include "base/memory.h"
#include "wire/json_scan.h"
#include "wire/json_text.h"
#include "wire/multipart.h"

#define AT(member) offsetof(struct route_body, member)

/* OpenAI's chat, completions, responses and embeddings, Anthropic's messages, and rerank. */
static const struct {
    struct slice key;
    size_t offset;
} members[] = {
#define MEMBER(name, member)                                                                       \
    {                                                                                              \
        {"\"" name "\"", sizeof(name) + 1}, AT(member)                                             \
    }
    MEMBER("messages", parts[ROUTE_PART_TALK]),
    MEMBER("prompt", parts[ROUTE_PART_TALK]),
    MEMBER("input", parts[ROUTE_PART_TALK]),
    MEMBER("documents", parts[ROUTE_PART_TALK]),
    MEMBER("query", parts[ROUTE_PART_SYSTEM]),
    MEMBER("system", parts[ROUTE_PART_SYSTEM]),
    MEMBER("instructions", parts[ROUTE_PART_SYSTEM]),
    MEMBER("tools", parts[ROUTE_PART_TOOLS]),
    MEMBER("cache_salt", salt),
    MEMBER("previous_response_id", previous_response),
#undef MEMBER
};

/* These only steer the choice, so a key that is spelt with escapes may go unnoticed. */
static void note_member(struct route_body *body, const struct json_member *member)
{
    if (slice_is(member->key, "\"stream\""))
        body->streams = slice_is(member->value, "true");
    else if (slice_is(member->key, "\"stream_options\""))
        body->stream_options = member->value;
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        if (slice_equal(member->key, members[i].key) && !slice_is(member->value, "null"))
            *(struct slice *)((char *)body + members[i].offset) = member->value;
    }
}

static bool read_json(struct slice bytes, struct route_body *body, size_t *models,
                      struct error *error)
{
    struct json_scan scan;
    struct json_member member;
    char first = json_scan_open(&scan, bytes, json_kernel_best());
    while (first == '{' && json_scan_next(&scan, &member)) {
        if (json_text_is(member.key, "model")) {
            body->model = member.value;
            ++*models;
        } else {
            note_member(body, &member);
        }
    }
    if (bytes.size && scan.fault)
        return error_invalid(error, "the body is not valid JSON at byte %zu: %s",
                             (size_t)(scan.at - bytes.data), scan.fault);
    if (!*models)
        return error_invalid(error, "the body must be a JSON object that names a model, as in "
                                    "{\"model\": \"NAME\"}");
    return *models > 1 || body->model.data[0] == '"' ||
           error_invalid(error, "\"model\" must be a string");
}

static bool read_form(struct slice bytes, struct slice content_type, struct route_body *body,
                      size_t *models, struct error *error)
{
    struct multipart form;
    multipart_open(&form, content_type, bytes);
    for (struct multipart_field field; multipart_next(&form, &field);) {
        if (slice_is(field.name, "model")) {
            body->model = field.value;
            ++*models;
        }
    }
    if (form.fault)
        return error_invalid(error, "the body is not a valid form: %s", form.fault);
    return *models || error_invalid(error, "the form needs a field named \"model\"");
}

bool route_body_read(struct slice bytes, struct slice content_type, struct route_body *body,
                     struct error *error)
{
    *body = (struct route_body){.is_form = multipart_is_form(content_type)};
    size_t models = 0;
    return (body->is_form ? read_form(bytes, content_type, body, &models, error)
                          : read_json(bytes, body, &models, error)) &&
           (models == 1 || error_invalid(error, "the body has \"model\" more than once; keep one"));
}

struct slice route_body_model(const struct route_body *body, struct buffer *space)
{
    return body->is_form ? body->model : json_text_decode(body->model, space);
}

struct slice route_body_find_response_id(struct slice reply)
{
    static const char key[] = "\"id\":";
    for (const char *at; reply.size && (at = memmem(reply.data, reply.size, key, strlen(key)));) {
        reply = slice_trim(slice_skip(reply, (size_t)(at - reply.data) + strlen(key)));
        const char *end =
            slice_starts_with(reply, "\"resp") ? memchr(reply.data + 1, '"', reply.size - 1) : NULL;
        if (end)
            return (struct slice){reply.data, (size_t)(end + 1 - reply.data)};
    }
    return (struct slice){0};
}

void route_body_write_model(const struct route_body *body, const char *name, struct buffer *out)
{
    if (body->is_form)
        buffer_append_text(out, name);
    else
        json_text_append(out, slice_of(name));
}

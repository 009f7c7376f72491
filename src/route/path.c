#include "route/path.h"

#include <ctype.h>

#include "base/memory.h"
#include "wire/http.h"

/* Engines keep adding inference paths, so those cannot be listed. Administration is known instead
 * by any of these words, as in /v1/load_lora_adapter or /v2/repository/index. */
static const char *const administration_words[] = {
    "abort",
    "adapter",
    "adapters",
    "admin",
    "cache",
    "config",
    "cudasharedmemory",
    "delete",
    "download",
    "flush",
    "internal",
    "load",
    "logging",
    "lora",
    "loras",
    "pause",
    "profile",
    "props",
    "pull",
    "reload",
    "repository",
    "reset",
    "resume",
    "rpc",
    "scale",
    "settings",
    "shutdown",
    "sleep",
    "sleeping",
    "slot",
    "slots",
    "systemsharedmemory",
    "trace",
    "unload",
    "wake",
    "wakeup",
    "weights",
};

static const struct slice common_paths[] = {
#define PATH(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }
    PATH("/v1/chat/completions"),
    PATH("/v1/completions"),
    PATH("/v1/embeddings"),
    PATH("/v1/responses"),
#undef PATH
};

/* Not empty, not a dot segment, and with nothing that a second decoding would change. */
static bool is_plain(struct slice segment)
{
    bool only_dots = true;
    for (size_t i = 0; i < segment.size; i++) {
        char byte = segment.data[i];
        if (!isalnum((unsigned char)byte) && (!byte || !strchr("-._:@", byte)))
            return false;
        only_dots &= byte == '.';
    }
    return !only_dots;
}

static bool administers(struct slice segment)
{
    for (size_t start = 0, end = 0; start < segment.size; start = ++end) {
        while (end < segment.size && isalnum((unsigned char)segment.data[end]))
            end++;
        struct slice word = {segment.data + start, end - start};
        for (size_t i = 0; i < COUNT_OF(administration_words); i++) {
            if (slice_is_any_case(word, administration_words[i]))
                return true;
        }
    }
    return false;
}

static enum route_path_kind classify_segments(struct slice rest)
{
    /* In /v2/models/NAME/infer the name may hold any word. */
    bool names_model = slice_starts_with(rest, "models/");
    size_t index = 0;
    do {
        struct slice segment = slice_cut(&rest, '/');
        if (!is_plain(segment))
            return ROUTE_PATH_UNKNOWN;
        bool is_name = names_model && index == 1 && rest.size;
        if (!is_name && administers(segment))
            return ROUTE_PATH_ADMINISTRATION;
        index++;
    } while (rest.size);
    return ROUTE_PATH_INFERENCE;
}

static enum route_path_kind classify(struct slice text, bool reads, struct route_path *path)
{
    for (size_t i = 0; i < COUNT_OF(common_paths); i++) {
        if (slice_equal(text, common_paths[i]))
            return ROUTE_PATH_INFERENCE;
    }
    struct slice decoded = {path->room, 0};
    if (text.size > sizeof(path->room) || !http_percent_decode(text, path->room, &decoded.size))
        return ROUTE_PATH_UNKNOWN;
    if (slice_is(decoded, "/healthz"))
        return ROUTE_PATH_HEALTH;
    if (slice_is(decoded, "/metrics"))
        return ROUTE_PATH_METRICS;
    if (slice_is(decoded, "/v1/models") || slice_is(decoded, "/v1/models/"))
        return ROUTE_PATH_MODELS;
    if (reads && slice_starts_with(decoded, "/v1/models/")) {
        path->model = slice_skip(decoded, strlen("/v1/models/"));
        return ROUTE_PATH_MODEL;
    }
    if (slice_starts_with(decoded, "/v1/") || slice_starts_with(decoded, "/v2/"))
        return classify_segments(slice_skip(decoded, strlen("/v1/")));
    return ROUTE_PATH_UNKNOWN;
}

void route_path_classify(struct slice text, bool reads, struct route_path *path)
{
    path->kind = classify(text, reads, path);
}

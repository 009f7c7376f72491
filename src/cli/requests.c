#include "cli/requests.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"
#include "base/text.h"
#include "os/file.h"
#include "request/labels.h"
#include "schedule/launch.h"

bool requests_read(const char *path, struct request_file *file, struct error *error)
{
    *file = (struct request_file){0};
    struct buffer text = {0};
    bool is_piped = strcmp(path, "-") == 0;
    const char *name = is_piped ? "stdin" : path;
    bool ok = (is_piped ? file_read_all(STDIN_FILENO, name, YAML_MAX_BYTES, &text, error)
                        : file_read(path, YAML_MAX_BYTES, &text, error)) &&
              request_file_read(file, name, buffer_slice(&text), error);
    buffer_free(&text);
    if (!ok)
        error->code = ERROR_INVALID;
    return ok;
}

static bool apply_setting(struct request_document *document, const struct setting *setting,
                          struct error *error)
{
    struct request *request = &document->request;
    struct slice value = slice_of(setting->value);
    if (setting->field) {
        document->reading.values[setting->field - spec_fields] = NULL;
        return spec_override(request, setting->field, value, error) ||
               error_prefix(error, "--set %s", setting->field->path);
    }
    if (setting->flag->type == REQUEST_PAIRS)
        labels_remove(&request->labels, slice_cut(&(struct slice){value.data, value.size}, '='));
    return request_set(request, setting->flag, value, error) ||
           error_prefix(error, "--%s", setting->flag->flag);
}

static bool anchor_workdir(struct request *request, struct error *error)
{
    if (!request->workdir || request->workdir[0] == '/')
        return true;
    char *here = getcwd(NULL, 0);
    if (!here)
        return error_system(error, "workdir starts from the current folder, which cannot be found");
    char *path = text_format("%s/%s", here, request->workdir);
    free(here);
    free(request->workdir);
    request->workdir = path;
    return true;
}

static bool finish(const struct invocation *invocation, const struct request_file *file,
                   struct request_document *document, bool is_service, struct error *error)
{
    struct request *request = &document->request;
    ARRAY_EACH (setting, &invocation->settings) {
        if (!apply_setting(document, setting, error))
            return false;
    }
    if (invocation->operands.count) {
        ARRAY_EACH (word, &request->command)
            free(*word);
        request->command.count = 0;
    }
    ARRAY_EACH (word, &invocation->operands)
        ARRAY_PUSH(&request->command, text_copy(*word));
    return request_file_check(file, document, error) &&
           ((is_service ? request_make_instance(request, error)
                        : request_check_is_job(request, error)) ||
            request_file_blame(file, document, "job.type", error)) &&
           anchor_workdir(request, error);
}

static bool begin(const struct invocation *invocation, struct request_file *file,
                  struct error *error)
{
    if (invocation->file)
        return requests_read(invocation->file, file, error);
    *file = (struct request_file){0};
    request_file_add(file);
    return true;
}

bool requests_gather(const struct invocation *invocation, struct request_file *file,
                     struct error *error)
{
    if (!begin(invocation, file, error))
        return false;
    if (file->documents.count > 1 && (invocation->operands.count || invocation->request.name))
        return error_invalid(error,
                             "%s holds several requests, each with its own name and "
                             "command; give neither here",
                             file->path);
    ARRAY_EACH (document, &file->documents) {
        if (!finish(invocation, file, document, false, error))
            return false;
    }
    return true;
}

static struct request_document *choose(const struct request_file *file, const char *name,
                                       struct error *error)
{
    ARRAY_EACH (document, &file->documents) {
        if (file->documents.count == 1 ||
            (name && slice_is(slice_of(document->request.name), name)))
            return document;
    }
    error_invalid(error, "%s holds several requests; choose one with --name and its metadata.name",
                  file->path);
    return NULL;
}

bool requests_gather_services(const struct invocation *invocation, struct request_file *file,
                              struct error *error)
{
    const char *name = invocation->request.name;
    if (!begin(invocation, file, error))
        return false;
    if (name || invocation->operands.count) {
        struct request_document *chosen = choose(file, name, error);
        if (!chosen)
            return false;
        request_file_keep(file, chosen);
    }
    ARRAY_EACH (document, &file->documents) {
        if (!finish(invocation, file, document, true, error))
            return false;
    }
    return true;
}

bool requests_gather_one_at(struct invocation *invocation, struct config *site, struct error *error)
{
    struct request_file file;
    struct request *request = &invocation->request;
    struct request_document *document =
        begin(invocation, &file, error) ? choose(&file, request->name, error) : NULL;
    bool ok = document && finish(invocation, &file, document, false, error) &&
              (!site || request_file_resolve(&file, document, site, true, error));
    if (ok) {
        request_free(request);
        *request = document->request;
        request_init(&document->request);
        if (!request->command.count)
            ARRAY_PUSH(&request->command, text_copy("plan"));
    }
    request_file_free(&file);
    return ok && request_complete(request, error);
}

static void put_variable(struct msgpack_open map, struct map *seen, const char *variable)
{
    struct slice value = slice_of(variable);
    struct slice name = slice_cut(&value, '=');
    if (name.size && strchr(variable, '=') && !map_put(seen, name, seen)) {
        msgpack_put_string(msgpack_item(map), name);
        msgpack_put_string(map.out, value);
    }
}

bool requests_put_environment(struct msgpack_open params, const struct request_document *document,
                              char **inherited, struct error *error)
{
    struct msgpack_open map = msgpack_begin_map(msgpack_field(params, "env"));
    struct map seen = {0};
    for (size_t i = 0; document && i < document->env.count; i++)
        put_variable(map, &seen, document->env.items[i]);
    map_put(&seen, SLICE("TUTTI_TOKEN"), &seen);
    for (; inherited && *inherited; inherited++)
        put_variable(map, &seen, *inherited);
    map_free(&seen);
    return launch_check_environment(slice_skip(buffer_slice(map.out), map.start), error);
}

bool requests_put(struct msgpack_open params, struct request *request, struct error *error)
{
    if (!request->command.count)
        return error_invalid(error, "there is no command to run; put one after --, or in the "
                                    "file as run.command");
    request->umask = umask(0);
    umask((mode_t)request->umask);
    if (!request->workdir && !(request->workdir = getcwd(NULL, 0)))
        return error_system(error,
                            "the job would start in the current folder, which cannot be found");
    if (!request_complete(request, error))
        return false;
    request_encode(request, msgpack_field(params, "request"));
    return true;
}

bool requests_place_refusal(const struct invocation *invocation, const struct request_file *file,
                            struct error *error)
{
    struct slice key = {error->message, strcspn(error->message, ": ")};
    ARRAY_EACH (setting, &invocation->settings) {
        if (!setting->field && slice_is(key, setting->flag->key))
            return false;
    }
    return request_file_place(file, key, error);
}

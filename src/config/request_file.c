#include "config/request_file.h"

#include "base/text.h"
#include "config/request_keys.h"
#include "config/service_section.h"

/* A bare document may have the first three beside its sections. */
static const char *const other_keys[] = {"apiVersion", "kind",         "metadata", "run",
                                         "service",    SPEC_FLAG_KEYS, NULL};

enum {
    FIRST_SPEC_KEY = 3,
    FIRST_FLAG_KEY = 5,
};

static bool read_version(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return reader_choice(reader, node, (const char *[]){"v1"}, 1, &(size_t){0});
}

static bool read_kind(struct reader *reader, const struct yaml_node *node, void *unused)
{
    (void)unused;
    return reader_choice(reader, node, (const char *[]){"ResourceRequest"}, 1, &(size_t){0});
}

/* Like reader_fields(), but says where a stray part of the spec belongs. */
static bool read_keys(struct reader *reader, const struct yaml_node *node,
                      const struct field *fields, void *target)
{
    YAML_EACH (pair, node) {
        const struct field *field = fields;
        while (field->name && strcmp(field->name, pair->key->text) != 0)
            field++;
        if (field->name)
            continue;
        error_invalid(reader->error, "'%s' does not belong here",
                      TEXT_SHOWN(yaml_slice(pair->key)));
        if (spec_append_home(yaml_slice(pair->key), reader->error)) {
            error_append(reader->error, ", within the spec");
            return reader_blame(reader, pair->key);
        }
    }
    return reader_fields(reader, node, fields, target);
}

static bool read_metadata(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"name", request_keys_read},
        {"consumer", request_keys_read},
        {"namespace", request_keys_read},
        {"labels", request_keys_read},
        {NULL},
    };
    return read_keys(reader, node, fields, &((struct request_document *)target)->request);
}

static bool read_word(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct request_document *document = target;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    ARRAY_PUSH(&document->request.command, text_copy(text));
    return true;
}

static bool read_command(struct reader *reader, const struct yaml_node *node, void *target)
{
    if (node->kind == YAML_TEXT && strpbrk(node->text, " \t\n"))
        return reader_fail(reader, node,
                           "no shell splits this into words; write a list, such as [python, "
                           "train.py] or [sh, -c, \"make && make test\"]");
    return reader_items(reader, node, read_word, target);
}

static bool read_variable(struct reader *reader, const struct yaml_pair *pair, void *target)
{
    struct request_document *document = target;
    const char *value;
    if (!pair->key->count || strchr(pair->key->text, '='))
        return reader_fail(reader, pair->key, "write each variable as 'NAME: value'");
    if (!reader_text(reader, pair->value, &value))
        return false;
    ARRAY_PUSH(&document->env, text_format("%s=%s", pair->key->text, value));
    return true;
}

static bool read_env(struct reader *reader, const struct yaml_node *node, void *target)
{
    return reader_pairs(reader, node, read_variable, target);
}

static bool read_workdir(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct request_document *document = target;
    const char *text;
    if (!reader_text(reader, node, &text))
        return false;
    if (text[0] == '~' || !text[0])
        return reader_fail(reader, node, "write the folder in full, or from this file's folder");
    const char *slash = text[0] == '/' ? NULL : strrchr(reader->path, '/');
    char *path =
        text_format("%.*s%s", slash ? (int)(slash - reader->path) + 1 : 0, reader->path, text);
    bool ok =
        request_set(&document->request, request_field_of("workdir"), slice_of(path), reader->error);
    free(path);
    return ok || reader_blame(reader, node);
}

static bool read_run(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"command", read_command},
        {"env", read_env},
        {"workdir", read_workdir},
        {"image", request_keys_read, offsetof(struct request_document, request)},
        {"conda", request_keys_read, offsetof(struct request_document, request)},
        {NULL},
    };
    return read_keys(reader, node, fields, target);
}

static bool read_service(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct request_document *document = target;
    struct spec_workload *workload = &spec_edit(&document->request.spec)->workload;
    if (workload->type && workload->type != JOB_TYPE_SERVICE)
        return reader_fail(reader, node,
                           "the job's type is not service; change it, or remove this");
    workload->type = JOB_TYPE_SERVICE;
    struct service_terms terms = terms_default();
    bool ok = service_section_read(reader, node, &terms);
    terms_free(&terms);
    document->service = node;
    return ok;
}

static bool read_key(struct reader *reader, const struct yaml_node *map, const char *key,
                     reader_function *read, void *target)
{
    const struct yaml_pair *pair = yaml_find(map, key);
    reader->key = key;
    return !pair || pair->value->kind == YAML_EMPTY || read(reader, pair->value, target);
}

static bool read_spec(struct reader *reader, const struct yaml_node *node, void *target)
{
    struct request_document *document = target;
    document->spec = node;
    document->reading.other_keys = other_keys + (node == document->node ? 0 : FIRST_SPEC_KEY);
    if (!request_keys_read_spec(reader, node, &document->request, &document->reading))
        return false;
    for (const char *const *key = other_keys + FIRST_FLAG_KEY; *key; key++) {
        if (!read_key(reader, node, *key, request_keys_read, &document->request))
            return false;
    }
    return read_key(reader, node, "run", read_run, document) &&
           read_key(reader, node, "service", read_service, document);
}

static bool read_document(struct reader *reader, struct request_document *document)
{
    static const struct field fields[] = {
        {"apiVersion", read_version},
        {"kind", read_kind},
        {"metadata", read_metadata},
        {"spec", read_spec},
        {NULL},
    };
    const struct yaml_node *node = document->node;
    reader->key = NULL;
    if (yaml_find(node, "spec"))
        return read_keys(reader, node, fields, document);
    for (size_t i = 0; i < FIRST_SPEC_KEY; i++) {
        if (!read_key(reader, node, fields[i].name, fields[i].read, document))
            return false;
    }
    return read_spec(reader, node, document);
}

struct request_document *request_file_add(struct request_file *file)
{
    ARRAY_PUSH(&file->documents, (struct request_document){0});
    struct request_document *document = &file->documents.items[file->documents.count - 1];
    request_init(&document->request);
    return document;
}

bool request_file_read(struct request_file *file, const char *path, struct slice text,
                       struct error *error)
{
    *file = (struct request_file){path, yaml_tree_read(path, text, error)};
    if (!file->tree)
        return false;
    struct reader reader = {.path = path, .error = error};
    size_t count;
    const struct yaml_node *const *roots = yaml_tree_documents(file->tree, &count);
    if (count == 0)
        return error_invalid(error,
                             "%s:1:1: there is no request here; write one, such as "
                             "'hardware: {compute: {cpu: {cores: 2}}}'",
                             path);
    if (count > REQUEST_FILE_MAX_DOCUMENTS)
        return reader_fail(&reader, roots[REQUEST_FILE_MAX_DOCUMENTS],
                           "the limit is %d requests in a file; use an array for more",
                           REQUEST_FILE_MAX_DOCUMENTS);
    for (size_t i = 0; i < count; i++) {
        struct request_document *document = request_file_add(file);
        document->node = roots[i];
        if (!read_document(&reader, document))
            return false;
        /* Or else a stray '---' could part a job from its security section. */
        reader.key = NULL;
        if (count > 1 && !document->request.command.count)
            return reader_fail(&reader, roots[i],
                               "each of a file's requests needs its own run.command; add one, or "
                               "remove the '---' if this is part of another request");
    }
    return true;
}

void request_file_keep(struct request_file *file, struct request_document *document)
{
    ARRAY_EACH (other, &file->documents) {
        if (other == document)
            continue;
        request_free(&other->request);
        ARRAY_EACH (variable, &other->env)
            free(*variable);
        ARRAY_FREE(&other->env);
    }
    if (document)
        file->documents.items[0] = *document;
    file->documents.count = document != NULL;
}

void request_file_free(struct request_file *file)
{
    request_file_keep(file, NULL);
    ARRAY_FREE(&file->documents);
    yaml_tree_destroy(file->tree);
    file->tree = NULL;
}

#include "request/request.h"

#include <inttypes.h>
#include <signal.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "request/labels.h"
#include "request/signals.h"
#include "request/spec_tree.h"
#include "wire/msgpack.h"

enum {
    MAX_LABEL_BYTES = 255,
    MAX_TEXT_BYTES = 8192,
    MAX_PRIORITY = 1000000,
};

#define AT(member) offsetof(struct request, member)

const struct request_field request_fields[] = {
    {"name", REQUEST_LABEL, AT(name), "name", "NAME", "what to call the job (the command's name)"},
    {"consumer", REQUEST_LABEL, AT(consumer), "consumer", "PATH", "whose work it is (/default)"},
    {"labels", REQUEST_PAIRS, AT(labels), "label", "KEY=VALUE",
     "a tag that `tutti usage` can report by; may be repeated", .repeats = true},
    {"group", REQUEST_NAMES, AT(groups), "group", "NAME,...",
     "the groups that it may run in, best first (all)"},
    {"cpus", REQUEST_MILLI, AT(cpu_milli), "cpus", "N",
     "hardware threads; whole ones are bound (one, unbound)"},
    {"mem", REQUEST_SIZE, AT(mem_bytes), "mem", "SIZE", "memory to reserve, such as 16GiB"},
    {"gpus", REQUEST_MILLI, AT(gpu_milli), "gpus", "N", "whole GPUs, or a fraction of one"},
    {"gpu_mem", REQUEST_SIZE, AT(gpu_mem_bytes), "gpu-mem", "SIZE",
     "memory to reserve on one shared GPU"},
    {"members", REQUEST_INTEGER, AT(members), "members", "N",
     "copies that start and stop together, each with the above (1)", 1, REQUEST_MAX_MEMBERS},
    {"min_members", REQUEST_INTEGER, AT(min_members), "min-members", "N",
     "make the gang elastic: it may start with, and shrink to, this few", 1, REQUEST_MAX_MEMBERS},
    {"resreq", REQUEST_TEXT, AT(resreq), "resreq", "RESREQ", "which hosts will do, and the best",
     .letter = 'R'},
    {"priority", REQUEST_INTEGER, AT(priority), "priority", "N",
     "higher starts first: a number, low, normal or high (0)", -MAX_PRIORITY, MAX_PRIORITY},
    {"time", REQUEST_DURATION, AT(time_limit_ms), "time", "DURATION",
     "stop it after running this long"},
    {"wait_limit", REQUEST_DURATION, AT(wait_limit_ms), "wait-limit", "DURATION",
     "give up if it has not started by then; 0s is now or never"},
    {"idle_limit", REQUEST_DURATION, AT(idle_limit_ms), "idle-limit", "DURATION",
     "stop it once its GPUs have been idle this long"},
    {"after", REQUEST_NAMES, AT(after), "after", "ID,...",
     "start once these jobs are done; may be repeated", .repeats = true},
    {"array", REQUEST_TEXT, AT(array), "array", "SPEC", "run it once for each index, as in 0-99"},
    {"signal", REQUEST_SIGNAL, AT(stop_signal), "signal", "SIGNAL", "what asks it to stop (TERM)"},
    {"preemptible", REQUEST_BOOLEAN, AT(preemptible), "no-preempt", NULL, "never evict it"},
    {"requeue", REQUEST_BOOLEAN, AT(requeue), "no-requeue", NULL,
     "fail, rather than start again, if it is evicted or its host is lost"},
    {"overlap", REQUEST_BOOLEAN, AT(overlap), "no-overlap", NULL,
     "never run twice at once: stop if the broker is away for long enough to requeue it"},
    {"image", REQUEST_TEXT, AT(image), "image", "IMAGE",
     "run it in this container image, through Podman or Apptainer"},
    {"conda", REQUEST_TEXT, AT(conda), "conda", "ENV",
     "run it in this conda environment, by name or path"},
    {"namespace", REQUEST_LABEL, AT(namespace)},
    {"workdir", REQUEST_TEXT, AT(workdir)},
    {"umask", REQUEST_INTEGER, AT(umask), .least = 0, .most = 0777},
    {"stdin", REQUEST_BOOLEAN, AT(has_input)},
    {"terminal_rows", REQUEST_INTEGER, AT(terminal_rows), .least = 1, .most = UINT16_MAX},
    {"terminal_columns", REQUEST_INTEGER, AT(terminal_columns), .least = 1, .most = UINT16_MAX},
    {0},
};

const struct request_field *request_field_of(const char *key)
{
    for (const struct request_field *field = request_fields; field->key; field++) {
        if (strcmp(field->key, key) == 0)
            return field;
    }
    return NULL;
}

void request_init(struct request *request)
{
    *request = (struct request){
        .cpu_milli = REQUEST_UNSET,
        .mem_bytes = REQUEST_UNSET,
        .gpu_milli = REQUEST_UNSET,
        .gpu_mem_bytes = REQUEST_UNSET,
        .members = 1,
        .min_members = REQUEST_UNSET,
        .priority = REQUEST_NO_PRIORITY,
        .idle_limit_ms = REQUEST_UNSET,
        .time_limit_ms = REQUEST_UNSET,
        .wait_limit_ms = REQUEST_UNSET,
        .stop_signal = SIGTERM,
        .umask = REQUEST_UNSET,
        .terminal_rows = REQUEST_UNSET,
        .terminal_columns = REQUEST_UNSET,
        .preemptible = true,
        .requeue = true,
        .overlap = true,
    };
}

void request_free(struct request *request)
{
    free(request->name);
    free(request->consumer);
    free(request->namespace);
    free(request->after);
    free(request->array);
    free(request->groups);
    free(request->labels);
    free(request->resreq);
    free(request->workdir);
    free(request->image);
    free(request->conda);
    spec_release(request->spec);
    ARRAY_EACH (word, &request->command)
        free(*word);
    ARRAY_FREE(&request->command);
    request_init(request);
}

static bool is_label(struct slice text)
{
    if (text.size == 0 || text.size > MAX_LABEL_BYTES)
        return false;
    struct buffer printable = {0};
    text_append_printable(&printable, text);
    bool same = printable.size == text.size;
    buffer_free(&printable);
    return same;
}

bool request_check_label(struct slice text, struct error *error)
{
    return is_label(text) ||
           error_invalid(error, "write one line of printable text, 1 to %d bytes long",
                         MAX_LABEL_BYTES);
}

static bool set_text(char **target, enum request_type type, struct slice text, struct error *error)
{
    if (type == REQUEST_LABEL && !request_check_label(text, error))
        return false;
    if (text.size > MAX_TEXT_BYTES)
        return error_invalid(error, "it is longer than the limit of 8 KiB (%d bytes)",
                             MAX_TEXT_BYTES);
    if (slice_holds(text, '\0'))
        return error_invalid(error, "it may not hold a NUL byte");
    free(*target);
    *target = slice_copy(text);
    return true;
}

static bool set_names(char **target, bool adds, struct slice text, struct error *error)
{
    struct buffer names = {0};
    if (adds)
        buffer_append_slice(&names, slice_of(*target));
    bool ok = !slice_ends_with(slice_trim(text), ",");
    do {
        struct slice name = slice_trim(slice_cut(&text, ','));
        ok = ok && is_label(name);
        buffer_printf(&names, "%s%.*s", names.size ? "," : "", SLICE_ARGS(name));
    } while (text.size);
    ok = ok ? set_text(target, REQUEST_TEXT, buffer_slice(&names), error)
            : error_invalid(error, "write one or more names, with commas between");
    buffer_free(&names);
    return ok;
}

static bool set_integer(int64_t *target, const struct request_field *field, struct slice text,
                        struct error *error)
{
    static const char *const priorities[] = {"low", "normal", "high"};
    for (int64_t i = 0; field->offset == AT(priority) && i < 3; i++) {
        if (slice_is_any_case(slice_trim(text), priorities[i])) {
            *target = 10 * (i - 1);
            return true;
        }
    }
    return units_parse_integer(text, field->least, field->most, target, error);
}

bool request_set(struct request *request, const struct request_field *field, struct slice text,
                 struct error *error)
{
    void *target = (char *)request + field->offset;
    switch (field->type) {
    case REQUEST_LABEL:
    case REQUEST_TEXT:
        return set_text(target, field->type, text, error);
    case REQUEST_PAIRS:
        return labels_add(target, text, error);
    case REQUEST_NAMES:
        return set_names(target, field->repeats, text, error);
    case REQUEST_MILLI:
        return units_parse_milli(text, target, error);
    case REQUEST_SIZE:
        return units_parse_size(text, target, error);
    case REQUEST_INTEGER:
        return set_integer(target, field, text, error);
    case REQUEST_DURATION:
        return units_parse_duration(text, target, error);
    case REQUEST_SIGNAL:
        return signals_parse(text, target, error);
    case REQUEST_BOOLEAN:
        *(bool *)target = slice_is_any_case(text, "true");
        return *(bool *)target || slice_is_any_case(text, "false") ||
               error_invalid(error, "write true or false");
    }
    return false;
}

static char *name_after(const char *program)
{
    const char *slash = strrchr(program, '/');
    const char *name = slash ? slash + 1 : program;
    return text_copy(is_label(slice_of(name)) ? name : "job");
}

static bool complete_command(struct request *request, struct error *error)
{
    if (request->command.count == 0)
        return error_invalid(error, "there is no command to run");
    size_t bytes = 0;
    ARRAY_EACH (word, &request->command)
        bytes += strlen(*word) + sizeof(*word);
    if (bytes > REQUEST_MAX_COMMAND_BYTES)
        return error_invalid(error, "the command is longer than the limit of 2 MiB");
    if (request->workdir && request->workdir[0] != '/')
        return error_invalid(error, "workdir must be an absolute path");
    if (!request->name)
        request->name = name_after(request->command.items[0]);
    return true;
}

static bool check_terms(struct request *request, struct error *error)
{
    return request_check(request, &(const char *){NULL}, error) &&
           request_check_is_job(request, error);
}

bool request_complete(struct request *request, struct error *error)
{
    return complete_command(request, error) && check_terms(request, error);
}

static void encode_number(struct msgpack_open map, const struct request_field *field,
                          int64_t number)
{
    if (number == (field->least >= 0 ? REQUEST_UNSET : REQUEST_NO_PRIORITY))
        return;
    struct buffer text = {0};
    if (field->type == REQUEST_MILLI)
        units_format_milli(&text, number);
    else if (field->type == REQUEST_SIGNAL)
        buffer_append_text(&text, signals_name(number));
    else if (field->type != REQUEST_INTEGER)
        buffer_printf(&text, "%" PRId64 "%s", number, field->type == REQUEST_SIZE ? "B" : "ms");
    if (text.size)
        msgpack_put_string(msgpack_field(map, field->key), buffer_slice(&text));
    else
        msgpack_put_int(msgpack_field(map, field->key), number);
    buffer_free(&text);
}

static bool is_textual(const struct request_field *field)
{
    return field->type <= REQUEST_NAMES;
}

void request_copy_terms(struct request *copy, const struct request *original)
{
    *copy = *original;
    spec_share(copy->spec);
    memset(&copy->command, 0, sizeof(copy->command));
    for (const struct request_field *field = request_fields; field->key; field++) {
        char **text = (char **)((char *)copy + field->offset);
        if (is_textual(field))
            *text = text_copy(*text);
    }
}

void request_encode(const struct request *request, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    for (const struct request_field *field = request_fields; field->key; field++) {
        const void *source = (const char *)request + field->offset;
        if (field->type == REQUEST_BOOLEAN && !field->flag && !*(const bool *)source)
            continue;
        if (field->type == REQUEST_BOOLEAN)
            msgpack_put_bool(msgpack_field(map, field->key), *(const bool *)source);
        else if (!is_textual(field))
            encode_number(map, field, *(const int64_t *)source);
        else if (field->type == REQUEST_PAIRS && *(char *const *)source)
            labels_encode(*(char *const *)source, msgpack_field(map, field->key));
        else if (*(char *const *)source)
            msgpack_put_text(msgpack_field(map, field->key), *(char *const *)source);
    }
    if (request->spec)
        spec_encode(request->spec, msgpack_field(map, "spec"));
    struct msgpack_open command = msgpack_begin_array(msgpack_field(map, "command"));
    ARRAY_EACH (word, &request->command)
        msgpack_put_text(msgpack_item(command), *word);
}

static bool decode_command(struct request *request, struct slice array, struct error *error)
{
    bool ok = msgpack_is(array, MSGPACK_ARRAY);
    for (struct slice rest = msgpack_items(array), word; ok && msgpack_take(&rest, &word);) {
        ok = msgpack_is(word, MSGPACK_STRING) && !slice_holds(msgpack_bytes(word), '\0');
        if (ok)
            ARRAY_PUSH(&request->command, msgpack_copy_text(word));
    }
    return ok || error_invalid(error, "command: write a list of strings, such as "
                                      "[\"sh\", \"-c\", \"make test\"]");
}

/* What is not a string is left empty, for request_set() to refuse. */
static void join_names(struct buffer *text, struct slice array)
{
    const char *separator = "";
    for (struct slice rest = msgpack_items(array), name; msgpack_take(&rest, &name);
         separator = ",") {
        buffer_append_text(text, separator);
        buffer_append_slice(text, msgpack_bytes(name));
    }
}

static bool decode_field(struct request *request, const struct request_field *field,
                         struct slice value, struct error *error)
{
    if (field->type == REQUEST_PAIRS && !msgpack_is(value, MSGPACK_NIL))
        return labels_decode((char **)((char *)request + field->offset), value, error) ||
               error_prefix(error, "%s", field->key);
    struct buffer text = {0};
    if (msgpack_is(value, MSGPACK_STRING))
        buffer_append_slice(&text, msgpack_bytes(value));
    else if (msgpack_is(value, MSGPACK_BOOL))
        buffer_append_text(&text, msgpack_bool(value, false) ? "true" : "false");
    else if (msgpack_is(value, MSGPACK_INT) || msgpack_is(value, MSGPACK_DOUBLE))
        buffer_printf(&text, "%.15g", msgpack_number(value, 0));
    else if (msgpack_is(value, MSGPACK_ARRAY) && field->type == REQUEST_NAMES)
        join_names(&text, value);
    else if (msgpack_is(value, MSGPACK_NIL))
        return true;
    else
        return error_invalid(error, "%s: write a single value", field->key);
    bool ok = request_set(request, field, buffer_slice(&text), error) ||
              error_prefix(error, "%s", field->key);
    buffer_free(&text);
    return ok;
}

static bool decode_pair(struct request *request, struct slice key, struct slice value,
                        struct error *error)
{
    if (slice_is(key, "command"))
        return decode_command(request, value, error);
    if (slice_is(key, "spec"))
        return true;
    for (const struct request_field *field = request_fields; field->key; field++) {
        if (slice_is(key, field->key))
            return decode_field(request, field, value, error);
    }
    struct suggestion suggestion = {key};
    suggest_offer(&suggestion, "command");
    suggest_offer(&suggestion, "spec");
    for (const struct request_field *field = request_fields; field->key; field++)
        suggest_offer(&suggestion, field->key);
    error_invalid(error, "unknown key '%s' in the request", TEXT_SHOWN(key));
    suggest_append(&suggestion, error);
    return false;
}

bool request_restore(struct request *request, struct slice map, struct error *error)
{
    if (!msgpack_is(map, MSGPACK_MAP))
        return error_invalid(error, "request: write an object, such as {\"command\": [\"true\"]}");
    struct slice rest = msgpack_items(map);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        if (!decode_pair(request, msgpack_bytes(key), value, error))
            return false;
    }
    return spec_decode(request, map, error) && complete_command(request, error);
}

bool request_decode(struct request *request, struct slice map, struct error *error)
{
    return request_restore(request, map, error) && check_terms(request, error);
}

static void format_value(const struct request_field *field, const void *value, struct buffer *out)
{
    const int64_t *number = value;
    if (is_textual(field))
        buffer_printf(out, "\"%s\"", *(char *const *)value);
    else if (field->type == REQUEST_MILLI)
        units_format_milli(out, *number);
    else if (field->type == REQUEST_SIZE)
        units_format_size(out, *number);
    else if (field->type == REQUEST_DURATION)
        units_format_duration(out, *number);
    else if (field->type == REQUEST_SIGNAL)
        buffer_append_text(out, signals_name(*number));
    else
        buffer_printf(out, "%" PRId64, *number);
}

static void format_setting(const struct spec_field *field, const char *value, void *target)
{
    struct buffer *out = target;
    const char *quote = value[strcspn(value, " <>$;")] ? "'" : "";
    if (field->type != SPEC_FLAG)
        buffer_printf(out, " --set %s%s=%s%s", quote, spec_field_tail(field), value, quote);
}

void request_format_flags(const struct request *request, struct buffer *out)
{
    struct request defaults;
    request_init(&defaults);
    defaults.priority = request->priority ? defaults.priority : 0;
    const char *separator = "";
    for (const struct request_field *field = request_fields; field->key; field++) {
        const char *value = (const char *)request + field->offset;
        size_t size = field->type == REQUEST_BOOLEAN ? sizeof(bool)
                      : is_textual(field)            ? sizeof(char *)
                                                     : sizeof(int64_t);
        if (!field->flag || field->type == REQUEST_LABEL || field->type == REQUEST_PAIRS ||
            memcmp(value, (const char *)&defaults + field->offset, size) == 0)
            continue;
        buffer_printf(out, "%s--%s%s", separator, field->flag, field->placeholder ? " " : "");
        if (field->placeholder)
            format_value(field, value, out);
        separator = " ";
    }
    struct buffer settings = {0};
    spec_each_stated(request, format_setting, &settings);
    buffer_append_slice(out, slice_skip(buffer_slice(&settings), settings.size && !separator[0]));
    buffer_free(&settings);
}

/* A spec's life and its stored form, and one field at a time: set, cleared and shown. */
#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "request/spec_value.h"
#include "wire/msgpack.h"

static size_t member_size(const struct spec_field *field)
{
    switch (field->type) {
    case SPEC_FLAG:
        return 0;
    case SPEC_CHOICE:
        return sizeof(unsigned);
    case SPEC_SWITCH:
        return sizeof(bool);
    case SPEC_WORD:
        return sizeof(char *);
    case SPEC_ANY_OF:
    case SPEC_ALL_OF:
    case SPEC_CONSTRAINTS:
        return sizeof(word_array);
    case SPEC_AT_LEAST:
    case SPEC_AT_MOST:
        return sizeof(struct bound);
    default:
        return sizeof(int64_t);
    }
}

static void clear_member(struct spec *spec, const struct spec_field *field)
{
    void *member = spec_member(spec, field);
    if (field->type == SPEC_WORD) {
        free(*(char **)member);
    } else if (spec_is_list(field)) {
        spec_words_free(member);
    } else if (field->type == SPEC_CONSTRAINTS) {
        ARRAY_EACH (constraint, &spec->policy.constraints)
            spec_constraint_free(constraint);
        ARRAY_FREE(&spec->policy.constraints);
    }
    memset(member, 0, member_size(field));
}

struct spec *spec_share(struct spec *spec)
{
    if (spec)
        spec->sharers++;
    return spec;
}

void spec_release(struct spec *spec)
{
    if (!spec || spec->sharers-- > 0)
        return;
    for (const struct spec_field *field = spec_fields; field->path; field++)
        clear_member(spec, field);
    free(spec);
}

static word_array copy_words(const word_array *words)
{
    word_array copy = {0};
    ARRAY_EACH (word, words)
        ARRAY_PUSH(&copy, text_copy(*word));
    return copy;
}

struct spec *spec_edit(struct spec **spec)
{
    struct spec *original = *spec;
    if (original && !original->sharers)
        return original;
    struct spec *copy = *spec = MEMORY_NEW(struct spec);
    if (!original)
        return copy;
    original->sharers--;
    *copy = *original;
    copy->sharers = 0;
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        void *member = spec_member(copy, field);
        if (field->type == SPEC_WORD)
            *(char **)member = text_copy(*(char **)member);
        else if (spec_is_list(field))
            *(word_array *)member = copy_words(member);
    }
    memset(&copy->policy.constraints, 0, sizeof(copy->policy.constraints));
    ARRAY_EACH (each, &original->policy.constraints)
        ARRAY_PUSH(&copy->policy.constraints,
                   (struct constraint){text_copy(each->attribute), each->operator,
                                       copy_words(&each->values)});
    return copy;
}

static bool set_flag(struct request *request, const struct request_field *flag, struct slice text,
                     struct error *error)
{
    if (flag->type == REQUEST_BOOLEAN) {
        const struct spec_word *word = spec_word_find(spec_switch_words, text, NULL);
        if (word)
            text = slice_of(word->value ? "true" : "false");
    } else if ((flag->type == REQUEST_MILLI || flag->type == REQUEST_SIZE) &&
               !spec_strip_at_least(&text, error)) {
        return false;
    }
    return request_set(request, flag, text, error);
}

/* Into a member that is clear. */
static bool parse_member(struct spec *spec, const struct spec_field *field, struct slice text,
                         struct error *error)
{
    void *member = spec_member(spec, field);
    if (field->type == SPEC_CONSTRAINTS)
        return spec_constraints_parse(&spec->policy, text, error);
    if (spec_is_list(field))
        return spec_words_add(member, field, text, error);
    if (field->type == SPEC_WORD)
        return (*(char **)member = spec_word_parse(field, text, error)) != NULL;
    if (!field->words)
        return spec_amount_parse(field, text, member, error);
    const struct spec_word *word = spec_word_find(field->words, text, error);
    if (word && field->type == SPEC_SWITCH)
        *(bool *)member = word->value;
    else if (word)
        *(unsigned *)member = (unsigned)word->value;
    return word != NULL;
}

static bool words_cover(const word_array *all, const word_array *some)
{
    ARRAY_EACH (word, some) {
        if (!spec_words_hold(all, *word))
            return false;
    }
    return true;
}

static bool asks_as_much(const struct spec_field *field, const void *now, const void *before)
{
    if (field->type == SPEC_CHOICE)
        return *(const unsigned *)now >= *(const unsigned *)before;
    if (field->type == SPEC_SWITCH)
        return *(const bool *)now;
    return field->type == SPEC_ALL_OF ? words_cover(now, before) : words_cover(before, now);
}

static bool refuse_weaker(const struct request *request, const struct spec_field *field,
                          struct error *error)
{
    struct buffer stated = {0};
    spec_format(request, field, &stated);
    error_invalid(error,
                  "this asks less than the file's '%s', and a security field is never "
                  "relaxed; change the file if that is meant",
                  TEXT_SHOWN(buffer_slice(&stated)));
    buffer_free(&stated);
    return false;
}

static bool set(struct request *request, const struct spec_field *field, struct slice text,
                bool may_weaken, struct error *error)
{
    text = spec_unquote(text);
    if (!text.size)
        return error_invalid(error,
                             "the value is missing; write it like \"%s\", and quote one "
                             "that starts with '>'",
                             field->example);
    if (field->type == SPEC_FLAG)
        return set_flag(request, request_field_of(field->key), text, error);
    struct spec scratch = {0};
    void *value = spec_member(&scratch, field);
    if (!parse_member(&scratch, field, text, error) ||
        !(may_weaken || !spec_is_stated(request, field) ||
          asks_as_much(field, value, spec_member(request->spec, field)) ||
          refuse_weaker(request, field, error))) {
        clear_member(&scratch, field);
        return false;
    }
    struct spec *spec = spec_edit(&request->spec);
    clear_member(spec, field);
    memcpy(spec_member(spec, field), value, member_size(field));
    return true;
}

bool spec_set(struct request *request, const struct spec_field *field, struct slice text,
              struct error *error)
{
    return set(request, field, text, true, error);
}

bool spec_override(struct request *request, const struct spec_field *field, struct slice text,
                   struct error *error)
{
    return set(request, field, text, !spec_field_is_security(field), error);
}

static size_t flag_size(const struct request_field *flag)
{
    return flag->type == REQUEST_BOOLEAN ? sizeof(bool) : sizeof(int64_t);
}

void spec_clear(struct request *request, const struct spec_field *field)
{
    if (field->type == SPEC_FLAG) {
        const struct request_field *flag = request_field_of(field->key);
        struct request plain;
        request_init(&plain);
        memcpy((char *)request + flag->offset, (char *)&plain + flag->offset, flag_size(flag));
    } else if (request->spec) {
        clear_member(spec_edit(&request->spec), field);
    }
}

static bool member_is_stated(const struct spec *spec, const struct spec_field *field)
{
    static const struct spec nothing;
    const void *member = spec_member(spec, field);
    if (field->type == SPEC_AT_LEAST || field->type == SPEC_AT_MOST)
        return ((const struct bound *)member)->comparison != COMPARE_NONE;
    return memcmp(member, &nothing, member_size(field)) != 0;
}

bool spec_is_stated(const struct request *request, const struct spec_field *field)
{
    if (field->type != SPEC_FLAG)
        return member_is_stated(request_spec(request), field);
    const struct request_field *flag = request_field_of(field->key);
    struct request plain;
    request_init(&plain);
    return memcmp((const char *)request + flag->offset, (char *)&plain + flag->offset,
                  flag_size(flag)) != 0;
}

static void format_member(const struct spec *spec, const struct spec_field *field,
                          struct buffer *out)
{
    const void *member = spec_member(spec, field);
    if (field->type == SPEC_CONSTRAINTS)
        spec_constraints_format(&spec->policy, out);
    else if (spec_is_list(field))
        spec_words_format(member, out);
    else if (field->type == SPEC_WORD)
        buffer_append_text(out, *(char *const *)member);
    else if (field->type == SPEC_SWITCH)
        buffer_append_text(out, spec_word_name(field->words, *(const bool *)member));
    else if (field->type == SPEC_CHOICE)
        buffer_append_text(out, spec_word_name(field->words, (int)*(const unsigned *)member));
    else
        spec_amount_format(field, member, out);
}

void spec_format(const struct request *request, const struct spec_field *field, struct buffer *out)
{
    if (field->type != SPEC_FLAG) {
        format_member(request_spec(request), field, out);
        return;
    }
    const struct request_field *flag = request_field_of(field->key);
    const void *member = (const char *)request + flag->offset;
    if (flag->type == REQUEST_BOOLEAN)
        buffer_append_text(out, *(const bool *)member ? "true" : "false");
    else if (flag->type == REQUEST_MILLI)
        units_format_milli(out, *(const int64_t *)member);
    else if (flag->type == REQUEST_SIZE)
        spec_format_size(*(const int64_t *)member, out);
    else if (flag->type == REQUEST_DURATION)
        spec_format_duration(*(const int64_t *)member, out);
    else
        buffer_printf(out, "%" PRId64, *(const int64_t *)member);
}

void spec_each_stated(const struct request *request,
                      void (*visit)(const struct spec_field *field, const char *value,
                                    void *context),
                      void *context)
{
    struct buffer text = {0};
    for (const struct spec_field *field = spec_fields; field->path; field++) {
        if (!spec_is_stated(request, field))
            continue;
        text.size = 0;
        spec_format(request, field, &text);
        visit(field, buffer_text(&text), context);
    }
    buffer_free(&text);
}

static void encode_words(const word_array *words, struct buffer *out)
{
    struct msgpack_open list = msgpack_begin_array(out);
    ARRAY_EACH (word, words)
        msgpack_put_text(msgpack_item(list), *word);
}

static void encode_member(const struct spec *spec, const struct spec_field *field,
                          struct buffer *out)
{
    if (spec_is_list(field)) {
        encode_words(spec_member(spec, field), out);
    } else if (field->type == SPEC_CONSTRAINTS) {
        struct msgpack_open list = msgpack_begin_array(out);
        ARRAY_EACH (constraint, &spec->policy.constraints) {
            struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
            msgpack_put_text(msgpack_field(map, "attribute"), constraint->attribute);
            msgpack_put_text(msgpack_field(map, "operator"),
                             spec_word_name(spec_operator_words, (int)constraint->operator));
            if (constraint->values.count)
                encode_words(&constraint->values, msgpack_field(map, "values"));
        }
    } else {
        struct buffer text = {0};
        format_member(spec, field, &text);
        msgpack_put_string(out, buffer_slice(&text));
        buffer_free(&text);
    }
}

void spec_encode(const struct spec *spec, struct buffer *out)
{
    struct msgpack_open maps[SPEC_MAX_DEPTH] = {msgpack_begin_map(out)};
    const char *last = "";
    for (const struct spec_field *field = spec_fields; spec && field->path; field++) {
        if (!member_is_stated(spec, field))
            continue;
        struct slice rest = slice_of(field->path);
        for (size_t depth = 0; rest.size; depth++) {
            struct slice key = slice_cut(&rest, '.');
            if (rest.size && strncmp(last, field->path, (size_t)(rest.data - field->path)) == 0)
                continue;
            msgpack_put_string(msgpack_item(maps[depth]), key);
            if (rest.size)
                maps[depth + 1] = msgpack_begin_map(out);
        }
        encode_member(spec, field, out);
        last = field->path;
    }
}

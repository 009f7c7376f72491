/* Words, lists of them, and constraints. Lists are kept sorted, so that equal sets are equal. */
#include <ctype.h>
#include <fnmatch.h>

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "ontology/builtin.h"
#include "request/spec_value.h"

const struct spec_field spec_attribute_field = {
    "attribute", SPEC_WORD, .names_values = true,
    .words = (const struct spec_word[]){{"hname", 0, "host hostname node"}, {NULL}}};
const struct spec_field spec_values_field = {"values", SPEC_ANY_OF};

static struct slice skip_marks(struct slice text)
{
    while (text.size && slice_holds(SLICE(" \t_-."), text.data[0]))
        text = slice_skip(text, 1);
    return text;
}

bool spec_spelt_alike(struct slice a, struct slice b)
{
    while (a.size && b.size &&
           tolower((unsigned char)a.data[0]) == tolower((unsigned char)b.data[0])) {
        a = slice_skip(a, 1);
        b = slice_skip(b, 1);
        a = skip_marks(a).size ? skip_marks(a) : a;
        b = skip_marks(b).size ? skip_marks(b) : b;
    }
    return !a.size && !b.size;
}

static bool is_spelling(const struct spec_word *word, struct slice text)
{
    for (struct slice rest = slice_of(word->synonyms); rest.size;) {
        if (spec_spelt_alike(text, slice_cut(&rest, ' ')))
            return true;
    }
    return spec_spelt_alike(text, slice_of(word->name));
}

const struct spec_word *spec_word_find(const struct spec_word *words, struct slice text,
                                       struct error *error)
{
    struct suggestion suggestion = {slice_trim(text)};
    for (const struct spec_word *word = words; word->name; word++) {
        if (is_spelling(word, suggestion.word))
            return word;
    }
    if (!error)
        return NULL;
    error_invalid(error, "'%s' is not one of", TEXT_SHOWN(suggestion.word));
    for (const struct spec_word *word = words; word->name; word++) {
        error_append(error, word == words ? " %s" : ", %s", word->name);
        suggest_offer(&suggestion, word->name);
    }
    suggest_append(&suggestion, error);
    return NULL;
}

const char *spec_word_name(const struct spec_word *words, int value)
{
    while (words->name && words->value != value)
        words++;
    return words->name;
}

static const char *builtin_name(struct slice text)
{
    const struct resource *const tables[] = {builtin_host_resources, builtin_device_resources};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct resource *resource = tables[i]; resource->name; resource++) {
            if (spec_spelt_alike(text, slice_of(resource->name)))
                return resource->name;
        }
    }
    return NULL;
}

static char *parse_patterned(const struct spec_field *field, struct slice text, struct error *error)
{
    char *word = slice_copy(text);
    for (char *at = word; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (fnmatch(field->pattern, word, 0) == 0)
        return word;
    free(word);
    error_invalid(error, "'%s' is not %.*s; write it like %s", TEXT_SHOWN(text),
                  (int)strcspn(field->help, ";"), field->help, field->example);
    return NULL;
}

/* `pairs` has each opening character before its closing one. */
static bool is_enclosed(struct slice text, const char *pairs)
{
    bool is = false;
    for (; text.size >= 2 && *pairs; pairs += 2)
        is |= text.data[0] == pairs[0] && text.data[text.size - 1] == pairs[1] &&
              !memchr(text.data + 1, pairs[1], text.size - 2);
    return is;
}

static struct slice strip(struct slice text, const char *pairs)
{
    for (text = slice_trim(text); is_enclosed(text, pairs);)
        text = slice_trim((struct slice){text.data + 1, text.size - 2});
    return text;
}

struct slice spec_unquote(struct slice text)
{
    return strip(text, "''\"\"");
}

static bool is_quote(char character)
{
    return character == '\'' || character == '"';
}

char *spec_word_parse(const struct spec_field *field, struct slice text, struct error *error)
{
    text = spec_unquote(text);
    if (!request_check_label(text, error))
        return NULL;
    if (text.size && (is_quote(text.data[0]) || is_quote(text.data[text.size - 1]))) {
        error_invalid(error, "%s has a quote that is not matched; quote each value by itself",
                      TEXT_SHOWN(text));
        return NULL;
    }
    if (field->is_single && slice_holds(text, ',')) {
        error_invalid(error, "this takes one name, not a list; write it like %s", field->example);
        return NULL;
    }
    if (field->pattern)
        return parse_patterned(field, text, error);
    const struct spec_word *word = field->words ? spec_word_find(field->words, text, error) : NULL;
    if (word)
        return text_copy(word->name);
    if (field->names_values && builtin_name(text))
        return text_copy(builtin_name(text));
    return field->words && !field->names_values ? NULL : slice_copy(text);
}

bool spec_words_hold(const word_array *words, const char *word)
{
    ARRAY_EACH (held, words) {
        if (strcmp(*held, word) == 0)
            return true;
    }
    return false;
}

bool spec_check_length(size_t count, struct error *error)
{
    return count <= SPEC_MAX_ITEMS ||
           error_invalid(error, "a list may hold at most %d items", SPEC_MAX_ITEMS);
}

bool spec_words_insert(word_array *words, char *word, struct error *error)
{
    bool is_held = spec_words_hold(words, word);
    if (is_held || !spec_check_length(words->count + 1, error)) {
        free(word);
        return is_held;
    }
    ARRAY_PUSH(words, word);
    for (size_t i = words->count - 1; i && strcmp(words->items[i - 1], word) > 0; i--) {
        words->items[i] = words->items[i - 1];
        words->items[i - 1] = word;
    }
    return true;
}

bool spec_words_add(word_array *words, const struct spec_field *field, struct slice text,
                    struct error *error)
{
    text = strip(text, "[]()");
    size_t count = 0;
    do {
        char *word = spec_check_length(++count, error)
                         ? spec_word_parse(field, slice_cut(&text, ','), error)
                         : NULL;
        if (!word || !spec_words_insert(words, word, error))
            return false;
    } while (text.size);
    return true;
}

void spec_words_format(const word_array *words, struct buffer *out)
{
    ARRAY_EACH (word, words)
        buffer_printf(out, "%s%s", word == words->items ? "" : ",", *word);
}

void spec_words_free(word_array *words)
{
    ARRAY_EACH (word, words)
        free(*word);
    ARRAY_FREE(words);
}

void spec_constraint_free(struct constraint *constraint)
{
    free(constraint->attribute);
    spec_words_free(&constraint->values);
}

static int compare_constraints(const void *first, const void *second)
{
    const struct constraint *a = first;
    const struct constraint *b = second;
    int order = strcmp(a->attribute, b->attribute);
    enum constraint_operator kind_of_a = a->operator;
    enum constraint_operator kind_of_b = b->operator;
    if (!order)
        order = (int)kind_of_a - (int)kind_of_b;
    for (size_t i = 0; !order && i < a->values.count && i < b->values.count; i++)
        order = strcmp(a->values.items[i], b->values.items[i]);
    return order ? order : (int)a->values.count - (int)b->values.count;
}

static bool check_constraint(const struct constraint *constraint, struct error *error)
{
    enum constraint_operator kind = constraint->operator;
    const char *name = spec_word_name(spec_operator_words, (int)kind);
    if (kind == CONSTRAINT_IN || kind == CONSTRAINT_NOT_IN)
        return constraint->values.count ||
               error_invalid(error, "'%s' needs values; add them", name);
    return !constraint->values.count ||
           error_invalid(error, "'%s' compares the members' hosts, so remove the values", name);
}

bool spec_constraint_insert(struct spec_policy *policy, struct constraint constraint,
                            struct error *error)
{
    bool is_held = false;
    ARRAY_EACH (held, &policy->constraints)
        is_held |= compare_constraints(held, &constraint) == 0;
    bool ok = check_constraint(&constraint, error) &&
              (is_held || policy->constraints.count < SPEC_MAX_CONSTRAINTS ||
               error_invalid(error, "the limit is %d constraints", SPEC_MAX_CONSTRAINTS));
    if (is_held || !ok) {
        spec_constraint_free(&constraint);
        return ok;
    }
    ARRAY_PUSH(&policy->constraints, constraint);
    qsort(policy->constraints.items, policy->constraints.count, sizeof(constraint),
          compare_constraints);
    return true;
}

/* A run of signs, as in "!=", is a word too. */
static struct slice take_word(struct slice *text)
{
    *text = slice_trim(*text);
    struct slice word = {text->data, 0};
    bool is_sign = text->size && slice_holds(SLICE("=!"), text->data[0]);
    while (word.size < text->size && slice_holds(SLICE("=!"), text->data[word.size]) == is_sign &&
           !slice_holds(SLICE(" \t(["), text->data[word.size]))
        word.size++;
    *text = slice_skip(*text, word.size);
    return word;
}

static bool has_space(struct slice text)
{
    return slice_holds(text, ' ') || slice_holds(text, '\t');
}

/* Such as "80 GiB". */
static bool is_amount(struct slice text)
{
    double number;
    return units_parse_number(slice_cut(&text, ' '), &number) && units_is_known(slice_trim(text));
}

/* Two values that were read as one would match no host, so `not_in` would rule out nothing. */
static bool check_spaces(struct slice values, struct error *error)
{
    for (struct slice rest = strip(values, "[]()"); rest.size;) {
        struct slice value = slice_trim(slice_cut(&rest, ','));
        if (has_space(value) && spec_unquote(value).size == value.size && !is_amount(value))
            return error_invalid(error,
                                 "'%s' has a space; put ',' between values and ';' between "
                                 "constraints, or quote it",
                                 TEXT_SHOWN(value));
    }
    return true;
}

static bool parse_constraint(struct spec_policy *policy, struct slice text, struct error *error)
{
    struct slice attribute = take_word(&text);
    struct slice name = take_word(&text);
    if (!name.size)
        return error_invalid(error, "write it like 'rack unique' or 'zone in z1,z2'");
    if (slice_is_any_case(name, "not")) {
        struct slice rest = take_word(&text);
        name.size = (size_t)(rest.data + rest.size - name.data);
    }
    const struct spec_word *word = spec_word_find(spec_operator_words, name, error);
    if (!word || !check_spaces(text, error))
        return false;
    struct constraint constraint = {spec_word_parse(&spec_attribute_field, attribute, error),
                                    (enum constraint_operator)word->value};
    if (constraint.attribute &&
        (!slice_trim(text).size ||
         spec_words_add(&constraint.values, &spec_values_field, text, error)))
        return spec_constraint_insert(policy, constraint, error);
    spec_constraint_free(&constraint);
    return false;
}

bool spec_constraints_parse(struct spec_policy *policy, struct slice text, struct error *error)
{
    text = slice_trim(text);
    size_t count = 0;
    do {
        if (!spec_check_length(++count, error) ||
            !parse_constraint(policy, slice_cut(&text, ';'), error))
            return false;
    } while (text.size);
    return true;
}

void spec_constraints_format(const struct spec_policy *policy, struct buffer *out)
{
    ARRAY_EACH (constraint, &policy->constraints) {
        buffer_printf(out, "%s%s %s%s", constraint == policy->constraints.items ? "" : "; ",
                      constraint->attribute,
                      spec_word_name(spec_operator_words, (int)constraint->operator),
                      constraint->values.count ? " " : "");
        ARRAY_EACH (value, &constraint->values)
            buffer_printf(out, has_space(slice_of(*value)) ? "%s'%s'" : "%s%s",
                          value == constraint->values.items ? "" : ",", *value);
    }
}

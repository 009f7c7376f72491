/* Single values of a spec's fields, from and to text. Private to this folder. */
#pragma once

#include "request/spec_field.h"

/* Equal but for letter case and the marks between words: "AVX-512" and "avx512". */
bool spec_spelt_alike(struct slice a, struct slice b);

/* The error, which may be NULL, lists the words. */
const struct spec_word *spec_word_find(const struct spec_word *words, struct slice text,
                                       struct error *error);
const char *spec_word_name(const struct spec_word *words, int value);

/* Without the spaces and quotes around it, which a shell may have left. */
struct slice spec_unquote(struct slice text);

/* The word as it is kept, which the caller frees; or NULL. */
char *spec_word_parse(const struct spec_field *field, struct slice text, struct error *error);

bool spec_check_length(size_t count, struct error *error);

/* Adds to a sorted list, and takes the word. A list holds a word once. */
bool spec_words_insert(word_array *words, char *word, struct error *error);
/* Adds each of the words that have commas between them. */
bool spec_words_add(word_array *words, const struct spec_field *field, struct slice text,
                    struct error *error);
bool spec_words_hold(const word_array *words, const char *word);
void spec_words_format(const word_array *words, struct buffer *out);
void spec_words_free(word_array *words);

/* For the types from SPEC_AT_LEAST to SPEC_PERCENT. */
bool spec_amount_parse(const struct spec_field *field, struct slice text, void *member,
                       struct error *error);
void spec_amount_format(const struct spec_field *field, const void *member, struct buffer *out);

/* What is reserved may be written ">=2TB", but with no other comparison. Leaves the amount. */
bool spec_strip_at_least(struct slice *text, struct error *error);

/* Exactly; sizes and durations in the largest unit that is whole. */
void spec_format_number(double number, struct buffer *out);
void spec_format_size(int64_t bytes, struct buffer *out);
void spec_format_duration(int64_t ms, struct buffer *out);

/* How a constraint's attribute and values are read. */
extern const struct spec_field spec_attribute_field;
extern const struct spec_field spec_values_field;

/* Checks a constraint and adds it, in order. It takes the constraint, even if it fails. */
bool spec_constraint_insert(struct spec_policy *policy, struct constraint constraint,
                            struct error *error);
bool spec_constraints_parse(struct spec_policy *policy, struct slice text, struct error *error);
void spec_constraints_format(const struct spec_policy *policy, struct buffer *out);
void spec_constraint_free(struct constraint *constraint);

static inline void *spec_member(const struct spec *spec, const struct spec_field *field)
{
    return (char *)spec + field->offset;
}

static inline bool spec_is_list(const struct spec_field *field)
{
    return field->type == SPEC_ANY_OF || field->type == SPEC_ALL_OF;
}

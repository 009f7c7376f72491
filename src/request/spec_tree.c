/* A key with no value is as good as absent, except under `security`: there it is more likely the
 * trace of a lost line or of wrong indentation, and to go on would drop what was meant. */
#include "request/spec_tree.h"

#include "base/arena.h"
#include "base/suggest.h"
#include "base/text.h"
#include "request/spec_paths.h"
#include "request/spec_value.h"

struct walk {
    struct request *request;
    struct spec_reading *reading;
    struct error *error;
};

static bool blame(struct walk *walk, const struct yaml_node *node)
{
    walk->reading->fault = node;
    return false;
}

#define fail(walk, node, ...) (error_invalid((walk)->error, __VA_ARGS__), blame(walk, node))

static bool is_empty(const struct yaml_node *node)
{
    return node->kind == YAML_EMPTY || (node->kind != YAML_TEXT && node->count == 0);
}

static bool expect_text(struct walk *walk, const struct yaml_node *node)
{
    if (node->kind == YAML_EMPTY)
        return fail(walk, node, "the value is missing");
    return node->kind == YAML_TEXT || fail(walk, node, "expected one value, not a %s",
                                           node->kind == YAML_LIST ? "list" : "map");
}

/* One item may stand for a list. */
static size_t item_count(const struct yaml_node *node)
{
    return node->kind == YAML_LIST ? node->count : 1;
}

static const struct yaml_node *item_at(const struct yaml_node *node, size_t index)
{
    return node->kind == YAML_LIST ? node->items[index] : node;
}

/* `NAME: required`. `named` holds those that are not required too. */
static bool read_named_need(struct walk *walk, const struct spec_field *field,
                            const struct yaml_pair *pair, word_array *words, word_array *named)
{
    if (!expect_text(walk, pair->value) ||
        !spec_word_find(spec_switch_words, yaml_slice(pair->value), walk->error)) {
        error_append(walk->error, "; write '%s: required'", TEXT_SHOWN(yaml_slice(pair->key)));
        return blame(walk, pair->value);
    }
    char *word = spec_word_parse(field, yaml_slice(pair->key), walk->error);
    if (!word)
        return blame(walk, pair->key);
    bool is_needed = spec_word_find(spec_switch_words, yaml_slice(pair->value), NULL)->value;
    bool ok = !spec_words_hold(named, word) && !spec_words_hold(words, word)
                  ? spec_words_insert(named, text_copy(word), walk->error) &&
                        (!is_needed || spec_words_insert(words, text_copy(word), walk->error))
                  : error_invalid(walk->error, "'%s' is given twice; keep one", word);
    free(word);
    return ok || blame(walk, pair->key);
}

static bool read_words(struct walk *walk, const struct spec_field *field,
                       const struct yaml_node *node, word_array *words)
{
    word_array named = {0};
    bool ok = spec_check_length(item_count(node), walk->error) || blame(walk, node);
    for (size_t i = 0; ok && i < item_count(node); i++) {
        const struct yaml_node *item = item_at(node, i);
        if (field->names_values && item->kind == YAML_MAP && item->count) {
            YAML_EACH (pair, item)
                ok = ok && read_named_need(walk, field, pair, words, &named);
        } else if (!expect_text(walk, item)) {
            ok = false;
        } else if (item == node) {
            ok = spec_words_add(words, field, yaml_slice(item), walk->error) || blame(walk, item);
        } else {
            char *word = spec_word_parse(field, yaml_slice(item), walk->error);
            ok = (word && spec_words_insert(words, word, walk->error)) || blame(walk, item);
        }
    }
    spec_words_free(&named);
    return ok;
}

static bool read_constraint_part(struct walk *walk, const struct yaml_pair *pair,
                                 struct constraint *constraint)
{
    struct slice key = yaml_slice(pair->key);
    struct slice text = yaml_slice(pair->value);
    if (slice_is(key, "values"))
        return is_empty(pair->value) ||
               read_words(walk, &spec_values_field, pair->value, &constraint->values);
    if (!slice_is(key, "attribute") && !slice_is(key, "operator"))
        return fail(walk, pair->key, "unknown key '%s'; the keys are attribute, operator, values",
                    TEXT_SHOWN(key));
    if (!expect_text(walk, pair->value))
        return false;
    if (slice_is(key, "attribute")) {
        constraint->attribute = spec_word_parse(&spec_attribute_field, text, walk->error);
        return constraint->attribute || blame(walk, pair->value);
    }
    const struct spec_word *word = spec_word_find(spec_operator_words, text, walk->error);
    if (word)
        *constraint = (struct constraint){
            constraint->attribute, (enum constraint_operator)word->value, constraint->values};
    return word || blame(walk, pair->value);
}

static bool read_constraint(struct walk *walk, const struct yaml_node *node,
                            struct spec_policy *policy)
{
    if (node->kind == YAML_TEXT)
        return spec_constraints_parse(policy, yaml_slice(node), walk->error) || blame(walk, node);
    struct constraint constraint = {0};
    bool ok = true;
    YAML_EACH (pair, node)
        ok = ok && read_constraint_part(walk, pair, &constraint);
    if (ok && constraint.attribute && yaml_find(node, "operator"))
        return spec_constraint_insert(policy, constraint, walk->error) || blame(walk, node);
    spec_constraint_free(&constraint);
    return ok && fail(walk, node, "write it like {attribute: zone, operator: in, values: [z1]}");
}

static bool read_field(struct walk *walk, const struct spec_field *field,
                       const struct yaml_node *node)
{
    walk->reading->values[field - spec_fields] = node;
    if (field->type == SPEC_CONSTRAINTS) {
        struct spec *spec = spec_edit(&walk->request->spec);
        if (!spec_check_length(item_count(node), walk->error))
            return blame(walk, node);
        for (size_t i = 0; i < item_count(node); i++) {
            if (!read_constraint(walk, item_at(node, i), &spec->policy))
                return false;
        }
        return true;
    }
    if (spec_is_list(field))
        return read_words(walk, field, node, spec_member(spec_edit(&walk->request->spec), field));
    if (!expect_text(walk, node)) {
        error_append(walk->error, "; write it like \"%s\"", field->example);
        return false;
    }
    return spec_set(walk->request, field, yaml_slice(node), walk->error) || blame(walk, node);
}

static const char *const *other_keys(const struct walk *walk, struct spec_branch section)
{
    static const char *const none[] = {NULL};
    return section.field || !walk->reading->other_keys ? none : walk->reading->other_keys;
}

static void append_keys(struct walk *walk, struct spec_branch section)
{
    const char *separator = "; the keys are ";
    SPEC_EACH_CHILD (child, section) {
        error_append(walk->error, "%s%.*s", separator, SLICE_ARGS(child.key));
        separator = ", ";
    }
    for (const char *const *other = other_keys(walk, section); *other; other++)
        error_append(walk->error, ", %s", *other);
}

static bool refuse_key(struct walk *walk, struct spec_branch section, const struct yaml_node *key)
{
    struct arena names = {0};
    struct suggestion suggestion = {yaml_slice(key)};
    SPEC_EACH_CHILD (child, section)
        suggest_offer(&suggestion, arena_copy(&names, child.key));
    for (const char *const *other = other_keys(walk, section); *other; other++)
        suggest_offer(&suggestion, *other);
    fail(walk, key, "unknown key '%s'%s%.*s", TEXT_SHOWN(suggestion.word),
         section.field ? " in " : "", SLICE_ARGS(section.path));
    bool is_only_case = suggestion.best && suggestion.distance == 0;
    if ((is_only_case || !spec_append_home(suggestion.word, walk->error)) &&
        !suggest_append(&suggestion, walk->error))
        append_keys(walk, section);
    arena_free(&names);
    return false;
}

static bool read_section(struct walk *walk, struct spec_branch section,
                         const struct yaml_node *node);

static bool read_branch(struct walk *walk, struct spec_branch branch, const struct yaml_pair *pair)
{
    if (is_empty(pair->value))
        return !spec_field_is_security(branch.field) ||
               fail(walk, pair->key, "%.*s is empty; %s, or remove it", SLICE_ARGS(branch.path),
                    spec_branch_is_field(branch) ? "give it a value" : "indent its keys below it");
    if (!spec_branch_is_field(branch))
        return read_section(walk, branch, pair->value);
    return read_field(walk, branch.field, pair->value) ||
           error_prefix(walk->error, "%s", branch.field->path);
}

static bool read_pair(struct walk *walk, struct spec_branch section, const struct yaml_pair *pair)
{
    SPEC_EACH_CHILD (child, section) {
        if (slice_equal(child.key, yaml_slice(pair->key)))
            return read_branch(walk, child, pair);
    }
    for (const char *const *other = other_keys(walk, section); *other; other++) {
        if (slice_is(yaml_slice(pair->key), *other))
            return true;
    }
    return refuse_key(walk, section, pair->key);
}

static bool read_section(struct walk *walk, struct spec_branch section,
                         const struct yaml_node *node)
{
    if (node->kind != YAML_MAP && node->kind != YAML_EMPTY) {
        fail(walk, node, "%.*s%sexpected 'key: value' pairs, not %s", SLICE_ARGS(section.path),
             section.field ? ": " : "",
             node->kind == YAML_LIST   ? "a list; remove the dashes or square brackets"
             : strchr(node->text, ':') ? "text; a colon needs a space after it"
                                       : "text");
        append_keys(walk, section);
        return false;
    }
    YAML_EACH (pair, node) {
        if (!read_pair(walk, section, pair))
            return false;
    }
    return true;
}

bool spec_read_tree(struct request *request, const struct yaml_node *node,
                    struct spec_reading *reading, struct error *error)
{
    return read_section(&(struct walk){request, reading, error}, (struct spec_branch){0}, node);
}

const struct yaml_node *spec_reading_find(const struct spec_reading *reading, const char *tail,
                                          const struct yaml_node *fallback)
{
    const struct spec_field *field =
        tail ? spec_field_find(slice_of(tail), &(struct error){0}) : NULL;
    return field && reading->values[field - spec_fields] ? reading->values[field - spec_fields]
                                                         : fallback;
}

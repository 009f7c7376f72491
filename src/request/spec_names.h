/* The host values that a spec names: instruction sets, certifications, and the attributes of
 * constraints. A site may add its own, so they can be checked only against its schema. */
#pragma once

#include "ontology/schema.h"
#include "request/spec_field.h"

/* For checking without the site's schema. */
struct spec_doubts {
    /* Gets each undeclared name that is not one slip away from a built-in one. */
    void (*note)(const char *culprit, const struct error *doubt, void *context);
    void *context;
};

/* Refuses an undeclared name, or one of the wrong type, and spells the rest as they are declared.
 * Constraints' values become "true", "false", a plain number in the attribute's unit, or text.
 * `doubts` may be NULL. On failure *culprit is as for request_check(). */
bool spec_resolve_names(struct request *request, const struct schema *schema,
                        const struct spec_doubts *doubts, const char **culprit,
                        struct error *error);

/* The words, with their synonyms, that requests know for a host value such as `arch`; or NULL. */
const struct spec_word *spec_words_of_value(const char *name);

/* "aarch64" for "ARM64". Any other text is returned as it is, as all is if `words` is NULL. */
const char *spec_usual_spelling(const struct spec_word *words, const char *text);

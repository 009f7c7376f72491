/* The fields of the hardware, workload, policy and security sections. One table drives how they are
 * read, set, stored, shown and documented. */
#pragma once

#include "request/request.h"

enum {
    SPEC_MAX_FIELDS = 80,
    SPEC_MAX_DEPTH = 5,   /* keys in a path */
    SPEC_MAX_ITEMS = 256, /* in a list */
    SPEC_MAX_CONSTRAINTS = 32,
};

/* Each with the type of its member. */
enum spec_type {
    SPEC_FLAG,        /* that of its flag, in `struct request` */
    SPEC_CHOICE,      /* an enum */
    SPEC_SWITCH,      /* bool */
    SPEC_WORD,        /* char * */
    SPEC_ANY_OF,      /* word_array, sorted */
    SPEC_ALL_OF,      /* likewise */
    SPEC_AT_LEAST,    /* struct bound */
    SPEC_AT_MOST,     /* likewise */
    SPEC_COUNT,       /* int64_t */
    SPEC_SIZE,        /* int64_t, bytes */
    SPEC_DURATION,    /* int64_t, milliseconds */
    SPEC_PERCENT,     /* double */
    SPEC_CONSTRAINTS, /* the policy's constraints */
};

struct spec_word {
    const char *name;     /* NULL ends a list */
    int value;            /* of a choice or switch; 0 is as good as unstated */
    const char *synonyms; /* with spaces between */
};

struct spec_field {
    const char *path;
    enum spec_type type;
    size_t offset;       /* in `struct spec` */
    const char *example; /* as --set takes it */
    const char *help;
    const struct spec_word *words;
    const char *unit;    /* of a bound */
    const char *key;     /* of a flag's row in request_fields */
    const char *pattern; /* for fnmatch(), of a word that is kept in lower case */
    bool is_single;      /* a comma in its word can only mean a list, which it does not take */
    bool names_values;   /* its words are names of host values, and a site may add more */
};

/* Ends with a row that has no path. Fields of one section are together. */
extern const struct spec_field spec_fields[];

/* The keys of request_fields that a file writes beside the four sections. */
#define SPEC_FLAG_KEYS                                                                             \
    "resreq", "after", "array", "group", "wait_limit", "idle_limit", "signal", "requeue", "overlap"

/* The words for true and false, and for the operators of constraints. */
extern const struct spec_word spec_switch_words[];
extern const struct spec_word spec_operator_words[];

/* By its path or any tail of it, such as "cpu.isa". The error lists the choices. */
const struct spec_field *spec_field_find(struct slice tail, struct error *error);

/* The shortest tail of two keys or more that names only this field. */
const char *spec_field_tail(const struct spec_field *field);

static inline bool spec_field_is_security(const struct spec_field *field)
{
    return slice_starts_with(slice_of(field->path), "security.");
}

/* These two leave the request's copies as they were. A list has commas between its items, and
 * constraints are written "zone in a,b; rack unique". */
bool spec_set(struct request *request, const struct spec_field *field, struct slice text,
              struct error *error);
void spec_clear(struct request *request, const struct spec_field *field);

/* Like spec_set(), but it refuses to ask less of a security field than the request does. */
bool spec_override(struct request *request, const struct spec_field *field, struct slice text,
                   struct error *error);

bool spec_is_stated(const struct request *request, const struct spec_field *field);

/* Appends the value of a stated field exactly, as spec_set() takes it. */
void spec_format(const struct request *request, const struct spec_field *field, struct buffer *out);

/* Visits the stated fields in the table's order, those that flags set too. */
void spec_each_stated(const struct request *request,
                      void (*visit)(const struct spec_field *field, const char *value,
                                    void *context),
                      void *context);

/* One typed value. Missing is unknown, never zero; a zeroed value is unknown. */
#pragma once

#include <math.h>
#include <stdbool.h>

enum value_type {
    VALUE_UNKNOWN,
    VALUE_BOOLEAN,
    VALUE_NUMERIC,
    VALUE_STRING,
};

struct value {
    enum value_type type;
    union {
        bool boolean;
        double number;      /* finite */
        const char *string; /* UTF-8, borrowed */
    };
};

/* As a declaration spells it. */
static inline const char *value_type_name(enum value_type type)
{
    static const char *const names[] = {"unknown", "boolean", "numeric", "string"};
    return names[type];
}

static inline struct value value_unknown(void)
{
    return (struct value){.type = VALUE_UNKNOWN};
}

static inline struct value value_boolean(bool boolean)
{
    return (struct value){.type = VALUE_BOOLEAN, .boolean = boolean};
}

/* Infinity and NaN are unknown. */
static inline struct value value_number(double number)
{
    return isfinite(number) ? (struct value){.type = VALUE_NUMERIC, .number = number}
                            : value_unknown();
}

/* NULL is unknown. */
static inline struct value value_string(const char *string)
{
    return string ? (struct value){.type = VALUE_STRING, .string = string} : value_unknown();
}

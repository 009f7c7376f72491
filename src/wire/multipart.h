/* The fields of a multipart/form-data body (RFC 7578), as slices of it. */
#pragma once

#include "base/slice.h"

struct multipart {
    const char *fault; /* a static sentence, or NULL */
    struct slice rest; /* from just after a delimiter */
    char delimiter[80];
    size_t delimiter_size;
};

struct multipart_field {
    struct slice name;
    struct slice value;
};

bool multipart_is_form(struct slice content_type);

void multipart_open(struct multipart *form, struct slice content_type, struct slice body);

/* False at a fault, or after the last field. */
bool multipart_next(struct multipart *form, struct multipart_field *field);

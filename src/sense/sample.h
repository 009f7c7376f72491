/* All that one probe saw at one time. Resources go by their built-in names, so that a probe's
 * thread needs nothing that could be freed while it hangs. A zeroed sample is empty. */
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/array.h"
#include "ontology/value.h"

struct sample_item {
    const char *part;
    const char *name;
    struct value value;
    bool lasting; /* though dynamic, it stands even if the probe stops answering */
};

struct sample {
    int64_t time_ms;  /* on the steady clock */
    const char *part; /* what the next items describe; NULL for the host */
    ARRAY(struct sample_item) items;
    struct arena arena;
};

void sample_free(struct sample *sample);

/* Copies the part's name. */
void sample_start_part(struct sample *sample, const char *part);

/* `name` must be a constant. NaN, and text that is empty or not UTF-8, are left out. */
void sample_number(struct sample *sample, const char *name, double number);
void sample_text(struct sample *sample, const char *name, struct slice text);
void sample_boolean(struct sample *sample, const char *name, bool boolean);
void sample_lasting(struct sample *sample, const char *name, struct value value);

/* The two loops in which the JSON scanner spends its time, once for each instruction set. All
 * kernels give the same results, and none reads outside the bytes that it is given. */
#pragma once

#include "base/slice.h"

struct json_kernel {
    const char *name;
    /* How many bytes at the start are whole, well-formed UTF-8 characters. */
    size_t (*utf8_size)(const char *text, size_t size);
    /* How many bytes at the start of a string's contents need no thought: it stops at its closing
     * quote, a control character, or an escape other than those that fill prose and code, which are
     * \n, \t, \" and \\. */
    size_t (*plain_size)(const char *text, size_t size);
};

/* Those that this processor can run, from the scalar one to the fastest. */
const struct json_kernel *json_kernels(size_t *count);

const struct json_kernel *json_kernel_best(void);

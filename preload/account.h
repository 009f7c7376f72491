/* This process's part in the member's account; see wire/slice_account.h. */
#pragma once

#include <stdbool.h>

#include "wire/slice_account.h"

struct balance {
    struct slice_terms terms;
    int64_t used_bytes; /* by all of the member's processes */
};

/* Keeps every other thread and process of the member out until account_end(). If the account cannot
 * be used, it says so once, and the terms are zero. */
struct balance account_begin(void);
void account_end(int64_t change_bytes);

/* Both at once. The balance is the new one. */
struct balance account_add(int64_t change_bytes);

/* The variables of the programs that a shim runs. */
#pragma once

#include "exec/cell.h"
#include "exec/words.h"

/* Every process of a member inherits this variable, which holds the path of the claim. */
#define ENVIRONMENT_MARK "TUTTI_MEMBER"

/* A member's; call it as its user. `extra` is a map whose variables win over the order's, or is
 * empty. */
struct words environment_of_member(const struct cell *cell, struct slice extra);

/* Only what any process of that account would have: HOME, USER, LOGNAME and PATH. */
struct words environment_of_account(const struct account *account);

/* The facts of a member, with nothing that its user could choose to steer a program. `report` is
 * NULL before it has run. */
struct words environment_of_hook(const struct cell *cell, const struct member_report *report);

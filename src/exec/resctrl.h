/* Shares of L3 cache and memory bandwidth, through the kernel's resctrl file system.
 *
 * A processor has only a few classes of service, so an agent takes two: one for the members that
 * asked to be guarded from noisy neighbours, and one for all its other members. The guarded get the
 * ways of each cache in proportion to the CPUs that they hold on it, and the others are throttled
 * to what is left of the bandwidth by the same measure. The default class is left as it is, and so
 * are ways that the site has made exclusive. */
#pragma once

#include "base/error.h"
#include "exec/process.h"

/* With no `root`, every call does nothing. */
struct resctrl {
    const char *root; /* where it is mounted */
    char *guarded;    /* the folders of the two classes */
    char *others;
    const char *system_root; /* "" outside tests */
};

/* Whether it is mounted there, and the site has left two classes. The error has the fix. */
bool resctrl_check(const char *root, struct error *error);

/* Makes the classes, whose names start with `name`, unless they are there from before. */
bool resctrl_open(struct resctrl *resctrl, const char *root, const char *name, struct error *error);

/* Removes the classes too, unless members are still in them. */
void resctrl_close(struct resctrl *resctrl, bool is_in_use);

/* For guarded members that hold these of all the CPUs. */
bool resctrl_divide(const struct resctrl *resctrl, const struct cpu_mask *guarded,
                    const struct cpu_mask *all, struct error *error);

/* Puts this thread in the class at `folder`. It sets errno when it fails. */
bool resctrl_join(const char *folder);

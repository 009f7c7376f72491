/* Reads the kernel's small files in /proc and /sys, below a root that tests may move. What cannot
 * be read is empty or NaN. Every result lasts until sysfs_free. */
#pragma once

#include "base/arena.h"

struct sysfs {
    const char *root; /* "" for the real one */
    struct arena arena;
};

void sysfs_free(struct sysfs *files);

/* The path with the root before it. */
__attribute__((format(printf, 2, 3))) const char *sysfs_path(struct sysfs *files,
                                                             const char *format, ...);

__attribute__((format(printf, 2, 3))) bool sysfs_exists(struct sysfs *files, const char *format,
                                                        ...);

/* The file exactly. Its data is NULL if it cannot be read. */
struct slice sysfs_bytes(struct sysfs *files, const char *path);

/* The file without surrounding white space. */
__attribute__((format(printf, 2, 3))) struct slice sysfs_text(struct sysfs *files,
                                                              const char *format, ...);

/* The number that the file starts with. */
__attribute__((format(printf, 2, 3))) double sysfs_number(struct sysfs *files, const char *format,
                                                          ...);

/* The paths that match a glob, in order and without the root, then NULL. */
__attribute__((format(printf, 2, 3))) const char **sysfs_match(struct sysfs *files,
                                                               const char *format, ...);

/* Removes and returns the first word of *rest. */
struct slice sysfs_next_word(struct slice *rest);
double sysfs_next_number(struct slice *rest);

/* The rest of the first line that reads "KEY: ..." or, if it has no colon, "KEY ...". */
struct slice sysfs_field(struct slice text, const char *key);
double sysfs_field_number(struct slice text, const char *key);

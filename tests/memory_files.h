/* A configuration and the files beside it, read from memory. For unit tests and fuzzers. */
#pragma once

#include "config/config.h"
#include "sense/machine_file.h"

/* The reader's calls carry no context, so the files are kept here. */
static struct {
    struct slice configuration; /* etc/tutti.yaml */
    struct slice other;         /* etc/other */
} memory_files;

static bool memory_files_read(const char *path, size_t limit, struct buffer *out,
                              struct error *error)
{
    bool is_other = strcmp(path, "etc/other") == 0;
    struct slice text = is_other ? memory_files.other : memory_files.configuration;
    if ((!is_other && strcmp(path, "etc/tutti.yaml") != 0) || text.size > limit)
        return error_set(error, ERROR_NOT_FOUND, "cannot read %s", path);
    out->size = 0;
    buffer_append_slice(out, text);
    return true;
}

static bool memory_files_is_folder(const char *path)
{
    return strcmp(path, "etc/elim") == 0;
}

static inline struct config *memory_files_config(struct slice configuration, struct slice other,
                                                 enum config_use use, struct error *error)
{
    static const struct config_files files = {memory_files_read, memory_files_is_folder,
                                              machine_file_describe};
    memory_files.configuration = configuration;
    memory_files.other = other;
    return config_read("etc/tutti.yaml", use, &files, error);
}

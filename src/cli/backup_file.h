/* A backup's file, which appears whole and on disk or not at all. "-" is a standard stream. */
#pragma once

#include "store/archive.h"

struct backup_file {
    const char *path;
    int fd;
    char *draft; /* its name meanwhile; NULL if it has none */
    int64_t size;
};

/* It replaces only another backup, or an empty file. Close it whether or not this succeeds. */
bool backup_file_create(struct backup_file *file, const char *path, struct error *error);

/* An archive_sink, whose context is the file. */
bool backup_file_write(void *context, struct slice bytes, struct error *error);
bool backup_file_publish(struct backup_file *file, struct error *error);
void backup_file_close(struct backup_file *file);

/* Reads all of it into `bytes`, so that what is restored is what was checked. */
bool backup_file_read(const char *path, struct buffer *bytes, struct archive *archive,
                      struct error *error);

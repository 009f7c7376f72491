/* What the stand-ins for NVML and the CUDA driver share: files in the folder $FAKE_NVML, each with
 * one number. Beside those that a test writes, a process that uses CUDA has
 *
 *   PID.bytes   what it holds      PID.gpu   on which GPU      PID.slot   in which MIG instance
 *   PID.state   0, or 1 while it is locked, or 2 while it is checkpointed */
#pragma once

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sense/nvml.h"

enum {
    FAKE_PATH_SIZE = 4096,
    FAKE_MOST_PROCESSES = 64,
    FAKE_RESERVED_MIB = 512,
    FAKE_LOCKED = 1,
    FAKE_CHECKPOINTED = 2,
};

static inline const char *fake_folder(void)
{
    const char *folder = getenv("FAKE_NVML");
    if (!folder)
        abort();
    return folder;
}

__attribute__((format(printf, 2, 0))) static inline void
fake_path(char path[FAKE_PATH_SIZE], const char *format, va_list arguments)
{
    int size = snprintf(path, FAKE_PATH_SIZE, "%s/", fake_folder());
    vsnprintf(path + size, FAKE_PATH_SIZE - (size_t)size, format, arguments);
}

__attribute__((format(printf, 2, 3))) static inline long long fake_read(long long otherwise,
                                                                        const char *format, ...)
{
    char path[FAKE_PATH_SIZE], text[32];
    va_list arguments;
    va_start(arguments, format);
    fake_path(path, format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    long long number = fgets(text, sizeof(text), file) ? strtoll(text, NULL, 10) : otherwise;
    fclose(file);
    return number;
}

__attribute__((format(printf, 2, 3))) static inline void fake_write(long long number,
                                                                    const char *format, ...)
{
    char path[FAKE_PATH_SIZE], draft[FAKE_PATH_SIZE];
    va_list arguments;
    va_start(arguments, format);
    fake_path(path, format, arguments);
    va_end(arguments);
    snprintf(draft, sizeof(draft), "%s/draft.%d", fake_folder(), gettid());
    FILE *file = fopen(draft, "we");
    if (!file || fprintf(file, "%lld", number) < 0 || fclose(file) || rename(draft, path))
        abort();
}

/* A zombie has no memory. */
static inline bool fake_is_alive(long pid)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%ld/statm", pid);
    FILE *file = fopen(path, "re");
    bool is = file && fgetc(file) > '0';
    if (file)
        fclose(file);
    return is;
}

/* Those on a GPU, or with a slot that is not negative in that instance of it. */
static inline unsigned fake_list(int gpu, int slot, struct nvml_process list[FAKE_MOST_PROCESSES])
{
    unsigned count = 0;
    DIR *folder = opendir(fake_folder());
    for (struct dirent *entry;
         folder && count < FAKE_MOST_PROCESSES && (entry = readdir(folder));) {
        char *end;
        long pid = strtol(entry->d_name, &end, 10);
        if (strcmp(end, ".bytes") == 0 && fake_is_alive(pid) &&
            fake_read(0, "%ld.gpu", pid) == gpu &&
            (slot < 0 || fake_read(-1, "%ld.slot", pid) == slot) &&
            fake_read(0, "%ld.state", pid) != FAKE_CHECKPOINTED)
            list[count++] = (struct nvml_process){
                (unsigned)pid, (unsigned long long)fake_read(0, "%ld.bytes", pid)};
    }
    if (folder)
        closedir(folder);
    return count;
}

static inline struct nvml_memory fake_memory(int gpu)
{
    struct nvml_process list[FAKE_MOST_PROCESSES];
    struct nvml_memory memory = {
        .total = (unsigned long long)fake_read(81920, "total_mib") << 20,
        .used = (unsigned long long)(FAKE_RESERVED_MIB + fake_read(0, "gpu%d.used_mib", gpu))
                << 20};
    for (unsigned count = fake_list(gpu, -1, list); count > 0; count--)
        memory.used += list[count - 1].used_bytes;
    memory.free = memory.used < memory.total ? memory.total - memory.used : 0;
    return memory;
}

/* Compares each vector kernel with the scalar one. It needs no library, so that
 * scripts/test-neon can build it for another processor. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "wire/json_kernel.h"

enum {
    LONGEST = 160
};

struct trial {
    const struct json_kernel *kernels;
    size_t count;
    char *page; /* between two that fault, to catch a read outside the text */
    size_t page_size;
    size_t texts;
};

static void compare_at(const struct trial *trial, const char *text, size_t size)
{
    size_t utf8 = trial->kernels[0].utf8_size(text, size);
    size_t plain = trial->kernels[0].plain_size(text, size);
    for (size_t i = 1; i < trial->count; i++) {
        const struct json_kernel *kernel = &trial->kernels[i];
        if (kernel->utf8_size(text, size) == utf8 && kernel->plain_size(text, size) == plain)
            continue;
        fprintf(stderr, "%s differs from scalar on", kernel->name);
        for (size_t at = 0; at < size; at++)
            fprintf(stderr, " %02x", (unsigned char)text[at]);
        fputc('\n', stderr);
        exit(1);
    }
}

static void compare(struct trial *trial, const char *text, size_t size)
{
    char *place = trial->texts++ % 2 ? trial->page : trial->page + trial->page_size - size;
    compare_at(trial, memcpy(place, text, size), size);
}

/* Every sequence of four bytes from the edges of the classes, across the edges of blocks. */
static void try_edges(struct trial *trial)
{
    static const unsigned char edges[] = {0x1F, ' ',  '"',  '\\', 'n',  0x7F, 0x80, 0x8F,
                                          0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xDF, 0xE0,
                                          0xE1, 0xED, 0xEF, 0xF0, 0xF1, 0xF4, 0xF5};
    static const size_t places[] = {4, 12, 14, 29, 30, 35, 36, 37};
    size_t n = COUNT_OF(edges);
    for (size_t number = 0; number < n * n * n * n; number++) {
        for (size_t i = 0; i < COUNT_OF(places); i++) {
            char text[72];
            memset(text, 'a', sizeof(text));
            for (size_t at = 0, rest = number; at < 4; at++, rest /= n)
                text[places[i] + at] = (char)edges[rest % n];
            compare(trial, text, sizeof(text));
        }
    }
}

static uint32_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 33);
}

/* Good text of every length, with one byte of it changed half of the time. */
static void try_prose(struct trial *trial)
{
    static const char *const words[] = {"a",    "word ", "\\n", "\\t", "\\\"",
                                        "\\\\", "é",     "€",   "😀",   "\xF4\x8F\xBF\xBF"};
    uint64_t seed = 1;
    for (size_t round = 0; round < 200000; round++) {
        char text[LONGEST + 8];
        for (char *end = text; end < text + LONGEST;)
            end = stpcpy(end, words[next_random(&seed) % COUNT_OF(words)]);
        size_t changed = next_random(&seed) % (2 * LONGEST);
        if (changed < LONGEST)
            text[changed] = (char)next_random(&seed);
        compare(trial, text, round % (LONGEST + 1));
    }
}

int main(void)
{
    struct trial trial = {.page_size = (size_t)sysconf(_SC_PAGESIZE)};
    trial.kernels = json_kernels(&trial.count);
    char *pages = mmap(NULL, 3 * trial.page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    trial.page = pages + trial.page_size;
    if (pages == MAP_FAILED || mprotect(trial.page, trial.page_size, PROT_READ | PROT_WRITE) != 0)
        return 1;
    try_edges(&trial);
    try_prose(&trial);
    for (size_t i = 1; i < trial.count; i++)
        printf("%s agrees with scalar on %zu texts\n", trial.kernels[i].name, trial.texts);
    return 0;
}

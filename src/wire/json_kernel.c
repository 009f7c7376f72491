#include "wire/json_kernel.h"

#include <stdint.h>

#include "base/memory.h"
#include "base/text.h"

static size_t scalar_utf8_size(const char *text, size_t size)
{
    size_t done = 0;
    while (done < size) {
        size_t step = (unsigned char)text[done] < 0x80
                          ? 1
                          : text_character_size((struct slice){text + done, size - done});
        if (!step)
            break;
        done += step;
    }
    return done;
}

static bool is_common_escape(char letter)
{
    return letter == 'n' || letter == '"' || letter == '\\' || letter == 't';
}

static size_t scalar_plain_size(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte == '\\' && i + 1 < size && is_common_escape(text[i + 1]))
            i++;
        else if (byte < ' ' || byte == '"' || byte == '\\')
            return i;
    }
    return size;
}

#if defined(__x86_64__)
#include <immintrin.h>

#define VECTOR_NAME(name) sse2_##name
#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define VECTOR_MASK(vector) ((uint32_t)_mm_movemask_epi8((__m128i)(vector)))
#define VECTOR_MASK_BITS 1
#include "wire/json_vector.h"

#define VECTOR_NAME(name) avx2_##name
#define VECTOR_BYTES 32
#define VECTOR_TARGET __attribute__((target("avx2")))
#define VECTOR_MASK(vector) ((uint32_t)_mm256_movemask_epi8((__m256i)(vector)))
#define VECTOR_MASK_BITS 1
#include "wire/json_vector.h" /* NOLINT(readability-duplicate-include) */

#elif defined(__AARCH64EL__)
#include <arm_neon.h>

/* NEON has no instruction that gathers one bit from each byte. A narrowing shift gathers four. */
static inline uint64_t neon_mask(int8x16_t vector)
{
    uint8x8_t halves = vshrn_n_u16(vreinterpretq_u16_u8(vcltzq_s8(vector)), 4);
    return vget_lane_u64(vreinterpret_u64_u8(halves), 0);
}

#define VECTOR_NAME(name) neon_##name
#define VECTOR_BYTES 16
#define VECTOR_TARGET
#define VECTOR_MASK(vector) neon_mask((int8x16_t)(vector))
#define VECTOR_MASK_BITS 4
#include "wire/json_vector.h"
#endif

const struct json_kernel *json_kernels(size_t *count)
{
    static const struct json_kernel kernels[] = {
        {"scalar", scalar_utf8_size, scalar_plain_size},
#if defined(__x86_64__)
        {"sse2", sse2_utf8_size, sse2_plain_size},
        {"avx2", avx2_utf8_size, avx2_plain_size},
#elif defined(__AARCH64EL__)
        {"neon", neon_utf8_size, neon_plain_size},
#endif
    };
    *count = COUNT_OF(kernels);
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2"))
        --*count;
#endif
    return kernels;
}

const struct json_kernel *json_kernel_best(void)
{
    size_t count;
    const struct json_kernel *kernels = json_kernels(&count);
    return &kernels[count - 1];
}

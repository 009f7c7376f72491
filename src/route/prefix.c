/* There is no list of blocks in order of use. Each row counts time in epochs, which end when a 64th
 * of its capacity has been used, and knows how many bytes were last used in each:
 *
 *     epoch       40   41   42   43   44
 *     bytes      [--] [90] [20] [70] [35]      a block is held if its stamp is within the span
 *                      |<----- span ----->|
 *
 * Using a block stamps it with the current epoch and moves its bytes there. Evicting shortens the
 * span, and touches no block. That is least-recently-used order, to within an epoch.
 *
 * Stamps live in a set-associative table, with an entry for each block and group of rows. Entries
 * are read and written without a lock. A race can lose one or show a stale stamp, which costs a
 * request a cache hit and nothing more. */
#include "route/prefix.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "base/memory.h"

#define LOAD(object) atomic_load_explicit(object, memory_order_relaxed)
#define STORE(object, value) atomic_store_explicit(object, value, memory_order_relaxed)

/* GCC takes a function that only prefetches to do nothing, and drops the calls. */
#define PREFETCHER __attribute__((always_inline)) static inline

enum {
    WAYS = 4,
    NO_WAY = WAYS,
    GROUPS_AHEAD = 12,
    EPOCHS_PER_CAPACITY = 64,
    EPOCHS_KEPT = 1024, /* divides 65536, so that the ring wraps with the stamps */
    TAG_CHANGING = 2,   /* real tags are odd */
};

/* What a search needs to find nothing is in the first cache line. */
struct set {
    alignas(128) _Atomic uint32_t tags[WAYS];
    _Atomic uint32_t used_at[WAYS];                   /* on the index's clock */
    _Atomic uint16_t stamps[WAYS][PREFIX_GROUP_ROWS]; /* 0 for never */
};

struct window {
    uint16_t epoch;
    uint16_t span;
};

struct ledger {
    uint64_t capacity;
    uint64_t held;
    uint32_t bytes[EPOCHS_KEPT];
};

struct prefix_index {
    struct set *sets;
    uint64_t set_count;
    _Atomic uint32_t clock;    /* epochs ended, of all rows */
    _Atomic uint32_t *windows; /* by row, packed */
    struct ledger *ledgers;    /* by row */
};

struct prefix_index *prefix_create(uint32_t row_count, size_t memory_bytes)
{
    struct prefix_index *index = MEMORY_NEW(struct prefix_index);
    index->set_count = memory_bytes / sizeof(struct set) + 1;
    index->sets = memory_table(index->set_count * sizeof(struct set));
    index->windows = memory_zeroed(row_count + PREFIX_GROUP_ROWS, sizeof(*index->windows));
    index->ledgers = memory_zeroed(row_count, sizeof(*index->ledgers));
    return index;
}

void prefix_destroy(struct prefix_index *index)
{
    if (!index)
        return;
    memory_table_free(index->sets, index->set_count * sizeof(struct set));
    free((void *)index->windows);
    free(index->ledgers);
    free(index);
}

static struct window window_of(const struct prefix_index *index, uint32_t row)
{
    uint32_t packed = LOAD(&index->windows[row]);
    return (struct window){(uint16_t)(packed >> 16), (uint16_t)packed};
}

static void set_window(struct prefix_index *index, uint32_t row, struct window window)
{
    STORE(&index->windows[row], (uint32_t)window.epoch << 16 | window.span);
}

static bool is_held(struct window window, uint16_t stamp)
{
    return stamp && (uint16_t)(window.epoch - stamp) < window.span;
}

/* A block's entries for all groups lie side by side, so that one miss fetches the next. */
static struct set *set_of(const struct prefix_index *index, uint64_t hash, uint32_t group)
{
    uint64_t at = ((hash >> 32) * index->set_count >> 32) + group;
    return &index->sets[at < index->set_count ? at : at % index->set_count];
}

static uint32_t tag_of(uint64_t hash, uint32_t group)
{
    return ((uint32_t)hash + 2 * group) | 1;
}

static unsigned find(const struct set *set, uint32_t tag)
{
    unsigned way = 0;
    while (way < WAYS && LOAD(&set->tags[way]) != tag)
        way++;
    return way;
}

struct search {
    const struct prefix_index *index;
    const struct route_prompt *prompt;
    uint32_t group;
    uint16_t *blocks;
};

/* Which of `rows`, a bit for each, hold the last of the prompt's first `count` blocks. */
static unsigned holders(const struct search *search, size_t count, unsigned rows)
{
    if (!rows)
        return 0;
    uint64_t hash = search->prompt->hashes[count - 1];
    const struct set *set = set_of(search->index, hash, search->group);
    unsigned way = find(set, tag_of(hash, search->group));
    unsigned holding = 0;
    for (; way != NO_WAY && rows; rows &= rows - 1) {
        unsigned lane = (unsigned)__builtin_ctz(rows);
        struct window window = window_of(search->index, search->group * PREFIX_GROUP_ROWS + lane);
        holding |= (unsigned)is_held(window, LOAD(&set->stamps[way][lane])) << lane;
    }
    return holding;
}

/* A binary search for many rows at once: each of them holds `low` blocks, and fewer than `high`. */
static void bisect(const struct search *search, unsigned rows, size_t low, size_t high)
{
    while (rows && high - low > 1) {
        size_t middle = (low + high) / 2;
        unsigned further = holders(search, middle, rows);
        if (further)
            bisect(search, further, middle, high);
        rows &= ~further;
        high = middle;
    }
    for (; rows; rows &= rows - 1)
        search->blocks[__builtin_ctz(rows)] = (uint16_t)low;
}

/* The block after the usual ones is the one that is new to every group, so that is the one look
 * that has to wait for memory. */
PREFETCHER void look_ahead(const struct prefix_index *index, uint64_t hash, uint32_t group)
{
    for (uint32_t ahead = group ? GROUPS_AHEAD : 0; ahead <= GROUPS_AHEAD; ahead++)
        __builtin_prefetch(set_of(index, hash, group + ahead));
}

/* Fetched together, the sets cost one wait rather than one for each step of the search. A row that
 * holds more than usual is likely to be chosen, and then they are all needed anyway. */
PREFETCHER void fetch_sets(const struct prefix_index *index, const struct route_prompt *prompt,
                           uint32_t group, size_t first)
{
    for (size_t block = prompt->count; block-- > first;) {
        const struct set *set = set_of(index, prompt->hashes[block], group);
        __builtin_prefetch(set->tags);
        __builtin_prefetch(set->stamps[WAYS - 1]);
    }
}

uint16_t prefix_match(const struct prefix_index *index, const struct route_prompt *prompt,
                      uint32_t group, uint16_t usual, uint16_t blocks[PREFIX_GROUP_ROWS])
{
    const unsigned all = (1U << PREFIX_GROUP_ROWS) - 1;
    struct search search = {index, prompt, group, blocks};
    size_t guess = usual < prompt->count ? usual : prompt->count;
    if (guess < prompt->count)
        look_ahead(index, prompt->hashes[guess], group);
    unsigned reaching = guess ? holders(&search, guess, all) : all;
    unsigned starting = holders(&search, 1, all & ~reaching);
    unsigned passing = guess < prompt->count ? holders(&search, guess + 1, reaching) : 0;
    for (unsigned lane = 0; lane < PREFIX_GROUP_ROWS; lane++)
        blocks[lane] = reaching >> lane & 1 ? (uint16_t)guess : 0;
    if (passing)
        fetch_sets(index, prompt, group, guess + 1);
    bisect(&search, starting, 1, guess);
    bisect(&search, passing, guess + 1, prompt->count + 1);
    if (__builtin_popcount(reaching & ~passing) > __builtin_popcount(starting | passing))
        return (uint16_t)guess;
    return blocks[__builtin_ctz(starting ? starting : passing ? passing : 1)];
}

/* Takes over the set's least recently used way; NO_WAY if another thread is doing the same. */
static unsigned claim(struct prefix_index *index, struct set *set, uint32_t tag)
{
    uint32_t now = LOAD(&index->clock);
    unsigned oldest = 0;
    for (unsigned way = 1; way < WAYS && LOAD(&set->tags[oldest]); way++) {
        if (!LOAD(&set->tags[way]) ||
            now - LOAD(&set->used_at[way]) > now - LOAD(&set->used_at[oldest]))
            oldest = way;
    }
    uint32_t old_tag = LOAD(&set->tags[oldest]);
    if (old_tag == TAG_CHANGING ||
        !atomic_compare_exchange_strong(&set->tags[oldest], &old_tag, TAG_CHANGING))
        return NO_WAY;
    for (size_t lane = 0; lane < PREFIX_GROUP_ROWS; lane++)
        STORE(&set->stamps[oldest][lane], 0);
    atomic_store_explicit(&set->tags[oldest], tag, memory_order_release);
    return oldest;
}

static uint32_t *bytes_at(struct ledger *ledger, uint16_t epoch)
{
    return &ledger->bytes[epoch % EPOCHS_KEPT];
}

static void drop_oldest_epoch(struct ledger *ledger, struct window *window)
{
    uint32_t *bytes = bytes_at(ledger, (uint16_t)(window->epoch - --window->span));
    ledger->held -= *bytes;
    *bytes = 0;
}

static void begin_epoch(struct prefix_index *index, struct ledger *ledger, struct window *window)
{
    do {
        if (window->span == EPOCHS_KEPT)
            drop_oldest_epoch(ledger, window);
        window->span++;
    } while (++window->epoch == 0);
    atomic_fetch_add_explicit(&index->clock, 1, memory_order_relaxed);
}

static void evict(struct ledger *ledger, struct window *window)
{
    while (ledger->held > ledger->capacity)
        drop_oldest_epoch(ledger, window);
}

static void take_out(struct ledger *ledger, uint16_t stamp, uint32_t size)
{
    uint32_t *bytes = bytes_at(ledger, stamp);
    size = size < *bytes ? size : *bytes;
    *bytes -= size;
    ledger->held -= size;
}

static uint64_t depth_of(struct ledger *ledger, struct window window, uint16_t stamp)
{
    uint64_t depth = *bytes_at(ledger, stamp);
    while (stamp != window.epoch)
        depth += *bytes_at(ledger, ++stamp);
    return depth;
}

static uint32_t size_of_block(const struct route_prompt *prompt, size_t block)
{
    return (uint32_t)(prompt->ends[block] - route_prompt_bytes(prompt, block));
}

uint64_t prefix_insert(struct prefix_index *index, uint32_t row, const struct route_prompt *prompt)
{
    struct ledger *ledger = &index->ledgers[row];
    struct window window = window_of(index, row);
    uint32_t group = row / PREFIX_GROUP_ROWS;
    uint64_t depth = 0;
    fetch_sets(index, prompt, group, 0);
    for (size_t block = prompt->count; block-- > 0;) {
        if (!window.span ||
            *bytes_at(ledger, window.epoch) > ledger->capacity / EPOCHS_PER_CAPACITY)
            begin_epoch(index, ledger, &window);
        struct set *set = set_of(index, prompt->hashes[block], group);
        uint32_t tag = tag_of(prompt->hashes[block], group);
        unsigned way = find(set, tag);
        if (way == NO_WAY && (way = claim(index, set, tag)) == NO_WAY)
            continue;
        _Atomic uint16_t *stamp = &set->stamps[way][row % PREFIX_GROUP_ROWS];
        uint16_t old = LOAD(stamp);
        if (!depth && is_held(window, old))
            depth = depth_of(ledger, window, old);
        if (old == window.epoch)
            continue;
        uint32_t size = size_of_block(prompt, block);
        if (is_held(window, old))
            take_out(ledger, old, size);
        *bytes_at(ledger, window.epoch) += size;
        ledger->held += size;
        STORE(stamp, window.epoch);
        STORE(&set->used_at[way], LOAD(&index->clock));
    }
    evict(ledger, &window);
    set_window(index, row, window);
    return depth;
}

void prefix_erase(struct prefix_index *index, uint32_t row, const struct route_prompt *prompt,
                  size_t first)
{
    uint32_t group = row / PREFIX_GROUP_ROWS;
    for (size_t block = first; block < prompt->count; block++) {
        struct set *set = set_of(index, prompt->hashes[block], group);
        unsigned way = find(set, tag_of(prompt->hashes[block], group));
        if (way == NO_WAY)
            continue;
        uint16_t stamp = atomic_exchange(&set->stamps[way][row % PREFIX_GROUP_ROWS], 0);
        if (is_held(window_of(index, row), stamp))
            take_out(&index->ledgers[row], stamp, size_of_block(prompt, block));
    }
}

void prefix_set_capacity(struct prefix_index *index, uint32_t row, uint64_t bytes)
{
    struct window window = window_of(index, row);
    /* An epoch's bytes must fit their counter. */
    uint64_t most = (uint64_t)INT32_MAX * EPOCHS_PER_CAPACITY;
    index->ledgers[row].capacity = bytes < most ? bytes : most;
    evict(&index->ledgers[row], &window);
    set_window(index, row, window);
}

void prefix_clear(struct prefix_index *index, uint32_t row)
{
    struct window window = window_of(index, row);
    while (window.span)
        drop_oldest_epoch(&index->ledgers[row], &window);
    set_window(index, row, window);
}

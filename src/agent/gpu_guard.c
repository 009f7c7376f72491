#include "agent/gpu_guard.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"
#include "exec/gpu_slice.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "sense/nvidia_use.h"
#include "sense/sampler.h"

enum {
    PATIENCE_MS = 5000,
    REST_MS = 5000, /* with no GPU shared, after which it stops looking */
    HALT_PATIENCE_MS = 10000,
    MOST_DEPTH = 256, /* of a member's processes */
};

struct card {
    char uuid[NVML_TEXT_SIZE];
    char name[24];
    enum boundary boundary;
    bool is_shared;
    bool is_suspect; /* it had a victim at the last look */
    struct member_id halted;
    int64_t halted_at_ms;
};

struct gpu_guard {
    struct gpu_guard_options options;
    uv_loop_t *loop;
    struct sampler *sampler; /* NULL while it rests */
    struct ticker *rest;
    ARRAY(struct card) cards;
};

/* One card at one look. The users are beside the tenants. */
struct census {
    const struct supervisor_tenants *tenants;
    struct boundary_user *users;
    struct boundary_memory memory;
    int64_t index; /* -1 unless a member has a slice of it */
};

static struct slice find_grant(const struct supervisor_tenant *tenant, const char *uuid)
{
    struct slice rest = msgpack_items(tenant->gpus);
    for (struct slice gpu; msgpack_take(&rest, &gpu);) {
        if (slice_is(msgpack_get_bytes(gpu, "uuid"), uuid) && msgpack_get(gpu, "milli").size)
            return gpu;
    }
    return (struct slice){0};
}

static void count_reservations(struct census *census, const char *uuid)
{
    ARRAY_EACH (tenant, &census->tenants->all) {
        struct slice gpu = find_grant(tenant, uuid);
        census->users[tenant - census->tenants->all.items].reserved_bytes =
            msgpack_get_int(gpu, "mem_bytes", 0);
        if (gpu.size)
            census->index = msgpack_get_int(gpu, "index", 0);
    }
}

/* A shim is the subreaper of all that its member starts. */
static void count_process(struct census *census, pid_t pid, int64_t bytes)
{
    struct process process = {.parent = pid};
    for (int depth = 0; depth < MOST_DEPTH && process_find(process.parent, &process); depth++) {
        ARRAY_EACH (tenant, &census->tenants->all) {
            if (tenant->shim == process.parent) {
                census->users[tenant - census->tenants->all.items].used_bytes += bytes;
                return;
            }
        }
    }
}

static void count_use(struct census *census, const struct sample_item *first,
                      const struct sample_item *end)
{
    census->memory =
        (struct boundary_memory){(int64_t)first[0].value.number, (int64_t)first[1].value.number};
    for (const struct sample_item *item = first + 2; item < end; item += 2)
        count_process(census, (pid_t)item[0].value.number, (int64_t)item[1].value.number);
}

static struct card *card_of(struct gpu_guard *guard, const char *uuid)
{
    ARRAY_EACH (card, &guard->cards) {
        if (strcmp(card->uuid, uuid) == 0)
            return card;
    }
    struct card card = {0};
    snprintf(card.uuid, sizeof(card.uuid), "%s", uuid);
    ARRAY_PUSH(&guard->cards, card);
    return &guard->cards.items[guard->cards.count - 1];
}

static void tell(const struct gpu_guard *guard, const struct card *card)
{
    guard->options.changed(guard->options.context, card->name,
                           card->is_shared ? boundary_name(card->boundary) : NULL);
}

static void note_boundary(struct gpu_guard *guard, struct card *card, const struct census *census)
{
    bool is_shared = census->index >= 0;
    enum boundary boundary =
        is_shared ? boundary_of(guard->options.boundaries, census->memory, card->boundary)
                  : BOUNDARY_NONE;
    if (boundary == card->boundary && is_shared == card->is_shared)
        return;
    if (is_shared)
        snprintf(card->name, sizeof(card->name), "gpu%" PRId64, census->index);
    if (is_shared && boundary != card->boundary)
        log_line(boundary > card->boundary ? "warning" : "info",
                 "%" PRId64 " of %" PRId64 " MiB of %s is free; gpu_mem_boundary is now %s",
                 census->memory.free_bytes / UNITS_MIB, census->memory.total_bytes / UNITS_MIB,
                 card->name, boundary_name(boundary));
    card->boundary = boundary;
    card->is_shared = is_shared;
    tell(guard, card);
}

/* A process that has just gone is off the list before its memory is free, so it takes two looks. */
static void halt_one(struct gpu_guard *guard, struct card *card, const struct census *census)
{
    struct supervisor *supervisor = guard->options.supervisor;
    const struct boundary_user *victim = boundary_gpu_victim(
        guard->options.boundaries, census->memory, census->users, census->tenants->all.count);
    if (supervisor_is_running(supervisor, card->halted) &&
        clock_steady_ms() - card->halted_at_ms < HALT_PATIENCE_MS)
        victim = NULL;
    bool is_sure = victim && card->is_suspect;
    card->is_suspect = victim && !is_sure;
    if (!is_sure)
        return;
    card->halted = census->tenants->all.items[victim - census->users].id;
    card->halted_at_ms = clock_steady_ms();
    log_warning("killing rank %" PRId64 " of job %" PRId64 ", which uses %" PRId64
                " MiB of %s and reserved %" PRId64 " MiB, to save others' reservations",
                card->halted.rank, card->halted.job, victim->used_bytes / UNITS_MIB, card->name,
                victim->reserved_bytes / UNITS_MIB);
    supervisor_halt(supervisor, card->halted, victim->used_bytes);
}

static void bound_bursts(const struct gpu_guard *guard, const struct card *card,
                         const struct census *census)
{
    ARRAY_EACH (tenant, &census->tenants->all) {
        if (msgpack_get(find_grant(tenant, card->uuid), "burst_bytes").size)
            gpu_slice_keep_free(
                guard->options.state_dir, tenant->id,
                boundary_gpu_keeps_free(guard->options.boundaries, census->memory, census->users,
                                        census->tenants->all.count,
                                        (size_t)(tenant - census->tenants->all.items)));
    }
}

static void judge(struct gpu_guard *guard, const struct supervisor_tenants *tenants,
                  const struct sample_item *first, const struct sample_item *end)
{
    struct card *card = card_of(guard, first->part);
    struct census census = {tenants, memory_zeroed(tenants->all.count + 1, sizeof(*census.users)),
                            .index = -1};
    count_reservations(&census, card->uuid);
    if (census.index >= 0)
        count_use(&census, first, end);
    note_boundary(guard, card, &census);
    if (card->is_shared) {
        bound_bursts(guard, card, &census);
        halt_one(guard, card, &census);
    }
    free(census.users);
}

static void take_sample(void *context, const struct sample *sample, enum sampler_news news)
{
    struct gpu_guard *guard = context;
    if (news != SAMPLER_FRESH)
        return;
    struct supervisor_tenants tenants = supervisor_tenants(guard->options.supervisor);
    for (size_t first = 0, end = 0; first < sample->items.count; first = end) {
        const struct sample_item *items = sample->items.items;
        while (end < sample->items.count && items[end].part == items[first].part)
            end++;
        judge(guard, &tenants, items + first, items + end);
    }
    ARRAY_FREE(&tenants.all);
}

static bool has_work(const struct gpu_guard *guard)
{
    struct supervisor_tenants tenants = supervisor_tenants(guard->options.supervisor);
    bool has = false;
    ARRAY_EACH (tenant, &tenants.all) {
        struct slice rest = msgpack_items(tenant->gpus), gpu;
        has |= msgpack_take(&rest, &gpu) && msgpack_get(gpu, "milli").size;
    }
    ARRAY_FREE(&tenants.all);
    return has;
}

static void consider_rest(void *context)
{
    struct gpu_guard *guard = context;
    bool is_needed = has_work(guard);
    ARRAY_EACH (card, &guard->cards)
        is_needed |= card->is_shared;
    if (is_needed) {
        ticker_once(guard->rest, REST_MS);
        return;
    }
    sampler_stop(guard->sampler);
    guard->sampler = NULL;
}

void gpu_guard_rouse(struct gpu_guard *guard)
{
    struct error error;
    if (guard->sampler) {
        sampler_hurry(guard->sampler);
    } else if (has_work(guard)) {
        guard->sampler = sampler_start(guard->loop, &probe_nvidia_use, "", PATIENCE_MS,
                                       (struct sampler_listener){take_sample, guard}, &error);
        if (!guard->sampler)
            log_warning("%s", error.message);
        ticker_once(guard->rest, REST_MS);
    }
}

void gpu_guard_replay(const struct gpu_guard *guard)
{
    ARRAY_EACH (card, &guard->cards) {
        if (card->is_shared)
            tell(guard, card);
    }
}

struct gpu_guard *gpu_guard_start(uv_loop_t *loop, const struct gpu_guard_options *options)
{
    struct gpu_guard *guard = MEMORY_NEW(struct gpu_guard);
    *guard = (struct gpu_guard){*options, loop, .rest = ticker_create(loop, consider_rest, guard)};
    gpu_guard_rouse(guard);
    return guard;
}

void gpu_guard_stop(struct gpu_guard *guard)
{
    if (!guard)
        return;
    sampler_stop(guard->sampler);
    ticker_destroy(guard->rest);
    ARRAY_FREE(&guard->cards);
    free(guard);
}

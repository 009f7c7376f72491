#include "exec/environment.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/map.h"
#include "exec/gpu_slice.h"
#include "exec/shim_files.h"
#include "exec/wrapper.h"
#include "wire/slice_account.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct builder {
    struct words words;
    struct map seen;
};

/* The first of each name wins. The name must last as the builder does. */
static void put(struct builder *builder, struct slice name, struct slice value)
{
    if (!map_put(&builder->seen, name, builder))
        words_add(&builder->words, "%.*s=%.*s", SLICE_ARGS(name), SLICE_ARGS(value));
}

static void put_all(struct builder *builder, struct slice map)
{
    struct slice rest = msgpack_items(map);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);)
        put(builder, msgpack_bytes(key), msgpack_bytes(value));
}

static struct words finish_with_account(struct builder *builder, const struct account *account)
{
    put(builder, SLICE("HOME"), slice_of(account->home));
    put(builder, SLICE("USER"), slice_of(account->name));
    put(builder, SLICE("LOGNAME"), slice_of(account->name));
    put(builder, SLICE("PATH"), SLICE(USUAL_PATH));
    map_free(&builder->seen);
    return builder->words;
}

static void put_positions(struct builder *builder, struct slice name, size_t count)
{
    struct buffer positions = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&positions, "%s%zu", i ? "," : "", i);
    put(builder, name, buffer_slice(&positions));
    buffer_free(&positions);
}

static struct slice variable_of(struct slice launch, const char *name)
{
    return msgpack_get_bytes(msgpack_get(launch, "variables"), name);
}

/* A partitioned card is several devices to ROCr. */
static void renumber_for_rocr(struct builder *builder, struct slice launch, bool is_confined)
{
    struct slice granted = msgpack_get(launch, "gpus");
    struct buffer list = {0};
    int count = gpu_nodes_number("", granted, (struct gpu_view){GPU_NODE_AMD, is_confined}, &list);
    if (count >= 0) {
        put(builder, SLICE("ROCR_VISIBLE_DEVICES"), buffer_slice(&list));
        put_positions(builder, SLICE("HIP_VISIBLE_DEVICES"), (size_t)count);
        put_positions(builder, SLICE("CUDA_VISIBLE_DEVICES"), (size_t)count);
    } else if (is_confined) {
        put_positions(builder, SLICE("ROCR_VISIBLE_DEVICES"), msgpack_count(granted));
    }
    buffer_free(&list);
}

/* The submitter's choice of a hierarchy stands only if the tiles can be counted. */
static void renumber_for_level_zero(struct builder *builder, struct slice launch, bool is_confined)
{
    struct slice granted = msgpack_get(launch, "gpus");
    struct slice hierarchy =
        msgpack_get_bytes(msgpack_get(launch, "env"), "ZE_FLAT_DEVICE_HIERARCHY");
    struct gpu_view view = {GPU_NODE_INTEL, is_confined,
                            slice_is(hierarchy, "FLAT") || slice_is(hierarchy, "COMBINED")};
    struct buffer list = {0};
    int count = gpu_nodes_number("", granted, view, &list);
    if (count >= 0) /* an empty mask would mean every GPU */
        put(builder, SLICE("ZE_AFFINITY_MASK"), count ? buffer_slice(&list) : SLICE("9999"));
    else if (is_confined)
        put_positions(builder, SLICE("ZE_AFFINITY_MASK"), msgpack_count(granted));
    if (count >= 0 && view.is_flat)
        put(builder, SLICE("ZE_FLAT_DEVICE_HIERARCHY"), hierarchy);
    buffer_free(&list);
}

/* A driver numbers only the GPUs that can be opened, and AMD's and Intel's in their own ways. */
static void renumber_gpus(struct builder *builder, struct slice launch, bool is_confined)
{
    size_t count = msgpack_count(msgpack_get(launch, "gpus"));
    bool has_cuda = variable_of(launch, "CUDA_VISIBLE_DEVICES").size;
    if (!count)
        return;
    if (variable_of(launch, "ROCR_VISIBLE_DEVICES").size)
        renumber_for_rocr(builder, launch, is_confined);
    if (variable_of(launch, "ZE_AFFINITY_MASK").size && !has_cuda)
        renumber_for_level_zero(builder, launch, is_confined);
    if (has_cuda && is_confined)
        put_positions(builder, SLICE("CUDA_VISIBLE_DEVICES"), count);
}

/* MPS may number GPUs in its own way, and the driver cannot checkpoint its clients. */
static void share_gpu(struct builder *builder, const struct cell *cell)
{
    struct slice rest = msgpack_items(msgpack_get(cell->launch, "gpus")), gpu;
    if (!msgpack_take(&rest, &gpu))
        return;
    struct slice mps = msgpack_get_bytes(cell->site, "mps"), uuid = msgpack_get_bytes(gpu, "uuid");
    if (msgpack_get(gpu, "mig").size) {
        put(builder, SLICE("CUDA_VISIBLE_DEVICES"), msgpack_get_bytes(gpu, "mig"));
    } else if (msgpack_get_flag(cell->launch, "may_swap")) {
        put(builder, SLICE("CUDA_MPS_PIPE_DIRECTORY"), SLICE(CELL_NO_MPS));
    } else if (gpu_slice_uses_mps(cell)) {
        char percent[24];
        snprintf(percent, sizeof(percent), "%" PRId64, (msgpack_get_int(gpu, "milli", 0) + 9) / 10);
        put(builder, SLICE("CUDA_MPS_PIPE_DIRECTORY"), mps);
        put(builder, SLICE("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"), slice_of(percent));
        put(builder, SLICE("CUDA_VISIBLE_DEVICES"), uuid);
    }
}

/* The submitter may be a job with a slice of its own. A container gets its library from wrapper.c.
 */
static void preload(struct builder *builder, const struct cell *cell)
{
    struct slice theirs = msgpack_get_bytes(msgpack_get(cell->launch, "env"), "LD_PRELOAD");
    struct buffer list = {0};
    if (cell->slice_folder && !msgpack_get(cell->launch, "image").size)
        buffer_printf(&list, "%s/" SLICE_LIBRARY_NAME, cell->slice_folder);
    for (struct slice rest = theirs; rest.size;) {
        struct slice each = slice_cut(&rest, ':');
        if (!slice_ends_with(each, "/" SLICE_LIBRARY_NAME))
            buffer_printf(&list, "%s%.*s", list.size ? ":" : "", SLICE_ARGS(each));
    }
    if (list.size || theirs.size)
        put(builder, SLICE("LD_PRELOAD"), buffer_slice(&list));
    if (cell->slice_folder) { /* a sanitized program would refuse to start behind any library */
        struct slice own = msgpack_get_bytes(msgpack_get(cell->launch, "env"), "ASAN_OPTIONS");
        list.size = 0;
        buffer_printf(&list, "verify_asan_link_order=0%s%.*s", own.size ? ":" : "",
                      SLICE_ARGS(own));
        put(builder, SLICE("ASAN_OPTIONS"), buffer_slice(&list));
    }
    buffer_free(&list);
}

/* A submitter's is often of a login on another host, and container runtimes insist on using it. */
static void drop_absent_runtime_folder(struct builder *builder, struct slice launch)
{
    char *path = msgpack_copy_text(msgpack_get(msgpack_get(launch, "env"), "XDG_RUNTIME_DIR"));
    if (path && access(path, W_OK) != 0)
        map_put(&builder->seen, SLICE("XDG_RUNTIME_DIR"), builder);
    free(path);
}

struct words environment_of_member(const struct cell *cell, struct slice extra)
{
    struct builder builder = {0};
    char *claim_path = shim_path(cell->state_dir, cell->id, SHIM_CLAIM);
    put(&builder, SLICE(ENVIRONMENT_MARK), slice_of(claim_path));
    free(claim_path);
    put_all(&builder, extra);
    share_gpu(&builder, cell);
    preload(&builder, cell);
    renumber_gpus(&builder, cell->launch, cell->hides_gpus || wrapper_is_podman(cell));
    if (msgpack_get(cell->launch, "image").size)
        drop_absent_runtime_folder(&builder, cell->launch);
    put_all(&builder, msgpack_get(cell->launch, "variables"));
    put_all(&builder, msgpack_get(cell->launch, "env"));
    return finish_with_account(&builder, &cell->account);
}

struct words environment_of_account(const struct account *account)
{
    return finish_with_account(&(struct builder){0}, account);
}

struct words environment_of_hook(const struct cell *cell, const struct member_report *report)
{
    static const char *const facts[][2] = {{"TUTTI_USER", "user"},
                                           {"TUTTI_NAME", "name"},
                                           {"TUTTI_CONSUMER", "consumer"},
                                           {"TUTTI_WORKDIR", "workdir"}};
    struct words words = {0};
    words_add(&words, "PATH=" USUAL_PATH);
    words_add(&words, "TUTTI_HOOK=%s", report ? "epilog" : "prolog");
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        struct slice value = msgpack_get_bytes(cell->launch, facts[i][1]);
        words_add(&words, "%s=%.*s", facts[i][0], SLICE_ARGS(value));
    }
    struct slice rest = msgpack_items(msgpack_get(cell->launch, "variables"));
    for (struct slice key, item; msgpack_take(&rest, &key) && msgpack_take(&rest, &item);) {
        struct slice name = msgpack_bytes(key);
        struct slice value = msgpack_bytes(item);
        if (slice_starts_with(name, "TUTTI_"))
            words_add(&words, "%.*s=%.*s", SLICE_ARGS(name), SLICE_ARGS(value));
    }
    if (report && report->fate != MEMBER_LOST)
        words_add(&words, "TUTTI_EXIT_CODE=%" PRId64, report->exit_code);
    if (report)
        words_add(&words, "TUTTI_REASON=%s", report->detail);
    return words;
}

#include "exec/checkpoint.h"

#include <signal.h>
#include <unistd.h>

#include "exec/cgroup_limits.h"
#include "exec/wrapper.h"
#include "os/clock.h"
#include "sense/nvidia_use.h"

enum {
    LOCK_PATIENCE_MS = 30000, /* for the work that a process has queued */
    ROOM_PATIENCE_MS = 60000,
    PAUSE_US = 50000,
    MOST_ROUNDS = 8,
};

typedef ARRAY(pid_t) pid_array;

static bool call(const struct checkpoint *checkpoint, cuda_checkpoint_call *step, const char *name,
                 pid_t pid, struct error *error)
{
    struct cuda_checkpoint_options options = {step == checkpoint->cuda.lock ? LOCK_PATIENCE_MS : 0};
    const char *text = NULL;
    int status = step(pid, &options);
    if (status == 0 || !process_find(pid, &(struct process){0}))
        return true;
    checkpoint->cuda.error_string(status, &text);
    return error_set(error, ERROR_FAILED, "the driver could not %s process %d (%s)", name, pid,
                     text ? text : "unknown error");
}

static bool open_driver(struct checkpoint *checkpoint, struct error *error)
{
    setenv("CUDA_MPS_PIPE_DIRECTORY", CELL_NO_MPS, 1);
    if (cuda_load(&checkpoint->cuda) != CUDA_DRIVER_WHOLE || checkpoint->cuda.init(0) != 0 ||
        !nvml_load(&checkpoint->nvml) || checkpoint->nvml.init() != NVML_OK)
        return error_set(error, ERROR_FAILED, "the driver does not start, or cannot checkpoint");
    struct slice rest = msgpack_items(msgpack_get(checkpoint->cell->launch, "gpus"));
    for (struct slice gpu; msgpack_take(&rest, &gpu);) {
        struct checkpoint_gpu found = {0};
        char *uuid = slice_copy(msgpack_get_bytes(gpu, "uuid"));
        enum nvml_status status = NVML_CALL(&checkpoint->nvml, handle_of, uuid, &found.handle);
        free(uuid);
        if (status != NVML_OK)
            return error_set(error, ERROR_FAILED, "NVML does not find its GPU");
        ARRAY_PUSH(&checkpoint->gpus, found);
    }
    return true;
}

/* The state goes into the processes' own memory. */
static void set_limit(const struct cell *cell, bool with_state)
{
    int64_t bytes = msgpack_get_int(cell->launch, "mem_limit_bytes", 0);
    struct slice rest = msgpack_items(msgpack_get(cell->launch, "gpus"));
    for (struct slice gpu; bytes && with_state && msgpack_take(&rest, &gpu);)
        bytes += msgpack_get_int(gpu, "mem_bytes", 0);
    cgroup_set_memory_limit(&cell->cgroup, bytes);
}

static bool is_among(const pid_t *pids, size_t count, pid_t pid)
{
    for (size_t i = 0; i < count; i++) {
        if (pids[i] == pid)
            return true;
    }
    return false;
}

/* Podman's own are left to see to the container. */
static pid_array list_processes(const struct cell *cell)
{
    struct process_list everyone = process_list_read();
    struct process_list below = process_descendants(&everyone, getppid());
    pid_array pids = {0};
    ARRAY_EACH (process, &below.all) {
        if (process->pid != getpid() &&
            (!wrapper_is_podman(cell) || process_inner_pid(process->pid)))
            ARRAY_PUSH(&pids, process->pid);
    }
    ARRAY_FREE(&below.all);
    ARRAY_FREE(&everyone.all);
    return pids;
}

/* Until no new one turns up, since any may fork before its turn. */
static void stop_all(struct checkpoint *checkpoint)
{
    for (size_t before = SIZE_MAX; before != checkpoint->stopped.count;) {
        pid_array pids = list_processes(checkpoint->cell);
        before = checkpoint->stopped.count;
        ARRAY_EACH (pid, &pids) {
            if (!is_among(checkpoint->stopped.items, before, *pid) && kill(*pid, SIGSTOP) == 0)
                ARRAY_PUSH(&checkpoint->stopped, *pid);
        }
        ARRAY_FREE(&pids);
    }
}

/* Children first, so that a shell never sees its job stopped. */
static void continue_all(struct checkpoint *checkpoint)
{
    pid_array pids = list_processes(checkpoint->cell);
    while (checkpoint->stopped.count) {
        pid_t pid = checkpoint->stopped.items[--checkpoint->stopped.count];
        if (is_among(pids.items, pids.count, pid))
            kill(pid, SIGCONT);
    }
    ARRAY_FREE(&pids);
}

/* Of the stopped, those that hold GPU memory and have not been saved. NVML also lists one that has
 * only counted the devices, which cannot be locked. */
static bool find_holders(struct checkpoint *checkpoint, pid_array *holders, struct error *error)
{
    nvml_process_array processes = {0};
    enum nvml_status status = NVML_OK;
    for (size_t i = 0; status == NVML_OK && i < checkpoint->gpus.count; i++) {
        struct checkpoint_gpu *gpu = &checkpoint->gpus.items[i];
        status = nvidia_use_list(&checkpoint->nvml, gpu->handle, &processes);
        ARRAY_EACH (process, &processes) {
            pid_t pid = (pid_t)process->pid;
            if (!process->used_bytes ||
                !is_among(checkpoint->stopped.items, checkpoint->stopped.count, pid) ||
                is_among(checkpoint->saved.items, checkpoint->saved.count, pid))
                continue;
            gpu->saved_bytes += (int64_t)process->used_bytes;
            if (!is_among(holders->items, holders->count, pid))
                ARRAY_PUSH(holders, pid);
        }
    }
    ARRAY_FREE(&processes);
    return status == NVML_OK ||
           error_set(error, ERROR_FAILED, "NVML does not list its processes (%s)",
                     checkpoint->nvml.error_string(status));
}

/* All are locked first, since they may be waiting for each other's work. */
static bool save(struct checkpoint *checkpoint, const pid_array *holders, struct error *error)
{
    const struct cuda *cuda = &checkpoint->cuda;
    size_t locked = 0, saved = 0;
    while (locked < holders->count &&
           call(checkpoint, cuda->lock, "lock", holders->items[locked], error))
        locked++;
    while (locked == holders->count && saved < locked &&
           call(checkpoint, cuda->checkpoint, "checkpoint", holders->items[saved], error))
        ARRAY_PUSH(&checkpoint->saved, holders->items[saved++]);
    for (size_t i = saved; i < locked; i++)
        call(checkpoint, cuda->unlock, "unlock", holders->items[i], &(struct error){0});
    return saved == holders->count;
}

static bool bring_back(struct checkpoint *checkpoint, struct error *error)
{
    bool ok = true;
    continue_all(checkpoint);
    ARRAY_EACH (pid, &checkpoint->saved)
        ok = ok && call(checkpoint, checkpoint->cuda.restore, "restore", *pid, error);
    ARRAY_EACH (pid, &checkpoint->saved)
        ok = ok && call(checkpoint, checkpoint->cuda.unlock, "unlock", *pid, error);
    if (ok)
        set_limit(checkpoint->cell, false);
    return ok;
}

/* A process does its own part of a checkpoint, so it cannot be stopped meanwhile; and then another
 * may begin to use the GPU. So this goes round until all are stopped and none holds anything. */
bool checkpoint_save(struct checkpoint *checkpoint, const struct cell *cell, struct error *error)
{
    *checkpoint = (struct checkpoint){cell};
    if (!open_driver(checkpoint, error))
        return false;
    set_limit(cell, true);
    bool ok = true, is_done = false;
    for (int round = 0; ok && !is_done; round++) {
        pid_array holders = {0};
        stop_all(checkpoint);
        ok = (round < MOST_ROUNDS ||
              error_set(error, ERROR_FAILED, "new processes kept taking up its GPU")) &&
             find_holders(checkpoint, &holders, error);
        is_done = !holders.count;
        if (ok && !is_done) {
            continue_all(checkpoint);
            ok = save(checkpoint, &holders, error);
        }
        ARRAY_FREE(&holders);
    }
    if (!ok)
        bring_back(checkpoint, &(struct error){0});
    return ok;
}

static bool has_room(const struct checkpoint *checkpoint)
{
    ARRAY_EACH (gpu, &checkpoint->gpus) {
        struct nvml_memory memory;
        if (NVML_CALL(&checkpoint->nvml, memory, gpu->handle, &memory) == NVML_OK &&
            (int64_t)memory.free < gpu->saved_bytes)
            return false;
    }
    return true;
}

/* The driver cannot repeat a restore that has run out of memory, and whoever has just left the card
 * or is over its slice may take a moment to give that up. */
bool checkpoint_restore(struct checkpoint *checkpoint, struct error *error)
{
    for (int64_t until_ms = clock_steady_ms() + ROOM_PATIENCE_MS;
         !has_room(checkpoint) && clock_steady_ms() < until_ms;)
        usleep(PAUSE_US);
    return bring_back(checkpoint, error);
}

#include "exec/bind.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "exec/process.h"
#include "wire/msgpack.h"

enum {
    MAX_NODES = 1024,       /* Linux's largest configuration */
    POLICY_PREFER_MANY = 5, /* since Linux 5.15, which is later than some headers */
    WORD_BITS = 8 * sizeof(unsigned long),
};

struct node_mask {
    unsigned long words[MAX_NODES / WORD_BITS];
};

/* A member that is unbound or roams inherits the shim's CPUs, which the agent keeps up to date. The
 * kernel leaves out, unasked, any CPU that is offline or outside the cpuset. */
static bool bind_cpus(struct slice held, bool roams, struct error *error)
{
    struct cpu_mask wanted = process_mask_decode(held);
    struct cpu_mask got;
    if (!msgpack_count(held))
        return true;
    if ((!roams && sched_setaffinity(0, sizeof(wanted), wanted.sets) != 0) ||
        sched_getaffinity(0, sizeof(got), got.sets) != 0)
        return error_system(error, "could not be bound to its CPUs");
    CPU_AND_S(sizeof(got), got.sets, got.sets, wanted.sets);
    return CPU_EQUAL_S(sizeof(got), got.sets, wanted.sets) ||
           error_set(error, ERROR_FAILED,
                     "could not be bound to its CPUs: some are offline, or outside tutti's cpuset");
}

static bool set_policy(int mode, const struct node_mask *nodes)
{
    return syscall(SYS_set_mempolicy, mode, nodes->words, MAX_NODES + 1) == 0;
}

/* A kernel without NUMA has no such call, and containers often forbid it. */
static bool has_only_node_zero(void)
{
    char online[8] = "";
    FILE *file = fopen("/sys/devices/system/node/online", "re");
    if (!file)
        return errno == ENOENT && access("/sys/devices/system/cpu", F_OK) == 0;
    bool only = fgets(online, sizeof(online), file) && strcmp(online, "0\n") == 0;
    fclose(file);
    return only;
}

static bool bind_memory(struct slice policy, struct slice numbers, struct error *error)
{
    struct node_mask nodes = {0};
    struct slice rest = msgpack_items(numbers);
    for (int64_t node; msgpack_take_int(&rest, MAX_NODES - 1, &node);)
        nodes.words[node / WORD_BITS] |= 1UL << (node % WORD_BITS);
    if (slice_is(policy, "interleave")) {
        set_policy(MPOL_INTERLEAVE, &nodes);
    } else if (slice_is(policy, "preferred")) {
        if (msgpack_count(numbers) == 1 || !set_policy(POLICY_PREFER_MANY, &nodes))
            set_policy(MPOL_PREFERRED, &nodes); /* which takes the lowest */
    } else if (slice_is(policy, "bind") && !set_policy(MPOL_BIND, &nodes)) {
        int cause = errno;
        return (nodes.words[0] & 1 && has_only_node_zero()) ||
               error_set(
                   error, ERROR_FAILED, "could not be bound to the memory of its NUMA nodes: %s",
                   cause == EINVAL  ? "they have none, or are outside tutti's cpuset"
                   : cause == EPERM ? "set_mempolicy is forbidden; a container needs CAP_SYS_NICE"
                                    : strerror(cause));
    }
    return true;
}

bool bind_self(struct slice launch, struct error *error)
{
    return bind_cpus(msgpack_get(launch, "cpus"), msgpack_count(msgpack_get(launch, "roams")),
                     error) &&
           bind_memory(msgpack_get_bytes(launch, "mem_policy"), msgpack_get(launch, "mem_nodes"),
                       error);
}

#include "exec/device_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The program is given its context in register 1, and answers in register 0. */
enum {
    ANSWER = BPF_REG_0,
    CONTEXT = BPF_REG_1,
    TYPE = BPF_REG_2,
    MAJOR = BPF_REG_3,
    MINOR = BPF_REG_4,
    TYPE_BITS = 0xFFFF, /* of access_type; the rest says what kind of access */
};

struct program {
    ARRAY(struct bpf_insn) steps;
};

static void load(struct program *program, uint8_t to, size_t offset)
{
    ARRAY_PUSH(&program->steps,
               (struct bpf_insn){BPF_LDX | BPF_MEM | BPF_W, to, CONTEXT, (int16_t)offset});
}

static void skip_unless(struct program *program, uint8_t what, unsigned is, int16_t steps)
{
    ARRAY_PUSH(&program->steps, (struct bpf_insn){BPF_JMP | BPF_JNE, what, 0, steps, (int32_t)is});
}

/* Two steps. */
static void answer(struct program *program, bool allows)
{
    ARRAY_PUSH(&program->steps, (struct bpf_insn){BPF_ALU64 | BPF_MOV, ANSWER, .imm = allows});
    ARRAY_PUSH(&program->steps, (struct bpf_insn){BPF_JMP | BPF_EXIT});
}

static struct program compile(const struct gpu_nodes *gpus)
{
    struct program program = {0};
    load(&program, TYPE, offsetof(struct bpf_cgroup_dev_ctx, access_type));
    ARRAY_PUSH(&program.steps, (struct bpf_insn){BPF_ALU | BPF_AND, TYPE, .imm = TYPE_BITS});
    load(&program, MAJOR, offsetof(struct bpf_cgroup_dev_ctx, major));
    load(&program, MINOR, offsetof(struct bpf_cgroup_dev_ctx, minor));
    ARRAY_EACH (node, &gpus->all) {
        if (node->is_granted)
            continue;
        skip_unless(&program, TYPE, BPF_DEVCG_DEV_CHAR, 4);
        skip_unless(&program, MAJOR, node->major, 3);
        skip_unless(&program, MINOR, node->minor, 2);
        answer(&program, false);
    }
    answer(&program, true);
    return program;
}

/* The kernel insists that all of the union that a call does not use is zero. */
static int load_program(const struct program *program)
{
    union bpf_attr call;
    memset(&call, 0, sizeof(call));
    call.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    call.insns = (uintptr_t)program->steps.items;
    call.insn_cnt = (uint32_t)program->steps.count;
    call.license = (uintptr_t) "Apache-2.0";
    return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &call, sizeof(call));
}

static bool attach(int program, int cgroup)
{
    union bpf_attr call;
    memset(&call, 0, sizeof(call));
    call.target_fd = (uint32_t)cgroup;
    call.attach_bpf_fd = (uint32_t)program;
    call.attach_type = BPF_CGROUP_DEVICE;
    call.attach_flags = BPF_F_ALLOW_MULTI; /* so that a program below cannot override it */
    return syscall(SYS_bpf, BPF_PROG_ATTACH, &call, sizeof(call)) == 0;
}

bool device_filter_attach(const char *folder, const struct gpu_nodes *gpus)
{
    struct program program = compile(gpus);
    int loaded = load_program(&program);
    int cgroup = loaded < 0 ? -1 : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = cgroup >= 0 && attach(loaded, cgroup);
    int cause = errno;
    if (cgroup >= 0)
        close(cgroup);
    if (loaded >= 0)
        close(loaded);
    ARRAY_FREE(&program.steps);
    errno = cause;
    return ok;
}

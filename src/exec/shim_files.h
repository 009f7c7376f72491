/* What a shim shares with the agent, in folders that only their user can enter:
 *
 *     members/JOB.ATTEMPT.RANK        its claim. Only one shim can make it, and none runs a command
 *                                     without it
 *     members/JOB.ATTEMPT.RANK.end    the member's report, written last
 *     members/JOB.ATTEMPT.RANK.slice  a link to its folder, if it has one (exec/gpu_slice.h)
 *     members/JOB.ATTEMPT.RANK.turn   the last turn of swapping that it has completed, if any
 *     logs/JOB.ATTEMPT.RANK           the output (exec/member_log.h)
 *     hatches/JOB.ATTEMPT.RANK        a socket (exec/hatch.h), once it is needed
 *
 * A claim is the launch order without its command, environment and secret, and with {pid,
 * start_time, boot_id, cgroups}: enough to adopt the member, or to clear up after it. */
#pragma once

#include "schedule/report.h"

#define SHIM_MEMBERS_FOLDER "members"
#define SHIM_LOGS_FOLDER "logs"
#define SHIM_HATCHES_FOLDER "hatches"

enum shim_file {
    SHIM_CLAIM,
    SHIM_END,
    SHIM_SLICE,
    SHIM_TURN,
    SHIM_LOG,
    SHIM_OLD_LOG,
    SHIM_HATCH,
};

/* The caller frees these. The name is JOB.ATTEMPT.RANK. */
char *shim_name(struct member_id id);
char *shim_path(const char *state_dir, struct member_id id, enum shim_file file);

/* Reads such a name, and leaves what follows its next dot in *suffix. */
bool shim_file_parse(struct slice name, struct member_id *id, struct slice *suffix);

int shim_file_open(const char *state_dir, struct member_id id, enum shim_file file, int flags);
bool shim_file_read(const char *state_dir, struct member_id id, enum shim_file file,
                    struct buffer *out);
void shim_file_remove(const char *state_dir, struct member_id id, enum shim_file file);

/* These leave the cause of a failure in errno. `cgroups` is as the order's site has it. */
bool shim_write_claim(const char *state_dir, struct slice launch, struct slice cgroups);

bool shim_write_turn(const char *state_dir, struct member_id id, int64_t turn);
int64_t shim_read_turn(const char *state_dir, struct member_id id);

/* The report is all that stands between the member and being thought killed, so a full disk is
 * waited out, for as long as the claim is there. */
bool shim_write_report(const char *state_dir, const struct member_report *report);

/* What a shim is told to run. The broker writes it, and the agent hands it on with its own part.
 *
 *     {job, attempt, rank, name, consumer, user, workdir, umask, time_limit_ms, grace_ms,
 *      stop_signal, lease_ms, cpu_milli, cpus: [INDEX], roams: [INDEX], is_guarded, mem_bytes,
 *      mem_limit_bytes, mem_policy, mem_nodes: [NODE], may_swap, image, conda,
 *      gpus: [{index, pci, uuid, mem_bytes, milli, burst_bytes, mig}],
 *      input: {rows, columns}, command: [WORD], variables: {NAME: VALUE}, env: {NAME: VALUE},
 *      pmi: {size, secret, host, port, mapping}, server: {port, model, cache}}
 *
 * `lease_ms` is for a member that must never run twice; see schedule/lease.h.
 * `mem_bytes` is what is reserved, and there is a limit only if the request names an amount.
 * `gpus` are those that it was granted; it is left out if the host has none. One has `milli` if
 * it is a slice, and `mig`, the UUID of an instance, if it is that.
 * `input` is left out for an empty one, and has a size only for a terminal.
 * `variables` are the member's own, and win over the submitter's `env`.
 * `cpus` are those that the member holds; with none it runs on whatever nobody holds.
 * `roams`, if it is there, are more that it may use while nobody holds them.
 * `mem_policy` is "bind", "preferred" or "interleave", or is left out.
 * `pmi` is for a gang of a fixed size; see exec/pmi_gang.h.
 * `server` is for a model server: a port that must be free, a path that it reads, and a folder that
 * it is to have. */
#pragma once

#include "schedule/job.h"
#include "schedule/report.h"

/* Checks an environment that a client sent: a map from names to strings, of bounded size. */
bool launch_check_environment(struct slice environment, struct error *error);

/* What is left of the job's time limit as that member starts, or REQUEST_UNSET. */
int64_t launch_time_limit_ms(const struct job *job, int64_t rank);

struct launch_context {
    const struct ontology *ontology;
    struct slice environment; /* the submitter's */
    const char *secret;       /* the same for each member of the attempt, and for no other */
    int64_t lost_after_ms;
    const char *volume; /* or NULL */
    /* The rest is for a job with members on nodes. */
    bool has_pods;
    const char *master;      /* the address of rank 0, if that is a pod */
    const char *own_address; /* or what stands for it */
};

void launch_encode(const struct job *job, int64_t rank, const struct launch_context *context,
                   struct buffer *out);

/* What its agent is told of a turn; see schedule/swap.h: {job, attempt, rank, turn, cpus,
 * mem_bytes} */
void launch_encode_turn(const struct job *job, struct buffer *out);

/* How much of a demand one host can take, and if none, why. */
#pragma once

#include "base/buffer.h"
#include "ontology/resreq.h"
#include "place/fleet.h"

/* What each of `members` needs. At most one of the two GPU amounts is above zero. */
struct demand {
    int64_t members;
    int64_t cpu_milli; /* above zero */
    bool bind;         /* to whole CPUs of its own */
    int64_t mem_bytes;
    int64_t gpu_milli; /* whole GPUs, or less than one */
    int64_t gpu_mem_bytes;
    const struct resreq *resreq; /* or NULL */
};

enum fit_horizon {
    FIT_NOW,
    FIT_EVER, /* once all other work has gone and dynamic values have come right */
};

/* In order of how near a miss it is. */
enum fit_cause {
    FIT_DOWN,
    FIT_RESREQ,
    FIT_GPUS,
    FIT_MEM,
    FIT_CPUS,
    FIT_CAUSE_COUNT,
};

struct fit {
    int64_t members;      /* how many would fit */
    enum fit_cause cause; /* what keeps out one more */
};

struct fit fit_measure(const struct fleet *fleet, const struct machine *machine,
                       const struct demand *demand, enum fit_horizon horizon);

/* Chooses what one member gets. Precondition: one fits now. */
struct grant fit_grant(const struct fleet *fleet, struct machine *machine,
                       const struct demand *demand);

/* Appends what the host has of the thing that it lacks: "has 1 of 2 cpus free". */
void fit_describe(const struct fleet *fleet, const struct machine *machine,
                  const struct demand *demand, enum fit_horizon horizon, struct buffer *out);

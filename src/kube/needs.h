/* What a pod asks of a node, by the rules of kube-scheduler. */
#pragma once

#include "base/array.h"
#include "base/slice.h"
#include "govern/assets.h"

struct kube_make {
    const char *resource;
    const char *vendor;
};

/* The extended resources that are GPUs. It ends with an empty row. */
extern const struct kube_make kube_makes[];

/* NULL if that resource is no GPU. */
const struct kube_make *kube_make_of(struct slice resource);

enum {
    KUBE_MOST_EXTRAS = 12 /* that a request can reserve */
};

struct kube_extra {
    char *name;
    double amount;
};

struct kube_port {
    uint32_t number;  /* with its protocol above it */
    uint32_t address; /* a digest; 0 for all of the host's */
};

/* Zeroed, it is empty. */
struct kube_needs {
    struct assets assets;
    int64_t shared_devices;          /* of which it has shares: see kube/shares.h */
    int64_t gpu_mem_bytes;           /* of them all, if its shares are stated so */
    const struct kube_make *make;    /* NULL without GPUs, or for a share of one */
    ARRAY(struct kube_extra) extras; /* all other resources, by name */
    ARRAY(struct kube_port) ports;   /* on its host */
};

/* Fills an empty one. The status, which may be absent, has what a pod still holds while it is
 * resized. */
void kube_needs_read(struct kube_needs *needs, struct slice spec, struct slice status,
                     struct slice annotations);
void kube_needs_free(struct kube_needs *needs);

/* Of all but its ports. */
uint64_t kube_needs_digest(const struct kube_needs *needs);

/* An amount of CPUs, GPUs or bytes, times `scale` and rounded up. One that is unknown is 0. */
int64_t kube_amount(double quantity, double scale);

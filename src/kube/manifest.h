/* The pod that runs one member of a request, and what its status says of that member. */
#pragma once

#include "kube/world.h"
#include "schedule/report.h"

/* Which site's tutti made it. */
#define KUBE_SITE_LABEL KUBE_GROUP "/site"

/* As a variable's value or a word of the command, it stands for the pod's own address. */
#define KUBE_OWN_ADDRESS "\x01"

struct kube_launch {
    struct slice order; /* see schedule/launch.h */
    const char *site;
    const char *name;
    const struct kube_node *node;
    const struct cluster_settings *cluster;
    const char *volume; /* the path at which its claim is mounted; or NULL */
    int64_t user;       /* and group, to run as; or -1 */
    int64_t group;
    const uint32_t *groups; /* all that the user is in */
    size_t group_count;
    struct slice extras; /* a MessagePack map from extended resources to amounts */
    bool keeps_workdir;  /* even if that is not on the volume */
};

/* The caller frees it. */
char *kube_member_name(const char *site, struct member_id id);

/* Whether that site made the pod, and for which member. */
bool kube_member_of(const struct kube_pod *pod, const char *site, struct member_id *id);

/* The submitter's environment is in a Secret of the same name, which the pod owns. */
void kube_write_pod(const struct kube_launch *launch, struct buffer *out);
void kube_write_secret(const struct kube_launch *launch, struct slice pod_uid, struct buffer *out);

/* Its fate is MEMBER_RUNNING unless it has ended, or will never start. */
struct member_report kube_member_report(const struct kube_pod *pod, struct member_id id,
                                        bool is_gone);

/* What is known of a peer, of a Kubernetes cluster, and of its pods, quotas and autoscalers. */
#include "ontology/builtin.h"

#define BOOLEAN(kind) VALUE_BOOLEAN, kind, NULL, DIRECTION_NONE
#define STRING(kind) VALUE_STRING, kind, NULL, DIRECTION_NONE
#define LOAD(kind, unit) VALUE_NUMERIC, kind, unit, DIRECTION_LOAD
#define CAPACITY(kind, unit) VALUE_NUMERIC, kind, unit, DIRECTION_CAPACITY

enum {
    STATIC = 0,
    LIVE = 1000,
};

const struct resource builtin_cluster_resources[] = {
    {"cluster", STRING(ENTITY_HOST), STATIC, "the Kubernetes cluster that it belongs to",
     .administered = true},
    {"ephemeral_storage", CAPACITY(ENTITY_HOST, "MiB"), STATIC, "a node's scratch space for pods",
     .consumable = true},

    {"cluster_state", STRING(ENTITY_CLUSTER), LIVE, "connecting, up, away, or self"},
    {"cluster_problem", STRING(ENTITY_CLUSTER), LIVE, "what fails, such as a missing permission"},
    {"cluster_allows", STRING(ENTITY_CLUSTER), STATIC, "what tutti may change there"},
    {"cluster_nodes", CAPACITY(ENTITY_CLUSTER, NULL), LIVE, "its nodes, or its hosts that are up"},
    {"cluster_gpus", CAPACITY(ENTITY_CLUSTER, NULL), LIVE, "their GPUs"},
    {"cluster_pods", LOAD(ENTITY_CLUSTER, NULL), LIVE, "its pods"},
    {"cluster_peer", BOOLEAN(ENTITY_CLUSTER), STATIC, "it is another cluster of tutti's"},
    {"cluster_identity", STRING(ENTITY_CLUSTER), STATIC, "what its peers know it by"},
    {"cluster_gpus_free", CAPACITY(ENTITY_CLUSTER, NULL), LIVE, "its GPUs that no work holds"},
    {"cluster_cpus", CAPACITY(ENTITY_CLUSTER, NULL), LIVE, "its hosts' CPUs"},
    {"cluster_cpus_free", CAPACITY(ENTITY_CLUSTER, NULL), LIVE, "those that no work holds"},
    {"cluster_mem", CAPACITY(ENTITY_CLUSTER, "MiB"), LIVE, "its hosts' memory"},
    {"cluster_mem_free", CAPACITY(ENTITY_CLUSTER, "MiB"), LIVE,
     "what no work has reserved of that"},
    {"cluster_waiting", LOAD(ENTITY_CLUSTER, NULL), LIVE, "the members of its jobs that wait"},
    {"cluster_regions", STRING(ENTITY_CLUSTER), LIVE, "its hosts' regions, with commas between"},
    {"cluster_jurisdictions", STRING(ENTITY_CLUSTER), LIVE, "their jurisdictions, likewise"},
    {"cluster_round_trip", LOAD(ENTITY_CLUSTER, "ms"), LIVE, "how long its last summary took"},
    {"cluster_jobs_sent", LOAD(ENTITY_CLUSTER, NULL), LIVE, "this cluster's jobs that are there"},

    {"namespace", STRING(ENTITY_POD), STATIC, "its Kubernetes namespace"},
    {"consumer", STRING(ENTITY_POD), STATIC, "the consumer that it counts for"},
    {"pod_phase", STRING(ENTITY_POD), LIVE, "Pending, Running, Succeeded, Failed or Unknown"},
    {"pod_ready", BOOLEAN(ENTITY_POD), LIVE, "it passes its readiness checks"},
    {"pod_terminating", BOOLEAN(ENTITY_POD), LIVE, "it is being deleted"},
    {"pod_restarts", LOAD(ENTITY_POD, NULL), LIVE, "restarts of its containers"},
    {"pod_cpus", LOAD(ENTITY_POD, NULL), STATIC, "the CPUs that it requests"},
    {"pod_mem", LOAD(ENTITY_POD, "MiB"), STATIC, "the memory that it requests"},
    {"pod_gpus", LOAD(ENTITY_POD, NULL), STATIC, "the GPUs, or the fraction, that it requests"},
    {"pod_gpu_mem", LOAD(ENTITY_POD, "MiB"), STATIC, "the memory that it requests of a shared GPU"},
    {"pod_scheduler", STRING(ENTITY_POD), STATIC, "its schedulerName"},
    {"pod_queue", STRING(ENTITY_POD), STATIC, "its queue in Kueue, KAI or Run:ai"},
    {"pod_labels", STRING(ENTITY_POD), LIVE, "its labels, as KEY=VALUE with commas between"},
    {"pod_job", LOAD(ENTITY_POD, NULL), LIVE, "the id of the job that stands for it"},

    {"quota_kind", STRING(ENTITY_QUOTA), STATIC, "resourcequota, clusterqueue or queue"},
    {"quota_parent", STRING(ENTITY_QUOTA), STATIC, "its cohort, or its parent queue"},
    {"quota_gpus", CAPACITY(ENTITY_QUOTA, NULL), LIVE, "the GPUs that it grants"},
    {"quota_gpus_most", CAPACITY(ENTITY_QUOTA, NULL), LIVE,
     "the most, with all that it may borrow"},
    {"quota_gpus_used", LOAD(ENTITY_QUOTA, NULL), LIVE, "the GPUs in use under it"},
    {"quota_cpus", CAPACITY(ENTITY_QUOTA, NULL), LIVE, "the CPUs that it grants"},
    {"quota_cpus_used", LOAD(ENTITY_QUOTA, NULL), LIVE, "the CPUs in use under it"},
    {"quota_mem", CAPACITY(ENTITY_QUOTA, "MiB"), LIVE, "the memory that it grants"},
    {"quota_mem_used", LOAD(ENTITY_QUOTA, "MiB"), LIVE, "the memory in use under it"},
    {"quota_waiting", LOAD(ENTITY_QUOTA, NULL), LIVE, "the workloads that wait in a Kueue queue"},

    {"autoscaler_target", STRING(ENTITY_AUTOSCALER), STATIC, "what it scales, as KIND/NAME"},
    {"autoscaler_min", CAPACITY(ENTITY_AUTOSCALER, NULL), STATIC, "its fewest replicas"},
    {"autoscaler_max", CAPACITY(ENTITY_AUTOSCALER, NULL), STATIC, "its most"},
    {"autoscaler_replicas", LOAD(ENTITY_AUTOSCALER, NULL), LIVE, "the replicas that there are"},
    {"autoscaler_wanted", LOAD(ENTITY_AUTOSCALER, NULL), LIVE, "the replicas that it wants"},
    {NULL},
};

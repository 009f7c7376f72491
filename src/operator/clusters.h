/* A site's Kubernetes clusters, for as long as its broker leads. This is all that the broker sees.
 *
 *     nodes           are hosts                                          docks.c
 *     pods and Jobs   are guests of the scheduler                        intake.c, parties.c
 *     members         that are placed on nodes become pods               members.c
 *     model servers   are found, told to the gateways, and scaled        servers.c
 *     entitlements    are written to quotas                              quotas.c
 *     custom objects  are submitted or applied                           requests.c, configuring.c
 *
 * Each compares what the cluster has with what the scheduler has, and does what is lacking. So a
 * restart, a lost reply and an outage are all mended in the same way. */
#pragma once

#include <uv.h>

#include "auth/secret.h"
#include "config/config.h"
#include "schedule/scheduler.h"
#include "store/journal.h"

/* In the store, CLUSTER/NAME follows this, for the servers that were last found. */
#define CLUSTERS_PREFIX "kubernetes/"

/* CLUSTER/KEY follows this. */
#define CLUSTERS_ADMISSION_PATH "/kubernetes/admit/"

/* A call to the broker on behalf of an object. */
struct site_errand {
    const char *method;
    struct slice params;
    const char *account;
    const char *consumer; /* the one that it may use; NULL for an administrator */
    /* `answer` is the items, or else the result. This may be called at once. */
    void (*done)(void *context, struct slice answer, const struct error *error);
    void *context;
};

struct site_call;

/* What they need of the broker. Each call gets `context`. */
struct clusters_site {
    uv_loop_t *loop;
    struct scheduler *scheduler;
    struct journal *journal;
    char name[9];                /* a short word that no other site has */
    const char *authority_pem;   /* that vouches for the broker */
    struct secret admission_key; /* in the path of its webhook */
    const char *volume;          /* or NULL */

    void (*step)(void *context);                            /* the scheduler has had events */
    void (*recast)(void *context);                          /* servers or addresses have changed */
    void (*relaunch)(void *context, const struct job *job); /* its rank 0 now has an address */
    /* Requests in the gateways' queues; -1 if they cannot be gone by. */
    int64_t (*count_waiting)(void *context, const char *service);
    /* The configuration in force, and its file's path, which may be NULL. */
    struct slice (*configuration)(void *context, const char **path);
    /* *slot holds the call until it is done or abandoned. */
    void (*call)(void *context, const struct site_errand *errand, struct site_call **slot);
    void (*abandon)(struct site_call **slot);
    void *context;
};

/* Destroy it after the scheduler, which holds its fences. */
struct clusters *clusters_create(void);
void clusters_destroy(struct clusters *clusters);

bool clusters_restore(struct clusters *clusters, struct slice name, struct slice record);

/* A term has begun, with all records restored; or has ended. The second is safe to repeat. The
 * settings must last until others replace them. */
void clusters_begin(struct clusters *clusters, const struct clusters_site *site,
                    const cluster_settings_array *settings);
void clusters_end(struct clusters *clusters);

/* After a change of policy. With `have_changed`, each cluster is read anew. */
void clusters_reconfigure(struct clusters *clusters, const cluster_settings_array *settings,
                          bool have_changed);

/* Fails if those settings would lose track of pods of tutti's own jobs. */
bool clusters_check_removals(const struct clusters *clusters,
                             const cluster_settings_array *settings, struct error *error);

/* An order for a member on a node, which is on disk. `launch` is as in schedule/launch.h, and only
 * for the launch of one that is no guest. */
void clusters_order(struct clusters *clusters, const struct effect *effect, struct slice launch);

/* A job's change is on disk. */
void clusters_note_job(struct clusters *clusters, const struct job *job);

/* Of a member that is a pod; NULL until it has one. The caller frees it. */
char *clusters_address_of(const struct clusters *clusters, const struct job *job, int64_t rank);

/* Whether a running job's other members are held back until rank 0's pod has an address. */
bool clusters_awaits_address(const struct clusters *clusters, const struct job *job);

/* Adds the servers that have been found to the `services` of config/cast.h. */
void clusters_put_cast(const struct clusters *clusters, struct msgpack_open services);

/* A gateway has had requests for one of those. */
void clusters_note_demand(struct clusters *clusters, struct slice service, int64_t arrivals);

/* Adds the entities of one of the kinds that an ontology does not keep. */
void clusters_describe(const struct clusters *clusters, enum entity_kind kind,
                       struct ontology *ontology);

/* Answers an AdmissionReview. A standby can too, from the settings alone. */
void clusters_admit(const struct clusters *clusters, const struct cluster_settings *settings,
                    struct slice review, struct buffer *out);

/* A pod's log, as the records of wire/output.h. */
struct log_reader {
    struct member_id id;
    const struct machine *machine;
    int64_t offset;
    bool follows;
    void (*received)(void *context, struct slice records);
    void (*ended)(void *context, const struct error *error); /* the log is gone by then */
    void *context;
};

/* Callbacks come later. NULL, with the error, if its cluster cannot be asked. */
struct pod_log *clusters_open_log(struct clusters *clusters, const struct log_reader *reader,
                                  struct error *error);
void pod_log_pause(struct pod_log *log, bool pauses);
void pod_log_close(struct pod_log *log);

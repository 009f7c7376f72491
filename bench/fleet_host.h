/* One simulated agent, on a host with eight GPUs. Its jobs run until they are stopped. */
#pragma once

#include "client/uplink.h"
#include "schedule/report.h"

/* What all the hosts share, and count together. Times are on the steady clock. */
struct site {
    struct schema *schema;
    size_t registrations; /* that a broker has accepted */
    int64_t registered_at_ms;
    size_t members;
    int64_t launched_at_ms;
    size_t samples;
    int64_t slowest_answer_ms;
};

struct host {
    struct site *site;
    char *name;
    char *folder;
    struct badge badge; /* these two are for the owner to fill, by joining */
    int64_t config_digest;
    size_t cpu_count;
    unsigned samples;
    bool is_registered; /* with its last leader */
    struct feed feed;
    struct uplink *uplink;
    ARRAY(struct member_id) members;
};

void host_init(struct host *host, struct site *site, size_t number, size_t cpu_count,
               const char *parent_folder);

void host_connect(struct host *host, uv_loop_t *loop);

/* Changes 50 values, and reports them. */
void host_sample(struct host *host);

/* A resReq that selects this host once its last sample has come. The caller frees it. */
char *host_name_last_sample(const struct host *host);

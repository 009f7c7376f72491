/* The configuration file, read and checked in full. Once its readers have started, a configuration
 * never changes, so any thread may read it. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/buffer.h"
#include "classify/settings.h"
#include "cloud/settings.h"
#include "config/blueprint.h"
#include "config/broker_section.h"
#include "config/execution.h"
#include "config/kubernetes_section.h"
#include "config/overflow_section.h"
#include "config/scenario.h"
#include "config/store_section.h"
#include "config/volume_section.h"
#include "govern/governance.h"
#include "ontology/ontology.h"
#include "ontology/resreq.h"
#include "route/settings.h"
#include "wire/url.h"

/* A model server. Those that tutti starts come from a cast (config/cast.h). */
struct config_instance {
    const char *name;
    struct url url;       /* its path is the server's root, without /v1 */
    const char *api_key;  /* or NULL */
    const char *ca_pem;   /* whom to trust for it; NULL for the system's authorities */
    int64_t max_requests; /* 0 for the gateway's */
    bool is_draining;
    bool is_peer; /* the gateway of another cluster; see route/peers.h */
    enum route_role role;
    uint16_t bootstrap_port;            /* of an SGLang prefill instance; else 0 */
    const char *kv_events_address;      /* "tcp://HOST:PORT", or NULL */
    const char *kv_replay_address;      /* likewise; only with the first */
    const struct cast_service *service; /* NULL, like the rest, if tutti does not start it */
    int64_t job;
    int64_t attempt;
    const char *weights; /* a digest of them, if its KV cache is to be saved and restored */
};

/* A model name that clients may ask for. */
struct config_route {
    const char *name;
    struct resreq *resreq;
};

struct config_key {
    const char *secret;
    const struct consumer *consumer;
};

enum {
    CONFIG_MAX_SECTIONS = 24
};

/* Of what each section says; see config/change.h. */
struct config_digests {
    uint64_t of[CONFIG_MAX_SECTIONS];
};

struct config {
    struct schema *schema;
    struct ontology *ontology; /* the file's hosts, devices and instances, with pinned values */
    ARRAY(struct blueprint *) blueprints;
    ARRAY(const struct blueprint *) host_blueprints; /* see config_blueprint_of() */
    struct governance governance;
    struct metric_map *metrics; /* the built-in rules and the site's */
    ARRAY(const char *) elim_dirs;
    ARRAY(struct url) exporters; /* metrics pages that describe this host's devices */
    struct execution execution;
    struct store_settings store;
    struct broker_settings broker;
    struct volume_settings volume;
    cluster_settings_array clusters;
    struct cloud_settings cloud;
    struct overflow_settings overflow;
    ARRAY(struct config_instance) instances;
    struct {
        struct route_settings routing;
        int64_t max_requests; /* on each instance; 0 for no cap */
        int64_t drain_timeout_ms;
        const char *access_log; /* a path, "-" or NULL */
        const char *cert_pem;   /* both or neither */
        const char *key_pem;
        ARRAY(struct config_route) routes;
        ARRAY(struct config_key) keys;
        struct tier_settings tiers;
    } gateway;
    struct scenario scenario;
    ARRAY(const char *) warnings; /* as FILE:LINE:COLUMN: sentence */
    struct config_digests digests;
    struct buffer files_read; /* those that it names, as a map from paths to contents */
    struct arena arena;       /* holds the strings above */
};

/* How the reader, which is pure, sees files. The calls are those of os/file.h. */
struct config_files {
    bool (*read)(const char *path, size_t limit, struct buffer *out, struct error *error);
    bool (*is_folder)(const char *path);
    /* That of sense/machine_file.h. Only scenarios need it. */
    bool (*describe_machine)(struct slice xml, struct buffer *record, struct error *error);
    struct slice packed; /* in place of `read`: a map like `files_read` */
};

enum config_use {
    CONFIG_LIVE,     /* for a broker: hosts are sensed, so they may not state their hardware */
    CONFIG_SCENARIO, /* for --cluster and validate: either kind of file */
    CONFIG_AGENT,    /* these two read only their own sections; see config/bundle.h */
    CONFIG_GATEWAY,
};

/* A NULL path gives the defaults. Errors start with FILE:LINE:COLUMN. */
struct config *config_read(const char *path, enum config_use use, const struct config_files *files,
                           struct error *error);

/* The same for a file's text that is at hand. Other files are still found from `path`. */
struct config *config_read_text(const char *path, struct slice text, enum config_use use,
                                const struct config_files *files, struct error *error);
void config_destroy(struct config *config);

/* Whether a file is meant as a request, and so is refused as a configuration. */
bool config_text_is_request(struct slice text);

/* Whether a file, which may be faulty in other ways, has a `store` that is not SQLite. */
bool config_text_names_etcd(struct slice text);

/* The file that a stated host's processors come from, or NULL. */
const struct blueprint *config_blueprint_of(const struct config *config, struct entity host);

/* Adds an instance from the command line. With a NULL name it is named HOST:PORT. */
bool config_add_backend(struct config *config, const char *name, struct slice url,
                        struct error *error);

bool config_has_same_url(const struct config_instance *a, const struct config_instance *b);

/* Whether a server that is watched and connected to as `a` can go on as `b`. */
bool config_reaches_alike(const struct config_instance *a, const struct config_instance *b);

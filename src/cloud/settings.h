/* The `cloud` section of the configuration. Its strings last as that does. */
#pragma once

#include "base/array.h"
#include "govern/consumer.h"
#include "ontology/schema.h"

struct cloud_value {
    resource_id resource;
    struct value value;
};

/* A kind of machine that may be asked for. A size of 0, or -1 for GPUs, is left to its provider to
 * say. */
struct cloud_template {
    const char *id; /* its provider's */
    int64_t cpus;
    int64_t mem_bytes;
    int64_t gpus;
    int64_t most_hosts;
    double price; /* by the hour */
    ARRAY(struct cloud_value) values;
    /* The site's own, which are only powered up and down. They need no token and have no price. */
    ARRAY(const char *) own_hosts;
};

struct cloud_provider {
    const char *name;
    const char *plugin; /* the folder that has scripts/ */
    const char *conf;
    const char *join;              /* a program; NULL only if all its hosts are the site's own */
    ARRAY(const char *) variables; /* each NAME=VALUE */
    bool names_by_address;
    int64_t timeout_ms;
    ARRAY(struct cloud_template) templates;
};

/* For the machines of a consumer and all below it. What is not capped is infinite. */
struct cloud_budget {
    const char *path;
    double most_hosts;
    double most_per_hour;
    double most_per_month;
};

struct cloud_settings {
    int64_t after_ms;
    int64_t idle_ms;
    int64_t join_ms;
    int64_t poll_ms;
    ARRAY(struct cloud_provider) providers;
    ARRAY(struct cloud_budget) budgets; /* the cluster's, for "/", and then consumers' */
};

/* Each may give NULL. */
const struct cloud_provider *cloud_find_provider(const struct cloud_settings *settings,
                                                 const char *name);
const struct cloud_template *cloud_find_template(const struct cloud_provider *provider,
                                                 const char *id);

void cloud_settings_free(struct cloud_settings *settings);

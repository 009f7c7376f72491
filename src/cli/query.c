/* The commands that list entities, and schema: from a broker, or from a file. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/listing_view.h"
#include "cli/session.h"
#include "cli/site.h"
#include "ontology/listing.h"

static const struct {
    const char *method;
    const char *live_columns;
    const char *file_columns; /* a file has no load to show */
} kinds[] = {
    [ENTITY_HOST] = {"hosts.list",
                     "host_state,ncpus,r15s,mem,maxmem,ngpus,gpu_model,gpu_util,drain_reason",
                     "ncpus,maxmem,ngpus,gpu_model"},
    [ENTITY_DEVICE] = {"devices.list",
                       "gpu_model,device_state,gpu_util,gpu_mem_free,gpu_mem_total,gpu_power,gpu_"
                       "temperature,drain_reason",
                       "gpu_model,gpu_mem_total"},
    [ENTITY_INSTANCE] =
        {"instances.list",
         "healthy,model_name,active_requests,queue_depth,kv_cache_usage_pct,ttft_p95", "url"},
    [ENTITY_CLUSTER] = {"clusters.list", "cluster_state,cluster_nodes,cluster_gpus,cluster_gpus_"
                                         "free,cluster_waiting,cluster_jobs_sent,"
                                         "cluster_pods,cluster_allows,cluster_problem"},
    [ENTITY_POD] = {"pods.list",
                    "pod_phase,consumer,pod_job,pod_gpus,pod_cpus,pod_mem,pod_restarts,hname"},
    [ENTITY_QUOTA] =
        {"quotas.list",
         "consumer,quota_gpus,quota_gpus_used,quota_gpus_most,quota_waiting,quota_parent"},
    [ENTITY_AUTOSCALER] =
        {"autoscalers.list",
         "autoscaler_target,autoscaler_min,autoscaler_max,autoscaler_replicas,autoscaler_wanted"},
};

static struct slice resreq_of(const struct invocation *invocation)
{
    return slice_of(invocation->operands.count ? invocation->operands.items[0] : NULL);
}

static bool list_from_file(const struct invocation *invocation, enum entity_kind kind,
                           struct error *error)
{
    struct config *config = site_read(invocation->cluster, CONFIG_SCENARIO, error);
    struct listing_query query = {0};
    bool ok = config && listing_query(&query, config->ontology, kind, resreq_of(invocation), error);
    if (ok) {
        struct buffer schema = {0};
        struct buffer row = {0};
        struct listing_view view;
        listing_put_schema(&schema, config->schema);
        ok = listing_view_begin(&view, invocation, kinds[kind].file_columns, buffer_slice(&schema),
                                buffer_slice(&query.summary), error);
        for (size_t i = 0; ok && i < query.count; i++, row.size = 0) {
            listing_put_entity(&row, config->ontology, (struct entity){kind, query.rows[i]}, 0);
            listing_view_add(&view, buffer_slice(&row));
        }
        listing_view_end(&view, ok);
        buffer_free(&row);
        buffer_free(&schema);
    }
    listing_query_free(&query);
    config_destroy(config);
    return ok;
}

static bool any_has(struct slice entities, const char *name)
{
    for (struct slice entity; msgpack_take(&entities, &entity);) {
        if (msgpack_get(msgpack_get(entity, "values"), name).size)
            return true;
    }
    return false;
}

static bool list_from_broker(const struct invocation *invocation, enum entity_kind kind,
                             struct error *error)
{
    struct buffer params = {0}, rows = {0}, summary = {0}, schema = {0};
    msgpack_put_string(msgpack_field(msgpack_begin_map(&params), "resreq"), resreq_of(invocation));
    struct session session;
    bool ok = session_open(&session, invocation, error) &&
              client_call(&session.client, kinds[kind].method, buffer_slice(&params), &rows,
                          &summary, error) &&
              (invocation->json || client_call(&session.client, "schema.list", (struct slice){0},
                                               &schema, NULL, error));
    session_close(&session);
    if (ok) {
        struct listing_view view;
        char *columns =
            text_format("%s%s", kinds[kind].live_columns,
                        any_has(buffer_slice(&rows), "gpu_mig_profile") ? ",gpu_mig_profile" : "");
        ok = listing_view_begin(&view, invocation, columns, buffer_slice(&schema),
                                buffer_slice(&summary), error);
        free(columns);
        if (ok)
            listing_view_add(&view, buffer_slice(&rows));
        listing_view_end(&view, ok);
    }
    buffer_free(&schema);
    buffer_free(&summary);
    buffer_free(&rows);
    buffer_free(&params);
    return ok;
}

int command_entities(struct invocation *invocation, struct error *error)
{
    enum entity_kind kind = 0;
    while (kind + 1 < ENTITY_KIND_COUNT &&
           !slice_starts_with(slice_of(kinds[kind].method), invocation->command->name))
        kind++;
    bool ok = (invocation->cluster ? list_from_file : list_from_broker)(invocation, kind, error);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

int command_schema(struct invocation *invocation, struct error *error)
{
    struct buffer schema = {0};
    bool ok;
    if (invocation->cluster) {
        struct config *config = site_read(invocation->cluster, CONFIG_SCENARIO, error);
        if ((ok = config != NULL))
            listing_put_schema(&schema, config->schema);
        config_destroy(config);
    } else {
        ok = session_call_once(invocation, "schema.list", (struct slice){0}, &schema, NULL, error);
    }
    if (ok)
        listing_view_schema(invocation, buffer_slice(&schema));
    buffer_free(&schema);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

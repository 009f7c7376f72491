#include "broker/metrics.h"

#include "wire/prometheus_write.h"

static void write_jobs(const struct scheduler *scheduler, struct buffer *out)
{
    double counts[JOB_STATE_COUNT] = {0};
    ARRAY_EACH (job, &scheduler->jobs)
        counts[(*job)->state]++;
    prometheus_declare(out, "tutti_jobs", "gauge", "Jobs in each state.");
    for (enum job_state state = 0; state < JOB_STATE_COUNT; state++)
        prometheus_put(out, "tutti_jobs", PROMETHEUS_LABELS("state", job_state_name(state)),
                       counts[state]);
}

static void write_fleet(const struct fleet *fleet, struct buffer *out)
{
    double hosts = 0, cpus = 0, used_cpus = 0, used_gpus = 0, used_bytes = 0;
    ARRAY_EACH (slot, &fleet->machines) {
        const struct machine *machine = *slot;
        if (!machine)
            continue;
        const struct assets *used = &machine->used[TENSE_PRESENT];
        hosts += machine->up;
        cpus += machine->up ? (double)machine->cpus.count : 0;
        used_cpus += (double)used->of[ASSET_CPU] / 1000;
        used_bytes += (double)used->of[ASSET_MEM];
        used_gpus += (double)used->of[ASSET_GPU] / 1000;
    }
    prometheus_single(out, "tutti_hosts_up", "gauge", "Hosts whose agent is connected.", hosts);
    prometheus_single(out, "tutti_cpus", "gauge", "Hardware threads of those hosts.", cpus);
    prometheus_single(out, "tutti_allocated_cpus", "gauge", "Hardware threads that jobs hold.",
                      used_cpus);
    prometheus_single(out, "tutti_allocated_gpus", "gauge", "GPUs that jobs hold.", used_gpus);
    prometheus_single(out, "tutti_allocated_memory_bytes", "gauge", "Memory that jobs reserve.",
                      used_bytes);
}

static void write_instances(const struct ontology *ontology, struct buffer *out)
{
    static const struct {
        const char *name;
        const char *resource;
        const char *help;
    } gauges[] = {
        {"tutti_instance_up", "healthy", "Whether the model server answers."},
        {"tutti_instance_active_requests", "active_requests",
         "Requests that the gateway has open there."},
        {"tutti_instance_queued_requests", "queue_depth",
         "Requests that the model server has waiting."},
    };
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        resource_id id = schema_builtin(ontology_schema(ontology), gauges[i].resource);
        prometheus_declare(out, gauges[i].name, "gauge", gauges[i].help);
        for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_INSTANCE); row++) {
            struct entity instance = {ENTITY_INSTANCE, row};
            struct value value = ontology_get(ontology, instance, id);
            if (value.type != VALUE_UNKNOWN) /* Prometheus sets `instance` itself */
                prometheus_put(out, gauges[i].name,
                               PROMETHEUS_LABELS("name", ontology_name(ontology, instance)),
                               value.type == VALUE_BOOLEAN ? value.boolean : value.number);
        }
    }
}

void metrics_write(const struct broker *broker, struct buffer *out)
{
    prometheus_declare(out, "tutti_build_info", "gauge", "The running release.");
    prometheus_put(out, "tutti_build_info", PROMETHEUS_LABELS("version", TUTTI_VERSION), 1);
    prometheus_single(out, "tutti_store_available", "gauge", "Whether the store takes writes.",
                      broker->available);
    prometheus_single(out, "tutti_store_commits_total", "counter", "Batches synced to the store.",
                      (double)journal_commit_count(broker->journal));
    prometheus_single(out, "tutti_calls_total", "counter", "Calls by RPC and HTTP.",
                      (double)broker->call_count);
    write_jobs(&broker->scheduler, out);
    write_fleet(&broker->scheduler.fleet, out);
    write_instances(broker->ontology, out);
}

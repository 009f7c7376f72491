#include "broker/metrics.h"

static void declare(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP tutti_%s %s\n# TYPE tutti_%s %s\n", name, help, name, type);
}

static void put_single(struct buffer *out, const char *name, const char *type, const char *help,
                       double number)
{
    declare(out, name, type, help);
    buffer_printf(out, "tutti_%s %.15g\n", name, number);
}

static void put_labelled(struct buffer *out, const char *name, const char *label, const char *value,
                         double number)
{
    buffer_printf(out, "tutti_%s{%s=\"", name, label);
    for (const char *at = value; *at; at++) {
        const char *escape = *at == '"'    ? "\\\""
                             : *at == '\\' ? "\\\\"
                             : *at == '\n' ? "\\n"
                                           : NULL;
        buffer_append_slice(out, escape ? slice_of(escape) : (struct slice){at, 1});
    }
    buffer_printf(out, "\"} %.15g\n", number);
}

static void write_jobs(const struct scheduler *scheduler, struct buffer *out)
{
    double counts[JOB_STATE_COUNT] = {0};
    ARRAY_EACH (job, &scheduler->jobs)
        counts[(*job)->state]++;
    declare(out, "jobs", "gauge", "Jobs in each state.");
    for (enum job_state state = 0; state < JOB_STATE_COUNT; state++)
        put_labelled(out, "jobs", "state", job_state_name(state), counts[state]);
}

static void write_fleet(const struct fleet *fleet, struct buffer *out)
{
    double hosts = 0, cpus = 0, used_cpus = 0, used_gpus = 0, used_bytes = 0;
    ARRAY_EACH (slot, &fleet->machines) {
        const struct machine *machine = *slot;
        if (!machine)
            continue;
        hosts += machine->up;
        cpus += machine->up ? (double)machine->cpus.count : 0;
        used_cpus += (double)machine->used.cpu_milli / 1000;
        used_bytes += (double)machine->used.mem_bytes;
        ARRAY_EACH (gpu, &machine->used.gpus)
            used_gpus += (double)gpu->milli / 1000;
    }
    put_single(out, "hosts_up", "gauge", "Hosts whose agent is connected.", hosts);
    put_single(out, "cpus", "gauge", "Hardware threads of those hosts.", cpus);
    put_single(out, "allocated_cpus", "gauge", "Hardware threads that jobs hold.", used_cpus);
    put_single(out, "allocated_gpus", "gauge", "GPUs that jobs hold.", used_gpus);
    put_single(out, "allocated_memory_bytes", "gauge", "Memory that jobs reserve.", used_bytes);
}

static void write_instances(const struct ontology *ontology, struct buffer *out)
{
    static const struct {
        const char *name;
        const char *resource;
        const char *help;
    } gauges[] = {
        {"instance_up", "healthy", "Whether the model server answers."},
        {"instance_active_requests", "active_requests",
         "Requests that the gateway has open there."},
        {"instance_queued_requests", "queue_depth", "Requests that the model server has waiting."},
    };
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        resource_id id = schema_builtin(ontology_schema(ontology), gauges[i].resource);
        declare(out, gauges[i].name, "gauge", gauges[i].help);
        for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_INSTANCE); row++) {
            struct entity instance = {ENTITY_INSTANCE, row};
            struct value value = ontology_get(ontology, instance, id);
            if (value.type != VALUE_UNKNOWN) /* Prometheus sets `instance` itself */
                put_labelled(out, gauges[i].name, "name", ontology_name(ontology, instance),
                             value.type == VALUE_BOOLEAN ? value.boolean : value.number);
        }
    }
}

void metrics_write(const struct broker *broker, struct buffer *out)
{
    declare(out, "build_info", "gauge", "The running release.");
    put_labelled(out, "build_info", "version", TUTTI_VERSION, 1);
    put_single(out, "store_available", "gauge", "Whether the store takes writes.",
               broker->available);
    put_single(out, "store_commits_total", "counter", "Batches synced to the store.",
               (double)journal_commit_count(broker->journal));
    put_single(out, "calls_total", "counter", "Calls by RPC and HTTP.", (double)broker->call_count);
    write_jobs(&broker->scheduler, out);
    write_fleet(&broker->scheduler.fleet, out);
    write_instances(broker->ontology, out);
}

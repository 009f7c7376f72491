#include "hosts.h"

#include "agent/agent.h"
#include "brokers.h"
#include "config/bundle.h"
#include "errand.h"
#include "promises.h"
#include "sense/sensors.h"

struct sensors {
    const struct schema *schema;
    struct reading_sink sink;
    struct layout_cpu cpus[HOST_CPUS];
};

static struct {
    struct host all[MOST_HOSTS];
    int64_t config_digest;
} hosts;

struct host *host_of(const struct node *node)
{
    return &hosts.all[node->number];
}

static void on_restart(void *context)
{
    (void)context;
    world_fail("an agent is told that the configuration has changed");
}

bool badge_save(struct badge *badge, struct error *error)
{
    (void)error;
    struct host *host = CONTAINER_OF(badge, struct host, badge);
    host->brokers.size = 0;
    addresses_spell(&badge->brokers, &host->brokers);
    return true;
}

static void start_agent(struct node *node)
{
    struct host *host = host_of(node);
    struct error error;
    host->badge.brokers.all.count = 0;
    addresses_add(&host->badge.brokers, buffer_slice(&host->brokers), &error);
    struct agent_options options = {
        world.config,
        {"/dev/null/state", &host->badge, hosts.config_digest, on_restart},
        node->name};
    struct process *process = process_create(node, agent_role.stop, NULL);
    process->state = agent_role.start(&process->loop, &options, &error);
    REQUIRE(process->state, "an agent cannot start: %s", error.message);
}

static void on_joined(void *context, struct slice answer)
{
    (void)answer;
    struct node *node = context;
    promises_expect_audit("fleet.join", "the agent of %s", node->name);
    start_agent(node);
    world.current = world.users->process;
}

void hosts_join(const char *token)
{
    for (struct node *node = world.hosts; node < world.hosts + world.host_count; node++) {
        struct errand *errand = errand_send(0, "fleet.join", on_joined, node);
        errand->hello = (struct frame_hello){"agent", node->name, token};
        errand_put(errand, "public_key", node->name);
    }
}

void hosts_begin(void)
{
    struct buffer bundle = {0};
    struct error error;
    REQUIRE(bundle_pack("/tutti.yaml", buffer_slice(&world.config_text),
                        buffer_slice(&world.config->files_read), CONFIG_AGENT, &bundle, &error),
            "%s", error.message);
    hosts.config_digest = bundle_digest(buffer_slice(&bundle));
    buffer_free(&bundle);
    for (struct node *node = world.hosts; node < world.hosts + world.host_count; node++) {
        struct host *host = host_of(node);
        *host = (struct host){node,
                              .heard_at_us = -1,
                              .first_heard_at_us = NEVER,
                              .absent_at_us = -1,
                              .drained_from_us = NEVER,
                              .drained_until_us = NEVER};
        node->start = start_agent;
        size_t known = chance(50) ? world.broker_count : 1; /* it must learn of the rest */
        for (size_t i = 0; i < known; i++)
            buffer_printf(&host->brokers, "%s%s", i ? "," : "", brokers_address(&world.brokers[i]));
    }
}

void hosts_end(void)
{
    for (struct host *host = hosts.all; host < hosts.all + world.host_count; host++) {
        ARRAY_FREE(&host->badge.brokers.all);
        buffer_free(&host->brokers);
    }
}

struct sensors *sensors_start(uv_loop_t *loop, const struct config *config,
                              struct reading_sink sink, void (*ready)(void *context),
                              struct error *error)
{
    (void)error;
    struct sensors *sensors = MEMORY_NEW(struct sensors);
    *sensors = (struct sensors){config->schema, sink};
    for (uint32_t i = 0; i < HOST_CPUS; i++)
        sensors->cpus[i] = (struct layout_cpu){.index = i, .core = i};
    world_after(pick_span(MS, 100 * MS), process_of(loop), ready, sink.context);
    return sensors;
}

void sensors_stop(struct sensors *sensors)
{
    free(sensors);
}

static void tell(struct sensors *sensors, const char *part, const char *name, struct value value)
{
    sensors->sink.take(sensors->sink.context,
                       &(struct reading){part, schema_builtin(sensors->schema, name), value}, 1);
}

void sensors_replay(struct sensors *sensors)
{
    static const char *const gpus[HOST_GPUS] = {"gpu0", "gpu1"};
    tell(sensors, NULL, "ncpus", value_number(HOST_CPUS));
    tell(sensors, NULL, "maxmem", value_number(65536));
    for (size_t i = 0; i < HOST_GPUS; i++) {
        tell(sensors, gpus[i], "device_type", value_string("gpu"));
        tell(sensors, gpus[i], "device_index", value_number((double)i));
        tell(sensors, gpus[i], "gpu_mem_total", value_number(81920));
    }
}

bool sensors_check_gpus(struct sensors *sensors, void (*checked)(void *context))
{
    (void)sensors, (void)checked;
    return false;
}

const struct layout_cpu *sensors_cpus(const struct sensors *sensors, size_t *count)
{
    *count = HOST_CPUS;
    return sensors->cpus;
}

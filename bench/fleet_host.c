#include "fleet_host.h"

#include <stdio.h>

#include "base/text.h"
#include "ontology/layout.h"
#include "os/clock.h"

#define NUMBER(amount)                                                                             \
    {                                                                                              \
        VALUE_NUMERIC, .number = (amount)                                                          \
    }
#define STRING(text)                                                                               \
    {                                                                                              \
        VALUE_STRING, .string = (text)                                                             \
    }
#define PRESENT                                                                                    \
    {                                                                                              \
        VALUE_BOOLEAN, .boolean = true                                                             \
    }

enum {
    FREE_MIB = 500000, /* `mem` counts the samples from here */
};

struct constant {
    const char *name;
    struct value value;
};

static const char *const gpus[] = {"gpu0", "gpu1", "gpu2", "gpu3", "gpu4", "gpu5", "gpu6", "gpu7"};

static const struct constant of_host[] = {
    {"type", STRING("X86_64")},
    {"arch", STRING("x86_64")},
    {"model", STRING("AMD_EPYC_9654")},
    {"kernel_version", STRING("6.8.0-45-generic")},
    {"status", STRING("ok")},
    {"server", PRESENT},
    {"avx2", PRESENT},
    {"avx512", PRESENT},
    {"rdma", PRESENT},
    {"maxmem", NUMBER(1 << 20)},
    {"numa_nodes", NUMBER(2)},
    {"l3_cache", NUMBER(384)},
    {"net_bandwidth", NUMBER(400)},
    {"disk_capacity", NUMBER(7 << 20)},
    {"tmp", NUMBER(90000)},
    {"swp", NUMBER(0)},
    {"r15s", NUMBER(0.5)},
    {"r1m", NUMBER(0.5)},
    {"r15m", NUMBER(0.5)},
    {"io", NUMBER(12)},
};

static const struct constant of_gpu[] = {
    {"gpu_vendor", STRING("NVIDIA")},
    {"gpu_model", STRING("NVIDIA H100 80GB HBM3")},
    {"gpu_driver_version", STRING("570.86.15")},
    {"gpu_cuda_version", STRING("12.8")},
    {"gpu_links", STRING("NV18 NV18 NV18 NV18 NV18 NV18 NV18 NV18")},
    {"gpu_healthy", PRESENT},
    {"gpu_compute_capability", NUMBER(9)},
    {"gpu_mem_total", NUMBER(81920)},
    {"gpu_mem_reserved", NUMBER(512)},
    {"gpu_power_limit", NUMBER(700)},
    {"gpu_processes", NUMBER(0)},
    {"gpu_sm_clock", NUMBER(1980)},
    {"gpu_mem_clock", NUMBER(2619)},
    {"gpu_nvlinks", NUMBER(18)},
    {"gpu_pcie_generation", NUMBER(5)},
    {"gpu_pcie_width", NUMBER(16)},
    {"gpu_ecc_corrected", NUMBER(0)},
    {"gpu_ecc_uncorrected", NUMBER(0)},
    {"gpu_last_xid", NUMBER(0)},
    {"device_numa_node", NUMBER(0)},
};

/* Each climbs by a step a second, and starts again after twenty. */
static const struct {
    const char *name;
    double least, step;
} gauges[] = {
    {"gpu_util", 60, 2},        {"gpu_mem_util", 20, 3},   {"gpu_power", 400, 11.3},
    {"gpu_temperature", 50, 1}, {"gpu_mem_used", 512, 16}, {"gpu_mem_free", 81408, -16},
};

static struct reading reading_of(const struct host *host, const char *part, const char *name,
                                 struct value value)
{
    return (struct reading){part, schema_builtin(host->site->schema, name), value};
}

static void give_gauges(struct host *host)
{
    struct reading readings[2 + COUNT_OF(gpus) * COUNT_OF(gauges)] = {
        reading_of(host, NULL, "mem", value_number(FREE_MIB + host->samples)),
        reading_of(host, NULL, "ut", value_number(host->samples % 20 / 20.0)),
    };
    struct reading *next = readings + 2;
    for (size_t gpu = 0; gpu < COUNT_OF(gpus); gpu++) {
        double steps = (double)((host->samples + gpu) % 20);
        for (size_t i = 0; i < COUNT_OF(gauges); i++)
            *next++ = reading_of(host, gpus[gpu], gauges[i].name,
                                 value_number(gauges[i].least + steps * gauges[i].step));
    }
    feed_take(&host->feed, readings, COUNT_OF(readings));
}

static void give(struct host *host, const char *part, const char *name, struct value value)
{
    struct reading reading = reading_of(host, part, name, value);
    feed_take(&host->feed, &reading, 1);
}

static void replay(void *context)
{
    struct host *host = context;
    give(host, NULL, "ncpus", value_number((double)host->cpu_count));
    for (size_t i = 0; i < COUNT_OF(of_host); i++)
        give(host, NULL, of_host[i].name, of_host[i].value);
    for (size_t gpu = 0; gpu < COUNT_OF(gpus); gpu++) {
        char uuid[64];
        snprintf(uuid, sizeof(uuid), "GPU-%08zx-0000-0000-0000-%12s", gpu, host->name);
        give(host, gpus[gpu], "gpu_uuid", value_string(uuid));
        for (size_t i = 0; i < COUNT_OF(of_gpu); i++)
            give(host, gpus[gpu], of_gpu[i].name, of_gpu[i].value);
    }
    give_gauges(host);
}

void host_init(struct host *host, struct site *site, size_t number, size_t cpu_count,
               const char *parent_folder)
{
    *host = (struct host){site, text_format("n%zu", number),
                          text_format("%s/n%zu", parent_folder, number), .cpu_count = cpu_count,
                          .feed = {site->schema, replay, host}};
}

void host_sample(struct host *host)
{
    if (!uplink_rpc(host->uplink))
        return;
    host->samples++;
    host->site->samples++;
    give_gauges(host);
}

char *host_name_last_sample(const struct host *host)
{
    return text_format("hname == '%s' && mem >= %u", host->name, FREE_MIB + host->samples);
}

static void on_registered(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct host *host = context;
    host->is_registered = !error;
    host->site->registrations += !error;
    host->site->registered_at_ms = clock_steady_ms();
}

static void on_connected(void *context, struct rpc *rpc)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_registered};
    struct host *host = context;
    struct layout_cpu *cpus = memory_zeroed(host->cpu_count, sizeof(*cpus));
    for (uint32_t i = 0; i < host->cpu_count; i++)
        cpus[i] = (struct layout_cpu){.index = i, .core = i};
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_text(msgpack_field(map, "boot_id"), host->name);
    layout_encode_cpus(map, cpus, host->cpu_count);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "members"));
    ARRAY_EACH (id, &host->members)
        member_report_encode(&(struct member_report){*id}, msgpack_item(list));
    rpc_call(rpc, "agent.register", buffer_slice(&params), &handlers, host);
    host->is_registered = false;
    buffer_free(&params);
    free(cpus);
}

static void end_member(struct host *host, size_t index)
{
    struct buffer params = {0};
    member_report_encode(&(struct member_report){host->members.items[index], MEMBER_EXITED},
                         &params);
    rpc_call(uplink_rpc(host->uplink), "member.report", buffer_slice(&params), NULL, NULL);
    buffer_free(&params);
    host->members.items[index] = host->members.items[--host->members.count];
    host->site->members--;
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct host *host = context;
    struct member_id id = member_id_decode(params);
    size_t index = 0;
    while (index < host->members.count &&
           !slice_equal(member_id_key(&id), member_id_key(&host->members.items[index])))
        index++;
    if (index == host->members.count && slice_is(method, "member.launch")) {
        ARRAY_PUSH(&host->members, id);
        host->site->members++;
        host->site->launched_at_ms = clock_steady_ms();
    } else if (index < host->members.count && slice_is(method, "member.stop")) {
        end_member(host, index);
    }
    rpc_reply(stream, (struct slice){0});
}

static void on_answered(void *context, int64_t sent_at_ms)
{
    struct site *site = ((struct host *)context)->site;
    int64_t taken_ms = clock_steady_ms() - sent_at_ms;
    if (taken_ms > site->slowest_answer_ms)
        site->slowest_answer_ms = taken_ms;
}

static void on_reconfigured(void *context)
{
    (void)context;
    fputs("bench_fleet: the brokers' configuration has changed\n", stderr);
    exit(1);
}

void host_connect(struct host *host, uv_loop_t *loop)
{
    struct uplink_origin origin = {host->folder, &host->badge, host->config_digest,
                                   on_reconfigured};
    host->uplink =
        uplink_start(loop, &(struct uplink_options){origin, "agent", host->name, &host->feed,
                                                    on_connected, on_called, on_answered, host});
}

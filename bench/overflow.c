/* What it costs to keep clusters in touch and to choose among them, as their hosts grow.
 *
 *     bench_overflow [CLUSTERS [HOSTS...]]        20 clusters, of 50, 500 and 5000 hosts
 *
 * Each cluster is the product's scheduler over made-up hosts of 32 CPUs and 8 GPUs, in one of four
 * regions, and is filled to between 50% and 97% of its GPUs. In each simulated second, every
 * cluster asks every other for its summary and its use, which is of 10 consumers. Traffic counts
 * the RPC frames both ways, without TLS and TCP. Then the first cluster chooses peers for jobs of 1
 * to 8 GPUs, of which a third are bound to a region, and each chosen peer judges one in a hundred
 * of them. Times are of one thread. */
#include <stdio.h>
#include <time.h>

#include "base/text.h"
#include "federate/census.h"
#include "federate/offer.h"
#include "federate/synopsis.h"
#include "wire/frame.h"

enum {
    CPUS = 32,
    GPUS = 8,
    CONSUMERS = 10,
    SECONDS = 10,
    KINDS = 24,
    CHOICES = 200000,
    MOST_HOSTS = 100000,
};

static const char *const regions[] = {"us-east", "us-west", "eu-west", "ap-south"};

struct site {
    char name[24];
    struct ontology *ontology;
    struct scheduler scheduler;
};

struct world {
    struct schema *schema;
    struct governance governance;
    struct overflow_settings settings; /* as if each were a peer of one more */
    struct site *sites;
    int count;
    struct atlas *atlas;
};

static double cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "bench_overflow: %s\n", why);
    exit(1);
}

static void add_host(struct site *site, const struct schema *schema, long number,
                     const char *region)
{
    struct layout_cpu cpus[CPUS] = {0};
    for (uint32_t i = 0; i < CPUS; i++)
        cpus[i].index = i;
    char name[32];
    snprintf(name, sizeof(name), "n%ld", number);
    struct machine *machine = fleet_add(&site->scheduler.fleet, slice_of(name), 1);
    ontology_pin(site->ontology, machine->entity, schema_builtin(schema, "region"),
                 value_string(region));
    ontology_pin(site->ontology, machine->entity, schema_builtin(schema, "maxmem"),
                 value_number(1 << 20));
    for (int index = 0; index < GPUS; index++) {
        snprintf(name, sizeof(name), "gpu%d", index);
        ontology_pin(site->ontology,
                     ontology_add_device(site->ontology, machine->entity, slice_of(name)),
                     schema_builtin(schema, "gpu_mem_total"), value_number(81920));
    }
    scheduler_host_up(&site->scheduler, machine, &(struct registration){"boot", cpus, CPUS}, 1);
}

static struct job *make_job(int64_t gpus, const char *region)
{
    struct job *job = job_create();
    job->request.name = text_copy("job");
    job->request.gpu_milli = 1000 * gpus;
    if (region)
        ARRAY_PUSH(&spec_edit(&job->request.spec)->security.regions, text_copy(region));
    return job;
}

static void build(struct world *world, int index, long hosts)
{
    struct site *site = &world->sites[index];
    snprintf(site->name, sizeof(site->name), "cluster%02d", index);
    site->ontology = ontology_create(world->schema);
    scheduler_init(&site->scheduler, site->ontology, &world->governance);
    for (long i = 0; i < hosts; i++)
        add_host(site, world->schema, i, regions[index % COUNT_OF(regions)]);
    struct error error;
    for (long i = 0; i < hosts * (50 + 47 * index / (world->count - 1)) / 100; i++) {
        struct job *job = make_job(GPUS, NULL);
        job->request.consumer = text_format("/team%ld", i % CONSUMERS);
        if (!scheduler_submit(&site->scheduler, job, 1, &error))
            fail(error.message);
    }
    scheduler_cycle(&site->scheduler, 1);
    site->scheduler.effects.count = 0;
    ARRAY_PUSH(&world->settings.peers,
               (struct peer_settings){site->name, .is_sent_work = index > 0, .most_jobs = 1000});
}

/* Returns the bytes of one exchange. */
static size_t exchange(struct world *world, int asker, int asked)
{
    const struct site *site = &world->sites[asked];
    struct buffer wire = {0}, params = {0}, answer = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_text(msgpack_field(map, "tree_from"), world->sites[0].name);
    msgpack_put_int(msgpack_field(map, "tree"), INT64_MAX);
    frame_write_call(&wire, 1, "peer.summary", buffer_slice(&params));
    buffer_free(&params);
    census_encode(&site->scheduler,
                  msgpack_field(synopsis_answer(&site->scheduler, site->name, &answer), "use"));
    frame_write(&wire, FRAME_END, 1, buffer_slice(&answer));
    if (asker == 0)
        atlas_hear(world->atlas, asked, msgpack_get(buffer_slice(&answer), "summary"), 1);
    size_t size = wire.size;
    buffer_free(&wire);
    buffer_free(&answer);
    return size;
}

static void time_summaries(struct world *world)
{
    size_t bytes = 0;
    double began_us = cpu_us();
    for (int i = 0; i < SECONDS * world->count * world->count; i++) {
        int asker = i % world->count, asked = i / world->count % world->count;
        bytes += asker == asked ? 0 : exchange(world, asker, asked);
    }
    int pairs = world->count * (world->count - 1);
    printf("%12.0f %14.0f %12.1f", (double)bytes / SECONDS / pairs, (double)bytes / SECONDS,
           (cpu_us() - began_us) / SECONDS / pairs);
}

static void time_choices(struct world *world)
{
    struct job *jobs[KINDS];
    int chosen[KINDS];
    for (int kind = 0; kind < KINDS; kind++)
        jobs[kind] = make_job(1 + kind % GPUS, kind % 3 ? NULL : regions[1 + kind / 3 % 3]);
    double began_us = cpu_us();
    for (int i = 0; i < CHOICES; i++)
        chosen[i % KINDS] = atlas_choose(world->atlas, &jobs[i % KINDS]->request, 0, true);
    printf(" %11.2f", (cpu_us() - began_us) / CHOICES);
    began_us = cpu_us();
    for (int i = 0; i < CHOICES / 100; i++) {
        struct error why = {ERROR_FAILED, "no peer was chosen"};
        if (chosen[i % KINDS] == ATLAS_NONE ||
            offer_judge(&world->sites[chosen[i % KINDS]].scheduler, jobs[i % KINDS], 1, &why) !=
                OFFER_NOW)
            fail(why.message);
    }
    printf(" %12.1f\n", (cpu_us() - began_us) * 100 / CHOICES);
    for (int kind = 0; kind < KINDS; kind++)
        job_destroy(jobs[kind]);
}

static void run(int clusters, long hosts)
{
    if (clusters < 4 || clusters > OVERFLOW_MOST_PEERS || hosts < 50 || hosts > MOST_HOSTS)
        fail("usage: bench_overflow [CLUSTERS [HOSTS...]], with 4 to 64 of 50 to 100000");
    struct world world = {schema_create(), .count = clusters,
                          .sites = memory_zeroed((size_t)clusters, sizeof(struct site))};
    governance_init(&world.governance);
    struct error error;
    for (int i = 0; i < CONSUMERS; i++) {
        char path[24];
        snprintf(path, sizeof(path), "/team%d", i);
        consumer_tree_add(world.governance.consumers, slice_of(path), &error);
    }
    for (int i = 0; i < clusters; i++)
        build(&world, i, hosts);
    world.settings.resreq =
        resreq_compile(SLICE("select(cluster_waiting < 100) order(cluster_gpus_free)"),
                       world.sites[0].ontology, &(size_t){0}, &error);
    if (!world.settings.resreq)
        fail(error.message);
    world.atlas = atlas_create(&world.settings, world.schema);
    printf("%8d %7ld ", clusters, hosts);
    time_summaries(&world);
    time_choices(&world);
    atlas_destroy(world.atlas);
    for (int i = 0; i < clusters; i++) {
        scheduler_free(&world.sites[i].scheduler);
        ontology_destroy(world.sites[i].ontology);
    }
    free(world.sites);
    resreq_destroy(world.settings.resreq);
    ARRAY_FREE(&world.settings.peers);
    governance_free(&world.governance);
    schema_destroy(world.schema);
}

int main(int count, char **arguments)
{
    int clusters = count > 1 ? (int)strtol(arguments[1], NULL, 10) : 20;
    printf("clusters   hosts   B/s a pair    B/s in all   summary µs   choice µs   verdict µs\n");
    for (int i = 2; i < count; i++)
        run(clusters, strtol(arguments[i], NULL, 10));
    for (long hosts = 50; count <= 2 && hosts <= 5000; hosts *= 10)
        run(clusters, hosts);
    return 0;
}

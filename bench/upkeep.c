/* Times the scheduler's part in running a large fleet, with no network or store.
 *
 *     bench_upkeep HOSTS
 *
 * Each host has 26 CPUs and 8 GPUs, and there is a health rule on the GPUs' temperature. Jobs of
 * one CPU fill four fifths of the fleet. Every event gets a cycle. Last, ten kinds of request are
 * left waiting for values that no host has, which makes each cycle look at every host. */
#include <stdio.h>
#include <time.h>

#include "base/text.h"
#include "schedule/scheduler.h"

enum {
    CPUS = 26,
    GPUS = 8,
    MOST_HOSTS = 100000,
    WAITING_KINDS = 10,
    VALUES_A_SECOND = 50,
    SECONDS = 10,
    TRIVIAL_JOBS = 400000,
    TRIVIAL_JOBS_A_MS = 5,
};

struct site {
    struct schema *schema;
    struct ontology *ontology;
    struct governance governance;
    struct scheduler scheduler;
    struct layout_cpu cpus[CPUS];
    int64_t now_ms;
};

static double cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "bench_upkeep: %s\n", why);
    exit(1);
}

static void step(struct site *site)
{
    scheduler_cycle(&site->scheduler, site->now_ms);
    site->scheduler.effects.count = 0;
}

static void pass(struct site *site, int64_t ms)
{
    site->now_ms += ms;
    if (site->now_ms % SCHEDULER_TICK_MS)
        return;
    scheduler_tick(&site->scheduler, site->now_ms);
    step(site);
}

static void set(struct site *site, struct entity entity, const char *name, struct value value)
{
    ontology_report(site->ontology, entity, schema_builtin(site->schema, name), value, 0);
}

static void add_host(struct site *site, long number)
{
    char name[32];
    snprintf(name, sizeof(name), "n%ld", number);
    struct entity host = fleet_add(&site->scheduler.fleet, slice_of(name), site->now_ms)->entity;
    set(site, host, "maxmem", value_number(1 << 20));
    for (int index = 0; index < GPUS; index++) {
        snprintf(name, sizeof(name), "gpu%d", index);
        struct entity gpu = ontology_add_device(site->ontology, host, slice_of(name));
        set(site, gpu, "gpu_mem_total", value_number(81920));
        set(site, gpu, "gpu_healthy", value_boolean(true));
        set(site, gpu, "gpu_links", value_string("NV18 NV18 NV18 NV18 NV18 NV18 NV18 NV18"));
    }
}

static struct job *submit(struct site *site, const char *resreq)
{
    struct error error;
    struct job *job = job_create();
    job->request.name = text_copy("job");
    job->request.resreq = text_copy(resreq);
    if (!scheduler_submit(&site->scheduler, job, site->now_ms, &error))
        fail(error.message);
    step(site);
    return job;
}

static void time_registration(struct site *site)
{
    double began_ms = cpu_ms();
    ARRAY_EACH (machine, &site->scheduler.fleet.machines) {
        scheduler_host_up(&site->scheduler, *machine,
                          &(struct registration){"boot", site->cpus, CPUS}, site->now_ms);
        step(site);
    }
    printf("all hosts register: %.0f ms\n", cpu_ms() - began_ms);
}

/* Writing the values is not the scheduler's work, so that is left out. */
static void time_values(struct site *site)
{
    static const char *const names[] = {"gpu_temperature", "gpu_util", "gpu_power", "gpu_mem_used",
                                        "r15s"};
    resource_id ids[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ids[i] = schema_builtin(site->schema, names[i]);
    double began_ms = cpu_ms();
    for (int second = 0; second < SECONDS; second++) {
        ARRAY_EACH (machine, &site->scheduler.fleet.machines) {
            for (size_t i = 0; i < VALUES_A_SECOND; i++)
                scheduler_value_changed(&site->scheduler, *machine, ids[i % COUNT_OF(ids)]);
        }
        pass(site, SCHEDULER_TICK_MS);
    }
    printf("%d values a host each second: %.1f%% of a core\n", VALUES_A_SECOND,
           (cpu_ms() - began_ms) / SECONDS / 10);
}

static void ignore(void *context, const struct scheduler *scheduler, int64_t first, int64_t count)
{
    (void)context;
    (void)scheduler;
    (void)first;
    (void)count;
}

static void time_trivial_jobs(struct site *site)
{
    double began_ms = cpu_ms();
    for (int i = 1; i <= TRIVIAL_JOBS; i++) {
        const struct job *job = submit(site, NULL);
        if (job->state != JOB_RUNNING)
            fail("a job did not start");
        struct member_report end = {{job->id, 1, 0}, MEMBER_EXITED};
        scheduler_report(&site->scheduler, job->allocation.members.items[0]->grant.machine, &end,
                         site->now_ms);
        step(site);
        site->scheduler.retention.told_until_ms = site->now_ms;
        retention_sweep(&site->scheduler, site->now_ms, ignore, NULL);
        if (i % TRIVIAL_JOBS_A_MS == 0)
            pass(site, 1);
    }
    printf("a trivial job, from its submission until it is forgotten: %.1f µs\n",
           1e3 * (cpu_ms() - began_ms) / TRIVIAL_JOBS);
}

static void time_waiting(struct site *site)
{
    for (int kind = 0; kind < WAITING_KINDS; kind++) {
        char *resreq = text_format("gpu_util > %d", 100 + kind);
        submit(site, resreq);
        free(resreq);
    }
    double began_ms = cpu_ms();
    for (int i = 0; i < SECONDS; i++)
        step(site);
    printf("a cycle with %d kinds waiting: %.1f ms\n", WAITING_KINDS,
           (cpu_ms() - began_ms) / SECONDS);
    time_values(site);
}

int main(int count, char **arguments)
{
    long hosts = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
    if (hosts < 1 || hosts > MOST_HOSTS)
        fail("usage: bench_upkeep HOSTS");
    struct site site = {schema_create(), .now_ms = SCHEDULER_TICK_MS};
    site.ontology = ontology_create(site.schema);
    governance_init(&site.governance);
    site.governance.keep_for_ms = 20000;
    struct resreq *hot = resreq_compile(SLICE("gpu_temperature > 90"), site.ontology, &(size_t){0},
                                        &(struct error){0});
    ARRAY_PUSH(&site.governance.health_rules, (struct health_rule){"hot", hot, true});
    scheduler_init(&site.scheduler, site.ontology, &site.governance);
    for (uint32_t i = 0; i < CPUS; i++)
        site.cpus[i].index = i;
    for (long i = 0; i < hosts; i++)
        add_host(&site, i);
    time_registration(&site);
    for (long i = 0; i < hosts * CPUS * 4 / 5; i++)
        submit(&site, NULL);
    time_values(&site);
    time_trivial_jobs(&site);
    time_waiting(&site);
    return 0;
}

/* What the usage ledger adds to the broker's steps on a large, busy cluster.
 *
 *     ninja -C build bench_ledger && build/bench_ledger */
#include <stdio.h>

#include "base/text.h"
#include "config/config.h"
#include "ledger/report.h"
#include "os/clock.h"

enum {
    HOSTS = 5000,
    GPUS = 8,
    CPUS = 64,
    DEPARTMENTS = 50,
    LEAVES = 5000,
    JOBS = 128000,
    ROUNDS = 101,
};

struct bench {
    struct scheduler scheduler;
    struct ledger *ledger;
    int64_t now_ms;
    size_t writes;
};

static void check(bool ok, const struct error *error)
{
    if (!ok) {
        fprintf(stderr, "%s\n", error->message);
        exit(EXIT_FAILURE);
    }
}

static void count_write(void *bench, const char *key, struct slice value)
{
    (void)key;
    (void)value;
    ((struct bench *)bench)->writes++;
}

/* Each leaf uses about 6.4 GPUs: 4 of its own, and 2.4 of which its department covers a part. */
static struct config *make_config(void)
{
    struct buffer yaml = {0};
    buffer_printf(&yaml, "hosts: {'h[1-%d]': {values: {cost_per_hour: 30}}}\nconsumers:\n", HOSTS);
    for (int i = 0; i < DEPARTMENTS; i++)
        buffer_printf(&yaml, "  /d%d: {own: {gpu: 500}}\n", i);
    for (int i = 0; i < LEAVES; i++)
        buffer_printf(&yaml, "  /d%d/t%d: {own: {gpu: 4}}\n", i % DEPARTMENTS, i);
    struct error error;
    struct config *config = config_read_text("bench.yaml", buffer_slice(&yaml), CONFIG_LIVE,
                                             &(struct config_files){0}, &error);
    check(config != NULL, &error);
    buffer_free(&yaml);
    return config;
}

static void add_host(struct bench *bench, int number)
{
    struct ontology *ontology = bench->scheduler.fleet.ontology;
    const struct schema *schema = ontology_schema(ontology);
    char name[32];
    snprintf(name, sizeof(name), "h%d", number);
    struct machine *machine = fleet_add(&bench->scheduler.fleet, slice_of(name), bench->now_ms);
    ontology_report(ontology, machine->entity, schema_builtin(schema, "maxmem"),
                    value_number(1 << 20), 0);
    for (int gpu = 0; gpu < GPUS; gpu++) {
        snprintf(name, sizeof(name), "gpu%d", gpu);
        ontology_report(ontology, ontology_add_device(ontology, machine->entity, slice_of(name)),
                        schema_builtin(schema, "gpu_mem_total"), value_number(81920), 0);
    }
    struct layout_cpu cpus[CPUS];
    for (uint32_t cpu = 0; cpu < CPUS; cpu++)
        cpus[cpu] = (struct layout_cpu){cpu};
    scheduler_host_up(&bench->scheduler, machine, &(struct registration){"boot", cpus, CPUS},
                      bench->now_ms);
}

static void submit(struct bench *bench, int leaf)
{
    struct job *job = job_create();
    job->request.consumer = text_format("/d%d/t%d", leaf % DEPARTMENTS, leaf);
    job->request.gpu_milli = 250;
    ARRAY_PUSH(&job->request.command, text_copy("x"));
    struct error error;
    check(request_complete(&job->request, &error) &&
              scheduler_submit(&bench->scheduler, job, bench->now_ms, &error),
          &error);
}

/* Returns the microseconds that were the ledger's. */
static int64_t step(struct bench *bench)
{
    scheduler_cycle(&bench->scheduler, bench->now_ms);
    int64_t began_us = clock_steady_us();
    ARRAY_EACH (effect, &bench->scheduler.effects) {
        if (effect->type == EFFECT_CHANGED)
            ledger_follow(bench->ledger, scheduler_find(&bench->scheduler, effect->member.job),
                          bench->now_ms);
    }
    bench->scheduler.effects.count = 0;
    ledger_end_step(bench->ledger, &bench->scheduler, bench->now_ms);
    return clock_steady_us() - began_us;
}

static int compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void measure(struct bench *bench, const char *title, int64_t every_ms, bool submits)
{
    int64_t us[ROUNDS];
    bench->writes = 0;
    for (int round = 0; round < ROUNDS; round++) {
        bench->now_ms += every_ms;
        if (submits)
            submit(bench, round);
        us[round] = step(bench);
    }
    qsort(us, ROUNDS, sizeof(*us), compare);
    int64_t median_us = us[ROUNDS / 2];
    printf("%-28s %8.3f ms  %.1f records\n", title, (double)median_us / 1000,
           (double)bench->writes / ROUNDS);
}

static void measure_report(const struct bench *bench, int64_t days)
{
    struct usage_query query;
    struct error error;
    struct buffer rows = {0}, total = {0};
    int64_t began_us = clock_steady_us();
    check(usage_query_read(&query, (struct slice){0}, bench->now_ms, &error) &&
              report_totals(bench->ledger, &query, bench->now_ms + days * CALENDAR_DAY_MS, &rows,
                            &total, &error),
          &error);
    printf("a report after %2d days       %8.3f ms  %.0f GPU-hours\n", (int)days,
           (double)(clock_steady_us() - began_us) / 1000,
           msgpack_number(msgpack_get(buffer_slice(&total), "gpu_hours"), 0));
    buffer_free(&rows);
    buffer_free(&total);
}

int main(void)
{
    struct config *config = make_config();
    struct ontology *ontology = ontology_clone(config->ontology);
    struct bench bench = {.now_ms = 20000 * CALENDAR_DAY_MS};
    bench.ledger = ledger_create((struct ledger_sink){count_write, &bench});
    scheduler_init(&bench.scheduler, ontology, &config->governance);
    for (int host = 1; host <= HOSTS; host++)
        add_host(&bench, host);
    for (int job = 0; job < JOBS; job++)
        submit(&bench, job % LEAVES);
    while (bench.ledger->entries.count < JOBS)
        step(&bench);
    printf("%d hosts, %d consumers, %d running members; medians\n", HOSTS, LEAVES, JOBS);
    measure(&bench, "a step that starts a job", 1, true);
    measure(&bench, "a step that changes nothing", SCHEDULER_TICK_MS, false);
    measure_report(&bench, 1);
    measure_report(&bench, 30);
    measure(&bench, "the first step of a day", CALENDAR_DAY_MS, false);
    ledger_destroy(bench.ledger);
    scheduler_free(&bench.scheduler);
    ontology_destroy(ontology);
    config_destroy(config);
    return EXIT_SUCCESS;
}

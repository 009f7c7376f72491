/* Times the scheduler's cycle on a full cluster, and on one of a tenth the size.
 *
 *     bench_rebalance [ROUNDS]
 *
 * The full one has 5,000 leaf consumers in 50 branches, 5,000 hosts of 8 GPUs and 64 CPUs, 128,000
 * running jobs and 100,000 waiting, of six shapes and three priorities. A third of the consumers
 * own GPUs, shares differ, and past use counts. Time is simulated, and victims stop at once. The
 * output is that of the other benchmarks: a line of JSON for each column of the table. */
#include <assert.h>
#include <malloc.h>
#include <stdio.h>
#include <time.h>

#include "config/config.h"
#include "schedule/scheduler.h"

enum {
    FULL_HOSTS = 5000,
    BRANCH_LEAVES = 100,
    GPUS = 8,
    CPUS = 64,
    RUNNING_PER_TEN_HOSTS = 256,
    WAITING_PER_HOST = 20,
    MOST_ROUNDS = 99,
    SIZES = 2,
    CALM_CYCLES = 5,
    MOST_CYCLES = 200,
};

enum figure {
    FIGURE_REBALANCE,
    FIGURE_UPHEAVAL,
    FIGURE_EVICTIONS,
    FIGURE_MEMORY,
    FIGURE_COUNT,
};

struct trial {
    int size; /* of hosts, and of leaves */
    struct config *config;
    struct ontology *ontology;
    struct scheduler scheduler;
    int64_t now_ms;
    unsigned short random[3];
    double figures[FIGURE_COUNT][MOST_ROUNDS];
};

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int random_below(struct trial *trial, int limit)
{
    return (int)(erand48(trial->random) * limit);
}

/* The reader is given the text in place of a path. */
static bool read_path_as_text(const char *path, size_t limit, struct buffer *out,
                              struct error *error)
{
    (void)limit;
    (void)error;
    buffer_append_text(out, path);
    return true;
}

/* Plans begin every other hour. That of 02:00 changes nothing, and that of 04:00 trebles the share
 * of every tenth consumer. */
static struct config *write_policy(struct trial *trial)
{
    struct buffer text = {0};
    struct error error;
    buffer_append_text(&text, "fairshare: {half_life: 7d}\nconsumers:\n");
    for (int i = 0; i < trial->size; i++)
        buffer_printf(&text, "  /b%d/c%d: {share: %d, own: {gpu: %d}}\n", i / BRANCH_LEAVES, i,
                      1 + i % 2, i % 3 ? 0 : 4);
    buffer_append_text(&text, "plans:\n  same: {from: '02:00', to: '04:00', consumers: {/b0: {}}}\n"
                              "  other:\n    from: '04:00'\n    to: '06:00'\n    consumers:\n");
    for (int i = 0; i < trial->size; i += 10)
        buffer_printf(&text, "      /b%d/c%d: {share: 3}\n", i / BRANCH_LEAVES, i);
    struct config *config = config_read(buffer_text(&text), CONFIG_LIVE,
                                        &(struct config_files){read_path_as_text}, &error);
    assert(config);
    buffer_free(&text);
    return config;
}

static void add_host(struct trial *trial, int number)
{
    const struct schema *schema = trial->config->schema;
    struct layout_cpu cpus[CPUS];
    char name[16];
    snprintf(name, sizeof(name), "n%d", number);
    struct machine *machine = fleet_add(&trial->scheduler.fleet, slice_of(name), trial->now_ms);
    ontology_pin(trial->ontology, machine->entity, schema_builtin(schema, "maxmem"),
                 value_number(1 << 20));
    for (int gpu = 0; gpu < GPUS; gpu++) {
        snprintf(name, sizeof(name), "gpu%d", gpu);
        ontology_pin(trial->ontology,
                     ontology_add_device(trial->ontology, machine->entity, slice_of(name)),
                     schema_builtin(schema, "gpu_mem_total"), value_number(81920));
    }
    for (uint32_t cpu = 0; cpu < CPUS; cpu++)
        cpus[cpu] = (struct layout_cpu){cpu, cpu / 32};
    scheduler_host_up(&trial->scheduler, machine, &(struct registration){"boot", cpus, CPUS},
                      trial->now_ms);
}

static void submit(struct trial *trial, int leaf, int gpus, int cpus, int priority)
{
    struct job *job = job_create();
    struct buffer path = {0};
    buffer_printf(&path, "/b%d/c%d", leaf / BRANCH_LEAVES, leaf);
    job->request.consumer = buffer_take(&path);
    job->request.gpu_milli = 1000 * (int64_t)gpus;
    job->request.cpu_milli = 1000 * (int64_t)cpus;
    job->request.mem_bytes = (int64_t)cpus << 33;
    job->request.priority = priority;
    bool ok = scheduler_submit(&trial->scheduler, job, trial->now_ms, &(struct error){0});
    assert(ok && job->state == JOB_WAITING);
}

/* Ends what has been told to stop. Returns how many members that was. */
static int obey(struct trial *trial)
{
    struct scheduler *scheduler = &trial->scheduler;
    int stops = 0;
    for (size_t i = 0; i < scheduler->effects.count; i++) {
        struct effect effect = scheduler->effects.items[i];
        if (effect.type != EFFECT_STOP)
            continue;
        struct member_report report = member_report_end(effect.member, MEMBER_EXITED, 143, "ended");
        scheduler_report(scheduler, effect.machine, &report, trial->now_ms);
        stops++;
    }
    scheduler->effects.count = 0;
    return stops;
}

/* The time of a tick and its cycle. */
static double cycle(struct trial *trial, int *evictions)
{
    double from_ms = now_ms();
    scheduler_tick(&trial->scheduler, trial->now_ms);
    scheduler_cycle(&trial->scheduler, trial->now_ms);
    double took_ms = now_ms() - from_ms;
    *evictions = obey(trial);
    return took_ms;
}

/* Until nothing has been evicted for a while. */
static void settle(struct trial *trial)
{
    for (int calm = 0, cycles = 0; calm < CALM_CYCLES && cycles < MOST_CYCLES; cycles++) {
        int evictions;
        trial->now_ms++;
        cycle(trial, &evictions);
        calm = evictions ? 0 : calm + 1;
    }
}

/* What runs fills every GPU, and all but a few CPUs. The waiting jobs then have their say. */
static void fill(struct trial *trial)
{
    static const int shapes[][2] = {{1, 2}, {1, 2}, {1, 4}, {2, 8}, {8, 32}, {0, 2}, {0, 3}};
    int plain = trial->size * RUNNING_PER_TEN_HOSTS / 10 - trial->size * GPUS;
    for (int i = 0; i < trial->size * GPUS; i++)
        submit(trial, i % trial->size, 1, 2, 0);
    settle(trial);
    for (int i = 0; i < plain; i++)
        submit(trial, i % trial->size, 0, i % 17 < 12 ? 3 : 2, 0);
    settle(trial);
    for (int i = 0; i < trial->size * WAITING_PER_HOST; i++) {
        const int *shape = shapes[random_below(trial, COUNT_OF(shapes))];
        submit(trial, random_below(trial, trial->size), shape[0], shape[1],
               random_below(trial, 10) ? 0 : 1 - 2 * random_below(trial, 2));
    }
    settle(trial);
}

static void tell_state(const struct trial *trial)
{
    size_t counts[JOB_STATE_COUNT] = {0};
    ARRAY_EACH (job, &trial->scheduler.jobs)
        counts[(*job)->state]++;
    fprintf(stderr, "%d hosts: %zu jobs run, and %zu wait in %zu lines\n", trial->size,
            counts[JOB_RUNNING], counts[JOB_WAITING], trial->scheduler.lines.all.count);
}

static double allocated_mib(void)
{
    struct mallinfo2 info = mallinfo2();
    return (double)(info.uordblks + info.hblkhd) / (1 << 20);
}

static void set_up(struct trial *trial, int size)
{
    double before_mib = allocated_mib();
    trial->size = size;
    trial->now_ms = PLAN_DAY_MS;
    trial->config = write_policy(trial);
    trial->ontology = ontology_clone(trial->config->ontology);
    scheduler_init(&trial->scheduler, trial->ontology, &trial->config->governance);
    for (int i = 0; i < size; i++)
        add_host(trial, i);
    fill(trial);
    ARRAY_FREE(&trial->scheduler.effects);
    trial->figures[FIGURE_MEMORY][0] = allocated_mib() - before_mib;
    tell_state(trial);
}

static void run_round(struct trial *trial, long round)
{
    const int64_t hour_ms = PLAN_DAY_MS / 24;
    int64_t midnight_ms = (trial->now_ms / PLAN_DAY_MS + 1) * PLAN_DAY_MS;
    int evictions;
    trial->now_ms = midnight_ms + 2 * hour_ms - 60000;
    settle(trial);
    trial->now_ms = midnight_ms + 2 * hour_ms;
    trial->figures[FIGURE_REBALANCE][round] = cycle(trial, &evictions);
    trial->now_ms = midnight_ms + 4 * hour_ms;
    trial->figures[FIGURE_UPHEAVAL][round] = cycle(trial, &evictions);
    trial->figures[FIGURE_EVICTIONS][round] = evictions;
    trial->figures[FIGURE_MEMORY][round] = trial->figures[FIGURE_MEMORY][0];
    settle(trial);
}

static void report(const struct trial trials[SIZES], enum figure figure, long rounds)
{
    static const char *const titles[][2] = {
        [FIGURE_REBALANCE] = {"A full rebalance", "ms"},
        [FIGURE_UPHEAVAL] = {"One that follows a change of shares", "ms"},
        [FIGURE_EVICTIONS] = {"Evictions in that one", "jobs"},
        [FIGURE_MEMORY] = {"Memory", "MiB"},
    };
    printf("{\"title\": \"%s\", \"unit\": \"%s\", \"rounds\": {", titles[figure][0],
           titles[figure][1]);
    for (size_t i = 0; i < SIZES; i++) {
        printf("%s\"%d hosts\": [", i ? ", " : "", trials[i].size);
        for (long round = 0; round < rounds; round++)
            printf("%s%.3f", round ? ", " : "", trials[i].figures[figure][round]);
        printf("]");
    }
    printf("}}\n");
}

int main(int count, char **arguments)
{
    static struct trial trials[SIZES];
    long rounds = count > 1 ? strtol(arguments[1], NULL, 10) : 5;
    if (count > 2 || rounds < 1 || rounds > MOST_ROUNDS) {
        fprintf(stderr, "usage: bench_rebalance [ROUNDS], with 1 to %d rounds\n", MOST_ROUNDS);
        return 2;
    }
    set_up(&trials[0], FULL_HOSTS / 10);
    set_up(&trials[1], FULL_HOSTS);
    for (long round = 0; round < rounds; round++) {
        for (size_t i = 0; i < SIZES; i++)
            run_round(&trials[i], round);
    }
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        report(trials, figure, rounds);
    return 0;
}

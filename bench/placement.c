/* Times the scheduler as it places work on hosts of 8 GPUs, 128 CPUs and 1 TiB, which stand 16 to
 * a rack and 256 to a block. placement.py and gang.py run it.
 *
 *     bench_placement jobs HOSTS      reads lines of GPUS CPUS GIB, and prints the µs for each
 *     bench_placement gang HOSTS      prints the ms for 1,024 members of 8 GPUs
 *
 * Each request is submitted and gets a cycle of its own, in which it must start. Before the gang
 * comes, every host is filled, and then a random half of them are emptied. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "sim/bring_up.h"

enum {
    RACK_HOSTS = 16,
    BLOCK_HOSTS = 256,
    MOST_HOSTS = 1000000,
    GANG_MEMBERS = 1024,
    NOW_MS = 1000,
};

struct job_size {
    int64_t gpus;
    int64_t cpus;
    int64_t gib;
};

static const struct job_size WHOLE_HOST = {8, 96, 768};

static double cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "bench_placement: %s\n", why);
    exit(1);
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

static void set_up(struct scheduler *scheduler, long hosts)
{
    struct buffer text = {0};
    struct error error;
    buffer_append_text(&text, "hosts:\n");
    for (long i = 0; i < hosts; i++)
        buffer_printf(&text,
                      "  n%ld: {gpus: 8, gpu_mem: 80GiB, cpus: 128, mem: 1TiB, "
                      "values: {rack: r%ld, block: b%ld}}\n",
                      i, i / RACK_HOSTS, i / BLOCK_HOSTS);
    struct config *config = config_read(buffer_text(&text), CONFIG_SCENARIO,
                                        &(struct config_files){read_path_as_text}, &error);
    if (!config)
        fail(error.message);
    buffer_free(&text);
    scheduler_init(scheduler, config->ontology, &config->governance);
    bring_up_all(scheduler, config, NOW_MS);
    scheduler_cycle(scheduler, NOW_MS);
}

static void place(struct scheduler *scheduler, struct job_size size, int64_t members)
{
    struct job *job = job_create();
    struct error error;
    job->request.gpu_milli = 1000 * size.gpus;
    job->request.cpu_milli = 1000 * size.cpus;
    job->request.mem_bytes = size.gib << 30;
    job->request.members = members;
    if (!scheduler_submit(scheduler, job, NOW_MS, &error))
        fail(error.message);
    scheduler_cycle(scheduler, NOW_MS);
    scheduler->effects.count = 0;
    if (job->state != JOB_RUNNING)
        fail("a request did not start; give more hosts");
}

static double time_jobs_us(struct scheduler *scheduler)
{
    ARRAY(struct job_size) sizes = {0};
    for (char line[80], *rest; (rest = fgets(line, sizeof(line), stdin));) {
        struct job_size size;
        size.gpus = strtol(rest, &rest, 10);
        size.cpus = strtol(rest, &rest, 10);
        size.gib = strtol(rest, &rest, 10);
        ARRAY_PUSH(&sizes, size);
    }
    if (!sizes.count)
        fail("there are no requests on standard input");
    double from_us = cpu_us();
    ARRAY_EACH (size, &sizes)
        place(scheduler, *size, 1);
    double each_us = (cpu_us() - from_us) / (double)sizes.count;
    ARRAY_FREE(&sizes);
    return each_us;
}

static void end(struct scheduler *scheduler, struct job *job)
{
    scheduler_cancel(scheduler, job, STOP_KILL, NOW_MS);
    for (size_t i = 0; i < scheduler->effects.count; i++) {
        struct effect effect = scheduler->effects.items[i];
        if (effect.type != EFFECT_STOP)
            continue;
        struct member_report report = member_report_end(effect.member, MEMBER_EXITED, 143, "ended");
        scheduler_report(scheduler, effect.machine, &report, NOW_MS);
    }
    scheduler->effects.count = 0;
}

static double time_gang_ms(struct scheduler *scheduler, long hosts)
{
    unsigned short random[3] = {0};
    for (long i = 0; i < hosts; i++)
        place(scheduler, WHOLE_HOST, 1);
    for (long id = 1; id <= hosts; id++) {
        if (erand48(random) < 0.5)
            end(scheduler, scheduler_find(scheduler, id));
    }
    scheduler_cycle(scheduler, NOW_MS);
    double from_us = cpu_us();
    place(scheduler, WHOLE_HOST, GANG_MEMBERS);
    return (cpu_us() - from_us) / 1000;
}

int main(int count, char **arguments)
{
    static struct scheduler scheduler;
    long hosts = count == 3 ? strtol(arguments[2], NULL, 10) : 0;
    bool is_gang = count == 3 && strcmp(arguments[1], "gang") == 0;
    if (hosts < 1 || hosts > MOST_HOSTS || (!is_gang && strcmp(arguments[1], "jobs") != 0)) {
        fprintf(stderr, "usage: bench_placement jobs|gang HOSTS, with 1 to %d hosts\n", MOST_HOSTS);
        return 2;
    }
    set_up(&scheduler, hosts);
    printf("%.3f\n", is_gang ? time_gang_ms(&scheduler, hosts) : time_jobs_us(&scheduler));
    return 0;
}

/* LSF's load indices, and pressure.
 *
 * A rate is an exponential average of a counter's growth, as the kernel's load averages are. The
 * first sample has nothing to compare with and gives the mean since boot, as vmstat does; the
 * second follows soon and replaces it. */
#include "sense/probe.h"

enum {
    FIRST_INTERVAL_MS = 1000,
    INTERVAL_MS = 5000,
};

struct average {
    double value;
    double seconds; /* how much time it has seen */
};

/* How fast `count` grows against `base`, which is time in some unit. */
struct rate {
    bool started;
    double count;
    double base;
    struct average average;
};

struct load {
    bool started;
    int64_t last_ms;
    double seconds; /* since the last sample */
    struct average run_queue;
    struct rate use, paging, disk, received, sent;
};

/* While it is younger than its window, an average is the plain mean of what it has seen. */
static double average_add(struct average *average, double value, double seconds, double window)
{
    if (!isfinite(value) || seconds <= 0)
        return NAN;
    average->seconds += seconds;
    double weight = fmax(1 - exp(-seconds / window), seconds / average->seconds);
    average->value += weight * (value - average->value);
    return average->value;
}

static double rate_add(struct rate *rate, double count, double base, double seconds)
{
    if (isnan(count) || isnan(base))
        return NAN;
    double growth = (count - rate->count) / (base - rate->base);
    bool first = !rate->started;
    *rate = (struct rate){true, count, base, rate->average};
    if (first)
        return growth;
    return growth < 0 ? NAN : average_add(&rate->average, growth, seconds, 60); /* < 0: a reset */
}

static void add_rounded(struct sample *sample, const char *name, double number)
{
    sample_number(sample, name, round(number * 1000) / 1000);
}

static void describe_run_queue(struct load *load, struct sysfs *files, struct slice stat,
                               struct sample *sample)
{
    struct slice averages = sysfs_text(files, "/proc/loadavg");
    double one_minute = sysfs_next_number(&averages);
    sysfs_next_number(&averages);
    /* Like the kernel's averages it counts tasks that wait for a disk; not this thread, though. */
    double now =
        sysfs_field_number(stat, "procs_running") + sysfs_field_number(stat, "procs_blocked") - 1;
    double recent = average_add(&load->run_queue, now < 0 ? 0 : now, load->seconds, 15);
    add_rounded(sample, "r15s", load->started ? recent : one_minute);
    sample_number(sample, "r1m", one_minute);
    sample_number(sample, "r15m", sysfs_next_number(&averages));
}

static void describe_use(struct load *load, struct slice stat, struct sample *sample)
{
    enum {
        IDLE = 3,
        IO_WAIT = 4,
        COLUMNS = 8
    }; /* later columns count guests a second time */
    struct slice columns = sysfs_field(stat, "cpu");
    double busy = 0;
    double total = 0;
    for (int column = 0; column < COLUMNS; column++) {
        double ticks = sysfs_next_number(&columns);
        total += ticks;
        busy += column == IDLE || column == IO_WAIT ? 0 : ticks;
    }
    double use = rate_add(&load->use, busy, total, load->seconds);
    add_rounded(sample, "ut", use > 1 ? 1 : use); /* the I/O wait column can run backwards */
}

/* Only adapters count, since a bridge, bond or tunnel repeats their traffic. */
static double adapter_bytes(struct sysfs *files, const char **adapters, const char *counter)
{
    double total = *adapters ? 0 : NAN;
    for (; *adapters; adapters++) {
        int size = (int)(strrchr(*adapters, '/') - *adapters);
        total += sysfs_number(files, "%.*s/statistics/%s", size, *adapters, counter);
    }
    return total;
}

static void describe_traffic(struct load *load, struct sysfs *files, struct sample *sample)
{
    double uptime = sysfs_number(files, "/proc/uptime");
    struct slice vmstat = sysfs_text(files, "/proc/vmstat");
    double pages = sysfs_field_number(vmstat, "pswpin") + sysfs_field_number(vmstat, "pswpout");
    double disk_kib = sysfs_field_number(vmstat, "pgpgin") + sysfs_field_number(vmstat, "pgpgout");
    const char **adapters = sysfs_match(files, "/sys/class/net/*/device");
    double received_kib = adapter_bytes(files, adapters, "rx_bytes") / 1024;
    double sent_kib = adapter_bytes(files, adapters, "tx_bytes") / 1024;
    add_rounded(sample, "pg", rate_add(&load->paging, pages, uptime, load->seconds));
    add_rounded(sample, "io", rate_add(&load->disk, disk_kib, uptime, load->seconds));
    add_rounded(sample, "net_rx", rate_add(&load->received, received_kib, uptime, load->seconds));
    add_rounded(sample, "net_tx", rate_add(&load->sent, sent_kib, uptime, load->seconds));
}

/* From "some avg10=1.25 avg60=...". */
static double pressure(struct sysfs *files, const char *name)
{
    struct slice some = sysfs_field(sysfs_text(files, "/proc/pressure/%s", name), "some");
    slice_cut(&some, '=');
    return sysfs_next_number(&some);
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    struct load *load = state;
    load->seconds = load->started ? (double)(sample->time_ms - load->last_ms) / 1e3 : 0;
    struct slice stat = sysfs_text(files, "/proc/stat");
    sample_text(sample, "status", SLICE("ok"));
    describe_run_queue(load, files, stat, sample);
    describe_use(load, stat, sample);
    describe_traffic(load, files, sample);
    sample_number(sample, "cpu_pressure", pressure(files, "cpu"));
    sample_number(sample, "mem_pressure", pressure(files, "memory"));
    sample_number(sample, "io_pressure", pressure(files, "io"));

    int64_t delay_ms = load->started ? INTERVAL_MS : FIRST_INTERVAL_MS;
    load->started = true;
    load->last_ms = sample->time_ms;
    return delay_ms;
}

const struct probe probe_load = {"the host's load", look, sizeof(struct load)};

#include "sense/drm_gauges.h"

#include <math.h>

enum {
    SHORTEST_SPAN_MS = 500, /* over less, a rate is mostly rounding */
    WIDEST_LINK = 32,
};

enum gauge {
    UTIL,
    MEM_UTIL,
    POWER,
    POWER_LIMIT,
    ENERGY,
    TEMPERATURE,
    MEM_TEMPERATURE,
    CLOCK,
    MEM_CLOCK,
    REPLAYS,
    IDLE_MS,
    GAUGE_COUNT,
};

static const struct {
    const char *name;
    bool zero_is_none; /* a limit that is off, or a sensor or counter that is not at work */
} gauges[GAUGE_COUNT] = {
    [UTIL] = {"gpu_util"},
    [MEM_UTIL] = {"gpu_mem_util"},
    [POWER] = {"gpu_power"},
    [POWER_LIMIT] = {"gpu_power_limit", true},
    [ENERGY] = {"gpu_energy", true},
    [TEMPERATURE] = {"gpu_temperature"},
    [MEM_TEMPERATURE] = {"gpu_mem_temperature", true},
    [CLOCK] = {"gpu_sm_clock"},
    [MEM_CLOCK] = {"gpu_mem_clock"},
    [REPLAYS] = {"gpu_pcie_replays"},
    [IDLE_MS] = {NULL, true},
};

enum place {
    CARD,
    HWMON,
};

/* Of a gauge's rows, the first that can be read is used. */
static const struct {
    const char *driver;
    enum gauge gauge;
    enum place place;
    const char *pattern;
    double per_unit;
} sources[] = {
    {"amdgpu", UTIL, CARD, "gpu_busy_percent", 1},
    {"amdgpu", MEM_UTIL, CARD, "mem_busy_percent", 1},
    {"amdgpu", POWER, HWMON, "power1_average", 1e6},
    {"amdgpu", POWER, HWMON, "power1_input", 1e6},
    {"amdgpu", POWER_LIMIT, HWMON, "power1_cap", 1e6},
    {"amdgpu", TEMPERATURE, HWMON, "temp1_input", 1e3}, /* the edge, which an MI300 lacks */
    {"amdgpu", TEMPERATURE, HWMON, "temp2_input", 1e3}, /* the hottest spot */
    {"amdgpu", MEM_TEMPERATURE, HWMON, "temp3_input", 1e3},
    {"amdgpu", CLOCK, HWMON, "freq1_input", 1e6},
    {"amdgpu", MEM_CLOCK, HWMON, "freq2_input", 1e6},
    {"amdgpu", REPLAYS, CARD, "pcie_replay_count", 1},

    {"i915", POWER_LIMIT, HWMON, "power1_max", 1e6},
    {"i915", ENERGY, HWMON, "energy1_input", 1e6},
    {"i915", TEMPERATURE, HWMON, "temp1_input", 1e3},
    {"i915", CLOCK, CARD, "drm/card*/gt_act_freq_mhz", 1},
    {"i915", IDLE_MS, CARD, "drm/card*/gt/gt0/rc6_residency_ms", 1},

    {"xe", POWER_LIMIT, HWMON, "power1_max", 1e6}, /* 1 is the card and 2 its package */
    {"xe", POWER_LIMIT, HWMON, "power2_max", 1e6},
    {"xe", ENERGY, HWMON, "energy1_input", 1e6},
    {"xe", ENERGY, HWMON, "energy2_input", 1e6},
    {"xe", TEMPERATURE, HWMON, "temp2_input", 1e3},
    {"xe", MEM_TEMPERATURE, HWMON, "temp3_input", 1e3},
    {"xe", CLOCK, CARD, "tile0/gt0/freq0/act_freq", 1},
    {"xe", IDLE_MS, CARD, "tile0/gt0/gtidle/idle_residency_ms", 1},
};

static double read_match(struct sysfs *files, const char *folder, const char *pattern)
{
    const char *path = folder ? *sysfs_match(files, "%s/%s", folder, pattern) : NULL;
    return path ? sysfs_number(files, "%s", path) : NAN;
}

/* i915 has one more for each tile, under another name. */
static const char *find_hwmon(struct sysfs *files, const char *folder, const char *driver)
{
    const char **path = sysfs_match(files, "%s/hwmon/*", folder);
    while (*path && !slice_is(sysfs_text(files, "%s/name", *path), driver))
        path++;
    return *path;
}

static void read_sources(struct sysfs *files, const char *folder, const char *driver,
                         double numbers[GAUGE_COUNT])
{
    const char *places[] = {[CARD] = folder, [HWMON] = find_hwmon(files, folder, driver)};
    for (size_t i = 0; i < GAUGE_COUNT; i++)
        numbers[i] = NAN;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        enum gauge gauge = sources[i].gauge;
        if (strcmp(sources[i].driver, driver) != 0 || !isnan(numbers[gauge]))
            continue;
        double number = read_match(files, places[sources[i].place], sources[i].pattern);
        if (number != 0 || !gauges[gauge].zero_is_none)
            numbers[gauge] = number / sources[i].per_unit;
    }
}

/* A total that falls has started afresh. */
static void derive_rates(double numbers[GAUGE_COUNT], struct drm_totals *totals, int64_t now_ms)
{
    double span_ms = (double)(now_ms - totals->time_ms);
    if (totals->energy_j > 0 && numbers[ENERGY] >= totals->energy_j && span_ms > 0)
        numbers[POWER] = round(1e4 * (numbers[ENERGY] - totals->energy_j) / span_ms) / 10;
    if (totals->idle_ms > 0 && numbers[IDLE_MS] >= totals->idle_ms && span_ms > 0)
        numbers[UTIL] = fmax(0, 100 - round(100 * (numbers[IDLE_MS] - totals->idle_ms) / span_ms));
    if (!totals->time_ms || span_ms >= SHORTEST_SPAN_MS)
        *totals = (struct drm_totals){now_ms, numbers[ENERGY], numbers[IDLE_MS]};
}

/* Holding to its power limit is no fault, and so is not among the reasons. */
static void read_throttling(struct sysfs *files, const char *folder, struct sample *sample)
{
    static const char *const prefixes[] = {"drm/card*/gt/gt0/throttle_reason_",
                                           "tile0/gt0/freq0/throttle/reason_"};
    static const char *const reasons[] = {"thermal", "prochot", "vr_thermalert"};
    double worst = NAN;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        for (size_t j = 0; j < COUNT_OF(reasons); j++) {
            const char *path = *sysfs_match(files, "%s/%s%s", folder, prefixes[i], reasons[j]);
            worst = fmax(worst, path ? sysfs_number(files, "%s", path) : NAN);
        }
    }
    if (!isnan(worst))
        sample_boolean(sample, "gpu_throttled", worst > 0);
}

/* Most cards have a switch of their own, and then the GPU's link is only that within the card. */
static void read_link(struct sysfs *files, const char *folder, struct sample *sample)
{
    static const double speeds[] = {2.5, 5, 8, 16, 32, 64}; /* GT/s, by generation */
    struct slice vendor = sysfs_text(files, "%s/vendor", folder);
    bool has_switch = slice_equal(sysfs_text(files, "%s/../vendor", folder), vendor) &&
                      slice_equal(sysfs_text(files, "%s/../../vendor", folder), vendor);
    const char *port = has_switch ? "/../.." : "";
    double speed = sysfs_number(files, "%s%s/current_link_speed", folder, port);
    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        if (speed == speeds[i])
            sample_number(sample, "gpu_pcie_generation", (double)i + 1);
    }
    double width = sysfs_number(files, "%s%s/current_link_width", folder, port);
    if (width > 0 && width <= WIDEST_LINK)
        sample_number(sample, "gpu_pcie_width", width);
}

struct drm_gauges drm_gauges_read(struct sysfs *files, const char *folder, const char *driver,
                                  struct drm_totals *totals, int64_t now_ms)
{
    double numbers[GAUGE_COUNT];
    read_sources(files, folder, driver, numbers);
    derive_rates(numbers, totals, now_ms);
    struct drm_gauges read = {.util = numbers[UTIL], .power_limit_w = numbers[POWER_LIMIT]};
    for (size_t i = 0; i < GAUGE_COUNT; i++) {
        if (gauges[i].name)
            sample_number(&read.sample, gauges[i].name, numbers[i]);
    }
    read_throttling(files, folder, &read.sample);
    read_link(files, folder, &read.sample);
    return read;
}

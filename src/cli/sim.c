#include <inttypes.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/sim_view.h"
#include "cli/site.h"
#include "os/clock.h"

enum {
    FIRST_PROGRESS_MS = 1500,
    TERMINAL_PROGRESS_MS = 200,
    LOG_PROGRESS_MS = 10000,
};

static void show_progress(const struct sim *sim, bool is_terminal)
{
    const struct scenario *scenario = &sim->config->scenario;
    struct buffer line = {0};
    units_format_duration(&line, sim_elapsed_ms(sim) / 1000 * 1000);
    if (scenario->until_ms != SCENARIO_NEVER) {
        buffer_append_text(&line, " of ");
        units_format_duration(&line, scenario->until_ms);
    }
    fprintf(stderr, "%stutti: at %s, %zu of %" PRId64 " jobs have arrived and %" PRId64 " ended%s",
            is_terminal ? "\r" : "", buffer_text(&line), sim->diary.jobs.count, scenario->job_count,
            sim->diary.ended_count, is_terminal ? "\033[K" : "\n");
    buffer_free(&line);
}

static bool play(struct sim *sim, struct error *error)
{
    bool is_terminal = isatty(STDERR_FILENO), has_shown = false, ok = true;
    int64_t shows_at_ms = clock_steady_ms() + FIRST_PROGRESS_MS;
    while (sim->ending == SIM_PLAYING && (ok = sim_step(sim, error))) {
        int64_t now_ms = clock_steady_ms();
        if (now_ms < shows_at_ms)
            continue;
        show_progress(sim, is_terminal);
        has_shown = true;
        shows_at_ms = now_ms + (is_terminal ? TERMINAL_PROGRESS_MS : LOG_PROGRESS_MS);
    }
    if (has_shown && is_terminal)
        fputs("\r\033[K", stderr);
    return ok;
}

int command_sim(struct invocation *invocation, struct error *error)
{
    const char *path = invocation->operands.items[0];
    struct config *config = site_read(path, CONFIG_SCENARIO, error);
    if (!config)
        return COMMAND_FAILED;
    ARRAY_EACH (warning, &config->warnings)
        print_notice("%s", *warning);
    struct sim *sim = sim_create(config, false);
    bool ok = play(sim, error);
    if (ok) {
        struct sim_summary summary;
        summary_make(&summary, sim);
        (invocation->json ? sim_view_print_json : sim_view_print)(sim, &summary);
        summary_free(&summary);
    }
    sim_destroy(sim);
    config_destroy(config);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

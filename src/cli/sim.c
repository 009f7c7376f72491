#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/sim_view.h"
#include "cli/site.h"
#include "os/clock.h"
#include "os/file.h"
#include "sim/page.h"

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

/* Finds a bad path before a long run, and leaves nothing behind if that is interrupted. */
static bool check_page_path(const char *path, const char *scenario_path, struct error *error)
{
    struct stat page, scenario;
    if (stat(path, &page) != 0) {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0)
            return errno == EEXIST || error_system(error, "cannot write %s", path);
        close(fd);
        unlink(path);
        return true;
    }
    if (S_ISDIR(page.st_mode))
        return error_invalid(error, "--html names a folder; name a file, such as run.html");
    if (stat(scenario_path, &scenario) == 0 && page.st_dev == scenario.st_dev &&
        page.st_ino == scenario.st_ino)
        return error_invalid(error, "--html names the scenario itself; give the page another name");
    return access(path, W_OK) == 0 || error_system(error, "cannot write %s", path);
}

static bool write_page(const struct invocation *invocation, struct sim *sim,
                       const struct sim_summary *summary, struct error *error)
{
    struct buffer page = {0};
    page_write(sim, summary, basename(invocation->operands.items[0]), &page);
    int fd = open(invocation->html, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool ok = (fd >= 0 && file_write_all(fd, buffer_slice(&page))) ||
              error_system(error, "cannot write %s", invocation->html);
    if (fd >= 0)
        close(fd);
    buffer_free(&page);
    return ok;
}

static bool run(const struct invocation *invocation, const struct config *config,
                struct error *error)
{
    struct sim *sim = sim_create(config, invocation->html);
    bool ok = play(sim, error);
    if (ok) {
        struct sim_summary summary;
        summary_make(&summary, sim);
        ok = !invocation->html || write_page(invocation, sim, &summary, error);
        if (invocation->json)
            sim_view_print_json(sim, &summary);
        else
            sim_view_print(sim, &summary);
        summary_free(&summary);
    }
    sim_destroy(sim);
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
    bool ok = (config->scenario.job_count ||
               error_invalid(error, "%s has no jobs to play; list them under 'jobs'", path)) &&
              (!invocation->html || check_page_path(invocation->html, path, error)) &&
              run(invocation, config, error);
    config_destroy(config);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

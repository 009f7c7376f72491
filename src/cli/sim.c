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

/* It is opened before the run, so that a bad path is found at once, but emptied only after. */
static int open_page(const char *path, const char *scenario_path, struct error *error)
{
    struct stat page, scenario;
    if (stat(path, &page) == 0 && stat(scenario_path, &scenario) == 0 &&
        page.st_dev == scenario.st_dev && page.st_ino == scenario.st_ino) {
        error_invalid(error, "--html names the scenario itself; give the page another name");
        return -1;
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        error_system(error, "cannot write %s", path);
    return fd;
}

static bool write_page(int fd, const char *path, struct sim *sim, const struct sim_summary *summary,
                       const char *title, struct error *error)
{
    struct buffer page = {0};
    struct stat status;
    page_write(sim, summary, title, &page);
    bool ok = (fstat(fd, &status) == 0 && (!S_ISREG(status.st_mode) || ftruncate(fd, 0) == 0) &&
               file_write_all(fd, buffer_slice(&page))) ||
              error_system(error, "cannot write %s", path);
    buffer_free(&page);
    return ok;
}

/* `page_fd` is -1 if no page is wanted. */
static bool run(const struct invocation *invocation, const struct config *config, int page_fd,
                struct error *error)
{
    struct sim *sim = sim_create(config, page_fd >= 0);
    bool ok = play(sim, error);
    if (ok) {
        struct sim_summary summary;
        summary_make(&summary, sim);
        if (invocation->json)
            sim_view_print_json(sim, &summary);
        else
            sim_view_print(sim, &summary);
        ok = page_fd < 0 || write_page(page_fd, invocation->html, sim, &summary,
                                       basename(invocation->operands.items[0]), error);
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
    if (!config->scenario.job_count)
        print_notice("%s has no jobs to play; list them under 'jobs'", path);
    int page_fd = invocation->html ? open_page(invocation->html, path, error) : -1;
    bool ok = (!invocation->html || page_fd >= 0) && run(invocation, config, page_fd, error);
    if (page_fd >= 0)
        close(page_fd);
    config_destroy(config);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

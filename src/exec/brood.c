#include "exec/brood.h"

#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.h"

enum {
    KILL_PERIOD_MS = 20,
    PODMAN_CLEARING_MS = 5000,
};

static void signal_all(const struct brood *brood, int signal)
{
    /* The group is signalled in one step, which a fork cannot slip past. Its number is certainly
     * ours only until its leader has been reaped. A command that has only just been forked has no
     * group yet. */
    struct process_list everyone = process_list_read();
    struct process_list ours = process_descendants(&everyone, getpid());
    bool has_told_group = brood->command && kill(-brood->command, signal) == 0;
    ARRAY_EACH (process, &ours.all) {
        if (pmi_is_server(brood->pmi, process))
            continue;
        if (!has_told_group || (process->group != brood->command && process->pid != brood->command))
            kill(process->pid, signal);
        kill(process->pid, SIGCONT);
    }
    ARRAY_FREE(&ours.all);
    ARRAY_FREE(&everyone.all);
}

/* Returns whether any process there got it. The init gets only SIGKILL, since it would pass on a
 * second copy of any other. */
static bool signal_container(const struct brood *brood, int signal)
{
    if (!brood->is_podman)
        return false;
    struct process_list everyone = process_list_read();
    struct process_list ours = process_descendants(&everyone, getpid());
    bool any = false;
    ARRAY_EACH (process, &ours.all) {
        if (process_inner_pid(process->pid) <= (signal == SIGKILL ? 0 : 1))
            continue;
        kill(process->pid, signal);
        kill(process->pid, SIGCONT);
        any = true;
    }
    ARRAY_FREE(&ours.all);
    ARRAY_FREE(&everyone.all);
    return any;
}

void brood_kill(struct brood *brood)
{
    if (signal_container(brood, SIGKILL))
        brood->spare_until_ms = clock_steady_ms() + PODMAN_CLEARING_MS;
    if (clock_steady_ms() >= brood->spare_until_ms)
        signal_all(brood, SIGKILL);
    brood->phase = BROOD_KILLING;
    brood->deadline_ms = clock_steady_ms() + KILL_PERIOD_MS;
}

void brood_stop(struct brood *brood, int signal, int64_t grace_ms)
{
    if (brood->phase == BROOD_KILLING)
        return;
    if (!signal_container(brood, signal)) {
        if (brood->is_podman && brood->command)
            kill(brood->command, signal); /* it may be pulling the image */
        else
            signal_all(brood, signal);
    }
    int64_t deadline_ms = clock_steady_ms() + grace_ms;
    if (brood->phase == BROOD_RUNNING || deadline_ms < brood->deadline_ms)
        brood->deadline_ms = deadline_ms;
    brood->phase = BROOD_STOPPING;
}

/* True only of the children that were alive throughout the call. */
static bool has_only_servers(const struct brood *brood)
{
    if (brood->command || !pmi_has_servers(brood->pmi))
        return false;
    struct process_list everyone = process_list_read();
    pid_t self = getpid();
    bool only = true;
    ARRAY_EACH (process, &everyone.all)
        only &= process->parent != self || pmi_is_server(brood->pmi, process);
    ARRAY_FREE(&everyone.all);
    return only;
}

/* Returns how many there were, or -1 once no child is left. */
static int reap_ended(struct brood *brood)
{
    int count = 0;
    int status;
    pid_t pid;
    for (; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0; count++) {
        if (pid == brood->command) {
            brood->command = 0;
            brood->spare_until_ms = 0;
        }
        brood->reaped(brood->context, pid, status);
    }
    return pid < 0 ? -1 : count;
}

bool brood_reap(struct brood *brood)
{
    bool is_over;
    int count;
    do { /* a child that ends during the look may have left an orphan unseen */
        is_over = has_only_servers(brood);
        count = reap_ended(brood);
    } while (count > 0);
    return count == 0 && !is_over;
}

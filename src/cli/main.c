#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

#include "base/suggest.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/ping.h"
#include "cli/print.h"
#include "client/order.h"
#include "dispatcher/dispatcher.h"
#include "exec/pmix_server.h"
#include "exec/shim.h"

enum {
    QUERY = FLAGS_STATE | FLAGS_JSON | FLAGS_CLUSTER,
    CLIENT = FLAGS_STATE | FLAGS_JSON,
};

static const struct command general_commands[] = {
    {"hosts", "[RESREQ]", "List hosts", "tutti hosts 'select(mem > 16G) order(r15s)'",
     command_entities, QUERY | FLAGS_COLUMNS, 0, 1},
    {"devices", "[RESREQ]", "List GPUs and other devices", "tutti devices 'order(gpu_mem_free)'",
     command_entities, QUERY | FLAGS_COLUMNS, 0, 1},
    {"instances", "[RESREQ]", "List model servers",
     "tutti instances 'select(kv_cache_usage_pct < 80) order(queue_depth)'", command_entities,
     QUERY | FLAGS_COLUMNS, 0, 1},
    {"clusters", "[RESREQ]", "List Kubernetes clusters, and what is wrong with any",
     "tutti clusters", command_entities, CLIENT | FLAGS_COLUMNS, 0, 1},
    {"pods", "[RESREQ]", "List their pods",
     "tutti pods 'select(pod_gpus > 0) order(-pod_restarts)'", command_entities,
     CLIENT | FLAGS_COLUMNS, 0, 1},
    {"quotas", "[RESREQ]", "List their quotas, and Kueue's and KAI's queues",
     "tutti quotas 'select(quota_gpus_used > quota_gpus)'", command_entities,
     CLIENT | FLAGS_COLUMNS, 0, 1},
    {"autoscalers", "[RESREQ]", "List their horizontal pod autoscalers",
     "tutti autoscalers 'order(-autoscaler_replicas)'", command_entities, CLIENT | FLAGS_COLUMNS, 0,
     1},
    {"schema", "", "List the resources that a resReq may name", "tutti schema | grep gpu",
     command_schema, QUERY},
    {"validate", "FILE", "Check a configuration, a scenario or a request",
     "tutti validate tutti.yaml", command_validate, FLAGS_JSON | FLAGS_CLUSTER, 1, 1},
    {"fields", "[WORD]", "List the fields that a request may state", "tutti fields security",
     command_fields, FLAGS_JSON | FLAGS_FIELDS, 0, 1},
    {"sim", "FILE", "Play a scenario through the scheduler, in virtual time",
     "tutti sim examples/scenario.yaml --html day.html", command_sim, FLAGS_JSON | FLAGS_SIM, 1, 1},
    {"consumers", "[PATH]", "Draw the consumer tree, with what each owns, uses and waits for",
     "tutti consumers /research", command_consumers, QUERY | FLAGS_ASSET, 0, 1},
    {"apply", "[FILE]", "Change the running configuration, whole or not at all",
     "tutti apply --dry-run tutti.yaml", command_apply, CLIENT | FLAGS_APPLY, 0, 1},
    {"revisions", "[N]", "List the configurations that have been in force, or print one",
     "tutti revisions 3 > tutti.yaml", command_revisions, CLIENT, 0, 1},
    {"run", "-- COMMAND...", "Run a job, show its output, and exit with its status",
     "tutti run --cpus 2 --time 1h -- make -j2", command_run, FLAGS_STATE | FLAGS_JOB, 1, SIZE_MAX,
     .exits_as_job = true},
    {"submit", "-- COMMAND...", "Queue a job and print its id",
     "tutti submit --gpus 1 -- python train.py", command_submit, CLIENT | FLAGS_JOB, 1, SIZE_MAX},
    {"plan", "", "Say where a job would go and why, or why not",
     "tutti plan --members 4 --gpus 8 --set accelerator.type=h100", command_plan, QUERY | FLAGS_JOB,
     0, SIZE_MAX},
    {"jobs", "[ARRAY]", "List jobs, ended ones too", "tutti jobs --json", command_jobs, CLIENT, 0,
     1},
    {"job", "ID", "Show one job", "tutti job last", command_job, CLIENT, 1, 1},
    {"why", "ID|SERVICE", "Say why a job waits or ended, or why a service is as it is",
     "tutti why last", command_why, CLIENT, 1, 1},
    {"logs", "ID", "Print a job's output", "tutti logs -f last", command_logs,
     FLAGS_STATE | FLAGS_LOGS, 1, 1},
    {"wait", "ID...", "Wait for jobs, and exit as the first that failed", "tutti wait last",
     command_wait, CLIENT, 1, SIZE_MAX, .exits_as_job = true},
    {"cancel", "ID...", "Stop jobs, or take them out of the queue", "tutti cancel 7 8",
     command_cancel, FLAGS_STATE, 1, SIZE_MAX},
    {"wake", "ID", "Bring back a job that was swapped out for being idle", "tutti wake 7",
     command_wake, FLAGS_STATE, 1, 1},
    {"usage", "", "Report GPU-hours, tokens and cost",
     "tutti usage --by consumer,month --since 2026-01 --csv", command_usage, CLIENT | FLAGS_USAGE},
    {NULL},
};

static const struct command *const tables[] = {daemon_commands,   join_commands,   general_commands,
                                               service_commands,  serve_commands,  model_commands,
                                               classify_commands, access_commands, member_commands,
                                               drain_commands,    cloud_commands,  backup_commands};

static void print_overview(FILE *out)
{
    fputs("tutti runs jobs and routes inference requests on AI hardware.\n\n"
          "Usage: tutti COMMAND [FLAGS]\n\nCommands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct command *command = tables[i]; command->name; command++)
            fprintf(out, "  %-11s %s\n", command->name, command->summary);
    }
    fputs("\nStart with `tutti up`, then in another terminal `tutti run -- hostname`.\n"
          "`tutti COMMAND --help` shows a command's flags, and `tutti --version` the release.\n",
          out);
}

static const struct command *find_command(const char *name)
{
    struct suggestion suggestion = {slice_of(name)};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct command *command = tables[i]; command->name; command++) {
            if (strcmp(name, command->name) == 0)
                return command;
            suggest_offer(&suggestion, command->name);
        }
    }
    struct error error;
    error_invalid(&error, "unknown command '%s'", TEXT_SHOWN(slice_of(name)));
    if (name[0] == '-')
        error_append(&error, "; flags go after the command, as in `tutti hosts --json`");
    else if (!suggest_append(&suggestion, &error))
        error_append(&error, "; `tutti --help` lists the commands");
    print_notice("%s", error.message);
    return NULL;
}

static int status_of(const struct command *command, const struct error *error)
{
    if (command->exits_as_job)
        return EXIT_OURS;
    if (error->code == ERROR_INVALID || error->code == ERROR_NOT_FOUND)
        return EXIT_BAD_INPUT;
    return error->code == ERROR_UNPLACEABLE ? EXIT_UNPLACEABLE : EXIT_FAILURE;
}

static int run(const struct command *command, char *const *arguments)
{
    struct invocation invocation;
    struct error error;
    int status = EXIT_SUCCESS;
    if (!invocation_parse(&invocation, command, arguments, &error))
        status = COMMAND_FAILED;
    else if (invocation.help)
        invocation_print_help(command, stdout);
    else
        status = command->run(&invocation, &error);
    invocation_free(&invocation);
    if (status != COMMAND_FAILED && (fflush(stdout) != 0 || ferror(stdout))) {
        error_system(&error, "cannot write the output");
        status = COMMAND_FAILED;
    }
    if (status != COMMAND_FAILED)
        return status;
    print_notice("%s", error.message);
    return status_of(command, &error);
}

/* Otherwise a socket or the store could take a closed stream's number, and be written to as it. */
static void fill_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    }
}

int main(int count, char **arguments)
{
    fill_standard_streams();
    if (count < 2) {
        print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    struct slice first = slice_of(arguments[1]);
    if (slice_is(first, SHIM_COMMAND) && !isatty(STDIN_FILENO))
        return shim_main();
    if (slice_is(first, PMIX_SERVER_COMMAND) && !isatty(STDIN_FILENO))
        return pmix_server_main();
    if (slice_is(first, DISPATCHER_COMMAND) && !isatty(STDIN_FILENO))
        return dispatcher_main();
    if (slice_is(first, PING_INSTANCE_COMMAND))
        return ping_instance_main();
    if (slice_is(first, "--version") || slice_is(first, "version")) {
        puts("tutti " TUTTI_VERSION);
        return EXIT_SUCCESS;
    }
    bool help = slice_is(first, "help") || slice_is(first, "--help") || slice_is(first, "-h");
    if (help && count == 2) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    const struct command *command = find_command(arguments[1 + help]);
    if (!command)
        return EXIT_BAD_INPUT;
    return run(command, help ? (char *[]){"--help", NULL} : arguments + 2);
}

#include "broker/runner.h"

#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "broker/audit.h"
#include "broker/cloud.h"
#include "broker/keyring.h"
#include "os/clock.h"
#include "os/file.h"
#include "substrate/script.h"

void runner_destroy(struct runner *runner)
{
    if (runner)
        free(runner->folder);
    free(runner);
}

/* A purchase's folder is named so that the next broker finds it. A store may be restored from a
 * backup, and then gives ids again. */
void runner_create(struct broker *broker, struct errand *errand, int64_t serial)
{
    const struct estate *estate = cloud_estate(broker);
    struct runner *runner = errand->runner = MEMORY_NEW(struct runner);
    struct rental *rental = estate_find(estate, errand->subject);
    bool is_purchase = errand->kind == ERRAND_PURCHASE;
    runner->folder =
        text_format("%s/cloud/calls/%s-%" PRId64 "-%" PRId64, broker->options.state_dir,
                    errand_script(errand->kind), is_purchase ? errand->subject : serial,
                    is_purchase && rental ? rental->ordered_at_ms : estate->opened_at_ms);
    if (!is_purchase || errand->is_first_try)
        script_prepare(runner->folder, buffer_slice(&errand->input), &runner->fault);
    if (errand->kind == ERRAND_JOIN && !rental->token)
        rental->token = keyring_invite(broker, rental->host, estate->settings->join_ms);
    if (errand->is_first_try || errand->kind == ERRAND_RETURN) {
        char *subject = text_format("%s: %s", errand->provider, buffer_text(&errand->input));
        struct principal tutti = principal_create("tutti", 0, "cloud");
        audit_write(broker, &tutti, is_purchase ? "cloud.request" : "cloud.return",
                    slice_of(subject));
        free(subject);
    }
}

typedef ARRAY(char *) variable_array;

static void list_variables(const struct broker *broker, const struct estate *estate,
                           const struct cloud_provider *provider, const struct errand *errand,
                           variable_array *all)
{
    char *top = text_format("%s/cloud", broker->options.state_dir);
    char *work = text_format("%s/work/%s", top, provider->name),
         *log = text_format("%s/log/%s", top, provider->name);
    const char *conf = provider->conf ? provider->conf : provider->plugin;
    file_make_folder(work, &(struct error){0});
    file_make_folder(log, &(struct error){0});
    const struct rental *rental =
        errand->kind == ERRAND_JOIN ? estate_find(estate, errand->subject) : NULL;
    char *brokers = broker->brokers.size ? slice_copy(buffer_slice(&broker->brokers))
                                         : text_copy(broker->options.address);
    char *program = realpath("/proc/self/exe", NULL);
    const struct rental *joiner = rental ? rental : &(struct rental){0};
    const char *const pairs[][2] = {
        {"HF_TOP", top},
        {"HF_VERSION", "1.2"},
        {"HF_CONFDIR", conf},
        {"HF_WORKDIR", work},
        {"HF_LOGDIR", log},
        {"HF_PROVIDER_NAME", provider->name},
        {"HF_PROVIDER_CONFDIR", conf},
        {"HF_PROVIDER_WORKDIR", work},
        {"HF_PROVIDER_LOGDIR", log},
        {"TUTTI_JOIN", brokers},
        {"TUTTI_PROGRAM", program},
        {"TUTTI_TOKEN", joiner->token},
        {"TUTTI_HOST", joiner->host},
        {"TUTTI_MACHINE_ID", joiner->machine_id},
        {"TUTTI_MACHINE_ADDRESS", joiner->address},
    };
    ARRAY_EACH (variable, &provider->variables)
        ARRAY_PUSH(all, text_copy(*variable));
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        ARRAY_PUSH(all, text_format("%s=%s", pairs[i][0], pairs[i][1] ? pairs[i][1] : ""));
    ARRAY_PUSH(all, NULL);
    free(program);
    free(brokers);
    free(top);
    free(work);
    free(log);
}

void runner_start(struct broker *broker, const struct errand *errand)
{
    const struct estate *estate = cloud_estate(broker);
    struct runner *runner = errand->runner;
    const struct cloud_provider *provider = cloud_find_provider(estate->settings, errand->provider);
    runner->phase = RUNNER_WATCHING;
    runner->began_ms = clock_steady_ms();
    if (runner->fault.code || script_look(runner->folder, &(int64_t){0}) != SCRIPT_READY)
        return;
    if (!provider || (errand->kind == ERRAND_JOIN && !provider->join)) {
        error_fill(&runner->fault, ERROR_INVALID, "it is no longer in the configuration");
        return;
    }
    variable_array variables = {0};
    list_variables(broker, estate, provider, errand, &variables);
    char *program = errand->kind == ERRAND_JOIN ? text_copy(provider->join)
                                                : text_format("%s/scripts/%s.sh", provider->plugin,
                                                              errand_script(errand->kind));
    runner->group =
        script_start(runner->folder, program, (const char *const *)variables.items, &runner->fault);
    free(program);
    ARRAY_EACH (variable, &variables)
        free(*variable);
    ARRAY_FREE(&variables);
}

bool runner_look(const struct estate *estate, const struct errand *errand,
                 struct errand_outcome *outcome)
{
    struct runner *runner = errand->runner;
    const struct cloud_provider *provider = cloud_find_provider(estate->settings, errand->provider);
    if (!runner || runner->phase != RUNNER_WATCHING)
        return false;
    if (runner->fault.code) {
        *outcome = (struct errand_outcome){ERRAND_UNSTARTED};
        return true;
    }
    enum script_state state = script_look(runner->folder, &outcome->status);
    outcome->how = state == SCRIPT_ENDED     ? ERRAND_EXITED
                   : state == SCRIPT_RUNNING ? ERRAND_OVERDUE
                                             : ERRAND_VANISHED;
    if (state != SCRIPT_RUNNING)
        return true;
    if (runner->is_overdue ||
        (provider && clock_steady_ms() - runner->began_ms < provider->timeout_ms))
        return false;
    if (errand->kind != ERRAND_PURCHASE && runner->group)
        kill(-runner->group, SIGKILL);
    return runner->is_overdue = true;
}

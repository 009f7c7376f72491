/* `tutti agent` and `tutti gateway`. The role has a thread of its own. The main one gets its
 * configuration, and starts it again if that changes in a way that it cannot take as it runs. */
#include <fcntl.h>

#include "agent/agent.h"
#include "auth/authority.h"
#include "auth/token.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/enrol.h"
#include "config/bundle.h"
#include "exec/process.h"
#include "gateway/role.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/log.h"
#include "wire/charset.h"

enum {
    RETRY_MS = 1000,
    DRAIN_CHECK_MS = 5,
    EXPIRY_CHECK_MS = 3000,
    MAX_TOKEN_FILE_BYTES = 8192,
};

struct joiner {
    struct daemon daemon;
    char *token; /* or NULL */
    struct badge badge;
    int64_t max_open_files;
    struct ticker *next_try;
    struct ticker *expiry_check;
    uv_async_t restart;
    struct ticker *drain_check;
    int64_t paused_at_ms;
    struct error complaint; /* the last that was logged */
    struct config *config;
    struct loop_thread *thread;
};

static bool is_agent(const struct joiner *joiner)
{
    return joiner->daemon.roles == DAEMON_AGENT;
}

static void ask_restart(void *context)
{
    uv_async_send(&((struct joiner *)context)->restart);
}

static bool start_agent(struct joiner *joiner, struct uplink_origin origin, struct error *error)
{
    struct agent_options options = {joiner->config, origin, joiner->badge.options.name,
                                    joiner->max_open_files,
                                    invocation_value(joiner->daemon.invocation, "observe")};
    return (joiner->thread = loop_thread_start(&agent_role, &options, error)) != NULL;
}

static struct config *read_bundle(void *context, const char *path, struct slice bundle,
                                  struct error *error)
{
    (void)path;
    const struct joiner *joiner = context;
    struct config *config =
        bundle_read(bundle, is_agent(joiner) ? CONFIG_AGENT : CONFIG_GATEWAY, error);
    if (!config || !daemon_check_exposure(&joiner->daemon, config, error)) {
        config_destroy(config);
        return NULL;
    }
    ARRAY_EACH (warning, &config->warnings)
        log_warning("%s", *warning);
    return config;
}

/* The socket stays open between runs, so that clients wait rather than fail. */
static bool start_gateway(struct joiner *joiner, struct uplink_origin origin, struct error *error)
{
    struct daemon *daemon = &joiner->daemon;
    daemon->gateway.address.is_tls = joiner->config->gateway.cert_pem != NULL;
    if (daemon->gateway.fd < 0 && !endpoint_listen(&daemon->gateway, error))
        return false;
    struct gateway_role_options options = {joiner->config,
                                           origin,
                                           joiner->badge.options.name,
                                           fcntl(daemon->gateway.fd, F_DUPFD_CLOEXEC, 0),
                                           daemon->threads,
                                           {read_bundle, joiner},
                                           &daemon->drain};
    if (!(joiner->thread = loop_thread_start(&gateway_role, &options, error)))
        return false;
    daemon->has_gateway = true;
    daemon_publish(daemon);
    log_info("a gateway of tutti " TUTTI_VERSION " is up at %s/v1", daemon->gateway.url);
    return true;
}

static void stop_role(struct joiner *joiner)
{
    loop_thread_stop(joiner->thread);
    config_destroy(joiner->config);
    joiner->thread = NULL;
    joiner->config = NULL;
    joiner->daemon.has_gateway = false;
}

static void complain(struct joiner *joiner, const char *what, const struct error *error)
{
    if (strcmp(error->message, joiner->complaint.message) != 0)
        log_warning("%s: %s", what, error->message);
    joiner->complaint = *error;
}

static void try_to_start(void *context)
{
    struct joiner *joiner = context;
    struct buffer bundle = {0};
    struct error error;
    bool ok = enrol(&joiner->badge, joiner->token, &bundle, &error) &&
              (joiner->config = read_bundle(joiner, NULL, buffer_slice(&bundle), &error));
    struct uplink_origin origin = {joiner->daemon.state_dir, &joiner->badge,
                                   bundle_digest(buffer_slice(&bundle)), ask_restart, joiner};
    buffer_free(&bundle);
    if (ok && (is_agent(joiner) ? start_agent : start_gateway)(joiner, origin, &error))
        return;
    if (ok || error.code != ERROR_UNAVAILABLE) {
        daemon_fail(&joiner->daemon, &error);
        return;
    }
    complain(joiner, "waiting for a broker", &error);
    ticker_once(joiner->next_try, RETRY_MS);
}

/* A certificate cannot be renewed while no broker answers. The role goes on meanwhile. */
static void check_expiry(void *context)
{
    struct joiner *joiner = context;
    struct error error;
    if (joiner->thread && !enrol_again_if_expired(&joiner->badge.options, joiner->token, &error))
        complain(joiner, "this host has no valid certificate", &error);
}

/* A gateway's open requests end first. A signal meanwhile turns that into a stop. */
static void restart_when_drained(void *context)
{
    struct joiner *joiner = context;
    struct gateway_drain *drain = &joiner->daemon.drain;
    if (drain->is_asked)
        return;
    if (!is_agent(joiner) && !drain->is_done) {
        if (drain->timeout_ms < 0 || clock_steady_ms() - joiner->paused_at_ms < drain->timeout_ms) {
            ticker_once(joiner->drain_check, DRAIN_CHECK_MS);
            return;
        }
        log_warning("the gateway's drain_timeout has passed, so its open requests are cut off");
    }
    stop_role(joiner);
    drain->is_pausing = drain->is_done = false;
    ticker_once(joiner->next_try, 0);
}

static void on_restart(uv_async_t *restart)
{
    struct joiner *joiner = restart->data;
    if (!joiner->thread || joiner->daemon.drain.is_asked ||
        atomic_exchange(&joiner->daemon.drain.is_pausing, true))
        return;
    log_info("the configuration has changed, so the %s starts again%s", joiner->badge.options.role,
             is_agent(joiner) ? "" : " once its open requests have ended");
    joiner->paused_at_ms = clock_steady_ms();
    restart_when_drained(joiner);
}

/* ELIMs and hooks inherit the environment, so the token leaves it. */
static bool read_token(struct joiner *joiner, struct error *error)
{
    const char *path = invocation_value(joiner->daemon.invocation, "token-file");
    if (path && token_parse(slice_of(path), &(struct token_text){0}))
        return error_invalid(error, "--token-file takes a file's name; put the token itself in "
                                    "that file, or in TUTTI_TOKEN");
    struct buffer file = {0}, decoded = {0};
    bool ok = !path || file_read(path, MAX_TOKEN_FILE_BYTES, &file, error);
    struct slice text = slice_trim(path ? charset_decode(buffer_slice(&file), &decoded)
                                        : slice_of(getenv("TUTTI_TOKEN")));
    joiner->token = text.size ? slice_copy(text) : NULL;
    unsetenv("TUTTI_TOKEN");
    buffer_free(&decoded);
    buffer_free(&file);
    if (ok && path && !joiner->token && !joiner->badge.joined_as)
        ok = error_invalid(error, "%s is empty; put a token from `tutti token create` in it", path);
    /* A site may well delete the file once the host has joined. */
    return ok || (error->code == ERROR_NOT_FOUND && joiner->badge.joined_as) ||
           error_prefix(error, "--token-file");
}

static bool open_badge(struct joiner *joiner, struct error *error)
{
    const struct invocation *invocation = joiner->daemon.invocation;
    const char *name = invocation_value(invocation, "name");
    struct badge_options options = {joiner->daemon.state_dir, invocation->command->name,
                                    name ? name : joiner->daemon.system.nodename,
                                    invocation_value(invocation, "cert-file"),
                                    invocation_value(invocation, "key-file")};
    if (!options.cert_file != !options.key_file)
        return error_invalid(error, "--cert-file and --key-file go together");
    return authority_check_host(slice_of(options.name), error) &&
           badge_open(&joiner->badge, &options, error);
}

static bool moves_to_another_cluster(const struct joiner *joiner)
{
    struct token_text parts;
    return joiner->token && token_parse(slice_of(joiner->token), &parts) &&
           strcmp(parts.pin.text, joiner->badge.pin.text) != 0;
}

static bool take_addresses(struct joiner *joiner, struct error *error)
{
    const struct command *command = joiner->daemon.invocation->command;
    const char *join = invocation_value(joiner->daemon.invocation, "join");
    if (!join)
        return joiner->badge.joined_as ||
               error_invalid(error, "%s needs --join, as in: %s", command->name, command->example);
    /* Those given go first, and so push out the rest if there are too many. */
    struct buffer known = {0};
    if (!moves_to_another_cluster(joiner))
        addresses_spell(&joiner->badge.brokers, &known);
    joiner->badge.brokers.all.count = 0;
    bool ok = addresses_add(&joiner->badge.brokers, slice_of(join), error) &&
              (!known.size || addresses_add(&joiner->badge.brokers, buffer_slice(&known), error));
    buffer_free(&known);
    return ok || error_prefix(error, "--join");
}

static int run(const struct invocation *invocation, enum daemon_role role, struct error *error)
{
    struct joiner joiner = {.restart.data = &joiner};
    if (daemon_open(&joiner.daemon, invocation, role, error) && open_badge(&joiner, error) &&
        read_token(&joiner, error) && take_addresses(&joiner, error)) {
        joiner.max_open_files = process_raise_file_limit();
        uv_async_init(&joiner.daemon.loop, &joiner.restart, on_restart);
        joiner.next_try = ticker_create(&joiner.daemon.loop, try_to_start, &joiner);
        joiner.drain_check = ticker_create(&joiner.daemon.loop, restart_when_drained, &joiner);
        joiner.expiry_check = ticker_create(&joiner.daemon.loop, check_expiry, &joiner);
        ticker_every(joiner.expiry_check, EXPIRY_CHECK_MS);
        ticker_once(joiner.next_try, 0);
        daemon_run(&joiner.daemon);
        stop_role(&joiner);
        ticker_destroy(joiner.next_try);
        ticker_destroy(joiner.drain_check);
        ticker_destroy(joiner.expiry_check);
        uv_close((uv_handle_t *)&joiner.restart, NULL);
    }
    badge_free(&joiner.badge);
    free(joiner.token);
    return daemon_close(&joiner.daemon);
}

static int command_agent(struct invocation *invocation, struct error *error)
{
    return run(invocation, DAEMON_AGENT, error);
}

static int command_gateway(struct invocation *invocation, struct error *error)
{
    return run(invocation, DAEMON_GATEWAY, error);
}

#define JOIN_FLAGS                                                                                 \
    {"join", "ADDR,...", "the brokers; needed only the first time"},                               \
        {"token-file", "FILE", "the token to join with, if it is not in $TUTTI_TOKEN"},            \
        {"name", "NAME", "this host's name in the cluster (its own)"},                             \
        {"cert-file", "FILE", "a certificate from the site's authority, in place of tutti's"},     \
    {                                                                                              \
        "key-file", "FILE", "its key"                                                              \
    }

static const struct own_flag agent_flags[] = {
    JOIN_FLAGS, {"observe", NULL, "only sense this host, and run nothing on it"}, {NULL}};
static const struct own_flag gateway_flags[] = {
    JOIN_FLAGS, DAEMON_GATEWAY_FLAGS, DAEMON_INSECURE_FLAG, {NULL}};

const struct command join_commands[] = {
    {"agent", "", "Add this host to a cluster, and run its jobs",
     "tutti agent --join broker1:7400 --token-file join.token", command_agent, FLAGS_STATE,
     .own_flags = agent_flags},
    {"gateway", "", "Add a gateway to a cluster",
     "tutti gateway --join broker1:7400 --token-file join.token", command_gateway, FLAGS_STATE,
     .own_flags = gateway_flags},
    {NULL},
};

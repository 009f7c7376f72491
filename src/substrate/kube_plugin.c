#include "substrate/kube_plugin.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/launch.h"
#include "wire/json_peek.h"
#include "wire/json_text.h"

enum {
    TIMEOUT_MS = 30000,
    GLANCE_MS = 20,
    MOST_OUTPUT_BYTES = 1 << 20,
    READ_BYTES = 4096,
    LEAST_LIFE_MS = 1000,
};

static char *describe_call(const struct kubeconfig *config, struct slice authority_pem)
{
    struct buffer info = {0};
    buffer_append_text(&info, "KUBERNETES_EXEC_INFO={\"kind\":\"ExecCredential\",\"apiVersion\":");
    json_text_append(&info, slice_of(config->plugin.api_version));
    buffer_append_text(&info, ",\"spec\":{\"interactive\":false");
    if (config->plugin.wants_cluster) {
        buffer_append_text(&info, ",\"cluster\":{\"server\":");
        json_text_append(&info, slice_of(config->server));
        buffer_append_text(&info, ",\"certificate-authority-data\":\"");
        unsigned char *room = (unsigned char *)buffer_reserve(&info, 2 * authority_pem.size + 8);
        info.size += (size_t)EVP_EncodeBlock(room, (const unsigned char *)authority_pem.data,
                                             (int)authority_pem.size);
        buffer_append_text(&info, "\"}");
    }
    buffer_append_text(&info, "}}");
    return buffer_take(&info);
}

/* Returns 0 or an errno. */
static int spawn(const struct kubeconfig *config, const char *info, int output, pid_t *pid)
{
    ARRAY(const char *) arguments = {0}, variables = {0};
    ARRAY_EACH (word, &config->plugin.arguments)
        ARRAY_PUSH(&arguments, *word);
    ARRAY_PUSH(&arguments, NULL);
    ARRAY_PUSH(&variables, info);
    ARRAY_EACH (variable, &config->plugin.variables)
        ARRAY_PUSH(&variables, *variable);
    ARRAY_PUSH(&variables, NULL);
    int fault = launch_program(arguments.items, variables.items, output, pid);
    ARRAY_FREE(&arguments);
    ARRAY_FREE(&variables);
    return fault;
}

/* Returns its status, as from waitpid(); or -1 if it had to be killed. */
static int collect(pid_t pid, int input, const atomic_bool *stop, struct buffer *out)
{
    int status = 0;
    bool has_ended = false;
    struct pollfd wanted = {input, POLLIN};
    for (int64_t end_ms = clock_steady_ms() + TIMEOUT_MS;
         clock_steady_ms() < end_ms && !*stop && out->size <= MOST_OUTPUT_BYTES;) {
        if (poll(&wanted, 1, has_ended ? 0 : wanted.fd < 0 ? 1 : GLANCE_MS) > 0) {
            ssize_t count = read(input, buffer_reserve(out, READ_BYTES), READ_BYTES);
            out->size += count > 0 ? (size_t)count : 0;
            wanted.fd = count ? input : -1;
        } else if (has_ended) {
            return status;
        } else {
            has_ended = waitpid(pid, &status, WNOHANG) != 0;
        }
    }
    if (!has_ended) {
        kill(-pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    return -1;
}

static bool run(const struct kubeconfig *config, struct slice authority_pem,
                const atomic_bool *stop, struct buffer *out, struct error *error)
{
    int ends[2];
    pid_t pid;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, "cannot be run");
    char *info = describe_call(config, authority_pem);
    int fault = spawn(config, info, ends[1], &pid);
    free(info);
    close(ends[1]);
    int status = fault ? 0 : collect(pid, ends[0], stop, out);
    close(ends[0]);
    if ((errno = fault)) {
        error_fill_system(error, "cannot be run");
        if (config->plugin.hint)
            error_append(error, "; %s", config->plugin.hint);
        return false;
    }
    if (status < 0)
        return error_set(error, ERROR_FAILED, "took more than 30 s, or printed more than 1 MiB");
    return status == 0 ||
           error_set(error, ERROR_FAILED,
                     "failed with status %d; the broker's log has what it said",
                     WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* A tenth of its life before it expires. */
static int64_t renewal_of(const char *expiry)
{
    struct tm time = {0};
    const char *zone = expiry ? strptime(expiry, "%Y-%m-%dT%H:%M:%S", &time) : NULL;
    if (!zone || !strptime(zone + strspn(zone, ".0123456789"), "%z", &time))
        return INT64_MAX;
    int64_t offset_seconds = time.tm_gmtoff, now_ms = clock_wall_ms();
    int64_t life_ms = (1000 * (timegm(&time) - offset_seconds) - now_ms) / 10 * 9;
    return now_ms + (life_ms > LEAST_LIFE_MS ? life_ms : LEAST_LIFE_MS);
}

static void take(struct buffer *out, struct slice status, const char *key)
{
    char *text = json_peek_text(status, key);
    buffer_append_slice(out, slice_of(text));
    free(text);
}

bool kube_plugin_run(const struct kubeconfig *config, struct slice authority_pem,
                     const atomic_bool *stop, struct kube_credential *credential,
                     struct error *error)
{
    struct buffer out = {0};
    bool ok = run(config, authority_pem, stop, &out, error);
    struct slice status = json_peek(buffer_slice(&out), "status");
    char *expiry = json_peek_text(status, "expirationTimestamp");
    credential->renew_at_ms = renewal_of(expiry);
    take(credential->token, status, "token");
    take(credential->certificate, status, "clientCertificateData");
    take(credential->key, status, "clientKeyData");
    free(expiry);
    buffer_free(&out);
    return (ok && (credential->token->size || credential->key->size ||
                   error_set(error, ERROR_FAILED,
                             "printed no ExecCredential with a token or a certificate"))) ||
           error_prefix(error, "the kubeconfig's plug-in %s", config->plugin.arguments.items[0]);
}

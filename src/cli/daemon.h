/* What `up`, `broker`, `agent` and `gateway` have in common: a loop, a state folder, addresses, and
 * stopping on a signal. */
#pragma once

#include <signal.h>
#include <sys/utsname.h>
#include <uv.h>

#include "cli/invocation.h"
#include "gateway/drain.h"
#include "wire/url.h"

/* Rows of flags that several of them take. */
#define DAEMON_GATEWAY_FLAGS                                                                       \
    {"gateway", "ADDR", "the gateway (127.0.0.1:7401)"},                                           \
    {                                                                                              \
        "threads", "N", "the gateway's threads (half the CPUs, at most 8)"                         \
    }
#define DAEMON_INSECURE_FLAG                                                                       \
    {                                                                                              \
        "insecure", NULL, "serve other hosts without TLS, and on the gateway without keys"         \
    }

enum daemon_role {
    DAEMON_BROKER = 1 << 0,
    DAEMON_AGENT = 1 << 1,
    DAEMON_GATEWAY = 1 << 2,
};

struct endpoint {
    const char *flag; /* without its dashes */
    struct url address;
    int fd; /* -1 until it listens, and once a role has taken it over */
    char *url;
};

struct daemon {
    const struct invocation *invocation;
    unsigned roles;
    uv_loop_t loop;
    struct utsname system;
    char *state_dir; /* absolute */
    struct endpoint api;
    struct endpoint gateway;
    unsigned threads; /* the gateway's */
    struct gateway_drain drain;
    bool has_gateway; /* a signal drains it first */
    /* The rest is private. */
    uv_signal_t signals[3];
    ARRAY(int) locks;
    char *endpoints_path;
    struct ticker *drain_check;
    int64_t drain_began_ms;
    bool has_loop;
    bool has_failed;
    struct error *error;
};

/* Checks the flags, and locks the state folder for those roles. Close it in either case. */
bool daemon_open(struct daemon *daemon, const struct invocation *invocation, unsigned roles,
                 struct error *error);

/* Returns on a signal, or after daemon_fail(). */
void daemon_run(struct daemon *daemon);
void daemon_fail(struct daemon *daemon, const struct error *error);

/* Writes the addresses that it listens on, for scripts to wait for. */
void daemon_publish(struct daemon *daemon);

/* Once all else on its loop has been closed. Returns the command's status. */
int daemon_close(struct daemon *daemon);

bool endpoint_listen(struct endpoint *endpoint, struct error *error);
int endpoint_hand_over(struct endpoint *endpoint);

struct config;

/* Refuses a gateway that other hosts could use unasked. */
bool daemon_check_exposure(const struct daemon *daemon, const struct config *config,
                           struct error *error);

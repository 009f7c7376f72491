/* The gateway as a role of its own: it trades values with the broker, and routes on without it. */
#pragma once

#include "client/uplink.h"
#include "config/source.h"
#include "gateway/drain.h"
#include "net/loop_thread.h"

/* What these point at must outlive the role. */
struct gateway_role_options {
    const struct config *config;
    struct uplink_origin origin;
    const char *host_name;
    int listener;
    unsigned threads;
    struct config_source source;
    struct gateway_drain *drain;
};

/* Takes `struct gateway_role_options`. */
extern const struct loop_role gateway_role;

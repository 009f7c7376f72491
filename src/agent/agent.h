/* The agent: it tells the broker what it senses, and runs the members that the broker sends it. */
#pragma once

#include "client/uplink.h"
#include "config/config.h"
#include "net/loop_thread.h"

/* What these point at must outlive the agent. */
struct agent_options {
    const struct config *config;
    struct uplink_origin origin; /* its state folder is absolute */
    const char *host_name;
    int64_t max_open_files; /* for members; 0 for this process's own limit */
    bool only_observes;
};

/* Takes `struct agent_options`. Stopping it leaves the members running. */
extern const struct loop_role agent_role;

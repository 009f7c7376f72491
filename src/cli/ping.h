/* `tutti ping`, which deploys this executable as a service and uses it through the SDK. */
#pragma once

#include "cli/invocation.h"

#define PING_INSTANCE_COMMAND "ping-instance"

extern const struct own_flag ping_flags[];

int ping_run(struct invocation *invocation, struct error *error);
int ping_instance_main(void);

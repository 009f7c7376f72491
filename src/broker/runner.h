/* Runs one of the cloud's errands as a script, and watches it. */
#pragma once

#include <sys/types.h>

#include "broker/state.h"
#include "cloud/errands.h"

struct runner {
    char *folder;
    enum {
        RUNNER_UNSTORED, /* what it follows from is not being written yet */
        RUNNER_STORING,
        RUNNER_WATCHING,
    } phase;
    pid_t group; /* 0 if another broker started it */
    int64_t began_ms;
    bool is_overdue;
    struct error fault; /* why it could not be started, if it has a code */
};

/* Gives the errand a runner. What that writes to the journal must be on disk before it starts. */
void runner_create(struct broker *broker, struct errand *errand, int64_t serial);
void runner_destroy(struct runner *runner);

void runner_start(struct broker *broker, const struct errand *errand);

/* False while there is nothing new. A purchase is never killed, since its answer would be lost. */
bool runner_look(const struct estate *estate, const struct errand *errand,
                 struct errand_outcome *outcome);

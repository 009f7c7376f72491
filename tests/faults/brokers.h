/* A broker's process: what `tutti broker` does around broker_start(). */
#pragma once

#include "world.h"

/* Reads the world's configuration, for the caller to destroy. */
struct config *brokers_read_config(void);

void brokers_start(struct node *node);

/* HOST:PORT */
const char *brokers_address(const struct node *node);

/* If the leader has nothing left to write, requires its jobs and hosts to equal those that a load
 * of the store gives. */
void brokers_check_memory(void);

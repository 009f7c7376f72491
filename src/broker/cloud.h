/* Joins cloud/ to the store, to providers' scripts, and to the hosts' identities. */
#pragma once

#include "broker/state.h"
#include "cloud/estate.h"

struct cloud *cloud_create(struct broker *broker);
void cloud_destroy(struct cloud *cloud);
bool cloud_restore(struct broker *broker, struct slice key, struct slice record);

/* For the term, and when the configuration has changed. Scripts that are running when it ends run
 * on. */
void cloud_begin(struct broker *broker);
void cloud_end(struct broker *broker);

/* With the settings and the time of now. */
struct estate *cloud_estate(struct broker *broker);

/* Follows any change to the estate. It stores that, and then runs the errands that are due. */
void cloud_step(struct broker *broker);

/* False if those settings leave machines with no provider to return them to. */
bool cloud_check_change(struct broker *broker, const struct cloud_settings *next,
                        struct error *error);

/* A machine costs its price from when it is asked for until its provider has it back. One that
 * never came costs nothing, and nor do the site's own. Months are in UTC. */
#pragma once

#include "cloud/estate.h"

struct outlay {
    double hosts;
    double per_hour;
    double this_month;
};

/* Of the consumer with that path, and all below it. */
struct outlay budget_outlay(const struct estate *estate, const char *path);

/* Whether a consumer may have `more` as well, and has an hour of that left in the month. It appends
 * why not to `why`, unless that is NULL. */
bool budget_admits(const struct estate *estate, const char *payer, struct outlay more,
                   struct buffer *why);

/* The same, if nobody had anything. */
bool budget_could_admit(const struct cloud_settings *settings, const char *payer,
                        struct outlay more);

bool budget_covers(const struct cloud_budget *budget, const char *payer);

/* Enters what it has cost, as it goes. */
void budget_close(struct estate *estate, const struct rental *rental);

/* Starts afresh in a new month. */
void budget_turn_month(struct estate *estate);

/* Hosts as their templates describe them, in a scheduler of their own. So a request is tried on a
 * machine that does not exist by the very rules that will place it on one that does. */
#pragma once

#include "cloud/estate.h"
#include "place/place.h"

struct model {
    const struct cloud_provider *provider;
    const struct cloud_template *template;
    struct offer *offer;
    struct offer_size size;
    ARRAY(struct machine *) hosts;
    size_t stock; /* so many of those stand for machines that are here, or are coming */
};

struct showroom {
    struct ontology *ontology;
    struct scheduler scheduler;
    ARRAY(struct model) models; /* of the templates whose sizes are known */
    ARRAY(struct choice *) taken;
    size_t looks; /* at hosts, so far */
};

/* Room for a job, and what would have to be bought for that. */
struct fitting {
    struct choice choice;
    uint32_t group;
    size_t new_count;
};

/* The estate's settings must outlast it, and it must stay where it was made. */
void showroom_open(struct showroom *showroom, struct estate *estate);
void showroom_close(struct showroom *showroom);

/* Adds one to the model's stock. */
void showroom_stock(struct showroom *showroom, struct model *model, uint64_t purse);

/* Finds room in the stock and, unless the model is NULL, in as few more of that as will do. */
bool showroom_fit(struct showroom *showroom, const struct job *job, struct model *model,
                  struct fitting *fitting);

/* Takes over the choice, and counts its room as used, and its new hosts as stock. */
void showroom_take(struct showroom *showroom, const struct job *job, struct model *model,
                   struct fitting *fitting);

/* What the stock, and so many more of a model that may be NULL, would add to a group. */
struct assets showroom_capacity(const struct showroom *showroom, uint32_t group,
                                const struct model *model, size_t more);

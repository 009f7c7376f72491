/* Fits one member into a room: which GPUs, which threads, and whose memory. */
#pragma once

#include "place/room.h"

/* How well it would lie, for a score. */
struct fitness {
    enum path_kind worst_path;
    double friction;  /* the mean over its threads, if they were chosen */
    bool is_confined; /* as its seating asks, or wishes */
};

/* Fills a grant that is in no ledger, and takes it from the room; or says why there is none. A
 * fraction goes on a GPU that has `gpu_free_milli` free, if there is one. */
struct fault fit_member(struct room *room, const struct search *search, int64_t gpu_free_milli,
                        struct grant *grant, struct fitness *fitness);

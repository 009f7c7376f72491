/* The services that have been deployed. In the store:
 *
 *     service/NAME    {id, user, revision, deployed_at_ms, request, environment, service, blocked,
 *                      generation, locator, is_removed}
 *
 * Each has a dispatcher (broker/dispatchers.h), which says how many instances it wants. Those are
 * jobs (broker/replicas.h). Tasks never come here. */
#pragma once

#include "broker/call.h"
#include "client/locator.h"
#include "dispatch/terms.h"

#define SERVICES_PREFIX "service/"

struct deployment {
    struct broker *broker;
    int64_t id; /* another of the same name has another */
    char *name;
    char *user;
    int64_t revision;
    int64_t deployed_at_ms;
    struct request request;    /* of each instance */
    struct buffer environment; /* sealed */
    struct buffer section;
    struct service_terms terms; /* the same, read */
    ARRAY(char *) blocked;
    int64_t generation;     /* of its dispatcher; 0 before the first */
    struct locator locator; /* with no ticket */
    bool is_removed;        /* and forgotten once its dispatcher has finished */

    ARRAY(int64_t) jobs;  /* of this generation, until the dispatcher has heard of their ends */
    struct error refusal; /* why the last job could not be submitted, until it has heard that */
    struct buffer status; /* as it last said */
    struct watcher *watcher;
};

struct services {
    ARRAY(struct deployment *) all; /* by name */
};

struct services *services_create(void);
void services_destroy(struct services *services);

bool services_restore(struct broker *broker, struct slice name, struct slice record);

/* A term has begun, with all records restored, or has ended. */
void services_begin(struct broker *broker);
void services_end(struct broker *broker);

/* A job's change is on disk. */
void services_note_job(struct broker *broker, const struct job *job);

/* An empty one, which is then either added or discarded. */
struct deployment *services_draft(struct broker *broker);
void services_add(struct services *services, struct deployment *deployment);
void services_discard(struct deployment *deployment);

void services_put_blocked(const struct deployment *deployment, struct buffer *out);
void services_unblock(struct deployment *deployment);

/* The second passes over one that is being removed. */
struct deployment *services_find_any(const struct broker *broker, struct slice name);
struct deployment *services_find(const struct broker *broker, struct slice name,
                                 struct error *error);

/* Fails if that tree has no place for some service's instances. */
bool services_check_consumers(const struct broker *broker, const struct governance *next,
                              struct error *error);

/* Whether that account may open sessions on it. */
bool services_admits(const struct deployment *deployment, const char *user, struct error *error);

/* These write, and the caller seals the change. The last frees it. */
void services_save(const struct deployment *deployment);
void services_remove(struct deployment *deployment);
void services_forget(struct deployment *deployment);

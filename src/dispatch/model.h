/* What the files of this folder share.
 *
 *     session ── lanes ── spans ──┐                  tasks that wait
 *                                 ├──> block         the tasks of one message, as they came
 *     instance ─ queue, parked ───┘                  tasks that it has been given
 *
 * A task has no object of its own. It is in exactly one span until it ends, and then leaves a
 * result in its session's last parcel, or in its parent's family. A block is freed with its last
 * task, and a session once it is closed and nothing refers to it. */
#pragma once

#include "base/map.h"
#include "dispatch/service.h"
#include "ontology/resreq.h"
#include "wire/frame.h"

enum {
    /* What a session may hold at any boundary. */
    SESSION_RESERVED_BYTES = 1 << 20,
    /* No more is written to a port that has this much still to send. */
    PORT_BACKLOG_BYTES = 1 << 20,
    HIGH_PILE = 16, /* of parents that wait on one instance; see assign.c */
};

struct block {
    struct list link; /* among its session's unsaved, if it is */
    struct session *session;
    struct family *family; /* NULL unless its tasks are children */
    int64_t first;         /* the number of its first task */
    int64_t shift;         /* from that to its number at the twin that sent it; else 0 */
    int64_t updates;       /* that its tasks must have seen */
    struct slice lineage;  /* the ids of the families above its tasks, in any service */
    char *resreq;          /* or NULL */
    uint32_t count;
    uint32_t unfinished;
    int64_t bytes;
    bool is_saved;
    uint8_t *ends;     /* a bit for each task, if it is to be saved; else NULL */
    uint32_t *offsets; /* of each task, and of the end */
    char *tasks;
};

struct span {
    struct list link;
    struct block *block;
    uint32_t first; /* within the block */
    uint32_t count;
    int64_t failures;
    bool is_suspect;  /* one of its tasks may kill an instance, so each runs alone, as do its
                         children */
    int64_t cost_ns;  /* of each, as expected when it was given out */
    int64_t spent_ns; /* by this run of its task, before it joined */
    uint64_t offer;   /* the service's, when it was given out */
};

/* A resReq and its text, since it is compiled again whenever the schema changes. */
struct selection {
    char *text;            /* NULL selects all */
    struct resreq *resreq; /* NULL, with a text, selects none */
};

struct lane {
    struct selection selection;
    int64_t depth;
    uint64_t offer; /* in which it last gained tasks */
    struct list spans;
    int64_t count;
};

/* Results that are delivered, and saved, together. */
struct parcel {
    struct list link;
    int64_t position;
    int64_t count;
    bool is_sealed;
    struct buffer results;
};

/* How far a session has got. Its client is told only of what has been saved. */
struct progress {
    int64_t submitted;
    int64_t updates;
    int64_t received_bytes;
    int64_t results;
    int64_t openings;
    bool has_ended;
    bool is_closed;
};

struct session {
    struct list link;
    int64_t id;
    char *name;
    char *user;
    char *known_as; /* its name at the twin that has opened it; or NULL */
    char *holder;   /* the key of its latest client */
    int64_t priority;
    struct selection selection;
    bool is_recoverable;
    bool is_suspended;
    int64_t ended_us;
    struct error verdict;      /* why it has ended */
    ARRAY(struct buffer) data; /* its common data, and then each update */

    struct progress now, saving, saved, told;
    bool is_changed;
    size_t saved_data;
    struct list unsaved; /* blocks that are new, or whose tasks have ended */

    ARRAY(struct lane *) lanes; /* the deepest first; none is empty */
    int64_t pending;
    int64_t running;
    struct list parcels;
    int64_t collected; /* the position before which results are no longer kept */
    struct port *port; /* or NULL */
    bool is_awaited;   /* its client wants to hear what has been accepted */
    bool is_detaching;
    int64_t stalled_at; /* as its client was last told */

    int64_t task_ns;  /* the mean of late, or 0 */
    int64_t timed;    /* tasks that that comes from */
    double served_ns; /* over its priority */
    int64_t entering; /* instances that are in its enter or update */
    int64_t failures; /* of those, in a row */
    int64_t failed;   /* tasks */
    int64_t bytes;
    int64_t result_bytes; /* of those */
    int64_t data_bytes;   /* of those too */
    uint64_t offer;       /* the last that concerned it */
    int64_t references;
    struct list branches;

    /* For dispatch/spill.c. */
    int64_t overflowed; /* tasks that have gone to a twin... */
    int64_t recalled;   /* ...and that were taken back, though they may have run there */
    int64_t overfull_since_us;
    int64_t next_spill_us;
};

/* The children of one run of a task. */
struct family {
    uint64_t id;
    int64_t spawned;
    int64_t finished;
    bool is_orphaned; /* it is freed when the last has finished */
    struct session *session;
    struct buffer results;
};

/* A task that waits for its children, beneath whatever its instance runs meanwhile. */
struct parent {
    struct span *span;
    struct family *family; /* or NULL */
};

struct entry {
    struct session *session;
    int64_t updates;
};

struct published {
    char *name;
    struct buffer value;
};

enum instance_state {
    INSTANCE_WAITING, /* for its job to start */
    INSTANCE_STARTED,
    INSTANCE_CONNECTED,
    INSTANCE_GONE, /* but its job has yet to end */
};

struct instance {
    struct list link;
    int64_t key[2]; /* its job and attempt */
    int64_t revision;
    char *host;      /* NULL until it is listed as running */
    uint64_t listed; /* the roster that last had it, or 0 */
    enum instance_state state;
    struct port *port;
    int64_t started_us;
    int64_t active_us;   /* when it last had work */
    int64_t deadline_us; /* of its phase, or 0 */
    int64_t cutoff_us;   /* when it is given up through no fault of its own, or 0 */

    bool is_busy; /* in `phase`; invokes go by the queue instead */
    enum phase phase;
    struct session *subject; /* of that phase, or NULL */
    bool is_created;
    bool has_worked;
    bool is_retiring;
    bool is_told_to_stop; /* so it has only its grace */
    bool is_blameless;    /* for its end, since it was the broker that stopped it */

    struct list queue;     /* the first task is the one that runs */
    int64_t queued;        /* tasks */
    int64_t queued_ns;     /* their expected time */
    bool is_held;          /* it gets no more until the queue is empty */
    struct family *family; /* of the task that runs, or NULL */
    ARRAY(struct parent) parked;
    ARRAY(struct entry) entries;
    uint64_t declined; /* the offer in which it last found nothing */
    double served_ns;  /* the most that a session had, when it was chosen here */

    ARRAY(struct published) published;
    ARRAY(struct resreq_override) overrides; /* the same, under today's schema */
};

/* When tasks overflow. A backlog of 0 means never. */
struct spilling {
    int64_t backlog;
    int64_t after_us;
    int64_t patience_us;
    int64_t terms; /* digests; see service_take_overflow() */
    int64_t policy;
};

struct service {
    char *name;
    struct service_limits limits;
    struct service_terms terms;
    struct spilling spilling;
    int64_t revision;
    int64_t now_us;
    struct list ports; /* that have news for the caller */

    struct schema *schema;
    struct ontology *hosts;
    uint64_t schema_digest;
    int64_t selections;

    struct list sessions; /* the oldest first */
    struct map sessions_by_name;
    int64_t last_session;
    int64_t last_branch;
    struct list unlinked;   /* branches */
    double served_ns;       /* of the session that was last chosen */
    uint64_t offer;         /* counts changes that may give an idle instance work */
    uint64_t general_offer; /* the last that concerned every session */
    uint64_t last_family;

    struct list instances;
    struct map instances_by_key;
    uint64_t roster;
    ARRAY(char *) blocked;  /* hosts, as the broker has them */
    ARRAY(char *) to_block; /* until it does */
    bool is_removed;
    bool is_stirred;
    int64_t count;   /* of jobs at this revision that there should be */
    int64_t vacated; /* by instances that are being replaced, and were in use */
    int64_t vacated_us;
    int64_t backlog_since_us;
    int64_t unused_since_us;
    int64_t failed_starts; /* in a row */
    int64_t next_start_us;
    char *last_error;

    int64_t bytes;
    int64_t journal_bytes;
    enum boundary boundary;
    bool is_journal_full;
    ARRAY(char *) doomed; /* keys, to be deleted at the end of the next checkpoint */
};

/* ports.c */
struct frame_message ports_begin(struct service *service, struct port *port, const char *method);
void ports_say(struct service *service, struct port *port, const char *method);
void ports_close(struct service *service, struct port *port, const struct error *why);

/* selection.c */
void selection_revise(struct service *service, struct slice resources);
bool selection_set(struct service *service, struct selection *selection, struct slice text,
                   struct error *error);
void selection_free(struct service *service, struct selection *selection);
bool selection_takes(const struct service *service, const struct selection *selection,
                     const struct instance *instance);
struct resreq_subject selection_subject(const struct service *service,
                                        const struct instance *instance);
bool selection_publish(struct service *service, struct instance *instance, struct slice params);

/* lanes.c. A block is NULL if its tasks are malformed. Its caller fills in the rest. */
struct block *lanes_make_block(struct service *service, struct session *session, struct slice tasks,
                               struct slice resreq, struct slice lineage);
struct span *lanes_make_span(struct block *block, uint32_t first, uint32_t count);
struct span *lanes_split(struct span *span, uint32_t count); /* gives its first tasks */
void lanes_add(struct service *service, struct span *span, bool is_first);
/* From its first span. That may free the lane. */
struct span *lanes_take(struct service *service, struct lane *lane, uint32_t count);
/* Ends the tasks that wait: those of one family, or for NULL, all. */
void lanes_drop(struct service *service, struct session *session, const struct family *family);
/* Ends the span's first task, whose number it fills in. True if that has freed the span. */
bool lanes_finish(struct service *service, struct span *span, struct task_result result);
void lanes_fail(struct service *service, struct span *span, const char *why);
void lanes_free_block(struct service *service, struct block *block);

/* sessions.c */
struct session *sessions_add(struct service *service, int64_t id);
bool sessions_hear(struct service *service, struct port *port, struct slice method,
                   struct slice params, struct error *error);
void sessions_lose(struct service *service, struct session *session);
void sessions_add_data(struct service *service, struct session *session, struct slice data);
void sessions_end(struct service *service, struct session *session, const struct error *why);
void sessions_close(struct service *service, struct session *session);
void sessions_settle(struct service *service, struct session *session);
void sessions_free(struct service *service, struct session *session);

/* parcels.c */
struct parcel *parcels_begin(struct session *session, int64_t position);
void parcels_add(struct service *service, struct session *session,
                 const struct task_result *result);
void parcels_deliver(struct service *service, struct session *session);
void parcels_collect(struct service *service, struct session *session, int64_t position);

/* families.c */
bool families_spawn(struct service *service, struct instance *instance, struct slice params);
void families_take(struct service *service, struct family *family,
                   const struct task_result *result);
void families_send(struct service *service, struct port *port, const struct family *family);
void families_orphan(struct service *service, struct family *family); /* takes NULL */
/* Counts an instance's death against the parents on it whose descendants it was running. */
void families_blame(struct service *service, struct instance *instance, const char *story);

/* branches.c. The first takes over a span of a whole block. */
void branches_submit(struct service *service, struct slice other, struct span *span);
bool branches_hear(struct service *service, struct branch *branch, struct slice method,
                   struct slice params, struct error *error);
void branches_lose(struct service *service, struct branch *branch, const struct error *why);
void branches_close(struct service *service, struct session *session);

/* spill.c */
void spill_review(struct service *service);

/* lifecycle.c */
void lifecycle_begin(struct service *service, struct instance *instance, enum phase phase,
                     struct session *session);
bool lifecycle_hear(struct service *service, struct instance *instance, struct slice method,
                    struct slice params);
/* Of TASK_EXIT or TASK_TIMEOUT. `what` follows "the instance". */
void lifecycle_fail(struct service *service, struct instance *instance, enum task_event event,
                    const char *what);
void lifecycle_dismiss(struct service *service, struct instance *instance);
struct entry *lifecycle_entry(const struct instance *instance, const struct session *session);
void lifecycle_restart_clock(struct service *service, struct instance *instance);

/* queue.c, for an instance's tasks */
void queue_push(struct instance *instance, struct span *span);
struct span *queue_head(const struct instance *instance); /* or NULL */
struct span *queue_pop(struct instance *instance);        /* one task */
void queue_return(struct service *service, struct instance *instance, bool are_suspects);
/* Charges for the task that runs, which has ended or only `joins`, by its message's `busy_ns`. */
void queue_charge(struct instance *instance, struct slice params, bool joins);
bool queue_take_results(struct service *service, struct instance *instance, struct slice params);

/* assign.c */
void assign_all(struct service *service);

/* instances.c */
struct instance *instances_find(struct service *service, int64_t job, int64_t attempt);
void instances_free(struct service *service, struct instance *instance);
void instances_block(struct service *service, const char *host);

/* scale.c */
void scale_review(struct service *service);
void scale_note_failed_start(struct service *service);

/* pressure.c */
void pressure_charge(struct service *service, struct session *session, int64_t bytes);
bool pressure_holds_back(const struct service *service, const struct session *session,
                         int64_t bytes);
void pressure_review(struct service *service);

/* checkpoint.c */
void checkpoint_doom(struct service *service, const struct session *session, const char *kind,
                     int64_t number);

static inline struct session *span_session(const struct span *span)
{
    return span->block->session;
}

static inline int64_t block_depth(const struct block *block)
{
    return (int64_t)(block->lineage.size / sizeof(uint64_t));
}

/* For NULL, of every session. */
static inline void offer_anew(struct service *service, struct session *session)
{
    *(session ? &session->offer : &service->general_offer) = ++service->offer;
}

static inline bool session_is_visitor(const struct session *session)
{
    return strchr(session->user, TERMS_ORIGIN_MARK);
}

/* Whether none but its children may start. */
static inline bool session_is_held(const struct service *service, const struct session *session)
{
    return session->is_suspended || pressure_holds_back(service, session, session->result_bytes);
}

static inline bool instance_is_ready(const struct instance *instance)
{
    return instance->state == INSTANCE_CONNECTED && instance->is_created && !instance->is_retiring;
}

static inline bool instance_is_idle(const struct instance *instance)
{
    return !instance->is_busy && !instance->queued;
}

/* One machine, from before it is asked for until its provider has it back.
 *
 *     asking ---> ordered ---> joining ---> serving ---> draining ---> returning ---> gone
 *       |           ^             |                                       ^
 *       +-> doubted +             +---------------------------------------+
 *
 * Those that are asked for together share an order. It is in doubt if the provider may have taken
 * it, but gave no id; that is never asked again, since asking is not idempotent. */
#pragma once

#include "ontology/ontology.h"
#include "wire/msgpack.h"

enum rental_state {
    RENTAL_ASKING,
    RENTAL_DOUBTED,
    RENTAL_ORDERED,
    RENTAL_JOINING,
    RENTAL_SERVING,
    RENTAL_DRAINING,
    RENTAL_RETURNING,
    RENTAL_GONE, /* it is kept while its order is open, so that it is not taken for a new one */
    RENTAL_STATE_COUNT,
};

/* Times are since the epoch. A string is NULL until it is known. */
struct rental {
    int64_t id;
    int64_t order; /* the id of its order's first */
    int64_t job;   /* the first that it was for; 0 for a host that was found running */
    enum rental_state state;
    char *provider;
    char *template;
    char *payer;
    char *request_id; /* only while the order is open */
    char *machine_id;
    char *name; /* its provider's for it */
    char *address;
    char *host; /* its name in the cluster, while it has the right to one */
    char *return_id;
    char *note;
    struct buffer values; /* a map of those that its host is given */
    double price;
    int64_t ordered_at_ms;
    int64_t since_ms;    /* in its state */
    int64_t taken_at_ms; /* when its provider will take it back; or 0 */
    bool is_own;
    bool is_invited;
    bool
        is_settled; /* its order's id is an administrator's word, and no machine has borne it out */
    bool has_worked; /* its job has ceased to wait here */

    /* These are not stored. */
    bool is_unsaved;
    bool is_new; /* it has never been */
    int64_t idle_since_ms;
    int64_t due_ms; /* for the next call about it */
    int64_t order_due_ms;
    int64_t failures;
    char *token;
};

void rental_destroy(struct rental *rental);
const char *rental_state_name(enum rental_state state);

void rental_enter(struct rental *rental, enum rental_state state, int64_t now_ms);

/* Copies the text, which may be NULL, into one of its strings. */
void rental_set(struct rental *rental, char **field, const char *text);

/* Decoding gives NULL if the record is damaged. */
void rental_encode(const struct rental *rental, struct buffer *out);
struct rental *rental_decode(struct slice record);

/* As users see it. */
void rental_describe(const struct rental *rental, struct buffer *out);

/* Gives its host the values that it was bought with. */
void rental_label_host(const struct rental *rental, struct ontology *ontology);

/* A file of requests: each document is a ResourceRequest, or its sections alone. */
#pragma once

#include "config/config.h"
#include "request/spec_tree.h"

enum {
    REQUEST_FILE_MAX_DOCUMENTS = 10000
};

struct request_document {
    struct request request;          /* not yet checked as a whole, since flags may add to it */
    ARRAY(char *) env;               /* NAME=VALUE, over the submitter's own */
    const struct yaml_node *node;    /* NULL if flags alone made it */
    const struct yaml_node *spec;    /* the map that holds its sections */
    const struct yaml_node *service; /* that section, or NULL */
    struct spec_reading reading;
};

/* A zeroed one is empty. */
struct request_file {
    const char *path;
    struct yaml_tree *tree;
    ARRAY(struct request_document) documents;
};

/* Gives at least one document. A relative workdir is taken from the folder of `path`, which must
 * last. Errors start with FILE:LINE:COLUMN. Free the file in either case. */
bool request_file_read(struct request_file *file, const char *path, struct slice text,
                       struct error *error);
void request_file_free(struct request_file *file);

/* Adds a document that says nothing. */
struct request_document *request_file_add(struct request_file *file);

/* Drops every other, or for NULL, all. */
void request_file_keep(struct request_file *file, struct request_document *document);

/* Whether each `after` holds ids, or names of other documents that make no cycle. */
bool request_file_check_order(const struct request_file *file, struct error *error);

/* Places a broker's refusal of the file's only request at that key, if the file has it. Returns
 * false. */
bool request_file_place(const struct request_file *file, struct slice key, struct error *error);

/* request_check(), with the error placed at the field's line. */
bool request_file_check(const struct request_file *file, struct request_document *document,
                        struct error *error);

/* Checks and respells the names that a document uses: host values, its resReq, groups and its
 * consumer. Without `is_known` the site has only what is built in, so a name that the real one may
 * declare is added to its warnings. */
bool request_file_resolve(const struct request_file *file, struct request_document *document,
                          struct config *site, bool is_known, struct error *error);

/* Puts FILE:LINE:COLUMN before an error, and is false. The place is that of `what`, which is a
 * field's tail a key beside the sections, such as "after", or one of metadata; or else the
 * document's. */
bool request_file_blame(const struct request_file *file, const struct request_document *document,
                        const char *what, struct error *error);

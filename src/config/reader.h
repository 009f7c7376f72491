/* What the sections of the configuration share while it is read. Private to this folder.
 *
 * A map is read by a table of fields, and each field by a `reader_function`. A function that fails
 * has filled reader->error as "FILE:LINE:COLUMN: KEY: what is wrong". Nodes and their text last
 * only until the file has been read; reader_keep makes a copy that lasts as the configuration does.
 */
#pragma once

#include "config/config.h"
#include "wire/yaml.h"

struct reader {
    struct config *config;
    const struct config_files *files;
    enum config_use use;
    const char *path;
    const char *key; /* of the value being read, or NULL */
    struct error *error;
    const struct yaml_node *root; /* of the configuration file */
};

typedef bool reader_function(struct reader *reader, const struct yaml_node *node, void *target);

struct field {
    const char *name;      /* NULL ends a table */
    reader_function *read; /* gets the table's target plus `offset` */
    size_t offset;
    bool required;
};

/* Reads a map, in the order of the table. An unknown key is an error, and a key with no value is
 * as good as absent. */
bool reader_fields(struct reader *reader, const struct yaml_node *node, const struct field *fields,
                   void *target);

/* Calls `read` for each pair of a map whose keys are the user's own names. */
bool reader_pairs(struct reader *reader, const struct yaml_node *node,
                  bool (*read)(struct reader *reader, const struct yaml_pair *pair, void *target),
                  void *target);

/* Calls `read` for each item of a list. One item may stand for a list. */
bool reader_items(struct reader *reader, const struct yaml_node *node, reader_function *read,
                  void *target);

/* Functions for fields, each with the type of its target. */
reader_function reader_node;     /* const struct yaml_node *, to be looked at later */
reader_function reader_text;     /* const char *, in the node */
reader_function reader_boolean;  /* bool */
reader_function reader_number;   /* double */
reader_function reader_count;    /* int64_t, from 1 */
reader_function reader_size;     /* int64_t, bytes */
reader_function reader_duration; /* int64_t, milliseconds */
reader_function reader_url;      /* struct url */
reader_function reader_resource; /* resource_id, of a declared name */

bool reader_integer(struct reader *reader, const struct yaml_node *node, int64_t least,
                    int64_t most, int64_t *integer);

/* The index of the node's word, in any letter case, among `count` words. NULL ones are skipped. */
bool reader_choice(struct reader *reader, const struct yaml_node *node, const char *const *words,
                   size_t count, size_t *index);

/* Defines a static reader_function whose target is an `enum type`, with a word for each value. */
#define READER_CHOICE(name, type, ...)                                                             \
    static bool name(struct reader *reader, const struct yaml_node *node, void *target)            \
    {                                                                                              \
        static const char *const words[] = {__VA_ARGS__};                                          \
        size_t index;                                                                              \
        if (!reader_choice(reader, node, words, COUNT_OF(words), &index))                          \
            return false;                                                                          \
        *(enum type *)target = (enum type)index;                                                   \
        return true;                                                                               \
    }

/* A compiled resReq that only selects and orders, which the caller destroys; or NULL. */
struct resreq *reader_resreq(struct reader *reader, const struct yaml_node *node);

/* The node's path, taken from the folder of the configuration file; or NULL. It is kept. */
const char *reader_path(struct reader *reader, const struct yaml_node *node);

/* Reads a file that the configuration names. It does not place its error. */
bool reader_file(struct reader *reader, const char *path, size_t limit, struct buffer *out);

/* Names go into headers, logs and labels, so they hold only letters, digits and `punctuation`. */
bool reader_check_name(struct slice name, const char *punctuation, struct error *error);

const char *reader_keep(struct reader *reader, const char *text);

/* Each is false. The first fills the error; the second places one that a callee has filled. */
#define reader_fail(reader, node, ...)                                                             \
    (error_fill((reader)->error, ERROR_INVALID, __VA_ARGS__), reader_blame(reader, node))
#define reader_blame(reader, node) (reader_place_error(reader, node), error_false())

void reader_place_error(struct reader *reader, const struct yaml_node *node);

__attribute__((format(printf, 3, 4))) void
reader_warn(struct reader *reader, const struct yaml_node *node, const char *format, ...);

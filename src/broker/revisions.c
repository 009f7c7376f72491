#include "broker/revisions.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/text.h"
#include "base/units.h"
#include "config/config.h"
#include "os/clock.h"
#include "os/file.h"
#include "store/sqlite.h"
#include "wire/yaml.h"

#define START_KEY REVISIONS_PREFIX "start"

static const char *const origins[] = {"up", "apply", "restore"};

/* Only the folder is resolved: paths in a linked file are still taken from where the link is. */
static char *absolute_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char *given = text_format("%.*s.", (int)(name - path), path);
    char *folder = realpath(given, NULL);
    char *whole = folder ? text_format("%s/%s", folder[1] ? folder : "", name) : text_copy(path);
    free(folder);
    free(given);
    return whole;
}

bool revision_check_path(const char *path, struct error *error)
{
    struct stat status;
    bool is_special =
        stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
    bool is_descriptor = slice_starts_with(slice_of(path), "/dev/std") ||
                         slice_starts_with(slice_of(path), "/dev/fd/") ||
                         slice_starts_with(slice_of(path), "/proc/self/fd/");
    return strcmp(path, "/dev/null") == 0 || (!is_special && !is_descriptor) ||
           error_invalid(error,
                         "%s is a stream or a device, and the broker reads a configuration "
                         "itself; save it to a file, and apply that",
                         TEXT_SHOWN(slice_of(path)));
}

bool revision_read_file(struct revision *revision, const char *path, struct error *error)
{
    if (!path)
        return true;
    revision->path = absolute_path(path);
    if (file_read(path, YAML_MAX_BYTES, &revision->text, error))
        return true;
    error->code = ERROR_INVALID;
    return false;
}

void revision_free(struct revision *revision)
{
    free(revision->user);
    free(revision->path);
    buffer_free(&revision->text);
    *revision = (struct revision){0};
}

static void put_details(const struct revision *revision, struct msgpack_open map)
{
    msgpack_put_text(msgpack_field(map, "user"), revision->user);
    msgpack_put_text(msgpack_field(map, "origin"), origins[revision->origin]);
    if (revision->restores)
        msgpack_put_int(msgpack_field(map, "restores"), revision->restores);
    else
        msgpack_put_nil(msgpack_field(map, "restores"));
    msgpack_put_text(msgpack_field(map, "path"), revision->path);
}

struct msgpack_open revision_describe(const struct revision *revision, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "revision"), revision->number);
    msgpack_put_double(msgpack_field(map, "applied_at"), (double)revision->at_ms / 1000);
    put_details(revision, map);
    return map;
}

/* 0 if it is not a revision's key. */
static int64_t number_in(struct slice key)
{
    int64_t number;
    return units_parse_integer(slice_skip(key, strlen(REVISIONS_PREFIX)), 1, INT64_MAX / 2, &number,
                               &(struct error){0})
               ? number
               : 0;
}

bool revisions_restore(void *context, struct slice key, struct slice record, struct error *error)
{
    struct revisions *revisions = context;
    if (!slice_starts_with(key, REVISIONS_PREFIX))
        return true;
    if (slice_is(key, START_KEY)) {
        revisions->start_path = msgpack_copy_text(msgpack_get(record, "path"));
        revisions->start_digest = msgpack_get_int(record, "digest", 0);
        return true;
    }
    if (!number_in(key) || !msgpack_is(msgpack_get(record, "text"), MSGPACK_BINARY))
        return error_set(error, ERROR_FAILED, "the store is damaged at %s", TEXT_SHOWN(key));
    struct revision revision = {
        .number = number_in(key),
        .at_ms = msgpack_get_int(record, "at_ms", 0),
        .user = msgpack_copy_text(msgpack_get(record, "user")),
        .restores = msgpack_get_int(record, "restores", 0),
        .path = msgpack_copy_text(msgpack_get(record, "path")),
    };
    for (enum revision_origin origin = 0; origin < COUNT_OF(origins); origin++) {
        if (slice_is(msgpack_get_bytes(record, "origin"), origins[origin]))
            revision.origin = origin;
    }
    buffer_append_slice(&revision.text, msgpack_get_bytes(record, "text"));
    ARRAY_PUSH(&revisions->all, revision);
    return true;
}

bool revisions_open(struct revisions *revisions, uv_loop_t *loop, const char *state_dir,
                    struct error *error)
{
    char *path = text_format("%s/tutti.db", state_dir);
    struct store *store = sqlite_store_open(loop, path, error);
    free(path);
    struct journal *journal = store ? journal_create(store, NULL, NULL) : NULL;
    bool ok = journal && journal_load(journal, revisions_restore, revisions, error);
    journal_destroy(journal);
    return ok;
}

void revisions_free(struct revisions *revisions)
{
    ARRAY_EACH (revision, &revisions->all)
        revision_free(revision);
    ARRAY_FREE(&revisions->all);
    ARRAY_FREE(&revisions->dropped);
    free(revisions->start_path);
    *revisions = (struct revisions){0};
}

const struct revision *revisions_newest(const struct revisions *revisions)
{
    return revisions->all.count ? &revisions->all.items[revisions->all.count - 1] : NULL;
}

static struct revision *find(const struct revisions *revisions, int64_t number)
{
    ARRAY_EACH (revision, &revisions->all) {
        if (revision->number == number)
            return revision;
    }
    return NULL;
}

const struct revision *revisions_find(const struct revisions *revisions, struct slice number,
                                      struct error *error)
{
    int64_t wanted;
    const struct revision *found =
        units_parse_integer(number, 1, INT64_MAX, &wanted, error) ? find(revisions, wanted) : NULL;
    if (!found)
        error_fill(error, ERROR_NOT_FOUND,
                   "there is no revision '%s'; `tutti revisions` lists those that are kept",
                   TEXT_SHOWN(number));
    return found;
}

static int64_t digest_of(const struct revision *revision)
{
    return (int64_t)XXH3_64bits(revision->text.data, revision->text.size);
}

static bool same_text(const struct revision *a, const struct revision *b)
{
    return slice_equal(buffer_slice(&a->text), buffer_slice(&b->text));
}

static bool same_path(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

/* A file that has only moved is taken from its new place, unless it has been superseded. */
const struct revision *revisions_to_resume(const struct revisions *revisions,
                                           const struct revision *file)
{
    const struct revision *newest = revisions_newest(revisions);
    if (!newest || !file->path)
        return newest;
    bool is_unedited = revisions->start_path && revisions->start_digest == digest_of(file);
    bool is_superseded =
        !same_text(newest, file) ||
        (same_path(file->path, revisions->start_path) && !same_path(file->path, newest->path));
    return is_unedited && is_superseded ? newest : NULL;
}

bool revision_note_edit(const struct revision *file, const char *state_dir, int64_t *edited_at_ms,
                        struct error *error)
{
    char *path = text_format("%s/config.seen", state_dir);
    struct buffer note = {0};
    bool is_known = file_read(path, 4096, &note, error);
    bool ok = is_known && msgpack_get_int(buffer_slice(&note), "digest", 0) == digest_of(file);
    if (ok) {
        *edited_at_ms = msgpack_get_int(buffer_slice(&note), "edited_at_ms", 0);
    } else {
        *edited_at_ms = is_known ? clock_wall_ms() : 0;
        note.size = 0;
        struct msgpack_open map = msgpack_begin_map(&note);
        msgpack_put_int(msgpack_field(map, "digest"), digest_of(file));
        msgpack_put_int(msgpack_field(map, "edited_at_ms"), *edited_at_ms);
        ok = file_publish(path, buffer_slice(&note), FILE_SYNC, error);
    }
    buffer_free(&note);
    free(path);
    return ok;
}

const struct revision *revisions_to_share(const struct revisions *revisions,
                                          const struct revision *file, int64_t edited_at_ms)
{
    const struct revision *newest = revisions_newest(revisions);
    if (!newest || !config_text_names_etcd(buffer_slice(&newest->text)))
        return NULL;
    return edited_at_ms > newest->at_ms && !same_text(newest, file) ? NULL : newest;
}

static void drop_oldest(struct revisions *revisions)
{
    size_t bytes = 0;
    ARRAY_EACH (revision, &revisions->all)
        bytes += revision->text.size;
    while (revisions->all.count > REVISIONS_MOST || bytes > REVISIONS_MOST_BYTES) {
        struct revision *oldest = revisions->all.items;
        bytes -= oldest->text.size;
        ARRAY_PUSH(&revisions->dropped, oldest->number);
        revision_free(oldest);
        memmove(oldest, oldest + 1, --revisions->all.count * sizeof(*oldest));
    }
}

void revisions_add(struct revisions *revisions, struct revision *revision, const char *author,
                   int64_t now_ms)
{
    bool is_file = revision->origin != REVISION_RESTORE;
    if (is_file && revision->path &&
        (revision->origin == REVISION_UP || same_path(revision->path, revisions->start_path))) {
        free(revisions->start_path);
        revisions->start_path = text_copy(revision->path);
        revisions->start_digest = digest_of(revision);
    }
    size_t count = revisions->all.count;
    const struct revision *all = revisions->all.items;
    if (is_file && count && same_text(&all[count - 1], revision) &&
        same_path(all[count - 1].path, revision->path)) {
        revision_free(revision);
        return;
    }
    revision->number = count ? all[count - 1].number + 1 : 1;
    revision->at_ms = now_ms;
    revision->user = text_copy(author);
    ARRAY_PUSH(&revisions->all, *revision);
    *revision = (struct revision){0};
    drop_oldest(revisions);
}

void revisions_forget_stored(struct revisions *revisions)
{
    ARRAY_EACH (revision, &revisions->all)
        revision->is_stored = false;
    revisions->dropped.count = 0;
}

void revisions_note_stored(struct revisions *revisions, struct slice key)
{
    int64_t number = number_in(key);
    struct revision *revision = find(revisions, number);
    if (revision)
        revision->is_stored = true;
    else if (number)
        ARRAY_PUSH(&revisions->dropped, number);
}

static char *key_of(int64_t number)
{
    return text_format(REVISIONS_PREFIX "%016" PRId64, number);
}

static void save(struct revision *revision, struct journal *journal)
{
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "at_ms"), revision->at_ms);
    put_details(revision, map);
    msgpack_put_binary(msgpack_field(map, "text"), buffer_slice(&revision->text));
    char *key = key_of(revision->number);
    journal_put(journal, key, buffer_slice(&record));
    revision->is_stored = true;
    free(key);
    buffer_free(&record);
}

/* The start goes after its revision: cut off between the two, the file counts as edited, and is
 * then found to be the newest revision. */
void revisions_save(struct revisions *revisions, struct journal *journal)
{
    ARRAY_EACH (revision, &revisions->all) {
        if (!revision->is_stored)
            save(revision, journal);
    }
    if (revisions->start_path) {
        struct buffer record = {0};
        struct msgpack_open map = msgpack_begin_map(&record);
        msgpack_put_text(msgpack_field(map, "path"), revisions->start_path);
        msgpack_put_int(msgpack_field(map, "digest"), revisions->start_digest);
        journal_put(journal, START_KEY, buffer_slice(&record));
        buffer_free(&record);
    }
    ARRAY_EACH (number, &revisions->dropped) {
        char *key = key_of(*number);
        journal_delete(journal, key);
        free(key);
    }
    revisions->dropped.count = 0;
}

#include "exec/shim_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "exec/process.h"
#include "os/boot.h"
#include "os/file.h"

enum {
    MAX_RECORD_BYTES = 4 << 20
};

char *shim_name(struct member_id id)
{
    return text_format("%" PRId64 ".%" PRId64 ".%" PRId64, id.job, id.attempt, id.rank);
}

char *shim_path(const char *state_dir, struct member_id id, enum shim_file file)
{
    static const char *const places[][2] = {
        [SHIM_CLAIM] = {SHIM_MEMBERS_FOLDER, ""},
        [SHIM_END] = {SHIM_MEMBERS_FOLDER, ".end"},
        [SHIM_LOG] = {SHIM_LOGS_FOLDER, ""},
        [SHIM_OLD_LOG] = {SHIM_LOGS_FOLDER, ".old"},
        [SHIM_SLICE] = {SHIM_MEMBERS_FOLDER, ".slice"},
        [SHIM_TURN] = {SHIM_MEMBERS_FOLDER, ".turn"},
        [SHIM_HATCH] = {SHIM_HATCHES_FOLDER, ""},
    };
    char *name = shim_name(id);
    char *path = text_format("%s/%s/%s%s", state_dir, places[file][0], name, places[file][1]);
    free(name);
    return path;
}

bool shim_file_parse(struct slice name, struct member_id *id, struct slice *suffix)
{
    struct error ignored;
    *suffix = name;
    return units_parse_integer(slice_cut(suffix, '.'), 1, INT64_MAX, &id->job, &ignored) &&
           units_parse_integer(slice_cut(suffix, '.'), 1, INT64_MAX, &id->attempt, &ignored) &&
           units_parse_integer(slice_cut(suffix, '.'), 0, INT64_MAX, &id->rank, &ignored);
}

int shim_file_open(const char *state_dir, struct member_id id, enum shim_file file, int flags)
{
    char *path = shim_path(state_dir, id, file);
    int fd = open(path, flags, 0600);
    free(path);
    return fd;
}

bool shim_file_read(const char *state_dir, struct member_id id, enum shim_file file,
                    struct buffer *out)
{
    struct error ignored;
    char *path = shim_path(state_dir, id, file);
    bool ok = file_read(path, MAX_RECORD_BYTES, out, &ignored);
    free(path);
    return ok;
}

void shim_file_remove(const char *state_dir, struct member_id id, enum shim_file file)
{
    char *path = shim_path(state_dir, id, file);
    unlink(path);
    free(path);
}

/* Frees both. */
static bool publish(char *path, struct buffer *record, unsigned flags)
{
    struct error ignored;
    bool ok = file_publish(path, buffer_slice(record), flags, &ignored);
    buffer_free(record);
    free(path);
    return ok;
}

/* What leads Podman to its records, and is no secret. */
static void put_container_settings(struct msgpack_open claim, struct slice environment)
{
    static const char *const names[] = {"HOME",
                                        "XDG_RUNTIME_DIR",
                                        "XDG_DATA_HOME",
                                        "XDG_CONFIG_HOME",
                                        "CONTAINERS_CONF",
                                        "CONTAINERS_STORAGE_CONF",
                                        "STORAGE_DRIVER"};
    struct msgpack_open map = msgpack_begin_map(msgpack_field(claim, "env"));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct slice value = msgpack_get(environment, names[i]);
        if (value.size)
            buffer_append_slice(msgpack_field(map, names[i]), value);
    }
}

bool shim_write_claim(const char *state_dir, struct slice launch, struct slice cgroups)
{
    struct process self;
    if (!process_find(getpid(), &self))
        return false;
    char *boot_id = boot_read_id();
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "pid"), self.pid);
    msgpack_put_int(msgpack_field(map, "start_time"), self.start_time);
    msgpack_put_text(msgpack_field(map, "boot_id"), boot_id);
    free(boot_id);
    if (cgroups.size)
        buffer_append_slice(msgpack_field(map, "cgroups"), cgroups);
    if (msgpack_get(launch, "image").size)
        put_container_settings(map, msgpack_get(launch, "env"));
    struct slice rest = msgpack_items(launch);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        struct slice name = msgpack_bytes(key);
        if (slice_is(name, "command") || slice_is(name, "env") || slice_is(name, "pmi"))
            continue;
        buffer_append_slice(msgpack_item(map), key);
        buffer_append_slice(&record, value);
    }
    return publish(shim_path(state_dir, member_id_decode(launch), SHIM_CLAIM), &record,
                   FILE_EXCLUSIVE);
}

bool shim_write_turn(const char *state_dir, struct member_id id, int64_t turn)
{
    struct buffer record = {0};
    msgpack_put_int(msgpack_field(msgpack_begin_map(&record), "turn"), turn);
    return publish(shim_path(state_dir, id, SHIM_TURN), &record, 0);
}

int64_t shim_read_turn(const char *state_dir, struct member_id id)
{
    struct buffer record = {0};
    shim_file_read(state_dir, id, SHIM_TURN, &record);
    int64_t turn = msgpack_get_int(buffer_slice(&record), "turn", 0);
    buffer_free(&record);
    return turn;
}

bool shim_write_report(const char *state_dir, const struct member_report *report)
{
    char *claim_path = shim_path(state_dir, report->id, SHIM_CLAIM);
    bool ok;
    for (;; sleep(1)) {
        struct buffer record = {0};
        member_report_encode(report, &record);
        ok = publish(shim_path(state_dir, report->id, SHIM_END), &record, 0);
        if (ok || (errno != ENOSPC && errno != EDQUOT) || access(claim_path, F_OK) != 0)
            break;
    }
    free(claim_path);
    return ok;
}

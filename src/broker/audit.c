#include "broker/audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/routes.h"
#include "os/clock.h"

enum {
    MAX_SUBJECT_BYTES = 1024
};

struct audit_entry {
    struct list in_all;
    struct list in_kind;
    int64_t number;
    size_t size;
    char record[];
};

struct kind {
    struct list entries;
    int64_t count;
};

struct audit {
    struct list all;
    struct kind of_jobs;
    struct kind others;
    int64_t last_number;
};

struct audit *audit_create(void)
{
    struct audit *audit = MEMORY_NEW(struct audit);
    list_init(&audit->all);
    list_init(&audit->of_jobs.entries);
    list_init(&audit->others.entries);
    return audit;
}

void audit_destroy(struct audit *audit)
{
    LIST_EACH (struct audit_entry, entry, &audit->all, in_all)
        free(entry);
    free(audit);
}

struct key {
    char text[32];
};

static struct key key_of(int64_t number)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), AUDIT_PREFIX "%016" PRId64, number);
    return key;
}

static void add(struct broker *broker, int64_t number, struct slice record)
{
    struct audit *audit = broker->audit;
    struct kind *kind = slice_starts_with(msgpack_get_bytes(record, "action"), "jobs.")
                            ? &audit->of_jobs
                            : &audit->others;
    if (kind->count < broker->options.settings->audit_entries) {
        kind->count++;
    } else {
        struct audit_entry *oldest =
            CONTAINER_OF(list_pop(&kind->entries), struct audit_entry, in_kind);
        struct key key = key_of(oldest->number);
        journal_delete(broker->journal, key.text);
        list_remove(&oldest->in_all);
        free(oldest);
    }
    struct audit_entry *entry = memory_alloc(sizeof(*entry) + record.size);
    entry->number = audit->last_number = number;
    entry->size = record.size;
    memcpy(entry->record, record.data, record.size);
    list_append(&audit->all, &entry->in_all);
    list_append(&kind->entries, &entry->in_kind);
}

bool audit_restore(struct broker *broker, struct slice number, struct slice record)
{
    int64_t value;
    bool ok = msgpack_is(record, MSGPACK_MAP) &&
              units_parse_integer(number, 1, INT64_MAX / 2, &value, &(struct error){0});
    if (ok)
        add(broker, value, record);
    return ok;
}

void audit_write(struct broker *broker, const struct principal *who, const char *action,
                 struct slice subject)
{
    int64_t number = broker->audit->last_number + 1;
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "number"), number);
    msgpack_put_time(msgpack_field(map, "at"), clock_wall_ms());
    msgpack_put_text(msgpack_field(map, "user"), who->name[0] ? who->name : NULL);
    msgpack_put_text(msgpack_field(map, "via"), who->way);
    msgpack_put_text(msgpack_field(map, "token"), who->token ? who->token->id : NULL);
    msgpack_put_text(msgpack_field(map, "action"), action);
    subject.size = subject.size < MAX_SUBJECT_BYTES ? subject.size : MAX_SUBJECT_BYTES;
    msgpack_put_string(msgpack_field(map, "subject"), subject);
    struct key key = key_of(number);
    journal_put(broker->journal, key.text, buffer_slice(&record));
    add(broker, number, buffer_slice(&record));
    buffer_free(&record);
}

/* {after, user, action}; the action may be the start of one, as in "tokens". */
static enum call_outcome list(struct call *call, struct slice params, struct error *error)
{
    struct slice user = msgpack_get_bytes(params, "user");
    struct slice text = msgpack_get_bytes(params, "after");
    int64_t after = 0;
    if (text.size && !units_parse_integer(text, 0, INT64_MAX, &after, error))
        return error_prefix(error, "after");
    char *action = slice_copy(msgpack_get_bytes(params, "action"));
    LIST_EACH (struct audit_entry, entry, &call->broker->audit->all, in_all) {
        struct slice record = {entry->record, entry->size};
        if (entry->number > after &&
            (!user.size || slice_equal(msgpack_get_bytes(record, "user"), user)) &&
            slice_starts_with(msgpack_get_bytes(record, "action"), action))
            buffer_append_slice(&call->items, record);
    }
    free(action);
    return CALL_ANSWERED;
}

const struct route audit_routes[] = {
    {"audit.list",
     PERMISSION_ADMINISTER,
     list,
     "GET",
     "audit",
     ROUTE_LIST,
     {"after", "user", "action"}},
    {0},
};

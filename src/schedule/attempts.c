#include "schedule/attempts.h"

#include "base/text.h"

static void attempt_free(struct past_attempt *attempt)
{
    ARRAY_EACH (stay, &attempt->stays)
        free(stay->host);
    ARRAY_FREE(&attempt->stays);
    free(attempt->reason);
}

static void trim(struct attempts *attempts)
{
    struct past_attempt *all = attempts->all.items;
    size_t stays = 0;
    ARRAY_EACH (attempt, &attempts->all)
        stays += attempt->stays.count;
    while (attempts->all.count > ATTEMPTS_MOST ||
           (attempts->all.count > 1 && stays > ATTEMPTS_MOST_STAYS)) {
        stays -= all->stays.count;
        attempt_free(all);
        memmove(all, all + 1, --attempts->all.count * sizeof(*all));
    }
}

void attempts_add(struct attempts *attempts, struct past_attempt attempt,
                  const member_array *members)
{
    const struct machine *last = NULL;
    ARRAY_EACH (member, members) {
        const struct machine *machine = (*member)->grant.machine;
        if (last && machine == last)
            attempt.stays.items[attempt.stays.count - 1].ranks++;
        else
            ARRAY_PUSH(&attempt.stays, (struct stay){text_copy(machine->name), 1});
        last = machine;
    }
    ARRAY_PUSH(&attempts->all, attempt);
    trim(attempts);
}

void attempts_free(struct attempts *attempts)
{
    ARRAY_EACH (attempt, &attempts->all)
        attempt_free(attempt);
    ARRAY_FREE(&attempts->all);
}

const char *attempts_host_of(const struct attempts *attempts, int64_t number, int64_t rank)
{
    ARRAY_EACH (attempt, &attempts->all) {
        for (size_t i = 0; attempt->number == number && rank >= 0 && i < attempt->stays.count;
             i++) {
            rank -= attempt->stays.items[i].ranks;
            if (rank < 0)
                return attempt->stays.items[i].host;
        }
    }
    return NULL;
}

static void put_attempt(const struct past_attempt *attempt, struct msgpack_open map)
{
    msgpack_put_int(msgpack_field(map, "attempt"), attempt->number);
    msgpack_put_text(msgpack_field(map, "reason"), attempt->reason);
    struct msgpack_open hosts = msgpack_begin_array(msgpack_field(map, "hosts"));
    ARRAY_EACH (stay, &attempt->stays) {
        struct msgpack_open each = msgpack_begin_map(msgpack_item(hosts));
        msgpack_put_text(msgpack_field(each, "host"), stay->host);
        msgpack_put_int(msgpack_field(each, "ranks"), stay->ranks);
    }
}

void attempts_encode(const struct attempts *attempts, struct buffer *out)
{
    struct msgpack_open list = msgpack_begin_array(out);
    ARRAY_EACH (attempt, &attempts->all) {
        struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
        put_attempt(attempt, map);
        msgpack_put_int(msgpack_field(map, "started_at_ms"), attempt->started_at_ms);
        msgpack_put_int(msgpack_field(map, "ended_at_ms"), attempt->ended_at_ms);
    }
}

void attempts_decode(struct attempts *attempts, struct slice list)
{
    for (struct slice rest = msgpack_items(list), map; msgpack_take(&rest, &map);) {
        struct past_attempt attempt = {
            msgpack_get_int(map, "attempt", 0),
            msgpack_get_int(map, "started_at_ms", 0),
            msgpack_get_int(map, "ended_at_ms", 0),
            msgpack_copy_text(msgpack_get(map, "reason")),
        };
        struct slice hosts = msgpack_items(msgpack_get(map, "hosts"));
        for (struct slice each; msgpack_take(&hosts, &each);) {
            int64_t ranks = msgpack_get_int(each, "ranks", 0);
            if (ranks > 0)
                ARRAY_PUSH(&attempt.stays,
                           (struct stay){slice_copy(msgpack_get_bytes(each, "host")), ranks});
        }
        ARRAY_PUSH(&attempts->all, attempt);
    }
}

void attempts_describe(const struct attempts *attempts, struct buffer *out)
{
    struct msgpack_open list = msgpack_begin_array(out);
    ARRAY_EACH (attempt, &attempts->all) {
        struct msgpack_open map = msgpack_begin_map(msgpack_item(list));
        put_attempt(attempt, map);
        msgpack_put_time(msgpack_field(map, "started_at"), attempt->started_at_ms);
        msgpack_put_time(msgpack_field(map, "ended_at"), attempt->ended_at_ms);
    }
}

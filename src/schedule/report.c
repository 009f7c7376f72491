#include "schedule/report.h"

#include <stdio.h>

#include "base/memory.h"

static const char *const fates[] = {
    [MEMBER_RUNNING] = "running",     [MEMBER_EXITED] = "exited",
    [MEMBER_TIMED_OUT] = "timed_out", [MEMBER_TERMINATED] = "terminated",
    [MEMBER_LOST] = "lost",
};

static const char *const stop_modes[] = {
    [STOP_SIGNAL] = "signal",
    [STOP_INTERRUPT] = "interrupt",
    [STOP_KILL] = "kill",
};

struct msgpack_open member_id_encode(struct member_id id, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_int(msgpack_field(map, "job"), id.job);
    msgpack_put_int(msgpack_field(map, "attempt"), id.attempt);
    msgpack_put_int(msgpack_field(map, "rank"), id.rank);
    return map;
}

struct member_id member_id_decode(struct slice map)
{
    return (struct member_id){msgpack_get_int(map, "job", 0), msgpack_get_int(map, "attempt", 0),
                              msgpack_get_int(map, "rank", 0)};
}

void stop_mode_encode(enum stop_mode mode, struct msgpack_open map)
{
    msgpack_put_text(msgpack_field(map, "mode"), stop_modes[mode]);
}

enum stop_mode stop_mode_decode(struct slice map)
{
    enum stop_mode mode = STOP_KILL;
    while (mode != STOP_SIGNAL && !slice_is(msgpack_get_bytes(map, "mode"), stop_modes[mode]))
        mode--;
    return mode;
}

void member_report_encode(const struct member_report *report, struct buffer *out)
{
    struct msgpack_open map = member_id_encode(report->id, out);
    msgpack_put_text(msgpack_field(map, "fate"), fates[report->fate]);
    msgpack_put_int(msgpack_field(map, "exit_code"), report->exit_code);
    msgpack_put_int(msgpack_field(map, "ended_at_ms"), report->ended_at_ms);
    msgpack_put_bool(msgpack_field(map, "output_lost"), report->output_lost);
    msgpack_put_bool(msgpack_field(map, "blames_host"), report->blames_host);
    msgpack_put_text(msgpack_field(map, "detail"), report->detail);
    if (report->swap_turn)
        msgpack_put_int(msgpack_field(map, "swap_turn"), report->swap_turn);
}

bool member_report_decode(struct member_report *report, struct slice map)
{
    *report = (struct member_report){.id = member_id_decode(map),
                                     .exit_code = msgpack_get_int(map, "exit_code", 0) & 0xFF,
                                     .ended_at_ms = msgpack_get_int(map, "ended_at_ms", 0),
                                     .output_lost = msgpack_get_flag(map, "output_lost"),
                                     .blames_host = msgpack_get_flag(map, "blames_host"),
                                     .swap_turn = msgpack_get_int(map, "swap_turn", 0)};
    struct slice detail = msgpack_get_bytes(map, "detail");
    snprintf(report->detail, sizeof(report->detail), "%.*s", SLICE_ARGS(detail));
    for (size_t fate = 0; fate < COUNT_OF(fates); fate++) {
        report->fate = (enum member_fate)fate;
        if (slice_is(msgpack_get_bytes(map, "fate"), fates[fate]))
            return true;
    }
    return false;
}

struct member_report member_report_end(struct member_id id, enum member_fate fate,
                                       int64_t exit_code, const char *format, ...)
{
    struct member_report report = {id, fate, exit_code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report.detail, sizeof(report.detail), format, arguments);
    va_end(arguments);
    return report;
}

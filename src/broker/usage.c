#include "broker/usage.h"

#include "ledger/report.h"
#include "os/clock.h"

static void write_record(void *journal, const char *key, struct slice value)
{
    if (value.data)
        journal_put(journal, key, value);
    else
        journal_delete(journal, key);
}

struct ledger *usage_create_ledger(struct journal *journal)
{
    return ledger_create((struct ledger_sink){write_record, journal});
}

enum call_outcome usage_report(struct call *call, struct slice params, struct error *error)
{
    struct usage_query query;
    int64_t now_ms = clock_wall_ms();
    return usage_query_read(&query, params, now_ms, error) &&
           report_totals(call->broker->ledger, &query, now_ms, &call->items, &call->result, error);
}

enum call_outcome usage_list_attempts(struct call *call, struct slice params, struct error *error)
{
    struct usage_query query;
    int64_t now_ms = clock_wall_ms();
    if (!usage_query_read(&query, params, now_ms, error))
        return CALL_FAILED;
    report_attempts(call->broker->ledger, &query, now_ms, &call->items);
    return CALL_ANSWERED;
}

enum call_outcome usage_count_tokens(struct call *call, struct slice params, struct error *error)
{
    bool ok = true;
    struct slice rest = msgpack_items(msgpack_get(params, "lines"));
    for (struct slice map; ok && msgpack_take(&rest, &map);) {
        struct token_line line;
        if ((ok = token_line_decode(&line, map)))
            ledger_count_tokens(call->broker->ledger, &line);
    }
    journal_seal(call->broker->journal);
    return ok || error_invalid(error, "a line of tokens is malformed");
}

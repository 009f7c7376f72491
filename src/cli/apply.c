/* apply and revisions. */
#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "broker/revisions.h"
#include "cli/apply_view.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"
#include "wire/frame.h"

enum {
    MOST_SENT_BYTES =
        FRAME_MAX_PAYLOAD_BYTES - (1 << 20) /* the broker reads a larger file itself */
};

/* For a method that answers in pieces. */
static bool call_and_join(const struct invocation *invocation, const char *method,
                          struct buffer *params, struct buffer *answer, struct error *error)
{
    struct buffer pieces = {0};
    bool ok = session_call_once(invocation, method, buffer_slice(params), &pieces, NULL, error);
    for (struct slice rest = buffer_slice(&pieces), piece; msgpack_take(&rest, &piece);)
        buffer_append_slice(answer, msgpack_bytes(piece));
    buffer_free(&pieces);
    buffer_free(params);
    return ok;
}

static bool write_params(const struct invocation *invocation, struct buffer *params,
                         struct error *error)
{
    if (!invocation->revision == !invocation->operands.count)
        return error_invalid(error, "apply needs either FILE or --revision N, as in: %s",
                             invocation->command->example);
    struct msgpack_open map = msgpack_begin_map(params);
    msgpack_put_bool(msgpack_field(map, "yes"), invocation->yes);
    if (invocation->revision) {
        msgpack_put_text(msgpack_field(map, "revision"), invocation->revision);
        return true;
    }
    const char *given = invocation->operands.items[0];
    char *folder = given[0] == '/' ? NULL : getcwd(NULL, 0);
    char *path = text_format("%s%s%s", folder ? folder : "", folder ? "/" : "", given);
    struct revision file = {0};
    bool ok = revision_check_path(path, error) && revision_read_file(&file, path, error);
    msgpack_put_text(msgpack_field(map, "path"), ok ? file.path : path);
    if (file.text.size <= MOST_SENT_BYTES)
        msgpack_put_binary(msgpack_field(map, "text"), buffer_slice(&file.text));
    revision_free(&file);
    free(path);
    free(folder);
    if (!ok)
        buffer_free(params);
    return ok;
}

static void print_outcome(const struct invocation *invocation, struct slice report)
{
    int64_t revision = msgpack_get_int(report, "revision", 0);
    int64_t victims = msgpack_get_int(report, "victims", 0);
    const char *given = invocation->revision ? invocation->revision : invocation->operands.items[0];
    if (msgpack_get_flag(report, "applied"))
        printf("%s%s is in force, as revision %" PRId64 "\n",
               invocation->revision ? "revision " : "", TEXT_SHOWN(slice_of(given)), revision);
    else if (invocation->dry_run && victims)
        printf("nothing was changed; it would evict or shrink %" PRId64 " job%s, and so needs "
               "--yes\n",
               victims, victims == 1 ? "" : "s");
    else if (invocation->dry_run)
        puts("nothing was changed; it would evict nothing now");
}

int command_apply(struct invocation *invocation, struct error *error)
{
    struct buffer params = {0}, answer = {0};
    bool ok = write_params(invocation, &params, error) &&
              call_and_join(invocation, invocation->dry_run ? "config.preview" : "config.apply",
                            &params, &answer, error);
    struct slice report = buffer_slice(&answer);
    if (ok && invocation->json) {
        print_json(report);
    } else if (ok) {
        apply_view_print(report);
        print_outcome(invocation, report);
    }
    if (ok && !invocation->dry_run && !msgpack_get_flag(report, "applied")) {
        int64_t victims = msgpack_get_int(report, "victims", 0);
        fflush(stdout);
        ok = error_set(error, ERROR_FAILED,
                       "nothing was applied, since it would evict or shrink %" PRId64 " running "
                       "job%s; add --yes to go ahead",
                       victims, victims == 1 ? "" : "s");
    }
    buffer_free(&answer);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static void add_revision(struct table *table, struct slice revision, bool is_in_force)
{
    struct buffer when = {0};
    print_format_time(&when, msgpack_number(msgpack_get(revision, "applied_at"), 0));
    table_addf(table, "%" PRId64 "%s", msgpack_get_int(revision, "revision", 0),
               is_in_force ? " (in force)" : "");
    table_take(table, &when);
    buffer_free(&when);
    table_add(table, msgpack_get_bytes(revision, "user"));
    int64_t restores = msgpack_get_int(revision, "restores", 0);
    if (restores)
        table_addf(table, "restore of %" PRId64, restores);
    else
        table_add(table, msgpack_get_bytes(revision, "origin"));
    struct slice path = msgpack_get_bytes(revision, "path");
    table_add(table, path.size ? path : SLICE("(the defaults)"));
}

static bool list_revisions(const struct invocation *invocation, struct error *error)
{
    struct buffer rows = {0};
    bool ok =
        session_call_once(invocation, "revisions.list", (struct slice){0}, &rows, NULL, error);
    if (ok && invocation->json) {
        print_json_list(buffer_slice(&rows));
    } else if (ok) {
        struct table table = {0};
        for (struct slice heads = SLICE("REVISION,APPLIED,USER,BY,FILE"); heads.size;
             table.columns++)
            table_add(&table, slice_cut(&heads, ','));
        for (struct slice rest = buffer_slice(&rows), row; msgpack_take(&rest, &row);)
            add_revision(&table, row, !rest.size);
        table_print(&table);
    }
    buffer_free(&rows);
    return ok;
}

/* Anything but a terminal gets the very bytes, so that they can be applied again. */
static void print_text(struct slice text)
{
    if (text.size && !isatty(STDOUT_FILENO)) {
        fwrite(text.data, 1, text.size, stdout);
        return;
    }
    struct buffer line = {0};
    for (; text.size; line.size = 0) {
        struct slice raw = slice_cut(&text, '\n');
        raw.size -= raw.size && raw.data[raw.size - 1] == '\r';
        text_append_printable(&line, raw);
        puts(buffer_text(&line));
    }
    buffer_free(&line);
}

static bool show_revision(const struct invocation *invocation, struct error *error)
{
    struct buffer params = {0}, answer = {0};
    msgpack_put_text(msgpack_field(msgpack_begin_map(&params), "revision"),
                     invocation->operands.items[0]);
    bool ok = call_and_join(invocation, "revisions.get", &params, &answer, error);
    if (ok && invocation->json)
        print_json(buffer_slice(&answer));
    else if (ok)
        print_text(msgpack_get_bytes(buffer_slice(&answer), "text"));
    buffer_free(&answer);
    return ok;
}

int command_revisions(struct invocation *invocation, struct error *error)
{
    bool ok = (invocation->operands.count ? show_revision : list_revisions)(invocation, error);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

#include "sense/elim_program.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "os/file.h"
#include "os/log.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SCRIPT_VARIABLE "TUTTI_ELIM_SCRIPT"

enum {
    SCRIPT_LIMIT = 120 * 1024
}; /* the kernel takes 128 KiB in one variable */

void elim_programs_free(struct elim_programs *programs)
{
    ARRAY_FREE(&programs->all);
    arena_free(&programs->arena);
}

__attribute__((format(printf, 2, 3))) static const char *keep(struct arena *arena,
                                                              const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    const char *kept = arena_copy(arena, buffer_slice(&text));
    buffer_free(&text);
    return kept;
}

/* What the site declared, which scripts search to learn whether they are wanted. */
static const char *expected_names(struct arena *arena, const struct schema *schema)
{
    struct buffer names = {0};
    for (resource_id id = 0; id < schema_count(schema); id++) {
        const struct resource *resource = schema_resource(schema, id);
        if (schema_is_declared_by_site(schema, id) && !resource->administered)
            buffer_printf(&names, "%s%s", names.size ? " " : "", resource->name);
    }
    const char *kept = arena_copy(arena, buffer_slice(&names));
    buffer_free(&names);
    return kept;
}

static const char *inherited(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

/* `script` may be NULL. */
static const char **make_environment(struct arena *arena, const char *folder, const char *names,
                                     const char *script)
{
    const char *master = inherited("LSF_MASTER", "Y");
    const struct {
        const char *name;
        const char *value; /* NULL removes it */
    } settings[] = {
        {"LSF_RESOURCES", names},
        {"EGO_RESOURCES", names},
        {"LSF_MASTER", master},
        {"EGO_MASTER", master},
        {"LSF_ENVDIR", inherited("LSF_ENVDIR", folder)},
        {"LSF_SERVERDIR", inherited("LSF_SERVERDIR", folder)},
        {"EGO_SERVERDIR", inherited("EGO_SERVERDIR", folder)},
        {"ELIM_ABORT_VALUE", keep(arena, "%d", ELIM_ABORT_STATUS)},
        {"TERM", "dumb"}, /* its output is a terminal, but not one for colours or a pager */
        {"NO_COLOR", "1"},
        {"PYTHONUNBUFFERED", "1"}, /* for records that end in a space, not a newline */
        {"TUTTI_TOKEN", NULL},
        {SCRIPT_VARIABLE, script},
    };
    size_t count = 0;
    while (environ[count])
        count++;
    const char **environment = arena_alloc(arena, count + COUNT_OF(settings) + 1, sizeof(char *));
    const char **next = environment;
    for (size_t i = 0; i < count; i++) {
        struct slice entry = slice_of(environ[i]);
        struct slice name = slice_cut(&entry, '=');
        bool replaced = false;
        for (size_t j = 0; j < COUNT_OF(settings); j++)
            replaced |= slice_is(name, settings[j].name);
        if (!replaced)
            *next++ = keep(arena, "%s", environ[i]);
    }
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (settings[i].value)
            *next++ = keep(arena, "%s=%s", settings[i].name, settings[i].value);
    }
    return environment;
}

static const char *without_carriage_returns(struct arena *arena, struct slice text)
{
    char *clean = arena_alloc(arena, text.size + 1, 1);
    for (size_t i = 0, size = 0; i < text.size; i++) {
        if (text.data[i] != '\r' || (i + 1 < text.size && text.data[i + 1] != '\n'))
            clean[size++] = text.data[i];
    }
    return clean;
}

static struct slice first_word(struct slice text)
{
    struct slice word = slice_cut(&text, ' ');
    return slice_cut(&word, '\t');
}

/* The kernel cannot run a script that was saved with CRLF or a byte order mark, so its interpreter
 * is named here. Python and Perl then cope. A shell does not, and is given a clean copy, which this
 * returns; it travels in the environment, where other users cannot read it, and $0 stays right. */
static const char *adapt_to_windows_text(struct arena *arena, struct elim_program *program,
                                         struct slice text)
{
    bool marked = slice_starts_with(text, BYTE_ORDER_MARK);
    text = slice_skip(text, marked ? strlen(BYTE_ORDER_MARK) : 0);
    if (text.size == 0 || memchr(text.data, '\0', text.size))
        return NULL;
    struct slice rest = text;
    struct slice line = slice_cut(&rest, '\n');
    if (!marked && !slice_ends_with(line, "\r"))
        return NULL;

    line = slice_starts_with(line, "#!") ? slice_trim(slice_skip(line, 2)) : SLICE("/bin/sh");
    struct slice interpreter = first_word(line);
    struct slice option = slice_trim(slice_skip(line, interpreter.size));
    const char **next = program->arguments;
    *next++ = arena_copy(arena, interpreter);
    if (option.size)
        *next++ = arena_copy(arena, option);
    struct slice language = slice_ends_with(interpreter, "/env") ? option : interpreter;
    bool shell = slice_ends_with(language, "sh");
    if (shell) {
        *next++ = "-c";
        *next++ = "eval \"$" SCRIPT_VARIABLE "\"";
        log_info("%s has Windows line ends or a byte order mark; running a clean copy",
                 program->path);
    }
    *next = program->path;
    return shell ? without_carriage_returns(arena, text) : NULL;
}

static bool is_runnable(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        log_warning("cannot run %s: %s", path, strerror(errno));
    else if (S_ISREG(status.st_mode) && access(path, X_OK) != 0)
        log_warning("%s is not executable, so it does not run; use chmod +x", path);
    else
        return S_ISREG(status.st_mode);
    return false;
}

static void add_program(struct elim_programs *programs, const char *folder, const char *name,
                        const char *names)
{
    struct arena *arena = &programs->arena;
    const char *path = keep(arena, "%s/%s", folder, name);
    ARRAY_EACH (other, &programs->all) {
        if (strcmp(other->path, path) == 0)
            return;
    }
    if (!is_runnable(path))
        return;
    struct elim_program program = {path, slice_starts_with(slice_of(name), "eslim."), {path}};
    struct buffer text = {0};
    struct error ignored;
    const char *script = file_read(path, SCRIPT_LIMIT, &text, &ignored)
                             ? adapt_to_windows_text(arena, &program, buffer_slice(&text))
                             : NULL;
    buffer_free(&text);
    program.environment = make_environment(arena, folder, names, script);
    ARRAY_PUSH(&programs->all, program);
}

static int is_elim(const struct dirent *entry)
{
    struct slice name = slice_of(entry->d_name);
    return slice_is(name, "elim") || slice_starts_with(name, "elim.") ||
           slice_starts_with(name, "eslim.");
}

void elim_programs_find(struct elim_programs *programs, const char *folder,
                        const struct schema *schema)
{
    struct dirent **entries = NULL;
    char *absolute = realpath(folder, NULL);
    int count = absolute ? scandir(absolute, &entries, is_elim, alphasort) : -1;
    if (count < 0)
        log_warning("cannot read the ELIM folder %s: %s", folder, strerror(errno));
    else if (count == 0)
        log_warning("the ELIM folder %s has no file named elim.* or eslim.*", folder);
    const char *names = expected_names(&programs->arena, schema);
    for (int i = 0; i < count; i++) {
        add_program(programs, absolute, entries[i]->d_name, names);
        free(entries[i]);
    }
    free(entries);
    free(absolute);
}

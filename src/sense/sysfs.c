#include "sense/sysfs.h"

#include <glob.h>
#include <math.h>
#include <unistd.h>

#include "base/units.h"
#include "os/file.h"

#define FILE_LIMIT (16 * UNITS_MIB)

/* Declares `path` from the `format` and arguments of the enclosing function. */
#define ROOTED_PATH(files)                                                                         \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    const char *path = rooted(files, format, arguments);                                           \
    va_end(arguments)

void sysfs_free(struct sysfs *files)
{
    arena_free(&files->arena);
}

static struct slice keep(struct sysfs *files, struct buffer *buffer)
{
    struct slice kept = {arena_copy(&files->arena, buffer_slice(buffer)), buffer->size};
    buffer_free(buffer);
    return kept;
}

__attribute__((format(printf, 2, 0))) static const char *
rooted(struct sysfs *files, const char *format, va_list arguments)
{
    struct buffer path = {0};
    buffer_append_text(&path, files->root);
    buffer_vprintf(&path, format, arguments);
    return keep(files, &path).data;
}

static struct slice read_rooted(struct sysfs *files, const char *path)
{
    struct buffer contents = {0};
    struct error ignored;
    if (file_read(path, FILE_LIMIT, &contents, &ignored))
        return keep(files, &contents);
    buffer_free(&contents);
    return (struct slice){0};
}

const char *sysfs_path(struct sysfs *files, const char *format, ...)
{
    ROOTED_PATH(files);
    return path;
}

bool sysfs_exists(struct sysfs *files, const char *format, ...)
{
    ROOTED_PATH(files);
    return access(path, F_OK) == 0;
}

struct slice sysfs_bytes(struct sysfs *files, const char *path)
{
    return read_rooted(files, sysfs_path(files, "%s", path));
}

struct slice sysfs_text(struct sysfs *files, const char *format, ...)
{
    ROOTED_PATH(files);
    return slice_trim(read_rooted(files, path));
}

double sysfs_number(struct sysfs *files, const char *format, ...)
{
    ROOTED_PATH(files);
    struct slice text = read_rooted(files, path);
    return sysfs_next_number(&text);
}

const char **sysfs_match(struct sysfs *files, const char *format, ...)
{
    ROOTED_PATH(files);
    glob_t found = {0};
    size_t count = glob(path, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    const char **paths = arena_alloc(&files->arena, count + 1, sizeof(*paths));
    for (size_t i = 0; i < count; i++)
        paths[i] = arena_copy(&files->arena, slice_of(found.gl_pathv[i] + strlen(files->root)));
    globfree(&found);
    return paths;
}

struct slice sysfs_next_word(struct slice *rest)
{
    *rest = slice_trim(*rest);
    struct slice word = {rest->data, 0};
    while (word.size < rest->size && (unsigned char)rest->data[word.size] > ' ')
        word.size++;
    *rest = slice_skip(*rest, word.size);
    return word;
}

double sysfs_next_number(struct slice *rest)
{
    double number;
    return units_parse_number(sysfs_next_word(rest), &number) ? number : NAN;
}

struct slice sysfs_field(struct slice text, const char *key)
{
    while (text.size) {
        struct slice line = slice_cut(&text, '\n');
        if (!slice_starts_with(line, key))
            continue;
        char separator = memchr(line.data, ':', line.size) ? ':' : ' ';
        if (slice_is(slice_trim(slice_cut(&line, separator)), key))
            return slice_trim(line);
    }
    return (struct slice){0};
}

double sysfs_field_number(struct slice text, const char *key)
{
    struct slice field = sysfs_field(text, key);
    return sysfs_next_number(&field);
}

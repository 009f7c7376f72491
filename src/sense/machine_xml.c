#include "sense/machine_xml.h"

#include <ctype.h>

#include "base/array.h"
#include "base/text.h"
#include "base/units.h"

enum {
    MOST_DEPTH = 128,
    NEWEST_FORMAT = 3,
};

struct attribute {
    struct slice name, value;
};

struct tag {
    struct slice name;
    bool opens, closes; /* both for <a/> */
    ARRAY(struct attribute) attributes;
};

struct rewriter {
    struct slice xml, rest;
    struct error *error;
    struct tag tag;
    struct slice open[MOST_DEPTH];
    size_t depth;
    int64_t format; /* 0 until <topology> */
    /* The output is `head` up to the machine's own tag, `infos`, and `body`. `out` is the one that
     * is being written, or NULL within a section that is dropped. */
    struct buffer *head, infos, body, *out;
    bool has_machine;
};

static bool fail(const struct rewriter *rewriter, const char *what)
{
    size_t line = 1;
    for (size_t i = 0; i < rewriter->xml.size - rewriter->rest.size; i++)
        line += rewriter->xml.data[i] == '\n';
    return error_invalid(rewriter->error, "line %zu: %s; write it again with `lstopo FILE.xml`",
                         line, what);
}

static bool accept(struct slice *rest, const char *text)
{
    bool found = slice_starts_with(*rest, text);
    *rest = slice_skip(*rest, found ? strlen(text) : 0);
    return found;
}

static void skip_space(struct slice *rest)
{
    while (rest->size && isspace((unsigned char)rest->data[0]))
        *rest = slice_skip(*rest, 1);
}

/* Takes what comes before `end`, and passes that too. */
static bool take_until(struct slice *rest, const char *end, struct slice *taken)
{
    const char *found = rest->size ? memmem(rest->data, rest->size, end, strlen(end)) : NULL;
    if (!found)
        return false;
    *taken = (struct slice){rest->data, (size_t)(found - rest->data)};
    *rest = slice_skip(*rest, taken->size + strlen(end));
    return true;
}

static struct slice take_name(struct slice *rest)
{
    struct slice name = {rest->data, 0};
    while (name.size < rest->size &&
           (isalnum((unsigned char)name.data[name.size]) || name.data[name.size] == '_'))
        name.size++;
    *rest = slice_skip(*rest, name.size);
    skip_space(rest);
    return name;
}

static bool take_tag(struct slice *rest, struct tag *tag)
{
    tag->attributes.count = 0;
    tag->closes = accept(rest, "/");
    tag->opens = !tag->closes;
    tag->name = take_name(rest);
    for (struct attribute next; tag->opens && (next.name = take_name(rest)).size;) {
        if (!accept(rest, "="))
            return false;
        skip_space(rest);
        const char *quote = accept(rest, "\"") ? "\"" : accept(rest, "'") ? "'" : NULL;
        if (!quote || !take_until(rest, quote, &next.value) || slice_holds(next.value, '<'))
            return false;
        ARRAY_PUSH(&tag->attributes, next);
        skip_space(rest);
    }
    tag->closes = tag->closes || accept(rest, "/");
    return tag->name.size && accept(rest, ">");
}

static struct slice *find_attribute(const struct tag *tag, const char *name)
{
    ARRAY_EACH (attribute, &tag->attributes) {
        if (slice_is(attribute->name, name))
            return &attribute->value;
    }
    return NULL;
}

static void put_value(struct buffer *out, struct slice value)
{
    while (value.size) {
        if (accept(&value, "&apos;"))
            buffer_append_text(out, "'");
        else if (accept(&value, "\""))
            buffer_append_text(out, "&quot;");
        else if (accept(&value, ">"))
            buffer_append_text(out, "&gt;");
        else {
            buffer_append(out, value.data, 1);
            value = slice_skip(value, 1);
        }
    }
}

static void put_tag(struct buffer *out, const struct tag *tag)
{
    buffer_printf(out, "<%s%.*s", tag->opens ? "" : "/", SLICE_ARGS(tag->name));
    ARRAY_EACH (attribute, &tag->attributes) {
        buffer_printf(out, " %.*s=\"", SLICE_ARGS(attribute->name));
        put_value(out, attribute->value);
        buffer_append_text(out, "\"");
    }
    buffer_append_text(out, tag->opens && tag->closes ? "/>" : ">");
}

/* Format 3 has a bit for each kind that a device is of, where format 2 has one number. */
static struct slice older_device_kind(struct slice text)
{
    static const struct {
        int64_t bit;
        const char *number;
    } kinds[] = {{1 << 5, "3"}, {1 << 4, "2"}, {1 << 3, "5"}, {1 << 2, "1"}, {1 << 6, "4"}};
    int64_t bits;
    bool is_number = units_parse_integer(text, 0, INT32_MAX, &bits, &(struct error){0});
    for (size_t i = 0; is_number && i < COUNT_OF(kinds); i++) {
        if (bits & kinds[i].bit)
            return slice_of(kinds[i].number);
    }
    return SLICE("0");
}

static bool open_document(struct rewriter *rewriter)
{
    if (rewriter->format || !slice_is(rewriter->tag.name, "topology"))
        return fail(rewriter, "hwloc's XML is one <topology> element");
    const struct slice *stated = find_attribute(&rewriter->tag, "version");
    struct slice version = stated ? *stated : SLICE("1");
    if (!units_parse_integer(slice_cut(&version, '.'), 1, NEWEST_FORMAT, &rewriter->format,
                             rewriter->error))
        return error_invalid(rewriter->error,
                             "this version reads hwloc's formats 1 to %d, and this is not one of "
                             "them; export it in an older format",
                             NEWEST_FORMAT);
    buffer_append_text(rewriter->head,
                       rewriter->format == 1 ? "<topology>" : "<topology version=\"2.0\">");
    return true;
}

/* Where a child of <topology> goes. */
static struct buffer *destination(struct rewriter *rewriter)
{
    const struct slice *name = find_attribute(&rewriter->tag, "name");
    if (slice_is(rewriter->tag.name, "object"))
        return rewriter->has_machine ? &rewriter->body : rewriter->head;
    if (slice_is(rewriter->tag.name, "info"))
        return &rewriter->infos;
    return slice_starts_with(rewriter->tag.name, "distances2") && name &&
                   (slice_is(*name, "NVLinkBandwidth") || slice_is(*name, "XGMIBandwidth"))
               ? &rewriter->body
               : NULL;
}

static bool pass_tag(struct rewriter *rewriter)
{
    struct tag *tag = &rewriter->tag;
    if (!tag->opens) {
        if (!rewriter->depth || !slice_equal(rewriter->open[--rewriter->depth], tag->name))
            return fail(rewriter, "this closes an element that is not open");
    } else if (rewriter->depth == MOST_DEPTH) {
        return fail(rewriter, "elements nest more than 128 deep");
    } else if (rewriter->depth == 0 && !open_document(rewriter)) {
        return false;
    }
    if (rewriter->depth <= 1 && tag->opens)
        rewriter->out = rewriter->depth ? destination(rewriter) : NULL;
    struct slice *kind = rewriter->format == 3 ? find_attribute(tag, "osdev_type") : NULL;
    if (kind)
        *kind = older_device_kind(*kind);
    if (rewriter->out && rewriter->depth)
        put_tag(rewriter->out, tag);
    if (rewriter->out == rewriter->head) {
        rewriter->out = &rewriter->body;
        rewriter->has_machine = true;
    }
    if (!tag->closes)
        rewriter->open[rewriter->depth++] = tag->name;
    return true;
}

/* What follows a '<'. */
static bool pass_markup(struct rewriter *rewriter)
{
    struct slice *rest = &rewriter->rest;
    struct slice skipped;
    if (accept(rest, "!--"))
        return take_until(rest, "-->", &skipped) || fail(rewriter, "a comment does not end");
    if (accept(rest, "?") || accept(rest, "!"))
        return (take_until(rest, ">", &skipped) && !slice_holds(skipped, '[')) ||
               fail(rewriter, "hwloc's XML declares no entities or other things of its own");
    return take_tag(rest, &rewriter->tag) ? pass_tag(rewriter)
                                          : fail(rewriter, "a tag is malformed or cut short");
}

static bool pass_all(struct rewriter *rewriter)
{
    if (!slice_starts_with(slice_trim(rewriter->xml), "<") || slice_holds(rewriter->xml, '\0'))
        return error_invalid(rewriter->error,
                             "this is not XML; write it with `lstopo FILE.xml`, or name what "
                             "`nvidia-smi topo -m` prints with 'gpu_topology'");
    for (struct slice text; take_until(&rewriter->rest, "<", &text);) {
        if (rewriter->out && rewriter->depth > 1 && slice_trim(text).size)
            buffer_append_slice(rewriter->out, text);
        if (!pass_markup(rewriter))
            return false;
    }
    if (rewriter->depth)
        return fail(rewriter, "the file is cut short");
    return rewriter->has_machine || fail(rewriter, "there is no machine in it");
}

bool machine_xml_simplify(struct slice xml, struct buffer *out, struct error *error)
{
    struct rewriter rewriter = {xml, xml, error, .head = out};
    bool ok = pass_all(&rewriter);
    buffer_append_slice(out, buffer_slice(&rewriter.infos));
    buffer_append_slice(out, buffer_slice(&rewriter.body));
    buffer_append_text(out, "</topology>");
    buffer_free(&rewriter.infos);
    buffer_free(&rewriter.body);
    ARRAY_FREE(&rewriter.tag.attributes);
    return ok;
}

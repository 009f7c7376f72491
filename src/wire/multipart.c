#include "wire/multipart.h"

enum {
    MAX_BOUNDARY_BYTES = 70
};

/* Takes what precedes `mark`, and the mark, off *rest. The result has no data if there is none. */
static struct slice cut_at(struct slice *rest, struct slice mark)
{
    const char *found = rest->size ? memmem(rest->data, rest->size, mark.data, mark.size) : NULL;
    if (!found)
        return (struct slice){0};
    struct slice before = {rest->data, (size_t)(found - rest->data)};
    *rest = slice_skip(*rest, before.size + mark.size);
    return before;
}

/* The value of a parameter in `TYPE; a=b; c="d"`. A quoted one may hold semicolons. */
static struct slice parameter_of(struct slice header, const char *wanted)
{
    slice_cut(&header, ';');
    while (header.size) {
        struct slice name = slice_trim(slice_cut(&header, '='));
        header = slice_trim(header);
        bool quoted = slice_starts_with(header, "\"");
        header = slice_skip(header, quoted);
        struct slice value = quoted ? slice_cut(&header, '"') : slice_trim(slice_cut(&header, ';'));
        if (slice_is_any_case(name, wanted))
            return value;
        if (quoted)
            slice_cut(&header, ';');
    }
    return (struct slice){0};
}

bool multipart_is_form(struct slice content_type)
{
    return slice_is_any_case(slice_trim(slice_cut(&content_type, ';')), "multipart/form-data");
}

void multipart_open(struct multipart *form, struct slice content_type, struct slice body)
{
    *form = (struct multipart){.rest = body, .delimiter = "\r\n--", .delimiter_size = 4};
    struct slice boundary = parameter_of(content_type, "boundary");
    if (!boundary.size || boundary.size > MAX_BOUNDARY_BYTES) {
        form->fault = "Content-Type must give a boundary of 1 to 70 characters";
        return;
    }
    memcpy(form->delimiter + form->delimiter_size, boundary.data, boundary.size);
    form->delimiter_size += boundary.size;
    struct slice first = {form->delimiter + 2, form->delimiter_size - 2}; /* no line precedes it */
    if (body.size >= first.size && memcmp(body.data, first.data, first.size) == 0)
        form->rest = slice_skip(body, first.size);
    else if (!cut_at(&form->rest, (struct slice){form->delimiter, form->delimiter_size}).data)
        form->fault = "the boundary that Content-Type gives is not in it";
}

static struct slice name_in(struct slice headers)
{
    while (headers.size) {
        struct slice line = slice_cut(&headers, '\n');
        if (slice_is_any_case(slice_cut(&line, ':'), "content-disposition"))
            return parameter_of(line, "name");
    }
    return (struct slice){0};
}

bool multipart_next(struct multipart *form, struct multipart_field *field)
{
    if (form->fault || slice_starts_with(form->rest, "--"))
        return false;
    struct slice part = cut_at(&form->rest, (struct slice){form->delimiter, form->delimiter_size});
    struct slice headers = cut_at(&part, SLICE("\r\n\r\n"));
    *field = (struct multipart_field){name_in(headers), part};
    if (!part.data)
        form->fault = "it ends before its closing boundary";
    else if (!field->name.data)
        form->fault = "a part has no Content-Disposition with a name";
    return !form->fault;
}

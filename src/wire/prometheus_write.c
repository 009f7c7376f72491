#include "wire/prometheus_write.h"

void prometheus_declare(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void prometheus_put(struct buffer *out, const char *name, const char *const *labels, double number)
{
    buffer_append_text(out, name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        buffer_printf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        for (const char *at = labels[i + 1]; *at; at++) {
            const char *escape = *at == '"'    ? "\\\""
                                 : *at == '\\' ? "\\\\"
                                 : *at == '\n' ? "\\n"
                                               : NULL;
            buffer_append_slice(out, escape ? slice_of(escape) : (struct slice){at, 1});
        }
        buffer_append_text(out, labels[i + 2] ? "\"" : "\"}");
    }
    buffer_printf(out, " %.15g\n", number);
}

void prometheus_single(struct buffer *out, const char *name, const char *type, const char *help,
                       double number)
{
    prometheus_declare(out, name, type, help);
    prometheus_put(out, name, NULL, number);
}

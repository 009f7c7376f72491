#include "exec/words.h"

#include "wire/msgpack.h"

void words_add(struct words *words, const char *format, ...)
{
    struct buffer word = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&word, format, arguments);
    va_end(arguments);
    ARRAY_PUSH(&words->all, buffer_take(&word));
    ARRAY_PUSH(&words->all, NULL);
    words->all.count--;
}

void words_add_array(struct words *words, struct slice array)
{
    struct slice rest = msgpack_items(array);
    for (struct slice item; msgpack_take(&rest, &item);) {
        struct slice word = msgpack_bytes(item);
        words_add(words, "%.*s", SLICE_ARGS(word));
    }
}

void words_free(struct words *words)
{
    ARRAY_EACH (word, &words->all)
        free(*word);
    ARRAY_FREE(&words->all);
}

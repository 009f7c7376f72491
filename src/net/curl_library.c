#include "net/curl_library.h"

#include <dlfcn.h>

#include "base/memory.h"
#include "os/symbols.h"

#define FILE_NAME "libcurl.so.4"
#define SYMBOL(name) {offsetof(struct curl_library, name), "curl_" #name},

static const struct symbol symbols[] = {CURL_LIBRARY_CALLS(SYMBOL)};

bool curl_library_load(struct curl_library *library, struct error *error)
{
    void *file = dlopen(FILE_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!file || symbols_bind(library, file, symbols, COUNT_OF(symbols)))
        return error_set(error, ERROR_FAILED,
                         "cannot load libcurl: %s; install %s, of version 7.66 or later", dlerror(),
                         FILE_NAME);
    CURLcode code = library->global_init(CURL_GLOBAL_DEFAULT);
    return code == CURLE_OK ||
           error_set(error, ERROR_FAILED, "cannot start libcurl: %s", library->easy_strerror(code));
}

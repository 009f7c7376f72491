#include "net/tls_library.h"

#include <dlfcn.h>
#include <openssl/err.h>

#include "base/memory.h"
#include "os/symbols.h"

#define FILE_NAME "libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)
#define SYMBOL(name) {offsetof(struct tls_library, name), #name},

static const struct symbol symbols[] = {TLS_LIBRARY_CALLS(SYMBOL)};

bool tls_library_load(struct tls_library *library, struct error *error)
{
    void *file = dlopen(FILE_NAME, RTLD_NOW | RTLD_LOCAL);
    if (!file || symbols_bind(library, file, symbols, COUNT_OF(symbols)))
        return error_set(error, ERROR_FAILED, "cannot load TLS: %s; install OpenSSL's %s",
                         dlerror(), FILE_NAME);
    return true;
}

const char *tls_library_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

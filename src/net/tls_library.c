#include "net/tls_library.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <string.h>

#include "base/memory.h"

#define FILE_NAME "libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)
#define SYMBOL(name) {offsetof(struct tls_library, name), #name},

static const struct {
    size_t offset;
    const char *name;
} symbols[] = {TLS_LIBRARY_CALLS(SYMBOL)};

bool tls_library_load(struct tls_library *library, struct error *error)
{
    void *file = dlopen(FILE_NAME, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *address = file ? dlsym(file, symbols[i].name) : NULL;
        if (!address)
            return error_set(error, ERROR_FAILED, "cannot load TLS: %s; install OpenSSL's %s",
                             dlerror(), FILE_NAME);
        memcpy((char *)library + symbols[i].offset, &address, sizeof(address));
    }
    return true;
}

const char *tls_library_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

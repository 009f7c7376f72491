#include "auth/authority.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "auth/keyfiles.h"
#include "auth/mint.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/certificate.h"
#include "os/clock.h"
#include "os/log.h"

#define LAST_DAY_MS INT64_C(253402214400000) /* of the year 9999: RFC 5280's "no expiry" */

enum {
    REREAD_MS = 1000,
    MAX_HOST_BYTES = 253,
};

struct authority {
    const struct broker_settings *settings;
    EVP_PKEY *key;
    X509 *own;
    X509_STORE *trusted; /* that, and the site's */
    struct pin pin;
    char *pem;
    struct buffer names; /* the broker's, for its certificate */
    struct keyfiles site;
    struct tls_context *server; /* NULL until a client wants TLS */
    int64_t refresh_at_ms;
};

static bool fail_in_openssl(struct error *error)
{
    const char *reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    return error_set(error, ERROR_FAILED, "OpenSSL could not make a certificate: %s",
                     reason ? reason : "unknown error");
}

/* The root that it leads to, for the caller to free; or NULL. */
static X509 *verify(const struct authority *authority, X509 *certificate, STACK_OF(X509) * issuers,
                    int purpose, struct error *error)
{
    X509 *root = NULL;
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    if (check && X509_STORE_CTX_init(check, authority->trusted, certificate, issuers) &&
        X509_STORE_CTX_set_purpose(check, purpose) && X509_verify_cert(check) == 1) {
        STACK_OF(X509) *chain = X509_STORE_CTX_get0_chain(check);
        root = sk_X509_value(chain, sk_X509_num(chain) - 1);
        X509_up_ref(root);
    } else {
        error_fill(error, ERROR_DENIED, "%s",
                   check ? X509_verify_cert_error_string(X509_STORE_CTX_get_error(check))
                         : "no memory");
    }
    X509_STORE_CTX_free(check);
    ERR_clear_error();
    return root;
}

/* The authority goes along, since clients know only its pin. */
static bool serve(struct authority *authority, const char *cert_pem, const char *key_pem,
                  struct error *error)
{
    char *chain = text_format("%s\n%s", cert_pem, authority->pem);
    struct tls_context *server = tls_context_for_broker(chain, key_pem, error);
    free(chain);
    if (server) {
        tls_context_drop(authority->server);
        authority->server = server;
    }
    return server != NULL;
}

static X509 *sign(const struct authority *authority, struct mint_order order)
{
    order.from_ms = clock_wall_ms() - MINT_BACKDATING_MS;
    order.until_ms = clock_wall_ms() + authority->settings->certificate_lifetime_ms;
    return mint_certificate(&order, authority->own, authority->key);
}

static bool serve_own(struct authority *authority, struct error *error)
{
    EVP_PKEY *key = mint_key();
    X509 *certificate = sign(authority, (struct mint_order){MINT_SERVER, "tutti broker",
                                                            buffer_text(&authority->names), key});
    char *cert_pem = mint_spell_certificate(certificate);
    char *key_pem = mint_spell_private_key(key);
    bool ok =
        cert_pem && key_pem ? serve(authority, cert_pem, key_pem, error) : fail_in_openssl(error);
    if (ok)
        authority->refresh_at_ms =
            clock_wall_ms() + authority->settings->certificate_lifetime_ms / 2;
    free(key_pem);
    free(cert_pem);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return ok;
}

/* The first certificate settles which of the site's authorities tokens pin. */
static bool take_root(struct authority *authority, X509 *root, struct error *error)
{
    struct pin pin = certificate_pin(root);
    if (authority->pem)
        return strcmp(pin.text, authority->pin.text) == 0 ||
               error_invalid(error, "it is from another authority than before; that takes a "
                                    "restart, and new tokens");
    authority->pin = pin;
    return (authority->pem = mint_spell_certificate(root)) || fail_in_openssl(error);
}

static bool serve_sites(struct authority *authority, struct error *error)
{
    bool has_changed;
    struct keyfiles *files = &authority->site;
    authority->refresh_at_ms = clock_wall_ms() + REREAD_MS;
    if (!keyfiles_read(files, &has_changed, error))
        return false;
    if (!has_changed)
        return true;
    STACK_OF(X509) *chain = certificate_read_all(buffer_text(&files->cert), "cert_file", error);
    X509 *root =
        chain ? verify(authority, sk_X509_value(chain, 0), chain, X509_PURPOSE_SSL_SERVER, error)
              : NULL;
    if (chain && !root)
        error_fill_prefix(error, "ca_file does not vouch for cert_file as a server's");
    bool ok = root && take_root(authority, root, error) &&
              serve(authority, buffer_text(&files->cert), buffer_text(&files->key), error);
    X509_free(root);
    sk_X509_pop_free(chain, X509_free);
    return ok;
}

static bool trust_site(struct authority *authority, struct error *error)
{
    struct buffer pem = {0};
    STACK_OF(X509) *all = keyfiles_read_pem(authority->settings->ca_file, &pem, error)
                              ? certificate_read_all(buffer_text(&pem), "ca_file", error)
                              : NULL;
    for (int i = 0; i < sk_X509_num(all); i++)
        X509_STORE_add_cert(authority->trusted, sk_X509_value(all, i));
    X509_STORE_set_flags(authority->trusted, X509_V_FLAG_PARTIAL_CHAIN);
    bool ok = all && serve_sites(authority, error);
    sk_X509_pop_free(all, X509_free);
    buffer_free(&pem);
    if (!ok)
        error->code = ERROR_INVALID;
    return ok || error_prefix(error, "broker.tls");
}

static void list_names(struct buffer *names, const char *const *hosts)
{
    buffer_append_text(names, "DNS:" CERTIFICATE_BROKER_NAME);
    for (struct in6_addr address; *hosts; hosts++) {
        if (inet_pton(AF_INET, *hosts, &address) == 1 || inet_pton(AF_INET6, *hosts, &address) == 1)
            buffer_printf(names, ",IP:%s", *hosts);
        else if (authority_check_host(slice_of(*hosts), &(struct error){0}))
            buffer_printf(names, ",DNS:%s", *hosts);
    }
}

struct authority *authority_create(const struct secret *cluster_key,
                                   const struct broker_settings *settings, const char *const *hosts,
                                   struct error *error)
{
    struct secret seed = secret_derive(cluster_key, SLICE("the certificate authority"));
    struct authority *authority = MEMORY_NEW(struct authority);
    *authority = (struct authority){settings, mint_key_from(&seed), .trusted = X509_STORE_new(),
                                    .site = {settings->cert_file, settings->key_file}};
    list_names(&authority->names, hosts);
    struct mint_order order = {MINT_AUTHORITY, "tutti", NULL, authority->key, 0, LAST_DAY_MS};
    authority->own = mint_certificate(&order, NULL, authority->key);
    bool ok = (authority->own && authority->trusted &&
               X509_STORE_add_cert(authority->trusted, authority->own)) ||
              fail_in_openssl(error);
    if (ok && (settings->ca_file ? trust_site(authority, error)
                                 : take_root(authority, authority->own, error)))
        return authority;
    authority_destroy(authority);
    return NULL;
}

void authority_destroy(struct authority *authority)
{
    if (!authority)
        return;
    tls_context_drop(authority->server);
    keyfiles_free(&authority->site);
    buffer_free(&authority->names);
    free(authority->pem);
    X509_STORE_free(authority->trusted);
    X509_free(authority->own);
    EVP_PKEY_free(authority->key);
    free(authority);
}

const struct pin *authority_pin(const struct authority *authority)
{
    return &authority->pin;
}

const char *authority_pem(const struct authority *authority)
{
    return authority->pem;
}

struct tls *authority_accept(struct authority *authority, int fd)
{
    struct error error;
    if (clock_wall_ms() >= authority->refresh_at_ms &&
        !(authority->settings->ca_file ? serve_sites : serve_own)(authority, &error))
        log_error("the broker's certificate stays as it was: %s", error.message);
    return authority->server ? tls_accept(authority->server, fd) : NULL;
}

static struct proof proof_of(const X509 *certificate, bool is_sites)
{
    return (struct proof){is_sites, certificate_pin(certificate),
                          certificate_time_ms(X509_get0_notAfter(certificate))};
}

char *authority_issue(struct authority *authority, const char *role, const char *host,
                      struct slice public_key_pem, struct proof *proof, struct error *error)
{
    EVP_PKEY *key = mint_read_public_key(public_key_pem);
    if (!key) {
        error_invalid(error, "public_key: send a P-256 key, in PEM");
        return NULL;
    }
    char *title = text_format("tutti %s", role);
    char *names = text_format("DNS:%s", host);
    X509 *certificate = sign(authority, (struct mint_order){MINT_CLIENT, title, names, key});
    char *pem = mint_spell_certificate(certificate);
    if (pem)
        *proof = proof_of(certificate, false);
    else
        fail_in_openssl(error);
    X509_free(certificate);
    free(names);
    free(title);
    EVP_PKEY_free(key);
    return pem;
}

bool authority_check(const struct authority *authority, const struct tls *tls, const char *host,
                     struct proof *proof, struct error *error)
{
    X509 *certificate = tls ? tls_peer_certificate(tls) : NULL;
    if (!certificate)
        return error_set(error, ERROR_DENIED,
                         "an agent or a gateway must show a certificate; it gets one by joining");
    X509 *root =
        verify(authority, certificate, tls_peer_issuers(tls), X509_PURPOSE_SSL_CLIENT, error);
    if (!root)
        return error_prefix(error, "the certificate of %s is refused", host);
    *proof = proof_of(certificate, X509_cmp(root, authority->own) != 0);
    X509_free(root);
    return X509_check_host(certificate, host, 0, X509_CHECK_FLAG_NO_WILDCARDS, NULL) == 1 ||
           error_set(error, ERROR_DENIED,
                     "the certificate is not for %s; give the name that it has with --name", host);
}

bool authority_check_host(struct slice host, struct error *error)
{
    bool ok = host.size && host.size <= MAX_HOST_BYTES && isalnum((unsigned char)host.data[0]) &&
              !slice_is_any_case(host, CERTIFICATE_BROKER_NAME);
    for (size_t i = 0; ok && i < host.size; i++)
        ok = isalnum((unsigned char)host.data[i]) || slice_holds(SLICE(".-_"), host.data[i]);
    return ok ||
           error_invalid(
               error, "'%s' cannot name a host; use letters, digits, dots, dashes and underscores",
               TEXT_SHOWN(host));
}

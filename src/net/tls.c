/* OpenSSL reaches the socket through a transport of our own, so that a write raises no SIGPIPE, no
 * read is made only to find the socket empty, and a peer cannot keep one call going for ever with
 * records that hold no data. */
#include "net/tls.h"

#include <errno.h>
#include <limits.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "net/tls_library.h"

enum {
    MOST_RECEIVES = 32, /* between two waits */
};

struct tls {
    struct tls_context *context;
    SSL *session;
    int fd;
    unsigned receives;
    bool is_drained;      /* the socket, in this call */
    enum tls_status end;  /* TLS_DONE until it has ended or broken */
    int system_error;     /* 0 if the peer closed */
    unsigned long reason; /* OpenSSL's, if the fault is not the socket's */
};

static int transport_read(BIO *transport, char *room, int size)
{
    struct tls *tls = BIO_get_data(transport);
    BIO_clear_retry_flags(transport);
    if (!tls->is_drained && tls->receives < MOST_RECEIVES) {
        ssize_t got = recv(tls->fd, room, (size_t)size, 0);
        tls->receives++;
        tls->is_drained = got < size;
        tls->system_error = got < 0 ? errno : 0;
        if (tls->system_error != EAGAIN)
            return (int)got;
    }
    BIO_set_retry_read(transport);
    return -1;
}

static int transport_write(BIO *transport, const char *bytes, int size)
{
    struct tls *tls = BIO_get_data(transport);
    BIO_clear_retry_flags(transport);
    ssize_t sent = send(tls->fd, bytes, (size_t)size, MSG_NOSIGNAL);
    tls->system_error = sent < 0 ? errno : 0;
    if (tls->system_error == EAGAIN)
        BIO_set_retry_write(transport);
    return (int)sent;
}

static long transport_control(BIO *transport, int command, long number, void *pointer)
{
    (void)transport, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *tls_transport_create(void)
{
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tutti");
    if (method) {
        BIO_meth_set_read(method, transport_read);
        BIO_meth_set_write(method, transport_write);
        BIO_meth_set_ctrl(method, transport_control);
    }
    return method;
}

static const struct tls_library *library_of(const struct tls *tls)
{
    return &tls->context->library;
}

void tls_destroy(struct tls *tls)
{
    if (!tls)
        return;
    library_of(tls)->SSL_free(tls->session);
    tls_context_drop(tls->context);
    free(tls);
}

static struct tls *create(struct tls_context *context, int fd)
{
    struct tls *tls = MEMORY_NEW(struct tls);
    tls->context = tls_context_hold(context);
    tls->fd = fd;
    tls->session = context->library.SSL_new(context->settings);
    BIO *transport = tls->session ? BIO_new(context->transport) : NULL;
    if (!transport) {
        tls_destroy(tls);
        return NULL;
    }
    BIO_set_data(transport, tls);
    BIO_set_init(transport, 1);
    context->library.SSL_set_bio(tls->session, transport, transport);
    return tls;
}

struct tls *tls_accept(struct tls_context *context, int fd)
{
    struct tls *tls = create(context, fd);
    if (tls)
        context->library.SSL_set_accept_state(tls->session);
    return tls;
}

/* Certificates have neither an address's zone nor a name's final dot, and only a name may be sent
 * ahead (RFC 6066, section 3). */
static bool expect_host(struct tls *tls, const char *host)
{
    char name[TLSEXT_MAXLEN_host_name + 1];
    struct slice bare = {host, strcspn(host, "%")};
    bare.size -= bare.size > 1 && slice_ends_with(bare, ".");
    snprintf(name, sizeof(name), "%.*s", SLICE_ARGS(bare));
    X509_VERIFY_PARAM *checks = library_of(tls)->SSL_get0_param(tls->session);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_ip_asc(checks, name) ||
           (X509_VERIFY_PARAM_set1_host(checks, name, 0) &&
            library_of(tls)->SSL_ctrl(tls->session, SSL_CTRL_SET_TLSEXT_HOSTNAME,
                                      TLSEXT_NAMETYPE_host_name, name));
}

struct tls *tls_connect(struct tls_context *context, int fd, const char *host)
{
    struct tls *tls = create(context, fd);
    if (!tls || !expect_host(tls, host)) {
        tls_destroy(tls);
        return NULL;
    }
    context->library.SSL_set_connect_state(tls->session);
    return tls;
}

bool tls_is_established(const struct tls *tls)
{
    return library_of(tls)->SSL_is_init_finished(tls->session);
}

X509 *tls_peer_certificate(const struct tls *tls)
{
    return library_of(tls)->SSL_get0_peer_certificate(tls->session);
}

STACK_OF(X509) * tls_peer_issuers(const struct tls *tls)
{
    return library_of(tls)->SSL_get_peer_cert_chain(tls->session);
}

/* False if the session is over. OpenSSL takes any error left on this thread for the next call's. */
static bool begin_call(struct tls *tls)
{
    if (ERR_peek_error())
        ERR_clear_error();
    tls->is_drained = false;
    return tls->end == TLS_DONE;
}

static enum tls_status status_of(struct tls *tls, int result)
{
    if (result > 0)
        return TLS_DONE;
    switch (library_of(tls)->SSL_get_error(tls->session, result)) {
    case SSL_ERROR_WANT_READ:
        tls->receives = 0;
        return tls->is_drained ? TLS_WANTS_INPUT : TLS_YIELDS;
    case SSL_ERROR_WANT_WRITE:
        return TLS_WANTS_ROOM;
    case SSL_ERROR_ZERO_RETURN:
        return tls->end = TLS_ENDED;
    default:
        tls->reason = ERR_peek_error();
        ERR_clear_error();
        return tls->end = TLS_BROKEN;
    }
}

static int at_most_int(size_t size)
{
    return size < INT_MAX ? (int)size : INT_MAX;
}

enum tls_status tls_read(struct tls *tls, char *room, size_t size, size_t *got)
{
    *got = 0;
    if (!begin_call(tls))
        return tls->end;
    while (*got < size) {
        int result = library_of(tls)->SSL_read(tls->session, room + *got, at_most_int(size - *got));
        if (result <= 0)
            return status_of(tls, result);
        *got += (size_t)result;
    }
    return TLS_DONE;
}

enum tls_status tls_peek(struct tls *tls)
{
    return begin_call(tls) ? status_of(tls, library_of(tls)->SSL_peek(tls->session, &(char){0}, 1))
                           : tls->end;
}

enum tls_status tls_write(struct tls *tls, struct slice bytes)
{
    if (!begin_call(tls) && tls->end == TLS_BROKEN)
        return TLS_BROKEN;
    enum tls_status status = status_of(
        tls, library_of(tls)->SSL_write(tls->session, bytes.data, at_most_int(bytes.size)));
    /* A peer that stops reading may have answered first, and that can still be read. */
    if (status == TLS_BROKEN && !tls->reason && tls_is_established(tls))
        tls->end = TLS_DONE;
    return status == TLS_ENDED ? TLS_BROKEN : status;
}

enum tls_status tls_finish(struct tls *tls)
{
    begin_call(tls);
    if (tls->end == TLS_BROKEN || !tls_is_established(tls))
        return TLS_BROKEN;
    int result = library_of(tls)->SSL_shutdown(tls->session);
    return result >= 0 ? TLS_DONE : status_of(tls, result);
}

enum tls_fault tls_fault(const struct tls *tls)
{
    if (!tls->reason)
        return TLS_FAULT_CONNECTION;
    if (ERR_GET_REASON(tls->reason) == SSL_R_WRONG_VERSION_NUMBER)
        return TLS_FAULT_NO_TLS;
    return ERR_GET_REASON(tls->reason) == SSL_R_HTTP_REQUEST ? TLS_FAULT_PLAIN_HTTP
                                                             : TLS_FAULT_REFUSAL;
}

static const char *fix_for(long verdict)
{
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return "put a name or address that it lists in the URL";
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return "renew it, or set this host's clock right";
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
        return "add its authority to the instance's ca_file, or to the system's store";
    default:
        return "have another issued";
    }
}

void tls_describe_fault(const struct tls *tls, char *room, size_t size)
{
    long verdict = library_of(tls)->SSL_get_verify_result(tls->session);
    const char *reason = ERR_reason_error_string(tls->reason);
    if (verdict == X509_V_ERR_APPLICATION_VERIFICATION)
        snprintf(room, size,
                 "its certificate is not from the cluster that the token pins; check "
                 "the address, or get a token from that cluster");
    else if (verdict != X509_V_OK)
        snprintf(room, size, "its certificate is refused: %s; %s",
                 X509_verify_cert_error_string(verdict), fix_for(verdict));
    else if (tls_fault(tls) == TLS_FAULT_NO_TLS)
        snprintf(room, size, "it does not speak TLS; start its URL with http://");
    else if (tls->reason)
        snprintf(room, size, "TLS failed: %s", reason ? reason : "unknown error");
    else if (tls->system_error)
        snprintf(room, size, "the TLS connection failed: %s", strerror(tls->system_error));
    else
        snprintf(room, size, "the connection closed before TLS had ended");
}

#include "cli/up_config.h"

#include "base/text.h"
#include "cli/site.h"
#include "config/change.h"
#include "demo/demo.h"

static bool add_backends(const struct up_config *self, struct config *config, struct error *error)
{
    ARRAY_EACH (backend, &self->invocation->backends) {
        if (!config_add_backend(config, NULL, slice_of(*backend), error))
            return error_prefix(error, "--backend");
    }
    bool ok = true;
    for (size_t i = 0; ok && i < UP_DEMO_COUNT && self->demo_urls[i]; i++) {
        char *name = text_format(DEMO_MODEL "-%zu", i + 1);
        ok = config_add_backend(config, name, slice_of(self->demo_urls[i]), error);
        free(name);
    }
    return ok;
}

/* A server on loopback stands on this host, unless the configuration says where it does. */
static void attach_local_instances(const struct up_config *self, struct config *config)
{
    struct entity host = ontology_add_host(config->ontology, slice_of(self->host_name));
    ARRAY_EACH (stated, &config->instances) {
        struct entity instance = ontology_add_instance(config->ontology, slice_of(stated->name));
        struct entity base;
        if (url_host_is_loopback(stated->url.host) &&
            !ontology_host_of(config->ontology, instance, &base))
            ontology_attach(config->ontology, instance, host);
    }
}

static bool check_exposure(const struct up_config *self, const struct config *config,
                           struct error *error)
{
    if (!self->gateway_is_exposed || self->invocation->insecure ||
        (config->gateway.cert_pem && config->gateway.keys.count))
        return true;
    return error_invalid(
        error, "--gateway can be reached from other machines, so it needs gateway.tls and "
               "gateway.keys; or use 127.0.0.1, or add --insecure on a network that you trust");
}

static struct config *read_file(void *context, const char *path, struct error *error)
{
    const struct up_config *self = context;
    struct config *config = site_read(path, CONFIG_LIVE, error);
    if (config && add_backends(self, config, error) && check_exposure(self, config, error) &&
        (!self->first || config_check_change(self->first, config, error))) {
        attach_local_instances(self, config);
        return config;
    }
    config_destroy(config);
    return NULL;
}

bool up_config_read_first(struct up_config *self, struct error *error)
{
    return (self->first = read_file(self, self->invocation->config, error)) != NULL;
}

void up_config_free(struct up_config *self)
{
    config_destroy(self->first);
    for (size_t i = 0; i < UP_DEMO_COUNT; i++)
        free(self->demo_urls[i]);
}

struct config_source up_config_source(struct up_config *self)
{
    return (struct config_source){read_file, self};
}

#include "cli/up_config.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/site.h"
#include "config/change.h"
#include "demo/demo.h"
#include "os/clock.h"
#include "os/log.h"

static bool add_backends(const struct up_config *self, struct config *config, struct error *error)
{
    ARRAY_EACH (flag, &self->invocation->own_values) {
        if (strcmp(flag->name, "backend") == 0 &&
            !config_add_backend(config, NULL, slice_of(flag->value), error))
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
    if (!self->gateway_is_exposed || invocation_value(self->invocation, "insecure") ||
        (config->gateway.cert_pem && config->gateway.keys.count))
        return true;
    return error_invalid(
        error, "--gateway can be reached from other machines, so it needs gateway.tls and "
               "gateway.keys; or use 127.0.0.1, or add --insecure on a network that you trust");
}

static struct config *read_text(void *context, const char *path, struct slice text,
                                struct error *error)
{
    const struct up_config *self = context;
    struct config *config = site_read_text(path, text, error);
    if (config && add_backends(self, config, error) && check_exposure(self, config, error) &&
        (!self->first || config_check_change(self->first, config, error))) {
        attach_local_instances(self, config);
        return config;
    }
    config_destroy(config);
    return NULL;
}

static bool resume(struct up_config *self, const struct revision *revision, struct error *error)
{
    const char *given = invocation_value(self->invocation, "config");
    self->first = read_text(self, revision->path, buffer_slice(&revision->text), error);
    if (!self->first && revision->path) {
        error_fill_prefix(error, "cannot go on with revision %" PRId64, revision->number);
        error_append(error, "; put that right, or start with -c and a new or edited file");
    } else if (self->first && given) {
        log_warning("going on with revision %" PRId64 ", not with %s, which has not been edited "
                    "since; `tutti apply %s` puts that in force",
                    revision->number, given, given);
    } else if (self->first && revision->path) {
        log_info("going on with revision %" PRId64 ", from %s", revision->number, revision->path);
    }
    return self->first != NULL;
}

static bool take_file(struct up_config *self, struct revision *file, struct error *error)
{
    if (!(self->first = read_text(self, invocation_value(self->invocation, "config"),
                                  buffer_slice(&file->text), error)))
        return false;
    const struct revision *last = revisions_newest(&self->revisions);
    int64_t before = last ? last->number : 0;
    revisions_add(&self->revisions, file, (struct principal){.user = geteuid()}, clock_wall_ms());
    last = revisions_newest(&self->revisions);
    if (before && last->number != before)
        log_info("%s is new or edited, so it becomes revision %" PRId64 "; `tutti apply "
                 "--revision %" PRId64 "` goes back",
                 last->path, last->number, before);
    return true;
}

bool up_config_read_first(struct up_config *self, uv_loop_t *loop, const char *state_dir,
                          struct error *error)
{
    struct revision file = {.origin = REVISION_UP};
    bool ok = revision_read_file(&file, invocation_value(self->invocation, "config"), error) &&
              revisions_open(&self->revisions, loop, state_dir, error);
    if (ok) {
        const struct revision *last = revisions_to_resume(&self->revisions, &file);
        ok = last ? resume(self, last, error) : take_file(self, &file, error);
    }
    revision_free(&file);
    return ok;
}

void up_config_free(struct up_config *self)
{
    config_destroy(self->first);
    revisions_free(&self->revisions);
    for (size_t i = 0; i < UP_DEMO_COUNT; i++)
        free(self->demo_urls[i]);
}

struct config_source up_config_source(struct up_config *self)
{
    return (struct config_source){read_text, self};
}

#include "cli/up_config.h"

#include <inttypes.h>
#include <unistd.h>

#include "auth/principal.h"
#include "base/text.h"
#include "cli/site.h"
#include "config/bundle.h"
#include "config/change.h"
#include "demo/demo.h"
#include "os/clock.h"
#include "os/log.h"

static bool add_backends(const struct up_config *self, struct config *config, struct error *error)
{
    ARRAY_EACH (flag, &self->daemon->invocation->own_values) {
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
    struct entity host =
        ontology_add_host(config->ontology, slice_of(self->daemon->system.nodename));
    ARRAY_EACH (stated, &config->instances) {
        struct entity instance = ontology_add_instance(config->ontology, slice_of(stated->name));
        struct entity base;
        if (url_host_is_loopback(stated->url.host) && !stated->is_peer &&
            !ontology_host_of(config->ontology, instance, &base))
            ontology_attach(config->ontology, instance, host);
    }
}

static struct config *read_text(const struct up_config *self, const char *path, struct slice text,
                                struct error *error)
{
    struct config *config = site_read_text(path, text, error);
    if (config && add_backends(self, config, error) &&
        daemon_check_exposure(self->daemon, config, error)) {
        if (self->daemon->roles & DAEMON_AGENT)
            attach_local_instances(self, config);
        return config;
    }
    config_destroy(config);
    return NULL;
}

static struct config *read_change(void *context, const char *path, struct slice text,
                                  struct error *error)
{
    const struct up_config *self = context;
    struct config *config = read_text(self, path, text, error);
    if (config && config_check_change(self->adopted ? self->adopted : self->first, config, error))
        return config;
    config_destroy(config);
    return NULL;
}

static void log_resumption(const struct up_config *self, const struct revision *revision)
{
    const char *given = invocation_value(self->daemon->invocation, "config");
    if (given && !slice_equal(buffer_slice(&revision->text), buffer_slice(&self->file.text)))
        log_warning("going on with revision %" PRId64 ", not with %s, which has not been edited "
                    "since; `tutti apply %s` puts that in force",
                    revision->number, given, given);
    else if (revision->path)
        log_info("going on with revision %" PRId64 ", from %s", revision->number, revision->path);
}

static struct config *resume(const struct up_config *self, const struct revision *revision,
                             struct error *error)
{
    struct config *config = read_text(self, revision->path, buffer_slice(&revision->text), error);
    if (config) {
        log_resumption(self, revision);
    } else if (revision->path) {
        error_fill_prefix(error, "cannot go on with revision %" PRId64, revision->number);
        error_append(error, "; put that right, or start with -c and a new or edited file");
    }
    return config;
}

/* By its absolute path, as its revision will be, so that the files that it names keep theirs. */
static struct config *read_file(const struct up_config *self, struct error *error)
{
    return read_text(self, self->file.path, buffer_slice(&self->file.text), error);
}

static void add_file_as_revision(struct up_config *self)
{
    const struct revision *last = revisions_newest(&self->revisions);
    int64_t before = last ? last->number : 0;
    struct revision file = {.origin = REVISION_UP, .path = text_copy(self->file.path)};
    buffer_append_slice(&file.text, buffer_slice(&self->file.text));
    char *user = principal_name_of_user(geteuid());
    revisions_add(&self->revisions, &file, user, clock_wall_ms());
    free(user);
    last = revisions_newest(&self->revisions);
    if (before && last->number != before)
        log_info("%s is new or edited, so it becomes revision %" PRId64 "; `tutti apply "
                 "--revision %" PRId64 "` goes back",
                 last->path, last->number, before);
}

/* With NULL, the file. */
static struct config *take(struct up_config *self, const struct revision *revision,
                           struct error *error)
{
    struct config *config = revision ? resume(self, revision, error) : read_file(self, error);
    if (config && !revision)
        add_file_as_revision(self);
    return config;
}

static bool prepare_to_share(struct up_config *self, struct error *error)
{
    if (self->daemon->roles != DAEMON_BROKER)
        return error_invalid(error, "`tutti up` keeps its store in SQLite; with etcd, run `tutti "
                                    "broker`, `tutti agent` and `tutti gateway`");
    return (self->first = read_file(self, error)) &&
           revision_note_edit(&self->file, self->daemon->state_dir, &self->file_edited_at_ms,
                              error);
}

bool up_config_read_first(struct up_config *self, uv_loop_t *loop, struct error *error)
{
    if (!revision_read_file(&self->file, invocation_value(self->daemon->invocation, "config"),
                            error))
        return false;
    if (config_text_names_etcd(buffer_slice(&self->file.text)))
        return prepare_to_share(self, error);
    if (!revisions_open(&self->revisions, loop, self->daemon->state_dir, error) ||
        !(self->first = take(self, revisions_to_resume(&self->revisions, &self->file), error)))
        return false;
    /* A revision may be from a backup of a cluster in etcd, which its copy must not join. */
    self->first->store.is_etcd = false;
    return true;
}

const struct config *up_config_adopt(struct up_config *self, struct slice files,
                                     struct error *error)
{
    const struct revision *newest =
        revisions_to_share(&self->revisions, &self->file, self->file_edited_at_ms);
    config_destroy(self->adopted);
    if (!newest || !files.size)
        return self->adopted = take(self, newest, error);
    log_resumption(self, newest);
    self->adopted =
        bundle_read_text(newest->path, buffer_slice(&newest->text), files, CONFIG_LIVE, error);
    if (!self->adopted)
        error_fill_prefix(error, "cannot go on with revision %" PRId64, newest->number);
    return self->adopted;
}

void up_config_free(struct up_config *self)
{
    config_destroy(self->adopted);
    config_destroy(self->first);
    revision_free(&self->file);
    revisions_free(&self->revisions);
    for (size_t i = 0; i < UP_DEMO_COUNT; i++)
        free(self->demo_urls[i]);
}

struct config_source up_config_source(struct up_config *self)
{
    return (struct config_source){read_change, self};
}

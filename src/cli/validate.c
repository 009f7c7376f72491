#include "cli/commands.h"
#include "cli/print.h"
#include "cli/site.h"
#include "config/request_file.h"
#include "os/file.h"
#include "wire/msgpack.h"

static void print_verdict(const struct invocation *invocation, const struct config *config)
{
    if (!invocation->json) {
        ARRAY_EACH (warning, &config->warnings)
            print_notice("%s", *warning);
        printf("%s is valid\n", invocation->operands.items[0]);
        return;
    }
    struct buffer verdict = {0};
    struct msgpack_open map = msgpack_begin_map(&verdict);
    msgpack_put_bool(msgpack_field(map, "valid"), true);
    struct msgpack_open warnings = msgpack_begin_array(msgpack_field(map, "warnings"));
    ARRAY_EACH (warning, &config->warnings)
        msgpack_put_text(msgpack_item(warnings), *warning);
    print_json(buffer_slice(&verdict));
    buffer_free(&verdict);
}

/* Returns the configuration that they were checked against, which holds the warnings. */
static struct config *check_requests(const struct invocation *invocation, struct slice text,
                                     struct error *error)
{
    struct request_file file;
    struct config *site = request_file_read(&file, invocation->operands.items[0], text, error)
                              ? site_read(invocation->cluster, CONFIG_SCENARIO, error)
                              : NULL;
    bool ok = site != NULL;
    if (ok)
        site->warnings.count = 0;
    ARRAY_EACH (document, &file.documents)
        ok = ok && request_file_check(&file, document, error) &&
             request_file_resolve(&file, document, site, invocation->cluster != NULL, error);
    ok = ok && request_file_check_order(&file, error);
    request_file_free(&file);
    if (ok)
        return site;
    config_destroy(site);
    return NULL;
}

/* With --cluster, the file can only be a request. */
static struct config *check(const struct invocation *invocation, struct slice text,
                            struct error *error)
{
    if (!invocation->cluster) {
        struct config *config = site_read_either(invocation->operands.items[0], text, error);
        if (config || !config_text_is_request(text))
            return config;
    }
    return check_requests(invocation, text, error);
}

int command_validate(struct invocation *invocation, struct error *error)
{
    struct buffer text = {0};
    struct config *config = NULL;
    if (file_read(invocation->operands.items[0], YAML_MAX_BYTES, &text, error))
        config = check(invocation, buffer_slice(&text), error);
    else
        error->code = ERROR_INVALID;
    buffer_free(&text);
    if (!config)
        return COMMAND_FAILED;
    print_verdict(invocation, config);
    config_destroy(config);
    return EXIT_SUCCESS;
}

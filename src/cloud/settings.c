#include "cloud/settings.h"

const struct cloud_provider *cloud_find_provider(const struct cloud_settings *settings,
                                                 const char *name)
{
    ARRAY_EACH (provider, &settings->providers) {
        if (strcmp(provider->name, name) == 0)
            return provider;
    }
    return NULL;
}

const struct cloud_template *cloud_find_template(const struct cloud_provider *provider,
                                                 const char *id)
{
    for (size_t i = 0; provider && i < provider->templates.count; i++) {
        if (strcmp(provider->templates.items[i].id, id) == 0)
            return &provider->templates.items[i];
    }
    return NULL;
}

void cloud_settings_free(struct cloud_settings *settings)
{
    ARRAY_EACH (provider, &settings->providers) {
        ARRAY_EACH (template, &provider->templates) {
            ARRAY_FREE(&template->values);
            ARRAY_FREE(&template->own_hosts);
        }
        ARRAY_FREE(&provider->templates);
        ARRAY_FREE(&provider->variables);
    }
    ARRAY_FREE(&settings->providers);
    ARRAY_FREE(&settings->budgets);
}

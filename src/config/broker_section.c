#include "config/broker_section.h"

#include "config/secret_files.h"

#define AT(member) offsetof(struct broker_settings, member)
#define DAY_MS INT64_C(86400000)

enum {
    SHORTEST_LIFETIME_MS = 4000,
    LONGEST_LIFETIME_DAYS = 3650,
};

struct broker_settings broker_settings_default(void)
{
    return (struct broker_settings){30 * DAY_MS, 20000};
}

static bool read_lifetime(struct reader *reader, const struct yaml_node *node, void *target)
{
    const int64_t *ms = target;
    return reader_duration(reader, node, target) &&
           ((*ms >= SHORTEST_LIFETIME_MS && *ms <= LONGEST_LIFETIME_DAYS * DAY_MS) ||
            reader_fail(reader, node, "write a time from 4s to 3650d"));
}

static bool read_pem_path(struct reader *reader, const struct yaml_node *node, void *target)
{
    return secret_files_pem(reader, node, &(const char *){NULL}) &&
           (*(const char **)target = reader_path(reader, node));
}

static bool read_tls(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"ca_file", read_pem_path, AT(ca_file), true},
        {"cert_file", read_pem_path, AT(cert_file), true},
        {"key_file", read_pem_path, AT(key_file), true},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

bool broker_section_read(struct reader *reader, const struct yaml_node *node, void *target)
{
    static const struct field fields[] = {
        {"certificate_lifetime", read_lifetime, AT(certificate_lifetime_ms)},
        {"audit_entries", reader_count, AT(audit_entries)},
        {"tls", read_tls},
        {NULL},
    };
    return reader_fields(reader, node, fields, target);
}

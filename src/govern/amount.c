#include "govern/amount.h"

#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"

const struct amount *amounts_find(const struct amounts *amounts, uint32_t asset)
{
    ARRAY_EACH (amount, &amounts->list) {
        if (amount->asset == asset)
            return amount;
    }
    return NULL;
}

bool amount_parse_asset(const struct schema *schema, struct slice name, uint32_t *asset,
                        struct error *error)
{
    for (*asset = 0; *asset < AMOUNT_RESOURCE; ++*asset) {
        if (slice_is(name, asset_name(*asset)))
            return true;
    }
    resource_id id = schema_find(schema, name);
    if (id != RESOURCE_NONE && schema_resource(schema, id)->consumable) {
        *asset = AMOUNT_RESOURCE + id;
        return true;
    }
    struct suggestion suggestion = {.word = name};
    for (enum asset each = 0; each < ASSET_COUNT; each++)
        suggest_offer(&suggestion, asset_name(each));
    for (id = 0; id < schema_count(schema); id++) {
        if (schema_resource(schema, id)->consumable)
            suggest_offer(&suggestion, schema_resource(schema, id)->name);
    }
    error_fill(error, ERROR_INVALID,
               "'%s' is not gpu, cpu, mem or a resource declared with 'consumable: true'",
               TEXT_SHOWN(name));
    suggest_append(&suggestion, error);
    return false;
}

static bool parse_consumable(const struct resource *resource, struct slice text, int64_t *milli,
                             struct error *error)
{
    double number;
    if (units_size_of(resource->unit) != 0 && units_parse_number(text, &number) && number > 0)
        return error_invalid(error, "'%s' needs a unit, such as %s", TEXT_SHOWN(text),
                             resource->unit);
    if (!units_parse_in(text, resource->unit, &number, error))
        return false;
    if (number < 0 || number > 1e15)
        return error_invalid(error, "'%s' is out of range; write 0 to 1e15", TEXT_SHOWN(text));
    *milli = llround(number * 1000);
    return *milli > 0 || number == 0 ||
           error_invalid(error, "'%s' is too small; the least is 0.001", TEXT_SHOWN(text));
}

bool amount_parse_quantity(const struct schema *schema, struct slice text, struct amount *amount,
                           struct error *error)
{
    text = slice_trim(text);
    amount->is_percentage = slice_ends_with(text, "%");
    if (amount->is_percentage) {
        return (units_parse_milli((struct slice){text.data, text.size - 1}, &amount->quantity,
                                  error) &&
                amount->quantity <= AMOUNT_WHOLE_GROUP) ||
               error_invalid(error, "'%s' is not a part of a group; write 0%% to 100%%",
                             TEXT_SHOWN(text));
    }
    if (amount->asset == ASSET_MEM)
        return units_parse_size(text, &amount->quantity, error);
    if (amount->asset < AMOUNT_RESOURCE)
        return units_parse_milli(text, &amount->quantity, error);
    return parse_consumable(schema_resource(schema, amount->asset - AMOUNT_RESOURCE), text,
                            &amount->quantity, error);
}

void amount_format(struct buffer *out, const struct schema *schema, const struct amount *amount)
{
    if (amount->asset == ASSET_MEM && !amount->is_percentage)
        units_format_size(out, amount->quantity);
    else
        units_format_milli(out, amount->quantity);
    buffer_printf(out, "%s %s", amount->is_percentage ? "%" : "",
                  amount->asset < AMOUNT_RESOURCE
                      ? asset_name(amount->asset)
                      : schema_resource(schema, amount->asset - AMOUNT_RESOURCE)->name);
}

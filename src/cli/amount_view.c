#include "cli/amount_view.h"

#include <math.h>

#include "base/units.h"
#include "wire/msgpack.h"

int64_t amount_view_get(struct slice amounts, enum asset asset)
{
    struct slice value = msgpack_get(amounts, asset_name(asset));
    double amount = msgpack_number(value, INFINITY) * (asset == ASSET_MEM ? 1 : 1000);
    return fabs(amount) < (double)ASSETS_MOST ? llround(amount) : ASSETS_MOST;
}

void amount_view_format(struct buffer *out, int64_t amount, enum asset asset)
{
    if (amount == ASSETS_MOST || amount == 0)
        buffer_append_text(out, amount ? "none" : "0");
    else
        (asset == ASSET_MEM ? units_format_size : units_format_milli)(out, amount);
}

#include "govern/assets.h"

#include "base/units.h"

const char *asset_name(enum asset asset)
{
    static const char *const names[] = {"gpu", "cpu", "mem"};
    return names[asset];
}

void assets_format(struct buffer *out, const struct assets *assets, unsigned set)
{
    ASSET_EACH (asset) {
        if (!(set & ASSET_BIT(asset)))
            continue;
        (asset == ASSET_MEM ? units_format_size : units_format_milli)(out, assets->of[asset]);
        set &= ~ASSET_BIT(asset);
        buffer_printf(out, " %s%s", asset_name(asset), set ? ", " : "");
    }
}

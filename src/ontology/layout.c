#include "ontology/layout.h"

#include "base/memory.h"
#include "base/units.h"

static const char *const words[] = {
    [PATH_UNKNOWN] = "?", [PATH_SYS] = "SYS",   [PATH_NODE] = "NODE",
    [PATH_PHB] = "PHB",   [PATH_PXB] = "PXB",   [PATH_PIX] = "PIX",
    [PATH_XGMI] = "XGMI", [PATH_NVLINK] = "NV", [PATH_SELF] = "X",
};

bool layout_parse_path(struct slice word, struct layout_path *path)
{
    size_t letters = 0;
    while (letters < word.size && (word.data[letters] < '0' || word.data[letters] > '9'))
        letters++;
    size_t kind = 0;
    while (kind < COUNT_OF(words) &&
           !slice_is_any_case((struct slice){word.data, letters}, words[kind]))
        kind++;
    int64_t links = 0;
    bool is_counted = kind == PATH_XGMI || kind == PATH_NVLINK;
    if (is_counted ? !units_parse_integer(slice_skip(word, letters), 1, UINT8_MAX, &links,
                                          &(struct error){0})
                   : kind == COUNT_OF(words) || letters < word.size)
        return false;
    *path = (struct layout_path){(uint8_t)kind, (uint8_t)links};
    return true;
}

/* What a client can send a broker: frames, a request within them, and the amounts and URLs that
 * people type. A request that is accepted must come back the same from its stored form. */
#include "fuzz.h"

#include <assert.h>

#include "base/units.h"
#include "request/request.h"
#include "schedule/launch.h"
#include "wire/frame.h"
#include "wire/msgpack_json.h"
#include "wire/url.h"

static bool reencode(struct slice map, struct buffer *out)
{
    struct request request;
    struct error error;
    request_init(&request);
    bool ok = request_decode(&request, map, &error);
    if (ok)
        request_encode(&request, out);
    request_free(&request);
    return ok;
}

static void try_request(struct slice map)
{
    struct buffer stored = {0}, again = {0};
    if (reencode(map, &stored)) {
        assert(reencode(buffer_slice(&stored), &again));
        assert(slice_equal(buffer_slice(&stored), buffer_slice(&again)));
    }
    buffer_free(&stored);
    buffer_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct error error;
    struct buffer packed = {0};
    if (msgpack_from_json(&packed, input, &error))
        try_request(buffer_slice(&packed));
    buffer_free(&packed);
    url_parse(input, &(struct url){0}, &error);
    units_parse_in(input, "ms", &(double){0}, &error);

    struct frame frame;
    while (frame_read(&input, FRAME_MAX_PAYLOAD_BYTES, &frame) == FRAME_COMPLETE) {
        struct slice method, params;
        frame_check_hello(&frame, &error);
        if (frame_read_call(frame.payload, &method, &params)) {
            try_request(params);
            launch_check_environment(params, &error);
            member_report_decode(&(struct member_report){0}, params);
        }
    }
    return 0;
}

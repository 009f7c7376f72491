/* Whatever clients and instances say, a dispatcher stays sound and frees all. The input is a series
 * of a byte, which chooses a port and what becomes of it, a method, and its parameters. */
#include "fuzz.h"

#include <assert.h>

#include "dispatch/service.h"

enum {
    PORTS = 4, /* clients, and then instances */
    STEP_US = 30000,
};

struct world {
    struct service *service;
    struct port ports[PORTS];
    struct buffer outs[PORTS];
    int64_t jobs[PORTS];
    int64_t last_job;
};

static void send_roster(struct world *world)
{
    struct buffer roster = {0};
    struct msgpack_open jobs =
        msgpack_begin_array(msgpack_field(msgpack_begin_map(&roster), "jobs"));
    for (size_t i = PORTS / 2; i < PORTS; i++) {
        struct msgpack_open row = msgpack_begin_map(msgpack_item(jobs));
        msgpack_put_int(msgpack_field(row, "job"), world->jobs[i]);
        msgpack_put_int(msgpack_field(row, "revision"), 1);
        msgpack_put_text(msgpack_field(row, "host"), "h");
        msgpack_put_text(msgpack_field(row, "state"), "running");
    }
    service_take_roster(world->service, buffer_slice(&roster));
    buffer_free(&roster);
}

static void admit(struct world *world, size_t i)
{
    world->ports[i] = (struct port){&world->outs[i]};
    if (i < PORTS / 2) {
        service_admit_client(world->service, &world->ports[i], "u");
        return;
    }
    service_admit_instance(world->service, &world->ports[i], world->jobs[i] = ++world->last_job, 0);
    send_roster(world);
}

static void discard(void *context, const char *key, struct slice value)
{
    (void)context, (void)value;
    assert(key[0] == 's');
}

static void settle(struct world *world)
{
    const char *other;
    service_tick(world->service);
    for (int64_t branch; (branch = service_take_branch(world->service, &other));)
        service_admit_branch(world->service, branch, NULL, &(struct error){ERROR_NOT_FOUND});
    if (service_checkpoint(world->service, discard, NULL))
        service_note_saved(world->service);
    service_settle(world->service);
    for (struct port *port; (port = service_take_port(world->service));)
        port->out->size = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int64_t now_us = 1;
    struct service_terms terms = terms_default();
    struct service_limits limits = {32 << 20, 32 << 20, boundaries_default()};
    struct world world = {service_create("s", &limits, now_us)};
    terms.least_replicas = terms.most_replicas = PORTS / 2;
    terms.phases[PHASE_INVOKE].timeout_ms = 100;
    service_revise(world.service, 1, &terms, (struct slice){0});
    for (size_t i = 0; i < PORTS; i++)
        admit(&world, i);
    struct slice rest = {(const char *)data, size}, method, params;
    while (rest.size) {
        uint8_t choice = (uint8_t)rest.data[0];
        rest = slice_skip(rest, 1);
        if (!msgpack_take(&rest, &method) || !msgpack_take(&rest, &params))
            break;
        struct port *port = &world.ports[choice % PORTS];
        service_advance(world.service, now_us += STEP_US);
        service_hear(world.service, port, msgpack_bytes(method), params);
        if (choice & 0x80)
            service_lose(world.service, port, NULL);
        settle(&world);
        if (port->is_closed)
            admit(&world, choice % PORTS);
    }
    for (size_t i = 0; i < PORTS; i++)
        service_lose(world.service, &world.ports[i], NULL);
    service_destroy(world.service);
    for (size_t i = 0; i < PORTS; i++)
        buffer_free(&world.outs[i]);
    return 0;
}

/* The client of bench/job_rate.py.
 *
 *     bench_job_rate STATE JOBS AHEAD CPUS
 *
 * On one connection it submits jobs that run `true`, each by a call of its own, with at most AHEAD
 * of those calls unanswered. It prints the seconds until it has heard that all have succeeded. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "auth/secret.h"
#include "client/client.h"
#include "os/clock.h"
#include "wire/msgpack.h"

static void check(bool ok, const struct error *error)
{
    if (!ok) {
        fprintf(stderr, "bench_job_rate: %s\n", error->message);
        exit(1);
    }
}

/* As `tutti submit` would, with a key and the caller's environment. */
static void submit(struct client *client, const char *cpus)
{
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    struct secret key = secret_generate();
    msgpack_put_text(msgpack_field(map, "key"), key.text);
    struct msgpack_open request = msgpack_begin_map(msgpack_field(map, "request"));
    msgpack_put_text(msgpack_item(msgpack_begin_array(msgpack_field(request, "command"))), "true");
    msgpack_put_text(msgpack_field(request, "workdir"), "/");
    msgpack_put_text(msgpack_field(request, "cpus"), cpus);
    struct msgpack_open variables = msgpack_begin_map(msgpack_field(map, "env"));
    for (char **variable = environ; *variable; variable++) {
        struct slice value = slice_of(*variable);
        msgpack_put_string(msgpack_item(variables), slice_cut(&value, '='));
        msgpack_put_string(&params, value);
    }
    client_start(client, "jobs.submit", buffer_slice(&params));
    buffer_free(&params);
}

static void await(struct client *client, struct slice job)
{
    struct buffer params = {0};
    buffer_append_slice(msgpack_field(msgpack_begin_map(&params), "id"), msgpack_get(job, "id"));
    client_start(client, "jobs.wait", buffer_slice(&params));
    buffer_free(&params);
}

int main(int argc, char **argv)
{
    long jobs = argc == 5 ? strtol(argv[2], NULL, 10) : 0;
    long ahead = argc == 5 ? strtol(argv[3], NULL, 10) : 0;
    if (jobs < 1 || ahead < 1) {
        fputs("bench_job_rate is for bench/job_rate.py to run\n", stderr);
        return 2;
    }
    struct client client = {{argv[1]}, -1};
    struct error error;
    int64_t began_us = clock_steady_us();
    check(client_connect(&client, &error), &error);
    for (long sent = 0, accepted = 0, ended = 0; ended < jobs;) {
        for (; sent < jobs && sent < accepted + ahead; sent++)
            submit(&client, argv[4]);
        struct frame frame;
        check(client_next(&client, &frame, &error) &&
                  (frame.type != FRAME_FAIL || frame_read_fail(frame.payload, &error)),
              &error);
        if (msgpack_is(msgpack_get(frame.payload, "ended_at"), MSGPACK_NIL)) {
            accepted++;
            await(&client, frame.payload);
        } else {
            ended++;
            check(slice_is(msgpack_get_bytes(frame.payload, "state"), "done"),
                  &(struct error){ERROR_FAILED, "a job did not succeed"});
        }
    }
    printf("%f\n", (double)(clock_steady_us() - began_us) / 1e6);
    client_close(&client);
    return 0;
}

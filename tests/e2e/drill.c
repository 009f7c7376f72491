/* A service and its clients in C, for the end-to-end tests. A task is a number N.
 *
 *     drill serve           gives N * N, once the file `gate` is longer than N bytes, if there is
 * one drill count           gives the Nth Fibonacci number, through children drill collect TASKS
 * appends each number and its result to `results`, going on from there drill threads TASKS submits
 * from several threads while another receives */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tutti.h>
#include <unistd.h>

#define CHECK(condition) check((condition), &error)

enum {
    SUBMITTERS = 3,
    AHEAD = 20000,
};

static void check(bool ok, const struct tutti_error *error)
{
    if (ok)
        return;
    fprintf(stderr, "%s\n", error->message);
    _exit(EXIT_FAILURE);
}

static int64_t number_in(struct tutti_bytes bytes)
{
    int64_t number;
    assert(bytes.size == sizeof(number));
    memcpy(&number, bytes.data, sizeof(number));
    return number;
}

static int square(struct tutti_call *call)
{
    int64_t number = number_in(call->input);
    for (struct stat gate; stat("gate", &gate) == 0;) {
        usleep(gate.st_size > number ? 1 : 1000);
        if (gate.st_size > number)
            break;
    }
    number *= number;
    tutti_reply(call, &number, sizeof(number));
    return 0;
}

static int fibonacci(struct tutti_call *call)
{
    struct tutti_error error;
    int64_t number = number_in(call->input);
    for (int64_t back = 1; number > 1 && back <= 2; back++) {
        if (!tutti_spawn(call, &(int64_t){number - back}, sizeof(number), NULL, NULL, &error))
            return tutti_fail(call, TUTTI_FAILURE, "%s", error.message);
    }
    size_t count;
    const struct tutti_result *children = tutti_join(call, &count, &error);
    if (!children || (count && (children[0].has_failed || children[1].has_failed)))
        return TUTTI_FAILURE;
    assert(number == number_in(call->input));
    number = count ? number_in(children[0].output) + number_in(children[1].output) : number;
    tutti_reply(call, &number, sizeof(number));
    return 0;
}

static void collect(int64_t tasks)
{
    struct tutti_error error;
    struct tutti_options options = {
        .name = "long", .is_recoverable = true, .patience_ms = TUTTI_FOREVER};
    int fd = open("results", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    int64_t pair[2], kept = lseek(fd, 0, SEEK_END) / (int64_t)sizeof(pair);
    struct tutti_session *session = tutti_attach("drill", &options, kept, &error);
    if (!session && error.code == TUTTI_NOT_FOUND && !kept)
        session = tutti_open("drill", &options, &error);
    CHECK(session);
    for (int64_t next = tutti_submitted(session); kept < tasks; kept++) {
        for (; next < tasks && next < kept + AHEAD; next++)
            CHECK(tutti_submit(session, &next, sizeof(next), NULL, TUTTI_FOREVER, &error) == next);
        struct tutti_result result;
        CHECK(tutti_receive(session, &result, TUTTI_FOREVER, &error));
        pair[0] = result.task;
        pair[1] = result.has_failed ? -1 : number_in(result.output);
        ssize_t written = write(fd, pair, sizeof(pair));
        assert(written == sizeof(pair));
    }
    CHECK(!tutti_receive(session, &(struct tutti_result){0}, 0, &error) &&
          error.code == TUTTI_EMPTY);
    CHECK(tutti_close(session, &error));
    close(fd);
}

struct crowd {
    struct tutti_session *session;
    int64_t tasks;
};

static void *submit_many(void *context)
{
    const struct crowd *crowd = context;
    struct tutti_error error;
    for (int64_t i = 0; i < crowd->tasks; i++)
        CHECK(tutti_submit(crowd->session, &i, sizeof(i), NULL, TUTTI_FOREVER, &error) >= 0);
    CHECK(tutti_sync(crowd->session, TUTTI_FOREVER, &error));
    return NULL;
}

static void use_threads(int64_t tasks)
{
    struct tutti_error error;
    struct crowd crowd = {tutti_open("drill", NULL, &error), tasks};
    pthread_t threads[SUBMITTERS];
    CHECK(crowd.session);
    for (size_t i = 0; i < SUBMITTERS; i++)
        pthread_create(&threads[i], NULL, submit_many, &crowd);
    long long sum = 0;
    while (tutti_received(crowd.session) < SUBMITTERS * tasks) {
        struct tutti_result result;
        bool has_one = tutti_receive(crowd.session, &result, TUTTI_FOREVER, &error);
        CHECK(has_one || error.code == TUTTI_EMPTY);
        sum += has_one ? number_in(result.output) : 0;
    }
    for (size_t i = 0; i < SUBMITTERS; i++)
        pthread_join(threads[i], NULL);
    CHECK(tutti_close(crowd.session, &error));
    printf("%lld\n", sum);
}

int main(int count, char **arguments)
{
    struct tutti_error error;
    if (count == 2)
        CHECK(tutti_serve(
            &(struct tutti_service){.invoke = strcmp(arguments[1], "count") ? square : fibonacci},
            &error));
    else
        (strcmp(arguments[1], "collect") ? use_threads : collect)(strtoll(arguments[2], NULL, 10));
    return EXIT_SUCCESS;
}

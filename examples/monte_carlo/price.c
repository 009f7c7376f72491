/* Prices a European call by Monte Carlo. One program is both the service and its client:
 *
 *     cc -O2 price.c -o price $(pkg-config --cflags --libs tutti) -lm
 *     tutti deploy --name pricer --max 100 -- ./price serve
 *     ./price */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tutti.h>

enum {
    TASKS = 2000,
    PATHS = 2000, /* in each */
};

struct market {
    double spot, strike, rate, volatility, years;
};

/* SplitMix64, scaled to lie strictly between 0 and 1. */
static double uniform(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return ((double)((bits ^ bits >> 31) >> 12) + 0.5) * 0x1p-52;
}

/* The market is the session's common data, a task is a seed, and its output is the mean payoff. A
 * task may run twice, so it depends on nothing else. */
static int simulate(struct tutti_call *call)
{
    const struct market *market = call->common.data;
    uint64_t seed;
    if (call->common.size != sizeof(*market) || call->input.size != sizeof(seed))
        return tutti_fail(call, TUTTI_FATAL, "send a market, and then seeds of 8 bytes");
    memcpy(&seed, call->input.data, sizeof(seed));
    double spread = market->volatility * sqrt(market->years);
    double drift = market->rate * market->years - spread * spread / 2;
    double mean = 0;
    for (int path = 0; path < PATHS; path++) {
        double radius = sqrt(-2 * log(uniform(&seed)));
        double normal = radius * cos(2 * M_PI * uniform(&seed));
        mean += fmax(market->spot * exp(drift + spread * normal) - market->strike, 0) / PATHS;
    }
    tutti_reply(call, &mean, sizeof(mean));
    return 0;
}

static bool price(struct tutti_session *session, const struct market *market,
                  struct tutti_error *error)
{
    for (uint64_t seed = 0; seed < TASKS; seed++) {
        if (tutti_submit(session, &seed, sizeof(seed), NULL, TUTTI_FOREVER, error) < 0)
            return false;
    }
    double sum = 0, mean;
    for (struct tutti_result result; tutti_receive(session, &result, TUTTI_FOREVER, error);) {
        if (result.has_failed) {
            snprintf(error->message, sizeof(error->message), "%.*s", (int)result.output.size,
                     (const char *)result.output.data);
            return false;
        }
        memcpy(&mean, result.output.data, sizeof(mean));
        sum += mean;
    }
    if (error->code == TUTTI_EMPTY)
        printf("%.4f\n", exp(-market->rate * market->years) * sum / TASKS);
    return error->code == TUTTI_EMPTY;
}

static bool ask(struct tutti_error *error)
{
    struct market market = {
        .spot = 100, .strike = 100, .rate = 0.05, .volatility = 0.2, .years = 1};
    struct tutti_options options = {.common = {&market, sizeof(market)}};
    struct tutti_session *session = tutti_open("pricer", &options, error);
    if (!session)
        return false;
    bool ok = price(session, &market, error);
    return tutti_close(session, error) && ok;
}

int main(int count, char **arguments)
{
    struct tutti_error error;
    bool serves = count > 1 && strcmp(arguments[1], "serve") == 0;
    if (serves ? tutti_serve(&(struct tutti_service){.invoke = simulate}, &error) : ask(&error))
        return EXIT_SUCCESS;
    fprintf(stderr, "price: %s\n", error.message);
    return EXIT_FAILURE;
}

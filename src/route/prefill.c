#include "route/prefill.h"

#include <math.h>

/* About an 8B model on one H100: 10,000 tokens a second. The cache is guessed large, at two million
 * tokens, since too large shows in misses much sooner than too small shows at all. */
#define GUESSED_SPEED 0.04
#define GUESSED_CAPACITY 8e6

/* The prior counts for as much as samples of this much work. */
#define PRIOR_WORK 16384.0
/* Speeds this near the prior are taken as equal to it, so that noise does not break every tie. */
#define SPEED_NOISE 0.1
#define HALF_LIFE_US 60e6
#define SCARCE_HALF_LIFE_US 600e6 /* for the last few samples, which may have to last */

/* A hit is told from a miss only if the miss would take this much longer, and twice as long. */
#define TELLING_BYTES 8192.0
#define TELLING_US 20e3

static void publish_speed(struct prefill *prefill)
{
    double prior = prefill->prior_speed;
    double speed = (prefill->work_seen + PRIOR_WORK) / (prefill->time_seen_us + PRIOR_WORK / prior);
    speed = fabs(speed - prior) < SPEED_NOISE * prior ? prior : speed;
    atomic_store_explicit(&prefill->outlook.slowness, (float)(1 / speed), memory_order_relaxed);
}

void prefill_unlearn(struct prefill *prefill)
{
    prefill->work_seen = prefill->time_seen_us = 0;
    prefill->capacity_factor = 1;
    publish_speed(prefill);
}

void prefill_init(struct prefill *prefill)
{
    *prefill = (struct prefill){.outlook.due_at_us = INT64_MAX, .prior_speed = GUESSED_SPEED};
    prefill_unlearn(prefill);
}

static int64_t time_for(const struct prefill *prefill, double work)
{
    return (int64_t)(work * prefill_slowness(&prefill->outlook));
}

static int64_t free_at_us(const struct prefill *prefill)
{
    return atomic_load_explicit(&prefill->outlook.free_at_us, memory_order_relaxed);
}

static void set_time(_Atomic int64_t *time, int64_t us)
{
    atomic_store_explicit(time, us, memory_order_relaxed);
}

void prefill_admit(struct prefill *prefill, struct prefill_ticket *ticket, int64_t now_us)
{
    int64_t start_us = free_at_us(prefill) > now_us ? free_at_us(prefill) : now_us;
    int64_t end_us = start_us + time_for(prefill, ticket->work);
    if (!prefill->awaited) { /* nothing will show where the queue is, so the model is believed */
        prefill->reached =
            prefill->admitted - (double)(start_us - now_us) / prefill_slowness(&prefill->outlook);
        prefill->reached_at_us = now_us;
    }
    ticket->position = prefill->admitted += ticket->work;
    ticket->is_open = true;
    set_time(&prefill->outlook.free_at_us, end_us);
    if (ticket->is_awaited && prefill->awaited++ == 0)
        set_time(&prefill->outlook.due_at_us, end_us);
}

double prefill_capacity(const struct prefill *prefill)
{
    double stated = prefill->stated_capacity;
    return prefill->capacity_factor * (stated ? stated : GUESSED_CAPACITY);
}

/* Adjusts the cache's size by whether a hit came true, and returns the work that was really done.
 * It shrinks faster than it grows, and so settles a little above the truth. */
static double judge_cache(struct prefill *prefill, const struct prefill_ticket *ticket,
                          double elapsed_us)
{
    double slowness = prefill_slowness(&prefill->outlook);
    if (ticket->saved < fmax(ticket->work, TELLING_BYTES) ||
        ticket->saved * slowness < TELLING_US || prefill->work_seen < PRIOR_WORK)
        return ticket->work;
    bool missed = elapsed_us > (ticket->work + 0.7 * ticket->saved) * slowness;
    if (missed)
        prefill->capacity_factor *= 0.8;
    else if (ticket->depth > prefill_capacity(prefill) / 2)
        prefill->capacity_factor *= 1.05;
    double most = prefill->stated_capacity ? 1.5 : 64;
    prefill->capacity_factor = fmin(fmax(prefill->capacity_factor, 1.0 / 256), most);
    return ticket->work + (missed ? ticket->saved : 0);
}

static void learn(struct prefill *prefill, const struct prefill_ticket *ticket, int64_t now_us)
{
    double work = ticket->position - prefill->reached;
    double elapsed_us = (double)(now_us - prefill->reached_at_us);
    bool alone = work < ticket->work + PREFILL_OVERHEAD_BYTES;
    prefill->work_seen += alone ? judge_cache(prefill, ticket, elapsed_us) : work;
    prefill->time_seen_us += elapsed_us;
    publish_speed(prefill);
}

void prefill_leave(struct prefill *prefill, struct prefill_ticket *ticket, bool timed,
                   int64_t now_us)
{
    ticket->is_open = false;
    prefill->awaited -= ticket->is_awaited;
    /* One that was overtaken says nothing new, and nor does one that nobody was timing. */
    bool is_news = ticket->is_awaited && ticket->position > prefill->reached;
    if (is_news && timed && !ticket->is_behind_others)
        learn(prefill, ticket, now_us);
    if (is_news) {
        prefill->reached = ticket->position;
        prefill->reached_at_us = now_us;
    }
    int64_t end_us = now_us + time_for(prefill, prefill->admitted - ticket->position);
    if ((is_news && timed) || end_us < free_at_us(prefill))
        set_time(&prefill->outlook.free_at_us, end_us);
    if (ticket->is_awaited)
        set_time(&prefill->outlook.due_at_us, prefill->awaited ? end_us : INT64_MAX);
}

void prefill_review(struct prefill *prefill, double prior_speed, double stated_capacity,
                    int64_t elapsed_us)
{
    double half_life_us = prefill->work_seen > 4 * PRIOR_WORK ? HALF_LIFE_US : SCARCE_HALF_LIFE_US;
    double kept = exp2(-(double)elapsed_us / half_life_us);
    prefill->work_seen *= kept;
    prefill->time_seen_us *= kept;
    prefill->prior_speed = prior_speed > 0 ? prior_speed : GUESSED_SPEED;
    if (stated_capacity > 0 && !prefill->stated_capacity)
        prefill->capacity_factor = 1;
    if (stated_capacity > 0)
        prefill->stated_capacity = stated_capacity;
    publish_speed(prefill);
}

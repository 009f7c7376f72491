/* A broker's time as the leader. A term begins with reading the store, and ends when a commit fails
 * or the lead is lost. Its state then stays in memory, untouched, until the next begins. */
#pragma once

#include "broker/state.h"

/* Makes the state of a broker that has never led, and frees it. */
void term_init(struct broker *broker);
void term_free(struct broker *broker);

/* Opens the store, and either begins a term or stands for election. */
bool term_open(struct broker *broker, struct error *error);

/* False for a broker that was held up beyond its lease, and has yet to be told. What it has in
 * memory may be long out of date, so it must neither answer nor refuse by that. */
bool term_check_lease(const struct broker *broker, struct error *error);

/* The wall clock's time, for an event that begins or ends the wait for a silent host. Members'
 * leases count on that wait, so a step of the clock must not shorten it. */
int64_t term_read_clock(struct broker *broker);

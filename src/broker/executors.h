/* Agents and gateways joining and leaving, and what agents say of their members. */
#pragma once

#include "broker/call.h"

/* {boot_id, cpus: [INDEX, NUMA_NODE, ...], members: [REPORT], only_observes, sole_user} */
call_handler_fn executors_register_agent;
call_handler_fn executors_register_gateway;

/* One member's report. */
call_handler_fn executors_report;

/* Gives up the work of a host that will not be back. */
void executors_retire(struct broker *broker, const char *host);

/* For any peer whose connection has closed. */
void executors_leave(struct peer *peer);

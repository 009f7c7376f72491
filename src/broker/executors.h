/* Agents and gateways joining and leaving, and what agents say of their members. */
#pragma once

#include "broker/call.h"

/* {boot_id, cpus: [INDEX, NUMA_NODE, ...], members: [REPORT]} */
call_handler_fn executors_register_agent;
call_handler_fn executors_register_gateway;

/* One member's report. */
call_handler_fn executors_report;

/* For any peer whose connection has closed. */
void executors_leave(struct peer *peer);

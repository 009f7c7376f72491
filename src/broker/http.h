/* The broker's TCP port: /healthz, /metrics, the routes as JSON under /api/v1/, and RPC. */
#pragma once

#include "net/http_server.h"

/* The context is the broker. */
extern const struct http_server_handlers broker_http_handlers;

struct broker;

/* Due each second. Cuts off calls whose tokens have ended. */
void broker_http_patrol(struct broker *broker);

/* Ends every open call, as the broker's fault. */
void broker_http_end_all(struct broker *broker);

/* The broker's TCP port: /healthz, /metrics, the routes as JSON under /api/v1/, and RPC. */
#pragma once

#include "net/http_server.h"

/* The context is the broker. */
extern const struct http_server_handlers broker_http_handlers;

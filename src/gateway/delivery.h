/* An exchange's last stage, in which the reply goes to the client. Private to the exchange. */
#pragma once

#include "gateway/exchange.h"

/* Each is true once the reply has ended, whole or not, and the exchange is to be stopped. `input`
 * is what has been read of the reply, from its head on. */
bool delivery_start(struct exchange *exchange, const struct http_head *head, struct slice input);
bool delivery_continue(struct exchange *exchange);

/* Ends a reply that has stopped coming. */
void delivery_cut(struct exchange *exchange);

enum health_outcome delivery_outcome_of(int status);

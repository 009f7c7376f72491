/* The process through which one service's tasks flow. A broker starts it (client/order.h), and it
 * outlives that broker. */
#pragma once

int dispatcher_main(void);

/* How a broker starts a dispatcher: it runs `tutti DISPATCHER_COMMAND`, with two listening sockets,
 * and on standard input this order:
 *
 *     {name, id, key, state_dir, memory_bytes, boundaries: [PERCENT], store}
 *
 * The broker then connects to it, by a locator (client/locator.h), and they call each other:
 *
 *     broker                                                 dispatcher
 *     revise {revision, user, service, resources}            wish {..., status}
 *     roster, hosts, overflow                                locate {service} -> {locator}
 *     sessions, instances {resreq} -> [ROW]
 *     control -> ROW
 *
 * To locate a service with no name is to seek a twin (broker/twins.h).
 * dispatch/service.h has their forms. The answer to `revise` is {pid}, once sessions are restored.
 */
#pragma once

#define DISPATCHER_COMMAND "dispatcher"

enum {
    ORDER_TCP_FD = 3,
    ORDER_LOCAL_FD = 4,
};

/* Stands in for the broker's dispatchers, which are processes. No service is deployed here. */
#include <stdlib.h>

#include "broker/dispatchers.h"

void dispatchers_watch(struct deployment *deployment)
{
    (void)deployment;
    abort();
}

void dispatchers_let_go(struct deployment *deployment)
{
    dispatchers_watch(deployment);
}

void dispatchers_inform(struct deployment *deployment)
{
    dispatchers_watch(deployment);
}

bool dispatchers_is_ready(const struct deployment *deployment)
{
    (void)deployment;
    abort();
}

struct rpc *dispatchers_rpc(const struct deployment *deployment, struct error *error)
{
    (void)deployment, (void)error;
    abort();
}

char *dispatchers_locate(const struct deployment *deployment, const char *role, const char *user)
{
    (void)deployment, (void)role, (void)user;
    abort();
}

#include "broker/routes.h"

const struct route drain_routes[] = {{0}};

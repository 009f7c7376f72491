#include "broker/routes.h"

const struct route backup_routes[] = {{0}};

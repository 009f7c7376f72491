/* A card's product name, from the lists that the host has. */
#pragma once

#include "sense/sysfs.h"

/* For a PCI device's folder in sysfs. If no list has it, the name is its ids, such as 8086:e20b. */
struct slice pci_model(struct sysfs *files, const char *folder);

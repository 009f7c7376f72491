/* Prepares an XML file for the parser that is built into hwloc 2, which takes only what hwloc 2
 * wrote, exactly as it wrote it.
 *
 * This checks that the elements nest, drops comments, the prologue and the sections that tutti has
 * no use for, and evens out white space and quotes. It turns format 3 into format 2, from which
 * it differs, in what is kept, only in the kinds of OS devices and in where the machine's <info>
 * elements stand. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

bool machine_xml_simplify(struct slice xml, struct buffer *out, struct error *error);

/* The shared library of exec/libpmi/, which the executable carries inside it. */
#pragma once

/* A descriptor of a copy in memory, closed on exec; or -1. */
int pmi_library_open(void);

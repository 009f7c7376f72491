#include "exec/pmi_library.h"

#include <sys/mman.h>
#include <unistd.h>

#include "os/file.h"

__asm__(".pushsection .rodata\n"
        "pmi_library_start: .incbin \"" TUTTI_PMI_LIBRARY "\"\n"
        "pmi_library_end:\n"
        ".popsection");
__attribute__((visibility("hidden"))) extern const char pmi_library_start[], pmi_library_end[];

int pmi_library_open(void)
{
    struct slice library = {pmi_library_start, (size_t)(pmi_library_end - pmi_library_start)};
    int fd = memfd_create("libpmi.so", MFD_CLOEXEC);
    if (fd >= 0 && !file_write_all(fd, library)) {
        close(fd);
        return -1;
    }
    return fd;
}

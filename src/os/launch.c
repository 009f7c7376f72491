#include "os/launch.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"

int launch_program(const char *const *arguments, const char *const *variables, int output,
                   pid_t *pid)
{
    ARRAY(const char *) all = {0};
    while (*variables)
        ARRAY_PUSH(&all, *variables++);
    size_t own_count = all.count;
    for (char **variable = environ; *variable; variable++) {
        bool is_new = true;
        for (size_t i = 0; i < own_count; i++)
            is_new &= strncmp(*variable, all.items[i], strcspn(*variable, "=") + 1) != 0;
        if (is_new)
            ARRAY_PUSH(&all, *variable);
    }
    ARRAY_PUSH(&all, NULL);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, every;
    sigemptyset(&none);
    sigfillset(&every);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &every);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    int fault = posix_spawnp(pid, arguments[0], &actions, &attributes, (char *const *)arguments,
                             (char *const *)all.items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    ARRAY_FREE(&all);
    return fault;
}

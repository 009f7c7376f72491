/* Why a member is said to have ended. */
#include "unit.h"

#include <signal.h>

#include "exec/ending.h"

static struct member_report after_oom(int exit_code)
{
    struct ending ending = {member_report_end((struct member_id){0}, MEMBER_EXITED, exit_code,
                                              "exited with status %d", exit_code),
                            .oom = CGROUP_OOM_ABOVE};
    return ending_explain(&ending, (struct slice){0});
}

static void only_a_job_that_died_of_it_was_killed_for_want_of_memory(void **state)
{
    (void)state;
    struct member_report report = after_oom(MEMBER_EXIT_SIGNAL + SIGKILL);
    assert_string_equal(report.detail,
                        "was killed by the kernel when its host ran out of memory (OOM)");
    report = after_oom(3);
    assert_int_equal(report.exit_code, 3);
    assert_string_equal(report.detail,
                        "exited with status 3, after one of its processes was killed "
                        "by the kernel when its host ran out of memory (OOM)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_job_that_died_of_it_was_killed_for_want_of_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

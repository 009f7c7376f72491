#include "schedule_rig.h"

#include "schedule/launch.h"

/* One member's launch order, as JSON with single quotes. `environment` is likewise. */
static const char *order_of(struct rig *rig, int64_t id, int64_t rank, const char *environment)
{
    struct buffer packed = {0};
    struct buffer order = {0};
    char json[256];
    snprintf(json, sizeof(json), "%s", environment);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    assert_true(msgpack_from_json(&packed, slice_of(json), &(struct error){0}));
    launch_encode(scheduler_find(&rig->scheduler, id), rank,
                  &(struct launch_context){rig->ontology, buffer_slice(&packed), "secret"}, &order);
    rig->trace.size = 0;
    msgpack_to_json(&rig->trace, buffer_slice(&order));
    size_t kept = 0;
    for (size_t i = 0; i < rig->trace.size; i++) {
        if (rig->trace.data[i] == '"')
            rig->trace.data[kept++] = '\'';
        else if (rig->trace.data[i] != ' ')
            rig->trace.data[kept++] = rig->trace.data[i];
    }
    rig->trace.size = kept;
    buffer_free(&order);
    buffer_free(&packed);
    return buffer_text(&rig->trace);
}

static void open_two_hosts(struct rig *rig, const char *name, const char *first, const char *second)
{
    rig_open(rig);
    for (const char *const *host = (const char *[]){"a", "b", NULL}; *host; host++) {
        rig_set(rig, *host, "gpu0", name, value_string(first));
        rig_set(rig, *host, "gpu1", name, value_string(second));
        rig_register(rig, *host, "boot", NULL, 0);
    }
}

/* Gives the ranks to the hosts in that order. */
static void renumber(struct rig *rig, const char *hosts)
{
    struct member **members = scheduler_find(&rig->scheduler, 1)->allocation.members.items;
    for (int64_t rank = 0; hosts[rank]; rank++) {
        struct member **found = members + rank;
        while ((*found)->grant.machine->name[0] != hosts[rank])
            found++;
        struct member *member = *found;
        *found = members[rank];
        (members[rank] = member)->rank = rank;
    }
}

UNIT_TEST(a_hosts_ranks_need_not_be_consecutive)
{
    struct rig rig;
    open_two_hosts(&rig, "gpu_vendor", "NVIDIA", "NVIDIA");
    rig_submit(&rig, "'members': 4, 'gpus': 1");
    renumber(&rig, "abba");
    const char *order = order_of(&rig, 1, 0, "{}");
    assert_contains(order, "'MASTER_ADDR':'a'");
    assert_contains(order, "'host':'a','port':26001,'mapping':'(vector,(0,1,1),(1,1,2),(0,1,1))'");
    assert_contains(order_of(&rig, 1, 3, "{}"),
                    "'TUTTI_LOCAL_RANKS':'0,3','MPI_LOCALNRANKS':'2','MPI_LOCALRANKID':'1'");
    renumber(&rig, "bbaa");
    assert_contains(order_of(&rig, 1, 0, "{}"), "'mapping':'(vector,(0,2,2))'");
    rig_close(&rig);
}

UNIT_TEST(libraries_are_held_to_the_nearest_adapters_only_across_hosts)
{
    struct rig rig;
    open_two_hosts(&rig, "gpu_nics", "mlx5_0,mlx5_1", "mlx5_1,mlx5_2");
    rig_submit(&rig, "'members': 2, 'gpus': 2");
    assert_contains(order_of(&rig, 1, 1, "{}"),
                    "'NCCL_IB_HCA':'=mlx5_0,mlx5_1,mlx5_2','UCX_NET_DEVICES':'mlx5_0:1,mlx5_1:1,"
                    "mlx5_2:1','TUTTI_NICS':'mlx5_0,mlx5_1,mlx5_2'");
    assert_null(strstr(order_of(&rig, 1, 1, "{'NCCL_IB_HCA': 'mine'}"), "=mlx5"));
    assert_contains(
        order_of(&rig, 1, 1, "{'TUTTI_SIZE': '2', 'TUTTI_NICS': 'x', 'NCCL_IB_HCA': '=x'}"),
        "=mlx5_0");
    rig_set(&rig, "a", "gpu1", "gpu_nics", value_string("rdmap16s27"));
    renumber(&rig, "ab");
    assert_null(strstr(order_of(&rig, 1, 0, "{}"), "NCCL_IB_HCA"));
    rig_close(&rig);

    open_two_hosts(&rig, "gpu_nics", "mlx5_0", "mlx5_0");
    rig_submit(&rig, "'gpus': 2");
    assert_contains(order_of(&rig, 1, 0, "{}"), "'TUTTI_NICS':'mlx5_0'");
    assert_null(strstr(order_of(&rig, 1, 0, "{}"), "NCCL_IB_HCA"));
    rig_close(&rig);
}

UNIT_TEST(amds_gpus_are_filtered_once)
{
    struct rig rig;
    rig_open(&rig);
    rig_set(&rig, "a", "gpu0", "gpu_vendor", value_string("AMD"));
    rig_set(&rig, "a", "gpu1", "gpu_vendor", value_string("AMD"));
    rig_register(&rig, "a", "boot", NULL, 0);
    rig_submit(&rig, "'gpus': 1");
    rig_submit(&rig, "'gpus': 1");
    rig_submit(&rig, "");
    assert_contains(
        order_of(&rig, 2, 0, "{}"),
        "'CUDA_VISIBLE_DEVICES':'0','ROCR_VISIBLE_DEVICES':'1','HIP_VISIBLE_DEVICES':'0'");
    assert_contains(order_of(&rig, 3, 0, "{}"), "'ROCR_VISIBLE_DEVICES':''");
    rig_close(&rig);
}

UNIT_TEST(intels_mask_is_never_empty_and_is_not_inherited)
{
    struct rig rig;
    rig_open(&rig);
    rig_set(&rig, "a", "gpu0", "gpu_vendor", value_string("Intel"));
    rig_set(&rig, "a", "gpu1", "gpu_vendor", value_string("Intel"));
    rig_register(&rig, "a", "boot", NULL, 0);
    rig_submit(&rig, "'gpus': 2");
    rig_submit(&rig, "");
    assert_contains(order_of(&rig, 1, 0, "{}"),
                    "'CUDA_VISIBLE_DEVICES':'','ZE_AFFINITY_MASK':'0,1','ZE_FLAT_DEVICE_HIERARCHY':"
                    "'COMPOSITE','ZE_ENABLE_PCI_ID_DEVICE_ORDER':'0'");
    const char *order = order_of(&rig, 2, 0, "{'TUTTI_SIZE': '1', 'ZE_AFFINITY_MASK': 'old'}");
    assert_contains(order, "'ZE_AFFINITY_MASK':'9999'");
    assert_null(strstr(order, "'old'"));
    rig_close(&rig);
}

/* A waiting job, as the store would give it. */
static void restore_after(struct rig *rig, int64_t id, int64_t target)
{
    struct job *job = job_create();
    job->id = id;
    job->request.name = strdup("x");
    ARRAY_PUSH(&job->after.targets, (struct after_target){target});
    assert_true(scheduler_restore(&rig->scheduler, job, rig->now_ms));
}

UNIT_TEST(what_holds_a_job_back_is_derived_in_a_copy_and_after_a_crash)
{
    struct rig rig;
    open_two_hosts(&rig, "gpu_vendor", "NVIDIA", "NVIDIA");
    rig_submit(&rig, "");
    rig_submit(&rig, "'cpus': 999");
    restore_after(&rig, 3, 1);
    restore_after(&rig, 4, 2);
    assert_string_equal(rig_step(&rig), "4 cancelled");
    struct scheduler copy;
    struct ontology *ontology = ontology_clone(rig.ontology);
    scheduler_copy(&copy, &rig.scheduler, ontology);
    scheduler_cycle(&copy, rig.now_ms);
    assert_int_equal(scheduler_find(&copy, 3)->state, JOB_WAITING);
    assert_int_equal(copy.lines.all.count, 0);
    scheduler_free(&copy);
    ontology_destroy(ontology);
    const char *host =
        scheduler_find(&rig.scheduler, 1)->allocation.members.items[0]->grant.machine->name;
    assert_contains(rig_exit(&rig, host, (struct member_id){1, 1, 0}, 0), "launch 3.1.0");
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hosts_ranks_need_not_be_consecutive),
        cmocka_unit_test(libraries_are_held_to_the_nearest_adapters_only_across_hosts),
        cmocka_unit_test(amds_gpus_are_filtered_once),
        cmocka_unit_test(intels_mask_is_never_empty_and_is_not_inherited),
        cmocka_unit_test(what_holds_a_job_back_is_derived_in_a_copy_and_after_a_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

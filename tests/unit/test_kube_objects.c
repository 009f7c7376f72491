/* Disruption budgets, EndpointSlices, quotas, Jobs, and the pods that tutti makes. */
#include <inttypes.h>

#include "kube/batch.h"
#include "kube/budgets.h"
#include "kube/endpoints.h"
#include "kube/manifest.h"
#include "kube/quota.h"
#include "kube_rig.h"

#define READY "phase: Running, conditions: [{type: Ready, status: 'True'}]"
#define BUDGET(spec, status)                                                                       \
    "spec: {selector: {matchLabels: {app: db}}, " spec                                             \
    "}, status: {observedGeneration: 2, " status "}"

UNIT_TEST(budgets)
{
    /* How many of two such pods may go. */
    static const struct {
        size_t allowed;
        const char *status, *budget, *second;
    } rows[] = {
        {0, READY, BUDGET("", "disruptionsAllowed: 0")},
        {1, READY, BUDGET("", "disruptionsAllowed: 1")},
        {2, READY, "spec: {selector: {matchLabels: {app: web}}}"},
        {2, READY, "spec: {}"},
        {0, READY, "spec: {selector: {}}"},
        {0, READY, "spec: {selector: {}}, status: {observedGeneration: 1, disruptionsAllowed: 5}"},
        {0, READY, BUDGET("", "disruptionsAllowed: 5"), BUDGET("", "disruptionsAllowed: 5")},
        {2, "phase: Pending", BUDGET("", ""), BUDGET("", "")},
        {2, "phase: Running", BUDGET("", "currentHealthy: 2, desiredHealthy: 2")},
        {0, "phase: Running", BUDGET("", "currentHealthy: 1, desiredHealthy: 2")},
        {0, "phase: Running", BUDGET("", "currentHealthy: 0, desiredHealthy: 0")},
        {2, "phase: Running",
         BUDGET("unhealthyPodEvictionPolicy: AlwaysAllow", "desiredHealthy: 2")},
    };
    ITEM_EACH (row, rows) {
        struct rig rig;
        struct budgets budgets = {0};
        rig_open(&rig, "");
        const struct kube_pod *pods[] = {rig_pod(&rig, "a/p", "app: db", "", row->status),
                                         rig_pod(&rig, "a/q", "app: db", "", row->status)};
        assert_true(budgets_allow(&budgets, &rig.world, pods, 2));
        budgets_note(&budgets, rig_put(&rig, KUBE_BUDGET, "a/one", "generation: 2", row->budget));
        rig_put(&rig, KUBE_BUDGET, "a/two", "generation: 2",
                row->second ? row->second : "spec: {}");
        rig_put(&rig, KUBE_BUDGET, "b/all", "", "spec: {selector: {}}");
        for (size_t count = 1; count <= 2; count++) {
            if (budgets_allow(&budgets, &rig.world, pods, count) != (count <= row->allowed))
                fail_msg("%zu of %s under %s", count, row->status, row->budget);
        }
        budgets_free(&budgets);
        rig_close(&rig);
    }
}

static void assert_endpoints(struct rig *rig, const char *expected)
{
    kube_endpoint_array found = {0};
    struct buffer told = {0};
    struct error error;
    if (!kube_endpoints_find(&rig->world, rig->world.settings->servers.items, &found, &error))
        assert_contains(error.message, expected);
    else {
        ARRAY_EACH (each, &found)
            buffer_printf(&told, "%.*s:%" PRId64 "%s ", SLICE_ARGS(each->address), each->port,
                          each->is_draining ? "-" : "");
        assert_row(&told, expected, "its objects");
    }
    ARRAY_FREE(&found);
    rig_close(rig);
}

#define ONE(conditions)                                                                            \
    "endpoints: [{addresses: [1.1.1.1], targetRef: {name: p}, conditions: {" conditions "}}]"
#define HTTP "ports: [{port: 80, protocol: TCP}], "
#define TWO "ports: [{name: http, port: 80}, {name: metrics, port: 90}], "

UNIT_TEST(endpoint_slices)
{
    static const struct {
        const char *found, *port, *slice, *second;
    } rows[] = {
        {"1.1.1.1:80", "", HTTP ONE("")},
        {"", "", HTTP ONE("ready: false")},
        {"", "", HTTP ONE("ready: true, serving: false")},
        {"1.1.1.1:80-", "", HTTP ONE("ready: false, serving: true, terminating: true")},
        {"", "", HTTP ONE("ready: false, serving: false, terminating: true")},
        {"", "", "ports: null, endpoints: null"},
        {"1.1.1.1:80", "", HTTP ONE("terminating: true"), HTTP ONE("")},
        {"1.1.1.1:80", "", HTTP "endpoints: [{addresses: ['::1'], targetRef: {name: p}}]",
         HTTP ONE("")},
        {"1.1.1.1:80 2.2.2.2:81", "", HTTP ONE(""),
         "ports: [{port: 81}], endpoints: [{addresses: [2.2.2.2]}]"},
        {"1.1.1.1:90", "port: metrics", TWO ONE("")},
        {"1.1.1.1:80", "port: 80", TWO ONE("")},
        {"1.1.1.1:80", "", "ports: [{port: 80}, {port: 80}, {port: 53, protocol: UDP}], " ONE("")},
        {"has several ports", "", TWO ONE("")},
        {"has no such port; give servers.s.port", "port: web", TWO ONE("")},
    };
    static const char own[] = "labels: {kubernetes.io/service-name: llm}";
    ITEM_EACH (row, rows) {
        struct rig rig;
        char *cluster = text_format("servers: {s: {namespace: a, service: llm, %s}}", row->port);
        rig_open(&rig, cluster);
        free(cluster);
        rig_put(&rig, KUBE_ENDPOINTS, "a/one", own, row->slice);
        rig_put(&rig, KUBE_ENDPOINTS, "a/two", own, row->second ? row->second : "");
        rig_put(&rig, KUBE_ENDPOINTS, "b/one", own, HTTP "endpoints: [{addresses: [8.8.8.1]}]");
        rig_put(&rig, KUBE_ENDPOINTS, "a/other", "", HTTP "endpoints: [{addresses: [8.8.8.2]}]");
        assert_endpoints(&rig, row->found);
    }
}

UNIT_TEST(servers_by_selector)
{
    struct rig rig;
    rig_open(&rig, "servers: {s: {namespace: a, selector: {app: llm, v: 2}, port: 80}}");
    rig_pod(&rig, "a/ready", "app: llm, v: '2'", "", READY ", podIP: 1.1.1.1");
    rig_pod(&rig, "a/loading", "app: llm, v: '2'", "", "phase: Running, podIP: 1.1.1.2");
    rig_pod(&rig, "a/older", "app: llm, v: '1'", "", READY ", podIP: 1.1.1.3");
    rig_pod(&rig, "a/ended", "app: llm, v: '2'", "",
            "phase: Failed, podIP: 1.1.1.4, conditions: [{type: Ready, status: 'True'}]");
    assert_endpoints(&rig, "1.1.1.1:80");
}

#define GPU "nvidia.com/gpu"
#define FLAVOR(resources) "{name: f, resources: [{name: cpu, nominalQuota: 500m}, " resources "]}"
#define GROUP(flavors) "resourceGroups: [{flavors: []}, {flavors: [" flavors "]}]"
#define FOUR "{name: " GPU ", nominalQuota: '4', borrowingLimit: 2}"

UNIT_TEST(quotas)
{
    /* It reads as the GPUs, CPUs and bytes granted, the GPUs used, the most GPUs and the parent. */
    static const struct {
        enum kube_kind kind;
        const char *object, *reading, *patch_or_error;
    } rows[] = {
        {KUBE_QUOTA,
         "spec: {hard: {cpu: 4, requests.cpu: 2, limits.cpu: 1, requests.memory: 1k, requests." GPU
         ": '8'}}, status: {used: {requests." GPU ": '3'}}",
         "8 2 1000 3 8",
         "{\"op\":\"add\",\"path\":\"/spec/hard/requests.nvidia.com~1gpu\",\"value\":\"6\"}]"},
        {KUBE_QUOTA, "spec: {hard: {" GPU ": 8}}", "nan nan nan nan nan", "no requests." GPU},
        {KUBE_QUOTA, "spec: {hard: {requests." GPU ": 1, requests.amd.com/gpu: 2}}",
         "3 nan nan nan 3", "several"},
        {KUBE_CLUSTER_QUEUE,
         "spec: {cohortName: all, " GROUP(FLAVOR(
             FOUR)) "}, status: {flavorsReservation: [{resources: [{name: " GPU ", total: '5'}]}]}",
         "4 0.5 nan 5 6 all",
         "{\"op\":\"test\",\"path\":\"/spec/resourceGroups/1/flavors/0/resources/1/"
         "name\",\"value\":\"" GPU "\"},"
         "{\"op\":\"add\",\"path\":\"/spec/resourceGroups/1/flavors/0/resources/1/"
         "nominalQuota\",\"value\":\"6\"}]"},
        {KUBE_CLUSTER_QUEUE,
         "spec: {cohort: all, " GROUP(FLAVOR("{name: " GPU ", nominalQuota: 4}")) "}",
         "4 0.5 nan nan nan all", "/nominalQuota"},
        {KUBE_CLUSTER_QUEUE, "spec: {" GROUP(FLAVOR(FOUR) ", " FLAVOR(FOUR)) "}", "8 1 nan nan 8",
         "several"},
        {KUBE_CLUSTER_QUEUE, "spec: {" GROUP(FLAVOR("")) "}", "nan 0.5 nan nan nan",
         "nothing of GPUs"},
        {KUBE_QUEUE,
         "spec: {parentQueue: top, resources: {gpu: {quota: 1.5, limit: -1}, cpu: {quota: 2000}, "
         "memory: {quota: 3}}}, status: {allocated: {" GPU ": 500m}}",
         "1.5 2 3e+06 0.5 nan top",
         "{\"op\":\"add\",\"path\":\"/spec/resources/gpu/quota\",\"value\":6.25}]"},
        {KUBE_QUEUE, "spec: {resources: {gpu: {limit: 4}, cpu: {quota: -1}}}", "0 nan 0 nan 4",
         "6.25"},
        {KUBE_QUEUE, "spec: {}", "0 0 0 nan 0", "nothing of GPUs"},
    };
    struct rig rig;
    rig_open(&rig, "");
    ITEM_EACH (row, rows) {
        const struct kube_object *object = rig_put(&rig, row->kind, "q", "", row->object);
        struct kube_quota quota = kube_quota_read(object);
        struct buffer told = {0};
        struct error error;
        buffer_printf(&told, "%g %g %g %g %g %.*s", quota.granted[ASSET_GPU],
                      quota.granted[ASSET_CPU], quota.granted[ASSET_MEM], quota.used[ASSET_GPU],
                      quota.most_gpus, SLICE_ARGS(quota.parent));
        assert_row(&told, row->reading, row->object);
        bool ok = kube_quota_patch(object, kube_quota_round(quota.kind, 6259), &told, &error);
        assert_contains(ok ? buffer_text(&told) : error.message, row->patch_or_error);
        assert_int_equal(kube_quota_check(object, &error), ok);
        if (ok)
            assert_contains(buffer_text(&told),
                            "[{\"op\":\"test\",\"path\":\"/metadata/uid\",\"value\":\"u\"},");
        buffer_free(&told);
    }
    rig_close(&rig);
}

UNIT_TEST(a_pod_has_its_users_groups_and_the_clusters)
{
    static const char *const rows[][2] = {
        {"", "{\"supplementalGroups\":[7]}"},
        {"securityContext: {supplementalGroups: [3], fsGroup: 4}",
         "{\"fsGroup\":4,\"supplementalGroups\":[3,7]}"},
    };
    ITEM_EACH (row, rows) {
        struct rig rig;
        struct buffer order = {0}, pod = {0}, told = {0};
        msgpack_put_array(msgpack_field(msgpack_begin_map(&order), "command"), 1);
        msgpack_put_text(&order, "true");
        char *cluster = text_format("allow: [run], run: {pod: {%s}}", (*row)[0]);
        rig_open(&rig, cluster);
        const struct kube_node *node = kube_node_of(rig_put(&rig, KUBE_NODE, "n", "", ""));
        struct kube_launch launch = {
            buffer_slice(&order),  "s", "p", node, rig.world.settings, .user = 5, 6,
            (const gid_t[]){6, 7}, 2};
        kube_write_pod(&launch, &pod);
        buffer_append_slice(&told, json_peek(buffer_slice(&pod), "spec.securityContext"));
        assert_row(&told, (*row)[1], cluster);
        buffer_free(&order);
        buffer_free(&pod);
        free(cluster);
        rig_close(&rig);
    }
}

UNIT_TEST(jobs_and_workloads)
{
    static const char governed[] = "labels: {tutti.dev/governed: 'true'}";
    static const struct {
        enum kube_kind kind;
        enum kube_batch_state state;
        const char *counts, *metadata, *object;
    } rows[] = {
        {KUBE_JOB, BATCH_WAITING, "1", governed, "spec: {suspend: true}"},
        {KUBE_JOB, BATCH_IGNORED, "1", "", "spec: {suspend: true}"},
        {KUBE_JOB, BATCH_IGNORED, "1",
         "labels: {tutti.dev/governed: 'true', kueue.x-k8s.io/queue-name: q}", "spec: {}"},
        {KUBE_JOB, BATCH_STARTED, "2", governed,
         "spec: {parallelism: 4, completions: 9}, status: {succeeded: 7, conditions: [{type: "
         "Failed, status: 'False'}]}"},
        {KUBE_JOB, BATCH_DONE, "", governed,
         "spec: {completions: 1}, status: {succeeded: 1, conditions: [{type: Complete, status: "
         "'True'}]}"},
        {KUBE_WORKLOAD, BATCH_WAITING, "1 3", "", "spec: {podSets: [{}, {count: 0}, {count: 3}]}"},
        {KUBE_WORKLOAD, BATCH_STARTED, "", "", "spec: {}, status: {admission: {}}"},
        {KUBE_WORKLOAD, BATCH_IGNORED, "", "", "spec: {active: false}"},
    };
    struct rig rig;
    rig_open(&rig, "");
    ITEM_EACH (row, rows) {
        const struct kube_object *object =
            rig_put(&rig, row->kind, "a/j", row->metadata, row->object);
        kube_part_array parts = kube_batch_parts(object);
        struct buffer counts = {0};
        ARRAY_EACH (part, &parts)
            buffer_printf(&counts, "%" PRId64 " ", part->count);
        kube_batch_free_parts(&parts);
        assert_row(&counts, row->counts, row->object);
        assert_int_equal(kube_batch_state(object), row->state);
    }
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(budgets),
        cmocka_unit_test(endpoint_slices),
        cmocka_unit_test(servers_by_selector),
        cmocka_unit_test(quotas),
        cmocka_unit_test(a_pod_has_its_users_groups_and_the_clusters),
        cmocka_unit_test(jobs_and_workloads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

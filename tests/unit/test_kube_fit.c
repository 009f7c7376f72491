/* What a pod asks, and where it may go. tests/peers/test_kube_agreement.py asks kube-scheduler. */
#include <inttypes.h>
#include <math.h>

#include "kube/disks.h"
#include "kube/fence.h"
#include "kube/quantity.h"
#include "kube/shares.h"
#include "kube_rig.h"

UNIT_TEST(quantities)
{
    static const struct {
        const char *json;
        double amount;
    } rows[] = {
        {"\"500m\"", 0.5},   {"\"1.5Gi\"", 1.5 * 0x1p30},
        {"\"2e3\"", 2000},   {"\"2E3\"", 2000},
        {"\"2E\"", 2e18},    {"\"1Ei\"", 0x1p60},
        {"\"129M\"", 129e6}, {"\"1k\"", 1000},
        {"\".5\"", 0.5},     {"\"+1\"", 1},
        {"0.25", 0.25},      {"\"0\"", 0},
        {"-1", NAN},         {"\"1K\"", NAN},
        {"\"1GB\"", NAN},    {"\"Mi\"", NAN},
        {"\"\"", NAN},       {"", NAN},
        {"\"", NAN},         {"\"1e999\"", NAN},
    };
    ITEM_EACH (row, rows) {
        double amount = kube_quantity(slice_of(row->json));
        if (isnan(row->amount) ? !isnan(amount) : amount != row->amount)
            fail_msg("%s gives %g", row->json, amount);
    }
}

#define ASKS(amounts) "resources: {requests: {" amounts "}}"
#define CPU(amount) "{" ASKS("cpu: " #amount) "}"
#define SIDECAR(amount) "{restartPolicy: Always, " ASKS("cpu: " #amount) "}"
#define NAMED(amount) "containers: [{name: a, " ASKS("cpu: " #amount) "}]"
#define HOLDS(set_aside, in_force)                                                                 \
    "containerStatuses: [{name: z}, {name: a, allocatedResources: {cpu: " #set_aside               \
    "}, " ASKS("cpu: " #in_force) "}]"
#define RESIZE(reason) ", conditions: [{type: PodResizePending, reason: " #reason "}]"

UNIT_TEST(effective_requests)
{
    static const struct {
        const char *needs, *spec, *status;
    } rows[] = {
        {"", "containers: [{}]"},
        {"cpu=300", "containers: [" CPU(100m) ", " CPU(0.2) "]"},
        {"mem=1181116007", "containers: [{" ASKS("memory: 1181116006400m") "}]"},
        {"gpu=2000 cpu=1000 mem=1024", "containers: [{resources: {requests: {cpu: 1}, limits: "
                                       "{cpu: 4, memory: 1Ki, amd.com/gpu: 2}}}]"},
        {"", "containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 4}}}]"},
        {"cpu=3000",
         "initContainers: [" CPU(3) ", " CPU(2) "], containers: [" CPU(1) ", " CPU(1) "]"},
        {"cpu=3000", "initContainers: [" CPU(3) ", " SIDECAR(1) "], containers: [" CPU(1) "]"},
        {"cpu=4000", "initContainers: [" SIDECAR(1) ", " CPU(3) "], containers: [" CPU(1) "]"},
        {"cpu=6000", "initContainers: [" SIDECAR(1) ", " CPU(3) "], containers: [" CPU(5) "]"},
        {"cpu=3250 mem=9", "overhead: {cpu: 250m, memory: 9}, initContainers: [" CPU(
                               3) "], containers: [" CPU(1) "]"},
        {"cpu=9000 mem=5",
         "overhead: {cpu: 1}, " ASKS("cpu: 8") ", containers: [{" ASKS("cpu: 1, memory: 5") "}]"},
        {"cpu=1000 mem=7", "resources: {limits: {cpu: 8, memory: 7}}, containers: [" CPU(1) "]"},
        {"hugepages-2Mi=4194304 x.io/fpga=1",
         "containers: [{" ASKS("x.io/fpga: 1, hugepages-2Mi: 4Mi, x.io/none: 0") "}]"},
        {"cpu=4000", NAMED(1), HOLDS(4, 4)},
        {"cpu=4000", NAMED(1), HOLDS(1, 4)},
        {"cpu=3000", NAMED(1), HOLDS(3, 2)},
        {"cpu=8000", NAMED(8), HOLDS(2, 2) RESIZE(Deferred)},
        {"cpu=2000", NAMED(800), HOLDS(2, 2) RESIZE(Infeasible)},
        {"cpu=6000", ASKS("cpu: 2") ", containers: [{}]", ASKS("cpu: 6")},
    };
    static const char *const names[] = {"gpu", "cpu", "mem"};
    struct rig rig;
    rig_open(&rig, "");
    ITEM_EACH (row, rows) {
        const struct kube_needs *needs =
            &rig_pod(&rig, "a/p", "", row->spec, row->status ? row->status : "")->needs;
        struct buffer told = {0};
        ASSET_EACH (asset) {
            if (needs->assets.of[asset])
                buffer_printf(&told, "%s=%" PRId64 " ", names[asset], needs->assets.of[asset]);
        }
        ARRAY_EACH (extra, &needs->extras)
            buffer_printf(&told, "%s=%.0f ", extra->name, extra->amount);
        assert_row(&told, row->needs, row->spec);
    }
    rig_close(&rig);
}

UNIT_TEST(shares_of_gpus)
{
    static const struct {
        const char *metadata;
        int64_t milli, bytes;
    } rows[] = {
        {"annotations: {gpu-fraction: '0.25'}", 250},
        {"annotations: {gpu-fraction: '0.6', gpu-fraction-num-devices: '2'}", 1200},
        {"annotations: {gpu-fraction: '0.125'}", 130},
        {"annotations: {gpu-fraction: '0.333'}", 330},
        {"annotations: {gpu-memory: '2000'}", 0, INT64_C(2000) << 20},
        {"annotations: {gpu-fraction: half}"},
    };
    struct rig rig;
    rig_open(&rig, "");
    ITEM_EACH (row, rows) {
        const struct kube_pod *pod =
            kube_pod_of(rig_put(&rig, KUBE_POD, "a/p", row->metadata, "spec: {}"));
        assert_int_equal(pod->needs.assets.of[ASSET_GPU], row->milli);
        assert_int_equal(pod->needs.gpu_mem_bytes, row->bytes);
        assert_int_equal(kube_can_evaluate(&rig.world, pod, &(struct error){0}),
                         !row->milli && !row->bytes);
    }
    rig_close(&rig);
}

#define ZONE "topology.kubernetes.io/zone"
#define REQUIRED "requiredDuringSchedulingIgnoredDuringExecution"
#define TERMS(terms) "affinity: {nodeAffinity: {" REQUIRED ": {nodeSelectorTerms: [" terms "]}}}"
#define IS(key, verb, values) "{key: " key ", operator: " #verb ", values: [" values "]}"
#define WHERE(all) "{matchExpressions: [" all "]}"
#define NEAR(terms) "affinity: {podAffinity: {" REQUIRED ": [" terms "]}}"
#define APART(terms) "affinity: {podAntiAffinity: {" REQUIRED ": [" terms "]}}"
#define APP(app, key, more)                                                                        \
    "{labelSelector: {matchLabels: {app: " #app "}}, topologyKey: " key ", " more "}"
#define PORT(port) "containers: [{ports: [{" port "}]}]"
#define CLAIM(name) "volumes: [{emptyDir: {}}, {persistentVolumeClaim: {claimName: " #name "}}]"

static void add_volume(struct rig *rig, const char *name, const char *metadata, const char *volume,
                       const char *claim)
{
    char *key = text_format("a/%s", name);
    char *rest = text_format("spec: {volumeName: %s, %s}, status: {phase: Bound}", name, claim);
    rig_put(rig, KUBE_VOLUME, name, metadata, volume);
    rig_put(rig, KUBE_CLAIM, key, "", rest);
    free(key);
    free(rest);
}

/* Nodes 1 and 2 are in one zone, 3 in another and 4 in none. The rest are tainted or cordoned. */
static void build_cluster(struct rig *rig)
{
    static const char *const nodes[][3] = {
        {"1", "labels: {host: '1', " ZONE ": x, cores: '8', bare: ''}",
         "status: {allocatable: {nvidia.com/gpu: 8}}"},
        {"2", "labels: {host: '2', " ZONE ": x, cores: '64'}",
         "status: {allocatable: {nvidia.com/gpu: 0, amd.com/gpu: 8}}"},
        {"3", "labels: {host: '3', " ZONE ": y, cores: '1e3'}",
         "spec: {taints: [{key: t, effect: PreferNoSchedule}]}"},
        {"4", "labels: {host: '4'}", "spec: {}"},
        {"5", "", "spec: {taints: [{key: t, value: v, effect: NoSchedule}]}"},
        {"6", "", "spec: {taints: [{key: t, effect: NoExecute}, {key: u, effect: NoSchedule}]}"},
        {"7", "", "spec: {unschedulable: true}"},
    };
    rig_open(rig, "");
    ITEM_EACH (node, nodes)
        rig_put(rig, KUBE_NODE, (*node)[0], (*node)[1], (*node)[2]);
    rig_put(rig, KUBE_NAMESPACE, "b", "labels: {team: b}", "");
    rig_pod(rig, "a/db", "app: db", "nodeName: '1', " PORT("hostPort: 80"), "");
    rig_pod(rig, "b/db", "app: db", "nodeName: '3', " PORT("hostPort: 80, hostIP: 10.0.0.1"), "");
    rig_pod(rig, "a/old", "app: old", "nodeName: '2', " PORT("hostPort: 80"), "phase: Succeeded");
    rig_pod(rig, "a/stray", "app: stray", "nodeName: '4'", "");
    rig_pod(rig, "a/shy", "", "nodeName: '2', " APART(APP(loud, ZONE, "")), "");
    add_volume(rig, "anywhere", "", "spec: {}", "");
    add_volume(rig, "local", "",
               "spec: {nodeAffinity: {required: {nodeSelectorTerms: [" WHERE(
                   IS("host", In, "'2', '3'")) "]}}}",
               "");
    add_volume(rig, "zonal", "labels: {" ZONE ": w__y}", "spec: {}", "");
    add_volume(rig, "old", "labels: {failure-domain.beta.kubernetes.io/zone: x}",
               "spec: {nodeAffinity: {required: {nodeSelectorTerms: [" WHERE(
                   IS("host", In, "'2', '3'")) "]}}}",
               "");
    add_volume(rig, "regional", "labels: {topology.kubernetes.io/region: r}", "spec: {}", "");
    add_volume(rig, "single", "", "spec: {}", "accessModes: [ReadWriteOncePod]");
    rig_put(rig, KUBE_CLAIM, "a/unbound", "",
            "spec: {volumeName: anywhere}, status: {phase: Pending}");
}

UNIT_TEST(where_a_pod_may_go)
{
    static const struct {
        const char *nodes, *spec, *labels;
    } rows[] = {
        {"1234", ""},
        {"1", "containers: [{" ASKS("nvidia.com/gpu: 1") "}]"},
        {"2", "containers: [{" ASKS("amd.com/gpu: 1") "}]"},
        {"2", "nodeSelector: {" ZONE ": x, cores: '64'}"},
        {"1", "nodeSelector: {bare: ''}"},
        {"123", TERMS(WHERE(IS(ZONE, In, "x, y")))},
        {"34", TERMS(WHERE(IS(ZONE, NotIn, "x")))},
        {"234", TERMS(WHERE(IS("bare", NotIn, "''")))},
        {"1", TERMS(WHERE(IS("bare", Exists, "")))},
        {"4", TERMS(WHERE(IS(ZONE, DoesNotExist, "")))},
        {"2", TERMS(WHERE(IS("cores", Gt, "'8'")))},
        {"1", TERMS(WHERE(IS("cores", Lt, "'9'")))},
        {"", TERMS(WHERE(IS("cores", Lt, "'9.0'")))},
        {"", TERMS(WHERE(IS("cores", Near, "'8'")))},
        {"2", TERMS(WHERE(IS(ZONE, In, "x") ", " IS("bare", DoesNotExist, "")))},
        {"13", TERMS(WHERE(IS(ZONE, In, "y")) ", {}, " WHERE(IS("bare", Exists, "")))},
        {"", TERMS("{}")},
        {"124", TERMS("{matchFields: [" IS("metadata.name", NotIn, "'3'") "]}")},
        {"123456", "tolerations: [{operator: Exists}]"},
        {"12345", "tolerations: [{key: t, value: v}]"},
        {"1234", "tolerations: [{key: t, value: w}]"},
        {"12345", "tolerations: [{operator: Exists, effect: NoSchedule}]"},
        {"12346", "tolerations: [{key: t, operator: Equal}, {key: u, operator: Exists}]"},
        {"1234", "tolerations: [{key: t, operator: Gt, value: v}]"},
        {"24", PORT("hostPort: 80, protocol: TCP")},
        {"24", PORT("hostPort: 80, hostIP: 10.0.0.1")},
        {"234", PORT("hostPort: 80, hostIP: 10.0.0.2")},
        {"24", PORT("hostPort: 80, hostIP: 0.0.0.0")},
        {"1234", PORT("hostPort: 80, protocol: UDP")},
        {"1234", PORT("containerPort: 80")},
        {"24", "hostNetwork: true, " PORT("containerPort: 80")},
        {"24", "initContainers: [{restartPolicy: Always, ports: [{hostPort: 80}]}]"},
        {"12", NEAR(APP(db, ZONE, ""))},
        {"1", NEAR(APP(db, ZONE, "") ", " APP(db, "host", ""))},
        {"", NEAR(APP(db, "host", "") ", " APP(stray, "host", ""))},
        {"3", NEAR(APP(db, ZONE, "namespaces: [b]"))},
        {"3", NEAR(APP(db, ZONE, "namespaceSelector: {matchLabels: {team: b}}"))},
        {"123", NEAR(APP(db, ZONE, "namespaceSelector: {}"))},
        {"", NEAR(APP(old, ZONE, ""))},
        {"123", NEAR(APP(new, ZONE, "")), "app: new"},
        {"123", NEAR(APP(stray, ZONE, "")), "app: stray"},
        {"12", NEAR(APP(db, ZONE, "")), "app: db"},
        {"34", APART(APP(db, ZONE, ""))},
        {"24", APART(APP(db, "host", "namespaces: [a, b]"))},
        {"1234", APART("{topologyKey: host}")},
        {"3", APART("{topologyKey: host, labelSelector: {}}")},
        {"34", "", "app: loud"},
        {"1234", CLAIM(anywhere)},
        {"23", CLAIM(local)},
        {"34", CLAIM(zonal)},
        {"2", CLAIM(old)},
        {"4", CLAIM(regional)},
        {"1234", "topologySpreadConstraints: [{whenUnsatisfiable: ScheduleAnyway}]"},
    };
    struct rig rig;
    build_cluster(&rig);
    ITEM_EACH (row, rows) {
        const struct kube_pod *pod =
            rig_pod(&rig, "a/p", row->labels ? row->labels : "", row->spec, "");
        struct fence *fence = kube_fence_of(&rig.world, pod);
        struct buffer nodes = {0};
        for (const char *name = "1234567"; *name; name++) {
            const struct kube_node *node =
                kube_node_of(map_get(&rig.world.objects[KUBE_NODE], (struct slice){name, 1}));
            enum bar bar = kube_fence_check(&rig.world, pod, node);
            if (!node->is_cordoned)
                assert_int_equal(fence->bars(fence, &(struct cluster_node){.subject = node}, false),
                                 bar);
            buffer_append(&nodes, name, kube_may_bind(&rig.world, pod, node, &(struct error){0}));
        }
        fence_drop(fence);
        assert_row(&nodes, row->nodes, row->spec);
    }
    rig_close(&rig);
}

UNIT_TEST(what_cannot_be_evaluated_goes_nowhere)
{
    static const char *const rows[][2] = {
        {"resourceClaims", "resourceClaims: [{name: gpu}]"},
        {"topologySpreadConstraints",
         "topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule}]"},
        {"schedulingGroup", "schedulingGroup: {podGroupName: g}"},
        {"unbound, which is not bound", CLAIM(unbound)},
        {"missing, which is not bound", CLAIM(missing)},
        {"ReadWriteOncePod", CLAIM(single)},
        {"ephemeral volume", "volumes: [{ephemeral: {volumeClaimTemplate: {}}}]"},
        {"rbd volume", "volumes: [{rbd: {image: i}}]"},
        {"x.io/other, which is not among",
         "containers: [{" ASKS("x.io/fpga: 1, x.io/other: 1") "}]"},
        {"amd.com/gpu", "containers: [{" ASKS("nvidia.com/gpu: 1, amd.com/gpu: 1") "}]"},
    };
    struct rig rig;
    build_cluster(&rig);
    ITEM_EACH (row, rows) {
        struct error error;
        const struct kube_pod *pod = rig_pod(&rig, "a/p", "", (*row)[1], "");
        KUBE_EACH (node, &rig.world, KUBE_NODE) {
            assert_false(kube_may_bind(&rig.world, pod, kube_node_of(node), &error));
            assert_contains(error.message, (*row)[0]);
        }
    }
    rig_close(&rig);
}

UNIT_TEST(a_fence_follows_the_world)
{
    struct rig rig;
    build_cluster(&rig);
    struct fence *fence =
        kube_fence_of(&rig.world, rig_pod(&rig, "a/p", "",
                                          "nodeSelector: {host: '1'}, " PORT("hostPort: 80"), ""));
    struct cluster_node host = {.subject = map_get(&rig.world.objects[KUBE_NODE], SLICE("1"))};
    for (int i = 0; i < 10000; i++) /* until it remembers its verdicts */
        assert_int_equal(fence->bars(fence, &host, false), BAR_PORT);
    assert_int_equal(fence->bars(fence, &host, true), BAR_NONE);
    rig_pod(&rig, "a/db", "", "nodeName: '1', " PORT("hostPort: 80"), "phase: Failed");
    assert_int_equal(fence->bars(fence, &host, false), BAR_NONE);
    rig_put(&rig, KUBE_NODE, "1", "labels: {host: other}", "");
    assert_int_equal(fence->bars(fence, &host, false), BAR_SELECTOR);
    fence_drop(fence);
    rig_close(&rig);
}

UNIT_TEST(memory_counts_as_a_fraction_of_its_gpu)
{
    static const struct {
        const char *annotations, *node;
        int64_t milli;
    } rows[] = {
        {"annotations: {gpu-memory: '10000'}", "spec: {nodeName: large}", 130},
        {"annotations: {gpu-memory: '10000'}", "spec: {}", 630},
        {"annotations: {gpu-memory: '20000'}", "spec: {}", 250},
        {"annotations: {gpu-memory: '50000', gpu-fraction-num-devices: '2'}", "spec: {}", 1240},
        {"annotations: {gpu-memory: '90000'}", "spec: {}", 0},
        {"annotations: {gpu-memory: '10000'}", "spec: {nodeName: unknown}", 0},
    };
    struct rig rig;
    rig_open(&rig, "");
    rig_put(&rig, KUBE_NODE, "large", "labels: {nvidia.com/gpu.memory: '81559'}", "");
    rig_put(&rig, KUBE_NODE, "small", "labels: {nvidia.com/gpu.memory: '16099'}", "");
    rig_put(&rig, KUBE_NODE, "unknown", "", "");
    ITEM_EACH (row, rows) {
        const struct kube_object *pod = rig_put(&rig, KUBE_POD, "a/p", row->annotations, row->node);
        assert_int_equal(kube_pod_gpu_milli(&rig.world, kube_pod_of(pod)), row->milli);
    }
    rig_close(&rig);
}

static bool is_limited(struct rig *rig)
{
    struct buffer disks = {0};
    kube_disks_write(&rig->world, rig_pod(rig, "a/p", "", CLAIM(c), ""), &disks);
    bool is = disks.size;
    buffer_free(&disks);
    return is;
}

UNIT_TEST(a_driver_is_limited_while_any_node_limits_it)
{
    static const char limits[] = "spec: {drivers: [{name: d, allocatable: {count: 1}}]}";
    struct rig rig;
    rig_open(&rig, "");
    rig_put(&rig, KUBE_CLAIM, "a/c", "", "spec: {volumeName: v}");
    rig_put(&rig, KUBE_VOLUME, "v", "", "spec: {csi: {driver: d}}");
    assert_false(is_limited(&rig));
    rig_put(&rig, KUBE_NODE_DRIVERS, "1", "", limits);
    rig_put(&rig, KUBE_NODE_DRIVERS, "2", "", limits);
    rig_put(&rig, KUBE_NODE_DRIVERS, "1", "", "spec: {drivers: [{name: d}]}");
    assert_true(is_limited(&rig));
    kube_world_remove(&rig.world, KUBE_NODE_DRIVERS,
                      rig_json(&rig, "metadata: {name: '2', uid: u, resourceVersion: '99'}"));
    assert_false(is_limited(&rig));
    rig_put(&rig, KUBE_NODE_DRIVERS, "1", "", limits);
    assert_true(is_limited(&rig));
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantities),
        cmocka_unit_test(effective_requests),
        cmocka_unit_test(shares_of_gpus),
        cmocka_unit_test(memory_counts_as_a_fraction_of_its_gpu),
        cmocka_unit_test(where_a_pod_may_go),
        cmocka_unit_test(what_cannot_be_evaluated_goes_nowhere),
        cmocka_unit_test(a_fence_follows_the_world),
        cmocka_unit_test(a_driver_is_limited_while_any_node_limits_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

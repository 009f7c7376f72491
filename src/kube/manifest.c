#include "kube/manifest.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "base/units.h"
#include "request/environment.h"
#include "wire/json_text.h"

char *kube_member_name(const char *site, struct member_id id)
{
    return text_format("tutti-%s-%" PRId64 "-%" PRId64 "-%" PRId64, site, id.job, id.attempt,
                       id.rank);
}

bool kube_member_of(const struct kube_pod *pod, const char *site, struct member_id *id)
{
    if (!slice_starts_with(pod->object.name, "tutti-") ||
        !slice_is(kube_label(pod->object.labels, KUBE_SITE_LABEL), site))
        return false;
    struct slice rest = kube_label(pod->object.labels, KUBE_MEMBER_LABEL);
    *id = (struct member_id){0};
    id->job = json_peek_count(slice_cut(&rest, '.'), "", -1);
    id->attempt = json_peek_count(slice_cut(&rest, '.'), "", -1);
    id->rank = json_peek_count(rest, "", -1);
    char *name = kube_member_name(site, *id);
    bool is = slice_is(pod->object.name, name);
    free(name);
    return is;
}

/* The kubelet expands $(NAME) in commands and variables, and takes $$ for $. */
static void put_word(struct buffer *out, struct slice word)
{
    struct buffer text = {0};
    for (size_t i = 0; i < word.size; i++) {
        if (word.data[i] == KUBE_OWN_ADDRESS[0])
            buffer_append_text(&text, "$(TUTTI_POD_IP)");
        else
            buffer_append(&text, word.data[i] == '$' ? "$$" : word.data + i,
                          1 + (word.data[i] == '$'));
    }
    json_text_append(out, buffer_slice(&text));
    buffer_free(&text);
}

static void put_metadata(const struct kube_launch *launch, struct buffer *out)
{
    struct member_id id = member_id_decode(launch->order);
    buffer_printf(out,
                  "\"metadata\":{\"name\":\"%s\",\"labels\":{\"app.kubernetes.io/managed-by\":"
                  "\"tutti\",\"" KUBE_SITE_LABEL "\":\"%s\",\"" KUBE_GROUP "/job\":\"%" PRId64
                  "\",\"" KUBE_MEMBER_LABEL "\":\"%" PRId64 ".%" PRId64 ".%" PRId64 "\"}",
                  launch->name, launch->site, id.job, id.job, id.attempt, id.rank);
}

/* Many images ask NVIDIA's runtime for every GPU, unless they are told otherwise. */
static void put_variables(const struct kube_launch *launch, struct buffer *out)
{
    buffer_append_text(out, "\"env\":[{\"name\":\"TUTTI_POD_IP\",\"valueFrom\":{\"fieldRef\":{"
                            "\"fieldPath\":\"status.podIP\"}}}");
    if (!msgpack_count(msgpack_get(launch->order, "gpus")))
        buffer_append_text(out, ",{\"name\":\"NVIDIA_VISIBLE_DEVICES\",\"value\":\"void\"}");
    struct slice rest = msgpack_items(msgpack_get(launch->order, "variables"));
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        if (!launch->volume && slice_is(msgpack_bytes(key), "TUTTI_VOLUME"))
            continue;
        buffer_append_text(out, ",{\"name\":");
        json_text_append(out, msgpack_bytes(key));
        buffer_append_text(out, ",\"value\":");
        put_word(out, msgpack_bytes(value));
        buffer_append_text(out, "}");
    }
    buffer_printf(out, "],\"envFrom\":[{\"secretRef\":{\"name\":\"%s\"}}]", launch->name);
}

static void put_resources(const struct kube_launch *launch, struct buffer *out)
{
    size_t gpus = msgpack_count(msgpack_get(launch->order, "gpus"));
    int64_t limit_bytes = msgpack_get_int(launch->order, "mem_limit_bytes", 0);
    buffer_printf(out,
                  "\"resources\":{\"requests\":{\"cpu\":\"%" PRId64 "m\",\"memory\":\"%" PRId64
                  "\"},\"limits\":{",
                  msgpack_get_int(launch->order, "cpu_milli", 0),
                  msgpack_get_int(launch->order, "mem_bytes", 0));
    size_t start = out->size;
    if (limit_bytes)
        buffer_printf(out, "\"memory\":\"%" PRId64 "\",",
                      msgpack_get_int(launch->order, "mem_bytes", 0));
    if (gpus && launch->node->make)
        buffer_printf(out, "\"%s\":\"%zu\",", launch->node->make->resource, gpus);
    ARRAY_EACH (alias, &launch->cluster->resources) {
        struct slice amount = msgpack_get(launch->extras, alias->name);
        if (amount.size)
            buffer_printf(out, "\"%s\":\"%.0f\",", alias->name, ceil(msgpack_number(amount, 0)));
    }
    out->size -= out->size > start;
    buffer_append_text(out, "}}");
}

static bool lies_in(struct slice path, const char *folder)
{
    return folder && slice_starts_with(path, folder) &&
           (path.size == strlen(folder) || path.data[strlen(folder)] == '/');
}

static void put_container(const struct kube_launch *launch, struct buffer *out)
{
    struct slice workdir = msgpack_get_bytes(launch->order, "workdir");
    struct slice image = msgpack_get_bytes(launch->order, "image");
    buffer_append_text(out, "{\"name\":\"member\",\"image\":");
    json_text_append(out, slice_skip(image, slice_starts_with(image, "docker://") ? 9 : 0));
    const char *before = ",\"command\":[";
    for (struct slice rest = msgpack_items(msgpack_get(launch->order, "command")), word;
         msgpack_take(&rest, &word); before = ",") {
        buffer_append_text(out, before);
        put_word(out, msgpack_bytes(word));
    }
    buffer_append_text(out, "],");
    if (launch->keeps_workdir ? workdir.size > 0 : lies_in(workdir, launch->volume)) {
        buffer_append_text(out, "\"workingDir\":");
        json_text_append(out, workdir);
        buffer_append_text(out, ",");
    }
    put_variables(launch, out);
    buffer_append_text(out, ",");
    put_resources(launch, out);
    buffer_append_text(out, ",\"securityContext\":{\"allowPrivilegeEscalation\":false");
    if (launch->user >= 0)
        buffer_printf(out, ",\"runAsUser\":%" PRId64 ",\"runAsGroup\":%" PRId64, launch->user,
                      launch->group);
    if (launch->user > 0)
        buffer_append_text(out, ",\"runAsNonRoot\":true,\"capabilities\":{\"drop\":[\"ALL\"]}");
    buffer_append_text(out, ",\"seccompProfile\":{\"type\":\"RuntimeDefault\"}},"
                            "\"volumeMounts\":[{\"name\":\"shm\",\"mountPath\":\"/dev/shm\"}");
    if (launch->volume) {
        buffer_append_text(out, ",{\"name\":\"volume\",\"mountPath\":");
        json_text_append(out, slice_of(launch->volume));
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]}");
}

/* The cluster's own, with the user's groups added to any that it names. */
static void put_security(const struct kube_launch *launch, struct buffer *out)
{
    struct slice stated = json_peek(slice_of(launch->cluster->run.spec), "securityContext");
    buffer_append_text(out, "\"securityContext\":{");
    JSON_EACH (field, stated) {
        if (field.value.size && !slice_is(field.key, "supplementalGroups"))
            buffer_printf(out, "\"%.*s\":%.*s,", SLICE_ARGS(field.key), SLICE_ARGS(field.value));
    }
    buffer_append_text(out, "\"supplementalGroups\":[");
    size_t start = out->size;
    JSON_EACH (group, json_peek(stated, "supplementalGroups"))
        buffer_printf(out, "%.*s,", SLICE_ARGS(group.value));
    for (size_t i = 0; i < launch->group_count; i++) {
        if (launch->groups[i] != launch->group && launch->groups[i] <= INT32_MAX) /* a pod's most */
            buffer_printf(out, "%u,", launch->groups[i]);
    }
    out->size -= out->size > start;
    buffer_append_text(out, "]},");
}

void kube_write_pod(const struct kube_launch *launch, struct buffer *out)
{
    const struct pod_settings *settings = &launch->cluster->run;
    int64_t limit_ms = msgpack_get_int(launch->order, "time_limit_ms", -1);
    buffer_append_text(out, "{\"apiVersion\":\"v1\",\"kind\":\"Pod\",");
    put_metadata(launch, out);
    buffer_printf(out,
                  "},\"spec\":{\"nodeName\":\"%s\",\"restartPolicy\":\"Never\","
                  "\"enableServiceLinks\":false,\"terminationGracePeriodSeconds\":%" PRId64 ",",
                  launch->node->object.key,
                  (msgpack_get_int(launch->order, "grace_ms", 0) + 999) / 1000);
    if (limit_ms >= 0)
        buffer_printf(out, "\"activeDeadlineSeconds\":%" PRId64 ",",
                      limit_ms / 1000 + (limit_ms % 1000 || !limit_ms));
    if (!json_peek(slice_of(settings->spec), "serviceAccountName").size)
        buffer_append_text(out, "\"automountServiceAccountToken\":false,");
    JSON_EACH (field, slice_of(settings->spec)) {
        if (field.value.size && !slice_is(field.key, "securityContext"))
            buffer_printf(out, "\"%.*s\":%.*s,", SLICE_ARGS(field.key), SLICE_ARGS(field.value));
    }
    put_security(launch, out);
    buffer_append_text(out, "\"volumes\":[{\"name\":\"shm\",\"emptyDir\":{\"medium\":\"Memory\"}}");
    if (launch->volume)
        buffer_printf(out,
                      ",{\"name\":\"volume\",\"persistentVolumeClaim\":{\"claimName\":\"%s\"}}",
                      settings->volume_claim);
    buffer_append_text(out, "],\"containers\":[");
    put_container(launch, out);
    buffer_append_text(out, "]}}");
}

static bool suits_a_pod(struct slice name, struct slice value)
{
    bool suits = !environment_names_host_files(name) && !slice_is(name, "HOME") &&
                 !slice_is(name, "HOSTNAME") && !slice_is(name, "PWD") &&
                 !slice_ends_with(name, "_VISIBLE_DEVICES") && text_is_utf8(value) &&
                 !isdigit((unsigned char)name.data[0]);
    for (size_t i = 0; i < name.size; i++)
        suits &= isalnum((unsigned char)name.data[i]) || name.data[i] == '_';
    return suits;
}

void kube_write_secret(const struct kube_launch *launch, struct slice pod_uid, struct buffer *out)
{
    buffer_append_text(out, "{\"apiVersion\":\"v1\",\"kind\":\"Secret\",\"immutable\":true,");
    put_metadata(launch, out);
    buffer_printf(out,
                  ",\"ownerReferences\":[{\"apiVersion\":\"v1\",\"kind\":\"Pod\",\"name\":\"%s\","
                  "\"uid\":\"%.*s\"}]},\"stringData\":{",
                  launch->name, SLICE_ARGS(pod_uid));
    const char *before = "";
    struct slice rest = msgpack_items(msgpack_get(launch->order, "env"));
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        if (!suits_a_pod(msgpack_bytes(key), msgpack_bytes(value)))
            continue;
        buffer_printf(out, "%s\"%.*s\":", before, SLICE_ARGS(msgpack_bytes(key)));
        json_text_append(out, msgpack_bytes(value));
        before = ",";
    }
    buffer_append_text(out, "}}");
}

/* The kubelet would try these again for ever, and hold the room meanwhile. */
static bool is_hopeless(struct slice waiting)
{
    static const char *const reasons[] = {"ImagePullBackOff", "InvalidImageName",
                                          "ErrImageNeverPull", "CreateContainerError"};
    struct slice reason = json_peek_word(waiting, "reason");
    struct slice message = json_peek_word(waiting, "message");
    bool is = slice_is(reason, "CreateContainerConfigError") &&
              !slice_starts_with(message, "secret ") &&
              !slice_starts_with(message, "failed to sync");
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        is |= slice_is(reason, reasons[i]);
    return is;
}

static bool was_disrupted(const struct kube_pod *pod)
{
    bool was = false;
    JSON_EACH (condition, json_peek(pod->object.status, "conditions")) {
        was |= slice_is(json_peek_word(condition.value, "type"), "DisruptionTarget") &&
               slice_is(json_peek_word(condition.value, "status"), "True");
    }
    return was || pod->object.is_deleting;
}

/* `where` has a reason and a message. */
static struct member_report end_with(struct member_id id, enum member_fate fate, int64_t exit_code,
                                     const char *phrase, struct slice where)
{
    char *message = json_peek_text(where, "message");
    struct slice reason = json_peek_word(where, "reason");
    struct member_report report =
        member_report_end(id, fate, exit_code, "%s%s%.*s%s%s", phrase, reason.size ? ": " : "",
                          SLICE_ARGS(reason), message ? ": " : "", message ? message : "");
    free(message);
    return report;
}

struct member_report kube_member_report(const struct kube_pod *pod, struct member_id id,
                                        bool is_gone)
{
    struct slice status = pod->object.status;
    struct slice state =
        json_peek(json_peek_first(json_peek(status, "containerStatuses")), "state");
    struct slice end = json_peek(state, "terminated");
    struct slice reason = json_peek_word(end, "reason");
    if (is_hopeless(json_peek(state, "waiting")))
        return end_with(id, MEMBER_EXITED, MEMBER_EXIT_OURS, "could not be started",
                        json_peek(state, "waiting"));
    if (!kube_pod_has_ended(pod) && !is_gone)
        return (struct member_report){id, MEMBER_RUNNING};
    if (slice_is(json_peek_word(status, "reason"), "DeadlineExceeded"))
        return member_report_end(id, MEMBER_TIMED_OUT,
                                 pod->exit_code ? pod->exit_code : MEMBER_EXIT_SIGNAL + SIGTERM,
                                 "reached its time limit");
    if (was_disrupted(pod) || !kube_pod_has_ended(pod) || json_peek(status, "reason").size)
        return end_with(id, MEMBER_LOST, pod->exit_code, "lost its pod", status);
    if (slice_is(reason, "StartError") || slice_is(reason, "ContainerCannotRun"))
        return end_with(id, MEMBER_EXITED, MEMBER_EXIT_NOT_FOUND, "could not be started", end);
    if (slice_is(reason, "OOMKilled"))
        return member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + SIGKILL,
                                 "ran out of memory; raise --mem");
    int64_t exit_code = pod->phase == PHASE_FAILED && !pod->exit_code ? 1 : pod->exit_code;
    return member_report_end(id, MEMBER_EXITED, exit_code, "exited with status %" PRId64,
                             exit_code);
}

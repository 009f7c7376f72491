/* Checks of a whole request, with each fault traced back to its line. */
#include "config/reader.h"
#include "config/request_file.h"
#include "config/service_section.h"
#include "place/demand.h"
#include "request/sequence.h"
#include "request/spec_field.h"
#include "request/spec_names.h"

struct checker {
    const struct request_file *file;
    struct request_document *document;
    struct config *site;
};

static const struct yaml_node *node_of(const struct request_document *document, const char *what)
{
    const struct yaml_pair *metadata = yaml_find(document->node, "metadata");
    const struct yaml_pair *pair = what && document->spec ? yaml_find(document->spec, what) : NULL;
    if (!pair && what && metadata)
        pair = yaml_find(metadata->value, what);
    return pair ? pair->value : spec_reading_find(&document->reading, what, document->node);
}

bool request_file_blame(const struct request_file *file, const struct request_document *document,
                        const char *what, struct error *error)
{
    struct reader reader = {.path = file->path, .error = error};
    return document->node && reader_blame(&reader, node_of(document, what));
}

bool request_file_place(const struct request_file *file, struct slice key, struct error *error)
{
    const struct request_document *document = file->documents.items;
    if (error->code != ERROR_INVALID || file->documents.count != 1 || !document->node)
        return false;
    char *what = slice_copy(key);
    if (node_of(document, what) != document->node)
        request_file_blame(file, document, what, error);
    free(what);
    return false;
}

bool request_file_check(const struct request_file *file, struct request_document *document,
                        struct error *error)
{
    const char *culprit;
    return request_check(&document->request, &culprit, error) ||
           request_file_blame(file, document, culprit, error);
}

bool request_file_check_order(const struct request_file *file, struct error *error)
{
    struct sequence sequence = {0};
    ARRAY_EACH (document, &file->documents)
        sequence_add(&sequence, &document->request);
    bool ok = sequence_settle(&sequence, true, error) ||
              request_file_blame(file, &file->documents.items[sequence.culprit], "after", error);
    sequence_free(&sequence);
    return ok;
}

static void warn(const char *what, const struct error *doubt, void *context)
{
    const struct checker *checker = context;
    struct error placed = *doubt;
    request_file_blame(checker->file, checker->document, what, &placed);
    error_append(&placed, " (only built-in names are known here; --cluster FILE adds a site's)");
    struct config *site = checker->site;
    ARRAY_PUSH(&site->warnings, arena_copy(&site->arena, slice_of(placed.message)));
}

static const char *blame_of(const struct request *request, const struct resreq *resreq)
{
    const struct spec_hardware *hardware = &request_spec(request)->hardware;
    return hardware->may_swap ? "swap" : hardware->mig ? "mig" : resreq ? "resreq" : "min_size";
}

/* What placement would refuse of the request's form. The fields that it is tried without are those
 * that depend on the site. The resReq may be NULL. */
static bool check_demand(const struct checker *checker, const struct resreq *resreq,
                         struct error *error)
{
    static const char *const left_out[] = {"isa", "certification", "constraint"};
    struct request terms;
    struct demand demand = {0};
    request_copy_terms(&terms, &checker->document->request);
    for (size_t i = 0; i < COUNT_OF(left_out); i++)
        spec_clear(&terms, spec_field_find(slice_of(left_out[i]), error));
    bool ok = demand_compile(&demand, &terms, resreq, false, checker->site->schema, error) ||
              request_file_blame(checker->file, checker->document, blame_of(&terms, resreq), error);
    demand_free(&demand);
    request_free(&terms);
    return ok;
}

static bool check_resreq(struct checker *checker, bool is_known, struct error *error)
{
    struct slice text = slice_of(checker->document->request.resreq);
    size_t offset;
    struct resreq *resreq = resreq_compile(text, checker->site->ontology, &offset, error);
    if (resreq) {
        bool ok = check_demand(checker, resreq, error);
        resreq_destroy(resreq);
        return ok;
    }
    error_fill_prefix(error, "resreq");
    if (!is_known && strstr(error->message, "is not a declared resource")) {
        error_append(error, "; what follows it is not checked");
        warn("resreq", error, checker);
        return true;
    }
    request_file_blame(checker->file, checker->document, "resreq", error);
    resreq_show_fault(text, offset, error);
    return false;
}

/* Returns the key at fault, or NULL. */
static const char *check_governance(struct request *request, const struct governance *governance,
                                    struct error *error)
{
    if (!consumer_tree_resolve(governance->consumers, request, error))
        return "namespace";
    if (request->consumer &&
        !consumer_tree_leaf(governance->consumers, slice_of(request->consumer), error))
        return "consumer";
    for (struct slice rest = slice_of(request->groups); rest.size;) {
        if (!governance_find_group(governance, slice_cut(&rest, ','), &(uint32_t){0}, error))
            return "group";
    }
    return NULL;
}

/* Its form has been checked, but not the names of its values. */
static bool check_service(struct checker *checker, bool is_known, struct error *error)
{
    struct buffer section = {0};
    struct service_terms terms;
    service_section_encode(checker->document->service, &section);
    bool ok = service_section_decode(buffer_slice(&section), checker->site->schema, &terms, error);
    terms_free(&terms);
    buffer_free(&section);
    if (!ok && !is_known)
        warn("service", error, checker);
    return ok || !is_known ||
           request_file_blame(checker->file, checker->document, "service", error);
}

bool request_file_resolve(const struct request_file *file, struct request_document *document,
                          struct config *site, bool is_known, struct error *error)
{
    struct checker checker = {file, document, site};
    struct request *request = &document->request;
    struct spec_doubts doubts = {warn, &checker};
    const char *culprit = is_known ? check_governance(request, &site->governance, error) : NULL;
    if (culprit ||
        !spec_resolve_names(request, site->schema, is_known ? NULL : &doubts, &culprit, error))
        return request_file_blame(file, document, culprit, error);
    if (document->service && !check_service(&checker, is_known, error))
        return false;
    return request->resreq ? check_resreq(&checker, is_known, error)
                           : check_demand(&checker, NULL, error);
}

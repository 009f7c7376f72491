#include "place/company.h"

#include "base/units.h"
#include "place/grant.h"

/* In the units of a score; see place/score.h. */
static const float friction_by_degree[] = {0, 0.25F, 2, 8, 8};

/* So that an idle thread is taken before one whose work is still stopping. */
#define LEAVING_FRICTION 0.01F

static bool is_exact(const struct company *company)
{
    const struct needs *needs = company->search->demand->needs;
    return needs && needs->seating.is_exact && company->machine->plan &&
           company->machine->plan->is_detailed;
}

static bool counts(const struct grant *grant, enum horizon horizon)
{
    return horizon != HORIZON_EVER &&
           (grant->is_in[TENSE_PLANNED] || (horizon == HORIZON_NOW && grant->is_in[TENSE_PRESENT]));
}

/* Marks the units that a grant runs in; with `with_nodes`, all that its NUMA nodes touch too. */
static void mark_units(bool *touched, const struct floorplan *plan, enum level level,
                       const struct grant *grant, bool with_nodes)
{
    bool nodes[FLOORPLAN_MOST_NODES] = {0};
    memset(touched, !grant->cpus.count, plan->unit_count[level]);
    ARRAY_EACH (cpu, &grant->cpus) {
        int place = floorplan_place(plan, cpu->index);
        if (place >= 0)
            touched[plan->unit_of[level][place]] = true;
    }
    for (size_t i = 0; with_nodes && grant->extras && i < grant->extras->nodes.count; i++) {
        int node = floorplan_node(plan, grant->extras->nodes.items[i].number);
        if (node >= 0)
            nodes[node] = true;
    }
    for (uint32_t place = 0; with_nodes && place < plan->count; place++)
        touched[plan->unit_of[level][place]] |= nodes[plan->unit_of[LEVEL_NODE][place]];
}

static void enter_friction(struct company *company, const struct grant *grant, enum strain strain,
                           enum degree degree, int sign)
{
    const struct floorplan *plan = company->machine->plan;
    bool is_memory = strain == STRAIN_MEMORY_BANDWIDTH;
    bool we_roam = company->search->demand->needs->seating.roams;
    enum level level = strain == STRAIN_CPU_FREQUENCY ? LEVEL_PACKAGE
                       : is_memory                    ? LEVEL_NODE
                                                      : LEVEL_L3;
    bool touched[FLOORPLAN_MOST_CPUS];
    mark_units(touched, plan, level, grant, is_memory || (grant->extras && grant->extras->roams));
    for (uint32_t place = 0; place < plan->count; place++) {
        struct company_cpu *cpu = &company->cpus[place];
        if (!touched[plan->unit_of[level][place]])
            continue;
        cpu->friction += (float)sign * friction_by_degree[degree];
        if (degree < DEGREE_CRITICAL)
            continue;
        cpu->bars = (int16_t)(cpu->bars + sign);
        if (is_memory || we_roam)
            company->node_bars[plan->unit_of[LEVEL_NODE][place]] += sign;
    }
}

static void enter_strains(struct company *company, const struct grant *grant, int sign)
{
    const struct traits *ours = search_traits(company->search);
    bool is_sensitive = false, rubs = false;
    for (enum strain strain = 0; strain < STRAIN_NETWORK_LATENCY; strain++) {
        enum degree degree = traits_friction(ours, grant->traits, strain);
        is_sensitive |= grant->traits->sensitivity[strain] > DEGREE_LOW;
        rubs |= degree > DEGREE_LOW;
        *(strain == STRAIN_DISK_IOPS ? &company->disk_friction : &company->friction) +=
            sign * (double)friction_by_degree[degree];
        if (degree && strain != STRAIN_DISK_IOPS && is_exact(company))
            enter_friction(company, grant, strain, degree, sign);
    }
    company->strangers += is_sensitive && !rubs ? sign : 0;
}

static void enter_seats(struct company *company, const struct grant *grant, int sign)
{
    const struct floorplan *plan = company->machine->plan;
    ARRAY_EACH (cpu, &grant->cpus) {
        int place = floorplan_place(plan, cpu->index);
        if (place >= 0)
            company->cpus[place].holders = (int16_t)(company->cpus[place].holders + sign);
    }
    for (size_t i = 0; grant->extras && i < grant->extras->nodes.count; i++) {
        const struct node_share *share = &grant->extras->nodes.items[i];
        int node = floorplan_node(plan, share->number);
        if (node >= 0)
            company->node_mem_bytes[node] -= sign * share->mem_bytes;
    }
}

static void enter_reserves(struct company *company, const struct grant *grant, int sign)
{
    const struct search *search = company->search;
    const struct needs *needs = search->demand->needs;
    /* Room that the job already holds is given up for this choice, and its reserves with it. */
    bool is_fellow = grant->traits == search_traits(search) && !grant->is_in[TENSE_PLANNED];
    ARRAY_EACH (reserve, &grant->extras->reserves) {
        for (size_t i = 0; i < needs->reserves.count; i++) {
            if (needs->reserves.items[i].resource != reserve->resource)
                continue;
            company->stock[i] -= sign * grant_reserved(grant, reserve, search->fleet);
            company->holders[i] += is_fellow ? sign : 0;
        }
    }
}

static void enter_memory(struct company *company, const struct grant *grant, int sign)
{
    struct fleet *fleet = company->search->fleet;
    company->mem_left -= sign * (double)grant->amount.of[ASSET_MEM] / (double)UNITS_MIB;
    for (size_t i = 0; grant->extras && i < grant->extras->reserves.count; i++) {
        const struct reserve *reserve = &grant->extras->reserves.items[i];
        if (reserve->resource != fleet->ids.mem)
            continue;
        company->mem_left -= sign * grant_reserved(grant, reserve, fleet);
        company->mem_reserves += sign;
    }
}

bool company_is_partner(const struct search *search, const struct grant *grant)
{
    const struct needs *needs = search->demand->needs;
    const char *partner = needs ? needs->spec->policy.colocate_with : NULL;
    return partner && grant->traits->name && grant->traits != search_traits(search) &&
           grant->started_at_ms && !grant->is_dormant && !strcmp(grant->traits->name, partner);
}

bool company_lacks_partner(const struct search *search, const struct machine *machine)
{
    const struct needs *needs = search->demand->needs;
    if (!needs || !needs->spec->policy.colocate_with)
        return false;
    GRANT_EACH (grant, machine) {
        if (grant->is_in[TENSE_PLANNED] && company_is_partner(search, grant))
            return false;
    }
    return true;
}

void company_enter(struct company *company, const struct grant *grant, int sign)
{
    const struct traits *ours = search_traits(company->search);
    const struct needs *needs = company->search->demand->needs;
    company->clashes += traits_clash(ours, grant->traits, grant->is_dormant) ? sign : 0;
    enter_memory(company, grant, sign);
    if (!needs || grant->is_dormant)
        return;
    company->partners += company_is_partner(company->search, grant) ? sign : 0;
    if (needs->formation.island_milli && grant->traits == ours && grant->gpus.count &&
        grant->gpus.items->index < company->machine->gpus.count) {
        company->islanders += sign;
        company->island_first = company->machine->gpus.items[grant->gpus.items->index].island_first;
    }
    enter_strains(company, grant, sign);
    if (grant->extras)
        enter_reserves(company, grant, sign);
    if (is_exact(company))
        enter_seats(company, grant, sign);
}

static int clashes_on(const struct search *search, const struct machine *machine,
                      resource_id domain)
{
    const struct traits *ours = search_traits(search);
    int clashes = 0;
    if (!ours->keeps_domain && !machine->domain_keepers)
        return 0;
    GRANT_EACH (grant, machine)
        clashes +=
            counts(grant, search->horizon) && traits_clash_across(ours, grant->traits, domain);
    return clashes;
}

/* A domain is counted once for all its hosts, until any work comes or goes. */
static void count_keepers(struct company *company, resource_id domain)
{
    const struct search *search = company->search;
    const struct traits *ours = search_traits(search);
    const struct domains *domains = fleet_domains(search->fleet, domain);
    uint64_t entries = 1;
    size_t count;
    struct machine *const *hosts = domains_around(domains, company->machine, &count);
    if (count < 2)
        return;
    for (size_t group = 0; group < search->fleet->governance->groups.count; group++)
        entries += search->fleet->pools[group].entries;
    struct domain_clashes *known = &domains->clashes[domains_of(domains, company->machine)];
    struct domain_clashes now = {
        {entries, search->horizon, (uint64_t)ours->owner,
         ours->keeps_domain ? 2 + (uint64_t)ours->domain : ours->keeps_host}};
    if (memcmp(known->asked, now.asked, sizeof(now.asked)) != 0) {
        for (size_t i = 0; i < count; i++)
            now.count += clashes_on(search, hosts[i], domain);
        *known = now;
    }
    company->clashes += known->count - clashes_on(search, company->machine, domain);
}

static bool is_drafted(const struct machine *machine, uint32_t index)
{
    ARRAY_EACH (lot, &machine->lots) {
        ARRAY_EACH (draft, &(*lot)->drafts) {
            ARRAY_EACH (share, &(*draft)->gpus) {
                if (share->index == index)
                    return true;
            }
        }
    }
    return false;
}

/* The power limits of the host's busy GPUs, but for those of `lot`. */
static double watts_of(const struct machine *machine, const struct lot *lot, enum horizon horizon)
{
    double watts = 0;
    for (uint32_t index = 0; index < machine->gpus.count; index++) {
        const struct machine_gpu *gpu = &machine->gpus.items[index];
        bool is_ours = lot->machine == machine && index >= lot->first_gpu && index < lot->end_gpu &&
                       (horizon == HORIZON_EVER || machine_gpu_is_usable(gpu));
        bool is_used = gpu->used[TENSE_PLANNED].milli ||
                       (horizon == HORIZON_NOW && gpu->used[TENSE_PRESENT].milli);
        if (is_used && horizon != HORIZON_EVER && !machine->plan)
            return INFINITY; /* its work was restored, but it has yet to say what that draws */
        if (!is_ours && gpu->power_limit_w > 0 &&
            ((is_used && horizon != HORIZON_EVER) || is_drafted(machine, index)))
            watts += gpu->power_limit_w;
    }
    return watts;
}

static double watts_left(const struct search *search, const struct lot *lot)
{
    const struct machine *machine = lot->machine;
    if (!demand_has_gpus(search->demand) || !(machine->power_cap_w + machine->rack_power_cap_w > 0))
        return INFINITY;
    double own = watts_of(machine, lot, search->horizon);
    double left = machine->power_cap_w > 0 ? machine->power_cap_w - own : INFINITY;
    if (!(machine->rack_power_cap_w > 0))
        return left;
    size_t count;
    struct machine *const *others =
        domains_around(fleet_domains_at(search->fleet, REACH_RACK), machine, &count);
    double in_rack = machine->rack_power_cap_w - own;
    for (size_t i = 0; i < count; i++)
        in_rack -= others[i] == machine ? 0 : watts_of(others[i], lot, search->horizon);
    return fmin(left, in_rack);
}

/* A load has no end: what is reserved of it only shows in `select` and `order`. */
static double stock_of(const struct search *search, const struct machine *machine, resource_id id)
{
    const struct ontology *ontology = search->fleet->ontology;
    const struct resource *resource = schema_resource(ontology_schema(ontology), id);
    struct value value = ontology_get(ontology, machine->entity, id);
    if (resource->direction == DIRECTION_LOAD ||
        (resource->interval_ms && search->horizon == HORIZON_EVER))
        return INFINITY;
    return value.type == VALUE_NUMERIC ? value.number : 0;
}

static void begin(struct company *company, const struct search *search, const struct lot *lot)
{
    const struct needs *needs = search->demand->needs;
    const struct machine *machine = lot->machine;
    memset(company, 0, offsetof(struct company, node_mem_bytes));
    company->search = search;
    company->machine = machine;
    company->watts_left = watts_left(search, lot);
    company->mem_left = (double)machine->capacity.of[ASSET_MEM] / (double)UNITS_MIB;
    for (size_t i = 0; needs && i < needs->reserves.count; i++)
        company->stock[i] = stock_of(search, machine, needs->reserves.items[i].resource);
    if (!is_exact(company))
        return;
    uint32_t nodes = machine->plan->unit_count[LEVEL_NODE];
    for (uint32_t node = 0; node < nodes; node++) {
        company->node_mem_bytes[node] = (machine->capacity.of[ASSET_MEM] + nodes - 1) / nodes;
        company->node_bars[node] = 0;
    }
    memset(company->cpus, 0, machine->plan->count * sizeof(*company->cpus));
}

static void note_leaving(struct company *company, const struct grant *grant)
{
    ARRAY_EACH (cpu, &grant->cpus) {
        int place = floorplan_place(company->machine->plan, cpu->index);
        if (place >= 0)
            company->cpus[place].friction += LEAVING_FRICTION;
    }
}

void company_of(struct company *company, const struct search *search, const struct lot *lot,
                bool with_work)
{
    const struct machine *machine = lot->machine;
    const struct fleet *fleet = search->fleet;
    company->search = NULL;
    if (!search->demand->needs && !machine->marked && !fleet->kept_domains.count &&
        !(machine->power_cap_w + machine->rack_power_cap_w > 0))
        return;
    begin(company, search, lot);
    if (!with_work)
        return;
    ARRAY_EACH (draft, &lot->drafts)
        company_enter(company, *draft, 1);
    if (search->horizon == HORIZON_EVER)
        return;
    GRANT_EACH (grant, machine) {
        if (counts(grant, search->horizon))
            company_enter(company, grant, 1);
        else if (grant->is_in[TENSE_PRESENT] && is_exact(company))
            note_leaving(company, grant);
    }
    const struct traits *ours = search_traits(search);
    if (ours->keeps_domain)
        count_keepers(company, ours->domain);
    ARRAY_EACH (domain, &fleet->kept_domains) {
        if (!ours->keeps_domain || *domain != ours->domain)
            count_keepers(company, *domain);
    }
}

void company_copy(struct company *copy, const struct company *original)
{
    copy->search = NULL;
    if (!original->search)
        return;
    size_t places = is_exact(original) ? original->machine->plan->count : 0;
    memcpy(copy, original,
           places ? offsetof(struct company, cpus) + places * sizeof(*original->cpus)
                  : offsetof(struct company, node_mem_bytes));
}

/* A room counts the memory that is held for good. Reserves of `mem` come out of the same. */
static double members_by_memory(const struct company *company)
{
    const struct demand *demand = company->search->demand;
    double each = (double)demand->mem_bytes / (double)UNITS_MIB, left = company->mem_left;
    bool matters = company->mem_reserves && demand->mem_bytes;
    for (size_t i = 0; demand->needs && i < demand->needs->reserves.count; i++) {
        const struct resreq_usage *usage = &demand->needs->reserves.items[i];
        if (usage->resource != company->search->fleet->ids.mem)
            continue;
        matters = true;
        each += usage_is_shared(usage) ? 0 : usage->amount;
        left -= usage_is_shared(usage) && !company->holders[i] ? usage->amount : 0;
    }
    if (matters && each > 0)
        return fmax(floor(left / each + 1e-9), 0);
    return matters && left < -1e-6 ? 0 : INFINITY;
}

int64_t company_allows(const struct company *company, struct fault *fault)
{
    const struct search *search = company->search;
    const struct needs *needs = search->demand->needs;
    if (needs && needs->spec->policy.colocate_with && !company->partners &&
        search->horizon != HORIZON_EVER) {
        *fault = (struct fault){CAUSE_PARTNER};
        return 0;
    }
    if (company->clashes) {
        *fault = (struct fault){CAUSE_ISOLATION};
        return 0;
    }
    double most = INT32_MAX;
    for (uint32_t i = 0; needs && i < needs->reserves.count; i++) {
        const struct resreq_usage *usage = &needs->reserves.items[i];
        double count = floor(company->stock[i] / usage->amount + 1e-9);
        if (usage_is_shared(usage) && (count >= 1 || company->holders[i]))
            continue;
        if (count < most) {
            most = fmax(count, 0);
            *fault = (struct fault){CAUSE_RESERVE, i};
        }
    }
    double by_memory = members_by_memory(company);
    if (by_memory < most) {
        most = by_memory;
        *fault = (struct fault){CAUSE_MEM};
    }
    return (int64_t)most;
}

bool company_is_obstacle(const struct search *search, const struct grant *grant)
{
    const struct needs *needs = search->demand->needs;
    bool is = traits_contend(search_traits(search), grant->traits) ||
              (search->demand->mem_bytes && grant_reserves(grant, search->fleet->ids.mem));
    for (size_t i = 0; needs && i < needs->reserves.count; i++)
        is |= grant_reserves(grant, needs->reserves.items[i].resource);
    return is;
}

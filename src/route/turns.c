#include "route/turns.h"

#include <math.h>

struct turns_account {
    struct party *party;
    struct turns_account *parent;
    struct list children;
    struct list link;
    double lead;
    size_t open;     /* tickets, with those below it */
    int64_t seen_us; /* when it last waited or ran */
};

void contest_open(struct contest *contest)
{
    *contest = (struct contest){contest->number + 1};
}

static void enlist(struct contest *contest, struct party *party, uint64_t number)
{
    if (party->parent)
        enlist(contest, party->parent, number);
    else
        contest->root = party;
    if (party->contest == contest->number) {
        party->oldest = number < party->oldest ? number : party->oldest;
        return;
    }
    party->contest = contest->number;
    party->oldest = number;
    party->first_rival = NULL;
    party->entrant = NULL;
    if (party->parent) {
        party->next_rival = party->parent->first_rival;
        party->parent->first_rival = party;
    }
}

void contest_enter(struct contest *contest, struct party *party, void *entrant, uint64_t number)
{
    enlist(contest, party, number);
    if (!party->entrant || number < party->entrant_number) {
        party->entrant = entrant;
        party->entrant_number = number;
    }
}

static struct slice key_of(struct party *const *party)
{
    return (struct slice){(const char *)party, sizeof(struct party *)};
}

static struct turns_account *account_of(struct turns *turns, struct party *party)
{
    struct turns_account *account = map_get(&turns->accounts, key_of(&party));
    if (account)
        return account;
    account = MEMORY_NEW(struct turns_account);
    account->party = party;
    list_init(&account->children);
    list_init(&account->link);
    if (party->parent) {
        account->parent = account_of(turns, party->parent);
        list_append(&account->parent->children, &account->link);
    } else {
        turns->root = account;
    }
    map_put(&turns->accounts, key_of(&account->party), account);
    return account;
}

static void remove_account(struct turns *turns, struct turns_account *account)
{
    for (struct list *child; (child = list_pop(&account->children));)
        remove_account(turns, CONTAINER_OF(child, struct turns_account, link));
    list_remove(&account->link);
    map_remove(&turns->accounts, key_of(&account->party));
    free(account);
}

void turns_free(struct turns *turns)
{
    if (turns->root)
        remove_account(turns, turns->root);
    map_free(&turns->accounts);
}

static double weighted_lead(const struct turns *turns, struct party *party)
{
    const struct turns_account *account = map_get(&turns->accounts, key_of(&party));
    return account ? account->lead / party_weight(party) : 0;
}

static bool goes_before(const struct turns *turns, struct party *a, struct party *b)
{
    int rank = party_compare_rank(a, b);
    if (rank)
        return rank < 0;
    double first = weighted_lead(turns, a);
    double second = weighted_lead(turns, b);
    return first != second ? first < second : a->oldest < b->oldest;
}

/* A party has both requests and children only if they came before the tree gave it children. */
void *turns_pick(const struct turns *turns, const struct contest *contest)
{
    struct party *party = contest->root;
    while (party && !party->entrant) {
        party = party->first_rival;
        for (struct party *rival = party->next_rival; rival; rival = rival->next_rival) {
            if (goes_before(turns, rival, party))
                party = rival;
        }
    }
    return party ? party->entrant : NULL;
}

/* Moves back the siblings of the admitted party's rank, itself among them. */
static void level(struct turns *turns, const struct contest *contest,
                  const struct turns_account *admitted, double tokens, int64_t now_us)
{
    const struct party *party = admitted->party;
    double step = INFINITY;
    for (struct party *rival = party->parent->first_rival; rival; rival = rival->next_rival) {
        if (!party_compare_rank(rival, party))
            step = fmin(step, fmax(weighted_lead(turns, rival), 0));
    }
    double most_behind = TURNS_MOST_MISSED * tokens / party_weight(party);
    LIST_EACH (struct turns_account, account, &admitted->parent->children, link) {
        if (account->party->contest == contest->number)
            account->seen_us = now_us;
        if (party_compare_rank(account->party, party))
            continue;
        double weight = party_weight(account->party);
        double lead = (account->lead / weight - step) * weight;
        if (account->open || now_us - account->seen_us < TURNS_IDLE_AFTER_US)
            account->lead = fmax(lead, fmin(account->lead, -most_behind * weight));
        else if (lead > 0)
            account->lead = lead;
        else
            remove_account(turns, account);
    }
}

struct turns_ticket turns_admit(struct turns *turns, const struct contest *contest,
                                struct party *party, double tokens, int64_t now_us)
{
    struct turns_ticket ticket = {account_of(turns, party)};
    for (struct turns_account *account = ticket.account; account; account = account->parent) {
        account->open++;
        if (account->parent)
            level(turns, contest, account, tokens, now_us);
    }
    turns_correct(&ticket, tokens);
    return ticket;
}

void turns_correct(struct turns_ticket *ticket, double tokens)
{
    for (struct turns_account *account = ticket->account; account->parent;
         account = account->parent)
        account->lead += tokens - ticket->tokens;
    ticket->tokens = tokens;
}

void turns_close(struct turns_ticket *ticket, int64_t now_us)
{
    for (struct turns_account *account = ticket->account; account; account = account->parent) {
        account->open--;
        account->seen_us = now_us;
    }
    *ticket = (struct turns_ticket){0};
}

void turns_forgive(struct turns *turns)
{
    MAP_EACH (entry, &turns->accounts)
        ((struct turns_account *)entry->value)->lead = 0;
}

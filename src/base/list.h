/* An intrusive circular list. The head is a node too; a node in no list points at itself. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

struct list {
    struct list *previous;
    struct list *next;
};

/* Declares `item`, each `type` in turn. The body may remove and free that item, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators */
#define LIST_EACH(type, item, head, member)                                                        \
    for (type *item = CONTAINER_OF((head)->next, type, member), *item##_next;                      \
         (char *)item + offsetof(type, member) != (const char *)(head) &&                          \
         (item##_next = CONTAINER_OF(item->member.next, type, member), true);                      \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct list *node)
{
    node->previous = node->next = node;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

/* Puts `node` just before `position`, which for a head is at the end. */
static inline void list_append(struct list *position, struct list *node)
{
    *node = (struct list){position->previous, position};
    position->previous->next = node;
    position->previous = node;
}

/* Safe to repeat. */
static inline void list_remove(struct list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Removes and returns the first node, or NULL. */
static inline struct list *list_pop(struct list *head)
{
    struct list *node = head->next;
    if (node == head)
        return NULL;
    head->next = node->next;
    node->next->previous = head;
    list_init(node);
    return node;
}

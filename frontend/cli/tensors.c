/* Lists of tensors, and filling them with those that a model wants from the files that were given. */
#include "frontend/cli/cli.h"
#include <unistd.h>

/* Room for one more item, in an array whose capacity is the next power of two. */
static void *grown(void *items, int count, size_t size) {
    if (count & (count - 1)) return items;
    void *larger = allocate(2 * (size_t)count + 1, size);
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}

void add_string(strings *list, const char *string) {
    list->at = grown(list->at, list->count, sizeof *list->at);
    list->at[list->count++] = string;
}

void add_tensor(tensors *list, kn_tensor t) {
    list->at = grown(list->at, list->count, sizeof *list->at);
    list->at[list->count++] = t;
}

const kn_tensor *find_tensor(tensors list, const char *name) {
    for (int i = 0; name && i < list.count; i++)
        if (strcmp(list.at[i].name, name) == 0) return &list.at[i];
    return NULL;
}

static void add_once(tensors *found, const kn_tensor *t, const char *path) {
    if (find_tensor(*found, t->name)) fail("%s: \"%s\" was given already", path, t->name);
    add_tensor(found, *t);
}

/* A file whose tensors have none of the wanted names is only of use if there is no doubt about what it stands for. */
static void add_unnamed(tensors *found, strings wanted, const kn_weights *file, const char *path) {
    strings missing = {0}, held = {0};
    for (int i = 0; i < wanted.count; i++)
        if (!find_tensor(*found, wanted.at[i])) add_string(&missing, wanted.at[i]);
    for (int i = 0; i < kn_weights_count(file); i++) add_string(&held, kn_weights_at(file, i)->name);
    if (missing.count != 1 || held.count != 1)
        fail("%s holds %s, but the model needs %s%s", path, list_text(held), list_text(wanted),
             held.count == 1 ? "; say which it is with NAME=FILE" : "");
    kn_tensor t = *kn_weights_at(file, 0);
    t.name = missing.at[0];
    add_tensor(found, t);
}

tensors load_tensors(strings files, strings wanted) { return load_all_tensors(files, wanted, &(tensors){0}); }

tensors load_all_tensors(strings files, strings wanted, tensors *others) {
    tensors found = {0};
    kn_weights **unnamed = NEW(kn_weights *, files.count);
    for (int f = 0; f < files.count; f++) {
        const char *path = files.at[f], *equals = strchr(path, '=');
        kn_weights *file = new_weights(0);
        if (equals && access(path, F_OK) != 0) {
            require(kn_weights_load_as(file, format("%.*s", (int)(equals - path), path), equals + 1, &last_error));
            add_once(&found, kn_weights_at(file, 0), equals + 1);
            continue;
        }
        require(kn_weights_load(file, path, &last_error));
        int before = found.count;
        for (int i = 0; i < wanted.count; i++)
            if (kn_weights_find(file, wanted.at[i])) add_once(&found, kn_weights_find(file, wanted.at[i]), path);
        if (found.count == before) unnamed[f] = file;
        for (int i = 0; !unnamed[f] && i < kn_weights_count(file); i++)
            if (!find_tensor(found, kn_weights_at(file, i)->name)) add_tensor(others, *kn_weights_at(file, i));
    }
    for (int f = 0; f < files.count; f++)
        if (unnamed[f]) add_unnamed(&found, wanted, unnamed[f], files.at[f]);
    return found;
}

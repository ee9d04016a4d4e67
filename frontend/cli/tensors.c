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

static bool (*load_file)(kn_weights *, const char *, kn_error *) = kn_weights_load;

void map_tensor_files(void) { load_file = kn_weights_map; }

void load_tensor_file(kn_weights *set, const char *path) { require(load_file(set, path, &last_error)); }

static kn_weights *open_tensor_file(const char *path) {
    kn_weights *file = new_weights(0);
    load_tensor_file(file, path);
    return file;
}

/* The file's only tensor, or else the one that has this name. */
static kn_tensor tensor_given_as(const char *name, const char *path) {
    const kn_weights *file = open_tensor_file(path);
    const kn_tensor *t = kn_weights_count(file) == 1 ? kn_weights_at(file, 0) : kn_weights_find(file, name);
    if (!t) fail("%s: none of the file's %d tensors is called \"%s\"", path, kn_weights_count(file), name);
    return (kn_tensor){name, t->dtype, t->shape, t->data};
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
        if (equals && access(path, F_OK) != 0) {
            kn_tensor t = tensor_given_as(format("%.*s", (int)(equals - path), path), equals + 1);
            add_once(&found, &t, equals + 1);
            continue;
        }
        kn_weights *file = open_tensor_file(path);
        int before = found.count;
        for (int i = 0; i < wanted.count; i++)
            if (kn_weights_find(file, wanted.at[i])) add_once(&found, kn_weights_find(file, wanted.at[i]), path);
        if (found.count == before) unnamed[f] = file;
        for (int i = 0; !unnamed[f] && i < kn_weights_count(file); i++)
            if (!find_tensor(found, kn_weights_at(file, i)->name)) add_tensor(others, *kn_weights_at(file, i));
    }
    for (int f = 0; f < files.count; f++)
        if (unnamed[f]) add_unnamed(&found, wanted, unnamed[f], files.at[f]);
    recheck_destinations();
    return found;
}

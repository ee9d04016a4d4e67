/* Exporting to files. */
#include "codegen/header/header.h"
#include "frontend/export/exporter.h"
#include "runtime/file.h"
#include <stdio.h>

enum { LONGEST_PATH = 4096 };

static bool name_header(const char *path, char *header_path, kn_error *error) {
    if (!path || !*path_base(path))
        return error_set(error, KN_ERROR_INVALID, "an export needs a file name, such as model.o");
    if (path_ends_in(path, ".h"))
        return error_set(error, KN_ERROR_INVALID, "%s: give the object's name; the header goes beside it", path);
    size_t length = path_stem_length(path);
    if (length + sizeof ".h" > LONGEST_PATH) return error_set(error, KN_ERROR_IO, "the path is too long: %s", path);
    snprintf(header_path, LONGEST_PATH, "%.*s.h", (int)length, path);
    return kn_check_save(path, NULL, error) && kn_check_save(header_path, HEADER_MARK, error);
}

static bool write_files(const exporter *e, const char *object_path, const char *header_path, kn_error *error) {
    const char *weights_path = e->options.weights_path;
    if (weights_path && (path_same(weights_path, object_path) || path_same(weights_path, header_path)))
        return error_set(error, KN_ERROR_INVALID, "%s: the weights need a file of their own", weights_path);
    file_writer object, header;
    if (!file_create(&object, object_path, error)) return false;
    bool ok = file_create(&header, header_path, error);
    if (ok) {
        file_write(&object, e->object.bytes, e->object.size);
        file_write(&header, e->header.data, e->header.length);
        ok = file_flush(&object, error) && file_flush(&header, error);
        if (ok && weights_path) ok = kn_weights_save(e->values, weights_path, error);
        ok = ok && file_commit(&header, error) && file_commit(&object, error);
    }
    file_abandon(&header);
    file_abandon(&object);
    return ok;
}

static int64_t embeddable_bytes(const interface *model) {
    EACH (entry, model->entries)
        if (entry.writes_weights) return 0;
    return model->target->is_microcontroller ? model->block_bytes[INSTANCE_WEIGHTS] : 0;
}

static bool fill_report(const exporter *e, kn_export_report *report, kn_error *error) {
    if (!report) return true;
    if (report->size != sizeof *report && report->size != offsetof(kn_export_report, device_bytes))
        return error_set(error, KN_ERROR_INVALID,
                         "the report must start from this version's KN_EXPORT_REPORT_DEFAULTS");

    const interface *model = &e->interface;
    report->flash_bytes = model->loaded_bytes;
    report->embedded_bytes = model->embeds_weights ? e->signature.block_bytes[INSTANCE_WEIGHTS] : 0;
    report->ram_bytes = interface_ram_bytes(model);
    report->embeddable_bytes = embeddable_bytes(model);
    report->stack_bytes = model->stack_bytes;
    if (report->size == sizeof *report) report->device_bytes = model->cuda.device_bytes;

    text line = {0};
    write_link_line(model, &line);
    if (!line.failed) snprintf(report->link_line, sizeof report->link_line, "%s", line.data);
    kn_free(line.data);
    return !line.failed || error_no_memory(error);
}

bool kn_export_entries(int count, const kn_entry *entries, const char *path, const kn_export_options *options,
                       kn_error *error) {
    char header_path[LONGEST_PATH];
    exporter e;
    bool ok = exporter_init(&e, options, error) && name_header(path, header_path, error) &&
              exporter_run(&e, count, entries, path_base(path), error) && fill_report(&e, e.options.report, error) &&
              write_files(&e, path, header_path, error);
    exporter_free(&e);
    return ok;
}

bool kn_export(const kn_graph *graph, const char *path, const kn_export_options *options, kn_error *error) {
    return kn_export_entries(1, &(kn_entry){.name = "run", .graph = graph}, path, options, error);
}

#include "sandbox/spec.h"

#include <string.h>

void spec_write(const struct sandbox_spec *spec, struct buffer *out)
{
        frame_put_text(out, "id", spec->id);
        frame_put_number(out, "owner", spec->owner);
        frame_put_number(out, "owner_gid", spec->owner_gid);
        frame_put_number(out, "owner_memory_bytes", spec->owner_memory_bytes);
        frame_put_number(out, "owner_pids", spec->owner_pids);
        frame_put_number(out, "in_memory", spec->in_memory);
        frame_put_number(out, "preallocated", spec->preallocated);
        frame_put_number(out, "reserve_bytes", spec->reserve_bytes);
        frame_put_bytes(out, "limits", &spec->limits, sizeof(spec->limits));
        frame_put_bytes(out, "filter", spec->filter, spec->filter_size);
        frame_put_text(out, "record", spec->record);
        frame_put_number(out, "revive", spec->revive);
        frame_put_number(out, "provisional", spec->provisional);
        frame_put_number(out, "idle", spec->idle);
        for (size_t i = 0; i < spec->folder_count; i++) {
                size_t mark = frame_begin_record(out, "folders");
                frame_put_text(out, "target", spec->folders[i].target);
                frame_put_number(out, "writable", spec->folders[i].writable);
                frame_end_record(out, mark);
        }
}

int spec_read(struct sandbox_spec *spec, struct fields fields, struct error *err)
{
        struct field limits, filter, folder;
        if (!fields_find(fields, "limits", FIELD_BYTES, &limits) || limits.size != sizeof(spec->limits) ||
            !fields_find(fields, "filter", FIELD_BYTES, &filter))
                return error_set(err, ERR_INTERNAL, "sbxd and sbx-helper are of different versions; restart sbxd");

        *spec = (struct sandbox_spec){
                .id = fields_text(fields, "id", ""),
                .owner = fields_number(fields, "owner", 0),
                .owner_gid = fields_number(fields, "owner_gid", 0),
                .owner_memory_bytes = fields_number(fields, "owner_memory_bytes", 0),
                .owner_pids = fields_number(fields, "owner_pids", 0),
                .in_memory = fields_number(fields, "in_memory", 0),
                .preallocated = fields_number(fields, "preallocated", 0),
                .reserve_bytes = fields_number(fields, "reserve_bytes", 0),
                .filter = filter.data,
                .filter_size = filter.size,
                .record = fields_text(fields, "record", NULL),
                .revive = fields_number(fields, "revive", 0),
                .provisional = fields_number(fields, "provisional", 0),
                .idle = fields_number(fields, "idle", 0),
        };
        stack_read(&spec->stack, fields);
        memcpy(&spec->limits, limits.data, limits.size);
        FIELDS_FOREACH(folder, fields, "folders", FIELD_RECORD)
                if (spec->folder_count < LIMIT_MOUNTS)
                        spec->folders[spec->folder_count++] = (struct host_folder){
                                .target = fields_text(field_record(&folder), "target", ""),
                                .writable = fields_number(field_record(&folder), "writable", 0),
                        };
        return 0;
}

#include "agent/bundle.h"

#include <limits.h>
#include <link.h>
#include <sys/auxv.h>

#include "agent/inside.h"
#include "agent/text.h"
#include "base/io.h"

#define FOLDER INSIDE_FOLDER "/program"
#define LOADER "loader"
#define PROGRAM "sbx-agent"

struct upload {
        struct workspace *workspace;
        struct error *err;
};

static int copy(const struct upload *upload, const char *host_path, const char *name)
{
        const struct workspace *workspace = upload->workspace;
        char real[PATH_MAX];
        char path[PATH_MAX];

        if (!realpath(host_path, real))
                return error_errno(upload->err, errno, "find %s", host_path);
        FORMAT(path, FOLDER "/%s", name);
        return sbx_copy_in(workspace->sbx, workspace->sandbox, real, path, NULL, upload->err) < 0 ? -EIO : 0;
}

/* The program itself and the kernel's own object have no path here. */
static int copy_library(struct dl_phdr_info *object, size_t size, void *upload)
{
        if (!strchr(object->dlpi_name, '/'))
                return 0;
        bool is_loader = object->dlpi_addr == getauxval(AT_BASE);
        return copy(upload, object->dlpi_name, is_loader ? LOADER : basename(object->dlpi_name));
}

int bundle_upload(struct workspace *workspace, struct error *err)
{
        struct upload upload = { workspace, err };
        if (copy(&upload, "/proc/self/exe", PROGRAM) == 0 && dl_iterate_phdr(copy_library, &upload) == 0)
                return 0;
        error_prefix(err, "cannot put sbx-agent into the sandbox");
        return -EIO;
}

cJSON *bundle_exec_params(const struct workspace *workspace, const char *command)
{
        const char *const arguments[] = { FOLDER "/" LOADER, "--library-path", FOLDER, FOLDER "/" PROGRAM, command };
        cJSON *params = sbx_params(workspace->sandbox);
        json_set(params, "argv", cJSON_CreateStringArray(arguments, ARRAY_SIZE(arguments)));
        json_set_text(params, "cwd", INSIDE_FOLDER);
        return params;
}

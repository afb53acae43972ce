/* skopeo does the downloading, as the caller and with the caller's logins, into a layout that is then imported. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "base/fs.h"
#include "base/io.h"
#include "ctl/child.h"
#include "ctl/image_import.h"
#include "ctl/request.h"

static char layout[PATH_MAX];
static int parent_fd;

static void remove_layout(void)
{
        remove_tree_at(parent_fd, basename(layout));
}

static void on_signal(int number)
{
        /* An interrupt comes while this program waits, or is raised once a child or a call has ended. */
        remove_layout();
        raise(number);
}

static void remove_layout_on_signals(void)
{
        static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
        for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
                struct sigaction old;
                if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
                        sigaction(numbers[i], &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESETHAND },
                                  NULL);
        }
}

static size_t transport_size(const char *source)
{
        static const char *const transports[] = {
                "docker://", "docker-archive:", "docker-daemon:", "oci:", "oci-archive:", "containers-storage:", "dir:"
        };
        for (size_t i = 0; i < ARRAY_SIZE(transports); i++)
                if (strncmp(source, transports[i], strlen(transports[i])) == 0)
                        return strlen(transports[i]);
        return 0;
}

static int download(const struct invocation *invocation, const char *source, struct error *err)
{
        AUTO_BUFFER struct buffer from = { 0 };
        char to[PATH_MAX + 16];
        char platform[128];
        const char *argv[20] = { "skopeo" };
        size_t count = 1;

        FORMAT(platform, "%s", flag_value(invocation, "platform") ?: "");
        char *rest = platform[0] ? platform : NULL;
        for (const char *const *flag =
                     (const char *const[]){ "--override-os", "--override-arch", "--override-variant", NULL };
             *flag && rest; flag++) {
                argv[count++] = *flag;
                argv[count++] = strsep(&rest, "/");
        }
        argv[count++] = "copy";
        /* They are checked as the host's policy asks, but a layout cannot hold them. */
        argv[count++] = "--remove-signatures";
        argv[count++] = "--dest-oci-accept-uncompressed-layers";
        if (flag_given(invocation, "insecure"))
                argv[count++] = "--src-tls-verify=false";
        if (!isatty(STDERR_FILENO))
                argv[count++] = "--quiet";
        buffer_printf(&from, "%s%s", transport_size(source) > 0 ? "" : "docker://", source);
        FORMAT(to, "oci:%s:image", layout);
        argv[count++] = buffer_text(&from);
        argv[count++] = to;

        int r = child_run((char *const *)argv, STDERR_FILENO, STDERR_FILENO, err);
        if (r == EXIT_NO_SUCH_PROGRAM)
                return error_set(err, ERR_UNSUPPORTED, "pulling needs skopeo: sudo apt-get install skopeo");
        return r > 0 ? error_set(err, ERR_IO, "skopeo could not fetch '%.200s', and no image was changed", source) : r;
}

static int run_image_pull(struct invocation *invocation, struct error *err)
{
        const char *source = invocation->operands[0];
        const char *last = basename(source + transport_size(source));
        char own_name[NAME_MAX + 1];

        FORMAT(own_name, "%.*s", (int)strcspn(last, "@"), last);
        const char *name = flag_value(invocation, "name") ?: own_name;
        if (image_check_name(invocation, name, err) < 0)
                return -EINVAL;
        FORMAT(layout, "%s/sbxctl-XXXXXX", temporary_folder());
        parent_fd = open(temporary_folder(), O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (parent_fd < 0 || !mkdtemp(layout))
                return error_errno(err, errno, "make a folder in %s", temporary_folder());
        remove_layout_on_signals();

        int r = download(invocation, source, err);
        if (r == 0)
                r = image_import(invocation, name, layout, err);
        remove_layout();
        return r;
}

static const struct flag pull_flags[] = {
        { "name", 't', "NAME", "The image's name (default: the source's last part, with its tag)" },
        { "platform", 0, "OS/ARCH", "Which platform to take (default: this host's)" },
        { "insecure", 0, NULL, "Accept plain HTTP, and any certificate" },
        { 0 },
};

const struct command command_image_pull = {
        .name = "image pull",
        .aliases = "pull",
        .operands = "SOURCE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Fetch an image from a registry",
        .description = "Fetch an image with skopeo, as you and with your logins, and import it. SOURCE is a registry's "
                       "name for it, or starts with one of skopeo's transports, such as 'oci:' or 'docker-daemon:'.",
        .flags = { pull_flags, standalone_flags },
        .examples = {
                { "sbxctl image pull python:3.12-slim" },
                { "sbxctl image pull registry.example.org/team/app:7 --name app" },
        },
        .run = run_image_pull,
};

#include "ctl/invocation.h"

#include <string.h>

#include "ctl/output.h"

void invocation_free(struct invocation *invocation)
{
        sbx_close(TAKE_PTR(invocation->sbx));
        standalone_stop(&invocation->standalone);
        free(TAKE_PTR(invocation->settings));
        free(TAKE_PTR(invocation->operands));
}

bool setting_is(const struct setting *setting, const char *name)
{
        return strcmp(setting->flag->name, name) == 0;
}

const char *flag_value(const struct invocation *invocation, const char *name)
{
        for (size_t i = invocation->setting_count; i > 0; i--)
                if (setting_is(&invocation->settings[i - 1], name))
                        return invocation->settings[i - 1].value;
        return NULL;
}

bool flag_given(const struct invocation *invocation, const char *name)
{
        return flag_value(invocation, name) != NULL;
}

int invocation_connect(struct invocation *invocation, struct error *err)
{
        const char *path = flag_value(invocation, "socket");

        if (invocation->sbx)
                return 0;
        if (flag_given(invocation, "standalone")) {
                const struct standalone_options options = {
                        .images = flag_value(invocation, "images"),
                        .policy_dir = flag_value(invocation, "policy-dir"),
                        .changes_images = command_is_in_group(invocation->command, "image"),
                };
                int r = standalone_start(&invocation->standalone, &options, err);
                if (r < 0)
                        return r;
                path = invocation->standalone.socket_path;
        } else if (flag_given(invocation, "images") || flag_given(invocation, "policy-dir")) {
                return error_set(err, ERR_INVALID_PARAMS,
                                 "--images and --policy-dir need --standalone; a running daemon has its own");
        }
        invocation->sbx = sbx_connect(path, err);
        return invocation->sbx ? 0 : -ENOTCONN;
}

cJSON *invocation_call(struct invocation *invocation, const char *method, cJSON *params, struct error *err)
{
        AUTO_JSON cJSON *owned = params;
        if (invocation_connect(invocation, err) < 0)
                return NULL;
        return sbx_call(invocation->sbx, method, TAKE_PTR(owned), err);
}

void invocation_print_list(const struct invocation *invocation, const cJSON *result, const char *key,
                           const struct column *columns)
{
        if (flag_given(invocation, "json"))
                print_json(result);
        else if (flag_given(invocation, "quiet"))
                table_print_column(&columns[0], json_get(result, key));
        else
                table_print(columns, json_get(result, key));
}

int invocation_list(struct invocation *invocation, const char *method, cJSON *params, const char *key,
                    const struct column *columns, struct error *err)
{
        AUTO_JSON cJSON *result = invocation_call(invocation, method, params, err);

        if (!result)
                return -EIO;
        invocation_print_list(invocation, result, key, columns);
        return EXIT_SUCCESS;
}

int invocation_show(struct invocation *invocation, const char *method, cJSON *params, struct error *err)
{
        AUTO_JSON cJSON *result = invocation_call(invocation, method, params, err);

        if (!result)
                return -EIO;
        if (flag_given(invocation, "json"))
                print_json(result);
        else
                table_print_fields(result);
        return EXIT_SUCCESS;
}

int invocation_for_each(struct invocation *invocation, operand_action *act, const void *context, const char *heading)
{
        AUTO_JSON cJSON *report = cJSON_CreateObject();
        cJSON *done = cJSON_AddArrayToObject(report, heading);
        bool json = flag_given(invocation, "json");
        int status = EXIT_SUCCESS;
        struct error err;

        for (char **operand = invocation->operands; *operand; operand++) {
                bool worked = act(invocation, *operand, context, &err) == 0;
                if (worked && json) {
                        cJSON_AddItemToArray(done, cJSON_CreateString(*operand));
                } else if (worked) {
                        print_line("%s", *operand);
                } else if (err.kind != ERR_NOT_FOUND || !flag_given(invocation, "force")) {
                        say("%s", err.message);
                        status = EXIT_FAILURE;
                }
        }
        if (json)
                print_json(report);
        return status;
}

struct operand_call {
        const char *method;
        const char *key;
};

static int call_with_operand(struct invocation *invocation, const char *operand, const void *context, struct error *err)
{
        const struct operand_call *call = context;
        cJSON *params = cJSON_CreateObject();

        json_set_text(params, call->key, operand);
        AUTO_JSON cJSON *result = sbx_call(invocation->sbx, call->method, params, err);
        return result ? 0 : -EIO;
}

int invocation_call_each(struct invocation *invocation, const char *method, const char *key, const char *heading,
                         struct error *err)
{
        int r = invocation_connect(invocation, err);
        if (r < 0)
                return r;
        return invocation_for_each(invocation, call_with_operand, &(struct operand_call){ method, key }, heading);
}

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#include "base/base64.h"
#include "base/clip.h"
#include "base/fs.h"
#include "base/json.h"
#include "base/mask.h"
#include "base/utf8.h"
#include "wire/frame.h"

#include <cmocka.h>

static void test_buffer_matches_a_plain_array_under_random_use(void **state)
{
        AUTO_BUFFER struct buffer buffer = { 0 };
        static char model[1 << 20];
        size_t start = 0, end = 0;

        srand(1);
        while (end < sizeof(model) - 1000) {
                size_t size = rand() % 1000;
                for (size_t i = 0; i < size; i++)
                        model[end + i] = (char)rand();
                buffer_append(&buffer, model + end, size);
                end += size;
                size = rand() % 1100;
                buffer_consume(&buffer, size);
                start = MIN(start + size, end);
                assert_int_equal(buffer.size, end - start);
                assert_memory_equal(buffer_text(&buffer), model + start, buffer.size);
                assert_int_equal(buffer_text(&buffer)[buffer.size], '\0');
        }
}

static void test_ill_formed_utf8_is_repaired_and_controls_are_escaped(void **state)
{
        static const char input[] = "\xc0\xaf|\xed\xa0\x80|\0|é\033\xe2\x80\xae\n\xf0\x9f";
        AUTO_BUFFER struct buffer repaired = { 0 };
        AUTO_BUFFER struct buffer escaped = { 0 };

        utf8_append_repaired(&repaired, input, sizeof(input) - 1);
        assert_string_equal(repaired.data, "��|���|�|é\033\xe2\x80\xae\n��");
        utf8_append_escaped(&escaped, input, sizeof(input) - 1, false);
        assert_string_equal(escaped.data, "\\xc0\\xaf|\\xed\\xa0\\x80|\\x00|é\\x1b\\u202e\\x0a\\xf0\\x9f");
}

static void test_a_clip_cuts_between_characters_at_every_limit(void **state)
{
        static const char text[] = "a🙂é日🙂b日é🙂🙂c";
        for (size_t limit = 0; limit <= sizeof(text); limit++) {
                CLEANUP(clip_free) struct clip clip = { .limit = limit };
                AUTO_BUFFER struct buffer out = { 0 };
                for (size_t at = 0; text[at]; at++)
                        clip_append(&clip, text + at, 1);
                clip_render(&clip, &out);
                assert_true(utf8_is_text(out.data, out.size));
                assert_int_equal(clip_truncated(&clip), limit < strlen(text));
                assert_int_equal(strcmp(out.data, text) != 0, limit < strlen(text));
        }
}

static void test_base64_round_trips_and_is_strict(void **state)
{
        static const char *const bad[] = { "a", "a===", "=aaa", "aa=a", "YQ==YQ==", " YQ=", "YW\n=", "Y-==" };
        for (size_t size = 0; size < 7; size++) {
                AUTO_BUFFER struct buffer text = { 0 };
                AUTO_BUFFER struct buffer back = { 0 };
                base64_encode(&text, "\0\xff\0ab\0", size);
                assert_int_equal(base64_decode(&back, text.data, text.size), 0);
                assert_int_equal(back.size, size);
                assert_memory_equal(buffer_text(&back), "\0\xff\0ab\0", size);
        }
        for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
                AUTO_BUFFER struct buffer out = { 0 };
                assert_int_equal(base64_decode(&out, bad[i], strlen(bad[i])), -EINVAL);
        }
}

static void test_secrets_are_masked_however_the_stream_is_split(void **state)
{
        static const char text[] = "abab-, ababab, token-1, token-123, tok, bab-x, abab";
        AUTO_BUFFER struct buffer secrets = { 0 };
        mask_add_secret(&secrets, "token-1");
        mask_add_secret(&secrets, "token-123");
        mask_add_secret(&secrets, "abab-");
        mask_add_secret(&secrets, "-, ab");

        srand(4);
        for (int round = 0; round < 2000; round++) {
                AUTO_BUFFER struct buffer out = { 0 };
                struct mask mask = { 0 };
                for (size_t at = 0, size; at < strlen(text); at += size) {
                        size = 1 + rand() % (1 + round % 20);
                        mask_feed(&mask, &secrets, text + at, MIN(size, strlen(text) - at), false, &out);
                }
                mask_feed(&mask, &secrets, "", 0, true, &out);
                assert_string_equal(out.data, "***abab, ***, ***, tok, bab-x, abab");
        }
}

static bool parses(const char *text, size_t size)
{
        /* An exact copy, so that the sanitizer sees any read past the end. */
        AUTO_FREE char *copy = memcpy(malloc(size + !size), text, size);
        struct error err;
        AUTO_JSON cJSON *json = json_parse(copy, size, &err);
        return json;
}

static void test_json_is_accepted_only_when_strictly_valid(void **state)
{
        static const char good[] = "{\"a\":[0,-1.5e+3,true,null,{}],\"A\":\"\\ud83d\\ude42\\n\\/é\"}";
        static const char *const bad[] = {
                "01",
                "1.",
                ".5",
                "+1",
                "-",
                "NaN",
                "[1,]",
                "{\"a\":1,}",
                "{a:1}",
                "'a'",
                "\"\\x\"",
                "\"\\u12g4\"",
                "\"\t\"",
                "\"\\udc00\"",
                "\"\\u0000\"",
                "1 2",
                "truex",
                "[{\"a\":1,\"a\":1}]",
                "\xef\xbb\xbf{}",
        };

        assert_true(parses(good, strlen(good)));
        for (size_t size = 0; size < strlen(good); size++)
                assert_false(parses(good, size));
        for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
                if (parses(bad[i], strlen(bad[i])))
                        fail_msg("accepted %s", bad[i]);
}

static cJSON *random_json(int depth)
{
        static const double numbers[] = { 0, -1, 0.5, 1e15 - 1, 1e15, -1e15, 1e300, 2147483648.0, -123456789012.0 };
        char text[8] = "";
        for (size_t i = 0; i + 1 < sizeof(text); i++)
                text[i] = (char)(random() % 2 ? random() % 40 : random());

        long kind = random() % (depth > 0 ? 7 : 5);
        if (kind < 5) {
                cJSON *choices[] = { cJSON_CreateString(text),
                                     cJSON_CreateNumber(numbers[random() % ARRAY_SIZE(numbers)]),
                                     cJSON_CreateBool(random() % 2 == 0), cJSON_CreateNull(), cJSON_CreateRaw("1.0") };
                cJSON *chosen = TAKE_PTR(choices[kind]);
                for (size_t i = 0; i < ARRAY_SIZE(choices); i++)
                        cJSON_Delete(choices[i]);
                return chosen;
        }
        cJSON *container = kind == 5 ? cJSON_CreateArray() : cJSON_CreateObject();
        for (long count = random() % 4; count > 0; count--)
                cJSON_AddItemToObject(container, text, random_json(depth - 1));
        return container;
}

static void test_json_prints_as_the_library_prints_it(void **state)
{
        srandom(1);
        for (int round = 0; round < 2000; round++) {
                AUTO_JSON cJSON *json = random_json(3);
                AUTO_FREE char *expected = cJSON_PrintUnformatted(json);
                AUTO_BUFFER struct buffer out = { 0 };
                json_print(&out, json);
                assert_string_equal(buffer_text(&out), expected);
        }
}

static void test_large_integers_print_as_digits(void **state)
{
        AUTO_JSON cJSON *json = cJSON_CreateObject();
        AUTO_BUFFER struct buffer out = { 0 };
        json_set_integer(json, "n", INT64_C(1000000000000000));
        json_print(&out, json);
        assert_string_equal(out.data, "{\"n\":1000000000000000}");
}

static void write_sample_frame(struct buffer *out)
{
        size_t mark = frame_begin(out, FRAME_RESULT, 9, 0);
        frame_put_number(out, "number", -5);
        size_t record = frame_begin_record(out, "record");
        frame_put_text(out, "text", "inner");
        frame_end_record(out, record);
        frame_put_text(out, "text", "outer");
        frame_end(out, mark);
}

static void test_a_frame_reads_back_as_written(void **state)
{
        AUTO_BUFFER struct buffer bytes = { 0 };
        struct frame frame;
        struct field field;

        write_sample_frame(&bytes);
        assert_int_equal(frame_peek(&bytes, 10, &frame), -EMSGSIZE);
        assert_int_equal(frame_peek(&bytes, 1000, &frame), 1);
        assert_int_equal(frame.header.call, 9);
        assert_int_equal(fields_number(frame.fields, "number", 0), -5);
        assert_int_equal(fields_number(frame.fields, "text", 7), 7);
        assert_string_equal(fields_text(frame.fields, "text", ""), "outer");
        assert_true(fields_find(frame.fields, "record", FIELD_RECORD, &field));
        assert_string_equal(fields_text(field_record(&field), "text", ""), "inner");
        buffer_truncate(&bytes, bytes.size - 1);
        assert_int_equal(frame_peek(&bytes, 1000, &frame), 0);
}

static void assert_within(struct fields fields)
{
        const char *end = fields.data + fields.size;
        for (struct field field; fields_next(&fields, &field);) {
                assert_true(field.name + strlen(field.name) < end && field.data + field.size < end);
                assert_within(field_record(&field));
        }
}

static void test_a_damaged_frame_is_never_read_past_its_end(void **state)
{
        srand(2);
        for (int round = 0; round < 20000; round++) {
                AUTO_BUFFER struct buffer bytes = { 0 };
                struct frame frame;
                write_sample_frame(&bytes);
                for (int i = 0; i < 3; i++)
                        bytes.data[rand() % bytes.size] = (char)(rand() % 2 ? rand() : rand() % 20);
                if (frame_peek(&bytes, 1000, &frame) > 0)
                        assert_within(frame.fields);
        }
}

static void test_removing_a_tree_follows_no_link_and_copes_with_clashing_names(void **state)
{
        char top[] = "/tmp/sbx-test-XXXXXX";
        AUTO_CLOSE int fd = open(mkdtemp(top), O_RDONLY | O_DIRECTORY);

        assert_int_equal(make_folders_at(fd, "kept/inner", 0700), 0);
        assert_int_equal(make_folders_at(fd, "doomed/1/2/3/1/2", 0700), 0);
        assert_int_equal(make_folders_at(fd, "doomed/2/1/1/1", 0700), 0);
        assert_int_equal(symlinkat("../../kept", fd, "doomed/1/link"), 0);
        assert_int_equal(symlinkat("../kept", fd, "doomed/3"), 0);
        assert_int_equal(remove_tree_at(fd, "doomed"), 0);
        assert_int_equal(faccessat(fd, "doomed", F_OK, 0), -1);
        assert_int_equal(faccessat(fd, "kept/inner", F_OK, 0), 0);
        assert_int_equal(remove_tree_at(fd, "kept"), 0);
        assert_int_equal(rmdir(top), 0);
}

int main(void)
{
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(test_buffer_matches_a_plain_array_under_random_use),
                cmocka_unit_test(test_ill_formed_utf8_is_repaired_and_controls_are_escaped),
                cmocka_unit_test(test_a_clip_cuts_between_characters_at_every_limit),
                cmocka_unit_test(test_base64_round_trips_and_is_strict),
                cmocka_unit_test(test_json_is_accepted_only_when_strictly_valid),
                cmocka_unit_test(test_json_prints_as_the_library_prints_it),
                cmocka_unit_test(test_large_integers_print_as_digits),
                cmocka_unit_test(test_secrets_are_masked_however_the_stream_is_split),
                cmocka_unit_test(test_a_frame_reads_back_as_written),
                cmocka_unit_test(test_a_damaged_frame_is_never_read_past_its_end),
                cmocka_unit_test(test_removing_a_tree_follows_no_link_and_copes_with_clashing_names),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}

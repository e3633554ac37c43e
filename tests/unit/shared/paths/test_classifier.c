/* What counts as a credential, and what is left of git's files without their tokens. */
#include <stdlib.h>

#include "tests/unit/devices/fs/client.h"
#include "vmm/shared/paths/credential_kinds.h"
#include "vmm/shared/paths/git_tokens.h"
#include "vmm/shared/paths/spelling.h"

#define KEY "-----BEGIN OPENSSH PRIVATE KEY-----\ndummy\n"
#define CERTIFICATE "-----BEGIN CERTIFICATE-----\ndummy\n"

struct sample {
    const char *path, *contents;
};

static bool is_credential(const char *top, struct sample sample)
{
    return credential_kind_confirm(credential_kind_of(top, sample.path), sample.contents,
                                   strlen(sample.contents));
}

static void credentials_are_recognised(unused_state)
{
    static const struct sample samples[] = {
        {".env", ""},
        {"a/b/.ENV.local", "A=1"},
        {"prod.env", "A=1"},
        {".env~", "A=1"},
        {"#.env#", "A=1"},
        {".env.swp", "A=1"},
        {"vendor/a/.env", "A=1"},
        {".envrc", "export API_TOKEN=dummy\n"},
        {".envrc", "export DB=postgres://me:dummy@db/x\n"},
        {".netrc", "machine a"},
        {"id_ed25519", "dummy"},
        {".id_rsa.swp", "dummy"},
        {"id_rsa.bak", "dummy"},
        {"deploy_key", KEY},
        {".ssh/work", KEY},
        {"example.com.pem", CERTIFICATE KEY},
        {"config/master.key", "0123abcd"},
        {"site.p12", "dummy"},
        {".npmrc", "//registry.npmjs.org/:_authToken=dummy\n"},
        {".yarnrc", "\"//r.test/:_authToken\" \"dummy\"\n"},
        {".yarnrc.yml", "npmAuthToken: dummy\n"},
        {".pypirc", "[pypi]\npassword = dummy\n"},
        {".aws/credentials", "[default]"},
        {".cargo/credentials.toml", "[registry]"},
        {".docker/config.json", "{\"auths\": {\"r\": {\"auth\": \"dummy\"}}}"},
        {".m2/settings.xml", "<password>dummy</password>"},
        {".kube/config", "users:"},
        {"kubeconfig.yaml", "users:"},
        {".git-credentials", "https://a:b@c"},
        {"project-0123456789ab.json", "{\"private_key\": \"dummy\"}"},
        {"service-account.json", "{\"private_key\": \"dummy\"}"},
        {".git/git-crypt/keys/default", "dummy"},
        {".git/modules/a/git-crypt/keys/default", "dummy"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(samples); index++) {
        if (!is_credential("project", samples[index]))
            fail_msg("%s is not recognised", samples[index].path);
    }
    assert_true(is_credential(".aws", (struct sample){"credentials", ""}));
    static const char wide[] = "\xff\xfet\0o\0k\0e\0n\0=\0x\0";
    assert_true(credential_kind_confirm(CREDENTIAL_SETTINGS, wide, sizeof wide - 1));
    assert_true(is_credential("work.git", (struct sample){"refs/.env", ""}));
    assert_int_equal(credential_kind_of("bare.git", "config"), CREDENTIAL_GIT_SETTINGS);
    assert_int_equal(credential_kind_of("a", ".git/modules/logs/config"), CREDENTIAL_GIT_SETTINGS);
}

static void other_files_are_not(unused_state)
{
    static const struct sample samples[] = {
        {".env.example", "A=1"},
        {".env.local.sample", "A=1"},
        {"example.env", "A=1"},
        {".environment", "A=1"},
        {"env.js", "A=1"},
        {".envrc", "use flake\nexport TOKEN=$(pass show a)\n"},
        {"id_rsa.pub", "ssh-rsa dummy"},
        {"ca-bundle.pem", CERTIFICATE},
        {"public.key", "-----BEGIN PUBLIC KEY-----"},
        {"truststore.jks", "dummy"},
        {"src/keys.py", KEY},
        {"node_modules/a/test/key.pem", KEY},
        {"node_modules/a/.env", "A=1"},
        {".venv/lib/python3/site-packages/a/id_rsa", KEY},
        {"vendor/a/server.key", KEY},
        {".npmrc", "always-auth=true\n//r.test/:_authToken=${NPM_TOKEN}\n"},
        {".docker/config.json", "{\"auths\": {}, \"credsStore\": \"pass\"}"},
        {"locales/auth.json", "{\"password\": \"Password\"}"},
        {".git/refs/heads/id_rsa", "0"},
        {".git/refs/heads/fix.env", "0"},
        {".git-crypt/keys/default/0/A.gpg", "encrypted"},
        {"...", ""},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(samples); index++) {
        if (is_credential("project", samples[index]))
            fail_msg("%s is taken for a credential", samples[index].path);
    }
}

static void tokens_are_cut_and_lines_keep_their_length(unused_state)
{
    static const char *const cases[][2] = {
        {"url = https://me:dummy@a.test/b\n", "url = https://a.test/b         \n"},
        {"url = \"http://x@y@a.test\"\r\n", "url = \"http://a.test\"    \r\n"},
        {"[url \"https://x@a/\"]", "[url \"https://a/\"]  "},
        {"a = https://x@a https://y@b\n", "a = https://a https://b    \n"},
        {"url = https://a/b?token=x&c\n", "url = https://a/b?token=&c \n"},
        {"\textraHeader = A: b\nc", "\t                  \nc"},
        {"[http] extraheader=a\\\nb\n", "[http]                 \n"},
        {"# token = a\n", "#          \n"},
        {"helper = !echo password=a", "                         "},
        {"helper = store\n", NULL},
        {"url = ssh://git@a.test/b\n", NULL},
        {"url = git@a.test:b\nemail = a@b\n", NULL},
        {"url = https://a.test/@b\n", NULL},
        {"[branch \"token=a\"]\n\n[", NULL},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_free char *text = text_copy(cases[index][0]);
        assert_int_equal(git_tokens_mask(text, strlen(text), true), cases[index][1] != NULL);
        assert_string_equal(text, cases[index][1] ?: cases[index][0]);
    }
}

static void spellings_fold_to_one(unused_state)
{
    static const char *const cases[][2] = {
        {".GIT./Con\uFB01g ", ".git/config"}, {".git/hoo\u212A\u017F", ".git/hooks"},
        {"CL\u00C9/cle\u0301", "cle/cle"},    {".g\u200Cit/\u041A", ".git/\u043A"},
        {"\xc3/\xe2\x84", "\xc3/\xe2\x84"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_free char *text = text_copy(cases[index][0]);
        spelling_fold(text);
        assert_string_equal(text, cases[index][1]);
    }
}

/* The pieces that the readers look for, in any order and cut off anywhere. */
static void no_text_makes_a_reader_overrun(unused_state)
{
    static const char *const pieces[] = {"://", "ssh", "@",     ":",      "token=", "?",    "\\",
                                         "\n",  "\r",  "\"",    "[",      "]",      " ",    "=",
                                         "/",   ".",   "token", "helper", "\xc3",   ".git", "~"};
    unsigned seed = 1;
    for (int round = 0; round < 50000; round++) {
        scoped_writer struct wire_writer text = {0};
        for (int count = 1 + rand_r(&seed) % 12; count > 0; count--) {
            const char *piece = pieces[rand_r(&seed) % ARRAY_LENGTH(pieces)];
            wire_put_raw(&text, piece, strlen(piece));
        }
        scoped_free char *string = text_format("%.*s", (int)text.size, (char *)text.data);
        scoped_free char *exact = memcpy(allocate(text.size, 1), string, text.size);
        git_tokens_mask(exact, text.size, round % 2);
        credential_kind_confirm(CREDENTIAL_SETTINGS, string, text.size);
        credential_kind_of("", string);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credentials_are_recognised),
        cmocka_unit_test(other_files_are_not),
        cmocka_unit_test(tokens_are_cut_and_lines_keep_their_length),
        cmocka_unit_test(spellings_fold_to_one),
        cmocka_unit_test(no_text_makes_a_reader_overrun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "vmm/host/proxy/authority/authority.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/file.h>

#include "vmm/base/files.h"
#include "vmm/host/grants/secrets.h"
#include "vmm/host/store/store.h"

enum {
    AUTHORITY_DAYS = 20 * 365,
    LEAF_DAYS = 7,
    SERIAL_BITS = 127,
};

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
    EVP_PKEY *leaf_key; /* never stored */
};

struct extension {
    int identifier;
    const char *value;
};

static bool explain(struct error *error, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return failure(error, "%s: %s", what, reason ?: "OpenSSL gave no reason");
}

static bool set_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool set = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
               BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));
    BN_free(number);
    return set;
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_conf_nid(NULL, &context, extensions->identifier, extensions->value);
        bool added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
        if (!added)
            return false;
    }
    return true;
}

/* Self-signed while the authority has no certificate. It starts a day back, for slow clocks. */
static X509 *issue(const struct authority *authority, EVP_PKEY *key, const char *name, int days,
                   const struct extension *extensions)
{
    X509 *certificate = X509_new();
    X509 *issuer = authority->certificate ?: certificate;
    if (certificate && X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
        X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
        X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                   (const unsigned char *)name, -1, -1, 0) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
        X509_set_pubkey(certificate, key) && add_extensions(certificate, issuer, extensions) &&
        X509_sign(certificate, authority->key, EVP_sha256()))
        return certificate;
    X509_free(certificate);
    return NULL;
}

static bool store(BIO *text, const char *path, struct error *error)
{
    char *bytes;
    long size = BIO_get_mem_data(text, &bytes);
    return files_replace(path, bytes, size, DURABILITY_POWER, error);
}

static bool create(struct authority *authority, const char *key_path, const char *certificate_path,
                   struct error *error)
{
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {0},
    };
    /* A guest that came from another machine trusts two of these, so their names must differ. */
    scoped_free char *identifier = store_invent_identifier();
    scoped_free char *name = text_format("Cordon private authority %s", identifier);
    authority->key = EVP_EC_gen("P-256");
    if (authority->key)
        authority->certificate = issue(authority, authority->key, name, AUTHORITY_DAYS, extensions);
    BIO *key = BIO_new(BIO_s_mem());
    BIO *certificate = BIO_new(BIO_s_mem());
    bool made = (authority->certificate && key && certificate &&
                 PEM_write_bio_PrivateKey(key, authority->key, NULL, NULL, 0, NULL, NULL) &&
                 PEM_write_bio_X509(certificate, authority->certificate)) ||
                explain(error, "cannot create a certificate authority");
    made = made && store(key, key_path, error) && store(certificate, certificate_path, error);
    BIO_free(key);
    BIO_free(certificate);
    return made;
}

static bool load(struct authority *authority, const char *key_path, const char *certificate_path)
{
    BIO *key = BIO_new_file(key_path, "re");
    BIO *certificate = BIO_new_file(certificate_path, "re");
    if (key && certificate) {
        /* An empty passphrase, so that OpenSSL never asks for one. */
        authority->key = PEM_read_bio_PrivateKey(key, NULL, NULL, (char[]){""});
        authority->certificate = PEM_read_bio_X509(certificate, NULL, NULL, NULL);
    }
    BIO_free(key);
    BIO_free(certificate);
    return authority->key && authority->certificate &&
           X509_check_private_key(authority->certificate, authority->key) &&
           X509_cmp_current_time(X509_get0_notAfter(authority->certificate)) > 0;
}

struct authority *authority_open(const char *home, struct error *error)
{
    scoped_free char *directory = text_format("%s/%s", home, SHELF_AUTHORITY);
    scoped_free char *key_path = text_format("%s/%s", directory, FILE_AUTHORITY_KEY);
    scoped_free char *certificate_path =
        text_format("%s/%s", directory, FILE_AUTHORITY_CERTIFICATE);
    if (!files_make_directories(directory, error))
        return NULL;
    scoped_fd int lock = files_lock(directory, O_RDONLY | O_DIRECTORY, LOCK_EX, error);
    if (lock < 0)
        return NULL;
    scoped(authority_cleanup) struct authority *authority = allocate(1, sizeof *authority);
    if (!files_exist(certificate_path)) {
        if (!create(authority, key_path, certificate_path, error))
            return NULL;
    } else if (!load(authority, key_path, certificate_path)) {
        error_set(error, "the certificate authority is damaged or has expired; remove %s",
                  directory);
        return NULL;
    }
    authority->leaf_key = EVP_EC_gen("P-256");
    return authority->leaf_key || explain(error, "cannot make a key") ? take_pointer(&authority)
                                                                      : NULL;
}

void authority_destroy(struct authority *authority)
{
    EVP_PKEY_free(authority->key);
    EVP_PKEY_free(authority->leaf_key);
    X509_free(authority->certificate);
    free(authority);
}

/* Takes `bytes` over. */
static bool put_encoding(struct wire_writer *output, int size, unsigned char **bytes)
{
    if (size > 0)
        wire_put_bytes(output, *bytes, size);
    OPENSSL_free(take_pointer(bytes));
    return size > 0;
}

bool authority_certify(const struct authority *authority, const char *host,
                       struct wire_writer *identity, struct error *error)
{
    scoped_free char *names = text_format("DNS:%s", host);
    /* Strict verifiers, such as that of Python 3.13, insist on the usage and both identifiers. */
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, names},
        {0},
    };
    X509 *leaf = issue(authority, authority->leaf_key, "Cordon proxy", LEAF_DAYS, extensions);
    unsigned char *bytes = NULL;
    bool certified = leaf && put_encoding(identity, i2d_X509(leaf, &bytes), &bytes) &&
                     put_encoding(identity, i2d_PrivateKey(authority->leaf_key, &bytes), &bytes);
    X509_free(leaf);
    return certified || explain(error, "cannot make a certificate");
}

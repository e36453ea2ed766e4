"""Which files a snapshot leaves out. It is not redacted, so files that commonly hold secrets are among them."""

from recorderd_format import limits

IGNORED, LARGE, SECRET = "ignored", "large", "secret"
UNREADABLE = "unreadable"
UNSUPPORTED = "unsupported"  # a name that git refuses, or no file and no link
OWN = "recorder"  # the journal, and the recorder's other folders

KEY_FILE_BYTES = 32 * limits.KIB  # a larger file is not looked into
KEY_MARKS = (b"PRIVATE KEY", b"PuTTY-User-Key-File-", b"AGE-SECRET-KEY-1")  # a key file holds one of these

_FOLDERS = frozenset(b".ssh .aws .gnupg .kube .azure .secrets".split())
_NAMES = frozenset(
    b".envrc .dev.vars .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .htpasswd .git-credentials .dockercfg .s3cfg .boto"
    b" .vault-token .vault_pass .secrets .credentials.json credentials credentials.json credentials.toml kubeconfig"
    b" secrets.json secrets.yaml secrets.yml secrets.toml auth.json oauth_creds.json"
    b" application_default_credentials.json witness.seed witness.token".split()
)
_ENDINGS = (
    *b".env .pem .key .p8 .p12 .pfx .ppk .jks .keystore .kdbx .keytab .tfstate .tfstate.backup .tfvars".split(),
    b"/.docker/config.json",
)
_BEGINNINGS = (b".env.", b".env-", b".env_")
_SSH_KEYS = (b"id_rsa", b"id_dsa", b"id_ecdsa", b"id_ed25519")
_SAMPLES = (b".example", b".sample", b".template", b".dist", b".pub")


def by_name_or_size(path: bytes, size: int) -> str | None:
    """Why a file is left out, as far as that can be said without reading it."""
    path = b"/" + path.lower()
    *folders, name = path.split(b"/")
    if b".git" in folders or name == b".git":
        return UNSUPPORTED
    named = name in _NAMES or name.startswith(_BEGINNINGS + _SSH_KEYS) or path.endswith(_ENDINGS)
    if (named and not name.endswith(_SAMPLES)) or not _FOLDERS.isdisjoint(folders):
        return SECRET
    return LARGE if size > limits.SNAPSHOT_FILE_BYTES else None


def is_private_key(content: bytes) -> bool:
    """Whether the file is a key, whatever its name. Code that only speaks of keys is none."""
    if len(content) > KEY_FILE_BYTES or not any(mark in content for mark in KEY_MARKS):
        return False
    return any(
        (line.startswith((b"-----BEGIN ", b'"private_key"')) and KEY_MARKS[0] in line)
        or line.startswith(KEY_MARKS[1:])
        or b'"private_key":"-----BEGIN ' in line
        for line in map(bytes.strip, content.removeprefix(b"\xef\xbb\xbf").split(b"\n"))
    )

"""What a name says of its value, in any spelling: `DB_PASSWORD`, `db-password`, `dbPassword` or `DBPASSWORD`."""

from __future__ import annotations

# The more a name says, the less its value has to look like a secret.
NOTHING = 0
HINT = 1  # only a long random value goes
TOKEN = 2  # so does one that mixes letters and digits
PASSWORD = 3  # so do words, since people choose them

# A name whose value need not be random holds one of these. Other names are found from their values.
PARTS = (b"pass", b"pw", b"secret", b"token", b"key", b"auth", b"cred", b"psk", b"mnemonic", b"phrase", b"salt")

_WORDS = {
    PASSWORD: "pass pw pwd psk passcode passkey passin passout secrets mnemonic seedphrase requirepass masterauth "
    "storepass keypass sshpass dbpass rootpass adminpass userpass smtppass bindpass bindpw rootpw dbpw dbpwd",
    TOKEN: "auth authorization credential credentials cred creds tokens passwords bearer",
    HINT: "key keys jwt salt pepper seed pat sk hmac license licence session sessionid sessid phpsessid jsessionid sid "
    "cookie csrf xsrf otp totp api authentication webhook dsn private refresh access basic appid login encrypt secure",
}
_ENDINGS = {
    PASSWORD: ("password", "passwd", "passphrase", "passwort", "secret"),
    TOKEN: ("token", "apikey", "accesskey", "secretkey", "privatekey", "privkey", "authkey", "appkey", "masterkey"),
}
_STRENGTH = {word: strength for strength, words in _WORDS.items() for word in words.split()}

# Before `key` or `phrase`, these make it a secret one.
_SECRET_KINDS = frozenset(
    "api access secret private priv encryption encrypt decryption crypto cipher signing sign master account shared "
    "preshared app application auth client consumer license licence subscription service admin root deploy session "
    "jwt hmac aes ssh webhook storage write server seed recovery pass unseal".split()
)
# Before a secret's word, these make it a question or a setting about the secret.
_ASKING = frozenset("mask max min num has is no show hide use allow forgot".split())
# These make a key or a token no secret. A host's or a cache's password still is one.
_OPEN_KINDS = frozenset(
    "public pub publishable primary foreign sort partition cache idempotency next page pagination continuation cursor "
    "sync cancel cancellation pad eos bos unk sep cls start end first second last site host object row socket".split()
)
_PASSES = ("compiler", "render", "first", "second", "last", "next", "start", "end", "sort", "sync")  # over data
# After it, these leave it what it is.
_SAME = frozenset(
    "value val str string text plain plaintext raw data base b hex confirm confirmation again prod production dev "
    "staging stage test live local default old new primary secondary admin root db for readonly".split()
)
# After it, these name something about the secret.
ABOUT = frozenset(
    "name names id ids file files filename path dir url uri endpoint type kind length len size count limit field "
    "label prompt message msg error hint policy ref arn version format header prefix suffix pattern regex re env var "
    "expiry expires expiration ttl timeout at algorithm alg method mode provider manager class enabled required "
    "fingerprint thumbprint digest checksum sha md commit revision etag uuid guid integrity usage chars user "
    "username".split()
)
_LONGEST = 100
_known: dict[str, int] = {}


def words_of(name: str) -> list[str]:
    """In lower case, without numbers: `x-APIKey2` gives `x`, `api` and `key`."""
    spaced = [
        " " if not this.isalpha() else " " + this if this.isupper() and (last.islower() or then.islower()) else this
        for last, this, then in zip(" " + name, name, name[1:] + " ", strict=False)
    ]
    return "".join(spaced).lower().split()


def strength_of(name: str) -> int:
    if (strength := _known.get(name)) is None:
        if len(name) > _LONGEST:
            return NOTHING
        if len(_known) > 10_000:
            _known.clear()
        strength = _known[name] = _strength(name)
    return strength


def _strength(name: str) -> int:
    words = words_of(name)
    most = PASSWORD
    for index in reversed(range(len(words))):
        word, kind = words[index], words[index - 1] if index else ""
        if strength := _of_word(word, kind):
            is_open = kind in _OPEN_KINDS if strength < PASSWORD else word == "pass" and kind in _PASSES
            return NOTHING if is_open or kind in _ASKING else min(strength, most)
        if word in ABOUT:
            return NOTHING
        if word not in _SAME:
            most = TOKEN
    return NOTHING


def _of_word(word: str, kind: str) -> int:
    if word in ("key", "keys", "phrase") and kind in _SECRET_KINDS:
        return PASSWORD if word == "phrase" or kind in ("secret", "shared", "preshared") else TOKEN
    for strength, endings in _ENDINGS.items():
        if word.endswith(endings):
            return strength
    return _STRENGTH.get(word, NOTHING)


EXAMPLES = {
    PASSWORD: "DB_PASSWORD dbPassword PGPASSWORD db-pass MYSQL_PWD client_secret SECRET_KEY_BASE password2 wpa_psk "
    "EMAIL_HOST_PASSWORD primary_password cache_pass",
    TOKEN: "x-api-key APIKey apikey _authToken AccountKey client-key-data GITHUB_TOKEN_CI Authorization",
    HINT: "key STRIPE_KEY PHPSESSID AUTH_SALT",
    NOTHING: "secretName password_file token_type max_tokens pad_token NextToken public_key author bypass keyboard "
    "first_pass has_password host_key",
}
